//! The server's own rules and settings also apply to the module's waiters, grants and saves.

use std::time::{Duration, Instant};

use harness::{Cluster, Pair, Server, generate_token, wait_until};

#[test]
fn waiter_is_rejected_like_a_new_call_by_min_replicas_to_write() {
    let builder = Server::builder().config("serialock.replica-grace 0");
    let pair = Pair::start_with(builder);
    let mut client = pair.primary.client();
    client.assert_ok("CONFIG SET min-replicas-to-write 1");
    client.call("LOCK.ACQUIRE lock 2s").number();
    client.call(format!("CACHE.GET page {} LEASE 2s", generate_token())).assert_nil();
    let mut waiters = [
        pair.primary.start_waiter("LOCK.ACQUIRE lock 1m WAIT 1m"),
        pair.primary.start_waiter(format!("CACHE.GET page {} WAIT 1m", generate_token())),
    ];
    pair.replica.proxy.close();
    for waiter in &mut waiters {
        waiter.read().assert_error("NOREPLICAS", "not enough good replicas");
    }
    wait_until("the keys have expired without being granted", || client.call("DBSIZE") == 0);
}

#[test]
fn waiter_is_rejected_like_a_new_call_when_saves_fail() {
    let server = Server::builder().config("save 3600 1").start();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE lock 1m").number();
    let mut waiter = server.start_waiter("LOCK.ACQUIRE lock 1m WAIT 1m");
    std::fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    client.call("BGSAVE");
    waiter.read().assert_error("MISCONF", "");
}

#[test]
fn lower_total_is_confirmed_like_a_grant() {
    let pair = Pair::start();
    pair.primary.client().assert_ok("STOCK.SET sale 10 LIMIT 0");
    assert_eq!(pair.call_and_assert_confirmation("STOCK.SET sale 1"), "OK");
    pair.partition_replica();
    pair.primary.client().assert_ok("STOCK.SET other 1 ASYNC");
    pair.replica.promote();
    assert_eq!(pair.replica.client().call("STOCK.RESERVE sale ann order QTY 2 WHY"), "SOLDOUT");
}

/// An acknowledgement that nothing polls for waits for the server's next cron run. With one a
/// second, twenty such waits cannot be mistaken for a slow machine.
#[test]
fn with_io_threads_a_grant_does_not_wait_for_server_cron() {
    let pair = Pair::start_with(Server::builder().config("io-threads 2\nhz 1\ndynamic-hz no"));
    let (mut client, mut waited) = (pair.primary.client(), Duration::ZERO);
    for lock in 0..20 {
        std::thread::sleep(Duration::from_millis(20));
        let start = Instant::now();
        client.call(format!("LOCK.ACQUIRE {lock} 1m")).number();
        waited += start.elapsed();
    }
    assert!(waited < Duration::from_secs(5), "{waited:?}");
}

#[test]
fn waiter_gets_the_same_redirection_as_a_native_command() {
    for endpoint in ["ip", "hostname", "unknown-endpoint"] {
        let builder = Server::builder()
            .config("cluster-announce-hostname localhost")
            .config("cluster-preferred-endpoint-type ip");
        let cluster = Cluster::start(builder, 2, 0);
        let slot = cluster.get_slot("k");
        let (from, to) = (cluster.get_slot_owner(slot), 1 - cluster.get_slot_owner(slot));
        let mut client = cluster.nodes[from].client();
        client.call("LOCK.ACQUIRE k 1m").number();
        let mut waiter = cluster.nodes[from].start_waiter("LOCK.ACQUIRE k 1m WAIT 1m");
        let migration = cluster.begin_migration(slot, to);
        client.assert_ok(format!("CONFIG SET cluster-preferred-endpoint-type {endpoint}"));
        migration.move_keys();
        assert_eq!(waiter.read(), client.call("GET k"));
    }
}

#[test]
fn panic_in_a_save_fails_the_save() {
    let builder = Server::builder().module_args("diagnostics").config("aof-use-rdb-preamble no");
    let mut server = builder.config("stop-writes-on-bgsave-error no").start();
    server.expect_panics();
    let mut client = server.client();
    client.assert_ok("SAVE");
    let saved = std::fs::read(server.dir().join("dump.rdb")).unwrap();
    client.assert_ok("SERIALOCK.PANIC SAVING k");

    client.call("SAVE").assert_error("ERR", "");
    client.call("BGSAVE");
    client.wait_for_info("rdb_last_bgsave_status", "err");
    client.call("BGREWRITEAOF");
    client.wait_for_info("aof_last_bgrewrite_status", "err");
    assert_eq!(std::fs::read(server.dir().join("dump.rdb")).unwrap(), saved);
    let dump = client.call("DUMP k");
    client.call_args(&[b"RESTORE", &b"copy"[..], b"0", dump.bytes()]).assert_error("ERR", "");
}

#[test]
fn values_are_intact_after_active_defrag_has_moved_them() {
    let server = Server::builder().config("hz 100").start();
    let (mut client, token) = (server.client(), generate_token());
    let lines = (0..20_000).flat_map(|key| {
        [
            format!("CACHE.GET page{key} {token}"),
            format!("CACHE.FILL page{key} {token} 1h {key:0200}"),
        ]
    });
    client.pipeline(lines);
    client.pipeline((0..200).map(|key| format!("JOB.CLAIM job{key} {token} EVERY 1d")));
    client.pipeline((0..200).map(|key| format!("SERIAL.NEXT serial{key} 7")));
    client.pipeline((0..20_000).filter(|key| key % 4 > 0).map(|key| format!("DEL page{key}")));
    let digest = server.digest();
    let settings = "active-defrag-ignore-bytes 1 active-defrag-threshold-lower 0 activedefrag yes";
    let reply = client.call(format!("CONFIG SET {settings} active-defrag-cycle-min 25"));
    // Only a server with its own patched allocator can defrag. The others must reply with an error.
    if reply == "OK" {
        wait_until("values have moved", || client.get_info_int("active_defrag_hits") > 1000);
    } else {
        reply.assert_error("ERR", "defrag");
    }
    assert_eq!(server.digest(), digest);
}
