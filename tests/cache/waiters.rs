//! `WAIT`: readers that wait for the value or the lease.

use std::time::{Duration, Instant};

use harness::{Client, Cluster, Pair, Server, Waiter, assert_same_data};

use crate::{A, B, C, acquire_lease, format_waiting_get, load_entry};

/// Makes [`A`] the loader of `k`, with [`B`] and [`C`] waiting.
#[track_caller]
fn start_two_waiters(server: &Server) -> (Client, [Waiter; 2]) {
    let mut loader = server.client();
    acquire_lease(&mut loader, A);
    (loader, [B, C].map(|token| server.start_waiter(format_waiting_get(token))))
}

fn waiters_get_the_value_as_it_is_filled() {
    let server = Server::start();
    for (argument, value) in [("page", "page"), ("''", "")] {
        let (mut loader, waiters) = start_two_waiters(&server);
        loader.assert_ok(format!("CACHE.FILL k {A} 1h {argument}"));
        loader.assert_waiters_soon(0);
        for mut waiter in waiters {
            assert_eq!(waiter.read(), value);
        }
        loader.call("DEL k");
    }
    server.assert_no_waiters();
}

fn fill_from_a_script_wakes_the_waiters() {
    let server = Server::start();
    let (mut loader, waiters) = start_two_waiters(&server);
    assert_eq!(loader.eval(format!("CACHE.FILL k {A} 1h page")), "OK");
    for mut waiter in waiters {
        assert_eq!(waiter.read(), "page");
    }
}

fn rejected_fill_wakes_the_waiters_at_once() {
    let server = Server::start();
    let (mut loader, [mut first, _second]) = start_two_waiters(&server);
    let fill = format!("CACHE.FILL k {A} 1h page");
    let replies = loader.pipeline(["DEL k", &fill, "INFO serialock"]);
    assert!(replies[1].is_nil() && replies[2].text().contains("serialock_waiters:1"));
    first.read().assert_nil();
}

fn when_the_lease_ends_in_any_way_the_first_waiter_loads() {
    let server = Server::start();
    for ending in [&format!("CACHE.ABORT k {A}"), "DEL k", "UNLINK k", "FLUSHALL", "SWAPDB 0 1"] {
        let (mut loader, [mut first, mut second]) = start_two_waiters(&server);
        assert_eq!(loader.call(ending).code(), None);
        if ["DEL k", "UNLINK k"].contains(&ending) {
            loader.assert_waiters_after_key_poll(1);
        } else {
            loader.assert_waiters_soon(1);
        }
        first.read().assert_nil();
        second.assert_still_waiting();
        first.assert_ok(format!("CACHE.FILL k {B} 1h page"));
        assert_eq!(second.read(), "page");
        loader.assert_ok("FLUSHALL");
    }
    server.assert_no_waiters();
}

fn expired_lease_passes_to_a_waiter_with_no_other_traffic() {
    let server = Server::start();
    let mut client = server.client();
    client.assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    let started = Instant::now();
    client.call(format!("CACHE.GET k {A} LEASE 200ms")).assert_nil();
    client.call(format_waiting_get(B)).assert_nil();
    assert!(started.elapsed() >= Duration::from_millis(199));
    client.assert_ok(format!("CACHE.FILL k {B} 1h page"));
}

#[test]
fn wait_timeout_is_pending_never_nil() {
    let server = Server::start();
    let mut client = server.client();
    acquire_lease(&mut client, A);
    let started = Instant::now();
    client.call(format!("CACHE.GET k {B} WAIT 100ms")).assert_error("PENDING", "");
    assert!(started.elapsed() >= Duration::from_millis(99));

    let mut waiter = server.start_waiter(format_waiting_get(B));
    assert_eq!(client.call(format!("CLIENT UNBLOCK {}", waiter.id)), 1);
    waiter.read().assert_error("PENDING", "");
    server.assert_no_waiters();
}

#[test]
fn wait_zero_transactions_and_scripts_make_one_attempt() {
    let server = Server::start();
    let mut client = server.client();
    acquire_lease(&mut client, A);
    client.call(format!("CACHE.GET k {B} WAIT 0s")).assert_error("PENDING", "");
    client.eval(format_waiting_get(B)).assert_error("PENDING", "");
    client.multi([format_waiting_get(B)]).array()[0].assert_error("PENDING", "");
}

fn disconnected_waiter_is_not_made_the_loader() {
    let server = Server::start();
    let (mut loader, [disconnected, mut next]) = start_two_waiters(&server);
    drop(disconnected);
    loader.wait_for_info("serialock_waiters", 1);
    loader.assert_ok(format!("CACHE.ABORT k {A}"));
    next.read().assert_nil();
    next.assert_ok(format!("CACHE.FILL k {C} 1h page"));
    server.assert_no_waiters();
}

fn lease_of_a_waiter_killed_in_the_same_transaction_passes_to_the_next() {
    let server = Server::start();
    let (mut loader, [killed, mut next]) = start_two_waiters(&server);
    loader.multi([format!("CACHE.ABORT k {A}"), format!("CLIENT KILL ID {}", killed.id)]);
    next.read().assert_nil();
    next.assert_ok(format!("CACHE.FILL k {C} 1h page"));
}

fn waiting_resend_of_the_new_loader_also_gets_the_lease() {
    let server = Server::start();
    let (mut loader, [mut first_attempt, mut other]) = start_two_waiters(&server);
    let mut resend = server.start_waiter(format_waiting_get(B));
    loader.assert_ok(format!("CACHE.ABORT k {A}"));
    first_attempt.read().assert_nil();
    resend.read().assert_nil();
    other.assert_still_waiting();
}

fn waiter_killed_as_the_value_arrives_does_not_block_the_rest() {
    let server = Server::start();
    let (mut loader, [killed, mut next]) = start_two_waiters(&server);
    loader.multi([format!("CACHE.FILL k {A} 1h page"), format!("CLIENT KILL ID {}", killed.id)]);
    assert_eq!(next.read(), "page");
    server.assert_no_waiters();
}

fn waiters_get_a_value_swapped_in_by_swapdb() {
    let server = Server::start();
    let (mut client, waiters) = start_two_waiters(&server);
    client.assert_ok("SELECT 1");
    load_entry(&mut client, "k", "1h warmed");
    client.assert_ok("SWAPDB 0 1");
    for mut waiter in waiters {
        assert_eq!(waiter.read(), "warmed");
    }
}

fn plain_set_over_the_lease_fails_the_waiters() {
    let server = Server::start();
    let (mut client, waiters) = start_two_waiters(&server);
    client.assert_ok("SET k plain");
    for mut waiter in waiters {
        waiter.read().assert_error("WRONGTYPE", "");
    }
}

fn no_lease_is_given_while_writes_are_paused() {
    let Pair { primary, replica } = Pair::start();
    let (mut client, [mut first, _second]) = start_two_waiters(&primary);
    client.multi(["DEL k", "CLIENT PAUSE 600000 WRITE"]);
    assert_eq!(first.read_within(Duration::from_millis(300)), None);
    client.assert_ok("CLIENT UNPAUSE");
    first.read().assert_nil();
    assert_same_data(&primary, &replica);
}

fn failover_keeps_the_loader_and_fails_waiters() {
    let Pair { primary, replica } = Pair::start();
    let (mut client, mut waiters) = start_two_waiters(&primary);
    client.assert_ok("FAILOVER");
    waiters.iter_mut().for_each(Waiter::assert_failover_error);
    primary.assert_no_waiters();
    let mut successor = replica.client();
    successor.wait_for_info("role", "master");
    successor.assert_ok(format!("CACHE.FILL k {A} 1h page"));
}

fn shutdown_with_waiters_is_clean_and_grants_no_lease() {
    let mut server = Server::start();
    let (_loader, waiters) = start_two_waiters(&server);
    server.shutdown();
    for mut waiter in waiters {
        let reply = waiter.try_read().ok();
        assert!(reply.as_ref().is_none_or(|r| r.code().is_some()), "{reply:?}");
    }
}

fn migrated_lease_keeps_its_loader_and_its_waiters_are_redirected() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let slot = cluster.get_slot("k");
    let from = cluster.get_slot_owner(slot);
    let (mut client, waiters) = start_two_waiters(&cluster.nodes[from]);
    cluster.migrate(slot, 1 - from);
    for mut waiter in waiters {
        let reply = waiter.read();
        assert!(matches!(reply.code(), Some("MOVED" | "ASK")), "{reply:?}");
    }
    assert_eq!(client.call("DBSIZE"), 0);
    cluster.nodes[from].assert_no_waiters();
    cluster.nodes[1 - from].client().assert_ok(format!("CACHE.FILL k {A} 1h page"));
}

harness::test_each_wait_mode!(
    waiters_get_the_value_as_it_is_filled,
    fill_from_a_script_wakes_the_waiters,
    rejected_fill_wakes_the_waiters_at_once,
    when_the_lease_ends_in_any_way_the_first_waiter_loads,
    expired_lease_passes_to_a_waiter_with_no_other_traffic,
    disconnected_waiter_is_not_made_the_loader,
    lease_of_a_waiter_killed_in_the_same_transaction_passes_to_the_next,
    waiting_resend_of_the_new_loader_also_gets_the_lease,
    waiter_killed_as_the_value_arrives_does_not_block_the_rest,
    waiters_get_a_value_swapped_in_by_swapdb,
    plain_set_over_the_lease_fails_the_waiters,
    no_lease_is_given_while_writes_are_paused,
    failover_keeps_the_loader_and_fails_waiters,
    shutdown_with_waiters_is_clean_and_grants_no_lease,
    migrated_lease_keeps_its_loader_and_its_waiters_are_redirected,
);
