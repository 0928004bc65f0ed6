//! A million serial keys, and a sale with a million orders.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::client::Expect::{Array, Is, Text};
use crate::client::resp::{OK, ONE};
use crate::client::{LoadGenerator, Names, Plan, Step};
use crate::node::Node;
use crate::report::{Goal, Table, format_figure};
use crate::run::Run;
use crate::stall;

const MILLION: u64 = 1_000_000;
const MAX_STALL: Goal = Goal::AtMost(10.0);
/// Covers the server's cron, which runs ten times a second.
const LINGER: Duration = Duration::from_millis(250);

/// Connections, and the calls that each sends at once.
type Concurrency = (usize, usize);
/// First calls share a ledger commit only across connections.
const MANY_CLIENTS: Concurrency = (200, 1);
const PIPELINES: Concurrency = (2, 100);

/// A table with a row for each phase of work, and how long it held the main thread.
pub struct Phases {
    pub table: Table,
    max_stall: f64,
    slowest_command: f64,
}

impl Phases {
    pub fn new(title: &str, note: &str) -> Self {
        let columns = [&["Phase", ">Calls/s"], &stall::COLUMNS[..]].concat();
        Self { table: Table::new(title, note, &columns), max_stall: 0.0, slowest_command: 0.0 }
    }

    pub fn measure_load(
        &mut self,
        name: &str,
        node: &Node,
        plan: &Plan,
        calls: u64,
        concurrency: Concurrency,
    ) -> Result<()> {
        let generator = LoadGenerator::new(plan, 0..calls, concurrency.1);
        let (stall, time) = stall::measure_stall(node, generator, concurrency.0, LINGER)?;
        let rate = (calls > 1).then(|| format_figure(calls as f64 / time.as_secs_f64()));
        self.add_row(name, rate.unwrap_or_default(), stall);
        Ok(())
    }

    pub fn measure_idle(&mut self, name: &str, node: &Node, time: Duration) -> Result<()> {
        let nothing = Plan::new(node, Names::ONE_KEY, &[])?;
        let (stall, _) =
            stall::measure_stall(node, LoadGenerator::new(&nothing, 0..0, 1), 0, time)?;
        self.add_row(name, String::new(), stall);
        Ok(())
    }

    pub fn record_targets(&self, run: &mut Run, subject: &str) {
        run.target(&format!("{subject}: slowest command"), MAX_STALL, self.slowest_command, " ms");
        run.target(&format!("{subject}: longest hold"), MAX_STALL, self.max_stall, " ms");
    }

    fn add_row(&mut self, name: &str, rate: String, stall: stall::Stall) {
        self.max_stall = self.max_stall.max(stall.cpu);
        self.slowest_command = self.slowest_command.max(stall.command);
        let cells = [name.into(), rate].into_iter();
        self.table.row(cells.chain(stall.figures().map(format_figure)));
    }
}

/// The two zones are 24 hours apart, which changes the date without changing the real clock.
const SERIAL_DAYS: [Step; 2] =
    [("SERIAL.NEXT $key 7 TZ -10:00", Text), ("SERIAL.NEXT $key 7 TZ +14:00", Text)];
const LUA_DAYS: [Step; 2] =
    [("@serial 1 $key:20270102 WT20270102", Text), ("@serial 1 $key:20270103 WT20270103", Text)];

pub fn serials(run: &mut Run) -> Result<()> {
    let note = format!(
        "200 connections, unpipelined. Midnight is the next date arriving for every key at once. {}",
        stall::NOTE
    );
    let mut phases = Phases::new("A million serial keys", &note);
    let mut totals = Table::new(
        "A million serial keys: size and restart",
        "Memory is `used_memory`, which includes the ledger's index. Shutdown saves a snapshot, \
         with two days on each key.",
        &[
            "Way",
            ">Bytes a key",
            ">After midnight",
            ">Resident bytes",
            ">Ledger file bytes",
            ">Shutdown, s",
            ">Restart, s",
        ],
    );
    let keys = run.count(MILLION);
    let ours = measure_serial_lifecycle(&mut phases, "SERIAL.NEXT", SERIAL_DAYS, keys)?;
    totals.figures(&["SERIAL.NEXT"], &ours);
    let subject = "A million serial keys";
    run.target(
        &format!("{subject}: memory a key"),
        Goal::AtMost(320.0),
        ours[0].max(ours[1]),
        " B",
    );
    phases.record_targets(run, subject);
    if run.matches_filter("Lua") {
        let lua = measure_serial_lifecycle(&mut phases, "Lua", LUA_DAYS, keys)?;
        totals.figures(&["Lua"], &lua);
        let measure = format!("{subject}: restart against Lua's keys");
        run.target(&measure, Goal::AtMost(2.0), ours[5] / lua[5], "×");
    }
    phases.table.print();
    totals.print();
    Ok(())
}

fn measure_serial_lifecycle(
    phases: &mut Phases,
    contender: &str,
    days: [Step; 2],
    keys: u64,
) -> Result<[f64; 6]> {
    let mut node = Node::start_standalone();
    let names = Names { prefix: "shop:WT", keys, ..Names::ONE_KEY };
    let mut pass = |phase, node: &Node, step| {
        let plan = Plan::new(node, names, &[step])?;
        phases.measure_load(&format!("{contender}, {phase}"), node, &plan, keys, MANY_CLIENTS)
    };
    let per_key = |bytes: f64| bytes / keys as f64;
    let (empty, resident) = (node.measure_memory(), node.get_info("used_memory_rss"));
    pass("first calls", &node, days[0])?;
    let first_day = per_key(node.measure_memory() - empty);
    pass("midnight", &node, days[1])?;
    let second_day = per_key(node.measure_memory() - empty);
    let resident = per_key(node.get_info("used_memory_rss") - resident);

    let start = Instant::now();
    node.admin().send("SHUTDOWN SAVE");
    node.server.wait_for_exit();
    let shutdown = start.elapsed();
    let ledger = fs::metadata(node.server.dir().join("dump.rdb.ledger"));
    let ledger = per_key(ledger.map_or(0, |file| file.len()) as f64);
    node.restart();
    let restart = start.elapsed() - shutdown;
    let loaded = node.admin().call("DBSIZE").int();
    ensure!(loaded as u64 >= keys, "only {loaded} keys came back");
    pass("after a restart", &node, days[1])?;
    let (shutdown, restart) = (shutdown.as_secs_f64(), restart.as_secs_f64());
    Ok([first_day, second_day, resident, ledger, shutdown, restart])
}

pub fn orders(run: &mut Run) -> Result<()> {
    let note = "Buyers and orders have 16-byte names; calls come 100 at a time on two connections. \
                Every hold lapses while the sale is idle, so the next call meets them all at once. \
                Holds of the main thread are measured as for a million serial keys.";
    let mut phases = Phases::new("A sale with a million orders", note);
    let orders = run.count(MILLION);
    let node = Node::start_standalone();
    let plan = |step| Plan::new(&node, Names::ONE_KEY, &[step]);
    let call = |command: &str| node.admin().call(command.replace("$key", "key:000000"));
    let count = |field| call("STOCK.INFO $key").field(field).int() as u64;
    // Longer than placing the orders takes.
    let hold = run.millis(8000);
    let empty = node.measure_memory();
    call(&format!("STOCK.SET $key {orders} HOLD {}ms", hold.as_millis()));

    let reserve = plan(("STOCK.RESERVE $key $who $new", OK))?;
    phases.measure_load("STOCK.RESERVE", &node, &reserve, orders, PIPELINES)?;
    let placed = Instant::now();
    ensure!(count("held") == orders, "holds lapsed before all were placed");
    let held = (node.measure_memory() - empty) / orders as f64;
    let scan = plan(("STOCK.SCAN $key 0 COUNT 1000", Array))?;
    phases.measure_load("STOCK.SCAN COUNT 1000", &node, &scan, 100, (1, 1))?;
    phases.measure_idle(
        "Idle while holds lapse",
        &node,
        hold.saturating_sub(placed.elapsed()) + LINGER,
    )?;
    let info = plan(("STOCK.INFO $key", Array))?;
    phases.measure_load("STOCK.INFO, all lapsed", &node, &info, 1, (1, 1))?;
    let late_reserve = plan(("STOCK.RESERVE $key late late", OK))?;
    phases.measure_load("STOCK.RESERVE, all lapsed", &node, &late_reserve, 1, (1, 1))?;
    ensure!(count("held") <= 1, "the holds did not lapse");
    call(&format!("STOCK.SET $key {}", orders + 1));
    let confirm = plan(("STOCK.CONFIRM $key $new", OK))?;
    phases.measure_load("STOCK.CONFIRM, late", &node, &confirm, orders, PIPELINES)?;
    let sold = (node.measure_memory() - empty) / orders as f64;
    phases.measure_load("UNLINK", &node, &plan(("UNLINK $key", ONE))?, 1, (1, 1))?;

    let subject = "A million orders";
    phases.record_targets(run, subject);
    for (state, bytes) in [("held", held), ("sold", sold)] {
        run.target(
            &format!("{subject}: memory an order, {state}"),
            Goal::AtMost(128.0),
            bytes,
            " B",
        );
    }
    call(&format!("SET $key {orders}"));
    let buy = plan(("@buy 2 $key $key:buyers $who", Is("0")))?;
    phases.measure_load("Lua sale", &node, &buy, orders, PIPELINES)?;
    phases.table.print();
    Ok(())
}
