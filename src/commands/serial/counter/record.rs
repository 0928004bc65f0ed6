//! The persistent state that prevents a key from repeating a number. The ledger has one record for
//! each key, and the key's value embeds a copy.

use serde::Serialize;
use smallvec::SmallVec;

use super::period_history::{DATE_RANGE_DAYS, PeriodHistory};
use super::register::Register;
use crate::codec::{DecodeError, Decoder, Versioned};
use crate::commands::serial::definition::stored::Definition;
use crate::commands::serial::document::assignment::{
    Assignment, AssignmentLogMetadata, MAX_POSITION,
};
use crate::commands::serial::seed::list::{Seed, SeedList};
use crate::invalid;
use crate::request::{Error, Result};
use crate::time::calendar::{Cycle, Day, Reset, VALID_DAYS, YearStart, to_date, to_epoch_day};

/// Numbers stay below this, so that they fit a signed 64-bit column.
pub const NUMBER_UPPER_BOUND: u64 = 1 << 63;
pub const MAX_GENERATION: u64 = 1 << 62;
const RETENTION_DAYS: u32 = 40;
const RETAINED_PERIOD_COUNT: usize = 4;
/// Only a daily counter could be of either kind. Its kind is stored within format 2, so that release
/// 0.2.0 accepts and keeps it. The seeds of such a key can only have had a `YEARSTART` in January.
const SERIAL_MARKER: YearStart = YearStart { month: 12, day: 30 };
const ID_MARKER: YearStart = YearStart { month: 12, day: 31 };

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CounterRecord {
    /// Incremented by each `SERIAL.FORGET` of the key or its seeds.
    pub generation: u64,
    /// Fixed by the first number, not by a seed.
    pub cycle: Option<Cycle>,
    /// The latest periods, oldest first, each with the first number that is not reserved.
    ceilings: SmallVec<(Day, u64), { RETAINED_PERIOD_COUNT + 1 }>,
    /// The latest period that `ceilings` has dropped.
    last_dropped_period: Option<Day>,
    pub seeds: SeedList,
    /// The `YEARSTART` with which a seed's quarter or fiscal year was read. Once there is a
    /// `cycle`, nothing reads it, so a daily key stores [`SERIAL_MARKER`] or [`ID_MARKER`] here.
    pub seeds_year_start: Option<YearStart>,
    /// Set by the key's first `DATE`.
    pub period_history: Option<Box<PeriodHistory>>,
    /// Set by the key's first `FOR`.
    pub assignment_log: Option<AssignmentLogMetadata>,
    /// Set by `SERIAL.DEFINE`. A record without one is written in format 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    definition: Option<Box<Register<Definition>>>,
}

impl<'a> Versioned<'a> for CounterRecord {
    const VERSION: u8 = 3;

    fn get_version(&self) -> u8 {
        if self.definition.is_some() { 3 } else { 2 }
    }

    fn read(version: u8, input: &mut Decoder<'a>) -> std::result::Result<Self, DecodeError> {
        match version {
            1 => {
                let (generation, reset, ceilings, last_dropped_period, seeds) =
                    input.read_item()?;
                let cycle = Option::<Reset>::map(reset, Cycle::from);
                Ok(Self {
                    generation,
                    cycle,
                    ceilings,
                    last_dropped_period,
                    seeds,
                    ..Self::default()
                })
            }
            2 | 3 => Ok(Self {
                generation: input.read_item()?,
                cycle: input.read_item()?,
                ceilings: input.read_item()?,
                last_dropped_period: input.read_item()?,
                seeds: input.read_item()?,
                seeds_year_start: input.read_item()?,
                period_history: input.read_item()?,
                assignment_log: input.read_item()?,
                definition: if version == 3 { input.read_item()? } else { None },
            }),
            _ => Err(DecodeError::Corrupt),
        }
    }
}

/// Where a record comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordSource {
    /// A key's value. It may have been renamed or restored from anywhere, so it erases nothing.
    Value,
    /// A ledger, or `SERIAL.FORGET`: a later generation replaces what came before.
    Ledger,
}

impl CounterRecord {
    pub fn with_generation(generation: u64) -> Self {
        Self { generation, ..Self::default() }
    }

    /// Returns a copy without seeds. Its later `generation` makes it replace this record in a
    /// merge.
    pub fn without_seeds(&self, generation: u64) -> Self {
        let seeds_year_start = self.cycle.and(self.seeds_year_start);
        let mut record =
            Self { generation, seeds: SeedList::default(), seeds_year_start, ..self.clone() };
        record.period_history.iter_mut().for_each(|period_history| period_history.withdraw_seeds());
        record
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::with_generation(self.generation)
    }

    /// Whether the record says anything about the key's numbers. A definition does not: an
    /// application sends it again after the server has lost its disk.
    pub fn has_history(&self) -> bool {
        self.cycle.is_some() || self.seeds.iter().next().is_some()
    }

    pub fn get_definition(&self) -> Option<&Definition> {
        self.definition.as_ref().map(|register| &register.value)
    }

    pub fn set_definition(&mut self, definition: Definition) {
        let register = Register::succeed(self.definition.as_deref(), self.generation, definition);
        self.definition = Some(Box::new(register));
    }

    /// `None` before the first number, and for a daily key that only an earlier release has used.
    pub fn issues_ids(&self) -> Option<bool> {
        if self.definition.is_some()
            || self.assignment_log.is_some()
            || self.cycle? != Reset::Day.into()
        {
            return Some(false);
        }
        [(SERIAL_MARKER, false), (ID_MARKER, true)]
            .into_iter()
            .find_map(|(marker, is_id)| (self.seeds_year_start == Some(marker)).then_some(is_id))
    }

    /// Rejects a command of the other kind than the key's numbers.
    pub fn check_kind(&self, is_id_command: bool) -> Result<()> {
        match (self.issues_ids(), is_id_command) {
            (Some(true), false) => Err(Error::Static(
                "WRONGTYPE this key issues IDs, not serials: use ID.NEXT and ID.SEED, or another key",
            )),
            (Some(false), true) => Err(Error::Static(
                "WRONGTYPE this key issues serials, not IDs: use SERIAL.NEXT and SERIAL.SEED, or another key",
            )),
            _ => Ok(()),
        }
    }

    /// Call this after [`Self::set_or_check_cycle`]. Returns whether the kind was unknown.
    pub fn set_kind(&mut self, is_id: bool) -> bool {
        let is_unknown = self.issues_ids().is_none();
        if is_unknown {
            self.seeds_year_start = Some(if is_id { ID_MARKER } else { SERIAL_MARKER });
        }
        is_unknown
    }

    pub fn get_ceiling(&self, period: Day) -> u64 {
        let index = self.ceilings.binary_search_by_key(&period, |(stored, _)| *stored);
        index.map_or(0, |index| self.ceilings[index].1)
    }

    /// Describes the numbers that both records have reserved, in each period.
    pub fn describe_common_numbers(&self, other: &Self) -> Option<String> {
        let cycle = self.cycle?;
        let ranges = Vec::from_iter(self.ceilings.iter().filter_map(|&(period, ceiling)| {
            let last = ceiling.min(other.get_ceiling(period)).checked_sub(1)?;
            Some(format!("the numbers up to {last} (period {})", cycle.format_label(period)))
        }));
        (!ranges.is_empty()).then(|| ranges.join(" and "))
    }

    pub fn get_latest_period(&self) -> Option<Day> {
        self.ceilings.last().map(|(period, _)| *period)
    }

    pub fn get_earliest_period(&self) -> Option<Day> {
        self.ceilings.first().map(|(period, _)| *period)
    }

    /// Returns the day by which a period must have ended for its ceiling or seed to have been
    /// dropped.
    pub fn get_history_start(&self) -> Day {
        let last_dropped_period = self
            .cycle
            .zip(self.last_dropped_period)
            .and_then(|(cycle, last)| cycle.next_period_start(last));
        last_dropped_period
            .map_or(0, to_epoch_day)
            .max(self.seeds.get_compacted_until(self.period_history.is_some()))
    }

    /// With a period history, enough for every period in the range of `DATE`, in any zone.
    fn get_max_period_count(&self) -> usize {
        match self.period_history.as_ref().and(self.cycle) {
            Some(cycle) => {
                RETAINED_PERIOD_COUNT
                    + 2
                    + (2 * DATE_RANGE_DAYS as u32 / cycle.reset.max_day_count()) as usize
            }
            None => RETAINED_PERIOD_COUNT,
        }
    }

    /// Sets `cycle` for the key's first number, and afterwards rejects a different one.
    pub fn set_or_check_cycle(&mut self, cycle: Cycle) -> Result<()> {
        if let (None, Some(seeded)) =
            (self.cycle, self.seeds_year_start.filter(|seeded| *seeded != cycle.year_start))
        {
            return Err(invalid!(
                "a seed of this key was read with YEARSTART {seeded}, but the call means YEARSTART {}: send SERIAL.FORGET with SEEDS, and SERIAL.SEED with this YEARSTART",
                cycle.year_start
            ));
        }
        let stored = *self.cycle.get_or_insert(cycle);
        let [local, incoming] = match stored {
            _ if stored == cycle => return Ok(()),
            _ if stored.reset == cycle.reset => {
                [stored, cycle].map(|cycle| format!("YEARSTART {}", cycle.year_start))
            }
            _ => [stored, cycle].map(|cycle| format!("RESET {}", cycle.reset.name())),
        };
        Err(invalid!(
            "this key has {local}, but the call means {incoming}: pass the same options every time, or use another key"
        ))
    }

    /// Rejects a `period` whose ceiling may have been dropped, as after a backward clock step.
    pub fn check_period(&self, period: Day) -> Result<()> {
        let max_period_count = self.get_max_period_count();
        let is_before_oldest =
            self.ceilings.len() == max_period_count && period < self.ceilings[0].0;
        if is_before_oldest
            || self
                .last_dropped_period
                .is_some_and(|last_dropped_period| period <= last_dropped_period)
            || !VALID_DAYS.contains(&period)
        {
            return Err(invalid!(
                "period {} is older than the {max_period_count} that this key remembers, so its numbers could repeat: check the server's clock",
                self.cycle.unwrap_or(Reset::Day.into()).format_label(period)
            ));
        }
        Ok(())
    }

    pub fn add_seed(&mut self, seed: Seed) {
        self.seeds.add(seed, self.period_history.is_some());
    }

    /// Returns the log ID and position of the key's next assignment.
    pub fn get_next_position(&self) -> (u64, u64) {
        self.assignment_log.map_or((self.generation, 0), |log| (log.id, log.length))
    }

    pub fn record_assignment(&mut self, log_id: u64, assignment: &Assignment) {
        let (length, expires_at) = (assignment.position + 1, assignment.get_expiry());
        self.assignment_log = AssignmentLogMetadata::merge(
            self.assignment_log,
            Some(AssignmentLogMetadata { id: log_id, length, expires_at }),
        );
    }

    pub fn raise_ceiling(&mut self, period: Day, ceiling: u64) {
        match self.ceilings.binary_search_by_key(&period, |(stored, _)| *stored) {
            Ok(index) => self.ceilings[index].1 = self.ceilings[index].1.max(ceiling),
            Err(index) => self.ceilings.insert(index, (period, ceiling)),
        }
        if self.ceilings.len() > self.get_max_period_count() {
            self.last_dropped_period =
                self.last_dropped_period.max(Some(self.ceilings.remove(0).0));
            self.period_history.iter_mut().for_each(|period_history| {
                period_history.remove_recoveries_before(self.ceilings[0].0)
            });
        }
    }

    /// Merges `other` into this record. Within a generation, no ceiling or seed decreases.
    pub fn merge(&mut self, other: &Self, source: RecordSource) {
        if self == other {
            return;
        }
        let is_later = other.generation > self.generation;
        let has_cycle_conflict =
            self.cycle.zip(other.cycle).is_some_and(|(local, incoming)| local != incoming);
        if is_later && (source == RecordSource::Ledger || has_cycle_conflict) {
            return self.clone_from(other);
        }
        self.generation = self.generation.max(other.generation);
        // Ceilings of a different cycle are not comparable, and calls with that cycle are rejected.
        if !has_cycle_conflict {
            self.cycle = self.cycle.or(other.cycle);
            self.seeds_year_start =
                (self.seeds_year_start.into_iter().chain(other.seeds_year_start))
                    .max_by_key(|start| (start.month, start.day));
            self.assignment_log =
                AssignmentLogMetadata::merge(self.assignment_log, other.assignment_log);

            if other.definition > self.definition {
                self.definition.clone_from(&other.definition);
            }
            // First, since it decides how much of the rest is kept.
            if let Some(incoming) = &other.period_history {
                self.period_history.get_or_insert_default().merge(incoming);
            }
            self.last_dropped_period = self.last_dropped_period.max(other.last_dropped_period);
            other
                .ceilings
                .iter()
                .for_each(|&(period, ceiling)| self.raise_ceiling(period, ceiling));
            other.seeds.iter().for_each(|seed| self.add_seed(seed));
        }
    }

    pub fn check(&self) -> std::result::Result<(), DecodeError> {
        let is_period = |period: Day| {
            VALID_DAYS.contains(&period)
                && self.cycle.is_some_and(|cycle| cycle.period_of(to_date(period)) == period)
        };
        DecodeError::ensure_valid(
            self.generation <= MAX_GENERATION
                && self.cycle.is_none_or(|cycle| cycle.year_start.is_valid())
                && self.seeds_year_start.is_none_or(YearStart::is_valid)
                && self
                    .period_history
                    .as_ref()
                    .is_none_or(|period_history| period_history.is_valid())
                && self.assignment_log.is_none_or(|log| log.length <= MAX_POSITION)
                && self.get_definition().is_none_or(Definition::is_valid)
                && self.ceilings.len() <= self.get_max_period_count()
                && self.ceilings.is_sorted_by(|left, right| left.0 < right.0)
                && self
                    .ceilings
                    .iter()
                    .all(|&(period, ceiling)| is_period(period) && ceiling <= NUMBER_UPPER_BOUND)
                && self.last_dropped_period.is_none_or(is_period)
                && self.seeds.is_valid(NUMBER_UPPER_BOUND, self.period_history.is_some()),
        )
    }

    /// The first day after the latest period.
    pub fn get_end_day(&self) -> Option<Day> {
        self.cycle?.next_period_start(self.get_latest_period()?).map(to_epoch_day)
    }

    /// Whether the key's last period ended more than the retention time ago. A wrong clock alone
    /// must not erase a counter, so `idle_hours` of uptime must confirm it. A defined key stays.
    pub fn is_obsolete(&self, idle_hours: u32, today: Day) -> bool {
        let Some(cycle) =
            self.cycle.filter(|cycle| cycle.reset != Reset::Never && self.definition.is_none())
        else {
            return false;
        };
        let retention_days =
            RETENTION_DAYS + if self.period_history.is_some() { DATE_RANGE_DAYS as u32 } else { 0 };
        idle_hours / 24 >= retention_days + cycle.reset.max_day_count()
            && self.get_end_day().is_none_or(|end| today >= end + retention_days as Day)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;

    fn create_daily_record(generation: u64, ceilings: &[(Day, u64)]) -> CounterRecord {
        let mut record = CounterRecord {
            cycle: Some(Reset::Day.into()),
            ..CounterRecord::with_generation(generation)
        };
        ceilings.iter().for_each(|&(period, ceiling)| record.raise_ceiling(period, ceiling));
        record
    }

    #[test]
    fn a_period_that_was_dropped_is_refused() {
        let mut record = create_daily_record(0, &[(10, 5), (12, 5), (13, 5), (14, 5), (15, 5)]);
        assert!(record.check_period(10).is_err() && record.check_period(11).is_err());
        assert!(
            record.check_period(12).is_ok()
                && record.set_or_check_cycle(Reset::Never.into()).is_err()
        );
    }

    #[test]
    fn a_record_is_obsolete_only_when_both_clocks_agree() {
        let record = create_daily_record(0, &[(100, 33)]);
        assert!(record.is_obsolete(41 * 24, 141));
        assert!(!record.is_obsolete(41 * 24, 140) && !record.is_obsolete(40 * 24, 10_000));
        assert!(
            !CounterRecord { cycle: Some(Reset::Never.into()), ..record }
                .is_obsolete(u32::MAX, 10_000)
        );
    }

    #[test]
    fn only_a_later_ledger_erases() {
        let merged = |mut local: CounterRecord, incoming, source| {
            local.merge(&incoming, source);
            local.get_ceiling(10)
        };
        assert_eq!(
            merged(
                create_daily_record(1, &[(10, 50)]),
                create_daily_record(2, &[(10, 3)]),
                RecordSource::Value
            ),
            50
        );
        assert_eq!(
            merged(
                create_daily_record(1, &[(10, 50)]),
                create_daily_record(2, &[(10, 3)]),
                RecordSource::Ledger
            ),
            3
        );
        assert_eq!(
            merged(
                create_daily_record(1, &[(10, 50)]),
                CounterRecord::with_generation(1),
                RecordSource::Ledger
            ),
            50
        );
        assert_eq!(
            merged(
                CounterRecord::with_generation(2),
                create_daily_record(1, &[(10, 50)]),
                RecordSource::Ledger
            ),
            50
        );
    }

    #[test]
    fn merging_in_any_order_never_admits_a_period_below_its_ceiling() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let reservations: Vec<_> = (0..12).map(|_| (rng.i32(0..8), rng.u64(1..100))).collect();
            let mut record = CounterRecord::default();
            reservations
                .chunks(rng.usize(1..6))
                .for_each(|part| record.merge(&create_daily_record(0, part), RecordSource::Value));
            assert_eq!(codec::decode_one(&codec::encode(&[record.clone()])), Ok(record.clone()));
            for (period, ceiling) in reservations {
                assert!(
                    record.check_period(period).is_err() || record.get_ceiling(period) >= ceiling
                );
            }
        }
    }
}
