//! A redo log that is damaged, full or unwritable never crashes the server or passes for complete.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use harness::{Server, wait_until};

use crate::redo_log::reserve_orders;
use crate::{
    HOLDER, assert_no_doubt, assert_no_duplicate_grants, create_sale, default_config_builder,
    grant_all,
};

/// The offset of the sale ring in the file.
const FIRST_SEGMENT_OFFSET: u64 = 64 * 1024;

fn start_with_small_log() -> Server {
    default_config_builder().config("serialock.redo-log-size 4mb").start()
}

fn open_log(server: &Server) -> File {
    File::options().write(true).open(server.get_redo_log_path()).unwrap()
}

#[track_caller]
fn assert_sale_is_in_doubt(server: &Server) {
    server.client().call("STOCK.RESERVE sale bob second").assert_error("UNSURE", "sale");
    assert_no_duplicate_grants(server);
}

#[test]
fn damage_after_a_crash_causes_doubt() {
    let faults: [fn(&Server); 5] = [
        Server::remove_redo_log,
        |server| open_log(server).set_len(0).unwrap(),
        |server| open_log(server).set_len(FIRST_SEGMENT_OFFSET + 100).unwrap(),
        |server| open_log(server).write_all_at(b"damage", 20).unwrap(),
        |server| open_log(server).write_all_at(b"damage", FIRST_SEGMENT_OFFSET + 100).unwrap(),
    ];
    for inject_fault in faults {
        let mut server = start_with_small_log();
        create_sale(&server);
        grant_all(&server);
        server.kill();
        inject_fault(&server);
        for _ in 0..2 {
            server.restart();
            assert_sale_is_in_doubt(&server);
        }
    }
}

#[test]
fn older_copy_of_the_log_causes_doubt() {
    let mut server = start_with_small_log();
    create_sale(&server);
    let older = fs::read(server.get_redo_log_path()).unwrap();
    server.restart();
    grant_all(&server);
    server.shutdown();
    fs::remove_file(server.dir().join("dump.rdb")).unwrap();
    fs::write(server.get_redo_log_path(), older).unwrap();
    server.restart();
    assert_sale_is_in_doubt(&server);
}

#[test]
fn reboot_replays_what_is_valid_and_causes_doubt() {
    let mut server = start_with_small_log();
    create_sale(&server);
    grant_all(&server);
    server.reconfigure(|builder| builder.simulate_reboot());
    server.restart();
    assert_eq!(server.client().call("STOCK.INFO sale").field("sold"), 10);
    assert_eq!(server.client().call("GET short"), HOLDER);
    assert_sale_is_in_doubt(&server);
}

#[test]
fn log_that_is_truncated_or_deleted_while_in_use_causes_no_outage() {
    let faults: [fn(&Server); 2] =
        [Server::remove_redo_log, |server| open_log(server).set_len(0).unwrap()];
    for inject_fault in faults {
        let mut server = start_with_small_log();
        create_sale(&server);
        // The server then installs its own handler for `SIGBUS` again.
        server
            .client()
            .pipeline(["CONFIG SET crash-log-enabled no", "CONFIG SET crash-log-enabled yes"]);
        inject_fault(&server);
        server.client().assert_ok("STOCK.RESERVE sale ann unlogged");
        server.wait_for_log("the redo log is being written again");
        server.client().assert_ok("STOCK.SET later 1");
        server.restart();
        server.client().call("STOCK.SET sale 10").assert_error("UNSURE", "sale");
        server.client().assert_ok("STOCK.RESERVE later ann first");
    }
}

#[test]
fn crash_immediately_after_a_fault_of_the_log_loses_nothing_silently() {
    let faults: [fn(&Server); 4] = [
        Server::remove_redo_log,
        |server| open_log(server).set_len(0).unwrap(),
        // The header stays valid.
        |server| open_log(server).set_len(FIRST_SEGMENT_OFFSET).unwrap(),
        // The page stays mapped, so the next write raises no `SIGBUS`.
        |server| open_log(server).set_len(FIRST_SEGMENT_OFFSET + 100).unwrap(),
    ];
    for inject_fault in faults {
        let mut server = start_with_small_log();
        create_sale(&server);
        inject_fault(&server);
        grant_all(&server);
        server.restart();
        assert_no_duplicate_grants(&server);
    }
}

#[test]
fn full_disk_fails_the_log_until_there_is_space() {
    let mut server = default_config_builder().fillable_disk().start();
    server.fill_disk();
    create_sale(&server);
    let mut client = server.client();
    client.assert_ok("STOCK.RESERVE sale ann first");
    assert_eq!(client.get_info("serialock_redo_log_status"), "failed");
    server.free_disk();
    client.wait_for_info("serialock_redo_log_status", "ok");
    client.wait_for_info("serialock_ledger_status", "ok");
    server.restart();
    server.client().call("STOCK.SET sale 10").assert_error("UNSURE", "sale");
}

#[test]
fn failed_log_that_cannot_be_removed_stops_grants() {
    let mut server = default_config_builder().prepare();
    let path = server.get_redo_log_path();
    let strace = ["strace", "-Dfqqo/dev/null", "-e", "inject=/^unlink:error=EROFS", "-P"];
    let launcher = [&strace[..], &[path.to_str().unwrap()]].concat();
    server.reconfigure(|builder| builder.launcher(&launcher));
    server.restart();
    create_sale(&server);
    let obstruction = path.with_added_extension("new");
    fs::create_dir(&obstruction).unwrap();
    open_log(&server).set_len(FIRST_SEGMENT_OFFSET).unwrap();
    let mut client = server.client();
    client.call("STOCK.RESERVE sale ann first").assert_error("IOERR", "redo log");
    client.call("LOCK.ACQUIRE k 1s").assert_error("IOERR", "redo log");
    fs::remove_dir(obstruction).unwrap();
    client.wait_for_info("serialock_redo_log_status", "ok");
    client.assert_ok("STOCK.RESERVE sale ann first");
}

/// Asserts that the server ends with its own report of `SIGBUS`.
#[track_caller]
fn assert_crash_report(mut server: Server) {
    wait_until("the server exits", || !server.is_running());
    let log = server.log();
    assert!(log.contains("crashed by signal: 7"), "{log}");
    // The harness fails a test whose server has crashed.
    server.kill();
    fs::remove_file(server.dir().join("server.log")).unwrap();
}

#[test]
fn sigbus_from_another_process_reaches_the_crash_report() {
    let server = start_with_small_log();
    create_sale(&server);
    let status = Command::new("sh").args(["-c", &format!("kill -BUS {}", server.pid())]).status();
    assert!(status.unwrap().success());
    assert_crash_report(server);
}

#[test]
fn fault_outside_the_log_reaches_the_crash_report() {
    // The server maps a copy of the math library, which is then truncated.
    let mut server = start_with_small_log();
    let maps = fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap();
    let library = maps.split_whitespace().find(|word| word.ends_with("/libm.so.6")).unwrap();
    let (directory, copy) = (server.dir().to_owned(), server.dir().join("libm.so.6"));
    fs::copy(library, &copy).unwrap();
    server.reconfigure(|builder| builder.env("LD_LIBRARY_PATH", directory.to_str().unwrap()));
    server.restart();
    create_sale(&server);
    let mut client = server.client();
    File::options().write(true).open(copy).unwrap().set_len(0).unwrap();
    assert!(client.try_call("EVAL 'return math.sin(1)' 0").is_err());
    assert_crash_report(server);
}

#[test]
fn log_that_cannot_be_created_is_reported_and_retried() {
    let mut server = default_config_builder().prepare();
    let obstruction = server.get_redo_log_path().with_added_extension("new");
    fs::create_dir(&obstruction).unwrap();
    server.restart();
    create_sale(&server);
    grant_all(&server);
    let mut client = server.client();
    assert_eq!(client.get_info("serialock_redo_log_status"), "failed");
    assert!(client.call("SERIALOCK.DOCTOR").text().contains("cannot write the redo log"));
    assert_eq!(server.log().matches("cannot write the redo log").count(), 1);
    fs::remove_dir(obstruction).unwrap();
    client.wait_for_info("serialock_redo_log_status", "ok");
    server.restart();
    assert_sale_is_in_doubt(&server);
}

#[test]
fn full_log_causes_doubt_only_about_what_it_has_overwritten() {
    let (mut server, buyer) = (start_with_small_log(), "b".repeat(500));
    create_sale(&server);
    let mut client = server.client();
    client.assert_ok("STOCK.SET idle 1");
    client.assert_ok("SAVE");
    grant_all(&server);
    let replies = client.multi((0..7000).map(|order| format!("STOCK.CANCEL sale {buyer}{order}")));
    assert!(replies.array().iter().all(|reply| *reply == "OK"));
    client.assert_ok("STOCK.SET tea 100 LIMIT 0");
    reserve_orders(&mut client, 0..60);
    assert!(fs::metadata(server.get_redo_log_path()).unwrap().len() < 5 << 20);
    server.restart();
    assert_sale_is_in_doubt(&server);
    let mut client = server.client();
    assert_eq!(reserve_orders(&mut client, 60..160), 40);
    assert_eq!(client.get_info_int("serialock_doubt_locks_ms"), 0);
}

#[test]
fn lock_traffic_overwrites_no_order() {
    let (mut server, prefix) = (start_with_small_log(), "k".repeat(2000));
    create_sale(&server);
    grant_all(&server);
    server.client().multi((0..1000).map(|index| format!("LOCK.ACQUIRE {prefix}{index} 1m")));
    server.restart();
    assert_no_duplicate_grants(&server);
    let mut client = server.client();
    client.call(format!("LOCK.ACQUIRE {prefix}0 1m")).assert_nil();
    assert_eq!(client.get_info_int("serialock_doubt_sales"), 0);
}

#[test]
fn log_keeps_its_entries_when_its_size_changes() {
    let mut server = start_with_small_log();
    create_sale(&server);
    grant_all(&server);
    for size in ["64mb", "8mb"] {
        server.reconfigure(|builder| builder.config(format!("serialock.redo-log-size {size}")));
        server.restart();
        assert_no_duplicate_grants(&server);
        assert_no_doubt(&server);
    }
}
