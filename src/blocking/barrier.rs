//! The durability barrier: the wait before a grant, until earlier writes are on this server's disk,
//! on its in-sync replicas, or on both.

use crate::host::Server;
use crate::ledger::{self, WriteSequence};
use crate::recovery::redo_log;
use crate::replication;
use crate::replication::acks::{self, AckStatus, ReplicationSequence};
use crate::request::{Call, DurabilityRequirement, Error, Result, Wait, WakeCondition};
use crate::time::clock::{Millis, Uptime};

/// How long a suspended call waits for the disk.
const DISK_TIMEOUT_MS: Millis = 10_000;

#[derive(Clone, Copy)]
pub struct Barrier {
    write_sequence: WriteSequence,
    must_commit: bool,
    replication_sequence: ReplicationSequence,

    created_at: Uptime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BarrierStatus {
    Pending(PendingCondition),
    Done,
    /// The replicas will never acknowledge the writes, as after a role change. This status is final.
    Aborted,
}

impl BarrierStatus {
    pub(super) fn get_pending_condition(self) -> Option<PendingCondition> {
        if let Self::Pending(condition) = self { Some(condition) } else { None }
    }
}

/// Of two conditions of one kind, the lower is satisfied first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PendingCondition {
    Replicas(ReplicationSequence),
    Disk(WriteSequence),
}

impl PendingCondition {
    pub(super) const FIRST_OF_EACH_KIND: [Option<Self>; 3] = [
        None,
        Some(Self::Replicas(ReplicationSequence::NONE)),
        Some(Self::Disk(WriteSequence::NONE)),
    ];
}

pub(super) struct BarrierWait {
    pub condition: PendingCondition,
    /// The time until the wait times out.
    pub recheck_after: Millis,
}

impl Barrier {
    /// Covers all writes so far, and those in the rest of the running command.
    pub fn new(server: &Server, durability: DurabilityRequirement) -> Self {
        let DurabilityRequirement { disk, must_commit, replicas } = durability;
        Self {
            write_sequence: if disk {
                server.ledger.get_write_sequence()
            } else {
                WriteSequence::NONE
            },
            replication_sequence: if replicas {
                acks::allocate_sequence(server)
            } else {
                ReplicationSequence::NONE
            },
            must_commit,
            created_at: Uptime::now(server),
        }
    }

    pub fn for_commit(server: &Server) -> Self {
        Self::new(server, DurabilityRequirement::COMMITTED)
    }

    /// Returns the barrier at which the running command's grant must wait, if any. A call that
    /// cannot block waits for the disk inside this function, and not for replicas.
    #[inline]
    pub(super) fn for_first_run(
        call: &Call,
        durability: DurabilityRequirement,
    ) -> Result<Option<Self>> {
        if !(durability.disk || durability.replicas && acks::may_need_acks(call)) {
            return Ok(None);
        }
        if !call.can_block() {
            let barrier = Self::new(call, DurabilityRequirement { replicas: false, ..durability });
            return barrier.wait_for_disk(call).map(|()| None);
        }
        let barrier = Self::new(call, durability);
        let status = barrier.poll(call);
        assert!(status != BarrierStatus::Aborted, "a new barrier is already aborted");
        Ok((status != BarrierStatus::Done).then_some(barrier))
    }

    pub fn poll(&self, server: &Server) -> BarrierStatus {
        BarrierStatus::Pending(match self.poll_replicas(server) {
            AckStatus::Aborted => return BarrierStatus::Aborted,
            AckStatus::Pending => PendingCondition::Replicas(self.replication_sequence),
            AckStatus::Done if !self.is_on_disk(server) => {
                PendingCondition::Disk(self.write_sequence)
            }
            AckStatus::Done => return BarrierStatus::Done,
        })
    }

    /// Like [`Self::poll`], but ignores the disk.
    pub fn poll_replicas(&self, server: &Server) -> AckStatus {
        acks::poll(server, self.replication_sequence)
    }

    fn is_on_disk(&self, server: &Server) -> bool {
        match self.must_commit {
            true => server.ledger.is_committed(self.write_sequence),
            false => server.ledger.is_crash_safe(self.write_sequence),
        }
    }

    pub(super) fn get_age(&self, server: &Server) -> Millis {
        Uptime::now(server) - self.created_at
    }

    /// Returns `None` if the barrier is done, and an error if it is aborted, the ledger has failed,
    /// or a wait of `elapsed` has timed out.
    pub(super) fn check_timeout(
        &self,
        server: &Server,
        elapsed: Millis,
    ) -> Result<Option<BarrierWait>> {
        assert!(elapsed >= 0, "elapsed is {elapsed} ms on a monotonic clock");
        let condition = match self.poll(server) {
            BarrierStatus::Pending(condition) => condition,
            BarrierStatus::Done => return Ok(None),
            BarrierStatus::Aborted => return Err(Error::NoReplicas),
        };
        if !self.is_on_disk(server) {
            server.ledger.request_flush()?;
        }
        // Add 1 ms, because times are rounded down and a wait must never end early.
        let recheck_after =
            match (condition, acks::get_timeout() + 1 - elapsed, DISK_TIMEOUT_MS - elapsed) {
                (PendingCondition::Replicas(_), ..=0, _) => {
                    return Err(acks::record_timeout(server));
                }
                (PendingCondition::Replicas(_), time_left, _) => time_left,
                (PendingCondition::Disk(_), _, ..=0) => return Err(ledger::make_timeout_error()),
                (PendingCondition::Disk(_), _, time_left) => time_left,
            };
        Ok(Some(BarrierWait { condition, recheck_after }))
    }

    /// For a handler that decides only when the barrier is done. A call that cannot block waits only
    /// for the disk, inside this function, and gets `None`.
    pub fn wait_in_handler(&self, call: &Call) -> Result<Option<Wait>> {
        let ack_status = self.poll_replicas(call);
        if ack_status == AckStatus::Aborted {
            return Err(Error::NoReplicas);
        }
        if !call.can_block() {
            return self.wait_for_disk(call).map(|()| None);
        }
        // The call waits even if the barrier is done by now: other calls may be ahead in its queue.
        let wait =
            self.check_timeout(call, call.elapsed_since_arrival().min(self.get_age(call)))?;
        Ok(Some(Wait {
            wake: WakeCondition::Progress,
            retry_after: Some(wait.map_or(0, |wait| wait.recheck_after)),
            timeout_reply: Err(match ack_status {
                AckStatus::Done => ledger::make_timeout_error(),
                _ => Error::NoReplicas,
            }),
        }))
    }

    /// Blocks the whole server.
    fn wait_for_disk(&self, server: &Server) -> Result<()> {
        if self.is_on_disk(server) {
            return Ok(());
        }
        let result = ledger::wait_for_commit(server, self.write_sequence);
        let is_on_disk = self.is_on_disk(server);
        assert!(is_on_disk || result.is_err(), "wait_for_commit returned before the commit");
        // After a failed commit, the ledger's dirty marker may satisfy the barrier.
        if is_on_disk { Ok(()) } else { result }
    }
}

/// Every handler calls this after it decides to grant, and before it changes anything. While the
/// replicas do not acknowledge, it fails at once, so that the call takes no stock and blocks no client.
#[inline]
pub fn admit_grant(call: &Call, durability: DurabilityRequirement) -> Result<()> {
    replication::check_records(call).and_then(|()| admit_grant_without_records(call, durability))
}

/// For a grant that depends only on the key's value, so that no record on another node can forbid it.
#[inline]
pub fn admit_grant_without_records(call: &Call, durability: DurabilityRequirement) -> Result<()> {
    replication::admit_grant(call, durability.replicas)?;
    redo_log::check_crash_safe(call)?;
    call.ledger.check_crash_safe()
}

/// Counters that change whenever the status of any barrier may have changed.
pub(super) type Progress = (u64, u64);

/// The first step of every event loop iteration.
pub(super) fn poll_progress(server: &Server) -> Progress {
    acks::run_iteration(server);
    (server.ledger.get_attempt_count(), acks::get_progress(server))
}
