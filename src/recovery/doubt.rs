//! The model of doubt: the state in which the server cannot rule out that a grant would be a repeat.

use serde::{Deserialize, Serialize};

use super::state::DataEpoch;
use crate::codec::DecodeError;
use crate::time::clock::{Millis, WallTime};

/// Stored by index: add a new cause before [`Cause::LostData`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    Rebuilt,
    Copied,
    Unreadable,
    Behind,
    Stale,
    NeverPromoted,
    RolledBack,
    /// Only a slot has this cause.
    LostSource,
    /// The ledger is complete, but the dataset may lack a key's latest changes.
    #[serde(skip)]
    LostData,
    /// A lock that the ledger does not identify may still be held.
    #[serde(skip)]
    LostLocks,
}

impl Cause {
    /// Returns the value of the `doubt` field in `INFO`.
    pub fn get_info_name(self) -> &'static str {
        match self {
            Self::Rebuilt => "rebuilt",
            Self::Copied => "copied",
            Self::Unreadable => "unreadable",
            Self::Behind => "behind",
            Self::Stale => "stale",
            Self::NeverPromoted => "never_promoted",
            Self::RolledBack => "rolled_back",
            Self::LostSource => "lost_source",
            Self::LostData | Self::LostLocks => "lost_data",
        }
    }

    /// Returns the clause that follows "because" in errors and the log.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Rebuilt => "the ledger was rebuilt from a snapshot or an AOF",
            Self::Copied => "the ledger is a copy of one that was in use",
            Self::Unreadable => "the ledger could not be read",
            Self::Behind => "the server stopped while it could not write the ledger",
            Self::Stale => "another server of its replica set may have granted more",
            Self::NeverPromoted => "it was a replica, and started as a primary with no promotion",
            Self::RolledBack => "a client has seen a later state than the ledger has",
            Self::LostSource => "a slot's earlier owner was removed before it had sent its records",
            Self::LostData => "the server has lost its latest changes, in a crash or an eviction",
            Self::LostLocks => "the data may lack locks that are still held",
        }
    }

    /// Whether the ledger itself may lack records.
    pub fn affects_ledger(self) -> bool {
        !matches!(self, Self::LostData | Self::LostLocks)
    }

    /// No number is issued while commits fail, so a ledger that could not be written lacks none.
    pub fn affects_serials(self) -> bool {
        self.affects_ledger() && !matches!(self, Self::Unreadable | Self::Behind)
    }

    pub fn affects_sales(self) -> bool {
        self != Self::LostLocks
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DoubtScope {
    Server,
    Slot,
    Key,
}

/// `SERIALOCK.RESUME` on the primary ends any doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCondition {
    /// It lasts until it is resumed, or until its cause is cleared.
    Resume,
    /// This replica syncs with a primary. The doubt takes effect only on a promotion before that.
    Sync,
    /// This time elapses.
    Timeout(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub scope: DoubtScope,
    pub cause: Cause,
    pub end: EndCondition,
    /// Unknown grants may have been made up to this time. 0 unless [`Cause::affects_ledger`].
    pub since: WallTime,
    /// The epoch in which it was raised. [`DataEpoch::NONE`] unless `end` is `Resume`.
    pub epoch: DataEpoch,
}

impl Doubt {
    pub(super) fn new(scope: DoubtScope, cause: Cause, end: EndCondition) -> Self {
        Self { scope, cause, end, since: WallTime(0), epoch: DataEpoch::NONE }
    }
}

/// A [`Doubt`] in a ledger record, which implies its scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoredDoubt {
    pub cause: Cause,
    pub since: WallTime,
    pub epoch: DataEpoch,
}

impl StoredDoubt {
    pub fn with_scope(self, scope: DoubtScope) -> Doubt {
        let Self { cause, since, epoch } = self;
        Doubt { scope, cause, end: EndCondition::Resume, since, epoch }
    }

    /// Returns one doubt that refuses every grant that either refuses.
    pub fn join(self, other: Self) -> Self {
        Self {
            cause: if self.cause.affects_serials() { self.cause } else { other.cause },
            since: self.since.max(other.since),
            epoch: self.epoch.max(other.epoch),
        }
    }
}

/// The times in doubts and margins are converted to dates, so they must be in the calendar's range.
pub fn validate_times(mut times: impl Iterator<Item = WallTime>) -> Result<(), DecodeError> {
    const END_OF_YEAR_9999: u64 = 253_402_300_799_999;
    DecodeError::ensure_valid(times.all(|time| time.0.unsigned_abs() <= END_OF_YEAR_9999))
}
