//! Replica sets in a Cluster, whose primaries form the quorum.

use std::thread;
use std::time::Duration;

use harness::{Cluster, generate_token, wait_until};

use crate::grants::assert_never_in_doubt;
use crate::{GrantChecker, Load, TimingProfile};

test_each_timing_profile!(
    migrated_or_removed_replica_causes_no_error,
    lost_replica_causes_a_short_outage,
    frozen_primary_is_replaced_without_doubt,
);

/// The primary of the keys that the tests use, and its replica.
fn find_shard(cluster: &Cluster) -> (usize, usize) {
    let primary = cluster.get_slot_owner(cluster.get_slot("a"));
    (primary, cluster.get_replicas(primary)[0])
}

fn migrated_or_removed_replica_causes_no_error(timing: TimingProfile) {
    let cluster = timing.start_cluster();
    let (primary, replica) = find_shard(&cluster);
    let (server, mut replica_client) = (&cluster.nodes[primary], cluster.nodes[replica].client());
    server
        .client()
        .assert_ok(format!("CONFIG SET serialock.confirm-timeout {}", timing.choose(10_000, 1000)));
    let load = Load::start(server);
    for (to, in_sync) in [((primary + 1) % 3, 0), (primary, 1)] {
        replica_client.assert_ok(format!("CLUSTER REPLICATE {}", cluster.id(to)));
        server.client().wait_for_info("serialock_replicas_in_sync", in_sync);
        load.wait_for_grants();
    }
    // As `redis-cli --cluster del-node` does.
    replica_client.assert_ok("CLUSTER RESET SOFT");
    let report = load.finish();
    assert_eq!(report.outages, []);
    timing.assert_within(
        "the slowest grant as a replica migrates",
        report.slowest_grant,
        Duration::from_millis(250),
    );
    cluster.nodes.iter().for_each(assert_never_in_doubt);
}

fn lost_replica_causes_a_short_outage(timing: TimingProfile) {
    let mut cluster = timing.start_cluster();
    let (primary, replica) = find_shard(&cluster);
    let mut grants = GrantChecker::start(&cluster.nodes[primary]);
    let load = Load::start(&cluster.nodes[primary]);
    cluster.nodes[replica].pause();
    let report = load.finish();
    assert_eq!(report.outages.len(), 1);
    timing.assert_within(
        "the outage from a frozen replica in a cluster",
        report.max_wait(),
        Duration::from_secs(6),
    );

    // It resumes with the primary killed and the link's backlog lost.
    cluster.nodes[primary].client().call("CLIENT KILL TYPE replica");
    grants.wait_for_all_grants(&cluster.nodes[primary]);
    cluster.nodes[primary].kill();
    cluster.nodes[replica].resume();
    cluster.fail_over(replica, "TAKEOVER");
    grants.wait_for_doubt(&cluster.nodes[replica]);
    cluster.nodes[primary].restart();
    grants.wait_for_serials(&cluster.nodes[replica]);
}

/// A record whose key is missing looks like that of a deleted lock, until the upload has ended.
#[test]
fn long_locks_in_a_stalled_upload_survive_garbage_collection() {
    const LOCK_COUNT: usize = 10_000;
    const GC_PERIOD: Duration = Duration::from_secs(10);
    let mut cluster = TimingProfile::Shortened.start_cluster();
    let (primary, replica) = find_shard(&cluster);
    let format_calls = |command: &str| {
        Vec::from_iter(
            (0..LOCK_COUNT).map(|index| command.replace("$KEY", &format!("{{a}}{index}"))),
        )
    };
    let (acquire, token) = (format_calls("LOCK.ACQUIRE $KEY 1h TOKEN $TOKEN"), generate_token());
    cluster.nodes[replica].shutdown();
    cluster.nodes[primary].client().wait_for_info("serialock_replicas_in_sync", 0);
    cluster.nodes[primary].run_concurrent_clients(100, |index, client| {
        for line in acquire.iter().skip(index).step_by(100) {
            wait_until("a lock is granted", || {
                client.call(line.replace("$TOKEN", &token)).code().is_none()
            });
        }
    });
    cluster.nodes[primary].kill();
    cluster.nodes[replica].restart();
    cluster.fail_over(replica, "TAKEOVER");
    let mut client = cluster.nodes[replica].client();
    client.wait_for_info("serialock_doubt", "stale");

    let record_count = client.get_info_int("serialock_ledger_keys");
    cluster.nodes[primary].restart();
    wait_until("the upload begins", || {
        client.get_info_int("serialock_ledger_keys") > record_count + 100
    });
    cluster.nodes[primary].pause();
    thread::sleep(GC_PERIOD + Duration::from_secs(2));
    assert_eq!(client.get_info("serialock_doubt"), "stale", "the upload ended before the pause");
    cluster.nodes[primary].resume();
    client.wait_for_info("serialock_doubt", "none");
    let replies = client.pipeline_in_chunks(&format_calls("LOCK.INFO $KEY"));
    assert_eq!(replies.iter().filter(|reply| reply.is_nil()).count(), 0, "free locks");
}

fn frozen_primary_is_replaced_without_doubt(timing: TimingProfile) {
    let cluster = timing.start_cluster();
    let (primary, replica) = find_shard(&cluster);
    let (old, new) = (&cluster.nodes[primary], &cluster.nodes[replica]);
    let mut grants = GrantChecker::start(old);
    old.pause();
    new.client().wait_for_info("role", "master");
    grants.wait_for_all_grants(new);
    let mut stale_client = old.client();
    stale_client.send("LOCK.ACQUIRE {a}lock1 1h");
    old.resume();
    assert!(stale_client.try_read().map_or(true, |reply| reply.code().is_some()));
    wait_until("the old primary is an in-sync replica", || {
        new.client().get_info_int("serialock_replicas_in_sync") == 1
    });
    grants.wait_for_all_grants(new);
    assert_never_in_doubt(new);
}
