//! `SEEDED`: recovery from a lost disk.

use std::fs;

use crate::{NEXT, assert_above, builder};

const SEEDED: &str = "SERIAL.NEXT k 4 SEEDED";

#[test]
fn unknown_key_requires_a_seed_and_accepts_any() {
    for (seed, next) in [
        ("0", "k202701020001"),
        ("k202701020041", "k202701020042"),
        ("k202612310900", "k202701020001"),
        ("k202612310900 MARGIN 100", "k202701020101"),
    ] {
        let server = builder().start();
        server.assert_rejected("k", "NOSEED", &[(SEEDED, "SERIAL.SEED"); 2]);
        let mut client = server.client();
        client.assert_ok(format!("SERIAL.SEED k {seed}"));
        assert_eq!(client.call(SEEDED), next);
    }
}

#[test]
fn margin_of_an_earlier_serial_applies_today_only_if_todays_numbers_may_be_lost() {
    const SEED: &str = "SERIAL.SEED k k202701010900 MARGIN 100";
    let (healthy, mut restored) = (builder().start(), builder().prepare());
    let mut client = healthy.client();
    client.pipeline(["SERIAL.NEXT k 4", "SAVE", SEED]);
    assert_eq!(client.call(SEEDED), "k202701020002");

    fs::copy(healthy.dir().join("dump.rdb"), restored.dir().join("dump.rdb")).unwrap();
    restored.restart();
    restored.client().assert_ok(SEED);
    assert_eq!(restored.client().call(SEEDED), "k202701020101");
}

#[test]
fn known_key_needs_no_seed_after_a_flush_a_crash_or_midnight() {
    let mut server = builder().start();
    let mut client = server.client();
    client.assert_ok("SERIAL.SEED k 0");
    client.assert_ok("FLUSHALL");
    server.restart();
    assert_eq!(server.client().call(SEEDED), "k202701020001");
    for day in ["03", "09"] {
        server.clock().run_from(&format!("2027-01-{day}T00:00:00Z"));
        assert_eq!(server.client().call(SEEDED), format!("k202701{day}0001"));
    }
}

#[test]
fn ledger_rebuilt_from_a_file_requires_a_seed_until_it_gets_one() {
    for config in ["appendonly no", "appendonly yes\naof-use-rdb-preamble no"] {
        let mut server = builder().config(config).start();
        let next = |server: &harness::Server| server.client().call(format!("{NEXT} SEEDED"));
        server.client().assert_ok("SERIAL.SEED k 0");
        assert_eq!(next(&server), "1");
        server.client().assert_ok("SAVE");
        server.restart();
        assert_above(next(&server), 1);

        server.kill();
        crate::ledger::remove_files(&server);
        for _ in 0..2 {
            server.restart();
            next(&server).assert_error("NOSEED", "SERIAL.SEED");
            server.shutdown();
        }
        server.restart();
        // Even a seed that does not raise the counter.
        server.client().assert_ok("SERIAL.SEED k 0");
        server.restart();
        assert_above(next(&server), 1);
    }
}

#[test]
fn lost_disk_requires_a_seed_again() {
    let mut server = builder().start();
    assert_eq!(server.client().call(NEXT), "1");
    assert_eq!(server.client().call(format!("{NEXT} SEEDED")), "2");
    server.kill();
    crate::ledger::remove_files(&server);
    server.restart();
    let mut client = server.client();
    client.call(format!("{NEXT} SEEDED")).assert_error("NOSEED", "");
    client.assert_ok("SERIAL.SEED k 2");
    assert_above(client.call(format!("{NEXT} SEEDED")), 2);
}
