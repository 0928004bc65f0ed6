//! Limits how long a primary under Sentinel can grant after it has been replaced.
//!
//! A promoted member stops its primary, because it no longer acknowledges. A promoted non-member does
//! not. So while there is one, the primary needs a lease that a majority of the Sentinels renews, and
//! a stale successor grants nothing until that lease must have expired.

use super::timing::TIMING;
use crate::time::clock::{Millis, Uptime};

/// How long after a promotion the previous primary's lease can last.
pub const MAX_LEASE_OVERLAP_MS: Millis =
    TIMING.failover_propagation + TIMING.vote_ttl + TIMING.primary_lease;

#[derive(Default)]
pub struct PrimaryLease {
    /// `None` while no lease is required.
    expires_at: Option<Uptime>,
}

impl PrimaryLease {
    /// For a start, before which a replica may have been promoted at any time.
    pub fn new_expired(now: Uptime) -> Self {
        Self { expires_at: Some(now) }
    }

    pub fn update(&mut self, is_required: bool, has_majority: bool, now: Uptime) {
        let current = self.expires_at.filter(|_| !has_majority);
        self.expires_at = is_required.then(|| current.unwrap_or(now + TIMING.primary_lease));
    }

    pub fn is_required(&self) -> bool {
        self.expires_at.is_some()
    }

    pub fn has_expired(&self, now: Uptime) -> bool {
        self.expires_at.is_some_and(|expires_at| now >= expires_at)
    }

    pub fn needs_renewal(&self, now: Uptime) -> bool {
        self.has_expired(now + TIMING.primary_lease_renewal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expires_only_while_it_is_required_and_no_majority_renews_it() {
        let mut lease = PrimaryLease::default();
        // Each row: the time, `is_required`, `has_majority`, `needs_renewal` and `has_expired`.
        for (now, is_required, has_majority, expected) in [
            (50_000, false, false, (false, false)),
            (60_000, true, false, (false, false)),
            (64_000, true, false, (true, false)),
            (72_000, true, false, (true, true)),
            (80_000, true, true, (false, false)),
            (92_000, true, false, (true, true)),
            (93_000, false, false, (false, false)),
        ] {
            let now = Uptime(now);
            lease.update(is_required, has_majority, now);
            assert_eq!((lease.needs_renewal(now), lease.has_expired(now)), expected, "{now:?}");
        }
    }
}
