//! The messages between a replica and its primary, and the state that each persists.
//!
//! They are sent and stored as postcard, so any change to them is a new version.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::time::clock::Millis;

/// Identifies a server by its ledger, since its address may change with every start.
pub type NodeId = u64;

/// A primary's description of its replica set. Each replica stores the latest that it received.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaSetConfig {
    /// Chosen by the first primary, and inherited by each later one.
    pub replica_set_id: u64,
    pub primary: NodeId,
    /// Unique to each start or promotion of a primary.
    pub term: u64,
    /// Increases with every change, and from one term to the next.
    pub version: u64,
    pub members: Vec<MemberEntry>,
    /// The number of Sentinels, or of primaries in the cluster. 0 if there never was a quorum.
    pub voter_count: usize,
    /// The config epoch in which the quorum elected this primary.
    pub config_epoch: Option<u64>,
    pub doubt: Option<Doubt>,
    /// The [`HeartbeatRequest::data_epoch`] at the start of this term, or of the term whose doubt
    /// it inherited.
    pub initial_data_epoch: i64,
}

/// The limit for any list or address in a message.
const MAX_FIELD_LENGTH: usize = 1000;

impl ReplicaSetConfig {
    pub fn is_valid(&self) -> bool {
        self.version < 1 << 62
            && self.get_possible_writer_ids().count().max(self.members.len()) <= MAX_FIELD_LENGTH
            && self.members.iter().all(|member| member.address.len() <= MAX_FIELD_LENGTH)
    }

    pub fn has_member(&self, id: NodeId) -> bool {
        self.members.iter().any(|member| member.id == Some(id))
    }

    /// The members with an ID other than `id`, which a new primary inherits.
    pub fn get_identified_members_except(&self, id: NodeId) -> impl Iterator<Item = &MemberEntry> {
        self.members.iter().filter(move |member| member.id.is_some_and(|other| other != id))
    }

    /// Every server that may have granted something since this config was current.
    pub fn get_possible_writer_ids(&self) -> impl Iterator<Item = NodeId> {
        let pending_uploads =
            self.doubt.iter().flat_map(|doubt| doubt.pending_uploads.iter().copied());
        self.members
            .iter()
            .filter_map(|member| member.id)
            .chain([self.primary])
            .chain(pending_uploads)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberEntry {
    pub address: String,
    /// `None` for a replica that sends no heartbeat.
    pub id: Option<NodeId>,
    pub was_promoted: bool,
}

/// Why a primary may lack grants, and which ledger uploads would end the doubt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    pub reason: StaleReason,
    pub pending_uploads: BTreeSet<NodeId>,
    /// The node has no ID of its previous primary.
    pub awaits_unknown_primary: bool,
    /// Raised by this process, and not inherited.
    #[serde(skip)]
    pub is_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StaleReason {
    Restarted,
    SentLeaveNotice,
    Evicted,
    Loading,
    LedgerFailed,
    Chained,
    PrimaryOutlivedLink,
    Isolated,
    GraceExpired,
    Superseded,
    NeverPromoted,
    LedgerLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    Follow,
    /// The primary may evict the sender.
    Leave,
    /// The sender is now a primary, and must never be evicted.
    Promoted,
}

/// A replica's heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeartbeatRequest {
    /// Distinguishes this process from earlier ones with the same ledger.
    pub run_id: u64,
    pub sequence: u64,
    pub intent: Intent,
    /// The address at which the sender connects to its primary.
    pub target_address: String,
    pub link_is_up: bool,
    /// With [`Intent::Promoted`], the sender's replication offset.
    pub offset: u64,
    /// If the sender is promoted before a later response clears this, it will be in doubt.
    pub is_stale: bool,
    /// The sender's ledger covers every grant of its replica set.
    pub is_complete: bool,
    pub has_records: bool,
    /// The primary in `config` was alive when the sender left it, so the receiver does not replace
    /// that primary.
    pub has_sent_leave_notice: bool,
    /// The sender's highest data epoch. The protocol only forwards it.
    pub data_epoch: i64,
    pub config: Option<ReplicaSetConfig>,
    /// `config` came from `target_address`.
    pub config_is_from_target: bool,
    /// The sender's former replicas that sent a leave notice, for the successor that inherited
    /// them.
    pub departed: Vec<NodeId>,
    #[serde(skip)]
    pub extension: RequestExtension,
}

/// The fields that version 2 of a heartbeat adds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestExtension {
    /// The sender cannot query the quorum, so it cannot tell a failed link from a failed primary.
    pub needs_long_lease: bool,
    /// How long ago the primary in `config` could first have evicted the sender; negative if it
    /// cannot have yet. `None` if that is unknown.
    pub lease_expiry_age: Option<Millis>,
    /// The sender can read version 2 of a response.
    pub reads_extended_response: bool,
}

impl HeartbeatRequest {
    /// Whether the sender had received a response in `term` when it sent this.
    pub fn is_from_term(&self, term: u64) -> bool {
        self.config.as_ref().is_some_and(|config| config.term == term)
    }

    /// Whether every length and number is in the range that a replica sends.
    pub fn is_valid(&self) -> bool {
        (0..1 << 62).contains(&self.data_epoch)
            && self.target_address.len().max(self.departed.len()) <= MAX_FIELD_LENGTH
            && self.config.as_ref().is_none_or(ReplicaSetConfig::is_valid)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HeartbeatResponse {
    /// The receiver cannot decide yet.
    RetryLater,
    /// Another server has a copy of the same ledger, so the sender needs a new ID.
    DuplicateId,
    /// The receiver is itself a replica.
    Chained(Option<ReplicaSetConfig>),
    /// The receiver requires the sender's ledger first.
    UploadLedger { primary: NodeId, term: u64 },
    Primary {
        config: ReplicaSetConfig,
        status: MembershipStatus,
        grace_ms: u64,
        #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
        extension: Option<ResponseExtension>,
    },
}

/// The fields that version 2 of a response adds: what a successor inherits from [`StateExtension`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResponseExtension {
    pub peak_member_count: usize,
    pub max_lock_ttl_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MembershipStatus {
    /// A lease: the sender has every grant, and is not evicted for `failover_propagation`.
    /// `is_sole_primary` is true if no other member can have been promoted.
    Member {
        is_sole_primary: bool,
    },
    /// The sender is a member, but its lease is not renewed.
    Unchanged,
    NotMember,
    /// The primary cannot match the sender to a replication link, so it treats its links as lacking
    /// heartbeats.
    Unmatched,
    /// `replica-grace` is 0.
    AcksDisabled,
    /// Like `Member`, for the long lease's duration. Only for a request with `needs_long_lease`.
    MemberWithLongLease {
        is_sole_primary: bool,
    },
}

/// The state that a server keeps across a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PersistentState {
    pub config: Option<ReplicaSetConfig>,
    /// The address that a replica's `config` came from.
    pub config_source: String,
    /// It has followed a primary, and has not been promoted since.
    pub is_follower: bool,
    pub was_ever_replica: bool,
    pub had_members: bool,
    #[serde(skip)]
    pub extension: StateExtension,
}

/// Stored as a record of its own, which a ledger of format 2 may lack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StateExtension {
    /// The members to which this server, as their primary, has granted a long lease.
    pub long_lease_ids: BTreeSet<NodeId>,
    /// The Unix time in milliseconds at which this ledger was created, or a later one.
    pub created_at: i64,
    /// The most members that the replica set has had since the last `SERIALOCK.RESUME`.
    pub peak_member_count: usize,
    /// The previous primary's lease may not have ended, so a restart must begin the wait again.
    pub is_waiting_for_predecessor: bool,
    /// Of every long lock that the replica set has granted.
    pub max_lock_ttl_seconds: u32,
}
