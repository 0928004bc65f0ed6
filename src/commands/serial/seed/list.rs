//! The seeds of a key.
//!
//! `SERIAL.SEED` knows neither the `RESET` nor the `DAYSTART` of later calls, so it cannot compute
//! a seed's period. Seeds are stored as given, and each call maps them to periods with its own
//! calendar.

use serde::{Deserialize, Serialize};

use crate::commands::serial::counter::period_history::MAX_PERIOD_ENTRIES;
use crate::time::calendar::{Calendar, Day, VALID_DAYS, to_date};

const MAX_SEEDS_PER_LIST: usize = 8;
/// The newest seeds may belong to the current period, so compaction never raises them.
const PROTECTED_SEED_COUNT: usize = 2;
const MINUTE_MS: i64 = 60_000;

/// "Every number below `floor` has been used."
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed {
    pub time: SeedTime,
    pub floor: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SeedTime {
    /// The date in a whole serial.
    On(Day),
    /// When a plain number was seeded, in Unix milliseconds.
    At(i64),
}

impl Seed {
    pub fn get_period(&self, calendar: &Calendar) -> Day {
        match self.time {
            SeedTime::On(day) => calendar.cycle.period_of(to_date(day)),
            SeedTime::At(instant) => calendar.period_at(instant),
        }
    }
}

/// Floors in order of time: by day, and by minute, since every period starts on a whole minute.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeedList {
    by_day: Vec<(i64, u64)>,
    by_minute: Vec<(i64, u64)>,
}

fn get_capacity(is_dated: bool) -> usize {
    if is_dated { MAX_PERIOD_ENTRIES } else { MAX_SEEDS_PER_LIST }
}

fn get_last_compactable_index(is_dated: bool) -> usize {
    if is_dated { 0 } else { MAX_SEEDS_PER_LIST - PROTECTED_SEED_COUNT - 1 }
}

impl SeedList {
    /// With `is_dated`, the key may still issue in any seed's period, so far more seeds are kept.
    pub fn add(&mut self, seed: Seed, is_dated: bool) {
        let (floors, timestamp) = match seed.time {
            SeedTime::On(day) => (&mut self.by_day, day.into()),
            SeedTime::At(instant) => (&mut self.by_minute, instant.div_euclid(MINUTE_MS)),
        };
        match floors.binary_search_by_key(&timestamp, |(timestamp, _)| *timestamp) {
            Ok(index) => floors[index].1 = floors[index].1.max(seed.floor),
            Err(index) => floors.insert(index, (timestamp, seed.floor)),
        }
        if floors.len() > get_capacity(is_dated) {
            // Compacting a seed into its successor can skip numbers but not repeat them. It skips
            // none if the successor is higher, and is least likely to if the two are close in time.
            let cost = |index: &usize| {
                (floors[*index].1 > floors[index + 1].1, floors[index + 1].0 - floors[*index].0)
            };
            let index = (0..=get_last_compactable_index(is_dated))
                .min_by_key(cost)
                .expect("the range is not empty");
            let (_, floor) = floors.remove(index);
            floors[index].1 = floors[index].1.max(floor);
        }
    }

    /// Returns the day by which a period must have ended for its seed to have been compacted.
    pub fn get_compacted_until(&self, is_dated: bool) -> Day {
        let full = self
            .get_lists()
            .into_iter()
            .filter(|(floors, _)| floors.len() >= get_capacity(is_dated));
        // A minute belongs to the next day in a zone that is ahead.
        let days = full.map(|(floors, units_per_day)| {
            floors[get_last_compactable_index(is_dated)].0 / units_per_day
                + i64::from(units_per_day > 1)
        });
        days.max().unwrap_or(0) as Day
    }

    /// Returns each list with the number of its timestamp units in a day.
    fn get_lists(&self) -> [(&[(i64, u64)], i64); 2] {
        [(&self.by_day, 1), (&self.by_minute, 24 * 60)]
    }

    pub fn iter(&self) -> impl Iterator<Item = Seed> {
        let by_day =
            self.by_day.iter().map(|&(day, floor)| Seed { time: SeedTime::On(day as Day), floor });
        by_day.chain(
            self.by_minute
                .iter()
                .map(|&(minute, floor)| Seed { time: SeedTime::At(minute * MINUTE_MS), floor }),
        )
    }

    pub fn get_floor(&self, calendar: &Calendar, period: Day) -> u64 {
        self.iter()
            .filter(|seed| seed.get_period(calendar) == period)
            .map(|seed| seed.floor)
            .max()
            .unwrap_or(0)
    }

    pub fn is_valid(&self, max_floor: u64, is_dated: bool) -> bool {
        self.get_lists().into_iter().all(|(floors, units_per_day)| {
            let is_in_range = |&(timestamp, floor): &(i64, u64)| {
                (0..i64::from(*VALID_DAYS.end())).contains(&timestamp.div_euclid(units_per_day))
                    && floor <= max_floor
            };
            floors.len() <= get_capacity(is_dated)
                && floors.is_sorted_by(|left, right| left.0 < right.0)
                && floors.iter().all(is_in_range)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::calendar::Reset;
    use crate::time::zone::Zone;

    #[test]
    fn a_plain_seed_belongs_to_the_callers_business_day() {
        let mut seeds = SeedList::default();
        seeds.add(
            Seed { time: SeedTime::At(100 * 86_400_000 + 150 * MINUTE_MS), floor: 501 },
            false,
        );
        let late_night =
            Calendar { zone: Zone::UTC, day_start_minutes: 240, cycle: Reset::Day.into() };
        assert_eq!([99, 100].map(|day| seeds.get_floor(&late_night, day)), [501, 0]);
    }

    #[test]
    fn seeding_a_whole_table_in_any_order_loses_nothing_and_leaves_today_exact() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut rows: Vec<_> = (1..=100)
                .map(|day| Seed { time: SeedTime::On(day), floor: rng.u64(..1000) })
                .collect();
            let (today, highest) = (rows[99].floor, rows.iter().map(|row| row.floor).max());
            rng.shuffle(&mut rows);
            let mut seeds = SeedList::default();
            rows.iter().for_each(|row| seeds.add(*row, false));
            assert!(seeds.is_valid(1000, false));
            assert_eq!(
                seeds.get_floor(&Calendar::with_midnight_start(Zone::UTC, Reset::Day), 100),
                today
            );
            assert_eq!(
                Some(seeds.get_floor(&Calendar::with_midnight_start(Zone::UTC, Reset::Never), 0)),
                highest
            );
        }
    }
}
