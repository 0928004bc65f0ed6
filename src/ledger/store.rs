//! Reads and writes records, and reports which writes are committed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::file::{FileError, LedgerFile};
use super::fingerprints::FingerprintSet;
use super::memtable::{MemTable, Row};
use super::namespace::{Namespace, Record, decode, encode};
use super::record_key::RecordKey;
use super::rows::{Batch, Contents, Namespaces, OpenState};
use super::writer::Writer;
use crate::host::{Server, event_loop};
use crate::request::{Error, Result};
use crate::time::clock::Uptime;

/// The commit delay of a write that does not cause a commit of its own.
pub const WITH_NEXT_COMMIT: Duration = Duration::from_secs(100 * 366 * 86_400);

/// How long the main thread blocks for the first commit in an event loop iteration.
const BLOCKING_COMMIT_TIMEOUT: Duration = Duration::from_secs(1);
/// After that commit, the limit on the total blocked time in the iteration.
const BLOCKING_COMMIT_BUDGET: Duration = Duration::from_millis(50);
/// A commit that takes longer is reported as hung.
const HUNG_COMMIT_THRESHOLD: Duration = Duration::from_secs(3);

const BUDGET_EXCEEDED: Error = Error::Static(
    "TRYAGAIN the server has waited long enough for the ledger's disk in MULTI or a script: resend the command",
);

/// Numbers the writes to the ledger. A commit includes every write up to some sequence.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteSequence(u64);

impl WriteSequence {
    /// Always committed.
    pub const NONE: Self = Self(0);
}

/// No method holds the cell while it calls other code, so any of them can be called at any time.
#[derive(Default)]
pub struct Ledger(pub(super) RefCell<LedgerState>);

#[derive(Default)]
pub(super) struct LedgerState {
    pub namespaces: Namespaces,
    pub contents: Contents,
    /// `None` if the file could not be read. It is then never written either.
    pub writer: Option<Writer>,
    pub open_error: String,
    pub standby: Option<Standby>,
    pub had_dirty_marker: bool,
    /// Describes the file system, if it does not outlive the server.
    pub ephemeral_filesystem: Option<&'static str>,
    pub is_hang_logged: bool,
    /// How long the main thread has blocked for commits in this event loop iteration.
    pub blocked_time: Option<Duration>,
    /// The rows that have changed inside [`Ledger::with_write_batch`].
    pub batched_rows: Option<Vec<(u8, RecordKey)>>,
    /// Records that changed outside a command, where replication may not be safe.
    pub replication_queue: BTreeSet<(u8, RecordKey)>,
    /// During a load, the fingerprints of the snapshot's records that equal this ledger's.
    pub snapshot_fingerprints: FingerprintSet,
    pub gc_progress: BTreeMap<u8, GcProgress>,
    pub next_hour_at: Uptime,
}

/// Another process has the file, as during a rolling update. Nothing is granted until it stops.
pub(super) struct Standby {
    pub path: PathBuf,
    pub attempt: Option<JoinHandle<std::result::Result<(LedgerFile, Contents), FileError>>>,
}

/// The garbage collection of one namespace.
#[derive(Clone, Default)]
pub(super) struct GcProgress {
    pub due_at: Uptime,
    /// The last key that was visited, while a collection is in progress.
    pub last_key: Option<RecordKey>,
    /// At the previous cron event.
    pub record_count: usize,
}

impl LedgerState {
    fn get_writer(&self) -> Result<&Writer> {
        self.writer.as_ref().ok_or_else(|| Error::Io(self.open_error.clone()))
    }

    #[inline]
    pub fn get_memtable(&self, namespace: u8) -> &MemTable {
        self.contents.memtables.get(namespace)
    }

    pub fn get_payload(&self, namespace: u8, key: &RecordKey) -> Option<&[u8]> {
        self.get_memtable(namespace).get(key.as_bytes()).map(|row| row.payload)
    }

    pub fn submit(&self, max_delay: Duration, add: impl FnOnce(&mut Batch)) {
        _ = self.writer.as_ref().map(|writer| writer.submit(max_delay, add));
    }

    /// Writes to memory now, and to the file within `max_delay`. `None` deletes the record.
    pub fn store(
        &mut self,
        namespace: &Namespace,
        key: &RecordKey,
        payload: Option<&[u8]>,
        max_delay: Duration,
    ) {
        if self.put_in_memtable(namespace.id, key, payload) && namespace.scope.is_in_file() {
            match &mut self.batched_rows {
                Some(rows) => rows.push((namespace.id, key.clone())),
                None => self.submit_rows([(namespace.id, key.clone())], max_delay),
            }
        }
    }

    fn submit_rows(&self, keys: impl IntoIterator<Item = (u8, RecordKey)>, max_delay: Duration) {
        let rows = keys.into_iter().map(|(namespace, key)| {
            let row = self.get_memtable(namespace).copy_row(key.as_bytes());
            ((namespace, key), row)
        });
        self.submit(max_delay, |batch| batch.rows.extend(rows));
    }

    /// Returns whether the record changed.
    fn put_in_memtable(&mut self, namespace: u8, key: &RecordKey, payload: Option<&[u8]>) -> bool {
        let touched_hour = self.contents.running_hours;
        let memtable = self.contents.memtables.get_mut(namespace);
        let Some(payload) = payload else { return memtable.remove(key.as_bytes()) };
        memtable.put(Row { key: key.as_bytes(), touched_hour, payload })
    }

    /// Counts the records in the file that are about a key.
    pub fn count_key_records(&self) -> usize {
        let stored = self.namespaces.iter().filter(|namespace| namespace.scope.is_in_file());
        let memtables = stored.map(|namespace| self.get_memtable(namespace.id));
        memtables.map(|table| table.len() - usize::from(table.get(&[]).is_some())).sum()
    }
}

impl Ledger {
    /// A ledger with no file, for tests and simulations.
    #[cfg(test)]
    pub fn in_memory(namespaces: Namespaces) -> Self {
        Self(RefCell::new(LedgerState { namespaces, ..LedgerState::default() }))
    }

    pub fn get<R: Record>(&self, key: &RecordKey) -> Option<R> {
        self.0.borrow().get_payload(R::NAMESPACE, key).map(decode)
    }

    /// Replaces a record in memory now, and in the file within `max_delay`.
    pub fn put<R: Record>(&self, key: &RecordKey, record: &R, max_delay: Duration) {
        self.0.borrow_mut().store(&Namespace::of::<R>(), key, Some(&encode(record)), max_delay);
    }

    /// For a change that a crash may lose.
    pub fn put_in_memory<R: Record>(&self, key: &RecordKey, record: &R) {
        self.0.borrow_mut().put_in_memtable(R::NAMESPACE, key, Some(&encode(record)));
    }

    /// Writes the in-memory record to the file within `max_delay`.
    pub fn persist<R: Record>(&self, key: &RecordKey, max_delay: Duration) {
        self.0.borrow().submit_rows([(R::NAMESPACE, key.clone())], max_delay);
    }

    pub fn remove<R: Record>(&self, key: &RecordKey) {
        self.remove_within::<R>(key, Duration::ZERO);
    }

    pub fn remove_within<R: Record>(&self, key: &RecordKey, max_delay: Duration) {
        self.0.borrow_mut().store(&Namespace::of::<R>(), key, None, max_delay);
    }

    /// Commits all writes of `body` in one transaction.
    pub fn with_write_batch<T>(&self, max_delay: Duration, body: impl FnOnce() -> T) -> T {
        struct BatchGuard<'a>(&'a Ledger, Duration);

        // Also after a panic, or no later write would reach the file.
        impl Drop for BatchGuard<'_> {
            fn drop(&mut self) {
                let mut state = self.0.0.borrow_mut();
                if let Some(keys) = state.batched_rows.take().filter(|keys| !keys.is_empty()) {
                    state.submit_rows(keys, self.1);
                }
            }
        }

        self.0.borrow_mut().batched_rows.get_or_insert_default();
        let _guard = BatchGuard(self, max_delay);
        body()
    }

    /// Queues a record for `replicate_queued`, which sends its value at that time.
    pub fn enqueue_replication<R: Record>(&self, key: &RecordKey) {
        self.0.borrow_mut().replication_queue.insert((R::NAMESPACE, key.clone()));
    }

    #[inline]
    pub fn count<R: Record>(&self) -> usize {
        self.0.borrow().get_memtable(R::NAMESPACE).len()
    }

    /// Iterates in key order. The ledger may be changed during the iteration.
    pub fn scan<R: Record>(&self) -> impl Iterator<Item = (RecordKey, R)> {
        self.scan_from(RecordKey::SERVER)
    }

    /// Like [`Self::scan`], starting at `start`.
    pub fn scan_from<R: Record>(&self, start: RecordKey) -> impl Iterator<Item = (RecordKey, R)> {
        let find_next = |key: &RecordKey| {
            let state = self.0.borrow();
            let row = state.get_memtable(R::NAMESPACE).scan_after(Some(key)).next()?;
            Some((row.key, decode(row.payload)))
        };
        let first = self.get(&start).map(|record| (start.clone(), record));
        std::iter::successors(first.or_else(|| find_next(&start)), move |(key, _)| find_next(key))
    }

    /// Iterates over the records of [`RecordKey::with_suffix`], in suffix order.
    pub fn scan_suffixes<R: Record>(
        &self,
        db: i32,
        key: &[u8],
    ) -> impl Iterator<Item = (RecordKey, R)> {
        let prefix = RecordKey::with_suffix(db, key, &[]);
        self.scan_from(prefix.clone())
            .take_while(move |(key, _)| key.as_bytes().starts_with(prefix.as_bytes()))
    }

    /// Returns the payloads of the last clean shutdown, which are already deleted from the file.
    pub fn take_shutdown_checkpoint(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.0.borrow_mut().contents.shutdown_checkpoint)
    }

    pub fn get_open_state(&self) -> OpenState {
        self.0.borrow().contents.open_state
    }

    /// Whether the previous process made grants that it could not commit.
    pub fn had_dirty_marker(&self) -> bool {
        self.0.borrow().had_dirty_marker
    }

    #[inline]
    pub(super) fn read_writer<T>(&self, read: impl FnOnce(&Writer) -> T) -> Option<T> {
        self.0.borrow().writer.as_ref().map(read)
    }

    /// Whether there is no file yet, and no record that needs one.
    pub fn is_unused(&self) -> bool {
        self.get_open_state() == OpenState::New
            && self.0.borrow().count_key_records() == 0
            && self.read_writer(Writer::get_attempt_count) == Some(0)
    }

    #[inline]
    pub fn is_in_standby(&self) -> bool {
        self.0.borrow().standby.is_some()
    }

    /// The ledger stays unreadable until a restart.
    pub fn cancel_takeover(&self) {
        self.0.borrow_mut().standby = None;
    }

    pub fn is_hung(&self) -> bool {
        self.read_writer(Writer::get_commit_age) > Some(HUNG_COMMIT_THRESHOLD)
    }

    pub fn start_committing(&self) {
        self.read_writer(Writer::start_committing);
    }

    pub fn reset_blocking_budget(&self) {
        self.0.borrow_mut().blocked_time = None;
    }

    /// Fails if commits fail and the dirty marker could not be set either.
    #[inline]
    pub fn check_crash_safe(&self) -> Result<()> {
        let get_error = |writer: &Writer| writer.get_error().filter(|_| !writer.is_marked_dirty());
        self.read_writer(get_error).flatten().map_or(Ok(()), |error| Err(Error::Io(error)))
    }

    /// Whether `sequence` is committed, or else the next start will be in doubt.
    #[inline]
    pub fn is_crash_safe(&self, sequence: WriteSequence) -> bool {
        self.read_writer(|writer| writer.get_committed() >= sequence.0 || writer.is_marked_dirty())
            .unwrap_or(true)
    }

    pub fn check_readable(&self) -> Result<()> {
        self.0.borrow().get_writer().map(drop)
    }

    pub fn check_writable(&self) -> Result<()> {
        self.0.borrow().get_writer()?.get_error().map_or(Ok(()), |error| Err(Error::Io(error)))
    }

    /// Returns the sequence of the latest write.
    pub fn get_write_sequence(&self) -> WriteSequence {
        WriteSequence(self.read_writer(Writer::get_submitted).unwrap_or(u64::MAX))
    }

    pub fn is_committed(&self, sequence: WriteSequence) -> bool {
        sequence.0 <= self.read_writer(Writer::get_committed).unwrap_or(0)
    }

    /// Counts the commits that have succeeded or failed.
    pub fn get_attempt_count(&self) -> u64 {
        self.read_writer(Writer::get_attempt_count).unwrap_or(0)
    }

    /// Starts a commit of every submitted write now, or returns why there will be none.
    pub fn request_flush(&self) -> Result<()> {
        self.check_writable().inspect(|()| _ = self.read_writer(Writer::request_flush))
    }
}

pub fn make_timeout_error() -> Error {
    Error::Io("the ledger's disk has not finished a write: check the disk, then resend".into())
}

/// Blocks the main thread until `sequence` is committed.
pub fn wait_for_commit(server: &Server, sequence: WriteSequence) -> Result<()> {
    let (ledger, start) = (&server.ledger, Instant::now());
    ledger.request_flush()?;
    // The next iteration resets the budget.
    event_loop::request_iteration(server);
    let blocked_time = ledger.0.borrow().blocked_time;
    let timeout = blocked_time
        .map_or(BLOCKING_COMMIT_TIMEOUT, |time| BLOCKING_COMMIT_BUDGET.saturating_sub(time));
    let is_committed = ledger.read_writer(|writer| writer.wait_for_commit(sequence.0, timeout));
    ledger.0.borrow_mut().blocked_time = Some(blocked_time.unwrap_or_default() + start.elapsed());
    if is_committed == Some(true) {
        return Ok(());
    }
    ledger.check_writable()?;
    Err(if blocked_time.is_none() || ledger.is_hung() {
        make_timeout_error()
    } else {
        BUDGET_EXCEEDED
    })
}
