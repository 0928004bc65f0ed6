//! Three primaries, with a replica each.

use fastrand::Rng;
use harness::{Builder, Cluster, Server, wait_until};

use super::{
    Topology, break_replication_link, inject_common, restore_replication_link, wait_for_grant,
};
use crate::fault::{Fault, sleep_for_fault_duration};

pub struct ClusterTopology(Cluster);

impl Topology for ClusterTopology {
    const NAME: &str = "cluster";
    const TAGS: &[&str] = &["a", "b", "c"];
    const SPECIFIC_FAULTS: &[Fault] = &[
        Fault::ClusterFailover,
        Fault::ClusterFailoverAfterKill,
        Fault::ClusterFailoverInFreeze,
        Fault::ClusterFailoverOnCutLink,
        Fault::Reshard,
        Fault::LoseReplica,
        Fault::FailPrimaryAndReplica,
        Fault::PromoteStaleReplica,
    ];

    fn start(builder: Builder, has_short_timeouts: bool) -> Self {
        let builder = builder
            .config(if has_short_timeouts { "cluster-node-timeout 2000" } else { "" })
            .config("cluster-require-full-coverage no")
            // Enabled only for the fault that needs an election.
            .config("cluster-replica-no-failover yes");
        Self(Cluster::start(builder, Self::TAGS.len(), 1))
    }

    fn nodes(&mut self) -> &mut [Server] {
        &mut self.0.nodes
    }

    fn primary(&self, tag: &str) -> usize {
        self.0.get_slot_owner(self.0.get_slot(tag))
    }

    fn replicas(&self, primary: usize) -> Vec<usize> {
        self.0.get_replicas(primary)
    }

    fn inject(&mut self, fault: Fault, tag: &str, rng: &mut Rng) {
        let old = self.primary(tag);
        let successor = self.replicas(old)[0];
        let cluster = &mut self.0;
        match fault {
            Fault::ClusterFailover => cluster.fail_over(successor, ""),
            Fault::ClusterFailoverAfterKill => {
                let mut client = cluster.nodes[successor].client();
                client.assert_ok("CONFIG SET cluster-replica-no-failover no");
                cluster.nodes[old].kill();
                client.wait_for_info("role", "master");
                client.assert_ok("CONFIG SET cluster-replica-no-failover yes");
                cluster.nodes[old].restart();
            }
            Fault::ClusterFailoverInFreeze => {
                cluster.nodes[old].pause();
                cluster.fail_over(successor, "FORCE");
                sleep_for_fault_duration(rng);
                cluster.nodes[old].resume();
            }
            Fault::ClusterFailoverOnCutLink => {
                break_replication_link(&cluster.nodes[successor]);
                sleep_for_fault_duration(rng);
                cluster.fail_over(successor, "TAKEOVER");
                restore_replication_link(&cluster.nodes[successor]);
            }
            Fault::PromoteStaleReplica => {
                cluster.nodes[successor].kill();
                wait_for_grant(&cluster.nodes[old], tag);
                sleep_for_fault_duration(rng);
                cluster.nodes[old].kill();
                cluster.nodes[successor].restart();
                cluster.fail_over(successor, "TAKEOVER");
                sleep_for_fault_duration(rng);
                cluster.nodes[old].restart();
            }
            Fault::Reshard => {
                let mut others = cluster.primaries();
                others.retain(|&node| node != old);
                let to = rng.choice(others).expect("another primary");
                let migration = cluster.begin_migration(cluster.get_slot(tag), to);
                sleep_for_fault_duration(rng);
                migration.move_keys();
                sleep_for_fault_duration(rng);
                migration.finish();
                cluster.wait_until_stable();
                // Redis reopens a migration if it starts from a snapshot that contains migrated
                // keys.
                for node in [old, successor] {
                    let mut client = cluster.nodes[node].client();
                    wait_until("the snapshot is renewed", || client.call("SAVE") == "OK");
                }
            }
            _ => inject_common(self, fault, tag, rng),
        }
    }

    fn wait_until_stable(&self) {
        self.0.wait_until_stable();
    }
}
