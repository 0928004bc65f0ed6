//! Durations, as people type them and as programs print them.

use jiff::{Span, SpanRelativeTo};

/// No duration is longer, which bounds the work of refusing one.
pub const MAX_BYTES: usize = 64;
/// Ten years, leap days included.
const MAX_MS: i64 = 3653 * 86_400_000;

/// Returns milliseconds, rounded up. Allocates only for an error.
#[inline]
pub fn parse(text: &[u8]) -> Result<i64, String> {
    parse_common_form(text).map_or_else(|| parse_any_form(text), Ok)
}

/// Parses up to 6 digits with `ms`, `s` or `m`. The general parser is 5% of the cost of a lock.
#[inline]
fn parse_common_form(text: &[u8]) -> Option<i64> {
    let (digits, unit_ms) = match text {
        [digits @ .., b'm', b's'] => (digits, 1),
        [digits @ .., b's'] => (digits, 1000),
        [digits @ .., b'm'] => (digits, 60_000),
        _ => return None,
    };
    let append_digit =
        |number, byte: &u8| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0'));
    (1..=6)
        .contains(&digits.len())
        .then(|| Some(digits.iter().try_fold(0, append_digit)? * unit_ms))?
}

fn parse_any_form(text: &[u8]) -> Result<i64, String> {
    let text = text.trim_ascii();
    if !text.is_empty() && text.iter().all(|byte| *byte == b'0') {
        return Ok(0);
    }
    let ms = parse_milliseconds(text);
    let shown = || String::from_utf8_lossy(text).replace(char::is_whitespace, "");
    match text {
        _ if ms.is_err() && is_number(text) => Err(build_ambiguity_error(
            "has no unit",
            [("s", "seconds"), ("ms", "milliseconds")]
                .map(|(unit, meaning)| (format!("{}{unit}", shown()), meaning)),
        )),
        [amount @ .., b'M'] if is_number(amount.trim_ascii()) => Err(build_ambiguity_error(
            "may mean minutes or months, and months differ in length",
            [(shown().to_lowercase(), "minutes"), ("30d".into(), "30 days")],
        )),
        _ if ms.is_ok() && may_group_thousands(text) => Err(build_ambiguity_error(
            "has a comma that reads two ways",
            [(shown().replace(',', ""), "thousands"), (shown().replace(',', "."), "a fraction")],
        )),
        _ => ms.map_err(String::from),
    }
}

fn parse_milliseconds(text: &[u8]) -> Result<i64, &'static str> {
    const MALFORMED: &str = "is not a duration of at most 10 years: write numbers with units, \
                             such as 500ms, 10s, 1h30m or 1d";
    let mut buffer = [0; MAX_BYTES];
    let lowercase = buffer.get_mut(..text.len()).ok_or(MALFORMED)?;
    lowercase.copy_from_slice(text);
    lowercase.make_ascii_lowercase();
    let span: Span =
        str::from_utf8(lowercase).ok().and_then(|text| text.parse().ok()).ok_or(MALFORMED)?;
    let duration = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .map_err(|_| "counts months or years, which differ in length: write days, such as 30d")?;
    match duration.as_secs() * 1000 + i64::from(duration.subsec_nanos() + 999_999) / 1_000_000 {
        _ if duration.is_negative() => Err("is negative"),
        ms @ ..=MAX_MS => Ok(ms),
        _ => Err("is over the limit of 10 years"),
    }
}

fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
}

/// The library reads `1,500ms` as one and a half milliseconds.
fn may_group_thousands(text: &[u8]) -> bool {
    let is_group = |rest: &[u8]| rest.iter().take_while(|byte| byte.is_ascii_digit()).count() == 3;
    text.split(|byte| *byte == b',').skip(1).any(is_group) && !text.contains(&b':')
}

/// Builds an error that suggests each of `interpretations` that is a valid duration.
#[cold]
fn build_ambiguity_error(reason: &str, interpretations: [(String, &str); 2]) -> String {
    let valid =
        interpretations.iter().filter(|(text, _)| parse_milliseconds(text.as_bytes()).is_ok());
    match Vec::from_iter(valid.map(|(text, meaning)| format!("{text} for {meaning}"))) {
        suggestions if suggestions.is_empty() => {
            format!("{reason}, and is not a duration of at most 10 years")
        }
        suggestions => format!("{reason}: write {}", suggestions.join(" or ")),
    }
}
