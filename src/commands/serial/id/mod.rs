//! Time-ordered 64-bit IDs.

pub mod commands;
pub mod layout;
