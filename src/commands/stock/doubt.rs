//! Whether a sale may lack orders, and how that doubt follows its value to another key or server.

use super::ledger_record::{self, SaleRecord};
use super::watermarks::SaleWatermarks;
use crate::host::Server;
use crate::ledger::RecordKey;
use crate::recovery::{self, Cause, DataEpoch, Doubt, Status, data_epoch, key_doubt};
use crate::request::{Call, Error, Quoted};

/// The part of a sale's value that concerns doubt.
#[derive(Default)]
pub struct DoubtState {
    /// Set if the sale was in doubt under another key or on another server: the data epoch of the
    /// latest `SERIALOCK.RESUME` at that time.
    pub carried_doubt: Option<DataEpoch>,
    /// The epoch of the doubt that the latest `STOCK.RESUME` ended. The fields below it are not
    /// persisted.
    pub resumed_doubt: DataEpoch,
    /// True from deserialization until [`Self::on_load`], while `carried_doubt` may be another
    /// server's epoch.
    is_newly_loaded: bool,
    /// The state generation in which the sale was verified to be in no doubt.
    verified_generation: u32,
}

impl DoubtState {
    pub fn set_carried_doubt(&mut self, resumed_epoch: DataEpoch) {
        (self.carried_doubt, self.is_newly_loaded) = (Some(resumed_epoch), true);
    }

    fn carries_doubt(&self, status: &Status) -> bool {
        self.carried_doubt == Some(status.resumed_epoch)
    }

    /// Whether the value carries a doubt that its key does not have yet.
    fn has_unraised_doubt(&self, status: &Status) -> bool {
        self.carries_doubt(status)
            && status.find_latest_doubt(|cause| cause == Cause::LostData).is_none()
    }

    /// Returns the `carried_doubt` of a copy of the sale for another key or server.
    pub fn get_exported_doubt(&self, server: &Server, name: &RecordKey) -> Option<DataEpoch> {
        let status = recovery::get_status(server, name);
        let is_in_doubt = self.carries_doubt(&status)
            || filter_doubts(&status, self.resumed_doubt).next().is_some();
        is_in_doubt.then_some(status.resumed_epoch)
    }

    /// For a value from a file, a primary, `RESTORE` or `MIGRATE`.
    pub fn on_load(&mut self, server: &Server, name: &RecordKey) {
        // It may be another server's epoch, and must not hide a doubt that is raised here later.
        server.recovery.observe_epoch(self.resumed_doubt);
        let arrives_in_doubt = std::mem::take(&mut self.is_newly_loaded);
        if server.is_loading_local_files() {
            ledger_record::restore_removed_record(server, name);
        }
        if !server.is_serving() {
            return;
        }
        if arrives_in_doubt {
            // With `REPLACE`, the old value is removed later, which clears the key's doubt.
            self.carried_doubt = Some(recovery::get_status(server, name).resumed_epoch);
        }
        if !server.is_replica() {
            if self.has_unraised_doubt(&recovery::get_status(server, name)) {
                key_doubt::raise(server, name, data_epoch::allocate_epoch(server));
            }
            ledger_record::record_import(server, name);
        }
    }

    /// For a value that has been found under a new key on a primary. Returns whether it is in doubt.
    pub fn on_arrival(&mut self, server: &Server, name: &RecordKey) -> bool {
        // A sale that it has replaced must end first.
        ledger_record::classify_removals(server);
        self.is_newly_loaded = false;
        self.on_load(server, name);
        self.carries_doubt(&recovery::get_status(server, name))
    }

    /// For a value that is being deleted or renamed, before the key's doubt is cleared.
    pub fn on_unlink(&mut self, server: &Server, name: &RecordKey) {
        if key_doubt::was_active(server, name, self.resumed_doubt) {
            self.carried_doubt = Some(recovery::get_status(server, name).resumed_epoch);
        }
        (self.is_newly_loaded, self.verified_generation) = (false, 0);
    }
}

/// Iterates over the doubts that apply to a sale, oldest first. `STOCK.RESUME` clears a doubt about
/// the key, and exempts the sale from those about its slot or server up to `resumed_doubt`.
fn filter_doubts(status: &Status, resumed_doubt: DataEpoch) -> impl Iterator<Item = Doubt> {
    let doubts = status.filter_doubts(Cause::affects_sales);
    doubts.filter(move |doubt| !doubt.cause.affects_ledger() || doubt.epoch > resumed_doubt)
}

/// Why a sale may lack orders.
pub struct SaleDoubt {
    /// Identifies the doubt in `STOCK.INFO` and `STOCK.RESUME`. A further loss has a later epoch.
    pub epoch: DataEpoch,
    cause: Cause,
    /// True if every held or sold order in the loaded sale still has its units.
    pub are_orders_valid: bool,
}

impl SaleDoubt {
    pub fn to_error(&self, key: &[u8]) -> Error {
        Error::Unsure(format!(
            "the sale {} may lack orders, because {}: STOCK.SEED each order in your database, then STOCK.RESUME the sale with doubt {}",
            Quoted(key),
            self.cause.get_description(),
            self.epoch.0
        ))
    }
}

/// Call it before a sale is created in the missing `key`. While an unlocated sale is in doubt, `key`
/// may be the one that it was renamed to, so this puts `key` in doubt too.
pub fn inherit_unlocated_doubt(call: &Call, key: &[u8]) {
    let unlocated_sales = SaleWatermarks::load(call).unlocated_sales;
    if unlocated_sales.is_empty() {
        return;
    }
    let is_in_doubt = |name: &RecordKey| {
        recovery::get_status(call, name)
            .find_latest_doubt(|cause| cause == Cause::LostData)
            .is_some()
    };
    let name = RecordKey::new(call.db(), key);
    if !unlocated_sales.iter().any(is_in_doubt) {
        SaleWatermarks::update(call, |watermarks| watermarks.unlocated_sales.clear());
    } else if !is_in_doubt(&name) {
        key_doubt::raise(call, &name, data_epoch::allocate_epoch(call));
    }
}

/// `state` is `None` if `key` is missing.
#[inline]
pub fn find_doubt(call: &Call, key: &[u8], state: Option<&mut DoubtState>) -> Option<SaleDoubt> {
    match state {
        Some(state) if state.verified_generation == call.recovery.get_generation() => None,
        state => load_doubt(call, &RecordKey::new(call.db(), key), state),
    }
}

#[cold]
fn load_doubt(
    call: &Call,
    name: &RecordKey,
    mut state: Option<&mut DoubtState>,
) -> Option<SaleDoubt> {
    ledger_record::classify_removals(call);
    let mut status = recovery::get_status(call, name);
    // The sale may have been renamed, moved or copied while this server was a replica.
    if let Some(state) = &mut state
        && state.has_unraised_doubt(&status)
    {
        state.on_load(call, name);
        status = recovery::get_status(call, name);
    }
    let resumed_doubt = state.as_ref().map_or(DataEpoch::NONE, |state| state.resumed_doubt);
    let Some(latest) = filter_doubts(&status, resumed_doubt).last() else {
        // A replica receives doubts without a new state generation.
        state.filter(|_| !call.is_replica())?.verified_generation = call.recovery.get_generation();
        return None;
    };
    let record: SaleRecord = call.ledger.get(name).unwrap_or_default();
    let are_orders_valid = !record.has_freed_units
        && filter_doubts(&status, resumed_doubt).all(|doubt| !doubt.cause.affects_ledger());
    Some(SaleDoubt { epoch: latest.epoch, cause: latest.cause, are_orders_valid })
}
