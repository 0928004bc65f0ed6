//! Clients that queue without bound, never read, or disconnect with many pending calls.

use harness::{Client, Reply, Server, Subscriber, wait_until};

use crate::{A, B, connect_holder_and_subscriber, format_wait_command};

const MAX_CALLS_PER_CONNECTION: usize = 120_000;

fn enqueue_calls(client: &mut Client, lines: impl Iterator<Item = String>) {
    for batch in Vec::from_iter(lines).chunks(2000) {
        assert!(client.pipeline(batch).iter().all(Reply::is_nil));
    }
}

#[test]
fn connection_over_its_quota_is_rejected_and_leaks_no_memory() {
    let server = Server::start();
    let (mut admin, mut subscriber) = connect_holder_and_subscriber(&server);
    let before = admin.get_info_int("used_memory");
    let mut flooding_client = server.client();
    let wait = |id| format_wait_command(&subscriber, &format!("{id:036}"), id);
    enqueue_calls(&mut flooding_client, (0..MAX_CALLS_PER_CONNECTION).map(wait));
    let bytes_per_call =
        (admin.get_info_int("used_memory") - before) / MAX_CALLS_PER_CONNECTION as i64;
    assert!(bytes_per_call < 1000, "{bytes_per_call} bytes each");
    flooding_client.call(wait(0)).assert_error("TOOMANY", "connection is at its limit of 120000");
    flooding_client.call("LOCK.ACQUIRE free 1h NOTIFY c 1").assert_error("TOOMANY", "");
    assert_eq!(flooding_client.call("EXISTS free"), 0);

    admin.call(format_wait_command(&subscriber, B, "last")).assert_nil();
    // No call of the killed client gets the lock, though most are still queued at the release.
    let kill = format!("CLIENT KILL ID {}", flooding_client.call("CLIENT ID").int());
    admin.pipeline([kill, format!("LOCK.RELEASE k {A}")]);
    assert_eq!(subscriber.receive().0, "last");
    assert_eq!(admin.get_info_int("serialock_lock_acquire"), 2);
    server.assert_no_waiters();
    wait_until("the memory is freed", || admin.get_info_int("used_memory") - before < 2_000_000);
}

#[test]
fn long_calls_count_by_their_size_up_to_the_limit_of_the_server() {
    let server = Server::start();
    let key = "k".repeat(10_000 * 512 - 100);
    let wait = ["LOCK.ACQUIRE", &key, "1h", "WAIT", "1h", "NOTIFY", "c", "1"];
    server.client().call_args(&["SET", &key, "taken"]);
    let mut clients = server.connect_clients(5);
    for (client, (capacity, limit_scope)) in
        clients.iter_mut().zip([[(12, "connection"); 4].as_slice(), &[(2, "server")]].concat())
    {
        (0..capacity).for_each(|_| client.call_args(&wait).assert_nil());
        client.call_args(&wait).assert_error("TOOMANY", limit_scope);
    }
    clients.remove(0);
    wait_until("the quota is released", || clients[3].call_args(&wait).is_nil());
}

#[test]
fn subscriber_that_never_reads_is_closed_at_the_servers_limit() {
    let server = Server::start();
    let (mut client, stalled_subscriber) = (server.client(), Subscriber::connect(server.port()));
    client.call(format!("CACHE.GET page {A}")).assert_nil();
    let get =
        |id| format!("CACHE.GET page {id:032} WAIT 1h NOTIFY {} {id}", stalled_subscriber.channel);
    enqueue_calls(&mut client, (0..15_000).map(get));
    client.call_args(&["CACHE.FILL", "page", A, "1h", &"x".repeat(10_000)]);
    server.assert_no_waiters();
    client.wait_for_info("pubsub_channels", 0);
    assert!(client.get_info_int("used_memory_peak") < 100 << 20);
}
