//! The ledger's files: their location, and the behaviour when they are corrupt or missing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use harness::{Server, wait_until};

use crate::checker::{COUNTERS, UniquenessChecker};
use crate::{NEXT, assert_above, builder};

const LEDGER: &str = "dump.rdb.ledger";
const WAL: &str = "dump.rdb.ledger-wal";

type Files = BTreeMap<PathBuf, Vec<u8>>;
type Corruption = fn(&Path);

fn read_files(server: &Server) -> Files {
    let paths = fs::read_dir(server.dir()).unwrap().map(|entry| entry.unwrap().path());
    let ledger_paths =
        paths.filter(|path| path.file_name().unwrap().to_string_lossy().starts_with(LEDGER));
    ledger_paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

pub fn remove_files(server: &Server) {
    read_files(server).into_keys().for_each(|path| fs::remove_file(path).unwrap());
}

/// Resumes with no margin, so that only the server's records prevent duplicates.
#[track_caller]
pub fn restart_and_resume(server: &mut Server, doubt: &str) {
    server.restart();
    assert_eq!(server.client().get_info("serialock_doubt"), doubt);
    server.client().assert_ok("SERIALOCK.RESUME");
}

fn restore_files(server: &Server, files: &Files) {
    remove_files(server);
    files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
}

fn edit_file(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Serials fail, while locks work once any doubt about them has ended.
#[track_caller]
fn assert_out_of_service(server: &Server, status: &str) {
    assert_no_serials(server, status);
    let mut client = server.client();
    if status == "unreadable" {
        client.call("LOCK.ACQUIRE lock 10s").assert_nil();
        server.clock().step_ms(61_000);
    }
    let fence = client.call("LOCK.ACQUIRE lock 10s").number();
    client.assert_ok(format!("LOCK.RELEASE lock {fence}"));
}

/// Serials reply `IOERR` and name the ledger, and `INFO` gives the cause.
#[track_caller]
fn assert_no_serials(server: &Server, status: &str) {
    let mut client = server.client();
    for line in COUNTERS.into_iter().chain(["SERIAL.NEXT new 7", "SERIAL.SEED new 900000000"]) {
        client.call(line).assert_error("IOERR", "ledger");
        client.eval(line).assert_error("IOERR", "ledger");
    }
    assert_eq!(client.get_info("serialock_ledger_status"), status);
    assert_ne!(client.get_info("serialock_ledger_error"), "");
}

#[test]
fn ledger_is_created_on_first_use() {
    let server = builder().start();
    let mut client = server.client();
    client.assert_ok("CACHE.SET page 10s value");
    assert_eq!(client.get_info("serialock_ledger_status"), "unused");
    assert!(read_files(&server).is_empty());
    UniquenessChecker::start(&server, 1);
    assert_eq!(client.get_info("serialock_ledger_status"), "ok");
    assert_eq!(client.get_info_int("serialock_ledger_keys"), 3);
    assert!(server.dir().join(LEDGER).exists());
}

#[test]
fn ledger_is_named_after_the_snapshot_unless_it_is_set() {
    let other_directory = tempfile::tempdir().unwrap();
    let absolute = other_directory.path().join("numbers.db").display().to_string();
    for (setting, name) in [
        ("dbfilename shop.rdb".to_owned(), "shop.rdb.ledger"),
        ("serialock.ledger numbers.db".to_owned(), "numbers.db"),
        (format!("serialock.ledger {absolute}"), &absolute),
    ] {
        let mut server = builder().config(setting).start();
        let mut checker = UniquenessChecker::start(&server, 1);
        assert_eq!(
            server.client().call("CONFIG GET serialock.ledger").field("serialock.ledger"),
            name
        );
        assert!(server.dir().join(name).exists() && read_files(&server).is_empty());
        server.restart();
        checker.issue(&server, 1);
    }
}

#[test]
fn corrupt_or_newer_ledger_is_rejected_unmodified_and_works_once_repaired() {
    let corruptions: [(&str, Corruption); 6] = [
        ("empty", |path| edit_file(path, Vec::clear)),
        ("truncated", |path| edit_file(path, |bytes| bytes.truncate(bytes.len() / 2))),
        ("header overwritten", |path| edit_file(path, |bytes| bytes[..100].fill(b'x'))),
        ("pages zeroed", |path| edit_file(path, |bytes| bytes[4096..].fill(0))),
        ("another program's", |path| {
            fs::remove_file(path).unwrap();
            run_sql(path, "CREATE TABLE customers (name)");
        }),
        ("newer", |path| run_sql(path, "PRAGMA user_version = 200")),
    ];
    let mut server = builder().start();
    let mut checker = UniquenessChecker::start(&server, 50);
    for (name, corrupt) in corruptions {
        println!("the ledger is {name}");
        server.shutdown();
        let (ledger, intact) = (server.dir().join(LEDGER), read_files(&server));
        // Checkpoints the WAL into the file, so that the corruption affects the only copy.
        run_sql(&ledger, "PRAGMA wal_checkpoint(TRUNCATE)");
        corrupt(&ledger);
        let corrupted = fs::read(&ledger).unwrap();
        server.restart();
        assert_out_of_service(&server, "unreadable");
        server.shutdown();
        assert!(fs::read(&ledger).unwrap() == corrupted, "a ledger that is {name} was written to");
        restore_files(&server, &intact);
        server.restart();
        checker.issue(&server, 1);
    }
}

fn run_sql(path: &Path, sql: &str) {
    rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn commits_lost_from_the_wal_are_detected_at_every_start() {
    let corruptions: [Corruption; 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| edit_file(path, Vec::clear),
        |path| edit_file(path, |bytes| bytes.truncate(bytes.len() / 2)),
        |path| edit_file(path, |bytes| bytes[5000] ^= 1),
    ];
    for corrupt in corruptions {
        let mut server = builder().start();
        let mut checker = UniquenessChecker::start(&server, 100);
        server.kill();
        let intact = read_files(&server);
        corrupt(&server.dir().join(WAL));
        for _ in 0..2 {
            server.restart();
            assert_out_of_service(&server, "unreadable");
            server.shutdown();
        }
        restore_files(&server, &intact);
        restart_and_resume(&mut server, "copied");
        checker.issue(&server, 1);
    }
}

#[test]
fn flipped_bit_in_a_row_gives_ioerr_or_has_no_effect() {
    let mut server = builder().start();
    UniquenessChecker::start(&server, 50);
    server.shutdown();
    let ledger = server.dir().join(LEDGER);
    run_sql(&ledger, "PRAGMA wal_checkpoint(TRUNCATE)");
    let intact = read_files(&server);
    let row =
        intact[&ledger].windows(5).position(|window| window == b"daily").expect("the key's row");
    // The row's bytes, and the count of rows in the header of its page.
    for offset in (row - 8..row + 32).chain([row / 4096 * 4096 + 4]) {
        restore_files(&server, &intact);
        edit_file(&ledger, |bytes| {
            // Clearing the highest bit makes any number smaller.
            if let Some(byte) = bytes.get_mut(offset) {
                *byte ^= 1 << byte.checked_ilog2().unwrap_or(0);
            }
        });
        server.restart();
        println!("flipped a bit at {offset}");
        UniquenessChecker::with_highest(50).issue_unless_error(&server, "IOERR");
        server.kill();
    }
}

#[test]
fn moving_a_corrupt_ledger_away_recovers_from_the_snapshot() {
    let mut server = builder().config("save 3600 1").start();
    let mut checker = UniquenessChecker::start(&server, 50);
    server.client().call("DEL daily");
    server.shutdown();
    fs::write(server.dir().join(LEDGER), "not a ledger").unwrap();
    server.restart();
    assert_out_of_service(&server, "unreadable");
    server.client().call(NEXT).assert_error("IOERR", "aside");
    server.shutdown();
    remove_files(&server);
    restart_and_resume(&mut server, "rebuilt");
    checker.issue(&server, 1);
}

#[test]
fn ledger_corrupted_under_load_stops_serials_when_their_reservation_is_exhausted() {
    let corruptions: [Corruption; 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| {
            fs::copy(path, path.with_extension("copy")).unwrap();
            fs::rename(path.with_extension("copy"), path).unwrap();
        },
    ];
    for (corrupt, file) in
        corruptions.into_iter().flat_map(|corrupt| [(corrupt, LEDGER), (corrupt, WAL)])
    {
        let mut server = builder().start();
        let mut checker = UniquenessChecker::default();
        let errors = checker.run_under_load(server.port(), || corrupt(&server.dir().join(file)));
        assert!(errors.iter().all(|error| error.is_error("IOERR")), "{errors:?}");
        println!("corrupted {file}");
        checker.issue_until_error(&server, "IOERR");
        assert_out_of_service(&server, "failing");
        server.restart();
        server.client().assert_ok("SERIALOCK.RESUME");
        checker.issue_unless_error(&server, "IOERR");
    }
}

#[test]
fn full_disk_stops_serials_until_space_is_freed() {
    let mut server = builder().fillable_disk().start();
    let mut checker = UniquenessChecker::default();
    let errors = checker.run_under_load(server.port(), || server.fill_disk());
    assert!(errors.iter().all(|error| error.is_error("IOERR")), "{errors:?}");
    checker.issue_until_error(&server, "IOERR");
    assert_out_of_service(&server, "failing");
    server.free_disk();
    server.client().wait_for_info("serialock_ledger_status", "ok");
    checker.issue_without_gap(&server, 50);
    server.restart();
    checker.issue(&server, 1);
}

#[test]
fn stopping_on_a_full_disk_loses_nothing_already_stored() {
    for stop in [Server::kill, Server::shutdown] {
        let mut server = builder().fillable_disk().start();
        let mut checker = UniquenessChecker::start(&server, 50);
        server.fill_disk();
        checker.issue_until_error(&server, "IOERR");
        stop(&mut server);
        server.restart();
        checker.issue(&server, 1);
    }
}

#[test]
fn disk_that_is_full_at_first_use_leaves_no_broken_ledger() {
    for restart in [false, true] {
        let mut server = builder().fillable_disk().start();
        server.fill_disk();
        assert_out_of_service(&server, "failing");
        server.free_disk();
        if restart {
            server.restart();
        }
        wait_until("serials work", || server.client().call(NEXT) == "1");
    }
}

#[test]
fn ledger_that_cannot_be_created_gives_ioerr_until_it_can() {
    let mut server = builder().config("serialock.ledger volume/ledger").prepare();
    let volume = server.dir().join("volume");
    fs::create_dir(&volume).unwrap();
    server.restart();
    fs::remove_dir(&volume).unwrap();
    assert_no_serials(&server, "failing");
    // No file could record the lock for the next start.
    server.client().call("LOCK.ACQUIRE lock 10s").assert_error("IOERR", "ledger");
    fs::create_dir(&volume).unwrap();
    wait_until("serials work", || server.client().call(NEXT) == "1");
}

#[test]
fn second_server_cannot_share_a_ledger() {
    let first = builder().start();
    let mut checker = UniquenessChecker::start(&first, 5);
    let second = builder().config(format!("dir {:?}", first.dir())).start();
    assert_no_serials(&second, "unreadable");
    second.client().call("LOCK.ACQUIRE lock 10s").assert_error("IOERR", "another server");
    checker.issue_without_gap(&first, 100);
}

#[test]
fn server_does_not_overwrite_a_ledger_created_after_it_started() {
    let mut first = builder().start();
    let second = builder().config(format!("dir {:?}", first.dir())).start();
    let mut checker = UniquenessChecker::start(&first, 100);
    second.client().call(COUNTERS[0]).assert_error("IOERR", "ledger");
    first.shutdown();
    checker.issue_unless_error(&second, "IOERR");
    drop(second);
    first.restart();
    checker.issue(&first, 1);
}

#[test]
fn ledger_path_is_unchanged_by_config_set_dir() {
    let other_directory = tempfile::tempdir().unwrap();
    let mut server = builder().config("enable-protected-configs yes").start();
    let mut client = server.client();
    assert_eq!(client.call(NEXT), "1");
    client.assert_ok(format!("CONFIG SET dir {:?}", other_directory.path()));
    client.call(format!("{NEXT} COUNT 5000")).array();
    server.restart();
    assert_above(server.client().call(NEXT), 5001);
}

#[test]
fn save_and_restart_recovers_from_a_ledger_deleted_in_use() {
    let mut server = builder().start();
    let mut checker = UniquenessChecker::start(&server, 50);
    remove_files(&server);
    checker.issue_until_error(&server, "IOERR");
    server.client().pipeline(["DEL daily", "SAVE"]);
    server.shutdown();
    restart_and_resume(&mut server, "rebuilt");
    checker.issue(&server, 1);
}

#[test]
fn wal_deleted_during_a_commit_is_detected() {
    for _ in 0..5 {
        let server = builder().start();
        // Each new key needs a commit, so one is nearly always in progress.
        server.run_concurrent_clients(4, |index, client| {
            let mut replies = (0..2000).map(|n| {
                if (index, n) == (0, 20) {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                    fs::remove_file(server.dir().join(WAL)).unwrap();
                }
                client.call(format!("SERIAL.NEXT {index}:{n} 7"))
            });
            replies.any(|reply| reply.is_error("IOERR"))
        });
        assert_out_of_service(&server, "failing");
    }
}
