//! The locks of the Python and Node packages against redis-py's `Lock` and `redlock`, timed by
//! the programs in `bench/python` and `bench/node`.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use harness::{Replica, Server};

use crate::external::collect_results;
use crate::report::{Goal, Table};
use crate::run::Run;
use crate::stats::median;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PYTHON_PROGRAM: [&str; 2] =
    [concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/python/bin/python"), "bench/python/locks.py"];
const NODE_PROGRAM: [&str; 2] = ["node", "bench/node/locks.js"];

/// Each client, the library that it is compared with, and the program that times both.
const COMPARISONS: [(&str, &str, [&str; 2]); 4] = [
    ("Python threads", "redis-py", PYTHON_PROGRAM),
    ("asyncio", "redis-py", PYTHON_PROGRAM),
    ("ioredis", "redlock", NODE_PROGRAM),
    ("node-redis", "redlock", NODE_PROGRAM),
];

/// A workload, and the index of the figure in its result.
type Measure = (&'static str, usize);
const LONGEST_WAIT: Measure = ("contended", 3);
const CONTENDED_RATE: Measure = ("contended", 2);
const UNCONTENDED_RATE: Measure = ("uncontended", 2);

pub fn run(run: &mut Run) -> Result<()> {
    let mut table = Table::new(
        "The Python and Node.js packages",
        "64 callers in one process. Contended, they hold one lock for 1 ms each; uncontended, each \
         takes and releases its own. The replica's link adds 1 ms to a round trip, and only \
         serialock waits for it. redlock always runs on ioredis. Each figure is the median of the \
         rounds.",
        &[
            "Server",
            "Client",
            "Library",
            ">Longest wait, ms",
            ">Contended cycles a second",
            ">Uncontended cycles a second",
        ],
    );
    compare_libraries(run, &mut table, &Server::start(), false)?;
    let primary = Server::start();
    let replica = Replica::start_default(&primary);
    replica.proxy.set_latency(Duration::from_micros(500));
    compare_libraries(run, &mut table, &primary, true)?;
    table.print();
    Ok(())
}

fn compare_libraries(
    run: &mut Run,
    table: &mut Table,
    server: &Server,
    has_replica: bool,
) -> Result<()> {
    let seconds = run.millis(3000).as_secs_f64();
    let args = [server.port().to_string(), seconds.to_string(), run.rounds(3).to_string()];
    let topology = if has_replica { "With a replica" } else { "Alone" };
    for (client, rival, [interpreter, script]) in COMPARISONS {
        if !run.matches_filter(&format!("{topology} {client}")) {
            continue;
        }
        let mut command = Command::new(interpreter);
        let results =
            collect_results(command.current_dir(ROOT).args([script, client]).args(&args))?;
        let [ours, theirs] = ["serialock", rival].map(|library| {
            let figures =
                [LONGEST_WAIT, CONTENDED_RATE, UNCONTENDED_RATE].map(|(workload, index)| {
                    let rounds = results.iter().filter(|row| row[..2] == [library, workload]);
                    median(&Vec::from_iter(rounds.map(|row| row[index].parse().expect("a number"))))
                });
            table.figures(&[topology, client, library], &figures);
            figures
        });
        let goals = [
            ("longest wait", Goal::AtMost(0.1)),
            ("contended rate", Goal::AtLeast(1.0)),
            ("uncontended rate", Goal::AtLeast(1.0)),
        ];
        // With a replica, the rates do not compare equal work.
        let goal_count = if has_replica { 1 } else { goals.len() };
        for (index, (name, goal)) in goals.into_iter().enumerate().take(goal_count) {
            let measure = format!("{client}: {name} against {rival} ({topology})");
            run.target(&measure, goal, ours[index] / theirs[index], "×");
        }
    }
    Ok(())
}
