//! The record of which locks the keyspace may have lost.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::host::Server;
use crate::ledger::{self, MergeSource, Record, RecordKey, Scope, namespace_id};
use crate::recovery::DataEpoch;
use crate::time::clock::WallTime;

/// The keyspace may lack locks that were granted in the data epochs `(after, through]`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LostLocks {
    pub after: DataEpoch,
    pub through: DataEpoch,
    /// The data epoch in which the loss of short locks was detected. They have all expired by
    /// `short_locks_until`.
    pub detected_in: DataEpoch,
    pub short_locks_until: WallTime,
}
crate::first_version!(LostLocks);

impl Record for LostLocks {
    const NAMESPACE: u8 = namespace_id::LOST_LOCKS;
    const SCOPE: Scope = Scope::Dataset;

    fn merge(&mut self, other: Self, _: MergeSource) {
        // For the same `through`, an eviction lowers `after`, and a shutdown clears the deadline.
        let to_sort_key = |lost: &Self| {
            let deadline = (lost.short_locks_until == WallTime(0), lost.short_locks_until);
            (lost.through, Reverse(lost.after), lost.detected_in, deadline)
        };
        if to_sort_key(&other) > to_sort_key(self) {
            *self = other;
        }
    }
}

impl LostLocks {
    pub fn load(server: &Server) -> Option<Self> {
        server.ledger.get(&RecordKey::SERVER)
    }

    pub fn update(server: &Server, change: impl FnOnce(&mut Self)) {
        let mut lost = Self::load(server).unwrap_or_default();
        change(&mut lost);
        ledger::put_and_replicate_later(server, &RecordKey::SERVER, &lost);
    }

    pub fn get_epoch_range(&self) -> RangeInclusive<DataEpoch> {
        self.after.next()..=self.through
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::merge_laws::check_merge_laws;

    #[test]
    fn lost_locks_obey_the_merge_laws() {
        check_merge_laws(MergeSource::Upstream, |rng| {
            let [after, through, detected_in] = [(); 3].map(|()| DataEpoch(rng.i64(0..2)));
            LostLocks { after, through, detected_in, short_locks_until: WallTime(rng.i64(0..3)) }
        });
    }
}
