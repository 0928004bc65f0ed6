//! The value of a shared lock or a semaphore: the token and the expiry of each holder.
//!
//! The key expires with its last holder. Expired holders are ignored, and later writes remove them.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::mode::{MAX_HOLDERS, Mode};
use crate::codec::{DecodeError, Stored};
use crate::host::Server;
use crate::host::value::{DataType, Value};
use crate::request::args::MAX_NAME_BYTES;
use crate::time::clock::WallTime;

/// Estimated bytes for one holder: its map and tree entries at typical load, and its token's `Arc`
/// header.
const BYTES_PER_HOLDER: usize = 100;

pub struct Holders {
    mode: Mode,
    expiry_by_token: HashMap<Arc<[u8]>, WallTime>,
    tokens_by_expiry: BTreeSet<(WallTime, Arc<[u8]>)>,
    token_bytes: usize,
    /// The state generation in which all holders from the ledger were last restored. Not persisted.
    pub(super) restored_generation: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Change<'a> {
    SetHolder {
        mode: Mode,
        #[serde(with = "serde_bytes")]
        token: &'a [u8],
        until: WallTime,
    },
    RemoveHolder(#[serde(with = "serde_bytes")] &'a [u8]),
}

crate::first_version!(Change<'a>);

impl Default for Holders {
    fn default() -> Self {
        let (expiry_by_token, tokens_by_expiry) = Default::default();
        Self {
            mode: Mode::Shared,
            expiry_by_token,
            tokens_by_expiry,
            token_bytes: 0,
            restored_generation: 0,
        }
    }
}

impl Holders {
    pub fn get_mode(&self) -> Mode {
        self.mode
    }

    /// Returns the expiry of `token`, unless it is before `now`. As for a key, the expiry is
    /// inclusive.
    pub fn get_expiry(&self, token: &[u8], now: WallTime) -> Option<WallTime> {
        self.expiry_by_token.get(token).copied().filter(|until| now <= *until)
    }

    /// Returns the latest expiry among all holders except `token`.
    pub fn get_last_expiry_excluding(&self, token: Option<&[u8]>) -> Option<WallTime> {
        let last = self.tokens_by_expiry.iter().rev().find(|(_, other)| Some(&**other) != token);
        last.map(|(until, _)| *until)
    }

    /// Returns the time until which no permit is available, or `None` if one is available at `now`.
    pub fn get_full_until(&self, now: WallTime) -> Option<WallTime> {
        // `excess` is positive only if crash recovery has restored holders that were released.
        let excess = self.expiry_by_token.len().checked_sub(self.mode.get_max_holders())?;
        self.tokens_by_expiry
            .iter()
            .nth(excess)
            .map(|(until, _)| *until)
            .filter(|until| now <= *until)
    }

    pub fn iter_expired(&self, now: WallTime) -> impl Iterator<Item = &Arc<[u8]>> {
        self.tokens_by_expiry
            .iter()
            .take_while(move |(until, _)| *until < now)
            .map(|(_, token)| token)
    }

    pub fn iter_tokens(&self) -> impl Iterator<Item = &[u8]> {
        self.expiry_by_token.keys().map(|token| &**token)
    }

    pub fn count_active(&self, now: WallTime) -> usize {
        self.expiry_by_token.len() - self.iter_expired(now).count()
    }
}

impl Stored for Holders {
    type Change<'a> = Change<'a>;

    fn apply(&mut self, change: &Change) -> Result<(), DecodeError> {
        match *change {
            Change::SetHolder { mode, token, until } => {
                DecodeError::ensure_valid(
                    matches!(mode, Mode::Shared | Mode::Permits(1..=MAX_HOLDERS))
                        && (self.expiry_by_token.is_empty() || mode == self.mode)
                        && token.len() <= MAX_NAME_BYTES
                        && (0..i64::MAX / 2).contains(&until.0),
                )?;
                let token = Arc::<[u8]>::from(token);
                match self.expiry_by_token.insert(token.clone(), until) {
                    Some(old) => _ = self.tokens_by_expiry.remove(&(old, token.clone())),
                    None => self.token_bytes += token.len(),
                }
                self.tokens_by_expiry.insert((until, token));
                self.mode = mode;
            }
            Change::RemoveHolder(token) => {
                if let Some((token, until)) = self.expiry_by_token.remove_entry(token) {
                    self.token_bytes -= token.len();
                    self.tokens_by_expiry.remove(&(until, token));
                }
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> impl Iterator<Item = Change<'_>> {
        self.tokens_by_expiry.iter().map(|(until, token)| Change::SetHolder {
            mode: self.mode,
            token,
            until: *until,
        })
    }
}

impl Value for Holders {
    fn data_type() -> &'static DataType {
        static DATA_TYPE: DataType = DataType::new::<Holders>(c"sl-shared", c"lock._apply");
        &DATA_TYPE
    }

    fn heap_bytes(&self) -> usize {
        self.expiry_by_token.len() * BYTES_PER_HOLDER + self.token_bytes
    }

    fn free_effort(&self) -> usize {
        self.expiry_by_token.len()
    }

    fn on_unlink(&mut self, _: &Server, _: i32, _: &[u8]) {
        self.restored_generation = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set_holder(
        holders: &mut Holders,
        mode: Mode,
        token: &str,
        until: i64,
    ) -> Result<(), DecodeError> {
        holders.apply(&Change::SetHolder { mode, token: token.as_bytes(), until: WallTime(until) })
    }

    #[test]
    fn a_permit_is_available_when_enough_holders_have_expired() {
        let mut holders = Holders::default();
        let mut acquire = |token, until| {
            set_holder(&mut holders, Mode::Permits(2), token, until).unwrap();
            [10, 11, 21].map(|now| holders.get_full_until(WallTime(now)).map(|until| until.0))
        };
        assert_eq!(acquire("a", 10), [None; 3]);
        assert_eq!(acquire("b", 20), [Some(10), None, None]);
        assert_eq!(acquire("a", 30), [Some(20), Some(20), None]);
        assert_eq!(acquire("one too many", 10), [Some(20), Some(20), None]);
        assert_eq!([10, 11, 31].map(|now| holders.count_active(WallTime(now))), [3, 2, 0]);
        assert_eq!(holders.get_last_expiry_excluding(Some(b"a")), Some(WallTime(20)));
    }

    #[test]
    fn holders_of_two_modes_are_refused() {
        let mut holders = Holders::default();
        assert!(set_holder(&mut holders, Mode::Exclusive, "a", 1).is_err());
        assert!(set_holder(&mut holders, Mode::Permits(0), "a", 1).is_err());
        set_holder(&mut holders, Mode::Permits(2), "a", 1).unwrap();
        assert!(set_holder(&mut holders, Mode::Permits(3), "b", 1).is_err());
        holders.apply(&Change::RemoveHolder(b"a")).unwrap();
        assert_eq!((holders.heap_bytes(), holders.get_last_expiry_excluding(None)), (0, None));
    }
}
