//! Gapless numbers with `FOR`: their rate against a counter row, and the cost of a stored
//! assignment.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::scale::Phases;
use crate::client::Expect::Text;
use crate::client::{ConnectionGroup, LoadGenerator, Names, Plan, Step};
use crate::cost::{BenchmarkRunner, Fixture, Setting};
use crate::node::Node;
use crate::postgres::{NEXT_GAPLESS, Postgres};
use crate::report::{Goal, Table, format_figure};
use crate::run::Run;
use crate::stats::quantile;

const CLIENTS: usize = 50;
const FOR: Step = ("SERIAL.NEXT $key 8 FORMAT {yyyy}-{n} FOR $new", Text);
const KEPT: &str = "serialock_serial_kept_names";

/// Makes calls that no earlier round has made. Returns their rate, and their median wait.
fn run_round(
    plan: &Plan,
    connections: &mut ConnectionGroup,
    calls: u64,
    index: u64,
) -> Result<[f64; 2]> {
    let start = Instant::now();
    let waits = LoadGenerator::new(plan, index * calls..(index + 1) * calls, 1).run(connections)?;
    Ok([calls as f64 / start.elapsed().as_secs_f64(), quantile(&waits, 0.5)])
}

pub fn rate(run: &mut Run) -> Result<()> {
    let (alone, replicated) = (Node::start_standalone(), Node::start_replicated("everysec"));
    let postgres = Postgres::start()?;
    let ours = |name, node: &Node| -> Result<_> {
        Ok((name, Plan::new(node, Names::ONE_KEY, &[FOR])?, node.connect_group(CLIENTS)?, 30_000))
    };
    let row = postgres.connect_group(NEXT_GAPLESS, CLIENTS)?;
    let mut contenders = [
        ours("SERIAL.NEXT FOR", &alone)?,
        ("PostgreSQL counter row", Postgres::next_value(), row, 2000),
        ours("SERIAL.NEXT FOR, with an AOF and a replica", &replicated)?,
    ];
    let mut rounds: [Vec<[f64; 2]>; 3] = Default::default();
    for index in 0..run.rounds(3) as u64 {
        for ((_, plan, connections, calls), rounds) in contenders.iter_mut().zip(&mut rounds) {
            rounds.push(run_round(plan, connections, run.count(*calls), index)?);
        }
    }
    let named = run.count(contenders[0].3) * run.rounds(3) as u64;
    ensure!(alone.get_info(KEPT) == named as f64, "a call was not for a new name");

    let mut table = Table::new(
        "Numbers with no gaps: 50 clients, unpipelined",
        "Each number is stored with its document's name and synced to the disk before the reply. \
         PostgreSQL has stock settings, one prepared statement and no standby.",
        &["Way", ">Numbers/s", ">p50 ms"],
    );
    let medians = rounds.map(|rounds| {
        [0, 1].map(|at| quantile(&Vec::from_iter(rounds.iter().map(|round| round[at])), 0.5))
    });
    contenders
        .iter()
        .zip(&medians)
        .for_each(|(contender, figures)| table.figures(&[contender.0], figures));
    table.print();
    let measure = "SERIAL.NEXT FOR, 50 clients: rate against a PostgreSQL counter row";
    run.target(measure, Goal::AtLeast(5.0), medians[0][0] / medians[1][0], "×");
    let bars = contenders
        .iter()
        .zip(&medians)
        .take(2)
        .map(|(contender, figures)| (contender.0, figures[0]));
    let unit = "numbers per second; more is better";
    run.add_chart_panel("Numbers with no gaps, 50 clients", unit, bars.collect());
    Ok(())
}

pub fn memory(run: &mut Run) -> Result<()> {
    let (mut runner, names) = (BenchmarkRunner::new(Setting::PIPELINED)?, run.count(10_000_000));
    let empty = runner.node.measure_memory();
    runner.prepare(Fixture::new("key", &[]).with_members(&[FOR]).with_member_count(names))?;
    let mut node = runner.into_node();
    let bytes = (node.measure_memory() - empty) / names as f64;
    let start = Instant::now();
    node.server.shutdown();
    node.restart();
    let restart = start.elapsed().as_secs_f64();
    ensure!(node.get_info(KEPT) == names as f64, "names were lost");
    let file = std::fs::metadata(node.server.dir().join("dump.rdb.ledger"))?.len();

    let mut table = Table::new(
        "Kept names",
        "Names of 16 bytes on one key, with serials of 13 bytes.",
        &[">Names", ">Bytes of memory each", ">Bytes of disk each", ">Restart, s"],
    );
    table.figures(&[], &[names as f64, bytes, file as f64 / names as f64, restart]);
    table.print();
    run.target("A kept name of 16 bytes: memory", Goal::AtMost(200.0), bytes, " B");

    let note = "The server looks through the names all the time. After `SERIAL.FORGET` it removes \
                each one that it meets, as it does when `KEEP` ends.";
    let mut phases = Phases::new("Kept names: their removal", note);
    phases.measure_idle("Idle, all kept", &node, run.millis(3000))?;
    node.admin().assert_ok("SERIAL.FORGET key:000000");
    phases.measure_idle("Idle, all ended", &node, Duration::from_secs(7))?;
    let removed = names as f64 - node.get_info(KEPT);
    ensure!(removed > 0.0, "no name was removed");
    phases.table.print();
    println!("\n{} names left in those 7 s.", format_figure(removed));
    phases.record_targets(run, "Kept names");
    Ok(())
}
