//! A sale that Redis's own commands gave another key survives a crash there, or is in doubt there.

use std::time::Duration;

use harness::{Client, Server, wait_until};

use crate::redo_log::{crash_after, list_builders, wait_for_next_iteration};
use crate::{HOLDER, default_config_builder};

/// Commands that bring the sale in `draft` of database 0 to a key, and that database and key.
const RELOCATIONS: [(&[&str], u8, &str); 7] = [
    (&["RENAME draft live"], 0, "live"),
    (&["MOVE draft 1"], 1, "draft"),
    (&["COPY draft live DB 2", "DEL draft"], 2, "live"),
    (&["MULTI", "RENAME draft middle", "RENAME middle live", "MOVE live 3", "EXEC"], 3, "live"),
    (&["STOCK.SET live 99", "RENAME draft live"], 0, "live"),
    (&["SWAPDB 0 1"], 1, "draft"),
    (&["SWAPDB 0 1", "FLUSHDB", "SWAPDB 1 2"], 2, "draft"),
];

fn create_draft(client: &mut Client) {
    client.assert_ok("STOCK.SET draft 10 LIMIT 0");
    client.assert_ok("STOCK.RESERVE draft ann first QTY 6");
}

fn run_commands(client: &mut Client, commands: &[&str]) {
    client.pipeline(commands).iter().for_each(|reply| assert_eq!(reply.code(), None));
    wait_for_next_iteration(client);
}

fn connect(server: &Server, db: u8) -> Client {
    let mut client = server.client();
    client.assert_ok(format!("SELECT {db}"));
    client
}

#[track_caller]
fn assert_sold_units(server: &Server, (db, key): (u8, &str), expected: i64) {
    let info = connect(server, db).call(format!("STOCK.INFO {key}"));
    assert_eq!(info.field("sold"), expected, "{key} in database {db}");
    assert_eq!(server.client().get_info_int("serialock_doubt_sales"), 0, "{key} in database {db}");
}

#[track_caller]
fn assert_in_doubt(server: &Server, (db, key): (u8, &str)) {
    connect(server, db).call(format!("STOCK.SET {key} 10")).assert_error("UNSURE", key);
}

#[test]
fn sale_from_after_the_snapshot_returns_under_its_new_key() {
    for builder in list_builders() {
        for (commands, db, key) in RELOCATIONS {
            let mut server = builder.clone().start();
            crash_after(&mut server, |client| {
                create_draft(client);
                run_commands(client, commands);
            });
            assert_sold_units(&server, (db, key), 6);
            assert_eq!(server.client().call("EXISTS draft middle"), 0, "{commands:?}");
            connect(&server, db).assert_ok(format!("STOCK.RESERVE {key} bob second"));
            server.restart();
            assert_sold_units(&server, (db, key), 7);
        }
    }
}

#[test]
fn sale_in_the_snapshot_follows_its_key_or_is_in_doubt_after_a_swap() {
    for (commands, db, key) in RELOCATIONS {
        let mut server = default_config_builder().start();
        let mut client = server.client();
        create_draft(&mut client);
        // The log's entries from a snapshot's last epoch could rebuild the sale.
        client.pipeline(["SAVE", "STOCK.SET other 1", "SAVE"]);
        run_commands(&mut client, commands);
        server.restart();
        if commands[0].starts_with("SWAPDB") {
            assert_in_doubt(&server, (db, key));
        } else {
            let mut client = connect(&server, db);
            client.assert_ok(format!("STOCK.RESERVE {key} bob second QTY 4"));
            client.call(format!("STOCK.RESERVE {key} bob third")).assert_nil();
        }
    }
}

#[test]
fn power_cut_puts_the_new_key_in_doubt() {
    // The last one flushes the sale's only record.
    for &(commands, db, key) in &RELOCATIONS[..6] {
        let mut server = default_config_builder().start();
        let mut client = server.client();
        create_draft(&mut client);
        run_commands(&mut client, commands);
        // Waits for a ledger commit, which includes the earlier writes.
        client.call("LOCK.ACQUIRE other 1h").number();
        server.restart_after_power_cut();
        assert_in_doubt(&server, (db, key));
    }
}

#[test]
fn rotation_of_two_sales_keeps_the_orders_of_both() {
    for builder in list_builders() {
        let mut server = builder.start();
        run_commands(&mut server.client(), &["STOCK.SET live 5", "STOCK.RESERVE live ann old"]);
        server.client().assert_ok("SAVE");
        crash_after(&mut server, |client| {
            create_draft(client);
            client.multi([
                "RENAME live archive",
                "RENAME draft live",
                "STOCK.RESERVE live bob second STREAM orders",
            ]);
            client.assert_ok("STOCK.SET draft 1");
        });
        for _ in 0..2 {
            for (key, expected) in [("archive", 1), ("live", 7), ("draft", 0)] {
                assert_sold_units(&server, (0, key), expected);
            }
            assert_eq!(server.client().call("XLEN orders"), 1);
            server.restart();
        }
    }
}

#[test]
fn restore_replace_keeps_an_identical_sale_and_puts_another_in_doubt() {
    for (is_identical, has_power_cut) in [(true, false), (false, false), (true, true)] {
        let mut server = default_config_builder().start();
        let mut client = server.client();
        create_draft(&mut client);
        let payload = client.call("DUMP draft");
        if !is_identical {
            client.assert_ok("STOCK.RESERVE draft bob second");
        }
        let arguments = [b"RESTORE", &b"draft"[..], b"0", payload.bytes(), b"REPLACE"];
        assert_eq!(client.call_args(&arguments), "OK");
        client.call("LOCK.ACQUIRE other 1h").number();
        if has_power_cut {
            server.restart_after_power_cut()
        } else {
            server.restart()
        }
        if is_identical && !has_power_cut {
            assert_sold_units(&server, (0, "draft"), 6);
        } else {
            assert_in_doubt(&server, (0, "draft"));
        }
    }
}

#[test]
fn doubt_follows_a_rename_through_a_crash() {
    let mut server = default_config_builder().start();
    create_draft(&mut server.client());
    run_commands(&mut server.client(), &["SAVE", "STOCK.RESERVE draft bob lost"]);
    server.restart_after_power_cut();
    run_commands(&mut server.client(), &["RENAME draft live"]);
    server.restart();
    assert_in_doubt(&server, (0, "live"));
}

#[test]
fn new_key_is_found_among_many_keys() {
    let mut server = default_config_builder().start();
    let mut client = server.client();
    client.assert_ok("DEBUG POPULATE 100000");
    create_draft(&mut client);
    client.assert_ok("RENAME draft live");
    client.assert_ok("STOCK.SET draft 1");
    client.wait_for_info("serialock_ledger_keys", 2);
    server.restart();
    assert_sold_units(&server, (0, "live"), 6);
}

#[test]
fn crash_before_the_new_key_is_found_puts_the_old_key_and_new_sales_in_doubt() {
    let mut server = default_config_builder().config("serialock.redo-log-size 4mb").start();
    let mut client = server.client();
    create_draft(&mut client);
    client.pipeline(["MULTI", "RENAME draft live", "DEBUG SLEEP 30"]);
    // The position of the end of the sale ring, which is written after each entry.
    let read_end = || std::fs::read(server.get_redo_log_path()).unwrap()[56..64].to_vec();
    let previous_end = read_end();
    client.send("EXEC");
    wait_until("the rename is logged", || read_end() != previous_end);
    server.restart();
    let info = server.client().call("STOCK.INFO draft");
    assert_eq!(info.field("sold"), 6);
    assert_in_doubt(&server, (0, "live"));
    let mut client = server.client();
    for key in ["live", "draft"] {
        let doubt = client.call(format!("STOCK.INFO {key}")).field("doubt").int();
        client.assert_ok(format!("STOCK.RESUME {key} {doubt} 10"));
    }
    client.assert_ok("STOCK.SET later 1");
    server.restart();
    server.client().assert_ok("STOCK.SET latest 1");
    assert_sold_units(&server, (0, "draft"), 6);
}

#[test]
fn sale_returns_with_the_expiry_that_it_had_at_its_latest_change() {
    for builder in list_builders() {
        let mut server = builder.start();
        run_commands(&mut server.client(), &["STOCK.SET kept 9", "EXPIRE kept 100", "SAVE"]);
        crash_after(&mut server, |client| {
            run_commands(client, &["STOCK.SET draft 9", "EXPIRE draft 500", "PERSIST kept"]);
            client.assert_ok("STOCK.RESERVE draft ann first ALSO kept 1");
            run_commands(client, &["RENAME draft live"]);
        });
        for _ in 0..2 {
            assert!((300..=500).contains(&server.client().call("TTL live").int()));
            assert_eq!(server.client().call("TTL kept"), -1);
            server.restart();
        }
        server.kill();
        server.clock().advance(Duration::from_secs(600));
        server.restart();
        assert_eq!(server.client().call("EXISTS live"), 0);
    }
}

#[test]
fn lock_follows_a_swap_and_a_rename_once_it_is_extended() {
    let mut server = default_config_builder().start();
    let mut client = server.client();
    for key in ["swapped", "draft"] {
        client.call(format!("LOCK.ACQUIRE {key} 1h TOKEN {HOLDER}")).number();
    }
    let extend = format!("LOCK.EXTEND renamed {HOLDER} 1h");
    run_commands(&mut client, &["RENAME draft renamed", &extend, "SWAPDB 0 1"]);
    server.restart();
    assert_eq!(connect(&server, 1).call("MGET swapped renamed").texts(), [HOLDER; 2]);
}
