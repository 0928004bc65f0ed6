//! The bits of an ID, `seconds << 32 | count`, and what an existing ID means for later ones.

use crate::commands::serial::counter::kind::CounterKind;
use crate::commands::serial::seed::list::{Seed, SeedTime};
use crate::commands::serial::seed::sql_value;
use crate::invalid;
use crate::request::args::parse_digits;
use crate::request::{Arg, Error, Result};
use crate::time::calendar::{Day, to_date};

pub const DEFAULT_EPOCH_MS: i64 = 1_678_966_413_000;
pub const COUNT_BITS: u32 = CounterKind::ID_LIMIT.ilog2();
const DAY_MS: i64 = 86_400_000;
/// Continuing from a higher count would leave the key too few IDs for the rest of the day.
const MAX_SEEDED_COUNT: u64 = 0xf000_0000;

pub fn get_utc_day(unix_ms: i64) -> Day {
    unix_ms.div_euclid(DAY_MS) as Day
}

/// Returns the seconds from `epoch` to `now`, shifted into the high bits. Both are truncated to
/// whole seconds first. Otherwise one second could span midnight, where the count restarts.
pub fn get_timestamp_bits(epoch: i64, now: i64) -> Result<u64> {
    match now.div_euclid(1000) - epoch.div_euclid(1000) {
        ..0 => Err(invalid!("EPOCH is in the future, and an ID is never negative: give an earlier one, or check the server's clock")),
        seconds if seconds > i32::MAX.into() => Err(Error::Full("EPOCH is over 68 years ago, so the seconds no longer fit: use a later one with a new key".into())),
        seconds => Ok((seconds as u64) << COUNT_BITS),
    }
}

/// Returns when `id` was issued, in Unix milliseconds.
fn get_issue_time_ms(id: u64, epoch: i64) -> i64 {
    (epoch.div_euclid(1000) + (id >> COUNT_BITS) as i64) * 1000
}

/// Whether the default `EPOCH` gave this number as an ID within the last year.
pub fn is_recent_id(number: u64, now: i64) -> bool {
    number >> COUNT_BITS > 0
        && (now - 366 * DAY_MS..now + DAY_MS).contains(&get_issue_time_ms(number, DEFAULT_EPOCH_MS))
}

/// Parses an ID as a seed. IDs of later seconds are larger anyway. The seed raises the count of the
/// ID's day, which covers the ID's own second and keeps IDs unique if the clock goes back.
pub fn parse_seed(value: Arg, epoch: i64, now: i64) -> Result<Seed> {
    let id = parse_digits(sql_value::normalize(value.to_plain_bytes()?))
        .filter(|id| i64::try_from(*id).is_ok());
    let id = id.ok_or_else(|| {
        sql_value::create_error(value, "is not a whole number from 0 to 2^63 - 1")
    })?;
    let current_second_bits = get_timestamp_bits(epoch, now)?;
    if id >> COUNT_BITS > current_second_bits >> COUNT_BITS {
        return Err(match get_utc_day(now - 1000 - get_issue_time_ms(id, 0)) {
            ..0 => value.to_error("is from the future, and no EPOCH from 1970 on sorts above it: keep the new IDs in another column"),
            day => value.to_error(format_args!(
                "is from the future: if the server's clock is right, give ID.SEED and every ID.NEXT EPOCH {}T00:00:00Z",
                to_date(day)
            )),
        });
    }
    let floor = match id % (1 << COUNT_BITS) {
        count @ ..=MAX_SEEDED_COUNT => count + 1,
        _ if id < current_second_bits => 0,
        _ => return Err(value.to_error("is near the last ID of this second: resend in a second")),
    };
    Ok(Seed { time: SeedTime::On(get_utc_day(get_issue_time_ms(id, epoch))), floor })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seconds_change_at_midnight_and_never_reach_the_sign_bit() {
        assert_ne!(get_timestamp_bits(500, DAY_MS - 1), get_timestamp_bits(500, DAY_MS));
        assert_eq!(
            get_timestamp_bits(0, i64::from(i32::MAX) * 1000),
            Ok(i64::MAX as u64 - u64::from(u32::MAX))
        );
        assert!(matches!(get_timestamp_bits(0, (1 << 31) * 1000), Err(Error::Full(_))));
        assert!(get_timestamp_bits(1000, 999).is_err());
    }

    #[test]
    fn any_id_is_a_valid_seed_immediately_or_with_the_epoch_that_the_error_names() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let now = rng.i64(1_700_000_000_000..2_000_000_000_000);
            let current_second_bits = get_timestamp_bits(DEFAULT_EPOCH_MS, now).unwrap();
            let near = current_second_bits - (2 << COUNT_BITS) + rng.u64(..5 << COUNT_BITS);
            let id = if rng.bool() { near } else { rng.u64(..7 << 60).min(7e18 as u64) };
            let text = id.to_string();
            let read = |epoch, now| parse_seed(Arg::new("id", text.as_bytes()), epoch, now);
            let error_message = read(DEFAULT_EPOCH_MS, now).err().map(|error| error.to_string());
            let (epoch, now) = match error_message.as_ref().map(|text| text.split_once("EPOCH ")) {
                None => (DEFAULT_EPOCH_MS, now),
                Some(None) => (DEFAULT_EPOCH_MS, now + 1000),
                Some(Some((_, epoch))) => {
                    (Arg::new("", epoch.as_bytes()).parse_instant().unwrap().0, now)
                }
            };
            let seed = read(epoch, now).unwrap();
            let count =
                if seed.time == SeedTime::On(get_utc_day(now)) { seed.floor.max(1) } else { 1 };
            assert!(get_timestamp_bits(epoch, now).unwrap() | count > id, "{id} at {now}");
        }
    }
}
