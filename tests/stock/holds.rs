//! Holds that lapse, and payments that come late.

use crate::{MINUTE, Shop, count_ok, scan_orders};

#[test]
fn hold_returns_to_stock_at_its_deadline() {
    let mut shop = Shop::open("2 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann o1", "OK"), ("RESERVE bob o2", "OK")]);
    shop.advance_clock(MINUTE - 1);
    // A resend does not renew the hold.
    shop.assert_replies(&[
        ("RESERVE ann o1", "OK"),
        ("CONFIRM o2", "OK"),
        ("RESERVE cat o3", "SOLDOUT"),
    ]);
    assert_eq!(shop.get_counts(), [0, 1, 1]);
    shop.advance_clock(1);
    assert_eq!(shop.get_counts(), [1, 0, 1]);
    assert_eq!(shop.get_order_state("o1"), "lapsed");
    shop.assert_replies(&[("RESERVE ann o1", "EXPIRED"), ("RESERVE ann o4", "OK")]);
}

#[test]
fn late_payment_cannot_oversell() {
    let mut shop = Shop::open("1 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.advance_clock(MINUTE);
    shop.assert_replies(&[
        ("RESERVE bob b", "OK"),
        ("CONFIRM a", "EXPIRED"),
        ("CANCEL b", "OK"),
        ("CANCEL b", "OK"),
        ("CONFIRM a", "EXPIRED"),
        ("CANCEL a REFUND", "OK"),
    ]);
    assert_eq!(shop.get_order_state("a"), "expired");
    assert_eq!(shop.get_counts(), [1, 0, 0]);
}

#[test]
fn late_payment_succeeds_if_stock_and_limit_allow() {
    let mut shop = Shop::open("10 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a1", "OK"), ("RESERVE bob b1", "OK")]);
    shop.advance_clock(MINUTE);
    shop.assert_replies(&[
        ("CONFIRM a1", "OK"),
        ("RESERVE ann a2", "LIMIT"),
        ("RESERVE bob b2", "OK"),
        ("CONFIRM b1", "EXPIRED"),
    ]);
    assert_eq!(shop.get_counts(), [8, 1, 1]);
    assert_eq!(shop.client.get_info_int("serialock_stock_expire"), 1);
}

#[test]
fn cancelling_a_hold_returns_its_units_once() {
    let mut shop = Shop::open("2 HOLD 1m");
    shop.assert_replies(&[
        ("RESERVE ann a", "OK"),
        ("RESERVE bob b", "OK"),
        ("CANCEL a REFUND", "OK"),
    ]);
    shop.advance_clock(MINUTE);
    shop.assert_replies(&[("CANCEL b", "OK"), ("CONFIRM b", "CANCELLED")]);
    assert_eq!([shop.get_order_state("a"), shop.get_order_state("b")], ["cancelled"; 2]);
    assert_eq!(shop.get_counts(), [2, 0, 0]);
}

#[test]
fn hold_keeps_its_deadline_when_the_setting_changes() {
    let mut shop = Shop::open("3 HOLD 10m");
    shop.assert_replies(&[("RESERVE ann long", "OK")]);
    shop.client.assert_ok("STOCK.SET s 3 HOLD 1m");
    shop.assert_replies(&[("RESERVE bob short", "OK")]);
    shop.client.assert_ok("STOCK.SET s 3 HOLD 0s");
    shop.assert_replies(&[("RESERVE cat none", "OK")]);
    shop.advance_clock(MINUTE);
    let states = ["long", "short", "none"].map(|order| shop.get_order_state(order));
    assert_eq!(states, ["held", "lapsed", "sold"]);
}

#[test]
fn clock_rollback_does_not_restore_a_hold_whose_unit_was_resold() {
    let mut shop = Shop::open("1 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.advance_clock(MINUTE);
    shop.assert_replies(&[("RESERVE bob b", "OK")]);
    shop.advance_clock(-MINUTE);
    assert_eq!(shop.get_counts(), [0, 1, 0]);
    shop.assert_replies(&[("CONFIRM a", "EXPIRED"), ("CONFIRM b", "OK")]);
}

#[test]
fn holds_last_their_duration_after_a_wrong_clock_is_corrected() {
    let mut shop = Shop::open("5 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.advance_clock(1000 * MINUTE);
    shop.assert_replies(&[("RESERVE bob b", "OK"), ("CONFIRM b", "OK")]);
    shop.advance_clock(-1000 * MINUTE);
    shop.assert_replies(&[("RESERVE cat c", "OK")]);
    shop.advance_clock(MINUTE - 1);
    assert_eq!(shop.get_order_state("c"), "held");
    shop.advance_clock(1);
    assert_eq!(shop.get_order_state("c"), "lapsed");
}

#[test]
fn reads_of_lapsed_holds_change_nothing() {
    let mut shop = Shop::open("5 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.advance_clock(MINUTE);
    shop.server.assert_no_change("s", || {
        for read in ["STOCK.INFO s", "STOCK.GET s a", "STOCK.SCAN s 0"] {
            shop.client.call(read).array();
        }
    });
}

#[test]
fn first_write_after_a_lapse_fires_its_event() {
    let Shop { server, mut client } = Shop::open("5 HOLD 1m");
    client.assert_ok("STOCK.RESERVE s ann a");
    server.clock().step_ms(MINUTE);
    server.assert_change("s", &["stock.lapse", "stock.confirm"], || {
        client.assert_ok("STOCK.CONFIRM s a")
    });
}

/// Reserves one unit for each buyer in the range, in an order named after the round.
fn reserve_for_buyers(shop: &mut Shop, round: &str, buyers: impl Iterator<Item = u32>) -> usize {
    let calls = buyers.map(|n| format!("STOCK.RESERVE s buyer{n} {round}{n}"));
    count_ok(&mut shop.client, calls)
}

#[test]
fn when_thousands_of_holds_lapse_at_once_every_unit_and_buyer_is_free_at_once() {
    let mut shop = Shop::open("5000 HOLD 1m");
    assert_eq!(reserve_for_buyers(&mut shop, "first", 0..5000), 5000);
    shop.advance_clock(MINUTE);
    assert_eq!(shop.get_counts(), [5000, 0, 0]);
    // The newest holds first: the last that incremental expiry would reach.
    assert_eq!(reserve_for_buyers(&mut shop, "second", (2000..5000).rev()), 3000);
    assert_eq!(reserve_for_buyers(&mut shop, "third", 2000..5000), 0);

    let late = (0..5000).rev().map(|n| format!("STOCK.CONFIRM s first{n}"));
    assert_eq!(count_ok(&mut shop.client, late), 2000);
    assert_eq!(shop.get_counts(), [0, 3000, 2000]);
}

#[test]
fn one_call_can_use_all_units_of_thousands_of_lapsed_holds() {
    for call in ["STOCK.RESERVE s whale big QTY 5000", "STOCK.SET s 0"] {
        let mut shop = Shop::open("5000 LIMIT 5000 HOLD 1m");
        let holds = (0..5000).map(|n| format!("STOCK.RESERVE s whale o{n}"));
        assert_eq!(count_ok(&mut shop.client, holds), 5000);
        shop.advance_clock(MINUTE);
        shop.client.assert_ok(call);
        assert_eq!(shop.get_counts()[0], 0);
    }
}

#[test]
fn interleaved_short_and_long_holds_lapse_each_at_their_own_time() {
    let mut shop = Shop::open("9000 LIMIT 3");
    let calls = (0..3000).flat_map(|n| {
        [
            format!("STOCK.SET s 9000 HOLD {}m", 3 - n % 3),
            format!("STOCK.RESERVE s buyer{} o{n}", n / 3),
        ]
    });
    assert_eq!(count_ok(&mut shop.client, calls), 6000);
    shop.client.assert_ok("STOCK.SET s 9000 HOLD 0s");
    for minute in 1..=3 {
        shop.advance_clock(MINUTE);
        assert_eq!(reserve_for_buyers(&mut shop, &format!("again{minute}-"), 0..1000), 1000);
        assert_eq!(reserve_for_buyers(&mut shop, "greedy", 0..1000), 0);
        assert_eq!(shop.get_counts(), [6000, 3000 - 1000 * minute, 1000 * minute]);
        let orders = scan_orders(&mut shop.client, "COUNT 1000", |_| {});
        let lapsed = orders.iter().filter(|order| order.field("state") == "lapsed");
        assert_eq!(lapsed.count() as i64, 1000 * minute);
    }
}
