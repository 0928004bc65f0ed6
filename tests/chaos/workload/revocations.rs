//! No fault brings back a revoked lock, and `SERIALOCK.SCAN` lists the locks that are held.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use harness::{ClusterClient, generate_token};

use super::locks::{LONG_LEASE, RECORDED_LEASE};
use super::{Workload, scan_keys};
use crate::client::ChaosClient;
use crate::journal::Journal;

/// Locks stay held until there are this many, so that faults fall between a grant and its
/// revocation.
const HELD_COUNT: usize = 20;
/// A lock must be listed only if it has this long left before the scan.
const MIN_REMAINING_LEASE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Revocations(Mutex<HashMap<&'static str, Locks>>);

/// The locks of one tag. Each key is granted once, and is also its token.
#[derive(Default)]
struct Locks {
    /// Each key with the end of its lease.
    held: Vec<(String, Instant)>,
    revoked: Vec<String>,
}

impl Workload for Revocations {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        let revoked = self.with_locks(caller.tag, |locks| {
            caller.rng.choice(locks.revoked.iter().rev().take(HELD_COUNT)).cloned()
        });
        if let Some(key) = revoked
            && caller.call(&format!("LOCK.EXTEND {key} {key} 1s"))? == "OK"
        {
            caller.journal.record_violation(format!("{key} was extended after its revocation"));
        }
        let held = self.with_locks(caller.tag, |locks| {
            (locks.held.len() >= HELD_COUNT).then(|| locks.held.remove(0))
        });
        match held {
            Some((key, _)) => self.revoke_lock(caller, key),
            None => self.acquire_lock(caller),
        }
    }

    fn audit(&self, primary: &mut ClusterClient, journal: &Journal) {
        for (tag, Locks { held, revoked }) in self.0.lock().unwrap().iter() {
            journal.add_count("revoked locks", revoked.len() as u64);
            let min_expiry = Instant::now() + MIN_REMAINING_LEASE;
            let listed = scan_keys(primary, "LOCK", tag);
            for key in revoked.iter().filter(|key| listed.contains(*key)) {
                journal.record_violation(format!("{key} is listed after its revocation"));
            }
            for (key, expires_at) in held {
                if *expires_at > min_expiry && !listed.contains(key) {
                    journal.record_violation(format!("{key} is held and not listed"));
                }
            }
        }
    }
}

impl Revocations {
    fn with_locks<T>(&self, tag: &'static str, body: impl FnOnce(&mut Locks) -> T) -> T {
        body(self.0.lock().unwrap().entry(tag).or_default())
    }

    fn acquire_lock(&self, caller: &mut ChaosClient) -> Option<()> {
        let key = format!("revoked:{{{}}}:{}", caller.tag, generate_token());
        let lease = if caller.rng.bool() { RECORDED_LEASE } else { LONG_LEASE };
        let expires_at = Instant::now() + lease;
        let line = format!("LOCK.ACQUIRE {key} {}ms TOKEN {key}", lease.as_millis());
        if !caller.call(&line)?.is_nil() {
            self.with_locks(caller.tag, |locks| locks.held.push((key, expires_at)));
        }
        Some(())
    }

    /// After no reply, the lock may or may not be held, so it is not checked.
    fn revoke_lock(&self, caller: &mut ChaosClient, key: String) -> Option<()> {
        caller.call(&format!("LOCK.REVOKE {key}"))?;
        self.with_locks(caller.tag, |locks| locks.revoked.push(key));
        Some(())
    }
}
