//! `ALSO`: several keys, atomically.

use harness::{Cluster, Pair, Server, wait_until};

use crate::{A, B, C, acquire_lock, release_lock, start_frozen_server};

fn format_also(keys: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    keys.into_iter().map(|key| format!(" ALSO {key}")).collect()
}

#[test]
fn all_keys_are_acquired_extended_and_released_with_one_fence() {
    let server = start_frozen_server();
    let (mut client, others) = (server.client(), format_also(1..100));
    let fence = client.call(format!("LOCK.ACQUIRE k 10s{others}")).text();
    assert_eq!(client.call("MGET k 1 99").texts(), [fence.as_str(); 3]);
    client.assert_ok(format!("LOCK.EXTEND k {fence} 1h{others}"));
    assert_eq!(client.call("TTL 99"), 3600);
    client.assert_ok(format!("LOCK.RELEASE 99 {fence}{} ALSO k", format_also(1..99)));
    assert_eq!(client.call("DBSIZE"), 0);
}

#[test]
fn one_conflicting_key_changes_none() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    client.call("RPUSH list item");
    client.call(format!("LOCK.ACQUIRE mine 1m TOKEN {B}")).number();
    server.assert_no_change("mine", || {
        for mode in ["", "SHARED", "PERMITS 2"] {
            client.call(format!("LOCK.ACQUIRE free 1m {mode} ALSO k")).assert_nil();
        }
        client.call(format!("LOCK.ACQUIRE mine 1h TOKEN {B} ALSO k")).assert_nil();
        client.call(format!("LOCK.EXTEND mine {B} 1h ALSO k")).assert_nil();
        client.call("LOCK.ACQUIRE free 1m ALSO list").assert_error("WRONGTYPE", "");
        client.call(format!("LOCK.RELEASE mine {B} ALSO list")).assert_error("WRONGTYPE", "");
    });
    assert_eq!(client.call("EXISTS free"), 0);
}

#[test]
fn release_frees_the_remaining_keys_and_reports_the_loss() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    client.call(format!("LOCK.RELEASE lost {A} ALSO k")).assert_nil();
    assert_eq!(client.call("EXISTS k"), 0);
}

#[test]
fn also_keys_are_limited_distinct_and_last() {
    start_frozen_server().assert_rejected(
        "k",
        "ERR",
        &[
            (format!("LOCK.ACQUIRE k 1m{}", format_also(0..100)), "at most 100"),
            ("LOCK.ACQUIRE k 1m ALSO a ALSO k".into(), "twice"),
            (format!("LOCK.RELEASE k {A} ALSO k"), "twice"),
            ("LOCK.ACQUIRE k 1m ALSO a SHARED".into(), "must come last"),
            ("LOCK.ACQUIRE k 1m ALSO a NOTIFY c 1".into(), "must come last"),
            ("LOCK.ACQUIRE k 1m NOTIFY also a ALSO b".into(), "keyword ALSO"),
        ],
    );
}

#[test]
fn every_key_is_checked_against_the_acl() {
    let server = start_frozen_server();
    let mut client = server.client();
    client.assert_ok("ACL SETUSER app on nopass +@all ~mine:* &*");
    client.assert_ok("AUTH app anything");
    for start in [
        "LOCK.ACQUIRE mine:1 1m SHARED NOTIFY c 1",
        &format!("LOCK.EXTEND mine:1 {A} 1m"),
        &format!("LOCK.RELEASE mine:1 {A}"),
    ] {
        client.call(format!("{start} ALSO mine:2 ALSO theirs")).assert_error("NOPERM", "key");
        assert_eq!(client.call(format!("{start} ALSO mine:2")).code(), None);
    }
}

fn transfers_in_opposite_orders_never_deadlock() {
    let server = Server::start();
    server.client().assert_ok("SET count 0");
    std::thread::scope(|scope| {
        for (from, to) in [("a", "b"), ("b", "a"), ("a", "b"), ("b", "a")] {
            let mut client = server.client();
            scope.spawn(move || {
                for _ in 0..100 {
                    let fence =
                        client.call(format!("LOCK.ACQUIRE {from} 1m WAIT 1h ALSO {to}")).text();
                    let count = client.call("GET count").number();
                    client.assert_ok(format!("SET count {}", count + 1));
                    client.assert_ok(format!("LOCK.RELEASE {from} {fence} ALSO {to}"));
                }
            });
        }
    });
    assert_eq!(server.client().call("GET count"), "400");
}

fn multi_key_waiter_is_not_starved_by_single_key_waiters() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut both = server.start_waiter(format!("LOCK.ACQUIRE free 1m TOKEN {B} WAIT 1h ALSO k"));
    client.call("LOCK.ACQUIRE free 1m").assert_nil();
    let mut one = server.start_waiter(format!("LOCK.ACQUIRE free 1m TOKEN {C} WAIT 1h"));
    assert_eq!(client.call("EXISTS free"), 0);
    release_lock(&mut client, A);
    both.read().number();
    one.assert_still_waiting();
    client.assert_ok(format!("LOCK.RELEASE k {B} ALSO free"));
    one.read().number();
    server.assert_no_waiters();
}

fn del_of_the_last_conflicting_key_is_detected() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut both = server.start_waiter("LOCK.ACQUIRE free 1m WAIT 1h ALSO k");
    both.assert_still_waiting();
    client.call("DEL k");
    client.assert_waiters_after_key_poll(0);
    both.read().number();
}

fn grant_that_is_not_reported_keeps_none_of_its_keys() {
    let Pair { primary, replica } = Pair::start();
    let mut client = primary.client();
    replica.proxy.black_hole();
    drop(primary.start_waiter(format!("LOCK.ACQUIRE a 1m TOKEN {A} ALSO b")));
    wait_until("both are free", || client.call("EXISTS a b") == 0);

    let mut overwritten = primary.start_waiter(format!("LOCK.ACQUIRE a 1m TOKEN {A} ALSO b"));
    client.assert_ok("SET b usurper");
    replica.proxy.restore();
    overwritten.read().assert_nil();
    wait_until("the other is free", || client.call("KEYS *").texts() == ["b"]);
}

fn in_a_cluster_the_keys_share_a_slot_and_waiters_follow_it() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let slot = cluster.get_slot("k");
    let from = cluster.get_slot_owner(slot);
    let mut client = acquire_lock(&cluster.nodes[from]);
    client.call("LOCK.ACQUIRE {k}a 1m ALSO other").assert_error("CROSSSLOT", "");
    client.call(format!("LOCK.ACQUIRE {{k}}a 1h SHARED TOKEN {B} ALSO {{k}}b")).number();
    let mut waiter = cluster.nodes[from].start_waiter("LOCK.ACQUIRE {k}b 1m WAIT 1h ALSO k");
    cluster.migrate(slot, 1 - from);
    let reply = waiter.read();
    assert!(matches!(reply.code(), Some("MOVED" | "ASK" | "TRYAGAIN")), "{reply:?}");
    cluster.nodes[1 - from].client().assert_ok(format!("LOCK.RELEASE {{k}}a {B} ALSO {{k}}b"));
}

harness::test_each_wait_mode!(
    transfers_in_opposite_orders_never_deadlock,
    multi_key_waiter_is_not_starved_by_single_key_waiters,
    del_of_the_last_conflicting_key_is_detected,
    grant_that_is_not_reported_keeps_none_of_its_keys,
    in_a_cluster_the_keys_share_a_slot_and_waiters_follow_it,
);
