//! Removes the records of a flushed database without visiting them on the main thread.

use std::ops::{Bound, Range};
use std::thread;
use std::time::Duration;

use super::memtable::MemTable;
use super::namespace::{Namespace, Record, Scope};
use super::record_key::RecordKey;
use super::store::{Ledger, LedgerState};

/// More records than this are split off, and freed on another thread.
const MAX_INLINE_REMOVALS: usize = 1000;

impl Ledger {
    /// Removes the records of the keys in `db`, or in all databases if it is `None`.
    pub fn remove_database<R: Record>(&self, db: Option<i32>) {
        self.0.borrow_mut().remove_database(&Namespace::of::<R>(), db);
    }

    /// Deletes the records that a full sync replaces.
    pub fn clear_dataset_records(&self) {
        let state = &mut *self.0.borrow_mut();
        for namespace in state.namespaces {
            if matches!(namespace.scope, Scope::Dataset | Scope::ReplicatedInMemory) {
                state.remove_database(namespace, None);
                // The rest are about a slot or the whole server.
                let rows = state.get_memtable(namespace.id).scan_after(None);
                for key in Vec::from_iter(rows.map(|row| row.key)) {
                    state.store(namespace, &key, None, Duration::ZERO);
                }
            }
        }
    }
}

impl LedgerState {
    fn remove_database(&mut self, namespace: &Namespace, db: Option<i32>) {
        for range in RecordKey::get_database_ranges(db) {
            if remove_range(self.contents.memtables.get_mut(namespace.id), &range)
                && namespace.scope.is_in_file()
            {
                self.submit(Duration::ZERO, |batch| batch.remove_range(namespace.id, range));
            }
        }
    }
}

/// Returns whether `range` had any record.
fn remove_range(memtable: &mut MemTable, range: &Range<RecordKey>) -> bool {
    let rows = memtable.scan(Bound::Included(range.start.as_bytes()));
    let rows = rows.take_while(|row| row.key < range.end);
    let keys = Vec::from_iter(rows.take(MAX_INLINE_REMOVALS + 1).map(|row| row.key));
    if keys.len() <= MAX_INLINE_REMOVALS {
        keys.iter().for_each(|key| _ = memtable.remove(key.as_bytes()));
    } else {
        let removed = memtable.remove_range(range);
        // If no thread can start, the records are freed here.
        _ = thread::Builder::new().name("serialock-free".into()).spawn(move || drop(removed));
    }
    !keys.is_empty()
}
