//! The `CACHE` commands, against real servers.

mod arguments;
mod expiry;
mod leases;
mod peek;
mod set;
mod stale;
mod stampede;
mod storage;
mod waiters;

use harness::{Client, Reply, Server, generate_token};

const A: &str = "token-of-node-aaaa";
const B: &str = "token-of-node-bbbb";
const C: &str = "token-of-node-cccc";
const START: &str = "2027-01-02T10:00:00Z";

/// Starts a server with a frozen clock, and connects to it.
fn start_frozen_server() -> (Server, Client) {
    let server = Server::builder().clock_at(START).start();
    let client = server.client();
    (server, client)
}

/// Reads the key `k` without waiting.
#[track_caller]
fn get_entry(client: &mut Client, token: &str) -> Reply {
    client.call(format!("CACHE.GET k {token}"))
}

/// Acquires the lease of `k`, for longer than any test lasts.
#[track_caller]
fn acquire_lease(client: &mut Client, token: &str) {
    client.call(format!("CACHE.GET k {token} LEASE 1h")).assert_nil();
}

/// Misses `key`, and fills it with `ttl value [options]`.
#[track_caller]
fn load_entry(client: &mut Client, key: &str, fill: &str) {
    let token = generate_token();
    client.call(format!("CACHE.GET {key} {token} LEASE 1h")).assert_nil();
    client.assert_ok(format!("CACHE.FILL {key} {token} {fill}"));
}

/// A read of `k` whose `WAIT` and `LEASE` are longer than any test.
fn format_waiting_get(token: &str) -> String {
    format!("CACHE.GET k {token} LEASE 1h WAIT 1h")
}
