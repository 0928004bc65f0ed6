//! The in-memory state of the lock commands.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use super::grant_index::GrantIndex;
use crate::ledger::WriteSequence;
use crate::recovery::activity::ActivityTracker;
use crate::recovery::{DataEpoch, Loss};
use crate::time::clock::{Millis, WallTime};

#[derive(Default)]
pub struct Locks(pub(super) RefCell<LockState>);

#[derive(Default)]
pub(super) struct LockState {
    pub fences: FenceAllocator,
    pub short_locks: ShortLockTracker,
    pub losses: LossTracker,
    pub grant_index: GrantIndex,
    /// A loss that was detected during a write pause, whose revocations are not repeated yet.
    pub postponed_loss: Option<Loss>,
}

#[derive(Default)]
pub(super) struct FenceAllocator {
    pub last: i64,
    /// A fence at or above this value renews the ceiling.
    pub renew_at: i64,
    /// The highest ceiling that this process has written, and the sequence of that write.
    pub ceiling: (i64, WriteSequence),
    /// Fences below this limit may be returned once this write is committed.
    pub safe_limit: (i64, WriteSequence),
}

/// The summary of the short locks that this process has granted or inherited.
#[derive(Default)]
pub(super) struct ShortLockTracker {
    pub activity: ActivityTracker,
    /// The record's `max_ttl` at the latest write.
    pub recorded_ttl: Millis,
    /// The state generation in which the locks in the record were inherited.
    pub inherited_generation: u32,
    pub latest_expiry: WallTime,
}

/// Which locks may be missing from the keyspace.
#[derive(Default)]
pub(super) struct LossTracker {
    /// The state generation in which the other fields were computed.
    pub generation: u32,
    /// The keys of locks that were granted in these data epochs may have been lost.
    pub lost_epochs: Option<RangeInclusive<DataEpoch>>,
    /// The loaded dataset may be older than a lock that was granted through this data epoch.
    pub rollback_epoch: DataEpoch,
    /// The last observed value of `evicted_keys`, or `None` if the server cannot evict.
    pub evicted_key_count: Option<u64>,
    /// The latest expiry of short locks from before eviction was enabled. They have no holder
    /// records.
    pub unrecorded_until: WallTime,
}
