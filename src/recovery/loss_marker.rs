//! The lifecycle of a doubt about one slot or one key, which can move to another cluster node.
//!
//! A node requests a slot's records again after every restart or failover. So it retains an
//! imported marker after the doubt has ended, or the same doubt would be imported again.

use serde::{Deserialize, Serialize};

use super::server_doubt::ServerDoubts;
use super::state::DataEpoch;
use crate::host::Server;
use crate::ledger::{Ledger, MergeSource};

const RETENTION_HOURS: u32 = 40 * 24;

/// The greater of two markers is the later.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LossMarker {
    /// On the node that created it.
    pub(super) created_epoch: DataEpoch,
    /// A `SERIALOCK.RESUME` in this epoch or a later one ends it.
    pub(super) active_from: DataEpoch,
    pub(super) is_imported: bool,
    pub(super) is_cleared: bool,
}

impl LossMarker {
    pub fn new(epoch: DataEpoch) -> Self {
        Self { created_epoch: epoch, active_from: epoch, ..Self::default() }
    }

    pub fn is_active(&self, ledger: &Ledger) -> bool {
        self.is_active_after(ServerDoubts::load(ledger).resumed_epoch)
    }

    pub fn is_active_after(&self, resumed_epoch: DataEpoch) -> bool {
        !self.is_cleared && self.active_from > resumed_epoch
    }

    pub fn is_retained(&self, ledger: &Ledger, idle_hours: u32) -> bool {
        self.is_active(ledger)
            || ((self.is_imported || self.is_cleared) && idle_hours < RETENTION_HOURS)
    }

    /// The node that created a marker keeps sending it, so a node that has ended it sends it as cleared.
    pub fn export_to_shard(self, ledger: &Ledger) -> Option<Self> {
        let cleared = self.is_imported.then_some(Self { is_cleared: true, ..self });
        if self.is_active(ledger) { Some(self) } else { cleared }
    }

    /// A new marker from another shard is active until the next `SERIALOCK.RESUME` on this node.
    pub fn localize(self, local: &Self, ledger: &Ledger, source: MergeSource) -> Option<Self> {
        if source != MergeSource::Shard {
            return Some(self);
        }
        let active_from = ServerDoubts::load(ledger).resumed_epoch.next().max(local.active_from);
        ((self.created_epoch, self.is_cleared) > (local.created_epoch, local.is_cleared))
            .then_some(Self { active_from, is_imported: true, ..self })
    }

    pub fn after_merge(&self, server: &Server, source: MergeSource) {
        if source == MergeSource::Shard {
            server.recovery.observe_epoch(self.created_epoch);
            if !self.is_cleared {
                server.recovery.increment_generation();
            }
        }
    }
}
