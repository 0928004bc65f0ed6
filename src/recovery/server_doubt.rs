//! Doubt about the whole server: the ledger itself may lack grants.
//!
//! A primary's doubt is part of its dataset, so its replicas receive it. A replica's doubt about its
//! own ledger ends when it has synced, and takes effect only on a promotion before that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::doubt::{Cause, StoredDoubt, validate_times};
use super::margin::{self, Margin};
use super::state::{DataEpoch, Recovery};
use crate::codec::DecodeError;
use crate::host::{Server, event_loop, log};
use crate::ledger::{Ledger, MergeSource, Record, RecordKey, Scope, namespace_id};
use crate::request::Call;
use crate::time::clock::WallTime;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServerDoubts {
    pub(super) changed_epoch: DataEpoch,
    /// Oldest first, and one for each cause.
    pub(super) raised: Vec<StoredDoubt>,
    /// The epoch of the latest `SERIALOCK.RESUME`, which accepts every earlier loss.
    pub(super) resumed_epoch: DataEpoch,
    /// When a `MARGIN` was last given outside a cluster, and the sum of all such margins.
    pub(super) margin_at: WallTime,
    pub(super) margin_sum: u64,
}
crate::first_version!(ServerDoubts);

impl Record for ServerDoubts {
    const NAMESPACE: u8 = namespace_id::DOUBTS;
    const SCOPE: Scope = Scope::Dataset;

    fn validate(&self) -> Result<(), DecodeError> {
        validate_times(self.raised.iter().map(|doubt| doubt.since).chain([self.margin_at]))
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        *self = other.max(std::mem::take(self));
    }
}

impl ServerDoubts {
    pub(super) fn load(ledger: &Ledger) -> Self {
        ledger.get(&RecordKey::SERVER).unwrap_or_default()
    }

    pub(super) fn get_margin(&self) -> Margin {
        Margin { count: self.margin_sum, at: self.margin_at }
    }
}

/// A replica's doubts about its own ledger.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaLocalCauses(pub(super) Vec<Cause>);
crate::first_version!(ReplicaLocalCauses);

impl Record for ReplicaLocalCauses {
    const NAMESPACE: u8 = namespace_id::REPLICA_LOCAL_CAUSES;
    const SCOPE: Scope = Scope::Server;
}

pub(super) fn update_local_causes<T>(
    ledger: &Ledger,
    update: impl FnOnce(&mut Vec<Cause>) -> T,
) -> T {
    let mut causes: ReplicaLocalCauses = ledger.get(&RecordKey::SERVER).unwrap_or_default();
    let result = update(&mut causes.0);
    match causes.0.is_empty() {
        true => ledger.remove::<ReplicaLocalCauses>(&RecordKey::SERVER),
        false => ledger.put(&RecordKey::SERVER, &causes, Duration::ZERO),
    }
    result
}

impl Recovery {
    /// Only for a primary.
    pub fn raise_doubt(&self, ledger: &Ledger, cause: Cause, now: WallTime) {
        assert!(cause.affects_ledger(), "{cause:?} is not stored as a doubt about the server");
        self.update_doubts(ledger, now, |doubts| {
            doubts.raised.retain(|doubt| doubt.cause != cause);
            doubts.raised.push(StoredDoubt { cause, since: now, epoch: doubts.changed_epoch });
        });
    }

    /// Only for a primary. Returns whether there was a doubt with `cause`.
    pub fn clear_doubt(&self, ledger: &Ledger, cause: Cause, now: WallTime) -> bool {
        let is_raised = ServerDoubts::load(ledger).raised.iter().any(|doubt| doubt.cause == cause);
        if is_raised {
            self.update_doubts(ledger, now, |doubts| doubts.raised.retain(|d| d.cause != cause));
        }
        is_raised
    }

    /// Ends every doubt, and adds `margin` to the server's margin.
    pub fn resume(&self, ledger: &Ledger, margin: u64, now: WallTime) {
        self.update_doubts(ledger, now, |doubts| {
            doubts.raised.clear();
            doubts.resumed_epoch = doubts.changed_epoch;
            if margin > 0 {
                (doubts.margin_at, doubts.margin_sum) =
                    (now, doubts.margin_sum.saturating_add(margin));
            }
        });
    }

    fn update_doubts(
        &self,
        ledger: &Ledger,
        now: WallTime,
        update: impl FnOnce(&mut ServerDoubts),
    ) {
        let mut doubts = ServerDoubts::load(ledger);
        // The record is merged by `changed_epoch`, so each change must have a later one.
        self.observe_epoch(doubts.changed_epoch);
        doubts.changed_epoch = self.advance_epoch(ledger, now);
        update(&mut doubts);
        ledger.put(&RecordKey::SERVER, &doubts, Duration::ZERO);
        ledger.enqueue_replication::<DataEpoch>(&RecordKey::SERVER);
        ledger.enqueue_replication::<ServerDoubts>(&RecordKey::SERVER);
        self.increment_generation();
    }
}

/// Raises a doubt about the dataset on a primary, or about its own ledger on a replica.
pub fn raise_doubt(server: &Server, cause: Cause) {
    if server.is_or_will_be_replica() {
        return update_local_causes(&server.ledger, |causes| {
            causes.retain(|known| *known != cause);
            causes.push(cause);
        });
    }
    log::warning(&format!(
        "in doubt, because {}: it grants nothing that it may have granted before. SERIALOCK.DOCTOR says what to do",
        cause.get_description()
    ));
    server.recovery.raise_doubt(&server.ledger, cause, WallTime::now(server));
    event_loop::request_iteration(server);
}

pub fn clear_doubt(server: &Server, cause: Cause) {
    update_local_causes(&server.ledger, |causes| causes.retain(|known| *known != cause));
    let now = WallTime::now(server);
    if !server.is_replica() && server.recovery.clear_doubt(&server.ledger, cause, now) {
        log::notice(&format!("the doubt with cause {} has ended", cause.get_info_name()));
        event_loop::request_iteration(server);
    }
}

/// `SERIALOCK.RESUME`. In a cluster, `margin` belongs to the node's slots instead of the server.
pub fn resume(call: &Call, mut margin: u64) {
    log::warning(&format!("SERIALOCK.RESUME has ended all doubt, with a margin of {margin}"));
    if margin > 0 && call.is_cluster() {
        margin::add_to_served_slots(call, std::mem::take(&mut margin));
    }
    call.recovery.resume(&call.ledger, margin, WallTime::now(call));
    event_loop::request_iteration(call);
}
