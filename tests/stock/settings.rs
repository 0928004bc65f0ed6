//! `STOCK.SET`, the sale's time window, and its key's lifetime.

use harness::unix_ms;

use crate::{MINUTE, START, Shop, format_map};

#[test]
fn info_shows_the_defaults() {
    let mut shop = Shop::open("10");
    assert_eq!(
        format_map(&shop.client.call("STOCK.INFO s")),
        "total=10 available=10 held=0 sold=0 orders=0 limit=1 hold=0 from=0 until=0 doubt=(nil)"
    );
    assert_eq!(shop.client.call("TTL s"), -1);
}

#[test]
fn set_replaces_the_total_and_keeps_orders_and_omitted_options() {
    let (from, until) = (unix_ms(START), unix_ms(START) + MINUTE);
    let mut shop = Shop::open(&format!("10 LIMIT 3 HOLD 15m FROM {from} UNTIL {until}"));
    shop.assert_replies(&[
        ("RESERVE ann a QTY 3", "OK"),
        ("RESERVE bob b", "OK"),
        ("CONFIRM b", "OK"),
    ]);
    for _ in 0..2 {
        shop.client.assert_ok("STOCK.SET s 25");
        assert_eq!(
            format_map(&shop.client.call("STOCK.INFO s")),
            format!(
                "total=25 available=21 held=3 sold=1 orders=2 limit=3 hold=900000 from={from} until={until} doubt=(nil)"
            )
        );
    }
    shop.client.assert_ok("STOCK.SET s 25 LIMIT 0 HOLD 0s FROM 0 UNTIL 0");
    let info = format_map(&shop.client.call("STOCK.INFO s"));
    assert!(info.ends_with("limit=0 hold=0 from=0 until=0 doubt=(nil)"), "{info}");
}

#[test]
fn total_cannot_go_below_what_is_held_and_sold() {
    let mut shop = Shop::open("10 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a", "OK"), ("RESERVE bob b", "OK"), ("CONFIRM b", "OK")]);
    shop.server.assert_rejected("s", "ERR", &[("STOCK.SET s 1 LIMIT 9", "2")]);
    shop.client.assert_ok("STOCK.SET s 2");
    shop.advance_clock(MINUTE);
    shop.client.assert_ok("STOCK.SET s 1");
    shop.assert_replies(&[("CONFIRM a", "EXPIRED")]);
}

#[test]
fn limit_set_later_counts_what_buyers_already_have() {
    let mut shop = Shop::open("10 LIMIT 0 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a1 QTY 3", "OK"), ("RESERVE bob b1", "OK")]);
    shop.client.assert_ok("STOCK.SET s 10 LIMIT 2");
    shop.assert_replies(&[
        ("RESERVE ann a2", "LIMIT"),
        ("CONFIRM a1", "OK"),
        ("RESERVE bob b2", "OK"),
        ("RESERVE bob b3", "LIMIT"),
    ]);
}

#[test]
fn window_applies_to_new_reservations_only() {
    let mut shop =
        Shop::open("10 HOLD 5m FROM 2027-01-02T18:01:00+08:00 UNTIL 2027-01-02T10:02:00Z");
    shop.advance_clock(MINUTE - 1);
    shop.assert_replies(&[("RESERVE ann a", "EARLY")]);
    shop.advance_clock(1);
    shop.assert_replies(&[("RESERVE ann a", "OK"), ("RESERVE bob b", "OK")]);
    shop.advance_clock(MINUTE - 1);
    shop.assert_replies(&[("RESERVE cat c", "OK")]);
    shop.advance_clock(1);
    shop.assert_replies(&[
        ("RESERVE dan d", "CLOSED"),
        ("RESERVE ann a", "OK"),
        ("CONFIRM a", "OK"),
        ("CANCEL b", "OK"),
    ]);
    shop.advance_clock(10 * MINUTE);
    shop.assert_replies(&[("CONFIRM c", "OK"), ("CANCEL a REFUND", "OK")]);
}

#[test]
fn server_that_could_evict_the_sale_is_rejected() {
    let Shop { server, mut client } = Shop::open("10");
    client.assert_ok("CONFIG SET maxmemory 1gb");
    for policy in ["allkeys-lru", "allkeys-lfu", "allkeys-random"] {
        client.assert_ok(format!("CONFIG SET maxmemory-policy {policy}"));
        let calls = ["STOCK.SET new 10", "STOCK.SET s 20"].map(|call| (call, "maxmemory-policy"));
        server.assert_rejected("s", "ERR", &calls);
    }
    for safe_config in ["maxmemory 0", "maxmemory 1gb maxmemory-policy volatile-lru"] {
        client.assert_ok(format!("CONFIG SET {safe_config}"));
        client.assert_ok("STOCK.SET s 20");
    }
}

#[test]
fn missing_sale_rejects_writes_and_reads_as_empty() {
    let Shop { server, mut client } = Shop::open("10");
    let writes = [
        "STOCK.RESERVE typo ann o1 WHY STREAM log",
        "STOCK.CONFIRM typo o1",
        "STOCK.CANCEL typo o1",
    ];
    server.assert_rejected("typo", "ERR", &writes.map(|call| (call, "STOCK.SET")));
    client.call("STOCK.INFO typo").assert_nil();
    client.call("STOCK.GET typo o1").assert_nil();
    assert_eq!(format!("{:?}", client.call("STOCK.SCAN typo 0")), r#"["0", []]"#);
}

#[test]
fn writes_keep_the_keys_ttl_and_expiry_or_deletion_ends_the_sale() {
    for deletion in [None, Some("DEL s"), Some("UNLINK s")] {
        let mut shop = Shop::open("10 HOLD 1m");
        shop.client.call("EXPIRE s 3600");
        shop.assert_replies(&[("RESERVE ann a", "OK"), ("CONFIRM a", "OK"), ("CANCEL b", "OK")]);
        shop.client.assert_ok("STOCK.SET s 20");
        assert_eq!(shop.client.call("TTL s"), 3600);
        match deletion {
            Some(call) => assert_eq!(shop.client.call(call), 1),
            None => shop.advance_clock(61 * MINUTE),
        }
        shop.client.call("STOCK.CONFIRM s a").assert_error("ERR", "");
        shop.client.assert_ok("STOCK.SET s 1");
        shop.assert_replies(&[("RESERVE ann b", "OK")]);
        assert_eq!(shop.get_counts(), [0, 0, 1]);
    }
}
