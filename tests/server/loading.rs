//! Settings, and loading and removing the module.

use harness::{Builder, Replica, Server, module_path};

use crate::builder;
use crate::samples::SAMPLES;
use crate::table::{COMMANDS, run_commands};

fn get_settings(server: &Server) -> [String; 4] {
    let all = server.client().call("CONFIG GET serialock.*");
    assert_eq!(all.map().len(), 10, "{all:?}");
    ["timezone", "ledger", "replica-grace", "confirm-timeout"]
        .map(|name| all.field(&format!("serialock.{name}")).text())
}

#[test]
fn settings_have_defaults_and_survive_a_config_rewrite() {
    let mut server = builder().start();
    assert_eq!(get_settings(&server), ["system", "dump.rdb.ledger", "30000", "1000"]);
    let mut client = server.client();
    client.assert_ok(
        "CONFIG SET serialock.replica-grace 86400000 serialock.confirm-timeout 86400000",
    );
    client.assert_ok("CONFIG SET serialock.timezone Asia/Tokyo serialock.replica-grace 0 serialock.confirm-timeout 5");
    client.assert_ok("CONFIG REWRITE");
    server.restart();
    assert_eq!(get_settings(&server), ["Asia/Tokyo", "dump.rdb.ledger", "0", "5"]);
}

const BAD_SETTINGS: [(&str, &str); 7] = [
    ("replica-grace", "86400001"),
    ("confirm-timeout", "86400001"),
    ("timezone", "Mars/Olympus"),
    ("replica-grace", "-1"),
    ("replica-grace", "30s"),
    ("confirm-timeout", "0"),
    ("time-zone", "UTC"),
];

#[test]
fn invalid_setting_is_rejected_at_run_time() {
    let server = builder().start();
    let before = get_settings(&server);
    for (name, value) in BAD_SETTINGS.into_iter().chain([("ledger", "elsewhere")]) {
        server
            .client()
            .call(format!("CONFIG SET serialock.{name} {value}"))
            .assert_error("ERR", name);
    }
    assert_eq!(get_settings(&server), before);
}

#[track_caller]
fn assert_startup_fails(builder: Builder, substring: &str) {
    let log = builder.try_start().err().expect("the server started");
    assert!(log.contains(substring), "no {substring:?} in:\n{log}");
    assert!(!log.contains("BUG REPORT") && !log.contains("panicked"), "{log}");
}

#[test]
fn invalid_setting_or_argument_fails_startup_and_is_named() {
    for (name, value) in BAD_SETTINGS {
        // Redis 7.0 does not name a setting that no module registers.
        let substring = if name == "time-zone" { "onfiguration" } else { name };
        assert_startup_fails(builder().config(format!("serialock.{name} {value}")), substring);
    }
    assert_startup_fails(builder().config("serialock.ledger missing/ledger"), "serialock.ledger");
    assert_startup_fails(builder().module_args("diagnostic"), "diagnostic");
}

#[test]
fn module_load_works_on_a_server_that_has_data() {
    let mut server = builder().without_module().config("appendonly yes").start();
    let mut client = server.client();
    run_commands(&mut client, &["SET lock thread1 EX 100", "RPUSH list item"]);
    let (before, path) = (server.digest(), module_path());
    client
        .call(format!("MODULE LOADEX {path:?} CONFIG serialock.timezone Mars/Olympus"))
        .assert_error("ERR", "loading");
    client.assert_ok(format!("MODULE LOAD {path:?}"));
    client.call(format!("MODULE LOAD {path:?}")).assert_error("ERR", "loading");
    assert_eq!(server.digest(), before);
    client.assert_ok("LOCK.RELEASE lock thread1");
    for command in COMMANDS {
        command.prepare(&mut client);
        command.check_reply(&client.call(command.line()));
    }
    let first = client.call("SERIAL.NEXT n 0 FORMAT {n}").number();
    server.reconfigure(|builder| builder.module_args(""));
    server.restart();
    assert!(server.client().call("SERIAL.NEXT n 0 FORMAT {n}").number() > first);
}

#[test]
fn module_load_finds_the_replicas_that_are_already_attached() {
    let primary = builder().without_module().start();
    let replica = Replica::start(builder(), &primary);
    let mut client = primary.client();
    let load = format!("MODULE LOADEX {:?} CONFIG serialock.confirm-timeout 100", module_path());
    client.assert_ok("SET ordinary value");
    assert_eq!(client.call("WAIT 1 30000"), 1);
    replica.proxy.black_hole();
    client.assert_ok(load);
    client.call("SERIAL.NEXT k 7").assert_error("NOREPLICAS", "");
}

#[test]
fn module_cannot_be_unloaded() {
    let server = builder().start();
    server.client().call("MODULE UNLOAD serialock").assert_error("ERR", "data types");
}

#[test]
fn snapshot_with_the_modules_data_needs_the_module() {
    let mut server = builder().start();
    run_commands(&mut server.client(), &["SERIAL.NEXT k 7", "DEL k", "SAVE"]);
    server.reconfigure(Builder::without_module);
    let log = server.try_restart().unwrap_err();
    assert!(log.contains("AUX module data I can't load"), "{log}");
}

#[test]
fn module_is_removed_by_deleting_its_keys_and_rewriting_the_aof_as_commands() {
    let mut server = builder().config("appendonly yes").start();
    let mut client = server.client();
    run_commands(&mut client, &["SET ordinary value", "LOCK.ACQUIRE lock 1m TOKEN $T"]);
    for sample in SAMPLES {
        run_commands(&mut client, sample.build);
        let page = client.call(format!("SCAN 0 COUNT 100 TYPE {}", sample.type_name));
        assert_eq!(page.array()[1].texts(), ["k"]);
        client.call("DEL k");
    }
    client.assert_ok("CONFIG SET aof-use-rdb-preamble no");
    server.rewrite_aof();
    let before = server.digest();
    client.assert_ok("CONFIG SET serialock.timezone Asia/Tokyo");
    client.assert_ok("CONFIG REWRITE");
    server.shutdown();
    let file = server.dir().join("server.conf");
    let rewritten = std::fs::read_to_string(&file).unwrap();
    assert!(!rewritten.contains("serialock.ledger"), "a default was written: {rewritten}");
    let module = harness::module_path().display().to_string();
    let kept = rewritten.lines().filter(|line| !line.contains(&module));
    let kept = Vec::from_iter(kept.filter(|line| !line.starts_with("serialock.")));
    std::fs::write(file, kept.join("\n")).unwrap();
    server.restart();
    assert_eq!(server.digest(), before);
    server.client().call("LOCK.INFO lock").assert_error("ERR", "unknown command");
}

#[test]
fn replica_without_the_module_exits_at_its_first_sync() {
    let primary = builder().start();
    run_commands(&mut primary.client(), &["SERIAL.NEXT k 7"]);
    let mut replica = builder().without_module().start();
    replica.client().assert_ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    replica.wait_for_log("AUX module data I can't load");
    harness::wait_until("the replica exits", || !replica.is_running());
    replica.kill();
    assert_eq!(primary.client().call("SERIAL.NEXT other 2"), "other2027010201");
}

#[test]
fn disabled_command_that_replication_needs_fails_the_load() {
    assert_startup_fails(builder().config(r#"rename-command DEL """#), "renamed or disabled");
}

#[test]
fn load_can_fail_twice_and_then_succeed() {
    let server = Server::builder().without_module().config("enable-module-command yes").start();
    let (mut client, module) = (server.client(), module_path().display().to_string());
    assert!(
        client
            .call(format!("MODULE LOADEX {module} CONFIG serialock.ledger /no/such/directory"))
            .is_error("ERR")
    );
    assert!(client.call(format!("MODULE LOAD {module} nonsense")).is_error("ERR"));
    client.assert_ok(format!("MODULE LOAD {module}"));
    assert_eq!(client.call("SERIAL.NEXT k 3 FORMAT {n}"), "001");
}
