//! Argument parsing and validation.

use crate::{A, B, acquire_lease, get_entry, load_entry, start_frozen_server};

#[test]
fn keywords_are_accepted_in_any_case_and_order() {
    let (_server, mut client) = start_frozen_server();
    client.call(format!("cache.get k {A} wait 1s Lease 1m")).assert_nil();
    client.assert_ok(format!("cache.fill k {A} 1m page jitter 0 Stale 1m"));
    assert_eq!(client.call("TTL k"), 120);
}

#[test]
fn value_may_look_like_a_keyword_or_a_number() {
    let (_server, mut client) = start_frozen_server();
    for value in ["STALE", "JITTER", "007", "-1", "PENDING", "商品"] {
        load_entry(&mut client, "k", &format!("1m {value}"));
        assert_eq!(get_entry(&mut client, A), value);
        client.call("DEL k");
    }
}

#[test]
fn invalid_get_options_are_named_in_the_error_on_a_miss_and_on_a_hit() {
    let (server, mut client) = start_frozen_server();
    let reads = [
        ("LEASE 10", "10s"),
        ("LEASE 10", "10ms"),
        ("LEASE 0s", "LEASE"),
        ("LEASE 3654d", "10 years"),
        ("LEASE", "LEASE"),
        ("LEASE 1s LEASE 1s", "LEASE"),
        ("WAIT 10", "10s"),
        ("WAIT -1s", "WAIT"),
        ("WAIT 3654d", "10 years"),
        ("STALE 1m", "STALE"),
    ];
    let calls = reads.map(|(options, substring)| (format!("CACHE.GET k {A} {options}"), substring));
    server.assert_rejected("k", "ERR", &calls);
    load_entry(&mut client, "k", "1m page");
    server.assert_rejected("k", "ERR", &calls);
}

#[test]
fn invalid_fill_or_abort_is_rejected_and_keeps_the_lease() {
    let (server, mut client) = start_frozen_server();
    acquire_lease(&mut client, A);
    let fills = [
        ("1m", "arguments"),
        ("60 page", "60s"),
        ("page 1m", "page"),
        ("0s page", "ttl"),
        ("3654d page", "10 years"),
        ("1m page STALE 5", "5s"),
        ("1m page STALE 3654d", "10 years"),
        ("1m page STALE 1m STALE 1m", "STALE"),
        ("1m page JITTER", "JITTER"),
        ("1m page JITTER 101", "JITTER"),
        ("1m page JITTER -1", "JITTER"),
        ("1m page JITTER some", "JITTER"),
        ("1m page EX 10", "EX"),
    ];
    let calls = fills.map(|(rest, substring)| (format!("CACHE.FILL k {A} {rest}"), substring));
    server.assert_rejected("k", "ERR", &calls);
    let calls = [("CACHE.ABORT k", "arguments"), (&format!("CACHE.ABORT k {A} extra"), "")];
    server.assert_rejected("k", "ERR", &calls);
    client.assert_ok(format!("CACHE.FILL k {A} 3650d page STALE 3650d"));
}

#[test]
fn get_token_has_16_to_512_bytes() {
    let (server, mut client) = start_frozen_server();
    let calls = [(15, "16"), (513, "512")]
        .map(|(length, limit)| (format!("CACHE.GET k {}", "t".repeat(length)), limit));
    server.assert_rejected("k", "ERR", &calls);
    for token in [16, 512].map(|length| "t".repeat(length)) {
        acquire_lease(&mut client, &token);
        client.assert_ok(format!("CACHE.ABORT k {token}"));
    }
}

#[test]
fn keys_and_tokens_are_bytes() {
    let (_server, mut client) = start_frozen_server();
    let token = b"\x00\xff\xfe\r\n sixteen bytes\x00";
    for key in ["商品页".as_bytes(), b"\x00\xff", b""] {
        client.call_args(&[b"CACHE.GET", key, token]).assert_nil();
        assert_eq!(client.call_args(&[b"CACHE.FILL", key, token, b"1m", key]), "OK");
        assert_eq!(client.call_args(&[b"CACHE.GET", key, B.as_bytes()]).bytes(), key);
    }
}

#[test]
fn key_of_another_type_is_unchanged() {
    let (server, mut client) = start_frozen_server();
    client.assert_ok("SET k plain");
    let calls = [
        format!("CACHE.GET k {A} WAIT 1h"),
        format!("CACHE.FILL k {A} 1m page"),
        format!("CACHE.ABORT k {A}"),
    ];
    server.assert_rejected("k", "WRONGTYPE", &calls.map(|call| (call, "")));
}
