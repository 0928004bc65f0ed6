//! The in-memory state of recovery.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::ledger::RecordKey;
use crate::time::clock::{Millis, Uptime, WallTime};

/// A lock with a longer TTL has its own ledger record. So doubt about locks lasts at most this long.
pub const MAX_SHORT_LOCK_TTL_MS: Millis = 60_000;

/// Numbers a few seconds of changes. It follows the clock where it can, so that the epochs of
/// different servers are roughly in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DataEpoch(pub i64);
crate::first_version!(DataEpoch);

impl DataEpoch {
    pub const NONE: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// The dataset may lack changes that were made after an epoch.
#[derive(Clone, Copy)]
pub struct Loss {
    pub after: DataEpoch,
    pub detected_in: DataEpoch,
}

/// How much of the server's history a loaded dataset contains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossRange {
    /// It contains all changes through this epoch.
    pub complete_epoch: DataEpoch,
    /// It can be relied on for no change after this epoch.
    pub partial_epoch: DataEpoch,
}

/// Its methods take the ledger and the time as parameters, so a simulation can run many instances.
#[derive(Default)]
pub struct Recovery {
    pub(super) state: RefCell<RecoveryState>,
    /// Most commands read it, so it is outside the `RefCell`.
    generation: Generation,
}

struct Generation(Cell<u32>);

impl Default for Generation {
    fn default() -> Self {
        Self(Cell::new(1))
    }
}

#[derive(Default)]
pub(super) struct RecoveryState {
    pub stage: Stage,
    /// The start-up check has waited for another process to release the ledger's file.
    pub was_in_standby: bool,

    pub epochs: Epochs,
    /// When `Cause::LostLocks` ends, on both clocks so that a step back does not extend it.
    pub lock_doubt_deadline: Option<(WallTime, Uptime)>,
    pub key_doubts: KeyDoubtCounts,
    /// The keys whose latest doubt is cleared in the part of the RDB or AOF that is loaded so far.
    pub replayed_clears: BTreeSet<RecordKey>,
    /// Identifies this process in checkpoints.
    pub run_id: Option<u64>,

    /// The kernel's. Writes that were not synced survive a process, but not a reboot.
    pub boot_id: String,
}

/// The number of uncleared key doubts, by the epoch from which they are active.
#[derive(Default)]
pub(super) struct KeyDoubtCounts {
    pub by_epoch: BTreeMap<DataEpoch, usize>,
    pub total: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Stage {
    Loading {
        /// The latest epoch in the ledger file.
        ledger_epoch: DataEpoch,
        /// Whether the dataset has a value that is only ever written with a record.
        expects_ledger: bool,
    },
    /// A replica that has not synced since its start. As a primary, it could lack changes made
    /// after `loss_after`.
    Unsynced { loss_after: Option<DataEpoch> },
    #[default]
    Running,
}

#[derive(Default)]
pub(super) struct Epochs {
    /// The latest epoch in the dataset.
    pub current: DataEpoch,
    /// The epoch of the local RDB that was loaded, alone or as the base of the AOF.
    pub snapshot: DataEpoch,
    /// The latest epoch that this server has seen.
    pub highest: DataEpoch,
    /// `None` once `current` has ended.
    pub started_at: Option<Uptime>,
    /// The event loop iterations until `current` is written to the ledger file. Before that the AOF
    /// may lack it, and a kill would look like data loss.
    pub iterations_until_persisted: u8,
    /// Every change from before this server became the primary is in this epoch or an earlier one.
    pub inherited: DataEpoch,
    /// A key that last changed in this epoch or an earlier one is idle.
    pub idle: DataEpoch,
    /// The next value of `idle`, and when it takes effect.
    pub next_idle: (DataEpoch, Uptime),
}

impl Recovery {
    /// Returns the state generation. State that is cached for a key is valid only in the generation
    /// in which it was computed. It is never 0, so that 0 can mean "not computed".
    #[inline]
    pub fn get_generation(&self) -> u32 {
        self.generation.0.get()
    }

    /// For a change of role or of doubt, data loss, or `SWAPDB`.
    pub fn increment_generation(&self) {
        self.generation.0.update(|generation| generation.wrapping_add(1).max(1));
    }

    /// Sets when `Cause::LostLocks` ends for the whole server.
    pub fn set_lock_doubt_deadline(&self, deadline: Option<(WallTime, Uptime)>) {
        self.state.borrow_mut().lock_doubt_deadline = deadline;
    }

    pub fn get_lock_doubt_deadline(&self) -> Option<(WallTime, Uptime)> {
        self.state.borrow().lock_doubt_deadline
    }
}
