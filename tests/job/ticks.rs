//! Which tick a claim gets, and which claim wins.

use harness::{Server, generate_token, unix_ms};

use crate::{A, B, C, HOUR, MINUTE, SECOND, START, Scheduler};

#[test]
fn one_of_many_concurrent_nodes_gets_the_tick() {
    let job = Scheduler::start();
    let claims = (0..100).map(|_| format!("JOB.CLAIM j {} EVERY 1h", generate_token()));
    let mut replies = job.server.call_concurrently(claims);
    replies.retain(|reply| !reply.is_nil());
    assert_eq!(replies, [unix_ms(START).to_string()]);
}

#[test]
fn quick_job_runs_once_a_tick_on_nodes_whose_clocks_differ() {
    let mut job = Scheduler::start();
    let offsets = [-300, 0, 900];
    let mut runs = Vec::new();
    for tick in 0..60 {
        // Each node in turn is the first to fire.
        for offset in &offsets[tick as usize % 3..] {
            let token = generate_token();
            if let Some(run) = job.at(tick * 2000 + offset).claim(&token, "EVERY 2s") {
                runs.push(run);
                assert!(job.at(tick * 2000 + offset + 5).report_outcome("DONE", &token));
            }
        }
    }
    assert_eq!(runs, (0..60).map(|tick| tick * 2000).collect::<Vec<_>>());
}

#[test]
fn every_counts_from_the_unix_epoch_regardless_of_the_servers_zone() {
    let mut job = Scheduler::start();
    for (options, period) in [
        ("EVERY 1ms", 1),
        ("EVERY 7s", 7 * SECOND),
        ("EVERY 7m", 7 * MINUTE),
        ("EVERY 1d", 24 * HOUR),
        ("EVERY 7d", 168 * HOUR),
        ("EVERY 3650d", 3650 * 24 * HOUR),
    ] {
        let tick = job.claim_first_tick(&format!("{options} EARLY 0s"));
        assert_eq!(tick, Some(-(unix_ms(START) % period)), "{options}");
    }
    job.client.assert_ok("CONFIG SET serialock.timezone Asia/Kolkata");
    assert_eq!(job.claim_first_tick("EVERY 1d"), Some(-10 * HOUR));
}

#[test]
fn claim_may_be_early_by_ten_seconds_or_half_the_gap() {
    let mut job = Scheduler::start();
    for (options, interval, early) in [
        ("EVERY 1h", HOUR, 10 * SECOND),
        ("EVERY 2s", 2 * SECOND, SECOND),
        ("EVERY 1h EARLY 0s", HOUR, 0),
        ("EVERY 1h EARLY 2m", HOUR, 2 * MINUTE),
        ("EVERY 1h EARLY 1d", HOUR, 30 * MINUTE),
        ("CRON '0 * * * *'", HOUR, 10 * SECOND),
        ("CRON '*/2 * * * * *'", 2 * SECOND, SECOND),
        ("CRON '0 * * * *' EARLY 1d", HOUR, 30 * MINUTE),
        ("CRON '0,56 * * * * *'", 4 * SECOND, 2 * SECOND),
        ("CRON '0,4 * * * * *'", 56 * SECOND, 10 * SECOND),
    ] {
        assert_eq!(job.at(-early).claim_first_tick(options), Some(0), "{options}");
        let too_early = job.at(-early - 1).claim_first_tick(options);
        assert_eq!(too_early, Some(-interval), "{options}");
    }
}

#[test]
fn tick_older_than_late_is_not_granted() {
    let mut job = Scheduler::start();
    for options in ["EVERY 1h LATE 5m", "CRON @hourly LATE 5m"] {
        assert_eq!(job.at(5 * MINUTE).claim_first_tick(options), Some(0));
        assert_eq!(job.at(5 * MINUTE + 1).claim_first_tick(options), None);
        assert_eq!(job.client.call("EXISTS j"), 0);
        assert_eq!(job.at(HOUR - SECOND).claim_first_tick(options), Some(HOUR));
    }
    assert_eq!(job.at(59 * MINUTE).claim_first_tick("EVERY 1h"), Some(0));
}

#[test]
fn missed_ticks_are_skipped() {
    let mut job = Scheduler::start();
    assert_eq!(job.claim(A, "EVERY 1h"), Some(0));
    assert_eq!(job.at(5 * HOUR).claim(B, "EVERY 1h"), Some(5 * HOUR));
    assert_eq!(job.claim(C, "EVERY 1h"), None);
}

#[test]
fn older_tick_is_never_granted_after_a_newer_one() {
    let mut job = Scheduler::start();
    assert_eq!(job.claim(A, "EVERY 1h"), Some(0));
    assert!(job.report_outcome("FAIL", A));
    assert_eq!(job.claim(B, "EVERY 1d ATTEMPTS 5"), None);
    assert_eq!(job.at(-59_000).claim(B, "EVERY 1h ATTEMPTS 5"), None);
    let far_back = format!("JOB.CLAIM j {B} EVERY 1h ATTEMPTS 5");
    job.at(-HOUR).client.call(far_back).assert_error("ERR", "clock");
    assert_eq!(job.at(HOUR).claim(B, "EVERY 1h"), Some(HOUR));
}

#[test]
fn nodes_that_spell_the_schedule_differently_share_its_ticks() {
    let mut job = Scheduler::start();
    assert_eq!(job.claim(A, "EVERY 1h"), Some(0));
    for options in ["EVERY 60m", "CRON '0 * * * *'", "CRON '0 0 * * * ?'"] {
        assert_eq!(job.claim(B, options), None);
    }
    assert_eq!(job.at(MINUTE).claim(B, "EVERY 1m"), Some(MINUTE));
}

#[test]
fn resend_gets_the_same_tick_until_the_next_is_due() {
    let mut job = Scheduler::start();
    for now in [0, 0, 2 * MINUTE, HOUR - 10 * SECOND - 1] {
        assert_eq!(job.at(now).claim(A, "EVERY 1h LATE 1m"), Some(0), "{now}");
        assert_eq!(job.get_info("attempt"), 1);
    }
    assert_eq!(job.at(HOUR + 2 * MINUTE).claim(A, "EVERY 1h LATE 1m"), None);
}

#[test]
fn nodes_that_reuse_one_token_run_each_tick_once() {
    for options in ["EVERY 1m", "EVERY 1m LEASE 10s", "CRON '* * * * *' LEASE 10s ATTEMPTS 3"] {
        let mut job = Scheduler::start();
        for (minute, nodes) in (0..).zip([[A, B], [A, B], [B, A], [A, B], [B, A], [B, A]]) {
            let ticks = nodes.map(|token| job.at(minute * MINUTE).claim(token, options));
            assert_eq!(ticks, [Some(minute * MINUTE), None], "{options}");
        }
    }
}

#[test]
fn key_never_expires() {
    let mut job = Scheduler::start();
    job.claim(A, "EVERY 1s LEASE 1s");
    assert_eq!(job.client.call("TTL j"), -1);
    assert!(job.report_outcome("DONE", A));
    assert_eq!(job.client.call("TTL j"), -1);
}

#[test]
fn cron_reads_the_zone_of_the_call_then_the_setting_then_the_server() {
    let server = Server::builder().env("TZ", "Asia/Shanghai").clock_at(START).start();
    let mut client = server.client();
    let mut midnight = |zone: &str| {
        client.call("JOB.FORGET j");
        let tick = client.call(format!("JOB.CLAIM j {A} CRON '0 0 * * *' {zone}"));
        tick.number()
    };
    assert_eq!(midnight(""), unix_ms("2027-01-02T00:00:00+08:00"));
    server.client().assert_ok("CONFIG SET serialock.timezone America/New_York");
    for (zone, offset) in [
        ("", "-05:00"),
        ("TZ UTC", "Z"),
        ("TZ Asia/Kathmandu", "+05:45"),
        ("tz asia/tokyo", "+09:00"),
        ("TZ +08:00", "+08:00"),
        ("TZ -03:30", "-03:30"),
        ("TZ GMT+8", "+08:00"),
    ] {
        let expected = unix_ms(&format!("2027-01-02T00:00:00{offset}"));
        assert_eq!(midnight(zone), expected, "{zone}");
    }
}
