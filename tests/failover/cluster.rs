use std::thread;

use harness::{Cluster, DEFAULT_TIMEOUT, Server};

use crate::assert_no_duplicates;

fn generate_prefixes() -> impl Iterator<Item = String> {
    (0..100).map(|index| format!("P{index}-"))
}

/// One serial for each prefix. Any error except a redirection, including `CROSSSLOT`, fails the
/// test.
fn issue_one_serial_per_prefix(client: &mut harness::ClusterClient) -> Vec<String> {
    // A small width, so that reservations are frequent.
    let next = |prefix| format!("SERIAL.NEXT {prefix} 3 OVERFLOW GROW");
    generate_prefixes().map(|prefix| client.call(next(prefix)).text()).collect()
}

#[test]
fn resharding_100_prefixes_under_load_issues_no_duplicate() {
    let cluster = Cluster::start(Server::builder(), 3, 0);
    let slots: Vec<_> = generate_prefixes().map(|prefix| cluster.get_slot(&prefix)).collect();
    let clients: Vec<_> = (0..4).map(|_| cluster.client()).collect();

    let mut serials: Vec<_> = thread::scope(|scope| {
        // The third migration returns each key to a server whose ledger has its old ceiling.
        let resharding = scope.spawn(|| {
            for &slot in slots.iter().cycle().take(3 * slots.len()) {
                cluster.migrate(slot, (cluster.get_slot_owner(slot) + 1) % 3);
            }
        });
        let load = |mut client| {
            let (mut serials, started) = (Vec::new(), std::time::Instant::now());
            while !resharding.is_finished() && started.elapsed() < DEFAULT_TIMEOUT {
                serials.extend(issue_one_serial_per_prefix(&mut client));
            }
            serials
        };
        thread::scope(|scope| {
            let running: Vec<_> =
                (clients.into_iter()).map(|client| scope.spawn(|| load(client))).collect();
            running.into_iter().flat_map(|r| r.join().unwrap()).collect()
        })
    });

    assert!(!serials.is_empty());
    serials.extend(issue_one_serial_per_prefix(&mut cluster.client()));
    assert_no_duplicates(&serials);
    let keys = |node: &Server| node.client().call("DBSIZE").int();
    assert_eq!(cluster.nodes.iter().map(keys).sum::<i64>(), 100);
}

#[test]
fn serial_continues_at_each_step_of_a_migration() {
    let cluster = Cluster::start(Server::builder(), 3, 0);
    let mut client = cluster.client();
    let mut next = |key: &str| {
        let reply = client.call(format!("SERIAL.NEXT {key} 6 FORMAT {{n}}"));
        reply.number()
    };
    assert_eq!(next("{s}old"), 1);

    let slot = cluster.get_slot("s");
    let migration = cluster.begin_migration(slot, (cluster.get_slot_owner(slot) + 1) % 3);
    assert_eq!(next("{s}old"), 2, "still on the old owner");
    assert_eq!(next("{s}new"), 1, "a first call that blocks after ASKING");
    migration.move_keys();
    let moved = next("{s}old");
    assert!(moved > 2, "{moved}");
    migration.finish();
    assert_eq!(next("{s}old"), moved + 1);
    assert_eq!(next("{s}new"), 2);
}

#[test]
fn idle_key_from_a_stale_snapshot_migrates_with_its_ledger_ceiling() {
    let mut cluster = Cluster::start(Server::builder(), 3, 0);
    let next = "SERIAL.NEXT idle 6 FORMAT {n}";
    let slot = cluster.get_slot("idle");
    let owner = cluster.get_slot_owner(slot);
    assert_eq!(cluster.client().call(next), "000001");
    cluster.nodes[owner].client().assert_ok("SAVE");
    assert_eq!(cluster.client().call(format!("{next} COUNT 2000")).texts()[1999], "002001");

    cluster.nodes[owner].restart();
    cluster.wait_until_stable();
    cluster.migrate(slot, (owner + 1) % 3);
    let after = cluster.client().call(next).number();
    assert!(after > 2001, "{after}");
}

/// Uses `CLUSTER MIGRATION` where the server has it, which deletes the old keys in the background.
#[test]
fn busy_key_migrates_back_and_forth_with_atomic_slot_migration() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let (slot, mut client, mut last) = (cluster.get_slot("k"), cluster.client(), 0);
    let has_migration =
        !cluster.nodes[0].client().call("COMMAND INFO cluster|migration").array()[0].is_nil();
    for _ in 0..4 {
        for _ in 0..5 {
            let number = client.call("SERIAL.NEXT k 0 FORMAT {n}").number();
            assert!(number > std::mem::replace(&mut last, number));
        }
        let target = 1 - cluster.get_slot_owner(slot);
        if has_migration {
            let import = format!("CLUSTER MIGRATION IMPORT {slot} {slot}");
            assert_eq!(cluster.nodes[target].client().call(import).code(), None);
            harness::wait_until("the slot has moved", || {
                cluster.nodes[1 - target].client().call("EXISTS k").is_error("MOVED")
            });
            cluster.wait_until_stable();
        } else {
            cluster.migrate(slot, target);
        }
    }
}
