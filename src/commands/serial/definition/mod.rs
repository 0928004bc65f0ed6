//! The options of a series, and `SERIAL.DEFINE`, which stores them with the key.

pub mod commands;
pub mod options;
pub mod replacement;
pub mod stored;
