//! Values as lists of changes, and the one encoding of stored data.

mod changes;
mod payload;

pub use changes::Stored;
pub use payload::*;
