//! Locks on replicas and after restarts.

use std::time::Duration;

use harness::{Pair, Replica, Server, assert_same_data};

use crate::{
    A, B, START, acquire_lock, assert_granted, enqueue_waiter, release_lock, start_frozen_server,
};

#[test]
fn replica_with_another_clock_gets_the_same_deadline() {
    let primary = start_frozen_server();
    let replica = Replica::start(Server::builder().clock_at("2027-01-02T09:00:00Z"), &primary);
    let mut client = acquire_lock(&primary);
    let assert_same_lock = || {
        assert_same_data(&primary, &replica);
        let [primary_deadline, replica_deadline] =
            [&primary, &replica].map(|s| s.client().call("PEXPIRETIME k"));
        assert_eq!(primary_deadline, replica_deadline);
    };
    assert_same_lock();
    client.assert_ok(format!("LOCK.EXTEND k {A} 2h"));
    assert_same_lock();
    let mut waiter = enqueue_waiter(&primary, B);
    release_lock(&mut client, A);
    assert_granted(&mut waiter, B);
    assert_same_lock();
    release_lock(&mut client, B);
    assert_same_lock();
}

#[test]
fn aof_replay_does_not_renew_a_lock() {
    let mut server = Server::builder().config("appendonly yes").clock_at(START).start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE ended 10m").number();
    let released = client.call("LOCK.ACQUIRE released 1d").text();
    client.assert_ok(format!("LOCK.RELEASE released {released}"));
    let extended = client.call("LOCK.ACQUIRE extended 10m");
    client.assert_ok(format!("LOCK.EXTEND extended {} 3h", extended.text()));
    server.kill();
    server.clock().advance(Duration::from_secs(3600));
    server.restart();

    let mut client = server.client();
    assert_eq!(client.call("KEYS *").texts(), ["extended"]);
    assert_eq!(client.call("TTL extended"), 7200);
    assert!(client.call("LOCK.ACQUIRE ended 1m").number() > extended.number());
}

#[test]
fn promoted_replica_keeps_the_holder_and_increases_the_fence() {
    let Pair { mut primary, replica } = Pair::start();
    let fence = primary.client().call("LOCK.ACQUIRE k 1h").number();
    primary.kill();
    replica.promote();
    let mut waiter = enqueue_waiter(&replica, B);
    release_lock(&mut replica.client(), &fence.to_string());
    assert!(assert_granted(&mut waiter, B) > fence);
}

#[test]
fn former_primary_continues_above_its_successor_though_both_reserved_the_same_fences() {
    let builder =
        Server::builder().clock_at(START).config("appendonly yes\nserialock.replica-grace 0");
    let Pair { mut primary, replica } = Pair::start_with(builder);
    let acquire_fence = |server: &Server| {
        let mut client = server.client();
        client.assert_ok("SERIALOCK.RESUME");
        client.call(format!("LOCK.ACQUIRE {} 1s ASYNC", harness::generate_token())).number()
    };
    acquire_fence(&primary);
    replica.wait_for_sync(&primary);
    replica.promote();
    primary.restart();
    acquire_fence(&primary);
    let last = [(); 5].map(|()| acquire_fence(&replica))[4];
    primary.client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", replica.port()));
    primary.wait_for_sync(&replica);
    primary.client().assert_ok("REPLICAOF NO ONE");
    assert!(acquire_fence(&primary) > last);
}
