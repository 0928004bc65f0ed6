//! Until its slot is synced, a call fetches the records of its own key, which takes one round trip.

use super::host::Host;
use super::key_fetch::KeyFetch;
use super::messages::Page;
use super::sources::SlotSources;
use super::state::SlotSync;
use crate::ledger::RecordKey;
use crate::replication::cluster::slot_set::SlotSet;
use crate::replication::protocol::TIMING;
use crate::time::clock::Uptime;

/// Whether this node has the other nodes' records of a key. Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordStatus {
    Present,
    AwaitingOptional,
    AwaitingRequired,
    /// A required source has not answered within `required_source_timeout`, so calls fail at once.
    Unavailable,
}

impl SlotSync {
    /// The fast path of [`Self::fetch_key`].
    #[inline]
    pub fn is_synced(&self, slot: usize) -> bool {
        self.synced_slots.contains(slot) && !self.topology.migrating_slots.contains(slot)
    }

    /// Requests the records of `key` if they are not here. Call it again until they are.
    pub fn fetch_key(
        &mut self,
        host: &mut impl Host,
        key: &RecordKey,
        now: Uptime,
    ) -> RecordStatus {
        let Some(slot) = key.slot().filter(|slot| !self.is_synced(*slot)) else {
            return RecordStatus::Present;
        };
        // The server redirects such a call, so the cached topology is probably out of date.
        let is_unexpected = !self.topology.get_active_slots().contains(slot)
            || (self.topology.migrating_slots.contains(slot) && !host.has_key(key));
        self.refresh_if_older(
            host,
            if is_unexpected { 0 } else { TIMING.min_topology_refresh_interval },
            now,
        );
        if self.synced_slots.contains(slot) || !self.topology.get_active_slots().contains(slot) {
            return RecordStatus::Present;
        }
        let started = self.importer.fetches.remove(key);
        let is_new = started.is_none();
        let mut fetch = started.unwrap_or_else(|| KeyFetch::new(now));
        // A slot that is importing still has its owner. The slot's transfer can add sources later.
        let SlotSources { required, owners, .. } = &self.sources;
        let importing = &self.topology.importing_slots & &SlotSet::from_iter([slot]);
        let claimants = self.sources.find_live_claimants(&importing, &self.topology);
        for node in [required, owners, &claimants].into_iter().flat_map(|it| it.find_nodes(slot)) {
            fetch.add_source(node, key, true, &mut self.outbox, now);
        }
        for node in self.topology.get_other_primaries().filter(|_| is_new) {
            fetch.add_source(node, key, false, &mut self.outbox, now);
        }
        let mut status = RecordStatus::Present;
        for (node, stream) in &mut fetch.streams {
            stream.send_if_due(node, &mut self.outbox, now);
            let transfer = self.importer.get_stream(node);
            let progress_at =
                transfer.map_or(stream.progress_at, |it| it.progress_at.min(stream.progress_at));
            if now > stream.progress_at + TIMING.slot_sync_timeout {
                self.importer.unresponsive_nodes.insert(node.clone());
            }
            status = status.max(match stream.is_required() {
                true if now > progress_at + TIMING.required_source_timeout
                    && !self.is_responsive(node) =>
                {
                    RecordStatus::Unavailable
                }
                true => RecordStatus::AwaitingRequired,
                false if self.is_responsive(node) => RecordStatus::AwaitingOptional,
                false => RecordStatus::Present,
            });
        }
        if status == RecordStatus::Present {
            fetch.streams.clear();
        }
        self.importer.fetches.insert(key.clone(), fetch);
        status
    }

    pub(super) fn handle_key_page(
        &mut self,
        host: &mut impl Host,
        sender: &str,
        key: &RecordKey,
        page: Page,
        now: Uptime,
    ) {
        let stream = self.importer.fetches.get(key).and_then(|fetch| fetch.streams.get(sender));
        let Some(stream) = stream.filter(|stream| stream.request.id == page.request_id) else {
            return;
        };
        let required_slots = stream.request.required_slots.clone();
        if page.served_slots.overlaps(&required_slots) || !host.import(&page.records) {
            return;
        }
        let Some(fetch) = self.importer.fetches.get_mut(key) else { return };
        fetch.progress_at = now;
        for (node, slots) in page.referrals.select(&required_slots).iter() {
            if node != self.topology.my_id && !self.importer.completed.get(node).overlaps(slots) {
                fetch.add_source(node, key, true, &mut self.outbox, now);
            }
        }
        // A migrated key carries all its pages.
        match (page.next.filter(|_| !host.has_key(key)), fetch.streams.get_mut(sender)) {
            (Some(cursor), Some(stream)) => {
                stream.advance(self.outbox.allocate_id(), cursor, now);
                stream.send_if_due(sender, &mut self.outbox, now);
            }
            _ => _ = fetch.streams.remove(sender),
        }
    }
}
