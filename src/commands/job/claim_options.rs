//! The options of `JOB.CLAIM`.

use super::run::{self, Cadence, ClaimDecision, ClaimPolicy, Run, Trigger};
use super::schedule::Schedule;
use crate::invalid;
use crate::request::{Arg, Call, Result, timezone};
use crate::time::clock::{Millis, WallTime};
use crate::time::cron::Expression;
use crate::time::zone::Zone;

const DEFAULT_EARLY_MS: Millis = 10_000;

enum Timing {
    Schedule(Schedule),
    Delay(Millis),
    Manual,
}

pub struct ClaimOptions {
    timing: Timing,
    zone: Option<Zone>,
    early: Millis,
    policy: ClaimPolicy,
    pub is_dry_run: bool,
}

impl ClaimOptions {
    pub fn parse(call: &Call) -> Result<Self> {
        let [every, cron, quartz, delay, manual, zone, early, late, lease, attempts, dry_run] =
            call.parse_options()?;
        let parse_cron = |text, parse| Schedule::parse_cron(text, parse).map(Timing::Schedule);
        let timing = match (every, cron, quartz, delay, manual) {
            (Some(every), None, None, None, None) => {
                Timing::Schedule(Schedule::Every(every.parse_positive_duration()?))
            }
            (None, Some(cron), None, None, None) => parse_cron(cron, Expression::parse_cron)?,
            (None, None, Some(quartz), None, None) => parse_cron(quartz, Expression::parse_quartz)?,
            (None, None, None, Some(delay), None) => {
                Timing::Delay(delay.parse_positive_duration()?)
            }
            (None, None, None, None, Some(_)) => Timing::Manual,
            _ => {
                return Err(invalid!(
                    "give exactly one schedule: EVERY, CRON, QUARTZ, DELAY or MANUAL"
                ));
            }
        };
        if let Some(Arg { name, .. }) = delay.or(manual) {
            if lease.is_none() {
                return Err(invalid!("{name} needs LEASE, which tells whether a run has ended"));
            }
            if let Some(conflict) = early.or(late).or(attempts) {
                return Err(invalid!("{} applies to ticks, and {name} has none", conflict.name));
            }
        }
        let parse_attempts = |attempts: Arg| attempts.parse_integer(1..=u32::MAX.into());
        Ok(Self {
            timing,
            zone: zone.map(Arg::parse_zone).transpose()?,
            early: early.map_or(Ok(DEFAULT_EARLY_MS), Arg::parse_duration)?,
            policy: ClaimPolicy {
                late: late.map(Arg::parse_duration).transpose()?,
                lease: lease.map(Arg::parse_positive_duration).transpose()?,
                attempts: attempts.map_or(Ok(1), parse_attempts)? as u32,
            },
            is_dry_run: dry_run.is_some(),
        })
    }

    /// Returns what a claim at `time` asks for, or `None` before the schedule's first tick.
    #[inline]
    pub fn get_trigger_at(&mut self, call: &Call, time: WallTime) -> Result<Option<Trigger>> {
        Ok(match &mut self.timing {
            Timing::Schedule(schedule) => {
                let zone = || timezone::resolve_zone(self.zone, call);
                let tick = schedule.get_tick(zone, time.0, self.early)?;
                tick.map(|tick| Trigger::Tick(WallTime(tick)))
            }
            Timing::Delay(delay) => Some(Trigger::Delay(*delay)),
            Timing::Manual => Some(Trigger::Manual),
        })
    }

    /// `trigger` is the latest result of [`Self::get_trigger_at`].
    #[inline]
    pub fn decide_claim(
        &self,
        latest_run: Option<&Run>,
        token: &[u8],
        trigger: Trigger,
        now: WallTime,
    ) -> ClaimDecision {
        let is_edited = |run: &Run| self.is_edited_since(run);
        let mut decision =
            run::decide_claim(latest_run, token, trigger, self.policy, now, is_edited);
        if let (ClaimDecision::Granted(run), Timing::Schedule(schedule)) =
            (&mut decision, &self.timing)
        {
            run.cadence = Cadence::NextTick(schedule.get_next_tick(run.tick.0).map(WallTime));
        }
        decision
    }

    /// Compares the ticks and not the text, so that another spelling or zone name is no edit.
    /// `run.tick` must not be in the future.
    fn is_edited_since(&self, run: &Run) -> bool {
        let Timing::Schedule(schedule) = &self.timing else { return true };
        let has_same_next_tick = || match run.cadence {
            Cadence::Unknown => true,
            cadence => {
                cadence == Cadence::NextTick(schedule.get_next_tick(run.tick.0).map(WallTime))
            }
        };
        !(run.tick.0 >= 0 && schedule.has_tick(run.tick.0) && has_same_next_tick())
    }

    /// Returns whether `run` could repeat or overlap an unknown run that was granted by `since`.
    pub fn may_conflict(&mut self, call: &Call, run: &Run, since: WallTime) -> Result<bool> {
        let lease_until = since + self.policy.lease.unwrap_or(0);
        Ok(match self.get_trigger_at(call, since)? {
            None => false,
            Some(Trigger::Tick(tick)) => run.tick <= tick,
            Some(Trigger::Delay(delay)) => call.now() < lease_until + delay,
            Some(Trigger::Manual) => call.now() < lease_until,
        })
    }
}
