//! Deployments like those on Kubernetes, on default timings: ACL users on servers and Sentinels with
//! the default user off, TLS, announced hostnames, a new address at each start, and directories that
//! are sometimes empty. Clients use TLS, and present checkpoints.
//!
//! Default timings mostly wait, so `CHAOS_DEPLOYMENTS` of them share the `CHAOS_FAULTS`, and their
//! clients are slow. Every second deployment gives the module no credentials for the Sentinels.

mod checkpoints;
mod deployment;
mod faults;
mod network;
mod pod;
mod replays;
mod tls_tunnel;

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::{Client, ClusterClient, get_env_number};

use self::checkpoints::Checkpoints;
use self::deployment::{Deployment, poll_slowly};
use self::faults::generate_faults;
use self::network::Network;
use self::replays::Replays;
use crate::client::ChaosClient;
use crate::fault::Fault;
use crate::journal::{Journal, Summary};
use crate::scenario::save_logs;
use crate::workload::{Jobs, Locks, Numbers, Outages, Workload};

const ROUND_INTERVAL: Duration = Duration::from_millis(1500);
/// For the clients that measure outages.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// A client gives up on a frozen server after this long.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(3);
/// With every pod running and in sync, doubt that lasts this long needs an operator.
const DOUBT_TIMEOUT: Duration = Duration::from_secs(15);

#[test]
#[ignore = "takes minutes: make chaos"]
fn pods_on_default_timings() {
    Network::run_test(run_deployments);
}

fn run_deployments(network: Network) {
    let seed = get_env_number("CHAOS_SEED", fastrand::u64(..1_000_000));
    let deployment_count = get_env_number("CHAOS_DEPLOYMENTS", 12);
    let fault_count =
        get_env_number("CHAOS_FAULTS", 200).div_ceil(deployment_count.min(2)) as usize;
    println!("CHAOS_SEED={seed}");
    let (started, mut rng) = (Instant::now(), Rng::with_seed(seed));
    // One schedule for each configuration, so that each has every fault about equally often.
    let schedules =
        [(); 2].map(|()| Mutex::new(generate_faults(fault_count, &mut rng).into_iter()));
    let mut summaries: [Vec<Summary>; 2] = Default::default();
    thread::scope(|scope| {
        let running = Vec::from_iter((0..deployment_count as usize).map(|index| {
            let schedule = &schedules[index % 2];
            let faults = std::iter::from_fn(|| schedule.lock().unwrap().next());
            let rng = rng.fork();
            // Starting is the only step that needs much CPU.
            thread::sleep(Duration::from_secs(1));
            scope.spawn(move || run_deployment(network, index, faults, rng))
        }));
        for (index, thread) in running.into_iter().enumerate() {
            summaries[index % 2].push(thread.join().unwrap());
        }
    });
    let summaries = summaries.map(|parts| parts.into_iter().sum::<Summary>());
    println!("Without serialock.sentinel-password\n{}\nWith it\n{}", summaries[0], summaries[1]);
    println!("Took {:.0?}", started.elapsed());
    for summary in &summaries[..summaries.len().min(deployment_count as usize)] {
        assert_eq!(summary.violations(), 0, "violations");
        for description in ["serials", "lock grants", "one-hour locks", "daily ticks", "last units"]
        {
            assert!(summary.count(description) > 0, "no {description}");
        }
    }
}

fn log_in(client: &mut Client, user: &str) -> io::Result<()> {
    let reply = client.try_call(format!("AUTH {user} {user}-secret"))?;
    assert_eq!(reply, "OK");
    Ok(())
}

struct Worker<'a> {
    workload: &'a dyn Workload,
    interval: Duration,
    /// `None` for a client that does not use the module.
    checkpoints: Option<Checkpoints>,
    /// Rounds in which every call got a reply.
    round_count: AtomicU64,
}

impl Worker<'_> {
    fn run(&self, mut caller: ChaosClient, is_stopped: &AtomicBool) {
        let checkpoints = self.checkpoints.clone();
        harness::set_connection_hook(move |client| {
            client.set_timeout(CLIENT_TIMEOUT);
            log_in(client, "app")?;
            checkpoints.as_ref().map_or(Ok(()), |checkpoints| checkpoints.present(client))
        });
        while !is_stopped.load(SeqCst) {
            let is_served = self.workload.run_round(&mut caller).is_some();
            self.round_count.fetch_add(is_served.into(), SeqCst);
            thread::sleep(self.interval);
        }
    }
}

/// Stops the workers, also when the deployment panics.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn run_deployment(
    network: Network,
    index: usize,
    faults: impl Iterator<Item = Fault>,
    mut rng: Rng,
) -> Summary {
    // A replica that has failed repeatedly must keep up for 320 s.
    harness::set_poll_timeout(Duration::from_secs(450));
    harness::set_connection_hook(|client| log_in(client, "admin"));
    let mut deployment = Deployment::start(network, !index.is_multiple_of(2), rng.fork());
    let ports = deployment.start_tunnels();
    let mut journal = Journal::new(format!("deployment {index}"), true);
    journal.allows_timeouts = true;

    let (number_count, checkpoints) = (AtomicU64::new(0), Checkpoints::default());
    let (numbers, locks) = (Numbers::new(&number_count), Locks::default());
    let (jobs, replays) = (Jobs::default(), Replays::default());
    let (lock_probe, set_probe) = (Outages::for_lock_acquire(), Outages::for_set_nx());
    let make_worker = |workload, interval, is_verified: bool| Worker {
        workload,
        interval,
        checkpoints: is_verified.then(|| checkpoints.clone()),
        round_count: AtomicU64::new(0),
    };
    let workloads: [&dyn Workload; 5] = [&numbers, &locks, &jobs, &replays, &checkpoints];
    let mut workers =
        Vec::from(workloads.map(|workload| make_worker(workload, ROUND_INTERVAL, true)));
    workers.push(make_worker(&lock_probe, PROBE_INTERVAL, true));
    workers.push(make_worker(&set_probe, PROBE_INTERVAL, false));
    let wait_for_rounds = || {
        let get_counts = || workers.iter().map(|worker| worker.round_count.load(SeqCst));
        let before = Vec::from_iter(get_counts());
        poll_slowly("every client is served", || {
            get_counts().zip(&before).all(|(count, before)| count >= before + 2)
        });
    };

    let is_stopped = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = StopOnDrop(&is_stopped);
        for worker in &workers {
            let caller = ChaosClient::new("a", rng.fork(), &journal, &ports);
            scope.spawn(|| worker.run(caller, &is_stopped));
        }
        wait_for_rounds();
        for fault in faults {
            numbers.retire_transient_keys();
            println!("{:.0?}: deployment {index}: {fault:?}", journal.elapsed());
            journal.record_fault(fault);
            deployment.inject(fault);
            deployment.wait_until_stable();
            wait_for_doubt_to_end(&deployment, &journal);
            deployment.wait_for_grant(deployment.get_primary());
            wait_for_rounds();
        }
        // Only the clients have the evidence, and only an operator can end this doubt.
        journal.record_fault(Fault::WipeAllServers);
        deployment.inject(Fault::WipeAllServers);
        deployment.wait_until_stable();
        if get_ledger_doubt(&deployment).is_none() {
            journal.record_violation("no doubt after the loss of every directory");
        }
    });

    locks.audit(&mut ClusterClient::new(ports[0]), &journal);
    let summary = journal.summary();
    if summary.violations() > 0 {
        let log_ports = Vec::from_iter(deployment.servers.iter().map(harness::Server::port));
        println!("In deployment {index}, the ports {ports:?} have the logs {log_ports:?}");
        save_logs(&deployment.servers);
    }
    summary
}

/// Doubt about lost sales is not included: a primary that starts empty has lost them.
fn get_ledger_doubt(deployment: &Deployment) -> Option<String> {
    let doubt = deployment.servers[deployment.get_primary()].client().get_info("serialock_doubt");
    (doubt != "none" && doubt != "lost_data").then_some(doubt)
}

/// Some server has every grant after each of these faults, so needing an operator is a violation.
fn wait_for_doubt_to_end(deployment: &Deployment, journal: &Journal) {
    let started = Instant::now();
    poll_slowly("the doubt ends", || {
        get_ledger_doubt(deployment).is_none() || started.elapsed() > DOUBT_TIMEOUT
    });
    if let Some(cause) = get_ledger_doubt(deployment) {
        let mut client = deployment.servers[deployment.get_primary()].client();
        let report = client.call("SERIALOCK.DOCTOR").text();
        journal.record_violation(format!("doubt `{cause}` needs an operator: {report}"));
        client.assert_ok("SERIALOCK.RESUME MARGIN 1000000");
    }
}
