//! One module for each command group: its command table, its handlers, and its rules.

pub mod admin;
pub mod cache;
pub mod diagnostics;
mod group;
pub mod job;
pub mod lock;
pub mod serial;
pub mod stock;

pub use group::CommandGroup;
