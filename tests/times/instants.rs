use harness::{Client, unix_ms};

use crate::{extract_suggestions, start_frozen_server};

fn parse_on_server(client: &mut Client, text: &str) -> i64 {
    assert_eq!(client.call_args(&["STOCK.SET", "sale", "1", "FROM", text]), "OK", "{text}");
    client.call("STOCK.INFO sale").field("from").int()
}

#[test]
fn instants_are_read_as_programs_print_them() {
    let server = start_frozen_server();
    let mut client = server.client();
    for text in [
        "1798884000000",
        "2027-01-02T18:00:00+08:00",
        "2027-01-02T18:00:00+0800",
        "2027-01-02T18:00:00+08",
        "2027-01-02T18:00+08:00",
        "2027-01-02 18:00:00+08:00",
        "2027-01-02T18:00:00.0000000+08:00",
        "2027-01-02T18:00+08:00[Asia/Shanghai]",
        "2027-01-02T10:00Z[UTC]",
        "2027-01-02T10:00Z[Asia/Shanghai]",
        "2027-01-02t10:00:00z",
        "2027-01-02T10:00:00-00:00",
        "20270102T180000+0800",
    ] {
        assert_eq!(parse_on_server(&mut client, text), unix_ms("2027-01-02T10:00:00Z"), "{text}");
    }
    for text in ["1970-01-01T00:00:00Z", "2000-01-01T00:00:00Z", "9999-12-31T23:59:59.999Z"] {
        assert_eq!(parse_on_server(&mut client, text), unix_ms(text));
        assert_eq!(parse_on_server(&mut client, &unix_ms(text).to_string()), unix_ms(text));
    }
}

#[test]
fn error_suggests_each_interpretation_and_each_is_accepted() {
    let server = start_frozen_server();
    let mut client = server.client();
    let six = "2027-01-02T18:00:00Z";
    for (text, cause, fixes) in [
        ("20270102180000", "date", &[six, "2612-05-02T15:56:20Z"][..]),
        ("202701021800", "date", &[six, "1976-06-04T01:50:21.800Z"]),
        ("270102180000", "date", &[six, "1978-07-24T04:23:00Z"]),
        ("2027010218", "date", &[six, "2034-03-26T18:23:38Z"]),
        ("20270102180000000", "date", &[six]),
        ("20270102", "date", &["2027-01-02T00:00:00Z"]),
        ("1798884000", "seconds", &["1798884000000"]),
        ("3600", "1973", &[]),
        ("1798884000000000", "9999", &[]),
        ("2027-01-02T18:00Z[", "offset", &["2027-01-02T10:00:00+08:00"]),
        ("2027-01-02T18:00[Asia/Shanghai]", "offset", &["2027-01-02T10:00:00+08:00"]),
        ("2027-01-02T18:00+00:00[Asia/Shanghai]", "offset", &[six, "2027-01-02T10:00:00Z"]),
    ] {
        let call = format!("STOCK.SET sale 1 FROM {text}");
        server.assert_rejected("sale", "ERR", &[(&call, cause)]);
        assert_eq!(extract_suggestions(&client.call(call)), fixes, "{text}");
        for fix in fixes {
            assert_eq!(
                parse_on_server(&mut client, fix),
                fix.parse().unwrap_or_else(|_| unix_ms(fix))
            );
        }
    }
}
