//! Sets of a cluster's slots.

use std::collections::BTreeMap;
use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use crate::request::cluster::SLOT_COUNT;

/// The first and the last slot of a range.
type SlotRange = (u16, u16);

/// A bitmap, serialized as ascending ranges. It has no trailing zero word, so equal sets are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Vec<SlotRange>", into = "Vec<SlotRange>")]
pub struct SlotSet(Vec<u64>);

impl SlotSet {
    #[inline]
    pub fn contains(&self, slot: usize) -> bool {
        self.0.get(slot / 64).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let indexes = (0..self.0.len()).filter(|index| self.0[*index] != 0);
        indexes.flat_map(|index| index * 64..(index + 1) * 64).filter(|slot| self.contains(*slot))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(left, right)| left & right != 0)
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let get_word = |set: &Self, index| set.0.get(index).copied().unwrap_or(0);
        let indexes = 0..self.0.len().max(other.0.len());
        let mut words =
            Vec::from_iter(indexes.map(|i| operation(get_word(self, i), get_word(other, i))));
        while words.pop_if(|word| *word == 0).is_some() {}
        Self(words)
    }
}

/// Ignores numbers that are not slots.
impl FromIterator<usize> for SlotSet {
    fn from_iter<I: IntoIterator<Item = usize>>(slots: I) -> Self {
        let mut words = Vec::new();
        for slot in slots.into_iter().filter(|slot| *slot < SLOT_COUNT) {
            words.resize(words.len().max(slot / 64 + 1), 0);
            words[slot / 64] |= 1 << (slot % 64);
        }
        Self(words)
    }
}

impl From<SlotSet> for Vec<SlotRange> {
    fn from(set: SlotSet) -> Self {
        let mut ranges = Self::new();
        for slot in set.iter().map(|slot| slot as u16) {
            match ranges.last_mut() {
                Some((_, last)) if *last + 1 == slot => *last = slot,
                _ => ranges.push((slot, slot)),
            }
        }
        ranges
    }
}

impl TryFrom<Vec<SlotRange>> for SlotSet {
    type Error = &'static str;

    fn try_from(ranges: Vec<SlotRange>) -> Result<Self, Self::Error> {
        let bounds = ranges.iter().flat_map(|(first, last)| [*first, *last]).map(usize::from);
        if !bounds.chain([SLOT_COUNT - 1]).is_sorted() {
            return Err("slot ranges must be ascending and below 16384");
        }
        Ok(ranges.into_iter().flat_map(|(first, last)| first..=last).map(usize::from).collect())
    }
}

impl BitOr for &SlotSet {
    type Output = SlotSet;

    fn bitor(self, other: Self) -> SlotSet {
        self.combine(other, |left, right| left | right)
    }
}

impl BitAnd for &SlotSet {
    type Output = SlotSet;

    fn bitand(self, other: Self) -> SlotSet {
        self.combine(other, |left, right| left & right)
    }
}

impl Sub for &SlotSet {
    type Output = SlotSet;

    fn sub(self, other: Self) -> SlotSet {
        self.combine(other, |left, right| left & !right)
    }
}

impl BitOrAssign<&Self> for SlotSet {
    fn bitor_assign(&mut self, other: &Self) {
        *self = &*self | other;
    }
}

impl SubAssign<&Self> for SlotSet {
    fn sub_assign(&mut self, other: &Self) {
        *self = &*self - other;
    }
}

/// A non-empty set of slots for each of some node IDs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SlotsByNode(BTreeMap<String, SlotSet>);

impl SlotsByNode {
    pub fn get(&self, node: &str) -> &SlotSet {
        static EMPTY: SlotSet = SlotSet(Vec::new());
        self.0.get(node).unwrap_or(&EMPTY)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &SlotSet)> {
        self.0.iter().map(|(node, slots)| (node.as_str(), slots))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find_nodes(&self, slot: usize) -> impl Iterator<Item = &str> {
        self.iter().filter(move |(_, slots)| slots.contains(slot)).map(|(node, _)| node)
    }

    pub fn get_union(&self) -> SlotSet {
        self.0.values().fold(SlotSet::default(), |union, slots| &union | slots)
    }

    pub fn add(&mut self, node: &str, slots: &SlotSet) {
        if !slots.is_empty() {
            *self.0.entry(node.into()).or_default() |= slots;
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(node, slots)| self.add(node, slots));
    }

    pub fn remove(&mut self, node: &str, slots: &SlotSet) {
        let remaining = &self.take_node(node) - slots;
        self.add(node, &remaining);
    }

    pub fn take_node(&mut self, node: &str) -> SlotSet {
        self.0.remove(node).unwrap_or_default()
    }

    pub fn retain_nodes(&mut self, is_retained: impl Fn(&str) -> bool) {
        self.0.retain(|node, _| is_retained(node));
    }

    /// Returns each node's part of `slots`.
    pub fn select(&self, slots: &SlotSet) -> Self {
        let mut selected = Self::default();
        self.iter().for_each(|(node, own)| selected.add(node, &(own & slots)));
        selected
    }

    /// Like [`Self::select`], and removes what it returns.
    pub fn take_slots(&mut self, slots: &SlotSet) -> Self {
        let selected = self.select(slots);
        selected.iter().for_each(|(node, slots)| self.remove(node, slots));
        selected
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn operations_and_ranges_match_those_of_an_ordinary_set() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut generate_slot = || [0, 60, SLOT_COUNT - 8][rng.usize(..3)] + rng.usize(..8);
            let [a, b] = [(); 2].map(|()| BTreeSet::from_iter((0..6).map(|_| generate_slot())));
            let [left, right] = [&a, &b].map(|slots| SlotSet::from_iter(slots.iter().copied()));
            assert_eq!(&left | &right, SlotSet::from_iter(&a | &b));
            assert_eq!(&left & &right, SlotSet::from_iter(&a & &b));
            assert_eq!(&left - &right, SlotSet::from_iter(&a - &b));
            assert_eq!(BTreeSet::from_iter(left.iter()), a);
            assert_eq!(SlotSet::try_from(Vec::from(left.clone())), Ok(left));
        }
    }

    #[test]
    fn ranges_that_are_unordered_or_out_of_bounds_are_rejected() {
        for ranges in [vec![(2, 1)], vec![(0, 9), (5, 12)], vec![(0, 16_384)]] {
            assert!(SlotSet::try_from(ranges).is_err());
        }
    }
}
