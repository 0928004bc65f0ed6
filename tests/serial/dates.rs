//! `DATE`.

use std::time::Duration;

use chrono::NaiveDate;

use crate::{assert_rejected, assert_replies, assert_timeline, start_server, start_server_at};

const DAY: Duration = Duration::from_secs(86_400);

#[test]
fn each_date_continues_from_its_own_counter() {
    let (server, mut client) = start_server_at("2026-12-31T10:00:00Z");
    assert_eq!(client.call("SERIAL.NEXT INV 4"), "INV202612310001");
    server.clock().advance(DAY);
    assert_eq!(client.call("SERIAL.NEXT INV 4"), "INV202701010001");
    server.clock().advance(DAY);
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT INV 4", "INV202701020001"),
            ("SERIAL.NEXT INV 4 DATE 2026-12-31", "INV202612310002"),
            ("SERIAL.NEXT INV 4 date 2027/1/2", "INV202701020002"),
            ("SERIAL.NEXT INV 4 DATE 20261230", "INV202612300001"),
            ("SERIAL.NEXT INV 4 DATE 2027-01-03", "INV202701030001"),
            ("SERIAL.NEXT INV 4", "INV202701020003"),
            ("SERIAL.NEXT INV 4 DATE 2026-12-31", "INV202612310003"),
        ],
    );
    let batch = client.call("SERIAL.NEXT INV 4 DATE 2026-12-30 COUNT 2");
    assert_eq!(batch.texts(), ["INV202612300002", "INV202612300003"]);
    assert_eq!(client.call("SERIAL.INFO INV").field("period"), "2027-01-02");
    server.clock().advance(DAY);
    assert_eq!(client.call("SERIAL.NEXT INV 4"), "INV202701030002");
}

#[test]
fn date_picks_the_period_of_any_reset() {
    let (_server, mut client) = start_server();
    let weekly = "SERIAL.NEXT w 1 FORMAT {yyyyMMdd}-{n} RESET WEEK";
    let fiscal = "SERIAL.NEXT f 1 FORMAT {FY}-{n} YEARSTART 03-01";
    assert_replies(
        &mut client,
        &[
            (weekly, "20270102-1"),
            (&format!("{weekly} DATE 2026-12-28"), "20261228-2"),
            (&format!("{weekly} DATE 2026-12-27"), "20261227-1"),
            (&format!("{fiscal} DATE 2026-02-28"), "2025-1"),
            (&format!("{fiscal} DATE 2027-02-28"), "2026-1"),
            (fiscal, "2026-2"),
        ],
    );
}

#[test]
fn date_is_a_business_day_in_the_calls_zone() {
    let (server, mut client) = start_server();
    let next = "SERIAL.NEXT k 1 TZ Pacific/Auckland DAYSTART 04:00";
    assert_timeline(&server, next, &[("2028-03-01T03:59:59+13:00", "k202802291")]);
    assert_eq!(client.call(format!("{next} DATE 2028-02-29")), "k202802292");
    assert_timeline(&server, next, &[("2028-03-01T04:00:00+13:00", "k202803011")]);
    assert_eq!(client.call(format!("{next} DATE 2028-02-29")), "k202802293");
}

#[test]
fn invalid_date_is_named_and_changes_nothing() {
    let (server, mut client) = start_server();
    client.call("SERIAL.NEXT k 4");
    for date in ["2027-02-29", "31-12-2026", "2026-13-01", "yesterday", "2025-11-27", "2028-02-07"]
    {
        let substring = format!("DATE '{date}'");
        assert_rejected(&server, &format!("SERIAL.NEXT k 4 DATE {date}"), "ERR", &substring);
        assert_rejected(&server, &format!("SERIAL.NEXT k 4 DATE {date} FOR a"), "ERR", &substring);
        assert_rejected(&server, &format!("SERIAL.SEED k 4 DATE {date}"), "ERR", &substring);
    }
    assert_rejected(&server, "SERIAL.SEED k k202612300007 DATE 2026-12-31", "ERR", "own date");
}

#[test]
fn every_day_in_range_survives_a_crash() {
    let (mut server, mut client) = start_server();
    let days = || NaiveDate::from_ymd_opt(2025, 11, 28).unwrap().iter_days().take(801);
    let lines = || days().map(|date| format!("SERIAL.NEXT k 0 FORMAT {{n}} RESET DAY DATE {date}"));
    let issue_all = |client: &mut harness::Client| {
        let lines = Vec::from_iter(lines());
        Vec::from_iter(lines.chunks(100).flat_map(|part| client.pipeline(part)))
    };
    assert!(issue_all(&mut client).iter().all(|serial| *serial == "1"));
    server.kill();
    server.restart();
    let mut again = issue_all(&mut server.client());
    // Only today has a reserved range, which the crash skips.
    assert!(again.remove(400).number() > 1 && again.iter().all(|serial| *serial == "2"));
}

#[test]
fn period_that_was_dropped_needs_a_seed() {
    let (server, mut client) = start_server();
    client.assert_ok("SERIAL.SEED k 5");
    for _ in 0..8 {
        client.call("SERIAL.NEXT k 4");
        server.clock().advance(DAY);
    }
    let on = |day| format!("SERIAL.NEXT k 4 DATE 2027-01-0{day}");
    assert_rejected(&server, &on(2), "NOSEED", "DATE 2027-01-02");
    assert_replies(
        &mut client,
        &[
            (&on(6), "k202701060002"),
            ("SERIAL.SEED k k202701020006", "OK"),
            (&on(2), "k202701020007"),
            ("SERIAL.SEED k 0 DATE 2027-01-01", "OK"),
            (&on(1), "k202701010001"),
            ("SERIAL.NEXT k 4", "k202701100001"),
        ],
    );
    assert_rejected(&server, &on(3), "NOSEED", "may have forgotten");
    client.assert_ok("SERIAL.FORGET k SEEDS");
    assert_rejected(&server, &on(2), "NOSEED", "may have forgotten");
}

#[test]
fn seed_of_an_old_period_is_never_silently_lost() {
    let (_server, mut client) = start_server();
    for day in 1..=28 {
        client.assert_ok(format!("SERIAL.SEED k k202612{day:02}0{}", 100 + day));
    }
    for day in 1..=28 {
        let reply = client.call(format!("SERIAL.NEXT k 4 DATE 2026-12-{day:02}"));
        assert!(reply.is_error("NOSEED") || reply == format!("k202612{day:02}0{}", 101 + day));
    }
    assert_eq!(client.call("SERIAL.NEXT k 4 DATE 2026-12-28"), "k202612280130");
}

#[test]
fn seeded_requires_a_seed_for_a_period_before_the_record() {
    let (server, mut client) = start_server();
    let backdated = "SERIAL.NEXT k 4 SEEDED DATE 2026-12-31";
    client.assert_ok("SERIAL.SEED k 70");
    assert_rejected(&server, backdated, "NOSEED", "DATE 2026-12-31");
    client.assert_ok("SERIAL.SEED k 40 DATE 2026-12-31");
    assert_replies(
        &mut client,
        &[(backdated, "k202612310041"), ("SERIAL.NEXT k 4", "k202701020071")],
    );
}
