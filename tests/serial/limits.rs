//! Each limit at its value, and just past it.

use crate::{assert_rejected, assert_replies, start_server};

#[test]
fn key_is_at_most_512_bytes() {
    let (server, mut client) = start_server();
    let key = "k".repeat(512);
    client.assert_ok(format!("SERIAL.SEED {key} {key}2027010205"));
    assert_eq!(client.call(format!("SERIAL.NEXT {key} 2")), format!("{key}2027010206"));
    assert_eq!(client.call(format!("ID.NEXT {}", "i".repeat(512))).number() & 0xffff_ffff, 1);
    for line in [
        format!("SERIAL.NEXT {key}k 2"),
        format!("SERIAL.SEED {key}k 2"),
        format!("ID.NEXT {key}k"),
    ] {
        assert_rejected(&server, &line, "ERR", "512");
    }
}

#[test]
fn format_is_at_most_256_bytes() {
    let (server, mut client) = start_server();
    let text = "x".repeat(253);
    client.assert_ok(format!("SERIAL.SEED k {text}5 FORMAT {text}{{n}}"));
    assert_eq!(client.call(format!("SERIAL.NEXT k 2 FORMAT {text}{{n}}")), format!("{text}06"));
    assert_rejected(&server, &format!("SERIAL.NEXT k 2 FORMAT {text}x{{n}}"), "ERR", "256");
    assert_rejected(&server, &format!("SERIAL.SEED k 2 FORMAT {text}x{{n}}"), "ERR", "256");
}

#[test]
fn serial_is_at_most_1024_bytes() {
    let (server, mut client) = start_server();
    let key = "k".repeat(500);
    let next = |text| {
        format!("SERIAL.NEXT {key} 0 START {} FORMAT {{key}}{{key}}{text}{{n}}", 10_u64.pow(18))
    };
    assert_eq!(client.call(next("12345")).bytes().len(), 1024);
    assert_rejected(&server, &next("123456"), "ERR", "1024");
}

#[test]
fn count_is_1_to_100_000() {
    let (server, mut client) = start_server();
    let serials = client.call("SERIAL.NEXT k 6 FORMAT {n} COUNT 100000").texts();
    assert!(serials.into_iter().eq((1..=100_000).map(|n| format!("{n:06}"))));
    let ids = client.call("ID.NEXT id COUNT 100000");
    assert!(ids.array().iter().map(|id| id.number() & 0xffff_ffff).eq(1..=100_000));
    for count in ["100001", "0", "-1", "18446744073709551617"] {
        assert_rejected(&server, &format!("SERIAL.NEXT a 7 COUNT {count}"), "ERR", "COUNT");
        assert_rejected(&server, &format!("ID.NEXT a COUNT {count}"), "ERR", "COUNT");
    }
}

#[test]
fn width_is_at_most_18() {
    let (server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT k 18 FORMAT {n}", "000000000000000001"),
            ("SERIAL.SEED k 999999999999999998", "OK"),
            ("SERIAL.NEXT k 18 FORMAT {n}", "999999999999999999"),
        ],
    );
    assert_rejected(&server, "SERIAL.NEXT k 18 FORMAT {n}", "FULL", "");
    assert_rejected(&server, "SERIAL.NEXT k 19 FORMAT {n}", "ERR", "18");
}

#[test]
fn start_must_fit_the_width() {
    let (server, mut client) = start_server();
    assert_eq!(client.call("SERIAL.NEXT a 3 FORMAT {n} START 999"), "999");
    assert_rejected(&server, "SERIAL.NEXT b 3 START 1000", "ERR", "START");
    assert_rejected(&server, "SERIAL.NEXT b 3 START 1000 OVERFLOW WRAP", "ERR", "START");
}

#[test]
fn every_counter_stays_below_2_to_the_63() {
    let (server, mut client) = start_server();
    for (key, options, last) in [
        ("unpadded", "0", "9223372036854775807"),
        ("grown", "4 OVERFLOW GROW", "9223372036854775807"),
        ("wrapped", "1 START 0 OVERFLOW WRAP", "7"),
    ] {
        let next = format!("SERIAL.NEXT {key} {options} FORMAT {{n}}");
        client.assert_ok(format!("SERIAL.SEED {key} {}", i64::MAX - 1));
        assert_rejected(&server, &format!("{next} COUNT 2"), "FULL", "");
        assert_eq!(client.call(&next), last);
        assert_rejected(&server, &next, "FULL", "");
    }
}

#[test]
fn seed_with_its_margin_stays_below_2_to_the_63() {
    let (server, mut client) = start_server();
    let max = i64::MAX as u64;
    for seed in [
        format!("{}", max + 1),
        format!("{max} MARGIN 1"),
        format!("1 MARGIN {max}"),
        "9".repeat(40),
    ] {
        assert_rejected(&server, &format!("SERIAL.SEED k {seed}"), "ERR", "");
    }
    assert_rejected(&server, &format!("SERIAL.NEXT k 0 START {}", max + 1), "ERR", "START");
    client.assert_ok(format!("SERIAL.SEED k {} MARGIN 1", max - 1));
    assert_eq!(client.call("SERIAL.INFO k").field("last"), max.to_string());
}

#[test]
fn daystart_is_00_00_to_23_59() {
    let (server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT a 2 DAYSTART 00:00", "a2027010201"),
            ("SERIAL.NEXT b 2 DAYSTART 23:59", "b2027010101"),
            ("SERIAL.NEXT c 2 DAYSTART 4:00", "c2027010201"),
        ],
    );
    for time in ["24:00", "04:60", "4", "0400", "4h", "-1:00"] {
        assert_rejected(&server, &format!("SERIAL.NEXT k 2 DAYSTART {time}"), "ERR", "DAYSTART");
    }
}
