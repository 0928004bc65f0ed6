//! Calls that name many keys: `key [key ...]`, and `[ALSO key]...`.

use smallvec::SmallVec;

use super::args::Arg;
use super::call::Call;
use super::error::Result;
use super::ownership;
use crate::host::command_spec::Param;
use crate::invalid;

/// Includes the first key.
const MAX_KEYS: usize = 100;

pub type KeyNames<'a> = SmallVec<Arg<'a>, 1>;

impl<'a> Call<'a> {
    /// The keys of a command that ends in [`Param::KEYS`]. The server has checked their slots.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = Arg<'a>> {
        self.slot_checked_from.set(self.operands.len());
        (self.operands.len()..self.argv.len())
            .map(|position| self.get_named_argument("key", position))
    }

    /// The first key, then each one after `ALSO`, all in one slot. `also` is what [`Call::parse_options`]
    /// gave for that option. Open them all together, which refuses one that is named twice.
    #[inline(always)]
    pub fn keys_with_also(&self, also: Option<Arg<'a>>) -> Result<KeyNames<'a>> {
        let first = self.get_named_argument("key", 1);
        match also {
            None => Ok(KeyNames::inline([first])),
            Some(also) => self.parse_also_keys(first, also.position),
        }
    }

    /// The keys after `ALSO` in a call that is not parsed yet. It may also return other arguments.
    pub fn arguments_after_also(&self) -> impl Iterator<Item = &'a [u8]> {
        let is_also = |argument: &[u8]| argument.eq_ignore_ascii_case(Param::ALSO.name.as_bytes());
        let pairs = self.arguments_from(1).zip(self.arguments_from(2));
        pairs
            .filter_map(move |(before, argument)| is_also(before).then_some(argument))
            .take(MAX_KEYS)
    }

    /// For a key after [`Param::ALSO_WITH_QTY`].
    pub fn qty_after(&self, key: Arg) -> Arg<'a> {
        self.get_named_argument("qty", key.position + 1)
    }

    fn parse_also_keys(&self, first: Arg<'a>, start: usize) -> Result<KeyNames<'a>> {
        let step = self.options.last().and_then(Param::key_step).expect("ALSO is the last option");
        let mut keys = KeyNames::with_capacity(MAX_KEYS.min(2 + (self.argv.len() - start) / step));
        keys.push(first);
        let mut position = start;
        while position <= self.argv.len() {
            let keyword = self.get_named_argument("option", position - 1);
            if !Param::ALSO.matches_name(keyword.bytes) {
                return Err(
                    keyword.to_error("follows ALSO, which must come last, once for each key")
                );
            }
            if position - 1 + step > self.argv.len() {
                let expected = if step == 2 { "a key" } else { "a key and a quantity" };
                return Err(invalid!("ALSO needs {expected} after it"));
            }
            if keys.len() == MAX_KEYS {
                return Err(invalid!("a call with ALSO takes at most {MAX_KEYS} keys in all"));
            }
            keys.push(self.get_named_argument("key", position));
            position += step;
        }
        ownership::check_same_slot(self, keys.iter().map(|key| key.bytes))?;
        self.slot_checked_from.set(start);
        Ok(keys)
    }

    #[inline]
    fn get_named_argument(&self, name: &'static str, position: usize) -> Arg<'a> {
        Arg { name, bytes: self.get_argument(position), position }
    }
}
