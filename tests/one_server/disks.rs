//! The ledger's disk is slow, hung or full.

use std::time::{Duration, Instant};

use harness::{Server, generate_token, wait_until};

use crate::{
    assert_no_doubt, assert_no_duplicate_grants, claim_tick, create_sale, default_config_builder,
};

#[test]
fn transactions_on_a_slow_disk_share_one_wait_budget_and_the_rest_get_tryagain() {
    let server = Server::builder().slow_fsync(Duration::from_millis(10), 1).start();
    let mut client = server.client();
    client.call("SERIAL.NEXT first 7").text();
    let next = |key| format!("SERIAL.NEXT k{key} 0 FORMAT {{n}}");
    let replies = client.multi((0..200).map(next));
    let served = replies.array().iter().filter(|reply| reply.code().is_none()).count();
    assert!((1..=6).contains(&served), "{served} commits of 10 ms in one event loop iteration");
    // A later call is served too if its commit ends while the server's thread is preempted.
    let errors = replies.array().iter().filter(|reply| reply.code().is_some());
    errors.for_each(|reply| reply.assert_error("TRYAGAIN", "resend"));
    assert_eq!(client.eval(next(199)), "1");

    let pipelined = (200..400).flat_map(|key| ["MULTI".into(), next(key), "EXEC".into()]);
    let replies = client.pipeline(pipelined);
    let rejected =
        replies.iter().skip(2).step_by(3).filter(|reply| reply.array()[0].is_error("TRYAGAIN"));
    assert!(rejected.count() > 0);
}

#[test]
fn hung_disk_is_logged_and_reported_while_busy_locks_and_sales_continue() {
    let mut server = default_config_builder().start();
    create_sale(&server);
    server.shutdown();
    server.reconfigure(|builder| builder.slow_fsync(Duration::from_secs(8), 20));
    server.restart();
    let (mut client, mut writer) = (server.client(), server.client());
    let mut last_fence = 0;
    let mut grant = |client: &mut harness::Client| {
        let fence = client.call("LOCK.ACQUIRE k 1m").number();
        assert!(fence > std::mem::replace(&mut last_fence, fence));
        client.assert_ok(format!("LOCK.RELEASE k {fence}"));
        client.assert_ok(format!("STOCK.SET sale {}", fence % 1000));
    };
    grant(&mut client);
    (0..30).for_each(|key| writer.send(format!("SERIAL.NEXT {key} 7")));
    wait_until("the disk counts as hung", || {
        grant(&mut client);
        client.get_info("serialock_ledger_status") == "hung"
    });
    server.wait_for_log("has not finished a write");
    assert!(client.call("SERIALOCK.DOCTOR").text().contains("The ledger is hung"));
    // Above every fence that is on disk.
    server.clock().step_ms(3_600_000);
    let commits = client.get_info_int("serialock_ledger_commits");
    grant(&mut client);
    assert_eq!(client.get_info_int("serialock_ledger_commits"), commits);
}

#[test]
fn steady_traffic_waits_for_no_commit() {
    let server = Server::builder().slow_fsync(Duration::from_secs(10), 25).start();
    let (mut client, mut writer) = (server.client(), server.client());
    let grant = |client: &mut harness::Client, order: &str| {
        client.call(format!("LOCK.ACQUIRE {order} 10s")).number();
        client.assert_ok(format!("STOCK.RESERVE sale ann {order}"));
        client.call(format!("JOB.CLAIM job {} EVERY 3650d", generate_token()))
    };
    client.assert_ok("STOCK.SET sale 1000000 LIMIT 0");
    grant(&mut client, "first").number();
    // One of these commits takes longer than the test. The traffic then crosses a change of data
    // epoch.
    (0..30).for_each(|key| writer.send(format!("SERIAL.NEXT k{key} 7")));
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(7) {
        grant(&mut client, &generate_token()).assert_nil();
        std::thread::sleep(Duration::from_millis(50));
    }
    client.wait_for_info("serialock_ledger_status", "hung");
}

/// Fills the disk and then grants. The long lock comes first, since it would outlive any doubt.
fn grant_on_a_full_disk(server: &Server) {
    let mut client = server.client();
    client.call("LOCK.ACQUIRE long 1h").number();
    server.fill_disk();
    client.call("LOCK.ACQUIRE short 50s").number();
    claim_tick(&mut client, &generate_token()).number();
    client.assert_ok("STOCK.RESERVE sale ann first QTY 10");
    client.call("LOCK.ACQUIRE other 1h").assert_error("IOERR", "ledger");
}

#[test]
fn grants_continue_on_a_full_disk_and_a_crash_then_causes_doubt() {
    let mut server = default_config_builder().fillable_disk().start();
    create_sale(&server);
    grant_on_a_full_disk(&server);
    server.restart();
    assert_eq!(server.client().get_info("serialock_doubt"), "behind");
    assert_no_duplicate_grants(&server);
    server.client().call("SERIAL.NEXT k 7").text();
}

#[test]
fn freeing_disk_space_leaves_no_doubt() {
    let mut server = default_config_builder().fillable_disk().start();
    create_sale(&server);
    grant_on_a_full_disk(&server);
    server.free_disk();
    wait_until("the ledger has caught up", || {
        !server.dir().join("dump.rdb.ledger-behind").exists()
    });
    server.shutdown();
    server.restart();
    assert_no_doubt(&server);
}

/// Redis replies to writes whose AOF append it postpones during an fsync.
#[test]
fn kill_9_during_an_aof_fsync_loses_no_grant() {
    let mut server = Server::builder()
        .config("appendonly yes")
        .slow_aof_sync(Duration::from_millis(700))
        .start();
    server.client().assert_ok("STOCK.SET sale 1000000000 LIMIT 0");
    let mut acknowledged = 0;
    for _ in 0..2 {
        let (mut client, mut observer) = (server.client(), server.client());
        let mut is_syncing = || observer.get_info("aof_pending_bio_fsync") != "0";

        while !is_syncing() {
            client.assert_ok(format!("STOCK.RESERVE sale ann {}", generate_token()));
            acknowledged += 1;
        }
        client.send(format!("STOCK.RESERVE sale ann {}", generate_token()));
        acknowledged += i64::from(client.read_within(Duration::from_millis(100)).is_some());
        server.restart();
        assert!(server.client().call("STOCK.INFO sale").field("sold").int() >= acknowledged);
        assert_eq!(server.client().get_info("serialock_doubt"), "none");
    }
}
