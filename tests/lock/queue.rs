//! `WAIT`: which waiter is served, in which order, and when.

use std::time::{Duration, Instant};

use harness::{Clock, Server, generate_token};

use crate::{
    A, B, C, START, acquire_lock, assert_granted, enqueue_waiter, release_lock, start_frozen_server,
};

/// With active expiry disabled, only the module can detect that a lock has expired.
fn start_without_active_expiry() -> Server {
    let server = Server::start();
    server.client().assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    server
}

fn free_lock_is_granted_without_waiting() {
    let server = Server::start();
    server.client().call("LOCK.ACQUIRE k 1m WAIT 1h").number();
    server.assert_no_waiters();
}

fn waiters_are_served_in_order_of_arrival() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let tokens: Vec<_> = (0..30).map(|_| generate_token()).collect();
    let mut waiters: Vec<_> = tokens.iter().map(|t| enqueue_waiter(&server, t)).collect();
    assert_eq!(client.call("LOCK.INFO k").field("waiters"), 30);
    assert_eq!(client.get_info_int("serialock_waiters"), 30);

    release_lock(&mut client, A);
    let mut last_fence = 0;
    for (waiter, token) in waiters.iter_mut().zip(&tokens) {
        let fence = assert_granted(waiter, token);
        assert!(fence > last_fence);
        last_fence = fence;
        release_lock(waiter, token);
    }
    assert_eq!(client.call("DBSIZE"), 0);
    server.assert_no_waiters();
}

fn release_hands_off_before_the_next_command_runs() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut waiter = enqueue_waiter(&server, B);
    let replies = client.pipeline([&format!("LOCK.RELEASE k {A}"), "SET k intruder NX"]);
    replies[1].assert_nil();
    assert_granted(&mut waiter, B);
}

fn waiters_ttl_starts_at_the_handoff() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    let mut waiter = server.start_waiter("LOCK.ACQUIRE k 10s WAIT 1h");
    server.clock().advance(Duration::from_secs(60));
    release_lock(&mut client, A);
    let fence = waiter.read();
    assert_eq!(client.call("GET k"), fence);
    assert_eq!(client.call("PTTL k"), 10_000);
}

fn queueing_changes_nothing() {
    let server = start_frozen_server();
    acquire_lock(&server);
    server.assert_no_change("k", || {
        drop(enqueue_waiter(&server, B));
        server.assert_no_waiters();
    });
}

fn shortened_lease_hands_off_with_no_other_traffic() {
    let server = start_without_active_expiry();
    for shorten in ["PEXPIRE k 20", "SET k other PX 20", &format!("LOCK.EXTEND k {A} 20ms")] {
        let mut client = acquire_lock(&server);
        let mut waiter = enqueue_waiter(&server, B);
        assert_eq!(client.call(shorten).code(), None);
        assert_granted(&mut waiter, B);
        release_lock(&mut waiter, B);
    }
}

fn evicted_set_nx_lock_is_handed_off() {
    let server = Server::start();
    let mut client = server.client();
    client.assert_ok(format!("SET k {A} NX EX 3600"));
    let mut waiter = enqueue_waiter(&server, B);
    // In one pipeline, so that the memory limit is lifted before the waiter is served.
    client.pipeline([
        "CONFIG SET maxmemory-policy volatile-ttl maxmemory 1",
        "CONFIG SET maxmemory 0",
    ]);
    assert_eq!(client.get_info_int("evicted_keys"), 1);
    assert_granted(&mut waiter, B);
}

fn expiring_leases_wake_each_waiter_with_no_other_traffic() {
    let server = start_without_active_expiry();
    let mut client = acquire_lock(&server);
    let mut waiters = [(); 4].map(|()| server.start_waiter("LOCK.ACQUIRE k 100ms WAIT 1h"));
    release_lock(&mut client, A);
    // Fences are microseconds on the server's clock, whose TTLs count whole milliseconds.
    let fences = waiters.each_mut().map(|waiter| waiter.read().number());
    let shortest = fences.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap();
    assert!(shortest >= 99_000, "two holders: {fences:?}");
    assert!(shortest < 900_000, "no waiter was woken by the lease's end: {fences:?}");
}

fn extension_keeps_the_waiter_waiting() {
    let server = start_without_active_expiry();
    let mut client = acquire_lock(&server);
    let mut waiter = enqueue_waiter(&server, B);
    client.multi([format!("LOCK.EXTEND k {A} 20ms"), format!("LOCK.EXTEND k {A} 1h")]);
    waiter.assert_still_waiting();
    assert_eq!(client.call("GET k"), A);
}

fn clock_jump_past_the_lease_hands_off_the_lock() {
    let server = Server::builder().clock(&Clock::running_from(START)).start();
    server.client().call("LOCK.ACQUIRE k 10m").number();
    let mut waiter = enqueue_waiter(&server, B);
    server.clock().advance(Duration::from_secs(601));
    assert_granted(&mut waiter, B);
}

fn no_acquire_bypasses_the_queue() {
    let server = Server::start();
    for removal in ["DEL k", "FLUSHALL", &format!("LOCK.RELEASE k {A}")] {
        let mut client = acquire_lock(&server);
        let mut waiter = enqueue_waiter(&server, B);
        let again = format!("LOCK.ACQUIRE k 1m TOKEN {A}");
        let replies = client.multi([removal, "LOCK.ACQUIRE k 1m", &again]);
        assert!(replies.array()[1..].iter().all(|reply| reply.is_nil()));
        assert_granted(&mut waiter, B);
        release_lock(&mut waiter, B);
    }
}

fn acquire_that_finds_the_lease_expired_does_not_bypass_the_queue() {
    let server = start_frozen_server();
    let mut client = server.client();
    client.assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    client.call("LOCK.ACQUIRE k 10m").number();
    let mut waiter = enqueue_waiter(&server, B);
    server.clock().advance(Duration::from_secs(601));
    client.call("LOCK.ACQUIRE k 1m").assert_nil();
    assert_granted(&mut waiter, B);
}

fn holder_that_releases_and_reacquires_is_queued_last() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let [mut second, mut third] = [B, C].map(|token| enqueue_waiter(&server, token));
    client.send(format!("LOCK.RELEASE k {A}"));
    client.send(format!("LOCK.ACQUIRE k 1h TOKEN {A} WAIT 1h"));
    assert_eq!(client.read(), "OK");
    for (waiter, token) in [(&mut second, B), (&mut third, C)] {
        assert_granted(waiter, token);
        release_lock(waiter, token);
    }
    assert_granted(&mut client, A);
}

fn holders_resend_does_not_queue_behind_the_waiters() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut waiter = enqueue_waiter(&server, B);
    let resend = format!("LOCK.ACQUIRE k 1h TOKEN {A} WAIT 1h");
    let fence = server.client().call(resend).number();
    release_lock(&mut client, A);
    assert!(assert_granted(&mut waiter, B) > fence);
}

fn waiters_resend_keeps_its_queue_position() {
    let server = Server::start();
    for first_attempt_disconnects in [false, true] {
        let mut client = acquire_lock(&server);
        let [first_attempt, mut later, mut resend] =
            [B, C, B].map(|token| enqueue_waiter(&server, token));
        if first_attempt_disconnects {
            client.call(format!("CLIENT KILL ID {}", first_attempt.id));
        }
        assert_eq!(client.call("LOCK.INFO k").field("waiters"), 2);
        release_lock(&mut client, A);
        assert_granted(&mut resend, B);
        later.assert_still_waiting();
        release_lock(&mut resend, B);
        assert_granted(&mut later, C);
        release_lock(&mut later, C);
        server.assert_no_waiters();
        assert_eq!(client.call("EXISTS k"), 0);
    }
}

#[test]
fn wait_zero_transactions_and_scripts_make_one_attempt() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    client.call("LOCK.ACQUIRE k 1m WAIT 0s").assert_nil();
    client.eval("LOCK.ACQUIRE k 1m WAIT 1h").assert_nil();
    let replies = client.multi(["LOCK.ACQUIRE k 1m WAIT 1h", "LOCK.ACQUIRE a 1m WAIT 1h"]);
    replies.array()[0].assert_nil();
    replies.array()[1].number();
    client.eval("LOCK.ACQUIRE b 1m WAIT 1h").number();
    server.assert_no_waiters();
}

fn each_database_has_its_own_queue() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut waiter = enqueue_waiter(&server, B);
    let [mut other_holder, mut other] = [(); 2].map(|()| server.client());
    other_holder.assert_ok("SELECT 3");
    other_holder.call("LOCK.ACQUIRE k 1h").number();
    other.assert_ok("SELECT 3");
    let mut other = server.start_waiter_with(other, format!("LOCK.ACQUIRE k 1h TOKEN {C} WAIT 1h"));

    other_holder.assert_ok("FLUSHDB");
    assert_granted(&mut other, C);
    waiter.assert_still_waiting();
    release_lock(&mut client, A);
    assert_granted(&mut waiter, B);
}

#[test]
fn commands_pipelined_behind_a_wait_run_after_the_grant() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut waiter = enqueue_waiter(&server, B);
    waiter.send("GET k");
    release_lock(&mut client, A);
    waiter.read().number();
    assert_eq!(waiter.read(), B);
}

#[test]
fn release_racing_a_wait_never_loses_the_wake_up() {
    let server = Server::start();
    let mut nodes = [(acquire_lock(&server), A), (server.client(), B)];
    // A lost wake-up would last for the one-hour lease, and so time out the read.
    for round in 0..10_000 {
        let [(holder, holding), (waiter, waiting)] = &mut nodes;
        let mut sends = [
            (&mut *holder, format!("LOCK.RELEASE k {holding}")),
            (&mut *waiter, format!("LOCK.ACQUIRE k 1h TOKEN {waiting} WAIT 1h")),
        ];
        sends.rotate_left(round / 2 % 2);
        for (client, line) in sends {
            client.send(line);
        }
        assert_eq!(holder.read(), "OK");
        waiter.read().number();
        nodes.reverse();
    }
    server.assert_no_waiters();
}

#[test]
fn contenders_never_overlap() {
    let server = Server::start();
    server.client().assert_ok("SET counter 0");
    std::thread::scope(|scope| {
        for mut client in server.connect_clients(8) {
            scope.spawn(move || {
                for _ in 0..200 {
                    let fence = client.call("LOCK.ACQUIRE k 1h WAIT 1h").text();
                    let count = client.call("GET counter").number();
                    client.assert_ok(format!("SET counter {}", count + 1));
                    release_lock(&mut client, &fence);
                }
            });
        }
    });
    assert_eq!(server.client().call("GET counter"), "1600");
}

fn wait_timeout_returns_nil_and_leaves_the_queue() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut long_waiter = enqueue_waiter(&server, B);
    let started = Instant::now();
    client.call("LOCK.ACQUIRE k 1h WAIT 200ms").assert_nil();
    assert!(started.elapsed() >= Duration::from_millis(199));
    assert_eq!(client.call("LOCK.INFO k").field("waiters"), 1);

    release_lock(&mut client, A);
    assert_granted(&mut long_waiter, B);
    release_lock(&mut long_waiter, B);
    assert_eq!(client.call("EXISTS k"), 0);
}

fn wait_timeout_uses_the_monotonic_clock() {
    let server = Server::builder().clock(&Clock::running_from(START)).start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE k 30d").number();
    let mut waiter = enqueue_waiter(&server, B);
    server.clock().advance(Duration::from_secs(86_400));
    assert_eq!(waiter.read_within(Duration::from_millis(300)), None);

    let mut brief = server.start_waiter("LOCK.ACQUIRE k 1h WAIT 2s");
    server.clock().step_ms(-86_400_000);
    brief.read().assert_nil();
}

harness::test_each_wait_mode!(
    free_lock_is_granted_without_waiting,
    waiters_are_served_in_order_of_arrival,
    release_hands_off_before_the_next_command_runs,
    waiters_ttl_starts_at_the_handoff,
    queueing_changes_nothing,
    shortened_lease_hands_off_with_no_other_traffic,
    evicted_set_nx_lock_is_handed_off,
    expiring_leases_wake_each_waiter_with_no_other_traffic,
    extension_keeps_the_waiter_waiting,
    clock_jump_past_the_lease_hands_off_the_lock,
    no_acquire_bypasses_the_queue,
    acquire_that_finds_the_lease_expired_does_not_bypass_the_queue,
    holder_that_releases_and_reacquires_is_queued_last,
    holders_resend_does_not_queue_behind_the_waiters,
    waiters_resend_keeps_its_queue_position,
    each_database_has_its_own_queue,
    wait_timeout_returns_nil_and_leaves_the_queue,
    wait_timeout_uses_the_monotonic_clock,
);
