//! Server CPU per pipelined call, for the calls that have a target.

use anyhow::Result;

use crate::cost::{
    BenchmarkRunner, Load, NOOP, Sampling, Setting, cache, job, lock, serial, stock,
};
use crate::report::{Goal, Table, format_figure};
use crate::run::Run;

struct Comparison {
    name: &'static str,
    setting: Setting,
    ours: Load,
    /// Each with the largest share of its cost that ours should take, where there is a target.
    peers: &'static [(Load, Option<f64>)],
    charted: bool,
}

const fn row(name: &'static str, ours: Load, peers: &'static [(Load, Option<f64>)]) -> Comparison {
    Comparison { name, setting: Setting::PIPELINED, ours, peers, charted: false }
}

impl Comparison {
    const fn with(mut self, setting: Setting) -> Self {
        self.setting = setting;
        self
    }

    const fn charted(mut self) -> Self {
        self.charted = true;
        self
    }
}

const QUARTER: Option<f64> = Some(1.0 / 4.0);
const THIRD: Option<f64> = Some(1.0 / 3.0);
const NEAR_GET: Option<f64> = Some(1.7);
/// The target ratio for "does not grow", with a margin for noise.
pub const MAX_CONSTANT_COST_RATIO: f64 = 1.25;

#[rustfmt::skip]
const SERIAL: &[Comparison] = &[
    row("SERIAL.NEXT", serial::NEXT, &[
        (serial::LUA_ALWAYS_EXPIRE, None), (serial::LUA, Some(1.0 / 3.5)), (serial::INCREX, None), (serial::INCR, None), (NOOP, None),
    ]),
    row("SERIAL.NEXT with FORMAT and TZ", serial::FORMATTED, &[(serial::LUA_ALWAYS_EXPIRE, None), (serial::LUA, THIRD)]),
    row("SERIAL.NEXT, defined", serial::DEFINED, &[(serial::LUA, None), (serial::NEXT, Some(1.0))]),
    row("ID.NEXT COUNT 100 RANGE", serial::ID_RANGE, &[(serial::LUA_ID_RANGE, Some(1.0))]),
    row("SERIAL.NEXT over 100,000 keys", serial::NEXT, &[
        (serial::LUA_ALWAYS_EXPIRE, None), (serial::LUA, Some(1.0 / 2.5)), (serial::INCR, None),
    ])
        .with(Setting::keys(100_000)),
    row("SERIAL.NEXT with AOF and a replica", serial::NEXT, &[
        (serial::LUA, QUARTER), (serial::INCREX, None), (serial::INCR, Some(1.0 / 1.5)),
    ]).with(Setting::REPLICATED).charted(),
    row("SERIAL.NEXT with an eviction policy", serial::NEXT, &[(serial::LUA_ALWAYS_EXPIRE, None), (serial::LUA, None)])
        .with(Setting::EVICTING),
];

#[rustfmt::skip]
const LOCK: &[Comparison] = &[
    row("Lock cycle", lock::CYCLE, &[
        (lock::OWNED_LUA, None), (lock::FENCED_LUA, THIRD),
        (lock::SET_AND_LUA, Some(1.0 / 1.6)), (lock::SET_AND_DELEX, None), (lock::SET_AND_DEL, None),
    ]).charted(),
    row("Lock cycle, ASYNC, with AOF and a replica", lock::CYCLE, &[
        (lock::OWNED_LUA, None), (lock::FENCED_LUA, None),
        (lock::SET_AND_LUA, None), (lock::SET_AND_DELEX, None), (lock::SET_AND_DEL, None),
    ]).with(Setting::REPLICATED),
    row("Shared lock cycle, 2 holders", lock::shared_cycle(2)[0], &[(lock::shared_cycle(2)[1], THIRD)]),
    row("Shared lock cycle, 10,000 holders", lock::shared_cycle(10_000)[0], &[(lock::shared_cycle(10_000)[1], THIRD)]),
    row("Permit cycle, 2 holders", lock::permit_cycle(2)[0], &[(lock::permit_cycle(2)[1], THIRD)]),
    row("Permit cycle, 10,000 holders", lock::permit_cycle(10_000)[0], &[(lock::permit_cycle(10_000)[1], THIRD)]),
];

#[rustfmt::skip]
const JOB: &[Comparison] = &[
    row("JOB.CLAIM EVERY", job::CLAIM, &[(job::LUA_CLAIM, None)]),
    row("JOB.CLAIM EVERY, NOTIFY", job::CLAIM, &[(job::LUA_CLAIM, None)]).with(Setting::NOTIFIED),
    row("JOB.CLAIM CRON, daily, NOTIFY", job::DAILY, &[(job::EVERY_SECOND, Some(MAX_CONSTANT_COST_RATIO))]).with(Setting::NOTIFIED),
    row("JOB.CLAIM CRON, every 29 February, NOTIFY", job::LEAP_DAY, &[(job::EVERY_SECOND, Some(MAX_CONSTANT_COST_RATIO))]).with(Setting::NOTIFIED),
];

#[rustfmt::skip]
const STOCK: &[Comparison] = &[
    row("STOCK.RESERVE", stock::RESERVE, &[(stock::LUA, THIRD)]).charted(),
    row("STOCK.RESERVE with HOLD", stock::RESERVE_HELD, &[(stock::LUA, THIRD)]),
    row("STOCK.RESERVE, sold out", stock::SOLD_OUT, &[(stock::LUA_SOLD_OUT, THIRD), (NOOP, None)]),
    row("STOCK.RESERVE, a cart of three", stock::CART, &[(stock::LUA_CART, THIRD)]),
    row("STOCK.RESERVE with STREAM", stock::STREAMED, &[(stock::LUA_STREAMED, Some(0.5)), (stock::XADD, None)]),
];

#[rustfmt::skip]
const CACHE: &[Comparison] = &[
    row("Cache hit, 100 B", cache::HIT, &[(cache::LUA_HIT, THIRD), (cache::GET, NEAR_GET)]).charted(),
    row("Cache hit, 10 kB", cache::HIT, &[(cache::LUA_HIT, None), (cache::GET, NEAR_GET)]).with(Setting::values(10_000, 50)),
    row("Cache hit, 1 MB", cache::HIT, &[(cache::LUA_HIT, None), (cache::GET, NEAR_GET)]).with(Setting::values(1_000_000, 2)),
    row("CACHE.PEEK of 100 keys", cache::PEEK_100, &[(cache::MGET_100, Some(1.5))]).with(Setting::values(100, 20).with_keys(100)),
];

pub fn serial(run: &mut Run) -> Result<()> {
    let note = "The script increments, sets the expiry on a day's first call and pads; \
                its caller supplies the date. Keys are past their first call.";
    compare(run, "Serials", note, SERIAL)
}

pub fn lock(run: &mut Run) -> Result<()> {
    let note = "A cycle is one acquire and one release. The plain fenced lock is `SET NX PX` and `INCR`; \
                the one with an owner hash is re-entrant, as in client libraries. The script for \
                shares keeps a sorted set of their ends, and its release is one `ZREM`.";
    compare(run, "Locks", note, LOCK)
}

pub fn job(run: &mut Run) -> Result<()> {
    let note = "Every claim is granted, on a new key, and waits for the disk. On one connection, \
                claims share a commit only with `NOTIFY`.";
    compare(run, "Jobs", note, JOB)
}

pub fn stock(run: &mut Run) -> Result<()> {
    let note = "One sale, a new buyer each call. The script checks the stock and the buyer, \
                decrements and adds the buyer; it keeps no orders.";
    compare(run, "Stock", note, STOCK)
}

pub fn cache(run: &mut Run) -> Result<()> {
    let note = "The script reads the value, and takes a lease if there is none.";
    compare(run, "Cache", note, CACHE)
}

fn compare(run: &mut Run, group: &str, note: &str, comparisons: &[Comparison]) -> Result<()> {
    let mut table = Table::new(
        &format!("{group}: server CPU per pipelined call"),
        note,
        &["Call", ">ns", "Beside", ">ns", ">Ratio"],
    );
    let sampling = Sampling { rounds: run.rounds(21), round: run.millis(60) };
    for comparison in comparisons {
        let name = comparison.name;
        if !run.matches_filter(name) {
            continue;
        }
        let mut runner = BenchmarkRunner::new(
            comparison.setting.scaled(|keys| run.count(keys).max(keys.min(100))),
        )?;
        let mut peers = comparison.peers.to_vec();
        peers.retain(|(load, _)| runner.supports(load));
        let mut loads = vec![comparison.ours];
        loads.extend(peers.iter().map(|(load, _)| load));
        let costs = runner.compare(&loads, sampling)?;
        let mut ours = [name.into(), format_figure(costs[0])];
        for ((peer, share), cost) in peers.iter().zip(&costs[1..]) {
            let ratio = costs[0] / cost;
            let theirs = [peer.name.into(), format_figure(*cost), format_figure(ratio)];
            table.row(std::mem::take(&mut ours).into_iter().chain(theirs));
            if let Some(share) = *share {
                let measure = format!("{name}: CPU against {}", peer.name);
                run.target(&measure, Goal::AtMost(share), ratio, "×");
            }
        }
        if comparison.charted {
            let bars = loads.iter().map(|load| load.name).zip(costs).collect();
            run.add_chart_panel(name, "server CPU per call in ns; less is better", bars);
        }
    }
    table.print();
    Ok(())
}
