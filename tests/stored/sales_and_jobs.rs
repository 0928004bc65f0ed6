//! Format 3 of a sale and format 2 of a job: recovery, extended holds, delays and manual runs.

use std::fs;

use harness::Server;

use crate::{OTHER_TOKEN, TOKEN, builder, fixture_path, run_commands, start_from_files};

const DIRECTORY: &str = "sale-v3-job-v2";
const KEYS: [&str; 3] = ["sale", "delayed", "manual"];

/// Returns the commands in `aof` that apply a change to a value.
fn filter_value_changes(mut aof: &[u8]) -> Vec<u8> {
    let read_length = |input: &mut &[u8]| {
        let end = input.iter().position(|byte| *byte == b'\r').unwrap();
        let length: usize = str::from_utf8(&input[1..end]).unwrap().parse().unwrap();
        *input = &input[end + 2..];
        length
    };
    let mut changes = Vec::new();
    while !aof.is_empty() {
        let start = aof;
        let arguments = Vec::from_iter((0..read_length(&mut aof)).map(|_| {
            let length = read_length(&mut aof);
            &aof.split_off(..length + 2).unwrap()[..length]
        }));
        if arguments[0].ends_with(b"._apply") {
            changes.extend(&start[..start.len() - aof.len()]);
        }
    }
    changes
}

#[test]
#[ignore = "writes the fixtures of a new format"]
fn write_fixtures() {
    assert!(!fixture_path(DIRECTORY, "").exists(), "{DIRECTORY} is written already");
    let mut server = builder().config("appendonly yes").start();
    let lines = format!(
        "JOB.CLAIM delayed {TOKEN} DELAY 10m LEASE 1m
         JOB.CLAIM manual {TOKEN} EVERY 1h LEASE 1m
         JOB.FAIL manual {TOKEN}
         JOB.CLAIM manual {TOKEN} MANUAL LEASE 1ms
         STOCK.SET sale 9 LIMIT 0 HOLD 1m
         STOCK.RESERVE sale ann paid"
    );
    run_commands(&mut server.client(), &lines);
    server.shutdown();
    // Only the jobs: the other records have their own fixtures.
    let path = server.dir().join("dump.rdb.ledger");
    let ledger = rusqlite::Connection::open(&path).unwrap();
    ledger.execute("DELETE FROM records WHERE namespace != 11", []).unwrap();
    drop(ledger);
    fs::create_dir_all(fixture_path(DIRECTORY, "ledger")).unwrap();
    fs::copy(&path, fixture_path(DIRECTORY, "ledger/dump.rdb.ledger")).unwrap();

    fs::remove_file(path).unwrap();
    server.restart();
    let mut client = server.client();
    let doubt = client.call("STOCK.INFO sale").field("doubt").int();
    let lines = format!(
        "STOCK.SEED sale ann paid
         STOCK.SEED sale bob extended QTY 2 HELD
         STOCK.SEED sale cat excess QTY 4 HELD
         STOCK.RESUME sale {doubt} 4 MARGIN 1
         STOCK.EXTEND sale extended 1h"
    );
    run_commands(&mut client, &lines);
    for key in KEYS {
        fs::write(fixture_path(DIRECTORY, key), client.call(format!("DUMP {key}")).bytes())
            .unwrap();
    }
    let aof = fs::read(server.dir().join("appendonlydir/appendonly.aof.1.incr.aof")).unwrap();
    fs::create_dir_all(fixture_path(DIRECTORY, "aof")).unwrap();
    fs::write(fixture_path(DIRECTORY, "aof/appendonly.aof"), filter_value_changes(&aof)).unwrap();
}

fn assert_sale_is_intact(server: &Server) {
    let mut client = server.client();
    let info = client.call("STOCK.INFO sale");
    assert_eq!(["total", "held", "sold"].map(|name| info.field(name).int()), [7, 6, 1]);
    assert_eq!(client.call("STOCK.GET sale extended").field("deadline"), 1_798_887_600_000);
    assert_eq!(client.call("STOCK.CONFIRM sale excess WHY"), "EXPIRED");
    client.assert_ok("STOCK.CANCEL sale extended");
    assert_eq!(client.call("STOCK.INFO sale").field("available"), 2);
}

fn assert_jobs_are_intact(server: &Server) {
    let mut client = server.client();
    server.clock().step_ms(120_000);
    client.call(format!("JOB.CLAIM delayed {OTHER_TOKEN} DELAY 10m LEASE 1m")).assert_nil();
    assert_eq!(client.call("JOB.INFO delayed").field("next_tick"), 1_798_884_660_000);
    client.call(format!("JOB.CLAIM manual {OTHER_TOKEN} EVERY 1h ATTEMPTS 2")).number();
    assert_eq!(client.call("JOB.INFO manual").field("attempt"), 2);
}

#[test]
fn aof_loads_intact() {
    let server =
        start_from_files(builder().config("appendonly yes"), &fixture_path(DIRECTORY, "aof"), "");
    assert_sale_is_intact(&server);
    assert_jobs_are_intact(&server);
}

#[test]
fn dumps_restore_intact() {
    let server = builder().start();
    for key in KEYS {
        let payload = fs::read(fixture_path(DIRECTORY, key)).unwrap();
        assert_eq!(server.client().call_args(&[b"RESTORE", key.as_bytes(), b"0", &payload]), "OK");
    }
    assert_sale_is_intact(&server);
    assert_jobs_are_intact(&server);
}

#[test]
fn ledger_loads_intact() {
    assert_jobs_are_intact(&start_from_files(builder(), &fixture_path(DIRECTORY, "ledger"), ""));
}
