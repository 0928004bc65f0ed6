//! Acquiring, extending and releasing, with no waiters.

use std::time::Duration;

use harness::{Reply, Server, unix_ms};

use crate::{A, B, START, acquire_lock, release_lock, start_frozen_server};

#[test]
fn lock_is_a_plain_string_with_a_ttl() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    assert_eq!(client.call("TYPE k"), "string");
    assert_eq!(client.call("GET k"), A);
    assert_eq!(client.call("PTTL k"), 3_600_000);
    assert_eq!(client.call("DBSIZE"), 1);
}

#[test]
fn without_a_token_the_fence_is_the_token() {
    let server = Server::start();
    let mut client = server.client();
    let fence = client.call("LOCK.ACQUIRE k 1m").text();
    assert_eq!(client.call("GET k"), fence);
    client.call("LOCK.ACQUIRE k 1m").assert_nil();
    client.assert_ok(format!("LOCK.EXTEND k {fence} 1h"));
    release_lock(&mut client, &fence);
    assert_eq!(client.call("EXISTS k"), 0);
}

#[test]
fn one_of_many_concurrent_clients_is_granted() {
    let server = Server::start();
    let replies = server.call_concurrently(["LOCK.ACQUIRE k 1h"; 100]);
    let granted: Vec<_> = replies.into_iter().filter(|r| !r.is_nil()).collect();
    assert_eq!(granted, [server.client().call("GET k")]);
}

#[test]
fn info_shows_the_token_the_ttl_and_the_waiters() {
    let server = start_frozen_server();
    server.client().call("LOCK.INFO k").assert_nil();
    let mut client = acquire_lock(&server);
    server.clock().advance(Duration::from_secs(600));
    let expected = [
        ("token".to_owned(), Reply::Text(A.into())),
        ("ttl".to_owned(), Reply::Int(3_000_000)),
        ("waiters".to_owned(), Reply::Int(0)),
        ("mode".to_owned(), Reply::Text("exclusive".into())),
        ("holders".to_owned(), Reply::Int(1)),
        ("acquired_at".to_owned(), Reply::Int(client.call("PEXPIRETIME k").int() - 3_600_000)),
    ];
    assert_eq!(client.call("LOCK.INFO k").map(), expected);
}

#[test]
fn set_nx_and_acquire_exclude_each_other() {
    let server = start_frozen_server();
    let mut client = server.client();
    client.assert_ok("SET k thread1 NX EX 10");
    client.call("LOCK.ACQUIRE k 1m").assert_nil();
    assert_eq!(client.call("LOCK.INFO k").field("token"), "thread1");
    client.assert_ok("LOCK.EXTEND k thread1 1m");
    assert_eq!(client.call("TTL k"), 60);
    release_lock(&mut client, "thread1");

    acquire_lock(&server);
    client.call("SET k thread1 NX EX 10").assert_nil();
}

#[test]
fn lock_set_without_a_ttl_can_be_given_one() {
    let server = start_frozen_server();
    let mut client = server.client();
    assert_eq!(client.call("SETNX k thread1"), 1);
    client.call("LOCK.ACQUIRE k 1m").assert_nil();
    client.assert_ok("LOCK.EXTEND k thread1 1m");
    assert_eq!(client.call("TTL k"), 60);
}

#[test]
fn tokens_are_compared_as_bytes_even_when_they_look_like_numbers() {
    let server = Server::start();
    let mut client = server.client();
    client.assert_ok("SET k 42 EX 1000");
    for similar_token in ["042", "+42", "42.0", "4", "420", "'42 '"] {
        client.call(format!("LOCK.RELEASE k {similar_token}")).assert_nil();
    }
    release_lock(&mut client, "42");
}

#[test]
fn lock_expires_with_its_ttl() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    server.clock().step_ms(3_599_999);
    client.call("LOCK.ACQUIRE k 1m").assert_nil();
    server.clock().step_ms(2);
    client.call(format!("LOCK.EXTEND k {A} 1m")).assert_nil();
    client.call(format!("LOCK.RELEASE k {A}")).assert_nil();
    client.call("LOCK.INFO k").assert_nil();
    client.call("LOCK.ACQUIRE k 1m").number();
}

#[test]
fn expired_holder_cannot_change_its_successors_lock() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    server.clock().advance(Duration::from_secs(3601));
    client.call(format!("LOCK.ACQUIRE k 1m TOKEN {B}")).number();
    server.assert_no_change("k", || {
        client.call(format!("LOCK.RELEASE k {A}")).assert_nil();
        client.call(format!("LOCK.EXTEND k {A} 1d")).assert_nil();
    });
    assert_eq!(client.call("GET k"), B);
}

#[test]
fn extend_counts_the_new_ttl_from_now() {
    let server = start_frozen_server();
    let mut client = acquire_lock(&server);
    server.clock().advance(Duration::from_secs(60));
    for (ttl, ms) in [("2h", 7_200_000), ("5s", 5_000)] {
        client.assert_ok(format!("LOCK.EXTEND k {A} {ttl}"));
        assert_eq!(client.call("PTTL k"), ms);
    }
}

#[test]
fn resend_renews_the_lock_and_one_release_frees_it() {
    let server = start_frozen_server();
    let mut client = server.client();
    let acquire = format!("LOCK.ACQUIRE k 1m TOKEN {A}");
    let first = client.call(&acquire).number();
    server.clock().advance(Duration::from_secs(30));
    assert!(server.client().call(&acquire).number() > first);
    assert_eq!(client.call("TTL k"), 60);

    release_lock(&mut client, A);
    assert_eq!(client.call("EXISTS k"), 0);
    client.call(format!("LOCK.RELEASE k {A}")).assert_nil();
}

#[test]
fn fence_is_the_clock_in_microseconds_or_the_last_plus_one() {
    let server = start_frozen_server();
    let mut client = server.client();
    let mut fence = |key: &str| client.call(format!("LOCK.ACQUIRE {key} 1m")).number();
    let micros = unix_ms(START) * 1000;
    assert_eq!([fence("a"), fence("b")], [micros, micros + 1]);
    server.clock().step_ms(-3_600_000);
    assert_eq!(fence("c"), micros + 2);
    server.client().assert_ok("FLUSHALL");
    assert_eq!(fence("a"), micros + 3);
    server.clock().freeze_at_ms(unix_ms(START) + 5);
    assert_eq!(fence("d"), micros + 5000);
}

#[test]
fn releasing_100_000_locks_leaves_no_key() {
    let server = Server::start();
    let mut client = server.client();
    let cycles = (0..100_000).flat_map(|name| {
        [format!("LOCK.ACQUIRE {name} 1h TOKEN {A}"), format!("LOCK.RELEASE {name} {A}")]
    });
    let replies = client.pipeline_in_chunks(&Vec::from_iter(cycles));
    let fences: Vec<_> = replies.iter().step_by(2).map(Reply::number).collect();
    assert!(fences.is_sorted_by(|earlier, later| earlier < later));
    assert!(fences[99_999] < 1 << 53);
    assert_eq!(client.call("DBSIZE"), 0);
}

#[test]
fn only_changes_fire_keyspace_events() {
    let server = start_frozen_server();
    let mut client = server.client();
    server.assert_change("k", &["lock.acquire"], || drop(acquire_lock(&server)));
    server.assert_no_change("k", || {
        client.call("LOCK.ACQUIRE k 1m").assert_nil();
        client.call(format!("LOCK.EXTEND k {B} 1m")).assert_nil();
        client.call(format!("LOCK.RELEASE k {B}")).assert_nil();
        client.call("LOCK.INFO k").map();
    });
    server.assert_change("k", &["lock.extend"], || {
        client.assert_ok(format!("LOCK.EXTEND k {A} 1m"));
    });
    server.assert_change("k", &["lock.release"], || release_lock(&mut client, A));
    for counter in ["acquire", "extend", "release"] {
        assert_eq!(client.get_info_int(&format!("serialock_lock_{counter}")), 1);
    }
}

#[test]
fn release_works_when_memory_is_full() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    client.assert_ok("CONFIG SET maxmemory 1");
    client.call("LOCK.ACQUIRE other 1m").assert_error("OOM", "");
    release_lock(&mut client, A);
    assert_eq!(client.call("DBSIZE"), 0);
}
