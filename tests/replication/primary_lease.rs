//! A primary that may have been replaced by a replica that it does not wait for.

use std::thread;
use std::time::{Duration, Instant};

use harness::{FaultProxy, Pair, Sentinel, Server, generate_token, wait_for_replicas, wait_until};

use crate::TimingProfile::Shortened;
use crate::access::PASSWORD;
use crate::grants::assert_never_in_doubt;
use crate::{GrantChecker, builder, wait_for_diagnostic};

const LEASE_EXPIRED: &str = "no contact with a majority of the Sentinels";
const PREDECESSOR_WAIT: &str = "The previous primary may still be granting";
/// Longer than a lease lasts after its last vote.
const LEASE_TIMEOUT: Duration = Duration::from_secs(19);

fn is_id_issued(server: &Server) -> bool {
    server.client().call("ID.NEXT ids").code().is_none()
}

#[test]
fn partitioned_primary_stops_before_its_stale_successor_grants() {
    let mut replica_set = Shortened.start_sentinel(&Shortened.builder(), 1);
    let link = FaultProxy::start(replica_set.nodes[0].port());
    replica_set.set("failover-timeout 180000");
    replica_set.nodes[1].client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", link.port()));
    wait_for_replicas(&replica_set.nodes[0], 1);
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    link.black_hole();
    grants.wait_for_all_grants(&replica_set.nodes[0]);
    // This reserves more IDs than the test requests.
    assert!(is_id_issued(&replica_set.nodes[0]));
    replica_set.proxies[0].black_hole();
    replica_set.set("failover-timeout 3000");
    assert_eq!(Shortened.wait_for_successor(&replica_set, 0), 1);

    let [old, new] = &mut replica_set.nodes[..] else { unreachable!("there is one replica") };
    grants.wait_for_doubt(new);
    wait_for_diagnostic(new, PREDECESSOR_WAIT);
    new.restart();
    wait_for_diagnostic(new, PREDECESSOR_WAIT);
    let mut old_ticks = Vec::new();
    let claim_tick = |server: &Server| {
        server.client().call(format!("JOB.CLAIM job {} EVERY 1s", generate_token()))
    };
    wait_until("the successor issues IDs", || {
        old_ticks.push(claim_tick(old));
        thread::sleep(Duration::from_millis(100));
        is_id_issued(new)
    });
    old.client().call("ID.NEXT ids").assert_error("NOREPLICAS", LEASE_EXPIRED);
    wait_until("the successor grants a tick", || {
        let tick = claim_tick(new);
        let is_granted = tick.code().is_none() && !tick.is_nil();
        assert!(!(is_granted && old_ticks.contains(&tick)), "{tick:?} was granted twice");
        is_granted
    });
    old.restart();
    grants.assert_stopped(old);
}

fn start_with_stopped_replica() -> (Sentinel, GrantChecker) {
    let mut replica_set = Shortened.start_sentinel(&Shortened.builder(), 1);
    let grants = GrantChecker::start(&replica_set.nodes[0]);
    crate::wait_for_heartbeats(&replica_set.nodes[0]);
    replica_set.nodes[1].shutdown();
    (replica_set, grants)
}

#[test]
fn majority_of_sentinels_renews_the_lease_without_a_gap() {
    let (mut replica_set, _) = start_with_stopped_replica();
    replica_set.others[0].kill();
    let (mut client, started) = (replica_set.nodes[0].client(), Instant::now());
    while started.elapsed() < LEASE_TIMEOUT {
        client.call(format!("LOCK.ACQUIRE {} 1s", generate_token())).number();
        thread::sleep(Duration::from_millis(50));
    }
    assert_never_in_doubt(&replica_set.nodes[0]);
}

#[test]
fn successor_needs_a_lease_for_a_replica_that_left_before_the_failover() {
    let mut replica_set = Shortened.start_sentinel(&Shortened.builder(), 2);
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    crate::wait_for_heartbeats(&replica_set.nodes[0]);
    replica_set.nodes[2].shutdown();
    crate::wait_for_heartbeats(&replica_set.nodes[0]);
    assert_eq!(replica_set.fail_over(), 1);
    wait_for_replicas(&replica_set.nodes[1], 1);
    grants.wait_for_all_grants(&replica_set.nodes[1]);
    replica_set.others.iter_mut().for_each(Server::kill);
    wait_for_diagnostic(&replica_set.nodes[1], LEASE_EXPIRED);
}

#[test]
fn resume_ends_the_need_for_a_lease() {
    let (mut replica_set, mut grants) = start_with_stopped_replica();
    replica_set.others.iter_mut().for_each(Server::kill);
    wait_for_diagnostic(&replica_set.nodes[0], LEASE_EXPIRED);
    replica_set.nodes[0].client().assert_ok("SERIALOCK.RESUME");
    thread::sleep(LEASE_TIMEOUT);
    assert_eq!(grants.request_new_round(&replica_set.nodes[0]), 3);
}

#[test]
fn primary_whose_replicas_are_in_sync_needs_no_sentinel() {
    let mut replica_set = Shortened.start_sentinel(&Shortened.builder(), 2);
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    replica_set.nodes[2].restart();
    replica_set.wait_until_stable();
    replica_set.others.iter_mut().for_each(Server::kill);
    thread::sleep(LEASE_TIMEOUT);
    assert_eq!(grants.request_new_round(&replica_set.nodes[0]), 3);
}

#[test]
fn primary_with_an_unreadable_ledger_grants_nothing_until_a_replica_connects() {
    const UNCONFIRMED: &str = "no replica or Sentinel confirms";
    let node = builder().password(PASSWORD).config(format!("masterauth {PASSWORD}"));
    let Pair { mut primary, replica } = Pair::start_with(node);
    replica.proxy.close();
    primary.shutdown();
    std::fs::write(primary.dir().join("dump.rdb.ledger"), [7; 8192]).unwrap();
    primary.restart();
    let claim_tick =
        || primary.client().call(format!("JOB.CLAIM job {} EVERY 1s", generate_token()));
    wait_until("the doubt about ticks ends", || !claim_tick().is_error("UNSURE"));
    claim_tick().assert_error("NOREPLICAS", UNCONFIRMED);
    wait_for_diagnostic(&primary, UNCONFIRMED);
    replica.proxy.restore();
    wait_until("the replica confirms the role", || {
        !crate::get_doctor_report(&primary).contains(UNCONFIRMED)
    });
}
