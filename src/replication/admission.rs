//! Admission control: whether the replication state lets a command run, and lets it grant.

use std::hint::cold_path;

use super::acks;
use super::cluster::bus;
use super::cluster::slot_sync::RecordStatus;
use super::protocol::{AdmissionState, PrimaryLease};
use super::state::{self, State};
use crate::host::Server;
use crate::recovery;
use crate::request::{Call, Error, Result};
use crate::time::clock::{Millis, Uptime};

const ACK_OVERDUE: Error = Error::Static(
    "NOREPLICAS an in-sync replica does not confirm, so this call changed nothing: resend it later. If the replica is permanently lost, SERIALOCK.RESUME goes on without it",
);
const SUPERSEDED: Error = Error::Static(
    "NOREPLICAS another server has been made the primary, so this call changed nothing: resend it there. If that server is permanently lost, SERIALOCK.RESUME goes on without it",
);
const LEASE_EXPIRED: Error = Error::Static(
    "NOREPLICAS this primary has no contact with a majority of the Sentinels, which may have promoted a replica that is not in sync, so this call changed nothing: resend it later. If the Sentinels are permanently lost, SERIALOCK.RESUME goes on without them",
);
const PREDECESSOR_PENDING: Error = Error::Static(
    "NOREPLICAS this server was promoted while it was not in sync, and its previous primary may grant for a few more seconds, so this call changed nothing: resend it later",
);
const MEMBERS_UNKNOWN: Error = Error::Static(
    "NOREPLICAS this primary cannot read its ledger, and no replica or Sentinel confirms that it is still the primary, so this call changed nothing. If it is the only primary, run SERIALOCK.RESUME",
);
const NEVER_PROMOTED: Error = Error::Static(
    "UNSURE this server was a replica, and started as a primary with no promotion, so it grants nothing: make it a replica again or, if it is the only primary, run SERIALOCK.RESUME",
);
const STATE_PENDING: Error = Error::Static(
    "NOREPLICAS this server is waiting for a ledger upload or a quorum vote, so this call changed nothing: resend it in a second",
);
const REPLICA_PENDING: Error = Error::Static(
    "NOREPLICAS this primary has a new ledger and waits for a replica that may have its old one, so this call changed nothing: resend it later. On a first start, SERIALOCK.RESUME ends the wait",
);
const SLOT_SYNC_PENDING: Error = Error::Static(
    "TRYAGAIN this node is fetching the key's records from the slot's earlier owner, and this call cannot wait for that: resend the command",
);
const SLOT_SOURCE_UNAVAILABLE: Error = Error::Static(
    "TRYAGAIN the slot's earlier owner has not sent the key's records, so this call changed nothing: resend it later. SERIALOCK.DOCTOR names that node",
);

#[inline]
fn get_admission_state(server: &Server, state: &State) -> AdmissionState {
    let node = &state.local.node;
    if node.is_always_open() {
        return AdmissionState::Open;
    }
    // This branch is usual with replicas, but its clock read costs far more than a jump.
    cold_path();
    let now = Uptime::now(server);
    match node.get_admission_state(now) {
        // Command groups see a new doubt only after `publish_doubt`.
        AdmissionState::Open if !state.local.doubt.is_current(node, now) => AdmissionState::Wait,
        admission_state => admission_state,
    }
}

/// Raises or clears the server's doubt to match the protocol's. Returns whether it changed.
pub(super) fn publish_doubt(server: &Server) -> bool {
    let change = {
        let local = &mut state::borrow(server).local;
        local.doubt.take_change(&local.node, &server.ledger, Uptime::now(server))
    };
    let Some(change) = change else { return false };
    change.raise.inspect(|cause| recovery::raise_doubt(server, *cause));
    change.clear.inspect(|cause| recovery::clear_doubt(server, *cause));
    true
}

/// Fails a client's write on a server that is not, or may no longer be, the primary. That includes a
/// call that reserved numbers could serve, since a stale successor lacks the reservation.
#[inline(always)]
pub fn check_role(call: &Call) -> Result<()> {
    // The node's role is cheaper to read than the server's flags.
    let state = state::borrow(call);
    match state.local.node.as_primary().map(|primary| &primary.lease) {
        Some(lease) if !lease.is_required() => Ok(()),
        lease => check_lease(call, lease),
    }
}

/// `lease` is `None` if the node is not a primary.
#[cold]
fn check_lease(call: &Call, lease: Option<&PrimaryLease>) -> Result<()> {
    let error = match lease {
        // `replica-read-only no` lets a write through.
        None if call.is_replica() => Error::ReadOnly,
        Some(lease) if lease.has_expired(Uptime::now(call)) => LEASE_EXPIRED,
        _ => return Ok(()),
    };
    if call.client_is_primary_or_aof() { Ok(()) } else { Err(error) }
}

/// Whether the ledger may have records of keys that the dataset lacks, for which no loss has been
/// reported yet. The last page of an upload reports it.
pub fn has_partial_upload(server: &Server) -> bool {
    let state = state::borrow(server);
    let primary = state.local.node.as_primary();
    primary.is_some_and(|primary| state.uploads.has_partial_upload(primary.config.term))
}

pub fn check_not_superseded(server: &Server) -> Result<()> {
    match get_admission_state(server, &state::borrow(server)) {
        AdmissionState::Superseded => Err(SUPERSEDED),
        _ => Ok(()),
    }
}

/// Whether a command that has been deferred for `waited` must stay deferred.
#[inline(always)]
pub fn must_wait(server: &Server, waited: Millis, has_records: impl FnOnce() -> bool) -> bool {
    let admission_state = get_admission_state(server, &state::borrow(server));
    match admission_state {
        AdmissionState::Open => !has_records(),
        AdmissionState::StartupWait | AdmissionState::ReplicaWait => true,
        AdmissionState::Wait => waited < acks::get_timeout(),
        AdmissionState::Superseded
        | AdmissionState::LeaseExpired
        | AdmissionState::PredecessorWait
        | AdmissionState::MembersUnknown => false,
    }
}

/// Whether `call` need not be deferred for other nodes' records of its keys, which it requests.
#[inline(always)]
pub fn has_records(call: &Call) -> bool {
    matches!(bus::fetch_records(call), RecordStatus::Present | RecordStatus::Unavailable)
}

/// Fails a command whose key's records are not here.
#[inline]
pub fn check_records(call: &Call) -> Result<()> {
    match bus::fetch_records(call) {
        RecordStatus::Present => Ok(()),
        // It was deferred once already, and has been woken since.
        RecordStatus::AwaitingOptional if call.can_block() => Ok(()),
        RecordStatus::AwaitingOptional | RecordStatus::AwaitingRequired => Err(SLOT_SYNC_PENDING),
        RecordStatus::Unavailable => Err(SLOT_SOURCE_UNAVAILABLE),
    }
}

/// `needs_replicas` is false for a grant that does not wait for acks.
#[inline]
pub fn admit_grant(call: &Call, needs_replicas: bool) -> Result<()> {
    let mut state = state::borrow(call);
    match get_admission_state(call, &state) {
        AdmissionState::Open
            if needs_replicas && state.get_overdue_offset(call).is_some() && call.can_block() =>
        {
            state.acks.timeout_count += 1;
            Err(ACK_OVERDUE)
        }
        AdmissionState::Open | AdmissionState::PredecessorWait
            if state.local.node.is_unpromoted_primary() =>
        {
            Err(NEVER_PROMOTED)
        }
        // A first start is far more likely than a lost data directory, and must not fail a script.
        AdmissionState::Open | AdmissionState::StartupWait => Ok(()),
        AdmissionState::ReplicaWait => Err(REPLICA_PENDING),
        AdmissionState::Wait => Err(STATE_PENDING),
        AdmissionState::Superseded => Err(SUPERSEDED),
        AdmissionState::LeaseExpired => Err(LEASE_EXPIRED),
        AdmissionState::PredecessorWait => Err(PREDECESSOR_PENDING),
        AdmissionState::MembersUnknown => Err(MEMBERS_UNKNOWN),
    }
}
