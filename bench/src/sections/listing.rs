//! How long `SERIALOCK.SCAN` and `INFO` hold a server that has a million keys.

use anyhow::{Context, Result, ensure};

use crate::client::Expect::Text;
use crate::client::resp::OK;
use crate::client::{LoadGenerator, Names, Plan, Step};
use crate::node::Node;
use crate::report::{Goal, Table};
use crate::run::Run;
use crate::stall;

const KEYS_PER_KIND: u64 = 250_000;
const MAX_HOLD: Goal = Goal::AtMost(2.0);
const KINDS: [(&str, Step); 4] = [
    ("SERIAL", ("SERIAL.NEXT $key 7", Text)),
    ("LOCK", ("LOCK.ACQUIRE $key 1h TOKEN $token", Text)),
    ("JOB", ("JOB.CLAIM $key $token EVERY 365d LEASE 1h", Text)),
    ("STOCK", ("STOCK.SET $key 100", OK)),
];

pub fn run(run: &mut Run) -> Result<()> {
    let (node, keys) = (Node::start_standalone(), run.count(KEYS_PER_KIND));
    for (prefix, step) in KINDS {
        let plan = Plan::new(&node, Names { prefix, keys, ..Names::ONE_KEY }, &[step])?;
        stall::measure_stall(&node, LoadGenerator::new(&plan, 0..keys, 1), 200, <_>::default())?;
    }
    let mut table = Table::new(
        "Listing a million keys",
        "A quarter of the keys is of each kind. Each scan is complete, with the default `COUNT`. \
         Times are the slow log's, in ms. That includes the time for which the machine pauses the \
         server, so each scan runs twice, and the last column takes each page's faster run.",
        &["Command", ">Calls", ">Median", ">p99.9", ">Slowest", ">Slowest pair"],
    );
    node.admin().assert_ok("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 1000000");
    let mut add_row = |name: &str, work: &dyn Fn() -> Result<()>| {
        let (first, second) = (time_commands(&node, work)?, time_commands(&node, work)?);
        ensure!(first.len() == second.len(), "{name}: the two runs have different pages");
        let pairs = first.iter().zip(&second).map(|(first, second)| *first.min(second));
        let slowest_pair = pairs.max().unwrap_or_default() as f64 / 1e3;
        let mut times = [first, second].concat();
        times.sort_unstable();
        let [median, high, slowest] =
            [500, 999, 1000].map(|rank| times[(times.len() - 1) * rank / 1000] as f64 / 1e3);
        table.figures(&[name], &[times.len() as f64, median, high, slowest, slowest_pair]);
        run.target(
            &format!("{name} among a million keys: slowest pair"),
            MAX_HOLD,
            slowest_pair,
            " ms",
        );
        anyhow::Ok(())
    };
    for (kind, _) in KINDS {
        add_row(&format!("SERIALOCK.SCAN {kind}"), &|| scan_all(&node, kind, keys))?;
    }
    add_row("INFO", &|| {
        (0..1000).try_for_each(|_| {
            ensure!(node.admin().call("INFO serialock").text().contains("jobs_overdue"));
            Ok(())
        })
    })?;
    table.print();
    Ok(())
}

/// Returns the microseconds of each command of `work`.
fn time_commands(node: &Node, work: &dyn Fn() -> Result<()>) -> Result<Vec<i64>> {
    node.admin().assert_ok("SLOWLOG RESET");
    work()?;
    let mut times = node.read_slow_log();
    times.pop().context("the slow log lacks the entry of SLOWLOG RESET")?;
    Ok(times)
}

fn scan_all(node: &Node, kind: &str, expected_count: u64) -> Result<()> {
    let (mut cursor, mut count) = ("0".to_owned(), 0);
    loop {
        let page = node.admin().call(format!("SERIALOCK.SCAN {kind} {cursor}"));
        cursor = page.array()[0].text();
        count += page.array()[1].array().len() as u64;
        if cursor == "0" {
            ensure!(count >= expected_count, "{kind}: {count} of {expected_count} keys are listed");
            return Ok(());
        }
    }
}
