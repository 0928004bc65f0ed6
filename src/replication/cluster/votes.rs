//! Quorum votes in a cluster: each primary reports whether a node still serves slots, and when that
//! node last requested votes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::host::Server;
use crate::replication::protocol::{LivenessReport, Node, PrimaryVote, Role, TIMING};
use crate::replication::settings;
use crate::request::cluster::ClusterNode;
use crate::time::clock::Uptime;

/// A primary with replicas and no known quorum requests votes on this many cron events in a row.
const MAX_EAGER_REFRESHES: u32 = 50;

#[derive(Serialize, Deserialize)]
pub struct VoteRequest {
    subject_node: String,
    /// The sender's uptime in milliseconds.
    requested_at: u64,
}

#[derive(Serialize, Deserialize)]
pub struct VoteResponse {
    request: VoteRequest,
    serves_slots: bool,
    /// `None` if the subject has sent no request since this node started.
    last_request_age_ms: Option<u64>,
    uptime_ms: u64,
}

#[derive(Default)]
pub struct ClusterVotes {
    started_at: Option<Uptime>,
    /// When each node last requested votes about itself.
    last_self_requests: BTreeMap<String, Uptime>,
    subject_node: String,
    primary_count: usize,
    /// A node without the module never responds.
    responders: BTreeSet<String>,
    next_request_at: Uptime,
    next_refresh_at: Uptime,
    failed_refresh_count: u32,
}

impl ClusterVotes {
    /// Returns the request to broadcast now, if any.
    pub fn handle_cron(
        &mut self,
        server: &Server,
        node: &mut Node,
        now: Uptime,
    ) -> Option<VoteRequest> {
        self.started_at.get_or_insert(now);
        let has_quorum = node.quorum.exists();
        let has_peers =
            node.as_primary().is_some_and(|primary| primary.peers.iter().next().is_some());
        let is_eager = !has_quorum && self.failed_refresh_count < MAX_EAGER_REFRESHES;
        let is_due = (has_peers && (is_eager || now >= self.next_refresh_at))
            || node.needs_quorum(&settings::get_protocol_settings(server), now);
        (is_due && now >= self.next_request_at).then_some(())?;
        self.next_request_at = now + TIMING.heartbeat_interval * 3 / 4;
        self.next_refresh_at = now + TIMING.voter_refresh_interval;
        self.failed_refresh_count += u32::from(!has_quorum);

        let table = ClusterNode::fetch_table(server);
        let myself = ClusterNode::parse_table(&table).find(|node| node.is_myself)?;
        self.subject_node = myself.primary.unwrap_or(myself.id).into();
        self.primary_count =
            ClusterNode::parse_table(&table).filter(ClusterNode::has_slots).count();
        if let Role::Primary(primary) = &mut node.role {
            primary.add_own_address(myself.id);
            if has_quorum {
                // With one primary, a replica has no voter to query.
                node.quorum.set_voter_count(if self.primary_count > 1 {
                    self.primary_count
                } else {
                    0
                });
            }
            if myself.has_slots() {
                let vote = PrimaryVote { primary: myself.id.into(), config_epoch: 0 };
                node.quorum.record_vote(myself.id, vote, now);
            }
        }
        Some(VoteRequest {
            subject_node: self.subject_node.clone(),
            requested_at: now.0.cast_unsigned(),
        })
    }

    pub fn handle_request(
        &mut self,
        server: &Server,
        sender: &str,
        request: VoteRequest,
        now: Uptime,
    ) -> Option<VoteResponse> {
        (!server.is_replica()).then_some(())?;
        let (table, subject) = (ClusterNode::fetch_table(server), &request.subject_node);
        let slot_owners = || ClusterNode::parse_table(&table).filter(ClusterNode::has_slots);
        slot_owners().find(|node| node.is_myself)?;
        if sender == subject {
            self.last_self_requests.insert(sender.into(), now);
        }
        let get_age = |at: &Uptime| (now - *at).cast_unsigned();
        Some(VoteResponse {
            serves_slots: slot_owners().any(|node| node.id == subject && !node.has_failed),
            last_request_age_ms: self.last_self_requests.get(subject).map(get_age),
            uptime_ms: get_age(self.started_at.get_or_insert(now)),
            request,
        })
    }

    pub fn handle_response(
        &mut self,
        node: &mut Node,
        voter: &str,
        vote: VoteResponse,
        now: Uptime,
    ) {
        let to_millis = |value: u64| value.try_into().unwrap_or(i64::MAX);
        let (subject, requested_at) =
            (vote.request.subject_node, Uptime(to_millis(vote.request.requested_at)));
        if subject != self.subject_node || requested_at > now {
            return;
        }
        self.responders.insert(voter.into());
        let is_primary = node.as_primary().is_some();
        let quorum = node.get_quorum_at(now);
        if is_primary {
            if self.primary_count > 1 && self.responders.len() >= self.primary_count.div_ceil(2) {
                quorum.set_voter_count(self.primary_count);
            }
            let primary = if vote.serves_slots { subject } else { String::new() };
            quorum.record_vote(voter, PrimaryVote { primary, config_epoch: 0 }, requested_at);
        } else {
            let report = LivenessReport {
                last_seen_age: to_millis(vote.last_request_age_ms.unwrap_or(vote.uptime_ms)),
                is_certain: vote.last_request_age_ms.is_some(),
                is_failing_over: false,
            };
            quorum.record_liveness(voter, report, requested_at);
        }
    }
}
