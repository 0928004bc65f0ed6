//! `STOCK.EXTEND`.

use harness::{Replica, Server, assert_same_data, assert_survives_reload, unix_ms};

use crate::{MINUTE, START, Shop, count_ok, get_counts, read_log_entries};

impl Shop {
    /// Returns the order's deadline in minutes after [`START`].
    fn get_deadline(&mut self, order: &str) -> i64 {
        let deadline = self.client.call(format!("STOCK.GET s {order}")).field("deadline").int();
        (deadline - unix_ms(START)) / MINUTE
    }
}

#[test]
fn deadline_moves_later_and_never_earlier() {
    let mut shop = Shop::open("1 HOLD 5m");
    shop.assert_replies(&[("RESERVE ann a", "OK"), ("EXTEND a 1m", "OK")]);
    assert_eq!(shop.get_deadline("a"), 5);
    shop.advance_clock(4 * MINUTE);
    shop.assert_replies(&[("EXTEND a 10m STREAM log", "OK")]);
    assert_eq!(shop.get_deadline("a"), 14);
    assert_eq!(read_log_entries(&mut shop.client), ["extend s a ann 1"]);
    assert_survives_reload(&shop.server);
    shop.advance_clock(10 * MINUTE - 1);
    shop.assert_replies(&[("RESERVE bob b", "SOLDOUT")]);
    shop.advance_clock(1);
    shop.assert_replies(&[("RESERVE bob b", "OK")]);
}

#[test]
fn only_an_unpaid_order_is_extended() {
    let mut shop = Shop::open("9 HOLD 5m");
    shop.assert_replies(&[
        ("RESERVE ann sold", "OK"),
        ("CONFIRM sold", "OK"),
        ("CANCEL cancelled", "OK"),
        ("EXTEND sold 1h", "SOLD"),
        ("EXTEND cancelled 1h", "CANCELLED"),
        ("EXTEND unknown 1h", "UNKNOWN"),
    ]);
    shop.client.call("STOCK.EXTEND s sold 1h").assert_nil();
    let calls = [
        ("STOCK.EXTEND s sold 0s", "duration"),
        ("STOCK.EXTEND s sold 60", "60s"),
        ("STOCK.EXTEND typo sold 1h", "no sale"),
    ];
    shop.server.assert_rejected("s", "ERR", &calls);
}

#[test]
fn lapsed_hold_is_taken_again_only_if_stock_and_the_limit_allow() {
    let mut shop = Shop::open("3 HOLD 1m");
    shop.assert_replies(&[
        ("RESERVE ann a", "OK"),
        ("RESERVE bob b", "OK"),
        ("RESERVE cat c", "OK"),
    ]);
    shop.advance_clock(MINUTE);
    shop.assert_replies(&[
        ("RESERVE ann again", "OK"),
        ("EXTEND a 5m STREAM log", "EXPIRED"),
        ("EXTEND b 5m", "OK"),
        ("RESERVE dan d", "OK"),
        ("EXTEND c 5m", "EXPIRED"),
        ("CANCEL d", "OK"),
        ("CONFIRM c", "EXPIRED"),
    ]);
    assert_eq!((shop.get_counts(), shop.get_deadline("b")), ([1, 2, 0], 6));
    assert_eq!(read_log_entries(&mut shop.client), ["expire s a ann 1"]);
}

#[test]
fn cart_is_extended_or_expires_as_a_whole() {
    let mut shop = Shop::open("5 HOLD 1h").with_cart_sales("1 HOLD 1m", "5 HOLD 1m");
    shop.assert_replies(&[
        ("RESERVE ann a ALSO t 1", "OK"),
        ("EXTEND a 2h ALSO t ALSO u", "UNKNOWN u"),
        ("EXTEND a 2m ALSO t", "OK"),
    ]);
    shop.advance_clock(MINUTE);
    assert_eq!(shop.get_order_states("a"), ["held", "held", "-"]);
    assert_eq!(shop.get_deadline("a"), 60);
    shop.advance_clock(MINUTE);
    shop.client.assert_ok("STOCK.RESERVE t bob b");
    shop.assert_replies(&[("EXTEND a 2m ALSO t", "EXPIRED t")]);
    assert_eq!(shop.get_order_states("a"), ["expired", "expired", "-"]);
}

#[test]
fn holds_among_many_lapsed_ones_are_extended_on_the_replica_too() {
    let mut shop = Shop::open("5000 LIMIT 0 HOLD 1m");
    count_ok(&mut shop.client, (0..5000).map(|order| format!("STOCK.RESERVE s ann {order}")));
    let replica = Replica::start(Server::builder().clock(shop.server.clock()), &shop.server);
    shop.advance_clock(MINUTE);
    let extensions = (0..5000).step_by(100).map(|order| format!("STOCK.EXTEND s {order} 1m"));
    assert_eq!(count_ok(&mut shop.client, extensions), 50);
    assert_same_data(&shop.server, &replica);
    assert_eq!(get_counts(&mut replica.client()), [4950, 50, 0]);
    shop.advance_clock(MINUTE);
    assert_eq!(shop.get_counts(), [5000, 0, 0]);
}
