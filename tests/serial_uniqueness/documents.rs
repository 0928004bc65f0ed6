//! With `FOR`, no fault changes a document's number or skips one.

use harness::{Client, Cluster, Pair, Replica, Server, wait_for_value, wait_until};

use crate::{NEXT, aof_builder, builder};

fn next_for_name(name: &str) -> String {
    format!("{NEXT} FOR {name}")
}

/// Asserts that `names` have or now get the numbers from 1 up, and that no other name has a number.
#[track_caller]
fn assert_numbered(server: &Server, names: &[&str]) {
    let mut client = server.client();
    for (number, name) in (1..).zip(names) {
        let reply = wait_for_value("a reply other than NOREPLICAS", || {
            Some(client.call(next_for_name(name))).filter(|reply| !reply.is_error("NOREPLICAS"))
        });
        assert_eq!(reply, number.to_string(), "{name}");
    }
    assert_eq!(scan_names(&mut client), names);
}

fn scan_names(client: &mut Client) -> Vec<String> {
    let reply = client.call("SERIAL.SCAN k 0");
    reply.array()[1].array().iter().map(|entry| entry.field("name").text()).collect()
}

fn replicate_from(replica: &Server, primary: &Server) {
    replica.client().call(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    replica.wait_for_sync(primary);
}

#[test]
fn crashes_restarts_and_flushes_skip_nothing() {
    for builder in [builder(), aof_builder()] {
        let mut server = builder.start();
        assert_numbered(&server, &["a"]);
        server.client().assert_ok("SAVE");
        assert_numbered(&server, &["a", "b"]);
        server.kill();
        server.restart();
        assert_numbered(&server, &["a", "b", "c"]);
        server.client().assert_ok("FLUSHALL");
        server.shutdown();
        server.restart();
        assert_numbered(&server, &["a", "b", "c", "d"]);
    }
}

#[test]
fn replica_gets_assignments_from_the_snapshot_and_the_stream() {
    let primary = builder().start();
    assert_numbered(&primary, &["a"]);
    primary.client().assert_ok("FLUSHALL");
    let replica = Replica::start(builder(), &primary);
    assert_numbered(&primary, &["a", "b"]);
    assert_eq!(scan_names(&mut replica.client()), ["a", "b"]);
    replica.client().call(next_for_name("c")).assert_error("READONLY", "");
    replica.promote();
    assert_numbered(&replica, &["a", "b", "c"]);
}

#[test]
fn assignment_lost_in_a_failover_is_not_restored() {
    for committed_names in [&["a"][..], &["a", "b"]] {
        let pair = Pair::start_with(aof_builder());
        assert_numbered(&pair.primary, &["a"]);
        pair.partition_replica();
        let Pair { mut primary, replica } = pair;
        for reply in primary.call_concurrently([next_for_name("lost"), next_for_name("gone")]) {
            reply.assert_error("NOREPLICAS", "");
        }
        primary.kill();
        replica.proxy.close();
        replica.promote();
        assert_numbered(&replica, committed_names);
        primary.restart();
        replicate_from(&primary, &replica);
        assert_numbered(&replica, committed_names);

        replica.client().wait_for_info("serialock_replicas_in_sync", 1);
        replica.client().assert_ok("FAILOVER");
        primary.client().wait_for_info("role", "master");
        assert_numbered(&primary, &[committed_names, &["next", "gone"]].concat());
    }
}

#[test]
fn unconfirmed_call_keeps_its_number_for_the_resend() {
    let mut pair = Pair::start_with(builder());
    assert_numbered(&pair.primary, &["a"]);
    pair.partition_replica();
    pair.primary.client().call(next_for_name("b")).assert_error("NOREPLICAS", "");
    assert_eq!(scan_names(&mut pair.primary.client()), ["a"]);
    pair.primary.kill();
    pair.primary.restart();
    pair.restore_replica_link();
    let mut client = pair.primary.client();
    wait_until("a later name is served", || client.call(next_for_name("c")) == "3");
    assert_numbered(&pair.primary, &["a", "b", "c"]);
}

#[test]
fn promoted_replica_commits_what_its_primary_proposed() {
    let mut primary = builder().start();
    let [successor, partitioned] = [(); 2].map(|()| Replica::start(builder(), &primary));
    assert_numbered(&primary, &["a"]);
    partitioned.proxy.black_hole();
    primary.client().call(next_for_name("b")).assert_error("NOREPLICAS", "");
    successor.wait_for_sync(&primary);
    primary.kill();
    successor.promote();
    successor.client().assert_ok("FLUSHALL");
    replicate_from(&partitioned, &successor);
    let mut client = successor.client();
    wait_until("a later name is served", || client.call(next_for_name("c")) == "3");
    assert_numbered(&successor, &["a", "b", "c"]);
}

#[test]
fn proposal_whose_confirmation_is_aborted_by_a_ledger_upload_is_not_decided() {
    let uploader = builder().start();
    // Two records, since deciding the proposal would remove one from the count below.
    uploader.client().pipeline(["SERIAL.SEED first 500", "SERIAL.SEED second 500"]);
    let pair = Pair::start_with(builder().config("serialock.confirm-timeout 60000"));
    assert_numbered(&pair.primary, &["a"]);
    let mut client = pair.primary.client();
    // The uploader's full sync must not start: a new replica would cause the proposal to be resent.
    client.assert_ok("CONFIG SET repl-diskless-sync yes repl-diskless-sync-delay 600");
    pair.replica.proxy.black_hole();
    let mut waiter = pair.primary.start_waiter(next_for_name("b"));

    let key_count = client.get_info_int("serialock_ledger_keys");
    uploader.client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", pair.primary.port()));
    wait_until("the upload is merged", || client.get_info_int("serialock_ledger_keys") > key_count);
    waiter.assert_still_waiting();
    assert_eq!(scan_names(&mut client), ["a"]);

    pair.restore_replica_link();
    assert_eq!(waiter.read(), "2");
    assert_numbered(&pair.primary, &["a", "b", "c"]);
}

#[test]
fn transaction_that_cannot_wait_for_replicas_takes_no_number() {
    let pair = Pair::start_with(builder());
    let reply = pair.primary.client().multi([next_for_name("a")]);
    reply.array()[0].assert_error("ERR", "send the call by itself");
    assert_numbered(&pair.primary, &["b"]);
}

#[test]
fn full_disk_gives_no_number_and_skips_none() {
    let mut server = builder().fillable_disk().start();
    assert_numbered(&server, &["a"]);
    server.fill_disk();
    for name in ["b", "b", "c"] {
        server.client().call(next_for_name(name)).assert_error("IOERR", "");
    }
    server.kill();
    server.restart();
    assert_numbered(&server, &["a", "c", "b"]);
}

#[test]
fn deleted_key_has_all_its_assignments_for_its_first_call_on_a_new_node() {
    let cluster = Cluster::start(builder(), 2, 0);
    let slot = cluster.get_slot("k");
    let (old, mut client) =
        (cluster.get_slot_owner(slot), cluster.nodes[cluster.get_slot_owner(slot)].client());
    let first = client.call(next_for_name("0"));
    // More than fit in one Cluster bus message.
    client.pipeline(
        (1..20_000).map(|name| format!("{} NOTIFY {{k}} id", next_for_name(&name.to_string()))),
    );
    client.call(next_for_name("last")).text();
    client.call("DEL k");
    let _migration = cluster.begin_migration(slot, 1 - old);
    let replies = cluster.nodes[1 - old].client().pipeline(["ASKING".into(), next_for_name("0")]);
    assert_eq!(replies[1], first);
}

#[test]
fn assignments_migrate_with_their_slot_and_back() {
    let cluster = Cluster::start(builder(), 2, 0);
    let (slot, mut names) = (cluster.get_slot("k"), Vec::new());
    let all = Vec::from_iter((0..60).map(|name| name.to_string()));
    for more in all.chunks(20) {
        let owner = cluster.get_slot_owner(slot);
        names.extend(more.iter().map(String::as_str));
        assert_numbered(&cluster.nodes[owner], &names);
        cluster.migrate(slot, 1 - owner);
        assert_eq!(scan_names(&mut cluster.nodes[1 - owner].client()), names);
    }
}

#[test]
fn clock_rollback_during_a_wait_uses_one_number_for_the_call() {
    let pair = Pair::start_with(Server::builder().clock_at("2027-01-02T10:00:00Z"));
    let Pair { primary, replica } = &pair;
    replica.proxy.black_hole();
    let mut early = primary.start_waiter(next_for_name("a KEEP 1m"));
    primary.clock().step_ms(3_600_000);
    let mut late = primary.start_waiter(next_for_name("a KEEP 1m"));
    primary.clock().step_ms(-3_600_000);
    pair.restore_replica_link();
    // At the time of the second call, the first call's `KEEP` had expired.
    assert_eq!([early.read(), late.read()], ["1", "2"]);
    assert_eq!(primary.client().call(next_for_name("b")), "3");
}

#[test]
fn older_dump_of_a_forgotten_key_continues_to_assign_numbers() {
    let (standalone, pair) = (builder().start(), Pair::start_with(builder()));
    for server in [&standalone, &pair.primary] {
        let mut client = server.client();
        assert_eq!(client.call(next_for_name("a")), "1");
        let dump = client.call("DUMP k");
        assert_eq!(client.call(next_for_name("z")), "2");
        // In one transaction, so that the forgotten assignments are still in the ledger.
        client.assert_ok("MULTI");
        client.call("SERIAL.FORGET k");
        client.call_args(&[b"RESTORE", &b"k"[..], b"0", dump.bytes()]);
        assert_eq!(client.call("EXEC").texts(), ["OK", "OK"]);
        let number = client.call(next_for_name("b"));
        assert_eq!(
            [client.call(next_for_name("a")), client.call(next_for_name("b"))],
            ["1".into(), number.text()]
        );
    }
}
