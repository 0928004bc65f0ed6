//! Allocates numbers, and makes the reservations that cover them.

use std::hint::cold_path;
use std::ops::Range;
use std::time::Duration;

use super::admission::{self, Admission};
use super::cursor::{AllocationRequest, Cursor};
use super::key_recovery::KeyRecovery;
use super::record::{CounterRecord, RecordSource};
use super::value::{self, Allocation, Change, Counter, SavedState};
use super::{checkpoints, near_full, store};
use crate::blocking::barrier::{self, Barrier};
use crate::commands::serial::document::assignment::Assignment;
use crate::host::Server;
use crate::ledger::RecordKey;
use crate::replication::acks::AckStatus;
use crate::request::{
    Call, DurabilityRequirement, Error, Expiry, Key, Notification, Outcome, Reply, Result,
    StringArray, Text, Wait,
};
use crate::time::calendar::Calendar;
use crate::time::clock::{Uptime, WallTime};

/// How long a key outlives its period: long enough for the period to end in every zone.
const TTL_AFTER_PERIOD_MS: i64 = 25 * 3_600_000;
/// How long a reservation that no call waits for may be delayed, to share a commit with others.
const MAX_COMMIT_DELAY: Duration = Duration::from_millis(100);

/// Replies with one number, or with an array if `is_array`, each formatted by `render`.
#[inline(always)]
pub fn issue_numbers(
    call: &Call,
    mut key: Key,
    request: &AllocationRequest,
    is_array: bool,
    notification: &Notification,
    render: impl Fn(u64, &mut Text),
) -> Result<Outcome> {
    let (key, first) = match allocate(call, &mut key, request)? {
        // A retry follows the key's first reservation in this process.
        Some(Allocation { first, needs_reservation: false, has_usage_changed: false })
            if !call.is_retry() =>
        {
            (key, first)
        }
        allocation => match complete_allocation(call, key, request, allocation)? {
            Ok(key_and_first) => key_and_first,
            Err(wait) => return Ok(Outcome::Wait(wait)),
        },
    };
    let mut text = Text::new();
    // Render before the notification: moving bytes directly after writing them stalls the
    // processor.
    render(first, &mut text);
    key.notify_key_change(notification);
    if !is_array {
        return Ok(Outcome::Reply(Reply::Text(text)));
    }
    cold_path();
    Ok(Outcome::Reply(build_array_reply(text, first + 1..first + request.count, render)))
}

/// Builds the reply to `COUNT` from the first serial, `text`, and the numbers in `others`.
#[inline]
pub fn build_array_reply(
    mut text: Text,
    others: Range<u64>,
    render: impl Fn(u64, &mut Text),
) -> Reply {
    let mut texts = StringArray::default();
    texts.push(&text);
    for number in others {
        render(number, &mut text);
        texts.push(&text);
    }
    Reply::StringArray(texts)
}

#[inline(always)]
fn allocate(call: &Call, key: &mut Key, request: &AllocationRequest) -> Result<Option<Allocation>> {
    let Some(counter) = key.value::<Counter>()? else { return Ok(None) };
    Ok(counter.allocate(call, request))
}

/// Makes the reservations and the marker that `allocation` needs, and returns its first number. It
/// takes `key` by value, so that the caller can keep it in registers.
#[cold]
#[inline(never)]
fn complete_allocation<'a>(
    call: &Call,
    mut key: Key<'a>,
    request: &AllocationRequest,
    allocation: Option<Allocation>,
) -> Result<std::result::Result<(Key<'a>, u64), Wait>> {
    let Allocation { first, needs_reservation, .. } = match allocation {
        Some(allocation) => allocation,
        None => match reserve_and_allocate(call, &mut key, request)? {
            Ok(allocation) => allocation,
            Err(wait) => return Ok(Err(wait)),
        },
    };
    let (record_key, next) = (RecordKey::new(call.db(), key.name()), first + request.count);
    near_full::update_marker(call, &record_key, request.kind, &request.calendar, next);
    if needs_reservation && call.ledger.check_writable().is_ok() {
        // The allocated numbers are already durable. The call that finds none left reports the
        // error.
        _ = reserve_ahead(call, &mut key, request);
    }
    Ok(Ok((key, first)))
}

fn reserve_ahead(call: &Call, key: &mut Key, request: &AllocationRequest) -> Result<()> {
    let recovery = KeyRecovery::load(call, &get_writable_record_key(call, key)?);
    prepare_reservation(call, key, &recovery, request).map(drop)
}

fn reserve_and_allocate(
    call: &Call,
    key: &mut Key,
    request: &AllocationRequest,
) -> Result<std::result::Result<Allocation, Wait>> {
    let recovery = KeyRecovery::load(call, &get_writable_record_key(call, key)?);
    if let Some(wait) = recovery.check_doubt(request)? {
        return Ok(Err(wait));
    }
    // Two iterations at most: one for an earlier pending write, and one for this call's.
    for _ in 0..2 {
        let barrier = prepare_reservation(call, key, &recovery, request)?;
        if let Some(allocation) = allocate(call, key, request)? {
            return Ok(Ok(allocation));
        }
        let Some(barrier) = barrier else { continue };
        barrier::admit_grant(call, DurabilityRequirement::DISK_AND_REPLICAS)?;
        call.serial.borrow_mut().reservation_wait_count += u64::from(!call.is_retry());
        if !call.can_block() && barrier.poll_replicas(call) != AckStatus::Done {
            return Err(Error::NoReplicas);
        }
        if let Some(wait) = barrier.wait_in_handler(call)? {
            return Ok(Err(wait));
        }
        if let Some(allocation) = allocate(call, key, request)? {
            return Ok(Ok(allocation));
        }
    }
    unreachable!("a completed reservation covers its request")
}

/// Positions the key's cursor and extends its reservation. Returns the pending write, if any.
fn prepare_reservation(
    call: &Call,
    key: &mut Key,
    recovery: &KeyRecovery,
    request: &AllocationRequest,
) -> Result<Option<Barrier>> {
    let record_key = get_writable_record_key(call, key)?;
    let counter = key.value::<Counter>()?.map(|counter| counter.refresh(call));
    let embedded_record = counter.as_ref().and_then(|counter| counter.get_embedded_record());
    let (previous_cursor, pending_write) =
        counter.map_or((None, None), |counter| (counter.cursor, counter.get_pending_write()));
    let Admission { mut record, margin, mut cursor, is_current, end, .. } =
        admission::admit_request(
            call,
            &record_key,
            recovery,
            embedded_record.as_ref(),
            previous_cursor,
            request,
        )?;
    let is_covered = end <= cursor.durable_ceiling;

    if pending_write.is_some() {
        // One write at a time, so that a busy key cannot keep postponing the write that clients
        // wait for.
        if is_current {
            set_cursor(call, key, cursor)?;
        }
        return Ok(pending_write);
    }

    let mut commit_delay = Duration::ZERO;
    if !is_covered || cursor.needs_reservation(request) {
        call.ledger.check_writable()?;
        let remaining_ms = cursor.extend_reservation(request, Uptime::now(call));
        record.raise_ceiling(request.period, cursor.ceiling);
        if is_covered {
            commit_delay = Duration::from_millis(remaining_ms / 8).min(MAX_COMMIT_DELAY);
        }
    }
    let barrier = (embedded_record.as_ref() != Some(&record))
        .then(|| {
            start_write(
                call,
                key,
                &record,
                get_expiry(call, &record, &request.calendar),
                commit_delay,
            )
        })
        .transpose()?;
    recovery.record_applied_margin(margin);
    if !is_current {
        // The previous period gets a checkpoint, and the new period's checkpoint is consumed.
        let mut period_checkpoints =
            checkpoints::get_valid_checkpoints(call, &record_key, &record, previous_cursor);
        period_checkpoints.retain(|(period, _)| *period != request.period);
        checkpoints::save_checkpoints(call, &record_key, &record, period_checkpoints);
    }
    set_cursor(call, key, cursor)?;
    Ok(barrier)
}

pub fn set_cursor(server: &Server, key: &mut Key, cursor: Cursor) -> Result<()> {
    if let Some(counter) = key.value::<Counter>()? {
        (counter.cursor, counter.state_generation) =
            (Some(cursor), server.recovery.get_generation());
    }
    Ok(())
}

/// Returns the key's record key, or `READONLY` on a replica.
pub fn get_writable_record_key(call: &Call, key: &Key) -> Result<RecordKey> {
    // A writable replica is rejected too: its primary would not know the numbers.
    if call.is_replica() {
        return Err(Error::ReadOnly);
    }
    Ok(RecordKey::new(call.db(), key.name()))
}

pub fn get_expiry(call: &Call, record: &CounterRecord, calendar: &Calendar) -> Expiry {
    let period = record.get_latest_period().unwrap_or(0).max(calendar.period_at(call.now().0));
    // The key must outlive its assignments, because it exports them when its slot moves.
    let assignments_expiry =
        record.assignment_log.map(|assignment_log| assignment_log.expires_at).unwrap_or_default();
    calendar.period_end_ms(period).map_or(Expiry::Never, |end| {
        Expiry::At((WallTime(end) + TTL_AFTER_PERIOD_MS).max(assignments_expiry))
    })
}

/// Writes `record` and its newest `assignments` to the ledger, the key and the replicas.
pub fn store_record(
    call: &Call,
    key: &mut Key,
    record: &CounterRecord,
    assignments: Vec<Assignment>,
    expiry: Expiry,
    commit_delay: Duration,
) -> Result<()> {
    let record_key = get_writable_record_key(call, key)?;
    let record = call.ledger.with_write_batch(commit_delay, || {
        value::store_assignments(call, &record_key, record, &assignments);
        store::merge_record(call, &record_key, record, RecordSource::Value, commit_delay)
    });
    let mut changes = vec![Change::SavedState(SavedState {
        record,
        record_key_checksum: crc32fast::hash(record_key.as_bytes()),
    })];
    if !assignments.is_empty() {
        changes
            .push(Change::Assignments { key_checksum: crc32fast::hash(key.name()), assignments });
    }
    key.save::<Counter>(&changes, expiry)?;
    if let Some(counter) = key.value::<Counter>()? {
        counter.update_transient(|state| state.exported_assignments = Vec::new());
    }
    key.mark_modified();
    Ok(())
}

/// Stores `record` and makes that the key's pending write.
fn start_write(
    call: &Call,
    key: &mut Key,
    record: &CounterRecord,
    expiry: Expiry,
    commit_delay: Duration,
) -> Result<Barrier> {
    barrier::admit_grant(call, DurabilityRequirement::DISK_AND_REPLICAS)?;
    store_record(call, key, record, Vec::new(), expiry, commit_delay)?;
    set_pending_write(call, key)
}

/// Sets the key's pending write to a barrier for everything written so far.
pub fn set_pending_write(call: &Call, key: &mut Key) -> Result<Barrier> {
    let barrier = Barrier::for_commit(call);
    if let Some(counter) = key.value::<Counter>()? {
        counter.update_transient(|state| state.pending_write = Some(barrier));
        counter.state_generation = call.recovery.get_generation();
    }
    Ok(barrier)
}
