//! `DELAY`, `MANUAL`, `DRYRUN`, and claims after a schedule has changed.

use std::fs;

use harness::{Replica, Server, assert_survives_reload, generate_token};

use crate::{A, B, C, HOUR, MINUTE, SECOND, Scheduler};

const DELAY: &str = "DELAY 10m LEASE 1m";
const MANUAL: &str = "MANUAL LEASE 1m";

#[test]
fn delay_is_counted_from_the_end_of_the_run_or_of_its_lease() {
    let mut job = Scheduler::start();
    assert_eq!(job.at(7).claim(A, DELAY), Some(7));
    assert_eq!([A, B].map(|token| job.at(SECOND).claim(token, DELAY)), [Some(7), None]);
    assert!(job.at(30 * SECOND).report_outcome("DONE", A));
    let due_at = 10 * MINUTE + 30 * SECOND;
    assert_eq!([A, B].map(|token| job.at(due_at - 1).claim(token, DELAY)), [None, None]);
    assert_eq!(job.at(due_at).claim(B, DELAY), Some(due_at));

    job.client.assert_ok(format!("JOB.EXTEND j {B} 5m"));
    job.client.call("FLUSHALL");
    assert_eq!(job.at(due_at + 15 * MINUTE - 1).claim(C, DELAY), None);
    assert_eq!(job.at(due_at + 15 * MINUTE).claim(C, DELAY), Some(due_at + 15 * MINUTE));
}

#[test]
fn manual_run_excludes_other_runs_and_uses_no_tick() {
    let mut job = Scheduler::start();
    let hourly = "EVERY 1h LEASE 1m";
    assert_eq!(job.at(20 * MINUTE).claim(A, MANUAL), Some(20 * MINUTE));
    assert_eq!(job.at(20 * MINUTE + 5).claim(A, MANUAL), Some(20 * MINUTE));
    assert_eq!([MANUAL, hourly].map(|options| job.claim(B, options)), [None, None]);
    assert!(job.report_outcome("DONE", A));
    assert_eq!(job.claim(A, MANUAL), None);
    assert_eq!(job.claim(B, hourly), Some(0));
    assert_eq!(job.claim(C, MANUAL), None);
    assert!(job.report_outcome("DONE", B));

    assert_eq!(job.at(HOUR + 1).claim(C, MANUAL), Some(HOUR + 1));
    assert_eq!(job.get_info("tick").number(), job.get_info("claimed_at").int());
    assert_survives_reload(&job.server);
    assert!(job.report_outcome("DONE", C));
    assert_eq!(job.claim(A, hourly), Some(HOUR));
}

#[test]
fn manual_run_neither_repeats_a_tick_nor_uses_its_attempt() {
    let twice = "EVERY 1h LEASE 1m ATTEMPTS 2";
    for (outcome, manual_outcome, retry) in [("DONE", "FAIL", None), ("FAIL", "DONE", Some(0))] {
        let mut job = Scheduler::start();
        assert_eq!(job.claim(A, twice), Some(0));
        assert!(job.report_outcome(outcome, A));
        assert_eq!(job.at(MINUTE).claim(B, MANUAL), Some(MINUTE));
        assert!(job.report_outcome(manual_outcome, B));
        job.client.call("DEL j");
        assert_eq!(job.claim(C, twice), retry);
    }
}

#[test]
fn manual_run_survives_a_crash_and_a_failover() {
    let mut job = Scheduler::start();
    job.claim(A, "EVERY 1h");
    assert_eq!(job.at(MINUTE).claim(B, MANUAL), Some(MINUTE));
    job.server.restart();
    job.client = job.server.client();
    assert_eq!([B, C].map(|token| job.claim(token, MANUAL)), [Some(MINUTE), None]);

    let replica = Replica::start(Server::builder().clock(job.server.clock()), &job.server);
    assert_eq!(job.at(2 * MINUTE).claim(C, MANUAL), Some(2 * MINUTE));
    job.server.kill();
    replica.promote();
    job.client = replica.client();
    job.client.call("FLUSHALL");
    assert_eq!([MANUAL, "EVERY 1h"].map(|options| job.claim(A, options)), [None, None]);
}

#[test]
fn in_doubt_a_run_waits_until_a_lost_one_must_have_ended() {
    let mut job = Scheduler::start();
    job.claim(A, "EVERY 1h");
    job.client.assert_ok("SAVE");
    job.server.shutdown();
    fs::remove_file(job.server.dir().join("dump.rdb.ledger")).unwrap();
    job.server.restart();
    job.client = job.server.client();
    for (key, options, safe_at) in [("manual", MANUAL, MINUTE), ("delay", DELAY, 11 * MINUTE)] {
        let claim = format!("JOB.CLAIM {key} {B} {options}");
        job.at(safe_at - 1).client.call(&claim).assert_error("UNSURE", "LEASE");
        job.at(safe_at).client.call(&claim).number();
    }
}

#[test]
fn conflicting_options_are_named_in_the_error() {
    let job = Scheduler::start();
    let claims = [
        ("DELAY 1m", "LEASE"),
        ("MANUAL", "LEASE"),
        ("DELAY 0s LEASE 1m", "DELAY"),
        ("DELAY 1m MANUAL LEASE 1m", "exactly one"),
        ("EVERY 1m MANUAL LEASE 1m", "exactly one"),
        ("DELAY 1m LEASE 1m ATTEMPTS 2", "ATTEMPTS"),
        ("MANUAL LEASE 1m LATE 1m", "LATE"),
        ("CRON '61 * * * *' DRYRUN", "CRON"),
        ("EVERY 1h TZ Mars/Olympus DRYRUN", "Mars"),
    ];
    let calls = claims.map(|(options, text)| (format!("JOB.CLAIM j {A} {options}"), text));
    job.server.assert_rejected("j", "ERR", &calls);
}

#[test]
fn dry_run_grants_nothing() {
    let mut job = Scheduler::start();
    let mut client = job.server.client();
    job.server.assert_no_change("j", || {
        for options in ["EVERY 1h", "CRON @daily", DELAY, MANUAL] {
            client.call(format!("JOB.CLAIM j {A} {options} DRYRUN")).assert_nil();
        }
    });
    assert_eq!(job.claim(B, "EVERY 1h"), Some(0));
}

#[test]
fn edited_schedule_does_not_run_a_tick_that_had_passed() {
    let mut job = Scheduler::start();
    // The clock starts at 10:00, so offset 16 is 02:00 on the next day.
    let [two, six, fifteen] = [16, 20, 29].map(|hours| hours * HOUR);
    for (edited, tick) in [
        ("CRON '0 6 * * *' TZ UTC", None),
        ("CRON '0 2,6 * * *' TZ UTC", None),
        ("CRON '0 2 * * *' TZ -04:00", None),
        ("EVERY 6h", None),
        ("CRON '0 6 * * *' TZ UTC LATE 1d", Some(six)),
    ] {
        assert_eq!(job.at(two).claim_first_tick("CRON '0 2 * * *' TZ UTC"), Some(two));
        assert_eq!(job.at(fifteen).claim(B, edited), tick, "{edited}");
        job.client.call("FLUSHALL");
        assert_eq!(job.claim(C, edited), None, "{edited}");
    }
    job.at(two).claim_first_tick("CRON '0 2 * * *' TZ UTC");
    assert_eq!(job.at(six + 5 * MINUTE).claim(B, "CRON '0 6 * * *' TZ UTC"), Some(six));

    // Another spelling is no edit, so a missed tick still runs.
    let respelled = "QUARTZ '0 0 14 * * ?' TZ Asia/Shanghai";
    let tick = job.at(fifteen + 24 * HOUR).claim(&generate_token(), respelled);
    assert_eq!(tick, Some(six + 24 * HOUR));
}
