//! One server's protocol state, through starts, promotions and demotions.

use super::messages::{
    Doubt, HeartbeatRequest, HeartbeatResponse, Intent, MembershipStatus, NodeId, PersistentState,
    ReplicaSetConfig, StaleReason,
};
use super::peers::ProtocolSettings;
use super::primary::{AdmissionState, InboundHeartbeat, Primary};
use super::primary_lease::PrimaryLease;
use super::quorum::{Arbiter, QuorumView};
use super::replica::{Replica, ReplicaHealth, StepDown};
use super::replica_info::ReplicaInfo;
use super::timing::TIMING;
use crate::time::clock::{Millis, Uptime};

pub enum Role {
    Primary(Box<Primary>),
    Replica(Box<Replica>),
}

/// The inputs of [`Node::start`].
pub struct StartOptions {
    pub id: NodeId,
    /// Random, and new with every start.
    pub run_id: u64,
    pub persistent: PersistentState,
    /// The address of its primary, if it is a replica.
    pub target: Option<String>,
    /// For a new ledger, how long to wait for a replica's upload.
    pub startup_wait: Option<Millis>,
    /// For a new ledger on a server whose configuration shows replication, how long to wait for the
    /// first replica. Otherwise 0.
    pub replica_wait: Millis,
    /// The ledger is unreadable, on a server whose configuration shows replication.
    pub has_lost_members: bool,
    pub is_cluster: bool,
    pub data_epoch: i64,
}

pub struct Node {
    pub id: NodeId,
    run_id: u64,
    /// Save this whenever it changes.
    pub persistent: PersistentState,
    pub quorum: QuorumView,
    pub role: Role,
    /// The version of the config that is known to be on disk.
    pub saved_version: u64,
    /// See [`HeartbeatRequest::data_epoch`].
    pub data_epoch: i64,
    /// The last heartbeat sequence number, kept during a term as primary.
    sequence: u64,
    is_cluster: bool,
    is_always_open: bool,
}

impl Node {
    pub fn start(
        StartOptions {
            id,
            run_id,
            mut persistent,
            target,
            startup_wait,
            replica_wait,
            has_lost_members,
            is_cluster,
            data_epoch,
        }: StartOptions,
        now: Uptime,
    ) -> Self {
        let mut quorum = QuorumView::default();
        quorum.set_voter_count(persistent.config.as_ref().map_or(0, |config| config.voter_count));
        let role = if let Some(target) = target {
            persistent.was_ever_replica = true;
            Role::Replica(Box::new(Replica::new(target, None, 0)))
        } else {
            let doubt = match persistent.is_follower {
                true => Replica::new(String::new(), None, 0)
                    .get_promotion_doubt(id, &persistent, quorum.exists())
                    .map(|doubt| Doubt { reason: StaleReason::NeverPromoted, ..doubt }),
                false => persistent.config.as_ref().and_then(|config| config.doubt.clone()),
            };
            let mut primary = Primary::new(
                id,
                run_id,
                persistent.config.as_ref(),
                doubt,
                quorum.voter_count,
                data_epoch,
                now,
            );
            primary.peers.long_lease_ids.clone_from(&persistent.extension.long_lease_ids);
            if !is_cluster {
                primary.created_at = Some(persistent.extension.created_at);
                primary.has_lost_members = has_lost_members;
                primary.replica_wait_deadline = Some(now + replica_wait);
                primary.bootstrapped_at = startup_wait.map(|_| now);
                primary.startup_wait_deadline = now + startup_wait.unwrap_or(0);
                if quorum.exists() && persistent.had_members && primary.config.members.is_empty() {
                    primary.quorum_wait_deadline = now + TIMING.max_vote_gap;
                }
                if quorum.exists() {
                    let was_waiting = persistent.extension.is_waiting_for_predecessor;
                    primary.start_predecessor_wait(was_waiting, now);
                    if primary.config.members.len() < persistent.extension.peak_member_count {
                        primary.lease = PrimaryLease::new_expired(now);
                    }
                }
            }
            Role::Primary(Box::new(primary))
        };
        let mut node = Self {
            id,
            run_id,
            persistent,
            quorum,
            role,
            saved_version: 0,
            data_epoch,
            sequence: 0,
            is_cluster,
            is_always_open: false,
        };
        node.refresh_derived_state(now);
        node
    }

    pub fn as_primary(&self) -> Option<&Primary> {
        match &self.role {
            Role::Primary(primary) => Some(primary),
            Role::Replica(_) => None,
        }
    }

    fn get_arbiter(&self) -> Arbiter {
        match (self.is_cluster, self.quorum.exists()) {
            (true, _) => Arbiter::Cluster,
            (false, true) => Arbiter::Sentinel,
            (false, false) => Arbiter::None,
        }
    }

    pub fn as_replica_mut(&mut self) -> Option<&mut Replica> {
        match &mut self.role {
            Role::Primary(_) => None,
            Role::Replica(replica) => Some(replica),
        }
    }

    pub fn get_stale_reason(&self) -> Option<StaleReason> {
        match &self.role {
            Role::Primary(_) => None,
            Role::Replica(replica) => replica.get_stale_reason(),
        }
    }

    /// The number of replicas that must acknowledge each grant.
    #[inline]
    pub fn count_members(&self) -> usize {
        self.as_primary().map_or(0, |primary| primary.config.members.len())
    }

    pub fn get_admission_state(&self, now: Uptime) -> AdmissionState {
        self.as_primary().map_or(AdmissionState::Open, |primary| primary.get_admission_state(now))
    }

    /// Whether the admission state is `Open` at any time: a fast path that needs no clock.
    #[inline]
    pub fn is_always_open(&self) -> bool {
        self.is_always_open
    }

    /// A former replica that started as a primary grants nothing at all.
    pub fn is_unpromoted_primary(&self) -> bool {
        self.as_primary().is_some() && self.persistent.is_follower
    }

    pub fn needs_quorum(&self, settings: &ProtocolSettings, now: Uptime) -> bool {
        self.quorum.exists()
            && match &self.role {
                Role::Primary(primary) => {
                    primary.needs_quorum(&self.persistent, settings.grace, now)
                }
                Role::Replica(replica) => replica.needs_quorum(now),
            }
    }

    fn refresh_derived_state(&mut self, now: Uptime) {
        // Only a lease lets time alone change the state from `Open`.
        self.is_always_open = self.get_admission_state(now) == AdmissionState::Open
            && self.as_primary().is_none_or(|primary| {
                primary.config.doubt.is_none() && !primary.lease.is_required()
            });
        self.persistent.extension.is_waiting_for_predecessor =
            self.as_primary().is_some_and(Primary::is_waiting_for_predecessor);
        if let Role::Primary(primary) = &self.role
            && self.persistent.config.as_ref() != Some(&primary.config)
        {
            self.persistent.had_members |= !primary.config.members.is_empty();
            self.persistent.config = Some(primary.config.clone());
            self.persistent.config_source.clear();
            self.persistent.extension.long_lease_ids.clone_from(&primary.peers.long_lease_ids);
        }
    }

    /// Updates a primary with its replicas' offsets.
    pub fn observe_replicas(
        &mut self,
        replica_infos: Vec<ReplicaInfo>,
        offset: u64,
        settings: &ProtocolSettings,
        now: Uptime,
    ) {
        if let Role::Primary(primary) = &mut self.role {
            primary.peers.observe(replica_infos, offset, settings, now);
            primary.update_config();
        }
        self.refresh_derived_state(now);
    }

    /// Updates a replica with the state of its link and its ledger.
    pub fn observe_health(
        &mut self,
        health: ReplicaHealth,
        settings: &ProtocolSettings,
        now: Uptime,
    ) {
        let arbiter = self.get_arbiter();
        if let Role::Replica(replica) = &mut self.role {
            replica.observe(health, settings.grace, arbiter, &mut self.persistent, now);
        }
    }

    /// `overdue_offset` is an offset that is unacknowledged after `confirm_timeout`.
    pub fn tick(&mut self, overdue_offset: Option<u64>, settings: &ProtocolSettings, now: Uptime) {
        let arbiter = self.get_arbiter();
        match &mut self.role {
            Role::Primary(primary) => primary.tick(
                &self.quorum,
                arbiter,
                overdue_offset,
                settings,
                &mut self.persistent,
                now,
            ),
            Role::Replica(replica) => replica.update_staleness(&self.quorum, &self.persistent, now),
        }
        self.refresh_derived_state(now);
    }

    /// Returns the quorum view for an update. A replica first evaluates the time that passed
    /// without one.
    pub fn get_quorum_at(&mut self, now: Uptime) -> &mut QuorumView {
        if let Role::Replica(replica) = &mut self.role {
            replica.update_staleness(&self.quorum, &self.persistent, now);
        }
        &mut self.quorum
    }

    pub fn build_request(&mut self, intent: Intent) -> Option<HeartbeatRequest> {
        let Role::Replica(replica) = &mut self.role else { return None };
        Some(HeartbeatRequest {
            data_epoch: self.data_epoch,
            ..replica.build_request(self.run_id, intent, &self.persistent)
        })
    }

    pub fn handle_response(&mut self, sequence: u64, sent_at: Uptime, response: HeartbeatResponse) {
        if let Role::Replica(replica) = &mut self.role {
            replica.handle_response(
                sequence,
                sent_at,
                response,
                &mut self.persistent,
                &mut self.quorum,
            );
        }
    }

    pub fn record_leave_notice(&mut self) {
        if let Role::Replica(replica) = &mut self.role {
            replica.record_leave_notice();
        }
    }

    pub fn start_loading(&mut self) {
        if let Role::Replica(replica) = &mut self.role {
            replica.start_loading(&mut self.persistent);
        }
    }

    /// `has_uploaded` is true if the sender's whole ledger has just been merged into this one.
    pub fn handle_heartbeat(
        &mut self,
        heartbeat: &InboundHeartbeat,
        has_uploaded: bool,
        settings: &ProtocolSettings,
        now: Uptime,
    ) -> HeartbeatResponse {
        let InboundHeartbeat { id, address, request, .. } = *heartbeat;
        let response = match &mut self.role {
            _ if id == self.id => {
                if request.run_id == self.run_id {
                    HeartbeatResponse::RetryLater
                } else {
                    HeartbeatResponse::DuplicateId
                }
            }
            Role::Replica(replica) => replica.handle_heartbeat(id, request, &self.persistent),
            Role::Primary(primary) if primary.peers.is_duplicate_id(id, address, request, now) => {
                HeartbeatResponse::DuplicateId
            }
            Role::Primary(primary) => {
                if has_uploaded {
                    primary.complete_upload(id, request, now);
                }
                // A replica that is leaving has no time to upload.
                let is_staying = request.intent == Intent::Follow || primary.config.doubt.is_some();
                if !has_uploaded
                    && is_staying
                    && request.intent != Intent::Promoted
                    && primary.requires_upload(id, request, now)
                {
                    HeartbeatResponse::UploadLedger { primary: self.id, term: primary.config.term }
                } else {
                    self.persistent.is_follower &= primary.config.doubt.is_some();
                    primary.handle_heartbeat(
                        heartbeat,
                        self.saved_version,
                        settings,
                        &self.persistent,
                        now,
                    )
                }
            }
        };
        self.refresh_derived_state(now);
        response
    }

    /// Handles the previous primary's response to the notice from [`Self::promote`].
    pub fn handle_promotion_response(&mut self, response: &HeartbeatResponse, now: Uptime) {
        if let (
            Role::Primary(primary),
            HeartbeatResponse::Primary {
                config,
                status: MembershipStatus::Member { is_sole_primary: true },
                ..
            },
        ) = (&mut self.role, response)
        {
            primary.apply_handoff(config, now);
        }
        self.refresh_derived_state(now);
    }

    /// Returns the promotion notice for the previous primary.
    pub fn promote(&mut self, term: u64, offset: u64, now: Uptime) -> Option<HeartbeatRequest> {
        self.get_quorum_at(now);
        let notice = self.build_request(Intent::Promoted)?;
        let Role::Replica(replica) = &self.role else { return None };
        let doubt = replica.get_promotion_doubt(self.id, &self.persistent, self.quorum.exists());
        self.sequence = replica.get_sequence();
        let previous: Option<&ReplicaSetConfig> = self.persistent.config.as_ref();
        let mut primary = Primary::new(
            self.id,
            term,
            previous,
            doubt,
            self.quorum.voter_count,
            self.data_epoch,
            now,
        );
        primary.config.config_epoch =
            primary.config.config_epoch.filter(|_| replica.is_tentative());
        primary.peers.long_lease_ids.clone_from(&self.persistent.extension.long_lease_ids);
        let extension = &mut self.persistent.extension;
        primary.created_at = (!self.is_cluster).then_some(extension.created_at);
        // The previous primary replaces this server among the replicas.
        let member_count = previous.map_or(0, |config| config.members.len());
        extension.peak_member_count = extension.peak_member_count.max(member_count);
        if self.get_arbiter() == Arbiter::Sentinel {
            primary.start_predecessor_wait(false, now);
        }
        self.role = Role::Primary(Box::new(primary));
        (self.persistent.is_follower, self.saved_version) = (false, 0);
        self.quorum.clear_votes();
        self.refresh_derived_state(now);
        Some(HeartbeatRequest { offset, ..notice })
    }

    /// Like [`Self::promote`], for a replica that is detached as a copy. The notice lets the primary
    /// go on, so the copy is in doubt.
    pub fn detach(&mut self, term: u64, now: Uptime) -> Option<HeartbeatRequest> {
        self.record_leave_notice();
        let notice = self.promote(term, 0, now)?;
        Some(HeartbeatRequest { intent: Intent::Leave, is_stale: true, ..notice })
    }

    /// `is_tentative` is for a `FAILOVER`, which can still be aborted.
    pub fn follow(&mut self, target: String, is_tentative: bool, now: Uptime) {
        self.persistent.was_ever_replica = true;
        match &mut self.role {
            Role::Replica(replica) => replica.retarget(target),
            Role::Primary(primary) => {
                let step_down = StepDown {
                    was_sole_primary: primary.is_sole_primary(&self.persistent, now),
                    is_tentative,
                };
                // Its members may follow the successor from now on, even before this server has
                // reached it.
                self.persistent.is_follower |= !primary.config.members.is_empty();
                self.role =
                    Role::Replica(Box::new(Replica::new(target, Some(step_down), self.sequence)));
                self.quorum.clear_votes();
            }
        }
    }

    /// `SERIALOCK.RESUME`.
    pub fn resume(&mut self, now: Uptime) {
        if let Role::Primary(primary) = &mut self.role {
            self.quorum.clear_votes();
            self.quorum.set_voter_count(0);
            (self.persistent.is_follower, self.persistent.extension.peak_member_count) = (false, 0);
            primary.resume(now);
        }
        self.refresh_derived_state(now);
    }
}
