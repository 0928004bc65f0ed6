//! Reads records in pages, for a snapshot or another server. Export never changes the ledger.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use super::memtable::EncodedRow;
use super::namespace::{Namespace, Scope};
use super::record_key::RecordKey;
use super::store::{Ledger, LedgerState};
use super::transfer_item::TransferItem;
use crate::codec;
use crate::host::Server;
use crate::host::value::Emit;
use crate::request::cluster::get_key_slot;

const PAGE_SIZE: usize = 1000;

/// Selects records by the receiver that needs them.
#[derive(Clone, Copy)]
pub enum ExportFilter<'a> {
    /// For an RDB file.
    Snapshot,
    /// For a ledger upload to the primary.
    Member,
    /// For a node that gains the slots for which the function is true.
    Slots(&'a dyn Fn(usize) -> bool),
}

impl ExportFilter<'_> {
    fn matches_namespace(self, namespace: &Namespace) -> bool {
        match self {
            Self::Snapshot => namespace.scope.is_in_snapshots(),
            Self::Member => namespace.scope == Scope::ReplicaSet,
            Self::Slots(_) => namespace.follows_slot,
        }
    }

    fn matches_key(self, key: &RecordKey) -> bool {
        let Self::Slots(contains) = self else { return true };
        key.slot().is_none_or(contains)
    }
}

/// The position of a scan. It stays valid when the ledger changes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScanCursor {
    namespace_index: usize,
    last_key: Option<RecordKey>,
}

#[derive(Default)]
pub struct ExportPage {
    pub(super) rows: Vec<(&'static Namespace, EncodedRow)>,
    pub is_last: bool,
}

impl Ledger {
    fn find_namespaces(&self, filter: ExportFilter) -> impl Iterator<Item = &'static Namespace> {
        let namespaces = self.0.borrow().namespaces.iter().copied();
        namespaces.filter(move |namespace| filter.matches_namespace(namespace))
    }

    /// Scans up to `limit` records from `cursor`, and returns those that match `filter`.
    pub fn export(
        &self,
        filter: ExportFilter,
        cursor: &mut ScanCursor,
        limit: usize,
    ) -> ExportPage {
        let (state, mut rows, mut remaining) = (self.0.borrow(), Vec::new(), limit);
        for namespace in self.find_namespaces(filter).skip(cursor.namespace_index) {
            for row in state
                .get_memtable(namespace.id)
                .scan_after(cursor.last_key.as_ref())
                .take(remaining)
            {
                if filter.matches_key(&row.key) {
                    rows.push((namespace, EncodedRow::new(row.as_row())));
                }
                cursor.last_key = Some(row.key);
                remaining -= 1;
            }
            if remaining == 0 {
                break;
            }
            *cursor = ScanCursor { namespace_index: cursor.namespace_index + 1, last_key: None };
        }
        ExportPage { rows, is_last: remaining > 0 }
    }

    /// Returns the records that a node needs to serve one key: those of the key, its slot and the
    /// server. Suffixed records are paged in descending order, so page 0 has the latest.
    pub fn export_key(&self, db: i32, key: &[u8], page_index: usize) -> ExportPage {
        let [first, last] =
            [&[][..], &[u8::MAX; 64]].map(|end| RecordKey::with_suffix(db, key, end));
        let keys =
            [RecordKey::SERVER, RecordKey::for_slot(get_key_slot(key)), RecordKey::new(db, key)];
        let (state, mut page) = (self.0.borrow(), ExportPage { rows: Vec::new(), is_last: true });
        for namespace in self.find_namespaces(ExportFilter::Slots(&|_| true)) {
            let memtable = state.get_memtable(namespace.id);
            let suffixed =
                memtable.scan_backwards(last.as_bytes()).take_while(|row| row.key >= first);
            let mut suffixed = suffixed.skip(page_index.saturating_mul(PAGE_SIZE));
            let unsuffixed = keys.iter().filter_map(|key| memtable.copy_row(key.as_bytes()));
            let rows = suffixed.by_ref().take(PAGE_SIZE).map(|row| EncodedRow::new(row.as_row()));
            page.rows.extend(rows.chain(unsuffixed).map(|row| (namespace, row)));
            page.is_last &= suffixed.next().is_none();
        }
        page
    }

    pub fn export_snapshot(&self, emit: Emit) {
        let mut cursor = ScanCursor::default();
        loop {
            let page = self.export(ExportFilter::Snapshot, &mut cursor, PAGE_SIZE);
            page.encode().iter().for_each(|payload| emit(payload));
            if page.is_last {
                return;
            }
        }
    }

    /// Returns an in-memory ledger with the records to export once every slot has left.
    pub fn copy_for_shards(&self, server: &Server) -> Self {
        let mut copy =
            LedgerState { namespaces: self.0.borrow().namespaces, ..LedgerState::default() };
        let page =
            self.export(ExportFilter::Slots(&|_| true), &mut ScanCursor::default(), usize::MAX);
        for (namespace, row) in page.convert_for_shard(server, |_| true).rows {
            copy.contents.memtables.get_mut(namespace.id).put(row.row());
        }
        Self(RefCell::new(copy))
    }

    /// Whether a ledger upload would contain any record.
    pub fn has_replica_set_records(&self) -> bool {
        !self.export(ExportFilter::Member, &mut ScanCursor::default(), 1).rows.is_empty()
    }
}

impl ExportPage {
    /// Returns payloads for `import`.
    pub fn encode(&self) -> Vec<Vec<u8>> {
        let items = self.rows.iter().map(|(namespace, encoded)| {
            let row = encoded.row();
            TransferItem { namespace: namespace.id, key: row.key, payload: row.payload.into() }
        });
        let mut payloads = Vec::new();
        codec::encode_chunks(items, |payload| payloads.push(payload.to_vec()));
        payloads
    }

    pub fn count_rows(&self) -> usize {
        self.rows.len()
    }

    /// Applies `Record::export_to_shard` to each record.
    pub fn convert_for_shard(
        &self,
        server: &Server,
        has_left: impl Fn(&RecordKey) -> bool,
    ) -> Self {
        let rows = self.rows.iter().filter_map(|&(namespace, ref encoded)| {
            let (mut row, key) = (encoded.row(), encoded.row().to_record_key());
            let payload = (namespace.export_to_shard)(server, &key, row.payload, has_left(&key))?;
            row.payload = &payload;
            Some((namespace, EncodedRow::new(row)))
        });
        Self { rows: rows.collect(), is_last: self.is_last }
    }

    /// Keeps only the records that [`Self::finish_handoff`] can change.
    pub fn retain_handoffs(&mut self, has_left: impl Fn(&RecordKey) -> bool) {
        self.rows.retain(|(namespace, encoded)| {
            namespace.has_handoff && has_left(&encoded.row().to_record_key())
        });
        self.rows.shrink_to_fit();
    }

    /// Calls `Record::after_handoff` for each record whose slot has left, unless the record has
    /// changed since the export.
    pub fn finish_handoff(&self, server: &Server, has_left: impl Fn(&RecordKey) -> bool) {
        for (namespace, encoded) in &self.rows {
            let (key, payload) = (encoded.row().to_record_key(), encoded.row().payload);
            let is_current =
                server.ledger.0.borrow().get_payload(namespace.id, &key) == Some(payload);
            if is_current && has_left(&key) {
                (namespace.after_handoff)(server, &key, payload);
            }
        }
    }
}
