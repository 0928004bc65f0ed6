//! The state of the sending side: the handoffs that wait for an ack.

use std::collections::BTreeMap;

use super::super::slot_set::SlotSet;
use crate::ledger::ExportPage;
use crate::replication::protocol::TIMING;
use crate::time::clock::Uptime;

/// Above it, the oldest handoffs are dropped, so their records are only exported again later.
const MAX_PENDING_HANDOFF_ROWS: usize = 200_000;

/// What this node forgets once `receiver` acknowledges a page.
pub struct Handoff {
    pub receiver: String,
    pub page: ExportPage,
    /// The selected slots that had left at the export, and have not returned since.
    pub left_slots: SlotSet,
    /// The slots whose required sources the receiver has taken over.
    pub referred_slots: SlotSet,
    pub sent_at: Uptime,
}

#[derive(Default)]
pub struct Exporter {
    /// Changes whenever a cursor may become invalid.
    pub id: u64,
    pub scanned_count: usize,
    pub handoffs: BTreeMap<u64, Handoff>,
    pub handoff_row_count: usize,
}

impl Exporter {
    pub fn handle_cron(&mut self, now: Uptime) {
        self.scanned_count = 0;
        while let Some((id, oldest)) = self.handoffs.first_key_value()
            && (now > oldest.sent_at + TIMING.handoff_ttl
                || self.handoff_row_count > MAX_PENDING_HANDOFF_ROWS)
        {
            self.take_handoff(*id);
        }
    }

    pub fn take_handoff(&mut self, id: u64) -> Option<Handoff> {
        self.handoffs.remove(&id).inspect(|old| self.handoff_row_count -= old.page.count_rows())
    }

    /// `slots` have returned, so a late ack must not make this node forget their records.
    pub fn cancel_handoffs(&mut self, slots: &SlotSet) {
        self.handoffs.values_mut().for_each(|handoff| handoff.left_slots -= slots);
    }
}
