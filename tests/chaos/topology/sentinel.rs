//! A primary and two replicas under Sentinel.

use fastrand::Rng;
use harness::{Builder, Sentinel, Server, wait_until};

use super::{Topology, inject_common, wait_for_grant};
use crate::fault::{DEFAULT_GRACE, Fault, GRACE, sleep_for_fault_duration};

pub struct SentinelTopology {
    replica_set: Sentinel,
    has_short_timeouts: bool,
}

impl Topology for SentinelTopology {
    const NAME: &str = "sentinel";
    const SPECIFIC_FAULTS: &[Fault] = &[
        Fault::SentinelFailover,
        Fault::SentinelFailoverAfterKill,
        Fault::SentinelFailoverInPartition,
        Fault::SentinelFailoverInLongPartition,
        Fault::LoseReplica,
        Fault::FailPrimaryAndReplica,
        Fault::PromoteStaleReplica,
    ];

    fn start(builder: Builder, has_short_timeouts: bool) -> Self {
        let replica_set = Sentinel::start_with_proxies(builder, 2);
        if has_short_timeouts {
            replica_set.shorten_periods();
            replica_set.set("failover-timeout 10000");
        }
        Self { replica_set, has_short_timeouts }
    }

    fn nodes(&mut self) -> &mut [Server] {
        &mut self.replica_set.nodes
    }

    fn primary(&self, _tag: &str) -> usize {
        self.replica_set.primary()
    }

    fn replicas(&self, primary: usize) -> Vec<usize> {
        (0..self.replica_set.nodes.len()).filter(|&n| n != primary).collect()
    }

    fn inject(&mut self, fault: Fault, tag: &str, rng: &mut Rng) {
        let old = self.replica_set.primary();
        match fault {
            Fault::SentinelFailover => {
                self.replica_set.fail_over();
            }
            Fault::SentinelFailoverAfterKill => {
                self.replica_set.nodes[old].kill();
                self.wait_for_successor(old);
                self.replica_set.nodes[old].restart();
            }
            Fault::PromoteStaleReplica => {
                let replicas = self.replicas(old);
                replicas.iter().for_each(|replica| self.replica_set.nodes[*replica].kill());
                wait_for_grant(&self.replica_set.nodes[old], tag);
                sleep_for_fault_duration(rng);
                self.replica_set.nodes[old].kill();
                replicas.iter().for_each(|replica| self.replica_set.nodes[*replica].restart());
                self.replica_set.fail_over();
                sleep_for_fault_duration(rng);
                self.replica_set.nodes[old].restart();
            }
            Fault::SentinelFailoverInPartition | Fault::SentinelFailoverInLongPartition => {
                if rng.bool() {
                    self.replica_set.proxies[old].black_hole();
                } else {
                    self.replica_set.proxies[old].close();
                }
                self.wait_for_successor(old);
                if fault == Fault::SentinelFailoverInLongPartition {
                    std::thread::sleep(if self.has_short_timeouts { GRACE } else { DEFAULT_GRACE });
                }
                sleep_for_fault_duration(rng);
                self.replica_set.proxies[old].restore();
            }
            _ => inject_common(self, fault, tag, rng),
        }
    }

    fn wait_until_stable(&self) {
        self.replica_set.wait_until_stable();
    }
}

impl SentinelTopology {
    /// `down-after-milliseconds` is short only here, so that the other faults cause no failover.
    fn wait_for_successor(&self, old: usize) {
        if self.has_short_timeouts {
            self.replica_set.set("down-after-milliseconds 600");
        }
        wait_until("Sentinel replaces the primary", || self.replica_set.primary() != old);
        self.replica_set.set("down-after-milliseconds 30000");
    }
}
