//! Replays the redo log into the loaded locks.
//!
//! The log has only what the `LOCK` commands did. Other clients also create and delete lock keys, so
//! a replay computes the last state of each lock, and compares it with the loaded key.

use std::collections::BTreeMap;

use super::holder_records;
use super::keyspace;
use super::mode::Mode;
use super::redo::LockChange;
use super::revocations;
use crate::codec::Decoder;
use crate::host::{Server, log};
use crate::recovery::redo_log::{Entry, Replay, Topic};
use crate::recovery::{DataEpoch, MAX_SHORT_LOCK_TTL_MS};
use crate::request::cluster::{ClusterNode, get_key_slot};
use crate::request::{Call, Key, Result};
use crate::time::clock::WallTime;

/// What a replay could not restore.
#[derive(Default)]
pub struct ReplayResult {
    /// If the log has gaps: when the short locks in them have expired.
    pub gap_expiry: Option<WallTime>,
    /// When the logged locks have expired that could not be put into their keys.
    pub conflict_expiry: WallTime,
}

struct LoggedChange<'a> {
    db: i32,
    epoch: DataEpoch,
    change: LockChange<'a>,
    is_missing: bool,
    /// A gap follows it, which may hide a release.
    is_before_gap: bool,
}

pub fn replay_locks(server: &Server, replay: &Replay) -> ReplayResult {
    let (mut payloads, mut entries, mut gap_index) = (Vec::new(), Vec::new(), 0);
    let mut result = ReplayResult::default();
    replay.for_each_entry(Topic::Locks, |entry| match entry {
        Entry::Change { db, epoch, payload, is_missing } => {
            entries.push((db, epoch, payloads.len(), is_missing));
            payloads.extend_from_slice(payload);
        }
        Entry::Flush { db: None } => result.gap_expiry = None,
        Entry::Flush { .. } => {}
        // The loaded locks are in the wrong database, but no release is missing.
        Entry::Swap { expires_at } => result.gap_expiry = result.gap_expiry.max(Some(expires_at)),
        Entry::Gap { expires_at } => {
            (gap_index, result.gap_expiry) =
                (entries.len(), result.gap_expiry.max(Some(expires_at)));
        }
    });
    let mut changes = Vec::with_capacity(entries.len());
    for (index, (db, epoch, offset, is_missing)) in entries.into_iter().enumerate() {
        match Decoder::new(&payloads[offset..]).read_item() {
            Ok(change) => changes.push(LoggedChange {
                db,
                epoch,
                change,
                is_missing,
                is_before_gap: index < gap_index,
            }),
            Err(_) => result.gap_expiry = Some(WallTime(i64::MAX)),
        }
    }
    changes.sort_by_key(|logged| (logged.db, logged.change.key));

    let table = if server.is_cluster() { ClusterNode::fetch_table(server) } else { String::new() };
    let myself = ClusterNode::parse_table(&table).find(|node| node.is_myself);
    let mut held_count = 0;
    for history in changes
        .chunk_by(|first, second| (first.db, first.change.key) == (second.db, second.change.key))
    {
        let (db, name) = (history[0].db, history[0].change.key);
        let placement =
            myself.as_ref().map_or(Placement::Here, |myself| find_placement(myself, name));
        Call::with_keys(server, db, [name], |call, [name]| {
            let mut key = call.open_for_write(name).expect("a replay opens one key at a time");
            for (logged, until) in apply_releases(call, &mut key, history) {
                match restore_holder(call, &mut key, (logged, until), history, placement) {
                    Ok(true) => held_count += 1,
                    _ if placement == Placement::Elsewhere => {}
                    _ => result.conflict_expiry = result.conflict_expiry.max(until),
                }
            }
        });
    }
    if held_count > 0 {
        log::notice(&format!("{held_count} locks in the redo log are still held"));
    }
    result
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Placement {
    Here,
    /// The key's slot is migrating, so a missing key may be on the other node.
    Migrating,
    Elsewhere,
}

fn find_placement(myself: &ClusterNode, key: &[u8]) -> Placement {
    let slot = get_key_slot(key);
    if myself.migrating_slots().any(|migrating| migrating == slot) {
        Placement::Migrating
    } else if myself.serves_slot(slot)
        || myself.importing_slots().any(|importing| importing == slot)
    {
        Placement::Here
    } else {
        Placement::Elsewhere
    }
}

/// Removes from `key` each holder whose lease ended in `history`. Returns the last change and the
/// expiry of each holder that is left.
fn apply_releases<'a>(
    call: &Call,
    key: &mut Key,
    history: &'a [LoggedChange],
) -> Vec<(&'a LoggedChange<'a>, WallTime)> {
    let (now, mut holders) = (call.now(), Vec::new());
    let last_free_index = history.iter().rposition(|logged| logged.change.was_free).unwrap_or(0);
    let last_indexes = BTreeMap::from_iter(
        history.iter().enumerate().map(|(index, logged)| (logged.change.token, index)),
    );
    for (token, index) in last_indexes {
        let logged = &history[index];
        // A revocation on another server is not in the log.
        let is_revoked =
            || revocations::is_revoked_after(call, (logged.db, key.name()), token, logged.epoch);
        match logged.change.until.filter(|_| index >= last_free_index && !is_revoked()) {
            // After a gap, a long lock is restored from its ledger record, if that still exists.
            Some(until) if logged.is_before_gap && until - now > MAX_SHORT_LOCK_TTL_MS => {}
            Some(until) => holders.extend((now <= until).then_some((logged, until))),
            None => {
                holder_records::remove_holder::<false>(call, key, (logged.change.mode, token));
                keyspace::discard_holder(key, token, now);
            }
        }
    }
    holders
}

/// Returns whether the token of `logged` now holds the lock until at least `until`.
fn restore_holder(
    call: &Call,
    key: &mut Key,
    (logged, until): (&LoggedChange, WallTime),
    history: &[LoggedChange],
    placement: Placement,
) -> Result<bool> {
    let (now, LockChange { token, mode, .. }) = (call.now(), &logged.change);
    if placement == Placement::Elsewhere || (placement == Placement::Migrating && !key.exists()) {
        return Ok(false);
    }
    if !keyspace::get_lock_status(key, Some(token), now).is_ok_and(|status| status.admits(*mode)) {
        // The loaded value is older than a change that the dataset lacks. Otherwise it may be newer.
        if !history.last().is_some_and(|last| last.is_missing && !last.is_before_gap) {
            return Ok(false);
        }
        key.delete();
    }
    let status = keyspace::get_lock_status(key, Some(token), now)?;
    let is_permanent = status.is_holder && key.expires_at().is_none();
    if !is_permanent && keyspace::get_expiry(key, status, token, now) < Some(until) {
        keyspace::add_holder(key, status, (*mode, token), (now, until))?;
    }
    let exclusive_token = (*mode == Mode::Exclusive).then_some(*token);
    call.lock.0.borrow_mut().grant_index.insert(
        (call.db(), key.name()),
        exclusive_token,
        false,
        (now, until),
    );
    if call.may_evict() && until - now <= MAX_SHORT_LOCK_TTL_MS {
        holder_records::save_holder::<false>(call, key, (*mode, token), until, None);
    }
    Ok(true)
}
