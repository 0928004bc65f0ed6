//! Cron on the days when local time skips or repeats.

use harness::unix_ms;

use crate::{HOUR, MINUTE, Scheduler};

/// The ticks granted to nodes that fire every five minutes, from `first` to `last`.
#[track_caller]
fn collect_granted_ticks(job: &mut Scheduler, options: &str, first: i64, last: i64) -> Vec<i64> {
    job.client.call("JOB.FORGET j");
    every_five_minutes(first, last)
        .filter_map(|now| job.at_unix_ms(now).claim_with_new_token(options))
        .collect()
}

fn every_five_minutes(first: i64, last: i64) -> impl Iterator<Item = i64> {
    (first..=last).step_by(5 * MINUTE as usize)
}

/// Asserts that a server with no cached schedule computes the same `ticks` at any time around
/// `change`.
#[track_caller]
fn assert_same_ticks_uncached(job: &mut Scheduler, schedule: &str, ticks: &[i64], change: i64) {
    for now in every_five_minutes(change - 2 * HOUR, change + 2 * HOUR) {
        let latest = ticks.iter().rfind(|tick| **tick <= now).unwrap();
        assert_eq!(job.compute_tick_at(now, schedule), *latest, "{schedule} at {now}");
    }
}

/// Asserts one run between those of the days before and after, within an hour from `earliest`.
#[track_caller]
fn assert_runs_once(zone: &str, cron: &str, [before, earliest, after]: [&str; 3]) {
    let mut job = Scheduler::start();
    let [before, earliest, after] = [before, earliest, after].map(unix_ms);
    let schedule = format!("CRON '{cron}' TZ {zone}");
    let ticks = collect_granted_ticks(&mut job, &schedule, before, after);
    assert_eq!(ticks.len(), 3, "{schedule}: {ticks:?}");
    assert_eq!([ticks[0], ticks[2]], [before, after]);
    assert!((earliest..=earliest + HOUR).contains(&ticks[1]), "{ticks:?}");
    assert_same_ticks_uncached(&mut job, &schedule, &ticks, earliest);
}

#[test]
fn daily_job_whose_time_is_skipped_runs_once() {
    assert_runs_once(
        "America/New_York",
        "0 30 2 * * *",
        ["2027-03-13T02:30:00-05:00", "2027-03-14T03:00:00-04:00", "2027-03-15T02:30:00-04:00"],
    );
    assert_runs_once(
        "Europe/Berlin",
        "0 2 * * *",
        ["2027-03-27T02:00:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-29T02:00:00+02:00"],
    );
}

#[test]
fn daily_job_whose_time_is_repeated_runs_once() {
    assert_runs_once(
        "America/New_York",
        "0 30 1 * * *",
        ["2027-11-06T01:30:00-04:00", "2027-11-07T01:30:00-04:00", "2027-11-08T01:30:00-05:00"],
    );
    assert_runs_once(
        "Europe/Berlin",
        "0 2 * * *",
        ["2027-10-30T02:00:00+02:00", "2027-10-31T02:00:00+02:00", "2027-11-01T02:00:00+01:00"],
    );
}

#[test]
fn daily_job_runs_once_where_the_change_is_at_midnight() {
    assert_runs_once(
        "America/Havana",
        "@daily",
        ["2027-03-13T00:00:00-05:00", "2027-03-14T01:00:00-04:00", "2027-03-15T00:00:00-04:00"],
    );
    assert_runs_once(
        "America/Havana",
        "@daily",
        ["2027-11-06T00:00:00-04:00", "2027-11-07T00:00:00-04:00", "2027-11-08T00:00:00-05:00"],
    );
}

#[test]
fn daily_job_runs_once_where_the_change_is_half_an_hour() {
    assert_runs_once(
        "Australia/Lord_Howe",
        "15 2 * * *",
        ["2027-10-02T02:15:00+10:30", "2027-10-03T02:30:00+11:00", "2027-10-04T02:15:00+11:00"],
    );
    assert_runs_once(
        "Australia/Lord_Howe",
        "45 1 * * *",
        ["2027-04-03T01:45:00+11:00", "2027-04-04T01:45:00+11:00", "2027-04-05T01:45:00+10:30"],
    );
}

#[test]
fn daily_job_outside_the_change_keeps_its_local_time() {
    let mut job = Scheduler::start();
    for noons in [
        ["2027-03-13T12:00:00-05:00", "2027-03-14T12:00:00-04:00"],
        ["2027-11-06T12:00:00-04:00", "2027-11-07T12:00:00-05:00"],
    ] {
        let noons = noons.map(unix_ms);
        let options = "CRON '0 12 * * *' TZ America/New_York";
        assert_eq!(collect_granted_ticks(&mut job, options, noons[0], noons[1]), noons);
    }
}

#[test]
fn hourly_job_keeps_its_interval_through_both_changes() {
    let mut job = Scheduler::start();
    for midnight in ["2027-03-14T00:00:00-05:00", "2027-11-07T00:00:00-04:00"] {
        let (first, last) = (unix_ms(midnight), unix_ms(midnight) + 5 * HOUR);
        for (cron, interval) in [
            ("0 0 * * * *", HOUR),
            ("0 0 0/1 * * ?", HOUR),
            ("0 0-23 * * *", HOUR),
            ("0 0/5 * * * ?", 5 * MINUTE),
        ] {
            let schedule = format!("CRON '{cron}' TZ America/New_York");
            let ticks = collect_granted_ticks(&mut job, &schedule, first, last);
            let expected: Vec<_> = (first..=last).step_by(interval as usize).collect();
            assert_eq!(ticks, expected, "`{cron}` from {midnight}");
            assert_same_ticks_uncached(&mut job, &schedule, &ticks, first + 2 * HOUR);
        }
    }
}

#[test]
fn server_that_starts_just_before_the_jump_runs_the_skipped_job() {
    let jump = unix_ms("2027-03-28T03:00:00+02:00");
    for schedule in ["CRON '0 30 2 * * *'", "CRON '0 0/20 2 * * *'", "QUARTZ '0 30 2 * * ?'"] {
        for early in ["10s", "0"] {
            let mut job = Scheduler::start();
            let options = format!("{schedule} TZ Europe/Berlin LATE 1h EARLY {early}");
            let claims = [-500, 0, 30 * MINUTE]
                .map(|by| job.at_unix_ms(jump + by).claim_with_new_token(&options));
            assert_eq!(Vec::from_iter(claims.into_iter().flatten()), [jump], "{options}");
        }
    }
}

#[test]
fn repeated_hour_depends_on_the_tick_count_not_the_spelling() {
    let mut job = Scheduler::start();
    // The first 02:00. The second is an hour later.
    let two = unix_ms("2027-10-31T02:00:00+02:00");
    for (spellings, minutes) in [
        (["0 0 */2 * * *", "0 0 0,2,4,6,8,10,12,14,16,18,20,22 * * *"], &[0, 60, 180][..]),
        (["0 0 2/12 * * *", "0 0 2,14 * * *"], &[0]),
        (["0 */30 2 * * *", "0,30 2 * * *"], &[0, 30]),
    ] {
        for cron in spellings {
            let ticks = collect_granted_ticks(
                &mut job,
                &format!("CRON '{cron}' TZ Europe/Berlin"),
                two,
                two + 3 * HOUR,
            );
            assert_eq!(ticks, Vec::from_iter(minutes.iter().map(|by| two + by * MINUTE)), "{cron}");
        }
    }
}

#[test]
fn server_restarted_in_the_repeated_hour_does_not_run_the_job_again() {
    let mut job = Scheduler::start();
    let options = "CRON '30 1 * * *' TZ America/New_York";
    let first = unix_ms("2027-11-07T01:30:00-04:00");
    assert_eq!(job.at_unix_ms(first).claim_with_new_token(options), Some(first));
    job.client.assert_ok("SAVE");
    job.at_unix_ms(first + 45 * MINUTE).server.restart();
    job.client = job.server.client();
    for now in [first + 45 * MINUTE, first + HOUR, first + 3 * HOUR] {
        assert_eq!(job.at_unix_ms(now).claim_with_new_token(options), None);
    }
}
