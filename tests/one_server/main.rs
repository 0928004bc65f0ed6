//! A standalone server grants nothing twice after any data loss, and enters doubt only when
//! necessary.

mod clocks;
mod crashes;
mod disks;
mod doctor;
mod ended_keys;
mod eviction;
mod ledgers;
mod lock_modes;
mod migration;
mod no_doubt;
mod redo_log;
mod redo_log_faults;
mod relocated_sales;
mod retention;
mod rollbacks;
mod takeover;

use std::fs;
use std::path::Path;

use harness::{Builder, Client, Clock, Server, generate_token};

const HOLDER: &str = "5f0c9d1e-8a47-4c1b";
const START: &str = "2027-01-02T10:00:30Z";

/// The snapshot rules of Debian's `redis.conf`, and no AOF.
fn default_config_builder() -> Builder {
    Server::builder().clock(&Clock::running_from(START)).config("save 3600 1 300 100 60 10000")
}

fn aof_builder() -> Builder {
    default_config_builder().config("appendonly yes")
}

fn claim_tick(client: &mut Client, token: &str) -> harness::Reply {
    client.call(format!("JOB.CLAIM billing {token} EVERY 1h"))
}

/// Creates a sale of ten units, with no orders.
fn create_sale(server: &Server) {
    server.client().assert_ok("STOCK.SET sale 10 LIMIT 0");
}

/// Grants a short lock, a long lock, a tick and all of the sale's units.
fn grant_all(server: &Server) {
    let mut client = server.client();
    client.call(format!("LOCK.ACQUIRE short 50s TOKEN {HOLDER}")).number();
    client.call(format!("LOCK.ACQUIRE long 1h TOKEN {HOLDER}")).number();
    claim_tick(&mut client, HOLDER).number();
    client.assert_ok("STOCK.RESERVE sale ann first QTY 10");
}

/// Asserts that no other client gets any of the grants of [`grant_all`].
#[track_caller]
fn assert_no_duplicate_grants(server: &Server) {
    let mut client = server.client();
    client.call("LOCK.ACQUIRE short 10s").assert_nil();
    client.call("LOCK.ACQUIRE long 10s").assert_nil();
    let tick = claim_tick(&mut client, &generate_token());
    assert!(tick.is_nil() || tick.is_error("UNSURE"), "{tick:?}");
    // As an application does at startup.
    let set = client.call("STOCK.SET sale 10 LIMIT 0");
    let order = client.call("STOCK.RESERVE sale bob second");
    assert!(order.is_nil() || (set.is_error("UNSURE") && order.is_error("UNSURE")), "{order:?}");
}

/// Asserts that every command group grants immediately.
#[track_caller]
fn assert_no_doubt(server: &Server) {
    let (mut client, name) = (server.client(), generate_token());
    assert_eq!(client.get_info("serialock_doubt"), "none");
    let fence = client.call(format!("LOCK.ACQUIRE lock{name} 10s")).text();
    client.assert_ok(format!("LOCK.RELEASE lock{name} {fence}"));
    client.call(format!("JOB.CLAIM job{name} {name} EVERY 1h")).number();
    client.call(format!("SERIAL.NEXT serial{name} 7")).text();
    client.assert_ok("STOCK.SET sale 10 LIMIT 0");
    assert_eq!(client.call("STOCK.RESERVE sale bob unsold QTY 11 WHY"), "SOLDOUT");
    assert!(!server.log().contains("in doubt"), "{}", server.log());
}

/// Copies the files and directories whose names start with `prefix`.
fn copy_files(from: &Path, to: &Path, prefix: &str) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let copy = to.join(entry.file_name());
        match entry.file_name().to_str().unwrap().starts_with(prefix) {
            true if entry.path().is_dir() => copy_files(&entry.path(), &copy, ""),
            true => _ = fs::copy(entry.path(), copy).unwrap(),
            false => {}
        }
    }
}
