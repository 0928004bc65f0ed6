//! A last-writer-wins register, for the definition in a counter's record.

use serde::{Deserialize, Serialize};

/// Copies merge by the derived order, so the version fields come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Register<T> {
    /// The record's generation at the write, so that no value from before a `SERIAL.FORGET` wins.
    generation: u64,
    revision: u64,
    pub value: T,
}

impl<T> Register<T> {
    /// Returns a register with `value` that wins against `previous`.
    pub fn succeed(previous: Option<&Self>, generation: u64, value: T) -> Self {
        Self {
            generation: previous.map_or(generation, |previous| previous.generation.max(generation)),
            revision: previous.map_or(0, |previous| previous.revision.saturating_add(1)),
            value,
        }
    }
}
