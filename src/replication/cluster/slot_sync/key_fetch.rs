//! The transfers of one key's records.

use std::collections::{BTreeMap, BTreeSet};

use super::messages::Selection;
use super::outbox::Outbox;
use super::stream::Stream;
use crate::ledger::RecordKey;
use crate::replication::protocol::TIMING;
use crate::time::clock::Uptime;

pub struct KeyFetch {
    pub progress_at: Uptime,
    pub streams: BTreeMap<String, Stream>,
    /// The nodes that have been made required, whether they have answered or not.
    required_nodes: BTreeSet<String>,
}

impl KeyFetch {
    pub fn new(now: Uptime) -> Self {
        Self { progress_at: now, streams: BTreeMap::new(), required_nodes: BTreeSet::new() }
    }

    pub fn has_expired(&self, now: Uptime) -> bool {
        now >= self.progress_at + TIMING.key_fetch_ttl
    }

    pub fn add_source(
        &mut self,
        node: &str,
        key: &RecordKey,
        is_required: bool,
        outbox: &mut Outbox,
        now: Uptime,
    ) {
        if self.required_nodes.contains(node) {
            return;
        }
        self.required_nodes.extend(is_required.then(|| node.into()));
        let required_slots = key.slot().into_iter().filter(|_| is_required).collect();
        let mut stream =
            Stream::new(outbox.allocate_id(), Selection::Key(key.clone()), required_slots, now);
        stream.send_if_due(node, outbox, now);
        self.streams.insert(node.into(), stream);
    }
}
