//! A summary of constant size of all counter records that garbage collection has removed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::record::{CounterRecord, MAX_GENERATION};
use crate::codec::DecodeError;
use crate::host::Server;
use crate::invalid;
use crate::ledger::{self, MergeSource, RecordKey, Scope, namespace_id};
use crate::request::Result;
use crate::time::calendar::{Cycle, Day, VALID_DAYS, to_epoch_day};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GcWatermark {
    /// The highest generation of a removed record. New keys start at it, so that an old
    /// `SERIAL.FORGET` in an AOF or a snapshot is not taken for a new one.
    pub generation: u64,
    /// The latest day on which the last period of a removed record ended.
    pub period_end: Day,
}
crate::first_version!(GcWatermark);

impl ledger::Record for GcWatermark {
    const NAMESPACE: u8 = namespace_id::FORGOTTEN_COUNTERS;
    const SCOPE: Scope = Scope::ReplicaSet;

    fn validate(&self) -> std::result::Result<(), DecodeError> {
        DecodeError::ensure_valid(self.generation <= MAX_GENERATION)
    }

    fn merge(&mut self, other: Self, _: MergeSource) {
        self.generation = self.generation.max(other.generation);
        self.period_end = self.period_end.max(other.period_end);
    }
}

pub fn load_watermark(server: &Server) -> GcWatermark {
    server.ledger.get(&RecordKey::SERVER).unwrap_or_default()
}

/// Call this before `record` is removed.
pub fn raise_watermark(server: &Server, record: &CounterRecord) {
    let mut watermark = load_watermark(server);
    let removed = GcWatermark {
        generation: record.generation,
        period_end: record.get_end_day().unwrap_or(0),
    };
    ledger::Record::merge(&mut watermark, removed, MergeSource::Upstream);
    server.ledger.put(&RecordKey::SERVER, &watermark, Duration::from_millis(50));
}

/// Rejects a `period` that has no ceiling in `record`, if garbage collection may have removed one.
pub fn check_period(
    server: &Server,
    record: &CounterRecord,
    cycle: Cycle,
    period: Day,
) -> Result<()> {
    let end = VALID_DAYS
        .contains(&period)
        .then(|| cycle.next_period_start(period))
        .flatten()
        .map(to_epoch_day);
    if record.get_ceiling(period) == 0
        && end.is_some_and(|end| end <= load_watermark(server).period_end)
    {
        return Err(invalid!(
            "period {} is so long past that the ledger has forgotten it, so its numbers could repeat: check the server's clock",
            cycle.format_label(period)
        ));
    }
    Ok(())
}
