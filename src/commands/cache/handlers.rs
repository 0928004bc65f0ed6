use super::entry::{Change, Entry, Lease, Lookup, apply_jitter};
use crate::request::{
    Arg, Call, DurabilityRequirement, Error, Expiry, Grant, GrantHooks, Key, Notification, Outcome,
    Reply, Result, Rollback, Wait, WakeCondition,
};
use crate::time::clock::{Millis, WallTime};

pub static LEASED: Notification = Notification::new(c"cache.lease");
pub static FILLED: Notification = Notification::new(c"cache.fill");
pub static SET: Notification = Notification::new(c"cache.set");
pub static ABORTED: Notification = Notification::new(c"cache.abort");

const DEFAULT_LEASE_MS: Millis = 10_000;
const DEFAULT_JITTER_PERCENT: u64 = 10;
const PENDING_ERROR: Error =
    Error::Static("PENDING another client is loading this key: retry shortly, or use WAIT");

// `is_held` is always true: if the lease has ended, `CACHE.FILL` rejects the value anyway.
static NEW_LEASE: GrantHooks = GrantHooks {
    is_held: |_, _| Ok(true),
    rollback: Some(Rollback {
        run: |call, _| abort_lease(call).map(drop),
        on_barrier_error: false,
    }),
};
static REPEATED_LEASE: GrantHooks = GrantHooks { rollback: None, ..NEW_LEASE };

pub fn get_entry(call: &Call) -> Result<Outcome> {
    let [name, token_arg] = call.operands();
    let [lease, wait] = call.parse_options()?;
    let token = token_arg.parse_new_token()?;
    let lease = lease.map_or(Ok(DEFAULT_LEASE_MS), Arg::parse_positive_duration)?;
    let wait_timeout = wait.map_or(Ok(0), Arg::parse_duration)?;

    let reply_with_value =
        |value: &triomphe::Arc<[u8]>| Outcome::Reply(Reply::Shared(value.clone()));
    let grant_lease = |holding| {
        Outcome::Grant(Grant {
            reply: Reply::Nil,
            durability: DurabilityRequirement::NONE,
            hooks: Some(holding),
        })
    };
    // Open the key for reading first, so that the lookup counts in `keyspace_hits` and
    // `keyspace_misses`.
    match call
        .open_for_read(name)?
        .value::<Entry>()?
        .map_or(Lookup::Load(None), |entry| entry.look_up(token, call.now()))
    {
        Lookup::Hit(value) => return Ok(reply_with_value(value)),
        Lookup::AlreadyLeased => return Ok(grant_lease(&REPEATED_LEASE)),
        Lookup::Pending(until) => {
            let wake = WakeCondition::on_keys(&[name], wait_timeout, Some(token_arg));
            return Ok(Outcome::Wait(Wait {
                wake,
                retry_after: Some(until - call.now()),
                timeout_reply: Err(PENDING_ERROR),
            }));
        }
        Lookup::Load(stale) if call.is_out_of_memory() => {
            return stale.map(reply_with_value).ok_or(Error::OutOfMemory);
        }
        Lookup::Load(_) => {}
    }

    let mut key = call.open_for_write(name)?;
    let expires_at = key.expires_at();
    let value_until =
        key.value::<Entry>()?.map_or(WallTime(0), |entry| entry.get_value_expiry(expires_at));
    let until = call.now() + lease;
    key.save::<Entry>(
        &[Change::Lease(Some(Lease { token: token.into(), until, value_until }))],
        Expiry::At(until.max(value_until)),
    )?;
    key.notify_key_change(&LEASED);
    Ok(grant_lease(&NEW_LEASE))
}

pub fn peek_entries(call: &Call) -> Result<Outcome> {
    let (keys, now) = (call.keys(), call.now());
    let mut values = Vec::with_capacity(keys.len());
    for name in keys {
        let mut key = call.open_for_read(name)?;
        let hit = key.value::<Entry>()?.and_then(|entry| entry.get_hit(now));
        values.push(hit.map_or(Reply::Nil, |value| Reply::Shared(value.clone())));
    }
    Ok(Outcome::Reply(Reply::Array(values)))
}

pub fn fill_entry(call: &Call) -> Result<Outcome> {
    let [name, token, ttl, value] = call.operands();
    let (token, lifetime) = (token.parse_identifier()?, Lifetime::parse(call, ttl)?);
    let mut key = call.open_for_write(name)?;
    if find_lease(call, &mut key, token)?.is_none() {
        // The key may have been deleted. Without this wakeup, its waiters would wait for the key
        // poller.
        call.wake_waiters(name);
        return Ok(Outcome::NIL);
    }
    store_value(key, value, lifetime, &FILLED)
}

pub fn set_entry(call: &Call) -> Result<Outcome> {
    let [name, ttl, value] = call.operands();
    let lifetime = Lifetime::parse(call, ttl)?;
    store_value(call.open_for_write(name)?, value, lifetime, &SET)
}

struct Lifetime {
    fresh_until: WallTime,
    stale: Millis,
}

impl Lifetime {
    fn parse(call: &Call, ttl: Arg) -> Result<Self> {
        let [stale, jitter] = call.parse_options()?;
        let ttl = ttl.parse_positive_duration()?;
        let stale = stale.map_or(Ok(0), Arg::parse_duration)?;
        let jitter = jitter.map_or(Ok(DEFAULT_JITTER_PERCENT), parse_percent)?;
        Ok(Self { fresh_until: call.now() + apply_jitter(ttl, jitter, fastrand::f64()), stale })
    }
}

/// Stores `value`, invalidates any lease, and wakes the waiters of `key`.
fn store_value(
    mut key: Key,
    value: Arg,
    Lifetime { fresh_until, stale }: Lifetime,
    notification: &Notification,
) -> Result<Outcome> {
    key.save::<Entry>(
        &[Change::Fill { value: value.bytes, fresh_until }],
        Expiry::At(fresh_until + stale),
    )?;
    key.notify_key_change(notification);
    Ok(Outcome::OK)
}

pub fn abort_lease(call: &Call) -> Result<Outcome> {
    let [name, token] = call.operands();
    let token = token.parse_identifier()?;
    let mut key = call.open_for_write(name)?;
    match find_lease(call, &mut key, token)?.map(|lease| lease.value_until) {
        None => return Ok(Outcome::NIL),
        Some(value_until) if call.now() < value_until => {
            key.save::<Entry>(&[Change::Lease(None)], Expiry::At(value_until))?
        }
        Some(_) => key.delete(),
    }
    key.notify_key_change(&ABORTED);
    Ok(Outcome::OK)
}

fn find_lease<'a>(call: &Call, key: &'a mut Key, token: &[u8]) -> Result<Option<&'a Lease>> {
    Ok(key.value::<Entry>()?.and_then(|entry| entry.find_lease(token, call.now())))
}

fn parse_percent(arg: Arg) -> Result<u64> {
    Arg::new(arg.name, arg.bytes.strip_suffix(b"%").unwrap_or(arg.bytes)).parse_integer(0..=100)
}
