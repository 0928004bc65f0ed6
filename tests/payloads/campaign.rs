//! Runs a fuzzer on a series of fresh servers, and checks each server's health.

use std::fs;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::{Builder, Client, Reply, Server, get_env_number, wait_until};

use crate::samples::{COMMAND_GROUPS, CommandGroup, STOCK, expand_placeholders};

/// So that a short run on a loaded machine still runs some cases.
const MIN_CASES: u64 = 30;
const CASES_PER_SERVER: u64 = 500;
/// Every case is small, so memory use near this limit comes from a corrupt length.
const MAX_MEMORY_BYTES: i64 = 32 << 20;

/// A server whose data segment is limited to 1 GB.
pub fn builder() -> Builder {
    Server::builder()
        .launcher(&["prlimit", "--data=1073741824", "--core=0"])
        .clock_at("2027-01-02T10:00:00Z")
        .config("rdbcompression no")
        .config("appendfsync no")
}

#[derive(PartialEq)]
pub enum Outcome {
    Accepted,
    Rejected,
    /// The server rejected the file and exited, as it does when its own data is corrupt.
    Exited,
}

pub struct Trial {
    pub server: Server,
    pub client: Client,
    pub rng: Rng,
    /// The server's last input.
    pub input: String,
    /// Whether the input may legitimately have put the server in doubt, or made it wait for a
    /// replica.
    pub may_doubt: bool,
    seed: u64,
}

pub fn get_first_seed() -> u64 {
    get_env_number("FUZZ_SEED", 1)
}

/// Returns a predicate that is true once `FUZZ_SECONDS` have passed from now.
pub fn start_deadline() -> impl Fn() -> bool {
    let end = Instant::now() + Duration::from_secs(get_env_number("FUZZ_SECONDS", 2));
    move || Instant::now() >= end
}

/// Runs commands of every group on the sampled keys. It waits only 50 ms for each reply, since
/// corrupt records may legitimately block a call.
pub fn run_all_command_groups(server: &Server, rng: &mut Rng) {
    for group in COMMAND_GROUPS {
        let mut client = server.client();
        for _ in 0..3 {
            client.send(expand_placeholders(rng.choice(group.usage_commands).unwrap(), group.name));
            if client.read_within(Duration::from_millis(50)).is_none() {
                break;
            }
        }
    }
}

pub fn run(name: &str, builder: &Builder, case: impl Fn(&mut Trial) -> Outcome) {
    let is_past_deadline = start_deadline();
    let is_over = |cases| cases >= MIN_CASES && is_past_deadline();
    let (mut seed, mut cases, mut accepted) = (get_first_seed(), 0, 0);
    while !is_over(cases) {
        let mut trial = Trial::start(builder, seed);
        for _ in 0..CASES_PER_SERVER {
            let outcome = case(&mut trial);
            cases += 1;
            accepted += u64::from(outcome == Outcome::Accepted);
            if outcome == Outcome::Exited || is_over(cases) {
                break;
            }
        }
        trial.finish();
        seed += 1;
    }
    println!("{name}: {cases} cases, {accepted} accepted");
    assert!(
        0 < accepted && accepted < cases,
        "expected some cases to be accepted and some rejected"
    );
}

impl Trial {
    pub fn start(builder: &Builder, seed: u64) -> Self {
        let server = builder.clone().start();
        let client = server.client();
        Self {
            server,
            client,
            rng: Rng::with_seed(seed),
            input: String::new(),
            may_doubt: false,
            seed,
        }
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.rng.usize(..choices.len())]
    }

    /// Sends a command that loads a file, and returns whether it loaded. Fails if the server
    /// crashed instead of exiting cleanly.
    pub fn try_load(&mut self, command: &str) -> bool {
        match self.client.try_call(command) {
            Ok(reply) if reply == "OK" => return true,
            Ok(_) => {}
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::TimedOut, "the server stalled");
                wait_until("the server exits", || !self.server.is_running());
            }
        }
        self.server.kill();
        let log = self.server.log();
        assert!(!log.contains("BUG REPORT START") && !log.contains("panicked"), "{log}");
        false
    }

    /// Replaces the AOF, which must be enabled, with `commands`, and loads it.
    pub fn try_replay(&mut self, commands: &[Vec<Vec<u8>>]) -> bool {
        let pack = |arguments: &Vec<Vec<u8>>| redis::Cmd::new().arg(arguments).get_packed_command();
        let log: Vec<_> = commands.iter().flat_map(pack).collect();
        self.input = log.escape_ascii().to_string();
        // With no keys left, the server appends no expiry in the meantime.
        self.client.call("FLUSHDB");
        fs::write(self.server.dir().join("appendonlydir/appendonly.aof.1.incr.aof"), log).unwrap();
        self.try_load("DEBUG LOADAOF")
    }

    /// Runs some of the group's commands on `key`, and asserts that the result survives
    /// serialization.
    pub fn exercise(&mut self, group: &CommandGroup, key: &str) {
        self.assert_can_be_stored(key);
        let usage_commands: Vec<_> = (0..5)
            .map(|_| expand_placeholders(self.pick::<&str>(group.usage_commands), key))
            .collect();
        self.input += &format!(", then {usage_commands:?}");
        if self.rng.bool() {
            self.client.multi(&usage_commands);
        } else {
            usage_commands.iter().for_each(|line| drop(self.client.call(line)));
        }
        self.assert_no_panic();
        self.assert_can_be_stored(key);
        if group.name == STOCK.name {
            assert_counts_sum_to_total(&self.client.call_args(&["STOCK.INFO", key]));
        }
    }

    pub fn run_commands_before_and_after_resume(&mut self) {
        for line in ["SERIALOCK.DOCTOR", "SERIALOCK.RESUME"] {
            self.client.call(line);
            run_all_command_groups(&self.server, &mut self.rng);
        }
        self.assert_no_panic();
    }

    pub fn assert_no_panic(&mut self) {
        assert_eq!(self.client.get_info_int("serialock_panics"), 0, "the module panicked");
    }

    fn assert_can_be_stored(&mut self, key: &str) {
        let mut dump = self.client.call_args(&["DUMP", key]);
        if dump.is_nil() {
            return;
        }
        // A serial's dump includes its `FOR` names, which a key with another name does not import.
        if self.client.call_args(&["TYPE", key]) == "sl-serial" {
            let without_names = self.restore_under_new_name(&dump);
            dump = self.client.call_args(&["DUMP", &without_names]);
        }
        let restored = self.restore_under_new_name(&dump);
        let replies = self.client.pipeline([
            format!("DUMP {restored}"),
            format!("COPY {key} copy REPLACE"),
            format!("DEBUG DIGEST-VALUE {key}"),
            "DEBUG DIGEST-VALUE copy".into(),
            format!("MEMORY USAGE {key}"),
        ]);
        assert_eq!(replies[..2], [dump, Reply::Int(1)]);
        assert_eq!(replies[2], replies[3], "digest of a copy");
        assert!(replies[4].int() < MAX_MEMORY_BYTES);
    }

    /// Uses a new name, since a restored serial is merged with the ledger's record for its key.
    fn restore_under_new_name(&mut self, dump: &Reply) -> String {
        let key = format!("restored:{}", self.rng.u64(..));
        assert_eq!(self.restore(&key, dump.bytes()), "OK");
        key
    }

    pub fn restore(&mut self, key: &str, dump: &[u8]) -> Reply {
        self.client.call_args(&[b"RESTORE", key.as_bytes(), b"0", dump, b"REPLACE"])
    }

    /// Asserts that all accepted data survives a reload, and that the ledger is readable after a
    /// restart.
    pub fn finish(mut self) {
        if !self.server.is_running() {
            return;
        }
        // Not the peak: the server itself briefly allocates whatever length a string declares.
        assert!(self.client.get_info_int("used_memory") < MAX_MEMORY_BYTES);
        let digest = self.server.digest();
        self.client.assert_ok("DEBUG RELOAD");
        assert_eq!(self.server.digest(), digest, "digest after a reload");
        self.assert_no_panic();
        self.server.shutdown();
        self.server.restart();
        let mut client = self.server.client();
        assert_ne!(client.get_info("serialock_ledger_status"), "unreadable");
        if !self.may_doubt {
            assert_eq!(client.call("SERIAL.NEXT untouched 1 FORMAT {n}"), "1");
        }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("FUZZ_SEED={} reproduces this. The last input: {}", self.seed, self.input);
        }
    }
}

fn assert_counts_sum_to_total(info: &Reply) {
    if info.is_nil() || info.is_error("WRONGTYPE") {
        return;
    }
    let parts = ["available", "held", "sold"].map(|name| info.field(name).int());
    assert!(parts.iter().all(|part| *part >= 0), "{info:?}");
    assert_eq!(info.field("total"), parts.iter().sum::<i64>());
}
