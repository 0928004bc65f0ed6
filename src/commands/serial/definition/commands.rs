//! `SERIAL.DEFINE`.

use std::time::Duration;

use super::options::{SeriesOptions, check_serial_length};
use super::replacement::check_replacement;
use super::stored::{Definition, SeriesArguments};
use crate::blocking::barrier;
use crate::commands::serial::counter::key_recovery::KeyRecovery;
use crate::commands::serial::counter::record::CounterRecord;
use crate::commands::serial::counter::value::Counter;
use crate::commands::serial::counter::{admission, allocator, checkpoints, near_full, store};
use crate::commands::serial::key_name::check_key;
use crate::commands::serial::notifications::DEFINED;
use crate::invalid;
use crate::ledger;
use crate::request::{Call, DurabilityRequirement, Expiry, Grant, Outcome, Reply, Result};

/// Replies when the definition is on the disk and the replicas.
pub fn handle_define(call: &Call) -> Result<Outcome> {
    let [key_name, width] = call.operands();
    let [
        format,
        reset,
        zone,
        day_start,
        start,
        overflow,
        year_start,
        keep,
        seeded,
        gapless,
        replace,
    ] = call.parse_options()?;
    let arguments = [
        Some(width),
        format,
        reset,
        zone,
        day_start,
        start,
        overflow,
        year_start,
        keep,
        seeded,
        gapless,
    ];
    check_key(key_name)?;
    let options = SeriesOptions::parse(&arguments)?;
    check_serial_length(options.format.get_fixed_length(key_name.bytes))?;
    let calendar = options.get_calendar(call)?;

    let mut key = call.open_for_write(key_name)?;
    let record_key = allocator::get_writable_record_key(call, &key)?;
    let counter = key.value::<Counter>()?.map(|counter| &*counter.refresh(call));
    let is_live = counter.is_some_and(|counter| counter.is_live(call));
    let cursor = counter.and_then(|counter| counter.cursor);
    let embedded_record = counter.and_then(Counter::get_embedded_record);
    let mut record = store::load_record(call, &record_key, embedded_record.as_ref())?;
    barrier::admit_grant(call, DurabilityRequirement::COMMITTED)?;
    call.ledger.check_writable()?;
    record.check_kind(false)?;
    let recovery = KeyRecovery::load(call, &record_key);
    let may_have_issued = record.has_history() || recovery.get_unresolved_doubt().is_some();
    let granted = Outcome::Grant(Grant {
        reply: Reply::OK,
        durability: DurabilityRequirement::COMMITTED,
        hooks: None,
    });
    let Some(definition) = create_definition(
        key_name.bytes,
        &record,
        &arguments,
        &options,
        replace.is_some(),
        may_have_issued,
    )?
    else {
        if !is_live {
            // A crash can have left the definition in this ledger alone.
            ledger::put_and_replicate(call, &record_key, &record, Duration::ZERO);
        }
        return Ok(granted);
    };

    record.set_definition(definition);
    let period = calendar.period_at(call.now().0);
    let next = (cursor.filter(|cursor| cursor.period == period).map(|cursor| cursor.next))
        .or_else(|| checkpoints::find_checkpoint(call, &record_key, &record, period))
        .unwrap_or(record.get_ceiling(period))
        .max(record.seeds.get_floor(&calendar, period));
    near_full::update_marker(call, &record_key, options.numbering.get_kind(), &calendar, next);
    // Writing the value would make `SEEDED` accept a record that only a seed can confirm.
    let skips_value = record.has_history()
        && admission::check_seeded(call, &recovery, &record, embedded_record.is_some()).is_err();
    if skips_value {
        ledger::put_and_replicate(call, &record_key, &record, Duration::ZERO);
    } else {
        allocator::store_record(call, &mut key, &record, Vec::new(), Expiry::Keep, Duration::ZERO)?;
    }
    if let Some(counter) = key.value::<Counter>()? {
        if skips_value {
            counter.cursor = None;
        } else {
            counter.state_generation = call.recovery.get_generation();
        }
        // The seeds may belong to other periods in the new calendar.
        counter.cursor.iter_mut().for_each(|cursor| cursor.has_applied_seeds = false);
    }
    key.notify_key_change(&DEFINED);
    Ok(granted)
}

/// Returns `None` if `record` has an equivalent definition.
fn create_definition(
    key: &[u8],
    record: &CounterRecord,
    arguments: &SeriesArguments,
    options: &SeriesOptions,
    may_replace: bool,
    may_have_issued: bool,
) -> Result<Option<Definition>> {
    let (mut with_cycle, mut replaced) = (record.clone(), Vec::new());
    if let Some((definition, current)) =
        record.get_definition().zip(SeriesOptions::from_record(record)?)
    {
        let Some(difference) = current.find_difference(options) else { return Ok(None) };
        if !may_replace {
            return Err(invalid!("{difference}: add REPLACE to change the definition"));
        }
        if may_have_issued {
            with_cycle.cycle.get_or_insert(current.cycle);
            with_cycle.set_or_check_cycle(options.cycle)?;
            replaced = check_replacement(key, definition, options)?;
        }
    }
    with_cycle.set_or_check_cycle(options.cycle)?;
    Ok(Some(Definition::new(arguments, replaced)))
}
