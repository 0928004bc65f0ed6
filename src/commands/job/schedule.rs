//! Computes the tick that a claim applies to. Times are Unix milliseconds.

use std::ops::Range;

use crate::invalid;
use crate::request::args::MAX_PATTERN_BYTES;
use crate::request::{Arg, Result};
use crate::time::cron::Expression;
use crate::time::zone::Zone;

/// Sentinel for the tick before a schedule's first. `-NO_TICK` is the tick after its last.
const NO_TICK: i64 = i64::MIN / 4;

pub enum Schedule {
    Every(i64),
    Cron {
        cron: Box<Expression>,
        /// The range from the current tick to the next. It is cached so that a sparse schedule is
        /// searched once per tick.
        cached_range: Range<i64>,
        cached_zone: Zone,
    },
}

impl Schedule {
    pub fn parse_cron(
        text: Arg,
        parse_expression: fn(&[u8]) -> std::result::Result<Expression, String>,
    ) -> Result<Self> {
        let cron = parse_expression(text.limit_length(MAX_PATTERN_BYTES)?)
            .map_err(|reason| text.to_error(reason))?;
        Ok(Self::Cron { cron: Box::new(cron), cached_range: 0..0, cached_zone: Zone::UTC })
    }

    /// Returns the tick after `tick`, or `None` if `tick` is the last. Both this and
    /// [`Self::has_tick`] use the zone of the latest call of [`Self::get_tick`].
    pub fn get_next_tick(&self, tick: i64) -> Option<i64> {
        match self {
            Self::Every(interval) => Some(tick + interval),
            Self::Cron { cached_range, .. } if cached_range.start == tick => {
                Some(cached_range.end).filter(|next_tick| *next_tick != -NO_TICK)
            }
            Self::Cron { cron, cached_zone, .. } => cron.ticks_around(*cached_zone, tick)[1],
        }
    }

    pub fn has_tick(&self, time: i64) -> bool {
        match self {
            Self::Every(interval) => time % interval == 0,
            Self::Cron { cron, cached_zone, .. } => {
                cron.ticks_around(*cached_zone, time)[0] == Some(time)
            }
        }
    }

    /// Returns the latest tick at or before `now + early`. `early` is capped at half the interval
    /// between ticks.
    pub fn get_tick(
        &mut self,
        zone: impl FnOnce() -> Result<Zone>,
        now: i64,
        early: i64,
    ) -> Result<Option<i64>> {
        let range = match self {
            Self::Every(interval) => {
                let start = now - now.rem_euclid(*interval);
                start..start + *interval
            }
            Self::Cron { cron, cached_range, cached_zone } => {
                let zone = zone()?;
                if *cached_zone != zone || !cached_range.contains(&now) {
                    let [previous, next] = cron.ticks_around(zone, now);
                    (*cached_range, *cached_zone) =
                        (previous.unwrap_or(NO_TICK)..next.unwrap_or(-NO_TICK), zone);
                }
                if *cached_range == (NO_TICK..-NO_TICK) {
                    return Err(invalid!("the schedule never matches a time in zone {zone}"));
                }
                cached_range.clone()
            }
        };
        let early = early.min((range.end - range.start) / 2);
        Ok(Some(if now + early >= range.end { range.end } else { range.start })
            .filter(|tick| *tick != NO_TICK))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_instant(text: &str) -> i64 {
        Arg::new("", text.as_bytes()).parse_instant().unwrap().0
    }

    fn parse_cron(expression: &str) -> Result<Schedule> {
        Schedule::parse_cron(Arg::new("CRON", expression.as_bytes()), Expression::parse_cron)
    }

    /// Returns the distinct ticks of a claim every ten minutes for three days, starting at `from`.
    fn collect_ticks(expression: &str, from: &str) -> Vec<i64> {
        let (mut schedule, zone) =
            (parse_cron(expression).unwrap(), Zone::parse(b"America/New_York").unwrap());
        let mut ticks: Vec<_> = (0..432)
            .map(|step| {
                schedule
                    .get_tick(|| Ok(zone), parse_instant(from) + step * 600_000, 0)
                    .unwrap()
                    .unwrap()
            })
            .collect();
        ticks.dedup();
        ticks
    }

    #[test]
    fn a_fast_or_slow_clock_gives_the_same_tick() {
        let ticks = [3700, 4000, 4900, 5000].map(|now| {
            Schedule::Every(2000).get_tick(|| Ok(Zone::UTC), now, 10_000).unwrap().unwrap()
        });
        assert_eq!(ticks, [4000, 4000, 4000, 6000]);
    }

    #[test]
    fn a_daily_job_runs_once_on_both_daylight_saving_days() {
        let skipped = [
            "2027-03-13T02:30:00-05:00",
            "2027-03-14T03:00:00-04:00",
            "2027-03-15T02:30:00-04:00",
            "2027-03-16T02:30:00-04:00",
        ];
        assert_eq!(
            collect_ticks("0 30 2 * * *", "2027-03-13T12:00:00Z"),
            skipped.map(parse_instant)
        );
        let repeated = [
            "2027-11-06T01:30:00-04:00",
            "2027-11-07T01:30:00-04:00",
            "2027-11-08T01:30:00-05:00",
            "2027-11-09T01:30:00-05:00",
        ];
        assert_eq!(
            collect_ticks("30 1 * * *", "2027-11-06T12:00:00Z"),
            repeated.map(parse_instant)
        );
    }

    #[test]
    fn only_an_expression_that_can_match_is_accepted() {
        for expression in [
            "0 0 0 29 2 MON",
            "0 0/5 * * * ?",
            "@hourly",
            "0 0 0 L * *",
            "0 0 0 L-3 * *",
            "0 0 0 ? * */2",
        ] {
            assert!(parse_cron(expression).is_ok(), "{expression}");
        }
        for expression in [
            "0 0 30 2 *",
            "0 0 0 L-30 2 *",
            "* * * *",
            "0 0 0 * * * 2027",
            "61 * * * *",
            "＊ * * * *",
        ] {
            assert!(parse_cron(expression).is_err(), "{expression}");
        }
    }
}
