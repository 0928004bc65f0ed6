//! The redo log's entries for locks.

use serde::{Deserialize, Serialize};

use super::mode::Mode;
use crate::codec;
use crate::recovery::MAX_SHORT_LOCK_TTL_MS;
use crate::recovery::redo_log::{self, Topic};
use crate::request::{Call, Result};
use crate::time::clock::WallTime;

/// The payload of an entry.
#[derive(Serialize, Deserialize)]
pub struct LockChange<'a> {
    #[serde(with = "serde_bytes")]
    pub key: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub token: &'a [u8],
    pub mode: Mode,
    /// `None` for a release.
    pub until: Option<WallTime>,
    /// The lock had no holder before this change.
    pub was_free: bool,
}

impl LockChange<'_> {
    #[inline]
    pub fn append_to_log(&self, call: &Call) -> Result<()> {
        // The ledger has a record of each long lock, so a gap in the log cannot hide one.
        let short_expiry = self.until.filter(|until| *until - call.now() <= MAX_SHORT_LOCK_TTL_MS);
        redo_log::append_change(call, Topic::Locks, short_expiry.unwrap_or_default(), |payload| {
            codec::encode_into(payload, self)
        })
    }
}
