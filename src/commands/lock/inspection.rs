//! `LOCK.INFO`, and the locks that `SERIALOCK.SCAN` lists.

use super::holders::Holders;
use super::mode::Mode;
use super::{holder_records, keyspace, recovery};
use crate::blocking;
use crate::request::{Call, Outcome, Reply, Result};

pub fn get_lock_info(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    let (mut key, now) = (call.open_for_read(name)?, call.now());
    let (mode, token, holders, until) = match keyspace::get_lock_status(&mut key, None, now)?.mode {
        Some(Mode::Exclusive) => {
            (Mode::Exclusive, key.string()?.map(Reply::text), 1, key.expires_at())
        }
        Some(mode) => {
            let holders = key.value::<Holders>()?.map_or(0, |holders| holders.count_active(now));
            (mode, None, holders, key.expires_at())
        }
        None => {
            let lost = recovery::find_lost_holders(call, &key);
            let Some(last) = lost.iter().max_by_key(|holder| holder.until) else {
                return Ok(Outcome::NIL);
            };
            let token = (last.mode == Mode::Exclusive).then(|| Reply::text(&last.token));
            (last.mode, token, lost.len(), Some(last.until))
        }
    };
    let (lock_key, token_bytes) = ((call.db(), name.bytes), token.as_ref().map(Reply::as_text));
    let entry = call.lock.0.borrow().grant_index.find(lock_key, token_bytes, now);
    let acquired_at = entry.and_then(|entry| entry.acquired_at);
    Ok(Outcome::Reply(Reply::Map(vec![
        ("token", token.into()),
        ("ttl", Reply::Integer(until.map_or(-1, |at| (at - now).max(0)))),
        ("waiters", Reply::count(blocking::get_queue_length(call, name))),
        ("mode", Reply::text(mode.get_name())),
        ("holders", Reply::count(holders)),
        ("acquired_at", acquired_at.map(|time| Reply::Integer(time.0)).into()),
    ])))
}

/// Like [`get_lock_info`], but nil for a string that no `LOCK` command has granted or extended.
pub fn get_listed_lock_info(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    let (lock_key, now) = ((call.db(), name.bytes), call.now());
    let recorded_token = holder_records::find_exclusive_token(call, name.bytes);
    // Reading a string converts its encoding and updates its LRU clock, so other strings are not read.
    let may_be_lock = recorded_token.is_some()
        || call.lock.0.borrow().grant_index.find_by_key(lock_key, now).is_some()
        || call.inspect_value(call.db(), name.bytes, |_: &Holders| Some(())).is_some();
    let is_listed = may_be_lock
        && match call.open_for_read(name)?.string() {
            Ok(token @ Some(_)) => {
                token == recorded_token.as_deref()
                    || call.lock.0.borrow().grant_index.find(lock_key, token, now).is_some()
            }
            _ => true,
        };
    if is_listed { get_lock_info(call) } else { Ok(Outcome::NIL) }
}
