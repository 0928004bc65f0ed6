//! The schedule for polling keys that have waiters, to detect deletion, expiry and eviction.
//!
//! A subscription to those events would slow every write on the server.

use super::wait_queues::KeyId;
use crate::time::clock::{Millis, Uptime};

pub const MAX_KEYS_PER_POLL: usize = 256;
/// A lookup hashes the key's name, so this many bytes count as one more key.
pub const BYTES_PER_KEY: usize = 1024;
const MIN_POLL_INTERVAL_MS: Millis = 4;
/// This many keys add 1 ms to the interval, which keeps polling under 1% of a busy server's time.
const KEYS_PER_MS: usize = 16;

#[derive(Default)]
pub struct KeyPoller {
    due_at: Option<Uptime>,
    /// The next poll starts after this key.
    pub last_key: Option<KeyId>,
}

impl KeyPoller {
    pub fn is_due(&self, now: Uptime) -> bool {
        self.due_at.is_some_and(|due_at| due_at <= now)
    }

    pub fn finish_poll(&mut self, now: Uptime, key_count: usize) {
        self.due_at = Some(now + MIN_POLL_INTERVAL_MS + (key_count / KEYS_PER_MS) as Millis);
    }

    /// Starts or stops polling, and returns the time of the next poll.
    pub fn schedule(&mut self, now: Uptime, has_waiters: bool) -> Option<Uptime> {
        self.due_at = has_waiters.then(|| self.due_at.unwrap_or(now + MIN_POLL_INTERVAL_MS));
        self.due_at
    }
}
