//! The replication protocol, as a state machine without a server, socket or clock.
//!
//! A *member* is a replica that must acknowledge every grant. The *quorum* is the Sentinels, or the
//! primaries of the cluster.
//!
//! 1. A primary evicts a member only on evidence: the member has reported that it is stale, or the
//!    quorum still votes for this primary `failover_propagation` after the last contact with the
//!    member. Where there has never been a quorum, `replica-grace` decides. A member
//!    that cannot query the quorum gets a long lease, and is evicted only after that.
//! 2. A replica detects when its primary may have evicted it, and is in doubt if it is then
//!    promoted. It is stale after every start, so this needs no persistent state.
//! 3. A server that may have records that its primary lacks uploads its ledger. Doubt ends when all
//!    such servers have done so.
//! 4. Under Sentinel, a primary with a replica that is not a member needs a [`primary_lease`].

mod messages;
mod node;
mod peer;
mod peers;
mod primary;
mod primary_lease;
mod quorum;
mod replica;
mod replica_info;
mod timing;

pub use messages::{
    HeartbeatRequest, HeartbeatResponse, Intent, MemberEntry, NodeId, PersistentState,
    ReplicaSetConfig, RequestExtension, StaleReason, StateExtension,
};
pub use node::{Node, Role, StartOptions};
pub use peer::Peer;
pub use peers::ProtocolSettings;
pub use primary::{AdmissionState, InboundHeartbeat};
pub use primary_lease::{MAX_LEASE_OVERLAP_MS, PrimaryLease};
pub use quorum::{LivenessReport, PrimaryVote};
pub use replica::{Refusal, ReplicaHealth};
pub use replica_info::ReplicaInfo;
pub use timing::{TIMING, get_long_lease_duration, is_within, to_duration};
