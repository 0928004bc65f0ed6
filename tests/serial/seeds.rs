//! `SERIAL.SEED`: plain numbers, complete serials, margins, and seeds that would have no effect.

use crate::{assert_rejected, assert_replies, assert_timeline, start_server, start_server_at};

#[test]
fn seed_only_raises() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED k 500", "OK"),
            ("SERIAL.NEXT k 4", "k202701020501"),
            ("SERIAL.SEED k 100", "OK"),
            ("SERIAL.NEXT k 4", "k202701020502"),
            ("SERIAL.SEED k 502", "OK"),
            ("SERIAL.NEXT k 4", "k202701020503"),
            ("SERIAL.SEED k 510", "OK"),
            ("SERIAL.SEED k 505", "OK"),
            ("SERIAL.NEXT k 4", "k202701020511"),
        ],
    );
}

#[test]
fn leading_zeros_are_accepted_and_zero_means_nothing_issued() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED a 0000089", "OK"),
            ("SERIAL.NEXT a 4", "a202701020090"),
            ("SERIAL.SEED b 0", "OK"),
            ("SERIAL.NEXT b 4", "b202701020001"),
            ("SERIAL.SEED c 0", "OK"),
            ("SERIAL.NEXT c 4 START 0", "c202701020000"),
            ("SERIAL.SEED d 7", "OK"),
            ("SERIAL.NEXT d 4 START 1000", "d202701021000"),
        ],
    );
}

#[test]
fn whole_serial_is_read_through_its_format() {
    let (_server, mut client) = start_server();
    for (key, format, used, next) in [
        ("WT", "{key}{yyyyMMdd}{n}", "WT202701020000041", "WT202701020000042"),
        ("a", "{yyyyMMdd}{n}", "202701020000041", "202701020000042"),
        ("b", "PO-{yyyy}-{n}", "PO-2027-0000041", "PO-2027-0000042"),
        ("c", "{n}/{MM}/{yy}", "0000041/01/27", "0000042/01/27"),
        ("d", "{n}{yyMMdd}", "0000041270102", "0000042270102"),
        ("e", "{yyyyMMddHHmmss}{n}", "202701020900000000041", "202701021020300000042"),
        ("f", "A{n}", "A41", "A0000042"),
        ("工单", "{key}{yyyy}年{n}号", "工单2027年0000041号", "工单2027年0000042号"),
    ] {
        client.assert_ok(format!("SERIAL.SEED {key} {used} FORMAT {format}"));
        assert_eq!(client.call(format!("SERIAL.NEXT {key} 7 FORMAT {format}")), next);
    }
}

#[test]
fn format_is_optional_for_the_default_format_and_for_a_plain_number() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED WT WT202701020000500", "OK"),
            ("SERIAL.NEXT WT 7", "WT202701020000501"),
            ("SERIAL.SEED po 17 FORMAT PO-{yyyy}-{n}", "OK"),
            ("SERIAL.NEXT po 5 FORMAT PO-{yyyy}-{n}", "PO-2027-00018"),
        ],
    );
}

#[test]
fn serial_of_an_earlier_period_does_not_change_the_current_one() {
    let (server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED k k202701010900", "OK"),
            ("SERIAL.NEXT k 4", "k202701020001"),
            ("SERIAL.SEED k k202701010950 MARGIN 10", "OK"),
            ("SERIAL.SEED k k201905050999", "OK"),
            ("SERIAL.NEXT k 4", "k202701020002"),
        ],
    );
    server.clock().freeze_at("2027-01-01T23:59:00Z");
    assert_eq!(client.call("SERIAL.NEXT k 4"), "k202701010961", "the earlier period was raised");
}

#[test]
fn many_old_seeds_do_not_evict_the_current_period() {
    let (_server, mut client) = start_server();
    assert_eq!(client.call("SERIAL.NEXT k 4"), "k202701020001");
    for day in 10..30 {
        client.assert_ok(format!("SERIAL.SEED k k202612{day}0500"));
    }
    assert_eq!(client.call("SERIAL.NEXT k 4"), "k202701020002");
}

#[test]
fn seeding_an_unknown_key_does_not_fix_its_reset() {
    let (_server, mut client) = start_server();
    for (key, date, reset, next) in [
        ("XJ", "20270101", "NEVER", "4322"),
        ("a", "20190101", "NEVER", "4322"),
        ("b", "20270101", "YEAR", "4322"),
        ("c", "20261231", "YEAR", "0001"),
        ("d", "20270101", "MONTH", "4322"),
        ("e", "20261231", "MONTH", "0001"),
        ("f", "20270101", "DAY", "0001"),
    ] {
        client.assert_ok(format!("SERIAL.SEED {key} {key}{date}4321"));
        assert_eq!(
            client.call(format!("SERIAL.NEXT {key} 4 RESET {reset}")),
            format!("{key}20270102{next}")
        );
    }
}

#[test]
fn highest_of_many_seeds_counts_once_the_reset_is_known() {
    let (_server, mut client) = start_server_at("2027-01-20T10:00:00Z");
    for (key, reset) in [("a", "NEVER"), ("b", "MONTH")] {
        for day in 10..20 {
            client.assert_ok(format!("SERIAL.SEED {key} {key}202701{day}{:04}", 1000 - day));
        }
        assert_eq!(
            client.call(format!("SERIAL.NEXT {key} 4 RESET {reset}")),
            format!("{key}202701200991")
        );
    }
}

#[test]
fn plain_number_belongs_to_the_period_in_which_it_was_given() {
    let (server, mut client) = start_server();
    client.assert_ok("SERIAL.SEED daily 500");
    client.assert_ok("SERIAL.SEED endless 500");
    assert_timeline(
        &server,
        "SERIAL.NEXT daily 4",
        &[("2027-01-04T00:00:00Z", "daily202701040001")],
    );
    assert_eq!(client.call("SERIAL.NEXT endless 4 RESET NEVER"), "endless202701040501");
}

#[test]
fn plain_number_reaches_the_callers_zone_and_business_day() {
    let (_server, mut client) = start_server_at("2027-01-02T02:00:00Z");
    for (key, options, date) in
        [("a", "DAYSTART 04:00", "20270101"), ("b", "TZ America/Chicago", "20270101")]
    {
        client.assert_ok(format!("SERIAL.SEED {key} 500"));
        assert_eq!(
            client.call(format!("SERIAL.NEXT {key} 4 {options}")),
            format!("{key}{date}0501")
        );
        client.assert_ok(format!("SERIAL.SEED {key} 600"));
        assert_eq!(
            client.call(format!("SERIAL.NEXT {key} 4 {options}")),
            format!("{key}{date}0601")
        );
    }
}

#[test]
fn dateless_serial_reaches_the_business_day() {
    let (_server, mut client) = start_server_at("2027-01-02T02:00:00Z");
    client.assert_ok("SERIAL.SEED pickup A041 FORMAT A{n}");
    assert_eq!(client.call("SERIAL.NEXT pickup 3 FORMAT A{n} RESET DAY DAYSTART 04:00"), "A042");
}

#[test]
fn margin_skips_numbers_and_is_idempotent() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED k 500 MARGIN 100", "OK"),
            ("SERIAL.SEED k k202701020500 MARGIN 100", "OK"),
            ("SERIAL.NEXT k 4", "k202701020601"),
            ("SERIAL.SEED k 601 MARGIN 0", "OK"),
            ("SERIAL.NEXT k 4", "k202701020602"),
            ("SERIAL.SEED fresh 0 MARGIN 100", "OK"),
            ("SERIAL.NEXT fresh 4", "fresh202701020101"),
            ("SERIAL.SEED high 0 MARGIN 100 START 5000", "OK"),
            ("SERIAL.NEXT high 4 START 5000", "high202701025100"),
            ("SERIAL.SEED old old202701015007 MARGIN 100 START 5000", "OK"),
            ("SERIAL.NEXT old 4 START 5000", "old202701025100"),
            ("SERIAL.DEFINE defined 4 START 5000", "OK"),
            ("SERIAL.SEED defined defined202701015007 MARGIN 100", "OK"),
            ("SERIAL.NEXT defined", "defined202701025100"),
        ],
    );
}

#[test]
fn nodes_may_seed_under_live_traffic() {
    let (server, _) = start_server();
    let issued = server.run_concurrent_clients(6, |node, client| {
        let round = |round: usize| {
            let seed = round * 20 + node;
            client.assert_ok(format!("SERIAL.SEED k {seed}"));
            let number = client.call("SERIAL.NEXT k 7 FORMAT {n}").number();
            assert!(number > seed as i64, "{number} after seeding {seed}");
            number
        };
        (0..100).map(round).collect::<Vec<_>>()
    });
    let distinct: std::collections::HashSet<_> = issued.iter().flatten().collect();
    assert_eq!(distinct.len(), 600);
}

#[test]
fn serial_dated_after_today_is_rejected_until_the_zone_agrees() {
    let (server, mut client) = start_server_at("2027-01-02T20:00:00Z");
    assert_rejected(&server, "SERIAL.SEED k k202701030007", "ERR", "TZ");
    assert_rejected(&server, "SERIAL.SEED k PO-2028-7 FORMAT PO-{yyyy}-{n}", "ERR", "TZ");
    client.assert_ok("SERIAL.SEED k k202701030007 TZ Asia/Shanghai");
    assert_eq!(client.call("SERIAL.NEXT k 4 TZ Asia/Shanghai"), "k202701030008");
}

#[test]
fn date_in_the_key_or_the_number_is_rejected_without_an_explicit_format() {
    let (server, mut client) = start_server();
    assert_rejected(&server, "SERIAL.SEED WT20270102 500", "ERR", "date");
    assert_rejected(&server, "SERIAL.SEED WT:20270102 500", "ERR", "date");
    assert_rejected(&server, "SERIAL.SEED service 202701020000500", "ERR", "FORMAT");
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED WT20270102 500 FORMAT {key}{n}", "OK"),
            ("SERIAL.NEXT WT20270102 4 FORMAT {key}{n}", "WT202701020501"),
            ("SERIAL.SEED WT20270102 600", "OK"),
            ("SERIAL.NEXT WT20270102 4 FORMAT {key}{n}", "WT202701020601"),
            ("SERIAL.SEED big 202701020000500 FORMAT {n}", "OK"),
            ("SERIAL.NEXT big 0 FORMAT {n}", "202701020000501"),
        ],
    );
}

#[test]
fn value_that_is_neither_a_serial_nor_a_number_is_rejected() {
    let (server, mut client) = start_server();
    client.call("SERIAL.NEXT WT 7").text();
    for value in [
        "",
        "null",
        "-5",
        "1.5",
        "1e3",
        "5\n6",
        "XJ202701020000500",
        "WT20270102",
        "WT2027010200x",
        "WT202613010000500",
        "WT202602300000500",
        "９",
    ] {
        assert_rejected(&server, &format!("SERIAL.SEED WT '{value}'"), "ERR", "");
    }
    assert_rejected(&server, "SERIAL.SEED WT PO-2027-1", "ERR", "FORMAT");
}

#[test]
fn plain_number_just_after_the_callers_midnight_is_not_measured_against_yesterday() {
    let (server, mut client) = start_server();
    let next = "SERIAL.NEXT k 4 TZ Asia/Shanghai";
    client.call(format!("{next} COUNT 900")).array();
    server.clock().freeze_at("2027-01-03T00:10:00+08:00");
    client.assert_ok("SERIAL.SEED k 500");
    assert_eq!(client.call(next), "k202701030501");
}

#[test]
fn seed_does_not_shorten_the_ttl_of_a_business_day() {
    let (_server, mut client) = start_server();
    client.call("SERIAL.NEXT k 4 DAYSTART 04:00").text();
    client.assert_ok("SERIAL.SEED k 500");
    crate::periods::assert_expires_after_period(&mut client, "k", "2027-01-03T04:00:00Z");
}
