//! Format 2 of the shutdown checkpoint. The ledgers in `v1` and `v2` have format 1.

use crate::{builder, copy_files, fixture_path, run_commands, start_from_files};

const DIRECTORY: &str = "checkpoint-v2";

#[test]
#[ignore = "writes the fixture of a new format"]
fn write_fixture() {
    assert!(!fixture_path(DIRECTORY, "").exists(), "{DIRECTORY} is written already");
    let mut server = builder().start();
    let lines = "SERIAL.NEXT WT 7
                 SERIAL.NEXT WT 7 TZ +14:00
                 SERIAL.NEXT forgotten 7 COUNT 5
                 SERIAL.FORGET forgotten
                 SERIAL.NEXT forgotten 7";
    run_commands(&mut server.client(), lines);
    server.shutdown();
    copy_files(server.dir(), &fixture_path(DIRECTORY, "ledger"), "dump.rdb.ledger");
}

#[test]
fn each_period_continues_without_a_gap() {
    let server = start_from_files(builder(), &fixture_path(DIRECTORY, "ledger"), "");
    let mut client = server.client();
    assert_eq!(client.call("SERIAL.NEXT WT 7"), "WT202701020000002");
    assert_eq!(client.call("SERIAL.NEXT WT 7 TZ +14:00"), "WT202701030000002");
    assert_eq!(client.call("SERIAL.NEXT forgotten 7"), "forgotten202701020000002");
}
