//! Weeks, quarters, fiscal years, and the fields that show them.

use crate::{assert_rejected, assert_replies, assert_timeline, start_server};

const FISCAL: &str = "SERIAL.NEXT si 4 FORMAT SI/{FY}-{fy+1}/{n} YEARSTART 04-01";

#[test]
fn each_field_is_rendered_and_parsed_from_a_seed() {
    let (_server, mut client) = start_server();
    for (index, (options, rendered, period)) in [
        ("FORMAT SI/{FY}-{fy+1}/{n} YEARSTART 04-01", "SI/2026-27/", "2026/2027"),
        ("FORMAT {yyyy}Q{Q}-{n}", "2027Q1-", "2027-Q1"),
        ("FORMAT {fy}Q{Q}-{n} YEARSTART 4-6", "26Q3-", "2026/2027-Q3"),
        ("FORMAT {yyyy}W{ww}-{n}", "2026W53-", "2026-W53"),
        ("FORMAT {yyDDD}-{n}", "27002-", "2027-01-02"),
        ("FORMAT {dd-MMM-yyyy}/{n}", "02-Jan-2027/", "2027-01-02"),
        ("FORMAT {yyMMddHHmmssSSS}-{n}", "270102102030000-", "2027-01-02"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            client.call(format!("SERIAL.NEXT a{index} 3 {options}")),
            format!("{rendered}001")
        );
        assert_eq!(client.call(format!("SERIAL.INFO a{index}")).field("period"), period);
        client.assert_ok(format!("SERIAL.SEED b{index} {}040 {options}", rendered.to_lowercase()));
        assert_eq!(
            client.call(format!("SERIAL.NEXT b{index} 3 {options}")),
            format!("{rendered}041")
        );
    }
}

#[test]
fn milliseconds_change_within_a_second() {
    let timeline =
        [("2027-01-02T10:20:30.007Z", "30007-1"), ("2027-01-02T10:20:30.999Z", "30999-2")];
    assert_timeline(&start_server().0, "SERIAL.NEXT k 0 FORMAT {ssSSS}-{n} RESET DAY", &timeline);
}

#[test]
fn week_53_spans_the_end_of_the_year() {
    assert_timeline(
        &start_server().0,
        "SERIAL.NEXT w 3 FORMAT {yyyy}W{ww}-{n} TZ Asia/Shanghai DAYSTART 04:00",
        &[
            ("2026-12-28T03:59:59+08:00", "2026W52-001"),
            ("2026-12-28T04:00:00+08:00", "2026W53-001"),
            ("2027-01-01T12:00:00+08:00", "2026W53-002"),
            ("2027-01-04T03:59:59+08:00", "2026W53-003"),
            ("2027-01-04T04:00:00+08:00", "2027W01-001"),
            ("2029-12-31T12:00:00+08:00", "2030W01-001"),
        ],
    );
}

#[test]
fn fiscal_year_and_its_quarters_start_on_their_day() {
    assert_timeline(
        &start_server().0,
        &format!("{FISCAL} TZ Asia/Kolkata"),
        &[
            ("2026-12-31T12:00:00+05:30", "SI/2026-27/0001"),
            ("2027-03-31T23:59:59+05:30", "SI/2026-27/0002"),
            ("2027-04-01T00:00:00+05:30", "SI/2027-28/0001"),
            ("2027-03-31T23:59:59+05:30", "SI/2026-27/0003"),
        ],
    );
    assert_timeline(
        &start_server().0,
        "SERIAL.NEXT q 1 FORMAT {FY}Q{Q}-{n} YEARSTART 03-01",
        &[
            ("2027-12-01T00:00:00Z", "2027Q4-1"),
            ("2028-02-29T23:59:59Z", "2027Q4-2"),
            ("2028-03-01T00:00:00Z", "2028Q1-1"),
        ],
    );
}

#[test]
fn format_that_would_repeat_is_rejected() {
    let (server, _client) = start_server();
    for (options, substring) in [
        ("FORMAT {yyyy}-{n} YEARSTART 04-01", "show {FY}"),
        ("FORMAT {yyyy}Q{Q}-{n} YEARSTART 02-01", "show {FY} and {Q}"),
        ("FORMAT {yyyy}W{ww}-{n} RESET YEAR", "would repeat"),
        ("FORMAT {yyyy}W{ww}-{n} RESET MONTH", "would repeat"),
        ("FORMAT {FY}W{ww}-{n} YEARSTART 04-01", "show {yyyy} and {ww}"),
        ("FORMAT {FY}{MM}-{n} YEARSTART 04-06", "would repeat"),
        ("FORMAT {yyyyMM}-{n} RESET WEEK", "finer"),
        ("FORMAT {yyyy}-{n} RESET QUARTER", "finer"),
        ("FORMAT W{ww}-{n}", "does not show the year"),
        ("FORMAT Q{Q}-{n}", "does not show the year"),
        ("YEARSTART 02-29", "YEARSTART '02-29'"),
        ("YEARSTART 13-01", "YEARSTART '13-01'"),
        ("YEARSTART April", "MM-dd"),
    ] {
        assert_rejected(&server, &format!("SERIAL.NEXT k 3 {options}"), "ERR", substring);
    }
}

#[test]
fn key_keeps_its_year_start() {
    let (server, mut client) = start_server();
    client.call(FISCAL);
    assert_rejected(&server, &FISCAL.replace("04-01", "07-01"), "ERR", "YEARSTART 04-01");
    assert_rejected(&server, "SERIAL.SEED si 5 YEARSTART 07-01", "ERR", "YEARSTART 04-01");
}

#[test]
fn seed_without_yearstart_applies_to_its_period_or_is_reported() {
    let (server, mut client) = start_server();
    let quarterly = "SERIAL.NEXT q 3 FORMAT {FY}Q{Q}-{n} YEARSTART 04-01";
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED si SI/2026-27/0040 FORMAT SI/{FY}-{fy+1}/{n}", "OK"),
            (FISCAL, "SI/2026-27/0041"),
            ("SERIAL.SEED q 2026Q4-040 FORMAT {FY}Q{Q}-{n}", "OK"),
        ],
    );
    assert_rejected(&server, quarterly, "ERR", "read with YEARSTART 01-01");
    assert_replies(
        &mut client,
        &[
            ("SERIAL.FORGET q SEEDS", "OK"),
            ("SERIAL.SEED q 2026Q4-040 FORMAT {FY}Q{Q}-{n} YEARSTART 04-01", "OK"),
            (quarterly, "2026Q4-041"),
        ],
    );
}
