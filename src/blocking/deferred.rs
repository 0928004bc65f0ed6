//! Calls that wait for ledger records before their handler first runs.
//!
//! There is one FIFO queue for each hash slot, and a single queue outside a cluster. Only the head of
//! a queue is checked, so the cost of a pass does not grow with the number of calls that wait.

use std::collections::BTreeMap;

/// The slot, and the number of the call in order of arrival.
type Position = (usize, u64);

pub struct DeferredCalls<Id, T> {
    calls: BTreeMap<Position, T>,
    pub positions: BTreeMap<Id, Position>,
    arrival_count: u64,
    /// The slot at which the current pass continues.
    cursor: usize,
}

impl<Id, T> Default for DeferredCalls<Id, T> {
    fn default() -> Self {
        Self { calls: BTreeMap::new(), positions: BTreeMap::new(), arrival_count: 0, cursor: 0 }
    }
}

impl<Id: Ord, T> DeferredCalls<Id, T> {
    pub fn count(&self) -> usize {
        self.calls.len()
    }

    pub fn has_queue(&self, slot: usize) -> bool {
        self.calls.range((slot, 0)..(slot + 1, 0)).next().is_some()
    }

    pub fn push(&mut self, slot: usize, id: Id, call: T) {
        self.arrival_count += 1;
        self.positions.insert(id, (slot, self.arrival_count));
        self.calls.insert((slot, self.arrival_count), call);
    }

    pub fn remove(&mut self, id: Id) -> Option<T> {
        self.calls.remove(&self.positions.remove(&id)?)
    }

    /// Returns the next call to check, which the caller either removes or skips. `None` ends the pass.
    pub fn peek_next(&mut self) -> Option<&T> {
        let head = self.calls.range((self.cursor, 0)..).next();
        self.cursor = head.map_or(0, |((slot, _), _)| *slot);
        head.map(|(_, call)| call)
    }

    /// Skips the queue whose head [`Self::peek_next`] returned, for the rest of this pass.
    pub fn skip_queue(&mut self) {
        self.cursor += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs one pass. Returns the released calls and the number of checks.
    fn run_pass(
        deferred: &mut DeferredCalls<usize, usize>,
        is_ready: impl Fn(usize) -> bool,
    ) -> (Vec<usize>, usize) {
        let (mut released, mut check_count) = (Vec::new(), 0);
        while let Some(&id) = deferred.peek_next() {
            check_count += 1;
            match is_ready(id) {
                true => released.extend(deferred.remove(id)),
                false => deferred.skip_queue(),
            }
        }
        (released, check_count)
    }

    #[test]
    fn pass_checks_one_call_for_each_slot_that_waits() {
        let mut deferred = DeferredCalls::default();
        (0..30_000).for_each(|id| deferred.push(id % 3, id, id));
        assert_eq!(run_pass(&mut deferred, |_| false), (vec![], 3));
        let expected = Vec::from_iter((1..30_000).step_by(3));
        assert_eq!(run_pass(&mut deferred, |id| id % 3 == 1), (expected, 10_002));
        assert_eq!([0, 1, 2].map(|slot| deferred.has_queue(slot)), [true, false, true]);
    }

    #[test]
    fn call_never_overtakes_an_earlier_call_of_its_slot() {
        let mut deferred = DeferredCalls::default();
        (0..3).for_each(|id| deferred.push(7, id, id));
        assert_eq!(run_pass(&mut deferred, |id| id > 0).0, []);
        deferred.remove(0);
        assert_eq!(run_pass(&mut deferred, |id| id > 0).0, [1, 2]);
        assert!(deferred.count() == 0 && deferred.positions.is_empty());
    }
}
