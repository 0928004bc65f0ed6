//! The replica's side of the protocol: detects when its primary may have evicted it.

use std::collections::BTreeSet;

use super::messages::{
    Doubt, HeartbeatRequest, HeartbeatResponse, Intent, MembershipStatus, NodeId, PersistentState,
    ReplicaSetConfig, RequestExtension, StaleReason,
};
use super::quorum::{Arbiter, QuorumView};
use super::timing::{TIMING, get_long_lease_duration, is_within};
use crate::time::clock::{Millis, Uptime};

const MAX_DEPARTED_IDS: usize = 1000;

/// The state of a replica's link and ledger.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaHealth {
    /// How long the link to the primary has been idle, or `None` while it is down.
    pub link_idle_time: Option<Millis>,
    pub ledger_is_writable: bool,
    pub has_records: bool,
    /// Too few Sentinels answer its queries.
    pub cannot_query_quorum: bool,
}

/// The last evidence that this replica was a member.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Contact {
    None,
    /// `sole_primary_at` is the last lease from a primary that no other member can have superseded.
    Lease {
        at: Uptime,
        sole_primary_at: Uptime,
    },
    /// Heartbeats fail, so the replication link is the only evidence.
    Link {
        at: Uptime,
    },
    AcksDisabled,
}

/// Why heartbeats give this replica no lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// The primary lacks the module or cannot read its ledger, so it has no members.
    NoLedger,
    /// They do not reach the primary's module.
    Denied,
    /// See [`MembershipStatus::Unmatched`].
    Unmatched,
}

/// How a primary became a replica.
#[derive(Clone, Copy, Default)]
pub struct StepDown {
    /// No member was missing, so its ledger covers every grant.
    pub was_sole_primary: bool,
    /// By `FAILOVER`, which can still be aborted.
    pub is_tentative: bool,
}

pub struct Replica {
    pub target: String,
    /// Only a response from the primary clears this, or the link state if heartbeats fail.
    stale: Option<StaleReason>,
    /// The quorum has been unreachable. Liveness reports can still clear this.
    was_isolated: bool,
    /// A full sync has discarded its keyspace, but not its ledger.
    pub has_reloaded: bool,
    contact: Contact,
    has_long_lease: bool,
    /// When the quorum last confirmed that it has had no contact with the primary either.
    primary_lost_at: Option<Uptime>,
    observed_at: Uptime,
    grace: Millis,
    health: ReplicaHealth,
    linked_since: Option<Uptime>,
    /// Since when heartbeats have failed while the link has carried data with no gap.
    link_steady_since: Option<Uptime>,
    refusal: Option<Refusal>,
    has_response: bool,
    is_chained: bool,
    has_sent_leave_notice: bool,
    /// Responses up to this sequence number predate a leave notice, or are from another primary.
    discard_up_to_sequence: u64,
    sequence: u64,
    step_down: Option<StepDown>,
    /// Primaries that it has reached, but whose config it does not have.
    contacted_primaries: BTreeSet<NodeId>,
    departed: BTreeSet<NodeId>,
}

impl Replica {
    pub fn new(target: String, step_down: Option<StepDown>, sequence: u64) -> Self {
        Self {
            target,
            stale: Some(if step_down.is_some() {
                StaleReason::Superseded
            } else {
                StaleReason::Restarted
            }),
            was_isolated: false,
            has_reloaded: false,
            contact: Contact::None,
            has_long_lease: false,
            primary_lost_at: None,
            observed_at: Uptime::default(),
            grace: 0,
            health: ReplicaHealth { ledger_is_writable: true, ..ReplicaHealth::default() },
            linked_since: None,
            link_steady_since: None,
            refusal: None,
            has_response: false,
            is_chained: false,
            has_sent_leave_notice: false,
            discard_up_to_sequence: sequence,
            sequence,
            step_down,
            contacted_primaries: BTreeSet::new(),
            departed: BTreeSet::new(),
        }
    }

    pub fn get_sequence(&self) -> u64 {
        self.sequence
    }

    pub fn get_stale_reason(&self) -> Option<StaleReason> {
        self.stale
            .or(self.has_reloaded.then_some(StaleReason::Loading))
            .or(self.was_isolated.then_some(StaleReason::Isolated))
    }

    pub fn is_tentative(&self) -> bool {
        self.step_down.is_some_and(|step_down| step_down.is_tentative)
    }

    fn become_stale(&mut self, reason: StaleReason) {
        if self.contact != Contact::AcksDisabled {
            self.stale.get_or_insert(reason);
        }
    }

    fn become_in_sync(&mut self, contact: Contact) {
        (self.stale, self.was_isolated, self.contact) = (None, false, contact);
        self.has_reloaded = false;
        self.contacted_primaries.clear();
    }

    pub fn retarget(&mut self, target: String) {
        if self.target != target {
            (self.target, self.step_down, self.discard_up_to_sequence) =
                (target, None, self.sequence);
            (self.refusal, self.has_response, self.is_chained) = (None, false, false);
            (self.linked_since, self.link_steady_since) = (None, None);
            self.health.link_idle_time = None;
            // A successor inherits only the members that send heartbeats.
            if matches!(self.contact, Contact::Link { .. }) {
                self.become_stale(StaleReason::Superseded);
            }
        }
    }

    pub fn start_loading(&mut self, persistent: &mut PersistentState) {
        self.has_reloaded = self.contact != Contact::AcksDisabled;
        persistent.is_follower = true;
    }

    /// Call this when a request with [`Intent::Leave`] may have reached the primary.
    pub fn record_leave_notice(&mut self) {
        self.become_stale(StaleReason::SentLeaveNotice);
        self.has_sent_leave_notice = true;
        self.discard_up_to_sequence = self.sequence;
    }

    pub fn build_request(
        &mut self,
        run_id: u64,
        intent: Intent,
        persistent: &PersistentState,
    ) -> HeartbeatRequest {
        self.sequence += 1;
        // The primary may end the long lease on this request, even if its response is lost.
        self.has_long_lease &= self.health.cannot_query_quorum;
        let is_ineligible = self.is_chained || !self.health.ledger_is_writable;
        let is_leased = self.stale.is_none()
            && !self.was_isolated
            && matches!(self.contact, Contact::Lease { .. });
        HeartbeatRequest {
            run_id,
            sequence: self.sequence,
            intent: if is_ineligible && intent == Intent::Follow { Intent::Leave } else { intent },
            target_address: self.target.clone(),
            link_is_up: self.health.link_idle_time.is_some(),
            offset: 0,
            has_sent_leave_notice: self.has_sent_leave_notice,
            data_epoch: 0,
            is_stale: self.stale.is_some() || self.has_reloaded || intent == Intent::Leave,
            is_complete: is_leased
                || self.step_down.is_some_and(|step_down| step_down.was_sole_primary),
            has_records: self.health.has_records,
            config: persistent.config.clone(),
            config_is_from_target: persistent.config_source == self.target,
            departed: self.departed.iter().copied().collect(),
            extension: RequestExtension {
                needs_long_lease: self.health.cannot_query_quorum,
                lease_expiry_age: self
                    .get_lease_expiry(persistent)
                    .map(|expiry| self.observed_at - expiry),
                reads_extended_response: true,
            },
        }
    }

    pub fn handle_refusal(&mut self, refusal: Refusal) {
        self.refusal = Some(refusal);
    }

    /// `sent_at` is the send time of the request, since the response may have been delayed.
    pub fn handle_response(
        &mut self,
        sequence: u64,
        sent_at: Uptime,
        response: HeartbeatResponse,
        persistent: &mut PersistentState,
        quorum: &mut QuorumView,
    ) {
        if sequence <= self.discard_up_to_sequence {
            return;
        }
        (self.has_response, self.refusal) = (true, None);
        match response {
            HeartbeatResponse::RetryLater | HeartbeatResponse::DuplicateId => {}
            HeartbeatResponse::UploadLedger { primary, .. } => {
                self.contacted_primaries.insert(primary);
                persistent.is_follower = true;
            }
            HeartbeatResponse::Chained(config) => {
                self.is_chained = true;
                self.contact = Contact::None;
                self.stale = Some(StaleReason::Chained);
                self.contacted_primaries
                    .extend(config.iter().flat_map(ReplicaSetConfig::get_possible_writer_ids));
                persistent.is_follower = true;
            }
            // Only a corrupt message has such values, and sums of them would overflow.
            HeartbeatResponse::Primary { config, grace_ms, .. }
                if !config.is_valid() || grace_ms >= 1 << 60 => {}
            HeartbeatResponse::Primary { config, status, grace_ms, extension } => {
                quorum.set_voter_count(config.voter_count);
                let is_same_term =
                    persistent.config.as_ref().is_some_and(|known| known.term == config.term);
                let status = match status {
                    MembershipStatus::MemberWithLongLease { is_sole_primary } => {
                        // A successor may evict it sooner, and only a known epoch reveals one.
                        self.has_long_lease = config.config_epoch.is_some();
                        MembershipStatus::Member { is_sole_primary }
                    }
                    status => {
                        self.has_long_lease &= is_same_term;
                        status
                    }
                };
                let (own, remote) = (&mut persistent.extension, extension.unwrap_or_default());
                own.long_lease_ids.clear();
                own.peak_member_count = remote.peak_member_count;
                own.max_lock_ttl_seconds =
                    own.max_lock_ttl_seconds.max(remote.max_lock_ttl_seconds);
                (persistent.config, persistent.is_follower) = (Some(config), true);
                persistent.config_source.clone_from(&self.target);
                (self.grace, self.is_chained, self.step_down) =
                    (grace_ms.cast_signed(), false, None);
                self.has_sent_leave_notice = false;
                self.contacted_primaries.clear();
                self.apply_status(status, is_same_term, sent_at);
            }
        }
    }

    fn apply_status(&mut self, status: MembershipStatus, is_same_term: bool, sent_at: Uptime) {
        if self.contact == Contact::AcksDisabled {
            (self.contact, self.stale) = (Contact::None, Some(StaleReason::Evicted));
        }
        match (status, self.contact) {
            (MembershipStatus::AcksDisabled, _) => self.become_in_sync(Contact::AcksDisabled),
            (MembershipStatus::Unmatched, _) => self.refusal = Some(Refusal::Unmatched),
            (MembershipStatus::NotMember, _) => {
                self.become_stale(StaleReason::Evicted);
                self.contact = Contact::None;
            }
            (MembershipStatus::Member { is_sole_primary: true }, _)
                if self.health.ledger_is_writable =>
            {
                self.become_in_sync(Contact::Lease { at: sent_at, sole_primary_at: sent_at });
            }
            (MembershipStatus::Member { .. }, Contact::Lease { sole_primary_at, .. }) => {
                let sole_primary_at = if is_same_term { sole_primary_at } else { sent_at };
                self.contact = Contact::Lease { at: sent_at, sole_primary_at };
            }
            (MembershipStatus::Member { .. }, Contact::Link { at }) => {
                self.contact = Contact::Lease { at: sent_at, sole_primary_at: at };
            }
            _ => {}
        }
    }

    /// Handles a heartbeat from a replica of this replica.
    pub fn handle_heartbeat(
        &mut self,
        id: NodeId,
        request: &HeartbeatRequest,
        persistent: &PersistentState,
    ) -> HeartbeatResponse {
        if request.intent == Intent::Leave && self.departed.len() < MAX_DEPARTED_IDS {
            self.departed.insert(id);
        }
        // In a `FAILOVER`, the successor sends one more heartbeat before it is promoted.
        match self.health.link_idle_time {
            Some(_) => HeartbeatResponse::Chained(persistent.config.clone()),
            None => HeartbeatResponse::RetryLater,
        }
    }

    /// How long the link must be steady before it shows that this replica is a member that has caught
    /// up. `None` if it never does.
    fn get_link_settle_time(refusal: Refusal, arbiter: Arbiter, grace: Millis) -> Option<Millis> {
        match (refusal, arbiter) {
            _ if grace == 0 => Some(0),
            (Refusal::NoLedger, _) => Some(0),
            // It may replicate from a replica, and its primary would not learn of its promotion.
            (Refusal::Denied, Arbiter::None) => None,
            _ => Some(grace / 3),
        }
    }

    /// Uses the link as evidence while heartbeats fail.
    fn observe_link(
        &mut self,
        idle_time: Option<Millis>,
        own_grace: Millis,
        arbiter: Arbiter,
        now: Uptime,
    ) {
        let is_response_overdue =
            !self.has_response && !is_within(self.linked_since, TIMING.response_timeout, now);
        let refusal = self.refusal.or(is_response_overdue.then_some(Refusal::Denied));
        let is_recent = |idle_time: &Millis| *idle_time <= TIMING.link_ping_interval;
        let was_running = now <= self.observed_at + TIMING.heartbeat_timeout;
        let steady_since = self.link_steady_since.take().filter(|_| was_running);
        let settle_time =
            refusal.and_then(|refusal| Self::get_link_settle_time(refusal, arbiter, own_grace));
        let Some(settle_time) = settle_time else { return };
        if let Some(idle_time) = idle_time.filter(is_recent) {
            if now >= *self.link_steady_since.insert(steady_since.unwrap_or(now)) + settle_time {
                let link = Contact::Link { at: now - idle_time };
                self.become_in_sync(if own_grace == 0 { Contact::AcksDisabled } else { link });
                (self.grace, self.step_down) = (own_grace, None);
            }
        } else if idle_time.is_none()
            // Sentinel's hellos keep a working link from being idle.
            && arbiter != Arbiter::Sentinel
            && steady_since.is_some_and(|since| self.observed_at >= since + settle_time)
            && matches!(self.contact, Contact::Link { .. })
        {
            // An idle link was working until it closed.
            self.contact = Contact::Link { at: now };
        }
    }

    /// `own_grace` replaces the primary's grace while heartbeats fail.
    pub fn observe(
        &mut self,
        health: ReplicaHealth,
        own_grace: Millis,
        arbiter: Arbiter,
        persistent: &mut PersistentState,
        now: Uptime,
    ) {
        self.linked_since = health.link_idle_time.map(|_| self.linked_since.unwrap_or(now));
        self.observe_link(health.link_idle_time, own_grace, arbiter, now);
        (self.health, self.observed_at) = (health, now);
        if health.link_idle_time.is_some() {
            persistent.is_follower = true;
            self.step_down.iter_mut().for_each(|step_down| step_down.is_tentative = false);
        }
        if !health.ledger_is_writable {
            self.become_stale(StaleReason::LedgerFailed);
        }
    }

    /// The last contact with a primary that was certainly the only one, and the extra delay before
    /// that primary may evict this replica.
    fn get_lease(&self) -> Option<(Uptime, Millis)> {
        match self.contact {
            Contact::Lease { sole_primary_at, .. } => Some((sole_primary_at, 0)),
            Contact::Link { at } => Some((at, self.grace * 2 / 3)),
            Contact::None | Contact::AcksDisabled => None,
        }
    }

    /// The primary counts a timeout from a moment later, and in steps.
    fn shorten_timeout(&self, timeout: Millis) -> Millis {
        timeout - (self.grace / 4).min(TIMING.max_idle_lag)
    }

    fn get_long_lease_end(&self) -> Option<Uptime> {
        let Contact::Lease { at, .. } = self.contact else { return None };
        self.has_long_lease.then(|| at + self.shorten_timeout(get_long_lease_duration(self.grace)))
    }

    /// The earliest instant at which the primary could have evicted this replica, unless the replica
    /// has given it a reason.
    fn get_lease_expiry(&self, persistent: &PersistentState) -> Option<Uptime> {
        let Contact::Lease { at, .. } = self.contact else { return None };
        let has_only_expired = matches!(
            self.stale,
            None | Some(StaleReason::GraceExpired | StaleReason::PrimaryOutlivedLink)
        );
        (has_only_expired && !self.has_sent_leave_notice).then_some(())?;
        if persistent.config.as_ref()?.voter_count == 0 {
            return Some(at + self.shorten_timeout(self.grace));
        }
        // After a long gap, a voter counts again only after `failover_propagation`.
        let min_gap = TIMING.primary_outlived_margin + TIMING.report_ttl + TIMING.max_vote_gap;
        let lost_at = self.primary_lost_at.filter(|lost_at| *lost_at > at + min_gap);
        let quorum_expiry =
            lost_at.map_or(at, |lost_at| lost_at - TIMING.report_ttl) + TIMING.isolation_timeout;
        self.get_long_lease_end().max(Some(quorum_expiry))
    }

    pub fn needs_quorum(&self, now: Uptime) -> bool {
        self.stale.is_none()
            && self
                .get_lease()
                .is_some_and(|(at, slack)| now > at + slack + TIMING.quorum_watch_delay / 2)
    }

    /// Run this before any update of `quorum`, so that a freeze is evaluated with the votes known
    /// during it.
    pub fn update_staleness(
        &mut self,
        quorum: &QuorumView,
        persistent: &PersistentState,
        now: Uptime,
    ) {
        let Some((leased_at, slack)) = self.get_lease() else { return };
        if !quorum.exists() {
            if now >= leased_at + self.shorten_timeout(self.grace) {
                self.become_stale(StaleReason::GraceExpired);
            }
            return;
        }
        let (Contact::Lease { at, .. } | Contact::Link { at }) = self.contact else { return };
        let outlived_at = at + slack + TIMING.primary_outlived_margin;
        if quorum.primary_seen_at > Some(outlived_at) {
            self.become_stale(StaleReason::PrimaryOutlivedLink);
        }
        if now > leased_at + slack + TIMING.isolation_timeout {
            let known = persistent
                .config
                .as_ref()
                .and_then(|config| config.config_epoch)
                .filter(|_| slack == 0);
            if quorum
                .get_newest_vote(now)
                .zip(known)
                .is_some_and(|(newest_vote, known)| newest_vote.config_epoch > known)
            {
                self.become_stale(StaleReason::Superseded);
            }
            // Votes do not show whether the primary is alive. So without replies to its queries, a
            // replica is safe only during a long lease.
            let is_in_long_lease = self.get_long_lease_end().is_some_and(|end| now < end)
                && quorum.has_recent_votes(now);
            let conclusive_at =
                leased_at + slack + TIMING.primary_outlived_margin + TIMING.ping_interval;
            self.was_isolated |=
                !(is_in_long_lease || quorum.has_replies_since(conclusive_at, now));
            if quorum.has_lost_primary_by(leased_at + slack + TIMING.primary_outlived_margin, now) {
                (self.was_isolated, self.primary_lost_at) = (false, Some(now));
            }
        }
    }

    /// The doubt that this replica is in if it is promoted now.
    pub fn get_promotion_doubt(
        &self,
        own_id: NodeId,
        persistent: &PersistentState,
        has_quorum: bool,
    ) -> Option<Doubt> {
        let inherited = persistent.config.as_ref().and_then(|config| config.doubt.clone());
        let Some(reason) = self.get_stale_reason().filter(|_| !self.is_tentative()) else {
            return inherited;
        };
        let possible_writer_ids = persistent
            .config
            .iter()
            .flat_map(ReplicaSetConfig::get_possible_writer_ids)
            .chain(self.contacted_primaries.iter().copied());
        let pending_uploads: BTreeSet<_> = possible_writer_ids.filter(|id| *id != own_id).collect();
        // With no records, no quorum and no primary ever reached, this is a first start.
        let is_unknown = self.step_down.is_none() && persistent.config.is_none();
        let has_history =
            persistent.is_follower || (is_unknown && (self.health.has_records || has_quorum));
        let awaits_unknown_primary = (pending_uploads.is_empty() && has_history)
            || inherited.is_some_and(|doubt| doubt.awaits_unknown_primary);
        (awaits_unknown_primary || !pending_uploads.is_empty()).then_some(Doubt {
            reason,
            pending_uploads,
            awaits_unknown_primary,
            is_new: true,
        })
    }
}

#[cfg(test)]
mod tests;
