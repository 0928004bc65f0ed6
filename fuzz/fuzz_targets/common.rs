//! What the fuzz targets share.

use std::sync::LazyLock;

use serialock::commands::serial::format::Template;
use serialock::request::{Arg, Result, Text};
use serialock::time::calendar::YearStart;
use serialock::time::zone::Zone;

pub fn arg(bytes: &[u8]) -> Arg<'_> {
    Arg::new("argument", bytes)
}

/// Discards an error, after checking that it is a short `ERR` that fits on one line of the
/// protocol.
pub fn accepted<T>(result: Result<T>) -> Option<T> {
    let check = |error: String| {
        assert!(error.starts_with("ERR ") && error.len() < 2048, "{error:?}");
        assert!(!error.contains(['\r', '\n', '\0']), "{error:?}");
    };
    result.map_err(|error| check(error.to_string())).ok()
}

pub fn render(template: &Template, key: &[u8], number: u64, width: usize) -> Text {
    let mut serial = Text::new();
    template.render(key, number, width, &mut serial);
    serial
}

pub fn any_zone(choice: u16) -> Zone {
    static ZONES: LazyLock<Vec<Zone>> = LazyLock::new(|| {
        let names = jiff::tz::db().available();
        names.filter_map(|name| Zone::parse(name.as_str().as_bytes()).ok()).collect()
    });
    ZONES[usize::from(choice) % ZONES.len()]
}

pub fn any_year_start([month, day]: [u8; 2]) -> YearStart {
    let start = YearStart { month: month % 16, day: day % 32 };
    if start.is_valid() { start } else { YearStart::JANUARY }
}

/// Unix milliseconds from 2001 to 2097, since a two-digit year is read within the current century.
/// An odd choice moves to within two hours of the zone's next clock change, if one is near.
pub fn any_instant(zone: Zone, choice: u64) -> i64 {
    const HOUR: i64 = 3_600_000;
    let start = 1_000_000_000_000 + (choice % 3_000_000_000_000) as i64;
    let change = zone.interval_at(start / 1000).unix.end * 1000;
    if choice.is_multiple_of(2) || change > start + 150 * 24 * HOUR {
        return start;
    }
    change + i64::from((choice >> 56) as i8) * 60_000
}
