//! `CACHE.PEEK`: many keys at once, with no lease.

use harness::{Client, Cluster, Pair, Reply, Server};

use crate::{A, START, acquire_lease, start_frozen_server};

/// The values joined by spaces, with `-` for a miss.
#[track_caller]
fn peek_values(client: &mut Client, keys: &str) -> String {
    let show = |value: &Reply| if value.is_nil() { "-".into() } else { value.text() };
    Vec::from_iter(client.call(format!("CACHE.PEEK {keys}")).array().iter().map(show)).join(" ")
}

#[test]
fn peek_replies_for_each_key_in_order_and_takes_no_lease() {
    let (server, mut client) = start_frozen_server();
    client.pipeline(["CACHE.SET a 1m one", "CACHE.SET b 1m 二", "CACHE.SET empty 1m ''"]);
    for mut client in [server.client(), server.client().resp3()] {
        server.assert_no_change("k", || {
            assert_eq!(peek_values(&mut client, "b k a empty a"), "二 - one  one");
        });
    }
    acquire_lease(&mut client, A);
    assert_eq!(peek_values(&mut client, "k"), "-");
    assert_eq!(client.call(format!("CACHE.PEEK{}", " a".repeat(5000))).texts(), ["one"; 5000]);
}

#[test]
fn stale_value_is_a_miss_until_it_is_refreshed_also_on_a_replica() {
    let Pair { primary, replica } = Pair::start_with(Server::builder().clock_at(START));
    let mut client = primary.client();
    let assert_peek_after = |after_ms, value| {
        replica.wait_for_sync(&primary);
        primary.clock().step_ms(after_ms);
        for server in [&*replica, &primary] {
            assert_eq!(peek_values(&mut server.client(), "k"), value, "after {after_ms} ms");
        }
    };
    client.assert_ok("CACHE.SET k 10s page STALE 20s JITTER 0");
    assert_peek_after(9999, "page");
    assert_peek_after(1, "-");
    acquire_lease(&mut client, A);
    assert_peek_after(19_999, "page");
    assert_peek_after(1, "-");
    client.assert_ok(format!("CACHE.FILL k {A} 5s new JITTER 0"));
    assert_peek_after(0, "new");
    assert_peek_after(5001, "-");
}

#[test]
fn peek_counts_in_keyspace_hits_and_misses() {
    let (_server, mut client) = start_frozen_server();
    client.assert_ok("CACHE.SET a 1m one");
    client.assert_ok("CONFIG RESETSTAT");
    peek_values(&mut client, "a b c");
    assert_eq!(
        ["keyspace_hits", "keyspace_misses"].map(|field| client.get_info_int(field)),
        [1, 2]
    );
}

#[test]
fn every_key_needs_the_right_type_and_read_permission() {
    let (_server, mut client) = start_frozen_server();
    client.pipeline(["CACHE.SET a 1m one", "CACHE.SET secret 1m two", "SET text 1"]);
    client.call("CACHE.PEEK a text").assert_error("WRONGTYPE", "");
    assert_eq!(client.call("COMMAND GETKEYS CACHE.PEEK a b c").texts(), ["a", "b", "c"]);
    client.assert_ok("ACL SETUSER app on nopass +cache.peek %R~a %R~b");
    client.assert_ok("AUTH app any");
    assert_eq!(peek_values(&mut client, "a b"), "one -");
    client.call("CACHE.PEEK a b secret").assert_error("NOPERM", "");
}

#[test]
fn in_a_cluster_the_keys_share_a_slot_and_a_replica_serves_them() {
    let cluster = Cluster::start(Server::builder(), 1, 1);
    let primary = cluster.primaries()[0];
    let mut client = cluster.nodes[primary].client();
    client.assert_ok("CACHE.SET {p}:a 1h one");
    client.call("CACHE.PEEK {p}:a other").assert_error("CROSSSLOT", "");
    let mut reader = cluster.nodes[cluster.get_replicas(primary)[0]].client();
    reader.assert_ok("READONLY");
    harness::wait_until("the replica has it", || {
        peek_values(&mut reader, "{p}:b {p}:a") == "- one"
    });
}
