//! `STOCK.SCAN`: iterating over a sale's orders.

use std::collections::HashSet;

use harness::{Reply, unix_ms};

use crate::{MINUTE, START, Shop, count_ok, format_map, scan_orders};

fn start_shop_with_holds(count: usize) -> Shop {
    let mut shop = Shop::open("1000000 LIMIT 0 HOLD 1m");
    let holds = (0..count).map(|n| format!("STOCK.RESERVE s buyer{} o{n}", n % 7));
    assert_eq!(count_ok(&mut shop.client, holds), count);
    shop
}

fn collect_order_names(orders: &[Reply]) -> HashSet<String> {
    orders.iter().map(|order| order.field("order").text()).collect()
}

#[test]
fn scan_finds_lapsed_holds() {
    let mut shop = start_shop_with_holds(1);
    shop.advance_clock(MINUTE);
    let orders = scan_orders(&mut shop.client, "", |_| panic!("one order fits a page"));
    let deadline = unix_ms(START) + MINUTE;
    assert_eq!(
        orders.iter().map(format_map).collect::<Vec<_>>(),
        [format!(
            r#"order="o0" buyer="buyer0" qty=1 state="lapsed" deadline={deadline} refunded=0"#
        )]
    );
}

#[test]
fn page_has_100_orders_by_default_and_1000_at_most() {
    let mut shop = start_shop_with_holds(2500);
    for (options, length) in
        [("", 100), ("COUNT 1", 1), ("count 1000", 1000), ("COUNT 100000", 1000)]
    {
        let page = shop.client.call(format!("STOCK.SCAN s 0 {options}"));
        assert_eq!(page.array()[1].array().len(), length, "{options}");
    }
}

#[test]
fn scan_without_writes_returns_each_order_once_at_any_page_size() {
    for count in [0, 1024] {
        let mut shop = start_shop_with_holds(count);
        for page in [1, 7, 256, 512, 1000] {
            let orders = scan_orders(&mut shop.client, &format!("COUNT {page}"), |_| {});
            assert_eq!((orders.len(), collect_order_names(&orders).len()), (count, count));
        }
    }
}

#[test]
fn scan_returns_every_order_that_existed_throughout_while_writes_continue() {
    let Shop { server, mut client } = start_shop_with_holds(3000);
    let mut page = 0;
    let orders = scan_orders(&mut client, "COUNT 50", |client| {
        page += 1;
        // New names on both sides of the old ones, in case the order is by name.
        let new = (0..30).map(|n| format!("STOCK.RESERVE s late {}{page}-{n}", ["a", "z"][n % 2]));
        assert_eq!(count_ok(client, new), 30);
        client.call(format!("STOCK.CONFIRM s o{}", page * 37 % 3000));
        client.call(format!("STOCK.CANCEL s o{} REFUND", page * 91 % 3000));
        server.clock().step_ms(2000);
        if page % 20 == 0 {
            client.assert_ok("DEBUG RELOAD");
        }
    });
    let seen = collect_order_names(&orders);
    assert_eq!((0..3000).find(|n| !seen.contains(&format!("o{n}"))), None);
}

#[test]
fn cursor_past_the_end_ends_the_scan() {
    let mut shop = start_shop_with_holds(3);
    for cursor in [3, 4, u32::MAX] {
        let page = shop.client.call(format!("STOCK.SCAN s {cursor}"));
        assert_eq!(page.array()[0], "0");
    }
}

#[test]
fn buyers_orders_come_oldest_first_in_full_pages_while_writes_continue() {
    let Shop { server, mut client } = start_shop_with_holds(3000);
    let mut pages = 1;
    let orders = scan_orders(&mut client, "buyer buyer3 COUNT 50", |client| {
        pages += 1;
        client.assert_ok(format!("STOCK.RESERVE s buyer4 other{pages}"));
        client.assert_ok("DEBUG RELOAD");
        server.clock().step_ms(20_000);
    });
    let expected = Vec::from_iter((3..3000).step_by(7).map(|n| format!("o{n}")));
    assert_eq!(Vec::from_iter(orders.iter().map(|order| order.field("order").text())), expected);
    assert_eq!(pages, expected.len().div_ceil(50));
}

#[test]
fn buyer_scan_returns_no_other_buyers_orders() {
    let mut shop = start_shop_with_holds(20);
    shop.client.assert_ok("STOCK.CANCEL s no-buyer");
    for buyer in ["nobody", "''", "BUYER0"] {
        assert_eq!(scan_orders(&mut shop.client, &format!("BUYER {buyer}"), |_| {}).len(), 0);
    }
    for cursor in [1, 20] {
        let reply = shop.client.call(format!("STOCK.SCAN s {cursor} BUYER buyer0"));
        reply.assert_error("ERR", "cursor");
    }
    for call in ["s 21", "s 4294967303", "missing 0"] {
        let page = shop.client.call(format!("STOCK.SCAN {call} BUYER buyer0"));
        assert!(page.array()[0] == "0" && page.array()[1].array().is_empty(), "{call}");
    }
}
