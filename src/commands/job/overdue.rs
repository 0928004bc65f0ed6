//! Counts the overdue jobs for `INFO`, a batch of records in each cron event.

use super::ledger_record::JobRecord;

use super::value::Job;
use crate::host::Server;
use crate::host::events::ServerEvent;
use crate::ledger::RecordKey;
use crate::time::clock::{Millis, Uptime, WallTime};

/// A scheduler claims each tick a moment after it is due, so a shorter delay does not count.
const MIN_OVERDUE_MS: Millis = 10_000;
const BATCH_SIZE: usize = 500;
/// The shortest time between the starts of two passes.
const PASS_INTERVAL_MS: Millis = 1000;

pub fn count_overdue_jobs(server: &Server) -> usize {
    server.job.0.borrow().overdue_scan.count
}

pub fn on_event(server: &Server, event: ServerEvent) {
    if event != ServerEvent::Cron {
        return;
    }
    let (mut scan, now) = (server.job.0.borrow().overdue_scan.clone(), Uptime::now(server));
    if scan.progress.is_none() && now >= scan.next_pass_at {
        (scan.progress, scan.next_pass_at) = (Some((RecordKey::SERVER, 0)), now + PASS_INTERVAL_MS);
    }
    let Some((start, mut count)) = scan.progress else { return };
    let mut records = server.ledger.scan_from::<JobRecord>(start);
    let batch = records.by_ref().take(BATCH_SIZE);
    count += batch.filter(|(name, record)| is_job_overdue(server, name, record)).count();
    scan.progress = records.next().map(|(name, _)| (name, count));
    if scan.progress.is_none() {
        scan.count = count;
    }
    server.job.0.borrow_mut().overdue_scan = scan;
}

/// The record outlives a key that was deleted or has moved to another node, so the key must exist.
fn is_job_overdue(server: &Server, name: &RecordKey, record: &JobRecord) -> bool {
    let is_overdue = record
        .run
        .as_ref()
        .is_some_and(|run| run.get_overdue_ms(WallTime::now(server)) >= MIN_OVERDUE_MS);
    let has_value = |(db, key)| server.inspect_value(db, key, |_: &Job| Some(())).is_some();
    is_overdue && name.key().is_some_and(has_value)
}
