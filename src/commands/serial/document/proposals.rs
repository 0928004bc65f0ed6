//! Assignments that wait for the replicas, before they are decided.
//!
//! Ledger merges are monotonic, so a decided assignment cannot be rolled back. A primary therefore
//! proposes first, and decides only when its disk and every in-sync replica have the proposal. A
//! promoted replica then has it and decides the same. Ledger sync never transfers proposals, and a
//! replica keeps only those of its primary, so a proposal that a failover lost does not return.

use std::time::Duration;

use super::proposal_queue::{Proposal, ProposalQueue};
use crate::blocking::barrier::{Barrier, BarrierStatus};
use crate::codec::{self, DecodeError};
use crate::commands::serial::counter::record::NUMBER_UPPER_BOUND;
use crate::commands::serial::key_name::to_record_key;
use crate::host::Server;
use crate::host::events::ServerEvent;
use crate::ledger::{self, RecordKey, Scope, namespace_id};
use crate::request::{Arg, Call, Outcome, ReplicationArg, Result};
use crate::time::calendar::{Day, VALID_DAYS, to_date};
use crate::time::clock::{Millis, WallTime};

impl ledger::Record for Proposal {
    const NAMESPACE: u8 = namespace_id::PROPOSALS;
    const SCOPE: Scope = Scope::Server;
    const GC_PERIOD_MS: Option<Millis> = Some(60_000);

    fn validate(&self) -> std::result::Result<(), DecodeError> {
        DecodeError::ensure_valid(
            self.assignment.is_valid()
                && self.number < NUMBER_UPPER_BOUND
                && self.cycle.year_start.is_valid()
                && VALID_DAYS.contains(&self.period)
                && self.cycle.period_of(to_date(self.period)) == self.period,
        )
    }

    fn apply_retention(self, server: &Server, row_key: &RecordKey, _: u32) -> Option<Self> {
        let record_key = get_counter_key(row_key);
        if with_queue(server, &record_key, |queue| queue.expires_at) > Some(WallTime::now(server)) {
            return Some(self);
        }
        drop_all(server, &record_key);
        None
    }
}

fn get_row_key(record_key: &RecordKey, proposal: &Proposal) -> RecordKey {
    let (db, key) = record_key.key().unwrap_or_default();
    RecordKey::with_suffix(db, key, &proposal.assignment.position.to_be_bytes())
}

fn get_counter_key(row_key: &RecordKey) -> RecordKey {
    let (db, key) = row_key.key().unwrap_or_default();
    RecordKey::new(db, key)
}

fn with_queue<T>(
    server: &Server,
    record_key: &RecordKey,
    body: impl FnOnce(&mut ProposalQueue) -> T,
) -> Option<T> {
    server.serial.borrow_mut().proposal_queues.by_key.get_mut(record_key).map(body)
}

/// Appends `proposal`, which replaces every proposal from its position on.
fn push_proposal(server: &Server, record_key: &RecordKey, proposal: Proposal) {
    let queues = &mut server.serial.borrow_mut().proposal_queues;
    let queue = queues.by_key.entry(record_key.clone()).or_default();
    queue.push(proposal.clone(), |replaced| remove_row(server, record_key, replaced));
    server.ledger.put(&get_row_key(record_key, &proposal), &proposal, Duration::ZERO);
}

fn remove_row(server: &Server, record_key: &RecordKey, proposal: &Proposal) {
    server.ledger.remove::<Proposal>(&get_row_key(record_key, proposal));
}

/// Replicates `proposals`, which are the last ones in the key's queue.
fn send_proposals(call: &Call, key: Arg, record_key: &RecordKey, proposals: &[Proposal]) {
    call.replicate(
        c"serial._propose",
        &[call.to_replication_arg(key), ReplicationArg::Bytes(&codec::encode(proposals))],
    );
    let barrier = Barrier::for_commit(call);
    let version = call.serial.borrow_mut().proposal_queues.replica_set_version;
    with_queue(call, record_key, |queue| queue.mark_sent(proposals.len(), barrier, version));
}

/// Call [`send_unsent`] first.
pub fn propose(call: &Call, key: Arg, record_key: &RecordKey, proposal: Proposal) {
    push_proposal(call, record_key, proposal.clone());
    send_proposals(call, key, record_key, &[proposal]);
}

/// Sends the key's proposals, unless this primary has sent them to the current replicas and their
/// barriers can still complete. An abort covers all earlier barriers, so the first one shows it.
pub fn send_unsent(call: &Call, key: Arg, record_key: &RecordKey) {
    let version = call.serial.borrow_mut().proposal_queues.replica_set_version;
    let unsent = with_queue(call, record_key, |queue| {
        let is_sent = queue.sent_version == Some(version)
            && queue
                .get_sent(0)
                .is_some_and(|(_, barrier)| barrier.poll(call) != BarrierStatus::Aborted);
        (!is_sent).then(|| Vec::from_iter(queue.iter().cloned()))
    });
    if let Some(unsent) = unsent.flatten() {
        send_proposals(call, key, record_key, &unsent);
    }
}

/// `serial._propose`. Proposals in the AOF are ignored: the ledger's file has all that can have
/// been decided.
pub fn replay_proposals(call: &Call) -> Result<Outcome> {
    let [key, payload] = call.operands();
    if let Some(record_key) =
        to_record_key(call.db(), key.bytes).filter(|_| !call.is_loading_local_files())
    {
        codec::decode(payload.bytes, |proposal: Proposal| {
            ledger::Record::validate(&proposal).map(|()| push_proposal(call, &record_key, proposal))
        })?;
    }
    Ok(Outcome::OK)
}

/// Returns the proposal at `index` in the queue, if it has passed its barrier.
pub fn get_confirmed(server: &Server, record_key: &RecordKey, index: usize) -> Option<Proposal> {
    with_queue(server, record_key, |queue| {
        let (proposal, barrier) = queue.get_sent(index)?;
        (barrier.poll(server) == BarrierStatus::Done).then(|| proposal.clone())
    })?
}

pub fn get_barrier(server: &Server, record_key: &RecordKey, document: &[u8]) -> Option<Barrier> {
    with_queue(server, record_key, |queue| queue.find_barrier(document))?
}

/// Returns the log ID and position of the next proposal, and the length of the queue.
pub fn get_queue_end(server: &Server, record_key: &RecordKey) -> Option<(u64, u64, usize)> {
    with_queue(server, record_key, |queue| queue.get_end())?
}

/// Returns the exclusive upper limit of the numbers proposed for `period`.
pub fn get_floor(server: &Server, record_key: &RecordKey, period: Day) -> u64 {
    with_queue(server, record_key, |queue| queue.get_floor(period)).unwrap_or(0)
}

pub fn drop_before(server: &Server, record_key: &RecordKey, position: u64) {
    let queues = &mut server.serial.borrow_mut().proposal_queues.by_key;
    let Some(queue) = queues.get_mut(record_key) else { return };
    queue.remove_before(position, |removed| remove_row(server, record_key, removed));
    if queue.get_end().is_none() {
        queues.remove(record_key);
    }
}

pub fn drop_all(server: &Server, record_key: &RecordKey) {
    drop_before(server, record_key, u64::MAX);
}

/// Builds the queues from the proposals in the ledger's file.
pub fn load_queues(server: &Server) {
    for (row_key, proposal) in server.ledger.scan() {
        push_proposal(server, &get_counter_key(&row_key), proposal);
    }
}

pub fn handle_event(server: &Server, event: ServerEvent) {
    if matches!(event, ServerEvent::ReplicaChange | ServerEvent::RoleChange) {
        server.serial.borrow_mut().proposal_queues.replica_set_version += 1;
    }
    if matches!(event, ServerEvent::RoleChange | ServerEvent::Load | ServerEvent::FullSync)
        && server.is_replica()
    {
        let record_keys =
            Vec::from_iter(server.serial.borrow_mut().proposal_queues.by_key.keys().cloned());
        record_keys.iter().for_each(|record_key| drop_all(server, record_key));
    }
}
