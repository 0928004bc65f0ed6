//! Argument parsing and validation.

use harness::unix_ms;

use crate::{START, Shop, scan_orders};

#[test]
fn keywords_are_accepted_in_any_case_and_order() {
    let mut shop = Shop::open("10 until 0 Hold 1m from 0 limit 2");
    shop.client.assert_ok("stock.reserve s ann a async why stream log qty 2");
    shop.client.assert_ok("stock.confirm s a Async Why Stream log");
    shop.client.assert_ok("stock.cancel s a why stream log refund");
    assert_eq!(shop.client.call("XLEN log"), 3);
}

#[test]
fn instant_is_rfc_3339_or_unix_milliseconds() {
    let mut shop = Shop::open("10");
    let start = unix_ms(START);
    for (instant, ms) in [
        ("2027-01-02T10:00:00Z", start),
        ("2027-01-02t10:00:00z", start),
        ("2027-01-02T18:00:00+08:00", start),
        ("'2027-01-02 05:00:00-05:00'", start),
        ("2027-01-02T10:00:00.250Z", start + 250),
        (&start.to_string(), start),
        ("100000000000", 100_000_000_000),
        ("0", 0),
    ] {
        shop.client.assert_ok(format!("STOCK.SET s 10 FROM {instant}"));
        assert_eq!(shop.client.call("STOCK.INFO s").field("from"), ms, "{instant}");
    }
}

#[test]
fn invalid_settings_are_named_in_the_error() {
    let shop = Shop::open("10");
    let settings = [
        ("", "arguments"),
        ("-1", "total"),
        ("ten", "total"),
        ("1.5", "total"),
        ("1,000", "total"),
        ("''", "total"),
        ("1000000000000001", "total"),
        ("20 LIMIT -1", "LIMIT"),
        ("20 LIMIT", "LIMIT"),
        ("20 LIMIT 1 LIMIT 2", "LIMIT"),
        ("20 HOLD 15", "15s"),
        ("1000000000000001", "total"),
        ("20 LIMIT 1000000000000001", "LIMIT"),
        ("20 HOLD 15", "15ms"),
        ("20 HOLD 3654d", "10 years"),
        ("20 FROM 1798884000", "seconds"),
        ("20 UNTIL 99999999999", "seconds"),
        ("20 FROM -1", "FROM"),
        ("20 FROM 2027-01-02", "RFC 3339"),
        ("20 FROM '2027-01-02 10:00:00'", "RFC 3339"),
        ("20 UNTIL 2027-02-30T00:00:00Z", "UNTIL"),
        ("20 FROM 2027-02-02T00:00:00Z UNTIL 2027-02-01T00:00:00Z", "UNTIL"),
        ("20 EX 60", "EX"),
    ];
    for key in ["s", "new"] {
        let calls =
            settings.map(|(rest, substring)| (format!("STOCK.SET {key} {rest}"), substring));
        shop.server.assert_rejected(key, "ERR", &calls);
    }
}

#[test]
fn invalid_arguments_are_named_in_the_error() {
    let mut shop = Shop::open("10 LIMIT 0 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    let calls = [
        ("STOCK.RESERVE s bob", "arguments"),
        ("STOCK.RESERVE s bob b 2", "2"),
        ("STOCK.RESERVE s bob b QTY", "QTY"),
        ("STOCK.RESERVE s bob b QTY 0", "QTY"),
        ("STOCK.RESERVE s bob b QTY -1", "QTY"),
        ("STOCK.RESERVE s bob b QTY 1.5", "QTY"),
        ("STOCK.RESERVE s bob b QTY 1000000001", "QTY"),
        ("STOCK.RESERVE s bob b QTY 1 QTY 1", "QTY"),
        ("STOCK.RESERVE s bob b WHY WHY", "WHY"),
        ("STOCK.RESERVE s bob b STREAM", "STREAM"),
        ("STOCK.RESERVE s bob b STREAM log STREAM log", "STREAM"),
        ("STOCK.RESERVE s bob b STREAM log REFUND", "REFUND"),
        ("STOCK.CONFIRM s", "arguments"),
        ("STOCK.CONFIRM s a QTY 1", "QTY"),
        ("STOCK.CANCEL s a QTY 1", "QTY"),
        ("STOCK.CANCEL s a REFUND REFUND", "REFUND"),
        ("STOCK.GET s a extra", ""),
        ("STOCK.INFO s extra", ""),
        ("STOCK.SCAN s", "arguments"),
        ("STOCK.SCAN s start", "cursor"),
        ("STOCK.SCAN s -1", "cursor"),
        ("STOCK.SCAN s 99999999999999999999", "cursor"),
        ("STOCK.SCAN s 0 COUNT 0", "COUNT"),
        ("STOCK.SCAN s 0 COUNT 100001", "COUNT"),
        ("STOCK.SCAN s 0 MATCH *", "MATCH"),
    ];
    shop.server.assert_rejected("s", "ERR", &calls);
}

#[test]
fn maximum_quantities_do_not_overflow() {
    let mut shop = Shop::open("1000000000000000 LIMIT 5000000000 HOLD 3650d");
    for order in 0..5 {
        shop.assert_replies(&[(&format!("RESERVE ann o{order} QTY 1000000000"), "OK")]);
    }
    shop.assert_replies(&[("RESERVE ann extra", "LIMIT"), ("CONFIRM o0", "OK")]);
    shop.client.assert_ok("STOCK.SET s 1000000000000000 LIMIT 1000000000000000");
    shop.client.assert_ok("DEBUG RELOAD");
    assert_eq!(shop.get_counts(), [999_995_000_000_000, 4_000_000_000, 1_000_000_000]);
}

#[test]
fn buyers_and_orders_have_at_most_512_bytes() {
    let mut shop = Shop::open("10");
    let (longest, too_long) = ("n".repeat(512), "n".repeat(513));
    let calls = [
        format!("STOCK.RESERVE s {too_long} o1"),
        format!("STOCK.RESERVE s ann {too_long}"),
        format!("STOCK.CONFIRM s {too_long}"),
        format!("STOCK.CANCEL s {too_long}"),
    ];
    shop.server.assert_rejected("s", "ERR", &calls.map(|call| (call, "512")));
    shop.client.assert_ok(format!("STOCK.RESERVE s {longest} {longest}"));
    assert_eq!(shop.client.call(format!("STOCK.GET s {longest}")).field("buyer"), longest);
}

#[test]
fn buyers_and_orders_are_bytes() {
    let mut shop = Shop::open("100");
    let names =
        ["张三".as_bytes(), b"\x00", b"\x00\x00", b"\xff\r\n", b"7", b"007", b"a", b"A", b"WHY"];
    for name in names {
        assert_eq!(shop.client.call_args(&[b"STOCK.RESERVE", b"s".as_slice(), name, name]), "OK");
    }
    shop.client.assert_ok("DEBUG RELOAD");
    let orders = scan_orders(&mut shop.client, "", |_| {});
    for name in names {
        let order = orders.iter().find(|order| order.field("order").bytes() == name);
        assert_eq!(order.unwrap().field("buyer").bytes(), name);
    }
}

#[test]
fn key_of_another_type_is_unchanged() {
    let mut shop = Shop::open("10");
    shop.client.assert_ok("SET k 100");
    let calls = [
        "STOCK.SET k 10",
        "STOCK.RESERVE k ann a STREAM log",
        "STOCK.CONFIRM k a",
        "STOCK.CANCEL k a",
        "STOCK.GET k a",
        "STOCK.SCAN k 0",
        "STOCK.INFO k",
    ];
    shop.server.assert_rejected("k", "WRONGTYPE", &calls.map(|call| (call, "")));
}

#[test]
fn sql_decimals_are_accepted_and_fractions_suggest_a_smaller_unit() {
    let mut shop = Shop::open("100.0000 LIMIT 5.00").with_cart_sales("3.0", "1");
    shop.assert_replies(&[
        ("RESERVE ann a QTY 2.0000 ALSO t 1.0000", "OK"),
        ("RESERVE ann a QTY 2 ALSO t 1", "OK"),
        ("CANCEL a REFUND QTY 1.000 REF r", "OK"),
    ]);
    shop.client.assert_ok("STOCK.SEED s bob b QTY 3.0000");
    assert_eq!(shop.get_counts(), [96, 0, 4]);
    let calls = [
        "STOCK.SET s 100.5000",
        "STOCK.SET s 100 LIMIT 2.5",
        "STOCK.RESERVE s ann c QTY 0.5",
        "STOCK.RESERVE s ann c ALSO t 0.5",
        "STOCK.SEED s ann c QTY 1.25",
        "STOCK.RESUME s 1 100 MARGIN 0.1",
    ];
    shop.server.assert_rejected("s", "ERR", &calls.map(|call| (call, "smaller unit")));
    let calls = ["0.0", "1.", ".0", "1.0.0", "1,0"]
        .map(|qty| (format!("STOCK.RESERVE s ann c QTY {qty}"), "whole"));
    shop.server.assert_rejected("s", "ERR", &calls);
}
