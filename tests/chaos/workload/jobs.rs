//! No tick is granted to two tokens, and `SERIALOCK.SCAN` lists every job that has run.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use harness::{ClusterClient, generate_token};

use super::{Workload, scan_keys};
use crate::client::ChaosClient;
use crate::journal::Journal;

/// The token that was granted each tick of each job.
#[derive(Default)]
pub struct Jobs(Mutex<HashMap<(String, i64), String>>);

impl Workload for Jobs {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        // A daily tick is still claimable after the longest fault.
        let daily = caller.choose_recent_key("daily", Duration::from_millis(100));
        let frequent = format!("frequent:{{{}}}", caller.tag);
        // A manual run must not make the day's tick claimable again.
        if caller.rng.u8(..4) == 0 {
            caller.call(&format!("JOB.CLAIM {daily} {} MANUAL LEASE 1ms", generate_token()));
        }
        let first = self.claim(caller, daily, "EVERY 1d");
        let delayed = format!("delayed:{{{}}}", caller.tag);
        let first = self.claim(caller, delayed, "DELAY 500ms LEASE 200ms").and(first);
        self.claim(caller, frequent, "EVERY 1s LEASE 200ms").and(first)
    }

    fn audit(&self, primary: &mut ClusterClient, journal: &Journal) {
        let mut listed_by_tag = HashMap::new();
        for (key, _) in self.0.lock().unwrap().keys() {
            let tag = key.split(['{', '}']).nth(1).expect("a hash tag");
            let listed = listed_by_tag.entry(tag).or_insert_with(|| scan_keys(primary, "JOB", tag));
            if !listed.contains(key) {
                journal.record_violation(format!("{key} has run and is not listed"));
            }
        }
    }
}

impl Jobs {
    fn claim(&self, caller: &mut ChaosClient, key: String, schedule: &str) -> Option<()> {
        let token = generate_token();
        let line = format!("JOB.CLAIM {key} {token} {schedule}");
        let reply = caller.call(&line).or_else(|| caller.call(&line))?;
        if reply.is_nil() {
            return Some(());
        }
        caller.journal.add_count("ticks", 1);
        let (tick, done) = ((key.clone(), reply.number()), format!("JOB.DONE {key} {token}"));
        if let Some(other) = self.0.lock().unwrap().insert(tick, token.clone()) {
            let description = format!("tick {reply:?} of {key} went to {other} and to {token}");
            caller.journal.record_violation(description);
        }
        if caller.rng.bool() {
            caller.call(&done)?;
        }
        Some(())
    }
}
