//! Entries on replicas, in the AOF and in the RDB.

use harness::{Pair, Server, assert_durable, assert_same_data};

use crate::{A, B, START, acquire_lease, get_entry, load_entry};

/// Every byte value, at a period that no buffer size divides.
fn generate_value(length: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..=255).chain([0]).collect();
    let mut value = period.repeat(length / period.len() + 1);
    value.truncate(length);
    value
}

#[test]
fn values_from_empty_to_64_mb_round_trip() {
    let lengths = [0, 1, 100, 10_000, 1 << 20, 64 << 20];
    let write = |server: &Server| {
        let mut client = server.client();
        for length in lengths {
            let key = length.to_string();
            client.call(format!("CACHE.GET {key} {A}")).assert_nil();
            let fill =
                [b"CACHE.FILL", key.as_bytes(), A.as_bytes(), b"1d", &generate_value(length)];
            assert_eq!(client.call_args(&fill), "OK");
        }
    };
    assert_durable(START, write, |server| {
        let mut client = server.client();
        for length in lengths {
            let reply = client.call(format!("CACHE.GET {length} {B}"));
            assert!(reply.bytes() == generate_value(length), "the value of {length} bytes");
        }
    });
}

#[test]
fn leases_and_staleness_keep_their_deadlines_through_a_restart() {
    let write = |server: &Server| {
        let mut client = server.client();
        load_entry(&mut client, "fresh", "1d page");
        load_entry(&mut client, "refreshing", "1s page STALE 1d");
        load_entry(&mut client, "stale", "10m page STALE 1d");
        server.clock().step_ms(2000);
        for key in ["refreshing", "loading", "aborted"] {
            client.call(format!("CACHE.GET {key} {A} LEASE 1d")).assert_nil();
        }
        client.assert_ok(format!("CACHE.ABORT aborted {A}"));
    };
    assert_durable(START, write, |server| {
        let mut client = server.client();
        let mut read = |key| client.call(format!("CACHE.GET {key} {B}"));
        assert_eq!([read("fresh"), read("refreshing")], ["page"; 2]);
        read("stale").assert_nil();
        read("aborted").assert_nil();
        read("loading").assert_error("PENDING", "");
        client.assert_ok(format!("CACHE.FILL refreshing {A} 1m new"));
    });
}

#[test]
fn aof_replay_keeps_a_value_whose_lease_has_since_ended_and_drops_an_expired_one() {
    let mut server =
        Server::builder().config("appendonly yes\nappendfsync no").clock_at(START).start();
    let mut client = server.client();
    load_entry(&mut client, "k", "1d page");
    load_entry(&mut client, "brief", "1m page");
    server.kill();
    server.clock().step_ms(7_200_000);
    server.restart();
    let mut client = server.client();
    assert_eq!(client.call("KEYS *").texts(), ["k"]);
    assert_eq!(get_entry(&mut client, A), "page");
}

#[test]
fn replica_gets_the_primarys_jitter() {
    let Pair { primary, replica } = Pair::start();
    for key in 0..20 {
        load_entry(&mut primary.client(), &key.to_string(), "1d page JITTER 50");
    }
    assert_same_data(&primary, &replica);
    let [primary_deadlines, replica_deadlines] = [&primary, &replica]
        .map(|server| server.client().pipeline((0..20).map(|key| format!("PEXPIRETIME {key}"))));
    assert_eq!(primary_deadlines, replica_deadlines);
}

#[test]
fn nothing_waits_for_a_partitioned_replica() {
    let pair = Pair::start();
    pair.partition_replica();
    let mut client = pair.primary.client();
    acquire_lease(&mut client, A);
    client.assert_ok(format!("CACHE.ABORT k {A}"));
    load_entry(&mut client, "k", "1h page");
    assert_eq!(get_entry(&mut client, B), "page");
    pair.restore_replica_link();
    assert_same_data(&pair.primary, &pair.replica);
}
