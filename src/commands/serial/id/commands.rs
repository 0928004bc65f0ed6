//! `ID.NEXT` and `ID.SEED`. An ID is a daily serial, written as `seconds << 32 | count`.

use super::layout::{self, DEFAULT_EPOCH_MS, get_timestamp_bits, get_utc_day};
use crate::commands::serial::counter::allocator;
use crate::commands::serial::counter::cursor::AllocationRequest;
use crate::commands::serial::counter::kind::CounterKind;
use crate::commands::serial::key_name::check_key;
use crate::commands::serial::notifications::{ID_ISSUED, ID_SEEDED};
use crate::commands::serial::seed::commands::SeedTarget;
use crate::invalid;
use crate::request::args::MAX_COUNT;
use crate::request::{Call, Outcome, Result};
use crate::time::calendar::{Calendar, Reset};
use crate::time::zone::Zone;

pub fn handle_next(call: &Call) -> Result<Outcome> {
    let [key_name] = call.operands();
    let [epoch, count, range] = call.parse_options()?;
    check_key(key_name)?;
    if range.is_some() && count.is_none() {
        return Err(invalid!("RANGE replies with the first of several IDs, so it needs COUNT"));
    }
    let count = count.map(|count| count.parse_integer(1..=MAX_COUNT)).transpose()?;
    let timestamp_bits = get_timestamp_bits(
        epoch.map_or(Ok(DEFAULT_EPOCH_MS), |epoch| epoch.parse_instant().map(|at| at.0))?,
        call.now().0,
    )?;
    let request = AllocationRequest {
        calendar: Calendar::with_midnight_start(Zone::UTC, Reset::Day),
        period: get_utc_day(call.now().0),
        count: count.unwrap_or(1),
        start: 1,
        upper_bound: CounterKind::ID_LIMIT,
        capacity: CounterKind::ID_LIMIT,
        can_grow: false,
        kind: CounterKind::Id,
        requires_seed: false,
        is_dated: false,
        full_message: "this key has too few of its 2^32 IDs left for the UTC day: spread the load over more keys",
    };
    allocator::issue_numbers(
        call,
        call.open_for_write(key_name)?,
        &request,
        count.is_some() && range.is_none(),
        &ID_ISSUED,
        |number, text| {
            text.clear();
            text.extend(itoa::Buffer::new().format(timestamp_bits | number).as_bytes());
        },
    )
}

pub fn handle_seed(call: &Call) -> Result<Outcome> {
    let [key_name, id] = call.operands();
    let [epoch] = call.parse_options()?;
    check_key(key_name)?;
    let epoch = epoch.map_or(Ok(DEFAULT_EPOCH_MS), |epoch| epoch.parse_instant().map(|at| at.0))?;
    let seed = layout::parse_seed(id, epoch, call.arrived_at().0)?;
    let target = SeedTarget::open(call, key_name)?;
    target.record.check_kind(true)?;
    let record = target.record.clone();
    target.add_seed(
        call,
        record,
        seed,
        &Calendar::with_midnight_start(Zone::UTC, Reset::Day),
        &ID_SEEDED,
        true,
    )
}
