//! One topology on one configuration: its clients and a sequence of faults.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::{Builder, ClusterClient, Server, wait_for_value, wait_until};

use crate::client::ChaosClient;
use crate::fault::{Fault, GRACE, generate_schedule};
use crate::journal::{Journal, Summary};
use crate::topology::Topology;
use crate::workload::{
    Documents, Jobs, Locks, Numbers, Outages, Recoveries, Revocations, Sales, Workload,
};

/// Clients for each workload and hash tag.
pub const CLIENT_COUNT: usize = 3;
const ROUND_INTERVAL: Duration = Duration::from_millis(25);
const OPERATOR_NEEDED: &str = "times that an operator had to clear doubt";

pub struct Plan {
    pub seed: u64,
    pub faults_per_scenario: u64,
    /// Whether to include the long faults and measure outages.
    pub is_full: bool,
    /// Faults continue until all scenarios together have checked this many numbers.
    pub numbers: u64,
    pub checked_count: AtomicU64,
    /// Set when a scenario panics, so that the others stop.
    pub is_aborted: AtomicBool,
}

impl Plan {
    fn needs_more_faults(&self, faults_done: u64, min_count: u64) -> bool {
        let needs_more_numbers = self.checked_count.load(SeqCst) < self.numbers;
        let target_count = self.faults_per_scenario * if needs_more_numbers { 50 } else { 1 };
        faults_done < target_count.max(min_count) && !self.is_aborted.load(SeqCst)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    /// Redis's default snapshots and no AOF.
    DefaultConfig,
    /// The same, with `FLUSHALL` and power cuts among the faults. By design, the first releases locks
    /// and ends sales, and the second puts them in doubt.
    Flushed,
    /// With `appendfsync everysec`.
    Aof,
    SyncedAof,
    /// With an AOF, and with the default timeouts of Sentinel, Cluster and the module.
    DefaultTimings,
}

impl Profile {
    fn has_short_timeouts(self) -> bool {
        self != Self::DefaultTimings
    }

    fn builder(self) -> Builder {
        let grace = format!("serialock.replica-grace {}", GRACE.as_millis());
        Server::builder().config(if self.has_short_timeouts() { &grace } else { "" }).config(
            match self {
                Self::DefaultConfig | Self::Flushed => "save 3600 1 300 100 60 10000",
                Self::Aof | Self::DefaultTimings => "appendonly yes\nappendfsync everysec",
                Self::SyncedAof => "appendonly yes\nappendfsync always",
            },
        )
    }

    fn filter_faults(self, kinds: &[Fault]) -> Vec<Fault> {
        let allowed = |fault: &Fault| self == Self::Flushed || *fault != Fault::FlushAll;
        kinds.iter().copied().filter(allowed).collect()
    }
}

pub fn run_scenarios<T: Topology>(plan: &Plan, profile: Profile) -> Summary {
    // In a long run the dataset grows, and a full resync under load can take a minute.
    if plan.is_full {
        harness::set_poll_timeout(Duration::from_secs(400));
    }
    let mut topology = T::start(profile.builder(), profile.has_short_timeouts());
    wait_for_aof_rewrites(topology.nodes());
    let ports: Vec<_> = topology.nodes().iter().map(Server::port).collect();
    let name = format!("{} {profile:?}", T::NAME);
    // With no AOF, a crash can lose what a server received as a replica or with a slot.
    let may_lose_data =
        profile == Profile::Flushed || (profile == Profile::DefaultConfig && ports.len() > 1);
    let journal = Journal::new(name.clone(), may_lose_data);
    journal.add_count(OPERATOR_NEEDED, 0);
    let mut rng = Rng::with_seed(plan.seed * 4 + profile as u64);
    let common = profile.filter_faults(&T::COMMON_FAULTS.concat());
    let mut specific = profile.filter_faults(T::SPECIFIC_FAULTS);
    specific.retain(|fault| plan.is_full || !Fault::LONG.contains(fault));
    specific.extend((profile == Profile::Flushed).then_some(Fault::CutPrimaryPower));
    let min_count = specific.len() as u64;
    let faults = generate_schedule(specific, &common, rng.fork());

    let numbers = Numbers::new(&plan.checked_count);
    let documents = Documents::default();
    let (locks, jobs, sales) = (Locks::default(), Jobs::default(), Sales::default());
    let (recoveries, revocations) = (Recoveries::default(), Revocations::default());
    let workloads: &[&dyn Workload] = match profile {
        Profile::Flushed => &[&jobs, &numbers, &documents, &recoveries],
        _ => &[&numbers, &documents, &locks, &jobs, &sales, &revocations],
    };
    let outages = [Outages::for_lock_acquire(), Outages::for_set_nx()];
    let probes = outages.iter().filter(|_| plan.is_full).map(|probe| probe as &dyn Workload);
    let pool = WorkerPool::new(T::TAGS, &Vec::from_iter(workloads.iter().copied().chain(probes)));

    thread::scope(|scope| {
        let _stop = StopOnDrop { pool: &pool, plan };
        for worker in &pool.workers {
            let caller = ChaosClient::new(worker.tag, rng.fork(), &journal, &ports);
            scope.spawn(|| worker.work(caller, &pool.stop));
        }
        let mut checkpoints = vec![String::new(); T::TAGS.len()];
        exchange_checkpoints(&mut topology, &mut checkpoints, &journal);
        let indexes = (0..).take_while(|&done| plan.needs_more_faults(done, min_count));
        for (done, fault) in indexes.zip(faults) {
            // A slot must not migrate while a key in use is missing after a flush or a crash. So
            // the transient keys are retired, and one round recreates the persistent ones.
            numbers.retire_transient_keys();
            pool.wait_for_rounds();
            if done % 20 == 19 {
                let (numbers, time) = (plan.checked_count.load(SeqCst), journal.elapsed());
                println!("{time:.0?}: {name} is at fault {}; {numbers} numbers in all", done + 1);
            }
            journal.record_fault(fault);
            let tag = T::TAGS[rng.usize(..T::TAGS.len())];
            topology.inject(fault, tag, &mut rng.fork());
            topology.wait_until_stable();
            T::TAGS.iter().for_each(|tag| {
                let primary = topology.primary(tag);
                wait_for_doubt_to_clear(&topology.nodes()[primary], &journal);
            });
            exchange_checkpoints(&mut topology, &mut checkpoints, &journal);
            wait_for_aof_rewrites(topology.nodes());
            pool.wait_for_rounds();
        }
    });

    let mut client = ClusterClient::new(ports[topology.primary(T::TAGS[0])]);
    for workload in workloads {
        workload.audit(&mut client, &journal);
    }
    let summary = journal.summary();
    if summary.violations() > 0 {
        save_logs(topology.nodes());
    }
    summary
}

/// With every server running again, doubt should clear without an operator.
fn wait_for_doubt_to_clear(primary: &Server, journal: &Journal) {
    let (mut client, started) = (primary.client(), Instant::now());
    while ["stale", "never_promoted"].contains(&&*client.get_info("serialock_doubt")) {
        if started.elapsed() > Duration::from_secs(15) {
            journal.add_count(OPERATOR_NEEDED, 1);
            return client.assert_ok("SERIALOCK.RESUME MARGIN 1000000");
        }
        thread::sleep(ROUND_INTERVAL);
    }
}

/// Presents each tag's checkpoint to its primary, and stores the new one. No fault here rolls a
/// ledger back.
fn exchange_checkpoints<T: Topology>(
    topology: &mut T,
    checkpoints: &mut [String],
    journal: &Journal,
) {
    for (tag, checkpoint) in T::TAGS.iter().zip(checkpoints) {
        let primary = topology.primary(tag);
        let mut client = topology.nodes()[primary].client();
        let verify = || {
            let reply = client.call(format!("SERIALOCK.VERIFY {checkpoint}"));
            reply.code().is_none().then(|| reply.text())
        };
        *checkpoint = wait_for_value("the primary returns a checkpoint", verify);
        if client.get_info("serialock_doubt") == "rolled_back" {
            journal.record_violation(format!("the checkpoint of {tag} was not covered"));
        }
        journal.add_count("checkpoints", 1);
    }
}

pub fn save_logs(nodes: &[Server]) {
    for node in nodes {
        let file = format!("{}/chaos-{}.log", env!("CARGO_TARGET_TMPDIR"), node.port());
        std::fs::write(&file, node.log()).expect("write the log");
        println!("Saved {file}");
    }
}

/// A replica rewrites its AOF after a full sync, and has none to restart from until then.
fn wait_for_aof_rewrites(nodes: &[Server]) {
    nodes.iter().for_each(Server::wait_for_aof_rewrite);
}

struct WorkerPool<'a> {
    workers: Vec<Worker<'a>>,
    stop: AtomicBool,
}

struct Worker<'a> {
    tag: &'static str,
    workload: &'a dyn Workload,
    /// Rounds in which every call got a reply.
    rounds: AtomicU64,
}

impl<'a> WorkerPool<'a> {
    fn new(tags: &[&'static str], workloads: &[&'a dyn Workload]) -> Self {
        let workers = tags.repeat(CLIENT_COUNT).into_iter().flat_map(|tag| {
            workloads.iter().map(move |&workload| Worker {
                tag,
                workload,
                rounds: AtomicU64::new(0),
            })
        });
        Self { workers: workers.collect(), stop: AtomicBool::new(false) }
    }

    /// Waits until every worker has started and completed a round, which shows that none hangs.
    fn wait_for_rounds(&self) {
        let rounds = |worker: &Worker| worker.rounds.load(SeqCst);
        let before: Vec<_> = self.workers.iter().map(rounds).collect();
        for (worker, before) in self.workers.iter().zip(before) {
            wait_until("every client is served", || rounds(worker) >= before + 2);
        }
    }
}

impl Worker<'_> {
    fn work(&self, mut caller: ChaosClient, stop: &AtomicBool) {
        while !stop.load(SeqCst) {
            if self.workload.run_round(&mut caller).is_some() {
                self.rounds.fetch_add(1, SeqCst);
            }
            thread::sleep(ROUND_INTERVAL);
        }
    }
}

/// Stops the workers, also when the scenario panics.
struct StopOnDrop<'a> {
    pool: &'a WorkerPool<'a>,
    plan: &'a Plan,
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.pool.stop.store(true, SeqCst);
        self.plan.is_aborted.fetch_or(thread::panicking(), SeqCst);
    }
}
