//! The value of a serial key: its record, which is saved, and this process's cursor, which is not.

use std::hint::cold_path;
use std::time::Duration;

use serde::Serialize;
use serde_bytes::Bytes;

use super::cursor::{AllocationRequest, Cursor};
use super::record::{CounterRecord, RecordSource};
use super::{near_full, store};
use crate::blocking;
use crate::blocking::barrier::Barrier;
use crate::blocking::barrier::BarrierStatus;
use crate::codec::{self, DecodeError, Decoder, Stored, Versioned};
use crate::commands::serial::document::assignment::Assignment;
use crate::commands::serial::document::assignment_store::AssignmentLog;
use crate::commands::serial::document::proposals;
use crate::commands::serial::key_name::to_record_key;
use crate::host::Server;
use crate::host::value::{AuxCallbacks, DataType, Defrag, Emit, Payloads, Value};
use crate::ledger::{self, RecordKey};
use crate::request::Call;

/// The part of a counter that is saved.
#[derive(Clone, Default, Serialize)]
pub struct SavedState {
    pub record: CounterRecord,
    /// The CRC-32 of the record key that `record` was written for. Generations of different keys
    /// are not comparable.
    pub record_key_checksum: u32,
}

impl Versioned<'_> for SavedState {
    const VERSION: u8 = CounterRecord::VERSION;

    fn get_version(&self) -> u8 {
        self.record.get_version()
    }

    fn read(version: u8, input: &mut Decoder) -> Result<Self, DecodeError> {
        Ok(Self {
            record: CounterRecord::read(version, input)?,
            record_key_checksum: input.read_item()?,
        })
    }
}

#[derive(Clone, Serialize)]
pub enum Change {
    SavedState(SavedState),
    /// Assignments of the record's log, in transit to another ledger. They are ignored if the value
    /// arrives under a key whose CRC-32 is not `key_checksum`.
    Assignments {
        key_checksum: u32,
        assignments: Vec<Assignment>,
    },
}

impl<'a> Versioned<'a> for Change {
    const VERSION: u8 = SavedState::VERSION;

    /// A payload has at most one `SavedState`, whose version it takes.
    fn get_version(&self) -> u8 {
        if let Self::SavedState(saved) = self { saved.get_version() } else { 2 }
    }

    fn read(version: u8, input: &mut Decoder<'a>) -> Result<Self, DecodeError> {
        // Format 1 has only the first variant, and no tag.
        match if version == 1 { 0 } else { input.read_item::<u32>()? } {
            0 => SavedState::read(version, input).map(Self::SavedState),
            1 if version >= 2 => Ok(Self::Assignments {
                key_checksum: input.read_item()?,
                assignments: input.read_item()?,
            }),
            _ => Err(DecodeError::Corrupt),
        }
    }
}

/// Stores decided `assignments` in the ledger and removes their proposals.
pub(crate) fn store_assignments(
    server: &Server,
    record_key: &RecordKey,
    record: &CounterRecord,
    assignments: &[Assignment],
) {
    if let (Some(assignment_log), Some(last)) = (record.assignment_log, assignments.last()) {
        AssignmentLog::new(record_key, assignment_log.id).add_assignments(server, assignments);
        proposals::drop_before(server, record_key, last.position + 1);
    }
}

#[derive(Default)]
pub struct Counter {
    /// An encoded `SavedState`. It stays encoded to save memory, since only a reservation reads it.
    saved: Box<[u8]>,
    /// Where `saved` has the arguments of the definition, as a byte string, or 0 if there is none.
    /// Every call looks up its plan with them.
    definition_offset: u32,
    pub(crate) cursor: Option<Cursor>,
    /// The state generation in which the cursor and the pending write were set; 0 if they never were.
    pub(crate) state_generation: u32,
    transient: Option<Box<TransientState>>,
}

/// What few keys have at any time. It is boxed, so that the others need less memory.
#[derive(Default)]
pub(super) struct TransientState {
    /// The key's single write that is not yet on the disk and the replicas.
    pub pending_write: Option<Barrier>,
    /// Assignments, only during an export or import.
    pub exported_assignments: Vec<Change>,
    /// The value was loaded from this server's own files, and predates a `SERIAL.FORGET` in the
    /// ledger.
    is_superseded: bool,
}

impl TransientState {
    fn is_needed(&self) -> bool {
        self.pending_write.is_some() || !self.exported_assignments.is_empty() || self.is_superseded
    }
}

pub(crate) struct Allocation {
    pub first: u64,
    /// The cursor has used half of its reservation.
    pub needs_reservation: bool,
    /// The key may have become or ceased to be near full.
    pub has_usage_changed: bool,
}

impl Counter {
    #[inline]
    pub(crate) fn get_pending_write(&self) -> Option<Barrier> {
        self.transient.as_ref()?.pending_write
    }

    pub(super) fn update_transient(&mut self, update: impl FnOnce(&mut TransientState)) {
        match &mut self.transient {
            Some(state) => update(state),
            None => {
                let mut state = TransientState::default();
                update(&mut state);
                self.transient = state.is_needed().then(|| Box::new(state));
            }
        }
        self.transient.take_if(|state| !state.is_needed());
    }

    /// Merges in the ledger's record and assignments, which are ahead of the value after a stale
    /// snapshot or a `RENAME`.
    fn create_export(&self, server: &Server, db: i32, key: &[u8]) -> Option<Self> {
        let record_key = to_record_key(db, key)?;
        let record =
            store::load_record(server, &record_key, self.get_embedded_record().as_ref()).ok()?;
        let pages = record.assignment_log.into_iter().flat_map(|assignment_log| {
            AssignmentLog::new(&record_key, assignment_log.id).iter_pages_from(server, 0)
        });
        let changes = pages.map(|page| Change::Assignments {
            key_checksum: crc32fast::hash(key),
            assignments: page.0,
        });
        let transient =
            TransientState { exported_assignments: changes.collect(), ..TransientState::default() };
        Some(Self {
            transient: Some(Box::new(transient)),
            saved: codec::encode(&[SavedState { record, ..self.decode_saved_state() }]).into(),
            ..Self::default()
        })
    }

    fn decode_saved_state(&self) -> SavedState {
        codec::decode_one(&self.saved).unwrap_or_default()
    }

    /// Returns the value's copy of the record, unless it is superseded.
    pub(crate) fn get_embedded_record(&self) -> Option<CounterRecord> {
        let is_superseded = self.transient.as_ref().is_some_and(|state| state.is_superseded);
        (!is_superseded).then(|| self.decode_saved_state().record)
    }

    /// Returns the encoded arguments of the definition, which are empty if there is none. `None`
    /// means that only the ledger can tell: a cursor exists only while the value is up to date.
    #[inline(always)]
    pub(crate) fn get_live_definition(&self, server: &Server) -> Option<&[u8]> {
        if self.cursor.is_none() || !self.is_live(server) {
            cold_path();
            return None;
        }
        match self.definition_offset as usize {
            0 => Some(&[]),
            offset => Decoder::new(&self.saved[offset..]).read_item().ok(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_live(&self, server: &Server) -> bool {
        self.state_generation == server.recovery.get_generation()
    }

    pub(crate) fn get_live_cursor(&self, server: &Server) -> Option<Cursor> {
        self.cursor.filter(|_| self.is_live(server))
    }

    /// Drops the state of an earlier generation, and makes the reserved numbers usable if
    /// `pending_write` is complete.
    #[inline(always)]
    pub(crate) fn refresh(&mut self, call: &Call) -> &mut Self {
        if !self.is_live(call) {
            self.drop_cursor();
        } else if let Some(pending_write) = self.get_pending_write() {
            self.complete_reservation(call, pending_write);
        }
        self
    }

    #[cold]
    fn drop_cursor(&mut self) {
        self.cursor = None;
        self.update_transient(|state| state.pending_write = None);
    }

    #[cold]
    fn complete_reservation(&mut self, call: &Call, pending_write: Barrier) {
        // The clients in the wait queue get the new numbers before a new call does.
        if (blocking::is_queue_head(call, call.operands::<1>()[0]) || !call.can_block())
            && pending_write.poll(call) == BarrierStatus::Done
        {
            self.update_transient(|state| state.pending_write = None);
            self.cursor.iter_mut().for_each(|cursor| cursor.durable_ceiling = cursor.ceiling);
        }
    }

    /// Returns `None` unless every requested number is in a durable reservation.
    #[inline(always)]
    pub(crate) fn allocate(
        &mut self,
        call: &Call,
        request: &AllocationRequest,
    ) -> Option<Allocation> {
        let cursor = self.refresh(call).cursor.as_mut()?;
        let previous_kind = cursor.kind;
        let first = cursor.allocate(request)?;
        // A counter in the first half of its range is not near full.
        let has_usage_changed =
            (previous_kind != request.kind || cursor.next > request.upper_bound / 2) && {
                cold_path();
                previous_kind.is_near_full(first) != request.kind.is_near_full(cursor.next)
            };
        let needs_reservation =
            cursor.needs_reservation(request) && self.get_pending_write().is_none();
        Some(Allocation { first, needs_reservation, has_usage_changed })
    }
}

impl Stored for Counter {
    type Change<'a> = Change;

    fn apply(&mut self, change: &Change) -> Result<(), DecodeError> {
        match change {
            Change::SavedState(saved) => {
                saved.record.check()?;
                self.saved = codec::encode(std::slice::from_ref(saved)).into();
                self.update_transient(|state| state.is_superseded = false);
                self.definition_offset = saved.record.get_definition().map_or(0, |definition| {
                    let arguments = Bytes::new(definition.get_encoded_arguments());
                    let encoded = codec::encode_unversioned(&arguments);
                    // The first byte is the version.
                    let mut windows = self.saved[1..].windows(encoded.len());
                    let index = windows.position(|bytes| bytes == encoded);
                    1 + index.expect("postcard copies byte strings") as u32
                });
            }
            Change::Assignments { assignments, .. } => {
                DecodeError::ensure_valid(assignments.iter().all(Assignment::is_valid))?;
                self.update_transient(|state| state.exported_assignments.push(change.clone()));
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        let exported_assignments =
            self.transient.iter().flat_map(|state| state.exported_assignments.iter().cloned());
        std::iter::once(Change::SavedState(self.decode_saved_state())).chain(exported_assignments)
    }
}

impl Value for Counter {
    const AUX: Option<AuxCallbacks> = Some(ledger::AUX);

    fn data_type() -> &'static DataType {
        static DATA_TYPE: DataType = DataType::new::<Counter>(c"sl-serial", c"serial._apply");
        &DATA_TYPE
    }

    fn defrag(&mut self, defrag: &Defrag) {
        defrag.relocate_box(&mut self.saved);
    }

    fn heap_bytes(&self) -> usize {
        self.saved.len()
    }

    fn on_load(&mut self, server: &Server, db: i32, key: &[u8]) {
        self.on_unlink(server, db, key);
        let exported_assignments =
            self.transient.take().map_or_else(Vec::new, |state| state.exported_assignments);
        let Some(record_key) = to_record_key(db, key) else { return };
        let checksum = crc32fast::hash(record_key.as_bytes());
        // Most values of a snapshot equal the record that it has merged already.
        if exported_assignments.is_empty()
            && let Some(record) = codec::strip_last_item(&self.saved, checksum)
            && server.ledger.is_in_snapshot::<CounterRecord>(&record_key, record)
        {
            return;
        }
        let SavedState { record, record_key_checksum } = self.decode_saved_state();
        if record_key_checksum == checksum && store::is_superseded(server, &record_key, &record) {
            return self.update_transient(|state| state.is_superseded = true);
        }
        server.ledger.with_write_batch(Duration::ZERO, || {
            for change in exported_assignments {
                if let Change::Assignments { key_checksum, assignments } = change
                    && key_checksum == crc32fast::hash(key)
                {
                    store_assignments(server, &record_key, &record, &assignments);
                }
            }
            let merged = store::merge_record(
                server,
                &record_key,
                &record,
                RecordSource::Value,
                Duration::ZERO,
            );
            near_full::update_marker_from_record(server, &record_key, &merged);
        });
    }

    fn export(&self, server: &Server, db: i32, key: &[u8], emit: Emit) {
        self.create_export(server, db, key).as_ref().unwrap_or(self).write(emit);
    }

    /// A cursor belongs to one key of one database.
    fn on_unlink(&mut self, _: &Server, _: i32, _: &[u8]) {
        self.drop_cursor();
        self.state_generation = 0;
    }
}
