//! Files that a release wrote must load intact in every later release.
//!
//! Each directory was written by Redis 7.0, whose files every supported server reads. Never change
//! one. For a new format, add to `VERSIONS` and run `cargo test --test stored -- --ignored`.

mod definitions;
mod documents;
mod dumps;
mod redo_log;
mod sales;
mod sales_and_jobs;
mod shutdown_checkpoint;

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Builder, Client, Server};

const VERSIONS: [&str; 2] = ["v1", "v2"];
const START: &str = "2027-01-02T10:00:00Z";
const TOKEN: &str = "5f0c9d1e-8a47-4c1b";
const OTHER_TOKEN: &str = "b2e67a90-13dd-4f52";

fn builder() -> Builder {
    Server::builder().config("serialock.timezone UTC").clock_at(START)
}

fn fixture_path(version: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(version).join(name)
}

fn copy_files(from: &Path, to: &Path, prefix: &str) {
    fs::create_dir_all(to).unwrap();
    for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
        if name.to_str().unwrap().starts_with(prefix) {
            fs::copy(from.join(&name), to.join(&name)).unwrap();
        }
    }
}

fn start_from_files(builder: Builder, files: &Path, directory: &str) -> Server {
    let mut server = builder.prepare();
    copy_files(files, &server.dir().join(directory), "");
    server.restart();
    server
}

/// Starts one server from the fixture `name` of each version.
fn start_each_version(builder: Builder, name: &str, directory: &str) -> [Server; 2] {
    VERSIONS.map(|version| {
        let server = start_from_files(
            builder.clone().clock_at(START),
            &fixture_path(version, name),
            directory,
        );
        // Data without its ledger is in doubt, and so is a copy of a ledger that is marked as open.
        let doubt = match (version, name) {
            (_, "rdb" | "aof") => "rebuilt",
            ("v1", _) => "none",
            (_, "ledger-after-crash") => "copied",
            _ => "lost_data",
        };
        assert_eq!(server.client().get_info("serialock_doubt"), doubt, "{version} {name}");
        if ["rebuilt", "copied"].contains(&doubt) {
            server.client().assert_ok("SERIALOCK.RESUME");
        }
        server
    })
}

fn run_commands(client: &mut Client, lines: &str) {
    for line in lines.lines().map(str::trim) {
        assert_eq!(client.call(line).code(), None, "{line}");
    }
}

#[test]
#[ignore = "writes the fixtures of a new format"]
fn write_fixtures() {
    let fixture_path = |name| fixture_path(VERSIONS[VERSIONS.len() - 1], name);
    assert!(!fixture_path("").exists(), "the last version is written already");
    let mut server = builder().config("appendonly yes").config("aof-use-rdb-preamble no").start();
    let mut client = server.client();
    let before_rewrite = format!(
        "SERIAL.NEXT WT 7
         SERIAL.NEXT 订单 5 FORMAT {{n}}
         SERIAL.SEED dated dated202701020500
         SERIAL.SEED plain 700
         SERIAL.NEXT deleted 7
         DEL deleted
         JOB.CLAIM job {TOKEN} EVERY 1h LEASE 5m
         STOCK.SET sale 10 LIMIT 3 HOLD 15m UNTIL 2027-02-01T00:00:00Z
         STOCK.RESERVE sale ann sold QTY 2
         STOCK.RESERVE sale bob refunded
         STOCK.CANCEL sale cancelled
         CACHE.GET page {TOKEN}
         CACHE.FILL page {TOKEN} 10m hello JITTER 0"
    );
    run_commands(&mut client, &before_rewrite);
    client.call("BGREWRITEAOF");
    server.wait_for_aof_rewrite();
    let after_rewrite = format!(
        "ID.NEXT id
         SERIAL.NEXT forgotten 7
         SERIAL.FORGET forgotten
         LOCK.ACQUIRE lock 30s TOKEN {TOKEN}
         JOB.DONE job {TOKEN}
         STOCK.CONFIRM sale sold
         STOCK.CONFIRM sale refunded
         STOCK.CANCEL sale refunded REFUND
         STOCK.RESERVE sale bob held STREAM events
         CACHE.GET loading {TOKEN}
         SERIAL.NEXT last 7
         SAVE"
    );
    run_commands(&mut client, &after_rewrite);
    fs::create_dir_all(fixture_path("rdb")).unwrap();
    fs::copy(server.dir().join("dump.rdb"), fixture_path("rdb/dump.rdb")).unwrap();
    copy_files(&server.dir().join("appendonlydir"), &fixture_path("aof"), "");
    copy_files(server.dir(), &fixture_path("ledger-after-crash"), "dump.rdb.ledger");
    server.shutdown();
    copy_files(server.dir(), &fixture_path("ledger-after-shutdown"), "dump.rdb.ledger");
}

/// `next` is the next number of a key that had issued one number.
fn assert_serials_continue(client: &mut Client, next: u64) {
    assert_eq!(client.call("SERIAL.NEXT WT 7"), format!("WT20270102{next:07}"));
    assert_eq!(client.call("SERIAL.NEXT 订单 5 FORMAT {n}"), format!("{next:05}"));
    assert_eq!(client.call("ID.NEXT id").number() & 0xffff_ffff, next as i64);
    assert_eq!(client.call("SERIAL.NEXT dated 4"), "dated202701020501");
    assert_eq!(client.call("SERIAL.NEXT plain 4"), "plain202701020701");
    assert_eq!(client.call("SERIAL.NEXT forgotten 7"), "forgotten202701020000001");
}

fn assert_deleted_key_continues(client: &mut Client) {
    assert_eq!(client.call("SERIAL.NEXT deleted 7"), "deleted202701020000033");
}

fn assert_other_types_are_intact(client: &mut Client) {
    assert_eq!(client.call("LOCK.INFO lock").field("token"), TOKEN);
    assert_eq!(client.call("PTTL lock").int(), 30_000);

    let job = client.call("JOB.INFO job");
    assert_eq!(
        [job.field("tick"), job.field("state"), job.field("token")],
        ["1798884000000", "done", TOKEN]
    );
    assert_eq!(job.field("lease_until").int(), 1_798_884_300_000);

    let sale = client.call("STOCK.INFO sale").map();
    let counts: Vec<_> = sale[..9].iter().map(|(_, count)| count.int()).collect();
    assert_eq!(counts, [10, 7, 1, 2, 4, 3, 900_000, 0, 1_801_440_000_000]);
    for state in ["held", "sold", "cancelled", "refunded"] {
        assert_eq!(client.call(format!("STOCK.GET sale {state}")).field("state"), state);
    }
    assert_eq!(client.call("STOCK.RESERVE sale ann more QTY 2 WHY"), "LIMIT");
    assert_eq!(client.call("XLEN events").int(), 1);

    assert_eq!(client.call(format!("CACHE.GET page {OTHER_TOKEN}")), "hello");
    assert_eq!(client.call("PTTL page").int(), 600_000);
    assert!(client.call(format!("CACHE.GET loading {OTHER_TOKEN}")).is_error("PENDING"));
}

#[test]
fn rdb_file_loads_intact() {
    for server in start_each_version(builder(), "rdb", "") {
        assert_serials_continue(&mut server.client(), 33);
        assert_deleted_key_continues(&mut server.client());
        assert_other_types_are_intact(&mut server.client());
    }
}

#[test]
fn aof_loads_intact() {
    for server in start_each_version(builder().config("appendonly yes"), "aof", "appendonlydir") {
        assert_serials_continue(&mut server.client(), 33);
        assert_other_types_are_intact(&mut server.client());
    }
}

#[test]
fn ledger_loads_intact() {
    for (name, next) in [("ledger-after-crash", 33), ("ledger-after-shutdown", 2)] {
        let servers = start_each_version(builder(), name, "");
        for server in &servers {
            assert_serials_continue(&mut server.client(), next);
            assert_deleted_key_continues(&mut server.client());
        }
        // From version 2, the ledger also has records for the other command groups.
        servers[1].client().call(format!("JOB.CLAIM job {OTHER_TOKEN} EVERY 1h")).assert_nil();
    }
}
