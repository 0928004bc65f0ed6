//! Cron expressions, as Unix cron, Spring and Quartz read them. Times are in seconds since 1970,
//! on the wall clock unless they are called `unix`.

use std::ops::Range;

use chrono::{Datelike, NaiveDate, Weekday};

use crate::time::cron_field::{Dialect, FROM_LAST, Field, LAST, NEAREST_WEEKDAY, NTH};
use crate::time::zone::{OffsetInterval, Zone};

const SECONDS_PER_DAY: i64 = 86_400;
const MAX_SECONDS_PER_YEAR: i64 = 366 * SECONDS_PER_DAY;
/// Within this time, every date falls on every day of the week.
const CALENDAR_CYCLE_SECONDS: i64 = 41 * MAX_SECONDS_PER_YEAR;
/// A schedule with at least this many ticks a day keeps its interval across an offset transition.
/// One with fewer keeps its local times.
const MIN_INTERVAL_TICKS_PER_DAY: u32 = 12;

/// Each set has a bit for each number that its [`Field`] gave.
pub struct Expression {
    seconds: u128,
    minutes: u128,
    hours: u128,
    days: u128,
    months: u128,
    weekdays: u128,
    /// In order.
    years: Option<Vec<u32>>,
    needs_both_day_fields: bool,
}

impl Expression {
    /// Five fields as Unix cron reads them, or six as Spring does.
    pub fn parse_cron(text: &[u8]) -> Result<Self, String> {
        let expression = match normalize_text(text)?.split_whitespace().collect::<Vec<_>>()[..] {
            ["@YEARLY" | "@ANNUALLY"] => Self::parse_cron(b"0 0 1 1 *"),
            ["@MONTHLY"] => Self::parse_cron(b"0 0 1 * *"),
            ["@WEEKLY"] => Self::parse_cron(b"0 0 * * 0"),
            ["@DAILY" | "@MIDNIGHT"] => Self::parse_cron(b"0 0 * * *"),
            ["@HOURLY"] => Self::parse_cron(b"0 * * * *"),
            [minute, hour, day, month, weekday] => {
                Self::parse_fields(&["0", minute, hour, day, month, weekday], Dialect::Unix)
            }
            ref fields @ [_, _, _, _, _, _] => Self::parse_fields(fields, Dialect::Spring),
            [_, _, _, _, _, _, _] => Err("has a seventh field, the year, which only QUARTZ reads".into()),
            _ => Err("is not a cron expression: write five fields, or six with seconds first, as one argument".into()),
        };
        expression.map_err(|reason| match Self::parse_quartz(text) {
            Ok(_) => {
                format!(
                    "{reason}. If it comes from Quartz or xxl-job, write QUARTZ in place of CRON"
                )
            }
            Err(_) => reason,
        })
    }

    pub fn parse_quartz(text: &[u8]) -> Result<Self, String> {
        match normalize_text(text)?.split_whitespace().collect::<Vec<_>>()[..] {
            ref fields @ ([_, _, _, day, _, weekday] | [_, _, _, day, _, weekday, _]) => {
                match (day == "?") == (weekday == "?") {
                    true => Err("needs ? in exactly one of its day-of-month and day-of-week fields".into()),
                    false => Self::parse_fields(fields, Dialect::Quartz),
                }
            }
            _ => Err("is not a Quartz expression: write six fields with seconds first, or seven with the year last, as one argument".into()),
        }
    }

    fn parse_fields(fields: &[&str], dialect: Dialect) -> Result<Self, String> {
        let text = |field: Field| fields[field as usize];
        let set = |field: Field| {
            let numbers = field.parse(text(field), dialect)?;
            Ok::<_, String>(numbers.into_iter().fold(0, |set, number| set | 1 << number))
        };
        let mut expression = Self {
            seconds: set(Field::Second)?,
            minutes: set(Field::Minute)?,
            hours: set(Field::Hour)?,
            days: set(Field::Day)?,
            months: set(Field::Month)?,
            weekdays: set(Field::Weekday)?,
            years: None,
            needs_both_day_fields: dialect != Dialect::Unix
                || [Field::Day, Field::Weekday]
                    .iter()
                    .any(|day| text(*day).starts_with(['*', '?'])),
        };
        if expression.matching_times(0..CALENDAR_CYCLE_SECONDS).next().is_none() {
            return Err("never matches a date".into());
        }
        if let Some(years) = fields.get(Field::Year as usize).filter(|years| **years != "*") {
            expression.years.insert(Field::Year.parse(years, dialect)?).sort();
        }
        Ok(expression)
    }

    /// The latest tick at or before `unix_ms`, and the one after it, in Unix milliseconds.
    pub fn ticks_around(&self, zone: Zone, unix_ms: i64) -> [Option<i64>; 2] {
        let unix_next = unix_ms.div_euclid(1000) + 1;
        let search_range = match self.years.as_deref() {
            Some(years) => {
                let start_of = |year: u32| {
                    i64::from(year - 1970) * (365 * SECONDS_PER_DAY + SECONDS_PER_DAY / 4)
                };
                start_of(years[0]) - MAX_SECONDS_PER_YEAR
                    ..start_of(years[years.len() - 1]) + 2 * MAX_SECONDS_PER_YEAR
            }
            None => unix_next - CALENDAR_CYCLE_SECONDS..unix_next + CALENDAR_CYCLE_SECONDS,
        };
        let (past, future) = (
            search_range.start..unix_next.min(search_range.end),
            unix_next.max(search_range.start)..search_range.end,
        );
        let latest = zone
            .intervals_back_from(past.end - 1)
            .take_while(|interval| interval.unix.end > past.start)
            .find_map(|interval| self.ticks_in_interval(zone, interval, &past).next_back());
        let next = zone
            .intervals_from(future.start)
            .take_while(|interval| interval.unix.start < future.end)
            .find_map(|interval| self.ticks_in_interval(zone, interval, &future).next());
        [latest, next].map(|tick| tick.map(|unix| unix * 1000))
    }

    /// The ticks that are both in `interval` and in `unix`.
    fn ticks_in_interval(
        &self,
        zone: Zone,
        interval: OffsetInterval,
        unix: &Range<i64>,
    ) -> impl DoubleEndedIterator<Item = i64> {
        let OffsetInterval { unix: Range { start: transition, end }, offset } = interval;
        let ticks_per_day = [self.hours, self.minutes, self.seconds].map(u128::count_ones);
        // Local times continue from the local time just before the transition. So a repeated time
        // has one tick, and a skipped time has its tick at the transition.
        let first = match ticks_per_day.iter().product::<u32>() {
            MIN_INTERVAL_TICKS_PER_DAY.. => transition + offset,
            _ => transition + zone.interval_at(transition - 1).offset,
        };
        let first = if unix.start > transition { first.max(unix.start + offset) } else { first };
        self.matching_times(first..end.min(unix.end) + offset)
            .map(move |wall| (wall - offset).max(transition))
    }

    fn matching_times(
        &self,
        Range { start, end }: Range<i64>,
    ) -> impl DoubleEndedIterator<Item = i64> {
        let expand_field = move |set: u128, unit: i64| {
            move |whole: i64| {
                let times =
                    (0..60).filter(move |n| set >> n & 1 == 1).map(move |n| whole + n * unit);
                times.filter(move |time| start < time + unit && *time < end)
            }
        };
        (start.div_euclid(SECONDS_PER_DAY)..=end.div_euclid(SECONDS_PER_DAY))
            .filter(|day| {
                NaiveDate::from_epoch_days(*day as i32).is_some_and(|date| self.matches_date(date))
            })
            .map(|day| day * SECONDS_PER_DAY)
            .flat_map(expand_field(self.hours, 3600))
            .flat_map(expand_field(self.minutes, 60))
            .flat_map(expand_field(self.seconds, 1))
    }

    fn matches_date(&self, date: NaiveDate) -> bool {
        let has_bit = |set: u128, number: u32| set >> number & 1 == 1;
        let lacks_year = |years: &Vec<u32>| years.binary_search(&(date.year() as u32)).is_err();
        if !has_bit(self.months, date.month()) || self.years.as_ref().is_some_and(lacks_year) {
            return false;
        }
        let (day, last) = (date.day(), u32::from(date.num_days_in_month()));
        let matches_day = |set, day| {
            (1..=last).contains(&day) && (has_bit(set, day) || has_bit(set, FROM_LAST + last - day))
        };
        // The nearest weekday is never in another month.
        let near = |day| matches_day(self.days >> NEAREST_WEEKDAY, day);
        let by_day = matches_day(self.days, day)
            || match date.weekday() {
                Weekday::Sat | Weekday::Sun => false,
                Weekday::Mon => near(day) || near(day - 1) || (day == 3 && near(1)),
                Weekday::Fri => near(day) || near(day + 1) || (day + 2 == last && near(last)),
                _ => near(day),
            };
        let matches_weekday =
            |modifier| has_bit(self.weekdays, date.weekday().num_days_from_sunday() + modifier);
        let by_weekday = matches_weekday(0)
            || matches_weekday(NTH * day.div_ceil(7))
            || (day + 7 > last && matches_weekday(LAST));
        if self.needs_both_day_fields { by_day && by_weekday } else { by_day || by_weekday }
    }
}

fn normalize_text(text: &[u8]) -> Result<String, String> {
    match text.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
        true => Ok(String::from_utf8_lossy(text).to_ascii_uppercase()),
        false => Err("is not a cron expression: it has characters outside printable ASCII".into()),
    }
}
