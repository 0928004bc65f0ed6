//! The faults of pods. Each ends with every pod running.

use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::deployment::{Deployment, POD_COUNT, SERVER_COUNT};
use crate::fault::Fault;

const SHORT_FAULTS: &[Fault] = &[
    Fault::KillPrimary,
    Fault::KillReplica,
    Fault::RestartPrimary,
    Fault::RestartReplica,
    Fault::FreezePrimary,
    Fault::SentinelFailover,
    Fault::WipePrimary,
    Fault::WipeReplica,
    Fault::RestartSentinel,
];

/// Each of these waits for an eviction or for `down-after-milliseconds`.
const LONG_FAULTS: &[Fault] = &[
    Fault::LoseReplica,
    Fault::SentinelFailoverAfterKill,
    Fault::SentinelFailoverAfterWipe,
    Fault::SentinelFailoverInFreeze,
    Fault::SentinelFailoverOnCutLinks,
    Fault::PartitionReplica,
    Fault::PartitionPrimary,
    Fault::PartitionPrimaryAfterEviction,
];

/// Returns `count` faults, of which a quarter are long. The last quarter has only short ones, so that
/// the deployments finish together.
pub fn generate_faults(count: usize, rng: &mut Rng) -> Vec<Fault> {
    let mut choose_faults = |kinds: &[Fault], count| {
        let mut kinds = kinds.to_vec();
        rng.shuffle(&mut kinds);
        kinds.into_iter().cycle().take(count)
    };
    let quarter = count / 4;
    let mut faults = Vec::from_iter(choose_faults(LONG_FAULTS, quarter));
    faults.extend(choose_faults(SHORT_FAULTS, count - quarter));
    rng.shuffle(&mut faults[..count - quarter]);
    faults
}

impl Deployment {
    /// Sleeps for about the time that a pod needs to be scheduled.
    fn sleep_for_scheduling(&mut self) {
        thread::sleep(Duration::from_millis(self.rng.u64(500..3000)));
    }

    pub fn inject(&mut self, fault: Fault) {
        let primary = self.get_primary();
        let replica = (primary + self.rng.usize(1..SERVER_COUNT)) % SERVER_COUNT;
        let stopped_pod = match fault {
            Fault::KillReplica
            | Fault::RestartReplica
            | Fault::WipeReplica
            | Fault::LoseReplica => replica,
            Fault::RestartSentinel => SERVER_COUNT + self.rng.usize(..3),
            _ => primary,
        };
        let server = &mut self.servers[stopped_pod];
        match fault {
            Fault::KillPrimary | Fault::KillReplica => server.kill(),
            Fault::RestartPrimary | Fault::RestartReplica | Fault::RestartSentinel => {
                server.shutdown()
            }
            Fault::WipePrimary | Fault::WipeReplica => server.wipe(),
            Fault::LoseReplica => {
                server.kill();
                self.wait_for_grant(primary);
            }
            Fault::SentinelFailover => return self.wait_for_failover(primary, true),
            Fault::SentinelFailoverAfterKill | Fault::SentinelFailoverAfterWipe => {
                if fault == Fault::SentinelFailoverAfterWipe {
                    server.wipe()
                } else {
                    server.kill()
                }
                self.wait_for_failover(primary, false);
            }
            Fault::FreezePrimary | Fault::SentinelFailoverInFreeze => {
                server.pause();
                if fault == Fault::SentinelFailoverInFreeze {
                    self.wait_for_failover(primary, false);
                }
                self.sleep_for_scheduling();
                return self.servers[primary].resume();
            }
            Fault::SentinelFailoverOnCutLinks => {
                self.set_unresolvable_pod(Some(primary));
                self.servers[primary].client().call("CLIENT KILL USER replica").int();
                self.wait_for_grant(primary);
                self.sleep_for_scheduling();
                self.servers[primary].kill();
                self.set_unresolvable_pod(None);
                self.wait_for_failover(primary, false);
            }
            Fault::PartitionReplica => {
                self.partition(&[replica], 0..POD_COUNT);
                self.wait_for_grant(primary);
                return self.end_partitions();
            }
            Fault::PartitionPrimary => {
                let side_length = self.rng.usize(1..=3);
                self.partition(&[primary, POD_COUNT - 1, replica][..side_length], 0..POD_COUNT);
                self.wait_for_failover(primary, false);
                self.wait_for_grant(self.get_primary());
                return self.end_partitions();
            }
            Fault::PartitionPrimaryAfterEviction => {
                self.partition(&[primary], 0..SERVER_COUNT);
                self.wait_for_grant(primary);
                self.partition(&[primary], SERVER_COUNT..POD_COUNT);
                self.wait_for_failover(primary, false);
                self.wait_for_id(self.get_primary());
                self.sleep_for_scheduling();
                return self.end_partitions();
            }
            Fault::WipeAllServers => {
                self.servers[..SERVER_COUNT].iter_mut().for_each(harness::Server::wipe);
                return (0..SERVER_COUNT).for_each(|index| self.start_pod(index));
            }
            _ => unreachable!("{fault:?} is not a fault of pods"),
        }
        self.sleep_for_scheduling();
        self.start_pod(stopped_pod);
    }
}
