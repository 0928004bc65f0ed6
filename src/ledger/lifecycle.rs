//! Opens and closes the ledger, and runs its periodic work.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::file::{DirtyMarker, FileError, LedgerFile};
use super::rows::{Contents, Namespaces, OpenState};
use super::store::{Ledger, LedgerState, Standby};
use super::writer::Writer;
use super::{diagnostics, gc};
use crate::host::settings::TextSetting;
use crate::host::{Server, event_loop, log};
use crate::time::clock::{Millis, Uptime};

pub static FILE_NAME: TextSetting = TextSetting::new(c"ledger", None);

const HOUR_MS: Millis = 3_600_000;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

pub fn open(server: &Server, namespaces: Namespaces) -> Result<(), String> {
    let name = FILE_NAME.get(server);
    if name.is_empty() {
        return Err("the ledger's file must be named, as CONFIG is disabled or the name is empty: set serialock.ledger".into());
    }
    // The server's `dir` is its working directory, and can change later.
    let path = std::path::absolute(OsStr::from_bytes(&name))
        .map_err(|error| format!("serialock.ledger: {error}"))?;
    if path.is_dir() || !path.parent().is_some_and(|directory| directory.is_dir()) {
        return Err(format!(
            "serialock.ledger must name a file in a directory that exists, got {}",
            path.display()
        ));
    }
    let opened = LedgerFile::has_been_used(&path).then(|| LedgerFile::open(&path, namespaces));
    install_file(server, path, namespaces, opened.transpose()).map(drop)
}

/// Replaces the ledger's state with the result of opening `path`, which is `None` before first use.
/// Returns the previous state.
fn install_file(
    server: &Server,
    path: PathBuf,
    namespaces: Namespaces,
    opened: Result<Option<(LedgerFile, Contents)>, FileError>,
) -> Result<Ledger, String> {
    let marker = DirtyMarker::new(&path);
    let mut state = LedgerState {
        namespaces,
        had_dirty_marker: marker.exists(),
        ephemeral_filesystem: diagnostics::detect_ephemeral_filesystem(&path),
        next_hour_at: Uptime::now(server) + HOUR_MS,
        ..LedgerState::default()
    };
    match opened.map(Option::unzip) {
        Ok((file, contents)) => {
            let note = if file.is_some() { "" } else { " (created on first use)" };
            log::notice(&format!("ledger: {}{note}", path.display()));
            let writer = Writer::start(path, file, namespaces)
                .map_err(|error| format!("cannot start the ledger's thread: {error}"))?;
            (state.writer, state.contents) = (Some(writer), contents.unwrap_or_default());
        }
        Err(error) => {
            state.open_error = error.describe(&path, false);
            state.contents.open_state = OpenState::Unreadable;
            log::warning(&format!("serials and IDs will answer IOERR: {}", state.open_error));
            match error {
                FileError::InUse => state.standby = Some(Standby { path, attempt: None }),
                // Puts the first start after a repair in doubt.
                _ => _ = marker.set(),
            }
        }
    }
    let mut previous = server.ledger.0.replace(state);
    // At a takeover, the file is later than the loaded dataset in all that it stores.
    for namespace in namespaces.iter().filter(|namespace| !namespace.scope.is_in_file()) {
        *server.ledger.0.borrow_mut().contents.memtables.get_mut(namespace.id) =
            std::mem::take(previous.contents.memtables.get_mut(namespace.id));
    }
    Ok(Ledger(previous.into()))
}

/// In standby, tries to open the file on another thread. When the other process has released it,
/// replaces the records with the file's, and returns those that came with the loaded dataset. Every
/// subsystem must then read the ledger again.
pub fn poll_takeover(server: &Server) -> Option<Ledger> {
    let (path, namespaces, opened) = {
        let LedgerState { standby: Some(standby), namespaces, .. } =
            &mut *server.ledger.0.borrow_mut()
        else {
            return None;
        };
        let (path, namespaces) = (standby.path.clone(), *namespaces);
        if standby.attempt.is_none() {
            let open = move || LedgerFile::open(&path, namespaces);
            standby.attempt = thread::Builder::new().name("serialock-open".into()).spawn(open).ok();
            return None;
        }
        match standby.attempt.take_if(|attempt| attempt.is_finished()).map(JoinHandle::join) {
            None | Some(Err(_) | Ok(Err(FileError::InUse))) => return None,
            Some(Ok(opened)) => (path, namespaces, opened),
        }
    };
    install_file(server, path, namespaces, opened.map(Some))
        .inspect_err(|error| log::warning(error))
        .ok()
}

pub fn on_cron(server: &Server) {
    let now = Uptime::now(server);
    if now >= server.ledger.0.borrow().next_hour_at && !server.ledger.is_unused() {
        let mut state = server.ledger.0.borrow_mut();
        let running_hours = state.contents.running_hours.saturating_add(1);
        (state.next_hour_at, state.contents.running_hours) = (now + HOUR_MS, running_hours);
        state.submit(Duration::ZERO, |batch| batch.running_hours = Some(running_hours));
    }
    if server.ledger.is_in_standby() {
        return event_loop::request_iteration(server);
    }
    diagnostics::log_if_hung(&server.ledger);
    gc::collect_due_garbage(server);
}

/// Makes the last commit of a clean shutdown.
pub fn close(server: &Server, shutdown_checkpoint: Vec<Vec<u8>>) {
    if server.ledger.is_unused() || server.ledger.read_writer(Writer::has_started) != Some(true) {
        return;
    }
    server.ledger.read_writer(|writer| {
        writer.submit(Duration::ZERO, |batch| batch.shutdown_checkpoint = Some(shutdown_checkpoint));
        if !writer.wait_for_commit(writer.get_submitted(), SHUTDOWN_TIMEOUT) {
            log::warning(
                "the ledger did not close cleanly, so the next start skips the numbers that were reserved",
            );
        }
    });
}
