//! The transfer of a slot's ledger records under faults of the cluster bus and of its nodes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use harness::{Builder, Client, Cluster, FaultProxy, Server, wait_until};

use crate::grants::{NEXT, assert_never_in_doubt};
use crate::slots::{find_key_on_node, plan_migration};
use crate::{GrantChecker, builder, wait_for_diagnostic};

const AWAITING_RECORDS: &str = "serialock_slots_awaiting_records";

/// Makes the other nodes reach the bus of `node` through a proxy. A node sends the module's messages
/// only on the links that it opens, so those to `node` all pass it.
fn start_bus_proxy(cluster: &Cluster, node: usize) -> FaultProxy {
    let proxy = FaultProxy::start(cluster.nodes[node].port() + 10_000);
    let line = format!("cluster-announce-bus-port {}", proxy.port());
    cluster.nodes[node].client().assert_ok(format!("CONFIG SET {line}"));
    for other in &cluster.nodes {
        wait_until("the node uses the proxy", || {
            other.client().call("CLUSTER NODES").text().contains(&format!("@{}", proxy.port()))
        });
    }
    proxy
}

/// Gives `slot` to `node` without moving any key, and needs no bus.
fn assign_slot(cluster: &Cluster, slot: u16, nodes: [usize; 2]) {
    let line = format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(nodes[1]));
    cluster.begin_migration(slot, nodes[1]);
    nodes.iter().rev().for_each(|node| cluster.nodes[*node].client().assert_ok(&line));
}

fn format_next(index: usize) -> String {
    format!("SERIAL.NEXT {{a}}serial{index} 7 FORMAT {{n}}")
}

fn wait_for_number(client: &mut Client, line: &str) -> i64 {
    let reply = harness::wait_for_value("the call is served", || {
        Some(client.call(line)).filter(|reply| !reply.is_error("TRYAGAIN"))
    });
    reply.number()
}

#[test]
fn transfer_resumes_after_its_link_closes() {
    const KEY_COUNT: usize = 50_000;
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    // Concurrent clients share commits.
    crate::run_concurrently(0..100, |first| {
        let lines = Vec::from_iter((first..KEY_COUNT).step_by(100).map(format_next));
        for reply in cluster.nodes[old].client().pipeline_in_chunks(&lines) {
            assert_eq!(reply.number(), 1);
        }
    });
    cluster.nodes[old].client().assert_ok("FLUSHALL");
    let proxy = start_bus_proxy(&cluster, new);
    let forwarded_bytes = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&forwarded_bytes);
    proxy.set_mutator(move |bytes| _ = counter.fetch_add(bytes.len(), Relaxed));
    proxy.throttle(500_000);
    assign_slot(&cluster, slot, [old, new]);

    let mut client = cluster.nodes[new].client();
    wait_until("a part has arrived", || client.get_info_int("serialock_ledger_keys") > 0);
    let bytes_before = forwarded_bytes.load(Relaxed);
    wait_until("a page is in transit", || forwarded_bytes.load(Relaxed) > bytes_before + 50_000);
    proxy.close();
    thread::sleep(Duration::from_millis(300));
    assert!(client.get_info_int("serialock_ledger_keys") < KEY_COUNT as i64);
    assert_eq!(client.get_info_int(AWAITING_RECORDS), 1);
    proxy.throttle(u32::MAX);
    proxy.restore();

    client.wait_for_info(AWAITING_RECORDS, 0);
    cluster.nodes[old].kill();
    assert_eq!(client.get_info_int("serialock_ledger_keys"), KEY_COUNT as i64);
    for index in (0..KEY_COUNT).step_by(500) {
        assert!(wait_for_number(&mut client, &format_next(index)) > 1, "key {index}");
    }
    assert_never_in_doubt(&cluster.nodes[new]);
}

/// Acquires `{a}long` on `node`, which then loses the key. Returns the fence.
fn lose_long_lock(cluster: &mut Cluster, node: usize) -> String {
    let fence = cluster.nodes[node].client().call("LOCK.ACQUIRE {a}long 1h").text();
    cluster.nodes[node].restart_after_power_cut();
    cluster.wait_until_stable();
    // Ends the doubt about short locks, which would refuse every lock.
    cluster.nodes[node].client().assert_ok("SERIALOCK.RESUME");
    fence
}

#[test]
fn long_lock_has_no_second_holder_when_requests_or_pages_are_lost() {
    crate::run_concurrently([false, true], |loses_pages| {
        let mut cluster = Cluster::start(builder(), 3, 0);
        let (slot, old, new) = plan_migration(&cluster);
        let fence = lose_long_lock(&mut cluster, old);
        let proxy = start_bus_proxy(&cluster, if loses_pages { new } else { old });
        proxy.close();
        assign_slot(&cluster, slot, [old, new]);

        let mut client = cluster.nodes[new].client();
        client.send("LOCK.ACQUIRE {a}long 1h");
        assert_eq!(client.read_within(Duration::from_millis(1400)), None);
        proxy.restore();
        let mut reply = client.read();
        // Only an overloaded machine takes long enough for it.
        while reply.is_error("TRYAGAIN") {
            reply = client.call("LOCK.ACQUIRE {a}long 1h");
        }
        reply.assert_nil();

        // The slot's transfer has the lock's record again, and so may the one after a restart.
        client.assert_ok(format!("LOCK.RELEASE {{a}}long {fence}"));
        client.wait_for_info(AWAITING_RECORDS, 0);
        client.call("LOCK.ACQUIRE {a}long 1s").number();
    });
}

#[test]
fn silent_source_stops_only_its_slot_even_after_a_restart_or_a_failover() {
    crate::run_concurrently([false, true], |fails_over| {
        let mut cluster = Cluster::start(builder(), 3, usize::from(fails_over));
        let (slot, old, mut new) = plan_migration(&cluster);
        let other_key = find_key_on_node(&cluster, new);
        let mut grants = GrantChecker::default();
        grants.wait_for_serials(&cluster.nodes[old]);
        cluster.nodes[old].client().assert_ok("FLUSHALL");
        let proxy = start_bus_proxy(&cluster, old);
        proxy.close();
        assign_slot(&cluster, slot, [old, new]);
        wait_for_diagnostic(&cluster.nodes[new], cluster.id(old));
        // Its reply shows that all earlier writes are committed and replicated.
        let next_other = format!("SERIAL.NEXT {other_key} 7 FORMAT {{n}}");
        wait_for_number(&mut cluster.nodes[new].client(), &next_other);

        if fails_over {
            new = cluster.get_replicas(new)[0];
            let mut client = cluster.nodes[new].client();
            let address = format!(":{}", client.get_info("master_port"));
            wait_until("the replica knows the slot's owner", || {
                client.call("EXISTS {a}serial").error().ends_with(&address)
            });
            cluster.fail_over(new, "");
        } else {
            cluster.nodes[new].restart();
        }
        let mut client = cluster.nodes[new].client();
        wait_until("the cluster is up", || {
            !client.call("EXISTS {a}serial").is_error("CLUSTERDOWN")
        });
        client.call(NEXT).assert_error("TRYAGAIN", "earlier owner");
        wait_for_number(&mut client, &next_other);

        proxy.restore();
        client.wait_for_info(AWAITING_RECORDS, 0);
        grants.wait_for_serials(&cluster.nodes[new]);
        assert_never_in_doubt(&cluster.nodes[new]);
    });
}

#[test]
fn replica_of_a_dead_source_sends_its_records_after_its_promotion() {
    let mut cluster = Cluster::start(builder(), 3, 1);
    let (slot, old, new) = plan_migration(&cluster);
    let successor = cluster.get_replicas(old)[0];
    let mut grants = GrantChecker::default();
    grants.wait_for_serials(&cluster.nodes[old]);
    cluster.nodes[old].client().assert_ok("FLUSHALL");
    let proxy = start_bus_proxy(&cluster, old);
    proxy.close();
    assign_slot(&cluster, slot, [old, new]);
    cluster.nodes[old].kill();
    let (mut client, address) =
        (cluster.nodes[successor].client(), format!(":{}", cluster.nodes[new].port()));
    wait_until("the replica knows the slot's owner", || {
        client.call("EXISTS {a}serial").error().ends_with(&address)
    });
    cluster.fail_over(successor, "FORCE");

    cluster.nodes[new].client().wait_for_info(AWAITING_RECORDS, 0);
    grants.wait_for_serials(&cluster.nodes[new]);
    assert_never_in_doubt(&cluster.nodes[new]);
}

#[test]
fn resume_stops_waiting_for_a_dead_source() {
    let mut cluster = Cluster::start(builder().config("cluster-require-full-coverage no"), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let mut grants = GrantChecker::default();
    grants.wait_for_serials(&cluster.nodes[old]);
    cluster.nodes[old].client().assert_ok("FLUSHALL");
    let proxy = start_bus_proxy(&cluster, old);
    proxy.close();
    assign_slot(&cluster, slot, [old, new]);
    cluster.nodes[old].kill();

    let mut client = cluster.nodes[new].client();
    client.call(NEXT).assert_error("TRYAGAIN", "SERIALOCK.DOCTOR");
    wait_for_diagnostic(&cluster.nodes[new], "1 of the slots answer TRYAGAIN");
    client.assert_ok("SERIALOCK.RESUME MARGIN 1000");
    assert!(grants.request_serial(&mut client).number() > 1000);
}

#[test]
fn dead_shard_that_never_owned_the_slot_stops_nothing() {
    let mut cluster = Cluster::start(builder().config("cluster-require-full-coverage no"), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let dead = 3 - old - new;
    let mut grants = GrantChecker::default();
    grants.wait_for_serials(&cluster.nodes[old]);
    cluster.nodes[old].client().assert_ok("FLUSHALL");
    cluster.begin_migration(slot, new);
    cluster.nodes[dead].kill();
    for node in [new, old] {
        cluster.nodes[node]
            .client()
            .assert_ok(format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(new)));
    }
    grants.request_serials(&cluster.nodes[new]).number();

    cluster.nodes[new].restart();
    grants.wait_for_serials(&cluster.nodes[new]);
    cluster.nodes[new].client().assert_ok(format!("CLUSTER FORGET {}", cluster.id(dead)));
    grants.wait_for_serials(&cluster.nodes[new]);
    assert_never_in_doubt(&cluster.nodes[new]);
}

/// Moves all slots of `old` to `new` in one step, with `CLUSTER MIGRATION` where the server has it.
fn move_all_slots(cluster: &Cluster, [old, new]: [usize; 2]) {
    let table = cluster.nodes[old].client().call("CLUSTER NODES").text();
    let own = table.lines().find(|line| line.contains("myself")).unwrap().rsplit(' ').next();
    let range = own.unwrap().replace('-', " ");
    let mut client = cluster.nodes[new].client();
    let reply = client.call(format!("CLUSTER MIGRATION IMPORT {range}"));
    if reply.code().is_some() {
        reply.assert_error("ERR", "subcommand");
        // The transaction keeps gossip from assigning the slots again in between.
        client.multi([
            format!("CLUSTER DELSLOTSRANGE {range}"),
            format!("CLUSTER ADDSLOTSRANGE {range}"),
            "CLUSTER BUMPEPOCH".into(),
        ]);
    }
    let mut client = cluster.nodes[old].client();
    wait_until("the slots have left", || client.call("EXISTS {a}serial").is_error("MOVED"));
}

/// What `redis-cli --cluster del-node` does.
fn remove_node(cluster: &Cluster, removed: usize) {
    for node in (0..cluster.nodes.len()).filter(|node| *node != removed) {
        cluster.nodes[node].client().assert_ok(format!("CLUSTER FORGET {}", cluster.id(removed)));
    }
    cluster.nodes[removed].client().assert_ok("CLUSTER RESET SOFT");
}

/// Returns a cluster in which only the ledger of the slot's owner knows its serial and its tick.
fn start_with_deleted_keys(builder: Builder) -> (Cluster, GrantChecker) {
    let cluster = Cluster::start(builder, 3, 0);
    let (_, old, _) = plan_migration(&cluster);
    let mut grants = GrantChecker::default();
    grants.wait_for_serials(&cluster.nodes[old]);
    cluster.nodes[old]
        .client()
        .call(format!("JOB.CLAIM {{a}}job {} EVERY 1d EARLY 0s", harness::generate_token()))
        .number();
    assert_eq!(cluster.nodes[old].client().call("DEL {a}serial {a}job"), 2);
    (cluster, grants)
}

fn assert_tick_is_refused(server: &Server) {
    let claim = format!("JOB.CLAIM {{a}}job {} EVERY 1d EARLY 0s", harness::generate_token());
    let reply = server.client().call(claim);
    assert!(reply.is_nil() || reply.is_error("UNSURE"), "{reply:?}");
}

#[test]
fn slots_of_a_node_that_is_removed_at_once_have_their_records_or_are_in_doubt() {
    crate::run_concurrently(["yes", "no"], |becomes_replica| {
        let (cluster, mut grants) = start_with_deleted_keys(builder());
        let (_, old, new) = plan_migration(&cluster);
        let line = format!("CONFIG SET cluster-allow-replica-migration {becomes_replica}");
        cluster.nodes[old].client().assert_ok(line);
        move_all_slots(&cluster, [old, new]);
        remove_node(&cluster, old);

        let mut client = cluster.nodes[new].client();
        wait_until("the call is served", || {
            !client.call("SERIAL.NEXT {a}probe 4").is_error("TRYAGAIN")
        });
        grants.repeat_requests(&cluster.nodes[new]);
        assert_tick_is_refused(&cluster.nodes[new]);
    });
}

#[test]
fn removal_of_a_source_that_sent_nothing_puts_only_its_slots_in_doubt() {
    let (cluster, mut grants) = start_with_deleted_keys(builder());
    let (_, old, new) = plan_migration(&cluster);
    let other_key = find_key_on_node(&cluster, new);
    let proxy = start_bus_proxy(&cluster, new);
    proxy.close();
    move_all_slots(&cluster, [old, new]);
    remove_node(&cluster, old);

    let mut client = cluster.nodes[new].client();
    client.wait_for_info("serialock_doubt", "lost_source");
    grants.wait_for_doubt(&cluster.nodes[new]);
    assert_tick_is_refused(&cluster.nodes[new]);
    wait_for_diagnostic(&cluster.nodes[new], "of the slots are in doubt");
    client.call(format!("SERIAL.NEXT {other_key} 4")).text();
    client.assert_ok("SERIALOCK.RESUME MARGIN 1000");
    assert!(grants.request_serial(&mut client).number() > 1000);
}

#[test]
fn removal_of_an_emptied_node_after_its_transfer_causes_no_doubt() {
    let (mut cluster, mut grants) = start_with_deleted_keys(builder().config("save 3600 1"));
    let (_, old, new) = plan_migration(&cluster);
    move_all_slots(&cluster, [old, new]);
    let mut client = cluster.nodes[new].client();
    // No call asks for them.
    client.wait_for_info("serialock_ledger_keys", 2);
    client.wait_for_info(AWAITING_RECORDS, 0);
    remove_node(&cluster, old);
    grants.wait_for_serials(&cluster.nodes[new]);

    cluster.nodes[new].restart();
    grants.wait_for_serials(&cluster.nodes[new]);
    assert_tick_is_refused(&cluster.nodes[new]);
    assert_never_in_doubt(&cluster.nodes[new]);
}

#[test]
fn drained_node_sends_a_lost_lock_after_its_full_sync() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (_, old, new) = plan_migration(&cluster);
    lose_long_lock(&mut cluster, old);
    cluster.nodes[old].client().assert_ok("CONFIG SET cluster-allow-replica-migration yes");
    let proxy = start_bus_proxy(&cluster, new);
    proxy.close();
    move_all_slots(&cluster, [old, new]);
    wait_until("the drained node has synced", || {
        cluster.nodes[old].client().try_get_info("master_link_status").as_deref() == Some("up")
    });
    proxy.restore();

    let mut client = cluster.nodes[new].client();
    wait_until("the call is served", || {
        !client.call("SERIAL.NEXT {a}probe 4").is_error("TRYAGAIN")
    });
    client.call("LOCK.ACQUIRE {a}long 1h").assert_nil();
}
