//! Grants are sent only once the in-sync replicas have them.

use std::time::{Duration, Instant};

use harness::{Clock, Pair, Replica, Server, assert_same_data, wait_until};

use crate::{A, B, C, START, acquire_lock, assert_granted, enqueue_waiter, release_lock};

fn grant_is_on_the_replica_when_the_client_receives_it() {
    let Pair { primary, replica } = Pair::start();
    let (mut client, mut reader) = (primary.client(), replica.client());
    for name in 0..200 {
        let fence = client.call(format!("LOCK.ACQUIRE {name} 1h"));
        assert_eq!(reader.call(format!("GET {name}")), fence);
    }
}

fn acquire_and_its_resends_wait_for_the_replica() {
    let pair = Pair::start();
    pair.call_and_assert_confirmation(format!("LOCK.ACQUIRE k 1h TOKEN {A}")).number();
    assert_eq!(pair.replica.client().call("GET k"), A);
    let mut client = pair.primary.client();
    assert_eq!(client.get_info_int("serialock_confirm_timeouts"), 2);
    pair.primary.assert_no_waiters();
}

fn extension_waits_for_the_replica() {
    let pair = Pair::start();
    acquire_lock(&pair.primary);
    let reply = pair.call_and_assert_confirmation(format!("LOCK.EXTEND k {A} 1d"));
    assert_eq!(reply, "OK");
    assert!(pair.replica.client().call("TTL k").int() > 3600);
}

fn unconfirmed_lock_is_kept_only_if_it_has_a_token() {
    let pair = Pair::start();
    let mut client = pair.primary.client();
    for acquire in ["LOCK.ACQUIRE anonymous 1h", &format!("LOCK.ACQUIRE k 1h TOKEN {A}")] {
        pair.restore_replica_link();
        client.assert_ok("STOCK.SET confirmed 1");
        client.call("DEL confirmed");
        pair.partition_replica();
        client.call(acquire).assert_error("NOREPLICAS", "unknown");
    }
    client.call(format!("LOCK.ACQUIRE late 1h TOKEN {A}")).assert_error("NOREPLICAS", "nothing");
    assert_eq!(client.call("KEYS *").texts(), ["k"]);
    pair.restore_replica_link();
    assert_same_data(&pair.primary, &pair.replica);
}

fn reply_is_pending_for_the_whole_confirm_timeout() {
    let primary = Server::start();
    let replica = Replica::start_default(&primary);
    replica.proxy.close();
    let started = Instant::now();
    let reply = primary.client().call("LOCK.ACQUIRE k 1h");
    reply.assert_error("NOREPLICAS", "");
    assert!(started.elapsed() >= Duration::from_millis(999));
}

fn async_calls_denials_releases_transactions_and_scripts_do_not_wait() {
    let pair = Pair::start();
    let mut client = pair.primary.client();
    pair.partition_replica();
    client.call(format!("LOCK.ACQUIRE k 1h TOKEN {A} ASYNC")).number();
    client.assert_ok(format!("LOCK.EXTEND k {A} 1h ASYNC"));
    assert_eq!(client.eval(format!("LOCK.EXTEND k {A} 1h")), "OK");
    client.call("LOCK.ACQUIRE k 1h").assert_nil();
    client.call(format!("LOCK.EXTEND k {B} 1h")).assert_nil();
    release_lock(&mut client, A);
    client.eval("LOCK.ACQUIRE scripted 1h").number();
    client.multi(["LOCK.ACQUIRE queued 1h"]).array()[0].number();
    pair.restore_replica_link();
    assert_same_data(&pair.primary, &pair.replica);
}

fn handoff_waits_for_the_replica_unless_the_waiter_is_async() {
    let Pair { primary, replica } = Pair::start();
    let mut client = acquire_lock(&primary);
    let mut async_waiter =
        primary.start_waiter(format!("LOCK.ACQUIRE k 1h TOKEN {B} WAIT 1h ASYNC"));
    let mut confirmed_waiter = enqueue_waiter(&primary, C);
    replica.proxy.black_hole();
    release_lock(&mut client, A);
    assert_granted(&mut async_waiter, B);
    release_lock(&mut async_waiter, B);
    confirmed_waiter.assert_still_waiting();
    assert_eq!(client.get_info_int("serialock_held_replies"), 1);

    replica.proxy.restore();
    assert_granted(&mut confirmed_waiter, C);
    assert_eq!(replica.client().call("GET k"), C);
}

fn unconfirmed_handoff_without_a_token_passes_to_the_next_waiter() {
    let pair = Pair::start();
    let mut client = acquire_lock(&pair.primary);
    let mut first = pair.primary.start_waiter("LOCK.ACQUIRE k 1h WAIT 1h");
    let mut second =
        pair.primary.start_waiter(format!("LOCK.ACQUIRE k 1h TOKEN {B} WAIT 1h ASYNC"));
    pair.partition_replica();
    release_lock(&mut client, A);
    first.read().assert_error("NOREPLICAS", "");
    assert_granted(&mut second, B);
}

fn every_in_sync_replica_must_confirm() {
    let pair = Pair::start();
    let _healthy = Replica::start_default(&pair.primary);
    pair.call_and_assert_confirmation("LOCK.ACQUIRE k 1h TOKEN sixteen-bytes-ok").number();
}

#[test]
fn zero_replica_grace_disables_confirmation() {
    let pair = Pair::start();
    pair.partition_replica();
    let mut client = pair.primary.client();
    client.assert_ok("CONFIG SET serialock.replica-grace 0");
    client.call("LOCK.ACQUIRE k 1h").number();
}

#[test]
fn pending_grant_is_sent_when_replica_grace_expires() {
    let pair = Pair::start_with(Server::builder().config("serialock.replica-grace 2000"));
    pair.replica.proxy.black_hole();
    let mut client = pair.primary.client();
    client.call("LOCK.ACQUIRE k 1h").number();
    assert_eq!(client.get_info_int("serialock_replicas_in_sync"), 0);
}

fn confirmation_after_the_ttl_grants_nothing() {
    let clock = Clock::running_from(START);
    let Pair { primary, replica } = Pair::start_with(Server::builder().clock(&clock));
    let mut client = acquire_lock(&primary);
    replica.proxy.black_hole();
    let mut late = [
        format!("LOCK.EXTEND k {A} 20s"),
        format!("LOCK.ACQUIRE named 20s TOKEN {A}"),
        "LOCK.ACQUIRE anonymous 20s".to_owned(),
    ]
    .map(|line| primary.start_waiter(line));
    let mut uncontended = primary.start_waiter("LOCK.ACQUIRE unopposed 20s");
    clock.advance(Duration::from_secs(21));
    let keys = ["k", "named", "anonymous"];
    for key in keys {
        client.call(format!("LOCK.ACQUIRE {key} 1h TOKEN {B} ASYNC")).number();
    }
    replica.proxy.restore();

    for (caller, key) in late.iter_mut().zip(keys) {
        caller.read().assert_nil();
        assert_eq!(client.call(format!("GET {key}")), B);
    }
    // Nil and a new grant are both correct; the expired fence is not.
    assert_eq!(uncontended.read(), client.call("GET unopposed"));
    primary.assert_no_waiters();
}

fn lock_lost_while_its_reply_is_pending_is_not_reported_as_granted() {
    let Pair { primary, replica } = Pair::start();
    replica.proxy.black_hole();
    let mut caller = primary.start_waiter(format!("LOCK.ACQUIRE k 1h TOKEN {A}"));
    primary.client().assert_ok("SET k usurper");
    replica.proxy.restore();
    caller.read().assert_nil();
    assert_eq!(caller.call("GET k"), "usurper");
}

fn pending_grant_is_rolled_back_when_its_client_disconnects() {
    let Pair { primary, replica } = Pair::start();
    replica.proxy.black_hole();
    let caller = primary.start_waiter("LOCK.ACQUIRE k 1h");
    let mut client = primary.client();
    assert_eq!(client.call("EXISTS k"), 1);
    drop(caller);
    wait_until("the lock is free", || client.call("EXISTS k") == 0);
    primary.assert_no_waiters();
}

fn disconnected_first_attempt_does_not_roll_back_its_resend() {
    let Pair { primary, replica } = Pair::start();
    replica.proxy.black_hole();
    let [first_attempt, mut resend] = [A, A].map(|token| enqueue_waiter(&primary, token));
    drop(first_attempt);
    primary.client().wait_for_info("serialock_held_replies", 1);
    replica.proxy.restore();
    assert_granted(&mut resend, A);
}

#[test]
fn client_unblock_does_not_send_an_unconfirmed_grant() {
    let Pair { primary, replica } = Pair::start();
    replica.proxy.black_hole();
    let mut caller = primary.start_waiter("LOCK.ACQUIRE k 1h");
    let mut client = primary.client();
    assert_eq!(client.call(format!("CLIENT UNBLOCK {}", caller.id)), 1);
    caller.read().assert_error("NOREPLICAS", "");
    wait_until("the lock is free", || client.call("EXISTS k") == 0);
}

fn confirmation_that_fails_during_a_write_pause_releases_the_lock_afterwards() {
    let pair = Pair::start();
    let mut client = pair.primary.client();
    client.assert_ok("CONFIG SET serialock.confirm-timeout 2000");
    pair.replica.proxy.black_hole();
    let mut caller = pair.primary.start_waiter("LOCK.ACQUIRE k 1h");
    client.assert_ok("CLIENT PAUSE 600000 WRITE");
    caller.read().assert_error("NOREPLICAS", "");
    client.assert_ok("CLIENT UNPAUSE");
    wait_until("the lock is free", || client.call("EXISTS k") == 0);
    pair.restore_replica_link();
    assert_same_data(&pair.primary, &pair.replica);
}

fn grant_missing_from_the_promoted_replica_is_never_sent() {
    let Pair { primary, replica } = Pair::start();
    replica.proxy.close();
    let mut caller = primary.start_waiter(format!("LOCK.ACQUIRE k 1h TOKEN {B}"));
    replica.promote();
    acquire_lock(&replica);
    let replicaof = format!("REPLICAOF 127.0.0.1 {}", replica.port());
    primary.client().assert_ok(replicaof);
    caller.assert_failover_error();
    assert_same_data(&replica, &primary);
    primary.assert_no_waiters();
}

harness::test_each_wait_mode!(
    grant_is_on_the_replica_when_the_client_receives_it,
    acquire_and_its_resends_wait_for_the_replica,
    extension_waits_for_the_replica,
    unconfirmed_lock_is_kept_only_if_it_has_a_token,
    reply_is_pending_for_the_whole_confirm_timeout,
    async_calls_denials_releases_transactions_and_scripts_do_not_wait,
    handoff_waits_for_the_replica_unless_the_waiter_is_async,
    unconfirmed_handoff_without_a_token_passes_to_the_next_waiter,
    every_in_sync_replica_must_confirm,
    confirmation_after_the_ttl_grants_nothing,
    lock_lost_while_its_reply_is_pending_is_not_reported_as_granted,
    pending_grant_is_rolled_back_when_its_client_disconnects,
    disconnected_first_attempt_does_not_roll_back_its_resend,
    confirmation_that_fails_during_a_write_pause_releases_the_lock_afterwards,
    grant_missing_from_the_promoted_replica_is_never_sent,
);
