//! Invalid carts get a clear error, and change nothing.

use harness::{Cluster, Server, assert_survives_reload};

use crate::{MINUTE, Shop, get_sale_counts, wait_until_writes_stop};

/// Has an overdue hold, which a failed call must not return to stock.
fn start_shop_with_overdue_hold() -> Shop {
    let mut shop = Shop::open("10 LIMIT 0 HOLD 1m").with_cart_sales("10 LIMIT 0 HOLD 1m", "10");
    shop.assert_replies(&[("RESERVE ann a ALSO t 1", "OK")]);
    shop.advance_clock(MINUTE);
    shop
}

/// Each command with `options`, for a cart of `s` and `keys`.
fn format_cart_calls<'a>(
    options: &str,
    keys: &[&str],
    substring: &'a str,
) -> [(String, &'a str); 3] {
    [("RESERVE s bob b", " 1"), ("CONFIRM s a", ""), ("CANCEL s a", "")].map(|(call, qty)| {
        let also = String::from_iter(keys.iter().map(|key| format!(" ALSO {key}{qty}")));
        (format!("STOCK.{call} {options}{also}"), substring)
    })
}

#[test]
fn missing_sale_a_wrong_type_and_a_repeated_key_are_named() {
    let Shop { server, mut client } = start_shop_with_overdue_hold();
    client.assert_ok("SET text 1");
    for (code, keys, substring) in [
        ("ERR", ["t", "missing"], "no sale 'missing'"),
        ("WRONGTYPE", ["t", "text"], "'text'"),
        ("WRONGTYPE", ["t", "log"], ""),
        ("ERR", ["t", "t"], "'t' is named twice"),
        ("ERR", ["t", "s"], "'s' is named twice"),
    ] {
        server.assert_rejected("s", code, &format_cart_calls("STREAM log", &keys, substring));
    }
}

#[test]
fn invalid_syntax_is_named() {
    let shop = start_shop_with_overdue_hold();
    let calls = [
        ("STOCK.RESERVE s bob b ALSO", "ALSO needs"),
        ("STOCK.RESERVE s bob b ALSO t", "a key and a quantity"),
        ("STOCK.RESERVE s bob b ALSO t 1 ALSO", "a key and a quantity"),
        ("STOCK.RESERVE s bob b ALSO t 0", "qty '0'"),
        ("STOCK.RESERVE s bob b ALSO t 1000000001", "qty"),
        ("STOCK.RESERVE s bob b ALSO t 1 u 1", "once for each key"),
        ("STOCK.RESERVE s bob b ALSO t 1 WHY", "must come last"),
        ("STOCK.CONFIRM s a ALSO t 1", "must come last"),
        ("STOCK.CONFIRM s a ALSO t ALSO", "needs a key"),
        ("STOCK.CANCEL s a ALSO t STREAM log", "STREAM"),
        ("STOCK.CANCEL s a REFUND QTY 1 REF r ALSO t", "its own call"),
    ];
    shop.server.assert_rejected("s", "ERR", &calls);
    let many = Vec::from_iter((0..100).map(|n| n.to_string()));
    let many = Vec::from_iter(many.iter().map(String::as_str));
    shop.server.assert_rejected("s", "ERR", &format_cart_calls("", &many, "at most 100 keys"));
}

#[test]
fn order_cannot_be_resent_as_a_different_cart() {
    let mut shop = Shop::open("10 LIMIT 0").with_cart_sales("10 LIMIT 0", "0");
    shop.assert_replies(&[("RESERVE ann a ALSO t 2", "OK")]);
    let calls = [
        ("STOCK.RESERVE s ann a ALSO t 3", "quantity"),
        ("STOCK.RESERVE s bob a ALSO t 2", "buyer"),
        ("STOCK.RESERVE s ann a ALSO t 2 ALSO u 1", "'u'"),
        ("STOCK.RESERVE u ann a ALSO s 1", "'u'"),
    ];
    shop.server.assert_rejected("s", "ERR", &calls);
}

#[test]
fn stream_with_ids_for_only_part_of_a_cart_gets_none_of_it() {
    let server = Server::builder().config("appendonly yes").start();
    let mut client = server.client();
    client.pipeline(["s", "t", "u"].map(|key| format!("STOCK.SET {key} 10")));
    client.call(format!("XADD log {}-{} last entry", u64::MAX, u64::MAX - 2)).text();
    let call = [("STOCK.RESERVE s ann a STREAM log ALSO t 1 ALSO u 1", "stream")];
    server.assert_rejected("s", "ERR", &call);
    assert_survives_reload(&server);
}

#[test]
fn every_key_is_declared() {
    let mut shop = Shop::open("10");
    for (call, keys) in [
        ("RESERVE s ann a ALSO t 1 also u 2", "s t u"),
        ("RESERVE s ALSO ALSO STREAM log ALSO also 1 ALSO stream 2", "s log also stream"),
        ("CONFIRM s ALSO ALSO t ALSO u", "s t u"),
        ("CANCEL s a REFUND STREAM log ALSO t", "s log t"),
        ("REAP s COUNT 5 STREAM log", "s log"),
    ] {
        let declared = shop.client.call(format!("COMMAND GETKEYS STOCK.{call}"));
        assert_eq!(declared.texts().join(" "), keys, "{call}");
    }
}

#[test]
fn no_key_bypasses_the_acl() {
    let Shop { server, mut client } = start_shop_with_overdue_hold();
    client.assert_ok("STOCK.SET secret 10");
    client.assert_ok("STOCK.RESERVE s cat sold QTY 2");
    client.assert_ok("STOCK.CONFIRM s sold");
    client.assert_ok("ACL SETUSER shop on nopass +@all ~s ~t ~log ~ALSO ~STREAM ~1 %R~u &*");
    client.assert_ok("AUTH shop any");
    server.assert_no_change("s", || {
        for keys in [["t", "secret"], ["secret", "t"], ["t", "u"]] {
            for (call, _) in format_cart_calls("STREAM log", &keys, "") {
                client.call(&call).assert_error("NOPERM", "");
                assert!(client.eval(&call).code().is_some());
            }
        }
        // For these calls the server checks the wrong arguments as keys, and allows them all.
        for call in [
            "STOCK.CANCEL s a STREAM ALSO ALSO secret",
            "STOCK.CANCEL s a NOTIFY channel ALSO ALSO secret",
            "STOCK.CANCEL s a NOTIFY STREAM 1 STREAM hidden",
            "STOCK.CANCEL s sold REFUND QTY 1 REF stream STREAM hidden",
            "STOCK.CANCEL s sold REFUND QTY 1 REF \"STREAM\0x\" STREAM hidden",
        ] {
            client.call(call).assert_error("ERR", "reads as the keyword");
        }
    });
    client.assert_ok("STOCK.RESERVE s ALSO STREAM STREAM log ALSO t 1");
}

#[test]
fn on_a_cluster_a_cart_stays_in_one_slot_and_moves_with_it() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let (slot, mut client) = (cluster.get_slot("s"), cluster.client());
    for key in ["s", "{s}:t", "t"] {
        client.call(format!("STOCK.SET {key} 10 HOLD 1h"));
    }
    let owner = &cluster.nodes[cluster.get_slot_owner(slot)];
    wait_until_writes_stop(owner);
    owner.assert_rejected("s", "CROSSSLOT", &format_cart_calls("", &["{s}:t", "t"], ""));
    owner.assert_rejected("s", "CROSSSLOT", &format_cart_calls("STREAM log", &["{s}:t"], ""));
    assert_eq!(client.call("STOCK.RESERVE s ann a ALSO {s}:t 1"), "OK");

    let target = 1 - cluster.get_slot_owner(slot);
    let migration = cluster.begin_migration(slot, target);
    let port = cluster.nodes[target].port();
    owner.client().assert_ok(format!("MIGRATE 127.0.0.1 {port} {{s}}:t 0 10000"));
    for (call, _) in format_cart_calls("", &["{s}:t"], "") {
        let reply = owner.client().call(&call);
        assert!(reply.is_error("TRYAGAIN"), "`{call}` gave {reply:?}");
    }
    migration.move_keys();
    migration.finish();
    assert_eq!(client.call("STOCK.CONFIRM s a ALSO {s}:t"), "OK");
    let mut client = cluster.nodes[target].client();
    assert_eq!(["s", "{s}:t"].map(|key| get_sale_counts(&mut client, key)), [[9, 0, 1]; 2]);
}
