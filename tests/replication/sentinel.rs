//! Replica sets under three Sentinels, which form the quorum.

use std::thread;
use std::time::Duration;

use harness::{FaultProxy, wait_for_value, wait_until};

use crate::grants::assert_never_in_doubt;
use crate::{
    GrantChecker, Load, TimingProfile, builder, format_replicaof, run_concurrently,
    wait_for_diagnostic,
};

test_each_timing_profile!(
    lost_replica_causes_a_short_outage,
    partitioned_primary_stops_and_its_successor_grants,
    replica_partitioned_only_from_its_primary_is_in_doubt,
    killed_primary_is_replaced_without_doubt,
);

fn lost_replica_causes_a_short_outage(timing: TimingProfile) {
    let mut replica_set = timing.start_sentinel(&timing.builder(), 3);
    let proxy = FaultProxy::start(replica_set.nodes[0].port());
    replica_set.nodes[3].client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", proxy.port()));
    replica_set.set("failover-timeout 180000");
    harness::wait_for_replicas(&replica_set.nodes[0], 3);
    for kinds in ["killed", "frozen", "partitioned"].chunks(timing.choose(3, 1)) {
        let load = Load::start(&replica_set.nodes[0]);
        for kind in kinds {
            match *kind {
                "killed" => replica_set.nodes[1].kill(),
                "frozen" => replica_set.nodes[2].pause(),
                _ => proxy.black_hole(),
            }
        }
        let report = load.finish();
        assert_eq!(report.outages.len(), 1);
        timing.assert_within(
            &format!("the outage from a replica {kinds:?}"),
            report.max_wait(),
            Duration::from_secs(6),
        );
    }
}

fn partitioned_primary_stops_and_its_successor_grants(timing: TimingProfile) {
    run_concurrently([false, true], |keeps_a_replica| {
        // With shortened timings, `replica-grace` still expires long before the partition ends.
        let replica_set = timing.start_sentinel(
            &builder().config(timing.choose("serialock.replica-grace 2000", "")),
            2,
        );
        let old = &replica_set.nodes[0];
        if keeps_a_replica {
            replica_set.set("failover-timeout 180000");
            replica_set.nodes[2].client().assert_ok(format_replicaof(old));
            harness::wait_for_replicas(old, 2);
        }
        let mut grants = GrantChecker::start(old);
        if keeps_a_replica {
            replica_set.proxies[2].black_hole();
            replica_set.set(timing.choose("failover-timeout 3000", "failover-timeout 180000"));
        }
        replica_set.proxies[0].black_hole();
        grants.assert_stopped(old);
        let new = &replica_set.nodes[timing.wait_for_successor(&replica_set, 0)];
        grants.wait_for_all_grants(new);
        thread::sleep(Duration::from_secs(timing.choose(3, 30)));
        grants.repeat_requests(old);
        grants.assert_stopped(old);

        // The hellos that the proxy buffered still name the old primary.
        replica_set.proxies.iter().for_each(FaultProxy::restore);
        let mut client = old.client();
        while let Ok(reply) = client.try_call("LOCK.ACQUIRE late 5s")
            && reply.is_error("NOREPLICAS")
        {
            thread::sleep(Duration::from_millis(10));
        }
        // Each Sentinel's reconfiguration closes every connection.
        let role = wait_for_value("ROLE gets a reply", || old.client().try_call("ROLE").ok());
        assert_eq!(role.array()[0], "slave");
        grants.wait_for_all_grants(new);
        assert_never_in_doubt(new);
    });
}

fn replica_partitioned_only_from_its_primary_is_in_doubt(timing: TimingProfile) {
    let mut replica_set = timing.start_sentinel(&timing.builder(), 1);
    let proxy = FaultProxy::start(replica_set.nodes[0].port());
    replica_set.set("failover-timeout 180000");
    replica_set.nodes[1].client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", proxy.port()));
    harness::wait_for_replicas(&replica_set.nodes[0], 1);
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    proxy.black_hole();
    grants.wait_for_all_grants(&replica_set.nodes[0]);
    thread::sleep(Duration::from_secs(timing.choose(0, 30)));
    wait_for_diagnostic(&replica_set.nodes[1], "its primary was still running");
    replica_set.nodes[0].kill();
    replica_set.set(timing.choose("failover-timeout 3000", "failover-timeout 180000"));
    assert_eq!(timing.wait_for_successor(&replica_set, 0), 1);
    grants.wait_for_doubt(&replica_set.nodes[1]);

    // The old primary restarts as a primary, with no member to stop it, so only Sentinel can.
    replica_set.nodes[0].restart();
    let reply = replica_set.nodes[0].client().try_call("LOCK.ACQUIRE late 5s");
    assert!(
        !reply.as_ref().is_ok_and(|reply| reply.code().is_none() && !reply.is_nil()),
        "{reply:?}"
    );
    grants.wait_for_serials(&replica_set.nodes[1]);
}

fn killed_primary_is_replaced_without_doubt(timing: TimingProfile) {
    let mut replica_set = timing.start_sentinel(&timing.builder(), 2);
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    replica_set.nodes[0].kill();
    // Long enough for a replica that mistook this for a partition to have reported doubt.
    thread::sleep(Duration::from_secs(4));
    let new = &replica_set.nodes[timing.wait_for_successor(&replica_set, 0)];
    grants.wait_for_all_grants(new);
    assert_never_in_doubt(new);
}

#[test]
fn primary_without_a_sentinel_quorum_waits_for_an_operator() {
    let mut replica_set = TimingProfile::Shortened
        .start_sentinel(&builder().config("serialock.replica-grace 500"), 1);
    let mut grants = GrantChecker::start(&replica_set.nodes[0]);
    replica_set.others.iter_mut().for_each(harness::Server::kill);
    wait_for_diagnostic(&replica_set.nodes[0], "Only 1 of 3 Sentinels");
    replica_set.nodes[1].kill();
    thread::sleep(Duration::from_secs(5));
    grants.assert_stopped(&replica_set.nodes[0]);
    replica_set.nodes[0].client().assert_ok("SERIALOCK.RESUME");
    wait_until("grants resume", || grants.request_new_round(&replica_set.nodes[0]) == 3);
}
