//! The messages of slot sync. Any of them may be lost, repeated or reordered.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::super::slot_set::{SlotSet, SlotsByNode};
use crate::ledger::{RecordKey, ScanCursor};

#[derive(Clone, Serialize, Deserialize)]
pub enum Message {
    Request(Request),
    Page(Page),
    /// The pages with these handoff IDs are durable in the receiver's shard.
    Ack(Vec<u64>),
    AckResponse(Vec<u64>),
    /// The sender has seen some of its slots move to the receiver, which refreshes its topology.
    Departure,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Selection {
    Key(RecordKey),
    Slots(SlotSet),
}

impl Selection {
    pub fn get_slots(&self) -> SlotSet {
        match self {
            Self::Key(key) => key.slot().into_iter().collect(),
            Self::Slots(slots) => slots.clone(),
        }
    }
}

/// The position in a transfer. The requester keeps it, so a transfer resumes after any loss.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// The exporter that made it. Any other starts from the beginning.
    pub exporter_id: u64,
    pub page_index: usize,
    pub scan: ScanCursor,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub selection: Selection,
    /// The selected slots that the requester cannot serve without the answer.
    pub required_slots: SlotSet,
    pub cursor: Cursor,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Page {
    pub request_id: u64,
    /// The key of a [`Selection::Key`].
    pub key: Option<RecordKey>,
    pub records: Vec<ByteBuf>,
    /// `None` on the last page.
    pub next: Option<Cursor>,
    /// The selected slots that the sender still serves, so that its answer is not final.
    pub served_slots: SlotSet,
    /// The other nodes that may have records of the required slots.
    pub referrals: SlotsByNode,
    /// Set if the sender keeps something until it gets a [`Message::Ack`].
    pub handoff_id: Option<u64>,
}
