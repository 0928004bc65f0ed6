//! A run's lifecycle: its lease, its outcome, and retries.

use harness::{Reply, unix_ms};

use crate::{A, B, C, HOUR, MINUTE, SECOND, START, Scheduler};

const LEASED: &str = "EVERY 1h LEASE 1m";
const RETRIED: &str = "EVERY 1h LEASE 1m ATTEMPTS 2";

#[test]
fn info_follows_a_run() {
    let mut job = Scheduler::start();
    job.client.call("JOB.INFO j").assert_nil();
    let start = unix_ms(START);
    job.at(SECOND).claim(A, LEASED);
    let text = |text: &str| Reply::Text(text.into());
    let expected = [
        ("tick", text(&start.to_string())),
        ("state", text("running")),
        ("attempt", Reply::Int(1)),
        ("token", text(A)),
        ("claimed_at", Reply::Int(start + SECOND)),
        ("lease_until", Reply::Int(start + SECOND + MINUTE)),
        ("finished_at", Reply::Nil),
        ("next_tick", Reply::Int(start + HOUR)),
        ("overdue", Reply::Int(0)),
    ];
    let expected = expected.map(|(name, value)| (name.to_owned(), value));
    assert_eq!(job.client.call("JOB.INFO j").map(), expected);

    assert_eq!(job.at(2 * MINUTE).get_info("state"), "lapsed");
    assert!(job.report_outcome("DONE", A));
    assert_eq!(job.get_info("state"), "done");
    assert_eq!(job.get_info("finished_at"), start + 2 * MINUTE);

    job.at(HOUR).claim(B, "EVERY 1h");
    assert_eq!(job.get_info("state"), "claimed");
    job.get_info("lease_until").assert_nil();
    job.get_info("finished_at").assert_nil();
    assert!(job.report_outcome("FAIL", B));
    assert_eq!(job.get_info("state"), "failed");
}

#[test]
fn finished_tick_is_not_granted_again() {
    let mut job = Scheduler::start();
    for (verb, options) in [("DONE", "EVERY 1h"), ("DONE", RETRIED), ("FAIL", LEASED)] {
        assert_eq!(job.claim_first_tick(options), Some(0));
        assert!(job.report_outcome(verb, A));
        assert_eq!([job.claim(A, options), job.claim(B, options)], [None; 2]);
    }
}

#[test]
fn without_a_lease_the_next_tick_does_not_wait_for_the_run() {
    let mut job = Scheduler::start();
    job.claim(A, "EVERY 1h ATTEMPTS 3");
    assert_eq!(job.at(59 * MINUTE).claim(B, "EVERY 1h ATTEMPTS 3"), None);
    assert_eq!(job.at(HOUR).claim(B, "EVERY 1h"), Some(HOUR));
}

#[test]
fn running_job_blocks_later_ticks_until_it_ends() {
    let mut job = Scheduler::start();
    for verb in ["DONE", "FAIL"] {
        job.at(0).claim_first_tick("EVERY 1m LEASE 1h");
        assert_eq!(job.at(5 * MINUTE).claim(B, "EVERY 1m"), None);
        assert_eq!(job.claim(A, "EVERY 1m LEASE 1h"), Some(0));
        assert!(job.report_outcome(verb, A));
        assert_eq!(job.claim(B, "EVERY 1m"), Some(5 * MINUTE));
    }
    job.at(0).claim_first_tick("EVERY 1m LEASE 1h");
    assert_eq!(job.at(HOUR - 1).claim(B, "EVERY 1m"), None);
    assert_eq!(job.at(HOUR + 1).claim(B, "EVERY 1m"), Some(HOUR));
}

#[test]
fn extend_counts_a_new_lease_from_now() {
    let mut job = Scheduler::start();
    job.claim(A, LEASED);
    job.at(30 * SECOND).client.assert_ok(format!("JOB.EXTEND j {A} 2h"));
    let end = 30 * SECOND + 2 * HOUR;
    assert_eq!(job.get_info("lease_until"), unix_ms(START) + end);
    assert_eq!(job.at(end - 1).claim(B, LEASED), None);
    assert_eq!(job.at(end + 1).claim(B, LEASED), Some(2 * HOUR));
}

#[test]
fn extend_needs_the_callers_own_unexpired_lease() {
    let mut job = Scheduler::start();
    let assert_denied = |job: &mut Scheduler, token: &str| {
        job.server.assert_no_change("j", || {
            job.client.call(format!("JOB.EXTEND j {token} 1h")).assert_nil();
        });
    };
    assert_denied(&mut job, A);
    job.claim(A, "EVERY 1h");
    assert_denied(&mut job, A);
    job.claim_first_tick(LEASED);
    assert_denied(&mut job, B);
    assert_denied(job.at(2 * MINUTE), A);
    for verb in ["DONE", "FAIL"] {
        job.claim_first_tick(LEASED);
        assert!(job.report_outcome(verb, A));
        assert_denied(&mut job, A);
    }
}

#[test]
fn by_default_a_lapsed_run_is_not_repeated() {
    let mut job = Scheduler::start();
    job.claim(A, LEASED);
    assert_eq!(job.at(30 * MINUTE).claim(B, LEASED), None);
}

#[test]
fn resend_after_the_lease_lapsed_gets_a_new_lease() {
    let mut job = Scheduler::start();
    job.claim(A, RETRIED);
    assert_eq!(job.at(5 * MINUTE).claim(A, RETRIED), Some(0));
    assert_eq!(job.get_info("lease_until"), unix_ms(START) + 6 * MINUTE);
    assert_eq!(job.get_info("attempt"), 1);
    assert_eq!(job.claim(B, RETRIED), None);
}

#[test]
fn attempts_let_other_tokens_retry_a_failed_or_lapsed_tick() {
    let mut job = Scheduler::start();
    let options = "EVERY 1h LEASE 1m ATTEMPTS 3";
    job.claim(A, options);
    assert_eq!(job.claim(B, options), None);
    assert!(job.report_outcome("FAIL", A));
    assert_eq!(job.claim(A, options), None);
    assert_eq!(job.claim(B, options), Some(0));
    assert_eq!(job.at(2 * MINUTE).claim(C, options), Some(0));
    assert_eq!(job.get_info("attempt"), 3);
    assert!(job.report_outcome("FAIL", C));
    assert_eq!(job.claim_with_new_token(options), None);

    assert_eq!(job.at(HOUR).claim_with_new_token(options), Some(unix_ms(START) + HOUR));
    assert_eq!(job.get_info("attempt"), 1);
}

#[test]
fn retry_is_bound_by_late() {
    let mut job = Scheduler::start();
    let options = "EVERY 1h LEASE 1m ATTEMPTS 2 LATE 90s";
    job.claim(A, options);
    assert_eq!(job.at(2 * MINUTE).claim(B, options), None);
    assert_eq!(job.claim(B, RETRIED), Some(0));
}

#[test]
fn superseded_token_gets_nil_and_changes_nothing() {
    let mut job = Scheduler::start();
    for successor_claims_at in [2 * MINUTE, HOUR] {
        job.at(0).claim_first_tick(RETRIED);
        assert!(job.at(successor_claims_at).claim(B, RETRIED).is_some());
        job.server.assert_no_change("j", || {
            for call in [
                format!("JOB.DONE j {A}"),
                format!("JOB.FAIL j {A}"),
                format!("JOB.EXTEND j {A} 1h"),
                format!("JOB.CLAIM j {A} {RETRIED}"),
            ] {
                job.client.call(call).assert_nil();
            }
        });
    }
}

#[test]
fn outcome_can_be_repeated_but_not_reversed() {
    let mut job = Scheduler::start();
    for (verb, reverse) in [("DONE", "FAIL"), ("FAIL", "DONE")] {
        job.at(0).claim_first_tick(LEASED);
        assert!(job.report_outcome(verb, A));
        job.at(SECOND);
        job.server.assert_no_change("j", || {
            job.client.assert_ok(format!("JOB.{verb} j {A}"));
            job.client.call(format!("JOB.{reverse} j {A}")).assert_nil();
        });
    }
}

#[test]
fn outcome_for_an_unknown_job_stores_nothing() {
    let mut job = Scheduler::start();
    assert!(!job.report_outcome("DONE", A) && !job.report_outcome("FAIL", A));
    assert_eq!(job.client.call("DBSIZE"), 0);
}

#[test]
fn only_changes_fire_keyspace_events() {
    let Scheduler { server, mut client } = Scheduler::start();
    for (event, call) in [
        ("job.claim", format!("JOB.CLAIM j {A} {RETRIED}")),
        ("job.extend", format!("JOB.EXTEND j {A} 1h")),
        ("job.fail", format!("JOB.FAIL j {A}")),
        ("job.claim", format!("JOB.CLAIM j {B} {RETRIED}")),
        ("job.done", format!("JOB.DONE j {B}")),
    ] {
        server.assert_change("j", &[event], || drop(client.call(call).text()));
        server.assert_no_change("j", || {
            client.call(format!("JOB.CLAIM j {C} {LEASED}")).assert_nil();
            client.call("JOB.INFO j").map();
        });
    }
    assert_eq!(client.get_info_int("serialock_job_claim"), 2);
    assert_eq!(client.get_info_int("serialock_job_done"), 1);
}

#[test]
fn run_can_finish_when_memory_is_full() {
    let mut job = Scheduler::start();
    for verb in ["DONE", "FAIL"] {
        job.client.assert_ok("CONFIG SET maxmemory 0");
        job.claim_first_tick(LEASED);
        job.client.assert_ok("CONFIG SET maxmemory 1");
        assert!(job.report_outcome(verb, A));
    }
}
