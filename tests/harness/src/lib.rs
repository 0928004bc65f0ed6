//! Real servers on loopback, clients for them, and fault injection.
//!
//! ```no_run
//! let server = harness::Server::builder().clock_at("2027-01-02T10:00:00Z").start();
//! let mut client = server.client();
//! assert_eq!(client.call("SERIAL.NEXT WT 3"), "WT20270102001");
//! client.call("SERIAL.NEXT WT 99").assert_error("ERR", "width");
//! ```
//!
//! `REDIS_SERVER` selects the server and `SERIALOCK_MODULE` the module. Every function panics on
//! failure, except those named `try_*`.

mod builder;
mod client;
mod clock;
mod cluster;
mod cluster_client;
mod concurrency;
mod delay;
mod digest;
mod disk;
mod effects;
mod env;
mod notify;
mod pair;
mod poll;
mod port;
mod postgres;
mod proxy;
mod replica;
mod reply;
mod sentinel;
mod server;
mod tls;
mod waiting;

pub use builder::{Builder, module_path, server_binary};
pub use client::{Client, set_connection_hook};
pub use clock::{Clock, unix_ms};
pub use cluster::{Cluster, Migration};
pub use cluster_client::ClusterClient;
pub use digest::{assert_same_data, assert_survives_reload};
pub use env::get_env_number;
pub use notify::{Subscriber, WaitMode};
pub use pair::{Pair, assert_durable};
pub use poll::{DEFAULT_TIMEOUT, set_poll_timeout, wait_for_value, wait_until};
pub use port::Port;
pub use postgres::Postgres;
pub use proxy::FaultProxy;
pub use replica::Replica;
pub use reply::Reply;
pub use sentinel::{Sentinel, wait_for_replicas};
pub use server::Server;
pub use tls::Certificates;
pub use waiting::Waiter;

/// Generates a token that identifies one attempt: 32 random hex digits.
pub fn generate_token() -> String {
    format!("{:032x}", fastrand::u128(..))
}
