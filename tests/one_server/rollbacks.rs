//! `SERIALOCK.VERIFY` on a standalone server.

use harness::Server;

use crate::{
    aof_builder, assert_no_doubt, assert_no_duplicate_grants, copy_files, create_sale,
    default_config_builder, grant_all,
};

const SERIAL: &str = "SERIAL.NEXT plain 7 RESET NEVER FORMAT {n}";

fn get_checkpoint(server: &Server) -> String {
    server.client().call("SERIALOCK.VERIFY").text()
}

/// Returns the cause of doubt after the call.
fn present_checkpoint(server: &Server, checkpoint: &str) -> String {
    let mut client = server.client();
    assert_ne!(client.call(format!("SERIALOCK.VERIFY {checkpoint}")).text(), checkpoint);
    client.get_info("serialock_doubt")
}

/// Returns a server that was restored from a cold backup, and two checkpoints from after the backup.
fn restore_cold_backup() -> (Server, [String; 2]) {
    let (mut server, backup) = (aof_builder().start(), tempfile::tempdir().unwrap());
    create_sale(&server);
    server.client().call(SERIAL).number();
    get_checkpoint(&server);
    server.shutdown();
    for prefix in ["dump.rdb", "appendonlydir"] {
        copy_files(server.dir(), backup.path(), prefix);
    }
    server.restart();
    grant_all(&server);
    server.client().call(SERIAL).number();
    let checkpoints = [(); 2].map(|()| get_checkpoint(&server));
    server.shutdown();
    server.wipe();
    copy_files(backup.path(), server.dir(), "");
    server.restart();
    (server, checkpoints)
}

#[test]
fn restored_cold_backup_is_in_doubt_until_resumed() {
    let (mut server, [first, second]) = restore_cold_backup();
    // New checkpoints must not hide the lost ones.
    (0..5).for_each(|_| drop(get_checkpoint(&server)));
    assert_eq!(present_checkpoint(&server, &first), "rolled_back");
    server.restart();
    assert_no_duplicate_grants(&server);
    server.client().call(SERIAL).assert_error("NOSEED", "a client has seen a later state");

    server.client().assert_ok("SERIALOCK.RESUME MARGIN 100");
    assert_eq!(present_checkpoint(&server, &second), "none");
    assert!(server.client().call(SERIAL).number() > 100);
}

#[test]
fn second_witness_does_not_undo_a_seed() {
    let (server, [first, second]) = restore_cold_backup();
    present_checkpoint(&server, &first);
    server.client().assert_ok("SERIAL.SEED plain 500");
    assert_eq!(present_checkpoint(&server, &second), "rolled_back");
    assert_eq!(server.client().call(SERIAL).number(), 501);
}

#[test]
fn lost_directory_is_in_doubt() {
    let mut server = default_config_builder().start();
    server.client().call(SERIAL).number();
    let checkpoint = get_checkpoint(&server);
    server.kill();
    server.wipe();
    server.restart();
    assert_eq!(present_checkpoint(&server, &checkpoint), "rolled_back");
    server.client().call(SERIAL).assert_error("NOSEED", "SERIALOCK.RESUME");
}

#[test]
fn checkpoint_extends_the_doubt_about_locks_to_the_longest_lost_ttl() {
    let mut server = default_config_builder().start();
    let older = get_checkpoint(&server);
    server.client().call("LOCK.ACQUIRE export 1h").number();
    let checkpoint = get_checkpoint(&server);
    server.kill();
    server.wipe();
    server.restart();
    let get_remaining_ms =
        |server: &Server| server.client().get_info_int("serialock_doubt_locks_ms");
    present_checkpoint(&server, &older);
    assert!((1..=60_000).contains(&get_remaining_ms(&server)));
    present_checkpoint(&server, &checkpoint);
    assert!(get_remaining_ms(&server) > 3_500_000);
    server.kill();
    server.restart();
    assert!(get_remaining_ms(&server) > 3_500_000);
    assert!(server.client().call("LOCK.ACQUIRE export 1h").is_nil());
}

#[test]
fn restart_crash_flush_and_moved_directory_cause_no_doubt() {
    let mut server = aof_builder().start();
    let mut checkpoints = Vec::new();
    for stop in [Server::kill, Server::shutdown, Server::kill] {
        server.client().assert_ok("FLUSHALL");
        checkpoints.push(get_checkpoint(&server));
        stop(&mut server);
        server.restart();
    }
    server.shutdown();
    let mut moved = aof_builder().clock(server.clock()).prepare();
    for prefix in ["dump.rdb", "appendonlydir"] {
        copy_files(server.dir(), moved.dir(), prefix);
    }
    moved.restart();
    for checkpoint in checkpoints {
        assert_eq!(present_checkpoint(&moved, &checkpoint), "none");
    }
    assert_no_doubt(&moved);
}

#[test]
fn malformed_checkpoint_is_an_error_and_changes_nothing() {
    let server = default_config_builder().start();
    let (mut client, other) = (server.client(), get_checkpoint(&Server::start()));
    for text in ["", "nil", &other[..other.len() - 1], &other.replace("1-0-", "1-1-")] {
        client.call_args(&["SERIALOCK.VERIFY", text]).assert_error("ERR", "checkpoint must be");
    }
    client.call(format!("SERIALOCK.VERIFY {other} {other}")).assert_error("ERR", "");
    client.multi([format!("SERIALOCK.VERIFY {other}")]).array()[0].assert_error("ERR", "MULTI");
    assert_eq!(client.get_info("serialock_ledger_status"), "unused");
    assert_no_doubt(&server);
}

#[test]
fn resume_accepts_a_checkpoint_from_a_clock_that_was_ahead() {
    let checkpoint = get_checkpoint(&Server::builder().clock_at("2027-06-01T00:00:00Z").start());
    let server = default_config_builder().start();
    assert_eq!(present_checkpoint(&server, &checkpoint), "rolled_back");
    server.client().assert_ok("SERIALOCK.RESUME");
    assert_eq!(present_checkpoint(&server, &checkpoint), "none");
    assert_eq!(present_checkpoint(&server, &get_checkpoint(&server)), "none");
}
