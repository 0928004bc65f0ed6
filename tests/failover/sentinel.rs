use std::thread;
use std::time::{Duration, Instant};

use harness::{Client, DEFAULT_TIMEOUT, Sentinel, Server, wait_until};

use crate::assert_no_duplicates;

/// A small width, so that a reservation is quickly exhausted.
const NEXT: &str = "SERIAL.NEXT WT 3 OVERFLOW GROW";

#[test]
fn manual_failover_with_one_replica() {
    check_manual_failover(1);
}

#[test]
fn manual_failover_with_two_replicas() {
    check_manual_failover(2);
}

/// Sentinel uses its default periods, so the old primary accepts writes for seconds after the
/// promotion.
fn check_manual_failover(replicas: usize) {
    let replica_set = Sentinel::start(Server::builder(), replicas);
    let old = &replica_set.nodes[0];

    let mut serials = thread::scope(|scope| {
        let stale_clients: Vec<_> =
            (0..3).map(|_| scope.spawn(|| issue_until_rejected(old.port()))).collect();
        wait_until("the load has started", || old.client().call("EXISTS WT") == 1);
        let new = &replica_set.nodes[replica_set.fail_over()];
        let mut serials = issue_serials(new, 500);
        for stale_client in stale_clients {
            serials.extend(stale_client.join().unwrap());
        }
        serials
    });
    assert_no_duplicates(&serials);

    // The old primary rejoins, and can itself be promoted.
    replica_set.shorten_periods();
    replica_set.wait_until_stable();
    serials.extend(issue_serials(&replica_set.nodes[replica_set.primary()], 500));
    old.client().assert_ok("CONFIG SET replica-priority 1");
    wait_until("Sentinel sees the new replica-priority", || {
        let line = format!("SENTINEL REPLICAS {}", Sentinel::SERVICE);
        let known = replica_set.server.client().call(line);
        known.array().iter().any(|r| r.field("slave-priority") == "1")
    });
    assert_eq!(replica_set.fail_over(), 0);
    serials.extend(issue_serials(old, 500));
    assert_no_duplicates(&serials);
}

#[test]
fn restarted_old_primary_grants_nothing() {
    let mut replica_set = Sentinel::start(Server::builder(), 1);
    issue_serials(&replica_set.nodes[0], 50);
    replica_set.nodes[0].kill();
    replica_set.fail_over();
    // As in a partition, the old primary is not told that it was replaced.
    replica_set.server.kill();
    replica_set.nodes[0].restart();
    for reply in
        replica_set.nodes[0].call_concurrently([NEXT, "ID.NEXT id", "LOCK.ACQUIRE lock 10s"])
    {
        assert!(reply.is_error("NOREPLICAS"), "{reply:?}");
    }
}

fn issue_serials(server: &Server, count: usize) -> Vec<String> {
    let mut client = server.client();
    (0..count).map(|_| client.call(NEXT).text()).collect()
}

/// A client that is unaware of the failover. The server itself must reject its calls.
fn issue_until_rejected(port: u16) -> Vec<String> {
    let (mut client, mut serials) = (Client::connect(port), Vec::new());
    let (mut rejection_count, started) = (0, Instant::now());
    while rejection_count < 2 {
        assert!(started.elapsed() < DEFAULT_TIMEOUT, "the old primary still issues serials");
        let reply = client.call(NEXT);
        match reply.code() {
            Some("NOREPLICAS") => rejection_count += 1,
            _ => serials.push(reply.text()),
        }
        thread::sleep(Duration::from_millis(1));
    }
    serials
}
