//! Calls from a RESP3 client that is subscribed, which Valkey 9.1 refuses to block.

use harness::{Client, Reply, Server, generate_token};

fn connect_subscriber(server: &Server) -> Client {
    let mut client = server.client().resp3();
    client.call("SUBSCRIBE channel");
    client
}

fn is_refusal(reply: &Reply) -> bool {
    matches!(reply, Reply::Error(line) if line.contains("does not block a subscribed client"))
}

#[test]
fn first_serial_is_issued_or_rejected() {
    let server = Server::start();
    let reply = connect_subscriber(&server).call("SERIAL.NEXT WT 3 FORMAT {n} RESET never");
    let expected = if is_refusal(&reply) { "001" } else { "002" };
    assert_eq!(server.client().call("SERIAL.NEXT WT 3 FORMAT {n} RESET never"), expected);
}

#[test]
fn lock_is_held_only_if_its_grant_was_sent() {
    let server = Server::start();
    let reply =
        connect_subscriber(&server).call(format!("LOCK.ACQUIRE k 1h TOKEN {}", generate_token()));
    assert_eq!(server.client().call("EXISTS k"), i64::from(!is_refusal(&reply)));
}

#[test]
fn waiter_times_out_or_is_rejected() {
    let server = Server::start();
    server.client().assert_ok("SET k taken");
    let reply = connect_subscriber(&server).call("LOCK.ACQUIRE k 1s WAIT 10ms");
    assert!(reply.is_nil() || is_refusal(&reply), "{reply:?}");
    server.assert_no_waiters();
}
