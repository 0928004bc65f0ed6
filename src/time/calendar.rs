//! Periods. Each is named by its first calendar date, so daylight saving, another zone or a step of
//! the clock comes back to the same counter.

use std::fmt;
use std::ops::RangeInclusive;

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime, TimeDelta};
use serde::{Deserialize, Serialize};

use crate::time::zone::Zone;

/// A date, as days since 1970.
pub type Day = i32;

/// The days that a stored record may name: the years 1969 to 9999.
pub const VALID_DAYS: RangeInclusive<Day> = -365..=2_932_896;

pub fn to_epoch_day(date: NaiveDate) -> Day {
    date.to_epoch_days()
}

pub fn to_date(day: Day) -> NaiveDate {
    NaiveDate::from_epoch_days(day).expect("records hold only days in range")
}

/// Reads a date that starts with its year: `2026-12-31`, `2026/1/5` or `20261231`.
pub fn parse_date(text: &[u8]) -> Result<NaiveDate, &'static str> {
    let compact = |date| [date / 10_000, date / 100 % 100, date % 100];
    let [year, month, day] = match (
        parse_numbers(text, [4..=4, 1..=2, 1..=2]),
        parse_numbers(text, [RangeInclusive::new(8, 8)]),
    ) {
        (Some(parts), _) => parts,
        (_, Some([date])) => compact(date),
        _ => return Err("is not a date: write yyyy-MM-dd, such as 2026-12-31"),
    };
    NaiveDate::from_ymd_opt(year as i32, month, day)
        .ok_or("is not a day of the calendar: write yyyy-MM-dd, such as 2026-12-31")
}

/// Exactly `N` numbers between separators, each with a count of digits in its range.
fn parse_numbers<const N: usize>(
    text: &[u8],
    lengths: [RangeInclusive<usize>; N],
) -> Option<[u32; N]> {
    let mut parts = text.trim_ascii().split(|byte| b"-/.".contains(byte));
    let mut numbers = [0; N];
    for (number, length) in numbers.iter_mut().zip(lengths) {
        let part = parts.next().filter(|part| length.contains(&part.len()))?;
        part.iter().all(u8::is_ascii_digit).then_some(())?;
        *number = part.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
    }
    parts.next().is_none().then_some(numbers)
}

/// The order is that of stored records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reset {
    Never,
    Year,
    Month,
    Day,
    Week,
    Quarter,
}

impl Reset {
    pub const NAMES: [(&str, Self); 6] = [
        ("NEVER", Self::Never),
        ("YEAR", Self::Year),
        ("MONTH", Self::Month),
        ("DAY", Self::Day),
        ("WEEK", Self::Week),
        ("QUARTER", Self::Quarter),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// The maximum number of days in a period.
    pub fn max_day_count(self) -> u32 {
        [u32::MAX, 366, 31, 1, 7, 92][self as usize]
    }
}

/// The first day of the fiscal year. Quarters count from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct YearStart {
    pub month: u8,
    pub day: u8,
}

impl YearStart {
    pub const JANUARY: Self = Self { month: 1, day: 1 };

    pub fn parse(text: &[u8]) -> Result<Self, &'static str> {
        parse_numbers(text, [1..=2, 1..=2])
            .map(|[month, day]| Self { month: month as u8, day: day as u8 })
            .filter(|start| start.is_valid())
            .ok_or("is not a day that every year has: write MM-dd, such as 04-01 for 1 April")
    }

    pub fn is_valid(self) -> bool {
        self.in_year(2001).is_some()
    }

    fn in_year(self, year: i32) -> Option<NaiveDate> {
        NaiveDate::from_ymd_opt(year, self.month.into(), self.day.into())
    }

    /// The year in which the date's fiscal year starts.
    pub fn fiscal_year_of(self, date: NaiveDate) -> i32 {
        date.year() - i32::from((date.month(), date.day()) < (self.month.into(), self.day.into()))
    }

    /// From 0 to 3.
    pub fn quarter_of(self, date: NaiveDate) -> u32 {
        (1..4).take_while(|quarter| self.quarter_start(date, *quarter) <= date).count() as u32
    }

    /// The first date of a quarter of the date's fiscal year. Quarter 4 starts the next year.
    fn quarter_start(self, date: NaiveDate, quarter: u32) -> NaiveDate {
        self.in_year(self.fiscal_year_of(date)).expect("every year has the day")
            + Months::new(3 * quarter)
    }
}

impl fmt::Display for YearStart {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:02}-{:02}", self.month, self.day)
    }
}

/// How dates are divided into periods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cycle {
    pub reset: Reset,
    pub year_start: YearStart,
}

impl From<Reset> for Cycle {
    fn from(reset: Reset) -> Self {
        Self { reset, year_start: YearStart::JANUARY }
    }
}

impl Cycle {
    pub fn period_of(self, date: NaiveDate) -> Day {
        let start = self.year_start;
        match self.reset {
            Reset::Never => 0,
            Reset::Year => to_epoch_day(start.quarter_start(date, 0)),
            Reset::Quarter => to_epoch_day(start.quarter_start(date, start.quarter_of(date))),
            Reset::Month => to_epoch_day(date) - date.day0() as Day,
            Reset::Week => to_epoch_day(date) - date.weekday().num_days_from_monday() as Day,
            Reset::Day => to_epoch_day(date),
        }
    }

    /// The first date of the next period.
    pub fn next_period_start(self, period: Day) -> Option<NaiveDate> {
        let (date, start) = (to_date(period), self.year_start);
        match self.reset {
            Reset::Never => None,
            Reset::Year => Some(start.quarter_start(date, 4)),
            Reset::Quarter => Some(start.quarter_start(date, start.quarter_of(date) + 1)),
            Reset::Month => Some(date + Months::new(1)),
            Reset::Week => Some(date + Days::new(7)),
            Reset::Day => Some(date + Days::new(1)),
        }
    }

    pub fn format_label(self, period: Day) -> String {
        let date = to_date(period);
        let year = match (self.year_start.fiscal_year_of(date), self.year_start) {
            (year, YearStart::JANUARY) => year.to_string(),
            (year, _) => format!("{year}/{}", year + 1),
        };
        match self.reset {
            Reset::Never => "all".into(),
            Reset::Year => year,
            Reset::Quarter => format!("{year}-Q{}", self.year_start.quarter_of(date) + 1),
            Reset::Month => format!("{}-{:02}", date.year(), date.month()),
            Reset::Week => format!("{:?}", date.iso_week()),
            Reset::Day => date.to_string(),
        }
    }
}

/// Converts instants to business dates and periods.
#[derive(Clone, Copy, Debug)]
pub struct Calendar {
    pub zone: Zone,
    pub day_start_minutes: u16,
    pub cycle: Cycle,
}

/// An instant as a business date and a local time.
#[derive(Clone, Copy)]
pub struct BusinessTime {
    pub date: NaiveDate,
    pub time: NaiveTime,
    pub year_start: YearStart,
}

impl Calendar {
    /// With days that start at midnight.
    pub fn with_midnight_start(zone: Zone, cycle: impl Into<Cycle>) -> Self {
        Self { zone, day_start_minutes: 0, cycle: cycle.into() }
    }

    pub fn business_time_at(&self, unix_ms: i64) -> BusinessTime {
        let local = self.zone.to_local_time(unix_ms).naive_local();
        let date = (local - self.day_start()).date();
        BusinessTime { date, time: local.time(), year_start: self.cycle.year_start }
    }

    pub fn period_at(&self, unix_ms: i64) -> Day {
        self.cycle.period_of(self.business_time_at(unix_ms).date)
    }

    /// The end of `period` in Unix milliseconds, or `None` if it never ends.
    pub fn period_end_ms(&self, period: Day) -> Option<i64> {
        let local =
            self.cycle.next_period_start(period)?.and_time(NaiveTime::MIN) + self.day_start();
        Some(self.zone.to_unix_ms(local.and_utc().timestamp_millis()))
    }

    fn day_start(&self) -> TimeDelta {
        TimeDelta::minutes(self.day_start_minutes.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_instant(text: &str) -> i64 {
        crate::time::instant::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_business_day_runs_from_its_start_to_the_next() {
        let calendar = Calendar {
            zone: Zone::parse(b"Asia/Shanghai").unwrap(),
            day_start_minutes: 240,
            cycle: Reset::Month.into(),
        };
        let january = calendar.period_at(parse_instant("2027-02-01T03:59:59+08:00"));
        assert_eq!(calendar.cycle.format_label(january), "2027-01");
        assert_eq!(
            calendar.period_end_ms(january),
            Some(parse_instant("2027-02-01T04:00:00+08:00"))
        );
        assert_eq!(
            calendar
                .cycle
                .format_label(calendar.period_at(parse_instant("2027-02-01T04:00:00+08:00"))),
            "2027-02"
        );
    }

    #[test]
    fn a_day_ends_even_where_midnight_is_skipped() {
        let calendar =
            Calendar::with_midnight_start(Zone::parse(b"America/Havana").unwrap(), Reset::Day);
        let previous_day = calendar.period_at(parse_instant("2027-03-13T12:00:00-05:00"));
        assert_eq!(
            calendar.period_end_ms(previous_day),
            Some(parse_instant("2027-03-14T01:00:00-04:00"))
        );
    }

    #[test]
    fn periods_cover_every_day_once() {
        let starts = ["01-01", "04-06", "03-01", "11-30", "12-31", "02-28"];
        for year_start in starts.map(|text| YearStart::parse(text.as_bytes()).unwrap()) {
            for (_, reset) in &Reset::NAMES[1..] {
                let cycle = Cycle { reset: *reset, year_start };
                let mut period = cycle.period_of(to_date(20_000));
                while period < 22_000 {
                    let next = to_epoch_day(cycle.next_period_start(period).unwrap());
                    assert!(
                        (1..=reset.max_day_count() as Day).contains(&(next - period)),
                        "{cycle:?}"
                    );
                    assert!((period..next).all(|day| cycle.period_of(to_date(day)) == period));
                    period = next;
                }
            }
        }
    }

    #[test]
    fn a_date_starts_with_its_year() {
        for text in ["2026-01-05", "2026/1/5", "2026.01.05", "20260105", " 2026-01-05 "] {
            assert_eq!(parse_date(text.as_bytes()).unwrap().to_string(), "2026-01-05");
        }
        for text in ["", "05-01-2026", "26-01-05", "2026-02-29", "2026-01", "2026-01-05T10:00"] {
            assert!(parse_date(text.as_bytes()).is_err(), "{text}");
        }
    }
}
