//! What `FORMAT` renders, which reset it implies, and which formats are refused.

use crate::{assert_rejected, start_server};

#[test]
fn placeholders_render_and_imply_a_reset() {
    let (_server, mut client) = start_server();
    let cases = [
        ("{n}", "001", "never"),
        ("{key}-{n}-{key}", "k-001-k", "never"),
        ("{yyyy}{n}", "2027001", "year"),
        ("{yy}{n}", "27001", "year"),
        ("{yyyyMM}{n}", "202701001", "month"),
        ("{n}/{MM}/{yyyy}", "001/01/2027", "month"),
        ("{yyMMdd}{n}", "270102001", "day"),
        ("{yyyy-MM-dd}_{n}", "2027-01-02_001", "day"),
        ("{dd.MM.yyyy}/{n}", "02.01.2027/001", "day"),
        ("{yyyy/MM/dd HH:mm:ss} {n}", "2027/01/02 10:20:30 001", "day"),
        ("{yyyyMMddHH}{n}", "2027010210001", "day"),
        ("{yyyyMMddHHmmss}{n}", "20270102102030001", "day"),
        ("{{{n}}}", "{001}", "never"),
        ("{{key}}{{n}}{n}", "{key}{n}001", "never"),
        ("{KEY}-{N}", "k-001", "never"),
        ("工单{yyyy}年{MM}月{n}号", "工单2027年01月001号", "month"),
    ];
    for (format, serial, reset) in cases {
        assert_eq!(
            client.call_args(&["SERIAL.NEXT", "k", "3", "FORMAT", format]),
            serial,
            "{format}"
        );
        assert_eq!(client.call("SERIAL.INFO k").field("reset"), reset, "{format}");
        client.assert_ok("SERIAL.FORGET k");
    }
}

#[test]
fn time_shown_follows_the_clock_within_a_period() {
    let (server, _) = start_server();
    crate::assert_timeline(
        &server,
        "SERIAL.NEXT k 2 FORMAT {yyMMddHHmmss}-{n}",
        &[
            ("2027-01-02T10:20:30.999Z", "270102102030-01"),
            ("2027-01-02T10:20:31Z", "270102102031-02"),
            ("2027-01-02T23:59:59Z", "270102235959-03"),
            ("2027-01-02T01:00:00Z", "270102010000-04"),
        ],
    );
}

#[test]
fn options_apply_per_call() {
    let (_server, mut client) = start_server();
    crate::assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT k 3", "k20270102001"),
            ("SERIAL.NEXT k 5 FORMAT {yyMMdd}-{n}", "270102-00002"),
            ("SERIAL.NEXT k 3 FORMAT {yyMMdd}+{n}", "270102+003"),
            ("SERIAL.NEXT k 3", "k20270102004"),
        ],
    );
}

#[test]
fn key_is_shown_as_its_bytes_and_never_read_as_a_format() {
    let (_server, mut client) = start_server();
    for key in [&b"{n}{yyyy}%s"[..], "工单".as_bytes(), b"a\0\xff\r\n", b"{shop:6}:order"] {
        let serial = client.call_args(&[b"SERIAL.NEXT", key, b"2"]);
        assert_eq!(serial.bytes(), [key, b"2027010201"].concat());
    }
}

#[test]
fn misspelled_format_is_rejected_with_the_correct_spelling() {
    let (server, _) = start_server();
    for (format, spelling) in [
        ("{yyyymmdd}{n}", "MM"),
        ("{YYYYMMDD}{n}", "yyyy"),
        ("{yyyyMMDD}{n}", "dd"),
        ("{yyyyMMddhh}{n}", "HH"),
        ("{hh}{n}", "HH"),
        ("%Y%m%d{n}", "yyyyMMdd"),
        ("{%Y%m%d}{n}", "yyyyMMdd"),
        ("yyyyMMdd-{n}", "{yyyyMMdd}"),
    ] {
        let line = format!("SERIAL.NEXT k 3 FORMAT '{format}'");
        assert_rejected(&server, &line, "ERR", "");
        let reply = server.client().call(line);
        assert!(reply.error().contains(spelling), "{format} gave {reply:?}");
    }
}

#[test]
fn malformed_format_is_rejected() {
    let (server, _) = start_server();
    for (format, substring) in [
        ("", "{n}"),
        ("{yyyyMMdd}", "{n}"),
        ("{{n}}", "{n}"),
        ("{n}{n}", "{n}"),
        ("{n}{yyyy", "{"),
        ("{n}}", "}"),
        ("{}{n}", "{"),
        ("{seq}{n}", "seq"),
        ("{yyy}{n}", "yyy"),
        ("{yyyyMd}{n}", "MM"),
    ] {
        assert_rejected(&server, &format!("SERIAL.NEXT k 3 FORMAT '{format}'"), "ERR", substring);
    }
}

#[test]
fn format_that_would_repeat_by_accident_is_rejected() {
    let (server, _) = start_server();
    for (options, substring) in [
        ("{yyyydd}{n}", "MM"),
        ("{yyyydd}{n} RESET NEVER", "MM"),
        ("{yyyyMMHH}{n}", "dd"),
        ("{yyyyMMddmm}{n}", "HH"),
        ("{MMdd}{n}", "RESET"),
        ("{dd}{n}", "RESET"),
        ("{HHmm}{n}", "RESET"),
        ("{yyyyMM}{n} RESET DAY", "RESET"),
        ("{yyyy}{n} RESET MONTH", "RESET"),
        ("{yy}{n} RESET DAY", "RESET"),
    ] {
        assert_rejected(&server, &format!("SERIAL.NEXT k 3 FORMAT {options}"), "ERR", substring);
    }
}

#[test]
fn explicit_reset_allows_a_partial_date_or_none() {
    let (_server, mut client) = start_server();
    crate::assert_replies(
        &mut client,
        &[
            ("SERIAL.NEXT a 3 FORMAT {MMdd}{n} RESET DAY", "0102001"),
            ("SERIAL.NEXT b 3 FORMAT {MMdd}{n} RESET NEVER", "0102001"),
            ("SERIAL.NEXT c 3 FORMAT {n} RESET MONTH", "001"),
            ("SERIAL.NEXT d 3 FORMAT {yyyyMMdd}{n} RESET YEAR", "20270102001"),
        ],
    );
}

#[test]
fn check_digits_year_offsets_and_capital_months_render_and_seed() {
    let (_server, mut client) = start_server();
    for (format, start, first, third) in [
        ("{n}{luhn}", 7_992_739_871_u64, "79927398713", "79927398739"),
        ("R-{n}{mod97}", 794, "R-79444", "R-79638"),
        ("{key}/{yy}-{n}-{LUHN}", 1, "k7/27-01-6", "k7/27-03-2"),
        ("{yyyy+543}/{n}", 1, "2570/01", "2570/03"),
        ("IV{yy+543}{MM}{n}", 1, "IV700101", "IV700103"),
        ("{yyyy-1911MMdd}-{n}", 1, "1160102-01", "1160102-03"),
        ("R{yyyy-2018}-{n}", 1, "R09-01", "R09-03"),
        ("{yyyy+543}W{ww}-{n}", 1, "2569W53-01", "2569W53-03"),
        ("{ddMMM:upper}{yy}-{n}", 1, "02JAN27-01", "02JAN27-03"),
    ] {
        let next = format!("SERIAL.NEXT k7 2 OVERFLOW GROW FORMAT {format}");
        assert_eq!(client.call(format!("{next} START {start}")), first);
        client.assert_ok("SERIAL.FORGET k7");
        client.assert_ok(format!("SERIAL.SEED k7 {first} FORMAT {format} MARGIN 1"));
        assert_eq!(client.call(&next), third);
        client.assert_ok("SERIAL.FORGET k7");
    }
}

#[test]
fn seed_with_a_wrong_check_digit_is_rejected() {
    let (server, mut client) = start_server();
    for seed in ["79927398710 FORMAT {n}{luhn}", "R-79445 FORMAT R-{n}{mod97}"] {
        assert_rejected(&server, &format!("SERIAL.SEED k {seed}"), "ERR", "wrong check digit");
    }
    // 505 is also 50 with its check digit, but a serial of this width has six digits.
    assert_eq!(client.call("SERIAL.NEXT k 5 FORMAT {n}{luhn}"), "000018");
    client.assert_ok("SERIAL.SEED k 505 FORMAT {n}{luhn}");
    assert_eq!(client.call("SERIAL.NEXT k 5 FORMAT {n}{luhn}"), "005066");
}

#[test]
fn arithmetic_that_cannot_be_computed_is_rejected() {
    let (server, _) = start_server();
    for field in [
        "yyyy*2",
        "yyyy%100",
        "yyyy/2",
        "yyyy + 543",
        "yyyy-01",
        "yyyy-2500",
        "yyyy+8000",
        "yyyy+99999999999",
        "yyyy+543+1",
        "yyyyMM+1",
        "yyyyMMdd-1",
        "yyyyQ+1",
        "FY-1",
        "FY+543",
        "n+1",
    ] {
        let line = format!("SERIAL.NEXT k 2 FORMAT '{{{field}}}/{{n}}'");
        assert_rejected(&server, &line, "ERR", "cannot be computed");
    }
    for (format, cause) in [
        ("{luhn}{n}", "before {n}"),
        ("{yyyyMM:upper}{n}", "MMM:upper"),
        ("{yyyyMMM:lower}{n}", "MMM:upper"),
        ("{YYYY+543}/{n}", "write {yyyy+543}/{n}"),
    ] {
        assert_rejected(&server, &format!("SERIAL.NEXT k 2 FORMAT {format}"), "ERR", cause);
    }
}
