//! Many clients contending for one lock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::per_call::MAX_CONSTANT_COST_RATIO;
use crate::client::Expect::{Array, Integer, Text};
use crate::client::resp::{self, OK, ONE};
use crate::client::{ConnectionGroup, Names, Next, Plan, Step};
use crate::node::Node;
use crate::pinned::Pinned;
use crate::report::{Goal, Table};
use crate::run::Run;
use crate::stats::{interleave, median, medians, quantile};

#[derive(Clone, Copy)]
struct Lock {
    name: &'static str,
    /// Acquire, release and, if the lock has one, the wait for a signal after a failed acquire.
    steps: &'static [Step],
    /// The mean polling interval after a failed acquire, if the lock has no signal.
    poll: Duration,
}

const ACQUIRE: usize = 0;
const RELEASE: usize = 1;
const AWAIT_SIGNAL: usize = 2;

const SET_NX: Step = ("SET $key $who NX PX 60000", OK);
const POLLING: &[Step] = &[SET_NX, ("@release 1 $key $who", ONE)];

const fn lock(name: &'static str, steps: &'static [Step], poll_ms: u64) -> Lock {
    let poll = Duration::from_millis(poll_ms);
    Lock { name, steps, poll }
}

#[rustfmt::skip]
const LOCKS: [Lock; 4] = [
    lock("LOCK.ACQUIRE WAIT", &[("LOCK.ACQUIRE $key 60s TOKEN $who WAIT 60s", Text), ("LOCK.RELEASE $key $who", OK)], 0),
    lock("SET NX, polled every 1 ms", POLLING, 1),
    lock("SET NX, polled every 10 ms", POLLING, 10),
    lock("Lua, signalled by BLPOP", &[SET_NX, ("@release_and_signal 2 $key $key:signal $who", ONE), ("BLPOP $key:signal 60", Array)], 0),
];

/// No lock, only Redis's own queue: the lower bound on the cost of a fair handoff.
#[rustfmt::skip]
const BLPOP_BASELINE: Lock = lock("BLPOP and LPUSH of a baton", &[("BLPOP baton 60", Array), ("LPUSH baton x", Integer)], 0);

pub fn contention(run: &mut Run) -> Result<()> {
    let mut table = Table::new(
        "Contention for one lock",
        "Each client asks again as soon as it has released. A hand-over is a grant to a client \
         other than the last holder. Spread is the least-served client's grants over the \
         best-served one's. Polling is jittered. The baton is no lock, as it has no owner and no TTL: \
         it shows the most that a fair queue can do.",
        &[
            "Load",
            "Lock",
            ">Hand-overs/s",
            ">Grants/s",
            ">p99 wait, ms",
            ">Max wait, ms",
            ">Spread",
        ],
    );
    let node = Node::start_standalone();
    node.admin().call("LPUSH baton x");
    let locks = [&LOCKS[..], &[BLPOP_BASELINE]].concat();
    for (hold_ms, clients) in [(0, 16), (0, 256), (1, 16), (1, 256)] {
        let name = format!("{clients} clients, {hold_ms} ms hold");
        if !run.matches_filter(&name) {
            continue;
        }
        let mut connections = node.connect_group(clients)?;
        let hold = Duration::from_millis(hold_ms);
        // Long enough for every client to get several grants.
        let time = run.millis(500 + 6 * hold_ms * clients as u64);
        let samples = interleave(locks.len(), run.rounds(3), |at| {
            let load = Contention { lock: locks[at], active_clients: clients, hold, time };
            Ok(run_contention(&node, &mut connections, load)?.figures())
        })?;
        let results: Vec<_> = samples.iter().map(|rounds| medians(rounds)).collect();
        for (at, figures) in results.iter().enumerate() {
            table.figures(&[if at == 0 { &name } else { "" }, locks[at].name], figures);
        }
        record_targets(run, &name, hold, &results);
    }
    table.print();
    Ok(())
}

fn record_targets(run: &mut Run, name: &str, hold: Duration, results: &[[f64; 5]]) {
    let best = (1..LOCKS.len()).max_by(|&a, &b| results[a][0].total_cmp(&results[b][0]));
    let best = best.expect("there are alternatives");
    let ([rate, _, p99, _, spread], [their_rate, _, their_p99, ..]) = (results[0], results[best]);
    let against = |what| format!("{name}: {what} against {}", LOCKS[best].name);
    if hold.is_zero() {
        run.target(&against("hand-overs"), Goal::AtLeast(2.0), rate / their_rate, "×");
        let bars = LOCKS.iter().zip(results).map(|(lock, at)| (lock.name, at[0]));
        let unit = "hand-overs per second; more is better";
        run.add_chart_panel(&format!("One lock, {name}"), unit, bars.collect());
    } else {
        run.target(&against("p99 wait"), Goal::AtMost(0.5), p99 / their_p99, "×");
        run.target(&format!("{name}: spread"), Goal::AtLeast(0.8), spread, "");
    }
}

pub fn waiters(run: &mut Run) -> Result<()> {
    let mut table = Table::new(
        "A hand-over as the queue grows",
        "Server CPU in ns per hand-over, network included. A connection that was long idle is out of \
         the processor's cache, so the ratio compares the two cases that have as many: in the first \
         of them, they take turns to be among the 10.",
        &["Queue", ">10 waiters", ">10 of 10,000", ">10,000 waiters", ">Ratio"],
    );
    let node = Node::start_standalone();
    let connection_count = run.count(10_000) as usize + 1;
    let mut connection_groups = [node.connect_group(11)?, node.connect_group(connection_count)?];
    let cases = [(0, 11), (1, 11), (1, connection_count)];
    node.admin().call("LPUSH baton x");
    for lock in [LOCKS[0], BLPOP_BASELINE] {
        let samples = interleave(cases.len(), run.rounds(5), |at| {
            let _pinned = Pinned::with([node.pid()])?;
            let ((connections, active_clients), time) = (cases[at], run.millis(1500));
            let load = Contention { lock, active_clients, hold: Duration::ZERO, time };
            let (statistics, cpu) = node
                .measure_cpu(|| run_contention(&node, &mut connection_groups[connections], load))?;
            Ok(cpu / statistics.waits.len() as f64)
        })?;
        let [few, rotating, many] = [0, 1, 2].map(|at| median(&samples[at]));
        table.figures(&[lock.name], &[few, rotating, many, many / rotating]);
        if lock.name != BLPOP_BASELINE.name {
            let measure = "Hand-over with 10,000 waiters: CPU against 10, of as many connections";
            run.target(measure, Goal::AtMost(MAX_CONSTANT_COST_RATIO), many / rotating, "×");
        }
    }
    table.print();
    Ok(())
}

#[derive(Clone, Copy)]
struct Contention {
    lock: Lock,
    /// How many of the clients hold or wait for the lock at any time.
    active_clients: usize,
    hold: Duration,
    time: Duration,
}

struct Statistics {
    time: Duration,
    /// Each client's grants within the time.
    grants: Vec<u32>,
    handoffs: u32,
    /// The wait of every grant in milliseconds, including those still pending at the deadline.
    waits: Vec<f64>,
}

impl Statistics {
    fn figures(&self) -> [f64; 5] {
        let grants: Vec<_> = self.grants.iter().copied().map(f64::from).collect();
        [
            f64::from(self.handoffs) / self.time.as_secs_f64(),
            grants.iter().sum::<f64>() / self.time.as_secs_f64(),
            quantile(&self.waits, 0.99),
            quantile(&self.waits, 1.0),
            quantile(&grants, 0.0) / quantile(&grants, 1.0),
        ]
    }
}

fn run_contention(
    node: &Node,
    connections: &mut ConnectionGroup,
    load: Contention,
) -> Result<Statistics> {
    let Contention { lock, active_clients, hold, time } = load;
    let plan = Plan::new(node, Names::ONE_KEY, lock.steps)?;
    let start = Instant::now();
    let mut statistics =
        Statistics { time, grants: vec![0; connections.size()], handoffs: 0, waits: Vec::new() };
    // Each client's step, sent or about to be, and when it began to wait.
    let mut clients = vec![(ACQUIRE, None); connections.size()];
    let (mut last_holder, mut held) = (None, false);
    let mut inactive = VecDeque::from_iter(active_clients..connections.size());
    let mut is_starting = vec![true; connections.size()];
    connections.run(|client, reply, out| {
        if std::mem::take(&mut is_starting[client]) && client >= active_clients {
            return Ok(Next::Stop);
        }
        let now = Instant::now();
        let in_time = now - start < time;
        let (step, since) = &mut clients[client];
        let requested_at = *since.get_or_insert(now);
        match reply {
            None => {}
            Some(reply) if *step == ACQUIRE && resp::is_nil(reply) => {
                if plan.steps() <= AWAIT_SIGNAL {
                    return Ok(Next::Sleep(lock.poll.mul_f64(0.5 + fastrand::f64())));
                }
                *step = AWAIT_SIGNAL;
            }
            Some(reply) if *step == ACQUIRE => {
                plan.check(ACQUIRE, reply)?;
                ensure!(!held, "{} had two holders", lock.name);
                statistics.waits.push((now - requested_at).as_secs_f64() * 1e3);
                statistics.grants[client] += u32::from(in_time);
                statistics.handoffs += u32::from(in_time && last_holder != Some(client));
                (*step, last_holder, held) = (RELEASE, Some(client), true);
                if !hold.is_zero() {
                    return Ok(Next::Sleep(hold));
                }
            }
            Some(reply) => {
                plan.check(*step, reply)?;
                if *step == RELEASE {
                    if !in_time {
                        return Ok(Next::Stop);
                    }
                    *since = Some(now);
                    if let Some(next) = inactive.pop_front() {
                        inactive.push_back(client);
                        (*step, *since) = (ACQUIRE, None);
                        return Ok(Next::SwitchTo(next));
                    }
                }
                *step = ACQUIRE;
            }
        }
        held &= *step != RELEASE;
        plan.write(*step, client as u64, out);
        Ok(Next::Read)
    })?;
    Ok(statistics)
}
