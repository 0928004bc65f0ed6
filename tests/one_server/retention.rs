//! Ledger records expire without causing a duplicate grant.

use std::time::Duration;

use harness::{Server, generate_token, wait_until};

use crate::{aof_builder, claim_tick, create_sale, default_config_builder, grant_all};

/// Stops the server, and restarts it as if it had run for `days`.
fn simulate_uptime(server: &mut Server, days: u64) {
    server.shutdown();
    let ledger = rusqlite::Connection::open(server.dir().join("dump.rdb.ledger")).unwrap();
    ledger
        .execute("UPDATE state SET running_hours = running_hours + ?", [days as u32 * 24])
        .unwrap();
    drop(ledger);
    server.clock().advance(Duration::from_secs(days * 86_400));
    server.restart();
}

#[test]
fn records_of_every_command_group_expire() {
    let mut server = default_config_builder().start();
    create_sale(&server);
    grant_all(&server);
    server.client().pipeline(["SERIAL.NEXT k 7", "ID.NEXT id", "FLUSHALL"]);
    server.client().call("LOCK.ACQUIRE long 1h").number();
    assert_eq!(server.client().get_info_int("serialock_ledger_keys"), 4);
    simulate_uptime(&mut server, 50);
    server.client().wait_for_info("serialock_ledger_keys", 0);
}

#[test]
fn infrequent_job_and_idle_sale_are_retained_while_needed() {
    let mut server = default_config_builder().start();
    let yearly = || format!("JOB.CLAIM report {} CRON @yearly", generate_token());
    server.client().call(yearly()).number();
    claim_tick(&mut server.client(), &generate_token()).number();
    create_sale(&server);
    server.client().call("DEL report billing");
    simulate_uptime(&mut server, 300);
    server.client().wait_for_info("serialock_ledger_keys", 2);
    server.client().call(yearly()).assert_nil();
}

#[test]
fn clock_rollback_into_an_expired_period_is_rejected() {
    let mut server = default_config_builder().start();
    server.client().call("SERIAL.NEXT k 7").text();
    simulate_uptime(&mut server, 50);
    let mut client = server.client();
    client.wait_for_info("serialock_ledger_keys", 0);
    for has_issued_since in [false, true] {
        if has_issued_since {
            client.call("SERIAL.NEXT k 7").text();
        }
        server.clock().step_ms(-50 * 86_400_000);
        client.call("SERIAL.NEXT k 7").assert_error("ERR", "clock");
        server.clock().step_ms(50 * 86_400_000);
    }
}

#[test]
fn forgotten_job_leaves_the_ledger_and_its_replay_erases_no_newer_run() {
    let mut server = aof_builder().start();
    let mut client = server.client();
    for _ in 0..2 {
        claim_tick(&mut client, &generate_token()).number();
        client.assert_ok("JOB.FORGET billing");
    }
    client.wait_for_info("serialock_ledger_keys", 0);
    server.restart();
    server.client().wait_for_info("serialock_ledger_keys", 0);
    claim_tick(&mut server.client(), &generate_token()).number();
    server.client().call("DEL billing");
    server.restart();
    claim_tick(&mut server.client(), &generate_token()).assert_nil();
}

#[test]
fn forget_frees_memory_and_its_replay_erases_no_newer_record() {
    let mut server = aof_builder().start();
    let mut client = server.client();
    let next = |key| format!("SERIAL.NEXT k{key} 0 FORMAT {{n}}");
    client.call(next(0));
    let before = client.get_info_int("used_memory");
    let mut clients = server.connect_clients(50);
    for (index, client) in clients.iter_mut().enumerate() {
        (0..200).for_each(|key| client.send(next(index * 200 + key)));
    }
    clients.iter_mut().for_each(|client| (0..200).for_each(|_| _ = client.read().number()));
    drop(clients);
    client.pipeline((0..10_000).map(|key| format!("SERIAL.FORGET k{key}")));
    client.wait_for_info("serialock_ledger_keys", 0);
    wait_until("the memory is freed", || client.get_info_int("used_memory") < before + 400_000);

    assert_eq!(client.call(next(7)), "1");
    server.restart();
    let mut client = server.client();
    assert_eq!(client.call(next(7)), "33");
    assert_eq!(client.call(next(8)), "1");
}
