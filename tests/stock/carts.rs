//! `ALSO`: one order in several sales, atomically.

use harness::{Pair, Server, assert_durable, assert_same_data};

use crate::{MINUTE, START, Shop, get_sale_counts, read_log_entries};

#[test]
fn cart_is_held_sold_and_refunded_atomically_with_one_entry_for_each_sale() {
    let mut shop =
        Shop::open("10 LIMIT 0 HOLD 1m").with_cart_sales("10 LIMIT 0 HOLD 1m", "10 HOLD 1m");
    for (call, state) in [
        ("RESERVE ann a QTY 2 STREAM log ALSO t 3 also u 1", "held"),
        ("CONFIRM a STREAM log ALSO t ALSO u", "sold"),
        ("CANCEL a REFUND STREAM log ALSO u ALSO t", "refunded"),
    ] {
        shop.assert_replies(&[(call, "OK"); 2]);
        assert_eq!(shop.get_order_states("a"), [state; 3]);
    }
    let entries = [
        ["reserve s a ann 2", "reserve t a ann 3", "reserve u a ann 1"],
        ["confirm s a ann 2", "confirm t a ann 3", "confirm u a ann 1"],
        ["refund s a ann 2", "refund u a ann 1", "refund t a ann 3"],
    ];
    assert_eq!(read_log_entries(&mut shop.client), entries.concat());
}

#[test]
fn of_two_buyers_with_the_last_two_items_in_opposite_order_exactly_one_wins() {
    let server = Server::start();
    let mut client = server.client();
    for round in 0..100 {
        let [a, b] = ["a", "b"].map(|item| format!("{item}{round}"));
        client.pipeline([&a, &b].map(|key| format!("STOCK.SET {key} 1 HOLD 1h")));
        let replies = server.call_concurrently([
            format!("STOCK.RESERVE {a} ann x ALSO {b} 1"),
            format!("STOCK.RESERVE {b} bob y ALSO {a} 1"),
        ]);
        assert_eq!(replies.iter().filter(|reply| **reply == "OK").count(), 1, "{replies:?}");
        assert_eq!([&a, &b].map(|key| get_sale_counts(&mut client, key)), [[0, 1, 0]; 2]);
    }
}

#[test]
fn rejected_cart_names_the_sale_stores_nothing_and_can_be_retried() {
    let mut shop = Shop::open("10").with_cart_sales("2 LIMIT 2", "10 FROM 2027-01-02T10:01:00Z");
    shop.server.assert_no_change("s", || {
        let mut client = shop.server.client();
        for (cart, expected) in [
            ("ALSO t 3", "SOLDOUT t"),
            ("QTY 2 ALSO t 3", "LIMIT s"),
            ("STREAM log ALSO t 2 ALSO u 1", "EARLY u"),
        ] {
            assert_eq!(client.call(format!("STOCK.RESERVE s ann a WHY {cart}")), expected);
            client.call(format!("STOCK.RESERVE s ann a {cart}")).assert_nil();
        }
    });
    shop.advance_clock(MINUTE);
    shop.assert_replies(&[("RESERVE ann a ALSO t 2 ALSO u 1", "OK")]);
}

#[test]
fn rejecting_key_is_returned_byte_for_byte() {
    let mut shop = Shop::open("10");
    let key = b"\xff \r\n+OK\0".as_slice();
    shop.client.call_args(&[b"STOCK.SET", key, b"0"]);
    let mut call = Vec::from_iter("STOCK.RESERVE s ann a WHY ALSO".split(' ').map(str::as_bytes));
    call.extend([key, b"1"]);
    assert_eq!(shop.client.call_args(&call).bytes(), [b"SOLDOUT ", key].concat());
}

#[test]
fn late_confirmation_sells_the_whole_cart_or_closes_all_of_it() {
    let mut shop = Shop::open("5 HOLD 1m").with_cart_sales("2 HOLD 1m", "5 HOLD 1h");
    shop.assert_replies(&[
        ("RESERVE ann a ALSO t 1 ALSO u 1", "OK"),
        ("RESERVE bob b ALSO t 1 ALSO u 1", "OK"),
    ]);
    shop.advance_clock(MINUTE);
    shop.client.assert_ok("STOCK.RESERVE t cat c");
    shop.assert_replies(&[
        ("CONFIRM a ALSO t ALSO u", "OK"),
        ("CONFIRM b STREAM log ALSO t ALSO u", "EXPIRED t"),
    ]);
    assert_eq!(
        [shop.get_order_states("a"), shop.get_order_states("b")],
        [["sold"; 3], ["expired"; 3]]
    );
    shop.client.assert_ok("STOCK.CANCEL t c");
    shop.assert_replies(&[("CONFIRM b STREAM log ALSO t ALSO u", "EXPIRED s")]);
    assert_eq!(get_sale_counts(&mut shop.client, "u"), [4, 0, 1]);
    let closed = ["s", "t", "u"].map(|key| format!("expire {key} b bob 1"));
    assert_eq!(read_log_entries(&mut shop.client), closed);
}

#[test]
fn cart_with_one_part_in_another_state_is_unchanged() {
    let mut shop = Shop::open("5 HOLD 1m").with_cart_sales("5 HOLD 1m", "5");
    shop.assert_replies(&[("RESERVE ann a ALSO t 1", "OK"), ("RESERVE bob b ALSO u 1", "OK")]);
    shop.client.assert_ok("STOCK.CANCEL t a");
    shop.assert_replies(&[
        ("CONFIRM a ALSO t", "CANCELLED t"),
        ("CONFIRM a ALSO u", "UNKNOWN u"),
        ("RESERVE ann a ALSO u 1 ALSO t 1", "CANCELLED t"),
        ("CANCEL b ALSO u", "SOLD u"),
        ("CANCEL b REFUND ALSO t", "UNKNOWN t"),
    ]);
    assert_eq!(
        [shop.get_order_states("a"), shop.get_order_states("b")],
        [["held", "cancelled", "-"], ["held", "-", "sold"]]
    );
    shop.assert_replies(&[("CANCEL b REFUND ALSO u", "OK")]);
    assert_eq!(shop.get_order_states("b"), ["cancelled", "-", "refunded"]);
}

#[test]
fn cancellation_that_arrives_before_its_cart_rejects_it() {
    let mut shop = Shop::open("5").with_cart_sales("5", "5");
    shop.assert_replies(&[("CANCEL a ALSO t", "OK"), ("RESERVE ann a ALSO t 1", "CANCELLED s")]);
}

#[test]
fn each_sale_fires_keyspace_events() {
    let Shop { server, mut client } = Shop::open("5 HOLD 1m").with_cart_sales("5 HOLD 1m", "5");
    server.assert_change("t", &["stock.reserve"], || {
        client.assert_ok("STOCK.RESERVE s ann a ALSO t 1")
    });
    server.clock().step_ms(MINUTE);
    let events = ["stock.lapse", "stock.confirm"];
    server.assert_change("t", &events, || client.assert_ok("STOCK.CONFIRM s a ALSO t"));
}

#[test]
fn cart_waits_for_the_replica_and_is_replicated_atomically() {
    let pair = Pair::start_with(Server::builder().clock_at(START));
    let mut reader = pair.replica.client();
    pair.primary.client().pipeline(["STOCK.SET s 5 HOLD 1h", "STOCK.SET t 5 HOLD 1h"]);
    for (call, counts) in [
        ("STOCK.RESERVE s ann a STREAM log ALSO t 1", [4, 1, 0]),
        ("STOCK.CONFIRM s a ALSO t", [4, 0, 1]),
        ("STOCK.CANCEL s a REFUND ALSO t", [5, 0, 0]),
    ] {
        assert_eq!(pair.call_and_assert_confirmation(call), "OK");
        assert_eq!(["s", "t"].map(|key| get_sale_counts(&mut reader, key)), [counts; 2]);
    }
    assert_same_data(&pair.primary, &pair.replica);
}

#[test]
fn reader_of_the_replica_never_sees_half_a_cart() {
    let Pair { primary, replica } = Pair::start();
    primary.client().pipeline(["s", "t"].map(|key| format!("STOCK.SET {key} 9000 LIMIT 0")));
    std::thread::scope(|scope| {
        // Long names, so that the replica's reads often end in the middle of a cart.
        let carts = (0..3000).map(|n| format!("STOCK.RESERVE s ann {n:0500} ASYNC ALSO t 1"));
        let mut writer = primary.client();
        scope.spawn(move || writer.pipeline(carts));
        let mut reader = replica.client();
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
        loop {
            let sales = reader.multi(["STOCK.INFO s", "STOCK.INFO t"]);
            assert_eq!(sales.array()[0], sales.array()[1]);
            if sales.array()[0].field("sold") == 3000 {
                break;
            }
            assert!(std::time::Instant::now() < deadline, "the replica has {sales:?}");
        }
    });
}

#[test]
fn truncated_aof_has_the_whole_cart_or_none_of_it() {
    let mut server = Server::builder().config("appendonly yes\nappendfsync no").start();
    let mut client = server.client();
    let aof = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    let keys = ["s", "t", "u"];
    client.pipeline(keys.map(|key| format!("STOCK.SET {key} 10")));
    let before = std::fs::read(&aof).unwrap().len();
    client.assert_ok("STOCK.RESERVE s ann o1 STREAM log ALSO t 1 ALSO u 1");
    let complete_aof = std::fs::read(&aof).unwrap();

    for length in (before..=complete_aof.len()).rev().step_by(37) {
        server.kill();
        std::fs::write(&aof, &complete_aof[..length]).unwrap();
        server.restart_after_power_cut();
        let (mut client, sold) = (server.client(), i64::from(length == complete_aof.len()));
        assert_eq!(
            keys.map(|key| get_sale_counts(&mut client, key)[2]),
            [sold; 3],
            "truncated at {length}"
        );
        assert_eq!(client.call("XLEN log"), 3 * sold, "truncated at {length}");
    }
}

#[test]
fn cart_of_100_sales_reaches_the_replica_the_aof_and_the_rdb() {
    let write = |server: &Server| {
        let mut client = server.client();
        client.pipeline((0..100).map(|n| format!("STOCK.SET s{n} 100 LIMIT 0 HOLD 1d")));
        let also = String::from_iter((1..100).map(|n| format!(" ALSO s{n} {}", n + 1)));
        client.assert_ok(format!("STOCK.RESERVE s0 ann a STREAM log{also}"));
    };
    assert_durable(START, write, |server| {
        let mut client = server.client();
        for n in 0..100 {
            assert_eq!(get_sale_counts(&mut client, &format!("s{n}")), [99 - n, n + 1, 0]);
        }
        assert_eq!(client.call("XLEN log"), 100);
    });
}
