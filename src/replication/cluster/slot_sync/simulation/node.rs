//! A simulated node: slot sync over an in-memory ledger, which a crash resets to its last commit.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::super::{Cursor, Host, KeyPredicate, Selection, SlotSources, Topology, read_page};
use crate::ledger::{ExportPage, Ledger, MergeSource, Namespace, Record, RecordKey, Scope};
use crate::replication::ack_tracker::AckStatus;
use crate::replication::cluster::slot_set::SlotSet;

/// The number of grants on a key. With `HAS_HANDOFF`, a node deletes it on a handoff, as for a lock.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct GrantCount<const HAS_HANDOFF: bool>(pub u64);
crate::first_version!(GrantCount<true>);
crate::first_version!(GrantCount<false>);

macro_rules! implement_record {
    ($has_handoff:literal) => {
        impl Record for GrantCount<$has_handoff> {
            const NAMESPACE: u8 = $has_handoff as u8;
            const SCOPE: Scope = Scope::ReplicaSet;
            const HAS_HANDOFF: bool = $has_handoff;

            fn merge(&mut self, other: Self, _: MergeSource) {
                self.0 = self.0.max(other.0);
            }
        }
    };
}
implement_record!(true);
implement_record!(false);

static NAMESPACES: [&Namespace; 2] =
    [&Namespace::of::<GrantCount<false>>(), &Namespace::of::<GrantCount<true>>()];
/// Small, so that every transfer has several pages.
const SCAN_LIMIT: usize = 7;

fn load_ledger(payloads: &[Vec<u8>]) -> Ledger {
    let ledger = Ledger::in_memory(&NAMESPACES);
    payloads.iter().for_each(|payload| _ = ledger.merge(payload, MergeSource::Shard).unwrap());
    ledger
}

pub struct SimulatedHost {
    pub topology: Topology,
    pub ledger: Ledger,
    pub doubted_slots: SlotSet,
    pub handoff_count: usize,
    /// For a negative control: a barrier does not wait for a commit.
    pub skips_barrier: bool,
    committed: Vec<Vec<u8>>,
    sources: SlotSources,
    is_barrier_pending: bool,
}

impl SimulatedHost {
    pub fn new(topology: Topology, skips_barrier: bool) -> Self {
        Self {
            topology,
            ledger: load_ledger(&[]),
            doubted_slots: SlotSet::default(),
            handoff_count: 0,
            skips_barrier,
            committed: Vec::new(),
            sources: SlotSources::default(),
            is_barrier_pending: false,
        }
    }

    pub fn commit(&mut self) {
        (self.committed, self.is_barrier_pending) = (Vec::new(), false);
        self.ledger.export_snapshot(&mut |payload| self.committed.push(payload.to_vec()));
    }

    pub fn commit_if_requested(&mut self) {
        if self.is_barrier_pending {
            self.commit();
        }
    }

    pub fn crash(&mut self) {
        self.ledger = load_ledger(&self.committed);
    }

    /// Returns the lower of the key's two counts.
    pub fn get_count(&self, key: &RecordKey) -> u64 {
        let kept = self.ledger.get::<GrantCount<false>>(key).unwrap_or_default();
        kept.0.min(self.ledger.get::<GrantCount<true>>(key).unwrap_or_default().0)
    }

    pub fn commit_count(&mut self, key: &RecordKey, count: u64) {
        self.ledger.put(key, &GrantCount::<false>(count), Duration::ZERO);
        self.ledger.put(key, &GrantCount::<true>(count), Duration::ZERO);
        self.commit();
    }
}

impl Host for SimulatedHost {
    fn fetch_topology(&self) -> Option<Topology> {
        Some(self.topology.clone())
    }

    /// Every key was deleted, so only the records prevent a repeat.
    fn has_key(&self, _: &RecordKey) -> bool {
        false
    }

    fn export(
        &self,
        selection: &Selection,
        cursor: &mut Cursor,
        _: usize,
        _: KeyPredicate,
    ) -> (ExportPage, Vec<ByteBuf>) {
        let page = read_page(&self.ledger, selection, cursor, SCAN_LIMIT);
        let payloads = page.encode().into_iter().map(ByteBuf::from).collect();
        (page, payloads)
    }

    fn finish_handoff(&mut self, page: &ExportPage, has_left: KeyPredicate) {
        for (key, exported) in load_ledger(&page.encode()).scan::<GrantCount<true>>() {
            if has_left(&key) && self.ledger.get(&key) == Some(exported) {
                self.ledger.remove::<GrantCount<true>>(&key);
                self.handoff_count += 1;
            }
        }
        self.commit();
    }

    fn import(&mut self, payloads: &[ByteBuf]) -> bool {
        payloads.iter().all(|payload| self.ledger.merge(payload, MergeSource::Shard).is_ok())
    }

    fn start_barrier(&mut self) {
        self.is_barrier_pending = !self.skips_barrier;
    }

    fn poll_barrier(&self) -> AckStatus {
        if self.is_barrier_pending { AckStatus::Pending } else { AckStatus::Done }
    }

    fn load_sources(&self) -> SlotSources {
        self.sources.clone()
    }

    fn save_sources(&mut self, sources: &SlotSources, _: bool) -> bool {
        self.sources = sources.clone();
        self.commit();
        true
    }

    fn record_departures(&mut self, _: &SlotSet) {}

    fn raise_doubt(&mut self, _: &str, slots: &SlotSet) {
        self.doubted_slots |= slots;
    }
}
