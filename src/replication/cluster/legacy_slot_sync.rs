//! Translates slot sync for nodes that run release 0.2.0, during a rolling upgrade.
//!
//! Such a node sends all pages of a slot request without waiting, and acknowledges nothing, so a
//! page that is lost to or from it stays undetected. It ignores current messages. So until a node
//! has sent one, it gets each request in both forms.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::slot_set::SlotSet;
use super::slot_sync::{self, Cursor, Host, Page, Request, Selection, SlotSync, Topology};
use crate::ledger::RecordKey;
use crate::replication::protocol::TIMING;
use crate::request::cluster::SLOT_COUNT;
use crate::time::clock::Uptime;

/// Set in the ID of a translated request, which a current node ignores.
const TRANSLATED: u64 = 1 << 63;

#[derive(Serialize, Deserialize)]
pub enum Message {
    KeyRequest { key: RecordKey, id: u64, page_index: usize },
    KeyPage { key: RecordKey, id: u64, records: Vec<ByteBuf>, next_page_index: Option<usize> },
    SlotRequest { bitmap: ByteBuf, id: u64 },
    SlotPage { id: u64, records: Vec<ByteBuf>, is_last: bool },
}

#[derive(Default)]
pub struct LegacySlotSync {
    /// The nodes whose last request or page was in the current form.
    pub upgraded_nodes: BTreeSet<String>,
    /// The request for the next page that each node is sent.
    exports: BTreeMap<String, Request>,
    /// The last request of each node of which a page failed to merge.
    failed_requests: BTreeMap<String, u64>,
    next_probe_at: Uptime,
    /// With the ID of each destination node.
    pub outbox: Vec<(String, Message)>,
}

impl LegacySlotSync {
    pub fn translate_request(&mut self, node: &str, request: &Request) {
        if self.upgraded_nodes.contains(node) {
            return;
        }
        let id = request.id | TRANSLATED;
        let message = match &request.selection {
            Selection::Key(key) => {
                Message::KeyRequest { key: key.clone(), id, page_index: request.cursor.page_index }
            }
            Selection::Slots(slots) => {
                self.failed_requests.remove(node);
                let mut bitmap = vec![0; SLOT_COUNT / 8];
                slots.iter().for_each(|slot| bitmap[slot / 8] |= 1 << (slot % 8));
                Message::SlotRequest { bitmap: bitmap.into(), id }
            }
        };
        self.outbox.push((node.into(), message));
    }

    /// Returns whether every node is upgraded. Sends the others an empty ack, which a current node
    /// answers.
    pub fn probe_nodes(
        &mut self,
        topology: &Topology,
        now: Uptime,
        mut send: impl FnMut(&str, slot_sync::Message),
    ) -> bool {
        let is_unknown =
            |node: &&String| **node != topology.my_id && !self.upgraded_nodes.contains(*node);
        let unknown_nodes = Vec::from_iter(topology.nodes.keys().filter(is_unknown));
        if !unknown_nodes.is_empty() && now >= self.next_probe_at {
            self.next_probe_at = now + TIMING.min_slot_sync_retry_interval;
            unknown_nodes.iter().for_each(|node| send(node, slot_sync::Message::Ack(Vec::new())));
        }
        unknown_nodes.is_empty() && topology.nodes.len() > 1
    }

    pub fn handle_cron(&mut self, slot_sync: &mut SlotSync, host: &mut impl Host, now: Uptime) {
        for (node, request) in std::mem::take(&mut self.exports) {
            let Page { records, next, .. } =
                slot_sync.export_without_ack(host, &node, request.clone(), now);
            let message = Message::SlotPage { id: request.id, records, is_last: next.is_none() };
            self.outbox.push((node.clone(), message));
            self.exports.extend(next.map(|cursor| (node, Request { cursor, ..request })));
        }
    }

    pub fn handle_message(
        &mut self,
        slot_sync: &mut SlotSync,
        host: &mut impl Host,
        sender: &str,
        message: Message,
        now: Uptime,
    ) {
        let make_request = |id, selection, cursor| Request {
            id,
            selection,
            required_slots: SlotSet::default(),
            cursor,
        };
        let page = match message {
            Message::KeyRequest { id, .. } | Message::SlotRequest { id, .. }
                if id & TRANSLATED != 0 =>
            {
                return;
            }
            Message::KeyRequest { key, id, page_index } => {
                let cursor = Cursor { page_index, ..slot_sync.get_first_cursor() };
                let request = make_request(id, Selection::Key(key.clone()), cursor);
                let Page { records, next, .. } =
                    slot_sync.export_without_ack(host, sender, request, now);
                let next_page_index = next.map(|cursor| cursor.page_index);
                return self
                    .outbox
                    .push((sender.into(), Message::KeyPage { key, id, records, next_page_index }));
            }
            Message::SlotRequest { bitmap, id } => {
                // A rollback of the upgrade restarts the node, which then requests its slots.
                self.upgraded_nodes.remove(sender);
                let has_slot = |slot: &usize| {
                    bitmap.get(slot / 8).is_some_and(|byte| byte >> (slot % 8) & 1 == 1)
                };
                let selection = Selection::Slots((0..SLOT_COUNT).filter(has_slot).collect());
                self.exports.insert(sender.into(), make_request(id, selection, Cursor::default()));
                return;
            }
            // The sender has handed the records off already, so they are merged even if no request
            // is waiting for them.
            Message::KeyPage { key, id, records, next_page_index } => {
                if !host.import(&records) {
                    return;
                }
                let next =
                    next_page_index.map(|page_index| Cursor { page_index, ..Cursor::default() });
                Page { request_id: id ^ TRANSLATED, key: Some(key), next, ..Page::default() }
            }
            Message::SlotPage { id, records, is_last } => {
                if !host.import(&records) {
                    self.failed_requests.insert(sender.into(), id);
                }
                if self.failed_requests.get(sender) == Some(&id) {
                    return;
                }
                if !is_last {
                    return slot_sync.postpone_retry(sender, now);
                }
                Page { request_id: id ^ TRANSLATED, ..Page::default() }
            }
        };
        slot_sync.handle_message(host, sender, slot_sync::Message::Page(page), now);
    }
}
