//! A run of a job, and the rule that decides which token runs a tick.

use serde::{Deserialize, Serialize};

use crate::time::clock::{Millis, WallTime};

/// The default of `LATE` for the first claim after a schedule has changed.
const EDITED_SCHEDULE_LATE_MS: Millis = 5 * 60_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Run {
    /// For a manual run, `tick`, `attempt` and `cadence` are those of the previous scheduled run.
    pub tick: WallTime,
    /// 0 if the job has had only manual runs.
    pub attempt: u32,
    #[serde(with = "serde_bytes")]
    pub token: Box<[u8]>,
    pub claimed_at: WallTime,
    pub lease_until: Option<WallTime>,
    pub end: Option<RunResult>,
    pub cadence: Cadence,
    pub manual: Option<ManualRun>,
}

/// When the next scheduled run is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cadence {
    /// The run is from a value of format 1, or the job has had only manual runs.
    Unknown,
    /// `None` after the schedule's last tick.
    NextTick(Option<WallTime>),
    /// This long after the run ends.
    Delay(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ManualRun {
    /// Counts the manual runs since the previous scheduled run.
    pub sequence: u32,
    /// The state in which that scheduled run was left.
    pub scheduled_state: RunState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunResult {
    pub at: WallTime,
    pub succeeded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RunState {
    /// Granted without a lease, so no further call is required.
    Claimed,
    Running,
    Lapsed,
    Done,
    Failed,
}

/// What a claim asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Tick(WallTime),
    Delay(Millis),
    Manual,
}

#[derive(Clone, Copy)]
pub struct ClaimPolicy {
    pub late: Option<Millis>,
    pub lease: Option<Millis>,
    pub attempts: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ClaimDecision {
    Refused,
    /// A retry: this tick is already granted to the token.
    Repeated(WallTime),
    /// A retry after the lease has ended, with a new lease.
    Renewed(Run),
    /// For [`Trigger::Tick`], the caller sets `cadence`.
    Granted(Run),
}

impl Run {
    /// Returns a sort key that increases with each new run, result and lease extension.
    pub fn get_progress(&self) -> impl Ord + use<> {
        let manual_sequence = self.manual.map(|manual| manual.sequence);
        (self.tick, self.attempt, manual_sequence, self.end.is_some(), self.lease_until)
    }

    /// Returns the reply to the claim: the tick, or the start of a manual run.
    pub fn get_granted_time(&self) -> WallTime {
        if self.manual.is_some() { self.claimed_at } else { self.tick }
    }

    /// Returns when the run ended or, if it has no result, when its lease ends.
    fn get_end_time(&self) -> WallTime {
        self.end.map(|end| end.at).or(self.lease_until).unwrap_or(self.claimed_at)
    }

    pub fn get_next_tick(&self) -> Option<WallTime> {
        match self.cadence {
            Cadence::Unknown => None,
            Cadence::NextTick(next_tick) => next_tick,
            Cadence::Delay(delay) => Some(self.get_end_time() + delay),
        }
    }

    /// Returns how long the next tick has been due.
    pub fn get_overdue_ms(&self, now: WallTime) -> Millis {
        self.get_next_tick().map_or(0, |next_tick| (now - next_tick).max(0))
    }

    /// Returns the state of the latest run that is not manual.
    pub fn get_scheduled_state(&self, now: WallTime) -> RunState {
        self.manual.map_or_else(|| self.get_state(now), |manual| manual.scheduled_state)
    }

    pub fn get_state(&self, now: WallTime) -> RunState {
        match (self.end, self.lease_until) {
            (Some(RunResult { succeeded: true, .. }), _) => RunState::Done,
            (Some(_), _) => RunState::Failed,
            (None, Some(until)) if now < until => RunState::Running,
            (None, Some(_)) => RunState::Lapsed,
            (None, None) => RunState::Claimed,
        }
    }
}

impl RunState {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Claimed => "claimed",
            Self::Running => "running",
            Self::Lapsed => "lapsed",
            Self::Done => "done",
            Self::Failed => "failed",
        }
    }
}

/// `is_schedule_edited` returns whether the claim's schedule differs from that of a scheduled run.
pub fn decide_claim(
    latest_run: Option<&Run>,
    token: &[u8],
    trigger: Trigger,
    policy: ClaimPolicy,
    now: WallTime,
    is_schedule_edited: impl FnOnce(&Run) -> bool,
) -> ClaimDecision {
    let lease_until = policy.lease.map(|lease| now + lease);
    let mut attempt = 1;
    if let Some(run) = latest_run {
        let is_holder = *run.token == *token;
        let is_retry = is_holder && run.manual.is_some() == (trigger == Trigger::Manual);
        let is_due = match trigger {
            Trigger::Tick(tick) => tick > run.tick,
            Trigger::Delay(delay) => now >= run.get_end_time() + delay,
            Trigger::Manual => !is_retry,
        };
        let has_attempt_left = || {
            trigger == Trigger::Tick(run.tick)
                && run.attempt < policy.attempts
                && matches!(run.get_scheduled_state(now), RunState::Lapsed | RunState::Failed)
        };
        match (run.get_state(now), is_retry) {
            (RunState::Running, true) => return ClaimDecision::Repeated(run.get_granted_time()),
            (RunState::Running, false) => return ClaimDecision::Refused,
            // This applies to any token, so that a client that reuses its token does not repeat its
            // old tick.
            _ if is_due => {}
            (RunState::Claimed, true) => return ClaimDecision::Repeated(run.tick),
            (RunState::Lapsed, true) => {
                return ClaimDecision::Renewed(Run { lease_until, ..run.clone() });
            }
            _ if !is_holder && has_attempt_left() => attempt = run.attempt + 1,
            _ => return ClaimDecision::Refused,
        }
    }
    let previous_tick = latest_run.map_or(WallTime(-1), |run| run.tick);
    let (tick, attempt, cadence, manual) = match trigger {
        Trigger::Tick(tick) => {
            let is_edited =
                || latest_run.filter(|run| run.attempt > 0).is_some_and(is_schedule_edited);
            let is_late = match policy.late {
                Some(late) => now - tick > late,
                None => now - tick > EDITED_SCHEDULE_LATE_MS && is_edited(),
            };
            if is_late {
                return ClaimDecision::Refused;
            }
            (tick, attempt, Cadence::Unknown, None)
        }
        Trigger::Delay(delay) => (now.max(previous_tick + 1), 1, Cadence::Delay(delay), None),
        Trigger::Manual => {
            let previous = latest_run.and_then(|run| run.manual);
            let manual = ManualRun {
                sequence: previous.map_or(1, |manual| manual.sequence.saturating_add(1)),
                scheduled_state: latest_run
                    .map_or(RunState::Done, |run| run.get_scheduled_state(now)),
            };
            let (attempt, cadence) =
                latest_run.map_or((0, Cadence::Unknown), |run| (run.attempt, run.cadence));
            (previous_tick, attempt, cadence, Some(manual))
        }
    };
    let (token, claimed_at) = (token.into(), now);
    ClaimDecision::Granted(Run {
        tick,
        attempt,
        token,
        claimed_at,
        lease_until,
        end: None,
        cadence,
        manual,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONCE: ClaimPolicy = ClaimPolicy { late: None, lease: None, attempts: 1 };
    const LEASED: ClaimPolicy = ClaimPolicy { lease: Some(50), attempts: 2, ..ONCE };

    fn decide_at(
        latest_run: Option<&Run>,
        token: &[u8],
        tick: i64,
        policy: ClaimPolicy,
        now: i64,
    ) -> ClaimDecision {
        decide_claim(
            latest_run,
            token,
            Trigger::Tick(WallTime(tick)),
            policy,
            WallTime(now),
            |_| false,
        )
    }

    fn expect_granted(claim: ClaimDecision) -> Run {
        let ClaimDecision::Granted(run) = claim else { panic!("{claim:?}") };
        run
    }

    #[test]
    fn a_tick_is_granted_to_one_token_and_never_decreases() {
        let run = expect_granted(decide_at(None, b"a", 100, ONCE, 100));
        assert_eq!(decide_at(Some(&run), b"b", 100, ONCE, 150), ClaimDecision::Refused);
        assert_eq!(decide_at(Some(&run), b"b", 0, ONCE, 50), ClaimDecision::Refused);
        assert_eq!(
            decide_at(Some(&run), b"a", 100, ONCE, 199),
            ClaimDecision::Repeated(WallTime(100))
        );
        assert_eq!(expect_granted(decide_at(Some(&run), b"a", 200, ONCE, 200)).tick.0, 200);
        assert_eq!(expect_granted(decide_at(Some(&run), b"b", 200, ONCE, 200)).tick.0, 200);
        assert_eq!(
            decide_at(Some(&run), b"b", 200, ClaimPolicy { late: Some(9), ..ONCE }, 210),
            ClaimDecision::Refused
        );
    }

    #[test]
    fn every_run_has_more_progress_and_no_tick_exceeds_its_attempts() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut latest_run, mut now, mut attempts) = (None::<Run>, WallTime(0), Vec::new());
            for _ in 0..200 {
                now = now + rng.i64(0..30);
                let tick = Trigger::Tick(WallTime(now.0 / 200 * 200));
                let trigger = [tick, tick, Trigger::Manual, Trigger::Delay(100)][rng.usize(..4)];
                let (token, previous) = ([rng.u8(..3)], latest_run.as_ref());
                if let ClaimDecision::Granted(run) =
                    decide_claim(previous, &token, trigger, LEASED, now, |_| false)
                {
                    assert!(previous.is_none_or(|run| run.get_state(now) != RunState::Running));
                    assert!(
                        previous.map(Run::get_progress) < Some(run.get_progress()),
                        "seed {seed}"
                    );
                    if trigger != Trigger::Manual {
                        assert!(run.attempt <= 2 && !attempts.contains(&(run.tick, run.attempt)));
                        attempts.push((run.tick, run.attempt));
                    }
                    let end = rng.bool().then(|| RunResult { at: now, succeeded: rng.bool() });
                    latest_run = Some(Run { end, ..run });
                }
            }
            assert!(attempts.len() > 5);
        }
    }

    #[test]
    fn a_lease_blocks_later_ticks_and_its_expiry_allows_another_attempt() {
        let first = expect_granted(decide_at(None, b"a", 100, LEASED, 100));
        assert_eq!(decide_at(Some(&first), b"b", 120, LEASED, 149), ClaimDecision::Refused);
        let second = expect_granted(decide_at(Some(&first), b"b", 100, LEASED, 150));
        assert_eq!(second.attempt, 2);
        assert_eq!(decide_at(Some(&second), b"c", 100, LEASED, 200), ClaimDecision::Refused);
    }
}
