//! The overhead of the loaded module on commands that are not its own.
//!
//! Two processes of one program can differ by a few percent for their whole lifetime, through
//! memory layout. So many short rounds are paired within one set of servers, and many sets are
//! averaged.

use std::time::Duration;

use anyhow::Result;
use harness::Builder;

use crate::client::Expect::{Text, Value};
use crate::client::resp::OK;
use crate::client::{ConnectionGroup, LoadGenerator, Names, Next, Plan, Step};
use crate::node::Node;
use crate::pinned::Pinned;
use crate::report::{Goal, Table};
use crate::run::Run;
use crate::stats::{interleave, mean_and_error, median};

const SET: Step = ("SET $key $value", OK);

const SET_EX: Step = ("SET $key $value EX 3600", OK);
const GET: Step = ("GET $key", Value);
const WAITERS: usize = 100;
/// With one key, its position in the hash table would be most of the noise.
const NAMES: Names = Names { keys: WAITERS as u64, ..Names::ONE_KEY };
const SETS: usize = 12;
/// For this long after a new Sentinel connects, the module inspects every command for its hello.
const DISCOVERY_WINDOW_MS: u64 = 6000;
/// The median of short rounds would miss what the module does on a timer, so that is timed
/// separately.
const IDLE_SETS: usize = 3;

/// A name, a command, the pipeline's depth and the calls in a round.
const CALLS: &[(&str, Step, usize, u64)] = &[
    ("SET, pipelined", SET, 1000, 10_000),
    ("GET, pipelined", GET, 1000, 10_000),
    ("SET EX, pipelined", SET_EX, 1000, 10_000),
    ("SET, one at a time", SET, 1, 300),
    ("GET, one at a time", GET, 1, 300),
];

#[derive(Clone, Copy, PartialEq)]
enum State {
    Plain,
    Loaded,
    Waiters,
}

/// The first has no module, and the others are compared with it.
type Servers = &'static [(&'static str, State)];

/// The second is identical to the first, and so shows the noise.
const SERVERS: Servers = &[
    ("No module", State::Plain),
    ("No module again", State::Plain),
    ("Module in use", State::Loaded),
    ("100 waiters queued", State::Waiters),
];

pub fn run_standalone(run: &mut Run) -> Result<()> {
    compare(run, "a server", SERVERS, Node::start)
}

pub fn run_with_sentinel(run: &mut Run) -> Result<()> {
    compare(run, "a primary with a replica and Sentinel", &SERVERS[..3], Node::start_with_sentinel)
}

fn compare(run: &mut Run, setup: &str, servers: Servers, start: fn(Builder) -> Node) -> Result<()> {
    let calls: Vec<_> = CALLS.iter().filter(|call| run.matches_filter(call.0)).collect();
    // For each call and server, a figure from every set.
    let mut figures = vec![vec![Vec::new(); servers.len()]; calls.len()];
    let mut idle = vec![Vec::new(); servers.len()];
    for _ in 0..run.pick(SETS, 2) {
        let subjects = servers.iter().map(|&(_, state)| Subject::start(state, start));
        let mut subjects = subjects.collect::<Result<Vec<_>>>()?;
        if subjects[0].node.has_replica() {
            std::thread::sleep(run.millis(DISCOVERY_WINDOW_MS));
        }
        let _pinned = Pinned::with(subjects.iter().map(|at| at.node.pid()))?;

        // Untimed, since a server's first rounds are a few percent slower than the rest.
        interleave(subjects.len(), run.pick(21, 1), |at| subjects[at].time(SET, 1000, 10_000))?;
        for (&&(_, step, depth, count), figures) in calls.iter().zip(&mut figures) {
            let samples = interleave(subjects.len(), run.pick(21, 3), |at| {
                subjects[at].time(step, depth, count)
            })?;
            figures[0].push(median(&samples[0]));
            for (rounds, figures) in samples.iter().zip(figures).skip(1) {
                let pairs = rounds.iter().zip(&samples[0]);
                let extra: Vec<_> = pairs.map(|(ns, plain)| (ns / plain - 1.0) * 100.0).collect();
                figures.push(median(&extra));
            }
        }
        if idle[0].len() < IDLE_SETS {
            for (subject, shares) in subjects.iter().zip(&mut idle) {
                shares.push(subject.idle_percent(run.millis(1000))?);
            }
        }
    }
    let mut columns = vec!["Call".to_owned()];
    columns.extend(servers.iter().map(|(name, _)| format!(">{name}")));
    let mut table = Table::new(
        &format!("Plain commands on {setup}"),
        &format!(
            "Server CPU per call, and the change from it ± one standard error, over {SETS} sets of \
             warmed servers, on the client's core. The second plain server shows the noise. Each \
             waiter is on a key of its own."
        ),
        &columns,
    );
    for ((call, ..), figures) in calls.iter().zip(&figures) {
        let mut cells = vec![(*call).into(), format!("{:.0} ns", median(&figures[0]))];
        for ((server, state), sets) in servers.iter().zip(figures).skip(1) {
            let (mean, error) = mean_and_error(sets);
            cells.push(format!("{mean:+.1}% ± {error:.1}"));
            if matches!(state, State::Loaded | State::Waiters) {
                let measure = format!("{call}, on {setup}, {}: extra CPU", server.to_lowercase());
                run.target(&measure, Goal::AtMost(2.0), mean, "%");
            }
        }
        table.row(cells);
    }
    let idle = Vec::from_iter(idle.iter().map(|shares| median(shares)));
    table.figures(&["Idle, % of a core"], &idle);
    table.print();
    Ok(())
}

struct Subject {
    node: Node,
    connection: ConnectionGroup,
    _idle_connections: ConnectionGroup,
}

impl Subject {
    /// Every server has as many connections and keys; only the module's state differs.
    fn start(state: State, start: fn(Builder) -> Node) -> Result<Self> {
        let node = start(match state {
            State::Plain => Node::builder().without_module(),
            _ => Node::builder(),
        });
        let mut connection = node.connect_group(1)?;
        let mut idle_connections = node.connect_group(WAITERS)?;
        let serial = match state {
            State::Plain => ("SET serial 1 EX 3600", OK),
            _ => ("SERIAL.NEXT serial 7", Text),
        };
        let take = match state {
            State::Loaded | State::Waiters => ("LOCK.ACQUIRE $new 1h TOKEN $token", Text),
            State::Plain => ("SET $new $token NX EX 3600", OK),
        };
        let steps = [SET, serial, take];
        let plan = Plan::new(&node, NAMES, &steps)?;
        LoadGenerator::new(&plan, 0..WAITERS as u64, 1).run(&mut connection)?;
        if state == State::Waiters {
            let wait = ("LOCK.ACQUIRE $new 1h WAIT 1h", Text);
            let plan = Plan::new(&node, NAMES, &[wait])?;
            idle_connections.run(|client, _, out| {
                plan.write(0, client as u64, out);
                Ok(Next::Stop)
            })?;
            node.admin().wait_for_info("serialock_waiters", WAITERS);
        }
        let subject = Self { node, connection, _idle_connections: idle_connections };
        subject.shuffle_heap();
        Ok(subject)
    }

    /// Identical allocation histories give identical addresses, whose effect would be mistaken for
    /// the cost of a state.
    fn shuffle_heap(&self) {
        let member = |at| format!("{at:x<0$}", fastrand::usize(..200));
        let mut words = vec!["SADD".to_owned(), "ballast".to_owned()];
        words.extend((0..fastrand::usize(200..1000)).map(member));
        self.node.admin().call_args(&words).int();
    }

    fn idle_percent(&self, time: Duration) -> Result<f64> {
        let rest = || {
            std::thread::sleep(time);
            Ok(())
        };
        Ok(self.node.measure_cpu(rest)?.1 / time.as_nanos() as f64 * 100.0)
    }

    fn time(&mut self, step: Step, depth: usize, count: u64) -> Result<f64> {
        let plan = Plan::new(&self.node, NAMES, &[step])?;
        let generator = LoadGenerator::new(&plan, 0..count, depth);
        let (_, cpu) = self.node.measure_cpu(|| generator.run(&mut self.connection))?;
        Ok(cpu / count as f64)
    }
}
