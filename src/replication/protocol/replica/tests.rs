//! When a replica whose heartbeats fail is stale.

use super::*;

const GRACE: Millis = 30_000;

/// Observes the link every 100 ms, in each period `(duration, idle_time)`, or not at all while
/// `idle_time` is `FROZEN`. Returns whether the replica is then stale.
fn is_stale_after(
    refusal: Refusal,
    arbiter: Arbiter,
    periods: &[(Millis, Option<Millis>)],
) -> bool {
    let (mut persistent, quorum) = (PersistentState::default(), QuorumView::default());
    let (mut replica, mut now) = (Replica::new("primary".into(), None, 0), Uptime(100_000));
    replica.handle_refusal(refusal);
    for &(duration, link_idle_time) in periods {
        for _ in 0..duration / 100 {
            now = now + 100;
            if link_idle_time != FROZEN {
                let health = ReplicaHealth {
                    link_idle_time,
                    ledger_is_writable: true,
                    ..Default::default()
                };
                replica.observe(health, GRACE, arbiter, &mut persistent, now);
                replica.update_staleness(&quorum, &persistent, now);
            }
        }
    }
    replica.get_stale_reason().is_some()
}

const UP: Option<Millis> = Some(0);
const DOWN: Option<Millis> = None;
const FROZEN: Option<Millis> = Some(-1);

#[test]
fn link_counts_only_after_it_has_been_steady_for_a_third_of_the_grace() {
    for (periods, expected) in [
        (&[(9000, UP)][..], true),
        (&[(11_000, UP)], false),
        (&[(11_000, UP), (5000, DOWN), (1000, UP)], false),
        (&[(11_000, UP), (9000, Some(9000)), (27_000, DOWN)], false),
        // The primary may have evicted it, and it may not have read the backlog yet.
        (&[(11_000, UP), (35_000, DOWN), (1000, UP)], true),
        (&[(11_000, UP), (35_000, FROZEN), (1000, UP)], true),
        (&[(11_000, UP), (20_000, FROZEN), (500, UP), (10_000, DOWN)], true),
        (&[(11_000, UP), (35_000, DOWN), (11_000, UP)], false),
    ] {
        assert_eq!(
            is_stale_after(Refusal::Denied, Arbiter::Cluster, periods),
            expected,
            "{periods:?}"
        );
    }
}

#[test]
fn link_never_counts_without_an_arbiter_unless_the_primary_has_no_ledger() {
    assert!(is_stale_after(Refusal::Denied, Arbiter::None, &[(600_000, UP)]));
    assert!(!is_stale_after(Refusal::NoLedger, Arbiter::None, &[(100, UP)]));
}
