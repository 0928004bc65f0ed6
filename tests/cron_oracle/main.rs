//! Compares a server's ticks with Spring's and Quartz's own classes. `CRON_SEED` selects other
//! cases.

mod expressions;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use harness::{Reply, Server, unix_ms};

const ORACLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/cron-oracle");
const EXPRESSIONS_PER_ZONE: usize = 100;

/// Clock changes of the past, on which the JDK's zone data and the system's agree.
const CHANGES: [(&str, [&str; 2]); 6] = [
    ("Europe/Berlin", ["2024-03-31T01:00:00Z", "2024-10-27T01:00:00Z"]),
    ("America/New_York", ["2024-03-10T07:00:00Z", "2024-11-03T06:00:00Z"]),
    ("America/Havana", ["2024-03-10T05:00:00Z", "2024-11-03T05:00:00Z"]),
    ("America/Santiago", ["2024-04-07T03:00:00Z", "2024-09-08T04:00:00Z"]),
    ("Australia/Lord_Howe", ["2024-04-06T15:00:00Z", "2024-10-05T15:30:00Z"]),
    // No change, but the end of a leap February and of a year.
    ("Asia/Kathmandu", ["2024-02-29T18:15:00Z", "2024-12-31T18:15:00Z"]),
];

struct Case {
    expression: String,
    zone: &'static str,
    now: i64,
    reply: Reply,
}

#[test]
fn six_fields_tick_as_in_spring() {
    compare_with_oracle("CRON");
}

#[test]
fn quartz_ticks_as_in_quartz() {
    compare_with_oracle("QUARTZ");
}

fn compare_with_oracle(keyword: &str) {
    let cases = query_server(keyword);
    let verdicts = query_oracle(keyword, &cases);
    assert_eq!(verdicts.len(), cases.len());
    let mut counts = BTreeMap::<_, usize>::new();
    let mut unexplained = BTreeMap::new();
    for (case, verdict) in cases.iter().zip(&verdicts) {
        match find_documented_rule(keyword, case, verdict) {
            Some(rule) => *counts.entry(rule).or_default() += 1,
            None => {
                let description =
                    format!("`{}` in {}: {:?}: {verdict}", case.expression, case.zone, case.reply);
                unexplained.insert(&case.expression, description);
            }
        }
    }
    println!("{keyword}: {} cases: {counts:#?}", cases.len());
    assert!(unexplained.is_empty(), "{}", Vec::from_iter(unexplained.into_values()).join("\n"));
    assert!(counts["same"] > cases.len() * 9 / 10 && counts["clock change"] > 0, "{counts:?}");
}

/// Agreement, or the row of "Differences from Spring and Quartz" in the manual that applies.
fn find_documented_rule<'a>(keyword: &str, case: &Case, verdict: &'a str) -> Option<&'a str> {
    let is_spring = keyword == "CRON";
    let fields = Vec::from_iter(case.expression.split(' '));
    let any = |field: usize, test: &dyn Fn(&str) -> bool| fields[field].split(',').any(test);
    let refused = |substring| case.reply.error().contains(substring);
    let rules: &[(&str, bool)] = match verdict {
        "same" | "both refuse" | "clock change" => return Some(verdict),
        "only we refuse" => &[
            (
                "a step longer than its field",
                refused("a step starts again") || refused("the step '"),
            ),
            ("a step after a name", !is_spring && refused("after a name")),
            ("# or L in a list", !is_spring && refused("outside a list")),
            (
                "no date matches",
                refused("never matches")
                    || refused("'6' is not from 1 to 5")
                    || refused("'31' is not from 0 to 30"),
            ),
        ],
        "only they refuse" if is_spring => &[(
            "/5, L-0, L-3W, 5-0",
            (0..6).any(|field| any(field, &|item| item.starts_with('/')))
                || any(5, &|days| days.contains("-0"))
                || any(3, &|day| day == "L-0" || (day.starts_with("L-") && day.ends_with('W'))),
        )],
        "only they refuse" => &[(
            "a step as long as its field",
            (0..)
                .zip(["/60", "/60", "/24"])
                .any(|(field, step)| any(field, &|item| item.ends_with(step))),
        )],
        _ => &[
            ("W", !is_spring && fields[3].contains('W')),
            ("W", is_spring && any(3, &|day| ["28W", "29W", "30W", "31W"].contains(&day))),
            ("L-28 to L-30", is_spring && any(3, &|day| ["L-28", "L-29", "L-30"].contains(&day))),
        ],
    };
    rules.iter().find(|(_, applies)| *applies).map(|(rule, _)| *rule)
}

/// Also asserts that the server's schedule cache changes no reply.
fn query_server(keyword: &str) -> Vec<Case> {
    let seed = std::env::var("CRON_SEED").map_or(2027, |seed| seed.parse().expect("a number"));
    let mut rng = fastrand::Rng::with_seed(seed);
    let server = Server::builder().clock_at("2024-01-01T00:00:00Z").start();
    let mut client = server.client();
    let (mut cases, mut calls) = (Vec::new(), 1);
    for (zone, changes) in CHANGES {
        let generate = |_| expressions::generate(&mut rng, keyword == "QUARTZ");
        let mut expressions = Vec::from_iter((0..EXPRESSIONS_PER_ZONE).map(generate));
        let probes = generate_probes(&mut rng, changes);
        // Uncached replies come second, since their many distinct options evict the cached
        // schedules.
        let mut claim_all = |now, expressions: &[String], is_uncached: bool| {
            server.clock().freeze_at_ms(now);
            client.pipeline(expressions.iter().map(|expression| {
                calls += 1;
                let attempts = if is_uncached { calls } else { 1 };
                format!("JOB.CLAIM {calls} token-of-the-oracle {keyword} '{expression}' TZ {zone} EARLY 0 ATTEMPTS {attempts}")
            }))
        };
        let first = claim_all(probes[0], &expressions, false);
        let replies = std::mem::take(&mut expressions).into_iter().zip(first);
        for (expression, reply) in replies {
            match reply.is_error("ERR") {
                true => cases.push(Case { expression, zone, now: probes[0], reply }),
                false => expressions.push(expression),
            }
        }
        let cached = Vec::from_iter(probes.iter().map(|now| claim_all(*now, &expressions, false)));
        for (&now, cached) in probes.iter().zip(cached) {
            let uncached = claim_all(now, &expressions, true);
            for ((expression, reply), cached) in expressions.iter().zip(uncached).zip(cached) {
                assert_eq!(cached, reply, "`{expression}` in {zone} at {now}");
                cases.push(Case { expression: expression.clone(), zone, now, reply });
            }
        }
    }
    cases
}

/// In order: instants on both sides of each change, and some anywhere in two years.
fn generate_probes(rng: &mut fastrand::Rng, changes: [&str; 2]) -> Vec<i64> {
    const MINUTE: i64 = 60_000;
    let near =
        [-45 * MINUTE, -500, 0, 20 * MINUTE, 45 * MINUTE, 60 * MINUTE, 100 * MINUTE, 720 * MINUTE];
    let mut probes =
        changes.map(|change| near.map(|offset_ms| unix_ms(change) + offset_ms)).concat();
    let years = unix_ms("2023-01-01T00:00:00Z")..unix_ms("2025-01-01T00:00:00Z");
    probes.extend((0..8).map(|_| rng.i64(years.clone())));
    probes.sort();
    probes
}

fn query_oracle(keyword: &str, cases: &[Case]) -> Vec<String> {
    let line = |Case { expression, zone, now, reply }: &Case| {
        let tick = match reply {
            Reply::Nil => "nil".into(),
            _ if reply.is_error("ERR") => "refused".into(),
            _ => reply.text(),
        };
        format!("{keyword}|{expression}|{zone}|{now}|{tick}\n")
    };
    let input_file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&input_file, String::from_iter(cases.iter().map(line))).unwrap();
    let output = Command::new("java")
        .args(["-cp", &format!("{ORACLE}/classes:{ORACLE}/dependency/*"), "oracle.Oracle"])
        .stdin(File::open(&input_file).unwrap())
        .output()
        .expect("java is not installed: run `make test-tools`");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "the oracle failed; `make test-tools` builds it: {errors}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}
