//! `SERIAL.NEXT`.

use std::rc::Rc;

use super::counter::record::CounterRecord;
use super::counter::value::Counter;
use super::counter::{allocator, dated_periods, store};
use super::document::issuer::DocumentIssuer;
use super::key_name::check_key;
use super::notifications::ISSUED;
use super::plan::{OPTION_COUNT, Plan, ResolvedPlan};
use crate::invalid;
use crate::ledger::RecordKey;
use crate::request::{Arg, Call, Key, Outcome, Result};

pub fn handle_next(call: &Call) -> Result<Outcome> {
    let [key_name] = call.operands();
    check_key(key_name)?;
    let mut key = call.open_for_write(key_name)?;
    let mut cached = None;
    if let Some(counter) = key.value::<Counter>()?
        && let Some(definition) = counter.get_live_definition(call)
        && let Some(plan) = call.serial.borrow_mut().plans.find(definition, call.arguments_from(2))
    {
        cached = Some(plan.resolve_current(call)?);
    }
    match cached {
        Some(plan) => issue_from_reservation(call, key_name, key, &plan),
        None => parse_and_issue(call, key_name, key),
    }
}

/// Lists the arguments after the key, with those in `omitted` as empty strings.
fn list_options<'a>(
    call: &Call<'a>,
    omitted: [Option<Arg>; 2],
) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
    let omitted = omitted.map(|argument| argument.map(|argument| argument.position));
    let options = call.arguments_from(2).enumerate();
    options.map(
        move |(index, argument)| if omitted.contains(&Some(index + 2)) { &[] } else { argument },
    )
}

#[inline(always)]
fn issue_from_reservation(
    call: &Call,
    key_name: Arg,
    key: Key,
    plan: &ResolvedPlan,
) -> Result<Outcome> {
    plan.check_length(key_name)?;
    allocator::issue_numbers(
        call,
        key,
        &plan.request,
        plan.is_array,
        &ISSUED,
        plan.create_renderer(key_name),
    )
}

/// Returns the encoded arguments of the key's definition, which are empty if it has none.
fn load_definition(call: &Call, key: &mut Key) -> Result<Vec<u8>> {
    let (record_key, counter) = (RecordKey::new(call.db(), key.name()), key.value::<Counter>()?);
    if let Some(definition) = counter.as_ref().and_then(|counter| counter.get_live_definition(call))
    {
        return Ok(definition.into());
    }
    let embedded_record = counter.and_then(|counter| counter.get_embedded_record());
    let record = store::load_record(call, &record_key, embedded_record.as_ref())?;
    Ok(record
        .get_definition()
        .map_or_else(Vec::new, |definition| definition.get_encoded_arguments().into()))
}

#[cold]
#[inline(never)]
fn parse_and_issue<'a>(call: &'a Call<'a>, key_name: Arg<'a>, mut key: Key<'a>) -> Result<Outcome> {
    let [.., date, _, document, _] = call.parse_options::<OPTION_COUNT>()?;
    let definition = &load_definition(call, &mut key)?;
    let is_plain = date.is_none() && document.is_none();
    let (resolved_plan, retention) = {
        let state = &mut *call.serial.borrow_mut();
        let plans = if is_plain { &mut state.plans } else { &mut state.document_plans };
        let options = list_options(call, [date, document]);
        let plan = plans.get_or_parse(definition, options, || Plan::parse(call, definition))?;
        let mut resolved_plan = plan.resolve_current(call)?;
        if let Some(date) = date {
            let calendar = resolved_plan.request.calendar;
            let today = calendar.business_time_at(call.now().0).date;
            let date = dated_periods::parse_date_option(date, today)?;
            resolved_plan = Rc::new(plan.resolve_at(calendar, call.now().0, Some(date)));
        }
        (resolved_plan, plan.options.retention)
    };
    resolved_plan.check_length(key_name)?;
    let (ResolvedPlan { request, is_array, .. }, render) =
        (&*resolved_plan, resolved_plan.create_renderer(key_name));
    let has_period_history = || {
        call.ledger
            .get::<CounterRecord>(&RecordKey::new(call.db(), key_name.bytes))
            .is_some_and(|record| record.period_history.is_some())
    };
    match document {
        Some(document) if document.to_plain_bytes()?.is_empty() => {
            Err(invalid!("FOR is empty, so every document would get one serial: name the document"))
        }
        Some(document) => {
            let document = document.parse_identifier()?;
            DocumentIssuer::new(call, key_name, key, request)?
                .assign_serial(document, retention, render)
        }
        None if is_plain
            || (!request.is_outside_current_period(call.now()) && has_period_history()) =>
        {
            issue_from_reservation(call, key_name, key, &resolved_plan)
        }
        None => DocumentIssuer::new(call, key_name, key, request)?.issue_dated(*is_array, render),
    }
}
