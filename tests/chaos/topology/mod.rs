//! The server topologies, and the faults that they have in common.

mod cluster;
mod sentinel;
mod standalone;

use fastrand::Rng;
use harness::{Builder, Server, generate_token, wait_until};

use crate::fault::{Fault, sleep_for_fault_duration};

pub use cluster::ClusterTopology;
pub use sentinel::SentinelTopology;
pub use standalone::Standalone;

pub trait Topology {
    const NAME: &str;
    /// Hash tags for the clients' keys: one for each primary.
    const TAGS: &[&str] = &["a"];
    /// The faults that are specific to this topology.
    const SPECIFIC_FAULTS: &[Fault];
    const COMMON_FAULTS: &[&[Fault]] = &[Fault::PRIMARY_FAULTS, Fault::REPLICA_FAULTS];

    /// `has_short_timeouts` shortens the timeouts of Sentinel or Cluster.
    fn start(builder: Builder, has_short_timeouts: bool) -> Self;

    fn nodes(&mut self) -> &mut [Server];

    /// The index of the primary that serves a tag.
    fn primary(&self, tag: &str) -> usize;

    fn replicas(&self, primary: usize) -> Vec<usize>;

    /// Injects `fault` into the servers that own `tag`, and then repairs it.
    fn inject(&mut self, fault: Fault, tag: &str, rng: &mut Rng);

    /// Waits until roles are agreed and the replicas are in sync.
    fn wait_until_stable(&self);
}

fn inject_common(topology: &mut impl Topology, fault: Fault, tag: &str, rng: &mut Rng) {
    let mut target = topology.primary(tag);
    if matches!(fault, Fault::LoseReplica | Fault::FailPrimaryAndReplica) {
        let replica = rng.choice(topology.replicas(target)).expect("a replica");
        let is_frozen = rng.bool();
        if is_frozen {
            topology.nodes()[replica].pause()
        } else {
            topology.nodes()[replica].kill()
        }
        if fault == Fault::LoseReplica {
            wait_for_grant(&topology.nodes()[target], tag);
        } else {
            let kinds = [Fault::KillPrimary, Fault::RestartPrimary, Fault::FreezePrimary];
            inject_into_server(
                &mut topology.nodes()[target],
                rng.choice(kinds).expect("a fault"),
                rng,
            );
        }
        return if is_frozen {
            topology.nodes()[replica].resume()
        } else {
            topology.nodes()[replica].restart()
        };
    }
    if Fault::REPLICA_FAULTS.contains(&fault) {
        target = rng.choice(topology.replicas(target)).expect("a replica");
    }
    inject_into_server(&mut topology.nodes()[target], fault, rng);
}

fn inject_into_server(server: &mut Server, fault: Fault, rng: &mut Rng) {
    match fault {
        Fault::KillPrimary | Fault::KillReplica => {
            server.kill();
            sleep_for_fault_duration(rng);
            server.restart();
        }
        Fault::CutPrimaryPower => server.restart_after_power_cut(),
        Fault::RestartPrimary | Fault::RestartReplica => {
            server.shutdown();
            server.restart();
        }
        Fault::FlushAll => {
            let mode = if rng.bool() { "SYNC" } else { "ASYNC" };
            server.client().assert_ok(format!("FLUSHALL {mode}"));
        }
        Fault::FreezePrimary | Fault::FreezeReplica => {
            server.pause();
            sleep_for_fault_duration(rng);
            server.resume();
        }
        Fault::PauseWrites => {
            server.client().assert_ok("CLIENT PAUSE 10000 WRITE");
            sleep_for_fault_duration(rng);
            server.client().assert_ok("CLIENT UNPAUSE");
        }
        Fault::CutReplicaLink => {
            break_replication_link(server);
            sleep_for_fault_duration(rng);
            restore_replication_link(server);
        }
        _ => unreachable!("{fault:?} belongs to one topology"),
    }
}

/// Waits until `primary` grants a lock without the replicas that are down.
fn wait_for_grant(primary: &Server, tag: &str) {
    let mut client = primary.client();
    wait_until("the primary grants a lock", || {
        client.call(format!("LOCK.ACQUIRE {{{tag}}}:{} 1s", generate_token())).code().is_none()
    });
}

/// Disconnects from the primary, and makes each reconnection fail with a wrong password. Unlike a
/// proxy, this also works in a Cluster, where the replica chooses the address.
fn break_replication_link(replica: &Server) {
    let mut client = replica.client();
    client.assert_ok("CONFIG SET masterauth wrong");
    client.call("CLIENT KILL TYPE master");
}

fn restore_replication_link(replica: &Server) {
    replica.client().assert_ok("CONFIG SET masterauth ''");
}
