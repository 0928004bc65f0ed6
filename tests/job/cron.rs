//! Cron expressions. The expected ticks are read off the 2027 calendar, which starts on a Friday.

use harness::unix_ms;

use crate::{A, Scheduler};

/// An instant in UTC, from `MM-DD`, `MM-DD hh:mm`, `MM-DD hh:mm:ss`, or those after a year.
fn parse_instant(short: &str) -> i64 {
    let (date, time) = short.split_once(' ').unwrap_or((short, "00:00"));
    let year = if date.len() == 5 { "2027-" } else { "" };
    let seconds = if time.len() == 5 { ":00" } else { "" };
    unix_ms(&format!("{year}{date}T{time}{seconds}Z"))
}

/// Asserts that each expression has these ticks, and none between them.
#[track_caller]
fn assert_ticks(table: &[(&str, &str)]) {
    assert_ticks_of("CRON", table);
}

#[track_caller]
fn assert_ticks_of(keyword: &str, table: &[(&str, &str)]) {
    let mut job = Scheduler::start();
    for (expression, ticks) in table {
        let ticks: Vec<_> = ticks.split(", ").map(parse_instant).collect();
        let schedule = format!("{keyword} '{expression}'");
        let on_time = format!("{schedule} EARLY 0s");
        for (&tick, &next) in ticks.iter().zip(&ticks[1..]) {
            let found = [tick, next - 1].map(|now| job.compute_tick_at(now, &on_time));
            assert_eq!(found, [tick; 2], "`{expression}`");
            assert_eq!(job.compute_tick_at(next - 1, &schedule), next, "`{expression}`, early");
        }
    }
}

/// The examples in the Javadoc of Spring's `CronExpression.parse`.
#[test]
fn springs_documented_examples() {
    assert_ticks(&[
        ("0 0 * * * *", "01-02 23:00, 01-03 00:00, 01-03 01:00"),
        ("*/10 * * * * *", "01-02 10:00:50, 01-02 10:01:00, 01-02 10:01:10"),
        ("0 0 8-10 * * *", "01-02 08:00, 01-02 09:00, 01-02 10:00, 01-03 08:00"),
        ("0 0 6,19 * * *", "01-02 06:00, 01-02 19:00, 01-03 06:00"),
        ("0 0/30 8-10 * * *", "01-02 09:30, 01-02 10:00, 01-02 10:30, 01-03 08:00, 01-03 08:30"),
        ("0 0 9-17 * * MON-FRI", "01-08 16:00, 01-08 17:00, 01-11 09:00, 01-11 10:00"),
        ("0 0 0 25 12 ?", "12-25, 2028-12-25"),
        ("0 0 0 L * *", "01-31, 02-28, 03-31, 04-30"),
        ("0 0 0 1W * *", "04-01, 05-03, 06-01, 07-01, 08-02"),
        ("0 0 0 LW * *", "01-29, 02-26, 03-31, 04-30, 05-31, 06-30, 07-30"),
        ("0 0 0 * * 5L", "01-29, 02-26, 03-26, 04-30"),
        ("0 0 0 * * THUL", "01-28, 02-25, 03-25, 04-29"),
        ("0 0 0 ? * 5#2", "01-08, 02-12, 03-12"),
        ("0 0 0 ? * MON#1", "01-04, 02-01, 03-01, 04-05"),
    ]);
}

#[test]
fn springs_offset_from_the_last_day() {
    assert_ticks(&[
        ("0 0 0 L-3 * *", "01-28, 02-25, 03-28, 04-27"),
        ("0 0 0 L-1 2 *", "02-27, 2028-02-28"),
    ]);
}

#[test]
fn springs_macros() {
    assert_ticks(&[
        ("@yearly", "01-01, 2028-01-01"),
        ("@annually", "01-01, 2028-01-01"),
        ("@monthly", "01-01, 02-01, 03-01"),
        ("@weekly", "01-03, 01-10"),
        ("@daily", "01-02, 01-03"),
        ("@midnight", "01-02, 01-03"),
        ("@hourly", "01-02 10:00, 01-02 11:00"),
        ("@DAILY", "01-02, 01-03"),
    ]);
}

#[test]
fn springs_documented_rules() {
    assert_ticks(&[
        ("0 0/5 * * * ?", "01-02 10:55, 01-02 11:00, 01-02 11:05"),
        ("0 5/20 * * * *", "01-02 10:25, 01-02 10:45, 01-02 11:05"),
        ("0 0 1-9/4 * * *", "01-02 05:00, 01-02 09:00, 01-03 01:00"),
        ("0 0 0 */10 * *", "01-21, 01-31, 02-01, 02-11"),
        ("0 0 0 * * 0", "01-03, 01-10"),
        ("0 0 0 * * 7", "01-03, 01-10"),
        ("0 0 0 * * 1", "01-04, 01-11"),
        ("0 0 0 ? * sat-sun", "01-02, 01-03, 01-09"),
        ("0 0 0 ? * SUN-TUE", "01-03, 01-04, 01-05, 01-10"),
        ("0 0 0 1 jan,Jul *", "01-01, 07-01, 2028-01-01"),
        ("0 0 0 ? * */2", "01-04, 01-06, 01-08, 01-10, 01-11"),
        ("0 0 0 15,L * *", "01-15, 01-31, 02-15, 02-28"),
        ("0 0 0 ? * MON#1,FRI#3", "01-04, 01-15, 02-01"),
        ("0 0 0 15W * *", "04-15, 05-14, 06-15, 07-15, 08-16"),
    ]);
}

#[test]
fn five_fields_start_at_the_minute() {
    assert_ticks(&[
        ("* * * * *", "01-02 10:00, 01-02 10:01"),
        ("*/15 * * * *", "01-02 10:30, 01-02 10:45, 01-02 11:00"),
        ("30 2 * * *", "01-02 02:30, 01-03 02:30"),
        ("0 22 * * 1-5", "01-07 22:00, 01-08 22:00, 01-11 22:00"),
        ("  30   2 *\t* *  ", "01-02 02:30, 01-03 02:30"),
    ]);
}

#[test]
fn spring_needs_both_day_fields_to_match_and_crontab_either() {
    assert_ticks(&[
        ("0 0 0 13 * FRI", "08-13, 2028-10-13, 2029-04-13"),
        ("0 0 13 * FRI", "01-08, 01-13, 01-15"),
    ]);
}

#[test]
fn crontab_needs_both_day_fields_to_match_if_one_starts_with_a_star() {
    assert_ticks(&[
        ("0 9 */2 * MON", "01-11 09:00, 01-25 09:00, 02-01 09:00"),
        ("0 9 1-7 * */7", "01-03 09:00, 02-07 09:00"),
        ("0 9 1-31/2 * MON", "01-03 09:00, 01-04 09:00, 01-05 09:00"),
    ]);
}

#[test]
fn five_fields_accept_the_same_day_syntax_as_six() {
    assert_ticks(&[
        ("0 0 L-3 * *", "01-28, 02-25, 03-28"),
        ("0 0 1,L-3 * *", "01-28, 02-01, 02-25"),
        ("0 0 LW * *", "01-29, 02-26"),
        ("0 0 * * 5L", "01-29, 02-26"),
        ("0 0 * * MON#1", "01-04, 02-01"),
        ("0 0 * * sat-sun", "01-02, 01-03, 01-09"),
        ("0 0 * * */2", "01-03, 01-05, 01-07, 01-09, 01-10"),
    ]);
}

#[test]
fn weekday_step_reaches_sunday() {
    let days = "01-04, 01-06, 01-08, 01-10, 01-11";
    assert_ticks(&[("0 0 0 * * 1/2", days), ("0 0 0 * * MON/2", days), ("0 0 * * 1/2", days)]);
}

#[test]
fn step_as_long_as_its_field_means_once() {
    assert_ticks(&[("*/60 * * * *", "01-02 10:00, 01-02 11:00"), ("0 */24 * * *", "01-02, 01-03")]);
}

#[test]
fn nearest_weekday_stays_in_its_month() {
    let days = "01-29, 03-31, 05-31, 07-30, 08-31, 10-29";
    assert_ticks(&[("0 0 0 31W * *", days)]);
    assert_ticks_of("QUARTZ", &[("0 0 0 31W * ?", days), ("0 0 0 L-3W * ?", "02-25, 03-29")]);
}

#[test]
fn quartz_counts_from_sunday_wraps_ranges_and_takes_a_year() {
    assert_ticks_of(
        "QUARTZ",
        &[
            ("0 30 17 ? * 2#3", "01-18 17:30, 02-15 17:30"),
            ("0 0 0 ? * 1", "01-03, 01-10"),
            ("0 0 0 ? * 6L", "01-29, 02-26"),
            ("0 0 0 ? * L", "01-02, 01-09"),
            ("0 0 0 ? * FRI-MON", "01-01, 01-02, 01-03, 01-04, 01-08"),
            ("0 0 23-1 * * ?", "01-02 23:00, 01-03 00:00, 01-03 01:00, 01-03 23:00"),
            ("0 0 0 1 1 ? *", "01-01, 2028-01-01"),
            ("0 0 0 1 1 ? 2027/50", "01-01, 2077-01-01, 2127-01-01"),
        ],
    );
}

#[test]
fn quartz_year_has_no_tick_before_it_and_no_new_one_after_it() {
    let mut job = Scheduler::start();
    let (options, only) = ("QUARTZ '0 0 0 1 6 ? 2028'", parse_instant("2028-06-01"));
    job.server.assert_no_change("j", || {
        job.client.call(format!("JOB.CLAIM j {A} {options}")).assert_nil();
    });
    assert_eq!(job.at_unix_ms(only - 10_001).claim_with_new_token(options), None);
    assert_eq!(job.at_unix_ms(only - 10_000).claim_with_new_token(options), Some(only));
    assert_eq!(job.at_unix_ms(parse_instant("2099-06-01")).claim_with_new_token(options), None);
}

#[test]
fn error_names_the_field_and_the_remedy() {
    let job = Scheduler::start();
    let calls = [
        ("CRON '60 0 0 * * *'", "second field"),
        ("CRON '60 0 * * *'", "minute field"),
        ("CRON '0 24 * * *'", "hour field"),
        ("CRON '0 0 32 * *'", "day-of-month field"),
        ("CRON '0 0 * 13 *'", "month field"),
        ("CRON '0 0 * * FRI-MON'", "day-of-week field"),
        ("CRON '0 0 * * FRI-MON'", "QUARTZ"),
        ("CRON '0 0 0 * * * 2027'", "QUARTZ"),
        ("CRON '*/90 * * * *'", "EVERY 90m"),
        ("CRON '0 0 1 */13 *'", "from 1 to 12"),
        ("QUARTZ '0 0 0 ? * 0'", "from 1 to 7"),
        ("QUARTZ '0 0 0 * * 1'", "?"),
        ("QUARTZ '0 0 * * ?'", "six fields"),
        ("QUARTZ '0 0 0 * * ? 27'", "year field"),
        ("QUARTZ '0 0 0 29 2 ? 2027'", "never"),
        ("QUARTZ '0 0 0 * * ?' CRON @daily", "one schedule"),
    ];
    let calls = calls.map(|(options, substring)| (format!("JOB.CLAIM j {A} {options}"), substring));
    job.server.assert_rejected("j", "ERR", &calls);
}

#[test]
fn every_suggested_schedule_is_accepted() {
    let mut job = Scheduler::start();
    let mut get_error =
        |options: &str| job.client.call(format!("JOB.CLAIM j {A} {options}")).error().to_owned();
    let mut fixes = Vec::new();
    for (options, fix) in [
        ("CRON '*/90 * * * * *'", "EVERY 90s"),
        ("CRON '*/90 * * * *'", "EVERY 90m"),
        ("CRON '0 0/36 * * *'", "EVERY 36h"),
        ("CRON '0 0 */45 * *'", "EVERY 45d"),
        ("CRON '0 0 * * */14'", "EVERY 14d"),
        ("QUARTZ '0 0/90 * * * ?'", "EVERY 90m"),
    ] {
        assert!(get_error(options).ends_with(&format!("write {fix}")), "{options}");
        fixes.push(fix.to_owned());
    }
    assert!(!get_error("CRON '0 0 */9999 * *'").contains("EVERY"));
    for text in ["0 0 0 * * ? 2027", "0 0 0 ? * FRI-MON", "0 0 22-2 * * ?", "0 0 0 ? * L"] {
        assert!(get_error(&format!("CRON '{text}'")).ends_with("write QUARTZ in place of CRON"));
        fixes.push(format!("QUARTZ '{text}'"));
    }
    for (days, interpretations) in
        [("MON/2", ["MON", "2-7/2"]), ("FRI-MON/2", ["FRI-MON", "6-2/2"])]
    {
        let suggestion = format!(
            "write {} for no step, or {} for the step",
            interpretations[0], interpretations[1]
        );
        assert!(get_error(&format!("QUARTZ '0 0 0 ? * {days}'")).ends_with(&suggestion), "{days}");
        fixes.extend(interpretations.map(|days| format!("QUARTZ '0 0 0 ? * {days}'")));
    }
    for fix in fixes {
        assert!(job.claim_first_tick(&fix).is_some(), "{fix}");
    }
}

#[test]
fn sparse_schedules_are_found() {
    assert_ticks(&[
        ("0 0 0 31 * *", "01-31, 03-31, 05-31"),
        ("0 0 0 29 2 *", "2028-02-29, 2032-02-29"),
        ("0 0 0 29 2 MON", "2016-02-29, 2044-02-29"),
        ("0 0 0 ? * MON#5", "03-29, 05-31, 08-30"),
    ]);
}

#[test]
fn expression_that_never_matches_is_rejected() {
    let job = Scheduler::start();
    let expressions = ["0 0 30 2 *", "0 0 0 31 4,6,9,11 *", "* * * 30 2 ?", "0 0 0 1 * MON#2"];
    let calls = expressions.map(|cron| (format!("JOB.CLAIM j {A} CRON '{cron}'"), "never"));
    job.server.assert_rejected("j", "ERR", &calls);
}

#[test]
fn malformed_expression_is_rejected() {
    let job = Scheduler::start();
    let expressions = [
        "",
        "* * * *",
        "* * * * * * * *",
        "60 * * * *",
        "60 * * * * *",
        "0 24 * * *",
        "0 0 0 * *",
        "0 0 32 * *",
        "0 0 * 13 *",
        "0 0 * * 8",
        "*/0 * * * *",
        "0 0 0 * * MON#6",
        "0 0 0 L-31 * *",
        "0 0 * * FUNDAY",
        "99999999999999999999 * * * *",
        "@reboot",
        "每 小 时 一 次",
    ];
    let calls = expressions.map(|cron| (format!("JOB.CLAIM j {A} CRON '{cron}'"), "cron"));
    job.server.assert_rejected("j", "ERR", &calls);
}

#[test]
fn expression_has_at_most_256_bytes() {
    let mut job = Scheduler::start();
    let longest = format!("{}10 * * * *", "0,".repeat(123));
    assert_eq!(longest.len(), 256);
    let too_long = format!("JOB.CLAIM j {A} CRON '0{longest}'");
    job.server.assert_rejected("j", "ERR", &[(too_long, "256")]);
    assert_eq!(job.claim(A, &format!("CRON '{longest}'")), Some(0));
}
