//! `STOCK.SEED`, `STOCK.RESUME`, and the `doubt` field of `STOCK.INFO`.

use std::fs;

use harness::{Client, Replica, Server, assert_same_data, assert_survives_reload};

use crate::{MINUTE, Shop, format_map, get_counts};

impl Shop {
    /// Saves, runs `lost`, and restarts from that snapshot as after a restore from a backup.
    #[track_caller]
    fn restore_snapshot_after(&mut self, lost: impl FnOnce(&mut Self)) {
        self.client.assert_ok("SAVE");
        let snapshot = fs::read(self.server.dir().join("dump.rdb")).unwrap();
        lost(self);
        self.restart_with(|name| name == "dump.rdb.ledger", &snapshot);
    }

    /// Restarts from a current snapshot alone, which puts the whole server in doubt.
    fn restart_without_ledger(&mut self) {
        self.client.assert_ok("SAVE");
        let snapshot = fs::read(self.server.dir().join("dump.rdb")).unwrap();
        self.restart_with(|_| false, &snapshot);
    }

    fn restart_with(&mut self, is_kept: fn(&str) -> bool, snapshot: &[u8]) {
        self.server.shutdown();
        for entry in fs::read_dir(self.server.dir()).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            if name.ends_with("-redo") || (name.starts_with("dump.rdb") && !is_kept(&name)) {
                fs::remove_file(entry.path()).unwrap();
            }
        }
        fs::write(self.server.dir().join("dump.rdb"), snapshot).unwrap();
        self.restart();
    }

    fn restart(&mut self) {
        self.server.restart();
        self.client = self.server.client();
    }

    #[track_caller]
    fn run_commands(&mut self, lines: &[&str]) {
        lines.iter().for_each(|line| self.client.assert_ok(line));
    }

    #[track_caller]
    fn resume(&mut self, arguments: &str) {
        let doubt = get_doubt(&mut self.client, "s").expect("the sale is in doubt");
        self.client.assert_ok(format!("STOCK.RESUME s {doubt} {arguments}"));
    }
}

fn get_doubt(client: &mut Client, key: &str) -> Option<i64> {
    let doubt = client.call(format!("STOCK.INFO {key}")).field("doubt");
    (!doubt.is_nil()).then(|| doubt.int())
}

#[test]
fn sale_is_recovered_with_no_moment_in_which_it_can_oversell() {
    let mut shop = Shop::open("4 HOLD 15m").with_cart_sales("1", "1");
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.restore_snapshot_after(|shop| {
        shop.assert_replies(&[
            ("CONFIRM a", "OK"),
            ("RESERVE bob b", "OK"),
            ("RESERVE cat c", "OK"),
        ]);
        shop.client.assert_ok("STOCK.RESERVE t ann a");
    });
    let doubt = get_doubt(&mut shop.client, "s").unwrap();
    assert_eq!(get_doubt(&mut shop.client, "u"), None);
    for seed in ["STOCK.SEED s ann a", "STOCK.SEED s bob b HELD"] {
        shop.client.assert_ok(seed);
        let refusal = shop.client.call("STOCK.RESERVE s dan d");
        refusal.assert_error("UNSURE", &format!("STOCK.RESUME the sale with doubt {doubt}"));
    }
    let resume = format!("STOCK.RESUME s {doubt} 4 MARGIN 1");
    shop.server.assert_change("s", &["stock.resume"], || shop.client.assert_ok(&resume));
    shop.assert_replies(&[
        ("CONFIRM b", "OK"),
        ("RESERVE ann second", "LIMIT"),
        ("RESERVE dan d", "OK"),
        ("RESERVE eve e", "SOLDOUT"),
    ]);
    assert_eq!(get_doubt(&mut shop.client, "s"), None);
    assert_eq!(shop.client.get_info_int("serialock_doubt_sales"), 1);
    shop.client.call("STOCK.RESERVE t bob b").assert_error("UNSURE", "'t'");

    // Another node runs the same recovery later.
    shop.client.assert_ok("STOCK.SET s 6");
    shop.server.assert_no_change("s", || {
        for line in ["STOCK.SEED s ann a", "STOCK.SEED s bob b HELD", &resume] {
            shop.client.assert_ok(line);
        }
    });
    assert_eq!(shop.get_counts(), [3, 1, 2]);
}

#[test]
fn lost_key_has_a_doubt_and_is_recreated() {
    let mut shop = Shop::open("1");
    shop.client.call("DEL s");
    shop.restore_snapshot_after(|shop| shop.client.assert_ok("STOCK.SET s 9 LIMIT 0"));
    let doubt = get_doubt(&mut shop.client, "s").unwrap();
    assert_eq!(
        format_map(&shop.client.call("STOCK.INFO s")),
        format!(
            "total=0 available=0 held=0 sold=0 orders=0 limit=1 hold=0 from=0 until=0 doubt={doubt}"
        )
    );
    shop.client.call("STOCK.INFO other").assert_nil();
    shop.run_commands(&["STOCK.SEED s ann a QTY 3", "STOCK.SEED s ann b QTY 2 HELD"]);
    assert_eq!(shop.get_counts(), [0, 2, 3]);
    shop.client.call("STOCK.CONFIRM s b").assert_error("UNSURE", "");
    shop.client.assert_ok("SAVE");
    shop.server.shutdown();
    shop.restart();
    assert_eq!(shop.get_counts(), [0, 2, 3]);
    shop.resume("9 LIMIT 0 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann c QTY 4", "OK"), ("RESERVE ann d", "SOLDOUT")]);
    shop.advance_clock(15 * MINUTE);
    assert_eq!(shop.get_counts(), [6, 0, 3]);
}

#[test]
fn resume_with_another_doubt_is_unsure() {
    let mut shop = Shop::open("5");
    shop.server.assert_rejected("s", "UNSURE", &[("STOCK.RESUME s 7 5", "STOCK.INFO")]);
    shop.restore_snapshot_after(|shop| shop.assert_replies(&[("RESERVE ann a", "OK")]));
    let first_doubt = get_doubt(&mut shop.client, "s").unwrap();
    shop.restore_snapshot_after(|shop| shop.client.assert_ok("STOCK.SEED s ann a"));
    let second_doubt = get_doubt(&mut shop.client, "s").unwrap().to_string();
    let calls = [(format!("STOCK.RESUME s {first_doubt} 5"), &*second_doubt)];
    shop.server.assert_rejected("s", "UNSURE", &calls);

    // A loss of the resumption itself is a further doubt.
    shop.restore_snapshot_after(|shop| shop.resume("5 MARGIN 1"));
    shop.client.call(format!("STOCK.RESUME s {second_doubt} 5")).assert_error("UNSURE", "");
}

#[test]
fn recovered_orders_above_the_total_never_become_available_or_sold() {
    let mut shop = Shop::open("2 HOLD 1m");
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.restore_snapshot_after(|shop| {
        shop.assert_replies(&[
            ("CANCEL a", "OK"),
            ("RESERVE bob b", "OK"),
            ("RESERVE cat c", "OK"),
        ]);
    });
    shop.run_commands(&["STOCK.SEED s bob b", "STOCK.SEED s cat c", "STOCK.SEED s dan d HELD"]);
    shop.resume("2");
    assert_survives_reload(&shop.server);
    assert_eq!(shop.get_counts(), [0, 2, 2]);
    shop.assert_replies(&[("CONFIRM a", "EXPIRED"), ("RESERVE eve e", "SOLDOUT")]);
    shop.advance_clock(MINUTE);
    assert_eq!(shop.get_counts(), [0, 0, 2]);
    shop.assert_replies(&[
        ("CONFIRM d", "EXPIRED"),
        ("CANCEL b REFUND", "OK"),
        ("RESERVE eve e", "OK"),
        ("CONFIRM e", "OK"),
        ("RESERVE fay f", "SOLDOUT"),
    ]);
}

#[test]
fn recovered_hold_is_not_sold_from_the_margin() {
    let mut shop = Shop::open("3 HOLD 1m");
    shop.restore_snapshot_after(|shop| {
        shop.assert_replies(&[("RESERVE ann a QTY 1", "OK"), ("CONFIRM a", "OK")]);
    });
    shop.run_commands(&[
        "STOCK.SEED s ann a",
        "STOCK.SEED s bob b HELD",
        "STOCK.SEED s cat c HELD",
    ]);
    shop.resume("3 MARGIN 1");
    shop.assert_replies(&[("CONFIRM b", "OK"), ("CONFIRM c", "EXPIRED")]);
    assert_eq!(shop.get_counts(), [0, 0, 2]);
}

#[test]
fn repeating_the_total_after_a_recovery_keeps_the_margin() {
    let mut shop = Shop::open("5");
    shop.restart_without_ledger();
    shop.resume("5 MARGIN 2");
    for command in ["STOCK.SET s 5", "STOCK.SET s 5 LIMIT 0", "DEBUG RELOAD", "STOCK.SET s 5"] {
        shop.client.assert_ok(command);
        assert_eq!(shop.get_counts(), [3, 0, 0], "after {command}");
    }
    shop.assert_replies(&[("RESERVE ann a QTY 3", "OK"), ("RESERVE bob b", "SOLDOUT")]);
    shop.run_commands(&["STOCK.SET s 3", "STOCK.SET s 5"]);
    assert_eq!(shop.get_counts(), [2, 0, 3]);
}

#[test]
fn one_sale_leaves_the_doubt_of_its_server_until_the_next_loss() {
    let mut shop = Shop::open("5").with_cart_sales("5", "5");
    shop.restart_without_ledger();
    shop.resume("5");
    let dump = shop.client.call("DUMP s");
    let replica = Replica::start_default(&shop.server);
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    assert_same_data(&shop.server, &replica);
    for server in [&shop.server, &*replica] {
        let doubts = ["s", "t"].map(|key| get_doubt(&mut server.client(), key).is_some());
        assert_eq!(doubts, [false, true]);
    }
    assert_eq!(shop.client.get_info("serialock_doubt"), "rebuilt");
    drop(replica);

    let other = Server::start();
    assert_eq!(other.client().call_args(&[b"RESTORE", &b"s"[..], b"0", dump.bytes()]), "OK");
    assert_eq!(get_doubt(&mut other.client(), "s"), None);
    shop.restart_without_ledger();
    assert!(get_doubt(&mut shop.client, "s").is_some());
}

#[test]
fn doubt_follows_a_rename_and_its_end_survives_an_aof_replay() {
    let mut shop = Shop::open("5");
    shop.client.assert_ok("RENAME s t");
    shop.restore_snapshot_after(|shop| shop.client.assert_ok("STOCK.RESERVE t ann a"));
    shop.client.assert_ok("CONFIG SET appendonly yes");
    shop.server.wait_for_aof_rewrite();
    shop.run_commands(&["RENAME t s", "STOCK.SEED s ann a"]);
    shop.resume("5 MARGIN 2");
    shop.client.assert_ok("RENAME s u");
    shop.server.shutdown();
    shop.server.reconfigure(|builder| builder.config("appendonly yes"));
    shop.restart();
    assert_eq!(get_doubt(&mut shop.client, "u"), None);
    assert_eq!(shop.client.call("STOCK.INFO u").field("available"), 2);
}

#[test]
fn promoted_replica_has_the_recovery() {
    let mut shop = Shop::open("5");
    shop.restore_snapshot_after(|shop| shop.assert_replies(&[("RESERVE ann a", "OK")]));
    let replica = Replica::start_default(&shop.server);
    assert_eq!(get_doubt(&mut replica.client(), "s"), get_doubt(&mut shop.client, "s"));
    shop.client.assert_ok("STOCK.SEED s ann a");
    shop.resume("5 MARGIN 1");
    shop.server.kill();
    replica.promote();
    assert_eq!(get_doubt(&mut replica.client(), "s"), None);
    assert_eq!(get_counts(&mut replica.client()), [3, 0, 1]);
}

#[test]
fn seed_imports_orders_up_to_the_total_and_undoes_no_later_state() {
    let mut shop = Shop::open("6 LIMIT 1 HOLD 1m FROM 2028-01-01T00:00:00Z");
    shop.run_commands(&[
        "STOCK.SEED s ann sold QTY 2",
        "STOCK.SEED s ann refunded",
        "STOCK.SEED s ann cancelled HELD",
        "STOCK.SEED s ann lapsed QTY 2 HELD",
        "STOCK.CANCEL s refunded REFUND",
        "STOCK.CANCEL s cancelled",
    ]);
    shop.advance_clock(MINUTE);
    shop.server.assert_no_change("s", || {
        for order in ["sold QTY 2 HELD", "refunded", "cancelled", "lapsed QTY 2 HELD"] {
            shop.client.assert_ok(format!("STOCK.SEED s ann {order}"));
        }
    });
    shop.client.assert_ok("STOCK.SEED s bob more QTY 3");
    let calls =
        [("STOCK.SEED s bob b QTY 2", "1 units"), ("STOCK.SEED s ann lapsed QTY 2", "STOCK.SET")];
    shop.server.assert_rejected("s", "FULL", &calls);
    let calls =
        [("STOCK.SEED s bob sold QTY 2", "another buyer"), ("STOCK.SEED t bob b", "no sale")];
    shop.server.assert_rejected("s", "ERR", &calls);
    shop.run_commands(&["STOCK.SET s 7", "STOCK.SEED s ann lapsed QTY 2"]);
    assert_eq!(shop.get_counts(), [0, 0, 7]);
}

#[test]
fn aof_replay_gives_a_renamed_sale_no_doubt_that_its_key_had_earlier() {
    for rewrites_aof in [false, true] {
        let mut shop = Shop::open("5");
        shop.restore_snapshot_after(|shop| shop.assert_replies(&[("RESERVE ann a", "OK")]));
        shop.client.assert_ok("CONFIG SET appendonly yes");
        shop.server.wait_for_aof_rewrite();
        shop.client.assert_ok("RENAME s doubted");
        shop.client.assert_ok("STOCK.SET s 5");
        if rewrites_aof {
            shop.server.rewrite_aof();
        }
        shop.client.assert_ok("RENAME s complete");
        shop.server.reconfigure(|builder| builder.config("appendonly yes"));
        for _ in 0..2 {
            shop.server.shutdown();
            shop.restart();
            // The second replay in one process must not depend on the first.
            for _ in 0..2 {
                assert!(get_doubt(&mut shop.client, "doubted").is_some());
                assert_eq!(get_doubt(&mut shop.client, "complete"), None);
                shop.client.assert_ok("DEBUG LOADAOF");
            }
        }
    }
}
