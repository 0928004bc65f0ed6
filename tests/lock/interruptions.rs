//! Waiters whose connection, key or server changes while they wait.

use std::time::Duration;

use harness::{Pair, Reply, Server, Waiter, wait_until};

use crate::{A, B, C, acquire_lock, assert_granted, enqueue_waiter, release_lock};

/// Ends the first of two waits with `interrupt`, and asserts that the second is served next.
#[track_caller]
fn assert_leaves_the_queue(interrupt: impl FnOnce(&Server, &mut Waiter)) {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let [mut first, mut second] = [B, C].map(|token| enqueue_waiter(&server, token));
    interrupt(&server, &mut first);
    assert_eq!(client.call("LOCK.INFO k").field("waiters"), 1);
    release_lock(&mut client, A);
    assert_granted(&mut second, C);
    server.assert_no_waiters();
}

#[test]
fn client_unblock_ends_a_wait_as_a_timeout() {
    assert_leaves_the_queue(|server, waiter| {
        let unblock = format!("CLIENT UNBLOCK {}", waiter.id);
        assert_eq!(server.client().call(unblock), 1);
        waiter.read().assert_nil();
        assert_eq!(waiter.call("PING"), "PONG");
    });
}

#[test]
fn client_unblock_can_end_a_wait_with_an_error() {
    assert_leaves_the_queue(|server, waiter| {
        let unblock = format!("CLIENT UNBLOCK {} ERROR", waiter.id);
        assert_eq!(server.client().call(unblock), 1);
        waiter.read().assert_error("UNBLOCKED", "");
        assert_eq!(waiter.call("PING"), "PONG");
    });
}

fn client_kill_ends_a_wait() {
    assert_leaves_the_queue(|server, waiter| {
        let kill = format!("CLIENT KILL ID {}", waiter.id);
        assert_eq!(server.client().call(kill), 1);
        waiter.set_timeout(Duration::from_millis(50));
        assert!(waiter.try_read().is_err());
    });
}

fn dead_waiters_do_not_stall_the_queue() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let dead = [(); 5].map(|()| server.start_waiter("LOCK.ACQUIRE k 1h WAIT 1h"));
    let mut sixth = enqueue_waiter(&server, B);
    drop(dead);
    wait_until("five waiters have left", || client.call("LOCK.INFO k").field("waiters") == 1);
    release_lock(&mut client, A);
    assert_granted(&mut sixth, B);
    server.assert_no_waiters();
}

fn grant_to_a_waiter_killed_in_the_same_transaction_is_rolled_back() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let killed = server.start_waiter("LOCK.ACQUIRE k 1h WAIT 1h");
    let mut next = enqueue_waiter(&server, B);
    client.multi([format!("LOCK.RELEASE k {A}"), format!("CLIENT KILL ID {}", killed.id)]);
    assert_granted(&mut next, B);
    server.assert_no_waiters();
}

#[test]
fn waiter_unblocked_in_the_same_pipeline_holds_the_lock_only_if_its_reply_is_a_grant() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut waiter = server.start_waiter("LOCK.ACQUIRE k 1h WAIT 1h");
    client.pipeline([format!("LOCK.RELEASE k {A}"), format!("CLIENT UNBLOCK {}", waiter.id)]);
    let waiter_reply = waiter.read();
    let holder = if waiter_reply.code().is_some() { Reply::Nil } else { waiter_reply };
    wait_until("the key agrees with the reply", || client.call("GET k") == holder);
    server.assert_no_waiters();
}

fn no_handoff_during_a_write_pause() {
    for removal in ["PEXPIRE k 20", "DEL k"] {
        let Pair { primary, replica } = Pair::start();
        let mut client = acquire_lock(&primary);
        let mut waiter = enqueue_waiter(&primary, B);
        let before = client.get_info_int("serialock_lock_acquire");
        client.multi([removal, "CLIENT PAUSE 600000 WRITE"]);
        assert_eq!(waiter.read_within(Duration::from_millis(300)), None);
        assert_eq!(client.get_info_int("serialock_lock_acquire"), before);

        client.assert_ok("CLIENT UNPAUSE");
        client.assert_waiters_soon(0);
        assert_granted(&mut waiter, B);
        assert_eq!(replica.client().call("GET k"), B);
        primary.assert_no_waiters();
    }
}

fn expired_pause_resumes_the_queue() {
    let server = Server::start();
    for mode in ["WRITE", "ALL"] {
        let mut client = acquire_lock(&server);
        let mut waiter = enqueue_waiter(&server, B);
        client.multi(["PEXPIRE k 20", &format!("CLIENT PAUSE 200 {mode}")]);
        assert_granted(&mut waiter, B);
        release_lock(&mut waiter, B);
    }
}

fn waiters_time_out_and_disconnect_while_writes_are_paused() {
    let Pair { primary, replica: _replica } = Pair::start();
    let mut client = acquire_lock(&primary);
    let disconnected = enqueue_waiter(&primary, B);
    let mut brief = primary.start_waiter("LOCK.ACQUIRE k 1h WAIT 2s");
    client.assert_ok("CLIENT PAUSE 600000 WRITE");
    drop(disconnected);
    brief.read().assert_nil();
    primary.assert_no_waiters();
}

fn swapdb_grants_the_lock_that_it_swapped_out() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let mut waiter = enqueue_waiter(&server, B);
    client.assert_ok("SWAPDB 0 1");
    client.assert_waiters_soon(0);
    assert_granted(&mut waiter, B);
    client.assert_ok("SELECT 1");
    assert_eq!(client.call("GET k"), A);
    assert_eq!(client.call("LOCK.INFO k").field("waiters"), 0);
}

fn after_swapdb_a_waiter_waits_for_the_lock_swapped_in() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    client.assert_ok("DEBUG SET-ACTIVE-EXPIRE 0");
    let mut waiter = enqueue_waiter(&server, B);
    client.multi(["SELECT 1", "SET k other", "SWAPDB 0 1"]);
    waiter.assert_still_waiting();
    client.multi(["SET k brief PX 50", "SWAPDB 0 1"]);
    assert_granted(&mut waiter, B);
}

fn flushall_serves_the_head_of_every_queue() {
    let server = Server::start();
    let mut client = server.client();
    let mut queues = ["a", "b", "c"].map(|key| {
        let acquire = format!("LOCK.ACQUIRE {key} 1h WAIT 1h");
        client.call(&acquire).number();
        (key, server.start_waiter(&acquire), server.start_waiter(&acquire))
    });
    client.assert_ok("FLUSHALL");
    client.assert_waiters_soon(3);
    for (key, head, _) in &mut queues {
        let fence = head.read();
        let info = client.call(format!("LOCK.INFO {key}"));
        assert_eq!(info.field("token"), fence);
        assert_eq!(info.field("waiters"), 1);
    }
}

fn key_that_changes_type_fails_its_waiters() {
    let server = Server::start();
    let mut client = acquire_lock(&server);
    let waiters = [B, C].map(|token| enqueue_waiter(&server, token));
    client.multi(["RPUSH list item", "RENAME list k"]);
    for mut waiter in waiters {
        waiter.read().assert_error("WRONGTYPE", "");
    }
    assert_eq!(client.call("LLEN k"), 1);
    server.assert_no_waiters();
}

fn reload_is_not_a_release() {
    let server = Server::builder().config("appendonly yes").start();
    let mut client = acquire_lock(&server);
    let mut waiter = enqueue_waiter(&server, B);
    for reload in ["DEBUG RELOAD", "DEBUG LOADAOF"] {
        client.assert_ok(reload);
        waiter.assert_still_waiting();
        assert_eq!(client.call("GET k"), A);
    }
    release_lock(&mut client, A);
    assert_granted(&mut waiter, B);
}

fn demotion_fails_waiters() {
    let (server, successor) = (Server::start(), Server::start());
    let mut client = acquire_lock(&server);
    let mut waiters = [B, C].map(|token| enqueue_waiter(&server, token));
    client.assert_ok(format!("REPLICAOF 127.0.0.1 {}", successor.port()));
    waiters.iter_mut().for_each(Waiter::assert_failover_error);
    server.wait_for_sync(&successor);
    server.assert_no_waiters();
    assert_eq!(client.call("DBSIZE"), 0);
    client.call("LOCK.ACQUIRE k 1m WAIT 1h").assert_error("READONLY", "");
}

fn failover_keeps_the_holder_and_fails_waiters() {
    let Pair { primary, replica } = Pair::start();
    let mut client = acquire_lock(&primary);
    client.call("LOCK.ACQUIRE brief 1h").number();
    let mut waiters =
        [enqueue_waiter(&primary, B), primary.start_waiter("LOCK.ACQUIRE brief 1h WAIT 1h")];
    // The failover pauses writes until the replica acknowledges, and `brief` expires in the
    // meantime.
    replica.proxy.black_hole();
    client.pipeline(["PEXPIRE brief 100", "FAILOVER"]);
    assert_eq!(waiters[1].read_within(Duration::from_millis(300)), None);
    replica.proxy.restore();

    waiters.iter_mut().for_each(Waiter::assert_failover_error);
    primary.assert_no_waiters();
    let mut successor = replica.client();
    successor.wait_for_info("role", "master");
    assert_eq!(successor.call("GET k"), A);
    let mut waiter = enqueue_waiter(&replica, B);
    release_lock(&mut successor, A);
    assert_granted(&mut waiter, B);
}

fn shutdown_with_waiters_is_clean_and_grants_nothing() {
    let config = "appendonly yes\nshutdown-timeout 1";
    let Pair { mut primary, replica } = Pair::start_with(Server::builder().config(config));
    let mut client = acquire_lock(&primary);
    let mut waiter = enqueue_waiter(&primary, B);
    replica.proxy.black_hole();
    let mut unconfirmed = primary.start_waiter("LOCK.ACQUIRE other 1h");
    // The shutdown waits one second for the replica, and the lock expires in the meantime.
    primary.pause();
    client.send("PEXPIRE k 200");
    client.send("SHUTDOWN");
    primary.resume();
    primary.wait_for_exit();
    for caller in [&mut waiter, &mut unconfirmed] {
        let reply = caller.try_read().ok();
        assert!(reply.as_ref().is_none_or(|r| r.code().is_some()), "{reply:?}");
    }
    primary.restart();
    assert_eq!(primary.client().call("EXISTS k"), 0);
}

#[test]
fn waits_that_end_in_any_way_leak_no_memory() {
    let server = Server::start();
    let mut client = server.client();
    let mut memory_after = |rounds: std::ops::Range<u32>| {
        for round in rounds {
            let key = format!("{round:0>500}");
            let acquire = format!("LOCK.ACQUIRE {key} 1h WAIT 1h");
            client.call(&acquire).number();
            let [mut served, mut unblocked, disconnected] = ["a", "b", "c"]
                .map(|name| server.start_waiter(format!("{acquire} TOKEN {name}{key}")));
            drop(disconnected);
            client.call(format!("CLIENT UNBLOCK {}", unblocked.id));
            unblocked.read().assert_nil();
            client.call(format!("LOCK.ACQUIRE {key} 1h WAIT 1ms")).assert_nil();
            client.call(format!("DEL {key}"));
            served.read().number();
            client.wait_for_info("serialock_waiters", 0);
            client.assert_ok(format!("LOCK.RELEASE {key} a{key}"));
        }
        server.assert_no_waiters();
        client.wait_for_info("connected_clients", 1);
        client.assert_ok("SLOWLOG RESET");
        client.get_info_int("used_memory") - client.get_info_int("mem_clients_normal")
    };
    let before = memory_after(0..50);
    // Leaking one key name per round would be 250 kB.
    let growth = memory_after(50..550) - before;
    assert!(growth < 100_000, "{growth} bytes more");
}

harness::test_each_wait_mode!(
    client_kill_ends_a_wait,
    dead_waiters_do_not_stall_the_queue,
    grant_to_a_waiter_killed_in_the_same_transaction_is_rolled_back,
    no_handoff_during_a_write_pause,
    expired_pause_resumes_the_queue,
    waiters_time_out_and_disconnect_while_writes_are_paused,
    swapdb_grants_the_lock_that_it_swapped_out,
    after_swapdb_a_waiter_waits_for_the_lock_swapped_in,
    flushall_serves_the_head_of_every_queue,
    key_that_changes_type_fails_its_waiters,
    reload_is_not_a_release,
    demotion_fails_waiters,
    failover_keeps_the_holder_and_fails_waiters,
    shutdown_with_waiters_is_clean_and_grants_nothing,
);
