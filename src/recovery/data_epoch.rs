//! Data epochs, which show whether the dataset lacks changes that the server had acknowledged.
//!
//! The start of each epoch is written to the dataset (RDB, AOF and replicas) and to the ledger, so
//! the two can be compared after a start. Every snapshot ends the current epoch, so an RDB file
//! contains all of its last epoch.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::state::{DataEpoch, Recovery};
use crate::host::{Server, event_loop};
use crate::ledger::{self, Ledger, MergeSource, Merged, Record, RecordKey, Scope, namespace_id};
use crate::request::Call;
use crate::time::clock::{Millis, Uptime, WallTime};

const MAX_EPOCH_DURATION_MS: Millis = 5000;
/// A key that has not changed for this long is idle, and its next change waits for a commit.
const IDLE_THRESHOLD_MS: Millis = 10_000;

impl Record for DataEpoch {
    const NAMESPACE: u8 = namespace_id::EPOCH;
    const SCOPE: Scope = Scope::Dataset;

    fn merge(&mut self, other: Self, _: MergeSource) {
        *self = other.max(*self);
    }

    /// The incoming record is part of the dataset, so it is the dataset's epoch.
    fn after_merge(merged: Merged<Self>, server: &Server, _: &RecordKey) {
        server.recovery.set_data_epoch(*merged.incoming);
        if server.is_loading_local_snapshot() {
            server.recovery.state.borrow_mut().epochs.snapshot = *merged.incoming;
        }
    }
}

/// No record has a later epoch. Unlike the dataset's epoch, it is written with the next commit.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HighestEpoch(pub(super) DataEpoch);
crate::first_version!(HighestEpoch);

impl Record for HighestEpoch {
    const NAMESPACE: u8 = namespace_id::HIGHEST_EPOCH;
    const SCOPE: Scope = Scope::Server;
}

impl Recovery {
    pub fn get_highest_epoch(&self) -> DataEpoch {
        self.state.borrow().epochs.highest
    }

    /// Makes this server's future epochs later than `epoch`.
    pub fn observe_epoch(&self, epoch: DataEpoch) {
        let epochs = &mut self.state.borrow_mut().epochs;
        epochs.highest = epochs.highest.max(epoch);
    }

    /// Records that this server has changes after its highest epoch. Unlike [`allocate_epoch`], it
    /// leaves the dataset's epoch alone, so it is safe while the AOF cannot be written.
    pub fn raise_highest_epoch(&self, ledger: &Ledger) {
        let epoch = self.get_highest_epoch().next();
        self.observe_epoch(epoch);
        ledger.put(&RecordKey::SERVER, &HighestEpoch(epoch), ledger::WITH_NEXT_COMMIT);
    }

    pub(super) fn get_data_epoch(&self) -> DataEpoch {
        self.state.borrow().epochs.current
    }

    pub(super) fn set_data_epoch(&self, epoch: DataEpoch) {
        self.observe_epoch(epoch);
        self.state.borrow_mut().epochs.current = epoch;
    }

    /// Makes the next change start a new epoch. Returns the epoch that has ended.
    pub fn end_epoch(&self) -> DataEpoch {
        let epochs = &mut self.state.borrow_mut().epochs;
        epochs.started_at = None;
        epochs.current
    }

    /// For a change that waits for a commit anyway. With its own epoch, an AOF that was truncated
    /// before the change is detected even without a reboot.
    pub fn end_epoch_if_persisted(&self) {
        if self.state.borrow().epochs.iterations_until_persisted == 0 {
            self.end_epoch();
        }
    }

    /// For a save that blocks the server, and therefore contains every change.
    pub(super) fn mark_all_idle(&self) {
        let ended = self.end_epoch();
        self.state.borrow_mut().epochs.idle = ended;
    }

    /// Moves to a new epoch, which has already ended.
    pub(super) fn advance_epoch(&self, ledger: &Ledger, now: WallTime) -> DataEpoch {
        let epochs = &mut self.state.borrow_mut().epochs;
        assert!(epochs.current <= epochs.highest, "the dataset's epoch is above the highest seen");
        // A later epoch would claim the changes that the process with the ledger is making.
        if ledger.is_in_standby() {
            return epochs.current;
        }
        let epoch = epochs.highest.next().max(DataEpoch(now.0));
        (epochs.current, epochs.highest, epochs.started_at) = (epoch, epoch, None);
        epochs.iterations_until_persisted = 2;
        ledger.put_in_memory(&RecordKey::SERVER, &epoch);
        ledger.put(&RecordKey::SERVER, &HighestEpoch(epoch), ledger::WITH_NEXT_COMMIT);
        epoch
    }

    /// Ends an event loop iteration. Returns whether another is needed.
    pub(super) fn persist_epoch_if_due(&self, ledger: &Ledger) -> bool {
        let remaining = &mut self.state.borrow_mut().epochs.iterations_until_persisted;
        if *remaining == 1 {
            ledger.persist::<DataEpoch>(&RecordKey::SERVER, Duration::ZERO);
        }
        *remaining = remaining.saturating_sub(1);
        *remaining > 0
    }

    pub(super) fn expire_epochs(&self, now: Uptime, is_replica: bool) {
        let epochs = &mut self.state.borrow_mut().epochs;
        epochs.started_at.take_if(|started_at| now - *started_at >= MAX_EPOCH_DURATION_MS);
        if now >= epochs.next_idle.1 {
            let has_ended = epochs.started_at.is_none() && !is_replica;
            let ended = if has_ended { epochs.current } else { epochs.current.previous() };
            epochs.idle = epochs.next_idle.0;
            epochs.next_idle = (ended, now + IDLE_THRESHOLD_MS);
        }
    }
}

/// Returns the epoch of the change that `call` makes, and starts one if none is open.
#[inline]
pub fn get_write_epoch(call: &Call) -> DataEpoch {
    let open_epoch = {
        let epochs = &call.recovery.state.borrow().epochs;
        epochs.started_at.map(|_| epochs.current)
    };
    open_epoch.unwrap_or_else(|| start_epoch(call))
}

#[cold]
fn start_epoch(call: &Call) -> DataEpoch {
    let epoch = advance_logged_epoch(call);
    call.recovery.state.borrow_mut().epochs.started_at = Some(Uptime::now(call));
    ledger::replicate(call, &RecordKey::SERVER, &epoch);
    event_loop::request_iteration(call);
    epoch
}

/// Returns a new epoch, for one change that is made outside a command.
pub fn allocate_epoch(server: &Server) -> DataEpoch {
    server.ledger.enqueue_replication::<DataEpoch>(&RecordKey::SERVER);
    event_loop::request_iteration(server);
    advance_logged_epoch(server)
}

/// A command can run after the module's last hook of an iteration, and still reach the AOF in it.
fn advance_logged_epoch(server: &Server) -> DataEpoch {
    let epoch = server.recovery.advance_epoch(&server.ledger, WallTime::now(server));
    server.redo_log.record_epoch(epoch);
    epoch
}

/// Returns an epoch that no change and no snapshot so far contains. If there has been no epoch yet
/// it allocates one, so that a later start can detect the loss.
pub fn get_epoch_after_snapshots(server: &Server) -> DataEpoch {
    match server.recovery.get_highest_epoch() {
        DataEpoch::NONE => allocate_epoch(server),
        _ => server.recovery.end_epoch().next(),
    }
}
