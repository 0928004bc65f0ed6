//! Argument parsing and validation.

use crate::{A, B, HOUR, Scheduler};

#[test]
fn keywords_are_accepted_in_any_case_and_order() {
    let mut job = Scheduler::start();
    let options = "attempts 2 Lease 1m late 1h EARLY 1s tz UTC cron '0 * * * *'";
    assert_eq!(job.claim(A, options), Some(0));
    job.client.assert_ok(format!("job.extend j {A} 1m"));
    assert!(job.report_outcome("done", A));
}

#[test]
fn invalid_claim_options_are_named_in_the_error() {
    let mut job = Scheduler::start();
    job.claim(A, "EVERY 1h");
    job.at(HOUR);
    let claims = [
        ("", ""),
        ("LEASE 1m", "EVERY"),
        ("LEASE 1m", "CRON"),
        ("EVERY 1h CRON @hourly", "CRON"),
        ("CRON @hourly EVERY 1h", "EVERY"),
        ("EVERY 1h EVERY 1h", "EVERY"),
        ("EVERY 1h LEASE 1m LEASE 1m", "LEASE"),
        ("EVERY 1h WAIT 1s", "WAIT"),
        ("EVERY 1h LEASE", "LEASE"),
        ("EVERY 60", "60s"),
        ("EVERY 60", "60ms"),
        ("EVERY 0s", "EVERY"),
        ("EVERY hourly", "hourly"),
        ("EVERY 3654d", "10 years"),
        ("EVERY 1h EARLY 5", "5s"),
        ("EVERY 1h EARLY -5s", "EARLY"),
        ("EVERY 1h LATE 5", "5s"),
        ("EVERY 1h LEASE 5", "5s"),
        ("EVERY 1h LEASE 0s", "LEASE"),
        ("EVERY 1h LEASE 3654d", "10 years"),
        ("EVERY 1h ATTEMPTS 0", "ATTEMPTS"),
        ("EVERY 1h ATTEMPTS -1", "ATTEMPTS"),
        ("EVERY 1h ATTEMPTS many", "ATTEMPTS"),
        ("EVERY 1h ATTEMPTS 99999999999999999999", "ATTEMPTS"),
        ("CRON @hourly TZ Mars/Olympus", "Mars/Olympus"),
        ("CRON @hourly TZ +25:00", "+25:00"),
        ("CRON 0 * * * *", ""),
    ];
    let calls =
        claims.map(|(options, substring)| (format!("JOB.CLAIM j {B} {options}"), substring));
    job.server.assert_rejected("j", "ERR", &calls);
}

#[test]
fn invalid_calls_on_a_run_are_rejected() {
    let mut job = Scheduler::start();
    job.claim(A, "EVERY 1h LEASE 1m");
    let calls = [
        (format!("JOB.EXTEND j {A}"), "arguments"),
        (format!("JOB.EXTEND j {A} 30"), "30s"),
        (format!("JOB.EXTEND j {A} 0s"), ""),
        (format!("JOB.EXTEND j {A} 3654d"), "10 years"),
        (format!("JOB.EXTEND j {A} 1m extra"), ""),
        ("JOB.DONE j".into(), "arguments"),
        (format!("JOB.DONE j {A} extra"), ""),
        (format!("JOB.FAIL j {A} extra"), ""),
        ("JOB.INFO j extra".into(), ""),
    ];
    job.server.assert_rejected("j", "ERR", &calls);
}

#[test]
fn claim_token_has_16_to_512_bytes() {
    let mut job = Scheduler::start();
    let calls = [(15, "16"), (513, "512")]
        .map(|(length, limit)| (format!("JOB.CLAIM j {} EVERY 1h", "t".repeat(length)), limit));
    job.server.assert_rejected("j", "ERR", &calls);
    for (length, tick) in [(16, 0), (512, HOUR)] {
        let token = "t".repeat(length);
        assert_eq!(job.at(tick).claim(&token, "EVERY 1h"), Some(tick));
        assert!(job.report_outcome("DONE", &token));
    }
}

#[test]
fn keys_and_tokens_are_bytes() {
    let mut job = Scheduler::start();
    let token = b"\x00\xff\xfe\r\n sixteen bytes\x00";
    for key in ["每小时计费".as_bytes(), b"\x00\xff"] {
        let client = &mut job.client;
        client.call_args(&[b"JOB.CLAIM", key, token, b"EVERY", b"1h"]).number();
        assert_eq!(client.call_args(&[b"JOB.INFO", key]).field("token").bytes(), token);
        assert_eq!(client.call_args(&[b"JOB.DONE", key, token]), "OK");
    }
}

#[test]
fn key_of_another_type_is_unchanged() {
    let mut job = Scheduler::start();
    let calls = [
        format!("JOB.CLAIM j {A} EVERY 1h"),
        format!("JOB.EXTEND j {A} 1h"),
        format!("JOB.DONE j {A}"),
        format!("JOB.FAIL j {A}"),
        "JOB.INFO j".into(),
    ]
    .map(|call| (call, ""));
    for other in ["SET j 1", "STOCK.SET j 1"] {
        job.client.call("DEL j");
        job.client.assert_ok(other);
        job.server.assert_rejected("j", "WRONGTYPE", &calls);
    }
}
