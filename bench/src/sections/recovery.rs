//! The cost of crash recovery: a replay of the redo log, database events with a large ledger, and
//! latency with an AOF.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::client::Expect::Text;
use crate::client::resp::OK;
use crate::client::{LoadGenerator, Names, Plan, Step};
use crate::node::Node;
use crate::report::{Goal, Table};
use crate::run::Run;
use crate::stall;
use crate::stats::{interleave, medians, quantile};

const MILLION: u64 = 1_000_000;
const CREATE_SALE: &str = "STOCK.SET key:000000 1000000000";
const RESERVE: &[Step] = &[("STOCK.RESERVE $key $who $new", OK)];
const RESERVE_WITH_STREAM: &[Step] = &[("STOCK.RESERVE $key $who $new STREAM orders", OK)];
const ACQUIRE: Step = ("LOCK.ACQUIRE $new 60s TOKEN $token", Text);
const LOCK_CYCLE: &[Step] = &[ACQUIRE, ("LOCK.RELEASE $new $token", OK)];

pub fn run(run: &mut Run) -> Result<()> {
    measure_replay(run)?;
    measure_database_events(run)?;
    measure_aof_latency(run)
}

fn measure_replay(run: &mut Run) -> Result<()> {
    let mut table = Table::new(
        "A start after kill -9, with a million entries in the redo log",
        "No snapshot and no AOF. The time is until the first reply, and is compared with the same \
         server's start before the load.",
        &["Entries", ">Start, s", ">Added by the replay, s"],
    );
    let workloads = [
        ("Replay of reservations", RESERVE),
        ("Replay of reservations with STREAM", RESERVE_WITH_STREAM),
        ("Replay of lock cycles", LOCK_CYCLE),
    ];
    for (name, steps) in workloads {
        if !run.matches_filter(name) {
            continue;
        }
        // The default size holds a million entries for sales, but fewer for locks.
        let mut node = Node::start(Node::builder().config("serialock.redo-log-size 512mb"));
        node.admin().assert_ok(CREATE_SALE);
        let baseline_seconds = time_restart(&mut node);
        let call_count = run.count(MILLION) / steps.len() as u64;
        let plan = Plan::new(&node, Names::ONE_KEY, steps)?;
        LoadGenerator::new(&plan, 0..call_count, 100).run(&mut node.connect_group(2)?)?;
        let read_state = |node: &Node| node.admin().pipeline(["STOCK.INFO key:000000", "DBSIZE"]);
        let expected = read_state(&node);
        let seconds = time_restart(&mut node);
        ensure!(read_state(&node) == expected, "{name}: the data differs after the start");
        ensure!(node.admin().get_info("serialock_doubt") == "none", "{name} caused doubt");
        table.figures(&[name], &[seconds, seconds - baseline_seconds]);
        let measure = format!("{name}: time that a million entries add to a start");
        run.target(&measure, Goal::AtMost(2.0), seconds - baseline_seconds, " s");
    }
    table.print();
    Ok(())
}

/// Returns the seconds from the start of a killed server until its first reply.
fn time_restart(node: &mut Node) -> f64 {
    node.server.kill();
    let start = Instant::now();
    node.restart();
    start.elapsed().as_secs_f64()
}

fn measure_database_events(run: &mut Run) -> Result<()> {
    // Each new key waits for a ledger commit, which only separate connections share.
    const CLIENT_COUNT: usize = 2000;
    let columns = [&["Keys", "Command"], &stall::COLUMNS[..]].concat();
    let note = format!("Databases 3 and 4 are empty. {}", stall::NOTE);
    let mut table = Table::new("FLUSHALL and SWAPDB with a large ledger", &note, &columns);
    let workloads = [
        ("A million sales", ("STOCK.SET $new 100", OK)),
        ("A million long locks", ("LOCK.ACQUIRE $new 1h TOKEN $token", Text)),
    ];
    for (name, create_key) in workloads {
        if !run.matches_filter(&format!("{name}: SWAPDB, FLUSHALL")) {
            continue;
        }
        let (node, key_count) = (Node::start_standalone(), run.count(MILLION));
        let plan = Plan::new(&node, Names::ONE_KEY, &[create_key])?;
        LoadGenerator::new(&plan, 0..key_count, 1).run(&mut node.connect_group(CLIENT_COUNT)?)?;
        let record_count = node.get_info("serialock_ledger_keys") as u64;
        ensure!(record_count == key_count, "{record_count} records for {key_count} keys");
        // The server closes the load's connections before the probe starts.
        node.admin().wait_for_info("connected_clients", 1);
        for command in ["SWAPDB 3 4", "FLUSHALL ASYNC"] {
            let plan = Plan::new(&node, Names::ONE_KEY, &[(command, OK)])?;
            let load = LoadGenerator::new(&plan, 0..1, 1);
            let (stall, _) = stall::measure_stall(&node, load, 1, Duration::from_secs(1))?;
            table.figures(&[name, command], &stall.figures());
            let measure = format!("{name}: longest hold for {command}");
            run.target(&measure, Goal::AtMost(50.0), stall.cpu.max(stall.command), " ms");
        }
    }
    table.print();
    Ok(())
}

/// Uses only what release 0.2.0 has, so that `--rows everysec` can compare the two.
fn measure_aof_latency(run: &Run) -> Result<()> {
    let mut table = Table::new(
        "Latency with appendfsync everysec: 50 clients, unpipelined",
        "One server with no replica. Each round spans two syncs of the AOF. A lock cycle is an \
         acquire and a release.",
        &["Call", ">Calls/s", ">p50 ms", ">p99.9 ms"],
    );
    let workloads = [("Reservation, everysec", RESERVE), ("Lock cycle, everysec", LOCK_CYCLE)];
    let workloads = Vec::from_iter(workloads.iter().filter(|(name, _)| run.matches_filter(name)));
    let config = "appendonly yes\nappendfsync everysec\nauto-aof-rewrite-percentage 0";
    let node = Node::start(Node::builder().config(config));
    node.admin().assert_ok(CREATE_SALE);
    let (mut connections, mut next_call) = (node.connect_group(50)?, 0);
    let samples = interleave(workloads.len(), run.rounds(3), |index| {
        let plan = Plan::new(&node, Names::ONE_KEY, workloads[index].1)?;
        let load = LoadGenerator::for_duration(&plan, run.millis(2000)).starting_at(next_call);
        let start = Instant::now();
        let waits = load.run(&mut connections)?;
        next_call += waits.len() as u64;
        let rate = waits.len() as f64 / start.elapsed().as_secs_f64();
        Ok([rate, quantile(&waits, 0.5), quantile(&waits, 0.999)])
    })?;
    for ((name, _), rounds) in workloads.iter().zip(&samples) {
        table.figures(&[name], &medians(rounds));
    }
    table.print();
    Ok(())
}
