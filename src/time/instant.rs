//! Instants: Unix milliseconds, or ISO 8601 with an offset.

use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, NaiveDateTime};
use jiff::civil;
use jiff::fmt::temporal::{Pieces, PiecesOffset, TimeZoneAnnotationKind};

use crate::time::zone::Zone;

/// From 1973, so that seconds cannot pass for milliseconds, to the end of the year 9999.
const VALID_UNIX_MS: RangeInclusive<i64> = 100_000_000_000..=253_402_300_799_999;
const MALFORMED: &str = "is not an instant from 1970 on: write Unix milliseconds, \
                         or RFC 3339 with its offset, such as 2027-01-02T10:00:00+08:00";

/// Returns Unix milliseconds.
pub fn parse(text: &[u8]) -> Result<i64, String> {
    match str::from_utf8(text.trim_ascii()) {
        Ok("") | Err(_) => Err(MALFORMED.into()),
        Ok(text) if text.bytes().all(|byte| byte.is_ascii_digit()) => parse_unix_time(text),
        Ok(text) => parse_iso(text),
    }
}

fn parse_unix_time(digits: &str) -> Result<i64, String> {
    let number = digits.parse().unwrap_or(i64::MAX);
    let as_ms = Some(number).filter(|ms| *ms == 0 || VALID_UNIX_MS.contains(ms));
    let as_seconds = number.checked_mul(1000).filter(|ms| VALID_UNIX_MS.contains(ms));
    let unix = as_ms.map(|ms| (ms, "milliseconds")).or(as_seconds.map(|ms| (ms, "seconds")));
    match (parse_compact_date(digits), as_ms, as_seconds) {
        (Some(date), ..) => Err(format!(
            "looks like a date with no offset: write {} with your offset in place of Z{}",
            format_utc(date.and_utc().timestamp_millis()),
            unix.map_or(String::new(), |(ms, unit)| format!(
                ", or {} for Unix {unit}",
                format_utc(ms)
            ))
        )),
        (None, Some(ms), _) => Ok(ms),
        (None, None, Some(ms)) => {
            Err(format!("looks like seconds: write Unix milliseconds ({ms}) or RFC 3339"))
        }
        _ if number < *VALID_UNIX_MS.start() => {
            Err("is before 1973, as milliseconds or as seconds: write RFC 3339".into())
        }
        _ => Err("is after the year 9999: write Unix milliseconds or RFC 3339".into()),
    }
}

/// `yyyyMMdd` with any part of `HHmmssSSS`, or `yyMMddHHmmss`.
fn parse_compact_date(digits: &str) -> Option<NaiveDateTime> {
    let parse_date = |text: &str| {
        let date = NaiveDateTime::parse_from_str(text, "%Y%m%d%H%M%S%3f").ok();
        date.filter(|date| (1970..2200).contains(&date.year()))
    };
    match digits.len() {
        8 | 10 | 14 | 17 => parse_date(&format!("{digits:0<17}")),
        12 => {
            parse_date(&format!("{digits}00000")).or_else(|| parse_date(&format!("20{digits}000")))
        }
        _ => None,
    }
}

fn parse_iso(text: &str) -> Result<i64, String> {
    // In pieces, since the library's own instants end before the last day of 9999.
    let pieces = Pieces::parse(text).map_err(|_| MALFORMED)?;
    let (time, offset) = pieces.time().zip(pieces.offset()).ok_or(MALFORMED)?;
    let epoch = civil::date(1970, 1, 1).at(0, 0, 0, 0);
    let wall = pieces.date().to_datetime(time).duration_since(epoch).as_millis() as i64;
    let ms = wall - i64::from(offset.to_numeric_offset().seconds()) * 1000;
    if ms < 0 {
        return Err(MALFORMED.into());
    }
    if let Some(TimeZoneAnnotationKind::Named(name)) =
        pieces.time_zone_annotation().map(|zone| zone.kind())
        && offset != PiecesOffset::Zulu
        && let Ok(zone) = Zone::parse(name.as_str().as_bytes())
        && zone.to_local_time(ms).naive_local().and_utc().timestamp_millis() != wall
    {
        return Err(format!(
            "has an offset that {zone} does not have then: write {} to go by the offset, or {} to go by the zone",
            format_utc(ms),
            format_utc(zone.to_unix_ms(wall))
        ));
    }
    Ok(ms)
}

fn format_utc(unix_ms: i64) -> String {
    format!("{:?}", DateTime::from_timestamp_millis(unix_ms).unwrap_or_default())
}
