//! One loader at a time.

use harness::{Server, wait_until};

use crate::{A, B, C, acquire_lease, get_entry, load_entry, start_frozen_server};

#[test]
fn first_miss_loads_and_the_rest_are_pending_until_the_fill() {
    let (_server, mut client) = start_frozen_server();
    get_entry(&mut client, A).assert_nil();
    get_entry(&mut client, B).assert_error("PENDING", "WAIT");
    client.assert_ok(format!("CACHE.FILL k {A} 1m page"));
    for token in [A, B] {
        assert_eq!(get_entry(&mut client, token), "page");
    }
}

#[test]
fn loaders_resend_gets_the_lease_again() {
    let (_server, mut client) = start_frozen_server();
    acquire_lease(&mut client, A);
    client.call(format!("CACHE.GET k {A} WAIT 1h")).assert_nil();
    get_entry(&mut client, B).assert_error("PENDING", "");
    client.assert_ok(format!("CACHE.FILL k {A} 1m page"));
}

#[test]
fn lease_lasts_ten_seconds_by_default() {
    let (server, mut client) = start_frozen_server();
    for (option, ms) in [("", 10_000), ("LEASE 2m", 120_000)] {
        client.call("DEL k");
        client.call(format!("CACHE.GET k {A} {option}")).assert_nil();
        server.clock().step_ms(ms - 1);
        get_entry(&mut client, B).assert_error("PENDING", "");
        server.clock().step_ms(2);
        get_entry(&mut client, B).assert_nil();
    }
}

#[test]
fn loader_whose_lease_lapsed_can_neither_fill_nor_abort() {
    let (server, mut client) = start_frozen_server();
    let late_calls = [format!("CACHE.FILL k {A} 1m old"), format!("CACHE.ABORT k {A}")];
    get_entry(&mut client, A).assert_nil();
    server.clock().step_ms(10_001);
    assert!(client.pipeline(&late_calls).iter().all(|r| r.is_nil()));
    get_entry(&mut client, B).assert_nil();
    assert!(client.pipeline(&late_calls).iter().all(|r| r.is_nil()));
    client.assert_ok(format!("CACHE.FILL k {B} 1m new"));
}

#[test]
fn only_the_loader_may_fill_or_abort() {
    let (server, mut client) = start_frozen_server();
    let assert_denied = || {
        server.assert_no_change("k", || {
            let mut client = server.client();
            client.call(format!("CACHE.FILL k {B} 1m x")).assert_nil();
            client.call(format!("CACHE.ABORT k {B}")).assert_nil();
        });
    };
    assert_denied();
    acquire_lease(&mut client, A);
    assert_denied();
    client.assert_ok(format!("CACHE.FILL k {A} 1m page"));
    assert_denied();
}

#[test]
fn fill_consumes_the_lease() {
    let (server, mut client) = start_frozen_server();
    acquire_lease(&mut client, A);
    client.assert_ok(format!("CACHE.FILL k {A} 1m first"));
    server.assert_no_change("k", || {
        client.call(format!("CACHE.FILL k {A} 1h second")).assert_nil();
        client.call(format!("CACHE.ABORT k {A}")).assert_nil();
    });
    assert_eq!(get_entry(&mut client, B), "first");
}

#[test]
fn abort_leaves_no_key_and_lets_the_next_reader_load() {
    let (_server, mut client) = start_frozen_server();
    acquire_lease(&mut client, A);
    client.assert_ok(format!("CACHE.ABORT k {A}"));
    assert_eq!(client.call("DBSIZE"), 0);
    get_entry(&mut client, B).assert_nil();
}

#[test]
fn abandoned_lease_leaves_no_key_behind() {
    let server = Server::start();
    let mut client = server.client();
    let misses = (0..1000).map(|key| format!("CACHE.GET {key} {A} LEASE 50ms"));
    assert!(client.pipeline(misses).iter().all(|reply| reply.is_nil()));
    wait_until("the leases are gone", || client.call("DBSIZE") == 0);
}

#[test]
fn invalidation_revokes_the_lease() {
    let (_server, mut client) = start_frozen_server();
    for invalidation in ["DEL k", "UNLINK k", "FLUSHALL"] {
        acquire_lease(&mut client, A);
        client.call(invalidation);
        client.call(format!("CACHE.FILL k {A} 1m old")).assert_nil();
        load_entry(&mut client, "k", "1m new");
        assert_eq!(get_entry(&mut client, C), "new");
        client.call(invalidation);
    }
}

#[test]
fn only_changes_fire_events_and_are_replicated() {
    let (server, mut client) = start_frozen_server();
    server.assert_change("k", &["cache.lease"], || acquire_lease(&mut client, A));
    server.assert_no_change("k", || get_entry(&mut client, B).assert_error("PENDING", ""));
    server.assert_change("k", &["cache.abort"], || client.assert_ok(format!("CACHE.ABORT k {A}")));
    acquire_lease(&mut client, B);
    server.assert_change("k", &["cache.fill"], || {
        client.assert_ok(format!("CACHE.FILL k {B} 1m page"))
    });
    server.assert_no_change("k", || assert_eq!(get_entry(&mut client, C), "page"));
    for (counter, count) in [("lease", 2), ("abort", 1), ("fill", 1)] {
        assert_eq!(client.get_info_int(&format!("serialock_cache_{counter}")), count);
    }
}
