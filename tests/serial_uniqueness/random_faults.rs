//! Seeded random sequences of the faults that the other modules inject one at a time.

use std::collections::HashMap;

use fastrand::Rng;
use harness::{Builder, Client, Replica, Server};

use crate::{aof_builder, builder};

/// Sequences for each test. Increase it for a longer search.
const SEED_COUNT: u64 = 2;
const DAYS: [&str; 3] = ["2027-01-02", "2027-01-03", "2027-01-04"];

struct FaultSequence {
    rng: Rng,
    /// By database, key and day.
    highest: HashMap<(u8, char, usize), i64>,
    day: usize,
    dumps: Vec<Vec<u8>>,
}

impl FaultSequence {
    fn new(seed: u64) -> Self {
        println!("seed {seed}");
        Self { rng: Rng::with_seed(seed), highest: HashMap::new(), day: 0, dumps: Vec::new() }
    }

    fn run_steps(&mut self, server: &Server, steps: usize) {
        let mut client = server.client();
        for _ in 0..steps {
            self.run_step(server, &mut client);
        }
    }

    fn run_step(&mut self, server: &Server, client: &mut Client) {
        let (db, key, other) =
            (self.rng.u8(0..2), self.rng.char('a'..='b'), self.rng.char('a'..='b'));
        client.assert_ok(format!("SELECT {db}"));
        let highest = self.highest.entry((db, key, self.day)).or_default();
        let mut call = |line: String| {
            let reply = client.call(&line);
            println!("{db}> {line}: {:.60}", format!("{reply:?}"));
            reply
        };
        match self.rng.u8(0..24) {
            0 => drop(call(format!("DEL {key}"))),
            1 => drop(call(format!("RENAME {key} {other}"))),
            2 => drop(call(format!("COPY {key} {other} DB {} REPLACE", self.rng.u8(0..2)))),
            3 => drop(call(format!("MOVE {key} {}", 1 - db))),
            4 => drop(call(self.rng.choice(["SWAPDB 0 1", "FLUSHDB", "SAVE"]).unwrap().into())),
            5 => {
                if let harness::Reply::Text(dump) = call(format!("DUMP {key}")) {
                    self.dumps.push(dump);
                }
            }
            6 => {
                if let Some(dump) = self.rng.choice(&self.dumps) {
                    println!("{db}> RESTORE {key}");
                    assert_eq!(
                        client.call_args(&[b"RESTORE", &[key as u8][..], b"0", dump, b"REPLACE"]),
                        "OK"
                    );
                }
            }
            7 | 8 => {
                self.day = self.rng.usize(..DAYS.len());
                println!("it is {}", DAYS[self.day]);
                server.clock().run_from(&format!("{}T10:00:00Z", DAYS[self.day]));
            }
            9 | 10 => {
                let seed = (*highest + self.rng.i64(-10..40)).max(0);
                assert_eq!(call(format!("SERIAL.SEED {key} {seed}")), "OK");
                *highest = seed.max(*highest);
            }
            _ => {
                let count = self.rng.choice([1, 1, 1, 2, 20, 50]).unwrap();
                let batch =
                    call(format!("SERIAL.NEXT {key} 0 FORMAT {{n}} RESET DAY COUNT {count}"));
                assert!(batch.array()[0].number() > *highest, "not above {highest}");
                *highest = batch.array()[count - 1].number();
            }
        }
    }
}

fn run_with_restarts(builder: fn() -> Builder, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let (mut server, mut sequence) = (builder().start(), FaultSequence::new(seed));
        for _ in 0..15 {
            sequence.run_steps(&server, 30);
            if sequence.rng.bool() {
                println!("clean shutdown");
                server.shutdown();
            }
            println!("restart");
            server.restart();
        }
    }
}

#[test]
fn with_restarts_from_snapshots() {
    run_with_restarts(builder, 0..SEED_COUNT);
}

#[test]
fn with_restarts_from_the_aof() {
    run_with_restarts(aof_builder, 100..100 + SEED_COUNT);
}

#[test]
fn with_failovers() {
    for seed in 200..200 + SEED_COUNT {
        let builder = builder().config("serialock.confirm-timeout 30000");
        let primary = builder.clone().start();
        let replica = Replica::start(builder, &primary);
        let (mut active, mut standby, mut sequence) =
            (&primary, &*replica, FaultSequence::new(seed));
        for _ in 0..8 {
            sequence.run_steps(active, 40);
            println!("failover");
            crate::failover::swap_roles(active, standby);
            (active, standby) = (standby, active);
        }
    }
}
