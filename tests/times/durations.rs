use harness::generate_token;

use crate::{extract_suggestions, start_frozen_server};

#[test]
fn durations_are_read_as_programs_print_them() {
    let server = start_frozen_server();
    let mut client = server.client();
    for (text, ms) in [
        // Java and XML
        ("PT30S", 30_000),
        ("pt1h30m", 5_400_000),
        ("PT0.25S", 250),
        ("PT1M", 60_000),
        ("P1DT12H", 129_600_000),
        // .NET and Python
        ("00:00:30", 30_000),
        ("00:00:01.5000000", 1500),
        ("0:05:00", 300_000),
        ("1 day, 0:00:01", 86_401_000),
        // Go
        ("1.5s", 1500),
        ("1h30m0s", 5_400_000),
        ("1500µs", 2),
        // Human input
        ("1h30m", 5_400_000),
        ("1H30M", 5_400_000),
        ("30 s", 30_000),
        (" 30s ", 30_000),
        ("5min", 300_000),
        ("5 Minutes", 300_000),
        ("500MS", 500),
        ("1,5s", 1500),
        ("2w", 1_209_600_000),
        ("0000000000000000030s", 30_000),
        ("315619200000ms", 315_619_200_000),
    ] {
        let key = generate_token();
        client.call_args(&["LOCK.ACQUIRE", &key, text]).number();
        assert_eq!(client.call(format!("PTTL {key}")), ms, "{text}");
    }
}

#[test]
fn zero_needs_no_unit() {
    let server = start_frozen_server();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE k 1m WAIT 0").number();
    for zero in ["0", "00", "PT0S", "00:00:00"] {
        client.call(format!("LOCK.ACQUIRE k 1m WAIT {zero}")).assert_nil();
    }
    client.call("LOCK.ACQUIRE other 0").assert_error("ERR", "at least 1ms");
}

#[test]
fn error_suggests_each_interpretation_and_each_is_accepted() {
    let server = start_frozen_server();
    let mut client = server.client();
    let examples = ["500ms", "10s", "1h30m", "1d"];
    for (text, cause, fixes) in [
        ("10", "no unit", &["10s", "10ms"][..]),
        ("1.5", "no unit", &["1.5s", "1.5ms"]),
        ("864000000", "no unit", &["864000000ms"]),
        ("1798884000000", "10 years", &[]),
        ("1M", "months", &["1m", "30d"]),
        ("1 M", "months", &["1m", "30d"]),
        ("1,500ms", "two ways", &["1500ms", "1.500ms"]),
        ("P1M", "months", &["30d"]),
        ("1mo", "months", &["30d"]),
        ("1y", "years", &["30d"]),
        ("-PT30S", "negative", &[]),
        ("30s ago", "negative", &[]),
        ("522w", "10 years", &[]),
        ("05:30", "not a duration", &examples),
        ("1h30", "not a duration", &examples),
        ("1.02:00:00", "not a duration", &examples),
        ("30秒", "not a duration", &examples),
    ] {
        let call = format!("JOB.CLAIM j {} EVERY {text:?}", generate_token());
        server.assert_rejected("j", "ERR", &[(&call, cause)]);
        assert_eq!(extract_suggestions(&client.call(call)), fixes, "{text}");
        for fix in fixes {
            client.call(format!("JOB.CLAIM {0} {0} EVERY {fix}", generate_token())).number();
        }
    }
}
