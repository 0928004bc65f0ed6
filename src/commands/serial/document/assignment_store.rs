//! Assignments in the ledger, in pages, with an in-memory index by document name.
//!
//! Only assignments that every in-sync replica had as proposals are stored here. No member can have
//! decided differently, so pages merge as a union.

use serde::{Deserialize, Serialize};

use super::assignment::Assignment;
use crate::codec::DecodeError;
use crate::commands::serial::counter::record::CounterRecord;
use crate::host::Server;
use crate::ledger::{self, MergeSource, Merged, RecordKey, Scope, namespace_id};
use crate::time::clock::{Millis, WallTime};

/// With short names, a page then fits one row of SQLite's tree.
const PAGE_LENGTH: u64 = 16;

/// In order of position.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AssignmentPage(pub Vec<Assignment>);
crate::first_version!(AssignmentPage);

/// A handle to one assignment log of one key.
#[derive(Clone, Copy, Hash, PartialEq)]
pub struct AssignmentLog<'a> {
    db: i32,
    key: &'a [u8],
    log_id: u64,
}

impl<'a> AssignmentLog<'a> {
    pub fn new(record_key: &'a RecordKey, log_id: u64) -> Self {
        let (db, key) = record_key.key().unwrap_or_default();
        Self { db, key, log_id }
    }

    fn from_page_key(record_key: &'a RecordKey) -> Self {
        Self::new(
            record_key,
            record_key.suffix().first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes)),
        )
    }

    fn get_page_key(self, position: u64) -> RecordKey {
        let suffix = [self.log_id, position / PAGE_LENGTH].map(u64::to_be_bytes);
        RecordKey::with_suffix(self.db, self.key, suffix.as_flattened())
    }

    pub fn get_assignment(self, server: &Server, position: u64) -> Option<Assignment> {
        let AssignmentPage(page) = server.ledger.get(&self.get_page_key(position))?;
        page.into_iter().find(|assignment| assignment.position == position)
    }

    /// Returns the latest assignment of `document` that has not expired at `at`.
    pub fn find_assignment(
        self,
        server: &Server,
        document: &[u8],
        at: WallTime,
    ) -> Option<Assignment> {
        let index = &server.serial.borrow_mut().assignment_index;
        (index.find_positions(self, document))
            .filter_map(|position| self.get_assignment(server, position))
            .filter(|assignment| assignment.document == document && assignment.get_expiry() > at)
            .max_by_key(|assignment| assignment.issued_at)
    }

    pub fn add_assignments(self, server: &Server, assignments: &[Assignment]) {
        let get_page_number = |assignment: &Assignment| assignment.position / PAGE_LENGTH;
        for chunk in
            assignments.chunk_by(|left, right| get_page_number(left) == get_page_number(right))
        {
            let record_key = self.get_page_key(chunk[0].position);
            ledger::merge_local(server, &record_key, AssignmentPage(chunk.to_vec()));
        }
    }

    /// Iterates from the page that contains `position`.
    pub fn iter_pages_from(
        self,
        server: &'a Server,
        position: u64,
    ) -> impl Iterator<Item = AssignmentPage> {
        server
            .ledger
            .scan_from(self.get_page_key(position))
            .take_while(move |(record_key, _)| AssignmentLog::from_page_key(record_key) == self)
            .map(|(_, page)| page)
    }
}

impl ledger::Record for AssignmentPage {
    const NAMESPACE: u8 = namespace_id::ASSIGNMENTS;
    const SCOPE: Scope = Scope::ReplicaSet;
    const GC_PERIOD_MS: Option<Millis> = Some(5000);
    const GC_BATCH_SIZE: usize = 200;

    fn validate(&self) -> Result<(), DecodeError> {
        DecodeError::ensure_valid(
            self.0.len() <= PAGE_LENGTH as usize
                && self.0.is_sorted_by(|left, right| left.position < right.position)
                && self.0.iter().all(Assignment::is_valid),
        )
    }

    fn localize(
        mut self,
        _: &Self,
        _: &Server,
        record_key: &RecordKey,
        _: MergeSource,
    ) -> Option<Self> {
        let log = AssignmentLog::from_page_key(record_key);
        self.0.retain(|assignment| log.get_page_key(assignment.position) == *record_key);
        Some(self)
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        for incoming in other.0 {
            match self.0.binary_search_by_key(&incoming.position, |local| local.position) {
                Ok(at) if self.0[at] >= incoming => {}
                Ok(at) => self.0[at] = incoming,
                Err(at) => self.0.insert(at, incoming),
            }
        }
    }

    fn after_merge(merged: Merged<Self>, server: &Server, record_key: &RecordKey) {
        let log = AssignmentLog::from_page_key(record_key);
        let index = &mut server.serial.borrow_mut().assignment_index;
        for incoming in merged.incoming.0.iter().filter(|new| merged.current.0.contains(new)) {
            let replaced = merged.previous.0.iter().find(|old| old.position == incoming.position);
            if let Some(replaced) = replaced {
                index.remove(log, replaced);
            }
            index.insert(log, incoming);
        }
    }

    fn is_tombstone(&self) -> bool {
        self.0.is_empty()
    }

    fn apply_retention(mut self, server: &Server, record_key: &RecordKey, _: u32) -> Option<Self> {
        let (log, now) = (AssignmentLog::from_page_key(record_key), WallTime::now(server));
        let is_forgotten =
            server.ledger.get::<CounterRecord>(&RecordKey::new(log.db, log.key)).is_some_and(
                |record| record.assignment_log.map_or(record.generation, |log| log.id) > log.log_id,
            );
        let index = &mut server.serial.borrow_mut().assignment_index;
        for removed in
            self.0.extract_if(.., |assignment| is_forgotten || assignment.get_expiry() <= now)
        {
            index.remove(log, &removed);
        }
        (!self.0.is_empty()).then_some(self)
    }
}

/// Indexes the pages that were loaded from the ledger's file.
pub fn build_index(server: &Server) {
    let (index, mut entries) = (&mut server.serial.borrow_mut().assignment_index, Vec::new());
    for (record_key, AssignmentPage(page)) in server.ledger.scan() {
        let log = AssignmentLog::from_page_key(&record_key);
        entries.extend(page.iter().map(|assignment| index.create_entry(log, assignment)));
    }
    index.replace_entries(entries);
}

/// Whether the key has a page in any of its logs.
pub fn has_pages(server: &Server, record_key: &RecordKey) -> bool {
    record_key.key().is_some_and(|(db, key)| {
        server.ledger.scan_suffixes::<AssignmentPage>(db, key).next().is_some()
    })
}
