//! The locks that this process has granted or extended, by a hash of their keys.
//!
//! An exclusive lock is a plain string, so `SERIALOCK.SCAN` cannot tell it from any other without
//! this index. Mutual exclusion does not depend on it.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::time::clock::WallTime;

/// With a million locks, a resize or a cleanup of one shard visits 16,000 entries.
const SHARD_COUNT: usize = 64;
/// A cleanup does not shrink a shard below this capacity.
const MIN_SHARD_CAPACITY: usize = 16;

/// A database number and a key.
pub type LockKey<'a> = (i32, &'a [u8]);

#[derive(Clone, Copy)]
pub struct IndexEntry {
    key_hash: u64,
    token_hash: u64,
    /// `None` if the lock was only extended here.
    pub acquired_at: Option<WallTime>,
    expires_at: WallTime,
}

pub struct GrantIndex {
    shards: [HashTable<IndexEntry>; SHARD_COUNT],
    hasher: DefaultHashBuilder,
    next_cleanup_shard: usize,
}

impl Default for GrantIndex {
    fn default() -> Self {
        let shards = [const { HashTable::new() }; SHARD_COUNT];
        Self { shards, hasher: DefaultHashBuilder::default(), next_cleanup_shard: 0 }
    }
}

/// `HashTable` uses the lowest and the highest bits of a hash.
fn get_shard_index(key_hash: u64) -> usize {
    (key_hash >> 32) as usize % SHARD_COUNT
}

impl GrantIndex {
    /// Records that `key` is held until `expires_at` or later. `token` is `None` for a lock with many
    /// holders. `was_free` is true if the lock had no holder before `now`.
    #[inline]
    pub fn insert(
        &mut self,
        key: LockKey,
        token: Option<&[u8]>,
        was_free: bool,
        (now, expires_at): (WallTime, WallTime),
    ) {
        let (key_hash, token_hash) = (self.hasher.hash_one(key), self.hasher.hash_one(token));
        let new =
            IndexEntry { key_hash, token_hash, acquired_at: was_free.then_some(now), expires_at };
        let shard = &mut self.shards[get_shard_index(key_hash)];
        match shard.find_mut(key_hash, |entry| entry.key_hash == key_hash) {
            Some(entry) if was_free || entry.token_hash != token_hash || entry.expires_at < now => {
                *entry = new
            }
            Some(entry) => entry.expires_at = entry.expires_at.max(expires_at),
            None => {
                if shard.len() == shard.capacity() {
                    remove_expired(shard, now);
                }
                shard.insert_unique(key_hash, new, |entry| entry.key_hash);
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, key: LockKey) {
        let key_hash = self.hasher.hash_one(key);
        let shard = &mut self.shards[get_shard_index(key_hash)];
        if let Ok(entry) = shard.find_entry(key_hash, |entry| entry.key_hash == key_hash) {
            entry.remove();
        }
    }

    pub fn find_by_key(&self, key: LockKey, now: WallTime) -> Option<IndexEntry> {
        let key_hash = self.hasher.hash_one(key);
        let shard = &self.shards[get_shard_index(key_hash)];
        let entry = shard.find(key_hash, |entry| entry.key_hash == key_hash);
        entry.copied().filter(|entry| now <= entry.expires_at)
    }

    /// `token` is as in [`Self::insert`].
    pub fn find(&self, key: LockKey, token: Option<&[u8]>, now: WallTime) -> Option<IndexEntry> {
        self.find_by_key(key, now).filter(|entry| entry.token_hash == self.hasher.hash_one(token))
    }

    /// Frees the memory of expired locks, in a different shard with each call.
    pub fn clean_up_next_shard(&mut self, now: WallTime) {
        self.next_cleanup_shard = (self.next_cleanup_shard + 1) % SHARD_COUNT;
        let shard = &mut self.shards[self.next_cleanup_shard];
        if shard.capacity() > 2 * MIN_SHARD_CAPACITY {
            remove_expired(shard, now);
        }
    }
}

/// Leaves as much free capacity as there are entries, so that the cost per insert is constant.
#[cold]
fn remove_expired(shard: &mut HashTable<IndexEntry>, now: WallTime) {
    shard.retain(|entry| now <= entry.expires_at);
    shard.shrink_to((4 * shard.len()).max(MIN_SHARD_CAPACITY), |entry| entry.key_hash);
    shard.reserve(shard.len(), |entry| entry.key_hash);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_follows_the_number_of_unexpired_locks() {
        let get_capacity =
            |index: &GrantIndex| index.shards.iter().map(HashTable::capacity).sum::<usize>();
        let mut index = GrantIndex::default();
        for time in 0..200_000i64 {
            let times = (WallTime(time), WallTime(time + 5000));
            index.insert((0, &time.to_le_bytes()), None, true, times);
        }
        let find = |time: i64| index.find((0, &time.to_le_bytes()), None, WallTime(200_000));
        assert!((195_000..200_000).all(|time| find(time).is_some()) && find(194_999).is_none());
        assert!(get_capacity(&index) < 40_000, "{}", get_capacity(&index));
        (0..SHARD_COUNT).for_each(|_| index.clean_up_next_shard(WallTime(300_000)));
        assert!(get_capacity(&index) <= SHARD_COUNT * 2 * MIN_SHARD_CAPACITY);
    }
}
