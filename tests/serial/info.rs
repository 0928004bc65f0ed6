//! `SERIAL.INFO`, and the size of a reservation as it shows there.

use crate::start_server;

#[test]
fn info_names_the_last_number_its_period_and_the_reset() {
    let (_server, mut client) = start_server();
    for (reset, period) in
        [("day", "2027-01-02"), ("month", "2027-01"), ("year", "2027"), ("never", "all")]
    {
        client.call(format!("SERIAL.NEXT {reset} 7 RESET {reset} COUNT 3")).array();
        let info = client.call(format!("SERIAL.INFO {reset}"));
        let (names, values): (Vec<_>, Vec<_>) = info.map().into_iter().unzip();
        assert_eq!(names[..4], ["last", "period", "reset", "reserved"]);
        assert_eq!(values[..3], ["3", period, reset]);
        assert!(values[3].number() >= 3);
    }
}

#[test]
fn missing_key_has_no_info() {
    let (_server, mut client) = start_server();
    client.call("SERIAL.INFO k").assert_nil();
    client.call("SERIAL.NEXT k 7").text();
    client.call("DEL k");
    client.call("SERIAL.INFO k").assert_nil();
}

#[test]
fn key_that_is_only_seeded_has_no_reset_and_no_ttl_yet() {
    let (_server, mut client) = start_server();
    client.assert_ok("SERIAL.SEED k 500");
    let info = client.call("SERIAL.INFO k");
    assert_eq!(info.field("last"), "500");
    info.field("reset").assert_nil();
    assert_eq!(client.call("TTL k"), -1);
    client.call("SERIAL.NEXT k 7").text();
    crate::periods::assert_expires_after_period(&mut client, "k", "2027-01-03T00:00:00Z");
}

#[test]
fn first_reservation_is_32_numbers_but_at_most_a_hundredth_of_the_width() {
    let (_server, mut client) = start_server();
    for (width, reserved) in [(7, 32..=33), (4, 32..=33), (3, 9..=11), (2, 1..=2), (1, 1..=2)] {
        client.call(format!("SERIAL.NEXT k{width} {width}")).text();
        let info = client.call(format!("SERIAL.INFO k{width}"));
        assert!(reserved.contains(&info.field("reserved").number()), "width {width}: {info:?}");
    }
}

#[test]
fn busy_key_never_reserves_much_more_than_a_hundredth_of_its_width() {
    let (_server, mut client) = start_server();
    for issued in 1..=1000 {
        client.call("SERIAL.NEXT k 4").text();
        let reserved = client.call("SERIAL.INFO k").field("reserved").number();
        assert!((issued..=issued + 200).contains(&reserved), "{reserved} reserved at {issued}");
    }
}
