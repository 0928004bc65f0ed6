//! The counter of a serial or ID key: its stored record, its cursor, and how numbers are reserved.

pub mod admission;
pub mod allocator;
pub mod checkpoints;
pub mod cursor;
pub mod dated_periods;
pub mod gc_watermark;
pub mod key_recovery;
pub mod kind;
pub mod near_full;
pub mod period_history;
pub mod record;
mod register;
pub mod shutdown;
pub mod store;
pub mod value;
