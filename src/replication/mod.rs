//! A replica set: one primary and its replicas. [`protocol`] is the state machine, and the other
//! modules connect it to the server.

mod ack_tracker;
pub mod acks;
mod admission;

mod cluster;
mod connection;
mod diagnostics;
mod doubt_publisher;
mod event_handlers;
mod heartbeat;
mod identity;
mod ledger_sync;
mod local_node;
mod protocol;
mod sentinel;
mod settings;
#[cfg(test)]
mod simulation;
mod state;
mod topology;

pub use admission::{
    admit_grant, check_not_superseded, check_records, check_role, has_partial_upload, has_records,
    must_wait,
};
pub use diagnostics::{add_info_fields, collect_diagnostics};
pub use event_handlers::{on_event, register_settings, resume, start};
pub use heartbeat::handler::COMMAND;
pub use identity::NAMESPACES;
pub use sentinel::hello;
pub use state::{Replication, get_max_lock_ttl, get_replica_set_id, record_lock_ttl, reset_state};

/// What the fuzz targets call to decode input from peers.
pub mod decoders {
    pub use super::cluster::bus::Message as BusMessage;
    pub use super::heartbeat::wire::HeartbeatMessage;
    pub use super::protocol::{HeartbeatResponse, ReplicaInfo};
    pub use super::sentinel::query::parse_reply as parse_sentinel_reply;
}
