//! A cached value and the lease to load it.
//!
//! The lease is stored in the key, so `DEL` invalidates it. The key expires at the later of the
//! value's expiry and the lease's expiry.

use serde::{Deserialize, Serialize};
use triomphe::Arc;

use crate::codec::{DecodeError, Stored};
use crate::host::value::{DataType, Defrag, Value};
use crate::time::clock::{Millis, WallTime};

#[derive(Default)]
pub struct Entry {
    value: Option<Arc<[u8]>>,
    fresh_until: WallTime,
    lease: Option<Box<Lease>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Lease {
    #[serde(with = "serde_bytes")]
    pub token: Box<[u8]>,
    pub until: WallTime,
    /// The expiry of the stale value. The key's TTL may be longer, because it covers the lease.
    pub value_until: WallTime,
}

#[derive(Serialize, Deserialize)]
pub enum Change<'a> {
    Fill {
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
        fresh_until: WallTime,
    },
    Lease(Option<Lease>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Lookup<'a> {
    Hit(&'a Arc<[u8]>),
    /// The caller should take the lease. The stale value, if any, is returned only when the lease
    /// cannot be stored.
    Load(Option<&'a Arc<[u8]>>),
    /// A retry by the token that holds the lease.
    AlreadyLeased,
    /// Another token holds the lease until this time, and there is no value to return.
    Pending(WallTime),
}

crate::first_version!(Change<'a>);

impl Entry {
    pub fn look_up(&self, token: &[u8], now: WallTime) -> Lookup<'_> {
        match self.find_lease(token, now) {
            Some(_) => Lookup::AlreadyLeased,
            None => self.look_up_without_token(now),
        }
    }

    /// Returns the value if it is fresh, or stale with an active lease. A stale value without a
    /// lease is a miss, so that a caller refreshes it.
    pub fn get_hit(&self, now: WallTime) -> Option<&Arc<[u8]>> {
        if let Lookup::Hit(value) = self.look_up_without_token(now) { Some(value) } else { None }
    }

    fn look_up_without_token(&self, now: WallTime) -> Lookup<'_> {
        let Some(lease) = &self.lease else {
            return match &self.value {
                Some(value) if now < self.fresh_until => Lookup::Hit(value),
                stale => Lookup::Load(stale.as_ref()),
            };
        };
        let stale = self.value.as_ref().filter(|_| now < lease.value_until);
        if now >= lease.until {
            Lookup::Load(stale)
        } else {
            stale.map_or(Lookup::Pending(lease.until), Lookup::Hit)
        }
    }

    pub fn find_lease(&self, token: &[u8], now: WallTime) -> Option<&Lease> {
        self.lease.as_deref().filter(|lease| now < lease.until && *lease.token == *token)
    }

    /// Returns the time after which the value is not returned, or 0 if there is no value.
    pub fn get_value_expiry(&self, key_expires_at: Option<WallTime>) -> WallTime {
        match (&self.value, &self.lease) {
            (None, _) => WallTime(0),
            (_, Some(lease)) => lease.value_until,
            (_, None) => key_expires_at.unwrap_or(self.fresh_until),
        }
    }
}

/// Reduces `ttl` by up to `percent` percent. `random_fraction` is between 0 and 1.
pub fn apply_jitter(ttl: Millis, percent: u64, random_fraction: f64) -> Millis {
    (ttl - (ttl as f64 * percent as f64 / 100.0 * random_fraction) as i64).max(1)
}

impl Stored for Entry {
    type Change<'a> = Change<'a>;

    fn apply(&mut self, change: &Change) -> Result<(), DecodeError> {
        match *change {
            Change::Fill { value, fresh_until } => {
                *self = Self { value: Some(value.into()), fresh_until, lease: None }
            }
            Change::Lease(ref lease) => self.lease = lease.clone().map(Box::new),
        }
        Ok(())
    }

    fn snapshot(&self) -> impl Iterator<Item = Change<'_>> {
        let fill = self
            .value
            .as_deref()
            .map(|value| Change::Fill { value, fresh_until: self.fresh_until });
        fill.into_iter().chain([Change::Lease(self.lease.as_deref().cloned())])
    }
}

impl Value for Entry {
    fn data_type() -> &'static DataType {
        static DATA_TYPE: DataType = DataType::new::<Entry>(c"sl-cached", c"cache._apply");
        &DATA_TYPE
    }

    fn defrag(&mut self, defrag: &Defrag) {
        defrag.relocate_arc(&mut self.value);
    }

    fn heap_bytes(&self) -> usize {
        let value = self.value.as_ref().map_or(0, |value| size_of::<usize>() + value.len());
        value + self.lease.as_ref().map_or(0, |lease| size_of::<Lease>() + lease.token.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_tokens_get_the_stale_value_during_a_refresh() {
        let (mut entry, old) = (Entry::default(), Arc::from(&b"old"[..]));
        assert_eq!(entry.look_up(b"a", WallTime(0)), Lookup::Load(None));
        entry.apply(&Change::Fill { value: &old, fresh_until: WallTime(100) }).unwrap();
        assert_eq!(entry.look_up(b"a", WallTime(99)), Lookup::Hit(&old));
        assert_eq!(entry.look_up(b"a", WallTime(100)), Lookup::Load(Some(&old)));
        entry
            .apply(&Change::Lease(Some(Lease {
                token: b"a"[..].into(),
                until: WallTime(300),
                value_until: WallTime(200),
            })))
            .unwrap();
        assert_eq!(entry.look_up(b"a", WallTime(150)), Lookup::AlreadyLeased);
        assert_eq!(entry.look_up(b"b", WallTime(199)), Lookup::Hit(&old));
        assert_eq!(entry.look_up(b"b", WallTime(200)), Lookup::Pending(WallTime(300)));
        assert_eq!(entry.look_up(b"b", WallTime(300)), Lookup::Load(None));
    }

    #[test]
    fn jitter_never_increases_the_ttl() {
        assert_eq!(
            [0.0, 0.5, 1.0].map(|random_fraction| apply_jitter(1000, 10, random_fraction)),
            [1000, 950, 900]
        );
        assert_eq!(apply_jitter(1000, 100, 1.0), 1);
    }
}
