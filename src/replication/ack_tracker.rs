//! Tracks which writes every in-sync replica has acknowledged.
//!
//! A write's replication offset is unknown until its command ends, so the writer allocates a
//! [`ReplicationSequence`]. Before the event loop sleeps, that sequence is stamped with the offset
//! and `REPLCONF GETACK` is sent.

use std::collections::VecDeque;

use super::protocol::{AdmissionState, Node, TIMING, is_within};
use crate::time::clock::{Millis, Uptime};

/// Sequences are acknowledged in increasing order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplicationSequence(u64);

impl ReplicationSequence {
    /// Needs no ack.
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckStatus {
    Pending,
    /// Every in-sync replica has the writes.
    Done,
    /// The writes were decided in another role, or before a ledger merge. It is final.
    Aborted,
}

struct PendingAck {
    sequence: ReplicationSequence,
    offset: u64,
    stamped_at: Uptime,
    member_count: usize,
}

/// `aborted <= completed <= stamped <= allocated`.
#[derive(Default)]
pub struct AckTracker {
    allocated: ReplicationSequence,
    stamped: ReplicationSequence,
    /// Sequences up to this one are done or aborted.
    completed: ReplicationSequence,
    aborted: ReplicationSequence,
    pending: VecDeque<PendingAck>,
    /// A replica may be attached, or was within `promotion_notice_timeout`, member or not.
    pub has_replicas: bool,
    attached_at: Option<Uptime>,
    pub observed_at: Uptime,
    pub needs_getack: bool,
    /// A grant has completed without an evicted member, and the other replicas need a new data epoch.
    pub needs_new_epoch: bool,
    /// An ack may have arrived after `observed_at`, in the same millisecond.
    pub has_skipped_poll: bool,
    /// The offset when it was first read after the latest grant. `None` until then.
    pub max_grant_offset: Option<u64>,
    pub timeout_count: u64,
    /// `None` until it is first needed.
    pub has_io_threads: Option<bool>,
}

impl AckTracker {
    /// `MODULE LOAD` may find replicas attached already.
    pub fn new() -> Self {
        Self { has_replicas: true, ..Self::default() }
    }

    pub fn allocate(&mut self) -> ReplicationSequence {
        self.allocated = ReplicationSequence(self.stamped.0 + 1);
        self.allocated
    }

    /// An abort also covers the earlier sequences that were done, since their replies may be unsent.
    #[inline]
    pub fn poll(&self, sequence: ReplicationSequence) -> AckStatus {
        match sequence {
            ReplicationSequence::NONE => AckStatus::Done,
            _ if sequence <= self.aborted => AckStatus::Aborted,
            _ if sequence <= self.completed => AckStatus::Done,
            _ => AckStatus::Pending,
        }
    }

    /// Changes whenever a sequence becomes done or aborted.
    pub fn get_progress(&self) -> u64 {
        self.completed.0 + self.aborted.0
    }

    pub fn has_unstamped_sequence(&self) -> bool {
        self.allocated > self.stamped
    }

    pub fn has_pending_work(&self) -> bool {
        self.allocated > self.completed || self.needs_getack || self.needs_new_epoch
    }

    pub fn is_awaiting_ack(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn is_poll_due(&self, get_time: impl FnOnce() -> Uptime) -> bool {
        self.has_unstamped_sequence()
            || self.pending.front().is_some_and(|oldest| {
                let now = get_time();
                now < oldest.stamped_at + TIMING.fast_ack_poll_window || now > self.observed_at
            })
    }

    /// The oldest offset that is unacknowledged after `timeout`.
    #[inline]
    pub fn get_overdue_offset(
        &self,
        timeout: Millis,
        get_time: impl FnOnce() -> Uptime,
    ) -> Option<u64> {
        let oldest = self.pending.front()?;
        (get_time() - oldest.stamped_at >= timeout).then_some(oldest.offset)
    }

    pub fn observe(&mut self, offset: u64, has_links: bool, now: Uptime) {
        self.observed_at = now;
        self.attached_at = has_links.then_some(now).or(self.attached_at);
        self.has_replicas = is_within(self.attached_at, TIMING.promotion_notice_timeout, now);
        // Grants allocate no sequence while there is no replica.
        self.max_grant_offset = self.has_replicas.then(|| self.max_grant_offset.unwrap_or(offset));
    }

    pub fn stamp(&mut self, offset: u64, member_count: usize, stamped_at: Uptime) {
        if self.has_unstamped_sequence() {
            let sequence = self.allocated;
            self.pending.push_back(PendingAck { sequence, offset, stamped_at, member_count });
            (self.stamped, self.needs_getack) = (sequence, true);
        }
    }

    /// Completes the oldest sequence if every member has acknowledged it. Returns the number of
    /// members when it was stamped.
    pub fn complete_oldest(&mut self, node: &Node, now: Uptime) -> Option<usize> {
        let oldest = self.pending.pop_front_if(|oldest| {
            node.get_admission_state(now) != AdmissionState::Superseded
                && node
                    .as_primary()
                    .is_some_and(|primary| primary.peers.have_all_acked(oldest.offset))
        })?;
        assert!(oldest.sequence > self.completed, "{:?} completes out of order", oldest.sequence);
        self.completed = oldest.sequence;
        Some(oldest.member_count)
    }

    pub fn abort_pending(&mut self) {
        self.has_replicas = true;
        self.pending.clear();
        (self.stamped, self.completed, self.aborted) =
            (self.allocated, self.allocated, self.allocated);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aborted_sequence_never_reads_as_done() {
        let mut tracker = AckTracker::new();
        let stamped = tracker.allocate();
        tracker.stamp(10, 1, Uptime(0));
        let unstamped = tracker.allocate();
        assert_eq!(tracker.poll(stamped), AckStatus::Pending);
        tracker.abort_pending();
        let later = tracker.allocate();
        assert_eq!(
            [ReplicationSequence::NONE, stamped, unstamped, later]
                .map(|sequence| tracker.poll(sequence)),
            [AckStatus::Done, AckStatus::Aborted, AckStatus::Aborted, AckStatus::Pending]
        );
    }
}
