//! Appends entries for the running server.

use super::format::{EntryHeader, EntryKind, FileHeader, Topic, Watermark};
use super::state::Status;
use crate::host::Server;
use crate::host::settings::NumericSetting;
use crate::recovery::data_epoch;
use crate::recovery::state::DataEpoch;
use crate::request::{Call, Error, Result};
use crate::time::clock::WallTime;

/// The sale ring then holds about a million orders, each reserved with a stream entry and confirmed.
const DEFAULT_FILE_BYTES: i64 = 256 << 20;

pub static SIZE_SETTING: NumericSetting = NumericSetting::new_immutable_bytes(
    c"redo-log-size",
    DEFAULT_FILE_BYTES,
    super::format::MIN_FILE_BYTES as i64,
    super::format::MAX_FILE_BYTES as i64,
);

pub(super) fn create_header(server: &Server) -> FileHeader {
    FileHeader::new(
        SIZE_SETTING.get() as u64,
        fastrand::u64(..),
        &server.recovery.state.borrow().boot_id,
    )
}

/// Logs a change that `call` makes, before its reply. `expires_at` is the expiry of a short lock,
/// and 0 for any other change.
#[inline]
pub fn append_change(
    call: &Call,
    topic: Topic,
    expires_at: WallTime,
    encode_payload: impl FnOnce(&mut Vec<u8>),
) -> Result<()> {
    let watermark = Watermark { epoch: data_epoch::get_write_epoch(call), expires_at };
    append(
        call,
        topic,
        EntryHeader { kind: EntryKind::Change { db: call.db() }, watermark },
        encode_payload,
    );
    check_crash_safe(call)
}

/// Logs a change to a sale's key by one of the server's own commands, such as `DEL`. It gets its own
/// epoch, because a start cannot tell from the key's value whether the dataset contains it.
/// Returns that epoch, or `DataEpoch::NONE` if the change is not logged.
pub fn append_key_event(
    server: &Server,
    db: i32,
    encode_payload: impl FnOnce(&mut Vec<u8>),
) -> DataEpoch {
    if !is_logging(server) {
        return DataEpoch::NONE;
    }
    let watermark =
        Watermark { epoch: data_epoch::allocate_epoch(server), expires_at: WallTime(0) };
    let header = EntryHeader { kind: EntryKind::Change { db }, watermark };
    append(server, Topic::Sales, header, encode_payload);
    watermark.epoch
}

/// Logs that locks which expire by `expires_at` have been created without an entry.
pub fn append_gap(server: &Server, expires_at: WallTime) {
    if is_logging(server) {
        let watermark = Watermark { epoch: data_epoch::allocate_epoch(server), expires_at };
        append(server, Topic::Locks, EntryHeader { kind: EntryKind::Gap, watermark }, |_| ());
    }
}

/// Logs a flush or a swap of databases in every topic.
pub(super) fn append_database_event(server: &Server, kind: EntryKind) {
    if is_logging(server) && matches!(server.redo_log.state.borrow().status, Status::Open(_)) {
        let watermark =
            Watermark::through(data_epoch::allocate_epoch(server), WallTime::now(server));
        for topic in Topic::ALL {
            append(server, topic, EntryHeader { kind, watermark }, |_| ());
        }
    }
}

/// Whether the server's own commands are changing the keys of a primary that keeps a log.
fn is_logging(server: &Server) -> bool {
    matches!(server.redo_log.state.borrow().status, Status::Open(_) | Status::Unused)
        && server.is_serving()
        && !server.redo_log.is_replaying.get()
}

#[inline]
fn append(
    server: &Server,
    topic: Topic,
    header: EntryHeader,
    encode_payload: impl FnOnce(&mut Vec<u8>),
) {
    let state = &mut *server.redo_log.state.borrow_mut();
    if let Status::Unused = state.status {
        state.create_file(create_header(server), Watermark::default(), |_| ());
    }
    if let Status::Open(writer) = &mut state.status {
        writer.raise_last_epoch(header.watermark.epoch);
        writer.append(topic, header, encode_payload);
        if topic == Topic::Locks {
            state.request_aof_position(server);
        }
        state.check_last_write();
    }
}

/// Fails if a change could be missing from the log without the next start detecting it.
#[inline]
pub fn check_crash_safe(server: &Server) -> Result<()> {
    let state = server.redo_log.state.borrow();
    match state.status {
        Status::Failed { is_file_removed: false, .. } => {
            Err(Error::Io(state.describe_failure().unwrap_or_default()))
        }
        _ => Ok(()),
    }
}
