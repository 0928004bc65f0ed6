//! Argument parsing and validation.

use harness::Server;

use crate::{A, acquire_lock, start_frozen_server};

#[test]
fn durations_are_parsed_with_their_unit() {
    let server = start_frozen_server();
    let mut client = server.client();
    for (ttl, ms) in [
        ("1ms", 1),
        ("500ms", 500),
        ("10s", 10_000),
        ("10S", 10_000),
        ("010s", 10_000),
        ("15m", 900_000),
        ("2h", 7_200_000),
        ("1d", 86_400_000),
        ("3650d", 315_360_000_000),
    ] {
        client.call(format!("LOCK.ACQUIRE {ttl} {ttl}")).number();
        assert_eq!(client.call(format!("PTTL {ttl}")), ms, "{ttl}");
    }
}

#[test]
fn duration_without_a_unit_is_rejected_with_both_interpretations() {
    let server = start_frozen_server();
    acquire_lock(&server);
    for call in [
        "LOCK.ACQUIRE other 10".to_owned(),
        "LOCK.ACQUIRE k 1m WAIT 10".to_owned(),
        format!("LOCK.EXTEND k {A} 10"),
    ] {
        server.assert_rejected("k", "ERR", &[(&call, "10s"), (&call, "10ms")]);
    }
}

#[test]
fn invalid_durations_are_rejected() {
    let server = start_frozen_server();
    acquire_lock(&server);
    let durations = [
        "0s",
        "0ms",
        "-1s",
        "''",
        "s",
        "ten",
        "10x",
        "1e3s",
        "3654d",
        "9223372036854775807d",
        "99999999999999999999999ms",
        "十秒",
    ];
    for ttl in durations {
        let calls =
            [(format!("LOCK.ACQUIRE other {ttl}"), ""), (format!("LOCK.EXTEND k {A} {ttl}"), "")];
        server.assert_rejected("k", "ERR", &calls);
    }
}

#[test]
fn keywords_are_accepted_in_any_case_and_order() {
    let server = Server::start();
    let mut client = server.client();
    client.call(format!("lock.acquire k 1m async Wait 1s token {A}")).number();
    client.assert_ok(format!("Lock.Extend k {A} 1m Async"));
    client.assert_ok(format!("lock.release k {A}"));
}

#[test]
fn invalid_arguments_are_named_in_the_error() {
    let server = start_frozen_server();
    acquire_lock(&server);
    let calls = [
        ("LOCK.ACQUIRE other".to_owned(), "arguments"),
        ("LOCK.ACQUIRE other 1m NX".into(), "NX"),
        ("LOCK.ACQUIRE other 1m 一".into(), "一"),
        ("LOCK.ACQUIRE other 1m TOKEN".into(), "TOKEN"),
        ("LOCK.ACQUIRE other 1m WAIT".into(), "WAIT"),
        ("LOCK.ACQUIRE other 1m WAIT -1s".into(), "WAIT"),
        ("LOCK.ACQUIRE other 1m WAIT 3654d".into(), "10 years"),
        ("LOCK.ACQUIRE other 1m WAIT 1s WAIT 1s".into(), "WAIT"),
        ("LOCK.ACQUIRE other 1m ASYNC ASYNC".into(), "ASYNC"),
        (format!("LOCK.ACQUIRE k 1m TOKEN {A} TOKEN {A}"), "TOKEN"),
        (format!("LOCK.ACQUIRE other {A} 1m"), A),
        (format!("LOCK.EXTEND k {A}"), "arguments"),
        (format!("LOCK.EXTEND k 1m {A}"), A),
        (format!("LOCK.EXTEND k {A} 1m WAIT 1s"), "WAIT"),
        ("LOCK.RELEASE k".into(), "arguments"),
        (format!("LOCK.RELEASE k {A} ASYNC"), ""),
        ("LOCK.INFO k extra".into(), ""),
    ];
    server.assert_rejected("k", "ERR", &calls);
}

#[test]
fn granted_token_has_16_to_512_bytes() {
    let server = start_frozen_server();
    let acquire = |length| format!("LOCK.ACQUIRE k 1m TOKEN '{}'", "t".repeat(length));
    let calls = [(acquire(0), "16"), (acquire(15), "16"), (acquire(513), "512")];
    server.assert_rejected("k", "ERR", &calls);
    let mut client = server.client();
    for length in [16, 512] {
        client.call(acquire(length)).number();
        client.assert_ok(format!("LOCK.RELEASE k {}", "t".repeat(length)));
    }
}

#[test]
fn keys_and_tokens_are_bytes() {
    let server = Server::start();
    let mut client = server.client();
    let token = b"\x00\xff\xfe\r\n sixteen bytes\x00";
    for key in ["订单锁".as_bytes(), b"\x00\xff", b"", &[b'k'; 10_000]] {
        client.call_args(&[b"LOCK.ACQUIRE", key, b"1m", b"TOKEN", token]).number();
        let info = client.call_args(&[b"LOCK.INFO", key]);
        assert_eq!(info.field("token").bytes(), token);
        client.call_args(&[b"LOCK.RELEASE", key, &token[..token.len() - 1]]).assert_nil();
        assert_eq!(client.call_args(&[b"LOCK.RELEASE", key, token]), "OK");
    }
}

#[test]
fn key_of_another_type_is_unchanged() {
    let server = Server::start();
    server.client().call("HSET k field 1");
    let calls = [
        "LOCK.ACQUIRE k 1m",
        "LOCK.ACQUIRE k 1m WAIT 1h",
        "LOCK.EXTEND k field 1m",
        "LOCK.RELEASE k field",
        "LOCK.INFO k",
    ];
    server.assert_rejected("k", "WRONGTYPE", &calls.map(|call| (call, "")));
}
