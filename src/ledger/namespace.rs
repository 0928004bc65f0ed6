//! The [`Record`] trait, and its type-erased form, which the ledger applies to payloads.

use super::record_key::RecordKey;
use crate::codec::{self, DecodeError, Versioned};
use crate::host::Server;
use crate::time::clock::Millis;

/// These numbers are stored, so none is ever reused.
pub mod namespace_id {
    pub const COUNTERS: u8 = 1;
    pub const FROM_BACKUP: u8 = 2;
    pub const IN_SYNC_REPLICAS: u8 = 3;
    pub const CURSOR_CHECKPOINTS: u8 = 4;
    pub const EPOCH: u8 = 5;
    pub const PROCESS: u8 = 6;
    pub const DOUBTS: u8 = 7;
    pub const REPLICA_LOCAL_CAUSES: u8 = 8;
    pub const FORGOTTEN_COUNTERS: u8 = 9;
    pub const COUNTER_RECOVERY: u8 = 10;
    pub const JOBS: u8 = 11;
    pub const SALES: u8 = 12;
    pub const KEY_DOUBTS: u8 = 13;
    pub const FENCE_CEILING: u8 = 14;
    pub const SHORT_LOCKS: u8 = 15;
    pub const LONG_LOCKS: u8 = 16;
    pub const EVICTABLE_LOCKS: u8 = 17;
    pub const LOST_LOCKS: u8 = 18;
    pub const HIGHEST_EPOCH: u8 = 19;
    pub const MEMBERSHIP: u8 = 20;
    pub const SLOT_DOUBTS: u8 = 21;
    pub const SLOT_MARGINS: u8 = 22;
    pub const HISTORY: u8 = 23;
    pub const MEMBERSHIP_EXTENSION: u8 = 28;
    pub const ASSIGNMENTS: u8 = 35;
    pub const PROPOSALS: u8 = 36;
    pub const NEAR_FULL_COUNTERS: u8 = 37;
    pub const SALE_WATERMARKS: u8 = 41;
    pub const SLOT_SOURCES: u8 = 45;
    pub const HOLDER_RECEIPTS: u8 = 46;
    pub const REVOCATIONS: u8 = 47;
}

/// Where the records of a namespace are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// In this process only.
    Memory,
    /// Also in this server's ledger file.
    Server,
    /// Also in RDB files, and therefore on replicas. A ledger upload merges every member's copy.
    ReplicaSet,
    /// Stored like [`Scope::ReplicaSet`], but describes the dataset: a full sync replaces it with
    /// the primary's copy, and a replica never uploads it.
    Dataset,
    /// Like [`Scope::Dataset`], but not in the ledger file.
    ReplicatedInMemory,
}

impl Scope {
    pub(super) fn is_in_file(self) -> bool {
        !matches!(self, Self::Memory | Self::ReplicatedInMemory)
    }

    pub(super) fn is_in_snapshots(self) -> bool {
        !matches!(self, Self::Memory | Self::Server)
    }
}

/// The origin of a record that is merged into this ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeSource {
    /// This server's own RDB or AOF, or its primary.
    Upstream,
    /// A member of the replica set that may have been a primary at the same time as this server.
    Member,
    /// A cluster node that serves the key's slot before or after this one.
    Shard,
}

/// The result of one merge, from which [`Record::after_merge`] derives its effects.
pub struct Merged<'a, R> {
    pub previous: &'a R,
    pub incoming: &'a R,
    pub current: &'a R,
    pub source: MergeSource,
}

/// An import calls [`Self::localize`], [`Self::merge`] and [`Self::after_merge`], in that order.
pub trait Record: for<'a> Versioned<'a> + Clone + Default + PartialEq {
    const NAMESPACE: u8;
    const SCOPE: Scope;
    /// The interval between garbage collections, which call [`Self::apply_retention`].
    const GC_PERIOD_MS: Option<Millis> = None;
    /// The records that one cron event collects, in addition to twice the namespace's growth.
    const GC_BATCH_SIZE: usize = 1000;
    /// Whether a node that gains the key's slot receives the record.
    const FOLLOWS_SLOT: bool = matches!(Self::SCOPE, Scope::ReplicaSet);
    /// Whether it implements [`Self::after_handoff`].
    const HAS_HANDOFF: bool = false;
    /// Replaces the import of the records in a local RDB file that equal the stored ones. It is for a
    /// type of which values have copies, and must have every effect of that import.
    const ON_IDENTICAL_LOAD: Option<fn(&Server)> = None;

    /// Rejects a decoded record that breaks the type's invariants.
    fn validate(&self) -> Result<(), DecodeError> {
        Ok(())
    }

    /// Translates an incoming record into this server's terms, such as its epochs. Returns `None`
    /// to ignore it. `local` is the record that it will be merged into.
    fn localize(self, _local: &Self, _: &Server, _: &RecordKey, _: MergeSource) -> Option<Self> {
        Some(self)
    }

    /// Joins two copies. It must be pure, idempotent, commutative and associative, because copies
    /// arrive in any order and any number of times: test it with `merge_laws::check_merge_laws`.
    /// The default is for scopes that are never imported.
    fn merge(&mut self, _other: Self, _: MergeSource) {}

    /// Describes what both records have granted, given that they have no common history.
    fn describe_overlap(&self, _other: &Self) -> Option<String> {
        None
    }

    /// Updates in-memory state that depends on the record. The merged record is stored already.
    fn after_merge(_: Merged<Self>, _: &Server, _: &RecordKey) {}

    /// Returns the record to send to a node that requests the slot. It must not write. A node with
    /// an outdated slot map can request a slot that is still served here, so `has_left` says whether
    /// the slot has moved; for a record about the whole server, whether any requested slot has.
    fn export_to_shard(self, _: &Server, _: &RecordKey, _has_left: bool) -> Option<Self> {
        Some(self)
    }

    /// Updates the local record after its slot has moved and the slot's new node has acknowledged it.
    fn after_handoff(self, _: &Server, _: &RecordKey) {}

    /// A merge whose result is a tombstone deletes the record.
    fn is_tombstone(&self) -> bool {
        false
    }

    /// Returns the record to retain. `idle_hours` is the server uptime since its last change.
    fn apply_retention(self, _: &Server, _: &RecordKey, _idle_hours: u32) -> Option<Self> {
        Some(self)
    }
}

type Payload = Vec<u8>;
/// Stores a merged payload, or deletes the record for `None`.
type Store<'a> = &'a mut dyn FnMut(Option<Payload>);
/// Takes the local payload and the incoming one. Without a server, it runs only [`Record::merge`].
type Merge = fn(Option<&Server>, &RecordKey, Option<&[u8]>, &[u8], MergeSource, Store);

/// A [`Record`] type's methods, over payloads.
pub struct Namespace {
    pub(super) id: u8,
    pub(super) scope: Scope,
    pub(super) follows_slot: bool,
    pub(super) has_handoff: bool,
    pub(super) gc_period_ms: Option<Millis>,
    pub(super) gc_batch_size: usize,
    pub(super) validate: fn(&[u8]) -> Result<(), DecodeError>,
    pub(super) on_identical_load: Option<fn(&Server)>,
    pub(super) merge: Merge,
    pub(super) describe_overlap: fn(&[u8], &[u8]) -> Option<String>,
    pub(super) export_to_shard: fn(&Server, &RecordKey, &[u8], bool) -> Option<Payload>,
    pub(super) after_handoff: fn(&Server, &RecordKey, &[u8]),
    pub(super) apply_retention: fn(&Server, &RecordKey, &[u8], u32) -> Option<Payload>,
}

impl Namespace {
    pub const fn of<R: Record>() -> Self {
        Self {
            id: R::NAMESPACE,
            scope: R::SCOPE,
            follows_slot: R::FOLLOWS_SLOT,
            has_handoff: R::HAS_HANDOFF,
            gc_period_ms: R::GC_PERIOD_MS,
            gc_batch_size: R::GC_BATCH_SIZE,
            validate: |payload| codec::decode_one::<R>(payload)?.validate(),
            on_identical_load: R::ON_IDENTICAL_LOAD,
            merge: merge_payloads::<R>,
            describe_overlap: |local, incoming| {
                decode::<R>(local).describe_overlap(&decode(incoming))
            },
            export_to_shard: |server, key, payload, has_left| {
                decode::<R>(payload).export_to_shard(server, key, has_left).as_ref().map(encode)
            },
            after_handoff: |server, key, payload| decode::<R>(payload).after_handoff(server, key),
            apply_retention: |server, key, payload, idle_hours| {
                decode::<R>(payload).apply_retention(server, key, idle_hours).as_ref().map(encode)
            },
        }
    }
}

fn merge_payloads<R: Record>(
    server: Option<&Server>,
    key: &RecordKey,
    local: Option<&[u8]>,
    incoming: &[u8],
    source: MergeSource,
    store: Store,
) {
    let previous: R = local.map(decode).unwrap_or_default();
    // After a restart, most records of the RDB file equal the ledger's.
    let incoming = if local == Some(incoming) { previous.clone() } else { decode(incoming) };
    let incoming = match server {
        Some(server) => incoming.localize(&previous, server, key, source),
        None => Some(incoming),
    };
    let Some(incoming) = &incoming else { return };
    let mut current = previous.clone();
    current.merge(incoming.clone(), source);
    if current.is_tombstone() {
        store(None);
    } else if local.is_none() || current != previous {
        store(Some(encode(&current)));
    }
    if let Some(server) = server {
        let merged = Merged { previous: &previous, incoming, current: &current, source };
        R::after_merge(merged, server, key);
    }
}

pub(super) fn encode<R: Record>(record: &R) -> Payload {
    codec::encode(std::slice::from_ref(record))
}

pub(super) fn decode<R: Record>(payload: &[u8]) -> R {
    codec::decode_one(payload).expect("payloads are validated before they are stored")
}
