//! The cluster, as one node saw it at one time.

use std::collections::{BTreeMap, BTreeSet};

use super::super::slot_set::{SlotSet, SlotsByNode};

#[derive(Clone, Default)]
pub struct Topology {
    pub my_id: String,
    /// Every node, including this one, with its primary if it is a replica.
    pub nodes: BTreeMap<String, Option<String>>,
    pub failed_nodes: BTreeSet<String>,
    pub owners: SlotsByNode,
    pub migrating_slots: SlotSet,
    pub importing_slots: SlotSet,
}

impl Topology {
    pub fn get_primary(&self, node: &str) -> Option<&str> {
        self.nodes.get(node)?.as_deref()
    }

    pub fn is_primary(&self, node: &str) -> bool {
        self.nodes.get(node) == Some(&None)
    }

    pub fn is_live(&self, node: &str) -> bool {
        self.nodes.contains_key(node) && !self.failed_nodes.contains(node)
    }

    pub fn get_other_primaries(&self) -> impl Iterator<Item = &str> {
        let nodes = self.nodes.keys().map(String::as_str);
        nodes.filter(|node| *node != self.my_id && self.is_primary(node))
    }

    pub fn get_owned_slots(&self) -> &SlotSet {
        self.owners.get(&self.my_id)
    }

    /// The slots on which no other node can grant.
    pub fn get_served_slots(&self) -> SlotSet {
        self.get_owned_slots() - &self.migrating_slots
    }

    /// The slots on which this node can grant.
    pub fn get_active_slots(&self) -> SlotSet {
        self.get_owned_slots() | &self.importing_slots
    }
}
