//! One ledger record for each holder, from which a lost key is restored. Long locks always have
//! records. Short locks have in-memory records on a server that can evict keys.
//!
//! The record key of an exclusive lock is the lock's key. A shared holder adds its token as a
//! suffix.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::import_receipts::ImportReceipt;
use super::lost_locks::LostLocks;
use super::mode::Mode;
use super::{fence, revocations};
use crate::codec::{DecodeError, Decoder, Versioned};
use crate::host::Server;
use crate::ledger::{self, MergeSource, Record, RecordKey, Scope, namespace_id};
use crate::recovery::{DataEpoch, data_epoch};
use crate::replication;
use crate::request::{Call, Key, ownership};
use crate::time::clock::{Millis, WallTime};

/// Releases are batched: if a crash loses one, the lock only stays held until its expiry.
const RELEASE_COMMIT_DELAY: Duration = Duration::from_millis(5);
/// A past expiry. Unlike 0, it is not a tombstone, so the record is still replicated.
const EXPIRED_AT: WallTime = WallTime(1);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    /// Allocated as a fence, so a later change has a higher revision on any server.
    pub revision: i64,
    pub epoch: DataEpoch,
    pub mode: Mode,
    #[serde(with = "serde_bytes")]
    pub token: Box<[u8]>,
    /// 0 for a release.
    pub until: WallTime,
}

impl Holder {
    /// Returns whether the key was lost on the node from which its slot migrated.
    pub fn was_lost_on_source_node(&self) -> bool {
        self.epoch == DataEpoch::NONE
    }

    /// A ledger upload can bring back the record of a revoked holder.
    fn is_revoked(&self, server: &Server, name: &RecordKey) -> bool {
        revocations::is_revoked(server, name, &self.token, self.revision)
    }

    /// Within one revision, a release is later than a handoff, and both are later than the grant.
    fn get_sort_key(&self) -> impl Ord {
        let stage = (self.until == WallTime(0), self.until == EXPIRED_AT);
        (self.revision, stage, self.until, self.epoch, self.mode, &self.token)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HolderRecord<const IS_LONG: bool>(Holder);

impl<const IS_LONG: bool> Versioned<'_> for HolderRecord<IS_LONG> {
    const VERSION: u8 = 1;

    fn read(version: u8, input: &mut Decoder) -> Result<Self, DecodeError> {
        DecodeError::ensure_valid(version == 1).and_then(|()| input.read_item())
    }
}

impl<const IS_LONG: bool> Record for HolderRecord<IS_LONG> {
    const NAMESPACE: u8 =
        if IS_LONG { namespace_id::LONG_LOCKS } else { namespace_id::EVICTABLE_LOCKS };
    const SCOPE: Scope = if IS_LONG { Scope::ReplicaSet } else { Scope::ReplicatedInMemory };
    const FOLLOWS_SLOT: bool = true;
    const HAS_HANDOFF: bool = true;
    const GC_PERIOD_MS: Option<Millis> = Some(10_000);

    fn localize(
        mut self,
        local: &Self,
        server: &Server,
        name: &RecordKey,
        source: MergeSource,
    ) -> Option<Self> {
        if source == MergeSource::Shard {
            let receipt = ImportReceipt { revision: self.0.revision, until: self.0.until };
            receipt.record_if_new(server, name).then_some(())?;
            // No existing snapshot contains the key. If the key has not arrived, one of the two
            // nodes lost it.
            let epoch = name.exists(server).then(|| data_epoch::get_epoch_after_snapshots(server));
            self.0.epoch = epoch.unwrap_or(DataEpoch::NONE);
            // A record that returns with its slot must be later than the copy that the handoff left.
            // That copy can be in the AOF or on a replica after it is collected here.
            if self.0.revision >= local.0.revision {
                self.0.revision = self.0.revision.saturating_add(1);
            }
        }
        Some(self)
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        if other.0.get_sort_key() > self.0.get_sort_key() {
            *self = other;
        }
    }

    fn export_to_shard(self, server: &Server, name: &RecordKey, has_left: bool) -> Option<Self> {
        let is_held = WallTime::now(server) <= self.0.until && !self.0.is_revoked(server, name);
        (has_left && is_held).then_some(self)
    }

    /// An export to the slot's later owners would restore a lock that was released meanwhile.
    fn after_handoff(self, server: &Server, name: &RecordKey) {
        if WallTime::now(server) <= self.0.until {
            let expired = Self(Holder { until: EXPIRED_AT, ..self.0 });
            ledger::put_and_replicate_later(server, name, &expired);
        }
    }

    fn is_tombstone(&self) -> bool {
        self.0.until == WallTime(0)
    }

    fn apply_retention(self, server: &Server, name: &RecordKey, _: u32) -> Option<Self> {
        (WallTime::now(server) <= self.0.until && !was_deleted(server, name, &self.0))
            .then_some(self)
    }
}

/// Returns whether `DEL` has freed the lock. In a cluster, its record must be removed before its
/// slot migrates.
fn was_deleted(server: &Server, name: &RecordKey, holder: &Holder) -> bool {
    let is_lost = || {
        holder.was_lost_on_source_node()
            || LostLocks::load(server)
                .is_some_and(|lost| lost.get_epoch_range().contains(&holder.epoch))
    };
    let can_detect_deletion = server.is_cluster()
        && !server.is_replica()
        && !server.may_evict()
        && !replication::has_partial_upload(server);
    can_detect_deletion
        && !(name.exists(server) || is_lost())
        && name.key().is_some_and(|(_, key)| ownership::is_served_here(server, key))
}

fn make_record_key(call: &Call, key: &Key, (mode, token): (Mode, &[u8])) -> RecordKey {
    match mode {
        Mode::Exclusive => RecordKey::new(call.db(), key.name()),
        _ => RecordKey::with_suffix(call.db(), key.name(), token),
    }
}

fn iter_records<const IS_LONG: bool>(
    call: &Call,
    key: &Key,
) -> impl Iterator<Item = (RecordKey, Holder)> {
    let records = (call.ledger.count::<HolderRecord<IS_LONG>>() > 0).then(|| {
        let name = RecordKey::new(call.db(), key.name());
        let exclusive =
            call.ledger.get::<HolderRecord<IS_LONG>>(&name).map(|record| (name, record));
        exclusive.into_iter().chain(call.ledger.scan_suffixes(call.db(), key.name()))
    });
    records.into_iter().flatten().map(|(name, HolderRecord(holder))| (name, holder))
}

/// Returns the holder with the highest revision and, unless it is exclusive, all others in its
/// mode.
pub fn find_holders(call: &Call, key: &Key) -> Vec<Holder> {
    let records = iter_records::<true>(call, key).chain(iter_records::<false>(call, key));
    let records = records.filter(|(name, holder)| !holder.is_revoked(call, name));
    let mut holders = Vec::from_iter(records.map(|(_, holder)| holder));
    holders.sort_unstable_by_key(|holder| std::cmp::Reverse(holder.revision));
    let Some(mode) = holders.first().map(|latest| latest.mode) else { return holders };
    holders.truncate(if mode == Mode::Exclusive { 1 } else { usize::MAX });
    holders.retain(|holder| holder.mode == mode);
    holders
}

/// Returns the token in the record of an exclusive holder of `key`, unless it has expired.
pub fn find_exclusive_token(call: &Call, key: &[u8]) -> Option<Box<[u8]>> {
    let name = RecordKey::new(call.db(), key);
    let long = call.ledger.get::<HolderRecord<true>>(&name).map(|record| record.0);
    let holder = long.or_else(|| Some(call.ledger.get::<HolderRecord<false>>(&name)?.0))?;
    (call.now() <= holder.until).then_some(holder.token)
}

/// A holder that is only restored keeps its `revision`, so that an earlier revocation applies to it.
pub fn save_holder<const IS_LONG: bool>(
    call: &Call,
    key: &Key,
    (mode, token): (Mode, &[u8]),
    until: WallTime,
    revision: Option<i64>,
) {
    let revision = revision.unwrap_or_else(|| fence::allocate_fence(call).0);
    let epoch = data_epoch::get_write_epoch(call);
    let record =
        HolderRecord::<IS_LONG>(Holder { revision, epoch, mode, token: token.into(), until });
    ledger::put_and_replicate(
        call,
        &make_record_key(call, key, (mode, token)),
        &record,
        Duration::ZERO,
    );
}

#[inline]
pub fn remove_holder<const IS_LONG: bool>(call: &Call, key: &Key, holder: (Mode, &[u8])) {
    if call.ledger.count::<HolderRecord<IS_LONG>>() > 0 {
        call_outlined(|| {
            let name = make_record_key(call, key, holder);
            if let Some(HolderRecord(holder)) = call.ledger.get::<HolderRecord<IS_LONG>>(&name) {
                remove_record::<IS_LONG>(call, &name, &holder);
            }
        });
    }
}

#[inline]
pub fn has_records(server: &Server) -> bool {
    server.ledger.count::<HolderRecord<true>>() + server.ledger.count::<HolderRecord<false>>() > 0
}

/// Removes all records of `key`, which was freed without a release, for example by `DEL` or expiry.
#[inline]
pub fn remove_all_holders(call: &Call, key: &Key) {
    if has_records(call) {
        call_outlined(|| {
            iter_records::<true>(call, key)
                .for_each(|(name, holder)| remove_record::<true>(call, &name, &holder));
            iter_records::<false>(call, key)
                .for_each(|(name, holder)| remove_record::<false>(call, &name, &holder));
        });
    }
}

/// Prevents inlining of `operation`, so that the fast path without records stays small.
#[inline(never)]
fn call_outlined<T>(operation: impl FnOnce() -> T) -> T {
    operation()
}

fn remove_record<const IS_LONG: bool>(call: &Call, name: &RecordKey, holder: &Holder) {
    call.ledger.remove_within::<HolderRecord<IS_LONG>>(name, RELEASE_COMMIT_DELAY);
    // Replicas remove an expired record in their own garbage collection.
    if call.now() <= holder.until {
        let release = Holder { revision: holder.revision, ..Holder::default() };
        ledger::replicate(call, name, &HolderRecord::<IS_LONG>(release));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::merge_laws::check_merge_laws;

    fn generate_holder(rng: &mut fastrand::Rng) -> Holder {
        Holder {
            revision: rng.i64(1..3),
            epoch: DataEpoch(rng.i64(0..2)),
            mode: [Mode::Exclusive, Mode::Shared][rng.usize(..2)],
            token: [rng.u8(..2)].into(),
            until: WallTime(rng.i64(0..4)),
        }
    }

    #[test]
    fn holder_records_obey_the_merge_laws() {
        check_merge_laws(MergeSource::Member, |rng| HolderRecord::<true>(generate_holder(rng)));
        check_merge_laws(MergeSource::Shard, |rng| HolderRecord::<false>(generate_holder(rng)));
    }

    #[test]
    fn a_release_or_a_handoff_replaces_the_grant_of_its_revision() {
        let make_record =
            |until| HolderRecord::<true>(Holder { revision: 7, until, ..Holder::default() });
        for until in [WallTime(0), EXPIRED_AT] {
            let mut record = make_record(WallTime(1000));
            record.merge(make_record(until), MergeSource::Upstream);
            assert_eq!(record.0.until, until);
        }
    }
}
