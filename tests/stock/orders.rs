//! Reserving, confirming and cancelling, and their idempotence.

use harness::unix_ms;

use crate::{MINUTE, START, Shop, count_ok, format_map, read_log_entries};

#[test]
fn repeated_requests_buy_once_and_concurrent_buyers_cannot_oversell() {
    let mut shop = Shop::open("10");
    let clicks = (0..100).map(|order| format!("STOCK.RESERVE s eager click{order} STREAM log"));
    assert_eq!(count_ok(&mut shop.client, clicks), 1);

    let concurrent_calls =
        (0..1000).map(|n| format!("STOCK.RESERVE s buyer{n} order{n} STREAM log"));
    let mut replies = shop.server.call_concurrently(concurrent_calls);
    replies.retain(|reply| !reply.is_nil());
    assert_eq!(replies, ["OK"; 9]);
    assert_eq!(shop.get_counts(), [0, 0, 10]);
    assert_eq!(read_log_entries(&mut shop.client).len(), 10);
    assert_eq!(shop.client.call("STOCK.INFO s").field("orders"), 10);
}

#[test]
fn get_shows_an_order() {
    let mut shop = Shop::open("10 LIMIT 5 HOLD 1m");
    shop.client.call("STOCK.GET s o1").assert_nil();
    shop.assert_replies(&[("RESERVE ann o1 QTY 3", "OK")]);
    let deadline = unix_ms(START) + MINUTE;
    assert_eq!(
        format_map(&shop.client.call("STOCK.GET s o1")),
        format!(r#"buyer="ann" qty=3 state="held" deadline={deadline} refunded=0"#)
    );
    shop.assert_replies(&[("CONFIRM o1", "OK")]);
    assert_eq!(
        format_map(&shop.client.call("STOCK.GET s o1")),
        r#"buyer="ann" qty=3 state="sold" deadline=(nil) refunded=0"#
    );
}

#[test]
fn quantity_is_granted_whole_or_not_at_all() {
    let mut shop = Shop::open("5 LIMIT 0");
    shop.assert_replies(&[
        ("RESERVE ann o1 QTY 3", "OK"),
        ("RESERVE ann o2 QTY 3", "SOLDOUT"),
        ("RESERVE ann o3 QTY 2", "OK"),
    ]);
    assert_eq!(shop.get_counts(), [0, 0, 5]);
}

#[test]
fn limit_counts_a_buyers_held_and_sold_units() {
    let mut shop = Shop::open("100 LIMIT 3 HOLD 1m");
    shop.assert_replies(&[
        ("RESERVE ann o0 QTY 4", "LIMIT"),
        ("RESERVE ann o1 QTY 2", "OK"),
        ("CONFIRM o1", "OK"),
        ("RESERVE ann o2", "OK"),
        ("RESERVE ann o3", "LIMIT"),
        ("RESERVE bob o4 QTY 3", "OK"),
        ("CANCEL o2", "OK"),
        ("RESERVE ann o3", "OK"),
        ("CANCEL o1 REFUND", "OK"),
        ("RESERVE ann o5 QTY 2", "OK"),
    ]);
    assert_eq!(shop.get_counts(), [94, 6, 0]);
}

#[test]
fn winners_resend_is_ok_even_when_sold_out_and_closed() {
    let mut shop = Shop::open("1 UNTIL 2027-01-02T10:01:00Z");
    shop.assert_replies(&[("RESERVE ann o1", "OK")]);
    shop.advance_clock(MINUTE);
    shop.server.assert_no_change("s", || {
        shop.client.assert_ok("STOCK.RESERVE s ann o1");
        shop.client.assert_ok("STOCK.RESERVE s ann o1 QTY 1");
        shop.client.assert_ok("STOCK.CONFIRM s o1");
    });
}

#[test]
fn order_cannot_change_its_buyer_or_quantity() {
    let mut shop = Shop::open("10 LIMIT 0");
    shop.assert_replies(&[("RESERVE ann o1 QTY 2", "OK")]);
    let calls = [
        ("STOCK.RESERVE s bob o1 QTY 2", "buyer"),
        ("STOCK.RESERVE s ann o1", "quantity"),
        ("STOCK.RESERVE s ann o1 QTY 3 WHY STREAM log", "quantity"),
    ];
    shop.server.assert_rejected("s", "ERR", &calls);
}

#[test]
fn each_rejection_is_nil_or_a_reason_and_stores_nothing() {
    let mut shop = Shop::open("2 HOLD 1m");
    shop.assert_replies(&[("RESERVE cat late", "OK"), ("CANCEL gone", "OK")]);
    shop.advance_clock(MINUTE);
    shop.assert_replies(&[("RESERVE ann paid", "OK"), ("CONFIRM paid", "OK")]);
    for (window, call, reason) in [
        ("", "RESERVE s bob new QTY 2", "SOLDOUT"),
        ("", "RESERVE s ann new", "LIMIT"),
        ("", "RESERVE s cat late", "EXPIRED"),
        ("", "RESERVE s bob gone", "CANCELLED"),
        ("", "CONFIRM s gone", "CANCELLED"),
        ("", "CONFIRM s new", "UNKNOWN"),
        ("", "CANCEL s new REFUND", "UNKNOWN"),
        ("", "CANCEL s paid", "SOLD"),
        ("FROM 2027-01-03T00:00:00Z", "RESERVE s ann new QTY 2", "EARLY"),
        ("FROM 0 UNTIL 2027-01-02T00:00:00Z", "RESERVE s ann new QTY 2", "CLOSED"),
    ] {
        shop.client.assert_ok(format!("STOCK.SET s 2 {window}"));
        shop.server.assert_no_change("s", || {
            shop.client.call(format!("STOCK.{call} STREAM log")).assert_nil();
            assert_eq!(shop.client.call(format!("STOCK.{call} WHY")), reason);
        });
    }
}

#[test]
fn rejected_order_can_be_retried() {
    let mut shop = Shop::open("0");
    shop.assert_replies(&[("RESERVE ann o1", "SOLDOUT")]);
    shop.client.assert_ok("STOCK.SET s 1");
    shop.assert_replies(&[("RESERVE ann o1", "OK")]);
}

#[test]
fn cancel_that_arrives_before_its_reserve_is_recorded() {
    let mut shop = Shop::open("1");
    shop.assert_replies(&[
        ("CANCEL o1", "OK"),
        ("CANCEL o1", "OK"),
        ("RESERVE ann o1", "CANCELLED"),
        ("CONFIRM o1", "CANCELLED"),
    ]);
    assert_eq!(shop.get_order_state("o1"), "cancelled");
    assert_eq!(shop.get_counts(), [1, 0, 0]);
}

#[test]
fn sold_order_returns_to_stock_only_with_refund_and_only_once() {
    let mut shop = Shop::open("1");
    shop.assert_replies(&[
        ("RESERVE ann o1", "OK"),
        ("CANCEL o1", "SOLD"),
        ("CANCEL o1 REFUND", "OK"),
        ("CANCEL o1 REFUND", "OK"),
        ("CANCEL o1", "OK"),
        ("RESERVE ann o1", "CANCELLED"),
        ("CONFIRM o1", "CANCELLED"),
    ]);
    assert_eq!(shop.get_order_state("o1"), "refunded");
    assert_eq!(shop.get_counts(), [1, 0, 0]);
}

#[test]
fn each_change_fires_one_keyspace_event() {
    let Shop { server, mut client } = Shop::open("5 HOLD 1m");
    for (event, call) in [
        ("set", "STOCK.SET s 6"),
        ("reserve", "STOCK.RESERVE s ann o1"),
        ("confirm", "STOCK.CONFIRM s o1"),
        ("refund", "STOCK.CANCEL s o1 REFUND"),
        ("cancel", "STOCK.CANCEL s o2"),
    ] {
        let counter = format!("serialock_stock_{event}");
        let before = client.get_info_int(&counter);
        server.assert_change("s", &[&format!("stock.{event}")], || client.assert_ok(call));
        server.assert_no_change("s", || client.assert_ok(call));
        assert_eq!(client.get_info_int(&counter), before + 1);
    }
}

#[test]
fn with_memory_full_new_orders_are_rejected_but_reads_and_cancels_work() {
    let mut shop = Shop::open("5 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann o1", "OK")]);
    shop.client.assert_ok("CONFIG SET maxmemory 1");
    shop.client.call("STOCK.RESERVE s bob o2").assert_error("OOM", "");
    assert_eq!(shop.get_counts(), [4, 1, 0]);
    assert_eq!(shop.get_order_state("o1"), "held");
    shop.client.call("STOCK.CANCEL s unknown").assert_error("OOM", "");
    shop.assert_replies(&[("CANCEL o1", "OK")]);
}
