//! Records when a key last changed, without a ledger write for each change.
//!
//! The first change commits a record with an open [`Activity`]. Later changes update only its epoch
//! in memory, so a slow disk does not delay steady traffic. Garbage collection closes an idle record.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::data_epoch;
use super::state::DataEpoch;
use crate::host::Server;
use crate::ledger::{self, Record, RecordKey, WriteSequence};
use crate::request::Call;

/// While it is open, the key may change without an update of its ledger record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    pub epoch: DataEpoch,
    pub is_open: bool,
}

impl Activity {
    pub fn may_be_after(self, epoch: DataEpoch) -> bool {
        self.is_open || self.epoch > epoch
    }

    /// Returns the closed activity, if this one is open and idle.
    pub fn close_if_idle(self, server: &Server) -> Option<Self> {
        let epochs = &server.recovery.state.borrow().epochs;
        let epoch = self.epoch.max(epochs.inherited);
        (self.is_open && epoch <= epochs.idle && !server.is_replica())
            .then_some(Self { epoch, is_open: false })
    }
}

pub trait ActivityRecord: Record {
    fn get_activity_mut(&mut self) -> &mut Activity;

    /// Called before each write of [`ActivityTracker::record_change`] that is committed.
    fn prepare_commit(&mut self) {}
}

/// The latest write to one [`ActivityRecord`] by this process.
#[derive(Default)]
pub struct ActivityTracker {
    generation: u32,
    epoch: DataEpoch,
    commit_sequence: WriteSequence,
}

impl ActivityTracker {
    /// Returns whether the record already covers the change that `call` makes.
    #[inline]
    pub fn is_recorded(&self, call: &Call) -> bool {
        (self.epoch, self.generation)
            == (data_epoch::get_write_epoch(call), call.recovery.get_generation())
    }

    /// Opens the record at `key` in the current epoch, and returns it. The write is committed and
    /// replicated if the record was closed, the state generation is new, or `update` changes it.
    #[cold]
    pub fn record_change<R: ActivityRecord>(
        &mut self,
        call: &Call,
        key: &RecordKey,
        update: impl FnOnce(&mut R),
    ) -> R {
        let stored: R = call.ledger.get(key).unwrap_or_default();
        let mut record = stored.clone();
        update(&mut record);
        record.get_activity_mut().is_open = true;
        let generation = call.recovery.get_generation();
        let needs_commit = record != stored || self.generation != generation;
        if needs_commit {
            call.recovery.end_epoch_if_persisted();
        }
        (self.generation, self.epoch) = (generation, data_epoch::get_write_epoch(call));
        let activity = record.get_activity_mut();
        activity.epoch = activity.epoch.max(self.epoch);
        if needs_commit {
            record.prepare_commit();
            ledger::put_and_replicate(call, key, &record, Duration::ZERO);
            self.commit_sequence = call.ledger.get_write_sequence();
        } else {
            call.ledger.put_in_memory(key, &record);
        }
        record
    }

    /// Returns whether a reply that depends on the record must wait for a ledger commit.
    #[inline]
    pub fn has_uncommitted_write(&self, server: &Server) -> bool {
        !server.ledger.is_crash_safe(self.commit_sequence)
    }
}
