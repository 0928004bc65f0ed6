//! A FIFO wait queue for each key, and the time at which the head of each is due for a retry.
//!
//! A waiter may be in several queues. It has the same rank in all of them, so two waiters have the
//! same order in every queue, and cannot deadlock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::ops::Bound;
use std::rc::Rc;

use hashbrown::{DefaultHashBuilder, Equivalent, HashMap, HashSet};
use smallvec::SmallVec;

use crate::time::clock::Uptime;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId {
    pub db: i32,
    pub name: Rc<[u8]>,
}

/// Finds a [`KeyId`] without making one.
#[derive(Clone, Copy, Hash)]
pub struct KeyRef<'a> {
    pub db: i32,
    pub name: &'a [u8],
}

impl Equivalent<KeyId> for KeyRef<'_> {
    fn equivalent(&self, key: &KeyId) -> bool {
        self.db == key.db && *self.name == *key.name
    }
}

impl From<KeyRef<'_>> for KeyId {
    fn from(key: KeyRef) -> Self {
        Self { db: key.db, name: key.name.into() }
    }
}

impl KeyId {
    pub fn as_ref(&self) -> KeyRef<'_> {
        KeyRef { db: self.db, name: &self.name }
    }
}

/// A waiter's rank and arrival number. A resend has the rank of the call that it repeats.
type Order = (u64, u64);

const FIRST: Order = (0, 0);
const LAST: Order = (u64::MAX, u64::MAX);

/// Identifies a waiter's entries in its queues.
pub struct QueuePosition {
    keys: SmallVec<KeyId, 1>,
    order: Order,
    /// The token's hash, which takes less memory than the token.
    token: Option<u64>,
}

#[derive(Default)]
struct WaitQueue {
    number: u64,
    /// The number of ranks, so a call and its resends count once.
    length: usize,
    retry_at: Option<Uptime>,
    is_ready: bool,
    /// The head was already woken for the missing key, and waits for something else.
    was_key_missing: bool,
}

pub struct WaitQueues<W> {
    queues: HashMap<KeyId, WaitQueue>,
    /// By queue number. All queues share these two maps, so that a short queue takes little memory.
    waiters: BTreeMap<(u64, Order), W>,
    tokens: BTreeSet<(u64, u64, Order)>,
    hasher: DefaultHashBuilder,
    ready: VecDeque<KeyId>,
    retries: BTreeSet<(Uptime, KeyId)>,
    /// The queues whose head waits for the key to change.
    watched: BTreeSet<KeyId>,
    awaiting_progress: HashSet<KeyId>,
    arrival_count: u64,
    created_queue_count: u64,
}

impl<W> Default for WaitQueues<W> {
    fn default() -> Self {
        let (queues, waiters, tokens, hasher, ready, retries, watched, awaiting_progress) =
            Default::default();
        let (arrival_count, created_queue_count) = (0, 0);
        Self {
            queues,
            waiters,
            tokens,
            hasher,
            ready,
            retries,
            watched,
            awaiting_progress,
            arrival_count,
            created_queue_count,
        }
    }
}

impl<W: Copy> WaitQueues<W> {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub fn count(&self) -> usize {
        self.queues.len()
    }

    pub fn get_length(&self, key: KeyRef) -> usize {
        self.queues.get(&key).map_or(0, |queue| queue.length)
    }

    pub fn get_head(&self, key: KeyRef) -> Option<W> {
        self.get_first_waiter(key).map(|(_, waiter)| waiter)
    }

    fn get_first_waiter(&self, key: KeyRef) -> Option<(Order, W)> {
        let queue = self.queues.get(&key)?.number;
        self.waiters.range((queue, FIRST)..).next().map(|((_, order), waiter)| (*order, *waiter))
    }

    fn is_head(&self, key: &KeyId, position: &QueuePosition) -> bool {
        self.get_first_waiter(key.as_ref()).is_some_and(|(order, _)| order == position.order)
    }

    pub fn is_head_of_all(&self, position: &QueuePosition) -> bool {
        position.keys.iter().all(|key| self.is_head(key, position))
    }

    /// Returns the first waiter in the queue of `key` that has `token`.
    pub fn find_by_token(&self, key: KeyRef, token: &[u8]) -> Option<W> {
        let queue = self.queues.get(&key)?.number;
        self.find_order(queue, self.hasher.hash_one(token))
            .map(|order| self.waiters[&(queue, order)])
    }

    fn find_order(&self, queue: u64, token: u64) -> Option<Order> {
        let all = (queue, token, FIRST)..(queue, token, LAST);
        self.tokens.range(all).next().map(|(.., order)| *order)
    }

    /// Returns the rank of `token`, if it has the same one in the queues of all `keys`.
    fn find_rank(&self, keys: &[KeyId], token: u64) -> Option<u64> {
        let rank_in = |key: &KeyId| Some(self.find_order(self.queues.get(key)?.number, token)?.0);
        rank_in(&keys[0]).filter(|rank| keys[1..].iter().all(|key| rank_in(key) == Some(*rank)))
    }

    pub fn enqueue(&mut self, keys: &[KeyId], waiter: W, token: Option<&[u8]>) -> QueuePosition {
        self.arrival_count += 1;
        let token = token.map(|token| self.hasher.hash_one(token));
        let rank = token.and_then(|token| self.find_rank(keys, token));
        let order = (rank.unwrap_or(self.arrival_count), self.arrival_count);
        let enqueue = |key: &KeyId| {
            // All waiters of a queue share its copy of the name.
            let key = self.queues.get_key_value(key).map_or(key, |(key, _)| key).clone();
            let queue = self.queues.entry(key.clone()).or_insert_with(|| {
                self.created_queue_count += 1;
                WaitQueue { number: self.created_queue_count, ..WaitQueue::default() }
            });
            queue.length += usize::from(rank.is_none());
            self.waiters.insert((queue.number, order), waiter);
            self.tokens.extend(token.map(|token| (queue.number, token, order)));
            key
        };
        QueuePosition { keys: keys.iter().map(enqueue).collect(), order, token }
    }

    /// If the waiter is a head, the next one becomes ready for a retry.
    pub fn remove(&mut self, position: &QueuePosition) {
        for key in &position.keys {
            let was_head = self.is_head(key, position);
            let Some(queue) = self.queues.get_mut(key) else { continue };
            self.waiters.remove(&(queue.number, position.order));
            let (number, (rank, _)) = (queue.number, position.order);
            let mut same_rank = self.waiters.range((number, (rank, 0))..(number, (rank + 1, 0)));
            queue.length -= usize::from(same_rank.next().is_none());
            if let Some(token) = position.token {
                self.tokens.remove(&(queue.number, token, position.order));
            }
            if queue.length == 0 {
                self.set_retry_time(key, None);
                self.awaiting_progress.remove(key);
                self.watched.remove(key);
                self.queues.remove(key);
            } else if was_head {
                queue.was_key_missing = false;
                self.wake(key.as_ref());
            }
        }
    }

    /// Makes a head wait until `retry_at`, or else for barrier progress or a change to one of its keys.
    pub fn schedule_retry(
        &mut self,
        position: &QueuePosition,
        retry_at: Uptime,
        until_progress: bool,
    ) {
        for key in &position.keys {
            self.set_retry_time(key, Some(retry_at));
            self.queues.entry_ref(key).and_modify(|queue| queue.is_ready = false);
            if until_progress {
                self.watched.remove(key);
                self.awaiting_progress.insert(key.clone());
            } else {
                self.watched.insert(key.clone());
            }
        }
    }

    fn set_retry_time(&mut self, key: &KeyId, retry_at: Option<Uptime>) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        if let Some(old) = std::mem::replace(&mut queue.retry_at, retry_at) {
            self.retries.remove(&(old, key.clone()));
        }
        self.retries.extend(retry_at.map(|at| (at, key.clone())));
    }

    pub fn wake(&mut self, key: KeyRef) {
        if let Some((key, queue)) = self.queues.get_key_value_mut(&key)
            && !std::mem::replace(&mut queue.is_ready, true)
        {
            self.ready.push_back(key.clone());
        }
    }

    /// Wakes the queue when its key becomes missing, but not again while it stays missing.
    pub fn record_key_state(&mut self, key: &KeyId, is_missing: bool) {
        if let Some(queue) = self.queues.get_mut(key)
            && !std::mem::replace(&mut queue.was_key_missing, is_missing)
            && is_missing
        {
            self.wake(key.as_ref());
        }
    }

    pub fn wake_all(&mut self) {
        for (key, queue) in &mut self.queues {
            if !std::mem::replace(&mut queue.is_ready, true) {
                self.ready.push_back(key.clone());
            }
        }
    }

    pub fn wake_on_progress(&mut self) {
        std::mem::take(&mut self.awaiting_progress).iter().for_each(|key| self.wake(key.as_ref()));
    }

    /// Wakes one queue whose retry is due, and returns whether there was one.
    pub fn wake_next_due(&mut self, now: Uptime) -> bool {
        let due = self.retries.first().filter(|(at, _)| *at <= now).cloned();
        let Some((_, key)) = due else { return false };
        self.set_retry_time(&key, None);
        self.wake(key.as_ref());
        true
    }

    /// In order of name, from the start or after `key`.
    pub fn get_next_watched_key(&self, key: Option<&KeyId>) -> Option<KeyId> {
        let start = key.map_or(Bound::Unbounded, Bound::Excluded);
        self.watched.range::<KeyId, _>((start, Bound::Unbounded)).next().cloned()
    }

    /// The caller retries the queue's head, and then removes it or schedules its next retry.
    pub fn pop_ready(&mut self) -> Option<KeyId> {
        std::iter::from_fn(|| self.ready.pop_front()).find(|key| {
            self.queues.get_mut(key).is_some_and(|queue| std::mem::take(&mut queue.is_ready))
        })
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn get_next_retry_time(&self) -> Option<Uptime> {
        self.retries.first().map(|(at, _)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(names: &str) -> Vec<KeyId> {
        names.as_bytes().chunks(1).map(|name| KeyRef { db: 0, name }.into()).collect()
    }

    #[test]
    fn resend_keeps_its_position_and_removal_frees_all_entries() {
        let (mut queues, key) = (WaitQueues::default(), keys("k").remove(0));
        let first = queues.enqueue(&keys("k"), "first", Some(b"a"));
        let second = queues.enqueue(&keys("k"), "second", Some(b"b"));
        let resend = queues.enqueue(&keys("k"), "resend", Some(b"a"));
        queues.schedule_retry(&first, Uptime(50), true);
        queues.remove(&first);
        assert!(queues.pop_ready() == Some(key) && queues.is_head_of_all(&resend));
        queues.remove(&resend);
        let late_resend = queues.enqueue(&keys("k"), "late_resend", Some(b"a"));
        assert!(queues.is_head_of_all(&second));
        [second, late_resend].iter().for_each(|position| queues.remove(position));
        assert_eq!((queues.pop_ready(), queues.get_next_retry_time()), (None, None));
        assert!(queues.is_empty() && queues.awaiting_progress.is_empty());
        assert!(queues.waiters.is_empty() && queues.tokens.is_empty());
    }

    #[test]
    fn token_has_no_rank_in_a_queue_that_it_was_not_in() {
        let mut queues = WaitQueues::default();
        queues.enqueue(&keys("a"), "first", Some(b"t"));
        queues.enqueue(&keys("b"), "other", None);
        queues.enqueue(&keys("ab"), "wider", Some(b"t"));
        assert_eq!(queues.get_head(keys("b")[0].as_ref()), Some("other"));
        assert_eq!(queues.find_by_token(keys("b")[0].as_ref(), b"t"), Some("wider"));
    }

    #[test]
    fn key_that_stays_missing_wakes_its_queue_once() {
        let (mut queues, key) = (WaitQueues::default(), keys("k").remove(0));
        queues.enqueue(&keys("k"), (), None);
        let woken = [true, true, false, true].map(|is_missing| {
            queues.record_key_state(&key, is_missing);
            queues.pop_ready().is_some()
        });
        assert_eq!(woken, [true, false, false, true]);
    }

    #[test]
    fn queue_wakes_only_at_its_latest_retry_time() {
        let mut queues = WaitQueues::default();
        let position = queues.enqueue(&keys("k"), (), None);
        [50, 80].into_iter().for_each(|at| queues.schedule_retry(&position, Uptime(at), false));
        queues.wake_on_progress();
        queues.wake_next_due(Uptime(79));
        assert_eq!(queues.pop_ready(), None);
        queues.wake_next_due(Uptime(80));
        assert_eq!((queues.pop_ready(), queues.pop_ready()), (keys("k").pop(), None));
    }

    #[test]
    fn waiters_in_several_queues_are_served_in_arrival_order() {
        let mut queues = WaitQueues::default();
        let positions = ["ab", "ba", "cb", "c"].map(|names| queues.enqueue(&keys(names), (), None));
        for (index, position) in positions.iter().enumerate() {
            assert!(
                queues.is_head_of_all(position)
                    && !positions[index + 1..].iter().any(|later| queues.is_head_of_all(later))
            );
            queues.remove(position);
        }
        assert!(queues.is_empty());
    }
}
