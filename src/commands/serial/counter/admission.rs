//! The checks before a key issues numbers in a period, and the first number that it may issue.

use super::cursor::{AllocationRequest, Cursor};
use super::key_recovery::KeyRecovery;
use super::record::{CounterRecord, NUMBER_UPPER_BOUND};
use super::{checkpoints, dated_periods, gc_watermark, store};
use crate::commands::serial::document::proposals;
use crate::commands::serial::seed::full_error::add_seed_hint;
use crate::ledger::RecordKey;
use crate::request::{Call, Error, Result};

const UNKNOWN_KEY_NEEDS_SEED: Error = Error::Static(
    "NOSEED this server has no record of the key: SERIAL.SEED it from your database, then retry",
);
pub const BACKUP_NEEDS_SEED: Error = Error::Static(
    "NOSEED this server knows the key only from a backup: SERIAL.SEED it from your database, then retry",
);

/// The result of the checks. The request starts above every number that the ledger, the key's value
/// or a seed may cover.
pub struct Admission {
    /// The record that must be stored before any number is issued.
    pub record: CounterRecord,
    /// The key's recovery margin that `record` includes. Pass it to `record_applied_margin` after
    /// `record` is stored.
    pub margin: u64,
    /// `record` includes a margin, the key's kind or a changed period history, so it must be stored.
    pub has_changes: bool,
    pub cursor: Cursor,
    /// `cursor` is the key's existing cursor, not a new one for another period.
    pub is_current: bool,
    /// The exclusive end of the requested range.
    pub end: u64,
}

/// The check of the option `SEEDED`.
pub fn check_seeded(
    call: &Call,
    recovery: &KeyRecovery,
    record: &CounterRecord,
    has_value: bool,
) -> Result<()> {
    // In a cluster, a missing key may have issued more on another node than this ledger knows.
    if !record.has_history() || (!has_value && call.is_cluster()) {
        Err(UNKNOWN_KEY_NEEDS_SEED)
    } else if recovery.is_from_backup() {
        Err(BACKUP_NEEDS_SEED)
    } else {
        Ok(())
    }
}

/// Checks `request` and computes its range. Changes neither the key nor its record.
pub fn admit_request(
    call: &Call,
    record_key: &RecordKey,
    recovery: &KeyRecovery,
    embedded_record: Option<&CounterRecord>,
    previous_cursor: Option<Cursor>,
    request: &AllocationRequest,
) -> Result<Admission> {
    let AllocationRequest { calendar, period, .. } = request;
    let mut record = store::load_record(call, record_key, embedded_record)?;
    record.check_kind(request.kind.is_id())?;
    let is_known = record.has_history();
    if request.requires_seed {
        check_seeded(call, recovery, &record, embedded_record.is_some())?;
    }
    let previous_history = record.period_history.clone();
    record.set_or_check_cycle(calendar.cycle)?;
    let has_new_kind = record.set_kind(request.kind.is_id());
    if !request.is_dated {
        gc_watermark::check_period(call, &record, calendar.cycle, *period)?;
        record.check_period(*period)?;
    } else {
        dated_periods::enable_period_history(call, &mut record, calendar);
    }
    dated_periods::check_period(call, recovery, &record, calendar, *period, request.requires_seed)?;

    let is_outside_current_period = request.is_outside_current_period(call.now());
    let margin =
        if is_outside_current_period { 0 } else { recovery.get_pending_margin(request, is_known) };
    let period_margin =
        dated_periods::get_pending_margin(call, recovery, &record, calendar, *period);
    let seed_floor = record.seeds.get_floor(calendar, *period);
    if let skipped @ 1.. = margin.max(period_margin) {
        let first_unused = record.get_ceiling(*period).max(seed_floor).max(request.start);
        record.raise_ceiling(*period, first_unused.saturating_add(skipped).min(NUMBER_UPPER_BOUND));
    }
    if let Some(period_history) = &mut record.period_history {
        period_history.has_future_numbers |=
            is_outside_current_period && *period > calendar.period_at(call.now().0);
        if period_margin > 0 {
            period_history.mark_recovered(*period, call.now().max(recovery.get_total_margin().at));
        }
    }

    let ceiling = record.get_ceiling(*period);
    let current_cursor =
        previous_cursor.filter(|cursor| cursor.period == *period && cursor.ceiling == ceiling);
    let mut cursor = current_cursor.unwrap_or_else(|| {
        let checkpoint = checkpoints::find_checkpoint(call, record_key, &record, *period);
        Cursor::new(request, checkpoint.unwrap_or(ceiling), ceiling)
    });
    cursor.apply_seed_floor(seed_floor.max(proposals::get_floor(call, record_key, *period)));
    let key = record_key.key().unwrap_or_default().1;
    let end = cursor
        .get_range_end(request)
        .map_err(|full_error| add_seed_hint(full_error, key, &record, &cursor, request))?;
    let has_changes = has_new_kind || margin > 0 || record.period_history != previous_history;
    Ok(Admission { record, margin, has_changes, cursor, is_current: current_cursor.is_some(), end })
}
