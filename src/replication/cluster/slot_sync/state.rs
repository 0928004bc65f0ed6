//! All state of slot sync.

use super::super::slot_set::SlotSet;
use super::exporter::Exporter;
use super::importer::Importer;
use super::outbox::Outbox;
use super::sources::SlotSources;
use super::topology::Topology;
use crate::time::clock::Uptime;

#[derive(Default)]
pub struct SlotSync {
    /// Empty until the first refresh as a primary or a replica.
    pub(super) topology: Topology,
    pub(super) refreshed_at: Option<Uptime>,
    /// When the slots last changed. More changes are likely to follow.
    pub(super) changed_at: Option<Uptime>,
    /// When it became a replica because its last slot left. It still has its own records.
    pub(super) drained_at: Option<Uptime>,
    pub(super) sources: SlotSources,
    pub(super) saved_sources: SlotSources,
    /// The owned slots whose records are all here.
    pub(super) synced_slots: SlotSet,
    pub(super) importer: Importer,
    pub(super) exporter: Exporter,
    pub(super) outbox: Outbox,
}
