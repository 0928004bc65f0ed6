//! Keys that are lost, replaced, moved or copied.

use harness::{Client, wait_until};

use crate::checker::{KEYS, UniquenessChecker};
use crate::{NEXT, assert_above, builder};

#[test]
fn lost_key_continues_above_its_last_number() {
    let server = builder().start();
    let mut client = server.client();
    let mut checker = UniquenessChecker::start(&server, 50);
    for loss in ["DEL KEY", "UNLINK KEY", "PEXPIRE KEY 1", "FLUSHDB", "FLUSHALL", "FLUSHALL ASYNC"]
    {
        client.pipeline(KEYS.map(|key| loss.replace("KEY", key)));
        wait_until("the keys are gone", || client.call("DBSIZE") == 0);
        checker.issue(&server, 3);
    }
}

#[test]
fn evicted_key_continues_above_its_last_number() {
    let server = builder().config("maxmemory-policy allkeys-lru").start();
    let mut client = server.client();
    let mut checker = UniquenessChecker::start(&server, 50);
    client.assert_ok("CONFIG SET maxmemory 1");
    client.wait_for_info("evicted_keys", 3);
    client.assert_ok("CONFIG SET maxmemory 0");
    checker.issue(&server, 1);
}

#[test]
fn flushes_under_load_cause_no_duplicate_and_no_error() {
    let server = builder().start();
    let mut client = server.client();
    let errors = UniquenessChecker::default()
        .run_under_load(server.port(), || (0..200).for_each(|_| client.assert_ok("FLUSHALL")));
    assert!(errors.is_empty(), "{errors:?}");
}

#[test]
fn reload_keeps_counters_above_their_issued_numbers() {
    let server = builder().start();
    let mut checker = UniquenessChecker::start(&server, 2);
    for reload in ["DEBUG RELOAD", "DEBUG RELOAD NOSAVE", "DEBUG RELOAD NOSAVE"] {
        server.client().assert_ok(reload);
        checker.issue(&server, 50);
    }
}

fn issue_range(
    client: &mut Client,
    db: u8,
    key: &str,
    count: usize,
) -> std::ops::RangeInclusive<i64> {
    client.assert_ok(format!("SELECT {db}"));
    let batch = client.call(format!("SERIAL.NEXT {key} 0 FORMAT {{n}} COUNT {count}"));
    batch.array()[0].number()..=batch.array()[count - 1].number()
}

#[test]
fn key_replaced_by_another_continues_above_both() {
    // The target's database and key, and the commands that move database 0's `a` there.
    let moves: [(u8, &str, &[&str]); 6] = [
        (0, "b", &["RENAME a b"]),
        (0, "b", &["COPY a b REPLACE"]),
        (1, "b", &["COPY a b DB 1 REPLACE"]),
        (1, "a", &["SELECT 1", "DEL a", "SELECT 0", "MOVE a 1"]),
        (1, "a", &["SWAPDB 0 1"]),
        (0, "b", &["RENAME a c", "RENAME b a", "RENAME c b"]),
    ];
    for (db, key, commands) in moves {
        for (source_count, target_count) in [(1, 50), (50, 1), (2, 5), (5, 2)] {
            let mut server = builder().start();
            let mut client = server.client();
            let mut target = issue_range(&mut client, db, key, target_count);
            let mut source = issue_range(&mut client, 0, "a", source_count);
            let replies = client.pipeline(commands);
            assert!(replies.iter().all(|reply| reply.code().is_none()), "{replies:?}");
            let mut floor = *target.end().max(source.end());
            for _ in ["moved", "restarted"] {
                let mut client = server.client();
                target = issue_range(&mut client, db, key, 1);
                assert!(
                    *target.start() > floor,
                    "{commands:?}: the target gave {target:?} after {floor}"
                );
                floor = *target.end();
                let again = issue_range(&mut client, 0, "a", 1);
                assert!(
                    again.start() > source.end(),
                    "{commands:?}: the source gave {again:?} after {source:?}"
                );
                source = again;
                server.restart();
            }
        }
    }
}

#[test]
fn key_renamed_back_does_not_resume_its_old_cursor() {
    for (away, back) in [
        ("RENAME k aside", ["RENAME aside k"].as_slice()),
        ("COPY k aside", &["COPY aside k REPLACE"]),
        ("MOVE k 1", &["DEL k", "SELECT 1", "MOVE k 0", "SELECT 0"]),
        ("SWAPDB 0 1", &["SWAPDB 0 1"]),
    ] {
        let server = builder().start();
        let mut client = server.client();
        assert_eq!(client.call(NEXT), "1");
        client.call(away);
        let last = client.call(NEXT).number();
        client.pipeline(back);
        assert_above(client.call(NEXT), last);
    }
}

#[test]
fn key_replaced_by_one_with_another_reset_issues_no_duplicate() {
    let server = builder().start();
    let mut client = server.client();
    client.call(format!("{NEXT} COUNT 50")).array();
    client.call("SERIAL.NEXT daily 7").text();
    client.assert_ok("RENAME daily k");
    assert_above(client.call(NEXT), 50);
}

#[test]
fn restoring_an_old_dump_does_not_roll_back_a_counter() {
    let server = builder().start();
    let mut client = server.client();
    let mut checker = UniquenessChecker::start(&server, 1);
    let dumps = KEYS.map(|key| client.call_args(&["DUMP", key]));
    for rounds in [2, 100, 1] {
        checker.issue(&server, rounds);
        for (key, dump) in KEYS.iter().zip(&dumps) {
            assert_eq!(
                client.call_args(&[b"RESTORE", key.as_bytes(), b"0", dump.bytes(), b"REPLACE"]),
                "OK"
            );
        }
    }
    checker.issue(&server, 1);
}

#[test]
fn migrated_key_carries_its_ceiling_in_both_directions() {
    let servers = [builder().start(), builder().start()];
    let mut checker = UniquenessChecker::start(&servers[0], 50);
    for [from, to] in [[&servers[0], &servers[1]], [&servers[1], &servers[0]]] {
        from.client().assert_ok(format!(
            "MIGRATE 127.0.0.1 {} '' 0 30000 KEYS {}",
            to.port(),
            KEYS.join(" ")
        ));
        checker.issue(to, 5);
    }
}

#[test]
fn migrated_key_is_recorded_even_if_deleted_before_use() {
    let (from, to) = (builder().start(), builder().start());
    let mut checker = UniquenessChecker::start(&from, 50);
    from.client().assert_ok(format!(
        "MIGRATE 127.0.0.1 {} '' 0 30000 KEYS {}",
        to.port(),
        KEYS.join(" ")
    ));
    to.client().assert_ok("FLUSHALL");
    checker.issue(&to, 1);
}
