//! Locks removed by something other than `LOCK.RELEASE`, and how the module detects that.

use std::time::Duration;

use harness::Server;

use crate::{
    A, B, acquire_lock, assert_granted, enqueue_waiter, release_lock, start_frozen_server,
};

/// Commands that remove the lock `k`, and whether the module is notified or has to poll.
const REMOVALS: [(&str, bool); 11] = [
    ("DEL k", false),
    ("UNLINK k", false),
    ("GETDEL k", false),
    ("PEXPIRE k 0", false),
    ("RENAME k elsewhere", false),
    ("MOVE k 1", false),
    ("EVAL \"return redis.call('DEL', KEYS[1])\" 1 k", false),
    ("FLUSHDB", true),
    ("FLUSHALL", true),
    ("FLUSHALL ASYNC", true),
    ("EVAL \"return redis.call('LOCK.RELEASE', KEYS[1], redis.call('GET', KEYS[1]))\" 1 k", true),
];

fn every_key_removal_hands_off_the_lock() {
    for server in [Server::start(), start_frozen_server()] {
        for (removal, is_notified) in REMOVALS {
            println!("{removal}");
            let mut client = acquire_lock(&server);
            let mut waiter = enqueue_waiter(&server, B);
            assert_eq!(client.call(removal).code(), None);
            if is_notified {
                client.assert_waiters_soon(0);
            } else {
                client.assert_waiters_after_key_poll(0);
            }
            assert_granted(&mut waiter, B);
            release_lock(&mut waiter, B);
        }
        server.assert_no_waiters();
    }
}

fn every_removal_of_a_set_nx_lock_hands_it_off() {
    let server = Server::start();
    for (removal, _) in REMOVALS {
        println!("{removal}");
        let mut client = server.client();
        client.assert_ok(format!("SET k {A} NX EX 3600"));
        let mut waiter = enqueue_waiter(&server, B);
        assert_eq!(client.call(removal).code(), None);
        client.assert_waiters_after_key_poll(0);
        assert_granted(&mut waiter, B);
        release_lock(&mut waiter, B);
    }
    server.assert_no_waiters();
}

#[test]
fn many_keys_and_long_names_are_polled_over_several_rounds() {
    for (keys, name_bytes) in [(700, 3), (40, 20_000)] {
        let server = Server::start();
        let mut client = server.client();
        let names = Vec::from_iter((0..keys).map(|at| format!("{at:0name_bytes$}")));
        names.iter().for_each(|name| _ = client.call(format!("LOCK.ACQUIRE {name} 1m")).number());
        let mut waiters = server.connect_clients(keys);
        for (waiter, name) in waiters.iter_mut().zip(&names) {
            waiter.send(format!("LOCK.ACQUIRE {name} 1m WAIT 1h"));
        }
        client.wait_for_info("serialock_waiters", keys);
        client.call(format!("DEL {}", names.join(" ")));
        waiters.iter_mut().for_each(|waiter| _ = waiter.read().number());
    }
}

#[test]
fn polling_counts_as_neither_a_hit_nor_an_access() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    client.assert_ok("CONFIG SET maxmemory-policy volatile-lfu lfu-log-factor 0");
    let _waiter = enqueue_waiter(&server, B);
    let mut uses = || (client.call("OBJECT FREQ k").int(), client.get_info_int("keyspace_hits"));
    let before = uses();
    std::thread::sleep(Duration::from_millis(200));
    let after = uses();
    // `OBJECT` is a hit itself, and a slow machine may see a retry or two.
    assert!(after.0 - before.0 < 10 && after.1 - before.1 == 1, "{before:?} {after:?}");
}

fn clock_rollback_does_not_delay_polling() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    let mut waiter = enqueue_waiter(&server, B);
    server.clock().step_ms(-3_600_000);
    client.call("DEL k");
    client.assert_waiters_after_key_poll(0);
    assert_granted(&mut waiter, B);
}

harness::test_each_wait_mode!(
    every_key_removal_hands_off_the_lock,
    every_removal_of_a_set_nx_lock_hands_it_off,
    clock_rollback_does_not_delay_polling,
);
