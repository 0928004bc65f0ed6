//! A slot's ledger records migrate with the slot.

use std::fs;
use std::time::UNIX_EPOCH;

use harness::{Clock, Cluster, wait_until};

use crate::grants::NEXT;
use crate::{GrantChecker, LONG_GRACE, builder, wait_for_diagnostic};

/// The slot of the keys that the tests use, its primary, and another primary.
pub fn plan_migration(cluster: &Cluster) -> (u16, usize, usize) {
    let slot = cluster.get_slot("a");
    (slot, cluster.get_slot_owner(slot), (cluster.get_slot_owner(slot) + 1) % 3)
}

/// A key that `node` owns, outside the slot of the tests' keys.
pub fn find_key_on_node(cluster: &Cluster, node: usize) -> String {
    let mut keys = (0..).map(|number| format!("key{number}"));
    keys.find(|key| cluster.get_slot_owner(cluster.get_slot(key)) == node).unwrap()
}

#[test]
fn deleted_or_lost_key_issues_no_duplicate_after_migration() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, first, second) = plan_migration(&cluster);
    let mut grants = GrantChecker::default();
    grants.wait_for_serials(&cluster.nodes[first]);
    cluster.nodes[first].client().call("DEL {a}serial");

    // During a migration, the old owner redirects the call.
    let migration = cluster.begin_migration(slot, second);
    let mut client = cluster.nodes[second].client();
    client.assert_ok("ASKING");
    grants.request_serial(&mut client).number();
    migration.finish();
    grants.wait_for_serials(&cluster.nodes[second]);

    cluster.nodes[second].restart();
    cluster.wait_until_stable();
    cluster.migrate(slot, first);
    grants.wait_for_serials(&cluster.nodes[first]);
}

#[test]
fn transaction_gets_tryagain_until_the_records_of_a_missing_key_arrive() {
    let cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let mut client = cluster.nodes[old].client();
    let first = client.call(NEXT).number();
    client.call("DEL {a}serial");
    let _migration = cluster.begin_migration(slot, new);
    let mut client = cluster.nodes[new].client();
    let mut next = || client.pipeline(["ASKING", "MULTI", NEXT, "EXEC"])[3].array()[0].clone();
    next().assert_error("TRYAGAIN", "resend");
    let second = harness::wait_for_value("it is issued", || {
        Some(next()).filter(|reply| !reply.is_error("TRYAGAIN"))
    });
    assert!(second.number() > first, "{second:?}");
}

#[test]
fn records_of_idle_keys_survive_the_loss_of_the_source_node() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let mut grants = GrantChecker::default();
    grants.wait_for_serials(&cluster.nodes[old]);
    cluster.nodes[old].client().assert_ok("FLUSHALL");
    cluster.migrate(slot, new);
    cluster.nodes[new].client().wait_for_info("serialock_ledger_keys", 1);
    cluster.nodes[old].kill();
    grants.wait_for_serials(&cluster.nodes[new]);
}

#[test]
fn sale_lost_on_the_target_node_is_in_doubt_there() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let mut client = cluster.nodes[old].client();
    client.assert_ok("STOCK.SET {a}sale 1");
    client.assert_ok("STOCK.RESERVE {a}sale buyer order");
    cluster.migrate(slot, new);
    // Its reply shows that the ledger has committed all earlier writes.
    GrantChecker::default().wait_for_serials(&cluster.nodes[new]);
    cluster.nodes[new].restart();
    cluster.wait_until_stable();
    let mut client = cluster.nodes[new].client();
    assert_eq!(client.call("EXISTS {a}sale"), 0);
    assert_eq!(client.call("STOCK.RESERVE {a}sale another second").code(), Some("UNSURE"));
}

#[test]
fn doubt_about_a_lost_sale_migrates_until_it_is_resumed() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let mut client = cluster.nodes[old].client();
    client.assert_ok("STOCK.SET {a}saved 1");
    client.assert_ok("SAVE");
    client.assert_ok("STOCK.SET {a}unsaved 1");
    for sale in ["{a}saved", "{a}unsaved"] {
        client.assert_ok(format!("STOCK.RESERVE {sale} buyer order"));
    }
    cluster.nodes[old].restart_after_power_cut();
    cluster.wait_until_stable();
    cluster.migrate(slot, new);

    let mut client = cluster.nodes[new].client();
    for sale in ["{a}saved", "{a}unsaved"] {
        client.call(format!("STOCK.SET {sale} 1")).assert_error("UNSURE", sale);
    }
    client.assert_ok("STOCK.SET {a}another 1");
    client.assert_ok("SERIALOCK.RESUME");
    client.assert_ok("SAVE");
    cluster.nodes[new].shutdown();
    cluster.nodes[new].restart();
    cluster.wait_until_stable();
    cluster.nodes[new].client().assert_ok("STOCK.SET {a}saved 1");
    let third = 3 - old - new;
    cluster.migrate(slot, third);
    cluster.nodes[third].client().assert_ok("STOCK.SET {a}unsaved 1");
}

#[test]
fn lost_locks_are_still_held_after_migration() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let mut client = cluster.nodes[old].client();
    client.call("LOCK.ACQUIRE {a}short 60s").number();
    let fence = client.call("LOCK.ACQUIRE {a}long 1h").text();
    cluster.nodes[old].restart_after_power_cut();
    cluster.wait_until_stable();
    cluster.migrate(slot, new);

    let mut client = cluster.nodes[new].client();
    client.call("LOCK.ACQUIRE {a}short 1s").assert_nil();
    client.call(format!("LOCK.ACQUIRE {} 1s", find_key_on_node(&cluster, new))).number();
    client.assert_ok("SERIALOCK.RESUME");
    client.call("LOCK.ACQUIRE {a}short 1s").number();
    client.call("LOCK.ACQUIRE {a}long 1s").assert_nil();
    client.assert_ok(format!("LOCK.RELEASE {{a}}long {fence}"));
    client.call("LOCK.ACQUIRE {a}long 1s").number();
}

#[test]
fn migrated_locks_are_still_held_after_the_target_crashes() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let mut client = cluster.nodes[old].client();
    for lock in ["{a}short 60s", "{a}long 1h", "{a}shared 1h SHARED"] {
        client.call(format!("LOCK.ACQUIRE {lock}")).number();
    }
    cluster.migrate(slot, new);
    cluster.nodes[new].client().wait_for_info("serialock_ledger_keys", 2);
    GrantChecker::default().wait_for_serials(&cluster.nodes[new]);
    cluster.nodes[new].restart();
    cluster.wait_until_stable();

    let mut client = cluster.nodes[new].client();
    client.call("LOCK.ACQUIRE {a}short 1s").assert_nil();
    client.assert_ok("SERIALOCK.RESUME");
    client.call("LOCK.ACQUIRE {a}long 1s").assert_nil();
    client.call("LOCK.ACQUIRE {a}shared 1s").assert_nil();
}

#[test]
fn records_are_fetched_for_every_key_of_a_call_even_during_a_write_pause() {
    for is_paused in [false, true] {
        let mut cluster = Cluster::start(builder(), 3, 0);
        let (slot, old, new) = plan_migration(&cluster);
        let mut grants = GrantChecker::default();
        grants.wait_for_serials(&cluster.nodes[old]);
        cluster.nodes[old].client().call("LOCK.ACQUIRE {a}long 1h").number();
        cluster.nodes[old].restart_after_power_cut();
        cluster.wait_until_stable();
        cluster.migrate(slot, new);

        let mut client = cluster.nodes[new].client();
        is_paused.then(|| client.assert_ok("CLIENT PAUSE 3000 WRITE"));
        client.call("LOCK.ACQUIRE {a}other 1s ALSO {a}long").assert_nil();
        grants.wait_for_serials(&cluster.nodes[new]);
    }
}

#[test]
fn node_demoted_by_losing_its_last_slot_still_serves_its_records() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let others = cluster.nodes[old].client().call("CLUSTER NODES").text();
    let own = others.lines().find(|line| line.contains("myself")).unwrap().rsplit(' ').next();
    let (first, last) = own.unwrap().split_once('-').unwrap();
    let ranges = format!("{first} {} {} {last}", slot - 1, slot + 1);
    cluster
        .nodes
        .iter()
        .for_each(|node| node.client().assert_ok(format!("CLUSTER DELSLOTSRANGE {ranges}")));
    // Gossip can assign the slots again at any time.
    wait_until("the slots are added", || {
        let mut client = cluster.nodes[new].client();
        client.call(format!("CLUSTER DELSLOTSRANGE {ranges}"));
        client.call(format!("CLUSTER ADDSLOTSRANGE {ranges}")) == "OK"
    });
    cluster.nodes[new].client().call("CLUSTER BUMPEPOCH");
    cluster.wait_until_stable();

    let mut grants = GrantChecker::start(&cluster.nodes[old]);
    cluster.nodes[old].restart_after_power_cut();
    cluster.wait_until_stable();
    cluster.nodes[old].client().assert_ok("CONFIG SET cluster-allow-replica-migration yes");
    cluster.begin_migration(slot, new);
    cluster.nodes[new]
        .client()
        .assert_ok(format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(new)));
    cluster.nodes[old].client().wait_for_info("role", "slave");

    grants.wait_for_serials(&cluster.nodes[new]);
    let set = cluster.nodes[new].client().call("STOCK.SET {a}sale0 1");
    set.assert_error("UNSURE", "sale0");
}

#[test]
fn margin_is_skipped_once_across_migrations() {
    let cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let next = |node: usize, key: &str| {
        cluster.nodes[node].client().call(format!("SERIAL.NEXT {{a}}{key} 7 FORMAT {{n}}")).number()
    };
    assert_eq!([next(old, "early"), next(old, "late")], [1, 1]);
    cluster.nodes[old].client().assert_ok("SERIALOCK.RESUME MARGIN 1000");
    assert!(next(old, "early") > 1000);
    cluster.migrate(slot, new);
    for key in ["early", "late"] {
        assert!((1001..2000).contains(&next(new, key)), "{key}");
    }
    cluster.nodes[new].client().assert_ok("SERIALOCK.RESUME MARGIN 5000");
    cluster.migrate(slot, old);
    for key in ["early", "unused"] {
        assert!((6001..7000).contains(&next(old, key)), "{key}");
    }
}

#[test]
fn slot_imported_after_a_margin_skips_nothing() {
    let cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    cluster.nodes[new].client().assert_ok("SERIALOCK.RESUME MARGIN 1000");
    for (number, node) in (1..).zip([old, new, old]) {
        (number > 1).then(|| cluster.migrate(slot, node));
        let next = format!("SERIAL.NEXT {{a}}invoice 7 FORMAT {{n}} FOR document{number}");
        assert_eq!(cluster.nodes[node].client().call(next).number(), number);
    }
}

#[test]
fn long_lock_released_in_a_transaction_during_migration_stays_free() {
    let cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let fence = cluster.nodes[old].client().call("LOCK.ACQUIRE {a}long 1h").text();
    let migration = cluster.begin_migration(slot, new);
    migration.move_keys();
    let (mut client, release) =
        (cluster.nodes[new].client(), format!("LOCK.RELEASE {{a}}long {fence}"));
    wait_until("it is released", || {
        client.pipeline(["ASKING", "MULTI", &release, "EXEC"])[3].array()[0] == "OK"
    });
    migration.finish();
    client.call("LOCK.ACQUIRE {a}long 1s").number();
}

#[test]
fn slot_from_a_node_in_doubt_is_in_doubt_and_the_targets_other_slots_are_not() {
    let mut cluster = Cluster::start(builder(), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    let other_key = find_key_on_node(&cluster, new);
    let mut grants = GrantChecker::start(&cluster.nodes[old]);
    cluster.nodes[old].client().assert_ok("SAVE");
    grants.wait_for_all_grants(&cluster.nodes[old]);
    cluster.nodes[old].kill();
    for file in fs::read_dir(cluster.nodes[old].dir()).unwrap().map(Result::unwrap) {
        if file.file_name().to_str().unwrap().contains(".ledger") {
            fs::remove_file(file.path()).unwrap();
        }
    }
    cluster.nodes[old].restart_after_power_cut();
    cluster.wait_until_stable();
    cluster.migrate(slot, new);

    grants.wait_for_doubt(&cluster.nodes[new]);
    let mut client = cluster.nodes[new].client();
    assert_eq!(client.get_info("serialock_doubt"), "rebuilt");
    wait_for_diagnostic(&cluster.nodes[new], "1 of the slots left a node that was in doubt");
    client.call(format!("SERIAL.NEXT {other_key} 4")).text();
    client.assert_ok("SERIALOCK.RESUME MARGIN 1000");
    assert_eq!(client.get_info("serialock_doubt"), "none");
    grants.request_serials(&cluster.nodes[new]).number();
}

#[test]
fn forgotten_key_stays_forgotten_though_a_previous_owner_has_its_record() {
    let mut cluster = Cluster::start(builder().config("save 3600 1"), 3, 0);
    let (slot, old, new) = plan_migration(&cluster);
    GrantChecker::default().wait_for_serials(&cluster.nodes[old]);
    cluster.migrate(slot, new);
    cluster.nodes[new].client().assert_ok("SERIAL.FORGET {a}serial");
    cluster.nodes[new].shutdown();
    cluster.nodes[new].restart();
    assert_eq!(cluster.client().call(NEXT), "01");
}

#[test]
fn target_killed_before_replicating_the_key_issues_no_duplicate() {
    let mut cluster = Cluster::start(builder().config(LONG_GRACE), 3, 1);
    let (slot, old, target) = plan_migration(&cluster);
    let successor = cluster.get_replicas(target)[0];
    let mut grants = GrantChecker::default();
    grants.wait_for_serials(&cluster.nodes[old]);

    // A wrong password keeps the replication link down, and leaves the replica on the Cluster bus.
    let migration = cluster.begin_migration(slot, target);
    let mut client = cluster.nodes[successor].client();
    client.assert_ok("CONFIG SET masterauth wrong");
    client.call("CLIENT KILL TYPE master");
    migration.move_keys();
    migration.finish();
    let address = format!(":{}", cluster.nodes[target].port());
    wait_until("the replica knows the slot's owner", || {
        client.call("EXISTS {a}serial").error().ends_with(&address)
    });
    cluster.nodes[target].kill();
    cluster.fail_over(successor, "TAKEOVER");
    // It may have been evicted by now. Its margin is 0, so only the records prevent a duplicate.
    client.assert_ok("SERIALOCK.RESUME");
    grants.wait_for_serials(&cluster.nodes[successor]);
}

#[test]
fn fences_increase_on_a_new_owner_or_primary_whose_clock_is_behind() {
    let mut cluster = Cluster::start(builder(), 3, 1);
    let (slot, old, new) = plan_migration(&cluster);
    let successor = cluster.get_replicas(new)[0];
    for (node, behind_ms) in [(new, 3000), (successor, 6000)] {
        let clock = Clock::running_from("2027-01-01T00:00:00Z");
        clock.run_from_ms(UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - behind_ms);
        cluster.nodes[node].shutdown();
        cluster.nodes[node].reconfigure(|builder| builder.clock(&clock));
        cluster.nodes[node].restart();
        cluster.wait_until_stable();
    }
    let fence = |node: usize| {
        let mut client = cluster.nodes[node].client();
        let fence = harness::wait_for_value("the lock is granted", || {
            Some(client.call("LOCK.ACQUIRE {a}lock 10s"))
                .filter(|reply| reply.code().is_none() && !reply.is_nil())
        });
        client.assert_ok(format!("LOCK.RELEASE {{a}}lock {}", fence.text()));
        fence.number()
    };
    let first = fence(old);
    cluster.migrate(slot, new);
    let second = fence(new);
    cluster.fail_over(successor, "");
    let third = fence(successor);
    assert!(first < second && second < third, "{first} {second} {third}");
}
