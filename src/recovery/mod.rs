//! Detects that the dataset or the ledger may lack grants. It knows no command group.
//!
//! Commands read the result through [`get_status`] alone. To add a cause of doubt, add a [`Cause`],
//! and call [`raise_doubt`] where it is detected and [`clear_doubt`] where it ends.

pub mod activity;

pub mod data_epoch;
mod doubt;
pub mod events;
pub mod history;
pub mod key_doubt;
mod loss_marker;
mod margin;
#[cfg(test)]
mod merge_tests;
pub mod redo_log;
mod server_doubt;
pub mod slot_doubt;
pub mod startup;
mod state;
mod status;

pub use doubt::{Cause, Doubt, DoubtScope, EndCondition, validate_times};
pub use margin::{Margin, SlotMargins};
pub use server_doubt::{clear_doubt, raise_doubt, resume};
pub use state::{DataEpoch, Loss, MAX_SHORT_LOCK_TTL_MS, Recovery};
pub use status::{Status, get_lock_doubt_ms, get_status};
