//! The redo log: a file of fixed size with the latest changes to sales and locks.
//!
//! A primary appends each change before it replies. The file is memory-mapped and never synced, so
//! it survives a crash of the process, but not of the machine. Each entry has its data epoch, which
//! tells a start whether the loaded dataset contains it. Whatever the log cannot account for is read
//! as a gap, and the command groups then decide from the ledger what is in doubt.
//!
//! Every start as a primary, and every promotion, writes a new file. It has the entries of the old
//! one that the dataset on disk may lack, so a crash during or after a replay loses nothing.

mod aof_position;
mod append;
mod databases;
mod file;
pub mod format;
mod lifecycle;
pub mod reader;
mod replay;
mod state;
#[cfg(test)]
mod tests;
pub mod writer;

pub use aof_position::load_aof_position;
pub(super) use aof_position::write_aof_position;
pub use append::{append_change, append_gap, append_key_event, check_crash_safe};
pub use format::Topic;
pub use lifecycle::{SIZE_SETTING, add_diagnostics, add_info_fields, locate_file};
pub(super) use lifecycle::{end_iteration, on_event, recover, restart, stop};
pub use replay::{Entry, Replay};
pub use state::RedoLog;
