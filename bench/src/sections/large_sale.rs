//! A sale of ten million orders: one buyer's orders, and reaping after every hold has lapsed.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::per_call::MAX_CONSTANT_COST_RATIO;
use super::scale::Phases;
use crate::client::Expect::{Array, Has};
use crate::client::resp::OK;
use crate::client::{Names, Plan, Step};
use crate::cost::{BenchmarkRunner, Fixture, Load, Sampling, Setting};
use crate::node::Node;
use crate::report::{Goal, Table};
use crate::run::Run;

const SMALL: Fixture = Fixture::new("small", &[("STOCK.SET $key 1000000000 LIMIT 0", OK)]);
const LARGE: Fixture = Fixture::new("large", SMALL.steps);
const ANYONE: Load = Load::new("", &[("STOCK.RESERVE $key $who $new", OK)]);
const ANN: Load = Load::new("", &[("STOCK.RESERVE $key ann $new", OK)]);
const ANNS_ORDERS: u64 = 10;
const SCAN: Load = Load::new("", &[("STOCK.SCAN $key 0 BUYER ann", Has("*10\r\n"))]);
const REAP: Step = ("STOCK.REAP $key COUNT 1000 STREAM events", Array);

pub fn run(run: &mut Run) -> Result<()> {
    let orders = run.count(10_000_000);
    let mut runner = BenchmarkRunner::new(Setting::PIPELINED)?;
    // Longer than placing the orders takes, so that they all lapse while the sale is idle.
    let hold = format!("HOLD {}ms", run.millis(20_000).as_millis());
    for (sale, orders) in [(SMALL, 1000), (LARGE, orders)] {
        runner.prepare(sale)?;
        runner
            .node
            .admin()
            .assert_ok(format!("STOCK.SET {}:000000 1000000000 {hold}", sale.prefix));
        for _ in 0..ANNS_ORDERS {
            runner.time(&ANYONE.on(sale), orders / ANNS_ORDERS - 1)?;
            runner.time(&ANN.on(sale), 1)?;
        }
    }
    measure_buyer_scan(run, &mut runner)?;
    measure_reap(run, &runner.into_node(), orders)
}

fn measure_buyer_scan(run: &mut Run, runner: &mut BenchmarkRunner) -> Result<()> {
    let sampling = Sampling { rounds: run.rounds(21), round: run.millis(60) };
    let costs = runner.compare(&[SCAN.on(SMALL), SCAN.on(LARGE)], sampling)?;
    let mut table = Table::new(
        "One buyer's orders: server CPU per pipelined call",
        "The buyer has ten orders, spread evenly through the sale.",
        &["Call", ">1,000 orders, ns", ">10 million orders, ns"],
    );
    table.figures(&["STOCK.SCAN BUYER"], &costs);
    table.print();
    let measure = "STOCK.SCAN BUYER: CPU at 10 million orders against 1,000";
    run.target(measure, Goal::AtMost(MAX_CONSTANT_COST_RATIO), costs[1] / costs[0], "×");
    Ok(())
}

fn measure_reap(run: &mut Run, node: &Node, orders: u64) -> Result<()> {
    while node.admin().call("STOCK.INFO large:000000").field("held") != 0 {
        std::thread::sleep(Duration::from_millis(100));
    }
    let note = "The first call finds that every hold has lapsed. Each closes 1,000 orders, and \
                appends them to a stream.";
    let mut phases = Phases::new("Reaping ten million orders", note);
    let plan = Plan::new(node, Names { prefix: LARGE.prefix, ..Names::ONE_KEY }, &[REAP])?;
    let calls = orders / 10_000;
    phases.measure_load("STOCK.REAP, the first call", node, &plan, 1, (1, 1))?;
    phases.measure_load("STOCK.REAP, the next million", node, &plan, calls, (1, 1))?;
    let entries = node.admin().call("XLEN events").int() as u64;
    ensure!(entries == 1000 * (calls + 1), "the stream has {entries} entries");
    phases.record_targets(run, "STOCK.REAP in 10 million orders");
    phases.table.print();
    Ok(())
}
