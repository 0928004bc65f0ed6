//! A set of record fingerprints, which a load first fills and then searches once for each key.
//!
//! The keys come in random order, so cache misses dominate. A `HashSet` has two for each insertion and
//! each search. This table has one, and those of the insertions overlap, since it is built all at once.

use std::num::NonZeroU64;

use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Default)]
pub struct FingerprintSet {
    fingerprints: Vec<NonZeroU64>,
    /// With linear probing, and at most half full. Empty until the first search after an insertion.
    slots: Vec<Option<NonZeroU64>>,
}

fn compute_fingerprint(namespace: u8, key: &[u8], payload: &[u8]) -> NonZeroU64 {
    let hash = xxh3_64_with_seed(payload, xxh3_64_with_seed(key, namespace.into()));
    NonZeroU64::new(hash).unwrap_or(NonZeroU64::MAX)
}

impl FingerprintSet {
    pub fn insert(&mut self, namespace: u8, key: &[u8], payload: &[u8]) {
        self.fingerprints.push(compute_fingerprint(namespace, key, payload));
        self.slots.clear();
    }

    pub fn contains(&mut self, namespace: u8, key: &[u8], payload: &[u8]) -> bool {
        if self.slots.is_empty() {
            self.slots = vec![None; 2 * self.fingerprints.len() + 1];
            for &fingerprint in &self.fingerprints {
                *find_slot(&mut self.slots, fingerprint) = Some(fingerprint);
            }
        }
        find_slot(&mut self.slots, compute_fingerprint(namespace, key, payload)).is_some()
    }
}

/// Returns the slot that has `fingerprint`, or else the empty one where it belongs.
fn find_slot(slots: &mut [Option<NonZeroU64>], fingerprint: NonZeroU64) -> &mut Option<NonZeroU64> {
    let mut index = fingerprint.get() as usize % slots.len();
    while slots[index].is_some_and(|other| other != fingerprint) {
        index = (index + 1) % slots.len();
    }
    &mut slots[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contains_only_the_inserted_records() {
        let mut set = FingerprintSet::default();
        for (start, end) in [(0, 0), (0, 1), (1, 100), (100, 200_000u32)] {
            (start..end).for_each(|number| set.insert(1, &number.to_be_bytes(), b"payload"));
            for number in 0..end + 100 {
                let key = &number.to_be_bytes();
                assert_eq!(set.contains(1, key, b"payload"), number < end);
                assert!(!set.contains(2, key, b"payload") && !set.contains(1, key, b"other"));
            }
        }
    }
}
