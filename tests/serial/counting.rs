//! Width, `START`, `OVERFLOW` and `COUNT`, with one client and with concurrent ones.

use crate::{assert_rejected, assert_replies, assert_timeline, start_server};

fn sorted(mut serials: Vec<String>) -> Vec<String> {
    serials.sort();
    serials
}

#[test]
fn clients_racing_on_a_new_key_get_exactly_the_first_numbers() {
    let (server, _) = start_server();
    let serials = server.run_concurrent_clients(50, |_, client| {
        client.call("SERIAL.NEXT k 4 FORMAT {n} START 1000").text()
    });
    assert_eq!(sorted(serials), (1000..1050).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[test]
fn numbers_are_consecutive_across_reservations() {
    let (_server, mut client) = start_server();
    for n in 1..=3000 {
        assert_eq!(client.call("SERIAL.NEXT k 7 FORMAT {n}"), format!("{n:07}"));
    }
}

#[test]
fn width_of_one_runs_to_nine() {
    let (server, mut client) = start_server();
    for n in 1..=9 {
        assert_eq!(client.call("SERIAL.NEXT k 1 FORMAT {n}"), n.to_string());
    }
    assert_rejected(&server, "SERIAL.NEXT k 1 FORMAT {n}", "FULL", "");
}

#[test]
fn exhausted_width_is_full_until_the_caller_widens_it() {
    let (server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[("SERIAL.SEED k 9998", "OK"), ("SERIAL.NEXT k 4", "k202701029999")],
    );
    assert_rejected(&server, "SERIAL.NEXT k 4", "FULL", "OVERFLOW");
    assert_rejected(&server, "SERIAL.NEXT k 4 OVERFLOW ERROR", "FULL", "OVERFLOW");
    assert_eq!(client.call("SERIAL.NEXT k 6"), "k20270102010000");
}

#[test]
fn full_day_does_not_affect_the_next() {
    let (server, mut client) = start_server();
    client.assert_ok("SERIAL.SEED k 99");
    assert_rejected(&server, "SERIAL.NEXT k 2", "FULL", "");
    assert_timeline(&server, "SERIAL.NEXT k 2", &[("2027-01-03T00:00:00Z", "k2027010301")]);
}

#[test]
fn width_zero_does_not_pad() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT k 0 FORMAT {n}", "1"),
            ("SERIAL.SEED k 999999999999999999", "OK"),
            ("SERIAL.NEXT k 0 FORMAT {n}", "1000000000000000000"),
        ],
    );
}

#[test]
fn grow_adds_digits() {
    let (_server, mut client) = start_server();
    client.assert_ok("SERIAL.SEED k 98");
    let serials = client.call("SERIAL.NEXT k 2 FORMAT {n} OVERFLOW GROW COUNT 3");
    assert_eq!(serials.texts(), ["99", "100", "101"]);
}

#[test]
fn wrap_shows_start_again_while_the_counter_increases() {
    let (_server, mut client) = start_server();
    let serials = client.call("SERIAL.NEXT k 1 FORMAT {n} START 7 OVERFLOW WRAP COUNT 8");
    assert_eq!(serials.texts(), ["7", "8", "9", "7", "8", "9", "7", "8"]);
    assert_eq!(client.call("SERIAL.INFO k").field("last"), "14");
}

#[test]
fn clients_racing_across_a_wrap_get_each_code_once() {
    let (server, mut client) = start_server();
    client.assert_ok("SERIAL.SEED k 999990");
    let codes = server.run_concurrent_clients(20, |_, client| {
        client.call("SERIAL.NEXT k 6 FORMAT {n} OVERFLOW WRAP").text()
    });
    let expected: Vec<_> = (1..=11).chain(999_991..=999_999).map(|n| format!("{n:06}")).collect();
    assert_eq!(sorted(codes), expected);
}

#[test]
fn start_is_the_first_number_of_every_period() {
    let (server, _) = start_server();
    assert_timeline(
        &server,
        "SERIAL.NEXT k 3 START 100",
        &[
            ("2027-01-02T11:00:00Z", "k20270102100"),
            ("2027-01-02T12:00:00Z", "k20270102101"),
            ("2027-01-03T00:00:00Z", "k20270103100"),
        ],
    );
}

#[test]
fn start_may_be_zero() {
    let (_server, mut client) = start_server();
    assert_eq!(client.call("SERIAL.NEXT k 2 FORMAT {n} START 0"), "00");
    assert_eq!(client.call("SERIAL.NEXT k 2 FORMAT {n} START 0"), "01");
    let wrapped = client.call("SERIAL.NEXT w 1 FORMAT {n} START 0 OVERFLOW WRAP COUNT 12");
    assert_eq!(wrapped.texts().concat(), "012345678901");
}

#[test]
fn changed_start_never_lowers_the_counter() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT k 4 FORMAT {n}", "0001"),
            ("SERIAL.NEXT k 4 FORMAT {n} START 1000", "1000"),
            ("SERIAL.NEXT k 4 FORMAT {n} START 5", "1001"),
        ],
    );
}

#[test]
fn count_returns_an_array_even_for_one() {
    let (_server, mut client) = start_server();
    assert_eq!(client.call("SERIAL.NEXT k 3 COUNT 1").texts(), ["k20270102001"]);
    assert_eq!(client.call("SERIAL.NEXT k 3 COUNT 2").texts(), ["k20270102002", "k20270102003"]);
    assert_eq!(client.call("SERIAL.NEXT k 3"), "k20270102004");
}

#[test]
fn count_is_all_or_none() {
    let (server, mut client) = start_server();
    assert_rejected(&server, "SERIAL.NEXT k 2 FORMAT {n} COUNT 100", "FULL", "");
    assert_eq!(client.call("SERIAL.NEXT k 2 FORMAT {n} COUNT 97").array().len(), 97);
    assert_rejected(&server, "SERIAL.NEXT k 2 FORMAT {n} COUNT 3", "FULL", "");
    assert_eq!(client.call("SERIAL.NEXT k 2 FORMAT {n} COUNT 2").texts(), ["98", "99"]);
}

#[test]
fn racing_batches_are_each_consecutive_and_leave_no_gap() {
    let (server, _) = start_server();
    let mut batches = server.run_concurrent_clients(8, |_, client| {
        client.call("SERIAL.NEXT k 7 FORMAT {n} COUNT 500").texts()
    });
    batches.sort();
    assert_eq!(batches.concat(), (1..=4000).map(|n| format!("{n:07}")).collect::<Vec<_>>());
}
