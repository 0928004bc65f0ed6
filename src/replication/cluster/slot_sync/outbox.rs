//! The messages that slot sync has yet to send, and their IDs.

use super::messages::Message;

#[derive(Default)]
pub struct Outbox {
    /// With the ID of each destination node.
    pub messages: Vec<(String, Message)>,
    last_id: u64,
}

impl Outbox {
    /// With a random `seed`, a reply to an earlier process matches no ID. IDs are below 2^63.
    pub fn new(seed: u64) -> Self {
        Self { messages: Vec::new(), last_id: seed >> 2 }
    }

    pub fn allocate_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn send(&mut self, node: &str, message: Message) {
        self.messages.push((node.into(), message));
    }
}
