//! Creates, checks and removes the log's file.

use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::{fs, io, thread};

use super::format::{FileHeader, Watermark};
use super::state::{LogState, RedoLog, Status};
use super::writer::Writer;
use crate::host::log;
use crate::host::mapped_file::MappedFile;
use crate::recovery::state::DataEpoch;

const WRITE_FAILED: &str =
    "a write failed, because the file was truncated or its disk is full or failing";

impl RedoLog {
    /// Lets a later start verify that the log was still being written in `epoch`. Call it before
    /// the dataset or the ledger stores that epoch.
    pub(in crate::recovery) fn record_epoch(&self, epoch: DataEpoch) {
        let state = &mut *self.state.borrow_mut();
        if let Status::Open(writer) = &mut state.status {
            writer.raise_last_epoch(epoch);
            state.check_last_write();
        }
    }
}

impl LogState {
    /// Replaces the file atomically with a new one that `fill` has written. `watermark` covers the
    /// changes from before its first entry.
    pub fn create_file(
        &mut self,
        header: FileHeader,
        watermark: Watermark,
        fill: impl FnOnce(&mut Writer<MappedFile>),
    ) {
        let had_failed = matches!(std::mem::take(&mut self.status), Status::Failed { .. });
        let new_path = self.path.with_added_extension("new");
        let result = create_writer(&new_path, header, watermark).and_then(|mut writer| {
            fill(&mut writer);
            if writer.storage.has_faulted() {
                return Err(io::Error::other(WRITE_FAILED));
            }
            fs::rename(&new_path, &self.path).map(|()| writer)
        });
        match result {
            Ok(writer) => self.status = Status::Open(writer),
            Err(error) => {
                _ = fs::remove_file(new_path);
                self.status = Status::Failed {
                    reason: error.to_string(),
                    is_file_removed: self.remove_file(),
                };
            }
        }
        match (had_failed, self.describe_failure()) {
            (false, Some(message)) => log::warning(&message),
            (true, None) => log::notice("the redo log is being written again"),
            _ => {}
        }
    }

    /// Returns whether the file is gone.
    pub fn remove_file(&self) -> bool {
        // The last close frees the file's pages, which takes time in proportion to its size.
        let file = self.path.is_file().then(|| fs::File::open(&self.path));
        let is_removed = fs::remove_file(&self.path).is_ok() || !self.path.is_file();
        if let Some(Ok(file)) = file {
            _ = thread::Builder::new().name("serialock-free".into()).spawn(move || drop(file));
        }
        is_removed
    }

    #[inline]
    pub fn check_last_write(&mut self) {
        if matches!(&self.status, Status::Open(writer) if writer.storage.has_faulted()) {
            self.fail(WRITE_FAILED);
        }
    }

    /// Detects the changes to the file that make no write fail.
    pub fn check_metadata(&mut self) {
        let Status::Open(writer) = &self.status else { return };
        let is_intact =
            |file: fs::Metadata| file.nlink() > 0 && file.len() == writer.header.file_bytes();
        if !writer.storage.file().metadata().is_ok_and(is_intact) {
            self.fail("the file was deleted, replaced or truncated");
        }
    }

    #[cold]
    fn fail(&mut self, reason: &str) {
        self.status = Status::Failed { reason: reason.into(), is_file_removed: self.remove_file() };
        self.describe_failure().inspect(|message| log::warning(message));
    }

    pub fn describe_failure(&self) -> Option<String> {
        let Status::Failed { reason, .. } = &self.status else { return None };
        let message = format!(
            "cannot write the redo log {}: {reason}. Until it can, a crash stops locks and the sales that changed. Free disk space or fix the permissions, and it resumes by itself",
            self.path.display()
        );
        Some(message.replace(char::is_control, " "))
    }
}

fn create_writer(
    path: &Path,
    header: FileHeader,
    watermark: Watermark,
) -> io::Result<Writer<MappedFile>> {
    let file = fs::File::options().read(true).write(true).create(true).truncate(true).open(path)?;
    let mapping = MappedFile::new(file, header.file_bytes() as usize)?;
    // Unlike a write to the mapping, this reports why the disk refuses it.
    mapping.file().write_all_at(&[0], 0)?;
    Ok(Writer::new(mapping, header, watermark))
}
