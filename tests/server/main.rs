//! Every command group follows the server's conventions.

mod acl;
mod alerts;
mod contexts;
mod effects;
mod errors;
mod late_consumers;
mod limits;
mod listing;
mod loading;
mod metadata;
mod payloads;
mod persistence;
mod quick_start;
mod rules;
mod samples;
mod status;
mod subscribers;
mod table;

use harness::{Builder, Server};

/// A frozen clock, so that leases do not expire and replies are deterministic.
fn builder() -> Builder {
    Server::builder().clock_at("2027-01-02T10:00:00Z")
}
