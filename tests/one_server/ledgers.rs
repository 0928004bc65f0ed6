//! The ledger itself may lack grants: it was rebuilt, copied, or cannot be read.

use std::fs;
use std::time::Duration;

use harness::{Replica, Server, generate_token};

use crate::{
    assert_no_duplicate_grants, claim_tick, copy_files, create_sale, default_config_builder,
    grant_all,
};

const DAILY: &str = "SERIAL.NEXT daily 7";
const PLAIN: &str = "SERIAL.NEXT plain 0 FORMAT {n}";

/// Starts a server from a copy of `files`, taken before the source server granted more. Also
/// returns the source's last ID.
fn start_from_stale_copy(files: &[&str]) -> (Server, i64) {
    let old = default_config_builder().start();
    let (mut client, mut new) =
        (old.client(), default_config_builder().clock(old.clock()).prepare());
    create_sale(&old);
    client.pipeline([DAILY, PLAIN, "ID.NEXT id", "SAVE"]);
    for file in files {
        fs::copy(old.dir().join(file), new.dir().join(file)).unwrap();
    }
    grant_all(&old);
    let replies =
        client.pipeline([DAILY, PLAIN, "ID.NEXT id"].map(|line| format!("{line} COUNT 2000")));
    new.restart();
    (new, replies[2].array()[1999].number())
}

fn start_from_stale_snapshot() -> Server {
    start_from_stale_copy(&["dump.rdb"]).0
}

#[test]
fn old_snapshot_or_copy_of_a_live_directory_puts_every_command_group_in_doubt() {
    let directory =
        ["dump.rdb", "dump.rdb.ledger", "dump.rdb.ledger-commits", "dump.rdb.ledger-wal"];
    for (files, cause) in [(&directory[..1], "rebuilt"), (&directory[..], "copied")] {
        let (mut server, last_id) = start_from_stale_copy(files);
        assert!(server.client().call("ID.NEXT id").number() > last_id);
        for stop in [Server::kill, Server::shutdown, Server::kill] {
            let mut client = server.client();
            assert_eq!(client.get_info("serialock_doubt"), cause);
            assert_no_duplicate_grants(&server);
            for line in [DAILY, PLAIN, "SERIAL.NEXT unknown 7", "SERIAL.NEXT daily 7 SEEDED"] {
                client.call(line).assert_error("NOSEED", "SERIALOCK.RESUME");
            }
            claim_tick(&mut client, &generate_token()).assert_error("UNSURE", "next tick");
            stop(&mut server);
            server.restart();
        }
        assert_eq!(server.log().matches("in doubt, because").count(), 1);
    }
}

#[test]
fn live_backup_without_the_wal_is_detected_when_only_serials_are_used() {
    for restart_count in 0..2 {
        let mut source = default_config_builder().start();
        for _ in 0..restart_count {
            source.client().call(PLAIN).number();
            source.shutdown();
            source.restart();
        }
        source.client().call(PLAIN).number();
        source.client().assert_ok("SAVE");
        let mut restored = default_config_builder().prepare();
        for file in ["dump.rdb", "dump.rdb.ledger"] {
            fs::copy(source.dir().join(file), restored.dir().join(file)).unwrap();
        }
        restored.restart();
        restored.client().call(PLAIN).assert_error("NOSEED", "a copy of one that was in use");
    }
}

#[test]
fn seed_clears_doubt_for_its_key_until_withdrawn() {
    let mut server = start_from_stale_snapshot();
    server.client().assert_ok("SERIAL.SEED plain 2001");
    server.restart();
    let mut client = server.client();
    assert!(client.call(PLAIN).number() > 2001);
    client.call(DAILY).assert_error("NOSEED", "rebuilt");
    client.assert_ok("SERIAL.FORGET plain SEEDS");
    client.call(PLAIN).assert_error("NOSEED", "rebuilt");
    // Even a seed that does not raise the counter.
    client.assert_ok("SERIAL.SEED plain 0");
    client.call(PLAIN).number();
}

#[test]
fn doubt_expires_for_locks_ticks_and_later_periods() {
    let server = start_from_stale_snapshot();
    let mut client = server.client();
    server.clock().advance(Duration::from_secs(61));
    client.call("LOCK.ACQUIRE short 1s").number();
    claim_tick(&mut client, &generate_token()).assert_error("UNSURE", "rebuilt");
    server.clock().advance(Duration::from_secs(86_400));
    claim_tick(&mut client, &generate_token()).number();
    assert_eq!(client.call(DAILY), "daily202701030000001");
    client.call(PLAIN).assert_error("NOSEED", "SERIAL.SEED");
    client.call("STOCK.SET sale 10").assert_error("UNSURE", "rebuilt");
}

#[test]
fn resume_clears_doubt_and_each_key_skips_the_margin_once() {
    let mut server = start_from_stale_snapshot();
    let replica = Replica::start(default_config_builder(), &server);
    let mut client = server.client();
    client.call("SERIALOCK.RESUME MARGIN -1").assert_error("ERR", "MARGIN");
    client.assert_ok("SERIALOCK.RESUME MARGIN 5000");
    assert_eq!(client.get_info("serialock_doubt"), "none");
    assert_eq!(client.pipeline([PLAIN, PLAIN]), ["5033", "5034"]);
    assert_eq!(client.call("SERIAL.NEXT unknown 0 FORMAT {n}"), "5001");
    claim_tick(&mut client, &generate_token()).number();
    client.assert_ok("STOCK.RESERVE sale bob second");

    server.kill();
    replica.promote();
    let mut client = replica.client();
    assert!((5035..6000).contains(&client.call(PLAIN).number()));
    assert_eq!(client.call(DAILY), "daily202701020005033");
    replica.clock().advance(Duration::from_secs(86_400));
    assert_eq!(client.call("SERIAL.NEXT later 7"), "later202701030000001");
}

#[test]
fn replica_of_a_server_in_doubt_is_in_doubt_when_promoted() {
    let server = start_from_stale_snapshot();
    let replica = Replica::start(default_config_builder(), &server);
    replica.promote();
    assert_no_duplicate_grants(&replica);
    replica.client().call(PLAIN).assert_error("NOSEED", "rebuilt");
}

#[test]
fn ledger_from_a_backup_is_detected_with_newer_data() {
    let (mut server, backup) = (default_config_builder().start(), tempfile::tempdir().unwrap());
    create_sale(&server);
    server.shutdown();
    copy_files(server.dir(), backup.path(), "dump.rdb.ledger");
    server.restart();
    grant_all(&server);
    server.shutdown();
    copy_files(backup.path(), server.dir(), "");
    server.restart();
    server.client().call(PLAIN).assert_error("NOSEED", "copy");
}

#[test]
fn backup_of_a_running_server_is_detected_when_restored() {
    let (mut server, backup) = (default_config_builder().start(), tempfile::tempdir().unwrap());
    server.client().pipeline([PLAIN, "SAVE"]);
    copy_files(server.dir(), backup.path(), "dump.rdb");
    server.client().call(format!("{PLAIN} COUNT 1000"));
    server.shutdown();
    copy_files(backup.path(), server.dir(), "");
    server.restart();
    server.client().call(PLAIN).assert_error("NOSEED", "copy");
}

#[test]
fn old_margin_is_not_applied_again() {
    let server = start_from_stale_snapshot();
    let mut client = server.client();
    client.assert_ok("SERIALOCK.RESUME MARGIN 1000");
    server.clock().advance(Duration::from_secs(50 * 86_400));
    client.assert_ok("SERIALOCK.RESUME");
    assert_eq!(client.call("SERIAL.NEXT small 3"), "small20270221001");
    for number in 1..100 {
        assert_eq!(client.call("SERIAL.NEXT new 0 FORMAT {n}").number(), number);
    }
}

#[test]
fn unreadable_ledger_blocks_locks_for_one_minute() {
    let mut server = default_config_builder().start();
    create_sale(&server);
    grant_all(&server);
    server.kill();
    fs::write(server.dir().join("dump.rdb.ledger"), "not a ledger").unwrap();
    fs::remove_file(server.dir().join("dump.rdb.ledger-wal")).unwrap();
    server.restart();
    assert_no_duplicate_grants(&server);
    server.clock().advance(Duration::from_secs(3600));
    server.client().call("LOCK.ACQUIRE short 1m").number();
    claim_tick(&mut server.client(), &generate_token()).number();
    server.restart();
    assert_no_duplicate_grants(&server);
}
