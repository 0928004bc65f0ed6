//! A server with no AOF and no replica builds no replicated commands. One that gains either under
//! load must lose nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use harness::{Replica, Server, assert_same_data, generate_token, wait_until};

/// Runs `change` while every command group is being written to.
fn run_under_load<T>(server: &Server, change: impl FnOnce() -> T) -> T {
    let (mut client, is_done) = (server.client(), &AtomicBool::new(false));
    client.assert_ok("STOCK.SET sale 1000000 HOLD 1h");
    let wait_for_orders = |increment| {
        let orders = || server.client().call("STOCK.INFO sale").field("orders").int();
        let target_count = orders() + increment;
        wait_until("orders arrive", || orders() >= target_count);
    };
    thread::scope(|scope| {
        scope.spawn(move || {
            for _ in (0..1_000_000).take_while(|_| !is_done.load(Relaxed)) {
                let token = generate_token();
                let replies = client.pipeline([
                    format!("LOCK.ACQUIRE lock:{token} 1h ASYNC"),
                    format!("STOCK.RESERVE sale {token} {token} STREAM events ASYNC"),
                    format!("CACHE.GET page:{token} {token} LEASE 1h"),
                    format!("JOB.CLAIM job:{token} {token} EVERY 1h"),
                ]);
                assert!(replies.iter().all(|reply| reply.code().is_none()), "{replies:?}");
            }
        });
        // Long enough for the module to have detected that there is no AOF or replica.
        wait_until("a second passes", || server.client().get_info_int("uptime_in_seconds") >= 2);
        let changed = change();
        wait_for_orders(100);
        is_done.store(true, Relaxed);
        changed
    })
}

#[test]
fn first_replica_gets_every_change() {
    let primary = Server::builder().config("repl-diskless-sync-delay 1").start();
    let replica = run_under_load(&primary, || Replica::start_default(&primary));
    assert_same_data(&primary, &replica);
}

#[test]
fn aof_enabled_at_runtime_gets_every_change() {
    let mut server = Server::start();
    run_under_load(&server, || {
        server.client().assert_ok("CONFIG SET appendonly yes");
        server.wait_for_aof_rewrite();
    });
    let digest = server.digest();
    server.shutdown();
    server.reconfigure(|builder| builder.config("appendonly yes"));
    server.restart();
    assert_eq!(server.digest(), digest);
}

#[test]
fn changes_count_towards_the_next_save() {
    let server = Server::start();
    let mut client = server.client();
    wait_until("a second passes", || client.get_info_int("uptime_in_seconds") >= 2);
    // The first call also writes ledger records.
    client.call("LOCK.ACQUIRE first 1m");
    let before = client.get_info_int("rdb_changes_since_last_save");
    client.call("LOCK.ACQUIRE lock 1m");
    assert_eq!(client.get_info_int("rdb_changes_since_last_save"), before + 1);
}
