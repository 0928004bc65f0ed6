//! `INFO serialock`.

use harness::generate_token;

use crate::builder;
use crate::table::COMMANDS;

#[test]
fn new_server_is_idle_and_healthy() {
    let server = builder().start();
    let mut client = server.client();
    assert_eq!(client.get_info("serialock_version"), env!("CARGO_PKG_VERSION"));
    assert_eq!(client.get_info("serialock_ledger_status"), "unused");
    for field in [
        "waiters",
        "held_replies",
        "replicas_in_sync",
        "confirm_timeouts",
        "panics",
        "ledger_keys",
        "ledger_commits",
        "serial_kept_names",
        "serial_waits",
    ] {
        assert_eq!(client.get_info_int(&format!("serialock_{field}")), 0, "{field}");
    }
    assert!(client.call("INFO everything").text().contains("serialock_waiters:0"));
}

#[test]
fn each_event_has_a_counter() {
    let server = builder().start();
    let mut client = server.client();
    for command in COMMANDS {
        let Some(event) = command.event() else { continue };
        let field = format!("serialock_{}", event.replace('.', "_"));
        command.prepare(&mut client);
        let before = client.get_info_int(&field);
        command.check_reply(&client.call(command.line()));
        assert_eq!(client.get_info_int(&field), before + 1);
    }
}

#[test]
fn waiters_are_counted_while_they_wait() {
    let server = builder().start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE lock 1m").number();
    client.call(format!("CACHE.GET page {} LEASE 1m", generate_token())).assert_nil();
    let waiters = [
        server.start_waiter("LOCK.ACQUIRE lock 1m WAIT 1m"),
        server.start_waiter(format!("CACHE.GET page {} WAIT 1m", generate_token())),
    ];
    assert_eq!(client.get_info_int("serialock_waiters"), 2);
    drop(waiters);
    server.assert_no_waiters();
}

#[test]
fn only_the_first_call_of_a_low_traffic_serial_waits_for_the_ledger() {
    let server = builder().start();
    let mut client = server.client();
    for _ in 0..10 {
        client.call("SERIAL.NEXT k 7").text();
    }
    assert_eq!(client.get_info_int("serialock_serial_waits"), 1);
    assert!(client.get_info_int("serialock_ledger_commits") >= 1);
}

#[test]
fn risks_follow_the_servers_settings() {
    let server = builder().start();
    let mut client = server.client();
    for (setting, eviction, no_aof) in [
        ("maxmemory-policy allkeys-lru", 0, 1),
        ("maxmemory 1gb", 1, 1),
        ("maxmemory-policy volatile-ttl", 1, 1),
        ("maxmemory-policy noeviction", 0, 1),
        ("appendonly yes", 0, 0),
    ] {
        client.assert_ok(format!("CONFIG SET {setting}"));
        let risks = ["serialock_risk_eviction", "serialock_risk_no_aof"]
            .map(|field| client.get_info_int(field));
        assert_eq!(risks, [eviction, no_aof], "after {setting}");
    }
    // A rewrite's child would outlive the killed server.
    server.wait_for_aof_rewrite();
}
