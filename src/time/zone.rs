//! Time zones, from the system's database. The names are listed once, and each zone's file is read
//! once, so a name that is known already or is wrong costs no disk access.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;
use std::{env, fmt, fs, iter, ptr};

use chrono::{DateTime, FixedOffset};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{self, Offset, TimeZone};
use lazy_static::lazy_static;
use strum::IntoEnumIterator;
use windows_timezones::WindowsTimezone;

const MAX_OFFSET_SECONDS: i32 = 18 * 3600;
/// Further from 1970, in seconds, than any clock or record.
const UNBOUNDED_SECONDS: i64 = 1 << 50;

lazy_static! {
    /// By their names in lower case.
    static ref ZONES_BY_NAME: HashMap<String, NamedZone> = list_names();
    static ref SYSTEM_ZONE: Option<NamedZone> = find_system_zone();
    static ref TZDATA_RELEASE: Option<TzdataRelease> = read_release();
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    Named(&'static NamedZone),
    Fixed(Offset),
}

#[derive(Debug)]
pub struct NamedZone {
    name: String,
    rules: OnceLock<TimeZone>,
}

impl PartialEq for NamedZone {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

/// The time between two offset transitions. Both fields are in seconds.
pub struct OffsetInterval {
    pub unix: Range<i64>,
    pub offset: i64,
}

/// The release of the tzdata that the system had when the module loaded.
pub struct TzdataRelease {
    /// Such as `2025b`.
    pub version: String,
    pub written_at: SystemTime,
}

/// Also lists the zone names, so call it first while the module loads. Returns `None` if the system
/// does not record its release.
pub fn get_tzdata_release() -> Option<&'static TzdataRelease> {
    lazy_static::initialize(&ZONES_BY_NAME);
    TZDATA_RELEASE.as_ref()
}

impl Zone {
    pub const UTC: Self = Self::Fixed(Offset::UTC);

    pub fn parse(text: &[u8]) -> Result<Self, &'static str> {
        let name = String::from_utf8_lossy(text.trim_ascii()).to_ascii_lowercase();
        match name.as_str() {
            "system" => Self::system(),
            "z" | "utc" | "gmt" => Ok(Self::UTC),
            name => parse_fixed_offset(name).or_else(|| find_named_zone(name)).ok_or(
                "is not a time zone in this system's tzdata: use an IANA name such as \
                 Asia/Shanghai, or an offset such as +08:00",
            ),
        }
    }

    /// The server's own, from `TZ` or `/etc/localtime`.
    pub fn system() -> Result<Self, &'static str> {
        SYSTEM_ZONE.as_ref().map(Self::Named).ok_or(
            "is unknown, as the server's TZ or /etc/localtime names a zone that is not installed: \
             install tzdata and restart, or set serialock.timezone to an offset such as +08:00",
        )
    }

    pub fn to_local_time(self, unix_ms: i64) -> DateTime<FixedOffset> {
        let offset = self.rules().to_offset(to_timestamp(unix_ms.div_euclid(1000)));
        DateTime::from_timestamp_millis(unix_ms)
            .expect("the clock is within 200,000 years of 1970")
            .with_timezone(&FixedOffset::east_opt(offset.seconds()).expect("less than a day"))
    }

    /// The last instant at which the local time is `wall_ms`, or the transition that skips it.
    pub fn to_unix_ms(self, wall_ms: i64) -> i64 {
        let wall = wall_ms.div_euclid(1000);
        let interval = self
            .intervals_back_from(wall + 86_400)
            .find(|interval| interval.unix.start + interval.offset <= wall)
            .expect("the first interval has no lower bound");
        (wall_ms - interval.offset * 1000).min(interval.unix.end * 1000)
    }

    pub fn interval_at(self, unix_second: i64) -> OffsetInterval {
        let (rules, now) = (self.rules(), to_timestamp(unix_second));
        let start = rules.preceding(to_timestamp(unix_second + 1)).next();
        let end = rules.following(now).next();
        OffsetInterval {
            unix: start.map_or(-UNBOUNDED_SECONDS, |transition| transition.timestamp().as_second())
                ..end.map_or(UNBOUNDED_SECONDS, |transition| transition.timestamp().as_second()),
            offset: rules.to_offset(now).seconds().into(),
        }
    }

    pub fn intervals_back_from(self, unix_second: i64) -> impl Iterator<Item = OffsetInterval> {
        iter::successors(Some(self.interval_at(unix_second)), move |later| {
            (later.unix.start > -UNBOUNDED_SECONDS).then(|| self.interval_at(later.unix.start - 1))
        })
    }

    pub fn intervals_from(self, unix_second: i64) -> impl Iterator<Item = OffsetInterval> {
        iter::successors(Some(self.interval_at(unix_second)), move |earlier| {
            (earlier.unix.end < UNBOUNDED_SECONDS).then(|| self.interval_at(earlier.unix.end))
        })
    }

    fn rules(self) -> TimeZone {
        match self {
            Self::Named(zone) => zone.rules.get().expect("find_named_zone loads the rules").clone(),
            Self::Fixed(offset) => TimeZone::fixed(offset),
        }
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Named(zone) => formatter.write_str(&zone.name),
            Self::UTC => formatter.write_str("UTC"),
            Self::Fixed(_) => self.to_local_time(0).offset().fmt(formatter),
        }
    }
}

fn to_timestamp(unix_second: i64) -> Timestamp {
    let nearest = if unix_second < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_second(unix_second).unwrap_or(nearest)
}

/// `GMT+8` goes to the library as `+08`: plus is east, as in Java and .NET, and unlike in POSIX.
fn parse_fixed_offset(name: &str) -> Option<Zone> {
    let offset = name.strip_prefix("utc").or(name.strip_prefix("gmt")).unwrap_or(name);
    let offset = match offset.as_bytes() {
        [b'+' | b'-', _] | [b'+' | b'-', _, b':', ..] => {
            format!("{}0{}", &offset[..1], &offset[1..])
        }
        [b'+' | b'-', ..] => offset.into(),
        _ => return None,
    };
    let offset = DateTimeParser::new().parse_time_zone(offset).ok()?.to_fixed_offset().ok()?;
    (offset.seconds().abs() <= MAX_OFFSET_SECONDS).then_some(Zone::Fixed(offset))
}

fn find_named_zone(name: &str) -> Option<Zone> {
    let zone = ZONES_BY_NAME.get(name)?;
    if zone.rules.get().is_none() {
        let rules = tz::db().get(&zone.name).ok()?;
        zone.rules.get_or_init(|| rules);
    }
    Some(Zone::Named(zone))
}

fn list_names() -> HashMap<String, NamedZone> {
    let entry = |alias: &str, name: &str| {
        (alias.to_ascii_lowercase(), NamedZone { name: name.into(), rules: OnceLock::new() })
    };
    let mut names: HashMap<_, _> =
        tz::db().available().map(|name| entry(name.as_str(), name.as_str())).collect();
    // These files are not locations: the first stands for "unknown", and would read as UTC.
    names.retain(|name, _| !["factory", "localtime", "posixrules"].contains(&name.as_str()));
    for windows in WindowsTimezone::iter() {
        if names.contains_key(&windows.tzdb_id().to_ascii_lowercase()) {
            names.extend([entry(windows.name(), windows.tzdb_id())]);
        }
    }
    names
}

fn find_system_zone() -> Option<NamedZone> {
    // A system that names no zone at all runs in UTC.
    let is_configured =
        env::var_os("TZ").is_some() || fs::symlink_metadata("/etc/localtime").is_ok();
    let rules = if is_configured { TimeZone::try_system().ok()? } else { TimeZone::UTC };
    (!rules.is_unknown()).then(|| NamedZone { name: "system".into(), rules: rules.into() })
}

fn read_release() -> Option<TzdataRelease> {
    let directory = env::var_os("TZDIR").unwrap_or("/usr/share/zoneinfo".into());
    let path = PathBuf::from(directory).join("tzdata.zi");
    let source = fs::read_to_string(&path).ok()?;
    Some(TzdataRelease {
        version: source.lines().next()?.strip_prefix("# version ")?.into(),
        written_at: path.metadata().ok()?.modified().ok()?,
    })
}
