//! The ledger's health, for `INFO`, the log and `SERIALOCK.DOCTOR`.

use std::path::Path;

use super::store::Ledger;
use super::writer::Writer;
use crate::host::info::Info;
use crate::host::log;

const HUNG_MESSAGE: &str = "the ledger's disk has not finished a write for several seconds. Check the disk; the ledger continues when the write ends";
const LARGE_LEDGER_BYTES: u64 = 1 << 30;

impl Ledger {
    /// Returns the number of records about keys, and the bytes of the ledger's files.
    pub fn get_size(&self) -> (usize, u64) {
        (self.0.borrow().count_key_records(), self.read_writer(Writer::get_file_bytes).unwrap_or(0))
    }

    /// Returns `ledger_status` and `ledger_error`.
    fn get_health(&self) -> (&'static str, String) {
        match self.read_writer(Writer::get_error) {
            None => ("unreadable", self.0.borrow().open_error.clone()),
            Some(_) if self.is_hung() => ("hung", HUNG_MESSAGE.into()),
            Some(Some(error)) => ("failing", error),
            Some(None) => (if self.is_unused() { "unused" } else { "ok" }, String::new()),
        }
    }
}

pub(super) fn log_if_hung(ledger: &Ledger) {
    let is_hung = ledger.is_hung();
    match (std::mem::replace(&mut ledger.0.borrow_mut().is_hang_logged, is_hung), is_hung) {
        (false, true) => log::warning(HUNG_MESSAGE),
        (true, false) => log::notice("the ledger's disk has finished its write"),
        _ => {}
    }
}

/// Called only at load, because `statfs` on a hung disk would block the server.
pub(super) fn detect_ephemeral_filesystem(path: &Path) -> Option<&'static str> {
    match rustix::fs::statfs(path.parent()?).ok()?.f_type as u32 {
        0x0102_1994 | 0x8584_58f6 => Some("in memory (tmpfs), which a reboot erases"),
        0x794c_7630 => {
            Some("in a container's own layer (overlayfs), which is deleted with the container")
        }
        _ => None,
    }
}

pub fn add_info_fields(ledger: &Ledger, info: &mut Info) {
    let ((key_count, bytes), (status, error)) = (ledger.get_size(), ledger.get_health());
    info.add_field("ledger_status", status);
    info.add_field("ledger_error", error);
    info.add_field("ledger_keys", key_count);
    info.add_field("ledger_bytes", bytes);
    info.add_field("ledger_commits", ledger.read_writer(Writer::get_commit_count).unwrap_or(0));
}

pub fn add_diagnostics(ledger: &Ledger, diagnostics: &mut Vec<String>) {
    let ((key_count, bytes), (status, error)) = (ledger.get_size(), ledger.get_health());
    diagnostics.extend((!error.is_empty()).then(|| format!("The ledger is {status}: {error}.")));
    diagnostics.extend(ledger.0.borrow().ephemeral_filesystem.map(|filesystem| format!(
        "The ledger is {filesystem}. Without it, numbers repeat. Stop the server, move its directory to a persistent disk or volume, and name that in redis.conf: dir /path/to/directory"
    )));
    diagnostics.extend((bytes > LARGE_LEDGER_BYTES).then(|| format!(
        "The ledger is large: {key_count} keys and {} MB, which are also held in memory and read at every start. For each serial key that you no longer use, run: SERIAL.FORGET key",
        bytes >> 20
    )));
}
