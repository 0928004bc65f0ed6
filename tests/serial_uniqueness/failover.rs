//! Replica promotion.

use harness::{Pair, Replica, Server};

use crate::checker::{COUNTERS, UniquenessChecker};
use crate::{NEXT, assert_above, builder};

#[test]
fn lagging_replica_is_promoted_while_the_old_primary_still_serves() {
    let pair = Pair::start_with(builder());
    let mut checker = UniquenessChecker::start(&pair.primary, 50);
    pair.partition_replica();
    checker.issue_until_error(&pair.primary, "NOREPLICAS");
    pair.replica.promote();
    pair.replica.proxy.close();
    checker.issue(&pair.replica, 50);
    checker.issue_until_error(&pair.primary, "NOREPLICAS");
}

#[test]
fn promotion_under_load_stops_the_old_primary() {
    let pair = Pair::start_with(builder());
    let mut checker = UniquenessChecker::default();
    let errors = checker.run_under_load(pair.primary.port(), || {
        pair.replica.promote();
        pair.partition_replica();
    });
    assert!(errors.iter().all(|error| error.is_error("NOREPLICAS")), "{errors:?}");
    checker.issue_until_error(&pair.primary, "NOREPLICAS");
    checker.issue(&pair.replica, 1);
}

#[test]
fn replica_attached_after_a_flush_has_the_flushed_keys_records() {
    for loading in ["disabled", "swapdb"] {
        let primary = builder().start();
        let mut checker = UniquenessChecker::start(&primary, 50);
        primary.client().assert_ok("FLUSHALL");
        let replica =
            Replica::start(builder().config(format!("repl-diskless-load {loading}")), &primary);
        replica.promote();
        checker.issue(&replica, 1);
    }
}

#[test]
fn chained_replica_has_the_records_of_flushed_keys() {
    let Pair { primary, replica } = Pair::start_with(builder());
    let mut checker = UniquenessChecker::start(&primary, 50);
    primary.client().assert_ok("FLUSHALL");
    replica.wait_for_sync(&primary);
    let chained = builder().config(format!("replicaof 127.0.0.1 {}", replica.port())).start();
    chained.client().wait_for_info("master_link_status", "up");
    chained.client().assert_ok("REPLICAOF NO ONE");
    chained.client().assert_ok("SERIALOCK.RESUME");
    checker.issue(&chained, 1);
}

#[test]
fn seed_reaches_the_replica() {
    let Pair { primary, replica } = Pair::start_with(builder());
    primary.client().assert_ok("SERIAL.SEED k 5000");
    replica.proxy.close();
    replica.promote();
    assert_above(replica.client().call(format!("{NEXT} SEEDED")), 5000);
}

#[test]
fn replica_keeps_a_ledger_of_its_own() {
    let Pair { primary, mut replica } = Pair::start_with(builder());
    let mut checker = UniquenessChecker::start(&primary, 50);
    replica.proxy.close();
    replica.shutdown();
    replica.restart();
    replica.promote();
    // It cannot verify that it has missed nothing.
    replica.client().assert_ok("SERIALOCK.RESUME");
    checker.issue(&replica, 1);
}

#[test]
fn primary_that_lost_its_disk_does_not_erase_its_replicas_ledger() {
    let Pair { mut primary, replica } = Pair::start_with(builder());
    let mut checker = UniquenessChecker::start(&primary, 50);
    primary.kill();
    crate::ledger::remove_files(&primary);
    primary.restart();
    primary.client().wait_for_info("connected_slaves", 1);
    replica.wait_for_sync(&primary);
    assert_eq!(replica.client().call("DBSIZE"), 0);
    replica.promote();
    checker.issue(&replica, 1);
}

/// Promotes `new`, and waits until `old` is its in-sync replica.
pub fn swap_roles(old: &Server, new: &Server) {
    new.client().assert_ok("REPLICAOF NO ONE");
    old.client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", new.port()));
    old.wait_for_sync(new);
    new.client().wait_for_info("serialock_replicas_in_sync", 1);
}

#[test]
fn roles_swap_back_and_forth() {
    let Pair { primary, replica } =
        Pair::start_with(builder().config("serialock.confirm-timeout 30000"));
    let mut checker = UniquenessChecker::start(&primary, 2);
    let (mut old, mut new) = (&primary, &*replica);
    for _ in 0..4 {
        swap_roles(old, new);
        checker.issue(new, 2);
        (old, new) = (new, old);
    }
}

#[test]
fn shutdown_checkpoint_is_invalid_once_the_replica_has_issued() {
    let Pair { mut primary, replica } = Pair::start_with(builder());
    let mut checker = UniquenessChecker::start(&primary, 2);
    primary.shutdown();
    replica.promote();
    checker.issue(&replica, 2);
    primary
        .reconfigure(|builder| builder.config(format!("replicaof 127.0.0.1 {}", replica.port())));
    primary.restart();
    primary.wait_for_sync(&replica);
    primary.client().assert_ok("REPLICAOF NO ONE");
    checker.issue(&primary, 1);
}

#[test]
fn writable_replica_issues_nothing() {
    let pair = Pair::start_with(builder().config("replica-read-only no"));
    UniquenessChecker::start(&pair.primary, 1);
    for line in COUNTERS.into_iter().chain(["SERIAL.SEED daily 500", "SERIAL.FORGET daily"]) {
        pair.replica.client().call(line).assert_error("READONLY", "");
    }
}

#[test]
fn replica_cloned_from_a_stopped_primary_does_not_resume_where_that_one_did() {
    let mut primary = builder().start();
    assert_eq!(primary.client().call(NEXT), "1");
    primary.shutdown();
    let mut clone = builder().config(format!("replicaof 127.0.0.1 {}", primary.port())).prepare();
    std::fs::copy(primary.dir().join("dump.rdb.ledger"), clone.dir().join("dump.rdb.ledger"))
        .unwrap();
    primary.restart();
    clone.restart();
    primary.client().wait_for_info("serialock_replicas_in_sync", 1);
    assert_eq!(primary.client().call(NEXT), "2");
    primary.kill();
    clone.client().assert_ok("REPLICAOF NO ONE");
    assert_above(clone.client().call(NEXT), 2);
}
