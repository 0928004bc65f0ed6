//! The positions of cursors that were released at a change of period or a clean shutdown, so that
//! no number is skipped when their periods are used again.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::cursor::Cursor;
use super::record::CounterRecord;
use crate::host::Server;
use crate::ledger::{self, RecordKey, Scope, namespace_id};
use crate::time::calendar::Day;

/// For a period, the first number that was reserved but never used.
pub type Checkpoints = SmallVec<(Day, u64), 2>;

/// Each entry is a checkpoint and its period's ceiling. It is valid only while that ceiling is
/// unchanged, since whoever raised the ceiling has passed it, and only in its `state_generation`,
/// since a replica and its primary may have the same checkpoints.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CursorCheckpoints {
    state_generation: u32,
    generation: u64,
    entries: SmallVec<((Day, u64), u64), 2>,
}
crate::first_version!(CursorCheckpoints);

impl CursorCheckpoints {
    pub fn new(server: &Server, record: &CounterRecord, period_checkpoints: &Checkpoints) -> Self {
        let add_ceiling = |&(period, next)| ((period, next), record.get_ceiling(period));
        Self {
            state_generation: server.recovery.get_generation(),
            generation: record.generation,
            entries: period_checkpoints.iter().map(add_ceiling).collect(),
        }
    }

    /// Stores checkpoints that were valid when the previous process shut down.
    pub fn restore(mut self, server: &Server, record_key: &RecordKey) {
        self.state_generation = server.recovery.get_generation();
        server.ledger.put_in_memory(record_key, &self);
    }
}

impl ledger::Record for CursorCheckpoints {
    const NAMESPACE: u8 = namespace_id::CURSOR_CHECKPOINTS;
    const SCOPE: Scope = Scope::Memory;
}

/// Returns the checkpoints that are still valid, including one for `released_cursor`.
pub fn get_valid_checkpoints(
    server: &Server,
    record_key: &RecordKey,
    record: &CounterRecord,
    released_cursor: Option<Cursor>,
) -> Checkpoints {
    let stored = server.ledger.get::<CursorCheckpoints>(record_key).filter(|stored| {
        (stored.state_generation, stored.generation)
            == (server.recovery.get_generation(), record.generation)
    });
    // Another primary may have reused a part of the reservation that was never confirmed.
    let released_cursor = released_cursor.filter(|cursor| cursor.next < cursor.durable_ceiling);
    let candidates =
        released_cursor.map(|cursor| ((cursor.period, cursor.next), cursor.durable_ceiling));
    let candidates =
        candidates.into_iter().chain(stored.into_iter().flat_map(|stored| stored.entries));
    candidates
        .filter(|((period, _), ceiling)| record.get_ceiling(*period) == *ceiling)
        .map(|(checkpoint, _)| checkpoint)
        .collect()
}

pub fn find_checkpoint(
    server: &Server,
    record_key: &RecordKey,
    record: &CounterRecord,
    period: Day,
) -> Option<u64> {
    get_valid_checkpoints(server, record_key, record, None)
        .iter()
        .find(|checkpoint| checkpoint.0 == period)
        .map(|checkpoint| checkpoint.1)
}

pub fn save_checkpoints(
    server: &Server,
    record_key: &RecordKey,
    record: &CounterRecord,
    period_checkpoints: Checkpoints,
) {
    if period_checkpoints.is_empty() {
        return server.ledger.remove::<CursorCheckpoints>(record_key);
    }
    let stored = CursorCheckpoints::new(server, record, &period_checkpoints);
    server.ledger.put(record_key, &stored, Duration::ZERO);
}
