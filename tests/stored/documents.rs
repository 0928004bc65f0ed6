//! Format 2 of a counter's record: fiscal years, dated periods and `FOR` assignments.

use std::fs;

use harness::Server;

use crate::{builder, copy_files, fixture_path, run_commands, start_from_files};

const DIRECTORY: &str = "serials-v2";
const FISCAL: &str = "SERIAL.NEXT si 4 FORMAT {FY}-{n} YEARSTART 04-01";

#[test]
#[ignore = "writes the fixtures of a new format"]
fn write_fixtures() {
    assert!(!fixture_path(DIRECTORY, "").exists(), "{DIRECTORY} is written already");
    let mut server = builder().start();
    let lines = format!(
        "{FISCAL} FOR 订单
         {FISCAL} FOR late DATE 2026-03-31
         SERIAL.SEED si 70 DATE 2027-04-01"
    );
    run_commands(&mut server.client(), &lines);
    let payload = server.client().call("DUMP si");
    server.shutdown();
    // Only the counters and the assignments: the other records have their own fixtures.
    let ledger = rusqlite::Connection::open(server.dir().join("dump.rdb.ledger")).unwrap();
    ledger.execute("DELETE FROM records WHERE namespace NOT IN (1, 35)", []).unwrap();
    drop(ledger);
    copy_files(server.dir(), &fixture_path(DIRECTORY, "ledger"), "dump.rdb.ledger");
    fs::write(fixture_path(DIRECTORY, "dump"), payload.bytes()).unwrap();
}

fn assert_serials_are_intact(server: &Server) {
    for (options, serial) in [
        ("FOR 订单", "2026-0001"),
        ("FOR late", "2025-0001"),
        ("FOR new", "2026-0002"),
        ("DATE 2026-03-31", "2025-0002"),
        ("DATE 2027-04-01", "2027-0071"),
    ] {
        assert_eq!(server.client().call(format!("{FISCAL} {options}")), serial);
    }
}

#[test]
fn ledger_loads_intact() {
    assert_serials_are_intact(&start_from_files(builder(), &fixture_path(DIRECTORY, "ledger"), ""));
}

#[test]
fn dump_restores_intact() {
    let (server, payload) = (builder().start(), fs::read(fixture_path(DIRECTORY, "dump")).unwrap());
    assert_eq!(server.client().call_args(&[&b"RESTORE"[..], b"si", b"0", &payload]), "OK");
    assert_serials_are_intact(&server);
}
