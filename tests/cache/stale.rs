//! Serving the old value while one caller refreshes it.

use harness::{Client, Server};

use crate::{A, B, C, acquire_lease, get_entry, load_entry, start_frozen_server};

/// Starts a server whose `k` has just become stale, and stays so for five minutes.
fn start_with_stale_entry() -> (Server, Client) {
    let (server, mut client) = start_frozen_server();
    load_entry(&mut client, "k", "1m old STALE 5m JITTER 0");
    server.clock().step_ms(59_999);
    assert_eq!(get_entry(&mut client, A), "old");
    server.clock().step_ms(2);
    (server, client)
}

#[test]
fn one_caller_refreshes_while_the_rest_get_the_old_value() {
    let (server, mut client) = start_with_stale_entry();
    get_entry(&mut client, A).assert_nil();
    server.assert_no_change("k", || {
        assert_eq!(get_entry(&mut client, B), "old");
        assert_eq!(client.call(format!("CACHE.GET k {B} WAIT 1h")), "old");
    });
    get_entry(&mut client, A).assert_nil();
    client.assert_ok(format!("CACHE.FILL k {A} 1h new JITTER 0"));
    assert_eq!(get_entry(&mut client, B), "new");
    assert_eq!(client.call("TTL k"), 3600);
}

#[test]
fn aborted_or_expired_refresh_passes_the_lease_and_keeps_the_old_value() {
    let (server, mut client) = start_with_stale_entry();
    get_entry(&mut client, A).assert_nil();
    client.assert_ok(format!("CACHE.ABORT k {A}"));
    get_entry(&mut client, B).assert_nil();
    assert_eq!(get_entry(&mut client, C), "old");

    server.clock().step_ms(10_001);
    client.call(format!("CACHE.FILL k {B} 1m late")).assert_nil();
    get_entry(&mut client, C).assert_nil();
    assert_eq!(get_entry(&mut client, A), "old");
}

#[test]
fn unread_stale_value_expires() {
    let (server, mut client) = start_with_stale_entry();
    server.clock().step_ms(299_998);
    assert_eq!(client.call("EXISTS k"), 1);
    server.clock().step_ms(2);
    assert_eq!(client.call("EXISTS k"), 0);
}

#[test]
fn slow_refresh_keeps_its_lease_but_does_not_extend_the_old_value() {
    let (server, mut client) = start_with_stale_entry();
    acquire_lease(&mut client, A);
    server.clock().step_ms(300_000);
    get_entry(&mut client, B).assert_error("PENDING", "");
    client.assert_ok(format!("CACHE.FILL k {A} 1m new"));
    assert_eq!(get_entry(&mut client, B), "new");
}

#[test]
fn aborted_refresh_does_not_extend_the_key() {
    let (server, mut client) = start_with_stale_entry();
    acquire_lease(&mut client, A);
    client.assert_ok(format!("CACHE.ABORT k {A}"));
    server.clock().step_ms(300_000);
    assert_eq!(client.call("EXISTS k"), 0);
}

#[test]
fn invalidation_drops_the_old_value_and_the_refresh() {
    let (_server, mut client) = start_with_stale_entry();
    acquire_lease(&mut client, A);
    client.call("DEL k");
    acquire_lease(&mut client, B);
    get_entry(&mut client, C).assert_error("PENDING", "");
    client.call(format!("CACHE.FILL k {A} 1m old")).assert_nil();
}

#[test]
fn with_memory_full_the_old_value_is_served_with_no_refresh() {
    let (_server, mut client) = start_with_stale_entry();
    client.assert_ok("CONFIG SET maxmemory 1");
    assert_eq!(get_entry(&mut client, A), "old");
    client.assert_ok("CONFIG SET maxmemory 0");
    get_entry(&mut client, B).assert_nil();
}
