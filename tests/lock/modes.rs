//! `SHARED` and `PERMITS`.

use std::time::Duration;

use harness::{Client, Pair, Reply, Server, Waiter, assert_durable, generate_token, wait_until};

use crate::{
    A, B, C, START, acquire_lock, assert_granted, enqueue_waiter, release_lock, start_frozen_server,
};

const MODES: [&str; 2] = ["SHARED", "PERMITS 2"];

#[track_caller]
fn acquire_with_mode(client: &mut Client, token: &str, ttl_and_mode: &str) -> Reply {
    client.call(format!("LOCK.ACQUIRE k {ttl_and_mode} TOKEN {token}"))
}

#[track_caller]
fn enqueue_with_mode(server: &Server, token: &str, mode: &str) -> Waiter {
    server.start_waiter(format!("LOCK.ACQUIRE k 1m {mode} TOKEN {token} WAIT 1h"))
}

#[track_caller]
fn get_holder_count(client: &mut Client) -> i64 {
    client.call("LOCK.INFO k").field("holders").int()
}

#[test]
fn each_holder_has_its_own_token_ttl_and_fence() {
    let server = start_frozen_server();
    let mut client = server.client();
    for (mode, mode_name) in MODES.into_iter().zip(["shared", "permits"]) {
        let first = acquire_with_mode(&mut client, A, &format!("10s {mode}")).number();
        let second = client.call(format!("LOCK.ACQUIRE k 30s {}", mode.to_lowercase())).number();
        assert!(first < second);
        let info =
            Vec::from_iter(client.call("LOCK.INFO k").map().into_iter().map(|(_, value)| value));
        assert!(
            info[0].is_nil() && info[1] == 30_000 && info[3] == mode_name && info[4] == 2,
            "{info:?}"
        );

        client.call(format!("LOCK.RELEASE k {B}")).assert_nil();
        client.call(format!("LOCK.EXTEND k {B} 1m")).assert_nil();
        release_lock(&mut client, &second.to_string());
        assert_eq!(client.call("PTTL k"), 10_000);
        client.assert_ok(format!("LOCK.EXTEND k {A} 2s"));
        assert_eq!(client.call("PTTL k"), 2000);
        release_lock(&mut client, A);
        assert_eq!(client.call("EXISTS k"), 0);
    }
}

#[test]
fn exclusive_lock_is_a_string_and_excludes_every_mode() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    let info = client.call("LOCK.INFO k");
    assert!(info.field("mode") == "exclusive" && info.field("holders") == 1);
    assert_eq!(client.call("TYPE k"), "string");
    MODES
        .iter()
        .for_each(|mode| acquire_with_mode(&mut client, B, &format!("1m {mode}")).assert_nil());
    release_lock(&mut client, A);
    for [mode, other] in [MODES, [MODES[1], MODES[0]]] {
        acquire_with_mode(&mut client, A, &format!("1m {mode}")).number();
        acquire_with_mode(&mut client, B, "1m").assert_nil();
        acquire_with_mode(&mut client, B, &format!("1m {other}")).assert_nil();
        client.call("SET k intruder NX").assert_nil();
        release_lock(&mut client, A);
    }
}

#[test]
fn resend_takes_no_second_permit_even_when_none_is_left() {
    let server = start_frozen_server();
    let mut client = server.client();
    let [first, _] =
        [A, B].map(|token| acquire_with_mode(&mut client, token, "1m PERMITS 2").number());
    acquire_with_mode(&mut client, C, "1m PERMITS 2").assert_nil();
    assert!(acquire_with_mode(&mut client, A, "1m PERMITS 002").number() > first);
    assert_eq!(get_holder_count(&mut client), 2);
    release_lock(&mut client, A);
    acquire_with_mode(&mut client, C, "1m PERMITS 2").number();
}

#[test]
fn contradictory_options_are_rejected() {
    let server = start_frozen_server();
    acquire_with_mode(&mut server.client(), A, "1m PERMITS 2").number();
    let line = |token, mode| format!("LOCK.ACQUIRE k 1m TOKEN {token} {mode}");
    server.assert_rejected(
        "k",
        "ERR",
        &[
            (line(B, "PERMITS 3 WAIT 1h"), "its holders gave PERMITS 2"),
            (line(A, "PERMITS 1"), "its holders gave PERMITS 2"),
            (line(B, "PERMITS 0"), "from 1 to 100000"),
            (line(B, "PERMITS 100001"), "from 1 to 100000"),
            (line(B, "PERMITS 2 SHARED"), "not both"),
            // It would wait for itself.
            (line(A, "WAIT 1h"), "release it first"),
            (line(A, "SHARED"), "release it first"),
        ],
    );
    let mut client = server.client();
    release_lock(&mut client, A);
    acquire_with_mode(&mut client, B, "1m PERMITS 3").number();
}

#[test]
fn dead_holder_expires_while_the_others_remain() {
    let server = start_frozen_server();
    let mut client = server.client();
    acquire_with_mode(&mut client, A, "10s PERMITS 2").number();
    acquire_with_mode(&mut client, B, "1m PERMITS 2").number();
    server.clock().step_ms(9_990);
    acquire_with_mode(&mut client, C, "1m PERMITS 2").assert_nil();
    server.clock().step_ms(20);
    assert_eq!(get_holder_count(&mut client), 1);
    client.call(format!("LOCK.EXTEND k {A} 1m")).assert_nil();
    client.call(format!("LOCK.RELEASE k {A}")).assert_nil();
    acquire_with_mode(&mut client, C, "1m PERMITS 2").number();
    acquire_with_mode(&mut client, A, "1m PERMITS 2").assert_nil();
}

#[test]
fn readers_that_never_release_leak_no_memory() {
    let server = start_frozen_server();
    let mut client = server.client();
    acquire_with_mode(&mut client, A, "1h SHARED").number();
    for _ in 0..20 {
        client.pipeline((0..100).map(|_| "LOCK.ACQUIRE k 1s SHARED"));
        server.clock().step_ms(2000);
    }
    assert!(client.call("MEMORY USAGE k").int() < 20_000);
    release_lock(&mut client, A);
    assert_eq!(client.call("EXISTS k"), 0);
}

#[test]
fn shared_holds_are_replicated_and_survive_a_restart() {
    assert_durable(
        START,
        |server| {
            let mut client = server.client();
            acquire_with_mode(&mut client, &generate_token(), "10ms PERMITS 3").number();
            acquire_with_mode(&mut client, A, "10s PERMITS 3").number();
            server.clock().step_ms(20);
            acquire_with_mode(&mut client, B, "1d PERMITS 3").number();
            acquire_with_mode(&mut client, C, "2d PERMITS 3").number();
            client.assert_ok(format!("LOCK.EXTEND k {A} 1d"));
            release_lock(&mut client, C);
        },
        |server| {
            let mut client = server.client();
            assert_eq!(get_holder_count(&mut client), 2);
            assert_eq!(client.call("TTL k"), 22 * 3600);
            acquire_with_mode(&mut client, C, "1m PERMITS 3").number();
            acquire_with_mode(&mut client, &generate_token(), "1m PERMITS 3").assert_nil();
        },
    );
}

fn readers_cannot_starve_a_writer_and_those_behind_it_are_granted_together() {
    let server = Server::start();
    let mut client = server.client();
    acquire_with_mode(&mut client, A, "1m SHARED").number();
    let mut writer = enqueue_waiter(&server, B);
    acquire_with_mode(&mut client, C, "1m SHARED").assert_nil();
    let tokens = [(); 3].map(|()| generate_token());
    let mut readers = tokens.each_ref().map(|token| enqueue_with_mode(&server, token, "SHARED"));
    let mut next_writer = enqueue_waiter(&server, C);
    release_lock(&mut client, A);
    let mut last = assert_granted(&mut writer, B);
    readers[0].assert_still_waiting();
    release_lock(&mut client, B);
    client.assert_waiters_soon(1);
    for reader in &mut readers {
        let fence = reader.read().number();
        assert!(std::mem::replace(&mut last, fence) < fence);
    }
    assert_eq!(get_holder_count(&mut client), 3);
    tokens.iter().for_each(|token| release_lock(&mut client, token));
    assert_granted(&mut next_writer, C);
}

fn cancelling_a_waiting_writer_grants_the_readers_behind_it() {
    let server = Server::start();
    let mut client = server.client();
    acquire_with_mode(&mut client, A, "1m SHARED").number();
    let mut writer = enqueue_waiter(&server, B);
    let mut reader = enqueue_with_mode(&server, C, "SHARED");
    client.call(format!("LOCK.RELEASE k {B}")).assert_nil();
    client.assert_waiters_soon(0);
    writer.read().assert_nil();
    reader.read().number();
}

fn expired_holder_wakes_the_waiter_with_no_other_traffic() {
    let server = Server::start();
    let mut client = server.client();
    client.assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    acquire_with_mode(&mut client, A, "1m PERMITS 2").number();
    acquire_with_mode(&mut client, B, "1m PERMITS 2").number();
    let mut waiter = enqueue_with_mode(&server, C, "PERMITS 2");
    client.assert_ok(format!("LOCK.EXTEND k {B} 50ms"));
    waiter.read().number();

    let mut writer = enqueue_waiter(&server, B);
    client.multi([A, C].map(|token| format!("LOCK.EXTEND k {token} 50ms")));
    assert_granted(&mut writer, B);
}

fn waiter_with_different_permits_than_the_new_holders_is_rejected() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let [mut first, mut second] = [(B, "PERMITS 2"), (C, "PERMITS 3")]
        .map(|(token, mode)| enqueue_with_mode(&server, token, mode));
    release_lock(&mut client, A);
    first.read().number();
    second.read().assert_error("ERR", "PERMITS 2");
}

fn shared_hold_waits_for_the_replica() {
    for mode in MODES {
        let pair = Pair::start();
        pair.call_and_assert_confirmation(format!("LOCK.ACQUIRE k 1m {mode} TOKEN {A}")).number();
        assert_eq!(pair.call_and_assert_confirmation(format!("LOCK.EXTEND k {A} 1h")), "OK");
        assert_eq!(get_holder_count(&mut pair.replica.client()), 1);
    }
}

fn only_undelivered_shared_holds_are_rolled_back() {
    let Pair { primary, replica } = Pair::start();
    replica.proxy.black_hole();
    let [disconnected, first_attempt, mut resend, mut other] =
        [A, B, B, C].map(|token| enqueue_with_mode(&primary, token, "SHARED"));
    drop((disconnected, first_attempt));
    let mut client = primary.client();
    client.wait_for_info("serialock_held_replies", 2);
    wait_until("one share is rolled back", || get_holder_count(&mut client) == 2);
    replica.proxy.restore();
    resend.read().number();
    other.read().number();
    [B, C].iter().for_each(|token| release_lock(&mut client, token));
    assert_eq!(client.call("EXISTS k"), 0);
}

fn shared_hold_that_expires_before_its_confirmation_is_not_reported() {
    let Pair { primary, replica } = Pair::start_with(Server::builder().clock_at(START));
    acquire_with_mode(&mut primary.client(), A, "1h SHARED").number();
    replica.proxy.black_hole();
    let mut late = primary.start_waiter(format!("LOCK.ACQUIRE k 2s SHARED TOKEN {B}"));
    primary.clock().advance(Duration::from_secs(3));
    replica.proxy.restore();
    late.read().assert_nil();
}

harness::test_each_wait_mode!(
    readers_cannot_starve_a_writer_and_those_behind_it_are_granted_together,
    cancelling_a_waiting_writer_grants_the_readers_behind_it,
    expired_holder_wakes_the_waiter_with_no_other_traffic,
    waiter_with_different_permits_than_the_new_holders_is_rejected,
    shared_hold_waits_for_the_replica,
    only_undelivered_shared_holds_are_rolled_back,
    shared_hold_that_expires_before_its_confirmation_is_not_reported,
);
