//! What slot sync needs from its server. The simulation implements it too.

use serde_bytes::ByteBuf;

use super::super::slot_set::SlotSet;
use super::messages::{Cursor, Selection};
use super::sources::SlotSources;
use super::topology::Topology;
use crate::ledger::{ExportFilter, ExportPage, Ledger, RecordKey};
use crate::replication::ack_tracker::AckStatus;

pub type KeyPredicate<'a> = &'a dyn Fn(&RecordKey) -> bool;

pub trait Host {
    fn fetch_topology(&self) -> Option<Topology>;
    fn has_key(&self, key: &RecordKey) -> bool;

    /// Returns the next page of [`read_page`], and its payloads.
    fn export(
        &self,
        selection: &Selection,
        cursor: &mut Cursor,
        scan_limit: usize,
        has_left: KeyPredicate,
    ) -> (ExportPage, Vec<ByteBuf>);
    fn finish_handoff(&mut self, page: &ExportPage, has_left: KeyPredicate);
    /// Returns whether every payload was merged.
    fn import(&mut self, payloads: &[ByteBuf]) -> bool;

    /// Starts to wait until all earlier writes are in the ledger file and on the replicas.
    fn start_barrier(&mut self);
    fn poll_barrier(&self) -> AckStatus;

    fn load_sources(&self) -> SlotSources;
    /// Returns whether it stored them. Unless `is_urgent`, a ledger that is unused stays unused.
    fn save_sources(&mut self, sources: &SlotSources, is_urgent: bool) -> bool;
    /// Copies this server's doubt, if it has any, to `slots`.
    fn record_departures(&mut self, slots: &SlotSet);
    /// `node` has left the cluster with records of `slots`.
    fn raise_doubt(&mut self, node: &str, slots: &SlotSet);
}

/// Reads the page at `cursor`, and advances `cursor`.
pub fn read_page(
    ledger: &Ledger,
    selection: &Selection,
    cursor: &mut Cursor,
    scan_limit: usize,
) -> ExportPage {
    let page_index = cursor.page_index;
    cursor.page_index = page_index.saturating_add(1);
    match selection {
        Selection::Key(key) => {
            let (db, key) = key.key().unwrap_or_default();
            ledger.export_key(db, key, page_index)
        }
        Selection::Slots(slots) => {
            let filter = ExportFilter::Slots(&|slot| slots.contains(slot));
            ledger.export(filter, &mut cursor.scan, scan_limit)
        }
    }
}
