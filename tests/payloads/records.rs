//! Valid records of every ledger namespace, and their corruption.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use fastrand::Rng;
use harness::{Replica, Server};
use rusqlite::{Connection, params};

use crate::campaign::builder;
use crate::envelope::Envelope;
use crate::mutation::mutate;
use crate::samples::{SERIAL, run_setup_commands};

pub const LEDGER: &str = "dump.rdb.ledger";
/// The version of a payload of records.
const VERSION: u8 = 2;
const FORGOTTEN_COUNTERS: u8 = 9;
const SLOT_DOUBTS: u8 = 21;
const SLOT_MARGINS: u8 = 22;
const SALE_WATERMARKS: u8 = 41;
const SLOT_SOURCES: u8 = 45;
/// This namespace is only in memory.
const HOLDER_RECEIPTS: u8 = 46;
const REVOCATIONS: u8 = 47;
/// A revocation, two that only a format 1 ledger produces, a replica's local doubt, two that take time to
/// appear, and those that only a cluster has.
const RARE_RECORDS: [(u8, &[u8], &[u8]); 9] = [
    (REVOCATIONS, b"\x80\0\0\0\0\0\0\0\0\0\0\x01ab", b"\x01\x02\x02\x02\x01b"),
    (2, b"\0\0\0\0serial", b"\x01\x01"),
    (3, b"", b"\x01\x01\x0b127.0.0.1:0"),
    (8, b"", b"\x01\x01\x01"),
    (FORGOTTEN_COUNTERS, b"", b"\x01\x02\x80\xc0\x02"),
    (SALE_WATERMARKS, b"", b"\x01\x02\x01\0\x04\x01\x05\0\0\0\0a"),
    (SLOT_DOUBTS, b"\x7f\xff\xff\xff\0\x07", b"\x01\x02\x02\0\0\x01\0\x02\x02\x02"),
    (SLOT_MARGINS, b"\x7f\xff\xff\xff\0\x07", b"\x01\x05\x04\x03\x02"),
    (SLOT_SOURCES, b"", b"\x01\x02\x01\x01a\x01\0\x07\x01\x01b\x01\x08\x09\0\0"),
];
/// This namespace is never a record in a file or a snapshot: it is stored as the shutdown
/// checkpoint.
const CURSOR_CHECKPOINTS: u8 = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Record {
    pub namespace: u8,
    pub name: Vec<u8>,
    pub payload: Vec<u8>,
}

/// The files of a stopped server.
pub struct DataDirectory {
    pub snapshot: Vec<u8>,
    pub ledger: Vec<u8>,
}

#[derive(Default)]
pub struct Samples {
    pub directories: Vec<DataDirectory>,
    /// The ledger copy in each directory's snapshot.
    pub copies: Vec<Envelope>,
    pub in_files: BTreeSet<Record>,
    pub in_snapshots: BTreeSet<Record>,
}

pub static RECORDS: LazyLock<Samples> = LazyLock::new(collect_samples);

/// Drives a server through every state that produces a distinct kind of record.
fn collect_samples() -> Samples {
    let mut samples = Samples::default();
    let evicting = builder().config("maxmemory 1gb").config("maxmemory-policy volatile-lru");
    let mut server =
        evicting.config("serialock.confirm-timeout 20000").config("shutdown-timeout 0").start();
    run_setup_commands(&server, |_| {});
    let serial = Envelope::dump(&mut server.client(), SERIAL.name);
    server.client().call("SERIALOCK.VERIFY").text();
    server.client().assert_ok("SAVE");
    samples.add(&server, &serial);

    // A power cut loses a sale and a lock, and the operator accepts that.
    for line in ["STOCK.RESERVE stock c lost", "LOCK.ACQUIRE lost 1m"] {
        assert_eq!(server.client().call(line).code(), None, "{line}");
    }
    server.restart_after_power_cut();
    for line in ["SAVE", "SERIALOCK.RESUME MARGIN 5", "SAVE"] {
        server.client().assert_ok(line);
        samples.add(&server, &serial);
    }

    // The ledger is rebuilt from the snapshot, and one key is seeded.
    server.shutdown();
    fs::remove_file(server.dir().join(LEDGER)).unwrap();
    server.restart();
    for line in ["SERIAL.SEED other 5", "SAVE", "SERIALOCK.RESUME"] {
        server.client().assert_ok(line);
        samples.add(&server, &serial);
    }
    server.client().call("SERIAL.NEXT bookmarked 7").text();
    server.shutdown();
    samples.add(&server, &serial);

    // A proposal waits for a replica.
    server.restart();
    let replica = Replica::start(builder(), &server);
    replica.proxy.black_hole();
    let _waiter = server.start_waiter("SERIAL.NEXT serial 4 RESET MONTH FOR proposed");
    server.shutdown();
    samples.add(&server, &serial);

    for (namespace, name, payload) in RARE_RECORDS {
        let record = Record { namespace, name: name.into(), payload: payload.into() };
        let is_shared =
            [FORGOTTEN_COUNTERS, SLOT_DOUBTS, SLOT_MARGINS, SLOT_SOURCES].contains(&namespace);
        samples.in_snapshots.extend(is_shared.then(|| record.clone()));
        samples.in_files.insert(record);
    }
    let all = samples.in_files.iter().chain(&samples.in_snapshots);
    let sampled = BTreeSet::from_iter(
        all.map(|record| record.namespace).chain([CURSOR_CHECKPOINTS, HOLDER_RECEIPTS]),
    );
    assert_eq!(sampled, namespaces(), "each namespace needs a sample");
    samples
}

fn namespaces() -> BTreeSet<u8> {
    let source = include_str!("../../src/ledger/namespace.rs");
    let number = |line: &str| line.split_once(": u8 = ")?.1.strip_suffix(';')?.parse().ok();
    source.lines().filter_map(number).collect()
}

impl Samples {
    fn add(&mut self, server: &Server, serial: &Envelope) {
        // A running server keeps its ledger locked.
        let copy = tempfile::tempdir().unwrap();
        for name in [LEDGER, &format!("{LEDGER}-wal")] {
            _ = fs::copy(server.dir().join(name), copy.path().join(name));
        }
        let file = Connection::open(copy.path().join(LEDGER)).unwrap();
        let mut select = file.prepare("SELECT namespace, name, record FROM records").unwrap();
        let rows = select.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap);
        self.in_files.extend(rows.map(|(namespace, name, payload)| Record {
            namespace,
            name,
            payload,
        }));
        drop(select);
        file.close().unwrap();

        let snapshot = fs::read(server.dir().join("dump.rdb")).unwrap();
        let aux = serial.find_aux_data(&snapshot);
        self.in_snapshots.extend(aux.payloads.iter().flat_map(|payload| decode_records(payload)));
        self.copies.push(aux);
        self.directories
            .push(DataDirectory { snapshot, ledger: fs::read(copy.path().join(LEDGER)).unwrap() });
    }
}

fn decode_records(payload: &[u8]) -> Vec<Record> {
    let mut rest = payload.strip_prefix(&[VERSION]).expect("the present version");
    let next =
        || postcard::take_from_bytes(rest).ok().map(|(record, after)| (rest = after, record).1);
    std::iter::from_fn(next).collect()
}

impl Record {
    /// Chooses a record from `valid`, uniformly by namespace, and corrupts it.
    pub fn corrupted(rng: &mut Rng, valid: &BTreeSet<Self>) -> Self {
        let namespace =
            rng.choice(BTreeSet::from_iter(valid.iter().map(|record| record.namespace)));
        let own = Vec::from_iter(valid.iter().filter(|record| Some(record.namespace) == namespace));
        let mut record = rng.choice(own).unwrap().clone();
        match rng.u8(..20) {
            0 => record.namespace = rng.u8(..45),
            1 => mutate(rng, &mut record.name),
            2 => record.name.clone_from(&rng.choice(valid).unwrap().name),
            _ => mutate(rng, &mut record.payload),
        }
        record
    }

    /// Encodes the record as in a snapshot, in `serialock._record`, in a ledger upload and on the
    /// Cluster bus.
    pub fn encode(&self) -> Vec<u8> {
        [vec![VERSION], postcard::to_vec(self).unwrap()].concat()
    }
}

/// Corrupts one record or the shutdown checkpoint in a ledger file, and gives it a valid checksum.
pub fn corrupt_ledger_file(rng: &mut Rng, path: &Path) -> String {
    let file = Connection::open(path).unwrap();
    file.execute_batch("PRAGMA synchronous = OFF; UPDATE state SET open_as = NULL").unwrap();
    let checksum = |bytes: &[u8]| i64::from(crc32fast::hash(bytes));
    let checkpoint = file.query_row("SELECT payload FROM parting_notes", [], |row| row.get(0));
    if let Some(mut checkpoint) = checkpoint.ok().filter(|_| rng.u8(..4) == 0) {
        mutate(rng, &mut checkpoint);
        let update = "UPDATE parting_notes SET payload = ?, checksum = ?";
        file.execute(update, params![checkpoint, checksum(&checkpoint)]).unwrap();
        return format!("the shutdown checkpoint {checkpoint:?}");
    }
    let record = Record::corrupted(rng, &RECORDS.in_files);
    let Record { namespace, name, payload } = &record;
    let sum = checksum(&[&name[..], payload].concat()) + i64::from(*namespace);
    let row = params![namespace, name, payload, sum];
    file.execute("REPLACE INTO records VALUES (?, ?, ?, 0, ?)", row).unwrap();
    format!("{record:?}")
}
