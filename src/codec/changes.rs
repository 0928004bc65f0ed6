//! A value is the list of changes that builds it.

use super::payload::{self as codec, DecodeError, Versioned};
use crate::host::value::{Emit, Payloads};

pub trait Stored {
    type Change<'a>: Versioned<'a>;

    /// Applies `change`. If it would violate the value's invariants, returns an error and modifies
    /// nothing.
    fn apply(&mut self, change: &Self::Change<'_>) -> Result<(), DecodeError>;
    /// The changes that rebuild this value; the same for any two equal values.
    fn snapshot(&self) -> impl Iterator<Item = Self::Change<'_>>;
}

impl<T: Stored> Payloads for T {
    fn write(&self, emit: Emit) {
        codec::encode_chunks(self.snapshot(), emit);
    }

    fn read(&mut self, payload: &[u8]) -> Result<(), String> {
        codec::decode(payload, |change| self.apply(&change)).map_err(|error| error.to_string())
    }
}
