//! A crash of the process loses no order, stream entry or lock, and replay restores nothing that ended.

use std::time::Duration;

use harness::{Builder, Client, Replica, Reply, Server, generate_token, wait_for_value};

use crate::{
    HOLDER, aof_builder, assert_no_doubt, assert_no_duplicate_grants, copy_files, create_sale,
    default_config_builder, grant_all,
};

pub fn list_builders() -> [Builder; 3] {
    [default_config_builder(), aof_builder(), aof_builder().config("io-threads 4")]
}

/// Runs `body`, kills the server and restarts it with an AOF, if it has one, that lacks `body`'s writes.
pub fn crash_after(server: &mut Server, body: impl FnOnce(&mut Client)) {
    let earlier = tempfile::tempdir().unwrap();
    // The reply to a second command shows that the first iteration has written the AOF.
    (0..2).for_each(|_| _ = server.client().call("PING"));
    copy_files(server.dir(), earlier.path(), "appendonlydir");
    body(&mut server.client());
    server.kill();
    copy_files(earlier.path(), server.dir(), "");
    server.restart();
}

/// The module learns what became of an unlinked sale at the end of an event loop iteration. With I/O
/// threads, or after a blocked command, the reply can leave before that.
pub fn wait_for_next_iteration(client: &mut Client) {
    (0..2).for_each(|_| _ = client.call("PING"));
}

pub fn reserve_orders(client: &mut Client, orders: std::ops::Range<u32>) -> usize {
    let lines = orders.map(|order| format!("STOCK.RESERVE tea ann {order} STREAM orders"));
    client.pipeline(lines).iter().filter(|reply| **reply == "OK").count()
}

fn read_sales(client: &mut Client) -> Vec<Reply> {
    client.pipeline([
        "STOCK.SCAN tea 0 COUNT 1000",
        "STOCK.INFO tea",
        "STOCK.INFO cup",
        "XRANGE orders - +",
    ])
}

#[test]
fn orders_entries_and_locks_survive_repeated_kills() {
    for builder in list_builders() {
        let mut server = builder.start();
        let mut client = server.client();
        client.assert_ok("STOCK.SET tea 100 LIMIT 0");
        assert_eq!(reserve_orders(&mut client, 0..60), 60);
        client.call(format!("LOCK.ACQUIRE held 1m TOKEN {HOLDER}")).number();
        let expected = read_sales(&mut client);
        for _ in 0..3 {
            server.restart();
            let mut client = server.client();
            assert_eq!(read_sales(&mut client), expected);
            assert_eq!(client.call("GET held"), HOLDER);
            assert_no_doubt(&server);
        }
        assert_eq!(reserve_orders(&mut server.client(), 60..160), 40);
    }
}

#[test]
fn every_kind_of_change_is_replayed_after_a_snapshot_or_a_partial_aof() {
    for builder in list_builders() {
        let mut server = builder.clock_at("2027-01-02T10:00:30Z").start();
        let mut client = server.client();
        client.pipeline(["STOCK.SET tea 100 LIMIT 0 HOLD 1m", "STOCK.SET cup 100 LIMIT 0 HOLD 1m"]);
        reserve_orders(&mut client, 0..5);
        client.assert_ok("SAVE");
        reserve_orders(&mut client, 5..10);
        let (clock, mut expected) = (server.clock().clone(), Vec::new());
        crash_after(&mut server, |client| {
            for line in [
                "STOCK.RESERVE tea bob cart QTY 3 STREAM orders ALSO cup 2",
                "STOCK.CONFIRM tea cart STREAM orders ALSO cup",
                "STOCK.CANCEL tea cart REFUND QTY 1 REF first STREAM orders",
                "STOCK.CANCEL tea 1 STREAM orders",
                "STOCK.EXTEND tea 2 1h",
                "STOCK.SEED tea carol imported",
                "STOCK.SET tea 90",
            ] {
                client.assert_ok(line);
            }
            clock.advance(Duration::from_secs(61));
            client.assert_ok("STOCK.CONFIRM tea 3 STREAM orders");
            assert_eq!(client.call("STOCK.REAP tea STREAM orders").texts().len(), 7);
            expected = read_sales(client);
        });
        // The second start shows that the replay has reached the AOF, and repeats nothing.
        for _ in 0..2 {
            assert_eq!(read_sales(&mut server.client()), expected);
            assert_eq!(server.client().get_info("serialock_doubt"), "none");
            server.restart();
        }
    }
}

#[test]
fn last_unit_whose_reply_came_before_the_aof_write_sells_once() {
    let mut server = aof_builder().start();
    server.client().assert_ok("STOCK.SET tea 2 LIMIT 0");
    assert_eq!(reserve_orders(&mut server.client(), 0..1), 1);
    crash_after(&mut server, |client| assert_eq!(reserve_orders(client, 1..2), 1));
    assert_eq!(reserve_orders(&mut server.client(), 2..5), 0);
    assert_no_doubt(&server);
}

#[test]
fn replayed_changes_reach_the_aof_and_the_replicas() {
    let mut primary = aof_builder().start();
    let replica = Replica::start(default_config_builder(), &primary);
    create_sale(&primary);
    let earlier = tempfile::tempdir().unwrap();
    copy_files(primary.dir(), earlier.path(), "appendonlydir");
    grant_all(&primary);
    primary.kill();
    copy_files(earlier.path(), primary.dir(), "");
    primary.restart();
    replica.wait_for_sync(&primary);
    primary.shutdown();
    primary.remove_redo_log();
    primary.restart();
    for server in [&primary, &*replica] {
        assert_eq!(server.client().call("GET short"), HOLDER);
        assert_eq!(server.client().call("STOCK.INFO sale").field("sold"), 10);
    }
}

#[test]
fn locks_of_every_mode_keep_their_holders_and_released_locks_stay_free() {
    let other = generate_token();
    for builder in list_builders() {
        let mut server = builder.start();
        let mut client = server.client();
        for options in ["released 1m", "replaced 1m", "shared 1m SHARED", "extended 5s", "long 1h"]
        {
            client.call(format!("LOCK.ACQUIRE {options} TOKEN {HOLDER}")).number();
        }
        client.pipeline(["SET foreign first PX 60000", "SAVE"]);
        crash_after(&mut server, |client| {
            client.call(format!("LOCK.ACQUIRE shared 1m SHARED TOKEN {other}")).number();
            for key in ["released", "replaced", "shared", "long"] {
                client.assert_ok(format!("LOCK.RELEASE {key} {HOLDER}"));
            }
            client.assert_ok(format!("LOCK.EXTEND extended {HOLDER} 1m"));
            client.call("DEL foreign");
            client.call(format!("LOCK.ACQUIRE replaced 1m TOKEN {other} ALSO foreign")).number();
            client.call(format!("LOCK.ACQUIRE permit 1m PERMITS 1 TOKEN {other}")).number();
        });
        let mut client = server.client();
        assert_eq!(client.call("EXISTS released long"), 0);
        assert_eq!(client.call("GET replaced"), other.as_str());
        assert!(client.call("PTTL extended").int() > 30_000);
        assert_eq!(client.call("LOCK.INFO shared").field("holders"), 1);
        client.assert_ok(format!("LOCK.EXTEND shared {other} 1m"));
        client.call("LOCK.ACQUIRE permit 1m PERMITS 1").assert_nil();
        client.call("LOCK.ACQUIRE foreign 1m").assert_nil();
        // In an AOF's last epoch, the log cannot tell which of two holders is the later.
        let is_in_doubt = client.get_info_int("serialock_doubt_locks_ms") > 0;
        assert_eq!(client.call("GET foreign"), if is_in_doubt { "first" } else { &other });
    }
}

#[test]
fn set_and_del_of_a_lock_in_the_aof_are_not_undone() {
    let commands = [
        // The first grant has a data epoch of its own.
        "LOCK.ACQUIRE earlier 1m".into(),
        format!("SET reacquired {HOLDER} NX PX 60000"),
        format!("LOCK.RELEASE reacquired {HOLDER}"),
        format!("SET reacquired {HOLDER} NX PX 60000"),
        format!("LOCK.ACQUIRE deleted 1m TOKEN {HOLDER}"),
        "DEL deleted".into(),
    ];
    for is_rewritten in [false, true] {
        let mut server = aof_builder().config("aof-use-rdb-preamble no").start();
        commands.iter().for_each(|command| _ = server.client().call(command));
        if is_rewritten {
            server.rewrite_aof();
        }
        crash_after(&mut server, |client| _ = client.call("LOCK.ACQUIRE later 1m").number());
        for _ in 0..2 {
            assert_eq!(server.client().call("GET reacquired"), HOLDER);
            assert_eq!(server.client().call("EXISTS deleted"), 0);
            assert_eq!(server.client().call("EXISTS later"), 1);
            assert_no_doubt(&server);
            server.restart();
        }
    }
}

#[test]
fn extension_of_a_lock_from_set_nx_survives_a_kill() {
    let mut server = default_config_builder().start();
    let mut client = server.client();
    client.assert_ok(format!("SET k {HOLDER} NX PX 10000"));
    let fence = client.call("LOCK.ACQUIRE other 10s").text();
    client.assert_ok(format!("LOCK.EXTEND k {HOLDER} 60s"));
    client.assert_ok(format!("LOCK.RELEASE other {fence}"));
    for _ in 0..3 {
        server.clock().advance(Duration::from_secs(11));
        std::thread::sleep(Duration::from_millis(250));
    }
    server.restart();
    assert_eq!(server.client().call("GET k"), HOLDER);
    server.restart_after_power_cut();
    server.client().call("LOCK.ACQUIRE k 1s").assert_nil();
}

#[test]
fn deleted_or_flushed_sale_does_not_return() {
    for builder in list_builders() {
        for removal in ["DEL tea", "UNLINK tea", "FLUSHDB", "FLUSHALL ASYNC"] {
            let mut server = builder.clone().start();
            crash_after(&mut server, |client| {
                client.assert_ok("STOCK.SET tea 100 LIMIT 0");
                client.call("LOCK.ACQUIRE k 1m").number();
                reserve_orders(client, 0..100);
                client.call(removal);
                wait_for_next_iteration(client);
            });
            let remaining_count = if removal.starts_with("FLUSH") { 0 } else { 2 };
            let mut client = server.client();
            assert_eq!(
                (client.call("EXISTS tea").int(), client.call("DBSIZE").int()),
                (0, remaining_count),
                "{removal}"
            );
            assert_no_doubt(&server);
        }
    }
}

#[test]
fn recreated_sale_replaces_the_one_in_the_snapshot() {
    for builder in list_builders() {
        let mut server = builder.start();
        let mut client = server.client();
        client.assert_ok("STOCK.SET tea 100 LIMIT 0");
        reserve_orders(&mut client, 0..5);
        client.assert_ok("SAVE");
        crash_after(&mut server, |client| {
            client.call("DEL tea");
            client.assert_ok("STOCK.SET tea 10 LIMIT 0");
            reserve_orders(client, 5..7);
        });
        assert_eq!(server.client().call("XLEN orders"), 7);
        assert_eq!(reserve_orders(&mut server.client(), 7..100), 8);
    }
}

#[test]
fn backup_that_is_restored_to_undo_a_deletion_keeps_its_sale_in_doubt() {
    for removal in ["DEL sale", "FLUSHDB"] {
        let mut server = default_config_builder().start();
        create_sale(&server);
        server.client().pipeline([
            "STOCK.RESERVE sale ann first",
            "SET plain value",
            "SAVE",
            removal,
        ]);
        server.restart();
        let mut client = server.client();
        assert_eq!(client.call("EXISTS sale plain"), 2);
        client.call("STOCK.RESERVE sale bob second").assert_error("UNSURE", "sale");
    }
}

#[test]
fn restored_sale_that_the_snapshot_lacks_is_in_doubt() {
    let mut server = default_config_builder().start();
    create_sale(&server);
    let mut client = server.client();
    let payload = client.call("DUMP sale");
    assert_eq!(client.call_args(&[b"RESTORE", &b"copy"[..], b"0", payload.bytes()]), "OK");
    server.restart();
    server.client().call("STOCK.SET copy 10").assert_error("UNSURE", "copy");
    server.client().assert_ok("STOCK.RESERVE sale ann first");
}

#[test]
fn history_from_before_a_full_sync_does_not_return() {
    let (mut server, other) = (default_config_builder().start(), default_config_builder().start());
    server.client().assert_ok("STOCK.SET tea 100");
    server.client().call("LOCK.ACQUIRE k 1m").number();
    server.client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
    server.wait_for_sync(&other);
    server.client().assert_ok("REPLICAOF NO ONE");
    server.restart();
    assert_eq!(server.client().call("EXISTS tea k"), 0);
}

#[test]
fn promoted_replica_logs_its_own_changes() {
    let mut primary = default_config_builder().start();
    let mut replica = Replica::start(default_config_builder(), &primary);
    create_sale(&primary);
    primary.kill();
    replica.promote();
    replica.client().pipeline(["CONFIG REWRITE", "SERIALOCK.RESUME", "SAVE"]);
    grant_all(&replica);
    replica.restart();
    assert_no_duplicate_grants(&replica);
    assert_eq!(replica.client().get_info("serialock_doubt"), "none");
}

#[test]
fn snapshot_of_a_replica_that_ends_inside_an_epoch_is_completed() {
    let mut primary = default_config_builder().start();
    let replica = Replica::start(default_config_builder(), &primary);
    let mut client = primary.client();
    client.assert_ok("STOCK.SET tea 100 LIMIT 0");
    reserve_orders(&mut client, 0..10);
    replica.client().assert_ok("SAVE");
    reserve_orders(&mut client, 10..60);
    primary.kill();
    std::fs::copy(replica.dir().join("dump.rdb"), primary.dir().join("dump.rdb")).unwrap();
    for _ in 0..2 {
        primary.restart();
        assert_eq!(primary.client().call("STOCK.INFO tea").field("sold"), 60);
        assert_eq!(primary.client().call("XLEN orders"), 60);
    }
}

#[test]
fn client_that_is_refused_during_the_load_of_an_aof_causes_no_doubt() {
    let mut server = aof_builder().config("user guest on nopass +ping").start();
    create_sale(&server);
    server.client().pipeline((0..3000).map(|key| format!("SET {key} value")));
    server.shutdown();
    server.remove_redo_log();
    server.reconfigure(|builder| builder.config("key-load-delay 300"));
    let port = server.port();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut client =
                wait_for_value("the server listens", || Client::try_connect(port).ok());
            client.assert_ok("AUTH guest any");
            client.call("GET key").assert_error("NOPERM", "");
        });
        server.restart();
    });
    assert_no_doubt(&server);
}

#[test]
fn kill_during_a_replay_loses_nothing() {
    // The new log is renamed before the replay, and the ledger is synced after it.
    for system_call in ["/^rename", "fsync"] {
        let mut server = default_config_builder().start();
        server.client().assert_ok("STOCK.SET tea 1000 LIMIT 0");
        assert_eq!(reserve_orders(&mut server.client(), 0..500), 500);
        server.kill();
        for nth in 1..=if system_call == "fsync" { 2 } else { 1 } {
            server.reconfigure(|_| default_config_builder().kill_at_system_call(system_call, nth));
            if server.try_restart().is_ok() {
                server.kill();
            }
        }
        server.reconfigure(|_| default_config_builder());
        server.restart();
        assert_eq!(server.client().call("XLEN orders"), 500);
        assert_eq!(server.client().call("STOCK.INFO tea").field("sold"), 500);
        assert_no_doubt(&server);
    }
}

#[test]
fn aof_whose_transactions_the_default_user_may_not_run_does_not_oversell() {
    for event in ["SWAPDB 3 4", "PING"] {
        let mut server =
            aof_builder().config("user default off\nuser shop on >secret ~* &* +@all").start();
        let connect = |server: &Server| {
            let mut client = server.client();
            client.assert_ok("AUTH shop secret");
            client.wait_for_info("loading", 0);
            client
        };
        let mut client = connect(&server);
        client.assert_ok("STOCK.SET tea 100 LIMIT 0");
        assert_eq!(reserve_orders(&mut client, 0..60), 60);
        client.call(event);
        assert!(client.call("SERIALOCK.DOCTOR").text().contains("user default off ~* &* +@all"));
        for _ in 0..2 {
            server.shutdown();
            server.restart();
            assert_eq!(connect(&server).call("XLEN orders"), 60);
        }
        assert_eq!(reserve_orders(&mut connect(&server), 60..160), 40);
    }
}
