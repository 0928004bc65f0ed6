//! The key of a record within its namespace.

use std::borrow::Borrow;
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

use crate::codec::DecodeError;
use crate::host::Server;
use crate::request::cluster::get_key_slot;

/// A database number in four bytes and then a key; or nothing, for a record about the whole server.
/// With a suffix, the number has [`HAS_SUFFIX`] set, and is followed by the key's length, the key and
/// the suffix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordKey(SmallVec<u8, 32>);

const HAS_SUFFIX: i32 = i32::MIN;
/// Replaces the database number, for a record about a whole slot.
const SLOT: i32 = i32::MAX;

impl RecordKey {
    pub const SERVER: Self = Self(SmallVec::new());

    pub fn new(db: i32, key: &[u8]) -> Self {
        let mut record_key = SmallVec::from(db.to_be_bytes());
        record_key.extend_from_slice_copy(key);
        Self(record_key)
    }

    /// For a key that has many records in one namespace.
    pub fn with_suffix(db: i32, key: &[u8], suffix: &[u8]) -> Self {
        let mut record_key = Self::new(db | HAS_SUFFIX, &(key.len() as u64).to_be_bytes());
        [key, suffix].iter().for_each(|bytes| record_key.0.extend_from_slice_copy(bytes));
        record_key
    }

    pub fn for_slot(slot: usize) -> Self {
        Self::new(SLOT, &(slot as u16).to_be_bytes())
    }

    /// `None` for a record about the whole server.
    pub fn slot(&self) -> Option<usize> {
        Some(match self.key()? {
            (SLOT, &[high, low]) => u16::from_be_bytes([high, low]).into(),
            (_, key) => get_key_slot(key),
        })
    }

    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        Self::validate(bytes).map(|()| Self(SmallVec::from(bytes)))
    }

    pub(super) fn validate(bytes: &[u8]) -> Result<(), DecodeError> {
        DecodeError::ensure_valid(bytes.is_empty() || split_key(bytes).is_some())
    }

    /// Returns the first `prefix_length` bytes followed by `tail`, which together must be a valid key.
    pub(super) fn replace_tail(&self, prefix_length: usize, tail: &[u8]) -> Self {
        let mut bytes = SmallVec::with_capacity(prefix_length + tail.len());
        bytes.extend_from_slice_copy(&self.0[..prefix_length]);
        bytes.extend_from_slice_copy(tail);
        Self(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the ranges of the keys in `db` without a suffix and with one. `None` is every database.
    pub(super) fn get_database_ranges(db: Option<i32>) -> [Range<Self>; 2] {
        let (first, end) = db.map_or((0, SLOT), |db| (db, db + 1));
        [0, HAS_SUFFIX].map(|flag| Self::new(first | flag, &[])..Self::new(end | flag, &[]))
    }

    /// `None` matches every database.
    pub fn is_in_db(&self, db: Option<i32>) -> bool {
        self.key().is_some_and(|(own, _)| db.is_none_or(|db| db == own))
    }

    pub fn key(&self) -> Option<(i32, &[u8])> {
        split_key(&self.0).map(|(db, key, _)| (db, key))
    }

    /// Whether its key is in the keyspace.
    pub fn exists(&self, server: &Server) -> bool {
        self.key().is_some_and(|(db, key)| server.has_key(db, key))
    }

    pub fn suffix(&self) -> &[u8] {
        split_key(&self.0).map_or(&[], |(.., suffix)| suffix)
    }
}

/// Returns the database number, the key and the suffix.
fn split_key(bytes: &[u8]) -> Option<(i32, &[u8], &[u8])> {
    let (db, rest) = bytes.split_first_chunk()?;
    let db = i32::from_be_bytes(*db);
    if db & HAS_SUFFIX == 0 {
        return Some((db, rest, &[]));
    }
    let (length, rest) = rest.split_first_chunk()?;
    let (key, suffix) = rest.split_at_checked(u64::from_be_bytes(*length).try_into().ok()?)?;
    Some((db & !HAS_SUFFIX, key, suffix))
}

impl Borrow<[u8]> for RecordKey {
    #[inline]
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for RecordKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_bytes())
    }
}

impl<'a> Deserialize<'a> for RecordKey {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffixed_key_parses_and_does_not_match_the_prefix_of_a_shorter_key() {
        let suffixed =
            RecordKey::from_bytes(RecordKey::with_suffix(3, b"ab", b"c").as_bytes()).unwrap();
        assert_eq!((suffixed.key(), suffixed.suffix()), (Some((3, &b"ab"[..])), &b"c"[..]));
        assert!(!suffixed.as_bytes().starts_with(RecordKey::with_suffix(3, b"a", b"").as_bytes()));
        assert!(RecordKey::from_bytes(&suffixed.as_bytes()[..13]).is_err());
    }
}
