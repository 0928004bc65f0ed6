//! Seeds that would exhaust a key or duplicate its numbers, and the remedy that each error names.

use crate::{assert_rejected, assert_replies, start_server, start_server_at};

const PO: &str = "SERIAL.NEXT po 5 FORMAT {yyyy}{n}";

#[test]
fn seed_past_a_known_width_is_rejected() {
    let (server, mut client) = start_server();
    assert_eq!(client.call(PO), "202700001");
    assert_rejected(&server, "SERIAL.SEED po 202700500", "ERR", "FORMAT {yyyy}{n}");
    for seed in
        ["100000", "202700500 FORMAT {n}", "500 MARGIN 99500", "2027100000 FORMAT {yyyy}{n}"]
    {
        assert_rejected(&server, &format!("SERIAL.SEED po {seed}"), "ERR", "width of 5");
    }
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED po 2026100000 FORMAT {yyyy}{n}", "OK"),
            ("SERIAL.SEED po 202700500 FORMAT {yyyy}{n}", "OK"),
            (PO, "202700501"),
            ("SERIAL.NEXT po 6 FORMAT {yyyy}{n}", "2027000502"),
            ("SERIAL.SEED po 100000", "OK"),
            ("SERIAL.NEXT po 6 FORMAT {yyyy}{n}", "2027100001"),
        ],
    );
}

#[test]
fn whole_serial_with_no_format_is_rejected_even_after_a_restart() {
    let (mut server, mut client) = start_server();
    client.call(PO).text();
    client.call("SERIAL.NEXT m 3 FORMAT {yyyyMM}{n}").text();
    server.restart();
    for (seed, format) in [("po 202700500", "{yyyy}{n}"), ("m 202701500", "{yyyyMM}{n}")] {
        assert_rejected(
            &server,
            &format!("SERIAL.SEED {seed}"),
            "ERR",
            &format!("FORMAT {format}"),
        );
        server.client().assert_ok(format!("SERIAL.SEED {seed} FORMAT {format}"));
    }
    assert_eq!(server.client().call(PO), "202700501");
}

#[test]
fn key_exhausted_by_a_seed_names_the_seed_and_the_remedy() {
    let (server, mut client) = start_server();
    client.assert_ok("SERIAL.SEED po 202700500");
    for substring in ["202700500", "SERIAL.FORGET po SEEDS"] {
        assert_rejected(&server, PO, "FULL", substring);
    }
    // A transaction waits only 50 ms for its second commit.
    let replies = harness::wait_for_value("the disk is fast enough", || {
        let replies =
            client.multi(["SERIAL.FORGET po SEEDS", "SERIAL.SEED po 202700500 FORMAT {yyyy}{n}"]);
        (!replies.array().iter().any(|reply| reply.is_error("TRYAGAIN"))).then_some(replies)
    });
    assert_eq!(replies.texts(), ["OK", "OK"]);
    assert_eq!(client.call(PO), "202700501");

    client.assert_ok("SERIAL.SEED own 8");
    assert_eq!(client.call("SERIAL.NEXT own 1 FORMAT {n}"), "9");
    let full = client.call("SERIAL.NEXT own 1 FORMAT {n}");
    assert!(full.is_error("FULL") && !full.error().contains("seed"), "{full:?}");
}

#[test]
fn id_is_rejected_as_a_serial_seed() {
    let (mut server, mut client) = start_server();
    let mut last = [("k", ""), ("early", "EPOCH 0")]
        .map(|(key, epoch)| (key, epoch, client.call(format!("ID.NEXT {key} {epoch}")).number()));
    assert_rejected(&server, &format!("SERIAL.SEED unknown {}", last[0].2), "ERR", "ID.SEED");
    assert_rejected(
        &server,
        &format!("SERIAL.SEED k {} FORMAT {{n}}", last[0].2),
        "WRONGTYPE",
        "ID.SEED",
    );
    for _ in 0..2 {
        for (key, epoch, id) in &mut last {
            assert_rejected(&server, &format!("SERIAL.SEED {key} {id}"), "WRONGTYPE", "ID.SEED");
            server.client().assert_ok(format!("ID.SEED {key} {id} {epoch}"));
            let next = server.client().call(format!("ID.NEXT {key} {epoch}")).number();
            assert!(next > std::mem::replace(id, next));
        }
        server.restart();
    }
}

#[test]
fn ambiguous_digits_are_rejected_with_both_interpretations() {
    let (server, mut client) = start_server();
    for (value, format, as_serial) in [
        ("11200", "{yy}{n}", "200 of 2011"),
        ("26200", "{yy}{n}", "200 of 2026"),
        ("50200", "{yy}{n}", "200 of 2050"),
        ("11200", "{n}{yy}", "112 of 2000"),
        ("19995", "{yyyy}{n}", "5 of 1999"),
        ("110520", "{yyMM}{n}", "20 of 2011-05"),
        ("1105203", "{yyMMdd}{n}", "3 of 2011-05-20"),
    ] {
        for substring in [as_serial, &format!("plain number {value}"), "FORMAT {n}"] {
            assert_rejected(
                &server,
                &format!("SERIAL.SEED k {value} FORMAT {format}"),
                "ERR",
                substring,
            );
        }
    }
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED k 11200 FORMAT {n}", "OK"),
            ("SERIAL.NEXT k 5 FORMAT {yy}{n}", "2711201"),
            ("SERIAL.SEED k 2699999 FORMAT {yy}{n}", "OK"),
            ("SERIAL.SEED k 2711300 FORMAT {yy}{n}", "OK"),
            ("SERIAL.NEXT k 5 FORMAT {yy}{n}", "2711301"),
        ],
    );
    assert_rejected(&server, "SERIAL.SEED k 27200 FORMAT {yy}{n}", "ERR", "two ways");
}

#[test]
fn earlier_serial_is_rejected_if_the_format_does_not_sort_by_date() {
    let (server, mut client) = start_server_at("2027-02-02T10:00:00Z");
    for (key, format, earlier, present) in [
        ("a", "FV/{n}/{MM}/{yyyy}", "FV/040/01/2027", "FV/007/02/2027"),
        ("b", "{dd.MM.yyyy}-{n}", "31.01.2027-040", "02.02.2027-007"),
        ("c", "{yyyy}/{n}/{MM}", "2027/040/01", "2027/007/02"),
        ("d", "{n}/{yy}", "040/26", "007/27"),
        ("e", "{MMdd}-{n}", "1231-040", "0202-007"),
    ] {
        let line = format!("SERIAL.SEED {key} {earlier} FORMAT {format}");
        assert_rejected(&server, &line, "ERR", "does not sort by date");
        client.assert_ok(format!("SERIAL.SEED {key} {present} FORMAT {format}"));
        let reset = if key == "e" { "RESET DAY" } else { "" };
        let next = client.call(format!("SERIAL.NEXT {key} 3 FORMAT {format} {reset}"));
        assert_eq!(next, present.replace("007", "008"));
    }
}

#[test]
fn earlier_serial_counts_if_its_number_comes_first_and_its_period_continues() {
    let (_server, mut client) = start_server();
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT k 3 FORMAT {n}/{yy} RESET NEVER", "001/27"),
            ("SERIAL.SEED k 040/26 FORMAT {n}/{yy}", "OK"),
            ("SERIAL.NEXT k 3 FORMAT {n}/{yy} RESET NEVER", "041/27"),
        ],
    );
}

#[test]
fn seed_is_read_as_sql_returns_it() {
    let (server, mut client) = start_server();
    for value in ["500  ", " 500", "500\r\n", "500.0", "500.0000 ", "500.", "k202701020500    "] {
        assert_eq!(client.call_args(&["SERIAL.SEED", "k", value]), "OK", "{value:?}");
        assert_eq!(client.call("SERIAL.NEXT k 4"), "k202701020501", "{value:?}");
        client.assert_ok("SERIAL.FORGET k");
    }
    client.assert_ok("SERIAL.SEED k 202700500.0 FORMAT {yyyy}{n}");
    assert_eq!(client.call("SERIAL.NEXT k 5 FORMAT {yyyy}{n}"), "202700501");
    for command in ["SERIAL.SEED", "ID.SEED"] {
        for value in ["", "  ", "NULL", "null", "None", "<nil>", "undefined", "NaN", r"\N"] {
            assert_rejected(&server, &format!("{command} new '{value}'"), "ERR", "seed 0");
        }
        assert_rejected(&server, &format!("{command} new 500.5"), "ERR", "whole number");
        client.assert_ok(format!("{command} new 0"));
        client.assert_ok(format!("{command} new 0.0"));
    }
}
