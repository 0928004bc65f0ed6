//! Temporary clock skew.

use harness::{Pair, Server, generate_token};

use crate::{HOLDER, default_config_builder};

const EIGHT_HOURS_MS: i64 = 8 * 3_600_000;

/// Acquires and releases a lock, and returns its fence.
fn acquire_fence(server: &Server) -> i64 {
    let mut client = server.client();
    let fence = client.call("LOCK.ACQUIRE k 1s").number();
    client.assert_ok(format!("LOCK.RELEASE k {fence}"));
    fence
}

fn acquire_fence_with_clock_ahead(server: &Server) -> i64 {
    acquire_fence(server);
    server.clock().step_ms(EIGHT_HOURS_MS);
    let highest = acquire_fence(server);
    server.clock().step_ms(-EIGHT_HOURS_MS);
    highest
}

#[test]
fn fences_increase_across_a_restart() {
    for stop in [Server::kill, Server::shutdown] {
        let mut server = default_config_builder().start();
        let highest = acquire_fence_with_clock_ahead(&server);
        stop(&mut server);
        server.restart();
        let next = server.client().call("LOCK.ACQUIRE other 1s WAIT 20s").number();
        assert!(next > highest);
    }
}

#[test]
fn fences_increase_across_a_failover() {
    let Pair { mut primary, replica } = Pair::start_with(default_config_builder());
    let highest = acquire_fence_with_clock_ahead(&primary);
    replica.wait_for_sync(&primary);
    primary.kill();
    replica.promote();
    assert!(acquire_fence(&replica) > highest);
}

/// Both servers continue from the same ceiling, and so reserve the same next one.
#[test]
fn fences_increase_when_a_superseded_primary_is_promoted_again() {
    let Pair { mut primary, replica } = Pair::start_with(
        default_config_builder().config("appendonly yes\nserialock.replica-grace 0"),
    );
    acquire_fence(&primary);
    replica.wait_for_sync(&primary);
    primary.kill();
    replica.promote();
    primary.restart();
    primary.client().assert_ok("SERIALOCK.RESUME");
    acquire_fence(&primary);
    let highest = (0..5).map(|_| acquire_fence(&replica)).max().unwrap();
    primary.client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", replica.port()));
    primary.wait_for_sync(&replica);
    primary.client().assert_ok("REPLICAOF NO ONE");
    assert!(acquire_fence(&primary) > highest);
}

#[test]
fn future_tick_gives_an_error_that_names_the_remedy() {
    let server = default_config_builder().start();
    let mut client = server.client();
    let claim = |token: &str| format!("JOB.CLAIM sync {token} EVERY 1m");
    server.clock().step_ms(EIGHT_HOURS_MS);
    client.call(claim(HOLDER)).number();
    server.clock().step_ms(-EIGHT_HOURS_MS);
    let rejection = client.call(claim(&generate_token()));
    rejection.assert_error("ERR", "clock");
    client.assert_ok(rejection.error().split_once("or run ").unwrap().1.replace('\'', ""));
    client.call(claim(&generate_token())).number();
}

#[test]
fn clock_rollback_does_not_extend_lock_doubt() {
    let mut server = default_config_builder().start();
    server.client().call("LOCK.ACQUIRE k 1s").number();
    server.restart_after_power_cut();
    server.client().get_info("serialock_doubt");
    server.clock().step_ms(-EIGHT_HOURS_MS);
    server.client().call("LOCK.ACQUIRE k 1s WAIT 20s").number();
}
