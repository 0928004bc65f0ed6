//! Fencing tokens: numbers that increase with every grant and need no key.
//!
//! They follow the clock in microseconds and stay below a ceiling in the ledger. After a restart or
//! a promotion they continue above that ceiling, so they increase even if the clock goes back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::state::FenceAllocator;
use crate::codec::DecodeError;
use crate::host::Server;
use crate::ledger::{
    self, MergeSource, Merged, Record, RecordKey, Scope, WriteSequence, namespace_id,
};
use crate::request::Call;

/// The distance of a new ceiling from the current fence.
const RESERVATION_US: i64 = 30_000_000;
const RENEWAL_INTERVAL_US: i64 = 5_000_000;
const MAX_COMMIT_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FenceCeiling(i64);
crate::first_version!(FenceCeiling);

impl Record for FenceCeiling {
    const NAMESPACE: u8 = namespace_id::FENCE_CEILING;
    const SCOPE: Scope = Scope::ReplicaSet;

    fn validate(&self) -> Result<(), DecodeError> {
        DecodeError::ensure_valid(self.0 < i64::MAX / 2)
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        self.0 = self.0.max(other.0);
    }

    /// Another server may have issued every fence below the incoming ceiling, even if this one
    /// reserved the same range.
    fn after_merge(merged: Merged<Self>, server: &Server, _: &RecordKey) {
        let allocator = &mut server.lock.0.borrow_mut().fences;
        (allocator.last, allocator.renew_at) = (allocator.last.max(merged.incoming.0), 0);
    }
}

/// Returns the next fence, and the ledger write that must be committed before it is sent to a
/// client.
#[inline]
pub fn allocate_fence(call: &Call) -> (i64, WriteSequence) {
    let allocator = &mut call.lock.0.borrow_mut().fences;
    let fence = (allocator.last + 1).max(call.now().0 * 1000);
    allocator.last = if fence < allocator.renew_at { fence } else { allocator.renew_ceiling(call) };
    (allocator.last, allocator.safe_limit.1)
}

impl FenceAllocator {
    #[cold]
    fn renew_ceiling(&mut self, call: &Call) -> i64 {
        let FenceCeiling(stored_ceiling) = call.ledger.get(&RecordKey::SERVER).unwrap_or_default();
        if call.ledger.is_crash_safe(self.ceiling.1) {
            self.safe_limit = self.ceiling;
        }
        // While the disk is stalled, increment by one so that the committed range is not exhausted.
        let is_hung = call.ledger.is_hung();
        let clock = if is_hung { 0 } else { call.now().0 * 1000 };
        // A ceiling above this process's own was written by another, which may have issued all of it.
        let inherited_ceiling = if stored_ceiling > self.ceiling.0 { stored_ceiling } else { 0 };
        let fence = (self.last + 1).max(clock).max(inherited_ceiling);
        if self.ceiling.0 - fence <= RESERVATION_US - RENEWAL_INTERVAL_US {
            let ceiling = FenceCeiling(fence + RESERVATION_US);
            ledger::put_and_replicate(call, &RecordKey::SERVER, &ceiling, MAX_COMMIT_DELAY);
            self.ceiling = (ceiling.0, call.ledger.get_write_sequence());
        }
        if fence >= self.safe_limit.0 {
            self.safe_limit = self.ceiling;
        }
        let renewal_due =
            self.safe_limit.0.min(self.ceiling.0 - RESERVATION_US + RENEWAL_INTERVAL_US);
        debug_assert!(fence < self.safe_limit.0, "fence {fence} is not below its ceiling");
        self.renew_at = if is_hung { 0 } else { renewal_due };
        fence
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::merge_laws::check_merge_laws;

    #[test]
    fn ceilings_obey_the_merge_laws() {
        check_merge_laws(MergeSource::Member, |rng| FenceCeiling(rng.i64(0..3)));
    }
}
