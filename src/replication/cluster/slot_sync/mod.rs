//! Slot sync: a node that gains a slot fetches that slot's ledger records from the other nodes. It
//! is a state machine that reaches its server only through [`Host`].
//!
//! The slot's previous owner is a *required* source: nothing is granted on the slot without its
//! answer, and the slot is in doubt if it is removed from the cluster first. Its answer refers to
//! the nodes that it was still waiting for, and to those that have requested the slot since, which
//! become required too, as do the live nodes that had requested it from this one. So the chain of
//! owners is complete even if a node missed a move.
//!
//! Every other primary is an *optional* source, which is waited for only until `slot_sync_timeout`.
//! It matters only if this node has lost its ledger. After a start or a promotion, all are optional.
//!
//! The requester keeps the cursor, and repeats a request until its page arrives. It acknowledges a
//! page once that is durable, and only then does the sender hand the page's records off.

mod ack_queue;
mod exporter;
mod host;
mod importer;
mod key_fetch;
mod key_receiving;
mod messages;
mod outbox;
mod refresh;
mod sending;
#[cfg(test)]
mod simulation;
mod slot_receiving;
mod sources;
mod state;
mod stream;
mod topology;

pub use host::{Host, KeyPredicate, read_page};
pub use key_receiving::RecordStatus;
pub use messages::{Cursor, Message, Page, Request, Selection};
pub use sources::{SlotSources, StoredSlotSources};
pub use state::SlotSync;
pub use topology::Topology;

use super::slot_set::SlotSet;
use crate::replication::protocol::TIMING;
use crate::time::clock::Uptime;

impl SlotSync {
    /// `seed` must be random.
    pub fn new(seed: u64) -> Self {
        let mut slot_sync = Self { outbox: outbox::Outbox::new(seed), ..Self::default() };
        slot_sync.exporter.id = slot_sync.outbox.allocate_id();
        slot_sync
    }

    /// Returns the messages to send, each with the ID of its destination node.
    pub fn take_messages(&mut self) -> Vec<(String, Message)> {
        std::mem::take(&mut self.outbox.messages)
    }

    pub fn get_topology(&self) -> &Topology {
        &self.topology
    }

    pub fn is_drained(&self) -> bool {
        self.drained_at.is_some()
    }

    /// The next step refreshes the topology, and no slot is synced until then.
    pub fn handle_role_change(&mut self) {
        (self.refreshed_at, self.synced_slots) = (None, SlotSet::default());
    }

    /// `SERIALOCK.RESUME`: makes the sources that do not answer optional.
    pub fn resume(&mut self, host: &mut impl Host) {
        let stalled = self.find_stalled_sources();
        self.abandon_sources(&stalled);
        self.importer.optional.add_all(&stalled);
        self.update_synced_slots();
        self.save_sources(host);
    }

    pub fn handle_cron(&mut self, host: &mut impl Host, now: Uptime) {
        let is_resharding = self.changed_at.is_some_and(|at| now < at + TIMING.resharding_window);
        let max_age = if is_resharding {
            TIMING.min_topology_refresh_interval
        } else {
            TIMING.topology_refresh_interval
        };
        self.refresh_if_older(host, max_age, now);
        self.drained_at.take_if(|at| now > *at + TIMING.drained_ledger_ttl);
        self.exporter.handle_cron(now);
        self.importer.handle_cron(now);
        self.importer.fetches.retain(|_, fetch| !fetch.has_expired(now));
        if !self.importer.optional.is_empty() || !self.sources.required.is_empty() {
            self.update_synced_slots();
        }
        self.run_transfers(now);
        self.save_sources(host);
        self.importer.acks.handle_cron(host, &mut self.outbox, now);
    }

    pub fn handle_message(
        &mut self,
        host: &mut impl Host,
        sender: &str,
        message: Message,
        now: Uptime,
    ) {
        match message {
            Message::Request(request) => {
                self.handle_request(host, sender, request, now);
                self.save_sources(host);
            }
            Message::Page(mut page) => {
                // Any other message shows only that one direction works.
                if self.importer.unresponsive_nodes.remove(sender) {
                    self.importer
                        .get_stream(sender)
                        .into_iter()
                        .for_each(|stream| stream.retry_now(now));
                }
                match page.key.take() {
                    Some(key) => self.handle_key_page(host, sender, &key, page, now),
                    None => self.handle_slot_page(host, sender, page, now),
                }
                self.save_sources(host);
            }
            Message::Ack(ids) => {
                ids.iter().for_each(|id| self.handle_ack(host, sender, *id, now));
                self.outbox.send(sender, Message::AckResponse(ids));
            }
            Message::AckResponse(ids) => {
                ids.iter().for_each(|id| self.importer.acks.remove(sender, *id))
            }
            Message::Departure => self.refresh_if_older(host, 0, now),
        }
    }

    /// `node` has sent a page that does not advance the cursor of its transfer.
    pub fn postpone_retry(&mut self, node: &str, now: Uptime) {
        self.importer.unresponsive_nodes.remove(node);
        self.importer.get_stream(node).into_iter().for_each(|stream| stream.postpone_retry(now));
    }

    fn save_sources(&mut self, host: &mut impl Host) {
        if self.sources != self.saved_sources
            && self.topology.is_primary(&self.topology.my_id)
            && host.save_sources(&self.sources, !self.find_stalled_sources().is_empty())
        {
            self.saved_sources = self.sources.clone();
        }
    }
}
