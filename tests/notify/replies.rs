//! Which replies are immediate, which are published, and to whom.

use std::collections::BTreeMap;

use harness::{Cluster, Pair, Reply, Server, Subscriber, wait_until};

use crate::{A, B, connect_holder_and_subscriber, format_wait_command};

#[test]
fn immediate_reply_is_not_published() {
    let server = Server::start();
    let (mut client, mut subscriber) = connect_holder_and_subscriber(&server);
    let mut call = |line: &str| client.call(format!("{line} NOTIFY {} 1", subscriber.channel));
    assert_eq!(call("LOCK.ACQUIRE k 1h"), "_");
    assert_eq!(call(&format!("CACHE.GET page {A}")), "_");
    assert!(call(&format!("CACHE.GET page {B}")).text().starts_with("-PENDING another"));
    assert_eq!(call(&format!("CACHE.FILL page {A} 1h ''")), "+OK");
    assert_eq!(call(&format!("CACHE.GET page {B}")), "+");
    assert!(call("LOCK.ACQUIRE page 1h").text().starts_with("-WRONGTYPE"));
    call("LOCK.ACQUIRE k soon").assert_error("ERR", "ttl");
    subscriber.assert_no_message();
}

#[test]
fn one_connection_can_wait_release_and_subscribe() {
    let server = Server::start();
    let mut client = connect_holder_and_subscriber(&server).0.resp3();
    client.call("SUBSCRIBE 答案");
    let wait = format!("LOCK.ACQUIRE k 1h TOKEN {B} notify 答案 第1 WAIT 1h");
    let replies = client.pipeline([&wait, &format!("LOCK.RELEASE k {A}"), "GET k"]);
    assert!(replies[0].is_nil() && replies[1] == "OK" && replies[2] == B, "{replies:?}");
    let message = client.read().texts();
    assert_eq!(message[0], "答案");
    message[1].strip_prefix("第1 +").unwrap().parse::<u64>().unwrap();
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn value_is_published_byte_for_byte() {
    let server = Server::start();
    let (mut client, mut subscriber) = connect_holder_and_subscriber(&server);
    client.call(format!("CACHE.GET page {A}")).assert_nil();
    client.call(format!("CACHE.GET page {B} WAIT 1h NOTIFY {} 1", subscriber.channel)).assert_nil();
    let value = b"_ -\0\xff\r\n".repeat(10_000);
    client.call_args(&[b"CACHE.FILL", &b"page"[..], A.as_bytes(), b"1h", &value]);
    assert_eq!(subscriber.receive(), ("1".into(), Reply::Text(value)));
}

#[test]
fn every_command_group_waits_for_the_replica_without_blocking_the_connection() {
    let pair = Pair::start();
    let (mut client, mut subscriber) = connect_holder_and_subscriber(&pair.primary);
    client.assert_ok("STOCK.SET sale 10 HOLD 1h");
    client.assert_ok("STOCK.RESERVE sale early paid");
    client.call(format!("JOB.CLAIM running {A} EVERY 1d LEASE 1h")).number();
    pair.replica.proxy.black_hole();
    let calls = [
        "SERIAL.NEXT WT 7",
        "SERIAL.SEED seeded 500",
        "SERIAL.DEFINE defined 7",
        "ID.NEXT ids",
        "ID.NEXT ranges COUNT 100 RANGE",
        "ID.SEED more-ids 500",
        "LOCK.ACQUIRE other 1h",
        &format!("LOCK.EXTEND k {A} 1d"),
        &format!("JOB.CLAIM job {A} EVERY 1d"),
        &format!("JOB.EXTEND running {A} 2h"),
        "STOCK.SET another 10",
        "STOCK.RESERVE sale buyer order",
        "STOCK.CONFIRM sale paid",
    ];
    for (id, line) in calls.iter().enumerate() {
        client.call(format!("{line} NOTIFY {} {id}", subscriber.channel)).assert_nil();
    }
    assert_eq!(client.call("GET k"), A);
    assert_eq!(client.get_info_int("blocked_clients"), 0);
    subscriber.assert_no_message();

    pair.restore_replica_link();
    let published = BTreeMap::from_iter(calls.map(|_| subscriber.receive()));
    assert_eq!(published.len(), calls.len());
    assert!(published.values().all(|reply| matches!(reply, Reply::Text(_))), "{published:?}");
    subscriber.assert_no_message();
    pair.primary.assert_no_waiters();
}

#[test]
fn serials_come_in_the_order_of_their_calls() {
    let Pair { primary, replica } = Pair::start();
    let (mut client, mut subscriber) = connect_holder_and_subscriber(&primary);
    replica.proxy.black_hole();
    let next = |id| format!("SERIAL.NEXT n 0 FORMAT {{n}} NOTIFY {} {id}", subscriber.channel);
    assert!(client.pipeline((1..=500).map(next)).iter().all(Reply::is_nil));
    replica.proxy.restore();
    for number in 1..=500 {
        let (id, serial) = subscriber.receive();
        assert_eq!((id, serial.number()), (number.to_string(), number));
    }
}

#[test]
fn reconnected_subscriber_gets_its_reply_by_resending() {
    let Pair { primary, replica: _replica } = Pair::start();
    let (mut client, disconnected) = connect_holder_and_subscriber(&primary);
    client.assert_ok("STOCK.SET sale 1");
    let calls = |subscriber: &Subscriber| {
        let reserve = format!("STOCK.RESERVE sale buyer order NOTIFY {} 2", subscriber.channel);
        [format_wait_command(subscriber, B, 1), reserve]
    };
    let missed = calls(&disconnected);
    drop(disconnected);
    client.wait_for_info("pubsub_channels", 0);
    assert!(client.pipeline(missed).iter().all(Reply::is_nil));
    client.assert_ok(format!("LOCK.RELEASE k {A}"));
    primary.assert_no_waiters();

    let mut reconnected = Subscriber::connect(primary.port());
    assert!(client.pipeline(calls(&reconnected)).iter().all(Reply::is_nil));
    let published = BTreeMap::from([reconnected.receive(), reconnected.receive()]);
    assert!(published["1"].number() > 0 && published["2"] == "OK");
    assert_eq!(client.call("GET k"), B);
    assert_eq!(client.call("STOCK.INFO sale").field("sold"), 1);
}

#[test]
fn transactions_and_scripts_make_one_attempt_and_publish_nothing() {
    let server = Server::start();
    let (mut client, mut subscriber) = connect_holder_and_subscriber(&server);
    assert_eq!(client.eval(format_wait_command(&subscriber, B, 1)), "_");
    let replies = client.multi([B, A].map(|token| format_wait_command(&subscriber, token, 1)));
    assert_eq!(replies.array()[0], "_");
    replies.array()[1].clone().into_immediate_reply().unwrap().number();
    subscriber.assert_no_message();
    server.assert_no_waiters();
}

#[test]
fn published_reply_is_not_replicated() {
    let Pair { primary, replica } = Pair::start();
    let (mut client, mut subscriber) = connect_holder_and_subscriber(&primary);
    let mut listener = replica.client();
    listener.call("PSUBSCRIBE answers:*");
    client.call(format_wait_command(&subscriber, A, 1)).assert_nil();
    subscriber.receive().1.number();
    client.call("PUBLISH answers:end last");
    assert_eq!(listener.read().array()[3], "last");
}

#[test]
fn in_a_cluster_a_published_reply_stays_in_its_shard() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let owner = cluster.get_slot_owner(cluster.get_slot("k"));
    let (owner_node, other) = (&cluster.nodes[owner], &cluster.nodes[1 - owner]);
    let (mut client, mut subscriber) = connect_holder_and_subscriber(owner_node);
    let misses = client.get_info_int("keyspace_misses");
    client.call(format_wait_command(&subscriber, B, 1)).assert_nil();
    assert_eq!(client.get_info_int("keyspace_misses"), misses);
    let other_subscriber = Subscriber::connect(other.port());
    client.call(format_wait_command(&other_subscriber, B, 2)).assert_error("ERR", "another node");
    other.client().call(format_wait_command(&other_subscriber, B, 3)).assert_error("MOVED", "");
    client.assert_ok(format!("LOCK.RELEASE k {A}"));
    subscriber.receive().1.number();

    // The bus preserves order, so the marker is the other node's first message unless the reply was
    // forwarded.
    client.call("PUBLISH marker 1");
    let received = || other.client().call("CLUSTER INFO").text();
    wait_until("the marker arrives", || received().contains("publish_received"));
    assert!(received().contains("publish_received:1\r") && !received().contains("publishshard"));
}
