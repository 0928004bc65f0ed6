//! `ID.SEED`.

use crate::ids::expected_id;
use crate::{NOW, assert_rejected, start_server};

#[test]
fn later_ids_are_above_a_seed_of_this_second_or_of_any_earlier_one() {
    let (_server, mut client) = start_server();
    for (seed, next_count) in [
        (expected_id("2026-06-01T00:00:00Z", 9000), 1),
        (expected_id(NOW, 500), 501),
        (expected_id(NOW, 7), 502),
        (expected_id("2027-01-02T00:00:00Z", 800), 801),
        (format!("{}.0 ", expected_id(NOW, 900)), 901),
        ("0".into(), 902),
    ] {
        assert_eq!(client.call_args(&["ID.SEED", "k", &seed]), "OK");
        assert_eq!(client.call("ID.NEXT k"), expected_id(NOW, next_count), "after {seed}");
    }
}

#[test]
fn clock_rollback_to_the_seeds_day_continues_above_its_count() {
    let (server, mut client) = start_server();
    let yesterday = "2027-01-01T23:59:59Z";
    client.assert_ok(format!("ID.SEED k {}", expected_id(yesterday, 500)));
    server.clock().freeze_at(yesterday);
    assert_eq!(client.call("ID.NEXT k"), expected_id(yesterday, 501));
}

#[test]
fn id_from_the_future_is_rejected_with_an_epoch_that_sorts_above_it() {
    let (server, mut client) = start_server();
    let next_second = expected_id("2027-01-02T10:20:31Z", 1).parse().unwrap();
    for id in [next_second, 2_139_000_000_000_000_000, 7_000_000_000_000_000_000_i64] {
        assert_rejected(&server, &format!("ID.SEED k {id}"), "ERR", "future");
        let reply = client.call(format!("ID.SEED k {id}"));
        let (_, epoch) = reply.error().split_once("EPOCH ").unwrap();
        client.assert_ok(format!("ID.SEED k {id} EPOCH {epoch}"));
        assert!(client.call(format!("ID.NEXT k EPOCH {epoch}")).number() > id);
    }
    assert_rejected(&server, &format!("ID.SEED k {}", i64::MAX), "ERR", "no EPOCH");
    for id in ["9223372036854775808", "-1", "abc"] {
        assert_rejected(&server, &format!("ID.SEED k {id}"), "ERR", "whole number");
    }
}

#[test]
fn seed_never_exhausts_the_ids_of_the_day() {
    let (server, mut client) = start_server();
    let line = format!("ID.SEED k {}", expected_id(NOW, u32::MAX.into()));
    assert_rejected(&server, &line, "ERR", "resend in a second");
    server.clock().step_ms(1000);
    client.assert_ok(line);
    assert_eq!(client.call("ID.NEXT k"), expected_id("2027-01-02T10:20:31Z", 1));
}

#[test]
fn serial_key_rejects_an_id_seed() {
    let (server, mut client) = start_server();
    client.call("SERIAL.NEXT daily 4").text();
    client.call("SERIAL.NEXT endless 4 RESET NEVER").text();
    client.call("DEL endless");
    for key in ["daily", "endless"] {
        assert_rejected(
            &server,
            &format!("ID.SEED {key} {}", expected_id(NOW, 50_000)),
            "WRONGTYPE",
            "SERIAL.SEED",
        );
    }
}
