//! Merges exported records into the ledger.

use std::time::Duration;

use smallvec::SmallVec;

use super::export::ExportPage;
use super::memtable::{EncodedRow, Row};
use super::namespace::{MergeSource, Merged, Namespace, Record};
use super::propagation;
use super::record_key::RecordKey;
use super::rows::find_namespace;
use super::store::Ledger;
use super::transfer_item::TransferItem;
use crate::codec::{self, DecodeError, Versioned};
use crate::host::Server;
use crate::request::Quoted;

/// Merges a payload from this server's RDB or AOF, or from its primary.
pub fn import(server: &Server, payload: &[u8]) -> Result<(), DecodeError> {
    server.ledger.merge_items(Some(server), payload, MergeSource::Upstream, |_, _| ())
}

/// Merges a payload and replicates the changes, so writes must not be paused. Returns whether any
/// record changed.
pub fn import_from_peer(
    server: &Server,
    payload: &[u8],
    source: MergeSource,
) -> Result<bool, DecodeError> {
    assert_ne!(source, MergeSource::Upstream, "upstream records are already replicated");
    let (mut changes, mut has_changed) = (ExportPage::default(), false);
    let on_change = |namespace, row: Option<Row>| {
        changes.rows.extend(row.map(|row| (namespace, EncodedRow::new(row))));
        has_changed = true;
    };
    let result = server.ledger.merge_items(Some(server), payload, source, on_change);
    changes.encode().iter().for_each(|payload| propagation::replicate_payload(server, payload));
    result.map(|()| has_changed)
}

/// Merges a record that this server has produced, with the effects of an import.
pub fn merge_local<R: Record>(server: &Server, key: &RecordKey, incoming: R) {
    let (previous, source) =
        (server.ledger.get::<R>(key).unwrap_or_default(), MergeSource::Upstream);
    let mut current = previous.clone();
    current.merge(incoming.clone(), source);
    server.ledger.put(key, &current, Duration::ZERO);
    let merged = Merged { previous: &previous, incoming: &incoming, current: &current, source };
    R::after_merge(merged, server, key);
}

impl Ledger {
    /// Returns `Record::describe_overlap` for each valid record of `payload` that is also here.
    pub fn find_overlaps(&self, payload: &[u8]) -> Vec<String> {
        let (state, mut overlaps) = (self.0.borrow(), Vec::new());
        let describe = |item: TransferItem| {
            let namespace = find_namespace(state.namespaces, item.namespace)?;
            let record_key = RecordKey::from_bytes(item.key).ok()?;
            let (local, (db, key)) =
                (state.get_payload(namespace.id, &record_key)?, record_key.key()?);
            (namespace.validate)(&item.payload).ok()?;
            let overlap = (namespace.describe_overlap)(local, &item.payload)?;
            Some(format!("{overlap} of the key {} in database {db}", Quoted(key)))
        };
        // The merge reports a payload that does not decode.
        _ = codec::decode(payload, |item| {
            overlaps.extend(describe(item));
            Ok(())
        });
        overlaps
    }

    /// Runs only `Record::merge` on each record. Returns whether any record changed.
    #[cfg(test)]
    pub fn merge(&self, payload: &[u8], source: MergeSource) -> Result<bool, DecodeError> {
        let mut has_changed = false;
        self.merge_items(None, payload, source, |_, _| has_changed = true).map(|()| has_changed)
    }

    fn merge_items(
        &self,
        server: Option<&Server>,
        payload: &[u8],
        source: MergeSource,
        mut on_change: impl FnMut(&'static Namespace, Option<Row>),
    ) -> Result<(), DecodeError> {
        codec::decode(payload, |item| {
            self.merge_item(server, &item, source, &mut on_change).map(drop)
        })
    }

    /// Calls `on_change` if the row changes, with `None` if it is deleted. Returns whether the stored
    /// record equals `item` afterwards.
    pub(super) fn merge_item(
        &self,
        server: Option<&Server>,
        item: &TransferItem,
        source: MergeSource,
        mut on_change: impl FnMut(&'static Namespace, Option<Row>),
    ) -> Result<bool, DecodeError> {
        let namespace = self.get_imported_namespace(item.namespace)?;
        let key = &RecordKey::from_bytes(item.key)?;
        let local = self.0.borrow().get_payload(namespace.id, key).map(SmallVec::<u8, 64>::from);
        let mut is_equal = local.as_deref() == Some(&item.payload);
        if !is_equal {
            (namespace.validate)(&item.payload)?;
        }
        let store = &mut |merged: Option<Vec<u8>>| {
            let merged = merged.as_deref();
            is_equal = merged == Some(&item.payload);
            if merged != local.as_deref() {
                self.0.borrow_mut().store(namespace, key, merged, Duration::ZERO);
                let to_row = |payload| Row { key: item.key, touched_hour: 0, payload };
                on_change(namespace, merged.map(to_row));
            }
        };
        (namespace.merge)(server, key, local.as_deref(), &item.payload, source, store);
        Ok(is_equal)
    }

    pub(super) fn get_imported_namespace(&self, id: u8) -> Result<&'static Namespace, DecodeError> {
        let namespace = find_namespace(self.0.borrow().namespaces, id)
            .ok_or(DecodeError::UnsupportedVersion(TransferItem::VERSION + 1))?;
        DecodeError::ensure_valid(namespace.scope.is_in_snapshots()).map(|()| namespace)
    }
}
