//! Ledger upload: a replica's records restore what the primary has lost.

use harness::{Pair, Server, wait_for_replicas, wait_until};

use crate::grants::assert_never_in_doubt;
use crate::{
    GrantChecker, LONG_GRACE, builder, format_replicaof, run_concurrently,
    start_primary_with_two_replicas, wait_for_heartbeats,
};

#[test]
fn primary_restarted_with_an_empty_directory_gets_its_replicas_ledger() {
    // On a loaded machine, the replica's first heartbeat can take longer than the default startup
    // wait.
    let Pair { mut primary, replica } =
        Pair::start_with(builder().config("serialock.roll-call 3000"));
    let mut grants = GrantChecker::start(&primary);
    // Enough keys for several upload pages.
    let format_seed = |key| format!("SERIAL.SEED {key:0>200} 500");
    primary.run_concurrent_clients(20, |index, client| {
        client.pipeline((0..30).map(|key| format_seed(30 * index + key)))
    });
    primary.wipe();
    primary.restart();
    grants.repeat_requests(&primary);
    grants.wait_for_serials(&primary);
    for key in [0, 599] {
        assert!(
            primary.client().call(format!("SERIAL.NEXT {key:0>200} 0 FORMAT {{n}}")).number() > 500
        );
    }
    wait_for_replicas(&primary, 1);
    drop(replica);
}

#[test]
fn first_grant_waits_for_the_startup_wait_but_a_script_does_not() {
    let server = builder().config("serialock.roll-call 60000").start();
    server.client().eval("LOCK.ACQUIRE scripted 5s").number();
    let mut waiter = server.start_waiter("LOCK.ACQUIRE k 5s");
    waiter.assert_still_waiting();
    server.client().assert_ok("SERIALOCK.RESUME");
    waiter.read().number();
}

#[test]
fn doubt_clears_when_every_possible_writer_has_uploaded_its_ledger() {
    let [mut primary, mut stale, mut other] =
        start_primary_with_two_replicas(&builder().config(LONG_GRACE).config("save 3600 1"));
    let mut grants = GrantChecker::start(&primary);
    stale.shutdown();
    grants.wait_for_all_grants(&primary);
    wait_for_heartbeats(&primary);
    primary.kill();
    other.client().assert_ok("REPLICAOF NO ONE");
    grants.wait_for_all_grants(&other);
    other.shutdown();

    stale.restart();
    stale.client().assert_ok("REPLICAOF NO ONE");
    grants.wait_for_doubt(&stale);
    let line = format_replicaof(&stale);
    let attach = |server: &mut Server| {
        server.reconfigure(|builder| builder.config(&line));
        server.restart();
        server.wait_for_sync(&stale);
    };
    attach(&mut primary);
    grants.wait_for_doubt(&stale);
    attach(&mut other);
    grants.wait_for_serials(&stale);
}

#[test]
fn restart_of_the_whole_replica_set_in_any_order_needs_no_operator() {
    let orders = [[0, 1, 2], [2, 1, 0], [1, 0, 2]];
    run_concurrently(orders.into_iter().zip([true, true, false]), |(order, is_clean)| {
        let mut servers =
            start_primary_with_two_replicas(&builder().config(LONG_GRACE).config("appendonly yes"));
        let mut grants = GrantChecker::start(&servers[0]);
        for index in order {
            servers[index].wait_for_aof_rewrite();
            if is_clean { servers[index].shutdown() } else { servers[index].kill() }
        }
        order.into_iter().for_each(|index| servers[index].restart());
        grants.wait_for_all_grants(&servers[0]);
        assert_never_in_doubt(&servers[0]);
    });
}

#[test]
fn replica_from_another_replica_set_uploads_nothing() {
    let mut own = builder().start();
    let Pair { primary: foreign, replica } = Pair::start_with(builder());
    own.client().assert_ok("SERIAL.SEED k 5");
    own.restart();
    foreign.client().assert_ok("SERIAL.SEED k 9000");
    replica.client().assert_ok(format_replicaof(&own));
    wait_for_replicas(&own, 1);
    wait_until("serials resume", || own.client().call("SERIAL.NEXT k 0 FORMAT {n}") == "6");
}
