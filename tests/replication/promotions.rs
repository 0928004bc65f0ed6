//! Manual promotions, in a replica set without Sentinel or Cluster.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use harness::{Client, Pair, Replica, Server, generate_token, wait_for_replicas, wait_until};

use crate::grants::{NEXT, assert_never_in_doubt};
use crate::{
    GrantChecker, LONG_GRACE, builder, format_replicaof, run_concurrently,
    start_primary_with_two_replicas, wait_for_diagnostic, wait_for_heartbeats,
};

fn promote(replica: &Server) {
    replica.client().assert_ok("REPLICAOF NO ONE");
}

#[test]
fn replica_that_was_down_is_in_doubt_until_the_operator_resumes_it() {
    let Pair { mut primary, mut replica } = Pair::start_with(builder().config("save 3600 1"));
    let mut grants = GrantChecker::start(&primary);
    replica.shutdown();
    grants.wait_for_all_grants(&primary);
    primary.kill();
    replica.restart();
    replica.promote();
    grants.wait_for_doubt(&replica);
    replica.client().assert_ok("CONFIG REWRITE");
    replica.restart();
    grants.wait_for_doubt(&replica);
    replica.client().assert_ok("SERIALOCK.RESUME MARGIN 1000");
    assert_eq!(grants.request_serials(&replica).code(), None);
}

#[test]
fn stale_successor_refuses_locks_for_the_longest_ttl_or_until_the_ledger_arrives() {
    run_concurrently([("5s", 60_000), ("1h", 3_600_000)], |(ttl, expected_ms)| {
        let Pair { mut primary, mut replica } = Pair::start_with(builder());
        primary.client().call(format!("LOCK.ACQUIRE known {ttl}")).number();
        wait_for_heartbeats(&primary);
        replica.shutdown();
        primary.client().call(format!("LOCK.ACQUIRE unknown {ttl}")).number();
        primary.kill();
        replica.restart();
        replica.promote();
        let mut client = replica.client();
        client.wait_for_info("serialock_doubt", "stale");
        let remaining_ms = client.get_info_int("serialock_doubt_locks_ms");
        assert!((expected_ms - 30_000..=expected_ms).contains(&remaining_ms), "{remaining_ms}");

        primary.reconfigure(|builder| builder.config(format_replicaof(&replica)));
        primary.restart();
        client.call("LOCK.ACQUIRE free 1s WAIT 25s").number();
        assert!(ttl == "5s" || client.call("LOCK.ACQUIRE unknown 1s").is_nil());
    });
}

#[test]
fn stale_successor_learns_a_longer_ttl_from_a_checkpoint() {
    let Pair { mut primary, mut replica } = Pair::start_with(builder());
    wait_for_heartbeats(&primary);
    replica.shutdown();
    primary.client().call("LOCK.ACQUIRE unknown 1h").number();
    let checkpoint = primary.client().call("SERIALOCK.VERIFY").text();
    primary.kill();
    replica.restart();
    replica.promote();
    let mut client = replica.client();
    client.wait_for_info("serialock_doubt", "stale");
    client.call(format!("SERIALOCK.VERIFY {checkpoint}")).text();
    assert!(client.get_info_int("serialock_doubt_locks_ms") > 3_500_000);

    primary.reconfigure(|builder| builder.config(format_replicaof(&replica)));
    primary.restart();
    client.call("LOCK.ACQUIRE free 1s WAIT 25s").number();
    assert!(client.call("LOCK.ACQUIRE unknown 1s").is_nil());
}

#[test]
fn stale_successor_never_extends_a_revoked_lock() {
    let Pair { mut primary, mut replica } = Pair::start_with(builder());
    let keys = [
        "revoked-with-the-replica",
        "revoked-without-the-replica",
        "lock-that-stays-held",
        "revoked-and-only-in-the-ledger",
    ];
    let call = |server: &Server, line: &str, index: usize| {
        server.client().call(line.replace("$KEY", keys[index]))
    };
    let acquire = |index| _ = call(&primary, "LOCK.ACQUIRE $KEY 1h TOKEN $KEY", index).number();
    (0..3).for_each(acquire);
    replica.client().assert_ok("SAVE");
    assert_eq!(call(&primary, "LOCK.REVOKE $KEY", 0), "OK");
    acquire(3);
    replica.shutdown();
    assert_eq!([1, 3].map(|index| call(&primary, "LOCK.REVOKE $KEY", index)), ["OK"; 2]);
    primary.kill();
    replica.restart();
    replica.promote();
    replica.client().wait_for_info("serialock_doubt", "stale");
    let extend = |index| call(&replica, "LOCK.EXTEND $KEY $KEY 1h", index);
    assert!(extend(0).is_nil());
    extend(1).assert_error("NOREPLICAS", "may have another holder");
    extend(3).assert_error("NOREPLICAS", "may have another holder");
    replica.client().call("LOCK.REVOKE unknown").assert_error("NOREPLICAS", "another holder");

    // The snapshot has the holders, and a later epoch than their revocations.
    replica.client().assert_ok("CONFIG REWRITE");
    replica.client().assert_ok("SAVE");

    primary.reconfigure(|builder| builder.config(format_replicaof(&replica)));
    primary.restart();
    let assert_revoked = |server: &Server| {
        let extend = |index| call(server, "LOCK.EXTEND $KEY $KEY 1h", index);
        wait_until("the remaining lock is extended", || extend(2) == "OK");
        assert_eq!([0, 1, 3].map(|index| extend(index).is_nil()), [true; 3]);
    };
    assert_revoked(&replica);
    primary.shutdown();
    replica.kill();
    replica.restart();
    assert_revoked(&replica);
}

#[test]
fn promotion_during_a_write_pause_restores_no_revoked_lock() {
    let Pair { mut primary, mut replica } = Pair::start_with(builder());
    let fence = primary.client().call("LOCK.ACQUIRE k 1h").number();
    replica.client().assert_ok("SAVE");
    primary.client().assert_ok("LOCK.REVOKE k");
    primary.kill();
    replica.client().send("SHUTDOWN NOSAVE");
    replica.wait_for_exit();
    replica.restart();
    let mut client = replica.client();
    client.assert_ok("CLIENT PAUSE 300 WRITE");
    replica.promote();
    client.call(format!("LOCK.EXTEND k {fence} 1h")).assert_nil();
}

#[test]
fn replica_still_waiting_for_its_snapshot_is_in_doubt() {
    let primary = builder().config("repl-diskless-sync-delay 1000").start();
    let mut grants = GrantChecker::start(&primary);
    let replica = builder().config(format_replicaof(&primary)).start();
    wait_until("the replica has sent a second heartbeat", || {
        primary
            .client()
            .try_get_info("cmdstat_serialock._call")
            .is_some_and(|calls| !calls.starts_with("calls=1,"))
    });
    promote(&replica);
    grants.wait_for_doubt(&replica);
}

#[test]
fn replica_is_in_doubt_after_replica_grace_expires() {
    let Pair { primary, replica } =
        Pair::start_with(builder().config("serialock.replica-grace 3000"));
    let mut grants = GrantChecker::start(&primary);
    replica.proxy.black_hole();
    grants.wait_for_all_grants(&primary);
    replica.promote();
    grants.wait_for_doubt(&replica);
}

#[test]
fn primary_notified_of_a_promotion_does_not_resume_after_replica_grace() {
    let Pair { mut primary, replica } = Pair::start_with(builder());
    let mut grants = GrantChecker::start(&primary);
    replica.promote();
    wait_for_diagnostic(&primary, "Another server has been made the primary");
    primary.shutdown();
    primary.reconfigure(|builder| builder.config("serialock.replica-grace 100"));
    primary.restart();
    grants.wait_for_all_grants(&replica);
    thread::sleep(Duration::from_secs(1));
    grants.assert_stopped(&primary);

    // It rejoins and uploads its ledger, from which the primary continues.
    replica.client().assert_ok(format_replicaof(&primary));
    grants.wait_for_serials(&primary);
}

#[test]
fn detached_replica_with_priority_zero_is_in_doubt_and_its_primary_goes_on() {
    let Pair { primary, replica } =
        Pair::start_with(builder().config(LONG_GRACE).config("replica-priority 0"));
    let mut grants = GrantChecker::start(&primary);
    replica.promote();
    grants.wait_for_all_grants(&primary);
    grants.wait_for_doubt(&replica);
    assert_never_in_doubt(&primary);
}

#[test]
fn replica_with_priority_zero_can_still_replace_its_primary() {
    crate::run_concurrently([false, true], |is_primary_dead| {
        let mut old = builder().config(LONG_GRACE).start();
        let new = builder().config("replica-priority 0").config(format_replicaof(&old)).start();
        wait_for_replicas(&old, 1);
        let mut grants = GrantChecker::start(&old);
        if is_primary_dead {
            old.kill();
            wait_for_diagnostic(&new, "cannot send heartbeats");
            promote(&new);
        } else {
            old.client().assert_ok(format!("FAILOVER TO 127.0.0.1 {}", new.port()));
        }
        grants.wait_for_all_grants(&new);
    });
}

#[test]
fn writable_replica_refuses_every_change_but_the_cache() {
    let Pair { primary, replica } = Pair::start_with(builder().config("replica-read-only no"));
    let mut grants = GrantChecker::start(&primary);
    primary.client().call("LOCK.ACQUIRE held 1h TOKEN sixteen-bytes-ok").number();
    let mut client = replica.client();
    for line in [
        "LOCK.ACQUIRE free 5s",
        "LOCK.RELEASE held sixteen-bytes-ok",
        "JOB.CLAIM job sixteen-bytes-ok EVERY 1d",
        "STOCK.RESERVE {a}sale9 buyer order",
        "STOCK.SET other 1",
        NEXT,
    ] {
        client.call(line).assert_error("READONLY", "");
        client.eval(line).assert_error("READONLY", "");
    }
    assert_eq!(client.call("CACHE.SET page 5s text").code(), None);
    grants.wait_for_all_grants(&primary);
    harness::assert_same_data(&primary, &replica);
}

#[test]
fn two_replicas_promoted_concurrently_wait_for_each_other() {
    let [mut primary, first, second] =
        start_primary_with_two_replicas(&builder().config(LONG_GRACE));
    let mut grants = GrantChecker::start(&primary);
    wait_for_heartbeats(&primary);
    primary.kill();
    promote(&first);
    promote(&second);
    grants.assert_stopped(&first);
    grants.assert_stopped(&second);
    second.client().assert_ok(format_replicaof(&first));
    grants.wait_for_all_grants(&first);
    assert_never_in_doubt(&first);
}

#[test]
fn second_failover_before_the_third_server_attaches_grants_nothing_twice() {
    let [mut primary, mut first, second] =
        start_primary_with_two_replicas(&builder().config(LONG_GRACE));
    let mut grants = GrantChecker::start(&primary);
    wait_for_heartbeats(&primary);
    primary.kill();
    promote(&first);
    grants.assert_stopped(&first);
    first.kill();
    promote(&second);
    grants.assert_stopped(&second);
    second.client().assert_ok("CONFIG SET serialock.replica-grace 500");
    grants.wait_for_all_grants(&second);
}

#[test]
fn chained_replica_is_in_doubt() {
    let Pair { primary, replica } = Pair::start_with(builder());
    let mut grants = GrantChecker::start(&primary);
    let chained = Replica::start_without_sync(builder(), &replica);
    wait_for_diagnostic(&chained, "it replicated from a replica");
    chained.proxy.close();
    grants.wait_for_all_grants(&primary);
    chained.promote();
    grants.wait_for_doubt(&chained);
}

#[test]
fn replica_whose_disk_is_full_does_not_count_and_is_in_doubt() {
    let mut primary = builder().config(LONG_GRACE).start();
    let mut replica = Replica::start(builder().fillable_disk(), &primary);
    let mut grants = GrantChecker::start(&primary);
    replica.fill_disk();
    wait_until("the replica is evicted", || {
        grants.request_serials(&primary);
        primary.client().get_info_int("serialock_replicas_in_sync") == 0
    });
    grants.wait_for_all_grants(&primary);
    primary.kill();
    replica.restart();
    replica.promote();
    grants.wait_for_doubt(&replica);
}

#[test]
fn replica_whose_disk_hangs_does_not_count_and_is_in_doubt() {
    let mut primary = builder().config(LONG_GRACE).start();
    let hanging = builder().slow_fsync(Duration::from_secs(8), 40);
    let mut replica = Replica::start(hanging, &primary);
    let mut grants = GrantChecker::start(&primary);
    wait_until("the replica is evicted", || {
        grants.request_serials(&primary);
        primary.client().get_info_int("serialock_replicas_in_sync") == 0
    });
    grants.wait_for_all_grants(&primary);
    primary.kill();
    replica.kill();
    replica.reconfigure(|builder| builder.launcher(&[]));
    replica.restart();
    replica.promote();
    grants.wait_for_doubt(&replica);
}

#[test]
fn after_failover_the_old_primary_grants_nothing_from_its_old_configuration() {
    let mut old = builder().start();
    let new = builder().config(format_replicaof(&old)).start();
    wait_for_replicas(&old, 1);
    let mut grants = GrantChecker::start(&old);
    old.client().assert_ok("FAILOVER");
    wait_for_replicas(&new, 1);
    grants.wait_for_all_grants(&new);
    assert_never_in_doubt(&new);

    old.shutdown();
    old.restart();
    grants.wait_for_all_grants(&new);
    grants.repeat_requests(&old);
    grants.assert_stopped(&old);
    wait_for_diagnostic(&old, "started as a primary with no promotion");
}

#[test]
fn aborted_failover_causes_no_doubt() {
    let Pair { primary, replica } = Pair::start_with(builder().config(LONG_GRACE));
    let mut grants = GrantChecker::start(&primary);
    replica.pause();
    let mut client = primary.client();
    client.assert_ok("SET behind 1");
    client.assert_ok(format!("FAILOVER TO 127.0.0.1 {} TIMEOUT 1 FORCE", replica.port()));
    client.wait_for_info("master_failover_state", "failover-in-progress");
    client.assert_ok("FAILOVER ABORT");
    // Otherwise it would read the pending `PSYNC FAILOVER` from its socket.
    let mut replica = replica;
    replica.restart();
    grants.wait_for_all_grants(&primary);
    assert_never_in_doubt(&primary);
}

#[test]
fn primary_with_a_corrupt_ledger_repeats_no_grant_of_its_successor() {
    let Pair { mut primary, replica } = Pair::start_with(builder());
    let mut grants = GrantChecker::start(&primary);
    primary.shutdown();
    replica.promote();
    grants.wait_for_all_grants(&replica);
    std::fs::write(primary.dir().join("dump.rdb.ledger"), [7; 8192]).unwrap();
    primary.restart();
    let mut client = primary.client();
    for line in ["LOCK.ACQUIRE {a}lock1 1h", "JOB.CLAIM {a}job1 sixteen-bytes-ok EVERY 1d", NEXT] {
        let reply = client.call(line);
        assert!(reply.is_nil() || reply.code().is_some(), "{line}: {reply:?}");
    }
}

#[test]
fn rolling_restart_under_load_with_failover_has_no_error_and_no_doubt() {
    let mut servers = start_primary_with_two_replicas(
        &builder().config(LONG_GRACE).config("save 3600 1\nserialock.confirm-timeout 10000"),
    );
    let (ports, stop, serials) =
        (servers.each_ref().map(Server::port), AtomicBool::new(false), Mutex::new(Vec::new()));
    let work = |port| -> std::io::Result<()> {
        let mut client = Client::try_connect(port)?;
        while !stop.load(SeqCst) {
            for line in [NEXT.into(), format!("LOCK.ACQUIRE {} 5s", generate_token())] {
                let reply = client.try_call(&line)?;
                if ["READONLY", "UNBLOCKED", "LOADING"].iter().any(|code| reply.is_error(code)) {
                    return Ok(());
                }
                let number = reply.number();
                serials.lock().unwrap().extend((line == NEXT).then_some(number));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    };
    let wait_for_grants = || {
        let before = serials.lock().unwrap().len();
        wait_until("serials are issued", || serials.lock().unwrap().len() > before + 10);
    };
    thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        for _ in 0..2 {
            scope.spawn(|| {
                ports
                    .iter()
                    .cycle()
                    .take_while(|_| !stop.load(SeqCst))
                    .for_each(|port| drop(work(*port)))
            });
        }
        let restart = |servers: &mut [Server; 3], index: usize, primary: usize| {
            let line = format_replicaof(&servers[primary]);
            servers[index].shutdown();
            wait_for_grants();
            servers[index].reconfigure(|builder| builder.config(line));
            servers[index].restart();
        };
        for index in [1, 2] {
            restart(&mut servers, index, 0);
            wait_for_replicas(&servers[0], 2);
        }
        servers[0].client().assert_ok(format!("FAILOVER TO 127.0.0.1 {}", ports[1]));
        servers[0].client().wait_for_info("master_failover_state", "no-failover");
        // The third server still replicates from the old primary.
        wait_for_grants();
        servers[2].client().assert_ok(format_replicaof(&servers[1]));
        restart(&mut servers, 0, 1);
        wait_for_replicas(&servers[1], 2);
        wait_for_grants();
    });
    let mut serials = serials.into_inner().unwrap();
    serials.sort_unstable();
    assert!(serials.is_sorted_by(|left, right| left < right), "duplicate serial");
    servers.iter().for_each(assert_never_in_doubt);
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
