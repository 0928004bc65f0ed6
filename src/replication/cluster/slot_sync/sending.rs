//! Answers each request with one page, and hands the page's records off on its ack.

use super::super::slot_set::SlotSet;
use super::exporter::Handoff;
use super::host::Host;
use super::messages::{Cursor, Message, Page, Request, Selection};
use super::state::SlotSync;
use crate::ledger::RecordKey;
use crate::replication::protocol::TIMING;
use crate::time::clock::Uptime;

/// Pages shrink to [`MIN_SCANNED_RECORDS`] once this many records were scanned since the last cron.
const SCAN_BUDGET_PER_CRON: usize = 30_000;
const MIN_SCANNED_RECORDS: usize = 500;
const MAX_SCANNED_RECORDS: usize = 10_000;

/// A record about the whole server has left if any slot has.
fn is_in_slots(key: &RecordKey, slots: &SlotSet) -> bool {
    key.slot().map_or(!slots.is_empty(), |slot| slots.contains(slot))
}

impl SlotSync {
    pub fn get_first_cursor(&self) -> Cursor {
        Cursor { exporter_id: self.exporter.id, ..Cursor::default() }
    }

    pub(super) fn handle_request(
        &mut self,
        host: &mut impl Host,
        sender: &str,
        request: Request,
        now: Uptime,
    ) {
        let (mut page, handoff) = self.export_page(host, sender, request, now);
        // A key's records are handed off later, with those of its slot.
        if page.key.is_none()
            && (handoff.page.count_rows() > 0 || !handoff.referred_slots.is_empty())
        {
            let id = *page.handoff_id.insert(self.outbox.allocate_id());
            self.exporter.handoff_row_count += handoff.page.count_rows();
            self.exporter.handoffs.insert(id, handoff);
        }
        self.outbox.send(sender, Message::Page(page));
    }

    /// Returns the page for a node that sends no ack, and hands its records off at once.
    pub fn export_without_ack(
        &mut self,
        host: &mut impl Host,
        sender: &str,
        request: Request,
        now: Uptime,
    ) -> Page {
        let (page, handoff) = self.export_page(host, sender, request, now);
        host.finish_handoff(&handoff.page, &|_| true);
        page
    }

    fn export_page(
        &mut self,
        host: &mut impl Host,
        sender: &str,
        Request { id, selection, required_slots, mut cursor }: Request,
        now: Uptime,
    ) -> (Page, Handoff) {
        let slots = selection.get_slots();
        // The requester may have seen a slot move or a failover that this node has not. It would wait
        // indefinitely for a dead primary that a referral names instead of its successor.
        let may_be_outdated = slots.overlaps(&self.topology.get_served_slots())
            || self.sources.find_referrals(&required_slots).iter().any(|(node, _)| node != sender);
        self.refresh_if_older(
            host,
            if may_be_outdated { 0 } else { TIMING.min_topology_refresh_interval },
            now,
        );
        let served_slots = &slots & &self.topology.get_served_slots();
        self.importer.handle_claim(sender, &selection, &served_slots);
        self.synced_slots -= &served_slots;
        let mut left_slots = &slots - &served_slots;
        self.sources.claimants.add(sender, &left_slots);

        let required_slots = &required_slots & &left_slots;
        let referred_slots = self.sources.required.select(&required_slots).get_union();
        let mut referrals = self.sources.find_referrals(&required_slots);
        match self.topology.get_primary(&self.topology.my_id) {
            // Its records are its primary's, which decides whether their slots have left.
            Some(primary) if !self.is_drained() => {
                referrals.add(primary, &required_slots);
                left_slots = SlotSet::default();
            }
            _ => host.record_departures(&required_slots),
        }

        if cursor.exporter_id != self.exporter.id {
            cursor = self.get_first_cursor();
        }
        let budget = SCAN_BUDGET_PER_CRON.saturating_sub(self.exporter.scanned_count);
        let scan_limit = budget.clamp(MIN_SCANNED_RECORDS, MAX_SCANNED_RECORDS);
        let has_left = |key: &RecordKey| is_in_slots(key, &left_slots);
        let (mut page, records) = host.export(&selection, &mut cursor, scan_limit, &has_left);
        let key = match selection {
            Selection::Key(key) => Some(key),
            Selection::Slots(_) => {
                self.exporter.scanned_count +=
                    if page.is_last { MIN_SCANNED_RECORDS } else { scan_limit };
                None
            }
        };
        let next = (!page.is_last).then_some(cursor);
        page.retain_handoffs(has_left);
        (
            Page { request_id: id, key, records, next, served_slots, referrals, handoff_id: None },
            Handoff { receiver: sender.into(), page, left_slots, referred_slots, sent_at: now },
        )
    }

    pub(super) fn handle_ack(&mut self, host: &mut impl Host, sender: &str, id: u64, now: Uptime) {
        self.refresh_if_older(host, TIMING.min_topology_refresh_interval, now);
        if self.exporter.handoffs.get(&id).is_none_or(|handoff| handoff.receiver != sender) {
            return;
        }
        let Some(handoff) = self.exporter.take_handoff(id) else { return };
        let left_slots = &handoff.left_slots - &self.topology.get_active_slots();
        // A replica of the receiver needs the records again.
        if self.topology.get_primary(&self.topology.my_id) != Some(sender) {
            host.finish_handoff(&handoff.page, &|key| is_in_slots(key, &left_slots));
        }
        self.sources.required.take_slots(&(&handoff.referred_slots & &left_slots));
    }
}
