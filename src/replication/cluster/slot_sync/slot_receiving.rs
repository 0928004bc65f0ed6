//! Runs one transfer of slots from each source.

use super::super::slot_set::SlotsByNode;
use super::host::Host;
use super::importer::{Importer, Transfer};
use super::messages::{Page, Selection};
use super::state::SlotSync;
use super::stream::Stream;
use crate::time::clock::Uptime;

/// For each node. The next request then waits for the next cron event.
const MAX_MERGED_PAGES_PER_CRON: u8 = 3;

impl SlotSync {
    /// Starts a transfer from each source that has none, and sends the requests that are due. Slots
    /// that are gained meanwhile wait for the next transfer, or a long resharding would keep
    /// restarting it.
    pub(super) fn run_transfers(&mut self, now: Uptime) {
        let required = self.find_required_sources();
        let Importer { optional, transfers, .. } = &mut self.importer;
        let mut pending = required.clone();
        pending.add_all(optional);
        transfers.retain(|node, transfer| {
            transfer.stream.request.selection.get_slots().overlaps(pending.get(node))
        });
        for (node, slots) in pending.iter() {
            let transfer = transfers.entry(node.into()).or_insert_with(|| {
                let (id, selection) = (self.outbox.allocate_id(), Selection::Slots(slots.clone()));
                let stream = Stream::new(id, selection, required.get(node).clone(), now);
                Transfer { stream, initial_slots: slots.clone(), merged_page_count: 0 }
            });
            if transfer.merged_page_count < MAX_MERGED_PAGES_PER_CRON {
                transfer.stream.send_if_due(node, &mut self.outbox, now);
            }
        }
    }

    pub(super) fn update_synced_slots(&mut self) {
        let complete = self.topology.get_owned_slots() - &self.sources.required.get_union();
        self.sources.earlier_claimants.take_slots(&complete);
        let mut ready = self.topology.get_owned_slots().clone();
        for (node, slots) in self.importer.optional.iter() {
            if self.is_responsive(node) {
                ready -= slots;
            }
        }
        ready |= &self.synced_slots;
        self.synced_slots = &ready & &complete;
    }

    pub(super) fn is_responsive(&self, node: &str) -> bool {
        !self.importer.unresponsive_nodes.contains(node)
            && !self.topology.failed_nodes.contains(node)
    }

    pub(super) fn handle_slot_page(
        &mut self,
        host: &mut impl Host,
        sender: &str,
        page: Page,
        now: Uptime,
    ) {
        let transfer = self.importer.transfers.get(sender);
        let transfer = transfer.filter(|transfer| transfer.stream.request.id == page.request_id);
        let Some(slots) = transfer.map(|transfer| transfer.initial_slots.clone()) else { return };
        if !host.import(&page.records) {
            return;
        }
        // The next owner of a slot may have fetched this node's records already, and then needs
        // the sender's.
        if let Some(id) = page.handoff_id
            && (&slots - &self.topology.get_served_slots()).is_empty()
        {
            self.importer.acks.push(sender, id, now);
        }
        let Importer { optional, completed, transfers, .. } = &mut self.importer;
        let Some(transfer) = transfers.get_mut(sender) else { return };
        // They stay required, so the next transfer requests them again.
        transfer.exclude(&(&page.served_slots & &transfer.stream.request.required_slots));
        for (node, slots) in
            page.referrals.select(&(&slots & self.topology.get_owned_slots())).iter()
        {
            if node != self.topology.my_id {
                self.sources.required.add(node, &(slots - completed.get(node)));
            }
        }
        if let Some(cursor) = page.next {
            transfer.stream.advance(self.outbox.allocate_id(), cursor, now);
            transfer.merged_page_count += 1;
            if transfer.merged_page_count < MAX_MERGED_PAGES_PER_CRON {
                transfer.stream.send_if_due(sender, &mut self.outbox, now);
            }
        } else {
            let request = &transfer.stream.request;
            optional.remove(sender, &request.selection.get_slots());
            completed.add(sender, &request.required_slots);
            self.sources.required.remove(sender, &request.required_slots);
            transfers.remove(sender);
        }
        self.update_synced_slots();
    }

    /// Returns the owned slots that wait for each required source.
    pub fn find_required_sources(&self) -> SlotsByNode {
        self.sources.required.select(self.topology.get_owned_slots())
    }

    /// Like [`Self::find_required_sources`], for those that have stopped answering.
    pub fn find_stalled_sources(&self) -> SlotsByNode {
        let mut stalled = self.find_required_sources();
        stalled.retain_nodes(|node| !self.is_responsive(node));
        stalled
    }

    /// Stops waiting for `sources`.
    pub(super) fn abandon_sources(&mut self, sources: &SlotsByNode) {
        for (node, slots) in sources.iter() {
            self.sources.required.remove(node, slots);
            self.importer.completed.add(node, slots);
            self.importer.discard_fetches(slots);
        }
    }
}
