//! Finds the positions of a document name in an assignment log.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};

use hashbrown::DefaultHashBuilder;

use super::assignment::Assignment;

#[derive(Default)]
pub struct AssignmentIndex {
    /// Pairs of the hash of a log and a document name, and the assignment's position. A B-tree,
    /// because rehashing a table would stall the server.
    entries: BTreeSet<(u64, u64)>,
    hasher: DefaultHashBuilder,
}

impl AssignmentIndex {
    pub fn create_entry(&self, log: impl Hash, assignment: &Assignment) -> (u64, u64) {
        (self.hasher.hash_one((log, &assignment.document[..])), assignment.position)
    }

    /// Bulk loading is faster than insertion, and fills the tree's nodes.
    pub fn replace_entries(&mut self, entries: Vec<(u64, u64)>) {
        self.entries = BTreeSet::from_iter(entries);
    }

    pub fn insert(&mut self, log: impl Hash, assignment: &Assignment) {
        self.entries.insert(self.create_entry(log, assignment));
    }

    pub fn remove(&mut self, log: impl Hash, assignment: &Assignment) {
        self.entries.remove(&self.create_entry(log, assignment));
    }

    /// May also yield the positions of other names that have the same hash.
    pub fn find_positions(&self, log: impl Hash, document: &[u8]) -> impl Iterator<Item = u64> {
        let hash = self.hasher.hash_one((log, document));
        self.entries.range((hash, 0)..=(hash, u64::MAX)).map(|(_, position)| *position)
    }

    pub fn count_entries(&self) -> usize {
        self.entries.len()
    }
}
