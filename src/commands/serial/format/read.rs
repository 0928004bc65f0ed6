//! Parses a whole serial into its date and number.

use chrono::{Datelike, NaiveDate, NaiveTime};

use super::field::{Field, MONTH_NAMES};
use super::segments::{Format, Segment};
use crate::request::args::parse_digits;
use crate::time::calendar::{BusinessTime, YearStart};

/// A date with no year recurs within this many days, 29 February in a given week included.
const MAX_RECURRENCE_DAYS: usize = 40 * 366;
/// A fiscal year or an ISO week-year lies within this many days of the preceding 25 December.
const YEAR_SEARCH_DAYS: usize = 7 + 2 * 366;

#[derive(Debug, PartialEq, Eq)]
pub struct ParsedSerial {
    /// A date that the format shows in this way. `None` if it shows no date.
    pub date: Option<NaiveDate>,
    pub number: u64,
    pub has_wrong_check_digit: bool,
}

impl Format {
    /// `None` unless the serial matches. `today` completes a date that lacks its century or year.
    pub fn parse_serial(
        &self,
        key: &[u8],
        serial: &[u8],
        today: NaiveDate,
        year_start: YearStart,
    ) -> Option<ParsedSerial> {
        let number_length = serial.len().checked_sub(self.get_fixed_length(key))?;
        let (mut rest, mut number, mut field_values) = (serial, 0, Vec::new());
        let mut has_wrong_check_digit = false;
        for segment in &self.0 {
            let prefix = &serial[..serial.len() - rest.len()];
            let mut take = |length| rest.split_off(..length);
            match segment {
                Segment::Text(text) => take(text.len())?.eq_ignore_ascii_case(text).then_some(())?,
                Segment::Key => take(key.len())?.eq_ignore_ascii_case(key).then_some(())?,
                Segment::Number => number = parse_digits(take(number_length)?)?,
                Segment::CheckDigit(algorithm) => {
                    let (actual, mut expected) = (take(algorithm.get_width())?, [0; 2]);
                    parse_digits(actual)?;
                    algorithm.write(prefix, &mut expected);
                    has_wrong_check_digit |= !expected.starts_with(actual);
                }
                Segment::Field(Field::MonthName, style) => {
                    let name = take(Field::MonthName.get_width(*style))?;
                    let is_match = |month: &&str| month.as_bytes().eq_ignore_ascii_case(name);
                    let month = MONTH_NAMES.iter().position(is_match)? as u64 + 1;
                    field_values.push((Field::MonthName, *style, month));
                }
                Segment::Field(field, style) => field_values.push((
                    *field,
                    *style,
                    parse_digits(take(field.get_width(*style))?)?,
                )),
            }
        }
        field_values.sort_unstable();
        field_values.dedup();
        let value = |target_field| {
            field_values
                .iter()
                .find(|(field, ..)| *field == target_field)
                .map_or(0, |(.., value)| *value as u32)
        };
        let [hour, minute, second, millisecond] =
            [Field::Hour, Field::Minute, Field::Second, Field::Millisecond].map(value);
        let time = NaiveTime::from_hms_milli_opt(hour, minute, second, millisecond)?;
        let matches = |date: &NaiveDate| {
            let moment = BusinessTime { date: *date, time, year_start };
            field_values
                .iter()
                .all(|(field, style, value)| field.get_value(moment, *style) == *value)
        };
        let years = field_values.iter().filter(|(field, ..)| field.is_year());
        let date = match years.max_by_key(|(field, style, _)| field.get_width(*style)) {
            Some(&(field, style, year)) => {
                let year = year as i32
                    - style.get_year_offset()
                    - i32::from(field == Field::NextFiscalYear);
                let year = match field.get_width(style) {
                    2 => today.year() / 100 * 100 + year.rem_euclid(100),
                    _ => year,
                };
                let days = NaiveDate::from_ymd_opt(year - 1, 12, 25)?.iter_days();
                Some(days.take(YEAR_SEARCH_DAYS).filter(|date| date.year() >= 1970).find(matches)?)
            }
            // Tomorrow is tried before the past, so that a serial from a zone that is ahead is
            // detected as a future date.
            None if self.get_finest_period().is_some() => {
                let past = std::iter::successors(Some(today), NaiveDate::pred_opt)
                    .take(MAX_RECURRENCE_DAYS);
                Some([today, today.succ_opt()?].into_iter().chain(past).find(matches)?)
            }
            None => None,
        };
        Some(ParsedSerial { date, number, has_wrong_check_digit })
    }
}
