//! Messages between the modules of a replica set or a Cluster. Only the module's own payloads are
//! corrupted, so no server receives an address that it could connect to.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};

use fastrand::Rng;
use harness::{Builder, Clock, Cluster, FaultProxy, Replica, Server, wait_until};

use crate::campaign::{self, Outcome, builder, run_all_command_groups};
use crate::mutation::mutate;
use crate::records::{RECORDS, Record};
use crate::samples::run_setup_commands;

fn short_timeout_builder() -> Builder {
    builder().config("serialock.confirm-timeout 20")
}

/// The byte ranges of the next `count` bulk strings in `stream`, from offset `at`.
fn find_bulk_strings(
    stream: &[u8],
    mut at: usize,
    count: usize,
) -> Option<Vec<std::ops::Range<usize>>> {
    let mut next = || {
        let header = stream.get(at..)?.split_inclusive(|byte| *byte == b'\n').next()?;
        let length: usize = str::from_utf8(header).ok()?.strip_prefix('$')?.trim().parse().ok()?;
        let start = at + header.len();
        at = start + length + 2;
        (at <= stream.len()).then_some(start..start + length)
    };
    (0..count).map(|_| next()).collect()
}

/// The byte range of the last argument of each command called `name`.
fn find_payloads(stream: &[u8], name: &str, arguments: usize) -> Vec<std::ops::Range<usize>> {
    let marker = format!("${}\r\n{name}\r\n", name.len());
    let starts = (0..stream.len()).filter(|at| stream[*at..].starts_with(marker.as_bytes()));
    starts.filter_map(|at| find_bulk_strings(stream, at, arguments)?.pop()).collect()
}

/// The payloads of a real replica's heartbeats, from its first to the one that reports its
/// promotion.
static HEARTBEATS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let primary = builder().start();
    run_setup_commands(&primary, |_| {});
    let mut replica = Replica::start(builder(), &primary);
    let calls = Arc::new(Mutex::new(Vec::new()));
    let captured = Arc::clone(&calls);
    replica.proxy.set_mutator(move |bytes| {
        let found = find_payloads(bytes, "serialock._call", 3).into_iter();
        captured.lock().unwrap().extend(found.map(|payload| bytes[payload].to_vec()));
    });
    let wait_for_heartbeat = || {
        let before = calls.lock().unwrap().len();
        wait_until("the replica sends a heartbeat", || calls.lock().unwrap().len() > before);
    };
    wait_for_heartbeat();
    replica.shutdown();
    replica.restart();
    replica.wait_for_sync(&primary);
    wait_for_heartbeat();
    replica.promote();
    primary.client().wait_for_info("connected_slaves", 0);
    calls.lock().unwrap().clone()
});

#[test]
fn replica_heartbeats() {
    const LEDGER_UPLOAD: [u8; 2] = [1, 3];
    campaign::run("replica_heartbeats", &short_timeout_builder(), |trial| {
        trial.may_doubt = true;
        let secret = [trial.rng.u8(..4); 16];
        let mut call = trial.pick(&HEARTBEATS).clone();
        if trial.rng.u8(..4) > 0 {
            mutate(&mut trial.rng, &mut call);
        }
        let send = |trial: &mut campaign::Trial, call: &[u8]| {
            trial.input = call.escape_ascii().to_string();
            trial.client.call_args(&[b"serialock._call", &secret[..], call])
        };
        let mut response = send(trial, &call);
        if response.code().is_none() && response.bytes().starts_with(&LEDGER_UPLOAD) {
            let (_primary, term): (u64, u64) =
                postcard::from_bytes(&response.bytes()[2..]).unwrap();
            let records = vec![Record::corrupted(&mut trial.rng, &RECORDS.in_snapshots).encode()];
            // The heartbeat ends with its optional page of a ledger upload, which was `None`.
            call.pop();
            call.push(1);
            let part = (term, records, trial.rng.bool());
            response = send(trial, &[call, postcard::to_vec(&part).unwrap()].concat());
        }
        if trial.rng.u8(..10) == 0 {
            run_all_command_groups(&trial.server, &mut trial.rng);
        }
        trial.assert_no_panic();
        if response.code().is_some() { Outcome::Rejected } else { Outcome::Accepted }
    });
}

/// Corrupts messages in transit, and counts them by kind.
#[derive(Clone)]
struct MessageCorrupter(Arc<Mutex<(Rng, BTreeMap<String, u64>)>>);

impl MessageCorrupter {
    fn corrupt(&self, kind: &str, payload: &[u8]) -> Vec<u8> {
        let (rng, counts) = &mut *self.0.lock().unwrap();
        *counts.entry(kind.into()).or_default() += 1;
        let mut corrupted = payload.to_vec();
        mutate(rng, &mut corrupted);
        corrupted
    }

    /// For the kinds that are sent only a few times a second.
    fn wait_for_next(&self, kind: &str) {
        let count = || self.0.lock().unwrap().1.get(kind).copied();
        let before = count();
        wait_until(&format!("the next {kind} is corrupted"), || count() > before);
    }

    /// Runs `round` until the deadline has passed and every kind of message has been corrupted.
    fn run(name: &str, kinds: usize, round: impl Fn(&Self, &mut Rng)) {
        let (mut seed, is_over) = (campaign::get_first_seed(), campaign::start_deadline());
        let corrupter = Self(Arc::new(Mutex::new((Rng::with_seed(seed), BTreeMap::new()))));
        let counts = || corrupter.0.lock().unwrap().1.clone();
        let mut remaining_rounds = 5;
        while !is_over() || counts().len() < kinds {
            remaining_rounds -= u8::from(is_over());
            assert!(remaining_rounds > 0, "some kind of message is never sent: {:?}", counts());
            round(&corrupter, &mut Rng::with_seed(seed));
            seed += 1;
        }
        println!("{name}: {} cases, {:?}", counts().values().sum::<u64>(), counts());
    }
}

fn assert_healthy(server: &Server) {
    let mut client = server.client();
    assert_eq!(client.get_info_int("serialock_panics"), 0, "the module panicked");
    assert!(client.call("SERIALOCK.DOCTOR").code().is_none());
}

#[test]
fn messages_from_a_primary() {
    MessageCorrupter::run("messages_from_a_primary", 3, |corrupter, rng| {
        let primary = short_timeout_builder().start();
        run_setup_commands(&primary, |_| {});
        let mut replica = Replica::start(short_timeout_builder(), &primary);
        let shared = corrupter.clone();
        replica.proxy.set_mutator(move |bytes| {
            let corrupter = &shared;
            if let Some([response]) = find_bulk_strings(bytes, 0, 1).as_deref() {
                let response = corrupter.corrupt("heartbeat response", &bytes[response.clone()]);
                *bytes =
                    [format!("${}\r\n", response.len()).as_bytes(), &response, b"\r\n"].concat();
            }
            for (name, arguments) in [("serial._propose", 3), ("serialock._record", 2)] {
                for payload in find_payloads(bytes, name, arguments) {
                    // The length must not change, or the replica's offset would be wrong.
                    let corrupted = corrupter.corrupt(name, &bytes[payload.clone()]);
                    bytes[payload].iter_mut().zip(corrupted).for_each(|(old, new)| *old = new);
                }
            }
        });
        for number in 0..20 {
            let mut client = primary.client();
            client.send(format!("SERIAL.NEXT serial 4 RESET MONTH FOR name{number}"));
            run_all_command_groups(&primary, rng);
        }
        corrupter.wait_for_next("heartbeat response");
        replica.proxy.close();
        replica.promote();
        replica.client().call("SERIALOCK.RESUME");
        (0..5).for_each(|_| run_all_command_groups(&replica, rng));
        assert_healthy(&replica);
        replica.shutdown();
        replica.restart();
        assert_healthy(&replica);
        assert_ne!(replica.client().get_info("serialock_ledger_status"), "unreadable");
    });
}

/// The four messages of slot sync in release 0.2.0, which a current node never sends to another.
fn make_legacy_messages() -> [Vec<u8>; 4] {
    let key = &b"\0\0\0\0serial"[..];
    let records = vec![fastrand::choice(RECORDS.in_snapshots.iter()).unwrap().encode()];
    let bodies = [
        postcard::to_vec(&(0_u8, key, 7_u64, 0_u64)),
        postcard::to_vec(&(1_u8, key, 7_u64, &records, Some(1_u64))),
        postcard::to_vec(&(2_u8, vec![0x55_u8; 2048], 7_u64)),
        postcard::to_vec(&(3_u8, 7_u64, &records, true)),
    ];
    bodies.map(|body| [vec![1, 2], body.unwrap()].concat())
}

/// If `bytes` starts with a module message, prepends corrupted copies of it.
fn prepend_corrupt_copies(corrupter: &MessageCorrupter, bytes: &mut Vec<u8>) {
    /// The module's ID, the payload's length, and its type.
    const PREFIX: usize = 13;
    let header = match bytes.get(..14) {
        Some([b'R', b'C', b'm', b'b', .., 0, 9]) => 2256,
        // Valkey has a short header too.
        Some([b'R', b'C', b'm', b'b', .., 0x80, 9]) => 16,
        _ => return,
    };
    let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let start = header + PREFIX;
    let Some((total, length)) = number(4).zip(number(header + 8)) else { return };
    let Some(padding) = bytes.get(start + length..total) else { return };
    let legacy = make_legacy_messages();
    let payloads =
        [&bytes[start..start + length]].into_iter().chain(legacy.iter().map(Vec::as_slice));
    let get_kind = |payload: &[u8]| match payload[1] {
        0 => "vote request",
        1 => "vote",
        2 => ["legacy key request", "legacy key page", "legacy slot request", "legacy slot page"]
            [usize::from(payload[2])],
        _ => ["request", "page", "ack", "ack response", "departure"][usize::from(payload[2])],
    };
    let counts = std::iter::once(20).chain(std::iter::repeat(1));
    let payloads =
        payloads.zip(counts).flat_map(|(payload, count)| std::iter::repeat_n(payload, count));
    let copies = payloads.flat_map(|payload| {
        let corrupted = corrupter.corrupt(get_kind(payload), payload);
        let mut copy = [&bytes[..start], &corrupted, padding].concat();
        for (at, length) in [(4, copy.len()), (header + 8, corrupted.len())] {
            copy[at..at + 4].copy_from_slice(&(length as u32).to_be_bytes());
        }
        copy
    });
    *bytes = copies.chain(bytes.iter().copied()).collect();
}

#[test]
fn cluster_bus() {
    MessageCorrupter::run("cluster_bus", 11, |corrupter, rng| {
        let cluster = Cluster::start(
            short_timeout_builder().clock(&Clock::running_from("2027-01-02T10:00:00Z")),
            2,
            1,
        );
        let start_proxy = |node: &Server| {
            let (proxy, corrupter) = (FaultProxy::start(node.port() + 10_000), corrupter.clone());
            proxy.set_mutator(move |bytes| prepend_corrupt_copies(&corrupter, bytes));
            node.client()
                .assert_ok(format!("CONFIG SET cluster-announce-bus-port {}", proxy.port()));
            proxy
        };
        let proxies = Vec::from_iter(cluster.nodes.iter().map(start_proxy));
        for node in &cluster.nodes[..2] {
            wait_until("the node uses the proxies", || {
                let table = node.client().call("CLUSTER NODES").text();
                proxies.iter().all(|proxy| table.contains(&format!("@{}", proxy.port())))
            });
        }
        // With an unresponsive replica, its primary requests votes.
        cluster.nodes[2].pause();
        for key in ["serial", "job", "lock", "stock"].repeat(2) {
            let slot = cluster.get_slot(key);
            let owner = cluster.get_slot_owner(slot);
            run_all_command_groups(&cluster.nodes[owner], rng);
            // With no keys, only the bus can carry the owner's records.
            cluster.nodes[owner].client().assert_ok("FLUSHALL");
            let line = format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(1 - owner));
            [1 - owner, owner]
                .iter()
                .for_each(|node| _ = cluster.nodes[*node].client().call(&line));
            run_all_command_groups(&cluster.nodes[1 - owner], rng);
        }
        corrupter.wait_for_next("vote");
        cluster.nodes[2].resume();
        cluster.nodes.iter().for_each(assert_healthy);
    });
}
