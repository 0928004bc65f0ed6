//! Which nodes have records that this shard lacks. It is stored and replicated, so that a restart or
//! a failover during a transfer neither forgets a source nor suspects a node that never was one.

use serde::{Deserialize, Serialize};

use super::super::slot_set::{SlotSet, SlotsByNode};
use super::topology::Topology;
use crate::ledger::{MergeSource, Record, Scope, namespace_id};
use crate::time::clock::WallTime;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SlotSources {
    /// The last known owner of each slot that this node does not own.
    pub owners: SlotsByNode,
    /// For slots that this node has gained, the nodes that have not sent all their records yet.
    pub required: SlotsByNode,
    /// The nodes that have requested or owned a slot since this node last served it, or began to
    /// import it. No other node can have granted on it without asking one of them.
    pub claimants: SlotsByNode,
    /// The claimants from before this node gained a slot, or began to import it. It passes them on
    /// if the slot leaves before it is complete.
    pub earlier_claimants: SlotsByNode,
}

impl SlotSources {
    pub fn update(&mut self, previous: &Topology, current: &Topology) {
        if current.nodes.len() == 1 && current.owners.is_empty() {
            // `CLUSTER RESET`: the nodes of its next cluster are unrelated.
            return *self = Self::default();
        }
        let (served, owned) = (current.get_served_slots(), current.get_owned_slots());
        let previous_owners = self.owners.take_slots(owned);
        let gained = previous_owners.get_union();
        self.required.add_all(&previous_owners);
        self.retire_claimants(&gained, current);
        self.required.add_all(&self.find_live_claimants(&gained, current));
        // These slots were migrating, and have either left and returned, or never left.
        self.required.add_all(&self.claimants.take_slots(&served));
        if previous.is_primary(&previous.my_id) {
            self.retire_claimants(&(&current.importing_slots - &previous.importing_slots), current);
            // A node that has just joined can gain a slot before it has seen the slot's owner.
            let unknown = &(owned - previous.get_owned_slots()) - &gained;
            let primaries = current.get_other_primaries().filter(|node| current.is_live(node));
            primaries.for_each(|node| self.required.add(node, &unknown));
        }

        let mut replaced_owners = self.owners.take_slots(&current.owners.get_union());
        current.owners.iter().for_each(|(node, slots)| replaced_owners.remove(node, slots));
        self.owners.add_all(&current.owners);
        let mut claimants = self.claimants.take_slots(&replaced_owners.get_union());
        claimants.retain_nodes(|node| current.nodes.contains_key(node));
        self.claimants.add_all(&claimants);
        // This node may have owned the slots between two refreshes, and will then be asked.
        self.claimants.add_all(&replaced_owners);

        for (node, _) in current.owners.iter() {
            // A promoted replica has every record that its primary acknowledged to a client.
            if let Some(replaced) = previous.get_primary(node) {
                for sources in
                    [&mut self.required, &mut self.claimants, &mut self.earlier_claimants]
                {
                    let slots = sources.take_node(replaced);
                    sources.add(node, &slots);
                }
            }
        }
        self.owners.take_node(&current.my_id);
        self.required.take_node(&current.my_id);
    }

    /// Returns the other nodes that may have records of `slots`.
    pub fn find_referrals(&self, slots: &SlotSet) -> SlotsByNode {
        let mut referrals = self.required.select(slots);
        referrals.add_all(&self.claimants.select(slots));
        referrals.add_all(&self.earlier_claimants.select(slots));
        referrals
    }

    /// Returns the earlier claimants that are required too, because a previous owner that held a
    /// slot only briefly may not know them. A failed node is not waited for on that account.
    pub fn find_live_claimants(&self, slots: &SlotSet, topology: &Topology) -> SlotsByNode {
        let mut claimants = self.earlier_claimants.select(slots);
        claimants.retain_nodes(|node| *node != topology.my_id && topology.is_live(node));
        claimants
    }

    fn retire_claimants(&mut self, slots: &SlotSet, topology: &Topology) {
        let mut retired = self.earlier_claimants.take_slots(slots);
        retired.add_all(&self.claimants.take_slots(slots));
        retired.retain_nodes(|node| topology.nodes.contains_key(node));
        self.earlier_claimants.add_all(&retired);
    }
}

/// Copies merge by the derived order, so `changed_at` comes first.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoredSlotSources {
    pub changed_at: WallTime,
    pub sources: SlotSources,
}
crate::first_version!(StoredSlotSources);

impl Record for StoredSlotSources {
    const NAMESPACE: u8 = namespace_id::SLOT_SOURCES;
    const SCOPE: Scope = Scope::Dataset;

    fn merge(&mut self, other: Self, _: MergeSource) {
        *self = other.max(std::mem::take(self));
    }
}
