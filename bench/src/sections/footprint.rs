//! Bytes: an entry's memory, and what a call sends to replicas.

use anyhow::Result;

use crate::cost::{BenchmarkRunner, Load, Setting, cache, lock, serial, stock};
use crate::report::{Goal, Table};
use crate::run::Run;

const CALLS: u64 = 1000;

/// A name, a value size and how many entries to average over.
const SIZES: &[(&str, usize, u64)] =
    &[("100 B", 100, 100_000), ("10 kB", 10_000, 10_000), ("1 MB", 1_000_000, 500)];

pub fn run(run: &mut Run) -> Result<()> {
    cache_memory(run)?;
    replication(run)
}

fn cache_memory(run: &mut Run) -> Result<()> {
    let mut table = Table::new(
        "Memory of a cache entry",
        "Bytes of `used_memory` an entry, key and expiry included.",
        &["Value", ">CACHE.FILL", ">SET EX", ">Difference"],
    );
    for &(name, bytes, entries) in SIZES {
        let entries = run.count(entries);
        let size = |load: Load| -> Result<f64> {
            let mut runner = BenchmarkRunner::new(Setting::values(bytes, 1).scaled(|_| entries))?;
            runner.prepare(load.fixture)?;
            let node = runner.into_node();
            // Measured by flushing, to exclude what the server allocates once, on a command's first
            // use.
            let full = node.measure_memory();
            node.admin().assert_ok("FLUSHALL SYNC");
            Ok((full - node.measure_memory()) / entries as f64)
        };
        let (ours, plain) = (size(cache::HIT)?, size(cache::GET)?);
        table.figures(&[name], &[ours, plain, ours - plain]);
        let measure = format!("Cache entry, {name}: memory over a string with a TTL");
        run.target(&measure, Goal::AtMost(64.0), ours - plain, " B");
    }
    table.print();
    Ok(())
}

fn replication(run: &mut Run) -> Result<()> {
    let mut table = Table::new(
        "Bytes sent to a replica",
        "Per call, averaged over 1,000 calls, and again after 100,000 more.",
        &["Call", ">At first", ">Later", ">Lua, later"],
    );
    let mut runner = BenchmarkRunner::new(Setting::REPLICATED)?;
    // Replication pings are not caused by the call; this period stays below the replica's 60 s
    // timeout.
    runner.node.admin().assert_ok("CONFIG SET repl-ping-replica-period 50");
    let mut bytes = |load: Load| -> Result<[f64; 2]> {
        runner.flush();
        runner.prepare(load.fixture)?;
        let mut per_call = |calls| -> Result<f64> {
            let start = runner.node.get_info("master_repl_offset");
            runner.time(&load, calls)?;
            Ok((runner.node.get_info("master_repl_offset") - start) / calls as f64)
        };
        let first = per_call(CALLS)?;
        per_call(run.count(100_000))?;
        Ok([first, per_call(CALLS)?])
    };
    let mut row = |ours: Load, lua| -> Result<[f64; 2]> {
        let ([first, later], [_, lua]) = (bytes(ours)?, bytes(lua)?);
        table.figures(&[ours.name], &[first, later, lua]);
        Ok([first, later])
    };
    row(serial::NEXT, serial::LUA)?;
    row(lock::CYCLE, lock::FENCED_LUA)?;
    let [small_sale, large_sale] = row(stock::RESERVE, stock::LUA)?;
    let [_, hit] = row(cache::HIT, cache::LUA_HIT)?;
    table.print();
    let measure = "STOCK.RESERVE: bytes replicated, large sale against small";
    run.target(measure, Goal::AtMost(1.1), large_sale / small_sale, "×");
    run.target("Cache hit: bytes replicated", Goal::AtMost(0.0), hit, " B");
    Ok(())
}
