//! Sentinels that need a password, cannot be queried or identified, or are replaced.

use std::thread;
use std::time::Duration;

use harness::{Builder, FaultProxy, Sentinel, Server, wait_for_replicas, wait_until};

use crate::TimingProfile::Shortened;
use crate::access::{PASSWORD, assert_password_is_not_leaked};
use crate::grants::assert_never_in_doubt;
use crate::{
    GrantChecker, Load, TimingProfile, builder, get_doctor_report, run_concurrently,
    wait_for_diagnostic,
};

const CANNOT_QUERY: &str = "cannot query";

test_each_timing_profile!(
    replica_that_cannot_query_is_in_doubt_after_its_primary_went_on,
    failover_to_a_replica_that_cannot_query_causes_no_doubt,
    killed_replica_causes_a_short_outage_when_sentinels_share_the_password,
    killed_replica_that_cannot_query_causes_an_outage_of_under_a_minute,
);

/// The servers have no password, so they have none to send to these Sentinels.
fn start_with_refusing_sentinels(timing: TimingProfile, node: &Builder) -> Sentinel {
    let replica_set = timing.start_sentinel_with(&Sentinel::builder().password(PASSWORD), node, 1);
    wait_for_diagnostic(&replica_set.nodes[1], "serialock.sentinel-password");
    wait_for_diagnostic(&replica_set.nodes[0], "Run SERIALOCK.DOCTOR there");
    replica_set
}

/// Cuts only the replica's link, lets the primary go on, and then fails over to that replica.
fn assert_stale_replica_repeats_nothing(timing: TimingProfile, mut replica_set: Sentinel) {
    let proxy = FaultProxy::start(replica_set.nodes[0].port());
    replica_set.set("failover-timeout 180000");
    replica_set.nodes[1].client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", proxy.port()));
    wait_for_replicas(&replica_set.nodes[0], 1);
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    replica_set.nodes[1].client().wait_for_info("serialock_replica_stale", 0);
    proxy.black_hole();
    // `wait_until` allows less time than a long lease on the default timings.
    thread::sleep(Duration::from_secs(timing.choose(0, 55)));
    grants.wait_for_all_grants(&replica_set.nodes[0]);
    replica_set.nodes[0].kill();
    replica_set.set(timing.choose("failover-timeout 3000", "failover-timeout 180000"));
    assert_eq!(timing.wait_for_successor(&replica_set, 0), 1);
    grants.wait_for_doubt(&replica_set.nodes[1]);
    assert_password_is_not_leaked(&replica_set.nodes[1]);
}

fn start_with_shared_password(timing: TimingProfile) -> Sentinel {
    let node = timing.builder().password(PASSWORD).config(format!("masterauth {PASSWORD}"));
    let replica_set = timing.start_sentinel_with(&Sentinel::builder().password(PASSWORD), &node, 1);
    // The servers have had time to find out whether they can query, and to ask for a long lease.
    thread::sleep(Duration::from_secs(6));
    assert!(!get_doctor_report(&replica_set.nodes[1]).contains(CANNOT_QUERY));
    replica_set
}

#[test]
fn replica_queries_sentinels_that_share_the_password() {
    assert_stale_replica_repeats_nothing(Shortened, start_with_shared_password(Shortened));
}

fn killed_replica_causes_a_short_outage_when_sentinels_share_the_password(timing: TimingProfile) {
    assert_killed_replica_causes_a_short_outage(timing, &mut start_with_shared_password(timing));
}

fn killed_replica_that_cannot_query_causes_an_outage_of_under_a_minute(timing: TimingProfile) {
    let node = builder().config(timing.choose("serialock.replica-grace 4000", ""));
    let mut replica_set = start_with_refusing_sentinels(timing, &node);
    let load = Load::start(&replica_set.nodes[0]);
    replica_set.nodes[1].kill();
    thread::sleep(Duration::from_secs(timing.choose(0, 50)));
    let outage = load.finish().max_wait();
    assert!(outage >= Duration::from_secs(timing.choose(6, 50)), "{outage:?}");
    timing.assert_within(
        "the outage from a replica with a long lease",
        outage,
        Duration::from_secs(60),
    );
}

fn replica_that_cannot_query_is_in_doubt_after_its_primary_went_on(timing: TimingProfile) {
    let node = builder().config(timing.choose("serialock.replica-grace 4000", ""));
    assert_stale_replica_repeats_nothing(timing, start_with_refusing_sentinels(timing, &node));
}

fn failover_to_a_replica_that_cannot_query_causes_no_doubt(timing: TimingProfile) {
    let mut replica_set = start_with_refusing_sentinels(timing, &timing.builder());
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    crate::wait_for_heartbeats(&replica_set.nodes[0]);
    replica_set.nodes[0].kill();
    // Longer than an ordinary lease.
    thread::sleep(Duration::from_secs(4));
    assert_eq!(timing.wait_for_successor(&replica_set, 0), 1);
    grants.wait_for_all_grants(&replica_set.nodes[1]);
    assert_never_in_doubt(&replica_set.nodes[1]);
}

#[test]
fn long_lease_survives_a_restart_of_the_primary() {
    let mut replica_set = start_with_refusing_sentinels(Shortened, &Shortened.builder());
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    replica_set.nodes[1].pause();
    replica_set.nodes[0].restart();
    // Longer than the eviction of a replica with an ordinary lease takes.
    thread::sleep(Duration::from_secs(8));
    grants.assert_stopped(&replica_set.nodes[0]);
}

/// With a long `replica-grace`, only an ordinary lease lets the primary go on in time.
fn assert_killed_replica_causes_a_short_outage(timing: TimingProfile, replica_set: &mut Sentinel) {
    let load = Load::start(&replica_set.nodes[0]);
    replica_set.nodes[1].kill();
    let outage = load.finish().max_wait();
    timing.assert_within("the outage from a killed replica", outage, Duration::from_secs(6));
}

fn wait_for_ordinary_lease(primary: &Server) {
    wait_until("the long lease ends", || {
        !get_doctor_report(primary).contains("cannot query the Sentinels")
    });
}

#[test]
fn sentinel_password_setting_ends_the_long_lease_and_stays_secret() {
    let mut replica_set = start_with_refusing_sentinels(Shortened, &Shortened.builder());
    for sentinel in replica_set.sentinels() {
        sentinel.client().assert_ok(format!("ACL SETUSER asker on >{PASSWORD} +sentinel|master"));
    }
    let [mut client, mut monitor] = [(); 2].map(|()| replica_set.nodes[1].client());
    monitor.assert_ok("MONITOR");
    client.assert_ok(format!(
        "CONFIG SET serialock.sentinel-user asker serialock.sentinel-password {PASSWORD}"
    ));
    client.call("ECHO end-of-test");
    wait_until("MONITOR shows the last command", || {
        let line = format!("{:?}", monitor.read());
        assert!(!line.contains(PASSWORD), "{line}");
        line.contains("end-of-test")
    });
    drop(monitor);
    wait_for_ordinary_lease(&replica_set.nodes[0]);
    assert_password_is_not_leaked(&replica_set.nodes[1]);
    assert_killed_replica_causes_a_short_outage(Shortened, &mut replica_set);
}

#[test]
fn sentinel_addresses_setting_ends_the_long_lease_when_client_is_renamed() {
    let node = Shortened.builder().config("rename-command CLIENT hidden");
    let mut replica_set = Shortened.start_sentinel(&node, 1);
    wait_for_diagnostic(&replica_set.nodes[1], "CLIENT is renamed");
    wait_for_diagnostic(&replica_set.nodes[0], "Run SERIALOCK.DOCTOR there");
    let addresses =
        replica_set.sentinels().map(|sentinel| format!("127.0.0.1:{}", sentinel.port()));
    let addresses = Vec::from_iter(addresses).join(",");
    replica_set.nodes[1]
        .client()
        .assert_ok(format!("CONFIG SET serialock.sentinel-addresses {addresses}"));
    wait_for_ordinary_lease(&replica_set.nodes[0]);
    assert_killed_replica_causes_a_short_outage(Shortened, &mut replica_set);
}

#[test]
fn failover_causes_no_doubt_when_sentinel_is_not_at_its_announced_address() {
    let closed = FaultProxy::start(0);
    closed.close();
    let sentinel = Sentinel::builder().config(format!("sentinel announce-port {}", closed.port()));
    let mut replica_set = Sentinel::start_with_quorum(&sentinel, 1, &Shortened.builder(), 1);
    wait_for_diagnostic(&replica_set.nodes[1], "Set serialock.sentinel-addresses");
    wait_for_diagnostic(&replica_set.nodes[0], "cannot query the Sentinels");
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    crate::wait_for_heartbeats(&replica_set.nodes[0]);
    replica_set.nodes[0].kill();
    // Longer than an ordinary lease.
    thread::sleep(Duration::from_secs(4));
    assert_eq!(Shortened.wait_for_successor(&replica_set, 0), 1);
    grants.wait_for_all_grants(&replica_set.nodes[1]);
    assert_never_in_doubt(&replica_set.nodes[1]);
}

#[test]
fn partitioned_primary_stops_when_client_or_pubsub_is_renamed() {
    run_concurrently(["CLIENT", "PUBSUB"], |command| {
        let node = builder()
            .config(format!("serialock.replica-grace 2000\nrename-command {command} hidden"));
        let replica_set = Shortened.start_sentinel(&node, 1);
        replica_set.set(&format!("rename-command {command} hidden"));
        let old = &replica_set.nodes[0];
        let mut grants = GrantChecker::start(old);
        replica_set.proxies[0].black_hole();
        grants.repeat_requests(&replica_set.nodes[Shortened.wait_for_successor(&replica_set, 0)]);
        thread::sleep(Duration::from_secs(4));
        grants.assert_stopped(old);
    });
}

#[test]
fn killed_replica_causes_a_short_outage_after_sentinels_are_replaced_and_reset() {
    let mut replica_set = Shortened.start_sentinel(&Shortened.builder(), 1);
    let mut primary = replica_set.nodes[0].client();
    for index in 0..3 {
        let sentinel =
            if index == 0 { &mut replica_set.server } else { &mut replica_set.others[index - 1] };
        // It starts from its first configuration, so it has a new ID.
        sentinel.change_port();
        sentinel.restart();
        wait_until("the primary counts the new Sentinel", || {
            primary.get_info_int("serialock_arbiter_voters") >= 4 + index.min(1) as i64
        });
    }
    replica_set.sentinels().for_each(|sentinel| drop(sentinel.client().call("SENTINEL RESET *")));
    replica_set.wait_until_stable();
    wait_for_ordinary_lease(&replica_set.nodes[0]);
    assert_killed_replica_causes_a_short_outage(Shortened, &mut replica_set);
    assert_eq!(primary.get_info_int("serialock_arbiter_voters"), 3);
}
