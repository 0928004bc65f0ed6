//! The dataset rolls back while the ledger is intact.

use std::fs;
use std::time::Duration;

use harness::{Pair, Replica, Server, generate_token};

use crate::{
    HOLDER, aof_builder, assert_no_duplicate_grants, claim_tick, copy_files, create_sale,
    default_config_builder, grant_all,
};

/// Returns a server that lost its redo log, and restarted from a snapshot with the sale but none of the grants.
fn start_crashed_server() -> Server {
    let mut server = default_config_builder().start();
    create_sale(&server);
    server.client().assert_ok("SAVE");
    grant_all(&server);
    server.restart_after_power_cut();
    server
}

#[test]
fn repeated_kill_9_on_default_config_grants_nothing_twice() {
    let mut server = start_crashed_server();
    assert_no_duplicate_grants(&server);
    for stop in [Server::kill, Server::shutdown, Server::kill] {
        stop(&mut server);
        server.restart();
        assert_no_duplicate_grants(&server);
    }
}

#[test]
fn clean_shutdown_without_save_grants_nothing_twice() {
    let mut server = default_config_builder().config("save \"\"").start();
    create_sale(&server);
    grant_all(&server);
    server.shutdown();
    server.restart();
    assert_no_duplicate_grants(&server);
}

#[test]
fn replica_synced_from_a_crashed_primary_grants_nothing_twice() {
    let mut primary = default_config_builder().start();
    let replica = Replica::start(default_config_builder(), &primary);
    create_sale(&primary);
    primary.client().assert_ok("SAVE");
    grant_all(&primary);
    primary.restart_after_power_cut();
    replica.wait_for_sync(&primary);
    assert_no_duplicate_grants(&primary);
    replica.wait_for_sync(&primary);
    replica.promote();
    assert_no_duplicate_grants(&replica);
}

#[test]
fn truncated_aof_grants_nothing_twice_with_or_without_reboot() {
    for has_rebooted in [true, false] {
        let (mut server, earlier) = (aof_builder().start(), tempfile::tempdir().unwrap());
        create_sale(&server);
        copy_files(server.dir(), earlier.path(), "appendonlydir");
        grant_all(&server);
        server.kill();
        copy_files(earlier.path(), server.dir(), "");
        server.remove_redo_log();
        if has_rebooted {
            server.reconfigure(|builder| builder.simulate_reboot());
        }
        server.restart();
        assert_no_duplicate_grants(&server);
    }
}

#[test]
fn reboot_that_loses_only_the_last_aof_order_is_detected() {
    let (mut server, earlier) = (aof_builder().start(), tempfile::tempdir().unwrap());
    create_sale(&server);
    server.client().assert_ok("STOCK.RESERVE sale ann first");
    copy_files(server.dir(), earlier.path(), "appendonlydir");
    server.client().assert_ok("STOCK.RESERVE sale ann second");
    server.kill();
    copy_files(earlier.path(), server.dir(), "");
    server.reconfigure(|builder| builder.simulate_reboot());
    server.restart();
    server.client().call("STOCK.RESERVE sale bob third").assert_error("UNSURE", "RESUME");
}

#[test]
fn old_snapshot_restored_after_clean_shutdown_grants_nothing_twice() {
    let mut server = default_config_builder().start();
    create_sale(&server);
    server.client().assert_ok("SAVE");
    let old = fs::read(server.dir().join("dump.rdb")).unwrap();
    grant_all(&server);
    server.shutdown();
    fs::write(server.dir().join("dump.rdb"), old).unwrap();
    server.restart_after_power_cut();
    assert_no_duplicate_grants(&server);
}

#[test]
fn disabled_aof_is_not_treated_as_complete() {
    let mut server = aof_builder().start();
    create_sale(&server);
    server.client().assert_ok("CONFIG SET appendonly no");
    grant_all(&server);
    server.restart_after_power_cut();
    assert_no_duplicate_grants(&server);
}

#[test]
fn resend_gets_its_tick_and_a_later_tick_is_granted() {
    let server = start_crashed_server();
    let mut client = server.client();
    let tick = claim_tick(&mut client, HOLDER).number();
    assert_eq!(tick, harness::unix_ms("2027-01-02T10:00:00Z"));
    client.assert_ok(format!("JOB.DONE billing {HOLDER}"));
    server.clock().advance(Duration::from_secs(3600));
    assert_eq!(claim_tick(&mut client, &generate_token()).number(), tick + 3_600_000);
}

#[test]
fn lease_and_its_extension_survive_a_crash() {
    let mut server = default_config_builder().start();
    let leased = |token: &str| format!("JOB.CLAIM export {token} EVERY 1m LEASE 1m");
    server.client().call(leased(HOLDER)).number();
    server.client().assert_ok(format!("JOB.EXTEND export {HOLDER} 1h"));
    server.restart();
    server.clock().advance(Duration::from_secs(600));
    server.client().call(leased(&generate_token())).assert_nil();
    server.client().assert_ok(format!("JOB.EXTEND export {HOLDER} 1h"));
}

#[test]
fn only_forget_lets_a_tick_run_again() {
    let mut server = default_config_builder().start();
    claim_tick(&mut server.client(), HOLDER).number();
    for removal in ["FLUSHALL", "DEL billing", "RENAME billing other"] {
        server.client().call(removal);
        claim_tick(&mut server.client(), &generate_token()).assert_nil();
    }
    server.client().assert_ok("JOB.FORGET billing");
    server.shutdown();
    server.restart();
    claim_tick(&mut server.client(), &generate_token()).number();
}

#[test]
fn job_forget_applies_through_the_aof_and_on_a_replica() {
    let mut primary = aof_builder().start();
    let replica = Replica::start(default_config_builder(), &primary);
    claim_tick(&mut primary.client(), HOLDER).number();
    primary.client().assert_ok("JOB.FORGET billing");
    replica.wait_for_sync(&primary);
    primary.restart();
    replica.wait_for_sync(&primary);
    primary.client().call("JOB.INFO billing").assert_nil();
    replica.promote();
    claim_tick(&mut replica.client(), &generate_token()).number();
}

#[test]
fn lock_doubt_ends_when_lost_locks_expire_and_a_long_lock_keeps_its_holder() {
    let server = start_crashed_server();
    let mut client = server.client();
    assert!((1..=50_000).contains(&client.get_info_int("serialock_doubt_locks_ms")));
    let mut waiter = server.start_waiter("LOCK.ACQUIRE other 10s WAIT 1h");
    server.clock().advance(Duration::from_secs(51));
    waiter.read().number();
    client.call("LOCK.ACQUIRE short 10s").number();

    client.call("LOCK.ACQUIRE long 10s").assert_nil();
    client.assert_ok(format!("LOCK.EXTEND long {HOLDER} 2h"));
    client.assert_ok(format!("LOCK.RELEASE long {HOLDER}"));
    client.call("LOCK.ACQUIRE long 10s").number();
}

#[test]
fn restored_lock_is_released_by_del() {
    let mut server = default_config_builder().start();
    server.client().call("LOCK.ACQUIRE long 1h").number();
    server.restart_after_power_cut();
    let mut client = server.client();
    client.call("LOCK.ACQUIRE other 1s").number();
    client.call("LOCK.ACQUIRE long 1h").assert_nil();
    assert_eq!(client.call("DEL long"), 1);
    client.call("LOCK.ACQUIRE long 1h").number();
}

#[test]
fn sale_in_doubt_confirms_only_what_cannot_oversell() {
    for has_cancelled in [false, true] {
        let mut server = default_config_builder().start();
        let mut client = server.client();
        client.assert_ok("STOCK.SET sale 3 LIMIT 0 HOLD 1m");
        client.pipeline(["live", "late"].map(|order| format!("STOCK.RESERVE sale ann {order}")));
        client.assert_ok("SAVE");
        client.assert_ok("STOCK.RESERVE sale ann lost");
        if has_cancelled {
            client.assert_ok("STOCK.CANCEL sale live");
        }
        server.restart_after_power_cut();
        let mut client = server.client();
        client.call("STOCK.CONFIRM sale lost").assert_error("UNSURE", "crash");
        let live = client.call("STOCK.CONFIRM sale live");
        assert!(if has_cancelled { live.is_error("UNSURE") } else { live == "OK" }, "{live:?}");
        server.clock().advance(Duration::from_secs(61));
        client.call("STOCK.CONFIRM sale late").assert_error("UNSURE", "RESUME");
        client.call("STOCK.CANCEL sale late").assert_error("UNSURE", "RESUME");
    }
}

#[test]
fn renamed_sale_is_not_sold_again_under_its_old_name() {
    for (change, db, name) in [("RENAME sale other", 0, "other"), ("SWAPDB 0 1", 1, "sale")] {
        let mut server = default_config_builder().start();
        create_sale(&server);
        let mut client = server.client();
        client.pipeline(["SAVE", change, &format!("SELECT {db}")]);
        client.assert_ok(format!("STOCK.RESERVE {name} ann first QTY 10"));
        server.restart_after_power_cut();
        server.client().call("STOCK.RESERVE sale bob second").assert_error("UNSURE", "sale");
    }
}

#[test]
fn sale_doubt_follows_rename_move_and_migrate() {
    for (change, db, name) in
        [("RENAME sale other", 0, "other"), ("SWAPDB 0 1", 1, "sale"), ("MOVE sale 1", 1, "sale")]
    {
        let server = start_crashed_server();
        let mut client = server.client();
        client.pipeline([change, &format!("SELECT {db}")]);
        client.call(format!("STOCK.RESERVE {name} bob second")).assert_error("UNSURE", name);
        client.assert_ok("SERIALOCK.RESUME");
        client.assert_ok(format!("STOCK.RESERVE {name} bob second"));
    }
    for has_aof in [false, true] {
        let mut server = start_crashed_server();
        let mut client = server.client();
        if has_aof {
            client.assert_ok("CONFIG SET appendonly yes");
            client.wait_for_info("aof_rewrites", 1);
            server.wait_for_aof_rewrite();
            server.reconfigure(|builder| builder.config("appendonly yes"));
        }
        client.assert_ok("RENAME sale other");
        server.shutdown();
        server.restart();
        server.client().call("STOCK.RESERVE other bob second").assert_error("UNSURE", "other");
    }
    for is_replacing in [false, true] {
        let (from, to) = (start_crashed_server(), default_config_builder().start());
        is_replacing.then(|| create_sale(&to));
        from.client().assert_ok(format!("MIGRATE 127.0.0.1 {} sale 0 30000 REPLACE", to.port()));
        to.client().call("STOCK.RESERVE sale bob second").assert_error("UNSURE", "sale");
    }
}

#[test]
fn migrated_sale_keeps_its_doubt_epoch_at_its_first_write() {
    let (from, to) = (start_crashed_server(), default_config_builder().start());
    from.client().assert_ok(format!("MIGRATE 127.0.0.1 {} sale 0 30000", to.port()));
    let mut client = to.client();
    let doubt = client.call("STOCK.INFO sale").field("doubt").int();
    client.assert_ok("STOCK.SEED sale bob second");
    client.assert_ok(format!("STOCK.RESUME sale {doubt} 10"));
}

#[test]
fn resumed_migrated_sale_has_no_doubt_after_a_failover() {
    let (from, to) = (start_crashed_server(), Pair::start_with(default_config_builder()));
    from.client().assert_ok(format!("MIGRATE 127.0.0.1 {} sale 0 30000", to.primary.port()));
    let mut client = to.primary.client();
    client.call("STOCK.SET sale 100").assert_error("UNSURE", "sale");
    client.assert_ok("SERIALOCK.RESUME");
    client.assert_ok("STOCK.SET sale 100");
    client.assert_ok("STOCK.RESERVE sale bob second");
    to.replica.promote();
    to.replica.client().assert_ok("STOCK.RESERVE sale carol third");
}

#[test]
fn lock_info_shows_a_long_lock_whose_key_was_lost() {
    let server = start_crashed_server();
    let info = server.client().call("LOCK.INFO long");
    assert_eq!(info.field("token"), HOLDER);
    assert!((3_000_000..=3_600_000).contains(&info.field("ttl").int()), "{info:?}");
}

#[test]
fn doubt_is_logged_once_reported_in_info_and_cleared_permanently_by_resume() {
    let mut server = start_crashed_server();
    let mut client = server.client();
    assert_no_duplicate_grants(&server);
    assert_eq!(server.log().matches("in doubt about 1 sales").count(), 1);
    assert_eq!(server.log().matches("in doubt about locks").count(), 1);
    assert_eq!(client.get_info("serialock_doubt"), "lost_data");
    assert_eq!(client.get_info_int("serialock_doubt_sales"), 1);

    let mut waiter = server.start_waiter("LOCK.ACQUIRE other 10s WAIT 1h");
    client.assert_ok("SERIALOCK.RESUME");
    waiter.read().number();
    assert_eq!(client.get_info("serialock_doubt"), "none");
    client.call("LOCK.ACQUIRE long 10s").assert_nil();
    server.shutdown();
    server.restart();
    server.client().assert_ok("STOCK.RESERVE sale bob second");
}

#[test]
fn del_clears_doubt_for_one_sale_and_flushall_for_all() {
    let server = start_crashed_server();
    let mut client = server.client();
    client.call("DEL sale");
    client.assert_ok("STOCK.SET sale 1");

    let server = start_crashed_server();
    let mut client = server.client();
    client.assert_ok("FLUSHALL");
    client.assert_ok("STOCK.SET sale 1");
    client.call("LOCK.ACQUIRE short 1s").number();
    client.call("LOCK.ACQUIRE long 1s").number();
}
