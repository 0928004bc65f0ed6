//! Redis Sentinel as the source of quorum votes.

mod credentials;
mod discovery;
pub mod hello;
pub mod monitor;
pub mod query;
