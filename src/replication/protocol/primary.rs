//! The primary's side of the protocol: membership, required ledger uploads, and admission of
//! grants.

use std::collections::{BTreeMap, BTreeSet};

use super::messages::{
    Doubt, HeartbeatRequest, HeartbeatResponse, Intent, MembershipStatus, NodeId, PersistentState,
    ReplicaSetConfig, ResponseExtension, StaleReason,
};
use super::peer::{Membership, Peer};
use super::peers::{Peers, ProtocolSettings};
use super::primary_lease::{MAX_LEASE_OVERLAP_MS, PrimaryLease};
use super::quorum::{Arbiter, PrimaryVote, QuorumView};
use super::timing::{TIMING, is_within};
use crate::time::clock::{Millis, Uptime};

const MAX_OWN_ADDRESSES: usize = 64;

/// Whether grants may be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdmissionState {
    Open,
    /// The ledger is new, and a replica with an older one may be about to connect.
    StartupWait,
    /// The ledger is new, and a replica that may have the previous one is expected.
    ReplicaWait,
    /// A ledger upload or a quorum vote is pending.
    Wait,
    /// Another server has become the primary.
    Superseded,
    /// Another server may have become the primary: the [`PrimaryLease`] has expired.
    LeaseExpired,
    /// This server was promoted while stale, and the previous primary's lease may still be valid.
    PredecessorWait,
    /// Another server may have become the primary, and the unreadable ledger has the members.
    MembersUnknown,
}

/// The upload that a sender's config requires.
#[derive(Clone, Copy, PartialEq)]
enum UploadRequirement {
    Ledger,
    /// The sender's config also shows that this server has missed a term of its replica set.
    LedgerAndDoubt(StaleReason),
}

pub struct Primary {
    pub config: ReplicaSetConfig,
    pub peers: Peers,
    /// The addresses by which the quorum may know this server.
    own_addresses: BTreeSet<String>,
    predecessor: Option<NodeId>,
    /// The latest version, and the terms, of other primaries that this ledger is known to cover.
    covered_version: u64,
    covered_terms: BTreeSet<u64>,
    uploaded_ids: BTreeSet<NodeId>,
    pub bootstrapped_at: Option<Uptime>,
    /// The Unix time in milliseconds at which this ledger was created. `None` in a cluster, where a
    /// node with a new ledger has no slots.
    pub created_at: Option<i64>,
    pub startup_wait_deadline: Uptime,
    /// `None` once a replica has uploaded the previous ledger.
    pub replica_wait_deadline: Option<Uptime>,
    /// After a restart with no members, only the quorum can show that this server was superseded.
    pub quorum_wait_deadline: Uptime,
    pub lease: PrimaryLease,
    /// See [`AdmissionState::PredecessorWait`]. `None` from the first tick after it.
    predecessor_deadline: Option<Uptime>,
    /// See [`AdmissionState::MembersUnknown`].
    pub has_lost_members: bool,
    doubt_deferred_until: Uptime,
    /// When each running upload last made progress.
    upload_progress: BTreeMap<NodeId, Uptime>,
    is_superseded: bool,
    /// The config version in which `peers.long_lease_ids` last changed.
    long_leases_version: u64,
    quorum_watch_deadline: Uptime,
}

impl Primary {
    /// `previous` is this server's own config from before a restart, or its last primary's.
    pub fn new(
        id: NodeId,
        term: u64,
        previous: Option<&ReplicaSetConfig>,
        doubt: Option<Doubt>,
        voter_count: usize,
        data_epoch: i64,
        now: Uptime,
    ) -> Self {
        let first =
            ReplicaSetConfig { replica_set_id: term, primary: id, ..ReplicaSetConfig::default() };
        let previous = previous.unwrap_or(&first);
        let is_own = previous.primary == id;
        let mut peers = Peers::new(now);
        // A replica without heartbeats may be a tool that follows one server, and never connects to
        // this one.
        let without_heartbeat =
            previous.members.iter().filter(|member| is_own && member.id.is_none());
        peers.inherit(
            previous.get_identified_members_except(id).chain(without_heartbeat),
            previous.voter_count > 0,
        );
        let own = previous.members.iter().filter(|member| member.id == Some(id));
        let mut primary = Self {
            config: ReplicaSetConfig {
                replica_set_id: previous.replica_set_id,
                primary: id,
                term,
                version: previous.version + 1,
                members: Vec::new(),
                voter_count,
                config_epoch: previous.config_epoch.filter(|_| is_own),
                doubt,
                initial_data_epoch: if previous.doubt.is_some() {
                    previous.initial_data_epoch
                } else {
                    data_epoch
                },
            },
            peers,
            own_addresses: own.map(|member| member.address.clone()).collect(),
            predecessor: (!is_own).then_some(previous.primary),
            covered_version: previous.version,
            covered_terms: BTreeSet::new(),
            uploaded_ids: BTreeSet::new(),
            bootstrapped_at: None,
            created_at: None,
            replica_wait_deadline: None,
            startup_wait_deadline: now,
            quorum_wait_deadline: now,
            lease: PrimaryLease::default(),
            predecessor_deadline: None,
            has_lost_members: false,
            doubt_deferred_until: now + TIMING.doubt_delay,
            upload_progress: BTreeMap::new(),
            is_superseded: false,
            long_leases_version: 0,
            quorum_watch_deadline: now + TIMING.quorum_watch_duration,
        };
        primary.update_config();
        primary
    }

    pub fn add_own_address(&mut self, address: &str) {
        if self.own_addresses.len() < MAX_OWN_ADDRESSES && !self.own_addresses.contains(address) {
            self.own_addresses.insert(address.to_owned());
        }
    }

    /// Call this at the start of a term under Sentinel. `was_waiting` is true after a restart during
    /// the wait.
    pub fn start_predecessor_wait(&mut self, was_waiting: bool, now: Uptime) {
        let is_stale = self.config.doubt.as_ref().is_some_and(|doubt| doubt.is_new);
        self.predecessor_deadline = (is_stale || was_waiting).then(|| now + MAX_LEASE_OVERLAP_MS);
    }

    pub fn is_waiting_for_predecessor(&self) -> bool {
        self.predecessor_deadline.is_some() && self.config.doubt.is_some()
    }

    pub fn watch_quorum(&mut self, now: Uptime) {
        self.quorum_watch_deadline = now + TIMING.quorum_watch_duration;
    }

    pub fn needs_quorum(&self, persistent: &PersistentState, grace: Millis, now: Uptime) -> bool {
        now < self.quorum_watch_deadline
            || self.is_superseded
            || persistent.is_follower
            || self.has_lost_members
            || self.lease.needs_renewal(now)
            || self.peers.needs_quorum(grace, now)
    }

    pub fn is_sole_primary(&self, persistent: &PersistentState, now: Uptime) -> bool {
        !self.is_superseded
            && !persistent.is_follower
            && self.peers.get_missing_members(now).next().is_none()
    }

    /// The doubt that clients see, once `doubt_deferred_until` has passed.
    pub fn get_doubt(&self, now: Uptime) -> Option<&Doubt> {
        self.config.doubt.as_ref().filter(|_| now >= self.doubt_deferred_until)
    }

    pub fn get_admission_state(&self, now: Uptime) -> AdmissionState {
        let is_deferring_doubt = self.config.doubt.is_some() && self.get_doubt(now).is_none();
        if self.is_superseded || self.peers.members().any(|member| member.was_promoted()) {
            AdmissionState::Superseded
        } else if Some(now) < self.replica_wait_deadline {
            AdmissionState::ReplicaWait
        } else if is_deferring_doubt
            || now < self.quorum_wait_deadline
            || self.upload_progress.values().any(|at| now <= *at + TIMING.upload_stall_timeout)
        {
            AdmissionState::Wait
        } else if self.lease.has_expired(now) {
            AdmissionState::LeaseExpired
        } else if self.is_waiting_for_predecessor() {
            AdmissionState::PredecessorWait
        } else if self.has_lost_members {
            AdmissionState::MembersUnknown
        } else if now < self.startup_wait_deadline {
            AdmissionState::StartupWait
        } else {
            AdmissionState::Open
        }
    }

    /// `SERIALOCK.RESUME`: the operator asserts that this is the only primary, and that its ledger
    /// is sufficient.
    pub fn resume(&mut self, now: Uptime) {
        let is_absent = |member: &&mut Peer| {
            member.was_promoted()
                || member.offset.is_none()
                || !is_within(member.synced_as_of, TIMING.max_stall, now)
        };
        self.peers.members_mut().filter(is_absent).for_each(|member| member.evict_member(now));
        self.peers.remove_detached_non_members();
        (self.config.doubt, self.config.config_epoch, self.is_superseded) = (None, None, false);
        (self.bootstrapped_at, self.replica_wait_deadline) = (None, None);
        (self.startup_wait_deadline, self.quorum_wait_deadline) = (now, now);
        (self.lease, self.has_lost_members) = (PrimaryLease::default(), false);
        self.upload_progress.clear();
        self.config.version += 1;
        self.update_config();
    }

    pub fn tick(
        &mut self,
        quorum: &QuorumView,
        arbiter: Arbiter,
        overdue_offset: Option<u64>,
        settings: &ProtocolSettings,
        persistent: &mut PersistentState,
        now: Uptime,
    ) {
        self.update_replica_wait(quorum, settings.grace, now);
        let (own_addresses, known_epoch, is_first) =
            (&self.own_addresses, self.config.config_epoch, !persistent.was_ever_replica);
        // Behind NAT a server may not know its own address. But a config epoch has only one
        // primary, and until Sentinel's first failover that is the replica set's first primary.
        let is_self = |vote: &PrimaryVote| {
            own_addresses.contains(&vote.primary)
                || (!vote.primary.is_empty() && vote.config_epoch == 0 && is_first)
                || (vote.config_epoch > 0 && Some(vote.config_epoch) == known_epoch)
        };
        let elected_epoch = quorum.get_elected_epoch(is_self, None, now);
        let was_reelected = elected_epoch
            .zip(known_epoch)
            .is_some_and(|(elected_epoch, known)| elected_epoch > known);
        let missing: BTreeSet<_> =
            self.peers.get_missing_members(now).filter_map(|member| member.id).collect();
        if let Some(newest_vote) = quorum.get_newest_vote(now) {
            // A primary that restarts with an empty data directory has lost its config epoch.
            let known_epoch =
                known_epoch
                    .or(is_within(self.bootstrapped_at, TIMING.bootstrap_window, now).then_some(0));
            self.is_superseded = !is_self(newest_vote)
                && known_epoch.is_some_and(|known| newest_vote.config_epoch > known);
            self.quorum_wait_deadline = now;
        } else if quorum.exists() && now < self.startup_wait_deadline {
            self.quorum_wait_deadline = now + TIMING.hello_interval;
        }
        let is_elected_since =
            |since| quorum.get_elected_epoch(is_self, Some(since), now).is_some();
        self.update_peak_member_count(&mut persistent.extension.peak_member_count, settings, now);
        let members = self.peers.members().count();
        self.peers.tick(
            overdue_offset,
            quorum.exists().then_some(&is_elected_since),
            settings,
            now,
        );
        if self.peers.members().count() < members {
            self.quorum_watch_deadline = now + 2 * TIMING.quorum_watch_duration;
        }
        if was_reelected {
            // There was another primary in between, and this server never followed it.
            self.peers.members_mut().for_each(Peer::clear_promotion);
            self.raise_doubt(StaleReason::Superseded, missing, now);
        }
        if elected_epoch.is_some() {
            (self.config.config_epoch, persistent.is_follower) = (elected_epoch, false);
        }
        persistent.is_follower &= self.config.doubt.is_some();
        self.lease.update(
            arbiter == Arbiter::Sentinel
                && settings.grace > 0
                && self.peers.has_non_member(persistent.extension.peak_member_count, settings),
            !self.is_superseded && quorum.has_steady_majority(now),
            now,
        );
        self.predecessor_deadline.take_if(|deadline| now >= *deadline);
        self.has_lost_members &= elected_epoch.is_none() && members == 0;
        self.config.voter_count = quorum.voter_count;
        self.update_config();
    }

    fn update_peak_member_count(
        &self,
        peak_count: &mut usize,
        settings: &ProtocolSettings,
        now: Uptime,
    ) {
        // A replica with a new address and ID may join before its previous run is evicted.
        if self.peers.get_missing_members(now).next().is_none() {
            *peak_count = self.peers.members().count().max(*peak_count);
        }
        let ignored = self.peers.members().filter(|member| !settings.is_eligible(&member.address));
        *peak_count = peak_count.saturating_sub(ignored.count());
    }

    fn update_replica_wait(&mut self, quorum: &QuorumView, grace: Millis, now: Uptime) {
        // A Sentinel's connection also shows replication.
        if let (Some(deadline), Some(bootstrapped_at)) =
            (&mut self.replica_wait_deadline, self.bootstrapped_at)
            && quorum.exists()
            && now < self.startup_wait_deadline
        {
            *deadline = bootstrapped_at + grace;
        }
        let never_uploads = |member: &Peer| {
            member.lacks_heartbeat()
                && !is_within(member.member_since, TIMING.heartbeat_timeout, now)
        };
        if self.upload_progress.is_empty() && self.peers.members().any(never_uploads) {
            self.replica_wait_deadline = None;
        }
    }

    pub fn update_config(&mut self) {
        let is_current = self.peers.members().all(|member| member.added_in_version.is_some())
            && self.peers.members().count() == self.config.members.len()
            && self
                .peers
                .members()
                .zip(&self.config.members)
                .all(|(member, entry)| member.matches_entry(entry));
        if !is_current {
            self.config.members = self.peers.members().map(Peer::to_entry).collect();
            let is_member = |id: &NodeId| self.peers.members().any(|member| member.id == Some(*id));
            self.peers.long_lease_ids =
                self.peers.long_lease_ids.iter().copied().filter(is_member).collect();
            self.config.version += 1;
            let version = self.config.version;
            self.peers
                .members_mut()
                .for_each(|member| _ = member.added_in_version.get_or_insert(version));
        }
    }

    /// The previous primary has stopped granting, and confirms that this server has all its writes.
    pub fn apply_handoff(&mut self, remote: &ReplicaSetConfig, now: Uptime) {
        if now < self.doubt_deferred_until {
            let own_id = self.config.primary;
            self.peers
                .inherit(remote.get_identified_members_except(own_id), remote.voter_count > 0);
            (self.config.replica_set_id, self.predecessor) =
                (remote.replica_set_id, Some(remote.primary));
            self.config.doubt.clone_from(&remote.doubt);
            self.config.version = self.config.version.max(remote.version) + 1;
            self.covered_terms.insert(remote.term);
            self.update_config();
        }
    }

    fn raise_doubt(&mut self, reason: StaleReason, pending_uploads: BTreeSet<NodeId>, now: Uptime) {
        if let Some(doubt) = &mut self.config.doubt {
            doubt.pending_uploads.extend(pending_uploads);
        } else if !pending_uploads.is_empty() {
            self.config.doubt = Some(Doubt {
                reason,
                pending_uploads,
                awaits_unknown_primary: false,
                is_new: true,
            });
            self.doubt_deferred_until = now + TIMING.doubt_delay;
            self.uploaded_ids.clear();
        }
    }

    fn get_upload_requirement(
        &self,
        id: NodeId,
        request: &HeartbeatRequest,
        now: Uptime,
    ) -> Option<UploadRequirement> {
        let (own, doubt) = (&self.config, self.config.doubt.as_ref());
        if doubt.is_some_and(|doubt| doubt.pending_uploads.contains(&id)) {
            return Some(UploadRequirement::Ledger);
        }
        let accepts_any_ledger = (is_within(self.bootstrapped_at, TIMING.bootstrap_window, now)
            && !request.has_sent_leave_notice)
            || doubt.is_some_and(|doubt| doubt.awaits_unknown_primary);
        let unknown_node_requirement =
            (accepts_any_ledger && request.has_records).then_some(UploadRequirement::Ledger);
        let Some(remote) = &request.config else { return unknown_node_requirement };
        if remote.term == own.term {
            None
        } else if remote.replica_set_id != own.replica_set_id {
            // The sender may have followed this server at another address, before it lost its ledger.
            let predates_ledger = self.created_at.is_some_and(|created_at| {
                request.data_epoch <= created_at.saturating_add(TIMING.bootstrap_window)
            });
            match remote.primary != id {
                true if request.config_is_from_target => {
                    Some(UploadRequirement::LedgerAndDoubt(StaleReason::LedgerLost))
                }
                true if predates_ledger
                    && request.has_records
                    && !request.has_sent_leave_notice =>
                {
                    Some(UploadRequirement::Ledger)
                }
                _ => unknown_node_requirement,
            }
        } else if doubt.is_some() {
            Some(UploadRequirement::Ledger)
        } else if remote.has_member(own.primary) || self.covered_terms.contains(&remote.term) {
            None
        } else if remote.primary == id {
            Some(UploadRequirement::Ledger)
        } else if remote.version <= self.covered_version {
            None
        } else if remote.primary == own.primary {
            Some(UploadRequirement::Ledger)
        } else {
            Some(UploadRequirement::LedgerAndDoubt(StaleReason::Superseded))
        }
    }

    /// Whether the sender must upload its ledger before its heartbeat is handled. Grants wait
    /// meanwhile.
    pub fn requires_upload(&mut self, id: NodeId, request: &HeartbeatRequest, now: Uptime) -> bool {
        let Some(requirement) = self.get_upload_requirement(id, request, now) else { return false };
        if let (UploadRequirement::LedgerAndDoubt(reason), Some(remote)) =
            (requirement, &request.config)
        {
            let own_id = self.config.primary;
            self.raise_doubt(
                reason,
                remote.get_possible_writer_ids().chain([id]).filter(|id| *id != own_id).collect(),
                now,
            );
            self.config.replica_set_id = remote.replica_set_id;
            self.peers
                .inherit(remote.get_identified_members_except(own_id), remote.voter_count > 0);
            self.update_config();
        }
        if self.get_doubt(now).is_none() {
            self.doubt_deferred_until = now + TIMING.doubt_delay;
        }
        self.upload_progress.retain(|_, at| now <= *at + TIMING.upload_stall_timeout);
        self.upload_progress.insert(id, now);
        true
    }

    /// Records that the sender's whole ledger has been merged into this one.
    pub fn complete_upload(&mut self, id: NodeId, request: &HeartbeatRequest, now: Uptime) {
        let (own_id, replica_set_id, term) =
            (self.config.primary, self.config.replica_set_id, self.config.term);
        let is_first = self.uploaded_ids.is_empty();
        self.uploaded_ids.insert(id);
        // Either this ledger is now complete, or the doubt waits for the other members.
        if request.is_complete || request.config_is_from_target {
            self.replica_wait_deadline = None;
        }
        let remote = request.config.as_ref().filter(|remote| remote.term != term);
        if let Some(remote) = remote.filter(|remote| remote.replica_set_id == replica_set_id) {
            self.covered_version = self.covered_version.max(remote.version);
            self.config.version = self.config.version.max(remote.version);
            if request.is_complete {
                self.covered_terms.insert(remote.term);
            }
        }
        self.config.version += 1;
        let Some(doubt) = &mut self.config.doubt else { return };
        let is_same_replica_set = |remote: &&ReplicaSetConfig| {
            remote.replica_set_id == replica_set_id
                || (doubt.awaits_unknown_primary && request.has_records)
        };
        if let Some(remote) = remote.filter(is_same_replica_set) {
            // This server replaced the sender's primary before that could go on without the sender.
            if let (Some(bootstrapped_at), Some(age)) =
                (self.bootstrapped_at, request.extension.lease_expiry_age)
                && doubt.reason == StaleReason::LedgerLost
                && request.config_is_from_target
                && bootstrapped_at <= now - age
            {
                self.uploaded_ids.insert(remote.primary);
            }
            let was_primary = remote.primary == id;
            if request.is_complete || (was_primary && is_first && self.predecessor == Some(id)) {
                doubt.pending_uploads.clear();
            }
            match (request.is_complete, &remote.doubt) {
                (true, remote) => doubt
                    .pending_uploads
                    .extend(remote.iter().flat_map(|doubt| &doubt.pending_uploads)),
                (false, _) => doubt.pending_uploads.extend(remote.get_possible_writer_ids()),
            }
            doubt.awaits_unknown_primary =
                remote.doubt.as_ref().is_some_and(|doubt| doubt.awaits_unknown_primary);
        }
        doubt.pending_uploads.retain(|id| *id != own_id && !self.uploaded_ids.contains(id));
        self.config
            .doubt
            .take_if(|doubt| doubt.pending_uploads.is_empty() && !doubt.awaits_unknown_primary);
    }

    /// Returns whether the sender has a long lease that a restart of this server would honour.
    fn update_long_lease(
        &mut self,
        id: NodeId,
        request: &HeartbeatRequest,
        saved_version: u64,
    ) -> bool {
        let (ids, is_needed) = (&mut self.peers.long_lease_ids, request.extension.needs_long_lease);
        let has_changed = match is_needed {
            true => ids.insert(id),
            false => request.is_from_term(self.config.term) && ids.remove(&id),
        };
        if has_changed {
            self.config.version += 1;
            self.long_leases_version = self.config.version;
        }
        is_needed && saved_version >= self.long_leases_version
    }

    /// Handles a heartbeat that requires no upload. `saved_version` is that of the config on disk:
    /// a member that a restart would lose gets no lease.
    pub fn handle_heartbeat(
        &mut self,
        heartbeat: &InboundHeartbeat,
        saved_version: u64,
        settings: &ProtocolSettings,
        persistent: &PersistentState,
        now: Uptime,
    ) -> HeartbeatResponse {
        let InboundHeartbeat { id, address, request, max_grant_offset } = *heartbeat;
        self.upload_progress.remove(&id);
        // The sender may be empty, while another replica has the previous ledger.
        self.replica_wait_deadline =
            self.replica_wait_deadline.min(Some(now + TIMING.next_replica_wait));
        self.add_own_address(&request.target_address);
        if self.predecessor == Some(id) {
            let has_departed = |member: &&mut Peer| {
                member.get_last_contact_time().is_none()
                    && member.id.is_some_and(|id| request.departed.contains(&id))
            };
            self.peers.members_mut().filter(has_departed).for_each(Peer::leave);
        }
        let may_lack_heartbeat = request.link_is_up && self.peers.may_lack_heartbeat(address);
        if self.is_superseded && request.config.is_none() {
            // The sender must not replace a member, which may be the successor.
            return HeartbeatResponse::RetryLater;
        }
        // A replica that is promoted just as it catches up may have no lease yet, and can still get
        // one.
        let is_successor = request.intent == Intent::Promoted
            && request.link_is_up
            && request.offset >= max_grant_offset
            && request
                .config
                .as_ref()
                .is_none_or(|remote| remote.replica_set_id == self.config.replica_set_id)
            && settings.is_eligible(address)
            && self.is_sole_primary(persistent, now);
        let Some(peer) = self.peers.get_or_insert_peer(id, address, request, now) else {
            return HeartbeatResponse::RetryLater;
        };
        if is_successor && !peer.is_member() {
            peer.join(request.offset, now);
        }
        let was_member = peer.is_member();
        peer.handle_heartbeat(request, self.config.term, now);
        let status = if settings.grace == 0 {
            MembershipStatus::AcksDisabled
        } else if is_successor {
            MembershipStatus::Member { is_sole_primary: true }
        } else if may_lack_heartbeat && !peer.is_member() {
            MembershipStatus::Unmatched
        } else if matches!(peer.membership, Membership::NonMember | Membership::EvictionPending) {
            MembershipStatus::NotMember
        } else if peer.was_promoted()
            || peer.catch_up_offset.is_some()
            || peer.added_in_version.is_none_or(|version| version > saved_version)
        {
            MembershipStatus::Unchanged
        } else {
            (peer.leased_at, peer.silent_for, peer.tracks_quorum) =
                (Some(now), 0, self.config.voter_count > 0);
            let is_sole_primary = self.is_sole_primary(persistent, now);
            match self.update_long_lease(id, request, saved_version) {
                true => MembershipStatus::MemberWithLongLease { is_sole_primary },
                false => MembershipStatus::Member { is_sole_primary },
            }
        };
        if was_member && request.intent != Intent::Follow {
            // The sender may be moving to a successor.
            self.watch_quorum(now);
        }
        self.update_config();
        HeartbeatResponse::Primary {
            config: self.config.clone(),
            status,
            grace_ms: settings.grace.cast_unsigned(),
            extension: request.extension.reads_extended_response.then_some(ResponseExtension {
                peak_member_count: persistent.extension.peak_member_count,
                max_lock_ttl_seconds: persistent.extension.max_lock_ttl_seconds,
            }),
        }
    }
}

#[derive(Clone, Copy)]
pub struct InboundHeartbeat<'a> {
    pub id: NodeId,
    /// As `INFO replication` would show it.
    pub address: &'a str,
    pub request: &'a HeartbeatRequest,
    /// No grant of the receiver has a higher replication offset.
    pub max_grant_offset: u64,
}
