//! Seeded schedules of faults, against a model of Redis and Sentinel.

mod deployment;
mod sentinels;
mod server;

use fastrand::Rng;

use crate::time::clock::Millis;
use deployment::{Deployment, HOST_COUNT, ProtocolVariant, SERVER_COUNT, STEP_MS};
use sentinels::Sentinels;

const WARM_UP_MS: Millis = 7000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill(usize),
    ShutDown(usize),
    Freeze(usize),
    FillDisk(usize),
    /// The server restarts with an empty data directory, after the other faults have ended.
    EraseDisk(usize),
    CutLink(usize, usize),
    /// The hosts whose bit is set are cut off from the others.
    Partition(u8),
    /// `SENTINEL FAILOVER`, sent to this Sentinel.
    FailOver(usize),
    /// The Sentinels refuse the queries of the servers whose bit is set, which know that unless
    /// `is_noticed` is false.
    RefuseQueries {
        servers: u8,
        is_noticed: bool,
    },
}

impl Fault {
    fn random(rng: &mut Rng) -> Self {
        let server = rng.usize(..SERVER_COUNT);
        match rng.u8(..12) {
            0 | 1 => Self::Kill(server),
            2 => Self::ShutDown(server),
            3 => Self::Freeze(server),
            4 => Self::FillDisk(rng.usize(1..SERVER_COUNT)),
            5 => Self::EraseDisk(server),
            6 | 7 => Self::CutLink(server, (server + 1) % SERVER_COUNT),
            8 => Self::Partition(1 << server),
            9 | 10 => Self::Partition(rng.u8(1..1 << HOST_COUNT)),
            _ => Self::FailOver(server),
        }
    }

    fn separates(self, left: usize, right: usize) -> bool {
        match self {
            Self::CutLink(from, to) => [(from, to), (to, from)].contains(&(left, right)),
            Self::Partition(side) => side >> left & 1 != side >> right & 1,
            _ => false,
        }
    }
}

/// A fault, with its start and its end.
type ScheduledFault = (Fault, Millis, Millis);

struct Simulation {
    deployment: Deployment,
    sentinels: Sentinels,
}

impl Simulation {
    /// `timeout` is both the grace and Sentinel's `down-after-milliseconds`, as by default.
    /// With an odd `seed`, messages are also lost and repeated.
    fn run_schedule(
        seed: u64,
        variant: ProtocolVariant,
        timeout: Millis,
        schedule: &[ScheduledFault],
    ) -> Self {
        let mut deployment = Deployment::new(seed, variant, timeout);
        let mut simulation =
            Self { sentinels: Sentinels::new(&mut deployment, timeout), deployment };
        simulation.advance_time(WARM_UP_MS);
        simulation.deployment.longest_outage = 0;
        simulation.deployment.has_message_faults = seed % 2 == 1;
        let last = schedule.iter().map(|(.., end)| *end).max().unwrap_or(0);
        for time in (0..=last).step_by(STEP_MS as usize) {
            for &(fault, start, end) in schedule {
                if time == start {
                    simulation.set_fault(fault, true);
                }
                if time == end && !matches!(fault, Fault::EraseDisk(_)) {
                    simulation.set_fault(fault, false);
                }
            }
            simulation.advance_time(STEP_MS);
        }
        schedule
            .iter()
            .filter(|(fault, ..)| matches!(fault, Fault::EraseDisk(_)))
            .for_each(|(fault, ..)| simulation.set_fault(*fault, false));
        simulation
    }

    fn advance_time(&mut self, duration: Millis) {
        for _ in 0..duration / STEP_MS {
            self.sentinels.step(&mut self.deployment);
            self.deployment.step();
        }
    }

    fn set_fault(&mut self, fault: Fault, is_on: bool) {
        let deployment = &mut self.deployment;
        match fault {
            Fault::Kill(server) | Fault::EraseDisk(server) if is_on => deployment.kill(server),
            Fault::ShutDown(server) if is_on => deployment.shut_down(server),
            Fault::Kill(server) | Fault::ShutDown(server) => deployment.start(server),
            Fault::EraseDisk(server) => {
                // A new ledger cannot know of a successor, so here the configuration does.
                let is_primary = |other: &usize| {
                    *other != server && deployment.servers[*other].primary_index.is_none()
                };
                let successor =
                    (0..SERVER_COUNT).find(is_primary).or(deployment.servers[server].primary_index);
                deployment.erase_disk(server);
                deployment.servers[server].primary_index = successor;
                deployment.start(server);
            }
            Fault::Freeze(server) => {
                deployment.servers[server]
                    .process
                    .iter_mut()
                    .for_each(|process| process.is_frozen = is_on);
            }
            Fault::FillDisk(server) => {
                deployment.servers[server].sync_disk();
                deployment.servers[server].disk.is_full = is_on;
            }
            // It needs no election, so in a minority it is an operator's override.
            Fault::FailOver(leader)
                if is_on
                    && !deployment.partitions[SERVER_COUNT + leader]
                        .iter()
                        .any(|partitions| *partitions > 0) =>
            {
                self.sentinels.fail_over(leader, deployment)
            }
            Fault::FailOver(_) => {}
            Fault::RefuseQueries { servers, is_noticed } => {
                for (index, server) in deployment.servers.iter_mut().enumerate() {
                    server.cannot_query = is_on && servers >> index & 1 == 1;
                    server.reports_cannot_query = server.cannot_query && is_noticed;
                }
            }
            Fault::CutLink(..) | Fault::Partition(_) => {
                for (left, right) in
                    (0..HOST_COUNT * HOST_COUNT).map(|pair| (pair / HOST_COUNT, pair % HOST_COUNT))
                {
                    let partitions = &mut deployment.partitions[left][right];
                    if fault.separates(left, right) {
                        *partitions = if is_on { *partitions + 1 } else { *partitions - 1 };
                    }
                }
            }
        }
    }

    /// Runs until there is one primary, which grants. False if that takes an operator.
    fn wait_for_recovery(&mut self) -> bool {
        (0..60).any(|_| {
            self.advance_time(2000);
            let primary = self.sentinels.get_primary_index();
            let has_its_role = |server: usize| {
                self.deployment.servers[server].primary_index
                    == (server != primary).then_some(primary)
            };
            (0..SERVER_COUNT).all(has_its_role)
                && self.deployment.granted_at + 2 * STEP_MS >= self.deployment.now
        })
    }
}

/// Two faults that overlap. At most one disk is lost.
fn generate_schedule(seed: u64) -> (Millis, [ScheduledFault; 2]) {
    let mut rng = Rng::with_seed(seed);
    let timeout = if seed.is_multiple_of(20) { 30_000 } else { 6000 };
    let time = |rng: &mut Rng, longest: Millis| rng.i64(1..=longest / STEP_MS) * STEP_MS;
    let first = Fault::random(&mut rng);
    let is_erase = |fault: &Fault| matches!(fault, Fault::EraseDisk(_));
    let second = std::iter::repeat_with(|| Fault::random(&mut rng))
        .find(|second| !is_erase(&first) || !is_erase(second));
    let first_end = time(&mut rng, 3 * timeout);
    let second_start = time(&mut rng, first_end);
    let second_end = second_start + time(&mut rng, 3 * timeout);
    (
        timeout,
        [
            (first, 0, first_end),
            (second.expect("the iterator is infinite"), second_start, second_end),
        ],
    )
}

#[test]
fn overlapping_faults_cause_no_duplicate_and_recover() {
    let (mut duplicated, mut stuck) = (Vec::new(), Vec::new());
    for seed in 0..harness::get_env_number("SIMULATION_SCHEDULES", 4000) {
        let (timeout, schedule) = generate_schedule(seed);
        let mut simulation =
            Simulation::run_schedule(seed, ProtocolVariant::Full, timeout, &schedule);
        // A lost ledger may need an operator.
        if !simulation.wait_for_recovery()
            && !schedule.iter().any(|(fault, ..)| matches!(fault, Fault::EraseDisk(_)))
        {
            stuck.push((seed, schedule));
        }
        if simulation.deployment.duplicate_count > 0 && !simulation.deployment.is_unrecoverable {
            duplicated.push((seed, schedule));
        }
    }
    assert!(
        duplicated.is_empty() && stuck.is_empty(),
        "duplicates in {duplicated:?}\nstuck in {stuck:?}"
    );
}

#[test]
fn overlapping_faults_cause_no_duplicate_while_sentinels_refuse_queries() {
    for seed in 0..harness::get_env_number("SIMULATION_SCHEDULES", 4000) / 2 {
        let (timeout, faults) = generate_schedule(seed);
        let mut rng = Rng::with_seed(!seed);
        let refusal = Fault::RefuseQueries { servers: rng.u8(1..8), is_noticed: rng.u8(..4) > 0 };
        let mut schedule =
            faults.map(|(fault, start, end)| (fault, start + 1000, end + 1000)).to_vec();
        schedule.push((refusal, 0, rng.i64(1..=4 * timeout / STEP_MS) * STEP_MS));
        let mut simulation =
            Simulation::run_schedule(seed, ProtocolVariant::Full, timeout, &schedule);
        simulation.wait_for_recovery();
        let deployment = &simulation.deployment;
        assert!(
            deployment.duplicate_count == 0 || deployment.is_unrecoverable,
            "{seed} {schedule:?}"
        );
    }
}

#[test]
fn refused_queries_cause_no_doubt_in_a_failover_and_under_a_minute_of_outage() {
    let refusal = (Fault::RefuseQueries { servers: 0b111, is_noticed: true }, 0, 80_000);
    for (seed, server) in (0..12).zip([0, 0, 1].into_iter().cycle()) {
        let schedule = [refusal, (Fault::Kill(server), 2000, 80_000)];
        let deployment =
            Simulation::run_schedule(seed, ProtocolVariant::Full, 30_000, &schedule).deployment;
        assert!(!deployment.saw_doubt && deployment.duplicate_count == 0, "{seed}");
        assert!((30_000..60_000).contains(&deployment.longest_outage), "{seed}");
    }
}

/// Three failovers in a row promote a server whose data has its previous primary's doubt.
#[test]
fn inherited_doubt_ends_with_an_upload_that_completes_at_once() {
    let schedule = [(Fault::Partition(0b101110), 0, 13_400), (Fault::Kill(1), 6600, 15_600)];
    assert!(
        Simulation::run_schedule(2206, ProtocolVariant::Full, 6000, &schedule).wait_for_recovery()
    );
}

/// The negative controls: the simulation must notice each broken mechanism.
#[test]
fn each_broken_variant_grants_duplicates() {
    for variant in
        [ProtocolVariant::GraceOnly, ProtocolVariant::IgnoresDoubt, ProtocolVariant::SkipsPages]
    {
        let has_duplicates = |seed| {
            let (timeout, schedule) = generate_schedule(seed);
            let mut simulation = Simulation::run_schedule(seed, variant, timeout, &schedule);
            simulation.wait_for_recovery();
            simulation.deployment.duplicate_count > 0 && !simulation.deployment.is_unrecoverable
        };
        assert!((0..1000).any(has_duplicates), "{variant:?}");
    }
}

#[test]
fn ordinary_failover_causes_no_doubt() {
    let faults = [
        Fault::Kill(0),
        Fault::ShutDown(0),
        Fault::Freeze(0),
        Fault::Partition(1),
        Fault::Partition(0b1001),
    ];
    for (seed, fault) in (0..50).zip(faults.into_iter().cycle()) {
        let mut simulation =
            Simulation::run_schedule(seed, ProtocolVariant::Full, 30_000, &[(fault, 0, 40_000)]);
        assert_ne!(simulation.sentinels.get_primary_index(), 0);
        assert!(
            simulation.deployment.granted_at + 2 * STEP_MS >= simulation.deployment.now,
            "{seed} {fault:?}"
        );
        assert!(
            simulation.wait_for_recovery()
                && !simulation.deployment.saw_doubt
                && simulation.deployment.duplicate_count == 0,
            "{seed} {fault:?}"
        );
    }
}

#[test]
fn replica_failure_costs_at_most_six_seconds_and_leave_notice_nothing() {
    let faults = [
        Fault::Kill(1),
        Fault::Freeze(1),
        Fault::Partition(0b10),
        Fault::CutLink(0, 1),
        Fault::ShutDown(1),
    ];
    for (seed, fault) in (0..50).zip(faults.into_iter().cycle()) {
        let mut simulation =
            Simulation::run_schedule(seed, ProtocolVariant::Full, 30_000, &[(fault, 0, 10_000)]);
        assert!(simulation.wait_for_recovery());
        let is_notice_delivered = fault == Fault::ShutDown(1) && seed % 2 == 0;
        let allowed = if is_notice_delivered { 2 * STEP_MS } else { 6000 };
        assert!(
            simulation.deployment.longest_outage <= allowed,
            "{seed} {fault:?}: {}",
            simulation.deployment.longest_outage
        );
    }
}
