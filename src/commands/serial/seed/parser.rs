//! Parses the value of `SERIAL.SEED`, and rejects one that would repeat numbers or fill the key.

use chrono::{Datelike, Days, NaiveDate};

use super::list::{Seed, SeedTime};
use super::sql_value;
use crate::commands::serial::counter::kind::CounterKind;
use crate::commands::serial::counter::record::NUMBER_UPPER_BOUND;
use crate::commands::serial::format::{Format, ParsedSerial};
use crate::commands::serial::id::layout::{COUNT_BITS, is_recent_id};
use crate::request::args::parse_digits;
use crate::request::{Arg, Quoted, Result};
use crate::time::calendar::{Cycle, Reset, YearStart, to_epoch_day};
use crate::time::zone::Zone;

const PLAIN_NUMBER_ADVICE: &str =
    "seed the highest number of the present period with FORMAT {n}, or 0 if it has none";

/// The call's options, and what is known of its key.
pub struct SeedParser<'a> {
    pub key: &'a [u8],
    /// The option `FORMAT`.
    pub format: Option<&'a Format>,
    pub defined_format: Option<&'a Format>,
    pub margin: u64,
    /// Unix milliseconds.
    pub now: i64,
    pub zone: Zone,
    /// The option, or else the key's.
    pub year_start: Option<YearStart>,
    /// The option `DATE`.
    pub date: Option<NaiveDate>,
    pub reset: Option<Reset>,
    pub kind: Option<CounterKind>,
}

impl SeedParser<'_> {
    pub fn get_today(&self) -> NaiveDate {
        self.zone.to_local_time(self.now).date_naive()
    }

    fn get_cycle(&self, reset: Reset) -> Cycle {
        Cycle { reset, year_start: self.year_start.unwrap_or(YearStart::JANUARY) }
    }

    /// Whether a serial's date depends on `YEARSTART`.
    pub fn needs_year_start(&self) -> bool {
        self.format.is_some_and(|format| format.has_fiscal_date() && !format.has_only_fiscal_year())
    }

    /// Parses a whole serial, or else a plain number.
    pub fn parse(&self, value: Arg) -> Result<Seed> {
        let default = Format::default();
        let format = self.format.or(self.defined_format).unwrap_or(&default);
        let text = sql_value::normalize(value.to_plain_bytes()?);
        let (reference_date, year_start) =
            (self.date.unwrap_or(self.get_today()), self.get_cycle(Reset::Never).year_start);
        // The format itself may end in a space or in `.0`.
        let serial = [value.bytes, text]
            .into_iter()
            .find_map(|text| format.parse_serial(self.key, text, reference_date, year_start));
        // Digits that are too few for a serial, as `505` is for `{n}{luhn}`, are a plain number.
        let is_short_number = parse_digits(text).is_some()
            && matches!(self.kind, Some(CounterKind::Serial { width, .. }) if text.len() <= width.into());
        let serial = serial.filter(|serial| serial.date.is_some() || !is_short_number);
        let (date, number) = match (serial, parse_digits(text)) {
            (_, Some(0)) => (None, None),
            (Some(ParsedSerial { has_wrong_check_digit: true, .. }), _) => {
                return Err(value.to_error(
                    "has a wrong check digit: correct it, or for a plain number pass FORMAT {n}",
                ));
            }
            (Some(serial), _) => {
                self.check_serial(format, &serial, text)
                    .map_err(|reason| value.to_error(reason))?;
                // Whenever a fiscal year starts, the last day of that calendar year is in it.
                let is_year_start_unknown =
                    self.year_start.is_none() && format.has_only_fiscal_year();
                let last_day = |date: NaiveDate| NaiveDate::from_ymd_opt(date.year(), 12, 31);
                (
                    if is_year_start_unknown {
                        serial.date.and_then(last_day)
                    } else {
                        serial.date
                    },
                    Some(serial.number),
                )
            }
            (None, Some(number)) => {
                self.check_plain(number, text).map_err(|reason| value.to_error(reason))?;
                (None, Some(number))
            }
            (None, None) => {
                return Err(sql_value::create_error(
                    value,
                    "is neither a whole number nor a serial of this key: pass the FORMAT that SERIAL.NEXT uses",
                ));
            }
        };
        let date = self.date.or(date);
        let last_used = number.unwrap_or(0).saturating_add(self.margin);
        if date.is_none_or(|date| self.is_in_current_period(date)) {
            self.check_capacity(last_used).map_err(|reason| value.to_error(reason))?;
        }
        if last_used >= NUMBER_UPPER_BOUND {
            return Err(value.to_error("is, with MARGIN, over the limit of 2^63 - 1"));
        }
        Ok(Seed {
            time: date.map_or(SeedTime::At(self.now), |date| SeedTime::On(to_epoch_day(date))),
            floor: last_used + u64::from(number.is_some() || self.margin > 0),
        })
    }

    /// False while the key's `RESET` is unknown.
    fn is_in_current_period(&self, date: NaiveDate) -> bool {
        let cycle = self.reset.map(|reset| self.get_cycle(reset));
        cycle.is_some_and(|cycle| cycle.period_of(date) == cycle.period_of(self.get_today()))
    }

    fn check_serial(
        &self,
        format: &Format,
        serial: &ParsedSerial,
        text: &[u8],
    ) -> std::result::Result<(), String> {
        let (Some(date), Some(format_cycle)) = (serial.date, format.get_finest_period()) else {
            return Ok(());
        };
        let format_cycle = self.get_cycle(format_cycle);
        let (today, period) =
            (self.date.unwrap_or(self.get_today()), format_cycle.format_label(to_epoch_day(date)));
        let shows_today = format_cycle.period_of(date) == format_cycle.period_of(today);
        // Many short numbers start like a date by chance, and a long count is rare.
        let may_be_plain = match self.kind {
            Some(CounterKind::Serial { width, .. }) if shows_today => text.len() <= width.into(),
            _ if shows_today => false,
            _ if (today.year() - 1..=today.year()).contains(&date.year()) => text.len() <= 6,
            _ => text.len() <= 9,
        };
        if let Some(plain) = parse_digits(text).filter(|_| may_be_plain) {
            return Err(format!(
                "reads two ways, as number {} of {period} and as the plain number {plain}: {PLAIN_NUMBER_ADVICE}",
                serial.number
            ));
        }
        let may_be_its_fiscal_year = self.year_start.is_none()
            && format.has_only_fiscal_year()
            && date.year() + 1 == today.year();
        if self.date.is_some() && !shows_today && !may_be_its_fiscal_year {
            return Err(format!(
                "is dated {period}, and DATE is {today}: pass the serial's own date"
            ));
        }
        if date > today && !shows_today {
            return Err(format!(
                "is dated {period}, after today ({today} in zone {}): check the value and the server's clock, and pass the TZ that SERIAL.NEXT uses",
                self.zone
            ));
        }
        let is_period_maximum = format.sorts_by_number() && self.is_in_current_period(date);
        if !(shows_today || format.sorts_by_date(format_cycle.year_start) || is_period_maximum) {
            return Err(format!(
                "is dated {period}, and this FORMAT does not sort by date, so max() may have missed later serials: {PLAIN_NUMBER_ADVICE}"
            ));
        }
        Ok(())
    }

    /// With no `FORMAT` to say so, a long number is more likely an ID or a whole serial than a count.
    fn check_plain(&self, number: u64, text: &[u8]) -> std::result::Result<(), String> {
        if self.format.is_some() {
            return Ok(());
        }
        let today = format_compact_date(self.get_today());
        let starts_with = |length: usize| {
            text.len() >= length + 3 && text.starts_with(&today.as_bytes()[..length])
        };
        let is_recent = |date| {
            (self.get_today() - Days::new(366)..=self.get_today() + Days::new(1)).contains(&date)
        };
        let date = Format::default()
            .parse_serial(b"", text, self.get_today(), YearStart::JANUARY)
            .and_then(|serial| serial.date);
        let may_be_id = match self.reset {
            Some(reset) => reset == Reset::Day && number >> COUNT_BITS > 0,
            None => is_recent_id(number, self.now),
        };
        let ambiguity = match self.reset {
            Some(Reset::Year) if starts_with(4) => {
                "starts with the year: for a whole serial add FORMAT {yyyy}{n}"
            }
            Some(Reset::Month) if starts_with(6) => {
                "starts with the month: for a whole serial add FORMAT {yyyyMM}{n}"
            }
            _ if text.starts_with(today.as_bytes()) || date.is_some_and(is_recent) => {
                "starts with a date: for a whole serial add FORMAT {yyyyMMdd}{n}"
            }
            _ if may_be_id && self.kind.is_none() => "may be an ID: for an ID use ID.SEED",
            _ => return Ok(()),
        };
        Err(format!("{ambiguity}, and for a plain number add FORMAT {{n}}"))
    }

    fn check_capacity(&self, last_used: u64) -> std::result::Result<(), String> {
        match self.kind {
            Some(CounterKind::Serial { width, is_bounded: true })
                if last_used >= 10u64.pow(width.into()) =>
            {
                Err(format!(
                    "would skip to {last_used}, past this key's width of {width}: for a whole serial pass the FORMAT that SERIAL.NEXT uses; otherwise lower MARGIN, or first call SERIAL.NEXT with a larger width"
                ))
            }
            _ => Ok(()),
        }
    }
}

/// Rejects a key that ends in `today`, as hand-written counters do. Seeding it would leave the real
/// counter at 1.
pub fn reject_dated_key(key: Arg, today: NaiveDate) -> Result<()> {
    match key.bytes.strip_suffix(format_compact_date(today).as_bytes()) {
        Some(prefix) => Err(key.to_error(format_args!("ends in today's date: seed the prefix that SERIAL.NEXT uses, {}, or add FORMAT if this is it", Quoted(prefix)))),
        None => Ok(()),
    }
}

fn format_compact_date(date: NaiveDate) -> String {
    date.to_string().replace('-', "")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Noon on 2 January 2027.
    const NOW: i64 = 1_798_891_200_000;

    fn parse_seed(value: &str, format: Option<&str>, margin: u64) -> Option<(SeedTime, u64)> {
        let format = format.map(|text| Format::parse(Arg::new("", text.as_bytes())).unwrap());
        let (format, zone) = (format.as_ref(), Zone::UTC);
        let seed_parser = SeedParser {
            key: b"WT",
            format,
            defined_format: None,
            margin,
            now: NOW,
            zone,
            year_start: None,
            date: None,
            reset: None,
            kind: None,
        };
        seed_parser
            .parse(Arg::new("value", value.as_bytes()))
            .ok()
            .map(|seed| (seed.time, seed.floor))
    }

    #[test]
    fn a_seed_is_a_whole_serial_or_a_plain_number() {
        assert_eq!(parse_seed("WT202701010000500", None, 0), Some((SeedTime::On(20_819), 501)));
        assert_eq!(parse_seed("000500", None, 10), Some((SeedTime::At(NOW), 511)));
        assert_eq!(parse_seed("0", None, 0), Some((SeedTime::At(NOW), 0)));
        assert_eq!(
            parse_seed("9223372036854775807", None, 0),
            Some((SeedTime::At(NOW), NUMBER_UPPER_BOUND))
        );
        assert_eq!(parse_seed("7.0", Some("{n}.0"), 0), Some((SeedTime::At(NOW), 8)));
        assert_eq!(parse_seed("A7 ", Some("A{n} "), 0), Some((SeedTime::At(NOW), 8)));
    }

    #[test]
    fn a_seed_that_could_cause_duplicates_is_rejected() {
        for value in [
            "WT202701030000001",
            "202701020000500",
            "202612310000500",
            "20270102",
            "XJ202701020001",
            "-1",
            "",
            ".0",
            "9223372036854775808",
        ] {
            assert_eq!(parse_seed(value, None, 0), None, "{value}");
        }
    }

    #[test]
    fn a_plain_number_is_never_taken_for_a_serial_of_another_period() {
        for format in ["{yy}{n}", "{n}{yy}", "{yyyy}{n}", "{yyMM}{n}", "{MMyy}{n}", "{dd}{n}"] {
            for number in (1..1_000_000).step_by(997) {
                let time = parse_seed(&number.to_string(), Some(format), 0).map(|(time, _)| time);
                assert!(!matches!(time, Some(SeedTime::On(..20_819))), "{number} as {format}");
            }
        }
    }
}
