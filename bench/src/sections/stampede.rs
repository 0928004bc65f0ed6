//! Readers of one hot entry that keeps expiring, in front of a slow database.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::client::Expect::Value;
use crate::client::resp::{self, OK, ONE};
use crate::client::{Names, Next, Plan, Step};
use crate::node::Node;
use crate::report::Table;
use crate::run::Run;
use crate::stats::{interleave, medians, quantile};

const READERS: usize = 500;
const THINK_TIME: Duration = Duration::from_millis(20);
const DATABASE_LATENCY: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A reader's transition after a reply.
#[derive(Clone, Copy)]
enum Transition {
    Done,
    Go(usize),
    LoadAndGo(usize),
    PollAndGo(usize),
    Fail,
}
use Transition::{Done, Fail, Go, LoadAndGo, PollAndGo};

/// A command, the transition after its expected reply, and the transition after nil.
type ReadStep = (Step, Transition, Transition);

const GET: Step = ("GET $key", Value);
const SET: Step = ("SET $key $value PX 500", OK);
const LEASED_GET: ReadStep = (("CACHE.GET $key $new WAIT 5s", Value), Done, LoadAndGo(1));

#[rustfmt::skip]
const READ_PATHS: &[(&str, &[ReadStep])] = &[
    ("CACHE.GET WAIT", &[LEASED_GET, (("CACHE.FILL $key $new 500ms $value JITTER 0", OK), Done, Fail)]),
    ("CACHE.GET WAIT, STALE", &[LEASED_GET, (("CACHE.FILL $key $new 500ms $value JITTER 0 STALE 5s", OK), Done, Fail)]),
    ("GET, then SET", &[(GET, Done, LoadAndGo(1)), (SET, Done, Fail)]),
    ("SET NX mutex, polled every 10 ms", &[
        (GET, Done, Go(1)),
        (("SET $key:mutex $new NX PX 10000", OK), Go(2), PollAndGo(0)),
        // Reads again under the mutex: the last holder may just have filled it.
        (GET, Go(4), LoadAndGo(3)),
        (SET, Go(4), Fail),
        (("@release 1 $key:mutex $new", ONE), Done, Fail),
    ]),
];

pub fn run(run: &mut Run) -> Result<()> {
    let mut table = Table::new(
        "Cache stampede",
        "500 readers, each pausing about 20 ms between reads, from a cold start. The entry lives \
         500 ms. The database is a 50 ms pause, however many load at once, which flatters the \
         paths that load most.",
        &["Read path", ">Reads", ">Database loads", ">p99 ms", ">p99.9 ms", ">Commands a read"],
    );
    let node = Node::start_standalone();
    let samples = interleave(READ_PATHS.len(), run.rounds(3), |at| {
        node.admin().assert_ok("FLUSHALL");
        stampede(&node, READ_PATHS[at].1, run.millis(1500))
    })?;
    for ((name, _), rounds) in READ_PATHS.iter().zip(&samples) {
        table.figures(&[name], &medians(rounds));
    }
    table.print();
    Ok(())
}

#[derive(Clone, Default)]
struct Reader {
    /// The read in progress: its number, from which its token is derived, and its start time.
    read: Option<(u64, Instant)>,
    step: usize,
}

fn stampede(node: &Node, read_steps: &[ReadStep], time: Duration) -> Result<[f64; 5]> {
    let steps: Vec<_> = read_steps.iter().map(|(step, ..)| *step).collect();
    let plan = Plan::new(node, Names::ONE_KEY, &steps)?;
    let mut connections = node.connect_group(READERS)?;
    let mut readers = vec![Reader::default(); READERS];
    let (mut times, mut loads, mut commands) = (Vec::new(), 0, 0);
    let jittered = |pause: Duration| Next::Sleep(pause.mul_f64(0.5 + fastrand::f64()));
    let start = Instant::now();
    connections.run(|client, reply, out| {
        let reader = &mut readers[client];
        let (number, began) = *reader.read.get_or_insert((commands, Instant::now()));
        if let Some(reply) = reply {
            let (_, on_reply, on_nil) = read_steps[reader.step];
            let transition = if resp::is_nil(reply) { on_nil } else { on_reply };
            if !resp::is_nil(reply) || matches!(transition, Fail) {
                plan.check(reader.step, reply)?;
            }
            match transition {
                Go(step) => reader.step = step,
                LoadAndGo(step) => {
                    (reader.step, loads) = (step, loads + 1);
                    return Ok(Next::Sleep(DATABASE_LATENCY));
                }
                PollAndGo(step) => {
                    reader.step = step;
                    return Ok(jittered(POLL_INTERVAL));
                }
                Done | Fail => {
                    times.push(began.elapsed().as_secs_f64() * 1e3);
                    *reader = Reader::default();
                    let over = start.elapsed() > time;
                    return Ok(if over { Next::Stop } else { jittered(THINK_TIME) });
                }
            }
        }
        commands += 1;
        plan.write(reader.step, number, out);
        Ok(Next::Read)
    })?;
    let reads = times.len() as f64;
    let (p99, p999) = (quantile(&times, 0.99), quantile(&times, 0.999));
    Ok([reads, f64::from(loads), p99, p999, commands as f64 / reads])
}
