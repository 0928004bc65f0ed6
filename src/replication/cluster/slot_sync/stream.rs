//! One paged transfer from one node, with at most one request in flight.

use super::super::slot_set::SlotSet;
use super::messages::{Cursor, Message, Request, Selection};
use super::outbox::Outbox;
use crate::replication::protocol::TIMING;
use crate::time::clock::{Millis, Uptime};

pub struct Stream {
    pub request: Request,
    pub progress_at: Uptime,
    retry_interval: Millis,
    send_at: Uptime,
}

impl Stream {
    pub fn new(id: u64, selection: Selection, required_slots: SlotSet, now: Uptime) -> Self {
        Self {
            request: Request { id, selection, required_slots, cursor: Cursor::default() },
            progress_at: now,
            retry_interval: TIMING.min_slot_sync_retry_interval,
            send_at: now,
        }
    }

    pub fn is_required(&self) -> bool {
        !self.request.required_slots.is_empty()
    }

    pub fn send_if_due(&mut self, node: &str, outbox: &mut Outbox, now: Uptime) {
        if now >= self.send_at {
            outbox.send(node, Message::Request(self.request.clone()));
            self.send_at = now + self.retry_interval;
            self.retry_interval =
                (2 * self.retry_interval).min(TIMING.max_slot_sync_retry_interval);
        }
    }

    /// Prepares the request of the next page, which is due at once.
    pub fn advance(&mut self, id: u64, cursor: Cursor, now: Uptime) {
        (self.request.id, self.request.cursor) = (id, cursor);
        self.retry_now(now);
    }

    pub fn retry_now(&mut self, now: Uptime) {
        (self.progress_at, self.send_at) = (now, now);
        self.retry_interval = TIMING.min_slot_sync_retry_interval;
    }

    pub fn postpone_retry(&mut self, now: Uptime) {
        (self.progress_at, self.send_at) = (now, now + TIMING.max_slot_sync_retry_interval);
    }
}
