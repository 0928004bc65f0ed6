//! Checks for keys that use `DATE`: whether the record covers a period other than the current one.

use chrono::NaiveDate;

use super::gc_watermark;
use super::key_recovery::KeyRecovery;
use super::period_history::{DATE_RANGE_DAYS, PeriodHistory};
use super::record::CounterRecord;
use crate::request::{Arg, Call, Error, Result};
use crate::time::calendar::{Calendar, Day, parse_date, to_date, to_epoch_day};
use crate::time::clock::{Millis, WallTime};

const DATE_RANGE_MS: Millis = DATE_RANGE_DAYS as Millis * 86_400_000;

/// Parses the option `DATE`.
pub fn parse_date_option(arg: Arg, today: NaiveDate) -> Result<NaiveDate> {
    let date = parse_date(arg.parse_identifier()?).map_err(|reason| arg.to_error(reason))?;
    if (to_epoch_day(date) - to_epoch_day(today)).abs() > DATE_RANGE_DAYS {
        return Err(
            arg.to_error(format_args!("is more than {DATE_RANGE_DAYS} days from today, {today}"))
        );
    }
    Ok(date)
}

/// Makes `record` retain every period in the range of `DATE`.
pub fn enable_period_history<'a>(
    call: &Call,
    record: &'a mut CounterRecord,
    calendar: &Calendar,
) -> &'a mut PeriodHistory {
    let current_period = calendar.period_at(call.now().0);
    let first_known_period =
        record.get_earliest_period().map_or(current_period, |period| period.min(current_period));
    // Garbage collection can have removed periods only if it removed the whole record, which was
    // then created again.
    let collected_until = gc_watermark::load_watermark(call).period_end.min(first_known_period);
    let history_start = record.get_history_start().max(collected_until);
    record
        .period_history
        .get_or_insert_with(|| Box::new(PeriodHistory::new(history_start, first_known_period)))
}

/// Whether `DATE` may have issued numbers in `period` by `event_time`. False for the period of
/// `now`, unless it was in the future then.
fn could_have_issued(
    period_history: &PeriodHistory,
    calendar: &Calendar,
    period: Day,
    now: WallTime,
    event_time: WallTime,
) -> bool {
    let current_period = calendar.period_at(now.0);
    if period <= calendar.period_at(event_time.0) {
        return period != current_period;
    }
    (period_history.has_future_numbers || period > current_period)
        && period <= calendar.period_at((event_time + DATE_RANGE_MS).0)
}

/// Returns `NOSEED` if `period` needs a seed of its own. `requires_seed` is the option `SEEDED`.
pub fn check_period(
    call: &Call,
    recovery: &KeyRecovery,
    record: &CounterRecord,
    calendar: &Calendar,
    period: Day,
    requires_seed: bool,
) -> Result<()> {
    let Some(period_history) = &record.period_history else { return Ok(()) };
    let recovered_at = period_history.get_recovery_time(calendar.cycle, period);
    let end = calendar.cycle.next_period_start(period).map_or(Day::MAX, to_epoch_day);
    let has_ended_by =
        |day| end <= day && recovered_at.is_none() && period != calendar.period_at(call.now().0);
    let doubt = recovery.get_latest_doubt().filter(|doubt| {
        could_have_issued(period_history, calendar, period, call.now(), doubt.since)
            && recovered_at < Some(doubt.since)
    });
    let reason = match doubt {
        Some(doubt) => {
            format!("this server may not know them, because {}", doubt.cause.get_description())
        }
        None if has_ended_by(period_history.history_start.max(record.get_history_start())) => {
            "the ledger may have forgotten them".into()
        }
        None if requires_seed && has_ended_by(period_history.first_known_period) => {
            "this server's record of the key starts later".into()
        }
        None => return Ok(()),
    };
    Err(Error::NoSeed(format!(
        "period {} may have numbers, and {reason}: SERIAL.SEED the key with the period's highest number, or 0, and DATE {}, then retry",
        calendar.cycle.format_label(period),
        to_date(
            period
                .max(to_epoch_day(calendar.business_time_at(call.now().0).date) - DATE_RANGE_DAYS)
        )
    )))
}

/// Returns how many numbers `period` must still skip for `SERIALOCK.RESUME MARGIN`.
pub fn get_pending_margin(
    call: &Call,
    recovery: &KeyRecovery,
    record: &CounterRecord,
    calendar: &Calendar,
    period: Day,
) -> u64 {
    let Some(period_history) = &record.period_history else { return 0 };
    let margin = recovery.get_total_margin();
    let is_pending = margin.count > 0
        && could_have_issued(period_history, calendar, period, call.now(), margin.at)
        && period_history.get_recovery_time(calendar.cycle, period) < Some(margin.at);
    if is_pending { margin.count } else { 0 }
}
