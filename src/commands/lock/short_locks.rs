//! Short locks have no holder records. One record stores whether any may be held, and for how long.

use serde::{Deserialize, Serialize};

use super::state::ShortLockTracker;
use crate::host::Server;
use crate::ledger::{MergeSource, Merged, Record, RecordKey, Scope, namespace_id};
use crate::recovery::activity::{Activity, ActivityRecord, ActivityTracker};
use crate::recovery::{DataEpoch, MAX_SHORT_LOCK_TTL_MS, data_epoch, redo_log};
use crate::request::Call;
use crate::time::clock::{Millis, WallTime};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ShortLocks {
    activity: Activity,
    /// The maximum TTL granted while the record is open.
    max_ttl: Millis,
    /// The latest expiry at the time when the record was closed.
    held_until: WallTime,
}
crate::first_version!(ShortLocks);

impl ShortLocks {
    fn get_max_expiry(&self, now: WallTime) -> WallTime {
        let open_expiry = if self.activity.is_open { now + self.max_ttl } else { WallTime(0) };
        self.held_until.max(open_expiry).min(now + MAX_SHORT_LOCK_TTL_MS)
    }
}

impl ActivityRecord for ShortLocks {
    fn get_activity_mut(&mut self) -> &mut Activity {
        &mut self.activity
    }
}

impl Record for ShortLocks {
    const NAMESPACE: u8 = namespace_id::SHORT_LOCKS;
    const SCOPE: Scope = Scope::ReplicaSet;
    const GC_PERIOD_MS: Option<Millis> = Some(1000);

    fn localize(
        mut self,
        local: &Self,
        server: &Server,
        _: &RecordKey,
        source: MergeSource,
    ) -> Option<Self> {
        if source == MergeSource::Shard {
            (self.held_until > local.held_until).then_some(())?;
            self.activity.epoch = data_epoch::get_epoch_after_snapshots(server);
        }
        // The ledger is never older than the server's RDB or AOF, and may have closed the record
        // since.
        (*local == Self::default() || !server.is_loading_local_files()).then_some(self)
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        self.activity.epoch = self.activity.epoch.max(other.activity.epoch);
        self.activity.is_open |= other.activity.is_open;
        self.max_ttl = self.max_ttl.max(other.max_ttl);
        self.held_until = self.held_until.max(other.held_until);
    }

    fn after_merge(merged: Merged<Self>, server: &Server, _: &RecordKey) {
        if merged.source == MergeSource::Shard {
            redo_log::append_gap(server, merged.incoming.held_until);
        }
        let tracker = &mut server.lock.0.borrow_mut().short_locks;
        (tracker.inherited_generation, tracker.activity) = (0, ActivityTracker::default());
    }

    /// Any short lock may have migrated with the slot. Rounding up to seconds reduces the
    /// receiver's writes.
    fn export_to_shard(self, server: &Server, _: &RecordKey, has_left: bool) -> Option<Self> {
        let held_until = WallTime((get_held_until(server).0 / 1000 + 1) * 1000);
        (has_left && held_until > WallTime::now(server))
            .then(|| Self { held_until, ..Self::default() })
    }

    fn apply_retention(self, server: &Server, _: &RecordKey, _: u32) -> Option<Self> {
        let Some(activity) = self.activity.close_if_idle(server) else { return Some(self) };
        Some(Self { activity, max_ttl: 0, held_until: get_held_until(server) })
    }
}

impl ShortLockTracker {
    /// Records a grant or an extension. Returns whether the reply must wait for a commit.
    #[inline]
    pub fn record_grant(&mut self, call: &Call, ttl: Millis) -> bool {
        if !self.activity.is_recorded(call) || ttl > self.recorded_ttl {
            self.write_record(call, ttl);
        }
        self.latest_expiry = self.latest_expiry.max(call.now() + ttl);
        self.activity.has_uncommitted_write(call)
    }

    /// Returns the latest expiry of all short locks that may be held.
    pub fn get_held_until(&mut self, server: &Server) -> WallTime {
        self.inherit_locks(server);
        self.latest_expiry
    }

    /// In a new state generation, assumes that every lock that the record covers is held.
    fn inherit_locks(&mut self, server: &Server) {
        let generation = server.recovery.get_generation();
        if std::mem::replace(&mut self.inherited_generation, generation) != generation {
            let record: ShortLocks = server.ledger.get(&RecordKey::SERVER).unwrap_or_default();
            self.latest_expiry =
                self.latest_expiry.max(record.get_max_expiry(WallTime::now(server)));
        }
    }

    #[cold]
    fn write_record(&mut self, call: &Call, ttl: Millis) {
        self.inherit_locks(call);
        let cover_ttl = |record: &mut ShortLocks| record.max_ttl = record.max_ttl.max(ttl);
        self.recorded_ttl =
            self.activity.record_change(call, &RecordKey::SERVER, cover_ttl).max_ttl;
    }
}

fn get_held_until(server: &Server) -> WallTime {
    server.lock.0.borrow_mut().short_locks.get_held_until(server)
}

/// Returns the latest expiry of the short locks granted after the data epoch `after`, from the
/// record alone.
pub fn get_lost_until(server: &Server, after: DataEpoch) -> WallTime {
    let record = server.ledger.get::<ShortLocks>(&RecordKey::SERVER);
    let record = record.filter(|record| record.activity.may_be_after(after));
    record.map_or(WallTime(0), |record| record.get_max_expiry(WallTime::now(server)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::merge_laws::check_merge_laws;

    #[test]
    fn short_locks_obey_the_merge_laws() {
        check_merge_laws(MergeSource::Member, |rng| ShortLocks {
            activity: Activity { epoch: DataEpoch(rng.i64(0..3)), is_open: rng.bool() },
            max_ttl: rng.i64(0..3),
            held_until: WallTime(rng.i64(0..3)),
        });
    }
}
