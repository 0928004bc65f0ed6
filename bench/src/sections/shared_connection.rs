//! Confirmed grants on one shared connection, with a replica 1 ms away.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use harness::Pair;

use crate::client::Expect::Has;
use crate::client::resp::OK;
use crate::client::{LoadGenerator, Names, Plan, Step, shared};
use crate::node::Node;
use crate::report::{Goal, Table, format_figure};
use crate::run::Run;
use crate::stats::{interleave, median, medians, quantile};

const CALLERS: usize = 64;
const ROUND_TRIP: Duration = Duration::from_millis(1);
const BLOCKED: Step = ("STOCK.RESERVE sale $who $new", OK);
const NOTIFIED: Step = ("STOCK.RESERVE sale $who $new NOTIFY answers $new", Has(" +OK"));

pub fn run(run: &mut Run) -> Result<()> {
    let Pair { primary, replica } = Pair::start_with(Node::builder());
    replica.proxy.set_latency(ROUND_TRIP / 2);
    let node = Node::from_server(primary);
    node.admin().assert_ok("CONFIG SET serialock.confirm-timeout 1000");
    node.admin().assert_ok("STOCK.SET sale 1000000000");
    node.admin().assert_ok("SET page text");
    let [blocked, notified] =
        [BLOCKED, NOTIFIED].map(|step| Plan::new(&node, Names::ONE_KEY, &[step]));
    let (blocked, notified, mut pool) = (blocked?, notified?, node.connect_group(CALLERS)?);
    let (time, port) = (run.millis(1000), node.server.port());
    let mut next_call = 0;
    let mut share = |plan, callers, time: Duration| -> Result<_> {
        let statistics = shared::run(port, plan, callers, &mut next_call, time)?;
        let [p50, p99] = [0.5, 0.99].map(|share| quantile(&statistics.get_millis, share));
        Ok(([statistics.grants as f64 / time.as_secs_f64(), p50, p99], statistics.rejections))
    };
    let mut pool_rates = Vec::new();
    let contenders = [(&blocked, 0), (&blocked, CALLERS), (&notified, CALLERS)];
    let rounds = interleave(contenders.len(), run.rounds(5), |at| {
        if at == 0 {
            // Far above the numbers of the shared connection's calls.
            let first = (1 + pool_rates.len() as u64) << 40;
            let start = Instant::now();
            let calls = LoadGenerator::for_duration(&blocked, time)
                .starting_at(first)
                .run(&mut pool)?
                .len();
            pool_rates.push(calls as f64 / start.elapsed().as_secs_f64());
        }
        let (figures, rejections) = share(contenders[at].0, contenders[at].1, time)?;
        ensure!(rejections == 0, "a grant was not confirmed");
        Ok(figures)
    })?;
    let [idle, blocked_figures, ours] = [0, 1, 2].map(|at| medians(&rounds[at]));
    replica.proxy.black_hole();
    // Long enough for the first calls to time out, and for as long again.
    let (partitioned, rejections) = share(&notified, CALLERS, Duration::from_secs(2))?;
    ensure!(partitioned[0] == 0.0 && rejections > 0, "a silent replica confirmed a grant");

    let mut table = Table::new(
        "64 callers on one connection",
        "Each caller repeats `STOCK.RESERVE`. A proxy adds 1 ms to the round trip to the replica. \
         Another caller sends a `GET` on the same connection about once a millisecond. After \
         `NOREPLICAS`, a caller pauses for about 64 ms.",
        &["Way", ">Grants/s", ">GET p50 ms", ">GET p99 ms"],
    );
    table.figures(&["No grants"], &idle);
    table.figures(&["Blocked"], &blocked_figures);
    table.figures(&["NOTIFY"], &ours);
    table.figures(&["NOTIFY, the replica is down"], &partitioned);
    let pooled = median(&pool_rates);
    table.row(["A connection each".into(), format_figure(pooled), String::new(), String::new()]);
    table.print();
    for (measure, goal, ratio) in [
        ("grants against blocked calls", Goal::AtLeast(20.0), ours[0] / blocked_figures[0]),
        ("grants against 64 connections", Goal::AtLeast(0.8), ours[0] / pooled),
        ("GET p99 against idle", Goal::AtMost(2.0), ours[2] / idle[2]),
        ("GET p99 against idle, replica down", Goal::AtMost(2.0), partitioned[2] / idle[2]),
    ] {
        run.target(&format!("NOTIFY, 64 callers: {measure}"), goal, ratio, "×");
    }
    Ok(())
}
