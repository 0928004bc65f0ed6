//! Reads arguments: keywords, numbers, durations, instants and names.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::error::{Error, Quoted, Result};
use crate::host::command_spec::{Param, ParamKind};
use crate::invalid;
use crate::time::calendar::YearStart;
use crate::time::clock::{Millis, WallTime};
use crate::time::zone::Zone;
use crate::time::{duration, instant};

pub const MAX_NAME_BYTES: usize = 512;
pub const MAX_PATTERN_BYTES: usize = 256;
pub const MAX_COUNT: u64 = 100_000;
const MIN_TOKEN_BYTES: usize = 16;
/// No number, instant or zone is longer, which bounds the work of refusing one.
const MAX_SCALAR_BYTES: usize = 64;
const JAVA_SERIALIZATION_MAGIC: &[u8] = b"\xac\xed\x00\x05";

/// One argument, with the name that error messages use for it.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a> {
    pub name: &'static str,
    pub bytes: &'a [u8],
    pub position: usize,
}

impl<'a> Arg<'a> {
    pub fn new(name: &'static str, bytes: &'a [u8]) -> Self {
        Self { name, bytes, position: 0 }
    }

    /// Builds an `ERR` with the argument's name, its value and `reason`.
    #[cold]
    pub fn to_error(self, reason: impl Display) -> Error {
        build_argument_error(self.name, self.bytes, &reason)
    }

    /// Returns the bytes, or an error if they are a serialized Java object, as Spring's default
    /// template sends.
    #[inline]
    pub fn to_plain_bytes(self) -> Result<&'a [u8]> {
        if self.bytes.starts_with(JAVA_SERIALIZATION_MAGIC) {
            Err(self.to_error(""))
        } else {
            Ok(self.bytes)
        }
    }

    #[inline]
    pub fn limit_length(self, limit: usize) -> Result<&'a [u8]> {
        if self.bytes.len() > limit {
            Err(build_length_error(self.name, self.bytes.len(), limit))
        } else {
            Ok(self.bytes)
        }
    }

    /// Validates a buyer ID, an order ID, or the token of an existing grant.
    #[inline]
    pub fn parse_identifier(self) -> Result<&'a [u8]> {
        self.limit_length(MAX_NAME_BYTES)
    }

    /// Validates the token of a new grant.
    #[inline]
    pub fn parse_new_token(self) -> Result<&'a [u8]> {
        if self.bytes.len() < MIN_TOKEN_BYTES {
            return Err(self.to_error(format_args!(
                "is shorter than {MIN_TOKEN_BYTES} bytes, so other nodes could have it too: use a fresh UUID"
            )));
        }
        self.parse_identifier()
    }

    /// Also accepts a fraction of zeros, as in `100.0000` from an SQL `DECIMAL` column.
    pub fn parse_integer(self, range: RangeInclusive<u64>) -> Result<u64> {
        let number = parse_digits(self.bytes).or_else(|| parse_whole_decimal(self.bytes));
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.to_error(format_args!(
                "is not a whole number from {} to {}",
                range.start(),
                range.end()
            ))
        })
    }

    pub fn parse_choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let chosen = choices
            .iter()
            .find(|(argument, _)| argument.as_bytes().eq_ignore_ascii_case(self.bytes));
        chosen.map(|(_, value)| *value).ok_or_else(|| {
            let arguments: Vec<_> = choices.iter().map(|(argument, _)| *argument).collect();
            self.to_error(format_args!("is not one of {}", arguments.join(", ")))
        })
    }

    /// Accepts zero.
    #[inline]
    pub fn parse_duration(self) -> Result<Millis> {
        duration::parse(self.limit_length(duration::MAX_BYTES)?)
            .map_err(|reason| self.to_error(reason))
    }

    #[inline]
    pub fn parse_positive_duration(self) -> Result<Millis> {
        match self.parse_duration()? {
            0 => Err(self.to_error("must be at least 1ms")),
            ms => Ok(ms),
        }
    }

    pub fn parse_instant(self) -> Result<WallTime> {
        instant::parse(self.limit_length(MAX_SCALAR_BYTES)?)
            .map(WallTime)
            .map_err(|reason| self.to_error(reason))
    }

    pub fn parse_zone(self) -> Result<Zone> {
        Zone::parse(self.limit_length(MAX_SCALAR_BYTES)?).map_err(|reason| self.to_error(reason))
    }

    pub fn parse_year_start(self) -> Result<YearStart> {
        YearStart::parse(self.limit_length(MAX_SCALAR_BYTES)?)
            .map_err(|reason| self.to_error(reason))
    }

    /// Returns minutes after midnight.
    pub fn parse_time_of_day(self) -> Result<u16> {
        let minutes = match self.bytes {
            [hours @ .., b':', tens, ones] => {
                parse_digits(hours).zip(parse_digits(&[*tens, *ones]))
            }
            _ => None,
        };
        match minutes {
            Some((hours @ ..24, minutes @ ..60)) => Ok((hours * 60 + minutes) as u16),
            _ => Err(self.to_error("is not a time of day: write hh:mm, from 00:00 to 23:59")),
        }
    }
}

// These take the fields of an `Arg`, so that the success path can keep it in registers.

#[cold]
fn build_argument_error(name: &str, bytes: &[u8], reason: &dyn Display) -> Error {
    if bytes.starts_with(JAVA_SERIALIZATION_MAGIC) {
        return invalid!(
            "{name} is a serialized Java object: send plain strings, with StringRedisTemplate"
        );
    }
    invalid!("{name} {} {reason}", Quoted(bytes))
}

#[cold]
fn build_length_error(name: &str, length: usize, limit: usize) -> Error {
    invalid!("{name} is {length} bytes long, and the limit is {limit}")
}

#[cold]
fn build_unknown_option_error(argument: &[u8], params: &[Param]) -> Error {
    let keywords = params.iter().filter(|param| param.kind != ParamKind::Positional);
    let names = Vec::from_iter(keywords.map(|param| param.name)).join(", ");
    if names.is_empty() {
        return invalid!("wrong number of arguments: {} is one too many", Quoted(argument));
    }
    build_argument_error("option", argument, &format_args!("is unknown: the options are {names}"))
}

/// Parses ASCII digits, with any leading zeros. Saturates at `u64::MAX`.
pub fn parse_digits(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > MAX_SCALAR_BYTES {
        return None;
    }
    text.iter().try_fold(0u64, |number, byte| {
        byte.is_ascii_digit()
            .then(|| number.saturating_mul(10).saturating_add(u64::from(byte - b'0')))
    })
}

#[cold]
fn parse_whole_decimal(text: &[u8]) -> Option<u64> {
    let point = text.iter().take(MAX_SCALAR_BYTES).position(|byte| *byte == b'.')?;
    parse_digits(&text[..point]).filter(|_| parse_digits(&text[point + 1..]) == Some(0))
}

/// Matches `arguments`, which start at `first_position`, to the keywords of `params`, in any order.
/// The result is in the order of `params`; a flag's `Arg` is the flag itself. `ALSO` ends the
/// options, and its `Arg` is its first key.
#[inline(always)]
pub fn parse_options<'a, const N: usize>(
    params: &[Param; N],
    first_position: usize,
    arguments: impl Iterator<Item = &'a [u8]>,
) -> Result<[Option<Arg<'a>>; N]> {
    let mut found = [None; N];
    let mut arguments = (first_position..).zip(arguments);
    // A bit for each keyword that a key follows, until it has been seen.
    let mut unseen_key_keywords = get_key_keyword_mask(params);
    while let Some((position, argument)) = arguments.next() {
        let find_positional = || {
            (position == first_position && params.first()?.kind == ParamKind::Positional)
                .then_some(0)
        };
        let index = params.iter().position(|param| param.matches_name(argument));
        let Some(index) = index.or_else(find_positional) else {
            // A misspelled first keyword was taken for the positional value.
            let misspelled = found.first().copied().flatten().filter(|value: &Arg| {
                params[0].kind == ParamKind::Positional
                    && position == first_position + 1
                    && value.bytes.first().is_some_and(u8::is_ascii_alphabetic)
            });
            return Err(build_unknown_option_error(
                misspelled.map_or(argument, |value| value.bytes),
                params,
            ));
        };
        let name = params[index].name;
        let (position, bytes) = match params[index].takes_value() {
            true => arguments.next().ok_or_else(|| invalid!("{name} needs a value after it"))?,
            false => (position, argument),
        };
        if found[index].replace(Arg { name, bytes, position }).is_some() {
            return Err(invalid!("{name} is given twice"));
        }
        unseen_key_keywords &= !(1 << index);
        check_not_keyword_in_mask(params, unseen_key_keywords, bytes)?;
        if params[index].key_step().is_some() {
            break;
        }
    }
    if unseen_key_keywords != 0 {
        arguments.try_for_each(|(_, argument)| {
            check_not_keyword_in_mask(params, unseen_key_keywords, argument)
        })?;
    }
    Ok(found)
}

#[inline(always)]
fn get_key_keyword_mask(params: &[Param]) -> u32 {
    params.iter().rev().fold(0, |bits, param| bits << 1 | u32::from(param.is_key()))
}

/// For a value that [`parse_options`] does not see.
pub(super) fn check_not_key_keyword(params: &[Param], value: &[u8]) -> Result<()> {
    check_not_keyword_in_mask(params, get_key_keyword_mask(params), value)
}

/// For its ACL check, the server assumes that a key follows the first argument that equals the
/// keyword, up to a NUL. If that argument is a value, the real key is not checked.
#[inline(always)]
fn check_not_keyword_in_mask(params: &[Param], mut keyword_mask: u32, value: &[u8]) -> Result<()> {
    while keyword_mask != 0 {
        let keyword = params[keyword_mask.trailing_zeros() as usize].name;
        if let Some((start, [] | [0, ..])) = value.split_at_checked(keyword.len())
            && start.eq_ignore_ascii_case(keyword.as_bytes())
        {
            let reason = format_args!("reads as the keyword {keyword} here: choose another name");
            return Err(build_argument_error("the value", value, &reason));
        }
        keyword_mask &= keyword_mask - 1;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::command_spec::ParamKind;

    fn arg(text: &str) -> Arg<'_> {
        Arg::new("x", text.as_bytes())
    }

    fn error_message<T: std::fmt::Debug>(result: Result<T>) -> String {
        result.unwrap_err().to_string()
    }

    #[test]
    fn duration_requires_a_unit() {
        for (text, ms) in
            [("500ms", 500), ("010S", 10_000), ("15m", 900_000), ("2h", 7_200_000), ("0d", 0)]
        {
            assert_eq!(arg(text).parse_duration(), Ok(ms));
        }
        assert!(error_message(arg("10").parse_duration()).contains("10s for seconds or 10ms"));
        assert!(arg("3653d").parse_duration().is_ok());
        assert!(error_message(arg("3654d").parse_duration()).contains("10 years"));
        assert!(
            error_message(arg("99999999999999999999999d").parse_duration()).contains("10 years")
        );
        for text in ["", "s", "1h30", "１０s"] {
            assert!(error_message(arg(text).parse_duration()).contains("not a duration"), "{text}");
        }
    }

    #[test]
    fn instant_rejects_unix_seconds() {
        assert_eq!(arg("0").parse_instant(), Ok(WallTime(0)));
        assert_eq!(
            arg("2027-01-02T08:00:00+08:00").parse_instant(),
            Ok(WallTime(1_798_848_000_000))
        );
        assert_eq!(arg("1798848000000").parse_instant(), Ok(WallTime(1_798_848_000_000)));
        assert!(error_message(arg("1798848000").parse_instant()).contains("seconds"));
        assert!(error_message(arg("2027-01-02T08:00:00").parse_instant()).contains("offset"));
    }

    #[test]
    fn options_are_accepted_in_any_order_and_only_once() {
        let params =
            [Param::new("WAIT", ParamKind::Duration), Param::new("ASYNC", ParamKind::Flag)];
        let parse =
            |line: &'static str| parse_options(&params, 2, line.split(' ').map(str::as_bytes));
        let [wait, asynchronous] = parse("async Wait 1s").unwrap();
        assert_eq!((wait.unwrap().bytes, wait.unwrap().position), (&b"1s"[..], 4));
        assert!(asynchronous.is_some());
        assert!(error_message(parse("ASYNC async")).contains("ASYNC is given twice"));
        assert!(error_message(parse("WAIT")).contains("WAIT needs a value"));
        assert!(error_message(parse("NX")).contains("'NX' is unknown"));
    }

    #[test]
    fn rejects_a_value_that_equals_a_key_keyword() {
        let params =
            [Param::new("REF", ParamKind::Text), Param::new("STREAM", ParamKind::Key), Param::ALSO];
        let parse =
            |line: &'static str| parse_options(&params, 3, line.split(' ').map(str::as_bytes));
        for line in [
            "REF stream STREAM secret",
            "REF STREAM\0x STREAM secret",
            "REF also ALSO secret",
            "STREAM Also ALSO secret",
            "ALSO stream ALSO other",
        ] {
            assert!(error_message(parse(line)).contains("reads as the keyword"), "{line}");
        }
        for line in ["STREAM stream REF stream", "REF streams ALSO also", "STREAM s ALSO stream"] {
            assert!(parse(line).is_ok(), "{line}");
        }
    }
}
