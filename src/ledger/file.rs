//! The ledger on disk: a SQLite database that one server holds exclusively.
//!
//! SQLite treats an empty file as a new database, and a corrupt WAL as a shorter one. Either would
//! repeat numbers with no error. So the file is created atomically, and a separate file stores the
//! commit count, which shows when the WAL has lost commits.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::rows::{Batch, Contents, Namespaces};
use super::schema::{self, FORMAT, OTHER_TABLES, RECORDS};
use crate::codec::DecodeError;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it has format {0}, which needs a newer serialock")]
    Newer(i64),
    #[error("another server is using it")]
    InUse,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it was deleted, replaced or truncated while in use")]
    Replaced,
    #[error("{0}")]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<rusqlite::Error> for FileError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::InUse,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Sqlite(error),
        }
    }
}

impl From<DecodeError> for FileError {
    fn from(damaged: DecodeError) -> Self {
        match damaged {
            DecodeError::UnsupportedVersion(format) => Self::Newer(format.into()),
            DecodeError::Corrupt => Self::Damaged("a row is unreadable".into()),
        }
    }
}

impl FileError {
    /// Returns the message for clients and the log.
    pub fn describe(&self, path: &Path, is_retrying: bool) -> String {
        let remedy = match self {
            Self::Newer(_) => "upgrade the module",
            Self::InUse => {
                "stop that server, and a primary takes the ledger over; or give each server its own dir or serialock.ledger, then restart"
            }
            Self::Damaged(_) | Self::Replaced => {
                "SAVE, stop the server, move aside every file whose name starts with the ledger's, start it, and follow SERIALOCK.DOCTOR"
            }
            Self::Sqlite(_) | Self::Io(_) if is_retrying => {
                "free disk space or fix the permissions, and it resumes by itself"
            }
            Self::Sqlite(_) | Self::Io(_) => "free disk space or fix the permissions, then restart",
        };
        format!("cannot use the ledger {}: {self}. To recover, {remedy}", path.display())
            .replace(char::is_control, " ")
    }
}

pub struct LedgerFile {
    connection: Connection,
    path: PathBuf,
    format: u8,
    identity: i64,
    commits: i64,
    commit_count_file: fs::File,
    is_main_file_marked_open: bool,
    /// Of the database and its WAL, after the last commit.
    file_stats: [Option<FileStat>; 2],
}

#[derive(Clone, Copy)]
struct FileStat {
    inode: u64,
    length: u64,
}

fn path_with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn stat_files(path: &Path) -> [Option<FileStat>; 2] {
    ["", "-wal"].map(|suffix| {
        fs::metadata(path_with_suffix(path, suffix))
            .ok()
            .map(|file| FileStat { inode: file.ino(), length: file.len() })
    })
}

/// Combines the files' creation times, which a copy does not preserve, or else their inodes. The
/// `-commits` file exists only while the ledger is open, so it is new even if the rest is overwritten.
fn compute_identity(path: &Path) -> i64 {
    let identify = |file: fs::Metadata| {
        let created =
            file.created().ok().and_then(|created| created.duration_since(UNIX_EPOCH).ok());
        created.map_or(file.ino() as i64, |created| created.as_nanos() as i64)
    };
    let files = ["", "-commits"]
        .map(|suffix| fs::metadata(path_with_suffix(path, suffix)).map_or(0, identify));
    files[0].wrapping_add(files[1])
}

/// An empty file which records that the ledger lacks some grants. It needs no free disk space.
pub struct DirtyMarker(PathBuf);

impl DirtyMarker {
    pub fn new(ledger: &Path) -> Self {
        Self(path_with_suffix(ledger, "-behind"))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    pub fn set(&self) -> std::io::Result<()> {
        fs::File::create(&self.0).and_then(|_| sync_directory(&self.0))
    }

    pub fn clear(&self) -> std::io::Result<()> {
        fs::remove_file(&self.0)
    }
}

fn sync_directory(path: &Path) -> std::io::Result<()> {
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}

impl LedgerFile {
    pub fn get_bytes(&self) -> u64 {
        self.file_stats.iter().flatten().map(|file| file.length).sum()
    }

    /// False only if none of the ledger's files exists, so that a missing one is not treated as first use.
    pub fn has_been_used(path: &Path) -> bool {
        let has_content =
            |suffix| fs::metadata(path_with_suffix(path, suffix)).is_ok_and(|file| file.len() > 0);
        path.try_exists().unwrap_or(true) || ["-wal", "-commits"].into_iter().any(has_content)
    }

    pub fn create(path: &Path, namespaces: Namespaces) -> Result<Self, FileError> {
        if Self::has_been_used(path) {
            // It has records that this server never read, unless an earlier attempt created it.
            let (file, _) = Self::open(path, namespaces)?;
            return if file.commits == 0 { Ok(file) } else { Err(FileError::Replaced) };
        }
        for leftover in ["-new", "-new-wal", "-new-shm", "-new-journal"] {
            _ = fs::remove_file(path_with_suffix(path, leftover));
        }
        let new = path_with_suffix(path, "-new");
        let connection = Connection::open(&new)?;
        connection.execute_batch(&format!(
            "BEGIN; {RECORDS} {OTHER_TABLES} PRAGMA user_version = {FORMAT}; COMMIT; PRAGMA journal_mode = WAL;"
        ))?;
        connection.close().map_err(|(_, error)| error)?;
        fs::rename(&new, path)?;
        sync_directory(path)?;
        Ok(Self::open(path, namespaces)?.0)
    }

    /// Reads the whole file. A file that is rejected is not modified.
    pub fn open(path: &Path, namespaces: Namespaces) -> Result<(Self, Contents), FileError> {
        if !path.try_exists()? || fs::metadata(path)?.len() == 0 {
            return Err(FileError::Damaged("the main file is empty or missing".into()));
        }
        let connection = Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.busy_timeout(std::time::Duration::from_millis(250))?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        let format = verify_format(&connection)?;
        let (commits, mut contents) =
            schema::read::<FileError>(&connection, format, compute_identity(path), namespaces)?;
        let count_path = path_with_suffix(path, "-commits");
        let expected_commits = fs::read(&count_path)
            .ok()
            .and_then(|bytes| bytes.try_into().ok())
            .map_or(0, i64::from_le_bytes);
        if expected_commits > commits {
            return Err(FileError::Damaged(format!(
                "commit count is {commits}, expected at least {expected_commits} from {}: the database is an older copy or its WAL is truncated",
                count_path.display()
            )));
        }
        connection
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608")?;
        let commit_count_file =
            fs::OpenOptions::new().write(true).create(true).truncate(false).open(count_path)?;
        sync_directory(path)?;
        let mut file = Self {
            connection,
            path: path.into(),
            format,
            identity: compute_identity(path),
            commits,
            commit_count_file,
            is_main_file_marked_open: false,
            file_stats: stat_files(path),
        };
        // The checkpoint may be used only after it is deleted, or a crash would restore it.
        if !contents.shutdown_checkpoint.is_empty() && file.commit(&Batch::default()).is_err() {
            contents.shutdown_checkpoint.clear();
        }
        Ok((file, contents))
    }

    pub fn commit(&mut self, batch: &Batch) -> Result<(), FileError> {
        self.check_file_stats(|expected, now| now.length >= expected.length)?;
        let written = self.write(batch);
        // This write may have truncated the WAL.
        self.check_file_stats(|_, _| true)?;
        written?;
        self.commits += 1;
        // Not synced: after a power loss it can only be too low, which causes no error.
        self.commit_count_file.write_all_at(&self.commits.to_le_bytes(), 0)?;
        if !self.is_main_file_marked_open {
            // Otherwise a copy of the main file without its WAL would look cleanly closed.
            self.connection.query_row("PRAGMA wal_checkpoint", [], |_| Ok(()))?;
            self.is_main_file_marked_open = true;
        }
        Ok(())
    }

    /// Fails if another process has deleted or replaced the files; otherwise updates `file_stats`.
    fn check_file_stats(
        &mut self,
        is_valid: fn(FileStat, FileStat) -> bool,
    ) -> Result<(), FileError> {
        let now = stat_files(&self.path);
        let is_same_file = |(expected, now): (Option<FileStat>, Option<FileStat>)| {
            expected.is_none_or(|expected| {
                now.is_some_and(|now| now.inode == expected.inode && is_valid(expected, now))
            })
        };
        if !self.file_stats.into_iter().zip(now).all(is_same_file) {
            return Err(FileError::Replaced);
        }
        self.file_stats = now;
        Ok(())
    }

    fn write(&mut self, batch: &Batch) -> rusqlite::Result<()> {
        let transaction = self.connection.transaction()?;
        if self.format == 1 {
            schema::migrate_from_format_1(&transaction)?;
        }
        schema::write(&transaction, batch, self.commits + 1, self.identity)?;
        transaction.commit().map(|()| self.format = FORMAT)
    }

    /// Checkpoints the WAL into the database, which leaves one file.
    pub fn close(self) {
        _ = self.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false);
        if self.connection.close().is_ok() && !path_with_suffix(&self.path, "-wal").exists() {
            _ = fs::remove_file(path_with_suffix(&self.path, "-commits"));
        }
    }
}

/// Returns the file's format.
fn verify_format(connection: &Connection) -> Result<u8, FileError> {
    let format = match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        format if format > FORMAT.into() => return Err(FileError::Newer(format)),
        format @ 1.. => format as u8,
        _ => return Err(FileError::Damaged("it is not a serialock ledger".into())),
    };
    let result: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if result == "ok" { Ok(format) } else { Err(FileError::Damaged(result)) }
}
