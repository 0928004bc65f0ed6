//! `STOCK.REAP`: unpaid orders are closed permanently.

use harness::{Pair, Server, assert_durable, assert_same_data};

use crate::{MINUTE, START, Shop, count_ok, get_counts, read_log_entries};

#[test]
fn payment_after_the_reap_is_expired_though_stock_is_left() {
    let mut shop = Shop::open("10 LIMIT 2 HOLD 1m");
    shop.assert_replies(&[
        ("RESERVE ann a QTY 2", "OK"),
        ("RESERVE bob paid", "OK"),
        ("RESERVE cat cancelled", "OK"),
        ("RESERVE dan 订单", "OK"),
    ]);
    shop.advance_clock(MINUTE - 1);
    shop.server.assert_no_change("s", || {
        assert_eq!(shop.client.call("STOCK.REAP s STREAM log").array().len(), 0);
    });
    shop.assert_replies(&[("RESERVE eve young", "OK")]);
    shop.advance_clock(1);
    shop.assert_replies(&[("CONFIRM paid", "OK"), ("CANCEL cancelled", "OK")]);
    shop.server.assert_change("s", &["stock.expire"], || {
        assert_eq!(shop.client.call("STOCK.REAP s STREAM log").texts(), ["a", "订单"]);
    });
    assert_eq!(shop.client.call("STOCK.REAP s STREAM log").array().len(), 0);
    shop.assert_replies(&[("CONFIRM a STREAM log", "EXPIRED"), ("RESERVE ann a QTY 2", "EXPIRED")]);
    assert_eq!(shop.get_counts(), [8, 1, 1]);
    assert_eq!(read_log_entries(&mut shop.client), ["expire s a ann 2", "expire s 订单 dan 1"]);
}

#[test]
fn thousands_are_closed_oldest_first_100_at_a_time_by_default_and_1000_at_most() {
    let mut shop = Shop::open("9000 HOLD 1m");
    let holds = (0..5000).map(|n| format!("STOCK.RESERVE s buyer{n} o{n}"));
    assert_eq!(count_ok(&mut shop.client, holds), 5000);
    shop.advance_clock(MINUTE);
    let mut names = (0..5000).map(|n| format!("o{n}"));
    for (options, length) in [("", 100), ("COUNT 1", 1), ("count 100000", 1000), ("COUNT 999", 999)]
    {
        let closed = shop.client.call(format!("STOCK.REAP s {options}")).texts();
        assert_eq!(closed, Vec::from_iter(names.by_ref().take(length)));
    }
    shop.assert_replies(&[("CONFIRM o2099", "EXPIRED"), ("CONFIRM o2100", "OK")]);
    let again = (0..5000).map(|n| format!("STOCK.RESERVE s buyer{n} again{n}"));
    assert_eq!(count_ok(&mut shop.client, again), 4999);
}

#[test]
fn reap_of_one_sale_stops_the_whole_cart_even_with_full_memory() {
    let mut shop = Shop::open("5 HOLD 1m").with_cart_sales("5 HOLD 1m", "5 HOLD 1h");
    shop.assert_replies(&[("RESERVE ann a ALSO t 1 ALSO u 1", "OK")]);
    shop.advance_clock(MINUTE);
    shop.client.assert_ok("CONFIG SET maxmemory 1");
    assert_eq!(shop.client.call("STOCK.REAP t").texts(), ["a"]);
    shop.assert_replies(&[("CONFIRM a ALSO t ALSO u", "EXPIRED t")]);
    assert_eq!(shop.get_order_states("a"), ["expired"; 3]);
}

#[test]
fn huge_key_is_copied_to_the_stream_only_a_few_times_a_call() {
    let (mut shop, key) = (Shop::open("0"), "k".repeat(400_000));
    shop.client.assert_ok(format!("STOCK.SET {key} 5 LIMIT 0 HOLD 1m"));
    assert_eq!(
        count_ok(&mut shop.client, (0..5).map(|n| format!("STOCK.RESERVE {key} ann o{n}"))),
        5
    );
    shop.advance_clock(MINUTE);
    let mut reap = || shop.client.call(format!("STOCK.REAP {key} STREAM log")).array().len();
    assert_eq!([reap(), reap(), reap()], [3, 2, 0]);
}

#[test]
fn invalid_call_closes_nothing() {
    let mut shop = Shop::open("5 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.advance_clock(MINUTE);
    let calls = [
        ("STOCK.REAP missing", "no sale"),
        ("STOCK.REAP s COUNT 0", "COUNT"),
        ("STOCK.REAP s 10", "10"),
    ];
    shop.server.assert_rejected("s", "ERR", &calls);
    shop.client.assert_ok("SET text 1");
    shop.server.assert_rejected("s", "WRONGTYPE", &[("STOCK.REAP s STREAM text", "")]);
}

#[test]
fn reap_that_closes_orders_waits_for_the_replica() {
    let pair = Pair::start_with(Server::builder().clock_at(START));
    let mut client = pair.primary.client();
    client.pipeline(["STOCK.SET s 5 HOLD 1m", "STOCK.RESERVE s ann a"]);
    pair.partition_replica();
    assert_eq!(client.call("STOCK.REAP s").array().len(), 0);
    pair.primary.clock().step_ms(MINUTE);
    let mut reaper = pair.primary.start_waiter("STOCK.REAP s STREAM log");
    reaper.assert_still_waiting();
    pair.restore_replica_link();
    assert_eq!(reaper.read().texts(), ["a"]);
    assert_eq!(pair.replica.client().call("STOCK.GET s a").field("state"), "expired");
    assert_same_data(&pair.primary, &pair.replica);
}

#[test]
fn closed_and_open_orders_reach_the_replica_the_aof_and_the_rdb() {
    let write = |server: &Server| {
        let mut client = server.client();
        client.assert_ok("STOCK.SET s 1000 LIMIT 0 HOLD 1m");
        assert_eq!(
            count_ok(&mut client, (0..600).map(|n| format!("STOCK.RESERVE s ann o{n}"))),
            600
        );
        server.clock().step_ms(MINUTE);
        assert_eq!(client.call("STOCK.REAP s COUNT 300 STREAM log").array().len(), 300);
    };
    assert_durable(START, write, |server| {
        let mut client = server.client();
        assert_eq!(client.call("STOCK.CONFIRM s o299 WHY"), "EXPIRED");
        assert_eq!(client.call("STOCK.REAP s COUNT 1").texts(), ["o300"]);
        assert_eq!(get_counts(&mut client), [1000, 0, 0]);
    });
}
