//! The one encoding of stored data. A payload is a version byte and then items in postcard's format.
//!
//! A value is the list of changes that builds it, so RDB, `DUMP`, AOF rewrite, replication and the
//! digest all carry the same payloads.

use serde::{Deserialize, Serialize};

/// A large value is split into payloads of about this size.
const TARGET_PAYLOAD_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the data is damaged")]
    Corrupt,
    #[error("the data has format {0}, which needs a newer serialock")]
    UnsupportedVersion(u8),
}

impl DecodeError {
    pub fn ensure_valid(is_valid: bool) -> Result<(), Self> {
        is_valid.then_some(()).ok_or(Self::Corrupt)
    }
}

/// An item of a payload.
pub trait Versioned<'a>: Serialize + Sized {
    /// The newest version.
    const VERSION: u8;

    /// The version that `Serialize` writes for this item: the oldest that holds it, so that during a
    /// rolling upgrade a replica of the previous release can apply it. A payload has the highest
    /// version of its items, so that one must also decode the others.
    fn get_version(&self) -> u8 {
        Self::VERSION
    }

    /// Decodes one item. It must handle every `version` that a release has written.
    fn read(version: u8, input: &mut Decoder<'a>) -> Result<Self, DecodeError>;
}

/// Implements [`Versioned`] for a type whose layout has never changed.
#[macro_export]
macro_rules! first_version {
    ($type:ty) => {
        impl<'a> $crate::codec::Versioned<'a> for $type {
            const VERSION: u8 = 1;

            fn read(
                version: u8,
                input: &mut $crate::codec::Decoder<'a>,
            ) -> std::result::Result<Self, $crate::codec::DecodeError> {
                match version {
                    1 => input.read_item(),
                    _ => Err($crate::codec::DecodeError::Corrupt),
                }
            }
        }
    };
}

/// The bytes of a payload that are not decoded yet.
pub struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn read_item<T: Deserialize<'a>>(&mut self) -> Result<T, DecodeError> {
        let item;
        (item, self.0) = postcard::take_from_bytes(self.0).map_err(|_| DecodeError::Corrupt)?;
        Ok(item)
    }
}

pub fn encode<'a, T: Versioned<'a>>(items: &[T]) -> Vec<u8> {
    let mut payload = Vec::with_capacity(128);
    payload.push(items.iter().map(T::get_version).max().unwrap_or(T::VERSION));
    items.iter().fold(payload, append_item)
}

/// Encodes any number of items in bounded memory.
pub fn encode_chunks<'a, T: Versioned<'a>>(
    items: impl Iterator<Item = T>,
    mut emit: impl FnMut(&[u8]),
) {
    let mut payload = Vec::with_capacity(128);
    let mut items = items.peekable();
    while let Some(item) = items.next() {
        match payload.first_mut() {
            Some(version) => *version = item.get_version().max(*version),
            None => payload.push(item.get_version()),
        }
        payload = append_item(payload, &item);
        if payload.len() >= TARGET_PAYLOAD_BYTES || items.peek().is_none() {
            emit(&payload);
            payload.clear();
        }
    }
}

/// Encodes `item` with no version byte, for use in memory only.
pub fn encode_unversioned(item: &impl Serialize) -> Vec<u8> {
    append_item(Vec::with_capacity(64), item)
}

/// Appends `item` to `buffer`, with no version byte.
#[inline(always)]
pub fn encode_into(buffer: &mut Vec<u8>, item: &impl Serialize) {
    postcard::serialize_with_flavor(item, buffer).expect("writing to memory cannot fail");
}

/// Returns `payload` without its last item, if that is `item`.
pub fn strip_last_item(payload: &[u8], item: u32) -> Option<&[u8]> {
    payload.strip_suffix(postcard::to_slice(&item, &mut [0; 5]).expect("a u32 has 5 bytes at most"))
}

fn append_item(mut payload: Vec<u8>, item: &impl Serialize) -> Vec<u8> {
    encode_into(&mut payload, item);
    payload
}

#[inline]
fn split_version(payload: &[u8], max_version: u8) -> Result<(u8, Decoder<'_>), DecodeError> {
    let (&version, items) = payload.split_first().ok_or(DecodeError::Corrupt)?;
    if version > max_version {
        return Err(DecodeError::UnsupportedVersion(version));
    }
    Ok((version, Decoder(items)))
}

pub fn decode<'a, T: Versioned<'a>>(
    payload: &'a [u8],
    mut on_item: impl FnMut(T) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    let (version, mut input) = split_version(payload, T::VERSION)?;
    while !input.0.is_empty() {
        on_item(T::read(version, &mut input)?)?;
    }
    Ok(())
}

pub fn decode_all<'a, T: Versioned<'a>>(payload: &'a [u8]) -> Result<Vec<T>, DecodeError> {
    let mut items = Vec::new();
    decode(payload, |item| {
        items.push(item);
        Ok(())
    })?;
    Ok(items)
}

pub fn decode_one<'a, T: Versioned<'a>>(payload: &'a [u8]) -> Result<T, DecodeError> {
    let (version, mut input) = split_version(payload, T::VERSION)?;
    let item = T::read(version, &mut input)?;
    DecodeError::ensure_valid(input.is_empty()).map(|()| item)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Version 1 had no sign.
    impl Versioned<'_> for i64 {
        const VERSION: u8 = 2;

        fn read(version: u8, input: &mut Decoder) -> Result<Self, DecodeError> {
            match version {
                1 => input.read_item::<u32>().map(i64::from),
                2 => input.read_item(),
                _ => Err(DecodeError::Corrupt),
            }
        }
    }

    #[test]
    fn chunks_decode_to_all_items() {
        let (mut chunk_count, mut items) = (0, Vec::<i64>::new());
        encode_chunks(0..100_000i64, |chunk| {
            chunk_count += 1;
            items.extend(decode_all::<i64>(chunk).unwrap());
        });
        assert!(chunk_count > 1 && items == Vec::from_iter(0..100_000));
    }

    #[test]
    fn decodes_older_version_and_rejects_truncated_or_newer_payload() {
        assert_eq!([[1, 6], [2, 6]].map(|payload| decode_one(&payload)), [Ok(6i64), Ok(3)]);
        assert_eq!(decode_one::<i64>(&encode(&[i64::MAX])[..5]), Err(DecodeError::Corrupt));
        assert_eq!(decode_one::<i64>(&[]), Err(DecodeError::Corrupt));
        assert_eq!(decode_one::<i64>(&[3, 7]), Err(DecodeError::UnsupportedVersion(3)));
    }
}
