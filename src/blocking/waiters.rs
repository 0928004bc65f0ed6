//! The calls in the wait queues, and their timeouts.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::reply_target::{SuspendedCall, TargetId};
use super::request::get_key_at;
use super::wait_queues::{KeyId, KeyRef, QueuePosition, WaitQueues};
use crate::request::{Call, Reply, Result, Wait, WakeCondition};
use crate::time::clock::{Millis, Uptime};

/// The head of a queue is retried at least this often, for changes that the key poller does not
/// detect: a plain `SET` over the key, a shortened TTL, a moved slot or a clock step.
const MAX_RETRY_INTERVAL_MS: Millis = 1000;
/// With more queues than this rate allows, the interval grows, so that retries cannot saturate the server.
const MAX_RETRIES_PER_MS: usize = 10;

pub struct Waiter {
    pub call: SuspendedCall,
    pub timeout_reply: Result<Reply>,
    position: QueuePosition,
    deadline: Option<Uptime>,
}

#[derive(Default)]
pub struct Waiters {
    pub by_id: BTreeMap<TargetId, Box<Waiter>>,
    pub queues: WaitQueues<TargetId>,
    deadlines: BTreeSet<(Uptime, TargetId)>,
}

impl Waiters {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// `call` has the arguments that `wait` refers to by position.
    pub fn add(&mut self, call: &Call, suspended: SuspendedCall, wait: Wait, now: Uptime) {
        let (keys, timeout, token) = match &wait.wake {
            WakeCondition::Keys { keys, timeout, token } => (&keys[..], Some(*timeout), *token),
            WakeCondition::Progress => (&[1][..], None, None),
        };
        let (id, request) = (suspended.target.id(), &suspended.request);
        let to_key_id = |position: &usize| match position {
            1 => request.first_key.clone(),
            _ => get_key_at(call, *position).into(),
        };
        let keys: SmallVec<KeyId, 1> = keys.iter().map(to_key_id).collect();
        let position = self.queues.enqueue(&keys, id, token.map(|index| call.get_argument(index)));
        if self.queues.is_head_of_all(&position) {
            schedule_retry(&mut self.queues, &position, &wait, now);
        }
        // Add 1 ms, because the arrival time is rounded down and a wait must never end early.
        let deadline = timeout.map(|timeout| request.arrival.uptime + (timeout + 1));
        self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
        let timeout_reply = wait.timeout_reply;
        self.by_id
            .insert(id, Box::new(Waiter { call: suspended, timeout_reply, position, deadline }));
    }

    /// Keeps a retried waiter at the head of its queues.
    pub fn continue_wait(&mut self, id: TargetId, wait: Wait, now: Uptime) {
        if let Some(waiter) = self.by_id.get_mut(&id) {
            schedule_retry(&mut self.queues, &waiter.position, &wait, now);
            waiter.timeout_reply = wait.timeout_reply;
        }
    }

    pub fn remove(&mut self, id: TargetId) -> Option<Box<Waiter>> {
        let waiter = self.by_id.remove(&id)?;
        self.queues.remove(&waiter.position);
        waiter.deadline.map(|deadline| self.deadlines.remove(&(deadline, id)));
        Some(waiter)
    }

    pub fn pop_head(&mut self, key: KeyRef) -> Option<Box<Waiter>> {
        self.remove(self.queues.get_head(key)?)
    }

    pub fn pop_timed_out(&mut self, now: Uptime) -> Option<Box<Waiter>> {
        let &(_, id) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        Some(self.remove(id).expect("a deadline is removed with its waiter"))
    }

    /// Returns the head of the queue of `key`, unless it is behind another waiter in another queue.
    pub fn get_next_to_retry(&self, key: KeyRef) -> Option<&SuspendedCall> {
        let waiter = &self.by_id[&self.queues.get_head(key)?];
        self.queues.is_head_of_all(&waiter.position).then_some(&waiter.call)
    }

    /// The earliest timeout or scheduled retry.
    pub fn get_next_deadline(&self) -> Option<Uptime> {
        let timeout = self.deadlines.first().map(|(deadline, _)| *deadline);
        timeout.into_iter().chain(self.queues.get_next_retry_time()).min()
    }
}

fn schedule_retry(
    queues: &mut WaitQueues<TargetId>,
    position: &QueuePosition,
    wait: &Wait,
    now: Uptime,
) {
    let max_delay = MAX_RETRY_INTERVAL_MS.max((queues.count() / MAX_RETRIES_PER_MS) as Millis);
    let delay = wait.retry_after.unwrap_or(max_delay).clamp(1, max_delay);
    queues.schedule_retry(position, now + delay, matches!(wait.wake, WakeCondition::Progress));
}
