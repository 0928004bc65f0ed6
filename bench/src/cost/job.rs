//! Scheduled jobs. A year between ticks keeps a new one from starting in the middle of a row.

use super::{Fixture, Load, Row};
use crate::client::Expect::{Array, Nil, Text};
use crate::client::Step;
use crate::client::resp::{OK, ONE};

/// `JOB` has no `ASYNC`, so its peers wait for the replica too.
const WAIT: Step = ("WAIT 1 5000", ONE);
const CLAIM_NEW: &[Step] = &[("JOB.CLAIM $new $token EVERY 365d LEASE 1h", Text)];
const LUA_CLAIM_NEW: Step = ("@claim 1 $new $token 31536000000", Text);
const RUNNING: Fixture =
    Fixture::new("job", &[("JOB.CLAIM $key $token EVERY 365d LEASE 1h", Text)]);
const LUA_RUNNING: Fixture = Fixture::new("job-lua", &[("@claim 1 $key $token 31536000000", Text)]);

pub const CLAIM: Load = Load::new("JOB.CLAIM", CLAIM_NEW);
pub const LUA_CLAIM: Load = Load::lua(&[LUA_CLAIM_NEW, WAIT]);
pub const EVERY_SECOND: Load = Load::new(
    "CRON, every second",
    &[("JOB.CLAIM $new $token CRON '* * * * * *' TZ Europe/Paris", Text)],
);
pub const DAILY: Load =
    Load::new("JOB.CLAIM", &[("JOB.CLAIM $new $token CRON '0 0 3 * * *' TZ Europe/Paris", Text)]);
pub const LEAP_DAY: Load =
    Load::new("JOB.CLAIM", &[("JOB.CLAIM $new $token CRON '0 0 0 29 2 *' TZ Europe/Paris", Text)]);

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    &[CLAIM.named("JOB.CLAIM †‡"), LUA_CLAIM],
    &[DAILY.named("JOB.CLAIM CRON †‡"), LUA_CLAIM.named("Lua, no cron")],
    &[
        Load::new("JOB.CLAIM QUARTZ †‡", &[("JOB.CLAIM $new $token QUARTZ '0 0 3 LW * ?' TZ Europe/Paris", Text)]),
        LUA_CLAIM.named("Lua, no cron"),
    ],
    &[
        Load::new("JOB.CLAIM, taken", &[("JOB.CLAIM $key $other EVERY 365d", Nil)]).on(RUNNING),
        Load::lua(&[("@claim 1 $key $other 31536000000", Nil)]).on(LUA_RUNNING),
    ],
    &[
        Load::new("JOB.EXTEND †‡", &[("JOB.EXTEND $key $token 1h", OK)]).on(RUNNING),
        Load::lua(&[("@job_extend 1 $key $token 3600000", OK), WAIT]).on(LUA_RUNNING),
    ],
    &[
        Load::new("JOB.DONE", &[("JOB.DONE $new $token", OK)]).after(CLAIM_NEW),
        Load::lua(&[("@job_finish 1 $new $token done", OK)]).after(&[LUA_CLAIM_NEW]),
    ],
    &[
        Load::new("JOB.FAIL", &[("JOB.FAIL $new $token", OK)]).after(CLAIM_NEW),
        Load::lua(&[("@job_finish 1 $new $token failed", OK)]).after(&[LUA_CLAIM_NEW]),
    ],
    &[
        Load::new("JOB.DONE, not the runner", &[("JOB.DONE $key $other", Nil)]).on(RUNNING),
        Load::lua(&[("@job_finish 1 $key $other done", Nil)]).on(LUA_RUNNING),
    ],
    &[
        Load::new("JOB.FORGET †‡", &[("JOB.FORGET $new", OK)]).after(CLAIM_NEW),
        Load::new("DEL", &[("DEL $new", ONE), WAIT]).after(&[LUA_CLAIM_NEW]),
    ],
    &[
        Load::new("JOB.INFO", &[("JOB.INFO $key", Array)]).on(RUNNING),
        Load::new("HGETALL", &[("HGETALL $key", Array)]).on(LUA_RUNNING),
    ],
];
