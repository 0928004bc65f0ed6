//! Sales in each format. `sale-v2/` has one, written by Redis 7.0 with every kind of change.

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Builder, Server, assert_survives_reload};

use crate::{builder, copy_files, run_commands, start_each_version};

fn aof_builder() -> Builder {
    builder().config("appendonly yes").config("aof-use-rdb-preamble no")
}

fn sale_v2_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/sale-v2").join(name)
}

#[test]
fn format_1_sale_accepts_partial_refunds_and_is_saved_in_the_new_format() {
    for server in [
        start_each_version(builder(), "rdb", ""),
        start_each_version(aof_builder(), "aof", "appendonlydir"),
    ]
    .into_iter()
    .flatten()
    {
        let mut client = server.client();
        assert_eq!(client.call("STOCK.GET sale refunded").field("refunded"), 1);
        let bob_orders = client.call("STOCK.SCAN sale 0 BUYER bob");
        let names = bob_orders.array()[1].array().iter().map(|order| order.field("order"));
        assert_eq!(Vec::from_iter(names), ["refunded", "held"]);
        for _ in 0..2 {
            client.assert_ok("STOCK.CANCEL sale sold REFUND QTY 1 REF return");
            assert_eq!(client.call("STOCK.INFO sale").field("available"), 8);
            assert_eq!(client.call("STOCK.GET sale sold").field("refunded"), 1);
            assert_survives_reload(&server);
        }
        server.clock().step_ms(900_000);
        assert_eq!(client.call("STOCK.REAP sale").texts(), ["held"]);
    }
}

#[test]
#[ignore = "writes the fixtures of a new format"]
fn write_sale_fixtures() {
    assert!(!sale_v2_path("").exists(), "they are written already");
    let server = aof_builder().start();
    let mut client = server.client();
    let before_rewrite = "STOCK.SET sale 20 LIMIT 6 HOLD 1m
        STOCK.RESERVE sale ann sold QTY 6
        STOCK.CONFIRM sale sold
        STOCK.CANCEL sale sold REFUND QTY 3 REF first
        STOCK.RESERVE sale bob expired
        STOCK.RESERVE sale bob lapsed
        STOCK.RESERVE sale 买家 refunded QTY 2
        STOCK.CONFIRM sale refunded
        STOCK.CANCEL sale cancelled";
    run_commands(&mut client, before_rewrite);
    server.rewrite_aof();
    server.clock().step_ms(60_000);
    let after_rewrite = "STOCK.REAP sale COUNT 1
        STOCK.CANCEL sale sold REFUND QTY 1 REF second
        STOCK.CANCEL sale refunded REFUND
        STOCK.SET sale 10
        STOCK.RESERVE sale bob held";
    run_commands(&mut client, after_rewrite);
    copy_files(&server.dir().join("appendonlydir"), &sale_v2_path("aof"), "");
    fs::write(sale_v2_path("dump"), client.call("DUMP sale").bytes()).unwrap();
}

fn assert_sale_is_intact(server: &Server) {
    let mut client = server.client();
    client.assert_ok("STOCK.CANCEL sale sold REFUND QTY 3 REF first");
    client.assert_ok("STOCK.CANCEL sale sold REFUND QTY 1 REF second");
    let counts = Vec::from_iter(
        client.call("STOCK.INFO sale").map()[..9].iter().map(|(_, count)| count.int()),
    );
    assert_eq!(counts, [10, 7, 1, 2, 6, 6, 60_000, 0, 0]);
    for (state, refunded) in
        [("sold", 4), ("expired", 0), ("lapsed", 0), ("refunded", 2), ("cancelled", 0), ("held", 0)]
    {
        let order = client.call(format!("STOCK.GET sale {state}"));
        assert!(order.field("state") == state && order.field("refunded") == refunded, "{order:?}");
    }
}

#[test]
fn format_2_sale_loads_intact() {
    let mut server = aof_builder().prepare();
    copy_files(&sale_v2_path("aof"), &server.dir().join("appendonlydir"), "");
    server.restart();
    assert_sale_is_intact(&server);

    let server = builder().start();
    let dump = fs::read(sale_v2_path("dump")).unwrap();
    assert_eq!(server.client().call_args(&[b"RESTORE", b"sale".as_slice(), b"0", &dump]), "OK");
    assert_sale_is_intact(&server);
}
