//! The records of deleted and flushed keys leave the ledger, without a loss of protection.

use std::fs;

use harness::{Client, Server, generate_token, wait_until};

use crate::{aof_builder, default_config_builder};

/// Runs `template` for `count` values of `$N`, on many connections so that the calls share commits.
fn create_keys(server: &Server, template: &str, count: usize) {
    let mut clients = server.connect_clients(200);
    for start in (0..count).step_by(clients.len()) {
        for (index, client) in (start..).zip(&mut clients) {
            client.send(template.replace("$N", &index.to_string()));
        }
        clients.iter_mut().for_each(|client| assert_eq!(client.read().code(), None));
    }
}

fn count_records(client: &mut Client) -> i64 {
    client.get_info_int("serialock_ledger_keys")
}

/// Stops the server, and starts it from `snapshot` with its current ledger and no redo log.
fn restore_snapshot(server: &mut Server, snapshot: &[u8]) {
    server.shutdown();
    server.remove_redo_log();
    fs::write(server.dir().join("dump.rdb"), snapshot).unwrap();
    server.restart();
}

fn take_snapshot(server: &Server) -> Vec<u8> {
    server.client().assert_ok("SAVE");
    fs::read(server.dir().join("dump.rdb")).unwrap()
}

#[test]
fn flush_removes_the_records_of_its_database_from_memory_and_from_the_file() {
    let mut server = default_config_builder().start();
    let mut client = server.client();
    let others = ["STOCK.SET sale 1", "LOCK.ACQUIRE lock 1h", "LOCK.ACQUIRE shared 1h SHARED"];
    for db in [1, 2] {
        client.assert_ok(format!("SELECT {db}"));
        client.pipeline(others);
    }

    create_keys(&server, "STOCK.SET sale:$N 1", 4000);
    create_keys(&server, "LOCK.ACQUIRE lock:$N 1h", 2000);
    create_keys(&server, "LOCK.ACQUIRE shared:$N 1h SHARED", 2000);

    assert_eq!(count_records(&mut client), 8006);
    client.pipeline(["SELECT 0", "FLUSHDB ASYNC", "STOCK.SET sale:7 1"]);
    assert_eq!(count_records(&mut client), 7);
    client.pipeline(["SELECT 1", "FLUSHDB"]);
    assert_eq!(count_records(&mut client), 4);

    server.shutdown();
    server.restart();
    assert_eq!(count_records(&mut server.client()), 4);
    server.client().assert_ok("FLUSHALL");
    server.client().call("LOCK.ACQUIRE other 1h").number();
    server.restart();
    assert_eq!(count_records(&mut server.client()), 1);
}

#[test]
fn memory_of_flushed_or_deleted_sales_returns() {
    const SALE_COUNT: usize = 10_000;
    for is_flushed in [true, false] {
        let server = default_config_builder().start();
        let mut client = server.client();
        // Allocates what the first sale and the connections need.
        create_keys(&server, "STOCK.SET first:$N 1", 200);
        client.wait_for_info("connected_clients", 1);
        let initial_bytes = client.get_info_int("used_memory");
        create_keys(&server, &format!("STOCK.SET {:x<200}$N 1", ""), SALE_COUNT);
        client.assert_ok(format!("CONFIG SET maxmemory {}", initial_bytes + (2 << 20)));
        client.call("SET plain value").assert_error("OOM", "");
        if is_flushed {
            client.assert_ok("FLUSHALL");
        } else {
            let deletions = (0..SALE_COUNT).map(|index| format!("DEL {:x<200}{index}", ""));
            client.pipeline_in_chunks(&Vec::from_iter(deletions));
        }
        wait_until("the server accepts writes", || client.call("SET plain value") == "OK");
    }
}

#[test]
fn old_snapshot_of_a_sale_whose_record_was_removed_is_in_doubt() {
    for removal in ["DEL ended", "RENAME ended renamed", "FLUSHDB", "SWAPDB 0 5"] {
        let mut server = default_config_builder().start();
        let mut client = server.client();
        client.pipeline(["SELECT 1", "STOCK.SET idle 1", "SELECT 0", "STOCK.SET ended 1"]);
        let snapshot = take_snapshot(&server);
        if removal.starts_with("SWAPDB") {
            client.pipeline([removal, "SELECT 5", "STOCK.RESERVE ended ann first"]);
        } else {
            client.pipeline(["STOCK.RESERVE ended ann first", removal]);
            let has_new_key = removal.starts_with("RENAME");
            client.wait_for_info("serialock_ledger_keys", 1 + i64::from(has_new_key));
        }
        restore_snapshot(&mut server, &snapshot);
        let mut client = server.client();
        client.call("STOCK.RESERVE ended bob second").assert_error("UNSURE", "");
        if !removal.starts_with("SWAPDB") {
            client.assert_ok("SELECT 1");
            client.assert_ok("STOCK.RESERVE idle bob second");
        }
    }
}

#[test]
fn crash_puts_a_saved_sale_whose_record_was_removed_in_doubt() {
    for removal in ["DEL sale", "FLUSHDB"] {
        let mut server = default_config_builder().start();
        let mut client = server.client();
        client.pipeline(["STOCK.SET sale 1", "SAVE", "STOCK.RESERVE sale ann first", removal]);
        client.wait_for_info("serialock_ledger_keys", 0);
        server.restart();
        let reply = server.client().call("STOCK.RESERVE sale bob second");
        assert!(reply.is_error("UNSURE"), "{removal}: {reply:?}");
    }
}

#[test]
fn flush_ends_any_number_of_doubts() {
    let mut server = default_config_builder().start();
    server.client().pipeline(["SELECT 1", "STOCK.SET other 1"]);
    let snapshot = take_snapshot(&server);
    server.client().pipeline(["SELECT 1", "STOCK.SET other 2"]);
    create_keys(&server, "STOCK.SET sale:$N 1", 1200);
    restore_snapshot(&mut server, &snapshot);
    let mut client = server.client();
    assert_eq!(client.get_info_int("serialock_doubt_sales"), 1201);
    client.assert_ok("FLUSHDB");
    assert_eq!(client.get_info_int("serialock_doubt_sales"), 1);
    client.assert_ok("STOCK.SET sale:7 1");
}

#[test]
fn replay_of_an_earlier_deletion_does_not_end_a_doubt() {
    for removal in ["DEL sale", "FLUSHALL"] {
        let mut server =
            aof_builder().config("maxmemory 8mb\nmaxmemory-policy volatile-ttl").start();
        let mut client = server.client();
        client.pipeline(["STOCK.SET sale 1", removal]);
        client.pipeline(["STOCK.SET sale 1", "STOCK.RESERVE sale ann first", "EXPIRE sale 3600"]);
        crate::eviction::evict_keys(&server, &mut client, "sale");
        client.wait_for_info("serialock_doubt_sales", 1);
        server.shutdown();
        server.restart();
        server.client().call("STOCK.SET sale 1").assert_error("UNSURE", "");
    }
}

#[test]
fn doctor_names_the_jobs_that_hold_memory_after_a_flush_and_how_to_free_it() {
    let server = default_config_builder().start();
    let mut client = server.client();
    create_keys(&server, &format!("JOB.CLAIM job:$N {} EVERY 1h", generate_token()), 3000);
    client.pipeline(["FLUSHALL", "CONFIG SET maxmemory 1mb"]);
    let diagnosis = client.call("SERIALOCK.DOCTOR").text();
    assert!(diagnosis.contains("3000 are jobs") && diagnosis.contains("JOB.FORGET"), "{diagnosis}");
    let mut cursor = "0".to_owned();
    for page_count in 1.. {
        assert!(page_count <= 100, "the scan of 3000 jobs does not end");
        let page = client.call(format!("SERIALOCK.SCAN JOB {cursor} COUNT 200"));
        let keys = page.array()[1].array().iter().map(|entry| entry.field("key").text());
        assert!(
            client
                .pipeline(keys.map(|key| format!("JOB.FORGET {key}")))
                .iter()
                .all(|reply| *reply == "OK")
        );
        cursor = page.array()[0].text();
        if cursor == "0" {
            break;
        }
    }
    client.wait_for_info("serialock_ledger_keys", 0);
    assert!(!client.call("SERIALOCK.DOCTOR").text().contains("JOB.FORGET"));
}
