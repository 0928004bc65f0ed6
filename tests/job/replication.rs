//! Ticks on replicas, and after restarts and slot migrations.

use std::time::Duration;

use harness::{Cluster, Pair, Server, assert_durable, assert_same_data, unix_ms};

use crate::{A, B, START};

fn start_frozen_pair() -> Pair {
    Pair::start_with(Server::builder().clock_at(START))
}

#[test]
fn claim_and_its_resends_wait_for_the_replica() {
    for options in ["EVERY 1h", "EVERY 1h LEASE 1m"] {
        let pair = start_frozen_pair();
        let tick = pair.call_and_assert_confirmation(format!("JOB.CLAIM j {A} {options}"));
        assert_eq!(tick.number(), unix_ms(START));
        let on_replica = pair.replica.client().call("JOB.INFO j");
        assert_eq!(on_replica.field("tick"), tick);
        assert_eq!(on_replica.field("attempt"), 1);
    }
}

#[test]
fn extension_waits_for_the_replica() {
    let pair = start_frozen_pair();
    let claim = format!("JOB.CLAIM j {A} EVERY 1h LEASE 1m");
    pair.primary.client().call(claim).number();
    let reply = pair.call_and_assert_confirmation(format!("JOB.EXTEND j {A} 1h"));
    assert_eq!(reply, "OK");
    let on_replica = pair.replica.client().call("JOB.INFO j");
    assert_eq!(on_replica.field("lease_until"), unix_ms(START) + 3_600_000);
}

#[test]
fn unconfirmed_tick_stays_with_its_token() {
    let pair = start_frozen_pair();
    let mut client = pair.primary.client();
    let claim = |token| format!("JOB.CLAIM j {token} EVERY 1h");
    pair.partition_replica();
    client.call(claim(A)).assert_error("NOREPLICAS", "");
    client.call(claim(B)).assert_nil();
    pair.restore_replica_link();
    assert_eq!(client.call(claim(A)).number(), unix_ms(START));
}

#[test]
fn outcomes_transactions_and_scripts_do_not_wait() {
    let pair = start_frozen_pair();
    let mut client = pair.primary.client();
    pair.partition_replica();
    client.eval(format!("JOB.CLAIM a {A} EVERY 1h")).number();
    client.multi([format!("JOB.CLAIM b {A} EVERY 1h")]).array()[0].number();
    client.assert_ok(format!("JOB.DONE a {A}"));
    client.assert_ok(format!("JOB.FAIL b {A}"));
    pair.restore_replica_link();
    assert_same_data(&pair.primary, &pair.replica);
}

#[test]
fn claim_superseded_while_its_reply_is_pending_gets_nil() {
    let Pair { primary, replica } = start_frozen_pair();
    let claim = |token| format!("JOB.CLAIM j {token} EVERY 1h LEASE 10s ATTEMPTS 2");
    replica.proxy.black_hole();
    let mut first = primary.start_waiter(claim(A));
    primary.clock().advance(Duration::from_secs(11));
    let mut second = primary.start_waiter(claim(B));
    replica.proxy.restore();
    first.read().assert_nil();
    assert_eq!(second.read().number(), unix_ms(START));
}

#[test]
fn promoted_replica_does_not_grant_the_tick_again() {
    let Pair { mut primary, replica } = start_frozen_pair();
    let claim = |token| format!("JOB.CLAIM j {token} EVERY 1h");
    let tick = primary.client().call(claim(A));
    primary.kill();
    replica.promote();
    let mut client = replica.client();
    client.call(claim(B)).assert_nil();
    assert_eq!(client.call(claim(A)).number(), tick.number());
}

#[test]
fn tick_moves_with_its_slot() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let claim = |token| format!("JOB.CLAIM j {token} EVERY 3650d");
    let mut client = cluster.client();
    let tick = client.call(claim(A)).number();
    let slot = cluster.get_slot("j");
    cluster.migrate(slot, 1 - cluster.get_slot_owner(slot));
    client.call(claim(B)).assert_nil();
    assert_eq!(client.call(claim(A)).number(), tick);
}

#[test]
fn next_tick_that_a_renamed_job_gets_from_the_ledger_reaches_the_replica() {
    let Pair { primary, replica } = &start_frozen_pair();
    let mut client = primary.client();
    client.call(format!("JOB.CLAIM job {A} EVERY 1d")).number();
    // A reloaded value has no next tick, and the ledger has none for the new key.
    client.pipeline(["DEBUG RELOAD", "RENAME job renamed"]);
    for key in ["job", "renamed"] {
        client.call(format!("JOB.CLAIM {key} {A} MANUAL LEASE 1m")).number();
    }
    client.assert_ok("RENAME renamed job");
    client.call(format!("JOB.DONE job {B}")).assert_nil();
    assert_same_data(primary, replica);
}

#[test]
fn every_state_reaches_the_replica_the_aof_and_the_rdb() {
    let states = ["claimed", "running", "lapsed", "done", "failed"];
    let write = |server: &Server| {
        let mut client = server.client();
        client.call(format!("JOB.CLAIM claimed {A} EVERY 1d")).number();
        for key in &states[1..] {
            client.call(format!("JOB.CLAIM {key} {A} CRON @daily LEASE 1m")).number();
        }
        client.assert_ok(format!("JOB.EXTEND running {A} 1d"));
        client.assert_ok(format!("JOB.DONE done {A}"));
        client.assert_ok(format!("JOB.FAIL failed {A}"));
    };
    assert_durable(START, write, |server| {
        let mut client = server.client();
        for state in states {
            let info = client.call(format!("JOB.INFO {state}"));
            assert_eq!(info.field("state"), state);
            assert_eq!(info.field("claimed_at"), unix_ms(START));
            client.call(format!("JOB.CLAIM {state} {B} EVERY 1d")).assert_nil();
        }
    });
}
