//! A primary and its replicas: under Sentinel, in a Cluster, or with neither.
//!
//! A scenario that depends on Sentinel's or Cluster's timings runs twice: shortened in `make test`,
//! and on the defaults in `make chaos`, where it also checks and prints the outage.

/// Generates one test for each [`TimingProfile`] from a function that takes one.
macro_rules! test_each_timing_profile {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn shortened() {
                super::$scenario(crate::TimingProfile::Shortened);
            }

            #[test]
            #[ignore = "takes a minute or two: make chaos"]
            fn on_default_timings() {
                super::$scenario(crate::TimingProfile::Default);
            }
        }
    )+};
}

mod access;
mod cluster;
mod departures;
mod grants;
mod late_replicas;
mod ledger_upload;
mod load;
mod migrated_state;
mod primary_lease;
mod promotions;
mod rollbacks;
mod sentinel;
mod sentinel_identity;
mod sentinel_queries;
mod slot_transfers;
mod slots;
mod timing;
mod upgrade;

use harness::{Builder, Server, wait_for_replicas};

use grants::GrantChecker;
use load::Load;
use timing::TimingProfile;

/// So long that no test can pass by waiting for it to expire.
const LONG_GRACE: &str = "serialock.replica-grace 60000";

fn builder() -> Builder {
    Server::builder().config("serialock.roll-call 500")
}

fn format_replicaof(primary: &Server) -> String {
    format!("replicaof 127.0.0.1 {}", primary.port())
}

/// Starts a primary and two in-sync replicas, with no Sentinel and no proxy.
fn start_primary_with_two_replicas(builder: &Builder) -> [Server; 3] {
    let primary = builder.clone().start();
    let [first, second] =
        [(); 2].map(|()| builder.clone().config(format_replicaof(&primary)).start());
    wait_for_replicas(&primary, 2);
    [primary, first, second]
}

/// Waits until the replicas have sent several heartbeats, and so have the replica set's
/// configuration.
fn wait_for_heartbeats(primary: &Server) {
    let calls = || {
        let stats = primary.client().get_info("cmdstat_serialock._call");
        stats.split(['=', ',']).nth(1).unwrap().parse::<u64>().unwrap()
    };
    let before = calls();
    harness::wait_until("the replicas send heartbeats", || calls() > before + 10);
}

fn get_doctor_report(server: &Server) -> String {
    server.client().call("SERIALOCK.DOCTOR").text()
}

#[track_caller]
fn wait_for_diagnostic(server: &Server, text: &str) {
    harness::wait_until(&format!("SERIALOCK.DOCTOR reports {text:?}"), || {
        get_doctor_report(server).contains(text)
    });
}

/// Runs `run` for all `cases` concurrently, since they mostly wait.
fn run_concurrently<T: Send>(cases: impl IntoIterator<Item = T>, run: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| run(case));
        }
    });
}
