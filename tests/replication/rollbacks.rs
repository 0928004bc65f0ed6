//! `SERIALOCK.VERIFY` in a replica set and in a Cluster.

use harness::{Cluster, Pair, Server, wait_for_replicas};

use crate::grants::assert_never_in_doubt;
use crate::{GrantChecker, builder, wait_for_heartbeats};

fn verify(server: &Server, checkpoint: &str) -> String {
    server.client().call(format!("SERIALOCK.VERIFY {checkpoint}")).text()
}

#[test]
fn checkpoint_waits_for_the_replica_and_survives_its_promotion() {
    let mut pair = Pair::start_with(builder());
    let checkpoint = pair.call_and_assert_confirmation("SERIALOCK.VERIFY").text();
    pair.replica.client().call("SERIALOCK.VERIFY").assert_error("READONLY", "");
    wait_for_replicas(&pair.primary, 1);
    wait_for_heartbeats(&pair.primary);
    pair.primary.kill();
    pair.replica.promote();
    verify(&pair.replica, &checkpoint);
    assert_never_in_doubt(&pair.replica);
}

#[test]
fn checkpoint_of_its_successor_causes_no_doubt_on_a_superseded_primary() {
    let Pair { primary, replica } = Pair::start_with(builder());
    wait_for_heartbeats(&primary);
    replica.promote();
    crate::wait_for_diagnostic(&primary, "Another server has been made the primary");
    let line = format!("SERIALOCK.VERIFY {}", verify(&replica, ""));
    primary.client().call(line).assert_error("NOREPLICAS", "another server");
    assert_never_in_doubt(&primary);
}

#[test]
fn doubt_ends_when_a_replica_uploads_the_lost_history() {
    let Pair { mut primary, replica } = Pair::start_with(builder());
    let mut grants = GrantChecker::start(&primary);
    let checkpoint = verify(&primary, "");
    wait_for_heartbeats(&primary);
    replica.pause();
    primary.wipe();
    primary.restart();
    verify(&primary, &checkpoint);
    assert_eq!(primary.client().get_info("serialock_doubt"), "rolled_back");
    grants.repeat_requests(&primary);

    replica.resume();
    primary.wait_for_log("the doubt with cause rolled_back has ended");
    grants.wait_for_serials(&primary);
}

#[test]
fn checkpoints_of_every_shard_cause_no_doubt_after_a_reshard_and_a_failover() {
    let cluster = Cluster::start(builder(), 3, 1);
    let mut primaries = cluster.primaries();
    let checkpoints =
        Vec::from_iter(primaries.iter().map(|node| verify(&cluster.nodes[*node], "")));
    cluster.migrate(0, primaries[2]);
    primaries[1] = cluster.get_replicas(primaries[1])[0];
    cluster.fail_over(primaries[1], "");
    for node in primaries {
        for checkpoint in &checkpoints {
            verify(&cluster.nodes[node], checkpoint);
        }
    }
    cluster.nodes.iter().for_each(assert_never_in_doubt);
}

#[test]
fn cluster_node_that_lost_its_ledger_and_data_is_in_doubt() {
    let mut cluster = Cluster::start(builder(), 1, 0);
    let node = &mut cluster.nodes[0];
    let checkpoint = verify(node, "");
    node.shutdown();
    std::fs::remove_file(node.dir().join("dump.rdb.ledger")).unwrap();
    node.restart();
    // A Cluster node that has just started may end the wait with `CLUSTERDOWN`.
    node.client().call(format!("SERIALOCK.VERIFY {checkpoint}"));
    assert_eq!(node.client().get_info("serialock_doubt"), "rolled_back");
}

#[test]
fn shard_restored_from_before_a_failover_is_in_doubt() {
    let mut cluster = Cluster::start(builder(), 3, 1);
    let (primary, replica) = (0, cluster.get_replicas(0)[0]);
    wait_for_replicas(&cluster.nodes[primary], 1);
    wait_for_heartbeats(&cluster.nodes[primary]);
    let mut backups = Vec::new();
    for node in [replica, primary] {
        cluster.nodes[node].shutdown();
        for name in ["dump.rdb.ledger", "nodes.conf"] {
            let path = cluster.nodes[node].dir().join(name);
            backups.push((std::fs::read(&path).unwrap(), path));
        }
    }
    [primary, replica].into_iter().for_each(|node| cluster.nodes[node].restart());
    cluster.wait_until_stable();
    cluster.fail_over(replica, "");
    let checkpoint = verify(&cluster.nodes[replica], "");

    // The other shards would make the restored primary a replica again.
    cluster.nodes.iter_mut().for_each(Server::shutdown);
    backups.into_iter().for_each(|(contents, path)| std::fs::write(path, contents).unwrap());
    let node = &mut cluster.nodes[primary];
    node.restart();
    node.client().call(format!("SERIALOCK.VERIFY {checkpoint}"));
    assert_eq!(node.client().get_info("serialock_doubt"), "rolled_back");
}
