//! A definition is as durable as its counter, and confirms nothing about the counter's numbers.

use std::fs;

use harness::{Cluster, Pair, Replica, Server};

use crate::{aof_builder, builder};

const DEFINE: &str = "SERIAL.DEFINE k 4 FORMAT INV-{n} GAPLESS";

/// Asserts that the key is defined by [`DEFINE`], and has issued the numbers below `next`.
#[track_caller]
fn assert_defined(server: &Server, next: u64) {
    let mut client = server.client();
    assert_eq!(client.call(format!("SERIAL.NEXT k FOR {next}")), format!("INV-{next:04}"));
    for options in ["", "4 FORMAT INV-{n}", "COUNT 2", "DATE 2026-12-31"] {
        client.call(format!("SERIAL.NEXT k {options}")).assert_error("ERR", "GAPLESS");
    }
}

#[test]
fn definition_survives_crashes_and_flushes_and_skips_nothing() {
    for builder in [builder(), aof_builder()] {
        let mut server = builder.start();
        server.client().assert_ok("SERIAL.DEFINE k 3 FORMAT INV-{n}");
        server.client().assert_ok("SAVE");
        server.client().assert_ok(format!("{DEFINE} REPLACE"));
        for next in 1..=3 {
            server.kill();
            server.restart();
            assert_defined(&server, next);
            if next == 2 {
                server.client().assert_ok("FLUSHALL");
            }
        }
    }
}

#[test]
fn definition_waits_for_the_replica_and_survives_a_failover() {
    let pair = Pair::start_with(builder());
    assert_eq!(pair.call_and_assert_confirmation(DEFINE), "OK");
    // A resend must not succeed before the replica has confirmed.
    assert_eq!(pair.call_and_assert_confirmation(DEFINE), "OK");
    let Pair { mut primary, replica } = pair;
    primary.client().assert_ok("FLUSHALL");
    primary.kill();
    replica.promote();
    assert_defined(&replica, 1);
}

#[test]
fn definition_moves_with_its_slot_with_or_without_its_key() {
    let cluster = Cluster::start(builder(), 2, 0);
    let slot = cluster.get_slot("k");
    let first = cluster.get_slot_owner(slot);
    cluster.nodes[first].client().assert_ok(DEFINE);
    cluster.nodes[first].client().call("DEL k");
    for (next, owner) in [(1, 1 - first), (2, first)] {
        cluster.migrate(slot, owner);
        assert_defined(&cluster.nodes[owner], next);
    }
}

#[test]
fn kind_of_a_deleted_key_survives_a_full_sync_and_a_failover() {
    let primary = builder().start();
    primary.client().pipeline([
        "ID.NEXT ids",
        "ID.SEED ids 0",
        "SERIAL.FORGET ids SEEDS",
        "SERIAL.NEXT daily 4",
        "FLUSHALL",
    ]);
    let replica = Replica::start(builder(), &primary);
    replica.promote();
    for line in ["SERIAL.NEXT ids 4", "ID.NEXT daily"] {
        replica.client().call(line).assert_error("WRONGTYPE", "this key issues");
    }
}

#[test]
fn older_dump_does_not_restore_a_replaced_definition() {
    let server = builder().start();
    let mut client = server.client();
    client.assert_ok("SERIAL.DEFINE k 3 FORMAT INV-{n}");
    let dump = client.call("DUMP k");
    client.assert_ok(format!("{DEFINE} REPLACE"));
    assert_eq!(client.call_args(&[b"RESTORE", &b"k"[..], b"0", dump.bytes(), b"REPLACE"]), "OK");
    assert_defined(&server, 1);
}

#[test]
fn defining_a_key_does_not_replace_its_seed() {
    const SEEDED: &str = "SERIAL.DEFINE k 4 FORMAT {n} SEEDED";
    let assert_needs_seed = |server: &Server, define: &str| {
        let mut client = server.client();
        client.assert_ok(define);
        client.call("SERIAL.NEXT k").assert_error("NOSEED", "SERIAL.SEED");
        client.assert_ok("SERIAL.SEED k 5000");
        assert!(client.call("SERIAL.NEXT k").number() > 5000);
    };
    let (original, mut restored) = (builder().start(), builder().prepare());
    assert_needs_seed(&original, SEEDED);

    original.client().assert_ok("SAVE");
    fs::copy(original.dir().join("dump.rdb"), restored.dir().join("dump.rdb")).unwrap();
    restored.restart();
    assert_needs_seed(&restored, "SERIAL.DEFINE k 5 FORMAT {n} REPLACE");

    let cluster = Cluster::start(builder(), 1, 0);
    assert_needs_seed(&cluster.nodes[0], SEEDED);
    cluster.nodes[0].client().call("DEL k");
    assert_needs_seed(&cluster.nodes[0], "SERIAL.DEFINE k 5 FORMAT {n} SEEDED REPLACE");
}
