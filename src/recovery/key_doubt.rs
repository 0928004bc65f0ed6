//! Doubt about one key: the ledger is complete, but the key's value may lack its latest changes.

use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use super::loss_marker::LossMarker;
use super::server_doubt::ServerDoubts;
use super::state::{DataEpoch, KeyDoubtCounts};
use crate::host::Server;
use crate::ledger::{self, Ledger, MergeSource, Merged, Record, RecordKey, Scope, namespace_id};
use crate::request::Call;
use crate::time::clock::Millis;

/// If a flushed database has more records than this, they are removed instead of cleared.
const MAX_CLEARED_PER_FLUSH: usize = 1000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyDoubt(pub(super) LossMarker);
crate::first_version!(KeyDoubt);

impl Record for KeyDoubt {
    const NAMESPACE: u8 = namespace_id::KEY_DOUBTS;
    const SCOPE: Scope = Scope::Dataset;
    const FOLLOWS_SLOT: bool = true;
    const GC_PERIOD_MS: Option<Millis> = Some(10_000);

    fn localize(
        self,
        local: &Self,
        server: &Server,
        _: &RecordKey,
        source: MergeSource,
    ) -> Option<Self> {
        self.0.localize(&local.0, &server.ledger, source).map(Self)
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        self.0 = self.0.max(other.0);
    }

    fn after_merge(merged: Merged<Self>, server: &Server, key: &RecordKey) {
        merged.incoming.0.after_merge(server, merged.source);
        let state = &mut *server.recovery.state.borrow_mut();
        state.key_doubts.replace(merged.previous.0, merged.current.0);
        if server.is_loading_local_files() {
            if merged.incoming == merged.current && merged.current.0.is_cleared {
                state.replayed_clears.insert(key.clone());
            } else {
                state.replayed_clears.remove(key);
            }
        }
    }

    /// If the key exists, its `DUMP` payload carries the doubt instead.
    fn export_to_shard(self, server: &Server, key: &RecordKey, has_left: bool) -> Option<Self> {
        self.0.export_to_shard(&server.ledger).filter(|_| has_left && !key.exists(server)).map(Self)
    }

    fn apply_retention(self, server: &Server, _: &RecordKey, idle_hours: u32) -> Option<Self> {
        self.0.is_retained(&server.ledger, idle_hours).then_some(self)
    }
}

impl KeyDoubtCounts {
    fn replace(&mut self, previous: LossMarker, current: LossMarker) {
        if !previous.is_cleared
            && let Entry::Occupied(mut entry) = self.by_epoch.entry(previous.active_from)
        {
            *entry.get_mut() -= 1;
            self.total -= 1;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
        if current.is_active_after(DataEpoch::NONE) {
            *self.by_epoch.entry(current.active_from).or_default() += 1;
            self.total += 1;
        }
    }

    /// Discards the counts up to `resumed_epoch`, and returns the sum of the rest.
    fn count_after(&mut self, resumed_epoch: DataEpoch) -> usize {
        while let Some(entry) = self.by_epoch.first_entry()
            && *entry.key() <= resumed_epoch
        {
            self.total -= entry.remove();
        }
        self.total
    }
}

/// Counts the stored records again, after they were read from the file or deleted for a full sync.
pub(super) fn recount(server: &Server) {
    let mut counts = KeyDoubtCounts::default();
    for (_, KeyDoubt(marker)) in server.ledger.scan() {
        counts.replace(LossMarker::default(), marker);
    }
    server.recovery.state.borrow_mut().key_doubts = counts;
}

/// Returns the number of keys in doubt, in amortized constant time.
pub fn count_active(server: &Server) -> usize {
    let resumed_epoch = ServerDoubts::load(&server.ledger).resumed_epoch;
    server.recovery.state.borrow_mut().key_doubts.count_after(resumed_epoch)
}

fn store_marker(server: &Server, key: &RecordKey, marker: LossMarker) {
    let KeyDoubt(previous) = server.ledger.get(key).unwrap_or_default();
    server.recovery.state.borrow_mut().key_doubts.replace(previous, marker);
    ledger::put_and_replicate_later(server, key, &KeyDoubt(marker));
}

pub fn raise(server: &Server, key: &RecordKey, epoch: DataEpoch) {
    store_marker(server, key, LossMarker::new(epoch));
}

/// An AOF replay repeats old deletions, which must not clear a doubt that was raised after them.
pub fn clear(server: &Server, key: &RecordKey) {
    if let Some(KeyDoubt(marker)) = server.ledger.get(key)
        && (!server.is_loading_local_files()
            || marker.created_epoch <= server.recovery.get_data_epoch())
    {
        store_marker(server, key, LossMarker { is_cleared: true, ..marker });
    }
}

/// Ends the doubts about the keys in `db`, or in all databases if it is `None`.
pub fn clear_database(server: &Server, db: Option<i32>) {
    let records = || scan_database(&server.ledger, db);
    // A cleared record keeps another node from sending the same doubt again, so it is preferred.
    if server.is_loading_local_files() || records().nth(MAX_CLEARED_PER_FLUSH).is_none() {
        records().for_each(|(key, _)| clear(server, &key));
    } else {
        server.ledger.remove_database::<KeyDoubt>(db);
        recount(server);
    }
}

/// Moves the doubts about the keys of each database to the other, as doubts of `epoch`.
pub fn swap_databases(server: &Server, [first, second]: [i32; 2], epoch: DataEpoch) {
    let resumed_epoch = ServerDoubts::load(&server.ledger).resumed_epoch;
    let list_moves = |from, to| {
        let records = scan_database(&server.ledger, Some(from));
        let active = records.filter(move |(_, doubt)| doubt.0.is_active_after(resumed_epoch));
        active.map(move |(key, _)| (key, to))
    };
    let moves = Vec::from_iter(list_moves(first, second).chain(list_moves(second, first)));
    moves.iter().for_each(|(key, _)| clear(server, key));
    for (key, to) in moves {
        key.key().inspect(|(_, key)| raise(server, &RecordKey::new(to, key), epoch));
    }
}

fn scan_database(ledger: &Ledger, db: Option<i32>) -> impl Iterator<Item = (RecordKey, KeyDoubt)> {
    let records = ledger.scan_from(RecordKey::new(db.unwrap_or(0), &[]));
    records.take_while(move |(key, _)| key.is_in_db(db))
}

/// Like [`clear`], and replicated together with the changes of `call`.
pub fn clear_and_replicate(call: &Call, key: &RecordKey) {
    clear(call, key);
    call.ledger.get::<KeyDoubt>(key).inspect(|doubt| ledger::replicate(call, key, doubt));
}

/// For a key that is being deleted. During an AOF replay, the ledger already has the [`clear`] that
/// followed the deletion, so it is ignored, unless the AOF has it before this deletion, or the value
/// has resumed the doubt of `resumed_doubt` or a later one.
pub fn was_active(server: &Server, key: &RecordKey, resumed_doubt: DataEpoch) -> bool {
    let Some(KeyDoubt(marker)) = server.ledger.get(key) else { return false };
    let is_replay = server.is_loading_local_files()
        && marker.created_epoch > resumed_doubt
        && !server.recovery.state.borrow().replayed_clears.contains(key);
    LossMarker { is_cleared: marker.is_cleared && !is_replay, ..marker }.is_active(&server.ledger)
}

/// Iterates over the keys in doubt among the first `max_records` records.
pub fn scan_active(ledger: &Ledger, max_records: usize) -> impl Iterator<Item = RecordKey> {
    let resumed_epoch = ServerDoubts::load(ledger).resumed_epoch;
    let records = ledger.scan::<KeyDoubt>().take(max_records);
    records.filter(move |(_, doubt)| doubt.0.is_active_after(resumed_epoch)).map(|(key, _)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_running_count_matches_a_recount() {
        for seed in 0..100 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut counts, mut markers) = (KeyDoubtCounts::default(), [LossMarker::default(); 8]);
            let mut resumed_epoch = DataEpoch::NONE;
            for _ in 0..100 {
                let epoch = DataEpoch(resumed_epoch.0 + rng.i64(-1..3));
                let marker = LossMarker { is_cleared: rng.bool(), ..LossMarker::new(epoch) };
                counts.replace(std::mem::replace(&mut markers[rng.usize(..8)], marker), marker);
                resumed_epoch.0 += i64::from(rng.u8(..8) == 0);
                if rng.bool() {
                    let active =
                        markers.iter().filter(|marker| marker.is_active_after(resumed_epoch));
                    assert_eq!(counts.count_after(resumed_epoch), active.count(), "seed {seed}");
                }
            }
        }
    }
}
