//! Loads the ledger's copy in an RDB file. After a restart most of its records equal the stored
//! ones, and so do the copies in the values, so neither is merged.

use super::namespace::{MergeSource, Record};
use super::record_key::RecordKey;
use super::store::Ledger;
use super::transfer_item::TransferItem;
use crate::codec::{self, DecodeError};
use crate::host::Server;
use crate::host::value::AuxCallbacks;

/// An RDB file contains the ledger, so a new replica also receives the records of deleted keys.
pub const AUX: AuxCallbacks = AuxCallbacks {
    save: |server, emit| server.ledger.export_snapshot(emit),
    load: |server, payload| load_payload(server, payload).map_err(|error| error.to_string()),
};

fn load_payload(server: &Server, payload: &[u8]) -> Result<(), DecodeError> {
    let (ledger, items) = (&server.ledger, codec::decode_all::<TransferItem>(payload)?);
    for items in items.chunk_by(|left, right| left.namespace == right.namespace) {
        let namespace = ledger.get_imported_namespace(items[0].namespace)?;
        let merge = |item| ledger.merge_item(Some(server), item, MergeSource::Upstream, |_, _| ());
        let Some(on_identical_load) = namespace.on_identical_load else {
            items.iter().try_for_each(|item| merge(item).map(drop))?;
            continue;
        };
        let is_identical = match server.is_loading_local_files() {
            true => ledger.compare_items(namespace.id, items),
            false => vec![false; items.len()],
        };
        if is_identical.contains(&true) {
            on_identical_load(server);
        }
        for (item, is_identical) in items.iter().zip(is_identical) {
            if is_identical || merge(item)? {
                let fingerprints = &mut ledger.0.borrow_mut().snapshot_fingerprints;
                fingerprints.insert(namespace.id, item.key, &item.payload);
            }
        }
    }
    Ok(())
}

impl Ledger {
    /// Returns, for each of `items`, whether it equals the stored record.
    fn compare_items(&self, namespace: u8, items: &[TransferItem]) -> Vec<bool> {
        let state = self.0.borrow();
        let payloads = state.get_memtable(namespace).get_many(items.iter().map(|item| item.key));
        payloads.zip(items).map(|(payload, item)| payload == Some(&item.payload)).collect()
    }

    /// Whether `payload` is the encoded record of `key`, both here and in the snapshot that is
    /// loading. Values load in random order, in which a search of the ledger is slow. Always false
    /// unless `R` has `ON_IDENTICAL_LOAD`.
    pub fn is_in_snapshot<R: Record>(&self, key: &RecordKey, payload: &[u8]) -> bool {
        self.0.borrow_mut().snapshot_fingerprints.contains(R::NAMESPACE, key.as_bytes(), payload)
    }

    pub fn clear_snapshot_fingerprints(&self) {
        self.0.borrow_mut().snapshot_fingerprints = Default::default();
    }
}
