//! What is read from the ledger's file, and what is written to it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::memtable::{EncodedRow, MemTables};
use super::namespace::Namespace;
use super::record_key::RecordKey;

/// What one commit writes.
#[derive(Default)]
pub struct Batch {
    /// By namespace. They are deleted before `rows` are written.
    pub removed_ranges: Vec<(u8, Range<RecordKey>)>,
    /// By namespace and key. `None` deletes a row.
    pub rows: BTreeMap<(u8, RecordKey), Option<EncodedRow>>,
    pub running_hours: Option<u32>,
    /// Makes this the last commit: payloads that are valid for the next start only.
    pub shutdown_checkpoint: Option<Vec<Vec<u8>>>,
}

impl Batch {
    pub fn remove_range(&mut self, namespace: u8, range: Range<RecordKey>) {
        let row_range = (namespace, range.start.clone())..(namespace, range.end.clone());
        self.rows.extract_if(row_range, |_, _| true).for_each(drop);
        self.removed_ranges.push((namespace, range));
    }

    pub fn append(&mut self, mut later: Self) {
        for (namespace, range) in later.removed_ranges {
            self.remove_range(namespace, range);
        }
        self.rows.append(&mut later.rows);
        self.running_hours = later.running_hours.or(self.running_hours);
        self.shutdown_checkpoint = later.shutdown_checkpoint.or(self.shutdown_checkpoint.take());
    }
}

/// The state of the ledger file when it was opened.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OpenState {
    #[default]
    New,
    /// By a clean shutdown.
    Closed,
    UncleanShutdown,
    /// A copy of a file that was open.
    Copied,
    Unreadable,
}

#[derive(Default)]
pub struct Contents {
    pub open_state: OpenState,
    pub memtables: MemTables,
    /// The total uptime of the servers that have used this ledger, which no clock step changes.
    pub running_hours: u32,
    pub shutdown_checkpoint: Vec<Vec<u8>>,
}

pub type Namespaces = &'static [&'static Namespace];

pub fn find_namespace(namespaces: Namespaces, id: u8) -> Option<&'static Namespace> {
    namespaces.iter().copied().find(|namespace| namespace.id == id)
}
