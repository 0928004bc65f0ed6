//! Cases that must not cause doubt, since unnecessary doubt is an outage.

use std::thread::sleep;
use std::time::Duration;

use harness::{Pair, Replica, Server};

use crate::{
    HOLDER, aof_builder, assert_no_doubt, assert_no_duplicate_grants, copy_files, create_sale,
    default_config_builder, grant_all,
};

fn start_with_grants(builder: harness::Builder) -> Server {
    let server = builder.start();
    create_sale(&server);
    grant_all(&server);
    server
}

#[test]
fn first_start_on_data_from_before_the_module() {
    let mut server = default_config_builder().without_module().start();
    server.client().assert_ok("SET plain value");
    server.shutdown();
    server.reconfigure(|builder| builder.module_args(""));
    server.restart();
    assert_no_doubt(&server);
}

#[test]
fn clean_restart_with_save_with_or_without_reboot() {
    for builder in [
        default_config_builder(),
        aof_builder(),
        default_config_builder().simulate_reboot(),
        aof_builder().simulate_reboot(),
    ] {
        let mut server = start_with_grants(builder);
        for _ in 0..2 {
            server.shutdown();
            server.restart();
            assert_no_duplicate_grants(&server);
            assert_no_doubt(&server);
        }
    }
}

#[test]
fn shutdown_pipelined_with_a_grant() {
    let mut server = default_config_builder().start();
    let mut client = server.client();
    let script = "redis.call('STOCK.SET', 'sale', 10, 'LIMIT', 0)";
    client.send(format!("EVAL \"{script}\" 0"));
    client.send("SHUTDOWN");
    server.wait_for_exit();
    server.restart();
    assert_no_doubt(&server);
}

#[test]
fn kill_9_with_any_aof_format() {
    for preamble in ["yes", "no"] {
        let mut server =
            start_with_grants(aof_builder().config(format!("aof-use-rdb-preamble {preamble}")));
        for rewrites in [false, true, false] {
            if rewrites {
                server.rewrite_aof();
            }
            server.restart();
            assert_no_duplicate_grants(&server);
            assert_no_doubt(&server);
        }
    }
}

#[test]
fn kill_9_with_an_aof_under_load() {
    let mut server = start_with_grants(aof_builder());
    for round in 0..15 {
        let mut clients = server.connect_clients(4);
        for (index, client) in clients.iter_mut().enumerate() {
            for call in 0..100 {
                client.send(format!("LOCK.ACQUIRE {round}:{index}:{call} {}s", 1 + call));
                client.send(format!("STOCK.SET sale:{round}:{index}:{call} 1"));
            }
        }
        sleep(Duration::from_millis(round));
        server.restart();
        assert_no_doubt(&server);
    }
}

#[test]
fn kill_9_just_after_an_unblocked_client_has_started_an_epoch() {
    let mut server = aof_builder().slow_event_loop(Duration::from_millis(20)).start();
    // A kill before the first commit would look like a deleted ledger.
    server.client().call("LOCK.ACQUIRE first 30s").number();
    for round in 0..10 {
        // Each longer TTL starts an epoch and waits for a commit, which blocks the next call.
        let mut client = server.client();
        for call in 0..50 {
            client.send(format!("LOCK.ACQUIRE {round}:{call} {}ms", 50_000 + 50 * round + call));
        }
        sleep(Duration::from_millis(200 + 10 * round));
        server.restart();
        assert_no_doubt(&server);
    }
}

#[test]
fn aof_enabled_at_runtime() {
    let mut server = start_with_grants(default_config_builder());
    let mut client = server.client();
    client.assert_ok("CONFIG SET appendonly yes");
    client.wait_for_info("serialock_risk_no_aof", 0);
    sleep(Duration::from_millis(250));
    client.assert_ok("STOCK.SET other 1");
    server.reconfigure(|builder| builder.config("appendonly yes"));
    server.restart();
    assert_no_doubt(&server);
}

#[test]
fn reboot_with_appendfsync_always() {
    let mut server =
        start_with_grants(aof_builder().config("appendfsync always").simulate_reboot());
    server.restart();
    assert_no_doubt(&server);
}

#[test]
fn kill_9_immediately_after_a_save() {
    let mut server = start_with_grants(default_config_builder());
    let mut client = server.client();
    client.assert_ok("SAVE");
    // Its commit includes the earlier writes.
    client.call("SERIAL.NEXT k 7").text();
    server.restart();
    assert_no_duplicate_grants(&server);
    assert_no_doubt(&server);
}

#[test]
fn only_what_changed_after_a_background_save_is_in_doubt() {
    let mut server = start_with_grants(default_config_builder());
    let mut client = server.client();
    client.call("BGSAVE");
    client.wait_for_info("rdb_bgsave_in_progress", 0);
    // Long enough for the sale and the locks to count as idle, while another sale stays busy.
    client.assert_ok("STOCK.SET busy 1000 LIMIT 0");
    for order in 0..32 {
        client.assert_ok(format!("STOCK.RESERVE busy ann {order}"));
        sleep(Duration::from_secs(1));
    }
    server.restart_after_power_cut();
    let mut client = server.client();
    assert_no_duplicate_grants(&server);
    client.call("LOCK.ACQUIRE other 1s").number();
    client.assert_ok("STOCK.SET sale 11");
    client.assert_ok("STOCK.SET new 1");
    client.call("STOCK.SET busy 1000").assert_error("UNSURE", "busy");
}

#[test]
fn clean_shutdown_without_save_when_nothing_is_held() {
    let mut server = default_config_builder().config("save \"\"").start();
    create_sale(&server);
    let mut client = server.client();
    for (lock, ttl) in [("short", "1m"), ("long", "1h")] {
        client.call(format!("LOCK.ACQUIRE {lock} {ttl} TOKEN {HOLDER}")).number();
        client.assert_ok(format!("LOCK.RELEASE {lock} {HOLDER}"));
    }
    client.call("DEL sale");
    assert_eq!(client.call("SERIAL.NEXT k 0 FORMAT {n}"), "1");
    server.shutdown();
    server.restart();
    assert_no_doubt(&server);
    server.client().call("LOCK.ACQUIRE long 1h").number();
    assert_eq!(server.client().call("SERIAL.NEXT k 0 FORMAT {n}"), "2");
}

#[test]
fn del_and_flushall_release_locks_and_end_sales_even_with_eviction() {
    let with_eviction =
        default_config_builder().config("maxmemory 1gb\nmaxmemory-policy volatile-lru");
    for (builder, removal) in [default_config_builder(), with_eviction]
        .iter()
        .flat_map(|builder| [(builder, "DEL short long sale"), (builder, "FLUSHALL")])
    {
        let server = start_with_grants(builder.clone());
        let mut client = server.client();
        client.call(removal);
        client.call("LOCK.ACQUIRE short 1m").number();
        client.call("LOCK.ACQUIRE long 1h").number();
        assert_no_doubt(&server);
        client.assert_ok("STOCK.RESERVE sale ann first QTY 10");
    }
}

#[test]
fn directory_moved_after_a_clean_shutdown() {
    let (mut old, mut new) =
        (start_with_grants(default_config_builder()), default_config_builder().prepare());
    old.shutdown();
    copy_files(old.dir(), new.dir(), "dump.rdb");
    new.restart();
    assert_no_duplicate_grants(&new);
    assert_no_doubt(&new);
}

#[test]
fn replica_promoted_after_its_own_crash_and_resync() {
    let Pair { mut primary, mut replica } = Pair::start_with(default_config_builder());
    create_sale(&primary);
    grant_all(&primary);
    replica.restart();
    replica.client().wait_for_info("serialock_replica_stale", 0);
    assert_no_doubt(&primary);
    primary.kill();
    replica.promote();
    assert_no_duplicate_grants(&replica);
    assert_no_doubt(&replica);
}

#[test]
fn crashed_primary_clears_its_doubt_when_it_becomes_a_replica() {
    let mut old = default_config_builder().start();
    let new = Replica::start(default_config_builder(), &old);
    create_sale(&old);
    grant_all(&old);
    old.kill();
    new.promote();
    old.restart();
    assert_no_duplicate_grants(&old);
    old.client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", new.port()));
    old.wait_for_sync(&new);
    new.client().wait_for_info("serialock_replicas_in_sync", 1);
    new.client().assert_ok("FAILOVER");
    old.client().wait_for_info("role", "master");
    new.wait_for_sync(&old);
    assert_no_duplicate_grants(&old);
    old.client().assert_ok("STOCK.SET sale 11");
    old.client().call("LOCK.ACQUIRE other 1s").number();
}
