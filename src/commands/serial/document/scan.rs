//! `SERIAL.SCAN`.

use super::assignment_store::AssignmentLog;
use crate::commands::serial::counter::store;
use crate::commands::serial::counter::value::Counter;
use crate::commands::serial::key_name::check_key;
use crate::ledger::RecordKey;
use crate::request::args::MAX_COUNT;
use crate::request::{Call, Outcome, Reply, Result};

const DEFAULT_COUNT: u64 = 100;
/// A larger `COUNT` is reduced to this, so that one call stays short.
const MAX_PAGE_SIZE: u64 = 1000;

pub fn handle_scan(call: &Call) -> Result<Outcome> {
    let [key, cursor] = call.operands();
    let [count] = call.parse_options()?;
    check_key(key)?;
    let cursor = cursor.parse_integer(0..=i64::MAX as u64)?;
    let count = count.map_or(Ok(DEFAULT_COUNT), |count| count.parse_integer(1..=MAX_COUNT))?;
    call.open_for_read(key)?.value::<Counter>()?;

    let record_key = RecordKey::new(call.db(), key.bytes);
    let logs = store::load_record(call, &record_key, None)?
        .assignment_log
        .map(|assignment_log| AssignmentLog::new(&record_key, assignment_log.id));
    let pages = logs.into_iter().flat_map(|log| log.iter_pages_from(call, cursor));
    let mut assignments =
        pages.flat_map(|page| page.0).filter(|assignment| assignment.position >= cursor);
    let entries = (assignments.by_ref().take(count.min(MAX_PAGE_SIZE) as usize))
        .filter(|assignment| assignment.get_expiry() > call.now())
        .map(|assignment| {
            Reply::Map(vec![
                ("name", Reply::text(&assignment.document)),
                ("serial", Reply::text(&assignment.serial)),
                ("issued_at", Reply::Integer(assignment.issued_at.0)),
                ("kept_until", Reply::Integer(assignment.get_expiry().0)),
            ])
        });
    let entries = Reply::Array(entries.collect());
    let next = assignments.next().map_or(0, |assignment| assignment.position);
    Ok(Outcome::Reply(Reply::Array(vec![Reply::decimal(next), entries])))
}
