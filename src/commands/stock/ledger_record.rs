//! The ledger record of each sale, which tells whether the loaded sale may lack orders.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::watermarks::SaleWatermarks;
use crate::host::events::ServerEvent;
use crate::host::{Server, event_loop, log};
use crate::ledger::{self, MergeSource, Record, RecordKey, Scope, namespace_id};
use crate::recovery::activity::{Activity, ActivityRecord, ActivityTracker};
use crate::recovery::{self, Cause, DataEpoch, data_epoch, key_doubt};
use crate::request::Call;
use crate::time::clock::Millis;

const RETENTION_HOURS: u32 = 40 * 24;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SaleRecord {
    activity: Activity,
    /// Orders the changes to this record within an epoch.
    revision: u64,
    /// The key was deleted, and not lost or evicted.
    is_ended: bool,
    /// If true, an order in the loaded sale may have been cancelled or refunded, and its units
    /// resold.
    pub has_freed_units: bool,
}
crate::first_version!(SaleRecord);

impl SaleRecord {
    /// Whether a dataset that is complete only through `epoch` may have a stale sale under `name`.
    pub fn may_have_changed_after(
        &self,
        server: &Server,
        name: &RecordKey,
        epoch: DataEpoch,
    ) -> bool {
        self.activity.may_be_after(epoch) && self.may_describe_sale(server, name)
    }

    /// False if the sale has ended, and the loaded dataset does not have it either.
    pub fn may_describe_sale(&self, server: &Server, name: &RecordKey) -> bool {
        !self.is_ended || name.exists(server)
    }

    /// Returns the next revision of the record, with a change in `epoch` or later.
    fn revise(mut self, epoch: DataEpoch) -> Self {
        self.activity.epoch = self.activity.epoch.max(epoch);
        self.prepare_commit();
        self
    }
}

impl ActivityRecord for SaleRecord {
    fn get_activity_mut(&mut self) -> &mut Activity {
        &mut self.activity
    }

    fn prepare_commit(&mut self) {
        self.revision = self.revision.saturating_add(1);
    }
}

impl Record for SaleRecord {
    const NAMESPACE: u8 = namespace_id::SALES;
    const SCOPE: Scope = Scope::ReplicaSet;
    const HAS_HANDOFF: bool = true;
    const GC_PERIOD_MS: Option<Millis> = Some(5000);
    const GC_BATCH_SIZE: usize = 2000;

    /// The server's own RDB or AOF still has the records that the ledger has removed since.
    fn localize(
        self,
        local: &Self,
        server: &Server,
        _: &RecordKey,
        _: MergeSource,
    ) -> Option<Self> {
        let was_removed = server.is_loading_local_files()
            && *local == Self::default()
            && self.activity.epoch < SaleWatermarks::load(server).removal_epoch;
        (!was_removed).then_some(self)
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        // In a tie, the record that causes doubt in more cases wins.
        let to_sort_key = |record: &Self| {
            let flags = (!record.is_ended, record.activity.is_open, record.has_freed_units);
            (record.activity.epoch, record.revision, flags)
        };
        if to_sort_key(&other) > to_sort_key(self) {
            *self = other;
        }
    }

    fn export_to_shard(self, _: &Server, _: &RecordKey, _: bool) -> Option<Self> {
        None
    }

    /// If the key has migrated, a later crash of this node cannot lose the sale.
    fn after_handoff(self, server: &Server, name: &RecordKey) {
        if !self.is_ended && !name.exists(server) {
            let ended = Self { is_ended: true, ..self }.revise(DataEpoch::NONE);
            server.ledger.put(name, &ended, Duration::ZERO);
        }
    }

    fn apply_retention(self, server: &Server, name: &RecordKey, idle_hours: u32) -> Option<Self> {
        let is_lost = || {
            let status = recovery::get_status(server, name);
            status.find_latest_doubt(|cause| cause == Cause::LostData).is_some()
        };
        if (self.is_ended || idle_hours >= RETENTION_HOURS) && !name.exists(server) && !is_lost() {
            SaleWatermarks::record_removal(server);
            return None;
        }
        Some(match self.activity.close_if_idle(server) {
            Some(activity) => Self { activity, ..self }.revise(activity.epoch),
            None => self,
        })
    }
}

/// The state of a sale's record, cached in its value to avoid a lookup per call. Not persisted.
#[derive(Default)]
pub struct LedgerCache {
    pub activity: ActivityTracker,
    /// The record's `has_freed_units` at the latest write.
    has_freed_units: bool,
}

impl LedgerCache {
    /// Records activity in the ledger. Call it for every change that a client relies on.
    #[inline]
    pub fn record_change(&mut self, call: &Call, key: &[u8], frees_units: bool) {
        if (frees_units && !self.has_freed_units) || !self.activity.is_recorded(call) {
            let update = |record: &mut SaleRecord| {
                let is_new_sale = std::mem::take(&mut record.is_ended);
                record.has_freed_units = frees_units || (record.has_freed_units && !is_new_sale);
            };
            let name = RecordKey::new(call.db(), key);
            self.has_freed_units = self.activity.record_change(call, &name, update).has_freed_units;
        }
    }
}

/// For a sale in the server's own RDB or AOF. If it has no record, it may have ended after that file
/// was written.
pub fn restore_removed_record(server: &Server, name: &RecordKey) {
    let epoch = SaleWatermarks::load(server).removal_epoch;
    if epoch > DataEpoch::NONE && server.ledger.get::<SaleRecord>(name).is_none() {
        let ended = SaleRecord { is_ended: true, has_freed_units: true, ..SaleRecord::default() };
        server.ledger.put(name, &ended.revise(epoch), Duration::ZERO);
    }
}

/// Like [`restore_removed_record`], for the sales that were loaded before a takeover of the ledger.
pub fn restore_removed_records(server: &Server, loaded_records: &ledger::Ledger) {
    for (name, _) in loaded_records.scan::<SaleRecord>().filter(|(name, _)| name.exists(server)) {
        restore_removed_record(server, &name);
    }
}

/// Records a sale that has come from another key or server, on a primary. No earlier snapshot of
/// this server has its orders under `name`.
pub fn record_import(server: &Server, name: &RecordKey) {
    let stored: SaleRecord = server.ledger.get(name).unwrap_or_default();
    // The sale's history under its previous key is unknown.
    let record = SaleRecord { is_ended: false, has_freed_units: true, ..stored };
    let record = record.revise(data_epoch::allocate_epoch(server));
    ledger::put_and_replicate_later(server, name, &record);
}

/// Records that the sale's key is being deleted, renamed, expired or evicted.
pub fn record_removal(server: &Server, name: &RecordKey) {
    if !server.may_evict() || !server.is_serving() || server.is_replica() {
        return end_sale(server, name);
    }
    // The callback gives no reason, but the server increments `evicted_keys` right after an
    // eviction.
    let removal = (name.clone(), server.get_evicted_key_count());
    let pending_removals = &mut server.stock.0.borrow_mut().pending_removals;
    if pending_removals.is_empty() {
        event_loop::run_on_main_thread(classify_removals);
    }
    pending_removals.push(removal);
}

/// Ends each sale that was deleted since the last call, and raises doubt about each evicted one.
pub fn classify_removals(server: &Server) {
    let pending_removals = std::mem::take(&mut server.stock.0.borrow_mut().pending_removals);
    for (name, evicted_key_count) in pending_removals {
        if server.get_evicted_key_count() == evicted_key_count {
            end_sale(server, &name);
        } else {
            log::warning(
                "in doubt about a sale that was evicted: it answers UNSURE until STOCK.SEED and STOCK.RESUME",
            );
            key_doubt::raise(server, &name, data_epoch::allocate_epoch(server));
        }
    }
}

fn end_sale(server: &Server, name: &RecordKey) {
    key_doubt::clear(server, name);
    if let Some(record) = server.ledger.get::<SaleRecord>(name)
        && !record.is_ended
        && server.is_serving()
    {
        // The sale may continue under a new key, so a snapshot that has it under `name` is stale.
        let epoch = server.recovery.end_epoch().next();
        let ended = SaleRecord { is_ended: true, ..record }.revise(epoch);
        server.ledger.put(name, &ended, Duration::ZERO);
    }
}

pub fn on_event(server: &Server, event: ServerEvent) {
    match event {
        // Closes the records. One that stays open only widens the doubt after a power cut.
        ServerEvent::Save | ServerEvent::Shutdown => {
            ledger::collect_garbage_now::<SaleRecord>(server)
        }
        ServerEvent::SwapDb(databases)
            if server.is_serving()
                && !server.is_replica()
                && server.ledger.count::<SaleRecord>() > 0 =>
        {
            let epoch = data_epoch::allocate_epoch(server);
            key_doubt::swap_databases(server, databases, epoch);
            SaleWatermarks::record_swap(server, databases, epoch);
            // The swap may have moved a sale to a database that the scan has passed.
            server.stock.0.borrow_mut().departures.scan = None;
        }
        ServerEvent::Flush(db) => {
            if server.is_serving() && server.ledger.count::<SaleRecord>() > 0 {
                SaleWatermarks::record_removal(server);
                server.ledger.remove_database::<SaleRecord>(db);
            }
            key_doubt::clear_database(server, db);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::merge_laws::check_merge_laws;

    #[test]
    fn sale_records_obey_the_merge_laws() {
        check_merge_laws(MergeSource::Member, |rng| SaleRecord {
            activity: Activity { epoch: DataEpoch(rng.i64(0..2)), is_open: rng.bool() },
            revision: rng.u64(0..2),
            is_ended: rng.bool(),
            has_freed_units: rng.bool(),
        });
    }
}
