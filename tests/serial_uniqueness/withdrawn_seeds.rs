//! `SERIAL.FORGET key SEEDS`: the seeds stay withdrawn, and issued numbers are not reissued.

use std::collections::HashSet;
use std::fs;

use harness::{Pair, Replica, Server, assert_same_data};

use crate::forget::find_incremental_aof;
use crate::{NEXT, aof_builder, assert_above, builder};

const WRONG_SEED: i64 = 1_000_000;
const WITHDRAW: &str = "SERIAL.FORGET k SEEDS";

fn issue_50_and_set_wrong_seed(server: &Server) {
    let mut client = server.client();
    client.call(format!("{NEXT} COUNT 50")).array();
    client.assert_ok(format!("SERIAL.SEED k {WRONG_SEED}"));
}

#[track_caller]
fn assert_continues_from(server: &Server, last: i64) -> i64 {
    let number = server.client().call(NEXT).number();
    assert!((last + 1..WRONG_SEED).contains(&number), "{number} after {last}");
    number
}

#[test]
fn counter_continues_without_a_gap_and_keeps_numbers_issued_above_a_seed() {
    let server = builder().start();
    let mut client = server.client();
    server.assert_no_change("k", || client.assert_ok(WITHDRAW));
    issue_50_and_set_wrong_seed(&server);
    server.assert_change("k", &["serial.forget"], || client.assert_ok(WITHDRAW));
    assert_eq!(client.call(NEXT), "51");
    client.assert_ok("SERIAL.SEED k 7000");
    assert_eq!(client.call(NEXT), "7001");
    client.call("DEL k");
    client.assert_ok(WITHDRAW);
    assert_continues_from(&server, 7001);
}

#[test]
fn key_that_had_only_seeds_requires_one_again() {
    let server = builder().start();
    let mut client = server.client();
    client.assert_ok("SERIAL.SEED k 500");
    client.assert_ok(WITHDRAW);
    client.call(format!("{NEXT} SEEDED")).assert_error("NOSEED", "");
}

#[test]
fn withdrawal_survives_a_crash_an_older_snapshot_and_an_aof_replay() {
    for builder in [builder(), aof_builder()] {
        let mut server = builder.start();
        issue_50_and_set_wrong_seed(&server);
        server.client().assert_ok("SAVE");
        server.client().assert_ok(WITHDRAW);
        let mut last = 50;
        for _ in 0..2 {
            server.restart();
            last = assert_continues_from(&server, last);
        }
    }
}

#[test]
fn withdrawal_is_restored_from_the_aof_alone() {
    let mut server = aof_builder().start();
    issue_50_and_set_wrong_seed(&server);
    server.client().assert_ok(WITHDRAW);
    server.kill();
    crate::ledger::remove_files(&server);
    server.restart();
    server.client().assert_ok("SERIAL.SEED k 0");
    assert_continues_from(&server, 50);
}

#[test]
fn replay_withdraws_no_later_seed() {
    let mut server = aof_builder().start();
    issue_50_and_set_wrong_seed(&server);
    server.client().assert_ok(WITHDRAW);
    let up_to_the_withdrawal = fs::read(find_incremental_aof(&server)).unwrap();
    server.client().assert_ok("SERIAL.SEED k 7000");
    server.kill();
    fs::write(find_incremental_aof(&server), up_to_the_withdrawal).unwrap();
    server.restart();
    assert_continues_from(&server, 7000);
}

#[test]
fn withdrawal_does_not_clear_doubt_for_a_key_known_only_from_a_backup() {
    let mut server = builder().start();
    issue_50_and_set_wrong_seed(&server);
    server.client().assert_ok("SAVE");
    server.kill();
    crate::ledger::remove_files(&server);
    server.restart();
    let mut client = server.client();
    client.call(WITHDRAW).assert_error("NOSEED", "SERIAL.SEED");
    client.call(format!("{NEXT} SEEDED")).assert_error("NOSEED", "");
    client.assert_ok("SERIAL.SEED k 7000");
    assert_eq!(client.multi([WITHDRAW, "SERIAL.SEED k 7000"]).texts(), ["OK", "OK"]);
    assert_continues_from(&server, 7000);
}

#[test]
fn withdrawal_waits_for_the_replica_and_survives_its_promotion() {
    let pair = Pair::start_with(builder());
    issue_50_and_set_wrong_seed(&pair.primary);
    assert_eq!(pair.call_and_assert_confirmation(WITHDRAW), "OK");
    assert_same_data(&pair.primary, &pair.replica);
    pair.replica.promote();
    assert_continues_from(&pair.replica, 50);
}

#[test]
fn withdrawal_reaches_a_replica_that_attaches_later() {
    let primary = builder().start();
    issue_50_and_set_wrong_seed(&primary);
    primary.client().assert_ok(WITHDRAW);
    primary.client().call("DEL k");
    let replica = Replica::start(builder(), &primary);
    replica.promote();
    assert_continues_from(&replica, 50);
}

#[test]
fn seeding_and_withdrawing_under_load_issues_no_duplicate() {
    let mut server = builder().start();
    let mut issued = HashSet::new();
    for round in 0..2 {
        let numbers = server.run_concurrent_clients(4, |node, client| {
            let mut rng = fastrand::Rng::with_seed(round * 10 + node as u64);
            let step = |_| {
                match rng.u8(..6) {
                    0 => client.assert_ok(format!("SERIAL.SEED k {}", rng.u32(..20_000))),
                    1 => client.assert_ok(WITHDRAW),
                    2 => _ = client.call("DEL k"),
                    _ => {}
                }
                client.call(NEXT).number()
            };
            (0..60).map(step).collect::<Vec<_>>()
        });
        assert!(numbers.into_iter().flatten().all(|number| issued.insert(number)));
        server.restart();
    }
    assert_above(server.client().call(NEXT), issued.into_iter().max().unwrap());
}
