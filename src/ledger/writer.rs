//! The thread that runs the ledger's group commit. It never takes the server's lock.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::file::{DirtyMarker, FileError, LedgerFile};
use super::rows::{Batch, Namespaces};
use crate::host::{event_loop, log};

const RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Default)]
struct Queue {
    batch: Batch,
    submitted: u64,
    /// When the batch must be committed; `None` while it is empty.
    due_at: Option<Instant>,
    /// When the running commit started.
    commit_started_at: Option<Instant>,
    error: Option<String>,
    commit_count: u64,
    bytes: u64,
    /// Nothing is committed until this is set, so that the start-up check's results are atomic.
    has_started: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_work: Condvar,
    has_result: Condvar,
    /// Read on every call while a write is in flight, so not behind the mutex.
    committed: AtomicU64,
    attempt_count: AtomicU64,
    is_failing: AtomicBool,
    /// Commits are failing, and the dirty marker exists.
    is_marked_dirty: AtomicBool,
}

impl Shared {
    fn lock_queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Writer(Arc<Shared>);

impl Writer {
    /// Without a `file`, the first commit creates one.
    pub fn start(
        path: PathBuf,
        file: Option<LedgerFile>,
        namespaces: Namespaces,
    ) -> std::io::Result<Self> {
        let shared = Arc::new(Shared::default());
        shared.lock_queue().bytes = file.as_ref().map_or(0, LedgerFile::get_bytes);
        let marker = DirtyMarker::new(&path);
        let mut committer = Committer {
            shared: shared.clone(),
            has_marker: marker.exists(),
            marker,
            path,
            file,
            namespaces,
        };
        thread::Builder::new().name("serialock".into()).spawn(move || committer.run())?;
        Ok(Self(shared))
    }

    pub fn start_committing(&self) {
        self.0.lock_queue().has_started = true;
        self.0.has_work.notify_one();
    }

    pub fn has_started(&self) -> bool {
        self.0.lock_queue().has_started
    }

    pub fn submit(&self, max_delay: Duration, add: impl FnOnce(&mut Batch)) {
        let mut queue = self.0.lock_queue();
        add(&mut queue.batch);
        queue.submitted += 1;
        self.set_due_at(queue, max_delay);
    }

    pub fn request_flush(&self) {
        let queue = self.0.lock_queue();
        if queue.due_at.is_some() {
            self.set_due_at(queue, Duration::ZERO);
        }
    }

    fn set_due_at(&self, mut queue: MutexGuard<Queue>, max_delay: Duration) {
        let due_at = Instant::now() + max_delay;
        if queue.due_at.is_none_or(|known| due_at < known) {
            queue.due_at = Some(due_at);
            drop(queue);
            self.0.has_work.notify_one();
        }
    }

    pub fn get_submitted(&self) -> u64 {
        self.0.lock_queue().submitted
    }

    pub fn get_committed(&self) -> u64 {
        self.0.committed.load(Ordering::Acquire)
    }

    pub fn get_commit_count(&self) -> u64 {
        self.0.lock_queue().commit_count
    }

    pub fn get_attempt_count(&self) -> u64 {
        self.0.attempt_count.load(Ordering::Acquire)
    }

    pub fn get_file_bytes(&self) -> u64 {
        self.0.lock_queue().bytes
    }

    /// Returns how long the running commit has taken.
    pub fn get_commit_age(&self) -> Duration {
        self.0.lock_queue().commit_started_at.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn is_marked_dirty(&self) -> bool {
        self.0.is_marked_dirty.load(Ordering::Acquire)
    }

    pub fn get_error(&self) -> Option<String> {
        self.0.is_failing.load(Ordering::Acquire).then(|| self.0.lock_queue().error.clone())?
    }

    /// Blocks until `sequence` is committed, a commit fails, or `timeout` expires. Returns whether it
    /// is committed. The age of the running commit counts towards `timeout`, so a hung disk does not
    /// block every call.
    pub fn wait_for_commit(&self, sequence: u64, timeout: Duration) -> bool {
        let timeout = timeout.saturating_sub(self.get_commit_age());
        drop(self.0.has_result.wait_timeout_while(self.0.lock_queue(), timeout, |queue| {
            self.get_committed() < sequence && queue.error.is_none()
        }));
        self.get_committed() >= sequence
    }
}

struct Committer {
    shared: Arc<Shared>,
    marker: DirtyMarker,
    has_marker: bool,
    path: PathBuf,
    file: Option<LedgerFile>,
    namespaces: Namespaces,
}

impl Committer {
    fn run(&mut self) {
        let mut batch = Batch::default();
        loop {
            let (new_batch, submitted) = self.wait_for_batch();
            batch.append(new_batch);
            let outcome = self.commit(&batch);
            let failed = outcome.is_err();
            self.update_dirty_marker(failed);
            self.publish_result(outcome, submitted);
            if failed {
                thread::sleep(RETRY_DELAY);
            } else if std::mem::take(&mut batch).shutdown_checkpoint.is_some() {
                return;
            }
        }
    }

    fn wait_for_batch(&self) -> (Batch, u64) {
        let (has_work, mut queue) = (&self.shared.has_work, self.shared.lock_queue());
        while queue.error.is_none() {
            let due_at = queue.due_at.filter(|_| queue.has_started);
            queue = match due_at.map(|due_at| due_at.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => break,
                Some(delay) => {
                    has_work.wait_timeout(queue, delay).unwrap_or_else(PoisonError::into_inner).0
                }
                None => has_work.wait(queue).unwrap_or_else(PoisonError::into_inner),
            };
        }
        (queue.due_at, queue.commit_started_at) = (None, Some(Instant::now()));
        (std::mem::take(&mut queue.batch), queue.submitted)
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), FileError> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(LedgerFile::create(&self.path, self.namespaces)?),
        };
        file.commit(batch)?;
        if let Some(file) = self.file.take_if(|_| batch.shutdown_checkpoint.is_some()) {
            file.close();
        }
        Ok(())
    }

    fn update_dirty_marker(&mut self, failed: bool) {
        let is_marked = &self.shared.is_marked_dirty;
        if failed {
            self.has_marker = self.has_marker || self.marker.set().is_ok();
            is_marked.store(self.has_marker, Ordering::Release);
        } else if is_marked.swap(false, Ordering::AcqRel) {
            // Grants that were made during this commit need another commit.
            self.shared.lock_queue().due_at = Some(Instant::now());
        } else if self.has_marker {
            self.has_marker = self.marker.clear().is_err() && self.marker.exists();
        }
    }

    fn publish_result(&self, outcome: Result<(), FileError>, submitted: u64) {
        let error = outcome.err().map(|error| error.describe(&self.path, true));
        match (&error, self.shared.is_failing.load(Ordering::Acquire)) {
            (Some(error), false) => log::warning(error),
            (None, true) => log::notice("the ledger is being written again"),
            _ => {}
        }
        let mut queue = self.shared.lock_queue();
        if error.is_none() {
            queue.commit_count += 1;
            queue.bytes = self.file.as_ref().map_or(0, LedgerFile::get_bytes);
            self.shared.committed.store(submitted, Ordering::Release);
        }
        self.shared.is_failing.store(error.is_some(), Ordering::Release);
        (queue.error, queue.commit_started_at) = (error, None);
        drop(queue);
        self.shared.attempt_count.fetch_add(1, Ordering::Release);
        self.shared.has_result.notify_all();
        event_loop::run_on_main_thread(event_loop::request_iteration);
    }
}
