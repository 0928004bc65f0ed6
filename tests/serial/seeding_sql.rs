//! The manual's queries, run on serials that a server has issued.

use harness::Server;
use rusqlite::{Connection, OptionalExtension, named_params};

use crate::start_server;

const MANUAL: &str = include_str!("../../docs/serials.md");

fn get_manual_query(index: usize) -> &'static str {
    MANUAL.split("```sql\n").nth(index + 1).unwrap().split("```").next().unwrap()
}

/// How many serials each day issues. Earlier days have higher numbers, and the width of 1 grows.
const HISTORY: [(&str, u32); 4] = [
    ("2026-12-31T23:00:00Z", 990),
    ("2027-01-31T23:00:00Z", 95),
    ("2027-02-01T12:00:00Z", 40),
    ("2027-02-02T01:00:00Z", 12),
];

/// Stores the first `days` of the history, and forgets the key. Also returns the serial that would
/// have come next.
fn issue_and_lose(server: &Server, next: &str, days: usize) -> (Connection, String) {
    let (mut client, db) = (server.client(), Connection::open_in_memory().unwrap());
    db.execute_batch("CREATE TABLE documents (serial TEXT)").unwrap();
    client.assert_ok("SERIAL.FORGET WT");
    for (instant, count) in &HISTORY[..days] {
        server.clock().freeze_at(instant);
        for serial in client.call(format!("{next} COUNT {count}")).texts() {
            db.execute("INSERT INTO documents VALUES (?1)", [serial]).unwrap();
        }
    }
    server.clock().freeze_at("2027-02-02T10:00:00Z");
    let expected = client.call(next).text();
    client.assert_ok("SERIAL.FORGET WT");
    (db, expected)
}

#[test]
fn query_for_every_format_finds_the_number_to_continue_from() {
    let (server, mut client) = start_server();
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `FORMAT"));
    let mut cases: Vec<Vec<_>> = rows
        .map(|row| row.split('|').skip(1).map(|cell| cell.trim_matches([' ', '`'])).collect())
        .collect();
    assert!(cases.len() >= 5);
    cases.extend([
        vec!["FORMAT {n}", "0", "0", "%"],
        vec!["FORMAT {n}{yyMMdd}", "0", "6", "%270202"],
        vec!["FORMAT 工单{yyyy}年{n}号", "7", "1", "工单2027年%号"],
        vec!["FORMAT {HHmm}-{n}-{yyMMdd}", "5", "7", "%-270202"],
    ]);
    for case in cases {
        let [before, after] = [1, 2].map(|cell| case[cell].parse::<i64>().unwrap());
        let next = format!("SERIAL.NEXT WT 1 OVERFLOW GROW {}", case[0]);
        for days in [0, 2, 4] {
            let (db, expected) = issue_and_lose(&server, &next, days);
            let parameters =
                named_params! { ":before": before, ":after": after, ":period": case[3] };
            let number: i64 =
                db.query_row(get_manual_query(0), parameters, |row| row.get(0)).unwrap();
            client.assert_ok(format!("SERIAL.SEED WT {number} FORMAT {{n}}"));
            assert_eq!(client.call(format!("{next} SEEDED")), expected, "{case:?}, {days} days");
        }
    }
}

#[test]
fn query_for_the_default_format_finds_the_latest_serial() {
    let (server, mut client) = start_server();
    let next = "SERIAL.NEXT WT 1 OVERFLOW GROW";
    for days in 0..=HISTORY.len() {
        let (db, expected) = issue_and_lose(&server, next, days);
        let latest =
            db.query_row(get_manual_query(1), named_params! { ":before": 10 }, |row| row.get(0));
        let seed: String = latest.optional().unwrap().unwrap_or("0".into());
        client.assert_ok(format!("SERIAL.SEED WT {seed}"));
        assert_eq!(client.call(format!("{next} SEEDED")), expected, "{days} days");
    }
}
