//! Writes are paused while calls wait and reservations are in flight. Replicating during a pause
//! would crash the server.

use harness::{Pair, Waiter, generate_token};

use crate::checker::UniquenessChecker;
use crate::{NEXT, assert_above, builder};

/// Partitions the replica, and leaves a first call, a seed, a grant and a lock waiter pending.
fn leave_calls_in_flight(pair: &Pair) -> [Waiter; 4] {
    pair.primary.client().assert_ok("SET held someone PX 600000");
    pair.replica.proxy.black_hole();
    [
        NEXT.to_owned(),
        "SERIAL.SEED seeded 500".to_owned(),
        format!("LOCK.ACQUIRE free 1m TOKEN {}", generate_token()),
        format!("LOCK.ACQUIRE held 1m TOKEN {} WAIT 1m", generate_token()),
    ]
    .map(|line| pair.primary.start_waiter(line))
}

#[test]
fn write_pause_only_delays_calls_in_flight() {
    let pair = Pair::start_with(builder());
    let [mut next, mut seed, mut grant, mut waiter] = leave_calls_in_flight(&pair);
    let mut admin = pair.primary.client();
    admin.multi(["PEXPIRE held 50", "CLIENT PAUSE 400 WRITE"]).array();
    pair.restore_replica_link();
    assert_eq!(next.read(), "1");
    assert_eq!(seed.read(), "OK");
    assert!(grant.read().number() < waiter.read().number());
    pair.primary.assert_no_waiters();
}

#[test]
fn write_pauses_under_load_cause_no_error() {
    let pair = Pair::start_with(builder());
    let mut admin = pair.primary.client();
    let mut checker = UniquenessChecker::default();
    let errors = checker.run_under_load(pair.primary.port(), || {
        for _ in 0..30 {
            // The flush makes every client need a reservation just as the next pause comes.
            admin.assert_ok("FLUSHALL");
            admin.assert_ok("CLIENT PAUSE 5 WRITE");
        }
    });
    assert!(errors.is_empty(), "{errors:?}");
    pair.replica.promote();
    checker.issue(&pair.replica, 1);
}

#[test]
fn failover_replies_to_every_call_in_flight() {
    let pair = Pair::start_with(builder());
    let [mut next, mut seed, mut grant, mut waiter] = leave_calls_in_flight(&pair);
    let mut admin = pair.primary.client();
    admin.assert_ok("FAILOVER");
    pair.restore_replica_link();
    pair.replica.client().wait_for_info("role", "master");
    admin.wait_for_info("master_failover_state", "no-failover");
    let mut successor = pair.replica.client();
    successor.assert_ok("CONFIG SET serialock.confirm-timeout 30000");
    let [next, seed, grant] = [next.read(), seed.read(), grant.read()];
    assert_above(successor.call(NEXT), if next.code().is_none() { next.number() } else { 0 });
    if seed == "OK" {
        assert_above(successor.call("SERIAL.NEXT seeded 0 FORMAT {n}"), 500);
    }
    if grant.code().is_none() {
        assert_eq!(successor.call("EXISTS free"), 1);
    }
    assert!(waiter.read().code().is_some(), "the waiter gets an error");
    pair.primary.assert_no_waiters();
}

#[test]
fn failover_under_load_issues_no_duplicate() {
    let pair = Pair::start_with(builder());
    let mut checker = UniquenessChecker::default();
    let errors = checker.run_under_load(pair.primary.port(), || {
        let mut admin = pair.primary.client();
        admin.pipeline(["FLUSHALL", "FAILOVER"]);
        pair.replica.client().wait_for_info("role", "master");
        admin.wait_for_info("master_failover_state", "no-failover");
    });
    assert!(
        errors.iter().all(|error| matches!(error.code(), Some("READONLY" | "UNBLOCKED"))),
        "{errors:?}"
    );
    pair.replica.client().assert_ok("CONFIG SET serialock.confirm-timeout 30000");
    checker.issue(&pair.replica, 1);
}

#[test]
fn shutdown_with_calls_in_flight_exits_cleanly() {
    for replica_returns in [false, true] {
        let mut pair =
            Pair::start_with(builder().config("shutdown-timeout 1").config("save 3600 1"));
        let [mut next, _seed, _grant, _waiter] = leave_calls_in_flight(&pair);
        let mut admin = pair.primary.client();
        admin.call("PEXPIRE held 100");
        admin.send("SHUTDOWN");
        pair.primary.wait_for_log("Waiting for replicas before shutting down");
        if replica_returns {
            pair.replica.proxy.restore();
        }
        pair.primary.wait_for_exit();
        let successful_reply = next.try_read().ok().filter(|reply| reply.code().is_none());
        pair.replica.promote();
        assert_above(
            pair.replica.client().call(NEXT),
            successful_reply.map_or(0, |reply| reply.number()),
        );
    }
}

#[test]
fn shutdown_under_load_issues_no_duplicate() {
    let mut server = builder().config("save 3600 1").start();
    let mut checker = UniquenessChecker::default();
    for _ in 0..3 {
        checker.run_under_load(server.port(), || server.shutdown());
        server.restart();
    }
    checker.issue(&server, 1);
}

#[test]
fn client_that_disconnects_while_waiting_uses_no_number() {
    let pair = Pair::start_with(builder());
    pair.replica.proxy.black_hole();
    drop(pair.primary.start_waiter(NEXT));
    pair.primary.assert_no_waiters();
    pair.restore_replica_link();
    assert_eq!(pair.primary.client().call(NEXT), "1");
}

#[test]
fn call_that_waits_across_midnight_and_a_delete_gets_the_new_day() {
    let pair = Pair::start_with(builder());
    pair.replica.proxy.black_hole();
    let mut waiter = pair.primary.start_waiter("SERIAL.NEXT k 3");
    pair.primary.clock().run_from("2027-01-03T00:00:00Z");
    pair.primary.client().call("DEL k");
    pair.restore_replica_link();
    assert_eq!(waiter.read(), "k20270103001");
}
