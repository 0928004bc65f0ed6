//! A rolling upgrade from the previous release.

use harness::{Builder, Cluster, Replica, Server, generate_token, wait_for_replicas, wait_until};

use crate::grants::assert_never_in_doubt;
use crate::slots::plan_migration;
use crate::{GrantChecker, format_replicaof, start_primary_with_two_replicas};

fn create_released_builder() -> Builder {
    let released =
        std::env::var_os("SERIALOCK_RELEASED").expect("SERIALOCK_RELEASED names its module");
    Server::builder().module_file(Some(released.into())).config("save 3600 1")
}

/// Sends a call of the previous release for each kind of replicated change, on keys named `prefix`.
fn write_every_kind(primary: &Server, prefix: &str) {
    let (mut client, token) = (primary.client(), generate_token());
    for line in [
        "SERIAL.NEXT $daily 2 COUNT 90",
        "SERIAL.SEED $daily 95",
        "SERIAL.FORGET $daily SEEDS",
        "SERIAL.NEXT $named 4 FOR a",
        "ID.NEXT $ids",
        "SERIAL.NEXT $forgotten 4",
        "SERIAL.FORGET $forgotten",
        "LOCK.ACQUIRE $short 30s TOKEN @",
        "LOCK.EXTEND $short @ 1h",
        "LOCK.ACQUIRE $shared 1h SHARED",
        "JOB.CLAIM $job @ EVERY 1d LEASE 1h",
        "JOB.DONE $job @",
        "JOB.CLAIM $ended @ QUARTZ '0 0 0 1 1 ? 2020'",
        "JOB.CLAIM $forgotten-job @ EVERY 1d",
        "JOB.FORGET $forgotten-job",
        "STOCK.SET $sale 9 HOLD 1h",
        "STOCK.RESERVE $sale buyer order QTY 2 STREAM $events",
        "STOCK.CONFIRM $sale order",
        "STOCK.CANCEL $sale order REFUND QTY 1 REF first",
        "CACHE.SET $page 1h text",
    ] {
        let line = line.replace('$', prefix).replace('@', &token);
        assert_eq!(client.call(&line).code(), None, "{line}");
    }
}

/// A replica acknowledges a command that it rejects, and its upgrade needs no full sync. So it
/// would lack that grant permanently.
#[test]
#[ignore = "needs the previous release: make upgrade"]
fn released_replica_applies_all_that_a_new_primary_sends_for_released_calls() {
    let mut primary = Server::start();
    let mut grants = GrantChecker::start(&primary);
    write_every_kind(&primary, "synced:");
    let mut client = primary.client();
    let record_count = client.get_info_int("serialock_ledger_keys");
    wait_until("a forgotten job is collected", || {
        client.get_info_int("serialock_ledger_keys") < record_count
    });

    let mut replica = Replica::start(create_released_builder(), &primary);
    write_every_kind(&primary, "streamed:");
    grants.wait_for_all_grants(&primary);
    replica.wait_for_sync(&primary);
    assert_eq!(replica.client().get_info_int("unexpected_error_replies"), 0, "{}", replica.log());
    assert_eq!(replica.digest(), primary.digest());

    replica.shutdown();
    replica.reconfigure(|builder| builder.module_file(None));
    replica.restart();
    wait_for_replicas(&primary, 1);
    crate::wait_for_heartbeats(&primary);
    assert_eq!(client.get_info_int("sync_full"), 1);
    primary.kill();
    replica.promote();
    grants.wait_for_all_grants(&replica);
    assert_never_in_doubt(&replica);
    let mut client = replica.client();
    client.call("SERIAL.NEXT streamed:ids 4").assert_error("WRONGTYPE", "issues IDs");
    assert!(client.call("JOB.INFO streamed:job").field("next_tick").int() > 0);
}

#[test]
#[ignore = "needs the previous release: make upgrade"]
fn rolling_upgrade_needs_no_operator() {
    let mut servers = start_primary_with_two_replicas(&create_released_builder());
    let mut grants = GrantChecker::start(&servers[0]);
    let upgrade = |servers: &mut [Server; 3], index: usize, primary: usize| {
        let line = format_replicaof(&servers[primary]);
        servers[index].shutdown();
        servers[index].reconfigure(|builder| builder.module_file(None).config(line));
        servers[index].restart();
        wait_for_replicas(&servers[primary], 2);
    };
    for index in [1, 2] {
        upgrade(&mut servers, index, 0);
        grants.wait_for_all_grants(&servers[0]);
    }
    // The upgraded replicas send heartbeats in the version that their primary reads.
    crate::wait_for_heartbeats(&servers[0]);
    assert_eq!(servers[0].client().get_info_int("serialock_replicas_mute"), 0);
    servers[0].client().assert_ok(format!("FAILOVER TO 127.0.0.1 {}", servers[1].port()));
    servers[1].client().wait_for_info("role", "master");
    servers[2].client().assert_ok(format_replicaof(&servers[1]));
    // The released version is now a replica of the new one.
    wait_for_replicas(&servers[1], 2);
    grants.wait_for_all_grants(&servers[1]);
    assert_eq!(servers[1].client().get_info_int("serialock_replicas_mute"), 0);
    assert_eq!(servers[0].client().get_info_int("unexpected_error_replies"), 0);
    upgrade(&mut servers, 0, 1);
    grants.wait_for_all_grants(&servers[1]);
    servers[1].client().wait_for_info("serialock_replicas_mute", 0);
    servers.iter().for_each(assert_never_in_doubt);
}

#[test]
#[ignore = "needs the previous release: make upgrade"]
fn rolling_upgrade_moves_slots_between_releases() {
    let released =
        std::env::var_os("SERIALOCK_RELEASED").expect("SERIALOCK_RELEASED names its module");
    let mut cluster = Cluster::start(
        Server::builder().module_file(Some(released.into())).config("save 3600 1"),
        3,
        0,
    );
    let (slot, mut owner, _) = plan_migration(&cluster);
    let mut grants = GrantChecker::default();
    grants.wait_for_serials(&cluster.nodes[owner]);
    for upgraded in 0..3 {
        cluster.nodes[upgraded].shutdown();
        cluster.nodes[upgraded].reconfigure(|builder| builder.module_file(None));
        cluster.nodes[upgraded].restart();
        cluster.wait_until_stable();
        for _ in 0..3 {
            let fence = cluster.nodes[owner].client().call("LOCK.ACQUIRE {a}long 1h").text();
            cluster.nodes[owner].client().call("DEL {a}serial");
            owner = (owner + 1) % 3;
            cluster.migrate(slot, owner);
            let mut client = cluster.nodes[owner].client();
            grants.request_serial(&mut client).number();
            client.assert_ok(format!("LOCK.RELEASE {{a}}long {fence}"));
            wait_until("the slot is synced", || {
                let key = format!("{{a}}{}", harness::generate_token());
                let replies = client.multi([format!("SERIAL.NEXT {key} 4"), format!("DEL {key}")]);
                replies.array()[0].code().is_none()
            });
        }
    }
    cluster.nodes.iter().for_each(assert_never_in_doubt);
}
