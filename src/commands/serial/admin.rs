//! `SERIAL.INFO` and `SERIAL.FORGET`.

use std::time::Duration;

use super::counter::kind::CounterKind;
use super::counter::record::{CounterRecord, MAX_GENERATION, RecordSource};
use super::counter::value::Counter;
use super::counter::{allocator, checkpoints, store};
use super::definition::options::SeriesOptions;
use super::document::proposals;
use super::key_name::{check_key, to_record_key};
use super::notifications::FORGOTTEN;
use super::seed;
use crate::ledger::RecordKey;
use crate::request::{Call, Outcome, ReplicationArg, Reply, Result, timezone};
use crate::time::calendar::{Calendar, Reset};

pub fn handle_info(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    check_key(name)?;
    let mut key = call.open_for_read(name)?;
    let (counter, name) = (key.value::<Counter>()?, RecordKey::new(call.db(), name.bytes));
    // A definition outlives its key, like the counter.
    let is_defined = |record: CounterRecord| record.get_definition().is_some();
    if counter.is_none() && !call.ledger.get(&name).is_some_and(is_defined) {
        return Ok(Outcome::NIL);
    }
    let embedded_record = counter.as_ref().and_then(|counter| counter.get_embedded_record());
    let record = &store::load_record(call, &name, embedded_record.as_ref())?;
    let definition = SeriesOptions::from_record(record)?;
    let calendar = match &definition {
        Some(options) => {
            Calendar { cycle: record.cycle.unwrap_or(options.cycle), ..options.get_calendar(call)? }
        }
        None => Calendar::with_midnight_start(
            timezone::resolve_zone(None, call)?,
            record.cycle.unwrap_or(Reset::Day.into()),
        ),
    };
    let cursor = counter.and_then(|counter| counter.get_live_cursor(call));
    // Only the calendar of a `SERIAL.NEXT` call gives a seed's exact period. Without a cursor, fall
    // back to the definition or the default zone.
    let period = cursor
        .filter(|cursor| cursor.has_applied_seeds)
        .map(|cursor| cursor.period)
        .unwrap_or_else(|| {
            let seed_periods = record.seeds.iter().map(|seed| seed.get_period(&calendar));
            let current_period = calendar.period_at(call.now().0);
            let latest_period = seed_periods.chain(record.get_latest_period()).max();
            latest_period
                .filter(|latest_period| {
                    record.period_history.is_none() || *latest_period <= current_period
                })
                .unwrap_or(current_period)
        });
    let ceiling = record.get_ceiling(period);
    let next = match cursor.filter(|cursor| cursor.period == period) {
        Some(cursor) if cursor.has_applied_seeds => cursor.next,
        cursor => cursor
            .map(|cursor| cursor.next)
            .or(checkpoints::find_checkpoint(call, &name, record, period))
            .unwrap_or(ceiling)
            .max(record.seeds.get_floor(&calendar, period)),
    };
    let numbering = definition.as_ref().map(|options| options.numbering);
    let kind = (numbering.map(|numbering| numbering.get_kind()))
        .or(cursor.map(|cursor| cursor.kind))
        .or(record.issues_ids().and_then(|is_id| is_id.then_some(CounterKind::Id)));
    let first_unused = next.max(numbering.map_or(1, |numbering| numbering.start));
    let remaining =
        kind.and_then(CounterKind::get_limit).map(|limit| limit.saturating_sub(first_unused));
    let width = match kind {
        Some(CounterKind::Serial { width, .. }) => Reply::count(width),
        _ => Reply::Nil,
    };
    Ok(Outcome::Reply(Reply::Map(vec![
        ("last", Reply::decimal(next.saturating_sub(1))),
        ("period", Reply::text(calendar.cycle.format_label(period))),
        ("reset", record.cycle.map(|cycle| Reply::text(cycle.reset.name().to_lowercase())).into()),
        ("reserved", Reply::decimal(ceiling.max(next).saturating_sub(1))),
        ("width", width),
        ("remaining", remaining.map(Reply::decimal).into()),
        ("definition", definition.as_ref().map(SeriesOptions::to_reply).into()),
    ])))
}

/// Replies without waiting for durability: if a crash or failover loses the command, the counter
/// continues, which repeats no number.
pub fn handle_forget(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    let [only_seeds] = call.parse_options()?;
    check_key(name)?;
    if only_seeds.is_some() {
        return seed::commands::withdraw_seeds(call, name);
    }
    let mut key = call.open_for_write(name)?;
    let record_key = allocator::get_writable_record_key(call, &key)?;
    let embedded_record = key.value::<Counter>()?.map(|counter| counter.get_embedded_record());
    let record =
        store::load_record(call, &record_key, embedded_record.as_ref().and_then(Option::as_ref))?;
    if embedded_record.is_some()
        || !record.is_empty()
        || proposals::get_queue_end(call, &record_key).is_some()
    {
        call.ledger.check_writable()?;
        proposals::drop_all(call, &record_key);
        let generation = store::get_next_generation(call, &record).min(MAX_GENERATION);
        store::merge_record(
            call,
            &record_key,
            &CounterRecord::with_generation(generation),
            RecordSource::Ledger,
            Duration::ZERO,
        );
        key.delete_without_replication();
        call.replicate(
            c"serial._forget",
            &[call.to_replication_arg(name), ReplicationArg::Integer(generation as i64)],
        );
        key.notify_key_change(&FORGOTTEN);
    }
    Ok(Outcome::OK)
}

/// `serial._forget`. A repeated replay has a `generation` that the ledger has already reached, so
/// it erases nothing newer.
pub fn replay_forget(call: &Call) -> Result<Outcome> {
    let [name, generation] = call.operands();
    let [only_seeds] = call.parse_options()?;
    let generation = generation.parse_integer(1..=MAX_GENERATION)?;
    if only_seeds.is_some() {
        seed::commands::replay_withdrawal(call, name, generation);
        return Ok(Outcome::OK);
    }
    let mut key = call.open_for_write(name)?;
    if let Some(name) = to_record_key(call.db(), name.bytes) {
        if !call.is_loading_local_files() {
            proposals::drop_all(call, &name);
        }
        store::merge_record(
            call,
            &name,
            &CounterRecord::with_generation(generation),
            RecordSource::Ledger,
            Duration::ZERO,
        );
    }
    if key.value::<Counter>()?.is_some() {
        key.delete_without_replication();
        key.mark_modified();
    }
    Ok(Outcome::OK)
}
