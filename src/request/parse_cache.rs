//! Caches the result of parsing a call's options, because callers repeat the same ones.

use std::hash::{BuildHasher, Hasher};
use std::hint::cold_path;

use hashbrown::{DefaultHashBuilder, HashTable};

use super::error::Result;

const MAX_ENTRIES: usize = 1024;

struct CacheEntry<T> {
    hash: u64,
    context: Box<[u8]>,
    arguments: Box<[Box<[u8]>]>,
    parsed: T,
}

pub struct ParseCache<T> {
    entries: Vec<CacheEntry<T>>,
    index: HashTable<usize>,
    hasher: DefaultHashBuilder,
    last_hit_index: usize,
}

impl<T> Default for ParseCache<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            index: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            last_hit_index: 0,
        }
    }
}

impl<T> ParseCache<T> {
    #[inline(always)]
    pub fn find<'a>(
        &mut self,
        context: &[u8],
        arguments: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) -> Option<&mut T> {
        if !self
            .entries
            .get(self.last_hit_index)
            .is_some_and(|entry| entry.matches(context, arguments.clone()))
        {
            self.last_hit_index = self.search(context, arguments)?;
        }
        Some(&mut self.entries[self.last_hit_index].parsed)
    }

    /// `parse` must depend only on `context` and `arguments`, and must reject very long ones.
    #[inline]
    pub fn get_or_parse<'a>(
        &mut self,
        context: &[u8],
        arguments: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        parse: impl FnOnce() -> Result<T>,
    ) -> Result<&mut T> {
        if self.find(context, arguments.clone()).is_none() {
            self.last_hit_index = self.add(context, arguments, parse)?;
        }
        Ok(&mut self.entries[self.last_hit_index].parsed)
    }

    fn hash<'a>(&self, context: &[u8], arguments: impl Iterator<Item = &'a [u8]>) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(context);
        // This prefix distinguishes valid options, and bounds the work for a large argument.
        arguments.take(32).for_each(|argument| hasher.write(&argument[..argument.len().min(256)]));
        hasher.finish()
    }

    #[cold]
    #[inline(never)]
    fn search<'a>(
        &self,
        context: &[u8],
        arguments: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
    ) -> Option<usize> {
        let hash = self.hash(context, arguments.clone());
        self.index
            .find(hash, |index| self.entries[*index].matches(context, arguments.clone()))
            .copied()
    }

    #[inline(never)]
    fn add<'a>(
        &mut self,
        context: &[u8],
        arguments: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        parse: impl FnOnce() -> Result<T>,
    ) -> Result<usize> {
        let hash = self.hash(context, arguments.clone());
        let parsed = parse()?;
        if self.entries.len() == MAX_ENTRIES {
            self.entries.clear();
            self.index.clear();
        }
        self.index.insert_unique(hash, self.entries.len(), |index| self.entries[*index].hash);
        self.entries.push(CacheEntry {
            hash,
            context: context.into(),
            arguments: arguments.map(Box::from).collect(),
            parsed,
        });
        Ok(self.entries.len() - 1)
    }
}

impl<T> CacheEntry<T> {
    #[inline(always)]
    fn matches<'a>(
        &self,
        context: &[u8],
        mut arguments: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> bool {
        if arguments.len() != self.arguments.len() || !is_equal(context, &self.context) {
            cold_path();
            return false;
        }
        // The compiler does not inline `Iterator::all` here.
        for cached in &self.arguments {
            if arguments.next().is_none_or(|argument| !is_equal(argument, cached)) {
                cold_path();
                return false;
            }
        }
        true
    }
}

/// Most arguments are keywords and small numbers, for which a call of `memcmp` is slow.
#[inline(always)]
fn is_equal(left: &[u8], right: &[u8]) -> bool {
    match left.len() {
        length if length != right.len() => {
            cold_path();
            false
        }
        0..8 => left.iter().eq(right),
        _ => left == right,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distinguishes_arguments_and_bounds_memory() {
        let mut cache = ParseCache::default();
        let mut get = |arguments: &[&str], value| {
            *cache
                .get_or_parse(b"", arguments.iter().map(|argument| argument.as_bytes()), || {
                    Ok(value)
                })
                .unwrap()
        };
        assert_eq!(get(&["ab", "c"], 1), 1);
        assert_eq!(get(&["a", "bc"], 2), 2);
        assert_eq!(get(&["ab", "c"], 3), 1);
        (0..5000).for_each(|number| assert_eq!(get(&[&number.to_string()], number), number));
        assert_eq!(cache.find(b"", [&b"4999"[..]].into_iter()), Some(&mut 4999));
        assert_eq!(cache.find(b"other", [&b"4999"[..]].into_iter()), None);
        assert!(cache.entries.len() <= MAX_ENTRIES);
    }
}
