//! Measures how long one command got no grant from any server of a replica set.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use harness::generate_token;

use super::Workload;
use crate::client::ChaosClient;

/// A shorter gap between two grants is attributed to the machine's load.
const MIN_OUTAGE: Duration = Duration::from_millis(500);

pub struct Outages {
    command: &'static str,
    line: &'static str,
    granted_at: Mutex<HashMap<&'static str, Instant>>,
}

impl Outages {
    pub fn for_lock_acquire() -> Self {
        Self { command: "LOCK.ACQUIRE", line: "LOCK.ACQUIRE KEY 1s", granted_at: Mutex::default() }
    }

    pub fn for_set_nx() -> Self {
        Self { command: "SET NX", line: "SET KEY 1 NX PX 1000", granted_at: Mutex::default() }
    }
}

impl Workload for Outages {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        let key = format!("probe:{{{}}}:{}", caller.tag, generate_token());
        if !caller.call(&self.line.replace("KEY", &key))?.is_nil() {
            let before = self.granted_at.lock().unwrap().insert(caller.tag, Instant::now());
            if let Some(before) = before.filter(|before| before.elapsed() > MIN_OUTAGE) {
                caller.journal.record_outage(self.command, before + MIN_OUTAGE, before.elapsed());
            }
        }
        Some(())
    }
}
