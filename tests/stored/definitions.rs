//! Format 3 of a counter's record: its definition. Also the kind of a daily key.

use std::fs;

use harness::Server;

use crate::{builder, copy_files, fixture_path, run_commands, start_from_files};

const DIRECTORY: &str = "serials-v3";
const DEFINE: &str = "SERIAL.DEFINE si 2 FORMAT 单{FY}-{n}{mod97} RESET YEAR TZ Asia/Shanghai DAYSTART 04:00 START 90 OVERFLOW ERROR YEARSTART 04-01 KEEP 1d SEEDED GAPLESS";

#[test]
#[ignore = "writes the fixtures of a new format"]
fn write_fixtures() {
    assert!(!fixture_path(DIRECTORY, "").exists(), "{DIRECTORY} is written already");
    let mut server = builder().start();
    let lines = format!(
        "SERIAL.DEFINE si 2 FORMAT {{FY}}-{{n}} YEARSTART 04-01
         SERIAL.SEED si 0
         SERIAL.NEXT si FOR old
         {DEFINE} REPLACE
         SERIAL.NEXT si FOR 订单
         ID.NEXT ids"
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

fn assert_definition_is_intact(server: &Server) {
    let mut client = server.client();

    assert_eq!(client.call("SERIAL.NEXT si FOR old"), "2026-01");
    assert_eq!(client.call("SERIAL.NEXT si FOR new"), "单2026-9121");
    client.assert_ok(DEFINE);
    let overlapping = "SERIAL.DEFINE si 1 FORMAT {FY}-0{n} YEARSTART 04-01 REPLACE";
    client.call(overlapping).assert_error("ERR", "could repeat");
}

#[test]
fn ledger_loads_intact() {
    let server = start_from_files(builder(), &fixture_path(DIRECTORY, "ledger"), "");
    assert_definition_is_intact(&server);
    server.client().call("SERIAL.NEXT ids 7").assert_error("WRONGTYPE", "issues IDs");
}

#[test]
fn dump_restores_intact() {
    let (server, payload) = (builder().start(), fs::read(fixture_path(DIRECTORY, "dump")).unwrap());
    assert_eq!(server.client().call_args(&[&b"RESTORE"[..], b"si", b"0", &payload]), "OK");
    assert_definition_is_intact(&server);
}
