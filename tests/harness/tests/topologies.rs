//! Tests of the Cluster and Sentinel topologies, with plain keys.

use harness::{Cluster, Sentinel, Server};

#[test]
fn key_follows_its_slot_and_survives_a_cluster_failover() {
    let cluster = Cluster::start(Server::builder().without_module(), 3, 1);
    let mut client = cluster.client();
    assert_eq!(client.call("INCR n"), 1);

    let slot = cluster.get_slot("n");
    let from = cluster.get_slot_owner(slot);
    let to = (from + 1) % 3;
    let migration = cluster.begin_migration(slot, to);
    migration.move_keys();
    assert!(cluster.nodes[from].client().call("GET n").is_error("ASK"));
    assert_eq!(client.call("INCR n"), 2);
    migration.finish();
    assert!(cluster.nodes[from].client().call("GET n").is_error("MOVED"));

    cluster.wait_until_stable();
    let replica = cluster.get_replicas(to)[0];
    cluster.fail_over(replica, "");
    cluster.wait_until_stable();
    assert_eq!(cluster.get_slot_owner(slot), replica);
    assert_eq!(client.call("INCR n"), 3);
}

#[test]
fn sentinel_promotes_a_replica_and_demotes_the_old_primary() {
    for start in [Sentinel::start, Sentinel::start_with_proxies] {
        let group = start(Server::builder().without_module(), 2);
        group.shorten_periods();
        assert_eq!(group.nodes[0].client().call("INCR n"), 1);
        let new = group.fail_over();
        group.wait_until_stable();
        assert_eq!(group.nodes[new].client().call("INCR n"), 2);
        assert!(group.nodes[0].client().call("INCR n").is_error("READONLY"));
    }
}
