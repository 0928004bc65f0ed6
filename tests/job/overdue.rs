//! `next_tick` and `overdue` in `JOB.INFO`, and `jobs_overdue` in `INFO`.

use harness::unix_ms;

use crate::{A, B, HOUR, MINUTE, START, Scheduler};

impl Scheduler {
    /// Returns `next_tick`, in milliseconds after [`START`], and `overdue`.
    fn get_next_tick_and_overdue(&mut self) -> (Option<i64>, i64) {
        let next_tick = self.get_info("next_tick");
        let offset = (!next_tick.is_nil()).then(|| next_tick.int() - unix_ms(START));
        (offset, self.get_info("overdue").int())
    }
}

#[test]
fn info_shows_when_the_next_run_is_due() {
    let mut job = Scheduler::start();
    job.claim(A, "MANUAL LEASE 1ms");
    assert_eq!(job.get_next_tick_and_overdue(), (None, 0));
    job.at(1).claim(B, "CRON '0 */2 * * *' TZ UTC");
    assert_eq!(job.get_next_tick_and_overdue(), (Some(2 * HOUR), 0));
    job.at(3 * HOUR).claim(A, "MANUAL LEASE 1ms");
    assert_eq!(job.get_next_tick_and_overdue(), (Some(2 * HOUR), HOUR));

    job.at(0).claim_first_tick("DELAY 10m LEASE 5m");
    assert_eq!(job.get_next_tick_and_overdue(), (Some(15 * MINUTE), 0));
    assert!(job.at(MINUTE).report_outcome("DONE", A));
    assert_eq!(job.at(12 * MINUTE).get_next_tick_and_overdue(), (Some(11 * MINUTE), MINUTE));

    job.claim_first_tick("QUARTZ '0 0 0 1 1 ? 2027'");
    assert_eq!(job.get_next_tick_and_overdue(), (None, 0));
}

#[test]
fn every_overdue_job_is_counted_until_it_runs_or_is_deleted() {
    let mut job = Scheduler::start();
    let claim = |index: usize, every| format!("JOB.CLAIM j{index} {A} EVERY {every}");
    let mut clients = job.server.connect_clients(100);
    for (start, client) in (0..).step_by(12).zip(&mut clients) {
        (start..start + 12).for_each(|index| client.send(claim(index, ["1h", "1d"][index % 2])));
    }
    clients.iter_mut().for_each(|client| (0..12).for_each(|_| _ = client.read().number()));
    job.at(HOUR + MINUTE).client.wait_for_info("serialock_jobs_overdue", 600);
    job.client.pipeline([claim(0, "1h"), "DEL j2".into(), "JOB.FORGET j4".into()]);
    job.client.wait_for_info("serialock_jobs_overdue", 597);
}
