//! Crashes, stale snapshots and clean restarts.

use std::fs;

use harness::Pair;

use crate::checker::UniquenessChecker;
use crate::{NEXT, aof_builder, assert_above, builder};

#[test]
fn server_that_saves_nothing_survives_kill_9_under_load() {
    let mut server = builder().start();
    let mut checker = UniquenessChecker::default();
    for _ in 0..5 {
        let errors = checker.run_under_load(server.port(), || server.kill());
        assert!(errors.is_empty(), "{errors:?}");
        server.restart();
        assert_eq!(server.client().call("DBSIZE"), 0);
    }
    checker.issue(&server, 1);
}

#[test]
fn stale_snapshot_does_not_roll_back_a_counter() {
    let mut server = builder().start();
    let mut checker = UniquenessChecker::start(&server, 1);
    server.client().assert_ok("SAVE");
    checker.issue(&server, 100);
    server.restart();
    assert_eq!(server.client().call("DBSIZE"), 3);
    checker.issue(&server, 1);
}

#[test]
fn crash_skips_only_what_was_reserved() {
    let mut server = builder().start();
    let mut client = server.client();
    assert_eq!(client.call(NEXT), "1");
    let reserved = client.call("SERIAL.INFO k").field("reserved").number();
    server.restart();
    assert_eq!(server.client().call(NEXT).number(), reserved + 1);
}

#[test]
fn seed_is_durable_once_acknowledged() {
    let mut server = builder().start();
    server.client().assert_ok("SERIAL.SEED k 500");
    server.restart();
    let mut client = server.client();
    assert_above(client.call(NEXT), 500);
    client.assert_ok("SERIAL.SEED k 9000");
    server.restart();
    assert_above(server.client().call(NEXT), 9000);
}

#[test]
fn reset_and_database_are_persisted() {
    let mut server = builder().start();
    let mut client = server.client();
    client.assert_ok("SELECT 5");
    assert_eq!(client.call(NEXT), "1");
    server.restart();
    let mut client = server.client();
    assert_eq!(client.call(format!("{NEXT} RESET DAY")), "1");
    client.assert_ok("SELECT 5");
    client.call(format!("{NEXT} RESET DAY")).assert_error("ERR", "RESET");
    assert_above(client.call(NEXT), 1);
}

#[test]
fn clean_restart_skips_nothing_however_the_server_saves() {
    let replayed = aof_builder().config("aof-use-rdb-preamble no");
    for builder in [builder(), builder().config("save 3600 1"), aof_builder(), replayed] {
        let mut server = builder.start();
        let mut checker = UniquenessChecker::start(&server, 5);
        for rounds in [1, 0, 100, 1] {
            server.shutdown();
            server.restart();
            checker.issue_without_gap(&server, rounds);
        }
    }
}

#[test]
fn crash_after_a_clean_restart_does_not_reuse_the_shutdown_checkpoint() {
    let mut server = builder().config("save 3600 1").start();
    let mut checker = UniquenessChecker::start(&server, 2);
    server.shutdown();
    server.restart();
    checker.issue_without_gap(&server, 2);
    server.restart();
    checker.issue(&server, 1);
}

#[test]
fn key_lost_after_a_clean_restart_does_not_reuse_the_shutdown_checkpoint() {
    let mut server = builder().start();
    let mut checker = UniquenessChecker::start(&server, 2);
    server.shutdown();
    server.restart();
    for _ in 0..3 {
        checker.issue(&server, 2);
        server.client().assert_ok("FLUSHALL");
    }
}

#[test]
fn clean_restart_keeps_a_seed_inside_the_reservation() {
    let mut server = builder().start();
    let mut client = server.client();
    assert_eq!(client.call(NEXT), "1");
    client.assert_ok("SERIAL.SEED k 10");
    server.shutdown();
    server.restart();
    assert_eq!(server.client().call(NEXT), "11");
}

#[test]
fn failed_shutdown_leaves_no_checkpoint() {
    let mut server = builder().config("save 3600 1").start();
    let mut checker = UniquenessChecker::start(&server, 2);
    let obstruction = server.dir().join("dump.rdb");
    fs::create_dir(&obstruction).unwrap();
    server.client().call("SHUTDOWN").assert_error("ERR", "shutdown");
    checker.issue_without_gap(&server, 2);
    fs::remove_dir(obstruction).unwrap();
    server.restart();
    checker.issue(&server, 1);
}

#[test]
fn snapshot_alone_carries_even_deleted_keys_to_a_new_machine() {
    let old = builder().start();
    let mut checker = UniquenessChecker::start(&old, 50);
    old.client().call("DEL daily id");
    old.client().assert_ok("SAVE");
    let mut new = builder().prepare();
    fs::copy(old.dir().join("dump.rdb"), new.dir().join("dump.rdb")).unwrap();
    crate::ledger::restart_and_resume(&mut new, "rebuilt");
    checker.issue(&new, 1);
}

#[test]
fn aof_restores_a_lost_ledger() {
    let mut server = aof_builder().start();
    let mut checker = UniquenessChecker::start(&server, 50);
    server.client().assert_ok("FLUSHALL");
    server.kill();
    crate::ledger::remove_files(&server);
    crate::ledger::restart_and_resume(&mut server, "rebuilt");
    checker.issue(&server, 1);
}

#[test]
fn clock_one_year_ahead_expires_no_ledger_record() {
    let mut server = builder().start();
    let mut checker = UniquenessChecker::start(&server, 5);
    server.clock().run_from("2028-01-02T10:00:00Z");
    for _ in 0..2 {
        server.client().call("SERIAL.NEXT other 7").text();
        server.shutdown();
        server.restart();
    }
    server.clock().run_from("2027-01-02T11:00:00Z");
    checker.issue(&server, 1);
}

#[test]
fn clean_restart_of_a_primary_skips_nothing() {
    let mut pair = Pair::start_with(builder().config("save 3600 1"));
    let mut checker = UniquenessChecker::start(&pair.primary, 5);
    pair.primary.shutdown();
    pair.primary.restart();
    pair.restore_replica_link();
    checker.issue_without_gap(&pair.primary, 50);
    pair.replica.promote();
    checker.issue(&pair.replica, 1);
}
