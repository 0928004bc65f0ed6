//! `STREAM`: an order's change and its stream entry are atomic.

use harness::{Cluster, Pair, Server, assert_same_data, assert_survives_reload};

use crate::{MINUTE, Shop, format_map, get_counts, read_log_entries, wait_until_writes_stop};

/// One call of each kind that would change the sale of [`start_shop_with_orders`], without its
/// stream's name.
const CHANGES: [&str; 6] = [
    "STOCK.RESERVE s dan new STREAM",
    "STOCK.CONFIRM s held STREAM",
    "STOCK.CONFIRM s lapsed STREAM",
    "STOCK.CANCEL s held STREAM",
    "STOCK.CANCEL s sold REFUND STREAM",
    "STOCK.CANCEL s unknown STREAM",
];

fn start_shop_with_orders() -> Shop {
    let mut shop = Shop::open("10 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann lapsed", "OK")]);
    shop.advance_clock(MINUTE);
    shop.assert_replies(&[
        ("RESERVE ann held", "OK"),
        ("RESERVE bob sold", "OK"),
        ("CONFIRM sold", "OK"),
    ]);
    shop
}

#[test]
fn each_change_appends_one_entry_and_its_resend_none() {
    let mut shop = Shop::open("3 LIMIT 2 HOLD 1m");
    let twice = |shop: &mut Shop, call: &str, expected| {
        shop.assert_replies(&[(&*format!("{call} STREAM log"), expected); 2]);
    };
    twice(&mut shop, "RESERVE ann a QTY 2", "OK");
    twice(&mut shop, "RESERVE bob b", "OK");
    twice(&mut shop, "RESERVE cat c", "SOLDOUT");
    twice(&mut shop, "CONFIRM a", "OK");
    shop.advance_clock(MINUTE);
    twice(&mut shop, "RESERVE cat c", "OK");
    twice(&mut shop, "CONFIRM b", "EXPIRED");
    twice(&mut shop, "CANCEL c", "OK");
    twice(&mut shop, "CANCEL a", "SOLD");
    twice(&mut shop, "CANCEL a REFUND", "OK");
    assert_eq!(
        read_log_entries(&mut shop.client),
        [
            "reserve s a ann 2",
            "reserve s b bob 1",
            "confirm s a ann 2",
            "reserve s c cat 1",
            "expire s b bob 1",
            "cancel s c cat 1",
            "refund s a ann 2",
        ]
    );
}

#[test]
fn blocked_consumer_group_reads_the_entry() {
    let Shop { server, mut client } = Shop::open("10");
    client.assert_ok("XGROUP CREATE log shipping $ MKSTREAM");
    let mut consumer =
        server.start_waiter("XREADGROUP GROUP shipping worker BLOCK 0 STREAMS log >");
    client.assert_ok("STOCK.RESERVE s 张三 o1 STREAM log");

    let reply = consumer.read();
    let entry = reply.array()[0].array()[1].array()[0].array();
    assert_eq!(
        format_map(&entry[1]),
        r#"event="reserve" sale="s" order="o1" buyer="张三" qty="1""#
    );
    assert_eq!(consumer.call(format!("XACK log shipping {}", entry[0].text())), 1);
}

#[test]
fn entry_invalidates_a_watch_of_the_stream() {
    let Shop { server, mut client } = Shop::open("10");
    server
        .assert_change("log", &["xadd"], || client.assert_ok("STOCK.RESERVE s ann o1 STREAM log"));
    server.assert_no_change("log", || client.assert_ok("STOCK.RESERVE s ann o1 STREAM log"));
}

#[test]
fn stream_key_of_another_type_changes_nothing() {
    let mut shop = start_shop_with_orders();
    shop.client.assert_ok("SET text 1");
    for key in ["text", "s"] {
        let calls = CHANGES.map(|call| (format!("{call} {key}"), ""));
        shop.server.assert_rejected("s", "WRONGTYPE", &calls);
    }
}

#[test]
fn stream_that_has_run_out_of_ids_changes_nothing() {
    let mut shop = start_shop_with_orders();
    shop.client.call(format!("XADD log {0}-{0} last entry", u64::MAX)).text();
    let calls = CHANGES.map(|call| (format!("{call} log"), "stream"));
    shop.server.assert_rejected("s", "ERR", &calls);
}

#[test]
fn stream_key_needs_write_permission() {
    let Shop { server, mut client } = start_shop_with_orders();
    client.assert_ok("ACL SETUSER shop on nopass +@all ~s ~log %R~readable");
    client.assert_ok("AUTH shop any");
    server.assert_no_change("s", || {
        for stream in ["secret", "readable"] {
            for call in CHANGES {
                client.call(format!("{call} {stream}")).assert_error("NOPERM", "");
            }
        }
        // Names that look like the keyword must not hide the real one.
        for call in [
            "STOCK.RESERVE s STREAM log STREAM secret",
            "STOCK.RESERVE s log STREAM stream secret",
            "STOCK.RESERVE s dan new WHY QTY 1 ASYNC STREAM secret",
            "STOCK.CANCEL s STREAM STREAM secret",
        ] {
            client.call(call).assert_error("NOPERM", "");
        }
        assert!(client.eval("STOCK.RESERVE s dan new STREAM secret").code().is_some());
        assert!(client.call("STOCK.RESERVE s dan new STREAM log STREAM secret").code().is_some());
    });
    client.assert_ok("STOCK.RESERVE s STREAM secret");
    client.assert_ok("STOCK.RESERVE s dan new STREAM log");
    assert_eq!(read_log_entries(&mut client), ["reserve s new dan 1"]);
}

#[test]
fn stream_is_a_declared_key() {
    let mut shop = Shop::open("10");
    for (call, keys) in [
        ("RESERVE s ann o1", "s"),
        ("RESERVE s STREAM o1", "s"),
        ("RESERVE s ann STREAM WHY", "s"),
        ("RESERVE s ann o1 QTY 2 stream log WHY", "s log"),
        ("RESERVE s ann o1 STREAM STREAM WHY", "s STREAM"),
        ("CONFIRM s STREAM WHY", "s"),
        ("CONFIRM s o1 STREAM log", "s log"),
        ("CANCEL s o1 REFUND STREAM log", "s log"),
    ] {
        let declared = shop.client.call(format!("COMMAND GETKEYS STOCK.{call}"));
        assert_eq!(declared.texts().join(" "), keys, "{call}");
    }
}

#[test]
fn on_a_cluster_the_stream_must_share_the_sales_slot() {
    let cluster = Cluster::start(Server::builder(), 1, 0);
    let mut client = cluster.nodes[0].client();
    client.assert_ok("STOCK.SET s 10");
    let calls = CHANGES.map(|call| (format!("{call} log"), ""));
    wait_until_writes_stop(&cluster.nodes[0]);
    cluster.nodes[0].assert_rejected("s", "CROSSSLOT", &calls);
    client.assert_ok("STOCK.RESERVE s ann o1 STREAM {s}:log");
    assert_eq!(client.call("XLEN {s}:log"), 1);
    assert_eq!(client.call(format!("CLUSTER COUNTKEYSINSLOT {}", cluster.get_slot("s"))), 2);
}

#[test]
fn replica_and_aof_get_the_same_entry_ids() {
    let Pair { primary, replica } = Pair::start_with(Server::builder().config("appendonly yes"));
    let mut client = primary.client();
    client.assert_ok("STOCK.SET s 10 HOLD 1h");
    client.assert_ok("STOCK.RESERVE s ann a STREAM log");
    client.multi(["STOCK.RESERVE s bob b STREAM log", "STOCK.CONFIRM s b STREAM log"]);
    client.eval("STOCK.CANCEL s a STREAM log");
    assert_eq!(client.call("XLEN log"), 4);
    assert_same_data(&primary, &replica);
    assert_survives_reload(&primary);
}

#[test]
fn truncated_aof_has_the_order_and_its_entry_or_neither() {
    let mut server = Server::builder().config("appendonly yes\nappendfsync no").start();
    let mut client = server.client();
    let aof = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    client.assert_ok("STOCK.SET s 10");
    let before = std::fs::read(&aof).unwrap().len();
    client.assert_ok("STOCK.RESERVE s ann o1 STREAM log");
    let complete_aof = std::fs::read(&aof).unwrap();

    for length in (before..=complete_aof.len()).rev().step_by(13) {
        server.kill();
        std::fs::write(&aof, &complete_aof[..length]).unwrap();
        server.restart_after_power_cut();
        let mut client = server.client();
        let [_, _, sold] = get_counts(&mut client);
        assert_eq!(sold, i64::from(length == complete_aof.len()), "truncated at {length}");
        assert_eq!(client.call("XLEN log"), sold, "truncated at {length}");
    }
}

#[test]
fn cluster_with_io_threads_survives_stock_traffic() {
    let cluster =
        Cluster::start(Server::builder().config("io-threads 3").config("appendonly yes"), 1, 0);
    let node = &cluster.nodes[0];
    node.client().assert_ok("STOCK.SET {s}ale 10");
    node.run_concurrent_clients(12, |_, client| {
        for _ in 0..200 {
            assert!(
                client
                    .pipeline(["STOCK.CANCEL {s}ale order"; 16])
                    .iter()
                    .all(|reply| *reply == "OK")
            );
        }
    });
    node.client().assert_ok("SET after 1");
}
