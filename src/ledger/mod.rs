//! The ledger: versioned records in namespaces, in memory for reads and in SQLite for crashes.
//!
//! It is outside the keyspace, so `DEL`, `FLUSHALL`, expiry and eviction do not change it.
//!
//! To add a record type, implement [`Record`], take a new number in [`namespace_id`], and list
//! `Namespace::of` it in its command group.

mod bulk_removal;
mod diagnostics;
mod export;
mod file;
mod fingerprints;
mod gc;
mod import;
mod lifecycle;
mod memtable;
#[cfg(test)]
pub mod merge_laws;
mod namespace;
mod page;
mod propagation;
mod record_key;
mod row_loader;
mod rows;
mod schema;
mod snapshot;
mod store;
mod transfer_item;
mod writer;

pub use diagnostics::{add_diagnostics, add_info_fields};
pub use export::{ExportFilter, ExportPage, ScanCursor};
pub use gc::{collect_garbage_now, schedule_gc};
pub use import::{import, import_from_peer, merge_local};
pub use lifecycle::{FILE_NAME, close, on_cron, open, poll_takeover};
pub use namespace::{MergeSource, Merged, Namespace, Record, Scope, namespace_id};
pub use propagation::{put_and_replicate, put_and_replicate_later, replicate, replicate_queued};
pub use record_key::RecordKey;
pub use rows::OpenState;
pub use snapshot::AUX;
pub use store::{Ledger, WITH_NEXT_COMMIT, WriteSequence, make_timeout_error, wait_for_commit};
