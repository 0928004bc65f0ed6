//! The heartbeat: a replica's periodic request to its primary, on a client connection.

pub mod client;
pub mod handler;
pub mod wire;
