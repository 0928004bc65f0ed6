//! Every fixed duration of replication. No instant is ever compared between servers.
//!
//! The protocol is safe because a replica marks itself stale before its primary may evict it.
//! [`Timing::validate`] checks that order when the module loads.

use std::time::Duration;

use crate::time::clock::{Millis, Uptime};

/// Defines [`Timing`] and its values, [`TIMING`], from one list.
macro_rules! define_timing {
    ($($(#[$doc:meta])* $name:ident = $value:literal,)*) => {
        pub struct Timing { $($(#[$doc])* pub $name: Millis,)* }
        pub const TIMING: Timing = Timing { $($name: $value,)* };
    };
}

define_timing! {
    /// How often a replica sends a heartbeat, and a server queries the quorum during a fault.
    heartbeat_interval = 200,
    /// Sentinel's interval between two hellos, with its jitter.
    hello_interval = 2100,
    /// Sentinel's interval between two pings.
    ping_interval = 1000,
    /// An idle primary pings its replicas this often.
    link_ping_interval = 11_000,

    /// After this long without contact, a server starts to collect quorum votes.
    quorum_watch_delay = 1200,
    /// How long a primary collects votes after a start, a promotion or a leave notice.
    quorum_watch_duration = 4700,
    /// A promotion takes about three seconds to reach the previous primary, so votes count only
    /// from this long after the last contact with a member.
    failover_propagation = 3500,
    /// If the quorum saw the primary this long after a replica did, the link failed first.
    primary_outlived_margin = 1500,
    /// A replica without contact to its primary or the quorum for this long may be partitioned.
    isolation_timeout = 3400,
    /// A restored link delivers its delayed messages in one burst. So a voter counts only after its
    /// votes have arrived for this long with no gap.
    min_voter_uptime = 1000,
    max_vote_gap = 3100,
    hello_jitter = 400,
    vote_ttl = 5000,
    /// How long a liveness report describes the present.
    report_ttl = 1000,
    /// How long a primary that needs a lease grants without the votes of a majority.
    primary_lease = 12_000,
    /// It collects votes from this long before its lease expires.
    primary_lease_renewal = 8000,

    /// A peer that acknowledges for this long without a heartbeat is taken to send none.
    heartbeat_timeout = 3000,
    /// A replica that gets no response for this long, while its link is up, uses only its link.
    response_timeout = 2000,
    /// A new member's first heartbeat may be in flight for this long.
    first_heartbeat_timeout = 500,
    /// A peer with a heartbeat this recent is alive.
    max_heartbeat_age = 1000,
    /// An idle replica acknowledges once a second, so a smaller lag says nothing.
    max_idle_lag = 2000,
    /// A peer with at most this lag joins at once.
    max_join_lag = 250,
    /// A member that sends heartbeats, but has lagged for this long, is told to become stale.
    max_stall = 1000,
    /// Two periods of lag with a shorter gap count as one.
    lag_reset = 2000,
    eviction_history_ttl = 600_000,
    /// A longer gap between two ticks means that this server was frozen or busy.
    max_tick_gap = 1500,
    offset_sample_interval = 50,

    /// A new doubt is deferred this long, since an upload that ends it may be about to arrive.
    doubt_delay = 700,
    /// An upload without progress for this long no longer blocks grants.
    upload_stall_timeout = 2000,
    /// For this long, a primary with a new ledger accepts an upload from any replica.
    bootstrap_window = 60_000,
    /// After a replica with no complete ledger has connected, a primary with a new ledger waits
    /// this long for another.
    next_replica_wait = 5000,

    /// An ack that is pending for longer is polled once a millisecond, not in every event loop
    /// iteration.
    fast_ack_poll_window = 20,
    /// A promoted replica closes its link first, and sends its promotion notice within this time.
    promotion_notice_timeout = 1000,
    /// A refusal lasts until an operator acts, and the remote server logs each one.
    refusal_retry_interval = 3000,
    /// A shorter save delays grants only briefly, so it sends no leave notice.
    save_leave_delay = 100,
    shutdown_notice_timeout = 500,
    connect_timeout = 1000,
    reply_timeout = 2000,
    /// Short, since a primary with a new ledger may wait only `roll-call` for its replicas.
    reconnect_interval = 50,

    subscriber_poll_interval = 250,
    /// How often the voters are listed and queried while there is no fault.
    voter_refresh_interval = 10_000,
    /// How long no other hello may contradict the port in a Sentinel's hello.
    claim_verification = 3000,

    topology_refresh_interval = 1000,
    min_topology_refresh_interval = 50,
    /// After a change of slots, the topology is refreshed on every cron event for this long.
    resharding_window = 5000,
    min_slot_sync_retry_interval = 200,
    max_slot_sync_retry_interval = 1000,
    /// An optional source that is silent for this long is no longer waited for.
    slot_sync_timeout = 1000,
    /// Calls wait this long for a required source, and then fail until it answers.
    required_source_timeout = 3000,
    /// How long a sender waits for the ack of a page. After that it keeps the page's records.
    handoff_ttl = 60_000,
    /// How long a drained node keeps its own records after it has become a replica.
    drained_ledger_ttl = 600_000,
    key_fetch_ttl = 5000,
}

impl Timing {
    /// Checks the order that the protocol relies on.
    pub fn validate(&self) -> Result<(), String> {
        macro_rules! require_less {
            ($($term:ident)&+ < $limit:ident) => {
                if 0 $(+ self.$term)+ >= self.$limit {
                    let terms = [$(format!("{} ({} ms)", stringify!($term), self.$term)),+];
                    let (terms, limit) = (terms.join(" + "), stringify!($limit));
                    return Err(format!("{terms} must be less than {limit} ({} ms)", self.$limit));
                }
            };
        }
        // A replica detects each kind of partition before its primary may evict it.
        require_less!(isolation_timeout < failover_propagation);
        require_less!(
            primary_outlived_margin & ping_interval & heartbeat_interval & heartbeat_interval
                < failover_propagation
        );
        // A healthy server is never taken for a failed one.
        require_less!(quorum_watch_delay & hello_interval < isolation_timeout);
        require_less!(ping_interval & heartbeat_interval < primary_outlived_margin);
        require_less!(heartbeat_interval < max_heartbeat_age);
        require_less!(response_timeout < heartbeat_timeout);
        require_less!(hello_interval & hello_jitter < max_vote_gap);
        // One lost hello does not make a voter absent.
        require_less!(hello_interval & hello_interval < vote_ttl);
        require_less!(hello_interval & hello_interval < quorum_watch_duration);
        require_less!(hello_interval & hello_interval & hello_interval < primary_lease_renewal);
        require_less!(primary_lease_renewal < primary_lease);
        require_less!(hello_interval & hello_jitter < claim_verification);
        require_less!(slot_sync_timeout < required_source_timeout);
        require_less!(required_source_timeout < key_fetch_ttl);
        Ok(())
    }
}

/// The lease of a replica that cannot query the quorum. With default settings it outlasts Sentinel's
/// `down-after-milliseconds` and an election, and an eviction still takes under a minute.
pub fn get_long_lease_duration(grace: Millis) -> Millis {
    grace + grace / 6 * 5
}

pub const fn to_duration(millis: Millis) -> Duration {
    Duration::from_millis(millis.unsigned_abs())
}

/// Whether `instant` is known, and at most `duration` before `now`.
pub fn is_within(instant: Option<Uptime>, duration: Millis, now: Uptime) -> bool {
    instant.is_some_and(|instant| now <= instant + duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validate_names_the_parameters_that_are_out_of_order() {
        assert_eq!(TIMING.validate(), Ok(()));
        assert_eq!(
            Timing { isolation_timeout: 3500, ..TIMING }.validate().unwrap_err(),
            "isolation_timeout (3500 ms) must be less than failover_propagation (3500 ms)"
        );
    }
}
