//! An upgrade from the first release, whose files are in `tests/stored/v1`.

use std::path::Path;

use harness::{Builder, Client, Server, generate_token};

use crate::{assert_no_doubt, copy_files};

fn prepare_from_v1_fixtures(builder: Builder, fixtures: &[(&str, &str)]) -> Server {
    let server = builder.prepare();
    for (fixture, directory) in fixtures {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/v1").join(fixture);
        copy_files(&fixture, &server.dir().join(directory), "");
    }
    server
}

fn with_fixture_clock(builder: Builder) -> Builder {
    builder.clock_at("2027-01-02T10:00:00Z")
}

#[test]
fn upgrade_causes_no_doubt_and_keeps_its_ticks() {
    for (data, config) in
        [(("rdb", ""), "appendonly no"), (("aof", "appendonlydir"), "appendonly yes")]
    {
        for ledger in ["ledger-after-crash", "ledger-after-shutdown"] {
            let mut server = prepare_from_v1_fixtures(
                with_fixture_clock(Server::builder().config(config)),
                &[data, (ledger, "")],
            );
            server.restart();
            assert_no_doubt(&server);
            let mut client = server.client();
            client.assert_ok("FLUSHALL");
            client.call(format!("JOB.CLAIM job {} EVERY 1h", generate_token())).assert_nil();
        }
    }
}

#[test]
fn v1_record_restored_from_a_backup_still_requires_a_seed() {
    let mut server = prepare_from_v1_fixtures(
        with_fixture_clock(Server::builder()),
        &[("ledger-after-shutdown", "")],
    );
    let ledger = rusqlite::Connection::open(server.dir().join("dump.rdb.ledger")).unwrap();
    ledger
        .execute_batch(
            "UPDATE records SET touched_hour = 1 << 31; UPDATE state SET replicas = '127.0.0.1:1'",
        )
        .unwrap();
    drop(ledger);
    for _ in 0..2 {
        server.restart();
        server.client().call("SERIAL.NEXT WT 7 SEEDED").assert_error("NOSEED", "backup");
        server.client().call("LOCK.ACQUIRE k 1s").assert_error("NOREPLICAS", "");
        server.shutdown();
    }
}

/// Every write and every fsync of the migration is a step.
#[test]
fn kill_at_any_step_of_the_ledger_migration_loses_nothing() {
    for fixture in ["ledger-after-crash", "ledger-after-shutdown"] {
        for system_call in ["pwrite64", "fsync"] {
            let is_killed = |step: &u32| {
                let builder = Server::builder().kill_at_system_call(system_call, *step);
                let mut server = prepare_from_v1_fixtures(builder, &[(fixture, "")]);
                let has_survived = server.try_restart().is_ok()
                    && Client::try_connect(server.port())
                        .and_then(|mut client| client.try_call("SERIAL.NEXT other 7"))
                        .is_ok();
                server.reconfigure(|builder| with_fixture_clock(builder.launcher(&[])));
                server.restart();
                let mut client = server.client();
                assert_eq!(client.call("SERIAL.NEXT plain 4"), "plain202701020701");
                let next = client.call("SERIAL.NEXT 订单 5 FORMAT {n}");
                assert!(next == "00002" || next == "00033", "{next:?}");
                assert_eq!(client.get_info("serialock_doubt"), "none");
                !has_survived
            };
            assert!((1..).take_while(is_killed).count() > 1, "{system_call} was never a step");
        }
    }
}
