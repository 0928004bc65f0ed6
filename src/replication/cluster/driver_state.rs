//! The state that the cluster bus drives.

use super::legacy_slot_sync::{self, LegacySlotSync};
use super::slot_sync::SlotSync;
use crate::ledger::{Ledger, WriteSequence};
use crate::replication::ack_tracker::ReplicationSequence;
use crate::replication::identity::Secret;

/// Slot sync, with the state of its connection to the server.
pub struct SlotSyncDriver {
    pub(super) slot_sync: SlotSync,
    pub(super) legacy: LegacySlotSync,
    pub(super) host_state: HostState,
    /// Pages that arrived while writes were paused, with their senders, who will not repeat them.
    pub(super) paused_pages: Vec<(String, legacy_slot_sync::Message)>,
}

impl Default for SlotSyncDriver {
    fn default() -> Self {
        Self {
            slot_sync: SlotSync::new(Secret::random().to_node_id()),
            legacy: LegacySlotSync::default(),
            host_state: HostState::default(),
            paused_pages: Vec::new(),
        }
    }
}

#[derive(Default)]
pub struct HostState {
    /// What a drained node exports after a full sync has replaced its own records.
    pub drained_ledger: Option<Box<Ledger>>,
    /// Release 0.2.0 rejects a `StoredSlotSources`, and `Cause::LostSource`.
    pub is_cluster_upgraded: bool,
    pub barrier: Option<(WriteSequence, ReplicationSequence)>,
}
