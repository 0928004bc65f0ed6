//! A page of a memtable: a few rows side by side, in key order.
//!
//! Keys are prefix-compressed against the *page key*, which is not above any key in the page. The
//! memtable stores the page key.

use std::cmp::Ordering;
use std::ops::Range;
use std::slice::SliceIndex;

use super::record_key::RecordKey;

/// A larger page is split, unless it has only one row.
pub const MAX_PAGE_BYTES: usize = 768;

/// A key as the length of its common prefix with a page key, and its remaining bytes.
#[derive(Clone, Copy)]
pub struct CompressedKey<'a> {
    prefix_length: usize,
    suffix: &'a [u8],
}

impl<'a> CompressedKey<'a> {
    #[inline]
    pub fn new(page_key: &RecordKey, key: &'a [u8]) -> Self {
        let prefix_length = count_common_bytes(page_key.as_bytes(), key);
        Self { prefix_length, suffix: &key[prefix_length..] }
    }

    /// Compresses the key against `new_page_key`, a key of the same page that is not above it.
    fn recompress(self, new_page_key: Self) -> Self {
        if self.prefix_length < new_page_key.prefix_length {
            return self;
        }
        let length = count_common_bytes(new_page_key.suffix, self.suffix);
        Self { prefix_length: self.prefix_length + length, suffix: &self.suffix[length..] }
    }

    /// Whether the uncompressed key is `key`.
    pub fn matches(self, page_key: &RecordKey, key: &[u8]) -> bool {
        key.strip_prefix(&page_key.as_bytes()[..self.prefix_length]) == Some(self.suffix)
    }

    pub fn decompress(self, page_key: &RecordKey) -> RecordKey {
        page_key.replace_tail(self.prefix_length, self.suffix)
    }

    /// Returns the order of the uncompressed keys. Neither is below the page key, so the key that
    /// differs from it at an earlier byte is the greater.
    #[inline(always)]
    fn compare(self, other: Self) -> Ordering {
        // Most suffixes differ in their first byte, so a loop is faster than `memcmp`.
        let compare_suffixes = || self.suffix.iter().cmp(other.suffix);
        other.prefix_length.cmp(&self.prefix_length).then_with(compare_suffixes)
    }
}

#[inline]
fn count_common_bytes(left: &[u8], right: &[u8]) -> usize {
    left.iter().zip(right).take_while(|(left, right)| left == right).count()
}

/// Encoded as four varints, the key's suffix and the payload.
#[derive(Clone, Copy)]
pub struct PageRow<'a> {
    pub key: CompressedKey<'a>,
    pub touched_hour: u32,
    pub payload: &'a [u8],
}

impl<'a> PageRow<'a> {
    fn encode_into(self, bytes: &mut Vec<u8>) {
        let Self { key: CompressedKey { prefix_length, suffix }, touched_hour, payload } = self;
        crate::codec::encode_into(
            bytes,
            &(prefix_length, suffix.len(), payload.len(), touched_hour),
        );
        bytes.extend_from_slice(suffix);
        bytes.extend_from_slice(payload);
    }

    /// Returns the first row of `bytes`, and the bytes after it.
    #[inline(always)]
    fn decode(bytes: &'a [u8]) -> (Self, &'a [u8]) {
        let (prefix_length, rest) = split_varint(bytes);
        let (suffix_length, rest) = split_varint(rest);
        let (payload_length, rest) = split_varint(rest);
        let (touched_hour, rest) = split_varint(rest);
        let (suffix, rest) = rest.split_at(suffix_length as usize);
        let (payload, rest) = rest.split_at(payload_length as usize);
        let key = CompressedKey { prefix_length: prefix_length as usize, suffix };
        (Self { key, touched_hour, payload }, rest)
    }
}

/// Most numbers have one or two bytes, and postcard is slow for those.
#[inline(always)]
fn split_varint(bytes: &[u8]) -> (u32, &[u8]) {
    match bytes {
        [byte @ 0..0x80, rest @ ..] => (u32::from(*byte), rest),
        [low, high @ 0..0x80, rest @ ..] => (u32::from(low & 0x7f) | u32::from(*high) << 7, rest),
        _ => split_long_varint(bytes),
    }
}

#[cold]
fn split_long_varint(bytes: &[u8]) -> (u32, &[u8]) {
    postcard::take_from_bytes(bytes).expect("only encoded rows are stored")
}

#[derive(Default)]
pub struct Page {
    bytes: Vec<u8>,
    row_count: usize,
}

impl Page {
    pub fn is_oversized(&self) -> bool {
        self.bytes.len() > MAX_PAGE_BYTES && self.row_count > 1
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Iterates over the rows in a byte `range` whose ends are row boundaries.
    pub fn iter(
        &self,
        range: impl SliceIndex<[u8], Output = [u8]>,
    ) -> impl Iterator<Item = PageRow<'_>> {
        let mut rest = &self.bytes[range];
        std::iter::from_fn(move || {
            let row;
            (row, rest) = (!rest.is_empty()).then(|| PageRow::decode(rest))?;
            Some(row)
        })
    }

    /// Returns the byte range and the row of `key`, or else the empty range where it belongs.
    pub fn find(&self, key: CompressedKey) -> (Range<usize>, Option<PageRow<'_>>) {
        let mut start = 0;
        while start < self.bytes.len() {
            let (row, rest) = PageRow::decode(&self.bytes[start..]);
            let end = self.bytes.len() - rest.len();
            match row.key.compare(key) {
                Ordering::Less => start = end,
                Ordering::Equal => return (start..end, Some(row)),
                Ordering::Greater => break,
            }
        }
        (start..start, None)
    }

    /// Appends `row` and returns its byte offset. Only this change leaves spare capacity.
    pub fn push(&mut self, row: PageRow) -> usize {
        let offset = self.bytes.len();
        row.encode_into(&mut self.bytes);
        self.row_count += 1;
        offset
    }

    /// Replaces the row in `range`, if it has one, with `row`, if there is one.
    pub fn replace(&mut self, range: Range<usize>, row: Option<PageRow>) {
        let mut encoded_row = Vec::new();
        if let Some(row) = row {
            encoded_row.reserve(row.key.suffix.len() + row.payload.len() + 8);
            row.encode_into(&mut encoded_row);
            self.row_count += 1;
        }
        self.row_count -= usize::from(!range.is_empty());
        if range.len() == encoded_row.len() {
            self.bytes[range].copy_from_slice(&encoded_row);
        } else {
            self.bytes =
                [&self.bytes[..range.start], &encoded_row, &self.bytes[range.end..]].concat();
        }
    }

    /// Returns the byte offset of the middle row.
    pub fn get_middle_offset(&self) -> usize {
        let rest = (0..self.row_count / 2).fold(&self.bytes[..], |rest, _| PageRow::decode(rest).1);
        self.bytes.len() - rest.len()
    }

    /// Moves the rows from the byte `offset` on to a new page. Returns it with its page key, which is
    /// the key of its first row.
    pub fn split_off(&mut self, page_key: &RecordKey, offset: usize) -> Option<(RecordKey, Self)> {
        let first_key = self.iter(offset..).next()?.key;
        let (new_page_key, mut new_page) = (first_key.decompress(page_key), Self::default());
        for row in self.iter(offset..) {
            new_page.push(PageRow { key: row.key.recompress(first_key), ..row });
        }
        self.bytes.truncate(offset);
        self.row_count -= new_page.row_count;
        self.bytes.shrink_to_fit();
        new_page.bytes.shrink_to_fit();
        Some((new_page_key, new_page))
    }
}
