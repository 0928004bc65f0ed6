//! Unpipelined rates where safety costs a disk or a replica: durable numbers, confirmed locks.

use anyhow::Result;

use crate::client::Expect::{Integer, Text};
use crate::client::resp::{OK, ONE};
use crate::client::{ConnectionGroup, LoadGenerator, Names, Plan, Step};
use crate::node::Node;
use crate::postgres::{NEXT_VALUE, Postgres};
use crate::report::{Goal, Table};
use crate::run::Run;
use crate::stats::{interleave, medians, quantile};

const CLIENTS: usize = 50;
const WAIT: Step = ("WAIT 1 5000", ONE);
const RELEASE: Step = ("LOCK.RELEASE $new $token", OK);
const ACQUIRE_ASYNC: Step = ("LOCK.ACQUIRE $new 30s TOKEN $token ASYNC", Text);

#[rustfmt::skip]
const LOCKS: &[(&str, &[Step])] = &[
    ("LOCK.ACQUIRE", &[("LOCK.ACQUIRE $new 30s TOKEN $token", Text), RELEASE]),
    ("LOCK.ACQUIRE ASYNC, WAIT", &[ACQUIRE_ASYNC, WAIT, RELEASE]),
    ("SET NX PX, WAIT", &[("SET $new $token NX PX 30000", OK), WAIT, ("@release 1 $new $token", ONE)]),
    ("LOCK.ACQUIRE ASYNC, unconfirmed", &[ACQUIRE_ASYNC, RELEASE]),
];

struct Contender {
    name: &'static str,
    plan: Plan,
    connections: ConnectionGroup,
}

impl Contender {
    fn new(name: &'static str, node: &Node, steps: &[Step], clients: usize) -> Result<Self> {
        Ok(Self {
            name,
            plan: Plan::new(node, Names::ONE_KEY, steps)?,
            connections: node.connect_group(clients)?,
        })
    }
}

pub fn durable(run: &mut Run) -> Result<()> {
    let (usual, synced) = (Node::start_replicated("everysec"), Node::start_replicated("always"));
    let postgres = Postgres::start()?;
    let incr = ("INCR $key:plain", Integer);
    let mut contenders = [
        Contender::new("SERIAL.NEXT", &usual, &[("SERIAL.NEXT $key 9", Text)], CLIENTS)?,
        Contender::new("INCR, fsync always, WAIT", &synced, &[incr, WAIT], CLIENTS)?,
        Contender {
            name: "PostgreSQL sequence",
            plan: Postgres::next_value(),
            connections: postgres.connect_group(NEXT_VALUE, CLIENTS)?,
        },
        Contender::new("INCR, which can repeat", &usual, &[incr], CLIENTS)?,
    ];
    let results = measure_contenders(run, &mut contenders)?;
    let mut table = Table::new(
        "Numbers that survive a crash: 50 clients, unpipelined",
        "Redis has an AOF and a replica. PostgreSQL has stock settings, a prepared statement and no \
         standby. Clients and servers share the cores.",
        &["Way", ">Numbers/s", ">p50 ms", ">p99.9 ms"],
    );
    let mut bars = Vec::new();
    for (contender, figures) in contenders.iter().zip(&results) {
        table.figures(&[contender.name], figures);
        bars.push((contender.name, figures[0]));
    }
    table.print();
    for (name, rate) in &bars[1..3] {
        let measure = format!("SERIAL.NEXT, 50 clients: rate against {name}");
        run.target(&measure, Goal::AtLeast(2.0), bars[0].1 / rate, "×");
    }
    let unit = "numbers per second; more is better";
    run.add_chart_panel("Durable numbers, 50 clients", unit, bars);
    Ok(())
}

pub fn confirmed(run: &mut Run) -> Result<()> {
    let node = Node::start_replicated("everysec");
    let mut table = Table::new(
        "Grants confirmed by a replica",
        "Each connection takes a lock of its own, then releases it; times are of the whole cycle. \
         Redis's `WAIT` goes out in the same packet as the acquire.",
        &["Connections", "Way", ">Grants/s", ">p50 ms", ">p99.9 ms"],
    );
    for clients in [1, CLIENTS] {
        let mut contenders = LOCKS
            .iter()
            .map(|(name, steps)| Contender::new(name, &node, steps, clients))
            .collect::<Result<Vec<_>>>()?;
        let results = measure_contenders(run, &mut contenders)?;
        for (contender, figures) in contenders.iter().zip(&results) {
            table.figures(&[&clients.to_string(), contender.name], figures);
        }
    }
    table.print();
    Ok(())
}

/// Each contender's calls per second, and its p50 and p99.9 in milliseconds.
fn measure_contenders(run: &Run, contenders: &mut [Contender]) -> Result<Vec<[f64; 3]>> {
    let samples = interleave(contenders.len(), run.rounds(5), |at| {
        let Contender { plan, connections, .. } = &mut contenders[at];
        let start = std::time::Instant::now();
        let waits = LoadGenerator::for_duration(plan, run.millis(300)).run(connections)?;
        let rate = waits.len() as f64 / start.elapsed().as_secs_f64();
        Ok([rate, quantile(&waits, 0.5), quantile(&waits, 0.999)])
    })?;
    Ok(samples.iter().map(|rounds| medians(rounds)).collect())
}

pub fn committed(run: &mut Run) -> Result<()> {
    // One server each, since their new keys have the same names.
    let nodes: [Node; 4] = std::array::from_fn(|_| Node::start_standalone());
    let (claim, long) = ("JOB.CLAIM $new $token EVERY 365d", "LOCK.ACQUIRE $new 1h TOKEN $token");
    let mut contenders = [
        Contender::new("JOB.CLAIM, granted", &nodes[0], &[(claim, Text)], CLIENTS)?,
        Contender::new(
            "Lua claim, which can repeat",
            &nodes[1],
            &[("@claim 1 $new $token 31536000000", Text)],
            CLIENTS,
        )?,
        Contender::new("Lock cycle, TTL 1h", &nodes[2], &[(long, Text), RELEASE], CLIENTS)?,
        Contender::new("Lock cycle, TTL 30s", &nodes[3], LOCKS[0].1, CLIENTS)?,
    ];
    let results = measure_contenders(run, &mut contenders)?;
    let mut table = Table::new(
        "Grants that wait for a commit: 50 clients, unpipelined",
        "One server with no AOF, and a new key for each grant. The last row waits for no commit.",
        &["Way", ">Grants/s", ">p50 ms", ">p99.9 ms"],
    );
    for (contender, figures) in contenders.iter().zip(&results) {
        table.figures(&[contender.name], figures);
    }
    table.print();
    Ok(())
}
