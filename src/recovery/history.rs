//! Detects a rollback of the whole directory, from the checkpoints that clients hold.
//!
//! A restored or lost directory contains no evidence of its own rollback. So `SERIALOCK.VERIFY`
//! commits a new checkpoint and returns it, and every earlier copy of the ledger lacks it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::doubt::Cause;
use super::server_doubt::{ServerDoubts, clear_doubt, raise_doubt};
use crate::codec::DecodeError;
use crate::host::Server;
use crate::ledger::{self, Ledger, MergeSource, Record, RecordKey, Scope, namespace_id};
use crate::request::Call;
use crate::time::clock::{Millis, WallTime};

/// Of the runs in each of the maps of a [`History`].
const MAX_RUN_COUNT: usize = 256;
/// No server uses this run ID, so a checkpoint that is recorded under it is never covered.
const OVERFLOW_RUN_ID: u64 = 0;

/// A checkpoint's position in its run: Unix microseconds, made strictly increasing.
type Timestamp = u64;

/// Far after any real time. Timestamps saturate here, so that each issued checkpoint parses.
const MAX_TIMESTAMP: Timestamp = 1 << 62;

/// Identifies the shard that issued a checkpoint. Both are 0 outside a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Issuer {
    /// The first 64 bits of the cluster node's ID.
    pub node_id: u64,
    pub replica_set_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
    pub issuer: Issuer,
    /// The longest TTL that the issuer had granted, for which a server that lacks the checkpoint
    /// must refuse locks.
    pub max_lock_ttl: Millis,
    /// Random for each process, so that checkpoints after a rollback do not cover those before it.
    run_id: u64,
    timestamp: Timestamp,
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { issuer: Issuer { node_id, replica_set_id }, max_lock_ttl, run_id, timestamp } =
            self;
        let fields =
            format!("1-{node_id:x}-{replica_set_id:x}-{run_id:x}-{timestamp:x}-{max_lock_ttl:x}");
        write!(out, "{fields}-{:08x}", crc32fast::hash(fields.as_bytes()))
    }
}

impl Checkpoint {
    /// Accepts only what `Display` writes.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(text).ok()?.split('-').skip(1);
        let mut parse_field = || u64::from_str_radix(fields.next()?, 16).ok();
        let issuer = Issuer { node_id: parse_field()?, replica_set_id: parse_field()? };
        let (run_id, timestamp) = (parse_field()?, parse_field()?);
        let max_lock_ttl = parse_field()?.try_into().ok()?;
        let checkpoint = Self { issuer, max_lock_ttl, run_id, timestamp };
        (checkpoint.timestamp <= MAX_TIMESTAMP && checkpoint.to_string().as_bytes() == text)
            .then_some(checkpoint)
    }
}

/// Returns the first timestamp in the millisecond `unix_ms`.
fn to_timestamp(unix_ms: i64) -> Timestamp {
    (unix_ms.max(0) as u64).saturating_mul(1000).min(MAX_TIMESTAMP)
}

/// Both maps hold the latest timestamp of each run.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Checkpoints up to this timestamp are accepted without a check, and are not stored.
    accepted_until: Timestamp,
    issued: BTreeMap<u64, Timestamp>,
    /// What clients have presented and `issued` did not cover.
    presented: BTreeMap<u64, Timestamp>,
}
crate::first_version!(History);

impl Record for History {
    const NAMESPACE: u8 = namespace_id::HISTORY;
    const SCOPE: Scope = Scope::ReplicaSet;
    const FOLLOWS_SLOT: bool = false;

    fn validate(&self) -> Result<(), DecodeError> {
        let mut timestamps = self.issued.values().chain(self.presented.values());
        let is_valid = |timestamp: &Timestamp| *timestamp <= MAX_TIMESTAMP;
        DecodeError::ensure_valid(is_valid(&self.accepted_until) && timestamps.all(is_valid))
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        self.accepted_until = self.accepted_until.max(other.accepted_until);
        for (runs, incoming) in
            [(&mut self.issued, other.issued), (&mut self.presented, other.presented)]
        {
            for (run_id, timestamp) in incoming {
                runs.insert(run_id, timestamp.max(runs.get(&run_id).copied().unwrap_or_default()));
            }
            runs.retain(|_, timestamp| *timestamp > self.accepted_until);
        }
    }
}

impl History {
    /// `SERIALOCK.RESUME` accepts every checkpoint from before it.
    fn load(ledger: &Ledger) -> Self {
        let mut history: Self = ledger.get(&RecordKey::SERVER).unwrap_or_default();
        let resumed_epoch = ServerDoubts::load(ledger).resumed_epoch;
        history.accept_until(to_timestamp(resumed_epoch.next().0).saturating_sub(1));
        history
    }

    fn accept_until(&mut self, accepted_until: Timestamp) {
        self.merge(Self { accepted_until, ..Self::default() }, MergeSource::Upstream);
    }

    /// Returns the latest presented checkpoint that is not covered.
    fn find_latest_missing(&self) -> Option<Timestamp> {
        let is_missing =
            |(run_id, timestamp): &(&u64, &Timestamp)| self.issued.get(run_id) < Some(timestamp);
        self.presented.iter().filter(is_missing).map(|(_, timestamp)| *timestamp).max()
    }

    /// Returns whether `checkpoint` is new evidence of a rollback.
    fn record_presented(&mut self, Checkpoint { run_id, timestamp, .. }: Checkpoint) -> bool {
        let known = self.issued.get(&run_id).max(self.presented.get(&run_id));
        let is_new = timestamp > self.accepted_until && known < Some(&timestamp);
        if is_new {
            let is_full = self.presented.len() >= MAX_RUN_COUNT;
            let run_id = if is_full { OVERFLOW_RUN_ID } else { run_id };
            let latest = self.presented.entry(run_id).or_default();
            *latest = timestamp.max(*latest);
        }
        is_new
    }

    fn issue_timestamp(&mut self, run_id: u64, now: WallTime) -> Timestamp {
        if self.issued.len() >= MAX_RUN_COUNT {
            self.accept_until(self.issued.values().copied().min().unwrap_or_default());
        }
        let previous = self.issued.get(&run_id).copied().unwrap_or(self.accepted_until);
        let timestamp = to_timestamp(now.0).max(previous + 1).min(MAX_TIMESTAMP);
        self.issued.insert(run_id, timestamp);
        timestamp
    }
}

/// Raises doubt if the ledger does not cover `presented`, and returns a new checkpoint. A client may
/// receive it only when the write is committed and the replicas have acknowledged it.
pub fn exchange_checkpoint(
    call: &Call,
    presented: Option<Checkpoint>,
    issuer: Issuer,
    max_lock_ttl: Millis,
) -> Checkpoint {
    let mut history = History::load(&call.ledger);
    call.ledger.with_write_batch(Duration::ZERO, || {
        if let Some(missing) = presented.filter(|presented| history.record_presented(*presented)) {
            ensure_doubt(call, missing.timestamp);
        }
        let run_id =
            *call.recovery.state.borrow_mut().run_id.get_or_insert_with(|| fastrand::u64(1..));
        let timestamp = history.issue_timestamp(run_id, call.now());
        ledger::put_and_replicate(call, &RecordKey::SERVER, &history, Duration::ZERO);
        Checkpoint { issuer, max_lock_ttl, run_id, timestamp }
    })
}

/// Does nothing if the doubt covers `missing` already: raising it again would undo later seeds.
fn ensure_doubt(server: &Server, missing: Timestamp) {
    let raised = ServerDoubts::load(&server.ledger).raised;
    let doubt = raised.iter().find(|doubt| doubt.cause == Cause::RolledBack);
    if doubt.is_none_or(|doubt| to_timestamp(doubt.since.0 + 1) <= missing) {
        raise_doubt(server, Cause::RolledBack);
    }
}

/// Called when a replica's whole ledger has been merged. It may have restored the lost history, or
/// brought a checkpoint that a client presented to that replica.
pub fn update_doubt_after_upload(server: &Server) {
    match History::load(&server.ledger).find_latest_missing() {
        Some(missing) => ensure_doubt(server, missing),
        None => clear_doubt(server, Cause::RolledBack),
    }
}

/// For `SERIALOCK.RESUME`. A presented checkpoint can be later than this server's clock.
pub fn accept_presented_checkpoints(call: &Call) {
    let mut history = History::load(&call.ledger);
    let stored: History = call.ledger.get(&RecordKey::SERVER).unwrap_or_default();
    if let Some(latest) = stored.presented.into_values().max() {
        history.accept_until(latest);
        ledger::put_and_replicate(call, &RecordKey::SERVER, &history, Duration::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::merge_laws::check_merge_laws;

    fn issue_checkpoint(history: &mut History, run_id: u64, now: WallTime) -> Checkpoint {
        let timestamp = history.issue_timestamp(run_id, now);
        Checkpoint { issuer: Issuer::default(), max_lock_ttl: 0, run_id, timestamp }
    }

    #[test]
    fn a_checkpoint_with_any_changed_byte_is_malformed() {
        let checkpoint = Checkpoint {
            issuer: Issuer { node_id: u64::MAX, replica_set_id: u64::MAX },
            max_lock_ttl: Millis::MAX,
            ..issue_checkpoint(&mut History::default(), u64::MAX, WallTime(1_800_000_000_000))
        };
        let text = checkpoint.to_string().into_bytes();
        assert_eq!(Checkpoint::parse(&text), Some(checkpoint));
        assert!(text.len() <= 128);
        for index in 0..text.len() {
            let mut changed = text.clone();
            changed[index] = if text[index] == b'0' { b'1' } else { b'0' };
            assert_eq!([&changed[..], &text[..index]].map(Checkpoint::parse), [None, None]);
        }
    }

    #[test]
    fn a_checkpoint_after_the_latest_acceptable_one_parses() {
        let mut history = History { accepted_until: MAX_TIMESTAMP, ..History::default() };
        let checkpoint = issue_checkpoint(&mut history, 1, WallTime(10));
        assert_eq!(Checkpoint::parse(checkpoint.to_string().as_bytes()), Some(checkpoint));
    }

    #[test]
    fn checkpoints_after_a_rollback_do_not_cover_the_lost_ones() {
        let mut history = History::default();
        let old = issue_checkpoint(&mut history, 1, WallTime(10));
        let mut restored = history.clone();
        let lost = issue_checkpoint(&mut history, 1, WallTime(5));
        issue_checkpoint(&mut restored, 2, WallTime(100));
        assert_eq!(
            [old, lost, lost].map(|seen| restored.record_presented(seen)),
            [false, true, false]
        );
        assert_eq!(restored.find_latest_missing(), Some(lost.timestamp));
        restored.merge(history, MergeSource::Member);
        assert_eq!(restored.find_latest_missing(), None);
    }

    #[test]
    fn the_record_is_bounded_and_covers_every_checkpoint_that_it_issued() {
        let mut history = History::default();
        let issued = Vec::from_iter(
            (1..1000).map(|run| issue_checkpoint(&mut history, run, WallTime(run as i64))),
        );
        assert!(issued.into_iter().all(|checkpoint| !history.record_presented(checkpoint)));
        for run_id in 1000..2000 {
            assert!(history.record_presented(Checkpoint {
                issuer: Issuer::default(),
                max_lock_ttl: 0,
                run_id,
                timestamp: 5_000_000
            }));
        }
        assert!(history.issued.len().max(history.presented.len()) <= MAX_RUN_COUNT + 1);
    }

    #[test]
    fn histories_obey_the_merge_laws() {
        check_merge_laws(MergeSource::Member, |rng| {
            let accepted_until = rng.u64(0..3);
            let mut generate_runs = || {
                let run_count = rng.usize(0..3);
                (0..run_count).map(|_| (rng.u64(0..3), accepted_until + rng.u64(1..4))).collect()
            };
            History { accepted_until, issued: generate_runs(), presented: generate_runs() }
        });
    }
}
