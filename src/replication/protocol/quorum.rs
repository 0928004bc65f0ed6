//! A server's view of its quorum: the Sentinels, or the primaries of its cluster.

use std::collections::BTreeMap;

use super::timing::{TIMING, is_within};
use crate::time::clock::{Millis, Uptime};

/// Fewer than a majority can suffice, since the Sentinels that were replaced never answer.
const MIN_AGREEING_VOTERS: usize = 3;

/// What chooses the primary of a replica set.
#[derive(Clone, Copy, PartialEq)]
pub enum Arbiter {
    None,
    Sentinel,
    Cluster,
}

/// The primary that one voter recognizes.
#[derive(Clone, Debug, PartialEq)]
pub struct PrimaryVote {
    pub primary: String,
    /// Increases with every Sentinel failover. Always 0 in a cluster.
    pub config_epoch: u64,
}

/// A voter's reply to a query about the primary.
#[derive(Clone, Copy, Debug)]
pub struct LivenessReport {
    pub last_seen_age: Millis,
    /// False if `last_seen_age` may only be the voter's uptime.
    pub is_certain: bool,
    pub is_failing_over: bool,
}

struct VoteRecord {
    vote: PrimaryVote,
    at: Uptime,
    steady_since: Uptime,
}

struct QueryRecord {
    at: Uptime,
    seen_at: Uptime,
}

#[derive(Default)]
pub struct QuorumView {
    /// 0 if there has never been a quorum.
    pub voter_count: usize,
    /// How many voters are connected now.
    pub connected_count: usize,
    votes: BTreeMap<String, VoteRecord>,
    queries: BTreeMap<String, QueryRecord>,
    /// The latest instant at which the primary is known to have been alive.
    pub primary_seen_at: Option<Uptime>,
    failover_seen_at: Option<Uptime>,
}

impl QuorumView {
    pub fn exists(&self) -> bool {
        self.voter_count > 0
    }

    /// Disconnected voters still count: they may be on the other side of a partition.
    pub fn set_connected_count(&mut self, connected_count: usize) {
        self.connected_count = connected_count;
        self.voter_count = self.voter_count.max(connected_count);
    }

    /// For a count reported by the voters themselves, or by the primary.
    pub fn set_voter_count(&mut self, voter_count: usize) {
        self.voter_count = voter_count.max(self.connected_count);
    }

    /// `counts` has the number of Sentinels that each reachable one knows. One that has just started
    /// or been reset may not know the others yet, so the largest count is used, and only several
    /// Sentinels together can lower it.
    pub fn apply_reported_counts(&mut self, counts: &[usize]) {
        let Some(&largest) = counts.iter().max() else { return };
        let is_agreed = counts.len() >= MIN_AGREEING_VOTERS.min(self.voter_count / 2 + 1);
        self.set_voter_count(if is_agreed { largest } else { largest.max(self.voter_count) });
    }

    pub fn record_vote(&mut self, voter: &str, vote: PrimaryVote, now: Uptime) {
        self.votes.retain(|_, record| now <= record.at + TIMING.vote_ttl);
        let previous =
            self.votes.get(voter).filter(|record| now <= record.at + TIMING.max_vote_gap);
        let steady_since = previous.map_or(now, |record| record.steady_since);
        self.votes.insert(voter.to_owned(), VoteRecord { vote, at: now, steady_since });
    }

    pub fn remove_vote(&mut self, voter: &str) {
        self.votes.remove(voter);
    }

    /// `requested_at` is the send time of the query, so that a slow reply does not look recent.
    pub fn record_liveness(&mut self, voter: &str, report: LivenessReport, requested_at: Uptime) {
        self.queries.retain(|_, query| requested_at <= query.at + TIMING.vote_ttl);
        let seen_at = requested_at - report.last_seen_age;
        self.queries.insert(voter.to_owned(), QueryRecord { at: requested_at, seen_at });
        if report.is_certain {
            self.primary_seen_at = self.primary_seen_at.max(Some(seen_at));
        }
        if report.is_failing_over {
            self.failover_seen_at = Some(requested_at);
        }
    }

    /// For a role change, after which all votes are about another primary.
    pub fn clear_votes(&mut self) {
        *self = Self {
            voter_count: self.voter_count,
            connected_count: self.connected_count,
            ..Self::default()
        };
    }

    fn get_recent_votes(&self, now: Uptime) -> impl Iterator<Item = &VoteRecord> {
        self.votes.values().filter(move |record| now <= record.at + TIMING.vote_ttl)
    }

    pub fn get_newest_vote(&self, now: Uptime) -> Option<&PrimaryVote> {
        self.get_recent_votes(now).map(|record| &record.vote).max_by_key(|vote| vote.config_epoch)
    }

    /// The config epoch in which a majority of steady voters, at `since` or later, voted for the
    /// server that `is_self` accepts. One vote with a higher epoch overrides them.
    pub fn get_elected_epoch(
        &self,
        is_self: impl Fn(&PrimaryVote) -> bool,
        since: Option<Uptime>,
        now: Uptime,
    ) -> Option<u64> {
        let config_epoch = self.get_newest_vote(now)?.config_epoch;
        let matching_votes = self.get_recent_votes(now).filter(|record| {
            // A voter that was unreachable may have just taken part in a failover.
            let was_unreachable =
                since.is_some_and(|since| record.steady_since > since + TIMING.hello_jitter);
            let steady_at = record.steady_since
                + if was_unreachable {
                    TIMING.failover_propagation
                } else {
                    TIMING.min_voter_uptime
                };
            Some(record.at) >= since.max(Some(steady_at))
                && record.vote.config_epoch == config_epoch
                && is_self(&record.vote)
        });
        let is_stable = !is_within(self.failover_seen_at, TIMING.report_ttl, now);
        (is_stable && matching_votes.count() > self.voter_count / 2).then_some(config_epoch)
    }

    /// Whether a majority of steady voters is in contact, whichever primary they name.
    pub fn has_steady_majority(&self, now: Uptime) -> bool {
        let is_steady =
            |record: &&VoteRecord| record.at >= record.steady_since + TIMING.min_voter_uptime;
        self.get_recent_votes(now).filter(is_steady).count() > self.voter_count / 2
    }

    /// The smallest number of voters that intersects every majority.
    pub fn get_blocking_count(&self) -> usize {
        self.voter_count.div_ceil(2)
    }

    pub fn has_recent_votes(&self, now: Uptime) -> bool {
        self.get_recent_votes(now).count() >= self.get_blocking_count()
    }

    /// Whether enough voters have answered a recent query that was sent at `since` or later.
    pub fn has_replies_since(&self, since: Uptime, now: Uptime) -> bool {
        let since = since.max(now - TIMING.vote_ttl);
        self.queries.values().filter(|query| query.at >= since).count() >= self.get_blocking_count()
    }

    /// Whether no majority can have had contact with the primary between `instant` and `now`.
    pub fn has_lost_primary_by(&self, instant: Uptime, now: Uptime) -> bool {
        let lost =
            |query: &&QueryRecord| now <= query.at + TIMING.report_ttl && query.seen_at <= instant;
        self.queries.values().filter(lost).count() >= self.get_blocking_count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_quorum_of_three(hellos: &[(&str, &str, u64, Millis)]) -> QuorumView {
        let mut quorum = QuorumView::default();
        quorum.set_connected_count(3);
        for &(voter, primary, config_epoch, at) in hellos {
            quorum.record_vote(
                voter,
                PrimaryVote { primary: primary.into(), config_epoch },
                Uptime(at),
            );
        }
        quorum
    }

    fn get_epoch_electing_self(quorum: &QuorumView, since: Millis, now: Millis) -> Option<u64> {
        quorum.get_elected_epoch(|vote| vote.primary == "me", Some(Uptime(since)), Uptime(now))
    }

    const STEADY_VOTES: [(&str, &str, u64, Millis); 4] =
        [("a", "me", 4, 0), ("b", "me", 4, 500), ("a", "me", 4, 2000), ("b", "me", 4, 2500)];

    #[test]
    fn requires_majority_votes_after_since() {
        assert_eq!(
            get_epoch_electing_self(&build_quorum_of_three(&STEADY_VOTES), 2000, 2500),
            Some(4)
        );
        assert_eq!(
            get_epoch_electing_self(&build_quorum_of_three(&STEADY_VOTES), 2001, 2500),
            None
        );
    }

    #[test]
    fn vote_with_higher_epoch_overrides_majority() {
        let quorum =
            build_quorum_of_three(&[&STEADY_VOTES[..], &[("c", "other", 5, 2500)]].concat());
        assert_eq!(get_epoch_electing_self(&quorum, 2000, 2500), None);
    }

    #[test]
    fn only_several_sentinels_can_lower_the_voter_count() {
        let mut quorum = build_quorum_of_three(&[]);
        for (counts, expected) in [(&[9][..], 9), (&[3, 3], 9), (&[3, 9, 3], 9), (&[1, 3, 1], 3)] {
            quorum.apply_reported_counts(counts);
            assert_eq!(quorum.voter_count, expected, "{counts:?}");
        }
    }

    #[test]
    fn ignores_burst_of_delayed_hellos() {
        let burst = STEADY_VOTES
            .map(|(voter, primary, config_epoch, _)| (voter, primary, config_epoch, 60_000));
        assert_eq!(
            get_epoch_electing_self(
                &build_quorum_of_three(&[STEADY_VOTES, burst].concat()),
                0,
                60_000
            ),
            None
        );
    }
}
