//! Keywords, integers, durations, instants, zones, dates, year and day starts, cron, the
//! patterns of `MATCH`, and the quoting in errors.
#![no_main]

use chrono::DateTime;
use libfuzzer_sys::fuzz_target;
use serialock::commands::admin::glob::is_match;
use serialock::commands::job::schedule::Schedule;
use serialock::request::{Param, ParamKind, Quoted, args};
use serialock::time::calendar::{Calendar, Cycle, Reset, parse_date, to_epoch_day};
use serialock::time::cron::Expression;
use serialock::time::zone::Zone;
use serialock_fuzz::{accepted, any_instant, any_zone, arg};

fuzz_target!(|input: (u16, u64, &[u8])| {
    let (zone, instant, text) = input;
    let zone = any_zone(zone);
    let now = any_instant(zone, instant);
    check_quoting(text);
    check_keywords(text);
    check_pattern(text);
    check_integer(text);
    check_duration(text);
    check_instant(text);
    check_time_zone(text, now);
    check_day_start(text, zone, now);
    check_date_and_year_start(text);
    check_cron(text, Expression::parse_cron, zone, now);
    check_cron(text, Expression::parse_quartz, zone, now);
});

fn check_quoting(text: &[u8]) {
    let quoted = Quoted(text).to_string();
    assert!(!quoted.contains(char::is_control) && quoted.len() < 512, "{quoted:?}");
}

/// Every argument is consumed: as a keyword, or as the value after one.
fn check_keywords(text: &[u8]) {
    const PARAMS: [Param; 4] =
        [Param::ASYNC, Param::WAIT, Param::new("STREAM", ParamKind::Key), Param::ALSO];
    let words: Vec<_> = text.split(|byte| *byte == b' ').collect();
    let Some([flag, wait, stream, also]) =
        accepted(args::parse_options(&PARAMS, 2, words.iter().copied()))
    else {
        return;
    };
    let pairs: Vec<_> = [wait, stream, also].into_iter().flatten().collect();
    // What follows the first key of `ALSO` is left to the command.
    let read = also.map_or(words.len(), |key| key.position - 1);
    assert_eq!(read, flag.iter().count() + 2 * pairs.len());
    for option in pairs {
        assert!(words.windows(2).any(|pair| {
            pair[0].eq_ignore_ascii_case(option.name.as_bytes()) && pair[1] == option.bytes
        }));
    }
}

/// A `*` before a pattern keeps its matches, and an escaped key matches itself.
fn check_pattern(text: &[u8]) {
    let mut words = text.splitn(2, |byte| *byte == b' ');
    let (Some(pattern), Some(key)) = (words.next(), words.next()) else { return };
    assert!(!is_match(pattern, key) || is_match(&[b"*", pattern].concat(), &[b"x", key].concat()));
    assert!(is_match(&Vec::from_iter(key.iter().flat_map(|byte| [b'\\', *byte])), key));
}

fn parse_plain_number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

fn check_integer(text: &[u8]) {
    let range = 1..=i64::MAX as u64;
    let parts = Vec::from_iter(text.split(|byte| *byte == b'.'));
    let is_whole = match parts[..] {
        [digits] => digits.len() <= 64,
        [digits, zeros] => {
            digits.len() < 64
                && (1..=64).contains(&zeros.len())
                && zeros.iter().all(|byte| *byte == b'0')
        }
        _ => false,
    };
    let expected = parse_plain_number(parts[0]).filter(|number| is_whole && range.contains(number));
    assert_eq!(accepted(arg(text).parse_integer(range)), expected);
}

/// An integer with a unit parses to exactly that duration, and no spelling exceeds the limit.
fn check_duration(text: &[u8]) {
    const DAY: u64 = 86_400_000;
    let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", DAY)];
    let lowercase = text.to_ascii_lowercase();
    let expected = units
        .into_iter()
        .find_map(|(unit, ms)| {
            parse_plain_number(lowercase.strip_suffix(unit.as_bytes())?)?.checked_mul(ms)
        })
        .filter(|ms| *ms <= 3653 * DAY && text.len() <= 64);
    let ms = accepted(arg(text).parse_duration()).map(|ms| ms as u64);
    assert!(ms.is_none_or(|ms| ms <= 3653 * DAY));
    if expected.is_some() && !text.ends_with(b"M") {
        assert_eq!(ms, expected);
    }
}

fn check_instant(text: &[u8]) {
    let Some(ms) = accepted(arg(text).parse_instant()).map(|at| at.0) else { return };
    assert!(ms >= 0 && DateTime::from_timestamp_millis(ms).is_some());
    if let Some(number) = parse_plain_number(text) {
        assert!(number == ms as u64 && (ms == 0 || ms >= 100_000_000_000));
    }
}

fn check_time_zone(text: &[u8], now: i64) {
    let Some(zone) = accepted(arg(text).parse_zone()) else { return };
    assert_eq!(
        Zone::parse(zone.to_string().as_bytes()).map(|same| same.to_local_time(now).to_rfc3339()),
        Ok(zone.to_local_time(now).to_rfc3339())
    );
    assert!(zone.to_local_time(now).offset().local_minus_utc().abs() < 19 * 3600);
}

/// Whatever the day start, the current period ends in the future, and a later one follows.
fn check_day_start(text: &[u8], zone: Zone, now: i64) {
    let Some(day_start_minutes) = accepted(arg(text).parse_time_of_day()) else { return };
    let spelled = format!("{}:{:02}", day_start_minutes / 60, day_start_minutes % 60);
    assert!(day_start_minutes < 24 * 60 && text.ends_with(spelled.as_bytes()));
    for reset in [Reset::Day, Reset::Week, Reset::Month, Reset::Quarter, Reset::Year] {
        let calendar = Calendar { zone, day_start_minutes, cycle: reset.into() };
        let period = calendar.period_at(now);
        let end = calendar.period_end_ms(period).expect("only RESET NEVER has no end");
        assert!(end > now && calendar.period_at(end) > period, "{calendar:?} at {now}: {end}");
    }
}

/// Whatever the year start, a date lies in its period, and the next period starts where that ends.
fn check_date_and_year_start(text: &[u8]) {
    let mut words = text.split(|byte| *byte == b' ');
    let date = words.next().and_then(|word| parse_date(word).ok());
    let year_start = words.next().and_then(|word| accepted(arg(word).parse_year_start()));
    let (Some(date), Some(year_start)) = (date, year_start) else { return };
    assert_eq!(parse_date(date.to_string().as_bytes()), Ok(date));
    for reset in [Reset::Day, Reset::Week, Reset::Month, Reset::Quarter, Reset::Year] {
        let cycle = Cycle { reset, year_start };
        let period = cycle.period_of(date);
        let next = cycle.next_period_start(period).expect("only RESET NEVER has no end");
        assert!(period <= to_epoch_day(date) && date < next, "{cycle:?} on {date}");
        assert_eq!(cycle.period_of(next), to_epoch_day(next), "{cycle:?} on {date}");
    }
}

/// Nodes that claim at different times must get the same tick, whether or not the schedule is
/// cached.
fn check_cron(text: &[u8], read: fn(&[u8]) -> Result<Expression, String>, zone: Zone, now: i64) {
    let schedule = || accepted(Schedule::parse_cron(arg(text), read));
    let Some(mut cached_schedule) = schedule() else { return };
    let mut tick_at = |at: i64| {
        let uncached = accepted(schedule()?.get_tick(|| Ok(zone), at, 0));
        assert_eq!(
            accepted(cached_schedule.get_tick(|| Ok(zone), at, 0)),
            uncached,
            "{zone} at {at}"
        );
        uncached?
    };
    let Some(tick) = tick_at(now) else { return };
    let case = format!("{} in {zone} at {now}", Quoted(text));
    assert!(tick <= now && tick % 1000 == 0, "{case}: {tick}");
    for earlier in [tick, tick.midpoint(now)] {
        assert_eq!(tick_at(earlier), Some(tick), "{case}, and at {earlier}");
    }
    assert!(tick_at(now + 3_600_000) >= Some(tick), "{case}");
}
