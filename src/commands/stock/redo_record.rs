//! The format of the redo log's entries for sales.
//!
//! Each change has the sale's fingerprint before and after it. A replay applies a change only to a
//! sale with the first, and verifies its result against the second.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::codec;
use crate::host::Server;
use crate::recovery::{DataEpoch, redo_log};
use crate::request::StreamId;
use crate::time::clock::WallTime;

/// A hash of a sale. An array has a shorter encoding than a random integer.
pub type Fingerprint = [u8; 8];
/// The fingerprint of a key that holds no sale.
pub const NO_SALE: Fingerprint = [0; 8];

/// An entry's payload is a sequence of these. Stored by
/// position: add new variants at the end.
#[derive(Serialize, Deserialize)]
pub enum Record<'a> {
    /// The stream that the following records append to.
    Stream(#[serde(with = "serde_bytes")] &'a [u8]),
    /// `change_count` changes in the format `version` follow it.
    Changes {
        #[serde(with = "serde_bytes")]
        key: &'a [u8],
        before: Fingerprint,
        after: Fingerprint,
        stream_ids: SmallVec<StreamId, 1>,
        version: u8,
        change_count: usize,
    },
    /// `RESTORE`, `MIGRATE` or `COPY` has created a sale, whose contents are not logged.
    Import(#[serde(with = "serde_bytes")] &'a [u8], Fingerprint),
    /// A sale was deleted, renamed, moved, expired or evicted. The entry's epoch identifies this
    /// departure.
    Unlink(#[serde(with = "serde_bytes")] &'a [u8], Fingerprint),
    /// The expiry of the key in the next `Changes`. Without it, that key has none.
    Expiry(WallTime),
    /// The source of `COPY`. The entry's epoch identifies the copy's departure.
    Copy(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The sale that departed in `source_epoch`, or an imported one, is now in `key`.
    Arrival {
        #[serde(with = "serde_bytes")]
        key: &'a [u8],
        fingerprint: Fingerprint,
        source_epoch: DataEpoch,
        is_in_doubt: bool,
    },
    /// The sale that departed in this epoch has been freed, unless it has arrived in another key.
    DepartureEnd(DataEpoch),
}

/// Returns the epoch of the entry.
pub fn log_key_event(server: &Server, db: i32, record: &Record) -> DataEpoch {
    redo_log::append_key_event(server, db, |payload| {
        codec::encode_into(payload, record);
    })
}
