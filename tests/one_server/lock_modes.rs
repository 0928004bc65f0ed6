//! Shared locks, permits and locks on several keys, when their keys are lost.

use harness::{Client, Server, generate_token};

use crate::eviction::{builder_with_eviction, evict_keys};
use crate::{HOLDER, aof_builder, default_config_builder};

const OTHER: &str = "b2e67a90-13dd-4f52";

/// Acquires two shared holds, both of two permits, and a two-key lock.
fn acquire_every_mode(client: &mut Client, ttl: &str) {
    for token in [HOLDER, OTHER] {
        client.call(format!("LOCK.ACQUIRE read {ttl} TOKEN {token} SHARED")).number();
        client.call(format!("LOCK.ACQUIRE pool {ttl} TOKEN {token} PERMITS 2")).number();
    }
    client.call(format!("LOCK.ACQUIRE a {ttl} TOKEN {HOLDER} ALSO b")).number();
}

#[track_caller]
fn assert_denied_to_others(client: &mut Client) {
    for line in ["read 1s", "pool 1s PERMITS 2", "free 1s SHARED ALSO b", "a 1s"] {
        client.call(format!("LOCK.ACQUIRE {line}")).assert_nil();
    }
}

#[track_caller]
fn assert_holders_are_preserved(client: &mut Client) {
    assert_denied_to_others(client);
    client.assert_ok(format!("LOCK.EXTEND read {OTHER} 1h ALSO pool"));
    client.assert_ok(format!("LOCK.RELEASE read {HOLDER} ALSO pool ALSO a ALSO b"));
    client.call("LOCK.ACQUIRE read 1s").assert_nil();
    client.call("LOCK.ACQUIRE pool 1m PERMITS 2").number();
    client.call("LOCK.ACQUIRE pool 1m PERMITS 2").assert_nil();
    client.assert_ok(format!("LOCK.RELEASE read {OTHER}"));
    client.call("LOCK.ACQUIRE read 1s ALSO a ALSO b").number();
}

fn crash_and_reconnect(server: &mut Server) -> Client {
    server.restart_after_power_cut();
    server.client()
}

#[test]
fn short_shared_holds_lost_in_a_crash_block_until_they_expire() {
    let mut server = default_config_builder().start();
    server.client().assert_ok("SAVE");
    acquire_every_mode(&mut server.client(), "50s");
    let mut client = crash_and_reconnect(&mut server);
    assert_denied_to_others(&mut client);
    server.clock().step_ms(61_000);
    acquire_every_mode(&mut client, "50s");
}

#[test]
fn long_shared_holds_keep_their_holders_after_two_crashes() {
    let mut server = default_config_builder().start();
    acquire_every_mode(&mut server.client(), "1h");
    assert_denied_to_others(&mut crash_and_reconnect(&mut server));
    assert_holders_are_preserved(&mut crash_and_reconnect(&mut server));
}

#[test]
fn snapshot_with_earlier_holders_does_not_hide_later_holders() {
    for earlier in ["", "SHARED", "PERMITS 2", "PERMITS 3"] {
        let mut server = default_config_builder().start();
        let (mut client, token) = (server.client(), generate_token());
        let keys = "ALSO pool ALSO a ALSO b";
        client.call(format!("LOCK.ACQUIRE read 2m TOKEN {token} {earlier} {keys}")).number();
        client.assert_ok("SAVE");
        client.assert_ok(format!("LOCK.RELEASE read {token} {keys}"));
        acquire_every_mode(&mut client, "1h");
        let mut client = crash_and_reconnect(&mut server);
        assert_denied_to_others(&mut client);
        server.clock().step_ms(121_000);
        assert_holders_are_preserved(&mut client);
    }
}

#[test]
fn releasing_a_long_hold_does_not_hide_a_short_one_on_the_same_key() {
    for mode in ["", "SHARED"] {
        let mut server = default_config_builder().start();
        let mut client = server.client();
        for ttl in ["50s", "1h"] {
            client.call(format!("LOCK.ACQUIRE k {ttl} TOKEN {HOLDER} {mode}")).number();
            client.assert_ok(format!("LOCK.RELEASE k {HOLDER}"));
        }
        client.call(format!("LOCK.ACQUIRE k 50s TOKEN {HOLDER} {mode}")).number();
        client.send("SHUTDOWN NOSAVE");
        server.wait_for_exit();
        server.restart();
        server.client().call("LOCK.ACQUIRE k 1s").assert_nil();
    }
}

#[test]
fn crash_with_an_aof_causes_no_doubt() {
    let mut server = aof_builder().start();
    acquire_every_mode(&mut server.client(), "50s");
    server.restart();
    assert_holders_are_preserved(&mut server.client());
}

#[test]
fn released_or_deleted_shared_holds_are_not_restored() {
    let mut server = default_config_builder().start();
    let mut client = server.client();
    acquire_every_mode(&mut client, "1h");
    [HOLDER, OTHER].iter().for_each(|token| client.assert_ok(format!("LOCK.RELEASE read {token}")));
    client.call("DEL pool");
    client.call(format!("LOCK.ACQUIRE pool 1h TOKEN {} PERMITS 2", generate_token())).number();
    let mut client = crash_and_reconnect(&mut server);
    client.call("LOCK.ACQUIRE read 1h").number();
    client.call("LOCK.ACQUIRE pool 1h PERMITS 2").number();
    client.call("LOCK.ACQUIRE pool 1h PERMITS 2").assert_nil();
    client.call("DEL pool");
    client.call("LOCK.ACQUIRE pool 1h").number();
}

#[test]
fn evicted_shared_holds_keep_their_holders() {
    for ttl in ["1m", "1h"] {
        let server = builder_with_eviction("volatile-ttl").start();
        let mut client = server.client();
        acquire_every_mode(&mut client, ttl);
        evict_keys(&server, &mut client, "read pool a b");
        assert_holders_are_preserved(&mut client);
    }
}

#[test]
fn eviction_immediately_after_a_policy_change_causes_no_second_holder() {
    let server = default_config_builder().start();
    let mut client = server.client();
    acquire_every_mode(&mut client, "1h");
    let replies = client.pipeline([
        "CONFIG SET maxmemory-policy volatile-ttl maxmemory 1",
        "CONFIG SET maxmemory 1gb",
        "DBSIZE",
        "LOCK.ACQUIRE read 1s",
        "LOCK.ACQUIRE a 1s",
    ]);
    assert!(replies[2] == 0 && replies[3].is_nil() && replies[4].is_nil(), "{replies:?}");
}
