//! Locks across slot migration and failover.

use std::time::Duration;

use harness::{Cluster, Sentinel, Server, Waiter};

use crate::{A, B, C, acquire_lock, assert_granted, enqueue_waiter, release_lock};

/// Starts two primaries. Also returns the slot of `k`, its owner, and the other node.
fn start_two_nodes() -> (Cluster, u16, usize, usize) {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let slot = cluster.get_slot("k");
    let owner = cluster.get_slot_owner(slot);
    (cluster, slot, owner, 1 - owner)
}

#[track_caller]
fn assert_redirected(waiter: &mut Waiter, slot: u16, to: &Server) {
    let reply = waiter.read();
    let target = format!("{slot} 127.0.0.1:{}", to.port());
    let redirections = ["MOVED", "ASK"].map(|code| format!("{code} {target}"));
    assert!(redirections.iter().any(|r| r == reply.error()), "{reply:?}");
}

fn migrated_lock_has_one_holder_and_its_waiters_are_redirected() {
    let (cluster, slot, from, to) = start_two_nodes();
    let (source, target) = (&cluster.nodes[from], &cluster.nodes[to]);
    let mut client = acquire_lock(source);
    let mut waiters = [B, C].map(|token| enqueue_waiter(source, token));

    let migration = cluster.begin_migration(slot, to);
    waiters[0].assert_still_waiting();
    migration.move_keys();
    // Allows time for an incorrect handoff: the key has left the source, which still owns the slot.
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(client.call("DBSIZE"), 0);
    migration.finish();
    for waiter in &mut waiters {
        assert_redirected(waiter, slot, target);
    }
    source.assert_no_waiters();

    let mut waiter = enqueue_waiter(target, B);
    release_lock(&mut target.client(), A);
    assert_granted(&mut waiter, B);
}

fn lock_released_during_migration_has_one_next_holder() {
    let (cluster, slot, from, to) = start_two_nodes();
    let mut client = acquire_lock(&cluster.nodes[from]);
    let mut waiter = enqueue_waiter(&cluster.nodes[from], B);
    let migration = cluster.begin_migration(slot, to);
    release_lock(&mut client, A);
    // The waiter is either granted here or redirected, and a new client then follows the key.
    let waiter_reply = waiter.read();
    let new_client_reply = cluster.client().call("LOCK.ACQUIRE k 1h");
    assert_eq!(
        waiter_reply.is_error("ASK"),
        !new_client_reply.is_nil(),
        "{waiter_reply:?} {new_client_reply:?}"
    );
    migration.move_keys();
    migration.finish();
    let holder = cluster.nodes[to].client().call("GET k");
    assert!(if new_client_reply.is_nil() { holder == B } else { holder == new_client_reply });
}

fn waiter_on_the_importing_node_is_served_there() {
    let (cluster, slot, from, to) = start_two_nodes();
    acquire_lock(&cluster.nodes[from]);
    let migration = cluster.begin_migration(slot, to);
    migration.move_keys();
    let target = &cluster.nodes[to];
    let mut waiter = target.client();
    waiter.assert_ok("ASKING");
    waiter.send(format!("LOCK.ACQUIRE k 1h TOKEN {B} WAIT 1h"));
    target.client().wait_for_info("serialock_waiters", 1);
    assert_eq!(cluster.client().call(format!("LOCK.RELEASE k {A}")), "OK");
    waiter.read().number();
    migration.finish();
    assert_eq!(waiter.call("GET k"), B);
}

fn cluster_failover_keeps_the_holder_and_ends_the_waits() {
    let builder = Server::builder().config("cluster-node-timeout 3000");
    let cluster = Cluster::start(builder, 1, 1);
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[1]);
    acquire_lock(old);
    let mut waiter = enqueue_waiter(old, B);
    cluster.fail_over(1, "");
    match waiter.try_read() {
        Ok(reply) => assert!(matches!(reply.code(), Some("MOVED" | "UNBLOCKED")), "{reply:?}"),
        Err(error) => assert!(error.to_string().contains("sunsubscribe"), "{error}"),
    }
    old.assert_no_waiters();
    assert_eq!(new.client().call("GET k"), A);
}

#[test]
fn sentinel_failover_never_makes_two_holders() {
    let replica_set = Sentinel::start(Server::builder(), 1);
    let old = &replica_set.nodes[0];
    let mut client = acquire_lock(old);
    let new = &replica_set.nodes[replica_set.fail_over()];
    assert_eq!(new.client().call("GET k"), A);
    // The old primary still accepts writes, but no replica confirms them.
    let reply = client.try_call("LOCK.ACQUIRE other 1h").ok();
    assert!(reply.as_ref().is_none_or(|r| r.code().is_some()), "{reply:?}");
    new.client().call("LOCK.ACQUIRE other 1h").number();
}

harness::test_each_wait_mode!(
    migrated_lock_has_one_holder_and_its_waiters_are_redirected,
    lock_released_during_migration_has_one_next_holder,
    waiter_on_the_importing_node_is_served_there,
    cluster_failover_keeps_the_holder_and_ends_the_waits,
);
