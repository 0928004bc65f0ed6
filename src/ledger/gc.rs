//! Incremental garbage collection, which applies each record type's retention.

use std::time::Duration;

use super::namespace::{Namespace, Record};
use super::record_key::RecordKey;
use super::store::GcProgress;
use crate::host::Server;
use crate::time::clock::{Millis, Uptime};

const INITIAL_DELAY_MS: Millis = 1000;
const MAX_COUNTED_GROWTH: usize = 2000;
const MAX_SYNCHRONOUS_RECORDS: usize = 10_000;
const COMMIT_DELAY: Duration = Duration::from_millis(50);

/// A namespace that has no progress yet is first due at `first_due_at`.
fn with_progress<T>(
    server: &Server,
    namespace: u8,
    first_due_at: Uptime,
    update: impl FnOnce(&mut GcProgress, usize) -> T,
) -> T {
    let mut state = server.ledger.0.borrow_mut();
    let record_count = state.get_memtable(namespace).len();
    let initial = GcProgress { due_at: first_due_at, ..GcProgress::default() };
    update(state.gc_progress.entry(namespace).or_insert(initial), record_count)
}

/// Collects one batch of each namespace that is due or in progress.
pub(super) fn collect_due_garbage(server: &Server) {
    let (namespaces, now) = (server.ledger.0.borrow().namespaces, Uptime::now(server));
    for namespace in namespaces {
        let Some(period_ms) = namespace.gc_period_ms else { continue };
        let batch =
            with_progress(server, namespace.id, now + INITIAL_DELAY_MS, |progress, count| {
                let is_starting = progress.last_key.is_none() && now >= progress.due_at;
                if is_starting {
                    progress.due_at = now + period_ms;
                }
                // The collection must be faster than the namespace grows.
                let growth = count.saturating_sub(progress.record_count).min(MAX_COUNTED_GROWTH);
                (is_starting || progress.last_key.is_some())
                    .then(|| (progress.last_key.take(), namespace.gc_batch_size + 2 * growth))
            });
        let last_key =
            batch.and_then(|(key, limit)| collect_garbage(server, namespace, key, limit));
        with_progress(server, namespace.id, now, |progress, count| {
            (progress.last_key, progress.record_count) = (last_key, count);
        });
    }
}

/// Starts the namespace's next collection within `max_delay_ms`.
pub fn schedule_gc<R: Record>(server: &Server, max_delay_ms: Millis) {
    let due_at = Uptime::now(server) + max_delay_ms;
    with_progress(server, R::NAMESPACE, due_at, |progress, _| {
        progress.due_at = progress.due_at.min(due_at);
    });
}

/// Collects the first `MAX_SYNCHRONOUS_RECORDS` records of a namespace synchronously.
pub fn collect_garbage_now<R: Record>(server: &Server) {
    collect_garbage(server, &Namespace::of::<R>(), None, MAX_SYNCHRONOUS_RECORDS);
}

/// Visits up to `limit` records after `last_key`. Returns the last key that it visited, or `None`
/// at the end of the namespace.
fn collect_garbage(
    server: &Server,
    namespace: &Namespace,
    mut last_key: Option<RecordKey>,
    limit: usize,
) -> Option<RecordKey> {
    for _ in 0..limit {
        let (key, payload, idle_hours) = {
            let state = server.ledger.0.borrow();
            let row = state.get_memtable(namespace.id).scan_after(last_key.as_ref()).next()?;
            let idle_hours = state.contents.running_hours.saturating_sub(row.touched_hour);
            (last_key.insert(row.key), row.payload.to_vec(), idle_hours)
        };
        let retained = (namespace.apply_retention)(server, key, &payload, idle_hours);
        if retained.as_ref() != Some(&payload) {
            server.ledger.0.borrow_mut().store(namespace, key, retained.as_deref(), COMMIT_DELAY);
        }
    }
    last_key
}
