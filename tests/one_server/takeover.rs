//! A second process starts on the directory before the first has stopped, as in a rolling update.

use harness::{Builder, Server};

use crate::{
    aof_builder, assert_no_doubt, assert_no_duplicate_grants, create_sale, default_config_builder,
    grant_all,
};

const SERIAL: &str = "SERIAL.NEXT plain 7 RESET NEVER FORMAT {n}";

fn check_takeover(builder: Builder, stop: fn(&mut Server)) {
    let mut first = builder.clone().start();
    create_sale(&first);
    first.client().call(SERIAL).number();
    first.client().assert_ok("SAVE");
    let second = builder.config(format!("dir {}", first.dir().display())).start();
    let mut client = second.client();
    for line in [SERIAL, "LOCK.ACQUIRE short 10s", "STOCK.CONFIRM sale first"] {
        client.call(line).assert_error("IOERR", "another server is using it");
    }

    grant_all(&first);
    let last = (0..100).map(|_| first.client().call(SERIAL).number()).max().unwrap();
    stop(&mut first);
    client.wait_for_info("serialock_ledger_status", "ok");
    assert!(client.call(SERIAL).number() > last);
    assert_eq!(client.call("STOCK.INFO sale").field("sold"), 10);
    assert_no_duplicate_grants(&second);
    assert_no_doubt(&second);
}

#[test]
fn second_process_takes_over_after_a_shutdown() {
    check_takeover(default_config_builder(), Server::shutdown);
}

#[test]
fn second_process_takes_over_after_a_crash() {
    check_takeover(default_config_builder(), Server::kill);
}

#[test]
fn second_process_takes_over_with_an_aof() {
    check_takeover(aof_builder(), Server::shutdown);
}

#[test]
fn sale_that_the_first_process_flushed_does_not_sell_again() {
    let mut first = default_config_builder().start();
    create_sale(&first);
    first.client().assert_ok("SAVE");
    let second = default_config_builder().config(format!("dir {}", first.dir().display())).start();
    first.client().assert_ok("STOCK.RESERVE sale ann first QTY 10");
    first.client().assert_ok("FLUSHDB");
    first.shutdown();
    second.client().wait_for_info("serialock_ledger_status", "ok");
    assert_ne!(second.client().call("STOCK.RESERVE sale bob second"), "OK");
}

#[test]
fn replica_in_its_primarys_directory_does_not_take_over() {
    let mut primary = default_config_builder().start();
    primary.client().call(SERIAL).number();
    let replica = default_config_builder()
        .config(format!("dir {}", primary.dir().display()))
        .config(format!("replicaof 127.0.0.1 {}", primary.port()))
        .start();
    replica.client().wait_for_info("master_link_status", "up");
    primary.shutdown();
    std::thread::sleep(std::time::Duration::from_secs(1));
    primary.restart();
    assert_eq!(primary.client().get_info("serialock_ledger_status"), "ok");
}
