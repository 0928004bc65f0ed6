//! The state of the receiving side.

use std::collections::{BTreeMap, BTreeSet};

use super::super::slot_set::{SlotSet, SlotsByNode};
use super::ack_queue::AckQueue;
use super::key_fetch::KeyFetch;
use super::messages::Selection;
use super::stream::Stream;
use crate::ledger::RecordKey;
use crate::replication::protocol::TIMING;
use crate::time::clock::Uptime;

pub struct Transfer {
    pub stream: Stream,
    /// A page can have records of any of these, even after [`Self::exclude`].
    pub initial_slots: SlotSet,
    pub merged_page_count: u8,
}

impl Transfer {
    /// Makes the transfer count for none of `slots`. Its cursor stays valid.
    pub fn exclude(&mut self, slots: &SlotSet) {
        if let Selection::Slots(selected) = &mut self.stream.request.selection {
            *selected -= slots;
        }
        self.stream.request.required_slots -= slots;
    }
}

#[derive(Default)]
pub struct Importer {
    /// The owned slots whose records each optional source has yet to send.
    pub optional: SlotsByNode,
    /// The required sources that are done with each owned slot. A referral to one is ignored.
    pub completed: SlotsByNode,
    /// Nodes that exceeded `slot_sync_timeout`, and have sent no page since.
    pub unresponsive_nodes: BTreeSet<String>,
    pub fetches: BTreeMap<RecordKey, KeyFetch>,
    pub acks: AckQueue,
    pub transfers: BTreeMap<String, Transfer>,
}

impl Importer {
    /// `node` requests `selection`, so it may grant on it, even on this node's `served_slots`.
    pub fn handle_claim(&mut self, node: &str, selection: &Selection, served_slots: &SlotSet) {
        match selection {
            Selection::Key(key) => _ = self.fetches.remove(key),
            Selection::Slots(slots) => self.discard_fetches(slots),
        }
        self.optional.add(node, served_slots);
        self.transfers
            .get_mut(node)
            .into_iter()
            .for_each(|transfer| transfer.exclude(served_slots));
    }

    pub fn discard_fetches(&mut self, slots: &SlotSet) {
        if !slots.is_empty() {
            self.fetches.retain(|key, _| key.slot().is_some_and(|slot| !slots.contains(slot)));
        }
    }

    /// Discards all progress on `slots`.
    pub fn reset_slots(&mut self, slots: &SlotSet) {
        self.optional.take_slots(slots);
        self.completed.take_slots(slots);
        self.transfers.values_mut().for_each(|transfer| transfer.exclude(slots));
    }

    pub fn get_stream(&mut self, node: &str) -> Option<&mut Stream> {
        self.transfers.get_mut(node).map(|transfer| &mut transfer.stream)
    }

    pub fn handle_cron(&mut self, now: Uptime) {
        for (node, transfer) in &mut self.transfers {
            transfer.merged_page_count = 0;
            if now > transfer.stream.progress_at + TIMING.slot_sync_timeout {
                self.unresponsive_nodes.insert(node.clone());
            }
        }
    }
}
