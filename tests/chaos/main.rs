//! Clients record every grant while a seeded schedule of faults is injected into the servers.
//!
//! Each topology runs on every [`Profile`], two at a time. The clients request serials and IDs,
//! acquire locks, claim ticks and reserve stock; `INCR` is a negative control that must produce
//! duplicates. One fault ends, and the replicas are in sync, before the next begins; some faults
//! combine two failures.
//!
//! `CHAOS_SEED` determines the faults and their durations, but not how they interleave with
//! clients. `CHAOS_FAULTS` (for each configuration) and `CHAOS_NUMBERS` size the full run.

mod client;
mod fault;
mod journal;
mod kills;
mod kubernetes;
mod scenario;
mod topology;
mod workload;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Instant;

use harness::get_env_number;

use journal::Summary;
use scenario::{Plan, Profile};
use topology::{ClusterTopology, SentinelTopology, Standalone};

const SHORT_TIMEOUT_PROFILES: &[&[Profile]] =
    &[&[Profile::DefaultConfig, Profile::SyncedAof], &[Profile::Flushed, Profile::Aof]];

#[test]
fn short_run_on_each_topology() {
    run_scenarios(get_env_number("CHAOS_SEED", 1), 15, 50_000, false, SHORT_TIMEOUT_PROFILES);
}

#[test]
#[ignore = "takes minutes: make chaos"]
fn full_run() {
    run_scenarios(
        get_env_number("CHAOS_SEED", fastrand::u64(..1_000_000)),
        get_env_number("CHAOS_FAULTS", 200),
        get_env_number("CHAOS_NUMBERS", 10_000_000),
        true,
        SHORT_TIMEOUT_PROFILES,
    );
}

#[test]
#[ignore = "takes minutes: make chaos"]
fn on_default_timings() {
    let seed = get_env_number("CHAOS_SEED", fastrand::u64(..1_000_000));
    run_scenarios(seed, 48, 0, true, &[&[Profile::DefaultTimings]]);
}

fn run_scenarios(seed: u64, faults: u64, numbers: u64, is_full: bool, batches: &[&[Profile]]) {
    println!("CHAOS_SEED={seed}");
    let started = Instant::now();
    let scenarios = [
        scenario::run_scenarios::<Standalone>,
        scenario::run_scenarios::<SentinelTopology>,
        scenario::run_scenarios::<ClusterTopology>,
    ];
    let plan = &Plan {
        seed,
        faults_per_scenario: faults.div_ceil(scenarios.len() as u64),
        is_full,
        numbers,
        checked_count: AtomicU64::new(0),
        is_aborted: AtomicBool::new(false),
    };
    let run_together = |profiles: &&[Profile]| {
        thread::scope(|scope| {
            let running = Vec::from_iter(profiles.iter().map(|&profile| {
                (profile, scenarios.map(|scenario| scope.spawn(move || scenario(plan, profile))))
            }));
            Vec::from_iter(running.into_iter().map(|(profile, scenarios)| {
                (profile, scenarios.into_iter().map(|scenario| scenario.join().unwrap()).sum())
            }))
        })
    };
    let summaries: Vec<(Profile, Summary)> = batches.iter().flat_map(run_together).collect();
    summaries.iter().for_each(|(profile, summary)| println!("{profile:?}\n{summary}"));
    println!("Took {:.0?}", started.elapsed());

    for (profile, summary) in &summaries {
        assert_eq!(summary.violations(), 0, "violations with {profile:?}");
        let granted: &[_] = match profile {
            Profile::Flushed => &["ticks", "recoveries of a sale", "repeats by INCR, the control"],
            _ => &[
                "lock grants",
                "revoked locks",
                "ticks",
                "sales",
                "carts",
                "partial refunds",
                "reaped orders",
            ],
        };
        granted.iter().for_each(|description| {
            assert!(summary.count(description) > 0, "no {description} with {profile:?}")
        });
    }
    assert!(summaries.iter().map(|(_, summary)| summary.numbers()).sum::<u64>() >= numbers);
}
