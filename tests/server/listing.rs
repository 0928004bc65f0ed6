//! `SERIALOCK.SCAN`.

use std::collections::BTreeSet;

use harness::{Client, Cluster, Replica, Reply, Server, wait_until};

use crate::builder;
use crate::table::{TOKEN, run_commands};

fn scan_entries(client: &mut Client, kind: &str, options: &[&str]) -> Vec<Reply> {
    let (mut cursor, mut entries) = ("0".to_owned(), Vec::new());
    loop {
        let page = client.call_args(&[&["SERIALOCK.SCAN", kind, &cursor], options].concat());
        cursor = page.array()[0].text();
        assert!(page.array()[1].array().len() < 250);
        entries.extend_from_slice(page.array()[1].array());
        if cursor == "0" {
            return entries;
        }
    }
}

/// Returns the listed keys in order, separated by spaces.
fn list_keys(client: &mut Client, kind: &str, options: &[&str]) -> String {
    let entries = scan_entries(client, kind, options);
    let mut keys = Vec::from_iter(entries.iter().map(|entry| entry.field("key").text()));
    keys.sort();
    keys.join(" ")
}

#[test]
fn each_entry_is_a_key_of_the_selected_database_with_its_info() {
    let server = builder().start();
    let mut client = server.client();
    let setup = [
        "SERIAL.NEXT SERIAL 7",
        "LOCK.ACQUIRE LOCK 1m",
        "JOB.CLAIM JOB $T EVERY 1h",
        "STOCK.SET STOCK 5",
        "SET text 1",
    ];
    run_commands(&mut client, &setup);
    for kind in ["SERIAL", "LOCK", "JOB", "STOCK"] {
        let info = client.call(format!("{kind}.INFO {kind}")).map();
        let expected = [vec![("key".to_owned(), Reply::Text(kind.into()))], info].concat();
        let entries = scan_entries(&mut client, &kind.to_lowercase(), &[]);
        assert_eq!(Vec::from_iter(entries.iter().map(Reply::map)), [expected]);
        client.assert_ok("SELECT 1");
        assert_eq!(list_keys(&mut client, kind, &[]), "");
        client.assert_ok("SELECT 0");
    }
    client.call_args(&[b"STOCK.SET", &b"\xff\0"[..], b"1"]);
    let entries = scan_entries(&mut client, "STOCK", &["MATCH", "??"]);
    assert_eq!(entries[0].field("key").bytes(), b"\xff\0");
}

#[test]
fn only_held_locks_of_the_lock_commands_are_listed() {
    let server = builder().start();
    let mut client = server.client();
    let setup = [
        "LOCK.ACQUIRE short 1m",
        "LOCK.ACQUIRE long 1h",
        "LOCK.ACQUIRE shared 1m SHARED",
        "SET extended $T PX 60000",
        "LOCK.EXTEND extended $T 1m",
        "SET plain $T PX 60000",
        "SET number 7",
        "RPUSH list 1",
        "LOCK.ACQUIRE released 1m TOKEN $T",
        "LOCK.RELEASE released $T",
        "SET released $T",
        "LOCK.ACQUIRE replaced 1h",
        "SET replaced other",
        "LOCK.ACQUIRE deleted 1h",
        "DEL deleted",
        "LOCK.ACQUIRE expired 1s",
    ];
    run_commands(&mut client, &setup);
    server.clock().step_ms(2000);
    assert_eq!(list_keys(&mut client, "LOCK", &[]), "extended long shared short");
    assert_eq!(client.call("OBJECT ENCODING number"), "int");

    let replica = Replica::start(builder().clock(server.clock()), &server);
    assert_eq!(list_keys(&mut replica.client(), "LOCK", &[]), "long shared");
}

#[test]
fn pages_cover_the_keys_and_the_jobs_that_only_the_ledger_has() {
    let server = builder().start();
    let mut client = server.client();
    client.multi((0..1000).map(|index| format!("STOCK.SET sale:{index} 1")));
    client.pipeline((0..60).map(|index| format!("JOB.CLAIM job:{index} {TOKEN} EVERY 1h")));
    client.pipeline((0..50).map(|index| format!("DEL job:{index}")));
    client.assert_ok("JOB.FORGET job:0");
    for (kind, count, expected_count) in [("STOCK", "100000", 1000), ("JOB", "7", 59)] {
        let keys = list_keys(&mut client, kind, &["COUNT", count]);
        assert_eq!(BTreeSet::from_iter(keys.split(' ')).len(), expected_count);
    }
    assert_eq!(list_keys(&mut client, "JOB", &["MATCH", "job:[45]9"]), "job:49 job:59");
}

#[test]
fn match_selects_missing_keys_as_the_server_selects_present_ones() {
    let server = builder().start();
    let (mut client, mut rng) = (server.client(), fastrand::Rng::with_seed(0));
    let mut generate_text = |alphabet: &str, max_length| {
        let length = rng.usize(1..=max_length);
        String::from_iter(
            (0..length)
                .map(|_| rng.choice(alphabet.as_bytes()).map(|byte| char::from(*byte)).unwrap()),
        )
    };
    for _ in 0..40 {
        client.call_args(&["JOB.CLAIM", &generate_text(r"abc-]\*", 3), TOKEN, "EVERY", "1h"]);
    }
    let patterns = Vec::from_iter((0..500).map(|_| generate_text(r"abc**?[[]^-\", 6)));
    let list_all = |client: &mut Client| {
        Vec::from_iter(patterns.iter().map(|pattern| list_keys(client, "JOB", &["MATCH", pattern])))
    };
    let expected = list_all(&mut client);
    assert!(expected.iter().filter(|keys| !keys.is_empty()).count() > 100);
    client.assert_ok("FLUSHALL");
    for ((actual, expected), pattern) in list_all(&mut client).iter().zip(&expected).zip(&patterns)
    {
        assert_eq!(actual, expected, "{pattern}");
    }
}

#[test]
fn cluster_node_lists_its_own_slots_only() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let slot = cluster.get_slot("{a}");
    let source = cluster.get_slot_owner(slot);
    let setup = ["JOB.CLAIM {a}1 $T EVERY 1h", "JOB.CLAIM {a}2 $T EVERY 1h", "DEL {a}2"];
    run_commands(&mut cluster.nodes[source].client(), &setup);
    assert_eq!(list_keys(&mut cluster.nodes[source].client(), "JOB", &[]), "{a}1 {a}2");
    cluster.migrate(slot, 1 - source);
    assert_eq!(list_keys(&mut cluster.nodes[source].client(), "JOB", &[]), "");
    wait_until("the slot's records have arrived", || {
        list_keys(&mut cluster.nodes[1 - source].client(), "JOB", &[]) == "{a}1 {a}2"
    });
}

#[test]
fn invalid_arguments_are_named_and_the_command_is_for_admins() {
    let server = builder().start();
    let mut client = server.client();
    for (arguments, text) in [
        ("CACHE 0", "STOCK"),
        ("JOB -1", "cursor"),
        ("JOB rx", "cursor"),
        ("JOB 0 COUNT 0", "COUNT"),
    ] {
        client.call(format!("SERIALOCK.SCAN {arguments}")).assert_error("ERR", text);
    }
    let flags = client.call("COMMAND INFO SERIALOCK.SCAN").array()[0].array()[2].clone();
    assert!(flags.array().iter().any(|flag| *flag == "admin"), "{flags:?}");

    let server = builder().config("rename-command SCAN \"\"").start();
    server.client().call("SERIALOCK.SCAN JOB 0").assert_error("ERR", "renamed or disabled");
}
