//! `SERIAL.FORGET`: the only way to reset a counter, applied once for each call.

use std::fs;
use std::path::PathBuf;

use harness::{Pair, Server};

use crate::{NEXT, aof_builder, assert_above, builder};

fn assert_counts_to(server: &Server, last: i64) {
    let mut client = server.client();
    for number in 1..=last {
        assert_eq!(client.call(NEXT).number(), number);
    }
}

#[test]
fn forgotten_key_is_deleted_and_restarts_from_one() {
    let server = builder().start();
    let mut client = server.client();
    for deleted_first in [false, true, false] {
        assert_counts_to(&server, 50);
        if deleted_first {
            client.call("DEL k");
        }
        client.assert_ok("SERIAL.FORGET k");
        assert_eq!(client.call("EXISTS k"), 0);
        client.call(format!("{NEXT} SEEDED")).assert_error("NOSEED", "");
    }
}

#[test]
fn forget_survives_a_crash_and_an_older_snapshot() {
    let mut server = builder().start();
    assert_counts_to(&server, 50);
    server.client().assert_ok("SAVE");
    server.client().assert_ok("SERIAL.FORGET k");
    // Another key's first number waits for a commit, which includes the earlier forget.
    server.client().call("SERIAL.NEXT other 7").text();
    server.restart();
    assert_counts_to(&server, 5);
    server.restart();
    assert_above(server.client().call(NEXT), 5);
}

pub fn find_incremental_aof(server: &Server) -> PathBuf {
    let files = fs::read_dir(server.dir().join("appendonlydir")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    paths.filter(|path| path.to_string_lossy().ends_with(".incr.aof")).max().unwrap()
}

#[test]
fn replayed_forget_erases_nothing_newer() {
    let mut server = aof_builder().start();
    assert_counts_to(&server, 50);
    server.client().assert_ok("SERIAL.FORGET k");
    let up_to_the_forget = fs::read(find_incremental_aof(&server)).unwrap();
    assert!(String::from_utf8_lossy(&up_to_the_forget).to_lowercase().contains("forget"));
    assert_counts_to(&server, 5);
    server.kill();
    fs::write(find_incremental_aof(&server), up_to_the_forget).unwrap();
    server.restart();
    assert_above(server.client().call(NEXT), 5);
}

#[test]
fn copy_of_an_older_generation_does_not_undo_the_new_one() {
    let server = builder().start();
    let mut client = server.client();
    assert_counts_to(&server, 1);
    assert_eq!(client.call("COPY k old"), 1);
    client.assert_ok("SERIAL.FORGET k");
    assert_counts_to(&server, 100);
    client.assert_ok("RENAME old k");
    assert_above(client.call(NEXT), 100);
}

#[test]
fn another_keys_forget_does_not_restart_the_key_that_it_replaces() {
    let server = builder().start();
    let mut client = server.client();
    assert_counts_to(&server, 1);
    client.call("SERIAL.NEXT b 0 FORMAT {n} COUNT 5000").array();
    client.assert_ok("SERIAL.FORGET k");
    assert_counts_to(&server, 1);
    client.assert_ok("RENAME k b");
    assert_above(client.call("SERIAL.NEXT b 0 FORMAT {n}"), 5000);
}

#[test]
fn forget_is_replicated() {
    let Pair { primary, replica } = Pair::start_with(builder());
    primary.client().assert_ok("SERIAL.SEED k 1000000");
    primary.client().assert_ok("SERIAL.FORGET k");
    assert_counts_to(&primary, 5);
    replica.promote();
    let number = replica.client().call(NEXT).number();
    assert!((6..1_000_000).contains(&number), "{number}");
}

#[test]
fn key_renamed_onto_a_forgotten_name_keeps_its_ceiling_over_a_restart() {
    let mut server = builder().config("save 3600 1").start();
    let mut client = server.client();
    client.call(NEXT);
    client.assert_ok("SERIAL.FORGET k");
    client.call("SERIAL.NEXT other 0 FORMAT {n} COUNT 50");
    client.assert_ok("RENAME other k");
    server.shutdown();
    server.restart();
    assert_above(server.client().call(NEXT), 50);
}
