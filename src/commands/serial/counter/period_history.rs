//! The additional state of a key that has used `DATE`, and so may issue numbers in any period of
//! the range.

use serde::{Deserialize, Serialize};

use crate::time::calendar::{Cycle, Day, VALID_DAYS, to_date};
use crate::time::clock::WallTime;

/// How many days `DATE` may be from today.
pub const DATE_RANGE_DAYS: Day = 400;
/// More than there are days in the range.
pub const MAX_PERIOD_ENTRIES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeriodHistory {
    /// Periods that ended by this day may have been dropped before the key's first `DATE`.
    pub history_start: Day,
    /// The key has never had a record of a period that ended by this day.
    pub first_known_period: Day,
    /// A number was issued for a period that had not begun.
    pub has_future_numbers: bool,
    /// Sorted by day: a day, and when its period was last seeded or given a margin.
    recoveries: Vec<(Day, WallTime)>,
}

impl PeriodHistory {
    pub fn new(history_start: Day, first_known_period: Day) -> Self {
        Self { history_start, first_known_period, ..Self::default() }
    }

    pub fn mark_recovered(&mut self, day: Day, at: WallTime) {
        match self.recoveries.binary_search_by_key(&day, |(day, _)| *day) {
            Ok(index) => self.recoveries[index].1 = self.recoveries[index].1.max(at),
            Err(index) => self.recoveries.insert(index, (day, at)),
        }
        if self.recoveries.len() > MAX_PERIOD_ENTRIES {
            self.recoveries.remove(0);
        }
    }

    pub fn get_recovery_time(&self, cycle: Cycle, period: Day) -> Option<WallTime> {
        let start_index = self.recoveries.partition_point(|(day, _)| *day < period);
        let is_in_period = |(day, _): &&(Day, _)| cycle.period_of(to_date(*day)) == period;
        self.recoveries[start_index..].iter().take_while(is_in_period).map(|(_, at)| *at).max()
    }

    pub fn withdraw_seeds(&mut self) {
        self.recoveries.clear();
    }

    /// Removes the entries of periods that the record has dropped.
    pub fn remove_recoveries_before(&mut self, day: Day) {
        self.recoveries.retain(|(recovered_day, _)| *recovered_day >= day);
    }

    pub fn merge(&mut self, other: &Self) {
        self.history_start = self.history_start.max(other.history_start);
        self.first_known_period = self.first_known_period.max(other.first_known_period);
        self.has_future_numbers |= other.has_future_numbers;
        other.recoveries.iter().for_each(|&(day, at)| self.mark_recovered(day, at));
    }

    pub fn is_valid(&self) -> bool {
        self.recoveries.len() <= MAX_PERIOD_ENTRIES
            && self.recoveries.is_sorted_by(|left, right| left.0 < right.0)
            && self.recoveries.iter().all(|(day, _)| VALID_DAYS.contains(day))
    }
}
