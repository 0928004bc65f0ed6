//! `CACHE.SET`: a write that needs no miss.

use harness::{Server, assert_durable};

use crate::{A, B, C, START, acquire_lease, format_waiting_get, get_entry, start_frozen_server};

#[test]
fn set_creates_and_replaces_a_value_with_its_ttl() {
    let (server, mut client) = start_frozen_server();
    client.assert_ok("CACHE.SET k 1h first JITTER 0");
    assert_eq!(get_entry(&mut client, A), "first");
    client.assert_ok("CACHE.SET k 1m 第二 stale 30s jitter 0");
    assert_eq!(get_entry(&mut client, A), "第二");
    assert_eq!(client.call("PTTL k"), 90_000);
    server.clock().step_ms(60_000);
    acquire_lease(&mut client, A);
    assert_eq!(get_entry(&mut client, B), "第二");
}

#[test]
fn set_shortens_the_ttl_by_up_to_a_tenth() {
    let (_server, mut client) = start_frozen_server();
    client.pipeline((0..50).map(|key| format!("CACHE.SET {key} 1000s page")));
    let ttls = client.pipeline((0..50).map(|key| format!("PTTL {key}")));
    assert!(ttls.iter().all(|ttl| (900_000..=1_000_000).contains(&ttl.int())), "{ttls:?}");
    assert!(ttls.iter().any(|ttl| *ttl != ttls[0]));
}

#[test]
fn set_revokes_a_lease_and_wakes_the_waiters() {
    let server = Server::start();
    let mut client = server.client();
    acquire_lease(&mut client, A);
    let waiters = [B, C].map(|token| server.start_waiter(format_waiting_get(token)));
    client.assert_ok("CACHE.SET k 1h new");
    for mut waiter in waiters {
        assert_eq!(waiter.read(), "new");
    }
    client.call(format!("CACHE.FILL k {A} 1h old")).assert_nil();
    client.call(format!("CACHE.ABORT k {A}")).assert_nil();
    assert_eq!(get_entry(&mut client, A), "new");
}

#[test]
fn invalid_argument_changes_nothing() {
    let (server, mut client) = start_frozen_server();
    acquire_lease(&mut client, A);
    let calls = [
        ("CACHE.SET k 0s page", "ttl"),
        ("CACHE.SET k page 1m", "ttl"),
        ("CACHE.SET k 1m page STALE 5", "STALE"),
        ("CACHE.SET k 1m page JITTER 101", "JITTER"),
        ("CACHE.SET k 1m page NX", "NX"),
    ];
    server.assert_rejected("k", "ERR", &calls);
}

#[test]
fn value_and_revoked_lease_reach_the_replica_the_aof_and_the_rdb() {
    let write = |server: &Server| {
        let mut client = server.client();
        client.call(format!("CACHE.GET k {A} LEASE 1d")).assert_nil();
        client.assert_ok("CACHE.SET k 1d new");
    };
    assert_durable(START, write, |server| {
        let mut client = server.client();
        client.call(format!("CACHE.FILL k {A} 1h old")).assert_nil();
        assert_eq!(get_entry(&mut client, B), "new");
    });
}
