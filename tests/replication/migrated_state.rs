//! `DELAY` and `MANUAL` runs, extended holds, revocations and series definitions keep their
//! guarantees when their slot migrates.
//!
//! Each test is one scenario for all of them, so that they share a Cluster. A duration is either
//! 1 ms, which a test polls past, or at least an hour, which no test reaches.

use std::fs;

use harness::{Cluster, ClusterClient, Reply, generate_token, wait_for_value, wait_until};

use crate::builder;

/// Two primaries, between which the slot of the hash tag `{a}` migrates.
struct Fixture {
    cluster: Cluster,
    client: ClusterClient,
    slot: u16,
    owner: usize,
}

impl Fixture {
    fn start() -> Self {
        let cluster = Cluster::start(builder(), 2, 0);
        let slot = cluster.get_slot("a");
        Self { client: cluster.client(), owner: cluster.get_slot_owner(slot), slot, cluster }
    }

    #[track_caller]
    fn call(&mut self, line: impl AsRef<str>) -> Reply {
        self.client.call(line)
    }

    #[track_caller]
    fn assert_ok(&mut self, line: impl AsRef<str>) {
        assert_eq!(self.call(&line), "OK", "reply to `{}`", line.as_ref());
    }

    /// For a command without a key, which no node redirects.
    #[track_caller]
    fn assert_ok_on_owner(&self, line: &str) {
        self.cluster.nodes[self.owner].client().assert_ok(line);
    }

    fn migrate_slot(&mut self) {
        self.owner = 1 - self.owner;
        self.cluster.migrate(self.slot, self.owner);
    }

    /// Kills the slot's owner, deletes its files whose names contain one of `lost_files`, and
    /// restarts it.
    fn crash_owner(&mut self, lost_files: &[&str]) {
        let node = &mut self.cluster.nodes[self.owner];
        node.kill();
        for file in fs::read_dir(node.dir()).unwrap().map(Result::unwrap) {
            if lost_files.iter().any(|name| file.file_name().to_str().unwrap().contains(name)) {
                fs::remove_file(file.path()).unwrap();
            }
        }
        node.restart();
        self.cluster.wait_until_stable();
        self.client = self.cluster.client();
    }
}

const REDO_LOG: &str = ".ledger-redo";
const LEDGER_AND_REDO_LOG: &str = ".ledger";

/// Each job's key and options. Only an active lease makes one of them refuse a claim.
const LEASED_JOBS: [(&str, &str); 2] =
    [("{a}delayed", "DELAY 1ms LEASE 1h"), ("{a}manual", "MANUAL LEASE 1h")];
const SCHEDULED_JOB: (&str, &str) = ("{a}manual", "EVERY 3650d EARLY 0s");
const IDLE_JOB: (&str, &str) = ("{a}idle", "DELAY 1h LEASE 1h");

fn claim_job(fixture: &mut Fixture, (key, options): (&str, &str), token: &str) -> Reply {
    fixture.call(format!("JOB.CLAIM {key} {token} {options}"))
}

/// The active runs of [`LEASED_JOBS`].
struct Runs {
    token: String,
    start_times: [i64; 2],
}

impl Runs {
    /// Also completes a run of [`SCHEDULED_JOB`] and of [`IDLE_JOB`].
    fn create(fixture: &mut Fixture) -> Self {
        for job in [SCHEDULED_JOB, IDLE_JOB] {
            let token = generate_token();
            claim_job(fixture, job, &token).number();
            fixture.assert_ok(format!("JOB.DONE {} {token}", job.0));
        }
        Self::claim_next(fixture)
    }

    fn claim_next(fixture: &mut Fixture) -> Self {
        let token = generate_token();
        let start_times = LEASED_JOBS.map(|job| {
            wait_for_value(&format!("{job:?} is granted"), || {
                let reply = claim_job(fixture, job, &token);
                (!reply.is_nil()).then(|| reply.number())
            })
        });
        Self { token, start_times }
    }

    /// Asserts that only `self.token` has the runs, then ends them and claims the next ones.
    fn verify_and_replace(&mut self, fixture: &mut Fixture) {
        for (job, start_time) in LEASED_JOBS.into_iter().zip(self.start_times) {
            claim_job(fixture, job, &generate_token()).assert_nil();
            assert_eq!(claim_job(fixture, job, &self.token).number(), start_time, "{job:?}");
            fixture.assert_ok(format!("JOB.DONE {} {}", job.0, self.token));
        }
        for job in [SCHEDULED_JOB, IDLE_JOB] {
            claim_job(fixture, job, &generate_token()).assert_nil();
        }
        let idle = fixture.call(format!("JOB.INFO {}", IDLE_JOB.0));
        assert_eq!(idle.field("next_tick"), idle.field("finished_at").int() + 3_600_000);
        *self = Self::claim_next(fixture);
    }
}

/// The definition and the last number of `{a}invoice`.
struct Series {
    prefix: char,
    last_number: u32,
}

impl Series {
    fn create(fixture: &mut Fixture) -> Self {
        fixture.assert_ok("SERIAL.DEFINE {a}invoice 4 FORMAT A-{n} GAPLESS");
        Self { prefix: 'A', last_number: 0 }
    }

    /// Asserts that the latest definition applies, then replaces it.
    fn verify_and_replace(&mut self, fixture: &mut Fixture) {
        self.last_number += 1;
        let Self { prefix, last_number } = *self;
        let serial = fixture.call(format!("SERIAL.NEXT {{a}}invoice FOR {last_number}"));
        assert_eq!(serial, format!("{prefix}-{last_number:04}"));
        fixture.call("SERIAL.NEXT {a}invoice").assert_error("ERR", "GAPLESS");
        // It could repeat a serial of the first definition.
        let overlapping = "SERIAL.DEFINE {a}invoice 3 FORMAT A-0{n} GAPLESS REPLACE";
        fixture.call(overlapping).assert_error("ERR", "A-{n}");

        self.prefix = (prefix..).nth(1).unwrap();
        let options = format!("4 FORMAT {}-{{n}} GAPLESS REPLACE", self.prefix);
        fixture.assert_ok(format!("SERIAL.DEFINE {{a}}invoice {options}"));
    }
}

/// Creates a sale of one unit, whose order `first` has lapsed.
fn create_lapsed_hold(fixture: &mut Fixture, sale: &str) {
    fixture.assert_ok(format!("STOCK.SET {sale} 1 HOLD 1ms"));
    fixture.assert_ok(format!("STOCK.RESERVE {sale} ann first"));
    wait_until("the hold lapses", || {
        fixture.call(format!("STOCK.GET {sale} first")).field("state") == "lapsed"
    });
}

/// Returns the new deadline.
fn extend_hold(fixture: &mut Fixture, sale: &str, duration: &str) -> i64 {
    fixture.assert_ok(format!("STOCK.EXTEND {sale} first {duration}"));
    fixture.call(format!("STOCK.GET {sale} first")).field("deadline").int()
}

#[track_caller]
fn assert_held_until(fixture: &mut Fixture, sale: &str, deadline: i64) {
    assert_eq!(fixture.call(format!("STOCK.RESERVE {sale} bob second WHY")), "SOLDOUT");
    assert_eq!(extend_hold(fixture, sale, "1ms"), deadline);
}

#[track_caller]
fn assert_sale_in_doubt(fixture: &mut Fixture, sale: &str) {
    fixture.call(format!("STOCK.RESERVE {sale} bob second")).assert_error("UNSURE", sale);
    fixture.call(format!("STOCK.EXTEND {sale} first 1h")).assert_error("UNSURE", sale);
}

/// Each lock's key and options.
const LOCKS: [(&str, &str); 3] =
    [("{a}exclusive", "1h"), ("{a}shared", "1h SHARED"), ("{a}permits", "1h PERMITS 2")];

/// Returns the token that holds all of [`LOCKS`].
fn acquire_locks(fixture: &mut Fixture) -> String {
    let token = generate_token();
    for (key, options) in LOCKS {
        fixture.call(format!("LOCK.ACQUIRE {key} {options} TOKEN {token}")).number();
    }
    token
}

fn revoke_locks(fixture: &mut Fixture) {
    for (key, _) in LOCKS {
        fixture.assert_ok(format!("LOCK.REVOKE {key}"));
    }
}

/// Asserts that `token` holds none of [`LOCKS`], and that each is free.
#[track_caller]
fn assert_revoked(fixture: &mut Fixture, token: &str) {
    for (key, _) in LOCKS {
        assert_eq!(fixture.call(format!("LOCK.EXTEND {key} {token} 1h")), Reply::Nil, "{key}");
        let fence = fixture.call(format!("LOCK.ACQUIRE {key} 1h")).number();
        fixture.assert_ok(format!("LOCK.RELEASE {key} {fence}"));
    }
}

#[test]
fn changes_on_each_owner_replace_the_records_of_the_previous_one() {
    let fixture = &mut Fixture::start();
    let (mut runs, mut series) = (Runs::create(fixture), Series::create(fixture));
    create_lapsed_hold(fixture, "{a}sale");
    for hours in 1..=2 {
        let deadline = extend_hold(fixture, "{a}sale", &format!("{hours}h"));
        let token = acquire_locks(fixture);
        fixture.migrate_slot();
        runs.verify_and_replace(fixture);
        series.verify_and_replace(fixture);
        assert_held_until(fixture, "{a}sale", deadline);
        revoke_locks(fixture);
        assert_revoked(fixture, &token);
    }

    // Only the ledger's records migrate.
    let token = acquire_locks(fixture);
    revoke_locks(fixture);
    fixture.assert_ok_on_owner("FLUSHALL");
    fixture.migrate_slot();
    runs.verify_and_replace(fixture);
    series.verify_and_replace(fixture);
    assert_revoked(fixture, &token);

    // Calls follow `ASK` to the target, before the source hands off the records of the slot.
    create_lapsed_hold(fixture, "{a}sale");
    let token = acquire_locks(fixture);
    let target = 1 - fixture.owner;
    fixture.cluster.begin_migration(fixture.slot, target).move_keys();
    runs.verify_and_replace(fixture);
    series.verify_and_replace(fixture);
    let deadline = extend_hold(fixture, "{a}sale", "1h");
    revoke_locks(fixture);
    fixture.migrate_slot();
    runs.verify_and_replace(fixture);
    series.verify_and_replace(fixture);
    assert_held_until(fixture, "{a}sale", deadline);
    assert_revoked(fixture, &token);
}

#[test]
fn changes_survive_a_crash_before_and_after_migration() {
    for lost_files in [&[][..], &[REDO_LOG]] {
        let fixture = &mut Fixture::start();
        let (mut runs, mut series) = (Runs::create(fixture), Series::create(fixture));
        for sale in ["{a}before", "{a}after"] {
            // Each change below is missing from the snapshot.
            create_lapsed_hold(fixture, sale);
            let token = acquire_locks(fixture);
            let crashes_source = sale == "{a}before";
            if !crashes_source {
                fixture.migrate_slot();
            }
            fixture.assert_ok_on_owner("SAVE");
            let deadline = extend_hold(fixture, sale, "1h");
            revoke_locks(fixture);
            runs.verify_and_replace(fixture);
            series.verify_and_replace(fixture);
            fixture.crash_owner(lost_files);
            if crashes_source {
                fixture.migrate_slot();
            }

            runs.verify_and_replace(fixture);
            series.verify_and_replace(fixture);
            assert_revoked(fixture, &token);
            match lost_files {
                [] => assert_held_until(fixture, sale, deadline),
                _ => assert_sale_in_doubt(fixture, sale),
            }
        }
    }
}

#[test]
fn lock_lost_on_the_source_is_revoked_on_the_target() {
    let fixture = &mut Fixture::start();
    let token = acquire_locks(fixture);
    fixture.crash_owner(&[REDO_LOG]);
    fixture.migrate_slot();
    revoke_locks(fixture);
    // After a restart, the target requests the records of the slot again.
    fixture.crash_owner(&[REDO_LOG]);
    assert_revoked(fixture, &token);
    fixture.migrate_slot();
    assert_revoked(fixture, &token);
}

#[test]
fn runs_from_a_node_that_lost_its_ledger_are_in_doubt_on_the_target() {
    let fixture = &mut Fixture::start();
    claim_job(fixture, IDLE_JOB, &generate_token()).number();
    fixture.assert_ok_on_owner("SAVE");
    Runs::claim_next(fixture);
    fixture.crash_owner(&[LEDGER_AND_REDO_LOG]);
    fixture.migrate_slot();
    for job in LEASED_JOBS {
        claim_job(fixture, job, &generate_token()).assert_error("UNSURE", "LEASE");
    }
    fixture.assert_ok_on_owner("SERIALOCK.RESUME");
    Runs::claim_next(fixture);
}

#[test]
fn crash_before_the_records_of_a_returned_slot_arrive_restores_no_revoked_lock() {
    let fixture = &mut Fixture::start();
    let token = acquire_locks(fixture);
    let short_locks = [("{a}short", ""), ("{a}short-permit", "PERMITS 1")];
    for (key, mode) in short_locks {
        fixture.call(format!("LOCK.ACQUIRE {key} 1m TOKEN {token} {mode}")).number();
    }
    fixture.assert_ok_on_owner("SAVE");
    fixture.migrate_slot();
    revoke_locks(fixture);
    short_locks.iter().for_each(|(key, _)| fixture.assert_ok(format!("LOCK.REVOKE {key}")));
    let (source, target) = (fixture.owner, 1 - fixture.owner);
    let Cluster { nodes, .. } = &fixture.cluster;
    // It waits for a commit, so the target still knows the slot's owner after the crash.
    assert_eq!(nodes[target].client().call("SERIALOCK.VERIFY").code(), None);
    nodes[source].pause();
    _ = nodes[target].client().call("CLUSTER BUMPEPOCH");
    let assign = format!("CLUSTER SETSLOT {} NODE {}", fixture.slot, fixture.cluster.id(target));
    nodes[target].client().assert_ok(assign);
    nodes[target].client().assert_ok("CLUSTER SAVECONFIG");
    fixture.cluster.nodes[target].restart();
    assert_eq!(fixture.cluster.nodes[target].client().call("DBSIZE"), 5);
    fixture.cluster.nodes[source].resume();
    fixture.cluster.wait_until_stable();
    (fixture.owner, fixture.client) = (target, fixture.cluster.client());
    assert_revoked(fixture, &token);
    // A short lease may be a later grant to the same token, so it lasts until it expires.
    for (key, mode) in short_locks {
        fixture.call(format!("LOCK.EXTEND {key} {token} 1m")).assert_nil();
        fixture.call(format!("LOCK.ACQUIRE {key} 1m {mode}")).assert_nil();
        fixture.assert_ok(format!("LOCK.REVOKE {key}"));
    }
}

#[test]
fn crash_of_a_previous_owner_restores_no_revoked_lock_and_keeps_a_later_grant() {
    let fixture = &mut Fixture::start();
    // The first round's holders are only in the redo log.
    for has_snapshot in [false, true] {
        let token = acquire_locks(fixture);
        fixture.call("LOCK.ACQUIRE {a}regranted 1h TOKEN a-token-that-is-used-again").number();
        if has_snapshot {
            fixture.assert_ok_on_owner("SAVE");
        }
        fixture.migrate_slot();
        revoke_locks(fixture);
        fixture.assert_ok("LOCK.REVOKE {a}regranted");
        fixture.call("LOCK.ACQUIRE {a}regranted 1h TOKEN a-token-that-is-used-again").number();
        fixture.migrate_slot();
        // These calls wait for the records.
        fixture.assert_ok("LOCK.EXTEND {a}regranted a-token-that-is-used-again 1h");
        for (key, _) in LOCKS {
            assert!(fixture.call(format!("LOCK.EXTEND {key} {token} 1h")).is_nil());
        }
        fixture.crash_owner(&[]);
        assert_revoked(fixture, &token);
        fixture.assert_ok("LOCK.RELEASE {a}regranted a-token-that-is-used-again");
    }
}
