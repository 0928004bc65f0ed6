//! The margins of `SERIALOCK.RESUME`.
//!
//! In a cluster, a margin belongs to the slots that the node serves at that time. A key skips it
//! only at its next call, so the margin moves with the slot. Slots that arrive later have none.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::doubt::validate_times;
use crate::codec::DecodeError;
use crate::ledger::{self, MergeSource, Record, RecordKey, Scope, namespace_id};
use crate::request::Call;
use crate::request::cluster::ClusterNode;
use crate::time::clock::WallTime;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Margin {
    /// The numbers that each serial key skips.
    pub count: u64,
    /// When it was given.
    pub at: WallTime,
}

impl Margin {
    pub fn plus(self, other: Self) -> Self {
        Self { count: self.count.saturating_add(other.count), at: self.at.max(other.at) }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SlotMargins {
    pub latest: Margin,
    /// The sum of all the others.
    pub earlier: Margin,
}
crate::first_version!(SlotMargins);

impl SlotMargins {
    pub fn get_total(self) -> Margin {
        self.latest.plus(self.earlier)
    }
}

impl Record for SlotMargins {
    const NAMESPACE: u8 = namespace_id::SLOT_MARGINS;
    const SCOPE: Scope = Scope::ReplicaSet;

    fn validate(&self) -> Result<(), DecodeError> {
        validate_times([self.latest.at, self.earlier.at].into_iter())
    }

    /// The record stores a sum, not its terms. So if margins were given on nodes that did not know
    /// each other's, the order of merges can change the sum; it always covers each copy's total.
    fn merge(&mut self, mut other: Self, _: MergeSource) {
        if (other.latest.at, other.latest.count) > (self.latest.at, self.latest.count) {
            std::mem::swap(self, &mut other);
        }
        let earlier =
            if other.latest.at < self.latest.at { other.get_total() } else { other.earlier };
        self.earlier.count = self.earlier.count.max(earlier.count);
        self.earlier.at = self.earlier.at.max(earlier.at);
    }
}

pub(super) fn add_to_served_slots(call: &Call, count: u64) {
    let table = ClusterNode::fetch_table(call);
    let Some(myself) = ClusterNode::parse_table(&table).find(|node| node.is_myself) else { return };
    for slot in myself.slot_ranges().flatten().chain(myself.importing_slots()) {
        let key = &RecordKey::for_slot(slot);
        let earlier = call.ledger.get::<SlotMargins>(key).unwrap_or_default().get_total();
        let latest = Margin { count, at: call.now().max(earlier.at + 1) };
        ledger::put_and_replicate(call, key, &SlotMargins { latest, earlier }, Duration::ZERO);
    }
}
