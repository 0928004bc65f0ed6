//! Loads, merges and garbage-collects the counter records in the ledger.

use std::time::Duration;

use super::checkpoints::CursorCheckpoints;
use super::key_recovery::{BackupOrigin, RecoveryState};
use super::near_full::NearFullMarker;
use super::record::{CounterRecord, RecordSource};
use super::{gc_watermark, near_full};
use crate::codec::DecodeError;
use crate::commands::serial::document::assignment_store;
use crate::host::Server;
use crate::ledger::{self, MergeSource, Merged, RecordKey, Scope, namespace_id};
use crate::recovery::startup;
use crate::request::Result;
use crate::time::clock::{Millis, Uptime};

const FORGOTTEN_KEY_GC_DELAY_MS: Millis = 10_000;

impl ledger::Record for CounterRecord {
    const NAMESPACE: u8 = namespace_id::COUNTERS;
    const SCOPE: Scope = Scope::ReplicaSet;
    const GC_PERIOD_MS: Option<Millis> = Some(3_600_000);
    /// Equal records merge without a change, and no marker is updated while local files load.
    const ON_IDENTICAL_LOAD: Option<fn(&Server)> = Some(startup::expect_ledger);

    fn validate(&self) -> std::result::Result<(), DecodeError> {
        CounterRecord::check(self)
    }

    fn localize(
        self,
        local: &Self,
        server: &Server,
        _: &RecordKey,
        source: MergeSource,
    ) -> Option<Self> {
        let is_ignored = match source {
            MergeSource::Member => false,
            // An earlier owner of the slot may remember a key that has been forgotten since.
            MergeSource::Shard => self.generation < local.generation,
            MergeSource::Upstream => {
                server.is_loading_local_files() && self.generation < local.generation
            }
        };
        // Only a `SERIAL.FORGET` upstream erases numbers. A new key starts at the watermark's
        // generation, which does not imply one.
        let is_forget = || {
            self.generation > local.generation
                && self.generation > gc_watermark::load_watermark(server).generation
        };
        if is_ignored {
            return None;
        } else if source != MergeSource::Upstream
            || self.generation == local.generation
            || is_forget()
        {
            return Some(self);
        }
        let mut combined = local.clone();
        CounterRecord::merge(&mut combined, &self, RecordSource::Value);
        Some(combined)
    }

    /// Upstream, the later generation wins. No other server's `SERIAL.FORGET` erases numbers that
    /// this one has issued, so a peer's record is joined whatever its generation.
    fn merge(&mut self, other: Self, source: MergeSource) {
        if source != MergeSource::Upstream {
            CounterRecord::merge(self, &other, RecordSource::Value);
        } else if other.generation >= self.generation {
            CounterRecord::merge(self, &other, RecordSource::Ledger);
        }
    }

    fn describe_overlap(&self, other: &Self) -> Option<String> {
        self.describe_common_numbers(other)
    }

    fn after_merge(merged: Merged<Self>, server: &Server, record_key: &RecordKey) {
        near_full::update_marker_from_record(server, record_key, merged.current);
        if merged.source == MergeSource::Upstream {
            record_origin(server, record_key);
        }
    }

    fn apply_retention(
        self,
        server: &Server,
        record_key: &RecordKey,
        idle_hours: u32,
    ) -> Option<Self> {
        let today = server.unix_ms().div_euclid(86_400_000) as i32;
        // Garbage collection of the key's pages reads this record, so they are removed first.
        if !(self.is_obsolete(idle_hours, today)
            || self.is_empty() && can_collect_forgotten_keys(server))
            || assignment_store::has_pages(server, record_key)
        {
            return Some(self);
        }
        gc_watermark::raise_watermark(server, &self);
        server.ledger.remove::<CursorCheckpoints>(record_key);
        server.ledger.remove::<BackupOrigin>(record_key);
        server.ledger.remove::<RecoveryState>(record_key);
        None
    }
}

/// Returns the ledger's record merged with `embedded_record`, without storing it.
pub fn load_record(
    server: &Server,
    record_key: &RecordKey,
    embedded_record: Option<&CounterRecord>,
) -> Result<CounterRecord> {
    server.ledger.check_readable()?;
    let new = || CounterRecord::with_generation(gc_watermark::load_watermark(server).generation);
    let mut record = server.ledger.get(record_key).unwrap_or_else(new);
    embedded_record.inspect(|embedded_record| record.merge(embedded_record, RecordSource::Value));
    Ok(record)
}

/// The generation that a `SERIAL.FORGET` starts.
pub fn get_next_generation(server: &Server, record: &CounterRecord) -> u64 {
    record.generation.max(gc_watermark::load_watermark(server).generation) + 1
}

/// Merges `other` into the ledger's record and returns the result. Reservations, seeds,
/// replication, RDB, AOF and `RESTORE` all use this.
pub fn merge_record(
    server: &Server,
    record_key: &RecordKey,
    other: &CounterRecord,
    source: RecordSource,
    commit_delay: Duration,
) -> CounterRecord {
    record_origin(server, record_key);
    let mut record: CounterRecord = server.ledger.get(record_key).unwrap_or_default();
    record.merge(other, source);
    server.ledger.put(record_key, &record, commit_delay);
    if record.is_empty() {
        server.ledger.remove::<NearFullMarker>(record_key);
    }
    if record.is_empty() && can_collect_forgotten_keys(server) {
        ledger::schedule_gc::<CounterRecord>(server, FORGOTTEN_KEY_GC_DELAY_MS);
    }
    record
}

/// False for the first `FORGOTTEN_KEY_GC_DELAY_MS`: a server in a crash loop keeps loading the
/// snapshot that still has the forgotten keys.
fn can_collect_forgotten_keys(server: &Server) -> bool {
    let now = Uptime::now(server);
    let default_start = now + FORGOTTEN_KEY_GC_DELAY_MS;
    let remaining_ms =
        *server.serial.borrow_mut().forgotten_key_gc_start.get_or_insert(default_start) - now;
    if remaining_ms > 0 {
        ledger::schedule_gc::<CounterRecord>(server, remaining_ms);
    }
    remaining_ms <= 0
}

fn record_origin(server: &Server, record_key: &RecordKey) {
    match server.is_loading_local_files() {
        true => startup::expect_ledger(server),
        false => server.ledger.remove::<BackupOrigin>(record_key),
    }
}

/// Whether `record` is being loaded from this server's own files, and predates a `SERIAL.FORGET` in
/// the ledger.
pub fn is_superseded(server: &Server, record_key: &RecordKey, record: &CounterRecord) -> bool {
    let is_later = |stored: CounterRecord| stored.generation > record.generation;
    server.is_loading_local_files() && server.ledger.get(record_key).is_some_and(is_later)
}
