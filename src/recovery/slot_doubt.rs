//! Doubt about one slot. A slot that leaves a node in doubt carries that doubt to its new node, whose
//! other slots are not affected. A slot is also in doubt if its records never reach its new node.

use serde::{Deserialize, Serialize};

use super::data_epoch;
use super::doubt::{Cause, Doubt, DoubtScope, StoredDoubt, validate_times};
use super::loss_marker::LossMarker;
use super::server_doubt::ServerDoubts;
use super::state::MAX_SHORT_LOCK_TTL_MS;
use crate::codec::DecodeError;
use crate::host::Server;
use crate::ledger::{self, Ledger, MergeSource, Merged, Record, RecordKey, Scope, namespace_id};
use crate::request::cluster::get_key_slot;
use crate::time::clock::{Millis, WallTime};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SlotDoubt {
    pub(super) marker: LossMarker,
    pub(super) doubt: Option<StoredDoubt>,
    /// When `Cause::LostLocks` ends for the slot.
    pub(super) lock_deadline: WallTime,
}
crate::first_version!(SlotDoubt);

impl SlotDoubt {
    fn has_expired(&self, server: &Server) -> bool {
        self.doubt.is_none() && self.lock_deadline < WallTime::now(server)
    }

    #[cold]
    fn find_active(ledger: &Ledger, slot: usize) -> Option<Self> {
        ledger
            .get::<Self>(&RecordKey::for_slot(slot))
            .filter(|record| record.marker.is_active(ledger))
    }

    #[inline]
    pub(super) fn find_for_key(ledger: &Ledger, key: &[u8]) -> Option<Self> {
        (ledger.count::<Self>() > 0).then(|| Self::find_active(ledger, get_key_slot(key))).flatten()
    }
}

impl Record for SlotDoubt {
    const NAMESPACE: u8 = namespace_id::SLOT_DOUBTS;
    const SCOPE: Scope = Scope::Dataset;
    const FOLLOWS_SLOT: bool = true;
    const GC_PERIOD_MS: Option<Millis> = Some(10_000);

    fn validate(&self) -> Result<(), DecodeError> {
        validate_times(self.doubt.iter().map(|doubt| doubt.since).chain([self.lock_deadline]))
    }

    fn localize(
        self,
        local: &Self,
        server: &Server,
        _: &RecordKey,
        source: MergeSource,
    ) -> Option<Self> {
        Some(Self { marker: self.marker.localize(&local.marker, &server.ledger, source)?, ..self })
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        *self = other.max(self.clone());
    }

    fn after_merge(merged: Merged<Self>, server: &Server, _: &RecordKey) {
        merged.incoming.marker.after_merge(server, merged.source);
    }

    fn export_to_shard(self, server: &Server, _: &RecordKey, has_left: bool) -> Option<Self> {
        let marker = self.marker.export_to_shard(&server.ledger)?;
        (has_left && !self.has_expired(server)).then_some(Self { marker, ..self })
    }

    fn apply_retention(self, server: &Server, _: &RecordKey, idle_hours: u32) -> Option<Self> {
        (self.marker.is_retained(&server.ledger, idle_hours) && !self.has_expired(server))
            .then_some(self)
    }
}

/// Returns the longest time for which locks are yet refused in any slot that has moved.
pub fn get_max_lock_doubt_ms(server: &Server) -> Option<Millis> {
    let resumed_epoch = ServerDoubts::load(&server.ledger).resumed_epoch;
    let records = server.ledger.scan::<SlotDoubt>().map(|(_, record)| record);
    let active = records.filter(|record| record.marker.is_active_after(resumed_epoch));
    let deadline = active.map(|record| record.lock_deadline).max()?;
    Some(deadline - WallTime::now(server)).filter(|remaining_ms| *remaining_ms >= 0)
}

/// Copies the server's doubt to `slots`, which are migrating to another node or have just left.
pub fn record_departures(server: &Server, slots: impl Iterator<Item = usize>) {
    let raised = ServerDoubts::load(&server.ledger).raised;
    let deadline = server.recovery.get_lock_doubt_deadline().unwrap_or_default().0;
    if !raised.is_empty() || deadline >= WallTime::now(server) {
        add_doubts(server, slots, &raised, deadline);
    }
}

/// Raises doubt about `slots`, whose records can no longer be fetched from their previous owner.
pub fn raise(server: &Server, slots: impl Iterator<Item = usize>, cause: Cause) {
    let (since, epoch) = (WallTime::now(server), data_epoch::allocate_epoch(server));
    let doubt = StoredDoubt { cause, since, epoch };
    add_doubts(server, slots, &[doubt], since + MAX_SHORT_LOCK_TTL_MS);
    server.recovery.increment_generation();
}

fn add_doubts(
    server: &Server,
    slots: impl Iterator<Item = usize>,
    raised: &[StoredDoubt],
    deadline: WallTime,
) {
    let mut epoch = None;
    for slot in slots {
        let known = SlotDoubt::find_active(&server.ledger, slot).unwrap_or_default();
        let doubt = raised.iter().copied().chain(known.doubt).reduce(StoredDoubt::join);
        let lock_deadline = deadline.max(known.lock_deadline);
        if (doubt, lock_deadline) != (known.doubt, known.lock_deadline) {
            let epoch = *epoch.get_or_insert_with(|| data_epoch::allocate_epoch(server));
            let record = SlotDoubt { marker: LossMarker::new(epoch), doubt, lock_deadline };
            ledger::put_and_replicate_later(server, &RecordKey::for_slot(slot), &record);
        }
    }
}

/// Iterates over the doubts of the slots that have moved to or from this node.
pub fn scan_active(ledger: &Ledger) -> impl Iterator<Item = Doubt> {
    let resumed_epoch = ServerDoubts::load(ledger).resumed_epoch;
    let records = ledger.scan::<SlotDoubt>().map(|(_, record)| record);
    let active = records.filter(move |record| record.marker.is_active_after(resumed_epoch));
    active.filter_map(|record| Some(record.doubt?.with_scope(DoubtScope::Slot)))
}
