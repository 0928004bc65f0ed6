//! Starts, replays, checks and stops the log as the server's role and state change.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;

pub use super::append::SIZE_SETTING;
use super::append::{append_database_event, create_header};
use super::format::{EntryHeader, EntryKind, Topic, Watermark};
use super::reader::Reader;
use super::replay::Replay;
use super::state::Status;
use crate::host::events::ServerEvent;
use crate::host::info::Info;
use crate::host::{Server, log, mapped_file, panics, replication};
use crate::ledger::{self, OpenState};
use crate::recovery::data_epoch::allocate_epoch;
use crate::recovery::state::{DataEpoch, LossRange};
use crate::time::clock::{Millis, Uptime, WallTime};

const CHECK_INTERVAL_MS: Millis = 1000;

/// Called while the module loads, because the server's `dir` can change later.
pub fn locate_file(server: &Server) -> Result<(), String> {
    let name = OsString::from_vec([&ledger::FILE_NAME.get(server)[..], b"-redo"].concat());
    let path = std::path::absolute(name).map_err(|error| format!("serialock.ledger: {error}"))?;
    server.redo_log.state.borrow_mut().path = path;
    Ok(())
}

/// Without a readable ledger, the files may belong to another process.
fn owns_file(server: &Server) -> bool {
    server.ledger.get_open_state() != OpenState::Unreadable
}

/// Starts an empty log, for a primary whose dataset is complete or that has no log to replay.
/// `is_on_disk` is true if the RDB or AOF contains the whole dataset.
pub fn restart(server: &Server, is_on_disk: bool) {
    if !owns_file(server) {
        return;
    }
    if server.recovery.get_highest_epoch() == DataEpoch::NONE {
        let state = &mut *server.redo_log.state.borrow_mut();
        state.status = Status::Unused;
        state.remove_file();
        return;
    }
    let epoch = if is_on_disk { server.recovery.get_data_epoch() } else { allocate_epoch(server) };
    // An AOF contains an epoch completely only if a later one follows it.
    if server.has_aof() {
        allocate_epoch(server);
    }
    let (watermark, last_epoch) =
        (Watermark::through(epoch, WallTime::now(server)), server.recovery.get_highest_epoch());
    let state = &mut *server.redo_log.state.borrow_mut();
    state.create_file(create_header(server), watermark, |writer| {
        writer.raise_last_epoch(last_epoch)
    });
}

/// Starts a log with the entries of the previous one that the loaded dataset may lack, and calls
/// `apply` with them. `apply` must allocate an epoch. The ledger's latest epoch is `ledger_epoch`.
pub fn recover(server: &Server, loss: LossRange, ledger_epoch: DataEpoch, apply: impl Fn(&Replay)) {
    // Replicating while writes are paused, as they can be during `MODULE LOAD`, would crash the server.
    let reader = (owns_file(server) && !server.writes_are_paused()).then(|| open_reader(server));
    let Some(mut reader) = reader.flatten() else {
        restart(server, false);
        return apply(&Replay::default());
    };
    let is_current = reader.header.is_from_boot(&server.recovery.state.borrow().boot_id)
        && reader.last_epoch >= ledger_epoch.max(loss.partial_epoch);
    server.recovery.observe_epoch(reader.last_epoch);
    let LossRange { complete_epoch, partial_epoch } = loss;
    let loaded = server.redo_log.state.borrow().loaded_position;
    // The two epochs are equal if the server has skipped commands of its AOF.
    if loaded.salt == reader.header.salt && complete_epoch < partial_epoch {
        reader.starts[Topic::Locks as usize] = loaded.position;
    }
    let mut replay = Replay { is_current, complete_epoch, partial_epoch, ..Replay::default() };

    let (now, last_epoch) = (WallTime::now(server), allocate_epoch(server));
    let upper_bound = Watermark::through(last_epoch, now);
    let (header, watermark) = (create_header(server), Watermark::through(complete_epoch, now));
    server.redo_log.state.borrow_mut().create_file(header, watermark, |writer| {
        writer.raise_last_epoch(last_epoch);
        for topic in Topic::ALL {
            reader.read(topic, replay.get_start_epoch(topic), |mut header, payload| {
                match header.kind {
                    EntryKind::Flush { .. } | EntryKind::SwapDb { .. } => {
                        _ = replay.database_events.insert(header.watermark.epoch, header.kind)
                    }
                    _ if header.watermark == Watermark::UNKNOWN => header.watermark = upper_bound,
                    _ => {}
                }
                writer.append(topic, header, |frame| frame.extend_from_slice(payload));
            });
            if !is_current {
                writer.append(
                    topic,
                    EntryHeader { kind: EntryKind::Gap, watermark: upper_bound },
                    |_| (),
                );
            }
        }
    });

    replay.reader = Some(reader);
    replication::update_propagation_state(server);
    server.redo_log.is_replaying.set(true);
    // After a panic, the command groups still have to raise doubt.
    if panics::catch_panic(|| apply(&replay)).is_none() {
        apply(&Replay::default());
    }
    server.redo_log.is_replaying.set(false);
}

fn open_reader(server: &Server) -> Option<Reader<File>> {
    let path = &server.redo_log.state.borrow().path;
    let reason = match File::open(path).map(Reader::open) {
        Ok(Ok(reader)) => return Some(reader),
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => error.to_string(),
        Ok(Err(error)) => error.to_string(),
    };
    log::warning(&format!("cannot replay the redo log {}: {reason}", path.display()));
    None
}

/// A replica's data comes from its primary, so its earlier changes must never be replayed.
pub fn stop(server: &Server) {
    let state = &mut *server.redo_log.state.borrow_mut();
    state.status = Status::Off;
    // If this fails, a start still detects from the epochs that the file is stale.
    _ = owns_file(server) && state.remove_file();
}

pub fn on_event(server: &Server, event: ServerEvent) {
    match event {
        ServerEvent::Cron => on_cron(server),
        ServerEvent::Flush(db) => append_database_event(server, EntryKind::Flush { db }),
        ServerEvent::SwapDb(dbs) => append_database_event(server, EntryKind::SwapDb { dbs }),
        ServerEvent::RoleChange if server.is_replica() => stop(server),
        ServerEvent::Save | ServerEvent::Fork | ServerEvent::Shutdown => end_iteration(server),
        ServerEvent::ConfigChange
            if matches!(server.redo_log.state.borrow().status, Status::Open(_)) =>
        {
            mapped_file::install_signal_handler().expect("SIGBUS accepts a handler");
        }
        _ => {}
    }
}

/// Call it before the ledger or a snapshot stores the current epoch.
pub fn end_iteration(server: &Server) {
    server.redo_log.record_epoch(server.recovery.get_highest_epoch());
}

fn on_cron(server: &Server) {
    let now = Uptime::now(server);
    let has_failed = {
        let state = &mut *server.redo_log.state.borrow_mut();
        if now < state.next_check_at {
            return;
        }
        state.next_check_at = now + CHECK_INTERVAL_MS;
        state.check_metadata();
        matches!(state.status, Status::Failed { .. })
    };
    if has_failed && server.is_serving() {
        restart(server, false);
    }
}

pub fn add_info_fields(server: &Server, info: &mut Info) {
    let status = match server.redo_log.state.borrow().status {
        Status::Off => "off",
        Status::Unused | Status::Open(_) => "ok",
        Status::Failed { .. } => "failed",
    };
    info.add_field("redo_log_status", status);
}

pub fn add_diagnostics(server: &Server, findings: &mut Vec<String>) {
    let failure = server.redo_log.state.borrow().describe_failure();
    findings.extend(failure.map(|message| format!("The server {message}.")));
}
