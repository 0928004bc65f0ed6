//! `REFUND QTY n REF name`: an idempotent partial refund.

use harness::{Pair, Server, assert_durable};

use crate::{START, Shop, get_counts, read_log_entries};

fn start_shop_with_six_sold() -> Shop {
    let mut shop = Shop::open("10 LIMIT 6");
    shop.assert_replies(&[("RESERVE ann a QTY 6", "OK")]);
    shop
}

#[test]
fn four_of_six_return_to_stock_and_to_the_limit_once() {
    let mut shop = start_shop_with_six_sold();
    shop.assert_replies(&[("CANCEL a REFUND QTY 4 REF r1 STREAM log", "OK"); 2]);
    assert_eq!(shop.get_counts(), [8, 0, 2]);
    let order = shop.client.call("STOCK.GET s a");
    assert_eq!([order.field("qty"), order.field("refunded")], [6, 4]);
    assert_eq!(read_log_entries(&mut shop.client), ["refund s a ann 4 r1"]);
    shop.assert_replies(&[
        ("RESERVE ann a QTY 6", "OK"),
        ("CONFIRM a", "OK"),
        ("CANCEL a", "SOLD"),
        ("RESERVE ann b QTY 5", "LIMIT"),
        ("RESERVE ann b QTY 4", "OK"),
        // A name belongs to its order.
        ("CANCEL b ref r1 qty 01 refund", "OK"),
    ]);
    assert_eq!(shop.get_counts(), [5, 0, 5]);
}

#[test]
fn last_unit_makes_the_order_refunded_and_resends_stay_ok() {
    for (rest, entry) in [("QTY 2 REF 退款", "refund s a ann 2 退款"), ("", "refund s a ann 2")]
    {
        let mut shop = start_shop_with_six_sold();
        let (first, last) =
            ("CANCEL a REFUND QTY 4 REF r1", &*format!("CANCEL a REFUND STREAM log {rest}"));
        shop.assert_replies(&[
            (first, "OK"),
            (last, "OK"),
            (first, "OK"),
            (last, "OK"),
            ("CONFIRM a", "CANCELLED"),
        ]);
        assert_eq!(shop.get_counts(), [10, 0, 0]);
        assert_eq!(shop.get_order_state("a"), "refunded");
        assert_eq!(shop.client.call("STOCK.GET s a").field("refunded"), 6);
        assert_eq!(read_log_entries(&mut shop.client), [entry]);
    }
}

#[test]
fn impossible_refund_is_never_ok() {
    let mut shop = start_shop_with_six_sold();
    shop.assert_replies(&[
        ("CANCEL a REFUND QTY 4 REF r1", "OK"),
        ("RESERVE bob gone", "OK"),
        ("CANCEL gone REFUND", "OK"),
        ("CANCEL nobody REFUND QTY 1 REF r1", "UNKNOWN"),
    ]);
    shop.client.assert_ok("STOCK.SET s 10 HOLD 1h");
    shop.assert_replies(&[("RESERVE cat unpaid QTY 2", "OK")]);
    let calls = [
        ("a REFUND QTY 3 REF r2", "more than the 2"),
        ("a REFUND QTY 1 REF r1", "was for QTY 4"),
        ("gone REFUND QTY 1 REF r1", "is refunded"),
        ("unpaid REFUND QTY 1 REF r1", "is held"),
        ("a REFUND QTY 1", "REF"),
        ("a REFUND REF r2", "QTY"),
        ("a QTY 1 REF r2", "REFUND"),
        ("a REFUND QTY 0 REF r2", "QTY"),
        (&format!("a REFUND QTY 1 REF {}", "r".repeat(513)), "512"),
    ];
    let calls = calls.map(|(call, substring)| (format!("STOCK.CANCEL s {call}"), substring));
    shop.server.assert_rejected("s", "ERR", &calls);
}

#[test]
fn full_memory_rejects_a_new_name_but_not_a_resend_or_a_whole_refund() {
    let mut shop = start_shop_with_six_sold();
    shop.assert_replies(&[("CANCEL a REFUND QTY 1 REF r1", "OK")]);
    shop.client.assert_ok("CONFIG SET maxmemory 1");
    shop.client.call("STOCK.CANCEL s a REFUND QTY 1 REF r2").assert_error("OOM", "");
    shop.assert_replies(&[("CANCEL a REFUND QTY 1 REF r1", "OK"), ("CANCEL a REFUND", "OK")]);
}

#[test]
fn partial_refund_waits_for_the_replica() {
    let pair = Pair::start();
    pair.primary.client().pipeline(["STOCK.SET s 6 LIMIT 0", "STOCK.RESERVE s ann a QTY 6"]);
    assert_eq!(pair.call_and_assert_confirmation("STOCK.CANCEL s a REFUND QTY 4 REF r1"), "OK");
    assert_eq!(get_counts(&mut pair.replica.client()), [4, 0, 2]);
}

#[test]
fn refunded_units_that_were_sold_again_or_withdrawn_reach_the_replica_the_aof_and_the_rdb() {
    let write = |server: &Server| {
        let mut client = server.client();
        for call in [
            "SET s 6 LIMIT 6",
            "RESERVE s ann a QTY 6",
            "CANCEL s a REFUND QTY 3 REF r1",
            "CANCEL s a REFUND QTY 1 REF r2",
            "RESERVE s bob b QTY 3",
            "SET s 5",
        ] {
            client.assert_ok(format!("STOCK.{call}"));
        }
    };
    assert_durable(START, write, |server| {
        let mut client = server.client();
        client.assert_ok("STOCK.CANCEL s a REFUND QTY 3 REF r1");
        assert_eq!(get_counts(&mut client), [0, 0, 5]);
        client.assert_ok("STOCK.CANCEL s a REFUND QTY 2 REF r3");
        assert_eq!(get_counts(&mut client), [2, 0, 3]);
    });
}
