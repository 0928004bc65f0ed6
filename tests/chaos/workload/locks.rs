//! A lock never has more unexpired holders than its mode allows, and its fences strictly increase.
//! Every second connection waits with `NOTIFY`.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use harness::{ClusterClient, Reply, WaitMode, generate_token};

use super::Workload;
use crate::client::ChaosClient;
use crate::journal::Journal;

const SHORT_LEASE: Duration = Duration::from_millis(300);
/// Longer than a restart or a failover.
pub const LONG_LEASE: Duration = Duration::from_secs(5);
/// Long enough for the ledger to store a holder record.
pub const RECORDED_LEASE: Duration = Duration::from_secs(70);
/// The server counts in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

/// The command option, and the maximum number of holders.
type LockMode = (&'static str, usize);

const EXCLUSIVE: LockMode = ("", 1);
const SHARED: LockMode = ("SHARED", usize::MAX);
const TWO_PERMITS: LockMode = ("PERMITS 2", 2);
const LOCK_MODES: [LockMode; 4] = [EXCLUSIVE, EXCLUSIVE, SHARED, TWO_PERMITS];

#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Vec<Grant>>>);

/// The client may act as the holder from `received_at` to `valid_until`.
#[derive(Clone, Copy)]
struct Grant {
    fence: i64,
    mode: LockMode,
    requested_at: Instant,
    received_at: Instant,
    valid_until: Instant,
}

impl Workload for Locks {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        let mut outcome = None;
        WaitMode::Mixed.run(|| {
            let abandoned = self.acquire_and_abandon(caller);
            outcome = self.acquire_extend_and_release(caller).and(abandoned);
        });
        outcome
    }

    fn audit(&self, _primary: &mut ClusterClient, journal: &Journal) {
        for (key, grants) in self.0.lock().unwrap().iter() {
            journal.add_count("lock grants", grants.len() as u64);
            let shares = grants.iter().filter(|grant| grant.mode != EXCLUSIVE);
            journal.add_count("of the lock grants shared or permits", shares.count() as u64);
            for (at, description) in find_violations(grants.clone()) {
                journal.record_violation_at(at, format!("{key}: {description}"));
            }
        }
    }
}

impl Locks {
    fn acquire_and_abandon(&self, caller: &mut ChaosClient) -> Option<()> {
        let key = caller.choose_recent_key("lease", Duration::from_millis(100));
        let lease = if caller.rng.u8(..4) == 0 { RECORDED_LEASE } else { LONG_LEASE };
        let mode = LOCK_MODES[caller.rng.usize(..LOCK_MODES.len())];
        let grant = acquire(caller, &key, lease, mode, "")?;
        self.record(key, grant);
        Some(())
    }

    fn acquire_extend_and_release(&self, caller: &mut ChaosClient) -> Option<()> {
        let mut keys = ["a", "b"].map(|name| format!("queue:{{{}}}:{name}", caller.tag)).to_vec();
        caller.rng.shuffle(&mut keys);
        keys.truncate(caller.rng.usize(1..=2));
        let (key, token) = (&keys[0], generate_token());
        let also = keys.get(1).map_or(String::new(), |other| format!("ALSO {other}"));
        let options = format!("TOKEN {token} WAIT 100ms {also}");
        let mode = LOCK_MODES[caller.rng.usize(..LOCK_MODES.len())];
        let mut attempt = || acquire(caller, key, SHORT_LEASE, mode, &options);
        let Some(mut grant) = attempt().or_else(attempt)? else {
            return Some(());
        };
        let requested_at = Instant::now();
        let extend = format!("LOCK.EXTEND {key} {token} {}ms {also}", SHORT_LEASE.as_millis());
        if caller.rng.bool() && call(caller, &extend).is_some_and(|reply| reply == "OK") {
            grant.valid_until = requested_at + SHORT_LEASE - ROUNDING;
        }
        thread::sleep(Duration::from_millis(caller.rng.u64(..10)));
        grant.valid_until = grant.valid_until.min(Instant::now());
        let release = format!("LOCK.RELEASE {key} {token} {also}");
        keys.into_iter().for_each(|key| self.record(key, Some(grant)));
        caller.call(&release).map(drop)
    }

    fn record(&self, key: String, grant: Option<Grant>) {
        self.0.lock().unwrap().entry(key).or_default().extend(grant);
    }
}

/// A slot migration can move the caller's channel; the client then subscribes again.
fn call(caller: &mut ChaosClient, line: &str) -> Option<Reply> {
    let reply = caller.call_allowing(line, &["ERR"])?;
    if reply.is_error("ERR") && !reply.error().contains("slot of another node") {
        caller.journal.record_violation(format!("`{line}` got {reply:?}"));
    }
    reply.code().is_none().then_some(reply)
}

/// `None` if there is no reply, and `Some(None)` if the lock is not granted.
fn acquire(
    caller: &mut ChaosClient,
    key: &str,
    lease: Duration,
    mode: LockMode,
    options: &str,
) -> Option<Option<Grant>> {
    let requested_at = Instant::now();
    let reply =
        call(caller, &format!("LOCK.ACQUIRE {key} {}ms {} {options}", lease.as_millis(), mode.0))?;
    Some((!reply.is_nil()).then(|| Grant {
        fence: reply.number(),
        mode,
        requested_at,
        received_at: Instant::now(),
        valid_until: requested_at + lease - ROUNDING,
    }))
}

/// In fence order, no grant may overlap earlier grants that conflict with it.
fn find_violations(mut grants: Vec<Grant>) -> Vec<(Instant, String)> {
    grants.sort_by_key(|grant| grant.fence);
    let mut found = Vec::new();
    let (mut last_requested, mut held) = (None::<Grant>, Vec::<Grant>::new());
    for (index, &grant) in grants.iter().enumerate() {
        let fence = grant.fence;
        if index > 0 && grants[index - 1].fence == fence {
            found.push((grant.received_at, format!("fence {fence} was granted twice")));
        }
        match last_requested {
            Some(lower) if grant.received_at < lower.requested_at => {
                found.push((lower.received_at, format!("fence {} after {fence}", lower.fence)));
            }
            Some(lower) if grant.requested_at < lower.requested_at => {}
            _ => last_requested = Some(grant),
        }
        // A reply that arrived after its lease expired created no holder.
        if grant.received_at >= grant.valid_until {
            continue;
        }
        let overlapping =
            Vec::from_iter(held.iter().filter(|lower| grant.received_at < lower.valid_until));
        if overlapping.len() >= grant.mode.1
            || overlapping.iter().any(|lower| lower.mode != grant.mode)
        {
            let others =
                Vec::from_iter(overlapping.iter().map(|lower| (lower.fence, lower.mode.0)));
            found.push((
                grant.received_at,
                format!("fence {fence} {} overlaps {others:?}", grant.mode.0),
            ));
        }
        // No later grant was made before this one was requested.
        held.retain(|lower| grant.requested_at < lower.valid_until);
        held.push(grant);
    }
    found
}

#[test]
fn checker_detects_overlapping_holders_and_decreasing_fences() {
    let start = Instant::now();
    let grant = |fence, times: [u64; 3]| {
        let [requested_at, received_at, valid_until] =
            times.map(|ms| start + Duration::from_millis(ms));
        Grant { fence, mode: EXCLUSIVE, requested_at, received_at, valid_until }
    };
    let found_after = |second| find_violations(vec![grant(5, [0, 1, 10]), second]).len();
    assert_eq!(found_after(grant(6, [2, 10, 20])), 0, "consecutive holders");
    assert_eq!(found_after(grant(4, [0, 30, 20])), 0, "a late reply");
    assert_eq!(found_after(grant(6, [2, 9, 20])), 1, "two holders");
    assert_eq!(found_after(grant(5, [11, 12, 20])), 1, "the same fence");
    assert!(found_after(grant(4, [11, 12, 20])) > 0, "a lower fence");
    let found_among = |modes: &[LockMode]| {
        let together = (0..).zip(modes).map(|(at, &mode)| Grant { mode, ..grant(at, [0, 1, 10]) });
        find_violations(together.collect()).len()
    };
    assert_eq!(found_among(&[SHARED; 3]) + found_among(&[TWO_PERMITS; 2]), 0);
    assert_eq!(found_among(&[TWO_PERMITS; 3]), 1, "a permit too many");
    assert_eq!(
        found_among(&[SHARED, EXCLUSIVE]) + found_among(&[EXCLUSIVE, SHARED]),
        2,
        "a writer"
    );
}
