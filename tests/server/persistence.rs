//! Each data type under the server's own commands for saving, copying and measuring keys.

use harness::{Replica, assert_same_data, assert_survives_reload};

use crate::builder;
use crate::samples::SAMPLES;
use crate::table::{COMMANDS, run_commands};

#[test]
fn snapshot_restores_each_type() {
    let mut server = builder().start();
    for sample in SAMPLES {
        sample.create(&mut server.client());
        assert_eq!(server.client().call("TYPE k"), sample.type_name);
        let before = (server.digest(), sample.read_content(&mut server.client()));
        server.client().call("BGSAVE").text();
        server.client().wait_for_info("rdb_bgsave_in_progress", 0);
        server.restart();
        assert_eq!((server.digest(), sample.read_content(&mut server.client())), before);
    }
}

#[test]
fn rewritten_aof_restores_each_type() {
    for preamble in ["no", "yes"] {
        let mut server = builder()
            .config("appendonly yes")
            .config(format!("aof-use-rdb-preamble {preamble}"))
            .start();
        for sample in SAMPLES {
            sample.create(&mut server.client());
            let before = (server.digest(), sample.read_content(&mut server.client()));
            server.rewrite_aof();
            server.restart();
            assert_eq!((server.digest(), sample.read_content(&mut server.client())), before);
        }
    }
}

#[test]
fn every_write_is_replayed_deterministically_from_the_aof() {
    let server = builder().config("appendonly yes").start();
    let mut client = server.client();
    for command in COMMANDS.iter().filter(|command| command.writes()) {
        command.prepare(&mut client);
        command.check_reply(&client.call(command.line()));
        let expiry = client.call("PEXPIRETIME k");
        server.clock().step_ms(1);
        assert_survives_reload(&server);
        assert_eq!(client.call("PEXPIRETIME k"), expiry);
    }
}

#[test]
fn first_sync_carries_each_type() {
    let primary = builder().start();
    let mut client = primary.client();
    for sample in SAMPLES {
        run_commands(&mut client, sample.build);
        client.assert_ok(format!("RENAME k {}", sample.type_name));
    }
    for loading in ["disabled", "swapdb"] {
        let replica =
            Replica::start(builder().config(format!("repl-diskless-load {loading}")), &primary);
        assert_same_data(&primary, &replica);
        assert_eq!(replica.client().call("DBSIZE"), SAMPLES.len() as i64);
    }
}

#[test]
fn dump_restores_on_another_server() {
    let (source_server, target_server) = (builder().start(), builder().start());
    let (mut source, mut target) = (source_server.client(), target_server.client());
    for sample in SAMPLES {
        sample.create(&mut source);
        let (dump, expiry) =
            (source.call("DUMP k"), source.call("PEXPIRETIME k").int().max(0).to_string());
        let restore =
            [b"RESTORE", &b"k"[..], expiry.as_bytes(), dump.bytes(), b"ABSTTL", b"REPLACE"];
        assert_eq!(target.call_args(&restore), "OK");
        assert_eq!(target_server.digest(), source_server.digest());
        assert_eq!(sample.read_content(&mut target), sample.read_content(&mut source));
    }
}

#[test]
fn copy_is_equal_and_then_independent_as_the_digest_shows() {
    let server = builder().start();
    let mut client = server.client();
    for sample in SAMPLES {
        sample.create(&mut client);
        assert_eq!(client.call("COPY k copy"), 1);
        let before = client.call("DEBUG DIGEST-VALUE k copy").texts();
        assert_eq!(before[0], before[1]);
        run_commands(&mut client, sample.change);
        let after = client.call("DEBUG DIGEST-VALUE k copy").texts();
        assert_ne!(after[0], before[0]);
        assert_eq!(after[1], before[1]);
        assert_eq!(client.call("UNLINK k copy"), 2);
    }
}

#[test]
fn memory_usage_counts_the_value() {
    let server = builder().start();
    let mut client = server.client();
    client.assert_ok("SET k 1");
    let bare_key = client.call("MEMORY USAGE k").int();
    for sample in SAMPLES {
        sample.create(&mut client);
        let usage = client.call("MEMORY USAGE k").int();
        assert!(
            (bare_key + 16..20_000).contains(&usage),
            "{usage}, against {bare_key} for a bare key"
        );
    }
}

#[test]
fn memory_usage_of_a_large_value_is_close_to_what_deleting_it_frees() {
    let server = builder().config("lazyfree-lazy-user-del no").start();
    let mut client = server.client();
    let fill = format!("CACHE.FILL cached $T 1m {}", "x".repeat(1_000_000));
    run_commands(&mut client, &["CACHE.GET cached $T", &fill, "STOCK.SET sale 100000 HOLD 1m"]);
    client.pipeline((0..10_000).map(|n| format!("STOCK.RESERVE sale buyer-{n:010} order-{n:010}")));
    drop(client);
    let mut client = server.client();
    client.wait_for_info("connected_clients", 1);
    for key in ["cached", "sale"] {
        let usage = client.call(format!("MEMORY USAGE {key}")).int();
        let before = client.get_info_int("used_memory");
        client.call(format!("DEL {key}"));
        let freed = before - client.get_info_int("used_memory");
        assert!(
            (freed * 2 / 3..freed * 3 / 2).contains(&usage),
            "{key}: usage {usage}, freed {freed}"
        );
    }
}
