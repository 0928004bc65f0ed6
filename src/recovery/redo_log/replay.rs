//! The entries that a loaded dataset may lack, as the command groups receive them.

use std::collections::BTreeMap;
use std::fs::File;

use super::databases::DatabaseHistory;
use super::format::{EntryKind, Topic, Watermark};
use super::reader::Reader;
use crate::recovery::state::DataEpoch;
use crate::time::clock::WallTime;

/// Each `db` is the database in which the affected keys are after all later swaps.
pub enum Entry<'a> {
    Change {
        db: i32,
        epoch: DataEpoch,
        payload: &'a [u8],
        /// If false, the change is in the last epoch of the dataset, which may or may not contain it.
        is_missing: bool,
    },
    /// The dataset lacks this flush of one database, or of all. The changes before it are omitted.
    Flush { db: Option<i32> },
    /// The dataset lacks a swap of two databases, whose short locks have expired by `expires_at`.
    Swap { expires_at: WallTime },
    /// Changes are missing from the log here. The short locks among them have expired by `expires_at`.
    Gap { expires_at: WallTime },
}

/// The default has no log, so all of it is a gap.
#[derive(Default)]
pub struct Replay {
    pub(super) reader: Option<Reader<File>>,
    /// Whether the log has every change up to the end of the previous process.
    pub(super) is_current: bool,
    /// The dataset contains all changes through this epoch.
    pub(super) complete_epoch: DataEpoch,
    /// The dataset contains no change after this epoch.
    pub(super) partial_epoch: DataEpoch,
    /// The flushes and swaps of every topic, by epoch.
    pub(super) database_events: BTreeMap<DataEpoch, EntryKind>,
}

impl Replay {
    pub fn has_log(&self) -> bool {
        self.reader.is_some()
    }

    /// Returns the epoch after which the entries of `topic` are needed. A snapshot that a replica wrote
    /// can end inside its last epoch, so that epoch's changes to sales are verified too.
    pub(super) fn get_start_epoch(&self, topic: Topic) -> DataEpoch {
        match topic {
            Topic::Sales => self.complete_epoch.min(self.partial_epoch.previous()),
            Topic::Locks => self.complete_epoch,
        }
    }

    /// Returns each database that the dataset lacks a swap of, with the database in which its loaded
    /// keys belong, or `None` if they were flushed.
    pub fn list_swapped_databases(&self) -> BTreeMap<i32, Option<i32>> {
        let databases = DatabaseHistory::new(&self.database_events);
        let missing_events = self.database_events.range(self.partial_epoch.next()..);
        let swaps = missing_events.filter_map(|(_, kind)| match kind {
            EntryKind::SwapDb { dbs } => Some(*dbs),
            _ => None,
        });
        swaps.flatten().map(|db| (db, databases.find_destination(db, self.partial_epoch))).collect()
    }

    /// Calls `visit` with the entries of `topic`, oldest first.
    pub fn for_each_entry(&self, topic: Topic, mut visit: impl FnMut(Entry)) {
        let databases = DatabaseHistory::new(&self.database_events);
        if let Some(reader) = &self.reader {
            reader.read(topic, self.get_start_epoch(topic), |header, payload| {
                let Watermark { epoch, expires_at } = header.watermark;
                let is_missing = epoch > self.partial_epoch;
                match header.kind {
                    EntryKind::Change { db } => {
                        if let Some(db) = databases.find_destination(db, epoch) {
                            visit(Entry::Change { db, epoch, payload, is_missing })
                        }
                    }
                    EntryKind::Flush { db: None } if is_missing => visit(Entry::Flush { db: None }),
                    EntryKind::Flush { db: Some(db) } if is_missing => {
                        if let db @ Some(_) = databases.find_destination(db, epoch) {
                            visit(Entry::Flush { db })
                        }
                    }
                    EntryKind::SwapDb { .. } if is_missing => visit(Entry::Swap { expires_at }),
                    EntryKind::Gap if epoch > self.complete_epoch => {
                        visit(Entry::Gap { expires_at })
                    }
                    _ => {}
                }
            });
        }
        if !self.is_current {
            visit(Entry::Gap { expires_at: Watermark::UNKNOWN.expires_at });
        }
    }
}
