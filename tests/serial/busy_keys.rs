//! A change to a key is visible to the next call, however busy its counter is.

use harness::{Client, Server};

const NEXT: &str = "SERIAL.NEXT k 0 FORMAT {n}";

/// Makes three calls, and returns the last number.
fn warm_up_counter(client: &mut Client) -> i64 {
    client.pipeline([NEXT; 3])[2].number()
}

#[test]
fn next_call_detects_a_removed_key() {
    let server = Server::start();
    let mut client = server.client();
    for removal in [
        "DEL k",
        "UNLINK k",
        "PEXPIRE k 0",
        "RENAME k elsewhere",
        "MOVE k 1",
        "SWAPDB 0 2",
        "FLUSHDB ASYNC",
        "FLUSHALL",
    ] {
        let last = warm_up_counter(&mut client);
        let replies = client.multi([removal, NEXT, "EXISTS k"]);
        assert!(replies.array()[1].number() > last, "{removal}");
        assert_eq!(replies.array()[2], 1, "{removal}");
    }
}

#[test]
fn next_call_detects_a_key_of_another_type() {
    let server = Server::start();
    let mut client = server.client();
    for replacement in ["SET k x", "RENAME other k", "COPY other k REPLACE", "SUNIONSTORE k other"]
    {
        client.pipeline(["DEL k", "SADD other x"]);
        warm_up_counter(&mut client);
        assert!(client.pipeline([replacement, NEXT])[1].is_error("WRONGTYPE"), "{replacement}");
    }
}

#[test]
fn counter_that_has_moved_no_longer_serves_its_old_key() {
    for (move_command, db, key) in
        [("RENAME k new", 0, "new"), ("MOVE k 1", 1, "k"), ("SWAPDB 0 1", 1, "k")]
    {
        let server = Server::start();
        let (mut old, mut new) = (server.client(), server.client());
        warm_up_counter(&mut old);
        assert_eq!(old.call(move_command).code(), None);
        new.assert_ok(format!("SELECT {db}"));
        let next = format!("SERIAL.NEXT {key} 0 FORMAT {{n}}");
        let before = new.pipeline([&next; 3])[2].number();
        warm_up_counter(&mut old);
        assert_eq!(new.call(&next).number(), before + 1, "{move_command}");
    }
}

#[test]
fn every_call_counts_as_an_access_when_eviction_is_enabled() {
    let server = Server::start();
    let mut client = server.client();
    client.assert_ok("CONFIG SET maxmemory-policy allkeys-lfu lfu-log-factor 0 lfu-decay-time 0");
    warm_up_counter(&mut client);
    client.assert_ok("CONFIG SET maxmemory 1gb");
    let before = client.call("OBJECT FREQ k").int();
    (0..10).for_each(|_| _ = client.call(NEXT).number());
    assert!(client.call("OBJECT FREQ k").int() >= before + 10);
}

#[test]
fn counters_are_freed_in_the_background_while_others_are_busy() {
    let server = Server::start();
    let mut client = server.client();
    let next = |key| format!("SERIAL.NEXT k{key} 0 FORMAT {{n}}");
    let mut last = [0; 200];
    for _ in 0..5 {
        for call in 0..3 * last.len() {
            let key = call % last.len();
            let number = client.call(next(key)).number();
            assert!(number > std::mem::replace(&mut last[key], number));
        }
        client.assert_ok("FLUSHALL ASYNC");
    }
    assert_eq!(client.get_info_int("serialock_panics"), 0);
}
