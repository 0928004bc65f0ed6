//! `ID.NEXT`.

use harness::unix_ms;

use crate::{NOW, assert_rejected, start_server};

const DEFAULT_EPOCH_MS: i64 = 1_678_966_413_000;

pub fn expected_id(instant: &str, count: i64) -> String {
    (((unix_ms(instant) - DEFAULT_EPOCH_MS) / 1000) << 32 | count).to_string()
}

#[test]
fn id_is_seconds_and_a_count_that_restarts_each_utc_day() {
    let (server, mut client) = start_server();
    client.assert_ok("CONFIG SET serialock.timezone Asia/Shanghai");
    for (instant, count) in [
        (NOW, 1),
        (NOW, 2),
        ("2027-01-02T16:00:00Z", 3),
        ("2027-01-02T23:59:59.999Z", 4),
        ("2027-01-03T00:00:00Z", 1),
    ] {
        server.clock().freeze_at(instant);
        assert_eq!(client.call("ID.NEXT k"), expected_id(instant, count), "at {instant}");
    }
}

#[test]
fn epoch_is_rfc_3339_or_unix_milliseconds() {
    let (_server, mut client) = start_server();
    let seconds = 10 * 3600 + 20 * 60 + 30;
    let millis = unix_ms("2027-01-02T00:00:00Z").to_string();
    for (key, epoch, seconds) in [
        ("a", "2027-01-02T00:00:00Z", seconds),
        ("b", "2027-01-02T08:00:00+08:00", seconds),
        ("c", "2027-01-02T00:00:00.000Z", seconds),
        ("d", &millis, seconds),
        ("e", NOW, 0),
        ("f", "0", unix_ms(NOW) / 1000),
        ("g", "100000000000", unix_ms(NOW) / 1000 - 100_000_000),
    ] {
        assert_eq!(
            client.call(format!("ID.NEXT {key} epoch {epoch}")).number(),
            seconds << 32 | 1,
            "{epoch}"
        );
    }
}

#[test]
fn subsecond_epoch_causes_no_duplicate_at_midnight() {
    let (server, mut client) = start_server();
    let mut next_at = |instant| {
        server.clock().freeze_at(instant);
        client.call("ID.NEXT k EPOCH 2027-01-01T00:00:00.500Z").number()
    };
    assert!(next_at("2027-01-02T23:59:59.900Z") < next_at("2027-01-03T00:00:00.100Z"));
}

#[test]
fn invalid_epoch_is_rejected() {
    let (server, _) = start_server();
    for (epoch, substring) in [
        ("1678966413", "seconds"),
        ("99999999999", "seconds"),
        ("-1", ""),
        ("2023-03-16", "RFC 3339"),
        ("2023-03-16T00:00:00", "RFC 3339"),
        ("yesterday", "RFC 3339"),
        ("2027-01-02T10:20:31Z", "EPOCH"),
    ] {
        assert_rejected(&server, &format!("ID.NEXT k EPOCH {epoch}"), "ERR", substring);
    }
}

#[test]
fn ids_are_full_rather_than_negative_when_the_seconds_run_out() {
    let (server, mut client) = start_server();
    let last_second = i64::from(i32::MAX);
    server.clock().freeze_at_ms(last_second * 1000 + 999);
    assert_eq!(client.call("ID.NEXT k EPOCH 0").number(), last_second << 32 | 1);
    server.clock().step_ms(1);
    assert_rejected(&server, "ID.NEXT k EPOCH 0", "FULL", "EPOCH");
}

#[test]
fn ids_are_full_until_tomorrow_when_the_count_runs_out() {
    let (server, mut client) = start_server();
    let last = i64::from(u32::MAX);
    client.assert_ok(format!("SERIAL.SEED k {}", last - 1));
    assert_rejected(&server, "ID.NEXT k COUNT 2", "FULL", "");
    assert_eq!(client.call("ID.NEXT k"), expected_id(NOW, last));
    assert_rejected(&server, "ID.NEXT k", "FULL", "");
    server.clock().freeze_at("2027-01-03T00:00:00Z");
    assert_eq!(client.call("ID.NEXT k"), expected_id("2027-01-03T00:00:00Z", 1));
}

#[test]
fn count_gives_consecutive_ids() {
    let (_server, mut client) = start_server();
    assert_eq!(
        client.call("ID.NEXT k COUNT 3").texts(),
        [1, 2, 3].map(|count| expected_id(NOW, count))
    );
    assert_eq!(client.call("ID.NEXT k COUNT 1").texts(), [expected_id(NOW, 4)]);
}

#[test]
fn script_gets_exact_strings() {
    let (_server, mut client) = start_server();
    assert!(expected_id(NOW, 1).parse::<i64>().unwrap() > 1 << 53, "a double would round it");
    assert_eq!(client.eval("ID.NEXT k"), expected_id(NOW, 1));
    assert_eq!(client.eval("ID.NEXT k"), expected_id(NOW, 2));
}

#[test]
fn clock_rollback_causes_no_duplicate_or_stall() {
    let (server, mut client) = start_server();
    let (before, after) = ("2027-01-02T23:59:50Z", "2027-01-03T00:00:05Z");
    for (instant, count) in [(before, 1), (after, 1), (before, 2), (NOW, 3), (after, 2)] {
        server.clock().freeze_at(instant);
        assert_eq!(client.call("ID.NEXT k"), expected_id(instant, count));
    }
}

#[test]
fn id_key_is_a_daily_serial() {
    let (_server, mut client) = start_server();
    client.call("ID.NEXT k COUNT 5").array();
    let info = client.call("SERIAL.INFO k");
    assert_eq!(
        ["last", "period", "reset"].map(|name| info.field(name)),
        ["5", "2027-01-02", "day"]
    );
    crate::periods::assert_expires_after_period(&mut client, "k", "2027-01-03T00:00:00Z");
    client.assert_ok("SERIAL.FORGET k");
    assert_eq!(client.call("ID.NEXT k"), expected_id(NOW, 1));
}

#[test]
fn key_issues_serials_or_ids_but_never_both() {
    let (mut server, mut client) = start_server();
    let serial_keys = ["named", "daily", "endless", "defined"];
    assert_eq!(client.call("SERIAL.NEXT named 4 FOR a"), "named202701020001");
    client.call("SERIAL.NEXT daily 4").text();
    client.call("SERIAL.NEXT endless 4 RESET NEVER").text();
    client.assert_ok("SERIAL.DEFINE defined 4");
    client.call("ID.NEXT ids").number();
    for _ in 0..2 {
        for key in serial_keys {
            assert_rejected(&server, &format!("ID.NEXT {key}"), "WRONGTYPE", "issues serials");
            assert_rejected(&server, &format!("ID.SEED {key} 0"), "WRONGTYPE", "issues serials");
        }
        for line in [
            "NEXT ids 4",
            "NEXT ids 4 FOR a",
            "NEXT ids 4 DATE 2026-12-31",
            "SEED ids 5",
            "DEFINE ids 4",
        ] {
            assert_rejected(&server, &format!("SERIAL.{line}"), "WRONGTYPE", "issues IDs");
        }
        server.client().assert_ok("FLUSHALL");
        server.restart();
    }
    let mut client = server.client();
    assert_eq!(client.call("SERIAL.NEXT named 4 FOR b"), "named202701020002");
    client.assert_ok("SERIAL.FORGET ids");
    assert_eq!(client.call("SERIAL.NEXT ids 4"), "ids202701020001");
}

#[test]
fn range_replies_with_the_first_of_consecutive_ids() {
    let (server, mut client) = start_server();
    assert_eq!(client.call("ID.NEXT k COUNT 1000 RANGE"), expected_id(NOW, 1));
    assert_eq!(client.call("ID.NEXT k range count 100000"), expected_id(NOW, 1001));
    assert_eq!(client.call("ID.NEXT k"), expected_id(NOW, 101_001));
    assert_eq!(
        client.call("ID.NEXT k COUNT 2 RANGE NOTIFY c 1"),
        format!("+{}", expected_id(NOW, 101_002))
    );
    assert_rejected(&server, "ID.NEXT k RANGE", "ERR", "needs COUNT");
}
