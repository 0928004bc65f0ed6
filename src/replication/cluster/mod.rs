//! Redis Cluster: quorum votes and slot sync, both over the cluster bus.

pub mod bus;
pub mod diagnostics;
pub mod driver_state;
mod legacy_slot_sync;
mod server_host;
mod slot_set;
pub mod slot_sync;
pub mod votes;
