//! Replicas that leave, rejoin and fail, in a replica set without Sentinel or Cluster.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Pair, Replica, wait_for_replicas, wait_until};

use crate::grants::assert_never_in_doubt;
use crate::{
    GrantChecker, LONG_GRACE, Load, TimingProfile, builder, format_replicaof, run_concurrently,
    start_primary_with_two_replicas, wait_for_diagnostic,
};

test_each_timing_profile!(
    replica_that_sends_a_leave_notice_causes_no_error,
    slow_or_crashing_replica_causes_one_outage
);

/// With shortened timings, `confirm-timeout` is long, so only a grant that waits for
/// `replica-grace` fails.
fn builder_with_long_confirm_timeout(timing: TimingProfile) -> harness::Builder {
    timing.builder().config(timing.choose("serialock.confirm-timeout 10000", ""))
}

fn replica_that_sends_a_leave_notice_causes_no_error(timing: TimingProfile) {
    let [primary, mut rdb_replica, mut aof_replica] =
        start_primary_with_two_replicas(&builder_with_long_confirm_timeout(timing));
    let other_primary = builder().start();
    primary.client().assert_ok("DEBUG POPULATE 100");
    aof_replica.reconfigure(|builder| builder.config("appendonly yes"));
    rdb_replica.client().assert_ok("CONFIG SET save '3600 1' rdb-key-save-delay 10000");
    let load = Load::start(&primary);
    // The first restart creates the AOF, and the second loads it.
    for _ in 0..2 {
        aof_replica.shutdown();
        load.wait_for_grants();
        aof_replica.restart();
        wait_for_replicas(&primary, 2);
    }
    rdb_replica.shutdown();
    load.wait_for_grants();
    aof_replica.client().assert_ok(format_replicaof(&other_primary));
    let report = load.finish();
    assert_eq!(report.outages, []);
    timing.assert_within(
        "the slowest grant as replicas leave",
        report.slowest_grant,
        Duration::from_millis(250),
    );
    assert_never_in_doubt(&other_primary);
}

#[test]
fn replica_sends_its_leave_notice_before_a_long_final_save() {
    let [primary, replica, _other] = start_primary_with_two_replicas(&builder().config(LONG_GRACE));
    primary.client().call("MSET a 1 b 2 c 3");
    replica.wait_for_sync(&primary);
    let mut client = replica.client();
    client.assert_ok("CONFIG SET rdb-key-save-delay 60000000");
    client.send("SHUTDOWN SAVE");
    primary.client().wait_for_info("serialock_replicas_in_sync", 1);
    primary.client().call("LOCK.ACQUIRE k 5s").number();
}

#[test]
fn primary_and_replica_that_stop_together_restart_without_doubt() {
    run_concurrently(["appendonly yes", "save 3600 1"], |persistence| {
        let Pair { mut primary, mut replica } =
            Pair::start_with(builder().config(LONG_GRACE).config(persistence));
        let mut client = primary.client();
        primary.wait_for_aof_rewrite();
        client.assert_ok("STOCK.SET sale 100");
        client.assert_ok("STOCK.RESERVE sale first first");
        // The last write is still unacknowledged when the replica leaves.
        let drop_acks = |bytes: &mut Vec<u8>| {
            if bytes.windows(5).any(|window| window == b"\nACK\r") {
                bytes.clear();
            }
        };
        replica.proxy.set_mutator(drop_acks);
        let _waiter = primary.start_waiter("STOCK.RESERVE sale second second");
        client.send("SHUTDOWN");
        primary.wait_for_log("Waiting for replicas");
        replica.shutdown();
        replica.proxy.set_mutator(|_| {});
        primary.wait_for_exit();
        primary.restart();
        replica.restart();
        wait_for_replicas(&primary, 1);
        primary.client().assert_ok("STOCK.RESERVE sale third third");
        assert_never_in_doubt(&primary);
    });
}

#[test]
fn outage_ends_when_a_killed_replica_rejoins_at_a_new_address() {
    let [primary, mut replica, _other] =
        start_primary_with_two_replicas(&builder().config(LONG_GRACE));
    let load = Load::start(&primary);
    replica.change_port();
    wait_until("grants fail", || primary.client().get_info_int("serialock_confirm_timeouts") > 0);
    replica.restart();
    assert_eq!(load.finish().outages.len(), 1);
}

#[test]
fn replica_that_rejoins_with_an_empty_directory_replaces_its_old_membership() {
    let [primary, mut replica, _other] =
        start_primary_with_two_replicas(&builder().config(LONG_GRACE));
    let load = Load::start(&primary);
    replica.wipe();
    replica.restart();
    load.finish();
    // A primary that kept the old member would count the link for it, and never admit the new ID.
    replica.client().wait_for_info("serialock_replica_stale", 0);
    assert_eq!(primary.client().get_info_int("serialock_replicas_mute"), 0);
}

fn slow_or_crashing_replica_causes_one_outage(timing: TimingProfile) {
    let duration = Duration::from_secs(timing.choose(9, 90));
    run_concurrently(["slow", "crashing"], |kind| {
        let primary = timing.builder().start();
        let mut replica = Replica::start(timing.builder(), &primary);
        let (load, mut writer, started) = (Load::start(&primary), primary.client(), Instant::now());
        replica.proxy.throttle(timing.choose(50_000, 100_000));
        while started.elapsed() < duration {
            if kind == "slow" {
                writer.call_args(&["SET", "filler", &"x".repeat(15_000)]);
                thread::sleep(Duration::from_millis(100));
            } else {
                replica.kill();
                thread::sleep(Duration::from_millis(1500));
                replica.restart();
                thread::sleep(Duration::from_secs(2));
            }
        }
        let report = load.finish();
        assert!(report.outages.len() <= timing.choose(2, 1), "{kind}: {report:?}");
        assert_eq!(primary.client().get_info_int("serialock_replicas_in_sync"), 0, "{kind}");
        timing.assert_within(
            &format!("the outage from a {kind} replica"),
            report.max_wait(),
            Duration::from_secs(6),
        );
    });
}

#[test]
fn after_the_first_timeout_grants_fail_fast_and_change_nothing() {
    let pair = Pair::start_with(builder().config(LONG_GRACE));
    let mut client = pair.primary.client();
    client.assert_ok("STOCK.SET sale 100");
    client.assert_ok("STOCK.RESERVE sale early early");
    client.call("LOCK.ACQUIRE held 1h TOKEN sixteen-bytes-ok").number();
    client.assert_ok("CONFIG SET serialock.confirm-timeout 1500");
    pair.replica.proxy.black_hole();
    client.call("STOCK.RESERVE sale first first").assert_error("NOREPLICAS", "SERIALOCK.RESUME");

    let (digest, started) = (pair.primary.digest(), Instant::now());
    let round = |index| {
        [
            format!("STOCK.RESERVE sale b{index} o{index}"),
            "STOCK.RESERVE sale early early".into(),
            "STOCK.CANCEL sale early REFUND".into(),
            format!("LOCK.ACQUIRE lock{index} 1h"),
            "LOCK.EXTEND held sixteen-bytes-ok 2h".into(),
            format!("JOB.CLAIM job{index} sixteen-bytes-ok EVERY 1d"),
            format!("SERIAL.NEXT serial{index} 4"),
        ]
    };
    for reply in client.pipeline((0..20).flat_map(round)) {
        reply.assert_error("NOREPLICAS", "resend");
    }
    assert!(started.elapsed() < Duration::from_secs(20), "each call has waited");
    assert_eq!(pair.primary.digest(), digest);
    pair.restore_replica_link();
    client.assert_ok("STOCK.RESERVE sale b0 o0");
}

#[test]
fn resume_lets_a_primary_grant_without_its_replica() {
    let mut pair = Pair::start_with(builder().config(LONG_GRACE));
    let mut grants = GrantChecker::start(&pair.primary);
    pair.partition_replica();
    pair.replica.proxy.close();
    pair.replica.kill();
    grants.assert_stopped(&pair.primary);
    wait_for_diagnostic(&pair.primary, "SERIALOCK.RESUME");
    pair.primary.client().assert_ok("SERIALOCK.RESUME");
    grants.wait_for_all_grants(&pair.primary);
}

#[test]
fn replica_without_the_module_counts_until_it_is_in_ignore_replicas() {
    let primary = builder().config(LONG_GRACE).config("serialock.confirm-timeout 200").start();
    // It requests the replication stream as a migration tool does, and loads no snapshot.
    let mut tool = primary.client();
    tool.assert_ok("REPLCONF listening-port 7777");
    primary.client().assert_ok("CONFIG SET repl-diskless-sync no");
    tool.send("PSYNC ? -1");
    let mut client = primary.client();
    wait_until("the tool counts", || {
        client.call("PUBLISH harness sync");
        tool.send(format!("REPLCONF ACK {}", client.get_info("master_repl_offset")));
        client.get_info_int("serialock_replicas_in_sync") == 1
    });
    wait_for_diagnostic(&primary, "127.0.0.1:7777");
    client.call("LOCK.ACQUIRE k 5s").assert_error("NOREPLICAS", "");
    client.assert_ok("CONFIG SET serialock.ignore-replicas 127.0.0.1:7777");
    wait_until("grants resume", || client.call("LOCK.ACQUIRE other 5s").code().is_none());
}

#[test]
fn two_replicas_from_one_copied_directory_both_count() {
    let [primary, mut original, mut copy] =
        start_primary_with_two_replicas(&builder().config(LONG_GRACE));
    original.shutdown();
    copy.shutdown();
    copy.wipe();
    std::fs::copy(original.dir().join("dump.rdb.ledger"), copy.dir().join("dump.rdb.ledger"))
        .unwrap();
    original.restart();
    wait_for_replicas(&primary, 1);
    copy.restart();
    wait_for_replicas(&primary, 2);
    copy.wait_for_log("an identity of its own");
}
