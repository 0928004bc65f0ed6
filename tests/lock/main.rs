//! The `LOCK` commands, against real servers.

mod arguments;
mod cluster;
mod confirmation;
mod durability;
mod grants;
mod interruptions;
mod model;
mod modes;
mod queue;
mod removal;
mod revocation;
mod several_keys;

use harness::{Client, Server, Waiter};

const A: &str = "token-of-node-aaaa";
const B: &str = "token-of-node-bbbb";
const C: &str = "token-of-node-cccc";
const START: &str = "2027-01-02T10:00:00Z";

fn start_frozen_server() -> Server {
    Server::builder().clock_at(START).start()
}

/// Acquires the lock `k` for an hour with token [`A`], and returns that connection.
#[track_caller]
fn acquire_lock(server: &Server) -> Client {
    let mut holder = server.client();
    holder.call(format!("LOCK.ACQUIRE k 1h TOKEN {A}")).number();
    holder
}

/// Waits for the lock `k`, with a timeout longer than any test.
#[track_caller]
fn enqueue_waiter(server: &Server, token: &str) -> Waiter {
    server.start_waiter(format!("LOCK.ACQUIRE k 1h TOKEN {token} WAIT 1h"))
}

#[track_caller]
fn release_lock(client: &mut Client, token: &str) {
    client.assert_ok(format!("LOCK.RELEASE k {token}"));
}

/// Asserts that the waiter gets a fence, and that the lock `k` then holds its token.
#[track_caller]
fn assert_granted(waiter: &mut Client, token: &str) -> i64 {
    let fence = waiter.read().number();
    assert_eq!(waiter.call("GET k"), token);
    fence
}
