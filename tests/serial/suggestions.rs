//! Other tools' format syntaxes, and errors whose suggestions must work.

use crate::{assert_rejected, start_server};

#[test]
fn foreign_or_misspelled_format_is_rejected_with_one_that_works() {
    let (server, mut client) = start_server();
    for (format, suggested, serial) in [
        ("INV/%(year)s/%(month)s/{n}", "INV/{yyyy/MM}/{n}", "INV/2027/01/001"),
        ("%(y)s-{n}", "{yy}-{n}", "27-001"),
        ("${year}-{n}", "{yyyy}-{n}", "2027-001"),
        ("${yyyy}-${n}", "{yyyy}-{n}", "2027-001"),
        ("$year-$seq", "{yyyy}-{n}", "2027-001"),
        ("{{ year }}-{n}", "{yyyy}-{n}", "2027-001"),
        ("{year}{month}-{number}", "{yyyyMM}-{n}", "202701-001"),
        ("{0:yyyyMMdd}-{1:D5}", "{yyyyMMdd}-{n}", "20270102-001"),
        ("A{0:D5}", "A{n}", "A001"),
        ("A{n:05d}", "A{n}", "A001"),
        ("FA{yy}{mm}-{0000}", "FA{yyMM}-{n}", "FA2701-001"),
        ("#YYYY#-{n}", "{yyyy}-{n}", "2027-001"),
        ("#YY##MM#{n}", "{yyMM}{n}", "2701001"),
        ("SINV-.YYYY.-.#####", "SINV-{yyyy}-{n}", "SINV-2027-001"),
        ("SINV-.YY.MM.-.####", "SINV-{yy.MM}-{n}", "SINV-27.01-001"),
        ("[YY]<MM>{n}", "{yyMM}{n}", "2701001"),
        ("%YEAR%-%05d", "{yyyy}-{n}", "2027-001"),
        ("%Y%m%d", "{yyyyMMdd}{n}", "20270102001"),
        ("{%y%m}{n}", "{yyMM}{n}", "2701001"),
        ("%y%j{n}", "{yyDDD}{n}", "27002001"),
        ("{YYYYWww}-{n}", "{yyyy}W{ww}-{n}", "2026W53-001"),
        ("{Ymd}{n}", "{yyyyMMdd}{n}", "20270102001"),
        ("单DD-MM-YY号{n}", "单{dd-MM-yy}号{n}", "单02-01-27号001"),
        ("{YYYY}-{mm}-{DD} {n}", "{yyyy-MM-dd} {n}", "2027-01-02 001"),
        ("{yyyyHH}{n}", "{yyyyMMddHH}{n}", "2027010210001"),
        ("{yyyyMMddmm}{n}", "{yyyyMMddHHmm}{n}", "202701021020001"),
        ("{HHmm}{n}", "{yyyyMMddHHmm}{n}", "202701021020001"),
    ] {
        let line = format!("SERIAL.NEXT k 3 FORMAT '{format}'");
        assert_rejected(&server, &line, "ERR", "write");
        let reply = client.call(line);
        assert_eq!(reply.error().split_once("write ").unwrap().1, suggested, "{format}");
        assert_eq!(client.call_args(&["SERIAL.NEXT", "k", "3", "FORMAT", suggested]), serial);
        client.assert_ok("SERIAL.FORGET k");
    }
}

#[test]
fn suggestion_with_no_year_names_the_reset_that_it_needs() {
    let (server, mut client) = start_server();
    assert_rejected(
        &server,
        "SERIAL.NEXT k 3 FORMAT {mmdd}{n}",
        "ERR",
        "RESET DAY, and write {MMdd}{n}",
    );
    assert_eq!(client.call("SERIAL.NEXT k 3 FORMAT {MMdd}{n} RESET DAY"), "0102001");
}

#[test]
fn unsupported_field_is_not_replaced_by_another() {
    let (server, mut client) = start_server();
    for format in
        ["{yyddd}", "{yyyyMMMM}", "{yyMMddHHmmssfff}", "{FY+2}", "%y%U", "%(doy)s", "${shop}"]
    {
        let line = format!("SERIAL.NEXT k 3 FORMAT {format}{{n}}");
        assert_rejected(&server, &line, "ERR", "placeholder");
        assert!(!client.call(line).error().contains("write"), "{format}");
    }
}

#[test]
fn text_that_only_looks_like_a_placeholder_stays_text() {
    let (_server, mut client) = start_server();
    for text in [
        "#", "MM-", "YY", "DD/", "No.", "A.B.", "[VIP]", "5%OFF", "10%sale", "$5-", "COMM-DD",
        "[SS]", "###",
    ] {
        let serial =
            client.call_args(&["SERIAL.NEXT", text, "3", "FORMAT", &format!("{text}{{n}}")]);
        assert_eq!(serial, format!("{text}001"));
    }
}
