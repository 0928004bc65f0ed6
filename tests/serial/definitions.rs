//! `SERIAL.DEFINE`.

use crate::{assert_rejected, assert_replies, start_server};

const OPTIONS: &str = "FORMAT SI/{FY}/{n} RESET YEAR TZ Asia/Shanghai DAYSTART 04:00 START 10 OVERFLOW GROW YEARSTART 04-01";

#[test]
fn defined_key_needs_no_width_or_options() {
    let (_server, mut client) = start_server();
    client.assert_ok(format!("SERIAL.DEFINE si 4 {OPTIONS} KEEP 1h"));
    client.assert_ok("SERIAL.DEFINE other 2");
    client.assert_ok("CONFIG SET serialock.timezone UTC");
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT si", "SI/2026/0010"),
            ("SERIAL.NEXT other", "other2027010201"),
            ("SERIAL.NEXT si", "SI/2026/0011"),
            ("SERIAL.NEXT si 4", "SI/2026/0012"),
            (&format!("SERIAL.NEXT si 4 {OPTIONS}"), "SI/2026/0013"),
            ("SERIAL.NEXT si tz 'China Standard Time' FORMAT SI/{FY}/{N}", "SI/2026/0014"),
            ("SERIAL.NEXT other TZ +00:00", "other2027010202"),
            ("SERIAL.NEXT si NOTIFY c 1", "+SI/2026/0015"),
            ("SERIAL.NEXT si 4 NOTIFY c 1", "+SI/2026/0016"),
            ("SERIAL.NEXT si FOR a", "SI/2026/0017"),
            ("SERIAL.NEXT si FOR a KEEP 60m", "SI/2026/0017"),
            ("SERIAL.NEXT si DATE 2026-03-31", "SI/2025/0010"),
        ],
    );
    assert_eq!(client.call("SERIAL.NEXT si COUNT 2").texts(), ["SI/2026/0018", "SI/2026/0019"]);
    let name = client.call("SERIAL.SCAN si 0").array()[1].array()[0].clone();
    assert_eq!(name.field("kept_until").int() - name.field("issued_at").int(), 3_600_000);
}

#[test]
fn option_that_differs_is_rejected_with_both_values() {
    let (server, mut client) = start_server();
    client.assert_ok(format!("SERIAL.DEFINE si 4 {OPTIONS}"));
    // First with no cursor, and then with one, and with the same arguments cached for another key.
    for _ in 0..2 {
        for (option, defined, given) in [
            ("5", "width 4", "width 5"),
            ("FORMAT {yyyy}{n}", "FORMAT 'SI/{FY}/{n}'", "FORMAT '{yyyy}{n}'"),
            ("RESET MONTH", "RESET 'year'", "RESET 'month'"),
            ("TZ UTC", "TZ 'Asia/Shanghai'", "TZ 'UTC'"),
            ("DAYSTART 00:00", "DAYSTART '04:00'", "DAYSTART '00:00'"),
            ("START 1", "START '10'", "START '1'"),
            ("OVERFLOW WRAP", "OVERFLOW 'grow'", "OVERFLOW 'wrap'"),
            ("YEARSTART 01-01", "YEARSTART '04-01'", "YEARSTART '01-01'"),
            ("FOR a KEEP 1s", "KEEP 604800000ms", "KEEP 1000ms"),
            ("SEEDED", "no SEEDED", "SEEDED"),
        ] {
            let message = format!("defined with {defined}, but the call has {given}");
            assert_rejected(&server, &format!("SERIAL.NEXT si {option}"), "ERR", &message);
        }
        for option in ["FORMAT A{n}", "TZ UTC", "YEARSTART 01-01"] {
            assert_rejected(&server, &format!("SERIAL.SEED si 50 {option}"), "ERR", "defined with");
        }
        client.call("SERIAL.NEXT si").text();
        client.call("SERIAL.NEXT undefined 5").text();
    }
}

#[test]
fn same_definition_is_accepted_and_another_needs_replace() {
    let (server, mut client) = start_server();
    assert_eq!(client.call("SERIAL.NEXT k 3"), "k20270102001");
    client.assert_ok("SERIAL.DEFINE k 3");
    server.assert_no_change("k", || {
        client
            .assert_ok("SERIAL.DEFINE k 3 FORMAT {KEY}{yyyy}{MM}{dd}{n} reset day START 1 KEEP 1w");
        client.assert_ok("SERIAL.DEFINE k 3 REPLACE");
    });
    assert_rejected(
        &server,
        "SERIAL.DEFINE k 4",
        "ERR",
        "width 3, but the call has width 4: add REPLACE",
    );
    assert_rejected(&server, "SERIAL.DEFINE k 3 GAPLESS", "ERR", "add REPLACE");
    assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT k", "k20270102002"),
            ("SERIAL.DEFINE k 4 REPLACE", "OK"),
            ("SERIAL.NEXT k", "k202701020003"),
            ("SERIAL.DEFINE k 4 FORMAT PO-{yyMMdd}-{n}{luhn} TZ +01:00 REPLACE", "OK"),
            ("SERIAL.NEXT k", "PO-270102-00049"),
            ("SERIAL.FORGET k", "OK"),
            ("SERIAL.NEXT k 2 FORMAT {n}", "01"),
        ],
    );
}

#[test]
fn replacement_that_could_repeat_a_serial_is_rejected() {
    let (server, mut client) = start_server();
    for (old, new, cause) in [
        ("4 FORMAT A{n}", "3 FORMAT A0{n}", "could repeat"),
        ("4 FORMAT A{n}", "3 FORMAT a{n}{luhn}", "could repeat"),
        ("4 FORMAT {n} OVERFLOW GROW", "4 FORMAT 1{n}", "could repeat"),
        ("4 FORMAT {yy}{n}", "4 FORMAT {n}{yy}", "could repeat"),
        ("4 FORMAT {yyMMdd}-{n}", "4 FORMAT {ddMMyy}-{n}", "could repeat"),
        ("4 FORMAT {yy}-{n}", "4 FORMAT {n} RESET YEAR OVERFLOW WRAP", "WRAP"),
        ("4 FORMAT {yy}-{n}", "4 FORMAT {n} RESET YEAR", "could repeat"),
        ("4 FORMAT {n} OVERFLOW WRAP", "3 FORMAT {n} OVERFLOW WRAP", "WRAP"),
        ("4", "4 RESET MONTH", "RESET DAY"),
        ("4 FORMAT {FY}-{n}", "4 FORMAT {FY}-{n} YEARSTART 04-01", "YEARSTART 01-01"),
    ] {
        client.assert_ok("SERIAL.FORGET k");
        // Before the first number, any replacement is safe.
        client.assert_ok(format!("SERIAL.DEFINE k {new}"));
        client.assert_ok(format!("SERIAL.DEFINE k {old} REPLACE"));
        client.call("SERIAL.NEXT k").text();
        assert_rejected(&server, &format!("SERIAL.DEFINE k {new} REPLACE"), "ERR", cause);
    }
    client.call("SERIAL.NEXT undefined 4").text();
    assert_rejected(&server, "SERIAL.DEFINE undefined 4 RESET NEVER", "ERR", "RESET DAY");
}

#[test]
fn replacement_is_checked_against_every_earlier_definition_up_to_a_limit() {
    let (server, mut client) = start_server();
    client.assert_ok("SERIAL.DEFINE k 4 FORMAT A{n}");
    assert_eq!(client.call("SERIAL.NEXT k"), "A0001");
    for index in 0..32 {
        client.assert_ok(format!("SERIAL.DEFINE k 4 FORMAT B{index}-{{n}} REPLACE"));
    }
    assert_rejected(&server, "SERIAL.DEFINE k 3 FORMAT A0{n} REPLACE", "ERR", "FORMAT 'A{n}'");
    assert_rejected(&server, "SERIAL.DEFINE k 4 FORMAT C{n} REPLACE", "ERR", "limit");
    client.assert_ok("SERIAL.DEFINE k 4 FORMAT A{n} REPLACE");
    assert_eq!(client.call("SERIAL.NEXT k"), "A0002");
}

#[test]
fn seed_uses_the_definition() {
    let (server, mut client) = start_server();
    client.assert_ok(format!("SERIAL.DEFINE si 4 {OPTIONS}"));
    assert_replies(
        &mut client,
        &[
            ("SERIAL.SEED si SI/2026/0041", "OK"),
            ("SERIAL.NEXT si", "SI/2026/0042"),
            ("SERIAL.SEED si 50", "OK"),
            ("SERIAL.SEED si 60 FORMAT {n}", "OK"),
            ("SERIAL.NEXT si", "SI/2026/0061"),
            // Too short for a serial, although it starts like one.
            ("SERIAL.DEFINE digits 5 FORMAT 1{n}", "OK"),
            ("SERIAL.SEED digits 1500", "OK"),
            ("SERIAL.NEXT digits", "101501"),
            ("SERIAL.SEED digits 102000", "OK"),
            ("SERIAL.NEXT digits", "102001"),
            ("SERIAL.DEFINE narrow 3", "OK"),
        ],
    );
    assert_rejected(&server, "SERIAL.SEED narrow 1000", "ERR", "width of 3");
    assert_rejected(&server, "SERIAL.SEED si 202701020000500", "ERR", "starts with");
}

#[test]
fn info_shows_the_width_the_remaining_numbers_and_the_definition() {
    let (server, mut client) = start_server();
    let get_fields = |key: &str| {
        let info = server.client().call(format!("SERIAL.INFO {key}"));
        let names = Vec::from_iter(info.map().into_iter().map(|(name, _)| name));
        assert_eq!(names[4..], ["width", "remaining", "definition"]);
        ["width", "remaining", "definition"].map(|name| info.field(name))
    };
    client.pipeline([
        "SERIAL.NEXT plain 3 COUNT 5",
        "SERIAL.NEXT growing 3 OVERFLOW GROW",
        "ID.NEXT ids",
        "SERIAL.SEED seeded 5",
    ]);
    let [width, remaining, definition] = get_fields("plain");
    assert!(width == 3 && remaining == "994" && definition.is_nil());
    get_fields("growing")[1].assert_nil();
    let [width, remaining, _] = get_fields("ids");
    assert!(width.is_nil() && remaining == "4294967294");
    assert!(get_fields("seeded").iter().all(harness::Reply::is_nil));

    client.assert_ok("SERIAL.DEFINE k 3 FORMAT {yy}-{n} START 100 GAPLESS");
    assert_eq!(get_fields("k")[1], "900");
    assert_eq!(client.call("SERIAL.NEXT k FOR a"), "27-100");
    client.assert_ok("FLUSHALL");
    let [width, remaining, definition] = get_fields("k");
    assert!(width == 3 && remaining == "899");
    for (name, value) in [
        ("format", "{yy}-{n}"),
        ("reset", "year"),
        ("daystart", "00:00"),
        ("start", "100"),
        ("overflow", "error"),
        ("yearstart", "01-01"),
    ] {
        assert_eq!(definition.field(name), value);
    }
    assert_eq!(
        ["width", "keep", "seeded", "gapless"].map(|name| definition.field(name).int()),
        [3, 604_800_000, 0, 1]
    );
    definition.field("tz").assert_nil();
}
