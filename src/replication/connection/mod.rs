//! Client connections to the primary and to Sentinels.
//!
//! They follow the server's own replication settings, of which the `redis` crate's connections
//! cannot honour `bind-source-addr` or `tls-expected-peer-name`. So that crate only encodes and parses.

pub mod background_client;
pub mod config;
mod peer_name;
mod stream;
mod tls;
