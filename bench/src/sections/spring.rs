//! The Spring Boot starter against Redisson and CosId, timed by the programs in `bench/java`.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use harness::{Replica, Server};

use crate::external::collect_results;
use crate::report::{Goal, Table, format_figure};
use crate::run::Run;
use crate::stats::median;

const BUILT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/spring-bench");
const OURS: &str = "serialock";
/// These do not wait for the replica, so they have no target.
const UNCONFIRMED: [&str; 2] = ["segment chain", "single-server mode"];

const JOBS: [(&str, &str); 7] = [
    ("own", "A lock for each thread"),
    ("fair", "One fair lock"),
    ("semaphore", "A semaphore of 8"),
    ("id", "IDs"),
    ("buffered-id", "IDs, buffered"),
    ("async", "A lock for each asynchronous caller"),
    ("async-id", "IDs, asynchronous"),
];

/// A column's name, and its replicas and threads as the program prints them.
const COLUMNS: [(&str, [&str; 2]); 4] = [
    (">Alone, 1 thread", ["0", "1"]),
    (">Alone, 64 threads", ["0", "64"]),
    (">Replica, 1 thread", ["1", "1"]),
    (">Replica, 64 threads", ["1", "64"]),
];

pub fn run(run: &mut Run) -> Result<()> {
    rates(run)?;
    failover()
}

fn rates(run: &mut Run) -> Result<()> {
    let (alone, primary) = (Server::builder().start(), Server::builder().start());
    let replica = Replica::start_default(&primary);
    replica.proxy.set_latency(Duration::from_micros(500));
    let sizes = [run.millis(350).as_millis().to_string(), run.rounds(3).to_string()];
    let ports = [&alone, &primary, &replica].map(|server| server.port().to_string());
    let results = run_java(&["bench.Main"], sizes.into_iter().chain(ports))?;
    let rate = |job, library, column: [&str; 2]| {
        let rounds = results.iter().filter(|at| at[..2] == [job, library] && at[2..4] == column);
        let rates = Vec::from_iter(rounds.map(|at| at[4].parse().expect("a rate")));
        (!rates.is_empty()).then(|| median(&rates))
    };
    let note = format!(
        "Cycles of taking and releasing, or IDs, a second. The replica's link adds 1 ms to a round \
         trip, so one connection gets {} writes a second confirmed.",
        format_figure(measure_confirmed_writes(run, &primary))
    );
    let columns = [&["Job", "Library"], &COLUMNS.map(|column| column.0)[..]].concat();
    let mut table = Table::new("The Spring Boot starter", &note, &columns);
    for (job, title) in JOBS {
        let mut libraries = Vec::new();
        for result in results.iter().filter(|at| at[0] == job) {
            if !libraries.contains(&result[1].as_str()) {
                libraries.push(&result[1]);
            }
        }
        for library in libraries {
            let cells =
                COLUMNS.map(|at| rate(job, library, at.1).map_or(String::new(), format_figure));
            table.row([title, library].map(String::from).into_iter().chain(cells));
            for column in COLUMNS {
                if let Some(min_ratio) = get_min_ratio(job, library, column.1) {
                    let measure = format!("{title}: rate against {library} ({})", &column.0[1..]);
                    let [ours, theirs] = [OURS, library].map(|each| rate(job, each, column.1));
                    let ratio = ours.zip(theirs).map(|(ours, theirs)| ours / theirs);
                    run.target(&measure, Goal::AtLeast(min_ratio), ratio.context("no rate")?, "×");
                }
            }
        }
    }
    table.print();
    Ok(())
}

/// The target for our rate divided by that of `library`, if the cell has one.
fn get_min_ratio(job: &str, library: &str, [replicas, threads]: [&str; 2]) -> Option<f64> {
    let is_unconfirmed = UNCONFIRMED.iter().any(|end| library.ends_with(end));
    match (job, library, replicas, threads) {
        _ if library == OURS => None,
        ("buffered-id", _, "0", _) => Some(1.0),
        _ if is_unconfirmed || job == "async" => None,
        ("own", "Redisson RLock", "0", "1") => Some(1.0),
        ("own", "Redisson RLock", "0", "64") => Some(3.0),
        ("id", "CosId, step 1", "0", "64") => Some(2.5),
        (.., "64") => Some(2.0),
        _ => None,
    }
}

/// The upper bound on a lock's handoff rate, if each grant is confirmed.
fn measure_confirmed_writes(run: &Run, primary: &Server) -> f64 {
    let (mut client, writes, start) = (primary.client(), run.count(700), Instant::now());
    for _ in 0..writes {
        assert_eq!(client.pipeline(["SET floor 1", "WAIT 1 0"])[1], 1);
    }
    writes as f64 / start.elapsed().as_secs_f64()
}

fn failover() -> Result<()> {
    let mut primary = Server::builder().start();
    let replica = Replica::start_default(&primary);
    let take = |servers: [&Server; 2]| {
        let ports = servers.map(|server| server.port().to_string());
        run_java(&["-Dserialock.timeout=2s", "bench.Takers"], ports)
    };
    replica.proxy.close();
    let before = take([&primary, &replica])?;
    primary.kill();
    replica.promote();
    let successor = Replica::start_default(&replica);
    let after = take([&replica, &successor])?;
    let mut table = Table::new(
        "One lock through a failover",
        "The replica's connection closes, and a client asks the primary for the lock. Then the \
         primary dies, the replica is promoted, and another client asks it for the same lock.",
        &["Library", ">Clients that are granted it"],
    );
    for (first, second) in before.iter().zip(&after) {
        let grants = [first, second].iter().filter(|result| result[1] == "true").count();
        table.figures(&[&first[0]], &[grants as f64]);
    }
    table.print();
    Ok(())
}

/// The fields of each result that a program prints.
fn run_java(program: &[&str], args: impl IntoIterator<Item = String>) -> Result<Vec<Vec<String>>> {
    let class_path = format!("--class-path={BUILT}/classes:{BUILT}/dependency/*");
    collect_results(
        Command::new("java").args(["-Xms1g", "-Xmx1g", &class_path]).args(program).args(args),
    )
}
