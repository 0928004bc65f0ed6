//! `SERIAL.*` and `ID.NEXT` on one healthy server. Faults are in the `serial_uniqueness` suite.

mod ambiguous_seeds;
mod busy_keys;
mod counting;
mod dates;
mod definitions;
mod documents;
mod fiscal;
mod formats;
mod id_seeds;
mod ids;
mod info;
mod invalid_arguments;
mod limits;
mod near_full;
mod periods;
mod seeding_sql;
mod seeds;
mod suggestions;
mod zones;

use harness::{Client, Server};

/// A Saturday morning in UTC, and the same date from Honolulu to Sydney.
const NOW: &str = "2027-01-02T10:20:30Z";

fn start_server() -> (Server, Client) {
    start_server_at(NOW)
}

fn start_server_at(instant: &str) -> (Server, Client) {
    let server = Server::builder().clock_at(instant).start();
    let client = server.client();
    (server, client)
}

/// Asserts each line's reply, in order.
#[track_caller]
fn assert_replies(client: &mut Client, transcript: &[(&str, &str)]) {
    for (line, reply) in transcript {
        assert_eq!(client.call(line), *reply, "reply to `{line}`");
    }
}

/// Sets the clock before each call of one line, and asserts the reply.
#[track_caller]
fn assert_timeline(server: &Server, line: &str, timeline: &[(&str, &str)]) {
    let mut client = server.client();
    for (instant, reply) in timeline {
        server.clock().freeze_at(instant);
        assert_eq!(client.call(line), *reply, "reply to `{line}` at {instant}");
    }
}

/// Asserts the error, and that the data, the ledger and the key's counter are unchanged.
#[track_caller]
fn assert_rejected(server: &Server, line: &str, code: &str, substring: &str) {
    let key = line.split(' ').nth(1).expect("a key");
    let mut client = server.client();
    let mut counter =
        || (client.call_args(&["SERIAL.INFO", key]), client.get_info_int("serialock_ledger_keys"));
    let before = counter();
    server.assert_rejected(key, code, &[(line, substring)]);
    let after = counter();
    // Keys that were forgotten earlier may leave the ledger at any time.
    assert!(
        after.0 == before.0 && after.1 <= before.1,
        "{after:?} after `{line}`, from {before:?}"
    );
}

#[test]
fn common_use_cases() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT WT 7", "WT202701020000001"),
            ("SERIAL.NEXT service 7 FORMAT {yyyyMMdd}{n}", "202701020000001"),
            ("SERIAL.NEXT XJ 4 START 1000 RESET NEVER OVERFLOW GROW", "XJ202701021000"),
            ("SERIAL.NEXT pickup:6 6 FORMAT {n} OVERFLOW WRAP", "000001"),
            ("SERIAL.NEXT pickup:7 3 FORMAT A{n} RESET DAY DAYSTART 04:00", "A001"),
            ("SERIAL.NEXT po 5 FORMAT PO-{yyyy}-{n}", "PO-2027-00001"),
            ("SERIAL.NEXT WT 7", "WT202701020000002"),
            ("SERIAL.SEED WT 500", "OK"),
            ("SERIAL.NEXT WT 7", "WT202701020000501"),
        ],
    );
    assert_eq!(client.call("DBSIZE"), 6, "the prefix is the only key");
}

#[test]
fn keywords_are_accepted_in_any_case_and_order() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            (
                "serial.next k 3 format {yy}-{n} reset year tz utc daystart 00:00 start 5 overflow grow",
                "27-005",
            ),
            (
                "Serial.Next k 3 Overflow Grow Start 5 DayStart 00:00 Tz Utc Reset Year Seeded Format {yy}-{n}",
                "27-006",
            ),
            ("serial.seed k 27-010 margin 2 tz utc format {yy}-{n}", "OK"),
            ("SERIAL.NEXT k 3 FORMAT {yy}-{n}", "27-013"),
        ],
    );
}

#[test]
fn keys_and_databases_have_independent_counters() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT a 3", "a20270102001"),
            ("SERIAL.NEXT A 3", "A20270102001"),
            ("SELECT 1", "OK"),
            ("SERIAL.NEXT a 3", "a20270102001"),
            ("SELECT 0", "OK"),
            ("SERIAL.NEXT a 3", "a20270102002"),
        ],
    );
}
