//! Connects slot sync to the server and its ledger.

use serde_bytes::ByteBuf;

use super::driver_state::HostState;
use super::slot_set::SlotSet;
use super::slot_sync::{
    self, Cursor, Host, KeyPredicate, Selection, SlotSources, StoredSlotSources, Topology,
};
use crate::host::{Server, log};
use crate::ledger::{self, ExportPage, MergeSource, RecordKey};
use crate::recovery::{Cause, slot_doubt};
use crate::replication::acks::{self, AckStatus};
use crate::request::cluster::ClusterNode;
use crate::time::clock::WallTime;

pub struct ServerHost<'a> {
    pub server: &'a Server,
    pub state: &'a mut HostState,
}

impl Host for ServerHost<'_> {
    fn fetch_topology(&self) -> Option<Topology> {
        let (table, mut topology) = (ClusterNode::fetch_table(self.server), Topology::default());
        for node in ClusterNode::parse_table(&table) {
            if node.is_primary || node.primary.is_some() {
                topology.nodes.insert(node.id.into(), node.primary.map(String::from));
            }
            topology.failed_nodes.extend(node.has_failed.then(|| node.id.into()));
            topology.owners.add(node.id, &node.slot_ranges().flatten().collect());
            if node.is_myself {
                topology.my_id = node.id.into();
                topology.migrating_slots = node.migrating_slots().collect();
                topology.importing_slots = node.importing_slots().collect();
            }
        }
        topology.nodes.contains_key(&topology.my_id).then_some(topology)
    }

    fn has_key(&self, key: &RecordKey) -> bool {
        key.exists(self.server)
    }

    fn export(
        &self,
        selection: &Selection,
        cursor: &mut Cursor,
        scan_limit: usize,
        has_left: KeyPredicate,
    ) -> (ExportPage, Vec<ByteBuf>) {
        let drained_ledger = self.state.drained_ledger.as_deref();
        let ledger = drained_ledger.unwrap_or(&self.server.ledger);
        let page = slot_sync::read_page(ledger, selection, cursor, scan_limit);
        let payloads = match drained_ledger {
            Some(_) => page.encode(),
            None => page.convert_for_shard(self.server, has_left).encode(),
        };
        (page, payloads.into_iter().map(ByteBuf::from).collect())
    }

    fn finish_handoff(&mut self, page: &ExportPage, has_left: KeyPredicate) {
        page.finish_handoff(self.server, has_left);
    }

    fn import(&mut self, payloads: &[ByteBuf]) -> bool {
        let import = |payload: &ByteBuf| {
            ledger::import_from_peer(self.server, payload, MergeSource::Shard).is_ok()
        };
        !self.server.is_replica() && payloads.iter().all(import)
    }

    fn start_barrier(&mut self) {
        // On an error the barrier stays pending, and the sender keeps its records.
        _ = self.server.ledger.request_flush();
        let write_sequence = self.server.ledger.get_write_sequence();
        self.state.barrier = Some((write_sequence, acks::allocate_sequence(self.server)));
    }

    fn poll_barrier(&self) -> AckStatus {
        match self.state.barrier {
            Some((write, replication)) if self.server.ledger.is_committed(write) => {
                acks::poll(self.server, replication)
            }
            _ => AckStatus::Pending,
        }
    }

    fn load_sources(&self) -> SlotSources {
        self.server.ledger.get::<StoredSlotSources>(&RecordKey::SERVER).unwrap_or_default().sources
    }

    fn save_sources(&mut self, sources: &SlotSources, is_urgent: bool) -> bool {
        let (server, key) = (self.server, &RecordKey::SERVER);
        let previous = server.ledger.get::<StoredSlotSources>(key);
        let is_due = previous.is_some()
            || (self.state.is_cluster_upgraded && (is_urgent || !server.ledger.is_unused()));
        if is_due {
            let changed_at = WallTime::now(server).max(previous.unwrap_or_default().changed_at + 1);
            let record = StoredSlotSources { changed_at, sources: sources.clone() };
            ledger::put_and_replicate_later(server, key, &record);
        }
        is_due
    }

    fn record_departures(&mut self, slots: &SlotSet) {
        if !slots.is_empty() {
            slot_doubt::record_departures(self.server, slots.iter());
        }
    }

    fn raise_doubt(&mut self, node: &str, slots: &SlotSet) {
        log::warning(&format!(
            "{} slots are in doubt, because their previous owner {} was removed from the cluster before it had sent their records. SERIALOCK.DOCTOR says what to do",
            slots.count(),
            node.escape_debug()
        ));
        let cause = if self.state.is_cluster_upgraded { Cause::LostSource } else { Cause::Stale };
        slot_doubt::raise(self.server, slots.iter(), cause);
    }
}
