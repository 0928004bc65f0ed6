//! Preserves mutual exclusion when a lock's key is lost in a crash or evicted.
//!
//! After a crash, the redo log restores the locks. Where it cannot, a lock that has a holder record is
//! restored from that, and no lock is granted until the others must have expired. `DEL` is not data
//! loss, so it releases a lock.

use std::cell::RefMut;

use super::holder_records::{Holder, HolderRecord};
use super::holders::Holders;
use super::keyspace::{self, LockStatus};
use super::lost_locks::LostLocks;
use super::mode::Mode;
use super::redo::LockChange;
use super::short_locks::{self, ShortLocks};
use super::state::{LockState, LossTracker};
use super::{fence, holder_records, replay, revocations};
use crate::blocking::barrier;
use crate::host::events::ServerEvent;
use crate::host::{Server, log};
use crate::ledger::{self, RecordKey};
use crate::recovery::redo_log::Replay;
use crate::recovery::{self, Cause, DataEpoch, Loss, MAX_SHORT_LOCK_TTL_MS};
use crate::replication;
use crate::request::{Call, DurabilityRequirement, Error, Key, Result};
use crate::time::clock::{Millis, Uptime, WallTime};

/// Borrows the state, with its [`LossTracker`] computed for the current state generation.
#[inline]
fn borrow_state(server: &Server) -> RefMut<'_, LockState> {
    let mut state = server.lock.0.borrow_mut();
    if state.losses.generation != server.recovery.get_generation() {
        state.losses.start_generation(server);
    }
    state
}

impl LossTracker {
    #[cold]
    fn start_generation(&mut self, server: &Server) {
        self.generation = server.recovery.get_generation();
        let status = recovery::get_status(server, &RecordKey::SERVER);
        let lost = LostLocks::load(server);
        // `SERIALOCK.RESUME` does not release a lock that has a holder record.
        self.lost_epochs = lost.as_ref().map(LostLocks::get_epoch_range);
        self.rollback_epoch = lost.as_ref().map_or(DataEpoch::NONE, |lost| lost.detected_in);
        let lost = lost.filter(|lost| lost.detected_in > status.resumed_epoch);
        server.recovery.set_lock_doubt_deadline(None);
        lost.inspect(|lost| extend_doubt(server, lost.short_locks_until, MAX_SHORT_LOCK_TTL_MS));
        for doubt in status.filter_doubts(Cause::affects_ledger) {
            let max_ttl = match doubt.cause {
                // No long lock is granted while commits fail.
                Cause::Behind => MAX_SHORT_LOCK_TTL_MS,
                _ => get_max_possible_ttl(server),
            };
            extend_doubt(server, doubt.since + max_ttl, max_ttl);
        }
        // The previous primary or process may have evicted any lock.
        self.evicted_key_count = server.may_evict().then(|| server.get_evicted_key_count());
        if self.evicted_key_count.is_some() {
            self.lost_epochs = Some(DataEpoch::NONE..=server.recovery.end_epoch());
        }
    }

    fn may_have_lost(&self, holder: &Holder) -> bool {
        holder.was_lost_on_source_node()
            || self.lost_epochs.as_ref().is_some_and(|lost| lost.contains(&holder.epoch))
    }
}

impl LockState {
    fn check_evictions(&mut self, server: &Server) {
        let (losses, count) = (&mut self.losses, server.get_evicted_key_count());
        match std::mem::replace(&mut losses.evicted_key_count, server.may_evict().then_some(count))
        {
            None => losses.unrecorded_until = self.short_locks.get_held_until(server),
            Some(previous_count) if previous_count == count => {}
            Some(_) => {
                let through = server.recovery.end_epoch();
                losses.lost_epochs = Some(DataEpoch::NONE..=through);
                if through > DataEpoch::NONE {
                    // Persist the range for a later process, in which eviction may be disabled.
                    LostLocks::update(server, |lost| {
                        (lost.after, lost.through) = (DataEpoch::NONE, through)
                    });
                }
                let until = std::mem::take(&mut losses.unrecorded_until);
                extend_doubt(server, until, MAX_SHORT_LOCK_TTL_MS);
                log_doubt(server, until, "keys were evicted just after the server began to evict");
            }
        }
    }

    /// Removes from `holders` those whose key cannot have been lost. `is_free` is true if the key
    /// has no holder now.
    fn retain_lost_holders(&mut self, call: &Call, holders: &mut Vec<Holder>, is_free: bool) {
        holders.retain(|holder| call.now() <= holder.until);
        let may_be_held = !holders.is_empty() || call.now() < self.losses.unrecorded_until;
        if is_free && may_be_held && self.losses.evicted_key_count.is_some() {
            self.check_evictions(call);
        }
        holders.retain(|holder| self.losses.may_have_lost(holder));
    }
}

/// `max_ttl` limits the doubt even if the clock has stepped back.
fn extend_doubt(server: &Server, until: WallTime, max_ttl: Millis) {
    if let remaining_ms @ 1.. = (until - WallTime::now(server)).min(max_ttl) {
        let deadline = Some((until, Uptime::now(server) + remaining_ms));
        let recovery = &server.recovery;
        recovery.set_lock_doubt_deadline(deadline.max(recovery.get_lock_doubt_deadline()));
    }
}

fn log_doubt(server: &Server, until: WallTime, cause: &str) {
    if let remaining_ms @ 1.. = until - WallTime::now(server) {
        log::warning(&format!(
            "in doubt about locks, because {cause}: none is granted for {remaining_ms} ms, or until SERIALOCK.RESUME"
        ));
    }
}

/// Returns the remaining time during which the missing `key`, or for `None` any missing key, may
/// still have a holder.
#[inline]
pub fn get_doubt_remaining_ms(server: &Server, key: Option<&[u8]>) -> Option<Millis> {
    // A new state generation sets the deadline.
    borrow_state(server);
    recovery::get_lock_doubt_ms(server, key)
}

/// Returns the longest TTL that a lock of this replica set is known to have had, recorded or not.
pub fn get_max_possible_ttl(server: &Server) -> Millis {
    replication::get_max_lock_ttl(server).max(MAX_SHORT_LOCK_TTL_MS)
}

/// For a client's evidence that a lock with `ttl` was granted, which this ledger may lack.
pub fn observe_ttl(server: &Server, ttl: Millis) {
    if ttl > replication::get_max_lock_ttl(server) {
        replication::record_lock_ttl(server, ttl);
        server.lock.0.borrow_mut().losses.generation = 0;
    }
}

/// Fails a renewal or a revocation while another primary may have revoked or granted the lock.
#[inline]
pub fn check_holders_known(call: &Call) -> Result<()> {
    let is_stale = || {
        let status = recovery::get_status(call, &RecordKey::SERVER);
        status.find_latest_doubt(|cause| cause == Cause::Stale).is_some()
    };
    if get_doubt_remaining_ms(call, None).is_some() && is_stale() {
        return Err(Error::Static(
            "NOREPLICAS this server was promoted while it was not in sync, so the lock may have another holder, and this call changed nothing: resend it later",
        ));
    }
    Ok(())
}

/// Returns the holders of a missing `key` that its next write will restore.
pub fn find_lost_holders(call: &Call, key: &Key) -> Vec<Holder> {
    let (mut holders, state) = (holder_records::find_holders(call, key), borrow_state(call));
    holders.retain(|holder| call.now() <= holder.until && state.losses.may_have_lost(holder));
    holders
}

/// Restores `key` from its holder records, if it may have been lost.
#[inline]
pub fn restore_lost_lock(call: &Call, key: &mut Key) -> Result<()> {
    // On a server that can evict, `lost_epochs` may start with the next eviction check.
    let may_be_lost = {
        let losses = &borrow_state(call).losses;
        losses.lost_epochs.is_some() || losses.evicted_key_count.is_some()
    };
    let may_be_lost = may_be_lost || (holder_records::has_records(call) && call.is_cluster());
    if may_be_lost { restore_from_records(call, key) } else { Ok(()) }
}

#[inline(never)]
fn restore_from_records(call: &Call, key: &mut Key) -> Result<()> {
    // Eviction removes a whole key, so one check is enough for the lifetime of the value.
    if let Ok(Some(Holders { restored_generation, .. })) = key.value()
        && *restored_generation == call.recovery.get_generation()
    {
        return Ok(());
    }
    let (now, mut holders) = (call.now(), holder_records::find_holders(call, key));
    let recorded_mode = holders.first().map(|holder| holder.mode);
    let is_free = keyspace::get_lock_status(key, None, now)?.mode.is_none();
    borrow_state(call).retain_lost_holders(call, &mut holders, is_free);
    let rollback_epoch = borrow_state(call).losses.rollback_epoch;
    for holder in holders {
        let (mode, token, until, epoch) = (holder.mode, holder.token, holder.until, holder.epoch);
        let status = keyspace::get_lock_status(key, Some(&token), now)?;
        // Unless the dataset was rolled back, another holder in the key is newer than the record.
        if !status.admits(mode) && epoch > rollback_epoch {
            continue;
        }
        if status.mode != Some(mode) || keyspace::get_expiry(key, status, &token, now) < Some(until)
        {
            keyspace::add_holder(key, status, (mode, &token), (now, until))?;
            key.mark_modified();
            // Record it in a later data epoch, so that a subsequent `DEL` releases it.
            record_holder(call, key, (mode, &token), until - now, false, Some(holder.revision))?;
        }
    }
    if let Ok(Some(Holders { restored_generation, .. })) = key.value() {
        *restored_generation = call.recovery.get_generation();
    } else if recorded_mode.is_some_and(|mode| mode != Mode::Exclusive)
        && recovery::get_status(call, &RecordKey::new(call.db(), key.name()))
            .find_latest_doubt(Cause::affects_ledger)
            .is_none()
    {
        // The holders were deleted or have expired. Remove their records, so that later calls do
        // not read them all.
        holder_records::remove_all_holders(call, key);
    }
    Ok(())
}

/// Returns the minimum durability of a grant or an extension, or an error if it cannot be met.
#[inline]
pub fn check_admission(
    call: &Call,
    ttl: Millis,
    waits_for_replicas: bool,
) -> Result<DurabilityRequirement> {
    // Doubt after a gap in the redo log lasts `MAX_SHORT_LOCK_TTL_MS`, less than a long lock.
    let durability = DurabilityRequirement {
        must_commit: ttl > MAX_SHORT_LOCK_TTL_MS,
        ..DurabilityRequirement::replicas_if(waits_for_replicas)
    };
    if durability.must_commit {
        call.ledger.check_writable()?;
    }
    barrier::admit_grant_without_records(call, durability).map(|()| durability)
}

/// Records a grant or an extension in the ledger and the redo log. Returns whether its reply must wait for a commit.
#[inline]
pub fn record_grant(
    call: &Call,
    key: &Key,
    status: LockStatus,
    holder: (Mode, &[u8]),
    ttl: Millis,
) -> Result<bool> {
    if status.mode.is_none() {
        holder_records::remove_all_holders(call, key);
    }
    record_holder(call, key, holder, ttl, status.mode.is_none(), None)
}

#[inline]
fn record_holder(
    call: &Call,
    key: &Key,
    holder: (Mode, &[u8]),
    ttl: Millis,
    was_free: bool,
    revision: Option<i64>,
) -> Result<bool> {
    let ((mode, token), until) = (holder, call.now() + ttl);
    LockChange { key: key.name(), token, mode, until: Some(until), was_free }
        .append_to_log(call)?;
    if ttl > MAX_SHORT_LOCK_TTL_MS {
        holder_records::remove_holder::<false>(call, key, holder);
        holder_records::save_holder::<true>(call, key, holder, until, revision);
        replication::record_lock_ttl(call, ttl);
        return Ok(true);
    }
    holder_records::remove_holder::<true>(call, key, holder);
    let (needs_commit, may_evict) = {
        let state = &mut *call.lock.0.borrow_mut();
        (state.short_locks.record_grant(call, ttl), state.losses.evicted_key_count.is_some())
    };
    if may_evict {
        holder_records::save_holder::<false>(call, key, holder, until, None);
    }
    Ok(needs_commit)
}

/// Returns the next fence, and whether its reply must wait for a commit.
#[inline]
pub fn allocate_fence(call: &Call) -> (i64, bool) {
    let (fence, sequence) = fence::allocate_fence(call);
    (fence, !call.ledger.is_crash_safe(sequence))
}

#[inline]
pub fn record_release(call: &Call, key: &Key, holder: (Mode, &[u8])) {
    let (mode, token) = holder;
    // If the log misses a release, a crash only keeps the lock until its expiry.
    _ = LockChange { key: key.name(), token, mode, until: None, was_free: false }
        .append_to_log(call);
    holder_records::remove_holder::<true>(call, key, holder);
    holder_records::remove_holder::<false>(call, key, holder);
}

/// Ends every earlier holder of `key` in the ledger and the redo log, also if `DEL` has removed it.
/// `mode` is `None` if the lock is free.
pub fn record_revocation(call: &Call, key: &mut Key, mode: Option<Mode>) -> Result<()> {
    LockChange { key: key.name(), token: &[], mode: Mode::Exclusive, until: None, was_free: true }
        .append_to_log(call)?;
    holder_records::remove_all_holders(call, key);
    let Some(mode) = mode else { return Ok(()) };
    // A replica's snapshot can end inside an epoch, and must not seem to contain the revocation.
    call.recovery.end_epoch();
    let until = key.expires_at().unwrap_or(call.now() + MAX_SHORT_LOCK_TTL_MS);
    for token in keyspace::list_tokens(key) {
        record_release(call, key, (mode, &token));
        revocations::save_revocation(call, key, token, until);
    }
    Ok(())
}

pub fn on_loss(server: &Server, loss @ Loss { after, detected_in }: Loss, replay: &Replay) {
    revocations::repeat_revocations(server, loss, replay.has_log());
    let replay::ReplayResult { gap_expiry, conflict_expiry } = replay::replay_locks(server, replay);
    // In a cluster, a long lock may have arrived with its slot, which is not logged.
    if gap_expiry.is_none() && conflict_expiry == WallTime(0) && !server.is_cluster() {
        return;
    }
    let unlogged_expiry =
        gap_expiry.unwrap_or_default().min(short_locks::get_lost_until(server, after));
    let short_locks_until =
        unlogged_expiry.max(conflict_expiry.min(WallTime::now(server) + MAX_SHORT_LOCK_TTL_MS));
    log_doubt(server, short_locks_until, "the data may lack locks that are still held");
    let resumed_epoch = recovery::get_status(server, &RecordKey::SERVER).resumed_epoch;
    LostLocks::update(server, |lost| {
        let earlier_deadline =
            if lost.detected_in > resumed_epoch { lost.short_locks_until } else { WallTime(0) };
        let after = if lost.through == DataEpoch::NONE { after } else { after.min(lost.after) };
        *lost = LostLocks {
            after,
            through: detected_in,
            detected_in,
            short_locks_until: short_locks_until.max(earlier_deadline),
        };
    });
    server.lock.0.borrow_mut().losses.generation = 0;
}

pub fn on_event(server: &Server, event: ServerEvent) {
    match event {
        ServerEvent::Cron | ServerEvent::ConfigChange if server.is_serving() => {
            let mut state = borrow_state(server);
            if state.losses.evicted_key_count.is_some() || server.may_evict() {
                state.check_evictions(server);
            }
        }
        ServerEvent::Save => ledger::collect_garbage_now::<ShortLocks>(server),
        ServerEvent::Shutdown => {
            ledger::collect_garbage_now::<ShortLocks>(server);
            // Clear the deadline, so that a backward clock step cannot reactivate expired doubt.
            let lost = LostLocks::load(server);
            if lost.is_some()
                && !server.is_replica()
                && get_doubt_remaining_ms(server, None).is_none()
            {
                LostLocks::update(server, |lost| lost.short_locks_until = WallTime(0));
            }
        }
        ServerEvent::Flush(db) if server.is_serving() => {
            server.ledger.remove_database::<HolderRecord<true>>(db);
            server.ledger.remove_database::<HolderRecord<false>>(db);
            // `FLUSHALL` frees every lock, known or not.
            if db.is_none() && LostLocks::load(server).is_some() {
                server.ledger.remove::<LostLocks>(&RecordKey::SERVER);
                server.lock.0.borrow_mut().losses.generation = 0;
            }
        }
        _ => {}
    }
}
