//! The `JOB` commands, against real servers.

mod arguments;
mod calendar;
mod cron;
mod daylight_saving;
mod overdue;
mod replication;
mod runs;
mod ticks;
mod triggers;

use std::sync::atomic::{AtomicU32, Ordering};

use harness::{Client, Reply, Server, generate_token, unix_ms};

const A: &str = "token-of-node-aaaa";
const B: &str = "token-of-node-bbbb";
const C: &str = "token-of-node-cccc";
/// A whole hour, so it is a tick of most schedules in these tests.
const START: &str = "2027-01-02T10:00:00Z";
const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

/// A server with a frozen clock, and a connection to it. The job's key is `j`.
struct Scheduler {
    server: Server,
    client: Client,
}

impl Scheduler {
    fn start() -> Self {
        let server = Server::builder().clock_at(START).start();
        let client = server.client();
        Self { server, client }
    }

    /// Sets the clock to `offset` milliseconds after [`START`].
    fn at(&mut self, offset: i64) -> &mut Self {
        self.at_unix_ms(unix_ms(START) + offset)
    }

    fn at_unix_ms(&mut self, now: i64) -> &mut Self {
        self.server.clock().freeze_at_ms(now);
        self
    }

    /// The granted tick, in milliseconds after [`START`].
    #[track_caller]
    fn claim(&mut self, token: &str, options: &str) -> Option<i64> {
        let reply = self.client.call(format!("JOB.CLAIM j {token} {options}"));
        (!reply.is_nil()).then(|| reply.number() - unix_ms(START))
    }

    /// Claims with a new token. Returns the tick in Unix milliseconds.
    #[track_caller]
    fn claim_with_new_token(&mut self, options: &str) -> Option<i64> {
        let offset = self.claim(&generate_token(), options)?;
        Some(unix_ms(START) + offset)
    }

    /// Forgets the job and claims it. Returns the tick in milliseconds after [`START`].
    #[track_caller]
    fn claim_first_tick(&mut self, options: &str) -> Option<i64> {
        self.client.call("JOB.FORGET j");
        self.claim(A, options)
    }

    /// The tick that is due at `now`, in Unix milliseconds. `ATTEMPTS` differs on each call, so the
    /// server cannot use its cached schedule.
    #[track_caller]
    fn compute_tick_at(&mut self, now: i64, schedule: &str) -> i64 {
        static CALLS: AtomicU32 = AtomicU32::new(1);
        let options = format!("{schedule} ATTEMPTS {}", CALLS.fetch_add(1, Ordering::Relaxed));
        unix_ms(START) + self.at_unix_ms(now).claim_first_tick(&options).expect("a tick")
    }

    /// Sends `JOB.DONE` or `JOB.FAIL`, and returns whether it was accepted.
    #[track_caller]
    fn report_outcome(&mut self, verb: &str, token: &str) -> bool {
        let reply = self.client.call(format!("JOB.{verb} j {token}"));
        assert!(reply == "OK" || reply.is_nil(), "{reply:?}");
        !reply.is_nil()
    }

    #[track_caller]
    fn get_info(&mut self, field: &str) -> Reply {
        self.client.call("JOB.INFO j").field(field)
    }
}
