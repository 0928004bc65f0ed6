//! The ledger's copy of a job's latest run, which survives a crash, a flush and an eviction.

use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::run::{Cadence, Run};
use super::versions::RunV1;
use crate::codec::{DecodeError, Decoder, Versioned};
use crate::host::Server;
use crate::ledger::{self, MergeSource, Merged, Record, RecordKey, Scope, namespace_id};
use crate::request::Call;
use crate::time::clock::{Millis, WallTime};

const DAY_MS: Millis = 86_400_000;
const RETENTION_DAYS: u32 = 40;
/// Replaces the interval to the next tick if that is unknown.
const DEFAULT_INTERVAL_MS: Millis = 366 * DAY_MS;
/// In version 1, the next tick after the last one of a schedule.
const NO_NEXT_TICK: WallTime = WallTime(i64::MAX / 4);
/// The longest delay from `JOB.FORGET` to the collection that removes its record.
const FORGET_GC_DELAY_MS: Millis = 5000;

/// The record at [`RecordKey::SERVER`] has no run. It has the highest generation of any forgotten job
/// whose record has been removed. New records start there, so that an old `JOB.FORGET` in an AOF or a
/// snapshot does not erase them.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct JobRecord {
    /// Increases with each `JOB.FORGET`. A higher generation wins a merge.
    generation: u64,
    /// `None` after `JOB.FORGET`.
    pub run: Option<Run>,
}

impl Versioned<'_> for JobRecord {
    const VERSION: u8 = 2;

    fn get_version(&self) -> u8 {
        self.run.as_ref().map_or(1, Run::get_version)
    }

    fn read(version: u8, input: &mut Decoder) -> Result<Self, DecodeError> {
        match version {
            1 => input.read_item().map(Self::from_version_1),
            2 => input.read_item(),
            _ => Err(DecodeError::Corrupt),
        }
    }
}

/// Version 1 stores the next tick beside the run. `tick + DEFAULT_INTERVAL_MS` means that it is
/// unknown, so a next tick at that very time, as in a leap year, is stored a millisecond later.
impl Serialize for JobRecord {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let next_tick = match &self.run {
            None => WallTime(0),
            Some(run) if run.get_version() > 1 => {
                return (self.generation, &self.run).serialize(serializer);
            }
            Some(run) => match (run.cadence, run.tick + DEFAULT_INTERVAL_MS) {
                (Cadence::NextTick(Some(tick)), unknown) => tick + Millis::from(tick == unknown),
                (Cadence::NextTick(None), _) => NO_NEXT_TICK,
                (_, unknown) => unknown,
            },
        };
        (self.generation, &self.run, next_tick).serialize(serializer)
    }
}

impl JobRecord {
    fn from_version_1((generation, run, next_tick): (u64, Option<RunV1>, WallTime)) -> Self {
        let run = run.map(Run::from).map(|run| {
            let unknown = run.tick + DEFAULT_INTERVAL_MS;
            let cadence = match next_tick {
                _ if next_tick == unknown => Cadence::Unknown,
                _ if next_tick == unknown + 1 => Cadence::NextTick(Some(unknown)),
                _ => Cadence::NextTick(Some(next_tick).filter(|tick| *tick < NO_NEXT_TICK)),
            };
            Run { cadence, ..run }
        });
        Self { generation, run }
    }

    fn get_progress(&self) -> impl Ord + use<> {
        (self.generation, self.run.as_ref().map(Run::get_progress))
    }
}

impl Record for JobRecord {
    const NAMESPACE: u8 = namespace_id::JOBS;
    const SCOPE: Scope = Scope::ReplicaSet;
    const GC_PERIOD_MS: Option<Millis> = Some(3_600_000);

    fn merge(&mut self, other: Self, _: MergeSource) {
        if (other.get_progress(), &other.run) > (self.get_progress(), &self.run) {
            *self = other;
        }
    }

    fn after_merge(merged: Merged<Self>, server: &Server, name: &RecordKey) {
        if merged.current.run.is_none() && *name != RecordKey::SERVER {
            ledger::schedule_gc::<Self>(server, FORGET_GC_DELAY_MS);
        }
    }

    fn apply_retention(self, server: &Server, name: &RecordKey, idle_hours: u32) -> Option<Self> {
        if *name == RecordKey::SERVER {
            return Some(self);
        }
        let Some(run) = &self.run else {
            ledger::merge_local(server, &RecordKey::SERVER, self);
            return None;
        };
        // Until the next tick, a claim asks for the tick of `run`. After a schedule's last tick,
        // every claim does.
        let next_tick = match run.cadence {
            Cadence::Unknown => run.tick + DEFAULT_INTERVAL_MS,
            _ => run.get_next_tick().unwrap_or(WallTime(i64::MAX)),
        };
        let needed_until = next_tick.max(run.lease_until.unwrap_or_default());
        let is_needed = WallTime::now(server) - needed_until < i64::from(RETENTION_DAYS) * DAY_MS;
        (is_needed || idle_hours / 24 < RETENTION_DAYS).then_some(self)
    }
}

pub fn load_record(server: &Server, db: i32, key: &[u8]) -> JobRecord {
    server.ledger.get(&RecordKey::new(db, key)).unwrap_or_else(|| JobRecord {
        run: None,
        ..server.ledger.get(&RecordKey::SERVER).unwrap_or_default()
    })
}

pub fn count_job_records(server: &Server) -> usize {
    let has_server_record = server.ledger.get::<JobRecord>(&RecordKey::SERVER).is_some();
    server.ledger.count::<JobRecord>() - usize::from(has_server_record)
}

/// Completes a run from a loaded or replicated value with the next tick in its record.
pub fn restore_cadence(server: &Server, db: i32, key: &[u8], run: &mut Run) {
    if run.cadence == Cadence::Unknown
        && let Some(stored) =
            load_record(server, db, key).run.filter(|stored| stored.tick == run.tick)
    {
        run.cadence = stored.cadence;
    }
}

/// Writes `run` to the ledger and the replicas.
pub fn save_run(call: &Call, key: &[u8], run: &Run) {
    // No reply waits for a finished run to be committed, so its write can be batched.
    let max_commit_delay = Duration::from_millis(if run.end.is_some() { 5 } else { 0 });
    let record = JobRecord { run: Some(run.clone()), ..load_record(call, call.db(), key) };
    ledger::put_and_replicate(call, &RecordKey::new(call.db(), key), &record, max_commit_delay);
}

/// Merges `run` from a value that may have no record: one from release 0.1.0, or from another key
/// or server. A value in an RDB file or an AOF may be older than a `JOB.FORGET`, so it has the
/// lowest generation.
pub fn import_run(server: &Server, db: i32, key: &[u8], run: &Run) {
    let name = RecordKey::new(db, key);
    let stored: Option<JobRecord> = server.ledger.get(&name);
    let is_new = stored.is_none() && server.is_serving();
    let generation = if is_new { load_record(server, db, key).generation } else { 0 };
    let record = JobRecord { generation, run: Some(run.clone()) };
    if stored.is_none_or(|stored| record.get_progress() > stored.get_progress()) {
        server.ledger.put(&name, &record, Duration::ZERO);
    }
}

pub fn forget_runs(call: &Call, key: &[u8]) {
    let generation = load_record(call, call.db(), key).generation.saturating_add(1);
    let record = JobRecord { generation, run: None };
    ledger::put_and_replicate(call, &RecordKey::new(call.db(), key), &record, Duration::ZERO);
    ledger::schedule_gc::<JobRecord>(call, FORGET_GC_DELAY_MS);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::job::run::{ManualRun, RunResult, RunState};
    use crate::ledger::merge_laws::check_merge_laws;

    #[test]
    fn job_records_obey_the_merge_laws() {
        check_merge_laws(MergeSource::Member, |rng| {
            let run = Run {
                tick: WallTime(rng.i64(0..2)),
                attempt: rng.u32(1..3),
                token: [rng.u8(..2)].into(),
                claimed_at: WallTime(rng.i64(0..2)),
                lease_until: rng.bool().then_some(WallTime(1)),
                end: rng.bool().then(|| RunResult { at: WallTime(1), succeeded: rng.bool() }),
                cadence: [Cadence::Unknown, Cadence::Delay(1)][rng.usize(..2)],
                manual: rng
                    .bool()
                    .then_some(ManualRun { sequence: 1, scheduled_state: RunState::Done }),
            };
            JobRecord { generation: rng.u64(0..2), run: (rng.u8(..4) > 0).then_some(run) }
        });
    }
}
