//! `SERIAL.SEED`, and how any seed is added to a key or withdrawn from it.

use std::time::Duration;

use super::list::{Seed, SeedTime};
use super::parser::{SeedParser, reject_dated_key};
use crate::blocking::barrier::{self, Barrier};
use crate::commands::serial::counter::cursor::Cursor;
use crate::commands::serial::counter::key_recovery::{self, KeyRecovery};
use crate::commands::serial::counter::record::{
    CounterRecord, MAX_GENERATION, NUMBER_UPPER_BOUND, RecordSource,
};
use crate::commands::serial::counter::value::Counter;
use crate::commands::serial::counter::{admission, allocator, dated_periods, near_full, store};
use crate::commands::serial::definition::options::SeriesOptions;
use crate::commands::serial::format::Format;
use crate::commands::serial::key_name::{check_key, to_record_key};
use crate::commands::serial::notifications::{FORGOTTEN, SEEDED};
use crate::ledger::RecordKey;
use crate::request::{
    Arg, Call, DurabilityRequirement, Expiry, Key, Notification, Outcome, ReplicationArg, Result,
    timezone,
};
use crate::time::calendar::{Calendar, Cycle, Day, Reset, YearStart, to_date, to_epoch_day};
use crate::time::zone::Zone;

pub fn handle_seed(call: &Call) -> Result<Outcome> {
    let [name, value] = call.operands();
    let [format, zone, margin, date, year_start, start] = call.parse_options()?;
    check_key(name)?;
    let (format_argument, format) = (format, format.map(Format::parse).transpose()?);
    let margin = margin.map_or(Ok(0), |margin| margin.parse_integer(0..=NUMBER_UPPER_BOUND - 1))?;

    let target = SeedTarget::open(call, name)?;
    let mut record = target.record.clone();
    record.check_kind(false)?;
    let definition = SeriesOptions::from_record(&record)?;
    let mut calendar = match &definition {
        Some(options) => {
            // `FORMAT {n}` says that the value is a plain number.
            let format =
                format_argument.filter(|_| !format.as_ref().is_some_and(Format::is_plain_number));
            options.check_call(
                call,
                &[None, format, None, zone, None, start, None, year_start, None, None, None],
            )?;
            options.get_calendar(call)?
        }
        None => Calendar::with_midnight_start(
            timezone::resolve_zone(zone.map(Arg::parse_zone).transpose()?, call)?,
            Reset::Never,
        ),
    };
    let cycle = record.cycle.or(definition.as_ref().map(|options| options.cycle));
    calendar.cycle = cycle.unwrap_or(calendar.cycle);
    let (now, zone) = (call.arrived_at().0, calendar.zone);
    let date = date
        .map(|date| dated_periods::parse_date_option(date, zone.to_local_time(now).date_naive()))
        .transpose()?;
    let year_start = year_start.map(Arg::parse_year_start).transpose()?;
    let stored_year_start = cycle.map(|cycle| cycle.year_start).or(record.seeds_year_start);
    if let Some((stored, given)) =
        stored_year_start.zip(year_start).filter(|(stored, given)| stored != given)
    {
        return Err(name.to_error(format_args!(
            "has YEARSTART {stored}, not {given}: pass the one that SERIAL.NEXT uses"
        )));
    }
    let seed_parser = SeedParser {
        key: name.bytes,
        format: format.as_ref(),
        defined_format: definition.as_ref().map(|options| &options.format),
        margin,
        now,
        zone,
        year_start: year_start.or(stored_year_start),
        date,
        reset: cycle.map(|cycle| cycle.reset),

        kind: definition
            .as_ref()
            .map(|options| options.numbering.get_kind())
            .or(target.cursor.map(|cursor| cursor.kind)),
    };
    let start = match &definition {
        Some(options) => options.numbering.start,
        None => start.map_or(Ok(1), |start| start.parse_integer(0..=NUMBER_UPPER_BOUND - 1))?,
    };
    // The numbers that a margin covers begin at `START`, if no later one is known.
    let margin_floor = if margin > 0 { (start.max(1) + margin).min(NUMBER_UPPER_BOUND) } else { 0 };
    let mut seed = seed_parser.parse(value)?;
    seed.floor = seed.floor.max(margin_floor);
    if record.is_empty() && format.is_none() {
        reject_dated_key(name, seed_parser.get_today())?;
    }
    if cycle.is_none() && date.is_none() && seed_parser.needs_year_start() {
        record.seeds_year_start = Some(seed_parser.year_start.unwrap_or(YearStart::JANUARY));
    }

    let daily = Calendar { cycle: cycle.unwrap_or(Cycle::from(Reset::Day)), ..calendar };
    let day = match seed.time {
        SeedTime::On(day) => day,
        SeedTime::At(_) => to_epoch_day(calendar.business_time_at(now).date),
    };
    mark_period_recovered(call, &target.recovery, &mut record, &daily, day, date.is_some());
    let (seed_period, current_period) = (seed.get_period(&daily), daily.period_at(now));
    let covers_current_period = date.is_none() || seed_period == current_period;
    if margin > 0 && seed_period < current_period && date.is_none() && target.may_lack_numbers() {
        // The current period may have issued numbers that the application's database does not have
        // yet.
        record.add_seed(Seed { time: SeedTime::At(now), floor: margin_floor });
    }
    let record_key = target.record_key.clone();
    let outcome = target.add_seed(call, record, seed, &calendar, &SEEDED, covers_current_period)?;
    if let Some(kind) = seed_parser
        .kind
        .filter(|kind| seed_period == current_period && kind.is_near_full(seed.floor))
    {
        near_full::update_marker(call, &record_key, kind, &calendar, seed.floor);
    }
    Ok(outcome)
}

/// Allows `DATE` to issue in the period of `day`, if that period needed a seed.
fn mark_period_recovered(
    call: &Call,
    recovery: &KeyRecovery,
    record: &mut CounterRecord,
    calendar: &Calendar,
    day: Day,
    has_date: bool,
) {
    let mut with_history = record.clone();
    dated_periods::enable_period_history(call, &mut with_history, calendar);
    let period = calendar.cycle.period_of(to_date(day));
    let needs_recovery = dated_periods::check_period(
        call,
        recovery,
        &with_history,
        calendar,
        period,
        has_date || record.period_history.is_some(),
    )
    .is_err();
    if let Some(period_history) = with_history.period_history.as_mut().filter(|_| needs_recovery) {
        let doubt_start = recovery.get_latest_doubt().map(|doubt| doubt.since);
        period_history.mark_recovered(day, call.now().max(doubt_start.unwrap_or_default()));
    }
    if needs_recovery || has_date {
        *record = with_history;
    }
}

/// `SERIAL.FORGET key SEEDS`. Merges are monotonic, so this starts a new generation that inherits
/// every ceiling.
pub fn withdraw_seeds(call: &Call, name: Arg) -> Result<Outcome> {
    let target = SeedTarget::open(call, name)?;
    if target.record.seeds.iter().next().is_some() && target.can_write(call) {
        // The new generation would make ceilings authoritative that may be too low.
        if let Some(doubt) = target.recovery.get_unresolved_doubt() {
            return Err(key_recovery::create_no_seed_error(doubt));
        } else if target.recovery.is_from_backup() {
            return Err(admission::BACKUP_NEEDS_SEED);
        }
        let generation = store::get_next_generation(call, &target.record);
        if generation > MAX_GENERATION {
            return Err(name.to_error("has been forgotten too often: use another key"));
        }
        call.ledger.check_writable()?;
        let record = target.record.without_seeds(generation);
        target.recovery.record_seed_withdrawal();
        store::merge_record(
            call,
            &target.record_key,
            &record,
            RecordSource::Ledger,
            Duration::ZERO,
        );
        call.replicate(
            c"serial._forget",
            &[
                call.to_replication_arg(name),
                ReplicationArg::Integer(generation as i64),
                "SEEDS".into(),
            ],
        );
        let calendar =
            Calendar::with_midnight_start(Zone::UTC, record.cycle.unwrap_or(Reset::Day.into()));
        return target.store_record(call, &record, &calendar, &FORGOTTEN, false);
    }
    wait_for_write(call, target.pending_write)
}

/// Keeps this ledger's own ceilings, which may be ahead of the sender's. The key's new value follows.
pub fn replay_withdrawal(call: &Call, name: Arg, generation: u64) {
    if let Some(name) = to_record_key(call.db(), name.bytes)
        && let Ok(stored) = store::load_record(call, &name, None)
    {
        let record = stored.without_seeds(generation);
        store::merge_record(call, &name, &record, RecordSource::Ledger, Duration::ZERO);
    }
}

/// A key whose seeds are about to change.
pub struct SeedTarget<'a> {
    key: Key<'a>,
    pub record: CounterRecord,
    record_key: RecordKey,
    recovery: KeyRecovery<'a>,
    /// This process has written the key's value.
    is_live: bool,
    cursor: Option<Cursor>,
    pending_write: Option<Barrier>,
}

impl<'a> SeedTarget<'a> {
    pub fn open(call: &'a Call, name: Arg<'a>) -> Result<Self> {
        let mut key = call.open_for_write(name)?;
        let record_key = allocator::get_writable_record_key(call, &key)?;
        let counter = key.value::<Counter>()?.map(|counter| &*counter.refresh(call));
        let embedded_record = counter.and_then(Counter::get_embedded_record);
        let record = store::load_record(call, &record_key, embedded_record.as_ref())?;
        Ok(Self {
            recovery: KeyRecovery::load(call, &record_key),
            record_key,
            record,
            is_live: counter.is_some_and(|counter| counter.is_live(call)),
            cursor: counter.and_then(|counter| counter.cursor),
            pending_write: counter.and_then(|counter| counter.get_pending_write()),
            key,
        })
    }

    /// Whether the key may have issued numbers that this server does not know.
    fn may_lack_numbers(&self) -> bool {
        !self.record.has_history()
            || self.recovery.is_from_backup()
            || self.recovery.get_unresolved_doubt().is_some()
    }

    /// Replies when the seed is on the disk and the replicas. The key's doubt ends only if
    /// `covers_current_period`.
    pub fn add_seed(
        self,
        call: &Call,
        mut record: CounterRecord,
        seed: Seed,
        calendar: &Calendar,
        notification: &Notification,
        covers_current_period: bool,
    ) -> Result<Outcome> {
        if !self.cursor.is_some_and(|cursor| cursor.is_past_seed(seed, calendar)) {
            record.add_seed(seed);
        }
        // A seed that this process has not written may be missing from the replicas, even if it is known.
        let ends_doubt = covers_current_period && self.recovery.get_unresolved_doubt().is_some();
        if (record != self.record || !self.is_live || ends_doubt) && self.can_write(call) {
            call.ledger.check_writable()?;
            return self.store_record(call, &record, calendar, notification, covers_current_period);
        }
        wait_for_write(call, self.pending_write)
    }

    /// A key has one pending write at a time, unless the call cannot block.
    fn can_write(&self, call: &Call) -> bool {
        self.pending_write.is_none() || !call.can_block()
    }

    fn store_record(
        mut self,
        call: &Call,
        record: &CounterRecord,
        calendar: &Calendar,
        notification: &Notification,
        is_seed: bool,
    ) -> Result<Outcome> {
        // An existing TTL is kept: `SERIAL.NEXT` set it with the key's exact calendar.
        let expiry = match self.key.expires_at() {
            Some(_) => Expiry::Keep,
            None => allocator::get_expiry(call, record, calendar),
        };
        barrier::admit_grant(call, DurabilityRequirement::DISK_AND_REPLICAS)?;
        allocator::store_record(call, &mut self.key, record, Vec::new(), expiry, Duration::ZERO)?;
        // After the seed is stored, so that a crash cannot keep the end of the doubt and lose the
        // seed.
        if is_seed {
            self.recovery.record_seed();
        }
        let barrier = allocator::set_pending_write(call, &mut self.key)?;
        if let Some(cursor) =
            self.key.value::<Counter>()?.and_then(|counter| counter.cursor.as_mut())
        {
            cursor.has_applied_seeds = false;
        }
        self.key.notify_key_change(notification);
        wait_for_write(call, Some(barrier))
    }
}

fn wait_for_write(call: &Call, pending_write: Option<Barrier>) -> Result<Outcome> {
    let wait = pending_write.map_or(Ok(None), |barrier| barrier.wait_in_handler(call))?;
    Ok(wait.map_or(Outcome::OK, Outcome::Wait))
}
