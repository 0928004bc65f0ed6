//! Times several loads on one server, in interleaved rounds.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::Client;

use super::{Fixture, Load};
use crate::client::{ConnectionGroup, Interface, LoadGenerator, Names, Plan, Step};
use crate::node::Node;
use crate::pinned::Pinned;
use crate::stats::{interleave, median};

const PIPELINE: usize = 1000;
const BATCH_BYTES: usize = 1_000_000;
const MIN_CALLS: u64 = 16;
const MAX_CALLS: u64 = 200_000;
/// Well below a connection's limit on deferred replies.
const MAX_DEFERRED_REPLIES: usize = 5000;

#[derive(Clone, Copy)]
pub struct Setting {
    names: Names,
    depth: usize,
    interface: Interface,
    replicated: bool,
    evicting: bool,
}

impl Setting {
    /// One key with a short name, on a server with no AOF or replica.
    pub const PIPELINED: Self = Self {
        names: Names::ONE_KEY,
        depth: PIPELINE,
        interface: Interface::Plain,
        replicated: false,
        evicting: false,
    };
    pub const ONE_AT_A_TIME: Self = Self { depth: 1, ..Self::PIPELINED };
    pub const SCRIPTED: Self = Self { interface: Interface::Script, ..Self::PIPELINED };
    pub const NOTIFIED: Self = Self { interface: Interface::Notify, ..Self::PIPELINED };
    pub const REPLICATED: Self = Self { replicated: true, ..Self::PIPELINED };

    pub const EVICTING: Self = Self { evicting: true, ..Self::PIPELINED };

    pub const fn keys(keys: u64) -> Self {
        Self::PIPELINED.with_keys(keys)
    }

    pub const fn with_keys(mut self, keys: u64) -> Self {
        self.names.keys = keys;
        self
    }

    pub const fn long_names() -> Self {
        let mut setting = Self::PIPELINED;
        setting.names.long = true;
        setting
    }

    /// The pipeline shrinks as values grow, so that replies do not accumulate in the server.
    pub const fn values(bytes: usize, depth: usize) -> Self {
        let mut setting = Self::PIPELINED;
        setting.names.value_bytes = bytes;
        setting.depth = depth;
        setting
    }

    pub fn key_count(&self) -> u64 {
        self.names.keys
    }

    pub fn scaled(mut self, scale: impl Fn(u64) -> u64) -> Self {
        self.names.keys = scale(self.names.keys);
        self
    }
}

#[derive(Clone, Copy)]
pub struct Sampling {
    pub rounds: usize,
    /// How long the slowest contender's round should take. The others make as many calls.
    pub round: Duration,
}

pub struct BenchmarkRunner {
    pub node: Node,
    setting: Setting,
    connection: ConnectionGroup,
    subscriber: Client,
    prepared: HashSet<&'static str>,
    calls_made: u64,
}

impl BenchmarkRunner {
    pub fn new(setting: Setting) -> Result<Self> {
        let node = if setting.replicated {
            Node::start_replicated("everysec")
        } else {
            Node::start_standalone()
        };
        if setting.evicting {
            node.admin().assert_ok("CONFIG SET maxmemory 8gb maxmemory-policy volatile-lru");
        }
        let mut subscriber = node.server.client();
        subscriber.call_args(&["SUBSCRIBE", Plan::CHANNEL]).array();
        Ok(Self {
            connection: node.connect_group(1)?,
            subscriber,
            node,
            setting,
            prepared: HashSet::new(),
            calls_made: 0,
        })
    }

    /// Closes the runner's connection and keeps the server.
    pub fn into_node(self) -> Node {
        self.node
    }

    pub fn supports(&self, load: &Load) -> bool {
        load.needs.is_none_or(|command| self.node.has_command(command))
    }

    /// One event loop iteration has a limited time budget for scripts that wait for the disk.
    pub fn expect_commits(&mut self, has_commits: bool) {
        if self.setting.interface == Interface::Script {
            self.setting.depth = if has_commits { 1 } else { PIPELINE };
        }
    }

    /// False if the setting would change nothing about the load.
    pub fn applies_to(&self, load: &Load) -> bool {
        self.setting.interface != Interface::Notify || self.node.supports_notify(load.steps)
    }

    /// The median nanoseconds of server CPU per call of each load.
    pub fn compare(&mut self, loads: &[Load], sampling: Sampling) -> Result<Vec<f64>> {
        for load in loads {
            self.prepare(load.fixture)?;
        }
        let calls = self.calibrate(loads, sampling.round)?;
        let samples = interleave(loads.len(), sampling.rounds, |at| self.time(&loads[at], calls))?;
        Ok(samples.iter().map(|rounds| median(rounds)).collect())
    }

    pub fn flush(&mut self) {
        self.node.admin().assert_ok("FLUSHALL SYNC");
        self.prepared.clear();
    }

    pub fn prepare(&mut self, fixture: Fixture) -> Result<()> {
        if !self.prepared.insert(fixture.prefix) {
            return Ok(());
        }
        let keys = self.setting.names.keys;
        self.set_up(fixture, fixture.steps, 0..keys)?;
        let members = self.allocate_calls(fixture.member_count);
        self.set_up(fixture, fixture.members, members)
    }

    /// Nanoseconds of server CPU per call over one round.
    pub fn time(&mut self, load: &Load, count: u64) -> Result<f64> {
        let (plan, calls) = self.prepare_round(load, count)?;
        let _pinned = Pinned::with([self.node.pid()])?;
        let generator = LoadGenerator::new(&plan, calls, self.setting.depth);
        let (_, cpu) = self.node.measure_cpu(|| {
            generator.run(&mut self.connection)?;
            plan.receive_deferred_replies(&mut self.subscriber)
        })?;
        Ok(cpu / count as f64)
    }

    /// Finds how many calls fill a round, and warms up every load.
    fn calibrate(&mut self, loads: &[Load], round: Duration) -> Result<u64> {
        let mut calls = MIN_CALLS;
        loop {
            let mut time = self.time_slowest_load(loads, calls)?;
            if time * 2 > round {
                // Measured again, since one outlier would make the rounds too short to measure.
                time = time.min(self.time_slowest_load(loads, calls)?);
            }
            if time * 2 > round || calls >= MAX_CALLS {
                let fitting = calls as f64 * round.div_duration_f64(time);
                return Ok((fitting as u64).clamp(MIN_CALLS, MAX_CALLS));
            }
            calls *= 4;
        }
    }

    fn time_slowest_load(&mut self, loads: &[Load], count: u64) -> Result<Duration> {
        let mut slowest = Duration::ZERO;
        for load in loads {
            let start = Instant::now();
            let (plan, calls) = self.prepare_round(load, count)?;
            LoadGenerator::new(&plan, calls, self.setting.depth).run(&mut self.connection)?;
            plan.receive_deferred_replies(&mut self.subscriber)?;
            slowest = slowest.max(start.elapsed());
        }
        Ok(slowest)
    }

    /// Runs the untimed part of a round, and returns the timed part.
    fn prepare_round(&mut self, load: &Load, count: u64) -> Result<(Plan, Range<u64>)> {
        let calls = self.allocate_calls(count);
        self.set_up(load.fixture, load.before, calls.clone())?;
        let names = self.names(load.fixture);
        let plan = Plan::build(&self.node, names, load.steps, self.setting.interface)?;
        Ok((plan, calls))
    }

    /// With `NOTIFY`, so that the calls which wait for the disk share its commits.
    fn set_up(&mut self, fixture: Fixture, steps: &[Step], calls: Range<u64>) -> Result<()> {
        let plan = Plan::build(&self.node, self.names(fixture), steps, Interface::Notify)?;
        let depth = PIPELINE.min(BATCH_BYTES / self.setting.names.value_bytes);
        for first in calls.clone().step_by(MAX_DEFERRED_REPLIES) {
            let part = first..calls.end.min(first + MAX_DEFERRED_REPLIES as u64);
            LoadGenerator::new(&plan, part, depth).run(&mut self.connection)?;
            plan.receive_deferred_replies(&mut self.subscriber)?;
        }
        Ok(())
    }

    fn allocate_calls(&mut self, count: u64) -> Range<u64> {
        self.calls_made += count;
        self.calls_made - count..self.calls_made
    }

    fn names(&self, fixture: Fixture) -> Names {
        Names { prefix: fixture.prefix, ..self.setting.names }
    }
}
