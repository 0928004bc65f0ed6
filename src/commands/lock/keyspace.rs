//! Reads and changes a lock's key, which is a string if it is exclusive and [`Holders`] if not.

use std::sync::Arc;

use smallvec::SmallVec;

use super::holders::{Change, Holders};
use super::mode::Mode;
use crate::request::{Expiry, Key, Result};
use crate::time::clock::WallTime;

/// Greater than the one holder that a write can add, so that expired holders cannot accumulate.
const MAX_EXPIRED_REMOVALS_PER_WRITE: usize = 4;

/// The status of a lock for one token.
#[derive(Clone, Copy)]
pub struct LockStatus {
    /// `None` if the lock is free.
    pub mode: Option<Mode>,
    pub is_holder: bool,
    /// The key of a free lock can exist if its TTL was removed.
    exists: bool,
}

impl LockStatus {
    /// Whether the token can hold the lock in `mode` without replacing another holder.
    pub fn admits(self, mode: Mode) -> bool {
        self.mode
            .is_none_or(|current| current == mode && (self.is_holder || mode != Mode::Exclusive))
    }
}

#[inline]
pub fn get_lock_status(key: &mut Key, token: Option<&[u8]>, now: WallTime) -> Result<LockStatus> {
    if let Ok(holder) = key.string() {
        let (mode, exists) = (holder.map(|_| Mode::Exclusive), holder.is_some());
        return Ok(LockStatus { mode, is_holder: exists && holder == token, exists });
    }
    let holders = key
        .value::<Holders>()?
        .filter(|holders| holders.get_last_expiry_excluding(None) >= Some(now));
    let mode = holders.as_ref().map(|holders| holders.get_mode());
    let own_expiry = holders.zip(token).and_then(|(holders, token)| holders.get_expiry(token, now));
    Ok(LockStatus { mode, is_holder: own_expiry.is_some(), exists: true })
}

/// Returns the token of each holder, including expired ones.
pub fn list_tokens(key: &mut Key) -> Vec<Box<[u8]>> {
    match key.value::<Holders>() {
        Ok(holders) => {
            holders.iter().flat_map(|holders| holders.iter_tokens()).map(Box::from).collect()
        }
        Err(_) => key.string().ok().flatten().map(Box::from).into_iter().collect(),
    }
}

/// Returns the expiry of the lease of `token`, or `None` if it is no holder or has no expiry.
pub fn get_expiry(
    key: &mut Key,
    status: LockStatus,
    token: &[u8],
    now: WallTime,
) -> Option<WallTime> {
    match key.value::<Holders>() {
        Ok(holders) => holders?.get_expiry(token, now),
        Err(_) => key.expires_at().filter(|_| status.is_holder),
    }
}

/// Returns the time until which the current holders block a new holder in `mode`, or `None` if they
/// do not.
#[inline]
pub fn get_blocked_until(
    key: &mut Key,
    status: LockStatus,
    mode: Mode,
    now: WallTime,
) -> Option<WallTime> {
    let current_mode = status.mode?;
    match key.value::<Holders>() {
        Ok(Some(holders)) if current_mode == mode => holders.get_full_until(now),
        Ok(Some(holders)) => holders.get_last_expiry_excluding(None),
        _ => Some(key.expires_at().unwrap_or(WallTime(i64::MAX / 2))),
    }
}

/// Adds `token` as a holder, and replaces any holders in another mode.
#[inline]
pub fn add_holder(
    key: &mut Key,
    status: LockStatus,
    (mode, token): (Mode, &[u8]),
    (now, until): (WallTime, WallTime),
) -> Result<()> {
    if status.exists && status.mode != Some(mode) {
        key.delete();
    }
    match mode {
        Mode::Exclusive => key.save_string(token, until),
        _ => update_shared_holder(key, token, Some((mode, until)), now)?,
    }
    Ok(())
}

/// Sets the expiry of `token` to `until`. `token` must be a holder.
#[inline]
pub fn extend_holder(
    key: &mut Key,
    (mode, token): (Mode, &[u8]),
    (now, until): (WallTime, WallTime),
) -> Result<()> {
    match mode {
        Mode::Exclusive => key.save_expiry(until),
        _ => update_shared_holder(key, token, Some((mode, until)), now)?,
    }
    Ok(())
}

/// Removes `token`, which must be a holder.
#[inline]
pub fn remove_holder(key: &mut Key, (mode, token): (Mode, &[u8]), now: WallTime) -> Result<()> {
    match mode {
        Mode::Exclusive => key.delete(),
        _ => update_shared_holder(key, token, None, now)?,
    }
    Ok(())
}

/// Removes `token` if it is a holder. If that fails, the lock lasts until its expiry.
pub fn discard_holder(key: &mut Key, token: &[u8], now: WallTime) {
    if let Ok(status) = get_lock_status(key, Some(token), now)
        && let (true, Some(mode)) = (status.is_holder, status.mode)
    {
        _ = remove_holder(key, (mode, token), now);
    }
}

/// Sets the lease of `token`, or removes it if `lease` is `None`. The key expires with its last
/// holder.
fn update_shared_holder(
    key: &mut Key,
    token: &[u8],
    lease: Option<(Mode, WallTime)>,
    now: WallTime,
) -> Result<()> {
    let (mut expired, mut old_expiry, mut others_expiry) =
        (SmallVec::<Arc<[u8]>, 4>::new(), None, None);
    if let Some(holders) = key.value::<Holders>()? {
        expired.extend(holders.iter_expired(now).take(MAX_EXPIRED_REMOVALS_PER_WRITE).cloned());
        (old_expiry, others_expiry) = (
            holders.get_last_expiry_excluding(None),
            holders.get_last_expiry_excluding(Some(token)),
        );
    }
    let Some(key_expiry) =
        others_expiry.max(lease.map(|(_, until)| until)).filter(|key_expiry| now <= *key_expiry)
    else {
        key.delete();
        return Ok(());
    };
    let own_change = lease.map_or(Change::RemoveHolder(token), |(mode, until)| Change::SetHolder {
        mode,
        token,
        until,
    });
    let changes = expired.iter().map(|token| Change::RemoveHolder(token)).chain([own_change]);
    let expiry = if old_expiry == Some(key_expiry) { Expiry::Keep } else { Expiry::At(key_expiry) };
    key.save::<Holders>(&SmallVec::<_, 2>::from_iter(changes), expiry)
}
