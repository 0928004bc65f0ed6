//! `NOTIFY`. The tests of waiting in `tests/lock` and `tests/cache` also run with it.

mod arguments;
mod limits;
mod replies;

use harness::{Client, Server, Subscriber};

const A: &str = "token-of-node-aaaa";
const B: &str = "token-of-node-bbbb";

/// Connects a client that holds the lock `k` as [`A`], and a subscriber.
#[track_caller]
fn connect_holder_and_subscriber(server: &Server) -> (Client, Subscriber) {
    let mut client = server.client();
    client.call(format!("LOCK.ACQUIRE k 1h TOKEN {A}")).number();
    (client, Subscriber::connect(server.port()))
}

/// A call that queues for the lock `k`.
fn format_wait_command(subscriber: &Subscriber, token: &str, id: impl std::fmt::Display) -> String {
    format!("LOCK.ACQUIRE k 1h TOKEN {token} WAIT 1h NOTIFY {} {id}", subscriber.channel)
}
