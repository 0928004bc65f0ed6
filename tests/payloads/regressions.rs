//! Regression tests for what the fuzzers found, each through the real command.

use crate::campaign::{Trial, builder};
use crate::records::Record;

/// Valkey rejects such a file, but Redis runs the command without checking its arity.
#[test]
fn aof_command_with_too_few_arguments_is_rejected_without_a_panic() {
    for line in ["stock._apply k", "serial._forget", "job.done k"] {
        let mut trial = Trial::start(&builder().config("appendonly yes"), 0);
        if trial.try_replay(&[line.split(' ').map(Vec::from).collect()]) {
            trial.assert_no_panic();
            assert_eq!(trial.client.call("DBSIZE"), 0);
        }
    }
}

#[test]
fn doubt_with_an_out_of_range_time_is_rejected_without_a_panic() {
    // When it last changed; no doubts raised; and the resumption's epoch, time and margins.
    let doubts =
        |at: i64| [vec![1], postcard::to_vec(&(i64::MAX, 0u8, 0i64, at, 5u64)).unwrap()].concat();
    for (at, margin) in [(1_798_884_000_000, 5), (1 << 61, 0)] {
        let mut trial = Trial::start(&builder().config("appendonly yes"), 0);
        let record = Record { namespace: 7, name: Vec::new(), payload: doubts(at) };
        if trial.try_replay(&[vec!["serialock._record".into(), record.encode()]]) {
            assert_eq!(trial.client.call("SERIAL.NEXT WT 0 FORMAT {n}").number(), 1 + margin);
        }
    }
}

#[test]
fn expired_run_with_an_out_of_range_tick_is_renewed_without_a_panic() {
    const TOKEN: &str = "sixteen-byte-id!";
    // Its tick, attempt, token, time of claim, end of lease, and no end.
    let run = (i64::MAX, 1u32, TOKEN, 0i64, Some(1i64), None::<u8>);
    let payload = [vec![1], postcard::to_vec(&run).unwrap()].concat();
    let mut trial = Trial::start(&builder().config("appendonly yes"), 0);
    assert!(trial.try_replay(&[vec!["job._apply".into(), "job".into(), payload]]));
    for schedule in ["EVERY 1m", "CRON '* * * * *'"] {
        let claim = trial.client.call(format!("JOB.CLAIM job {TOKEN} {schedule} LEASE 1ms"));
        assert_eq!(claim, i64::MAX.to_string());
    }
    trial.assert_no_panic();
}
