//! Counts the keys that have used over 80% of their width in the current period.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kind::CounterKind;
use super::record::CounterRecord;
use crate::commands::serial::definition::options::SeriesOptions;
use crate::host::Server;
use crate::ledger::{Record, RecordKey, Scope, namespace_id};
use crate::request::ownership;
use crate::time::calendar::Calendar;
use crate::time::clock::{Millis, WallTime};

/// Each server keeps its own, since release 0.2.0 would reject one from its primary.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NearFullMarker {
    period_end: WallTime,
}
crate::first_version!(NearFullMarker);

impl Record for NearFullMarker {
    const NAMESPACE: u8 = namespace_id::NEAR_FULL_COUNTERS;
    const SCOPE: Scope = Scope::Server;
    const GC_PERIOD_MS: Option<Millis> = Some(1000);
    /// In a cluster, each costs a call to the server.
    const GC_BATCH_SIZE: usize = 100;

    fn apply_retention(self, server: &Server, record_key: &RecordKey, _: u32) -> Option<Self> {
        let has_slot_moved = || {
            !server.is_replica()
                && record_key
                    .key()
                    .is_some_and(|(_, key)| ownership::is_in_another_shard(server, key))
        };
        (self.period_end > WallTime::now(server) && !has_slot_moved()).then_some(self)
    }
}

/// Records that the numbers below `next` are used in the current period.
#[inline(never)]
pub fn update_marker(
    server: &Server,
    record_key: &RecordKey,
    kind: CounterKind,
    calendar: &Calendar,
    next: u64,
) {
    if !kind.is_near_full(next) {
        return server.ledger.remove::<NearFullMarker>(record_key);
    }
    let period_end = calendar.period_end_ms(calendar.period_at(server.unix_ms()));
    let marker = NearFullMarker { period_end: period_end.map_or(WallTime(i64::MAX / 4), WallTime) };
    server.ledger.put(record_key, &marker, Duration::ZERO);
}

/// For a record from another server. Without a definition, only the key's next call has its width.
pub fn update_marker_from_record(server: &Server, record_key: &RecordKey, record: &CounterRecord) {
    if !server.is_loading_local_files()
        && let Ok(Some(options)) = SeriesOptions::from_record(record)
        && let Ok(calendar) = options.get_calendar(server)
    {
        let period = calendar.period_at(server.unix_ms());
        let next = record.get_ceiling(period).max(record.seeds.get_floor(&calendar, period));
        update_marker(server, record_key, options.numbering.get_kind(), &calendar, next);
    }
}

/// A replica reports 0, so that each key is counted on one server.
pub fn count_keys(server: &Server) -> usize {
    if server.is_replica() { 0 } else { server.ledger.count::<NearFullMarker>() }
}
