//! `FOR`, `KEEP` and `SERIAL.SCAN`.

use std::time::Duration;

use harness::Client;

use crate::{assert_rejected, assert_replies, start_server};

const DAY: Duration = Duration::from_secs(86_400);
const NUMBER_ONLY: &str = "SERIAL.NEXT k 0 FORMAT {n}";

/// Each name with its serial, as `name=serial`.
fn scan_assignments(client: &mut Client, count: u32) -> Vec<String> {
    let (mut cursor, mut listed) = ("0".to_owned(), Vec::new());
    loop {
        let reply = client.call(format!("SERIAL.SCAN k {cursor} COUNT {count}"));
        let show = |entry: &harness::Reply| {
            format!("{}={}", entry.field("name").text(), entry.field("serial").text())
        };
        listed.extend(reply.array()[1].array().iter().map(show));
        cursor = reply.array()[0].text();
        if cursor == "0" {
            return listed;
        }
    }
}

#[test]
fn name_has_one_serial_until_its_keep_expires() {
    let (server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT k 3 FOR order:81", "k20270102001"),
            ("SERIAL.NEXT k 3 for 订单 keep 30d", "k20270102002"),
            ("SERIAL.NEXT k 3 FOR late DATE 2026-12-31", "k20261231001"),
            ("SERIAL.NEXT k 3 FOR order:81", "k20270102001"),
            ("SERIAL.NEXT other 3 FOR 订单", "other20270102001"),
            ("FLUSHALL", "OK"),
        ],
    );
    server.clock().advance(7 * DAY - Duration::from_millis(1));
    assert_eq!(client.call("SERIAL.NEXT k 3 FOR order:81"), "k20270102001");
    assert_eq!(client.call("SERIAL.NEXT k 3 FOR late"), "k20261231001");
    server.clock().step_ms(1);
    assert_eq!(client.call("SERIAL.NEXT k 3 FOR order:81"), "k20270109001");
    assert_eq!(scan_assignments(&mut client, 1), ["订单=k20270102002", "order:81=k20270109001"]);
}

#[test]
fn many_clients_share_the_numbers_1_to_n() {
    let (server, mut client) = start_server();
    let replies = server.run_concurrent_clients(10, |_, client| {
        Vec::from_iter((0..100).map(|name| {
            format!("{name}={}", client.call(format!("{NUMBER_ONLY} FOR {name}")).text())
        }))
    });
    assert!(replies.iter().all(|serials| *serials == replies[0]));
    assert_eq!(replies[0], Vec::from_iter((0..100).map(|name| format!("{name}={}", name + 1))));
    for count in [1, 7, 16, 100, 100_000] {
        assert_eq!(scan_assignments(&mut client, count), replies[0]);
    }
}

#[test]
fn scan_finds_the_number_whose_document_was_never_saved() {
    let (_server, mut client) = start_server();
    let mut saved = Vec::new();
    for name in ["a", "b", "c"] {
        let serial = client.call(format!("{NUMBER_ONLY} FOR {name}")).text();
        saved.extend((name != "b").then(|| format!("{name}={serial}")));
    }
    let mut missing = scan_assignments(&mut client, 2);
    missing.retain(|entry| !saved.contains(entry));
    assert_eq!(missing, ["b=2"]);
}

#[test]
fn calls_with_and_without_a_name_share_one_counter() {
    let (_server, mut client) = start_server();
    for number in 1..=200 {
        let name = if number % 3 == 0 || (50..120).contains(&number) {
            format!("FOR {number}")
        } else {
            String::new()
        };
        assert_eq!(client.call(format!("{NUMBER_ONLY} {name}")).number(), number);
    }
    client.assert_ok("SERIAL.SEED k 500");
    assert_eq!(client.call(format!("{NUMBER_ONLY} FOR next")), "501");
    assert_eq!(client.eval(format!("{NUMBER_ONLY} FOR scripted")), "502");
    assert_eq!(client.multi([format!("{NUMBER_ONLY} FOR scripted")]).texts(), ["502"]);
}

#[test]
fn rejected_call_takes_no_number() {
    let (server, mut client) = start_server();
    let long = format!("FOR {}", "x".repeat(513));
    for (options, substring) in [
        ("FOR ''", "FOR is empty"),
        (&long, "513 bytes"),
        ("FOR a COUNT 2", "COUNT"),
        ("KEEP 1d", "needs FOR"),
        ("FOR a KEEP 0", "KEEP"),
        ("FOR a KEEP 7", "KEEP"),
    ] {
        assert_rejected(&server, &format!("SERIAL.NEXT k 1 {options}"), "ERR", substring);
    }
    assert_rejected(&server, "SERIAL.NEXT k 1 SEEDED FOR a", "NOSEED", "no record");
    assert_eq!(client.call("SERIAL.NEXT k 1 START 9 FOR a"), "k202701029");
    assert_rejected(&server, "SERIAL.NEXT k 1 START 9 FOR b", "FULL", "width");
    assert_eq!(client.call("SERIAL.NEXT k 1 START 9 FOR a"), "k202701029");
    client.assert_ok("SET text x");
    client.call("SERIAL.NEXT text 1 FOR a").assert_error("WRONGTYPE", "");
    client.call("SERIAL.SCAN text 0").assert_error("WRONGTYPE", "");
}

#[test]
fn forgetting_the_key_forgets_its_names_and_withdrawing_seeds_does_not() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            (&format!("{NUMBER_ONLY} FOR a"), "1"),
            (&format!("{NUMBER_ONLY} FOR b"), "2"),
            ("SERIAL.SEED k 90", "OK"),
            ("SERIAL.FORGET k SEEDS", "OK"),
            (&format!("{NUMBER_ONLY} FOR b"), "2"),
            (&format!("{NUMBER_ONLY} FOR c"), "3"),
            ("SERIAL.FORGET k", "OK"),
            (&format!("{NUMBER_ONLY} FOR b"), "1"),
        ],
    );
    assert_eq!(scan_assignments(&mut client, 10), ["b=1"]);
    client.wait_for_info("serialock_serial_kept_names", 1);
}

#[test]
fn assignments_leave_memory_and_disk_when_their_keep_expires() {
    let (mut server, mut client) = start_server();
    client.call(format!("{NUMBER_ONLY} FOR lasting KEEP 30d"));
    let rows = client.get_info_int("serialock_ledger_keys");
    server.run_concurrent_clients(20, |index, client| {
        client.pipeline((0..50).map(|name| format!("{NUMBER_ONLY} FOR {index}:{name} KEEP 1h")))
    });
    assert_eq!(client.get_info_int("serialock_serial_kept_names"), 1001);
    server.clock().advance(Duration::from_secs(3600));
    client.wait_for_info("serialock_serial_kept_names", 1);
    server.shutdown();
    // If they were still on disk, they would now be unexpired again.
    server.clock().step_ms(-3_600_000);
    server.restart();
    let mut client = server.client();
    assert!(client.get_info_int("serialock_ledger_keys") <= rows);
    assert_eq!(scan_assignments(&mut client, 100), ["lasting=1"]);
    assert_eq!(client.call(format!("{NUMBER_ONLY} FOR 0:0")), "1002");
}
