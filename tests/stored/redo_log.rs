//! The redo log's format 1, with the fingerprints of sales in it, and its position in an AOF.
//!
//! The log is a sparse file, so the fixture has only its written parts, each named by its offset.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use harness::Server;
use xxhash_rust::xxh3::xxh3_64;

use crate::{OTHER_TOKEN, TOKEN, builder, copy_files, fixture_path, run_commands};

const LOG_BYTES: u64 = 4 * 1024 * 1024 + PART_BYTES as u64;
const PART_BYTES: usize = 64 * 1024;
/// The header's last field, which its checksum follows.
const BOOT_HASH_OFFSET: usize = 32;

fn save_fixture(server: &Server, name: &str) {
    let log = fs::read(server.get_redo_log_path()).unwrap();
    server.remove_redo_log();
    copy_files(server.dir(), &fixture_path(name, "files"), "dump.rdb");
    fs::create_dir_all(fixture_path(name, "log")).unwrap();
    for (index, part) in log.chunks(PART_BYTES).enumerate() {
        if let Some(last) = part.iter().rposition(|byte| *byte != 0) {
            let path = fixture_path(name, "log").join((index * PART_BYTES).to_string());
            fs::write(path, &part[..=last]).unwrap();
        }
    }
}

fn install_fixture(server: &Server, name: &str) {
    copy_files(&fixture_path(name, "files"), server.dir(), "");
    let log = File::create(server.get_redo_log_path()).unwrap();
    log.set_len(LOG_BYTES).unwrap();
    for part in fs::read_dir(fixture_path(name, "log")).unwrap().map(Result::unwrap) {
        let offset = part.file_name().to_str().unwrap().parse().unwrap();
        log.write_all_at(&fs::read(part.path()).unwrap(), offset).unwrap();
    }
    // A log is complete only in the boot that wrote it, so the header gets this boot's hash.
    let header = fs::read(fixture_path(name, "log").join("0")).unwrap();
    let boot_hash = xxh3_64(&fs::read("/proc/sys/kernel/random/boot_id").unwrap());
    let fields = [&header[..BOOT_HASH_OFFSET], &boot_hash.to_le_bytes()].concat();
    log.write_all_at(&[&fields[..], &xxh3_64(&fields).to_le_bytes()].concat(), 0).unwrap();
}

#[test]
#[ignore = "writes the fixture of a new format"]
fn write_redo_log_fixture() {
    let mut server = builder().config("serialock.redo-log-size 4mb").start();
    run_commands(
        &mut server.client(),
        &format!(
            "STOCK.SET tea 10 LIMIT 0 HOLD 1m
            STOCK.RESERVE tea ann saved STREAM orders
            LOCK.ACQUIRE released 1m TOKEN {TOKEN}
            SAVE
            STOCK.SET cup 5 LIMIT 0
            STOCK.RESERVE tea bob cart QTY 2 STREAM orders ALSO cup 1
            STOCK.CONFIRM tea saved STREAM orders
            STOCK.SET deleted 1
            DEL deleted
            STOCK.SET draft 3
            EXPIRE draft 86400
            STOCK.RESERVE draft ann first
            RENAME draft live
            COPY live copy
            LOCK.RELEASE released {TOKEN}
            LOCK.ACQUIRE held 1m TOKEN {TOKEN}
            LOCK.ACQUIRE pool 1m TOKEN {OTHER_TOKEN} PERMITS 2"
        ),
    );
    server.client().send("SHUTDOWN NOSAVE");
    server.wait_for_exit();
    save_fixture(&server, "redo-v1");
}

#[test]
fn redo_log_of_format_1_is_replayed() {
    let mut server = builder().prepare();
    install_fixture(&server, "redo-v1");
    server.restart();
    let mut client = server.client();
    assert_eq!(client.call("STOCK.GET tea saved").field("state"), "sold");
    assert_eq!(client.call("STOCK.GET tea cart").field("qty"), 2);
    assert_eq!(client.call("STOCK.GET cup cart").field("buyer"), "bob");
    assert_eq!(client.call("XLEN orders"), 4);
    assert_eq!(client.call("EXISTS deleted released"), 0);
    assert_eq!(client.call("EXISTS draft live copy"), 2);
    assert_eq!(client.call("STOCK.GET copy first").field("buyer"), "ann");
    assert!(client.call("TTL live").int() > 0);
    assert_eq!(client.call("GET held"), TOKEN);
    assert_eq!(client.call("LOCK.INFO pool").field("holders"), 1);
}

#[test]
#[ignore = "writes the fixture of a new format"]
fn write_aof_position_fixture() {
    let mut server = builder().config("serialock.redo-log-size 4mb\nappendonly yes").start();
    let commands = "LOCK.ACQUIRE earlier 1m\nLOCK.ACQUIRE deleted 1m\nDEL deleted\nPING";
    run_commands(&mut server.client(), commands);
    copy_files(&server.dir().join("appendonlydir"), &fixture_path("position-v1", "aof"), "");
    run_commands(&mut server.client(), &format!("LOCK.ACQUIRE later 1m TOKEN {TOKEN}"));
    server.kill();
    save_fixture(&server, "position-v1");
}

#[test]
fn replay_starts_at_an_aof_position_of_format_1() {
    let mut server = builder().config("appendonly yes").prepare();
    install_fixture(&server, "position-v1");
    copy_files(&fixture_path("position-v1", "aof"), &server.dir().join("appendonlydir"), "");
    server.restart();
    assert_eq!(server.client().call("EXISTS deleted"), 0);
    assert_eq!(server.client().call("GET later"), TOKEN);
}
