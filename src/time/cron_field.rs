//! One field of a cron expression, read as the numbers that it names.

use crate::time::duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Unix,
    Spring,
    Quartz,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    /// Gives 0 for Sunday in every dialect.
    Weekday,
    Year,
}

/// A day of the month: `L-n` is this plus `n`.
pub const FROM_LAST: u32 = 32;
/// A day of the month: `W` adds this.
pub const NEAREST_WEEKDAY: u32 = 64;
/// A day of the week: `#n` adds `n` times this.
pub const NTH: u32 = 7;
/// A day of the week: `L` adds this.
pub const LAST: u32 = 6 * NTH;

const MONTHS: [&str; 12] =
    ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

type Numbers = Result<Vec<u32>, String>;

impl Field {
    /// `text` is in upper case.
    pub fn parse(self, text: &str, dialect: Dialect) -> Numbers {
        let is_quartz_list = dialect == Dialect::Quartz && text.contains(',');
        let parse_item = |item| match self {
            Self::Day | Self::Weekday if text == "?" => self.parse("*", dialect),
            Self::Day => self.parse_day(item, dialect),
            Self::Weekday if is_quartz_list && text.contains(['#', 'L']) => {
                Err("Quartz reads # and L only outside a list".into())
            }
            Self::Weekday => self.parse_weekday(item, dialect),
            _ => self.parse_range(item, dialect),
        };
        let name = ["second", "minute", "hour", "day-of-month", "month", "day-of-week", "year"];
        let items: Result<Vec<_>, _> = text.split(',').map(parse_item).collect();
        items
            .map(|items| items.concat())
            .map_err(|reason| format!("has {text} in its {} field: {reason}", name[self as usize]))
    }

    fn parse_day(self, item: &str, dialect: Dialect) -> Numbers {
        let (day, nearest) = item.strip_suffix('W').map_or((item, 0), |day| (day, NEAREST_WEEKDAY));
        let day = match day.strip_prefix("L-") {
            Some(days) => FROM_LAST + parse_number(days, 0, 30)?,
            None if day == "L" => FROM_LAST,
            None if nearest > 0 => self.parse_value(day, dialect)?,
            None => return self.parse_range(item, dialect),
        };
        Ok(vec![day + nearest])
    }

    fn parse_weekday(self, item: &str, dialect: Dialect) -> Numbers {
        let (days, modifier) = match (item.split_once('#'), item.strip_suffix('L')) {
            (Some((day, nth)), _) => {
                (vec![self.parse_value(day, dialect)?], NTH * parse_number(nth, 1, 5)?)
            }
            (_, Some("")) if dialect == Dialect::Quartz => (vec![7], 0),
            (_, Some(day)) => (vec![self.parse_value(day, dialect)?], LAST),
            _ => (self.parse_range(item, dialect)?, 0),
        };
        let (sunday, _) = self.bounds(dialect);
        Ok(days.into_iter().map(|day| (day - sunday) % 7 + modifier).collect())
    }

    /// `*`, `a` or `a-b`, perhaps with `/step`.
    fn parse_range(self, item: &str, dialect: Dialect) -> Numbers {
        let (min, max) = self.bounds(dialect);
        let (span, step) = item.split_once('/').map_or((item, None), |(a, b)| (a, Some(b)));
        let is_cron_weekday = self == Self::Weekday && dialect != Dialect::Quartz;
        let (first, last) = match span.split_once('-') {
            Some((first, last)) => {
                (self.parse_value(first, dialect)?, self.parse_value(last, dialect)?)
            }
            None if span == "*" || (span.is_empty() && step.is_some()) => {
                // Spring counts from Monday, and Unix cron from Sunday.
                (min + u32::from(is_cron_weekday && dialect == Dialect::Spring), max)
            }
            None => {
                self.parse_value(span, dialect).map(|first| (first, step.map_or(first, |_| max)))?
            }
        };
        let cycle = if is_cron_weekday { 7 } else { max - min + 1 };
        let (first, last) = match (first, last) {
            _ if first <= last => (first, last),
            // Sunday is both 0 and 7.
            (7, _) if is_cron_weekday => (0, last),
            (_, 0) if is_cron_weekday => (first, 7),
            _ if dialect == Dialect::Quartz && self != Self::Year => (first, last + cycle),
            _ if self == Self::Year => return Err("the range runs backwards".into()),
            _ => return Err("the range runs backwards, which only QUARTZ reads".into()),
        };
        let step = step.map_or(Ok(1), |step| self.parse_step(step, cycle))?;
        let has_step = step > 1 || (span != item && !span.contains('-'));
        if dialect == Dialect::Quartz && has_step && span.starts_with(char::is_alphabetic) {
            let last = if last > max { last - cycle } else { last };
            return Err(format!(
                "Quartz ignores a step after a name: write {span} for no step, or {first}-{last}/{step} for the step"
            ));
        }
        let wrapped = |value| if value > max { value - cycle } else { value };
        Ok((first..=last).step_by(step as usize).map(wrapped).collect())
    }

    fn parse_step(self, text: &str, cycle: u32) -> Result<u32, String> {
        parse_number(text, 1, cycle).map_err(|reason| {
            let unit = ["s", "m", "h", "d", "mo", "d", "y"][self as usize];
            match parse_number(text, cycle, u32::MAX).map(|step| format!("{step}{unit}")) {
                Ok(every) if duration::parse(every.as_bytes()).is_ok() => {
                    format!("a step starts again after {cycle} values, so for this interval write EVERY {every}")
                }
                _ => format!("the step {reason}"),
            }
        })
    }

    fn parse_value(self, text: &str, dialect: Dialect) -> Result<u32, String> {
        let (min, max) = self.bounds(dialect);
        let names: &[&str] = match self {
            Self::Month => &MONTHS,
            Self::Weekday if dialect == Dialect::Spring && text == "SUN" => return Ok(7),
            Self::Weekday => &WEEKDAYS,
            _ => &[],
        };
        let named = names.iter().position(|name| *name == text);
        named.map_or_else(|| parse_number(text, min, max), |index| Ok(min + index as u32))
    }

    fn bounds(self, dialect: Dialect) -> (u32, u32) {
        match self {
            Self::Second | Self::Minute => (0, 59),
            Self::Hour => (0, 23),
            Self::Day => (1, 31),
            Self::Month => (1, 12),
            Self::Weekday => (u32::from(dialect == Dialect::Quartz), 7),
            Self::Year => (1970, 2199),
        }
    }
}

fn parse_number(text: &str, min: u32, max: u32) -> Result<u32, String> {
    let number = text.parse().ok().filter(|number| (min..=max).contains(number));
    number.ok_or_else(|| format!("'{text}' is not from {min} to {max}"))
}
