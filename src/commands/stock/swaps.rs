//! The keys that may hold the wrong sale, or none, because the loaded dataset lacks a `SWAPDB`.

use super::ledger_record::SaleRecord;
use super::redo_record::NO_SALE;
use super::replay_keys::get_fingerprint;
use super::watermarks::SaleWatermarks;
use crate::host::Server;
use crate::ledger::RecordKey;
use crate::recovery::DataEpoch;
use crate::recovery::redo_log::Replay;

/// For the swaps in the redo log: returns the key of each loaded sale that they moved, before and
/// after them. Call it before the replay.
pub fn list_displaced_sales(server: &Server, replay: &Replay) -> Vec<RecordKey> {
    let mut names = Vec::new();
    for (db, destination) in replay.list_swapped_databases() {
        // A record stays in the database in which its sale last changed.
        for (record_name, _) in server.ledger.scan::<SaleRecord>() {
            let Some((_, key)) = record_name.key() else { continue };
            if get_fingerprint(server, &RecordKey::new(db, key)) != NO_SALE {
                names.extend([db].into_iter().chain(destination).map(|db| RecordKey::new(db, key)));
            }
        }
    }
    names
}

/// For swaps that may be missing from the log: returns every key that one after `epoch` may have
/// moved a sale to or from.
pub fn list_possibly_swapped_sales(server: &Server, epoch: DataEpoch) -> Vec<RecordKey> {
    let (swap_epochs, mut names) = (SaleWatermarks::load(server).swap_epochs, Vec::new());
    for (&db, _) in swap_epochs.iter().filter(|(_, swap_epoch)| **swap_epoch > epoch) {
        // An ended record counts too, since a swapped sale shares it with any later sale of that key.
        for (name, _) in server.ledger.scan::<SaleRecord>() {
            if let Some((record_db, key)) = name.key()
                && swap_epochs.contains_key(&record_db)
            {
                names.push(RecordKey::new(db, key));
            }
        }
    }
    names
}
