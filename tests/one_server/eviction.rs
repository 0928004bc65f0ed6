//! The server evicts the keys of locks, jobs and sales.

use harness::{Builder, Client, Replica, Server, generate_token};

use crate::{HOLDER, claim_tick, default_config_builder};

pub fn builder_with_eviction(policy: &str) -> Builder {
    default_config_builder()
        .config(format!("maxmemory 8mb\nmaxmemory-policy {policy}\nmaxmemory-samples 64"))
}

/// Writes filler keys, which every policy evicts last, until `keys` are evicted.
pub fn evict_keys(server: &Server, client: &mut Client, keys: &str) {
    server.clock().step_ms(2000);
    let value = "x".repeat(20_000);
    for round in 0..500 {
        client.pipeline((0..100).map(|key| format!("SET filler:{round}:{key} {value} EX 100000")));
        if client.call(format!("EXISTS {keys}")) == 0 {
            return;
        }
    }
    panic!("{keys} were not evicted");
}

fn acquire_locks(client: &mut Client) {
    for (lock, ttl) in [("short", "1m"), ("long", "1h")] {
        client.call(format!("LOCK.ACQUIRE {lock} {ttl} TOKEN {HOLDER}")).number();
    }
}

#[track_caller]
fn assert_locks_keep_their_holders(client: &mut Client) {
    for lock in ["short", "long"] {
        client.call(format!("LOCK.ACQUIRE {lock} 1m")).assert_nil();
        client.assert_ok(format!("LOCK.EXTEND {lock} {HOLDER} 1m"));
        client.assert_ok(format!("LOCK.RELEASE {lock} {HOLDER}"));
        client.call(format!("LOCK.ACQUIRE {lock} 1m")).number();
    }
}

#[test]
fn no_eviction_policy_causes_a_second_holder_or_a_duplicate_tick() {
    for policy in ["allkeys-lru", "volatile-lru", "volatile-ttl"] {
        let server = builder_with_eviction(policy).start();
        let mut client = server.client();
        acquire_locks(&mut client);
        claim_tick(&mut client, HOLDER).number();
        let job = if policy.starts_with("allkeys") { "billing" } else { "" };
        evict_keys(&server, &mut client, &format!("short long {job}"));
        client.call("LOCK.ACQUIRE other 1m").number();
        assert_locks_keep_their_holders(&mut client);
        claim_tick(&mut client, &generate_token()).assert_nil();
    }
}

#[test]
fn promoted_replica_restores_locks_that_its_primary_evicted() {
    let primary = builder_with_eviction("allkeys-lru").start();
    let replica =
        Replica::start(builder_with_eviction("allkeys-lru").config("maxmemory 1gb"), &primary);
    let mut client = primary.client();
    acquire_locks(&mut client);
    evict_keys(&primary, &mut client, "short long");
    replica.wait_for_sync(&primary);
    replica.promote();
    assert_locks_keep_their_holders(&mut replica.client());
}

#[test]
fn lock_acquired_before_eviction_was_enabled_gets_no_second_holder() {
    let server = default_config_builder().start();
    let mut client = server.client();
    acquire_locks(&mut client);
    client.assert_ok("CONFIG SET maxmemory 8mb maxmemory-policy allkeys-lru");
    evict_keys(&server, &mut client, "short long");
    client.call("LOCK.ACQUIRE short 1m").assert_nil();
    server.clock().step_ms(60_000);
    client.call("LOCK.ACQUIRE short 1m").number();
    client.call("LOCK.ACQUIRE long 1m").assert_nil();
}

#[test]
fn evicted_lock_keeps_its_holder_after_a_restart_without_eviction() {
    let mut server = builder_with_eviction("allkeys-lru").start();
    acquire_locks(&mut server.client());
    evict_keys(&server, &mut server.client(), "short long");
    server.client().assert_ok("CONFIG SET maxmemory 0");
    server.shutdown();
    server.reconfigure(|builder| builder.config("maxmemory 0"));
    server.restart();
    assert_locks_keep_their_holders(&mut server.client());
}

#[test]
fn evicted_sale_is_not_sold_again() {
    let server = builder_with_eviction("volatile-ttl").start();
    let mut client = server.client();
    client.pipeline(["STOCK.SET sale 1", "STOCK.RESERVE sale ann first", "EXPIRE sale 3600"]);
    evict_keys(&server, &mut client, "sale");
    client.call("STOCK.SET sale 1").assert_error("UNSURE", "eviction");
}

#[test]
fn record_of_a_deleted_lock_does_not_replace_a_live_holder() {
    let server = builder_with_eviction("volatile-ttl").start();
    let mut client = server.client();
    client.call(format!("LOCK.ACQUIRE k 1h TOKEN {HOLDER}")).number();
    client.call("DEL k");
    client.assert_ok("SET k live NX EX 10000000");
    client.assert_ok("SET victim value EX 100");
    evict_keys(&server, &mut client, "victim");
    // The module detects evictions on the next cron event.
    std::thread::sleep(std::time::Duration::from_millis(300));
    client.call("LOCK.ACQUIRE k 1m").assert_nil();
    assert_eq!(client.call("GET k"), "live");
}

#[test]
fn replayed_lock_is_restored_after_an_eviction() {
    let mut server = builder_with_eviction("volatile-ttl").start();
    acquire_locks(&mut server.client());
    server.restart();
    let mut client = server.client();
    evict_keys(&server, &mut client, "short long");
    assert_locks_keep_their_holders(&mut client);
}
