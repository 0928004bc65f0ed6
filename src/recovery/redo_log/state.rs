//! The in-memory state of the redo log.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use super::format::{AofPosition, Watermark};
use super::writer::Writer;
use crate::host::mapped_file::MappedFile;
use crate::recovery::state::{DataEpoch, MAX_SHORT_LOCK_TTL_MS};
use crate::time::clock::{Uptime, WallTime};

#[derive(Default)]
pub struct RedoLog {
    pub(super) state: RefCell<LogState>,
    /// Set while keys change because the log is being replayed.
    pub(super) is_replaying: Cell<bool>,
}

#[derive(Default)]
pub(super) struct LogState {
    pub path: PathBuf,
    pub status: Status,
    pub is_aof_position_due: bool,
    pub loaded_position: AofPosition,
    pub next_check_at: Uptime,
}

#[derive(Default)]
pub(super) enum Status {
    /// On a replica, before the start-up check, or without a readable ledger.
    #[default]
    Off,
    /// The server has made no change yet, so the first entry creates the file.
    Unused,
    Open(Writer<MappedFile>),
    Failed {
        reason: String,
        /// Until the file is removed, the next start would take it for complete.
        is_file_removed: bool,
    },
}

impl Watermark {
    /// Covers all changes through `epoch`, if they were made by `now`.
    pub(super) fn through(epoch: DataEpoch, now: WallTime) -> Self {
        Self { epoch, expires_at: now + MAX_SHORT_LOCK_TTL_MS }
    }
}
