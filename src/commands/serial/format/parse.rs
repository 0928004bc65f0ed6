//! Parses a format. Parsing continues after a correctable error, so that the message can suggest
//! the whole corrected format.

use super::check_digit::CheckDigit;
use super::field::{Field, Style, YEAR_OFFSETS};
use super::foreign;
use super::segments::{Format, Segment};
use crate::invalid;
use crate::request::args::{MAX_PATTERN_BYTES, parse_digits};
use crate::request::{Arg, Quoted, Result};
use crate::time::calendar::{Cycle, Reset, YearStart};

const PLACEHOLDER_HELP: &str = "use {key}, {n} once, {luhn} or {mod97} after it, and in braces a date of yyyy yy yyyy+543 yyyy-1911 FY fy FY+1 fy+1 Q MM MMM MMM:upper ww DDD dd HH mm ss SSS";

impl Format {
    pub fn parse(arg: Arg) -> Result<Self> {
        let text = arg.limit_length(MAX_PATTERN_BYTES).and(arg.to_plain_bytes())?;
        match Parser::parse(text).map_err(|reason| arg.to_error(reason))? {
            Parser { format, error: None } => Ok(format),
            Parser { format, error: Some(error) } => {
                Err(arg.to_error(format_args!("{error}: {}", format.build_advice())))
            }
        }
    }

    /// Returns the cycle of `requested_reset`, or else of the finest date field. Rejects one in
    /// which serials would repeat by accident.
    pub fn resolve_cycle(
        &self,
        requested_reset: Option<Reset>,
        year_start: YearStart,
    ) -> Result<Cycle> {
        if let (None, Some(reset)) = (requested_reset, self.get_required_reset()) {
            return Err(invalid!(
                "FORMAT does not show the year, so serials would repeat: give RESET {} if that is meant, or {}",
                reset.name(),
                self.add_missing_fields(Field::Year).build_advice()
            ));
        }
        let Some(finest) = self.get_finest_period() else {
            return Ok(Cycle { reset: requested_reset.unwrap_or(Reset::Never), year_start });
        };
        let reset = requested_reset.unwrap_or(finest);
        if self.distinguishes_periods(Cycle { reset, year_start }) {
            return Ok(Cycle { reset, year_start });
        }
        if reset.max_day_count() < finest.max_day_count()
            && self.distinguishes_periods(Cycle { reset: finest, year_start })
        {
            return Err(invalid!(
                "RESET {} is finer than FORMAT, which shows only the {}, so serials would repeat: show more of the date, or use RESET {}",
                reset.name(),
                finest.name().to_lowercase(),
                finest.name()
            ));
        }
        let needed = match reset {
            Reset::Never | Reset::Year => "{FY}",
            Reset::Quarter => "{FY} and {Q}",
            Reset::Month => "{yyyy} and {MM}",
            Reset::Week => "{yyyy} and {ww}",
            Reset::Day => "{yyyyMMdd}",
        };
        Err(invalid!(
            "with RESET {} and YEARSTART {year_start}, FORMAT shows the same date in two periods, so serials would repeat: show {needed}",
            reset.name()
        ))
    }

    /// Returns the `RESET` that a format with a date or time but no year must be given explicitly.
    fn get_required_reset(&self) -> Option<Reset> {
        (!self.iter_fields().min()?.is_year())
            .then(|| self.get_finest_period().unwrap_or(Reset::Day))
    }

    /// Suggests this format's pattern, if it is valid and can be printed in an error message.
    fn build_advice(&self) -> String {
        let is_accepted = |pattern: &String| {
            pattern.len() <= MAX_PATTERN_BYTES
                && !pattern.contains(char::is_control)
                && Parser::parse(pattern.as_bytes()).is_ok_and(|Parser { format, error }| {
                    error.is_none()
                        && format
                            .resolve_cycle(format.get_required_reset(), YearStart::JANUARY)
                            .is_ok()
                })
        };
        match (
            String::from_utf8(self.to_pattern()).ok().filter(is_accepted),
            self.get_required_reset(),
        ) {
            (None, _) => PLACEHOLDER_HELP.into(),
            (Some(pattern), None) => format!("write {pattern}"),
            (Some(pattern), Some(reset)) => {
                format!("give SERIAL.NEXT RESET {}, and write {pattern}", reset.name())
            }
        }
    }
}

struct Parser {
    /// The format with every error corrected.
    format: Format,
    /// The first error.
    error: Option<String>,
}

impl Parser {
    /// Returns `Err` for an error that has no certain correction.
    fn parse(text: &[u8]) -> std::result::Result<Self, String> {
        let mut parser = Self { format: Format(Vec::new()), error: None };
        let mut position = 0;
        while position < text.len() {
            let is_inside_word = text[..position].last().is_some_and(u8::is_ascii_alphabetic);
            position += parser.add_next(&text[position..], is_inside_word)?;
        }
        match parser.format.0.iter().filter(|segment| **segment == Segment::Number).count() {
            1 => {}
            0 if parser.error.is_some() => parser.format.0.push(Segment::Number),
            _ => return Err("must have {n} exactly once, where the number goes".into()),
        }
        let mut before_number =
            parser.format.0.iter().take_while(|segment| **segment != Segment::Number);
        if before_number.any(|segment| matches!(segment, Segment::CheckDigit(_))) {
            return Err("has a check digit before {n}, where it would not cover the number: move it to the end".into());
        }
        if parser.format.has_field(Field::Week) {
            for segment in &mut parser.format.0 {
                if let Segment::Field(field @ Field::Year, _) = segment {
                    *field = Field::WeekYear;
                }
            }
        }
        let complete = parser
            .format
            .add_missing_fields(parser.format.iter_fields().min().unwrap_or(Field::Year));
        if complete != parser.format {
            parser.record_error(|| "has a hole in its date, so serials would repeat".into());
        }
        Ok(Self { format: complete, ..parser })
    }

    fn record_error(&mut self, error: impl FnOnce() -> String) {
        self.error.get_or_insert_with(error);
    }

    /// Returns how many bytes it has read.
    fn add_next(
        &mut self,
        rest: &[u8],
        is_inside_word: bool,
    ) -> std::result::Result<usize, String> {
        if let Some((length, replacement)) = foreign::match_placeholder(rest, is_inside_word) {
            let error = format!("has {}, which is not a placeholder here", Quoted(&rest[..length]));
            self.record_error(|| error.clone());
            return self
                .add_placeholder(replacement)
                .map(|()| length)
                .ok_or(format!("{error}: {PLACEHOLDER_HELP}"));
        }
        match rest {
            [b'{', b'{', ..] | [b'}', b'}', ..] => {
                self.format.add_text(&rest[..1]);
                Ok(2)
            }
            [b'{', rest @ ..] => {
                let end = rest
                    .iter()
                    .position(|byte| b"{}".contains(byte))
                    .filter(|end| rest[*end] == b'}');
                let inside = &rest[..end
                    .ok_or("has a { that is not closed: close it, or double it to show a brace")?];
                self.add_placeholder(inside).map(|()| inside.len() + 2).ok_or_else(|| {
                    let hint = match (1..inside.len())
                        .any(|index| starts_with_arithmetic(&inside[index..]))
                    {
                        true => {
                            ", which cannot be computed (put literal digits outside the braces)"
                        }
                        false => "",
                    };
                    format!(
                        "has an unknown placeholder {}{hint}: {PLACEHOLDER_HELP}",
                        Quoted(inside)
                    )
                })
            }
            [b'}', ..] => {
                Err("has a } that was not opened: open it, or double it to show a brace".into())
            }
            _ => {
                self.format.add_text(&rest[..1]);
                Ok(1)
            }
        }
    }

    /// Returns `None` if no supported placeholder is equivalent to `inside`.
    fn add_placeholder(&mut self, inside: &[u8]) -> Option<()> {
        if inside.eq_ignore_ascii_case(b"key") {
            self.format.0.push(Segment::Key);
        } else if inside.eq_ignore_ascii_case(b"n") {
            self.format.0.push(Segment::Number);
        } else if let Some(algorithm) = (CheckDigit::ALL.into_iter())
            .find(|algorithm| inside.eq_ignore_ascii_case(algorithm.get_name().as_bytes()))
        {
            self.format.0.push(Segment::CheckDigit(algorithm));
        } else if foreign::is_padded_number(inside) {
            self.record_error(|| {
                "has a number that is not {n}, whose digits are set by the width".into()
            });
            self.format.0.push(Segment::Number);
        } else if let Some(equivalent) = foreign::translate_name(inside) {
            self.record_error(|| format!("has an unknown placeholder {}", Quoted(inside)));
            self.add_placeholder(equivalent)?;
        } else if let Some(date) =
            [&b"0:"[..], b"date:"].iter().find_map(|label| inside.strip_prefix(*label))
        {
            self.record_error(|| "has a label before its date".into());
            self.add_date(date)?;
        } else {
            self.add_date(inside)?;
        }
        Some(())
    }

    fn add_date(&mut self, mut rest: &[u8]) -> Option<()> {
        rest.iter().find(|byte| byte.is_ascii_alphabetic())?;
        while let Some(run) = rest.chunk_by(|left, right| left == right).next() {
            let mut length = run.len();
            if run[0] == b'%' {
                let (code, replacement) = foreign::match_placeholder(rest, false)
                    .filter(|(_, replacement)| !replacement.contains(&b'%'))?;
                self.record_error(|| "uses strftime codes".into());
                self.add_placeholder(replacement)?;
                length = code;
            } else if rest.starts_with(b"Www") {
                self.record_error(|| "has a letter inside its date".into());
                self.format.add_text(run);
            } else if run[0].is_ascii_alphabetic() {
                let (field, is_short);
                (field, is_short, length) = match run[0].to_ascii_lowercase() {
                    b'f' => parse_fiscal_year(rest)?,
                    _ => {
                        let field = self.infer_field(run)?;
                        let is_short = field == Field::Year && (run.len() == 2 || run == b"y");
                        (field, is_short, run.len())
                    }
                };
                if rest[..length] != *field.get_pattern(is_short).as_bytes() {
                    self.record_error(|| {
                        "is misspelled (yyyy year, MM month, dd day, HH hour, mm minute, ss second)"
                            .into()
                    });
                }
                let (style, suffix_length) = parse_style(field, is_short, &rest[length..])?;
                length += suffix_length;
                // It would be printed as text.
                (!starts_with_arithmetic(&rest[length..])).then_some(())?;
                self.format.0.push(Segment::Field(field, style));
            } else {
                self.format.add_text(run);
            }
            rest = &rest[length..];
        }
        Some(())
    }

    /// In either case, `M` after an hour is the minute. Three letters in a different case are not
    /// corrected: they have other meanings in other tools.
    fn infer_field(&self, run: &[u8]) -> Option<Field> {
        let last = self.format.iter_fields().next_back();
        let follows_date = last == Some(Field::Day)
            && self.format.iter_fields().any(|field| field == Field::Month);
        match run[0].to_ascii_lowercase() {
            b'y' => Some(Field::Year),
            _ if run.len() > 2 => [Field::DayOfYear, Field::MonthName, Field::Millisecond]
                .into_iter()
                .find(|field| field.get_pattern(false).as_bytes() == run),
            b'q' => Some(Field::Quarter),
            b'w' => Some(Field::Week),
            b'd' => Some(Field::Day),
            b'h' => Some(Field::Hour),
            b's' => Some(Field::Second),
            b'm' if last == Some(Field::Hour) || (run[0] == b'm' && follows_date) => {
                Some(Field::Minute)
            }
            b'm' => Some(Field::Month),
            _ => None,
        }
    }
}

/// Whether `text` starts with an operator and a number, such as `+1` or ` - 1911`.
fn starts_with_arithmetic(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start(), [b'+' | b'-' | b'*' | b'/' | b'%' | b'^', operand @ ..]
        if operand.trim_ascii_start().first().is_some_and(u8::is_ascii_digit))
}

/// Returns the style of a field that `suffix` follows, and how many bytes of `suffix` that takes.
fn parse_style(field: Field, is_short: bool, suffix: &[u8]) -> Option<(Style, usize)> {
    const UPPER: &[u8] = b":upper";
    match (field, suffix) {
        (Field::MonthName, _)
            if suffix.get(..UPPER.len()).is_some_and(|word| word.eq_ignore_ascii_case(UPPER)) =>
        {
            Some((Style::Uppercase, UPPER.len()))
        }
        (Field::Year, [sign @ (b'+' | b'-'), b'1'..=b'9', ..]) => {
            let length = 1 + suffix[1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let magnitude = i16::try_from(parse_digits(&suffix[1..length])?).ok()?;
            let year_offset = if *sign == b'+' { magnitude } else { -magnitude };
            YEAR_OFFSETS
                .contains(&year_offset)
                .then_some((Style::Plain { is_short, year_offset }, length))
        }
        _ => Some((Style::Plain { is_short, year_offset: 0 }, 0)),
    }
}

/// Returns the field that `text` starts with, whether it is short, and the length of its pattern.
fn parse_fiscal_year(text: &[u8]) -> Option<(Field, bool, usize)> {
    let (letters, rest) = text.split_at_checked(2)?;
    letters.eq_ignore_ascii_case(b"fy").then_some(())?;
    let is_short = letters[0] == b'f';
    match rest {
        [b'+', b'1', rest @ ..] if !rest.first().is_some_and(u8::is_ascii_digit) => {
            Some((Field::NextFiscalYear, is_short, 4))
        }
        // Any other sum would be printed as text.
        [b'+', ..] | [b' ', b'+', ..] | [b'y' | b'Y', ..] => None,
        _ => Some((Field::FiscalYear, is_short, 2)),
    }
}
