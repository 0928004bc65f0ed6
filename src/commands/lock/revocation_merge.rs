//! How copies of a [`Revocation`] merge, and how one moves with its slot.

use super::keyspace::LockStatus;
use super::lost_locks::LostLocks;
use super::revocations::{Revocation, with_lock_key};
use super::{holder_records, keyspace, recovery};
use crate::host::Server;
use crate::ledger::{MergeSource, Merged, Record, RecordKey, Scope, namespace_id};
use crate::recovery::{MAX_SHORT_LOCK_TTL_MS, data_epoch};
use crate::request::{Call, Key};
use crate::time::clock::{Millis, WallTime};

impl Record for Revocation {
    const NAMESPACE: u8 = namespace_id::REVOCATIONS;
    const SCOPE: Scope = Scope::ReplicaSet;
    const GC_PERIOD_MS: Option<Millis> = Some(10_000);

    fn localize(
        mut self,
        local: &Self,
        server: &Server,
        name: &RecordKey,
        source: MergeSource,
    ) -> Option<Self> {
        if source == MergeSource::Shard {
            (self.revision > local.revision && !self.is_regranted(server, name)).then_some(())?;
            // If the slot was here before, a snapshot or the redo log may still have the holder.
            self.epoch = data_epoch::get_epoch_after_snapshots(server);
        }
        Some(self)
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        if other > *self {
            *self = other;
        }
    }

    /// A crash can have restored the holder from the time when the slot was here before.
    fn after_merge(merged: Merged<Self>, server: &Server, name: &RecordKey) {
        if merged.source == MergeSource::Shard {
            let token = &merged.current.token;
            with_lock_key(server, name, |call, key| {
                block_short_lease(call, key, token);
                keyspace::discard_holder(key, token, call.now());
            });
        }
    }

    fn export_to_shard(self, server: &Server, name: &RecordKey, has_left: bool) -> Option<Self> {
        (has_left && !self.is_regranted(server, name)).then_some(self)
    }

    fn apply_retention(self, server: &Server, _: &RecordKey, _: u32) -> Option<Self> {
        (WallTime::now(server) <= self.until).then_some(self)
    }
}

impl Revocation {
    /// Whether the token is known to hold the lock again.
    fn is_regranted(&self, server: &Server, name: &RecordKey) -> bool {
        let is_regranted = with_lock_key(server, name, |call, key| {
            find_lease(call, key, &self.token).is_some_and(|(_, expiry)| {
                !expiry.is_some_and(|until| self.may_be_restored(call, key, until))
            })
        });
        is_regranted == Some(true)
    }

    /// Whether data loss may have restored the revoked lease, which ends at `until`: a long one if no
    /// later grant has a record, and a short one if it can be older than the loss.
    fn may_be_restored(&self, call: &Call, key: &mut Key, until: WallTime) -> bool {
        let Some(lost) = LostLocks::load(call) else { return false };
        if until - call.now() <= MAX_SHORT_LOCK_TTL_MS {
            // A data epoch is at least the time at which it began.
            return until <= WallTime(lost.detected_in.0) + recovery::get_max_possible_ttl(call);
        }
        !holder_records::find_holders(call, key)
            .iter()
            .any(|holder| holder.token == self.token && holder.revision > self.revision)
    }
}

/// Returns the status of the lock and the expiry of the lease, if `token` holds `key`.
fn find_lease(call: &Call, key: &mut Key, token: &[u8]) -> Option<(LockStatus, Option<WallTime>)> {
    let status = keyspace::get_lock_status(key, Some(token), call.now()).ok()?;
    status.is_holder.then(|| (status, keyspace::get_expiry(key, status, token, call.now())))
}

/// A short lease has no record, so it may be a later grant. It passes to a token that no client has,
/// so that nobody can extend it, and it blocks others until it expires.
fn block_short_lease(call: &Call, key: &mut Key, token: &[u8]) {
    let now = call.now();
    if let Some((status, Some(until))) = find_lease(call, key, token)
        && let Some(mode) = status.mode
        && until - now <= MAX_SHORT_LOCK_TTL_MS
    {
        let new_token = format!("revoked-{:016x}", fastrand::u64(..));
        let holder = (mode, new_token.as_bytes());
        _ = recovery::record_grant(call, key, status, holder, until - now);
        _ = keyspace::add_holder(key, status, holder, (now, until));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::merge_laws::check_merge_laws;
    use crate::recovery::DataEpoch;

    #[test]
    fn revocations_obey_the_merge_laws() {
        check_merge_laws(MergeSource::Member, |rng| Revocation {
            revision: rng.i64(0..2),
            epoch: DataEpoch(rng.i64(0..2)),
            until: WallTime(rng.i64(0..2)),
            token: Box::default(),
        });
    }
}
