//! Requests the latest lock, tick and unit again after each new one. A fault can lose only what was
//! granted just before it, so this finds a repeat with few calls, however long the outage was.

use std::collections::HashSet;
use std::sync::Mutex;

use harness::generate_token;

use crate::client::ChaosClient;
use crate::workload::Workload;

/// How many of the latest grants of each kind are requested again.
const REPLAY_COUNT: usize = 2;
/// A server that has lost a sale, or is in doubt, refuses it.
const REFUSAL_CODES: &[&str] = &["UNSURE", "ERR"];

/// For each kind, the keys that were granted, oldest first; and every grant.
#[derive(Default)]
pub struct Replays(Mutex<([Vec<String>; 3], HashSet<String>)>);

impl Replays {
    /// Returns whether `key` was granted.
    fn request(&self, caller: &mut ChaosClient, kind: usize, key: &str) -> Option<bool> {
        let token = generate_token();
        let line = match kind {
            0 => format!("LOCK.ACQUIRE {key} 1h"),
            1 => format!("JOB.CLAIM {key} {token} EVERY 1d EARLY 0s"),
            _ => format!("STOCK.RESERVE {key} {token} {token}"),
        };
        let reply = caller.call_allowing(&line, REFUSAL_CODES)?;
        let is_granted = reply.code().is_none() && !reply.is_nil() && (kind < 2 || reply == "OK");
        // The next day's tick is another grant.
        let grant = if kind == 1 { format!("{key} at {reply:?}") } else { key.into() };
        if is_granted && !self.0.lock().unwrap().1.insert(grant) {
            let port = caller.port();
            caller.journal.record_violation(format!("port {port} granted `{line}` a second time"));
        }
        Some(is_granted)
    }

    fn request_kind(&self, caller: &mut ChaosClient, kind: usize) -> Option<()> {
        let latest =
            Vec::from_iter(self.0.lock().unwrap().0[kind].iter().rev().take(REPLAY_COUNT).cloned());
        for key in latest {
            self.request(caller, kind, &key)?;
            caller.journal.add_count("repeated requests for a granted lock, tick or unit", 1);
        }
        let key = format!("replay:{}", generate_token());
        if kind == 2 {
            caller.call(&format!("STOCK.SET {key} 1 HOLD 0s"))?;
        }
        if self.request(caller, kind, &key)? {
            self.0.lock().unwrap().0[kind].push(key);
            caller.journal.add_count(["one-hour locks", "daily ticks", "last units"][kind], 1);
        }
        Some(())
    }
}

impl Workload for Replays {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        [0, 1, 2].map(|kind| self.request_kind(caller, kind)).into_iter().collect()
    }
}
