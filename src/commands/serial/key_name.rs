//! The names that a counter may have.

use crate::ledger::RecordKey;
use crate::request::args::MAX_NAME_BYTES;
use crate::request::{Arg, Result};

/// Rejects a key that is not plain text or is too long: it is part of every serial and a row of the
/// ledger.
#[inline]
pub fn check_key(key: Arg) -> Result<()> {
    key.to_plain_bytes()?;
    key.limit_length(MAX_NAME_BYTES).map(drop)
}

/// Returns `None` for a key that is too long to issue numbers. A value can still be renamed to one.
pub fn to_record_key(db: i32, key: &[u8]) -> Option<RecordKey> {
    (db >= 0 && key.len() <= MAX_NAME_BYTES).then(|| RecordKey::new(db, key))
}
