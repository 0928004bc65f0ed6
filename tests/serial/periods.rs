//! Midnight, month and year boundaries, business days, TTLs and clock rollback.

use std::collections::BTreeMap;

use harness::{Client, unix_ms};

use crate::{assert_rejected, assert_timeline, start_server, start_server_at};

const HOUR_MS: i64 = 3_600_000;

/// Asserts that `key` expires 25 hours after `period_end`.
#[track_caller]
pub fn assert_expires_after_period(client: &mut Client, key: &str, period_end: &str) {
    assert_eq!(
        client.call_args(&["PEXPIRETIME", key]),
        unix_ms(period_end) + 25 * HOUR_MS,
        "{key}"
    );
}

#[test]
fn day_restarts_exactly_at_midnight() {
    let (server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 3",
        &[
            ("2027-01-02T23:59:59Z", "k20270102001"),
            ("2027-01-02T23:59:59.999Z", "k20270102002"),
            ("2027-01-03T00:00:00Z", "k20270103001"),
            ("2027-01-03T00:00:01Z", "k20270103002"),
            ("2028-02-29T12:00:00Z", "k20280229001"),
            ("2028-03-01T00:00:00Z", "k20280301001"),
        ],
    );
}

#[test]
fn month_restarts_on_the_first() {
    let (server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 3 RESET MONTH",
        &[
            ("2027-01-02T11:00:00Z", "k20270102001"),
            ("2027-01-31T23:59:59.999Z", "k20270131002"),
            ("2027-02-01T00:00:00Z", "k20270201001"),
            ("2027-02-28T23:59:59.999Z", "k20270228002"),
            ("2027-03-01T00:00:00Z", "k20270301001"),
            ("2028-03-01T00:00:00Z", "k20280301001"),
        ],
    );
}

#[test]
fn year_restarts_on_new_years_day() {
    let (server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT po 5 FORMAT PO-{yyyy}-{n}",
        &[
            ("2027-01-02T11:00:00Z", "PO-2027-00001"),
            ("2027-12-31T23:59:59.999Z", "PO-2027-00002"),
            ("2028-01-01T00:00:00Z", "PO-2028-00001"),
        ],
    );
}

#[test]
fn reset_never_shows_the_date_and_keeps_counting() {
    let (server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT XJ 4 START 1000 RESET NEVER",
        &[
            ("2027-01-02T23:59:59Z", "XJ202701021000"),
            ("2027-01-03T00:00:00Z", "XJ202701031001"),
            ("2035-06-01T00:00:00Z", "XJ203506011002"),
        ],
    );
}

#[test]
fn business_day_ends_at_daystart() {
    let (server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 3 DAYSTART 04:00",
        &[
            ("2027-01-02T23:50:00Z", "k20270102001"),
            ("2027-01-03T02:30:00Z", "k20270102002"),
            ("2027-01-03T03:59:59.999Z", "k20270102003"),
            ("2027-01-03T04:00:00Z", "k20270103001"),
        ],
    );
    assert_timeline(
        &server,
        "SERIAL.NEXT pickup 3 FORMAT A{n} RESET DAY DAYSTART 04:00",
        &[
            ("2027-01-03T23:50:00Z", "A001"),
            ("2027-01-04T02:30:00Z", "A002"),
            ("2027-01-04T04:00:00Z", "A001"),
        ],
    );
}

#[test]
fn daystart_moves_the_end_of_a_year_but_not_the_time_shown() {
    let (server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 2 FORMAT {yyyyMMdd-HHmm}-{n} RESET YEAR DAYSTART 05:30",
        &[
            ("2027-12-31T12:00:00Z", "20271231-1200-01"),
            ("2028-01-01T05:29:00Z", "20271231-0529-02"),
            ("2028-01-01T05:30:00Z", "20280101-0530-01"),
        ],
    );
}

#[test]
fn key_expires_25_hours_after_its_period() {
    let (_server, mut client) = start_server();
    for (key, options, end) in [
        ("day", "", "2027-01-03T00:00:00Z"),
        ("month", "RESET MONTH", "2027-02-01T00:00:00Z"),
        ("year", "RESET YEAR", "2028-01-01T00:00:00Z"),
        ("east", "TZ Asia/Shanghai", "2027-01-03T00:00:00+08:00"),
        ("west", "TZ -10:00", "2027-01-03T00:00:00-10:00"),
        ("late", "DAYSTART 04:00", "2027-01-03T04:00:00Z"),
    ] {
        client.call(format!("SERIAL.NEXT {key} 3 {options}")).text();
        assert_expires_after_period(&mut client, key, end);
    }
    client.call("SERIAL.NEXT never 3 RESET NEVER").text();
    assert_eq!(client.call("TTL never"), -1);
}

#[test]
fn ttl_follows_the_latest_period() {
    let (server, mut client) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 3",
        &[
            ("2027-01-02T12:00:00Z", "k20270102001"),
            ("2027-01-03T12:00:00Z", "k20270103001"),
            ("2027-01-02T13:00:00Z", "k20270102002"),
        ],
    );
    assert_expires_after_period(&mut client, "k", "2027-01-04T00:00:00Z");
    server.clock().freeze_at("2027-01-05T01:00:00.001Z");
    assert_eq!(client.call("EXISTS k"), 0);
    assert_eq!(client.call("SERIAL.NEXT k 3"), "k20270105001");
}

#[test]
fn reset_other_than_the_keys_is_rejected_even_once_the_key_is_deleted() {
    let (server, mut client) = start_server();
    client.call("SERIAL.NEXT k 3").text();
    for _ in ["present", "deleted"] {
        for options in
            ["RESET NEVER", "RESET MONTH", "RESET YEAR", "FORMAT {n}", "FORMAT {yyyy}{n}"]
        {
            assert_rejected(&server, &format!("SERIAL.NEXT k 3 {options}"), "ERR", "RESET");
        }
        client.call("DEL k");
    }
    client.assert_ok("SERIAL.FORGET k");
    assert_eq!(client.call("SERIAL.NEXT k 3 FORMAT {n}"), "001");
}

#[test]
fn clock_rollback_over_midnight_returns_to_yesterdays_counter() {
    let (mut server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 7",
        &[
            ("2027-01-02T23:59:40Z", "k202701020000001"),
            ("2027-01-03T00:00:05Z", "k202701030000001"),
            ("2027-01-02T23:59:50Z", "k202701020000002"),
        ],
    );
    server.restart();
    let mut client = server.client();
    let yesterday = client.call("SERIAL.NEXT k 7").text();
    assert!(yesterday.starts_with("k20270102") && *yesterday > *"k202701020000002", "{yesterday}");
    server.clock().freeze_at("2027-01-03T00:00:05Z");
    let today = client.call("SERIAL.NEXT k 7").text();
    assert!(today.starts_with("k20270103") && *today > *"k202701030000001", "{today}");
}

#[test]
fn period_older_than_the_four_kept_is_rejected_rather_than_restarted() {
    let (server, mut client) = start_server();
    for day in 2..=6 {
        server.clock().freeze_at(&format!("2027-01-0{day}T12:00:00Z"));
        assert_eq!(client.call("SERIAL.NEXT k 3"), format!("k2027010{day}001"));
    }
    server.clock().freeze_at("2027-01-03T12:00:00Z");
    let entry = client.call("SERIAL.NEXT k 3").text();
    assert!(entry.starts_with("k20270103") && *entry > *"k20270103001", "{entry}");
    for instant in ["2027-01-02T12:00:00Z", "2026-06-01T12:00:00Z"] {
        server.clock().freeze_at(instant);
        assert_rejected(&server, "SERIAL.NEXT k 3", "ERR", "clock");
    }
}

#[test]
fn concurrent_clients_across_local_midnight_never_mix_date_and_counter() {
    let (server, mut client) = start_server_at("2027-01-31T23:48:00Z");
    let next = "SERIAL.NEXT k 7 FORMAT {yyyyMMdd}-{n} TZ Asia/Jakarta";
    assert_eq!(client.call(next), "20270201-0000001");
    server.clock().freeze_at("2027-02-01T23:59:59.950+07:00");
    let serials = server.run_concurrent_clients(8, |index, client| {
        let mut serials = vec![client.call(next).text()];
        if index == 0 {
            server.clock().run_from("2027-02-01T23:59:59.950+07:00");
        }
        harness::wait_until("the day has changed", || {
            serials.extend((0..100).map(|_| client.call(next).text()));
            serials.last().unwrap().starts_with("20270202")
        });
        serials
    });
    let mut days = BTreeMap::from([("20270201", vec![1])]);
    for (day, number) in serials.iter().flatten().filter_map(|serial| serial.split_once('-')) {
        days.entry(day).or_default().push(number.parse::<usize>().unwrap());
    }
    assert_eq!(days.keys().copied().collect::<Vec<_>>(), ["20270201", "20270202"]);
    for (day, mut numbers) in days {
        numbers.sort();
        assert!(numbers.iter().copied().eq(1..=numbers.len()), "{day} has a gap or a duplicate");
    }
}
