use std::ops::Deref;

use smallvec::SmallVec;

use super::keyspace::{self, LockStatus};
use super::mode::{MAX_HOLDERS, Mode};
use super::recovery;
use crate::blocking::barrier;
use crate::recovery::MAX_SHORT_LOCK_TTL_MS;
use crate::replication;
use crate::request::{
    Arg, Call, DurabilityRequirement, Grant, GrantHooks, Key, KeyNames, Notification, Outcome,
    Reply, Result, Rollback, Wait, WakeCondition,
};
use crate::time::clock::Millis;
use crate::{blocking, invalid};

pub static ACQUIRED: Notification = Notification::new(c"lock.acquire");
pub static EXTENDED: Notification = Notification::new(c"lock.extend");
pub static RELEASED: Notification = Notification::new(c"lock.release");
pub static REVOKED: Notification = Notification::new(c"lock.revoke");

static ACQUIRE_WITH_TOKEN_HOOKS: GrantHooks = GrantHooks {
    is_held: is_acquired,
    rollback: Some(Rollback { run: roll_back_acquire, on_barrier_error: false }),
};
static ACQUIRE_WITHOUT_TOKEN_HOOKS: GrantHooks = GrantHooks {
    is_held: is_acquired,
    rollback: Some(Rollback { run: roll_back_acquire, on_barrier_error: true }),
};
static ACQUIRE_RETRY_HOOKS: GrantHooks = GrantHooks { is_held: is_acquired, rollback: None };
static EXTEND_HOOKS: GrantHooks = GrantHooks { is_held: is_extended, rollback: None };

/// All keys of a call. They are opened together, so that a type error is detected before any
/// change.
type OpenLocks<'a> = SmallVec<(Key<'a>, LockStatus), 1>;

/// The key names of a call. The common single-key case needs no allocation.
struct LockNames<'a> {
    first: Arg<'a>,
    all: Option<Box<KeyNames<'a>>>,
}

impl<'a> LockNames<'a> {
    #[inline(always)]
    fn parse(call: &Call<'a>, also: Option<Arg<'a>>) -> Result<Self> {
        let [first] = call.operands();
        let all = also.map(|_| call.keys_with_also(also).map(Box::new)).transpose()?;
        Ok(Self { first, all })
    }
}

impl<'a> Deref for LockNames<'a> {
    type Target = [Arg<'a>];

    #[inline(always)]
    fn deref(&self) -> &[Arg<'a>] {
        self.all.as_ref().map_or(std::slice::from_ref(&self.first), |all| all)
    }
}

pub fn acquire_lock(call: &Call) -> Result<Outcome> {
    let [_, ttl] = call.operands();
    let ttl = ttl.parse_positive_duration()?;
    let [token, wait, async_flag, shared, permits, also] = call.parse_options()?;
    let token_bytes = token.map(Arg::parse_new_token).transpose()?;
    let wait_timeout = wait.map_or(Ok(0), Arg::parse_duration)?;
    let mode = match (shared, permits) {
        (None, None) => Mode::Exclusive,
        (Some(_), None) => Mode::Shared,
        (None, Some(permits)) => {
            Mode::Permits(permits.parse_integer(1..=MAX_HOLDERS.into())? as u32)
        }
        (Some(_), Some(_)) => return Err(invalid!("give SHARED or PERMITS, not both")),
    };
    let names = LockNames::parse(call, also)?;

    let (mut locks, now) = (OpenLocks::new(), call.now());
    open_locks(call, &names, token_bytes, &mut locks)?;

    let (mut must_wait, mut remaining_ms, mut is_retry) = (false, None, false);
    for ((key, status), name) in locks.iter_mut().zip(&*names) {
        check_mode(*name, *status, mode)?;
        is_retry |= status.is_holder;
        if !status.is_holder {
            let blocked_ms =
                keyspace::get_blocked_until(key, *status, mode, now).map(|until| until - now);
            let doubt_remaining_ms = recovery::get_doubt_remaining_ms(call, Some(name.bytes));
            remaining_ms = remaining_ms.max(blocked_ms).max(doubt_remaining_ms);
            must_wait |= remaining_ms.is_some() || !blocking::is_queue_head(call, *name);
        }
    }
    if must_wait {
        return Ok(Outcome::Wait(Wait {
            wake: WakeCondition::on_keys(&names, wait_timeout, token),
            // A key expires one millisecond after its expiry time.
            retry_after: remaining_ms.map(|blocked_ms| blocked_ms + 1),
            timeout_reply: Ok(Reply::Nil),
        }));
    }
    if is_retry {
        recovery::check_holders_known(call)?;
    }
    replication::check_records(call)?;
    let mut durability = recovery::check_admission(call, ttl, async_flag.is_none())?;
    let ((fence, is_fence_uncommitted), mut fence_buffer) =
        (recovery::allocate_fence(call), itoa::Buffer::new());
    let fence = fence_buffer.format(fence).as_bytes();
    let holder = (mode, token_bytes.unwrap_or(fence));
    durability.disk = is_fence_uncommitted;
    for (key, status) in &mut locks {
        durability.disk |= recovery::record_grant(call, key, *status, holder, ttl)?;
        keyspace::add_holder(key, *status, holder, (now, now + ttl))?;
        index_grant(call, key, holder, status.mode.is_none(), ttl);
    }
    locks.clear();
    names.iter().for_each(|name| call.notify_key_change(*name, &ACQUIRED));
    call.grantee.set(token.map(|token| token.position));
    let hooks = match token {
        _ if is_retry => &ACQUIRE_RETRY_HOOKS,
        Some(_) => &ACQUIRE_WITH_TOKEN_HOOKS,
        None => &ACQUIRE_WITHOUT_TOKEN_HOOKS,
    };
    Ok(Outcome::Grant(Grant { reply: Reply::text(fence), durability, hooks: Some(hooks) }))
}

#[inline]
fn index_grant(call: &Call, key: &Key, (mode, token): (Mode, &[u8]), was_free: bool, ttl: Millis) {
    let (token, times) =
        ((mode == Mode::Exclusive).then_some(token), (call.now(), call.now() + ttl));
    call.lock.0.borrow_mut().grant_index.insert((call.db(), key.name()), token, was_free, times);
}

/// Returns an error for a mode conflict that waiting cannot resolve.
#[inline]
fn check_mode(name: Arg, status: LockStatus, requested_mode: Mode) -> Result<()> {
    match (status.mode, requested_mode) {
        (Some(Mode::Permits(current)), Mode::Permits(requested)) if current != requested => {
            Err(name.to_error(format_args!(
                "cannot have PERMITS {requested}, since its holders gave PERMITS {current}"
            )))
        }
        (Some(mode), _) if status.is_holder && mode != requested_mode => {
            Err(name.to_error(format_args!(
                "is held by this token in the mode '{}': release it first",
                mode.get_name()
            )))
        }
        _ => Ok(()),
    }
}

pub fn extend_lock(call: &Call) -> Result<Outcome> {
    let [_, token_arg, ttl] = call.operands();
    let [async_flag, also] = call.parse_options()?;
    let (token, ttl) = (token_arg.parse_identifier()?, ttl.parse_positive_duration()?);
    let names = LockNames::parse(call, also)?;
    let (mut locks, now) = (OpenLocks::new(), call.now());
    open_locks(call, &names, Some(token), &mut locks)?;
    if !locks.iter().all(|(_, status)| status.is_holder) {
        return Ok(Outcome::NIL);
    }
    recovery::check_holders_known(call)?;
    let mut durability = recovery::check_admission(call, ttl, async_flag.is_none())?;
    for (key, status) in &mut locks {
        let holder = (status.mode.unwrap_or_default(), token);
        durability.disk |= recovery::record_grant(call, key, *status, holder, ttl)?;
        keyspace::extend_holder(key, holder, (now, now + ttl))?;
        index_grant(call, key, holder, false, ttl);
    }
    locks.clear();
    names.iter().for_each(|name| call.notify_key_change(*name, &EXTENDED));
    call.grantee.set(Some(token_arg.position));
    Ok(Outcome::Grant(Grant { reply: Reply::OK, durability, hooks: Some(&EXTEND_HOOKS) }))
}

pub fn release_lock(call: &Call) -> Result<Outcome> {
    let [_, token] = call.operands();
    let [also] = call.parse_options()?;
    let (token, names) = (token.parse_identifier()?, LockNames::parse(call, also)?);
    replication::check_records(call).or_else(|error| {
        match has_long_remaining_ttl(call, &names)? {
            // The lock's record would arrive after the release and restore the lock.
            true => Err(error),
            false => Ok(()),
        }
    })?;
    let held_all = release_held_locks(call, &names, token)?;
    names.iter().for_each(|name| blocking::cancel_waits(call, *name, token));
    Ok(if held_all { Outcome::OK } else { Outcome::NIL })
}

/// Unlike `DEL`, also removes the holder records, from which a restart or an eviction would restore
/// the lock.
pub fn revoke_lock(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    let mut key = call.open_for_write(name)?;
    recovery::restore_lost_lock(call, &mut key)?;
    let mode = keyspace::get_lock_status(&mut key, None, call.now())?.mode;
    let durability = DurabilityRequirement::DISK_AND_REPLICAS;
    recovery::check_holders_known(call)?;
    barrier::admit_grant(call, durability)?;
    recovery::record_revocation(call, &mut key, mode)?;
    if mode.is_some() {
        call.lock.0.borrow_mut().grant_index.remove((call.db(), name.bytes));
        key.delete();
        key.notify_key_change(&REVOKED);
    }
    let reply = if mode.is_some() { Reply::OK } else { Reply::Nil };
    Ok(Outcome::Grant(Grant { reply, durability, hooks: None }))
}

#[inline(always)]
fn open_locks<'a>(
    call: &'a Call,
    names: &[Arg<'a>],
    token: Option<&[u8]>,
    locks: &mut OpenLocks<'a>,
) -> Result<()> {
    for name in names {
        let mut key = call.open_for_write(*name)?;
        recovery::restore_lost_lock(call, &mut key)?;
        let status = keyspace::get_lock_status(&mut key, token, call.now())?;
        locks.push((key, status));
    }
    Ok(())
}

/// Releases each lock in `names` that `token` holds. Returns true if it held all of them.
fn release_held_locks(call: &Call, names: &[Arg], token: &[u8]) -> Result<bool> {
    let (mut locks, mut released) = (OpenLocks::new(), SmallVec::<&Arg, 2>::new());
    open_locks(call, names, Some(token), &mut locks)?;
    for ((key, status), name) in locks.iter_mut().zip(names) {
        if let (true, Some(mode)) = (status.is_holder, status.mode) {
            recovery::record_release(call, key, (mode, token));
            keyspace::remove_holder(key, (mode, token), call.now())?;
            if !key.exists() {
                call.lock.0.borrow_mut().grant_index.remove((call.db(), name.bytes));
            }
            released.push(name);
        }
    }
    locks.clear();
    released.iter().for_each(|name| call.notify_key_change(**name, &RELEASED));
    Ok(released.len() == names.len())
}

fn has_long_remaining_ttl(call: &Call, names: &[Arg]) -> Result<bool> {
    names.iter().try_fold(false, |result, name| {
        Ok(result
            || call.open_for_read(*name)?.expires_at() > Some(call.now() + MAX_SHORT_LOCK_TTL_MS))
    })
}

fn holds_all_locks(call: &Call, names: &[Arg], token: &[u8]) -> Result<bool> {
    names.iter().try_fold(true, |result, name| {
        Ok(result
            && keyspace::get_lock_status(&mut call.open_for_read(*name)?, Some(token), call.now())?
                .is_holder)
    })
}

/// Returns the keys and the token of a granted `LOCK.ACQUIRE`. Without `TOKEN`, the token is
/// `fence`.
fn parse_granted_acquire<'a>(
    call: &Call<'a>,
    fence: &'a Reply,
) -> Result<(LockNames<'a>, &'a [u8])> {
    let [token, _wait, _async_flag, _shared, _permits, also] = call.parse_options()?;
    Ok((LockNames::parse(call, also)?, token.map_or(fence.as_text(), |token| token.bytes)))
}

fn is_acquired(call: &Call, fence: &Reply) -> Result<bool> {
    let (names, token) = parse_granted_acquire(call, fence)?;
    holds_all_locks(call, &names, token)
}

fn roll_back_acquire(call: &Call, fence: &Reply) -> Result<()> {
    let (names, token) = parse_granted_acquire(call, fence)?;
    release_held_locks(call, &names, token).map(drop)
}

fn is_extended(call: &Call, _: &Reply) -> Result<bool> {
    let ([_, token], [_async_flag, also]) = (call.operands(), call.parse_options()?);
    holds_all_locks(call, &LockNames::parse(call, also)?, token.bytes)
}
