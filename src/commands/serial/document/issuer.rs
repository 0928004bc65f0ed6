//! Issues numbers that are stored one by one, with no reservation: those with `FOR`, and those with
//! a `DATE` outside the current period.

use std::time::Duration;

use super::assignment::{Assignment, MAX_POSITION};
use super::assignment_store::AssignmentLog;
use super::proposal_queue::Proposal;
use super::proposals;
use crate::blocking::barrier::{self, Barrier, BarrierStatus};
use crate::commands::serial::counter::admission::{self, Admission};
use crate::commands::serial::counter::cursor::AllocationRequest;
use crate::commands::serial::counter::key_recovery::KeyRecovery;

use crate::commands::serial::counter::record::CounterRecord;
use crate::commands::serial::counter::value::Counter;
use crate::commands::serial::counter::{allocator, checkpoints, near_full, store};
use crate::commands::serial::notifications::ISSUED;
use crate::ledger::RecordKey;
use crate::replication::acks;
use crate::replication::acks::AckStatus;
use crate::request::{
    Arg, Call, DurabilityRequirement, Error, Grant, Key, Outcome, Reply, Result, Text,
};
use crate::time::clock::Millis;

/// Bounds the work of the call that decides them.
const MAX_QUEUED_PROPOSALS: usize = 20_000;

const CANNOT_WAIT: Error = Error::Static(
    "ERR FOR, and a DATE in another period, must wait for the replicas, which MULTI and scripts cannot: send the call by itself",
);

/// An open key, for one call with `FOR` or `DATE`.
pub struct DocumentIssuer<'a> {
    call: &'a Call<'a>,
    key_name: Arg<'a>,
    key: Key<'a>,
    record_key: RecordKey,
    recovery: KeyRecovery<'a>,
    request: &'a AllocationRequest,
}

fn create_grant(reply: Reply) -> Outcome {
    Outcome::Grant(Grant { reply, durability: DurabilityRequirement::COMMITTED, hooks: None })
}

impl<'a> DocumentIssuer<'a> {
    pub fn new(
        call: &'a Call<'a>,
        key_name: Arg<'a>,
        key: Key<'a>,
        request: &'a AllocationRequest,
    ) -> Result<Self> {
        let record_key = allocator::get_writable_record_key(call, &key)?;
        let recovery = KeyRecovery::load(call, &record_key);
        Ok(Self { call, key_name, key, record_key, recovery, request })
    }

    fn check_can_wait(&self) -> Result<()> {
        let call = self.call;
        if !call.can_block()
            && Barrier::new(call, DurabilityRequirement::replicas_if(true)).poll_replicas(call)
                != AckStatus::Done
        {
            return Err(CANNOT_WAIT);
        }
        barrier::admit_grant(call, DurabilityRequirement::COMMITTED)
    }

    /// Issues the requested numbers for a call with `DATE` and no `FOR`.
    pub fn issue_dated(
        mut self,
        is_array: bool,
        render: impl Fn(u64, &mut Text),
    ) -> Result<Outcome> {
        if self.request.is_outside_current_period(self.call.now()) {
            self.check_can_wait()?;
        } else {
            // This call only enables the key's period history. Its numbers come from a reservation.
            self.check_doubt()?;
            let admission = self.admit()?;
            self.write_admission(&admission)?;

            return allocator::issue_numbers(
                self.call,
                self.key,
                self.request,
                is_array,
                &ISSUED,
                render,
            );
        }
        let Admission { mut record, end, .. } = self.allocate()?;
        record.raise_ceiling(self.request.period, end);
        self.store_record(&record, Vec::new())?;
        self.key.notify_key_change(&ISSUED);
        let (first, mut text) = (end - self.request.count, Text::new());
        render(first, &mut text);
        Ok(create_grant(if is_array {
            allocator::build_array_reply(text, first + 1..end, render)
        } else {
            Reply::Text(text)
        }))
    }

    /// Replies with the serial that `document` already has, or assigns the next one.
    pub fn assign_serial(
        mut self,
        document: &[u8],
        retention: Millis,
        render: impl Fn(u64, &mut Text),
    ) -> Result<Outcome> {
        let call = self.call;
        self.check_can_wait()?;
        let mut has_decided = false;
        let outcome = loop {
            let record = self.load_record()?;
            // Uses the call's arrival time, so that a short `KEEP` cannot expire while the call
            // waits.
            let find = |log_id| {
                AssignmentLog::new(&self.record_key, log_id).find_assignment(
                    call,
                    document,
                    call.arrived_at(),
                )
            };
            if let Some(assignment) = record.assignment_log.and_then(|log| find(log.id)) {
                break Ok(create_grant(Reply::text(assignment.serial)));
            }
            self.check_doubt()?;
            call.ledger.check_writable()?;
            proposals::send_unsent(call, self.key_name, &self.record_key);
            if proposals::get_confirmed(call, &self.record_key, 0).is_some() {
                self.decide_confirmed(record)?;
                has_decided = true;
            } else if let Some(barrier) = proposals::get_barrier(call, &self.record_key, document) {
                if let Some(wait) = barrier.wait_in_handler(call).transpose() {
                    break wait.map(Outcome::Wait);
                } else if barrier.poll(call) != BarrierStatus::Done {
                    break Err(Error::NoReplicas);
                }
            } else if let Some(serial) = self.propose_next(document, retention, &render)? {
                has_decided = true;
                break Ok(create_grant(serial));
            }
        };
        if has_decided {
            self.key.notify_key_change(&ISSUED);
        }
        outcome
    }

    /// Proposes the next number. If no replica must confirm it, decides at once and returns the
    /// serial.
    fn propose_next(
        &mut self,
        document: &[u8],
        retention: Millis,
        render: impl Fn(u64, &mut Text),
    ) -> Result<Option<Reply>> {
        let (call, AllocationRequest { calendar, period, .. }) = (self.call, *self.request);
        let queue_end = proposals::get_queue_end(call, &self.record_key);
        if queue_end.is_some_and(|(.., length)| length >= MAX_QUEUED_PROPOSALS) {
            return Err(Error::NoReplicas);
        }
        let Admission { mut record, end, .. } = self.allocate()?;
        let (log_id, position) = queue_end.map_or_else(
            || self.get_next_position(&record),
            |(log_id, position, _)| (log_id, position),
        );
        if position >= MAX_POSITION {
            return Err(Error::Full("the key has named 2^62 documents: use another key".into()));
        }
        let (number, mut serial) = (end - 1, Text::new());
        render(number, &mut serial);
        let assignment = Assignment {
            position,
            // Not before the arrival time: after a backward clock step, the retried call would not
            // find its assignment and would allocate again and again.
            issued_at: call.now().max(call.arrived_at()),
            retention,
            document: document.into(),
            serial: serial.to_vec(),
        };
        let ceiling = record.get_ceiling(period).max(number);
        let proposal =
            Proposal { assignment, log_id, cycle: calendar.cycle, period, number, ceiling };
        if queue_end.is_some() || acks::may_need_acks(call) {
            proposals::propose(call, self.key_name, &self.record_key, proposal);
            return Ok(None);
        }
        apply_proposal(&mut record, &proposal);
        self.store_record(&record, vec![proposal.assignment])?;
        Ok(Some(Reply::Text(serial)))
    }

    /// Decides the proposals that have passed their barrier, in order. A proposal that conflicts
    /// with another primary's decisions is dropped, with all that follow it.
    fn decide_confirmed(&mut self, mut record: CounterRecord) -> Result<()> {
        let (mut decided, mut has_conflict) = (Vec::new(), false);
        while let Some(proposal) =
            proposals::get_confirmed(self.call, &self.record_key, decided.len())
        {
            let (log_id, position) = (proposal.log_id, proposal.assignment.position);
            let is_next = record.assignment_log.is_none()
                || self.get_next_position(&record) == (log_id, position);
            let is_consistent = match AssignmentLog::new(&self.record_key, log_id)
                .get_assignment(self.call, position)
            {
                Some(stored) => {
                    stored == proposal.assignment
                        && record.assignment_log.is_none_or(|log| log.id == log_id)
                }
                None => is_next && record.get_ceiling(proposal.period) <= proposal.ceiling,
            };
            has_conflict = !is_consistent || record.set_or_check_cycle(proposal.cycle).is_err();
            if has_conflict {
                break;
            }
            apply_proposal(&mut record, &proposal);
            decided.push(proposal.assignment);
        }
        if !decided.is_empty() {
            // The keyspace notification adds one more.
            self.call.request.count_notifications(&ISSUED, decided.len() as u64 - 1);
            self.store_record(&record, decided)?;
        }
        if has_conflict {
            proposals::drop_all(self.call, &self.record_key);
        }
        Ok(())
    }

    /// `RESTORE` of an older `DUMP` can bring back a forgotten log, of which the ledger still has
    /// more assignments than `record` counts.
    fn get_next_position(&self, record: &CounterRecord) -> (u64, u64) {
        let (log_id, recorded_length) = record.get_next_position();
        let log = AssignmentLog::new(&self.record_key, log_id);
        let last = log
            .get_assignment(self.call, recorded_length)
            .and_then(|_| log.iter_pages_from(self.call, recorded_length).last()?.0.pop());
        (log_id, last.map_or(recorded_length, |last| last.position + 1))
    }

    fn load_record(&mut self) -> Result<CounterRecord> {
        let embedded_record =
            self.key.value::<Counter>()?.and_then(|counter| counter.get_embedded_record());
        store::load_record(self.call, &self.record_key, embedded_record.as_ref())
    }

    /// Doubt about a period other than the current one is checked by `admit_request`.
    fn check_doubt(&self) -> Result<()> {
        if !self.request.is_outside_current_period(self.call.now()) {
            self.recovery.check_doubt(self.request)?;
        }
        Ok(())
    }

    fn admit(&mut self) -> Result<Admission> {
        let counter = self.key.value::<Counter>()?.map(|counter| counter.refresh(self.call));
        let (embedded_record, cursor) =
            counter.map_or((None, None), |counter| (counter.get_embedded_record(), counter.cursor));
        let admission = admission::admit_request(
            self.call,
            &self.record_key,
            &self.recovery,
            embedded_record.as_ref(),
            cursor,
            self.request,
        )?;

        self.call.ledger.check_writable().map(|()| admission)
    }

    /// Stores the changes of an admission, which a proposal does not include.
    fn write_admission(
        &mut self,
        Admission { record, margin, has_changes, .. }: &Admission,
    ) -> Result<()> {
        if *has_changes {
            self.store_record(record, Vec::new())?;
            self.recovery.record_applied_margin(*margin);
        }
        Ok(())
    }

    /// Allocates the requested numbers in this process. The key's cursor stays in its own period.
    fn allocate(&mut self) -> Result<Admission> {
        let mut admission = self.admit()?;
        self.write_admission(&admission)?;
        let Admission { record, cursor, is_current, end, .. } = &mut admission;
        if !self.request.is_outside_current_period(self.call.now()) {
            let AllocationRequest { kind, calendar, .. } = self.request;
            near_full::update_marker(self.call, &self.record_key, *kind, calendar, *end);
        }
        if *is_current {
            cursor.next = *end;
            allocator::set_cursor(self.call, &mut self.key, *cursor)?;
        } else if cursor.next < cursor.ceiling {
            let mut period_checkpoints =
                checkpoints::get_valid_checkpoints(self.call, &self.record_key, record, None);
            period_checkpoints
                .iter_mut()
                .filter(|checkpoint| checkpoint.0 == cursor.period)
                .for_each(|checkpoint| checkpoint.1 = *end);
            checkpoints::save_checkpoints(self.call, &self.record_key, record, period_checkpoints);
        }
        Ok(admission)
    }

    fn store_record(&mut self, record: &CounterRecord, assignments: Vec<Assignment>) -> Result<()> {
        let expiry = allocator::get_expiry(self.call, record, &self.request.calendar);
        allocator::store_record(
            self.call,
            &mut self.key,
            record,
            assignments,
            expiry,
            Duration::ZERO,
        )
    }
}

fn apply_proposal(record: &mut CounterRecord, proposal: &Proposal) {
    record.raise_ceiling(proposal.period, proposal.number + 1);
    record.record_assignment(proposal.log_id, &proposal.assignment);
}
