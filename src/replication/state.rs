//! All state of replication, in one cell.

use std::cell::{RefCell, RefMut};

use super::ack_tracker::AckTracker;
use super::cluster::driver_state::SlotSyncDriver;
use super::cluster::votes::ClusterVotes;
use super::heartbeat::client::HeartbeatClient;
use super::ledger_sync::UploadReceiver;
use super::local_node::{LoadState, LocalNode};
use super::protocol::HeartbeatRequest;
use super::sentinel::monitor::SentinelMonitor;
use crate::host::Server;
use crate::time::clock::{Millis, Uptime};

#[derive(Default)]
pub struct Replication(RefCell<(LoadState, Option<State>)>);

/// Opening a key or importing records can re-enter replication, so do neither while it is borrowed.
pub(super) struct State {
    pub local: LocalNode,
    pub acks: AckTracker,
    pub heartbeat: HeartbeatClient,
    pub uploads: UploadReceiver,
    pub sentinels: SentinelMonitor,
    pub votes: ClusterVotes,
    pub is_cluster: bool,
    /// `None` before its first step, and during each one.
    pub slot_sync: Option<Box<SlotSyncDriver>>,
    /// A cluster node's promotion notice, held until the node is known to serve slots.
    pub cluster_promotion_notice: Option<HeartbeatRequest>,
}

/// Run it whenever the ledger has been opened, before the start-up check.
pub fn reset_state(server: &Server) {
    server.replication.0.replace((LoadState::capture(server), None));
}

/// For anything but a change of `local.node`. A cluster node's role is known only after start-up,
/// so the state is created on first use.
#[inline]
pub(super) fn borrow(server: &Server) -> RefMut<'_, State> {
    RefMut::map(server.replication.0.borrow_mut(), |(load_state, state)| match state {
        Some(state) => state,
        None => create_state(server, load_state, state),
    })
}

#[cold]
#[inline(never)]
fn create_state<'a>(
    server: &Server,
    load_state: &LoadState,
    slot: &'a mut Option<State>,
) -> &'a mut State {
    slot.insert(State {
        local: LocalNode::start(server, load_state),
        acks: AckTracker::new(),
        heartbeat: HeartbeatClient::default(),
        uploads: UploadReceiver::default(),
        sentinels: SentinelMonitor::default(),
        votes: ClusterVotes::default(),
        is_cluster: server.is_cluster(),
        slot_sync: None,
        cluster_promotion_notice: None,
    })
}

/// Runs `change` with the current time, and then writes the node's persistent state if it differs.
pub(super) fn update<T>(server: &Server, change: impl FnOnce(&mut State, Uptime) -> T) -> T {
    let mut state = borrow(server);
    state.local.refresh_saved_version(&server.ledger);
    let result = change(&mut state, Uptime::now(server));
    state.local.save_if_changed(server);
    result
}

/// Records the TTL of a long lock, which the replicas learn from their next heartbeat.
pub fn record_lock_ttl(server: &Server, ttl: Millis) {
    let seconds = u32::try_from(ttl.cast_unsigned().div_ceil(1000)).unwrap_or(u32::MAX);
    if ttl > get_max_lock_ttl(server) {
        update(server, |state, _| {
            state.local.node.persistent.extension.max_lock_ttl_seconds = seconds
        });
    }
}

/// Returns the longest TTL that a primary of this replica set is known to have recorded.
pub fn get_max_lock_ttl(server: &Server) -> Millis {
    1000 * Millis::from(borrow(server).local.node.persistent.extension.max_lock_ttl_seconds)
}

/// It survives failovers. Returns 0 on a replica.
pub fn get_replica_set_id(server: &Server) -> u64 {
    borrow(server).local.node.as_primary().map_or(0, |primary| primary.config.replica_set_id)
}
