//! Which replicas count as in sync, and the settings that control it.

use std::time::{Duration, Instant};

use harness::{Pair, Replica, wait_until};

use crate::checker::UniquenessChecker;
use crate::{NEXT, builder};

#[test]
fn first_call_and_a_seed_wait_for_the_replica() {
    let pair = Pair::start_with(builder());
    assert_eq!(pair.call_and_assert_confirmation(NEXT), "1");
    assert_eq!(pair.call_and_assert_confirmation("ID.NEXT id").number() & 0xffff_ffff, 1);
    assert_eq!(pair.call_and_assert_confirmation("SERIAL.SEED k 5000"), "OK");
    assert_eq!(pair.call_and_assert_confirmation("SERIAL.SEED new 0"), "OK");
    assert_eq!(pair.primary.client().call(NEXT), "5001");
    assert_eq!(pair.primary.client().get_info_int("serialock_confirm_timeouts"), 8);
    pair.primary.assert_no_waiters();
}

#[test]
fn busy_serial_uses_its_reservation_during_an_outage() {
    let pair = Pair::start_with(builder());
    let mut checker = UniquenessChecker::start(&pair.primary, 600);
    pair.partition_replica();
    checker.issue_without_gap(&pair.primary, 50);
    checker.issue_until_error(&pair.primary, "NOREPLICAS");
    pair.restore_replica_link();
    checker.issue_without_gap(&pair.primary, 50);
}

#[test]
fn every_in_sync_replica_must_confirm() {
    let pair = Pair::start_with(builder());
    let _healthy = Replica::start(builder(), &pair.primary);
    assert_eq!(pair.primary.client().get_info_int("serialock_replicas_in_sync"), 2);
    assert_eq!(pair.call_and_assert_confirmation(NEXT), "1");
}

#[test]
fn call_fails_after_confirm_timeout_and_not_before() {
    let pair = Pair::start_with(builder());
    pair.partition_replica();
    let mut client = pair.primary.client();
    client.assert_ok("CONFIG SET serialock.confirm-timeout 400");
    let start = Instant::now();
    client.call(NEXT).assert_error("NOREPLICAS", "resend");
    assert!(start.elapsed() >= Duration::from_millis(399), "{:?}", start.elapsed());
}

#[test]
fn dead_replica_counts_until_replica_grace_expires_regardless_of_the_wall_clock() {
    let mut pair = Pair::start_with(builder());
    pair.partition_replica();
    pair.replica.proxy.close();
    pair.replica.kill();
    let mut client = pair.primary.client();
    client.wait_for_info("connected_slaves", 0);
    pair.primary.clock().advance(Duration::from_secs(3600));
    for _ in 0..3 {
        client.call(NEXT).assert_error("NOREPLICAS", "");
    }
    client.assert_ok("CONFIG SET serialock.replica-grace 500");
    client.wait_for_info("serialock_replicas_in_sync", 0);
    assert_eq!(client.call(NEXT), "1");
}

#[test]
fn waiting_call_proceeds_when_replica_grace_expires() {
    let pair = Pair::start_with(builder());
    pair.replica.proxy.black_hole();
    let mut waiter = pair.primary.start_waiter(NEXT);
    pair.primary.client().assert_ok("CONFIG SET serialock.replica-grace 1500");
    assert_eq!(waiter.read(), "1");
}

#[test]
fn replica_that_rejoins_after_replica_grace_counts_again() {
    let pair = Pair::start_with(builder());
    let mut client = pair.primary.client();
    pair.replica.proxy.close();
    client.assert_ok("CONFIG SET serialock.replica-grace 500");
    client.wait_for_info("serialock_replicas_in_sync", 0);
    pair.restore_replica_link();
    client.assert_ok("CONFIG SET serialock.replica-grace 30000");
    pair.replica.wait_for_sync(&pair.primary);
    client.wait_for_info("serialock_replicas_in_sync", 1);
    assert_eq!(pair.call_and_assert_confirmation(NEXT), "1");
}

#[test]
fn zero_replica_grace_disables_confirmation() {
    let pair = Pair::start_with(builder());
    pair.partition_replica();
    pair.primary.client().assert_ok("CONFIG SET serialock.replica-grace 0");
    UniquenessChecker::start(&pair.primary, 100);
    assert_eq!(pair.primary.client().eval(NEXT), "1");
}

#[test]
fn replica_in_its_first_sync_does_not_count() {
    let primary = builder().config("repl-diskless-sync-delay 1000").start();
    let _replica = builder().config(format!("replicaof 127.0.0.1 {}", primary.port())).start();
    let mut client = primary.client();
    wait_until("the replica waits for its snapshot", || {
        client.try_get_info("slave0").is_some_and(|replica| replica.contains("wait_bgsave"))
    });
    UniquenessChecker::start(&primary, 100);
    assert_eq!(client.get_info_int("serialock_replicas_in_sync"), 0);
}

#[test]
fn replica_membership_survives_a_primary_restart() {
    for clean in [false, true] {
        let mut pair = Pair::start_with(builder().config("shutdown-timeout 0"));
        let mut checker = UniquenessChecker::start(&pair.primary, 5);
        pair.replica.proxy.close();
        if clean {
            pair.primary.shutdown();
        }
        pair.primary.restart();
        pair.replica.promote();
        pair.partition_replica();
        pair.primary.client().call(NEXT).assert_error("NOREPLICAS", "");
        checker.issue_until_error(&pair.primary, "NOREPLICAS");
        checker.issue(&pair.replica, 1);
    }
}

#[test]
fn replica_attached_after_the_last_reservation_is_persisted() {
    let mut primary = builder().start();
    UniquenessChecker::start(&primary, 1);
    let commits = primary.client().get_info_int("serialock_ledger_commits");
    let replica = Replica::start(builder(), &primary);
    wait_until("the ledger records the replica", || {
        primary.client().get_info_int("serialock_ledger_commits") > commits
    });
    replica.proxy.close();
    primary.restart();
    primary.client().call(NEXT).assert_error("NOREPLICAS", "");
}

#[test]
fn restarted_primary_resumes_when_its_replica_reconnects() {
    let mut pair = Pair::start_with(builder().config("serialock.replica-grace 3600000"));
    let mut checker = UniquenessChecker::start(&pair.primary, 5);
    pair.primary.restart();
    pair.restore_replica_link();
    checker.issue(&pair.primary, 1);
}

#[test]
fn persisted_replica_that_never_reconnects_is_evicted_after_replica_grace() {
    let mut pair = Pair::start_with(builder());
    let mut checker = UniquenessChecker::start(&pair.primary, 5);
    pair.replica.kill();
    pair.primary.reconfigure(|builder| builder.config("serialock.replica-grace 500"));
    pair.primary.restart();
    pair.restore_replica_link();
    checker.issue(&pair.primary, 1);
}

#[test]
fn departed_replica_confirms_nothing_once_the_backlog_is_freed() {
    let pair = Pair::start_with(builder().config("repl-backlog-ttl 1"));
    UniquenessChecker::start(&pair.primary, 1);
    pair.partition_replica();
    pair.replica.proxy.close();
    let mut client = pair.primary.client();
    client.wait_for_info("repl_backlog_active", 0);
    client.call(NEXT).assert_error("NOREPLICAS", "");
}

#[test]
fn replicas_that_share_an_address_do_not_confirm_for_one_another() {
    let behind_one_proxy = || builder().config("replica-announce-port 6379");
    let primary = builder().config("serialock.confirm-timeout 300").start();
    let replicas = [(); 2].map(|()| Replica::start(behind_one_proxy(), &primary));
    primary.client().wait_for_info("serialock_replicas_in_sync", 2);
    replicas[0].promote();
    primary.client().wait_for_info("connected_slaves", 1);
    primary.client().call(NEXT).assert_error("NOREPLICAS", "resend");
}
