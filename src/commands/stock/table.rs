//! An append-only table of named rows.
//!
//! A row ID never changes, so it is a stable cursor. Rows are paged and the index is sharded, so no
//! insert copies or rehashes the whole table.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Index, IndexMut};

use hashbrown::{DefaultHashBuilder, HashTable};

pub const PAGE_ROWS: usize = 256;
const SHARD_BITS: u32 = 8;
/// A smaller table has one shard and an empty table has none, so that a small sale stays small.
const MIN_SHARDED_ROWS: usize = 4096;

pub type RowId = u32;

struct Page<T> {
    names: Vec<u8>,
    name_ends: Vec<u32>,
    values: Vec<T>,
}

/// Stores the hash, so that a shard can be resized without reading its rows.
#[derive(Clone, Copy)]
struct Bucket {
    hash: u32,
    id: RowId,
}

pub struct Table<T> {
    pages: Vec<Page<T>>,
    shards: Vec<HashTable<Bucket>>,
    hasher: DefaultHashBuilder,
    row_count: usize,
    name_bytes: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            shards: Vec::new(),
            hasher: DefaultHashBuilder::default(),
            row_count: 0,
            name_bytes: 0,
        }
    }
}

/// `HashTable` takes the bucket index from the low bits of a hash and the tag from the high bits.
fn widen_hash(hash: u32) -> u64 {
    u64::from(hash) | u64::from(hash) << (32 + SHARD_BITS)
}

impl<T> Table<T> {
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn get_name(&self, id: RowId) -> &[u8] {
        let (page, row) = (&self.pages[id as usize / PAGE_ROWS], id as usize % PAGE_ROWS);
        let start = row.checked_sub(1).map_or(0, |previous| page.name_ends[previous]);
        &page.names[start as usize..page.name_ends[row] as usize]
    }

    pub fn find(&self, name: &[u8]) -> Option<RowId> {
        let hash = (self.row_count > 0).then(|| self.hash_name(name))?;
        let is_match = |bucket: &Bucket| bucket.hash == hash && self.get_name(bucket.id) == name;
        self.shards[self.get_shard_index(hash)]
            .find(widen_hash(hash), is_match)
            .map(|bucket| bucket.id)
    }

    /// Prefetches the index entry for `name` into the CPU cache.
    #[inline(always)]
    pub fn prefetch(&self, name: &[u8]) {
        if self.row_count > 0 {
            let hash = self.hash_name(name);
            std::hint::black_box(
                self.shards[self.get_shard_index(hash)].iter_hash(widen_hash(hash)),
            );
        }
    }

    /// `name` must not exist in the table.
    pub fn push(&mut self, name: &[u8], value: T) -> RowId {
        if self.row_count == 0 {
            self.shards = vec![HashTable::new()];
        } else if self.row_count == MIN_SHARDED_ROWS {
            let only_shard =
                std::mem::replace(&mut self.shards, vec![HashTable::new(); 1 << SHARD_BITS]);
            only_shard.into_iter().flatten().for_each(|bucket| self.add_to_index(bucket));
        }
        if self.row_count.is_multiple_of(PAGE_ROWS) {
            self.start_page();
        }
        let (id, page) = (self.row_count as RowId, &mut self.pages[self.row_count / PAGE_ROWS]);
        page.names.extend_from_slice(name);
        page.name_ends.push(page.names.len() as u32);
        page.values.push(value);
        self.row_count += 1;
        self.name_bytes += name.len();
        self.add_to_index(Bucket { hash: self.hash_name(name), id });
        id
    }

    /// The first page grows on demand. Each later page is preallocated with the size of the
    /// previous one.
    fn start_page(&mut self) {
        let (rows, bytes) = self.pages.last_mut().map_or((0, 0), |full| {
            full.names.shrink_to_fit();
            (PAGE_ROWS, full.names.len())
        });
        self.pages.push(Page {
            names: Vec::with_capacity(bytes),
            name_ends: Vec::with_capacity(rows),
            values: Vec::with_capacity(rows),
        });
    }

    fn add_to_index(&mut self, bucket: Bucket) {
        let shard = self.get_shard_index(bucket.hash);
        self.shards[shard]
            .insert_unique(widen_hash(bucket.hash), bucket, |bucket| widen_hash(bucket.hash));
    }

    #[inline(always)]
    fn hash_name(&self, name: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name);
        hasher.finish() as u32
    }

    fn get_shard_index(&self, hash: u32) -> usize {
        (hash >> (32 - SHARD_BITS)) as usize & (self.shards.len() - 1)
    }

    pub fn heap_bytes(&self) -> usize {
        let index: usize =
            self.shards.iter().map(|shard| size_of_val(shard) + shard.allocation_size()).sum();
        index
            + self.name_bytes
            + self.row_count * (size_of::<T>() + size_of::<u32>())
            + self.pages.capacity() * size_of::<Page<T>>()
    }
}

impl<T> Index<RowId> for Table<T> {
    type Output = T;

    fn index(&self, id: RowId) -> &T {
        &self.pages[id as usize / PAGE_ROWS].values[id as usize % PAGE_ROWS]
    }
}

impl<T> IndexMut<RowId> for Table<T> {
    fn index_mut(&mut self, id: RowId) -> &mut T {
        &mut self.pages[id as usize / PAGE_ROWS].values[id as usize % PAGE_ROWS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_found_before_and_after_sharding() {
        let mut table = Table::default();
        let name = |number| format!("order-{number}").into_bytes();
        for number in 0..10_000 {
            assert_eq!(table.find(&name(number)), None);
            assert_eq!(table.push(&name(number), number), number);
            assert_eq!(table.find(&name(number / 2)).map(|id| table[id]), Some(number / 2));
        }
    }
}
