//! `DATE` under faults.

use std::collections::HashSet;
use std::fs;

use harness::{Pair, Server, wait_for_replicas, wait_for_value};

use crate::builder;

const TODAY: &str = "SERIAL.NEXT k 0 FORMAT {n} RESET DAY";

fn next_for_date(date: &str) -> String {
    format!("{TODAY} DATE {date}")
}

/// Starts a server from only an old snapshot, so it is in doubt. Each of `dates` had issued 1 to 3.
fn start_from_stale_snapshot(dates: &[&str]) -> Server {
    let (old, mut new) = (builder().start(), builder().prepare());
    let mut client = old.client();
    client.pipeline(dates.iter().map(|date| next_for_date(date)));
    client.assert_ok("SAVE");
    client.pipeline(dates.repeat(2).iter().map(|date| next_for_date(date)));
    fs::copy(old.dir().join("dump.rdb"), new.dir().join("dump.rdb")).unwrap();
    new.restart();
    new
}

#[test]
fn dated_number_is_confirmed_and_does_not_block_the_current_period() {
    let pair = Pair::start_with(builder());
    let mut client = pair.primary.client();
    assert_eq!(client.call(TODAY), "1");
    assert_eq!(client.call(next_for_date("2026-12-31")), "1");
    pair.partition_replica();
    client.call(next_for_date("2026-12-31")).assert_error("NOREPLICAS", "");
    assert_eq!(client.call(TODAY), "2");
    pair.replica.proxy.close();
    pair.replica.promote();
    assert_eq!(pair.replica.client().call(next_for_date("2026-12-31")), "2");
}

#[test]
fn in_doubt_each_period_needs_a_seed_of_its_own() {
    let server = start_from_stale_snapshot(&["2026-12-31", "2027-01-02", "2027-01-03"]);
    let mut client = server.client();
    client.call(next_for_date("2026-12-31")).assert_error("NOSEED", "DATE 2026-12-31");
    client.assert_ok("SERIAL.SEED k 3 DATE 2026-12-31");
    assert_eq!(client.call(next_for_date("2026-12-31")), "4");
    client.call(TODAY).assert_error("NOSEED", "");
    client.call(format!("{TODAY} FOR a")).assert_error("NOSEED", "");
    client.assert_ok("SERIAL.SEED k 50");
    assert_eq!(client.call(TODAY), "51");
    client.call(next_for_date("2026-12-30")).assert_error("NOSEED", "DATE 2026-12-30");
    server.clock().run_from("2027-01-03T10:00:00Z");
    client.call(TODAY).assert_error("NOSEED", "DATE 2027-01-03");
    client.assert_ok("SERIAL.SEED k 3");
    assert_eq!(client.call(TODAY), "4");
}

#[test]
fn resume_margin_applies_once_in_every_period() {
    let dates = ["2026-12-31", "2027-01-02", "2027-01-03"];
    let server = start_from_stale_snapshot(&dates);
    let mut client = server.client();
    client.assert_ok("SERIALOCK.RESUME MARGIN 100");
    for (date, first) in dates.into_iter().zip([102, 133, 102]) {
        assert_eq!(
            [0; 2].map(|_| client.call(next_for_date(date)).number()),
            [first, first + 1],
            "{date}"
        );
    }
}

#[test]
fn weeks_quarters_and_fiscal_years_issue_no_duplicate_across_a_crash_and_a_failover() {
    for format in ["{yyyy}W{ww}-{n}", "{yyyy}Q{Q}-{n}", "{FY}-{n} YEARSTART 04-01"] {
        let (mut pair, mut issued) = (Pair::start_with(builder()), HashSet::new());
        let mut take = |server: &Server| {
            // Week 53, and both sides of the end of a year and of a fiscal year.
            for date in ["2026-03-31", "2026-04-01", "2026-12-31", "2027-01-02", "2027-01-04"] {
                let next = format!("SERIAL.NEXT k 4 FORMAT {format} DATE {date}");
                let serial = wait_for_value("a reply other than NOREPLICAS", || {
                    Some(server.client().call(&next)).filter(|reply| !reply.is_error("NOREPLICAS"))
                });
                assert!(issued.insert(serial.text()), "{serial:?}");
            }
        };
        take(&pair.primary);
        pair.primary.restart();
        pair.replica.wait_for_sync(&pair.primary);
        wait_for_replicas(&pair.primary, 1);
        take(&pair.primary);
        pair.primary.kill();
        pair.replica.promote();
        take(&pair.replica);
    }
}
