//! `serials_near_full` in `INFO`.

use harness::{Client, Cluster, Pair, Server};

use crate::{NOW, start_server};

const FIELD: &str = "serialock_serials_near_full";

#[track_caller]
fn assert_count_after(client: &mut Client, line: &str, expected: i64) {
    assert_eq!(client.call(line).code(), None, "{line}");
    assert_eq!(client.get_info_int(FIELD), expected, "after `{line}`");
}

#[test]
fn key_counts_from_over_80_percent_until_it_has_room_again() {
    let (server, mut client) = start_server();
    for (line, expected) in [
        ("SERIAL.NEXT grows 1 COUNT 9 OVERFLOW GROW", 0),
        ("SERIAL.NEXT wraps 1 COUNT 9 OVERFLOW WRAP", 0),
        ("SERIAL.SEED k 7990", 0),
        ("SERIAL.NEXT k 4 COUNT 10", 0),
        ("SERIAL.NEXT named 1 START 8 FOR a", 0),
        ("SERIAL.NEXT named 1 FOR b", 1),
        ("SERIAL.NEXT named 1 FOR c DATE 2026-12-31", 1),
        ("SERIAL.DEFINE defined 2", 1),
        ("SERIAL.SEED defined 99", 2),
        ("SERIAL.DEFINE defined 3 REPLACE", 1),
        ("SERIAL.NEXT k 4", 2),
        ("FLUSHALL", 2),
        ("SERIAL.NEXT k 5", 1),
        ("SERIAL.NEXT endless 2 RESET NEVER COUNT 81", 2),
    ] {
        assert_count_after(&mut client, line, expected);
    }
    server.clock().freeze_at("2027-01-03T00:00:00Z");
    client.wait_for_info(FIELD, 1);
    assert_count_after(&mut client, "SERIAL.FORGET endless", 0);
}

#[test]
fn count_survives_a_crash_and_a_failover() {
    let Pair { mut primary, replica } = Pair::start_with(Server::builder().clock_at(NOW));
    assert_count_after(&mut primary.client(), "SERIAL.NEXT k 2 COUNT 90", 1);
    assert_count_after(&mut primary.client(), "SERIAL.DEFINE defined 2", 1);
    assert_count_after(&mut primary.client(), "SERIAL.NEXT defined COUNT 90", 2);
    assert_eq!(replica.client().get_info_int(FIELD), 0);
    // Waits for a later commit.
    primary.client().assert_ok("SERIAL.SEED other 0");
    primary.kill();
    replica.promote();
    assert_eq!(replica.client().get_info_int(FIELD), 1);
    assert_count_after(&mut replica.client(), "SERIAL.NEXT k 2", 2);
    primary.restart();
    assert_eq!(primary.client().get_info_int(FIELD), 2);
}

#[test]
fn count_moves_with_the_slot() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let slot = cluster.get_slot("k");
    let owner = cluster.get_slot_owner(slot);
    cluster.nodes[owner].client().assert_ok("SERIAL.DEFINE k 2 FORMAT {n}");
    assert_count_after(&mut cluster.nodes[owner].client(), "SERIAL.NEXT k COUNT 90", 1);
    cluster.migrate(slot, 1 - owner);
    cluster.nodes[1 - owner].client().wait_for_info(FIELD, 1);
    cluster.nodes[owner].client().wait_for_info(FIELD, 0);
}
