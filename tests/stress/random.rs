//! Random commands and clock jumps, on a primary with an AOF and a replica. Nothing may crash or
//! panic, and the replica, an AOF replay, an RDB reload and a restart must have the same data.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use fastrand::Rng;
use harness::{Client, Clock, DEFAULT_TIMEOUT, Replica, Reply, Server, get_env_number, wait_until};

use crate::client_state::StatefulClient;
use crate::grammar::{
    Command, DATABASES, FUNCTIONS, Grammar, MODULE_RULES, SCRIPT_PREFIXES, format_command,
    split_command,
};

const CONNECTIONS: usize = 4;
const STATEFUL_CONNECTIONS: usize = 2;
const COMMANDS_BETWEEN_CHECKS: u64 = 2_500;

#[test]
fn few_thousand_random_commands() {
    run_random_commands(get_env_number("STRESS_SEED", 1), 15_000);
}

#[test]
#[ignore = "takes minutes: make stress"]
fn million_random_commands() {
    run_random_commands(
        get_env_number("STRESS_SEED", fastrand::u64(..1_000_000)),
        get_env_number("STRESS_COMMANDS", 1_000_000),
    );
}

#[test]
fn grammar_has_every_command_and_option() {
    let server = Server::start();
    let mut client = server.client();
    let names = client.call("COMMAND LIST FILTERBY MODULE serialock").texts();
    for name in names.iter().filter(|name| !name.contains("._")) {
        let rules =
            MODULE_RULES.iter().map(|(_, rule)| Vec::from_iter(rule.split([' ', '[', ']'])));
        let words =
            Vec::from_iter(rules.filter(|words| words[0].eq_ignore_ascii_case(name)).flatten());
        assert!(!words.is_empty(), "no rule has {name}");
        let docs = client.call(format!("COMMAND DOCS {name}")).field(name).map();
        let arguments = docs.iter().filter(|(field, _)| field == "arguments");
        let fields = arguments.flat_map(|(_, all)| all.array()).flat_map(Reply::map);
        for (_, option) in fields.filter(|(field, option)| field == "token" && *option != "NOTIFY")
        {
            assert!(words.contains(&&*option.text()), "no rule of {name} has {option:?}");
        }
    }
}

fn run_random_commands(seed: u64, commands: u64) {
    println!("STRESS_SEED={seed}");
    let (mut run, started) = (Run::start(seed), Instant::now());
    let mut checks = 0;
    while run.sent < commands {
        run.send_until(commands.min(run.sent + COMMANDS_BETWEEN_CHECKS));
        run.check(checks);
        checks += 1;
    }
    println!("Replies: {:?}", run.outcomes);
    println!("Replies and messages to stateful clients: {:?}", run.stateful_outcomes);
    println!(
        "{} commands, {} clock jumps and {checks} comparisons took {:.0?}",
        run.sent,
        run.jumps,
        started.elapsed()
    );
    for rule in MODULE_RULES.iter().map(|(_, rule)| rule).chain(SCRIPT_PREFIXES) {
        let name = rule.split(' ').next().unwrap();
        assert!(run.succeeded.contains(name), "{name} never succeeded");
    }
}

/// Creates sales in database 0, and restarts `server` without them. Returns their doubt.
fn lose_sales(server: &mut Server) -> i64 {
    server.client().pipeline((0..4).map(|index| format!("STOCK.SET stock:{index} 20")));
    server.shutdown();
    server.remove_redo_log();
    std::fs::remove_dir_all(server.dir().join("appendonlydir")).unwrap();
    server.restart();
    server.client().call("STOCK.INFO stock:0").field("doubt").int()
}

struct Run {
    primary: Server,
    replica: Replica,
    clock: Clock,
    rng: Rng,
    grammar: Grammar,
    sent: u64,
    jumps: u64,
    /// Replies by error code, `nil` or `value`.
    outcomes: BTreeMap<String, u64>,
    stateful_outcomes: BTreeMap<String, u64>,
    succeeded: BTreeSet<String>,
}

impl Run {
    fn start(seed: u64) -> Self {
        let clock = Clock::frozen_at("2027-03-13T23:59:00Z");
        let builder = Server::builder().clock(&clock);
        let with_aof = builder.clone().config("appendonly yes");
        let mut primary = with_aof.config("appendfsync no").start();
        let doubt = lose_sales(&mut primary);
        assert_eq!(primary.client().call_args(&["FUNCTION", "LOAD", FUNCTIONS]), "stress");
        let mut rng = Rng::with_seed(seed);
        let mut run = Self {
            replica: Replica::start(builder, &primary),
            primary,
            clock,
            grammar: Grammar::new(rng.fork()),
            rng,
            sent: 0,
            jumps: 0,
            outcomes: BTreeMap::new(),
            stateful_outcomes: BTreeMap::new(),
            succeeded: BTreeSet::new(),
        };
        run.grammar.doubt = doubt;
        // A random `SERIALOCK.RESUME` or flush may end the doubt of the other sales at any time.
        let resume = format!("STOCK.RESUME stock:0 {doubt} 20 MARGIN 5");
        let reply = run.primary.client().call(&resume);
        run.record_reply(&split_command(&resume), reply);
        run
    }

    /// Short pipelines on several connections at once, so that calls wait for each other.
    fn send_until(&mut self, total: u64) {
        self.clock.run_from_ms(self.clock.now_ms());
        let mut clients = self.primary.connect_clients(CONNECTIONS - 1);
        clients.push(self.primary.client().resp3());
        let mut stateful_clients =
            [(); STATEFUL_CONNECTIONS].map(|()| StatefulClient::connect(&self.primary));
        while self.sent < total {
            stateful_clients.iter_mut().for_each(|client| client.send_batch(&mut self.grammar));
            let batches: Vec<_> = clients.iter_mut().map(|c| self.send_batch(c)).collect();
            if self.rng.u8(..4) == 0 {
                self.jump_clock();
            }
            for (client, batch) in clients.iter_mut().zip(batches) {
                for command in batch {
                    match client.try_read() {
                        Ok(reply) => self.record_reply(&command, reply),
                        Err(error) => {
                            panic!(
                                "no reply to {}: {error}\n{}",
                                format_command(&command),
                                self.get_server_status()
                            )
                        }
                    }
                }
            }
            stateful_clients.iter_mut().for_each(|client| self.finish_stateful_batch(client));
        }
    }

    fn finish_stateful_batch(&mut self, client: &mut StatefulClient) {
        if self.rng.u8(..10) == 0 {
            return client.reconnect(&self.primary);
        }
        for reply in client.finish_batch() {
            assert!(!reply.is_error("IOERR"), "{reply:?}");
            *self.stateful_outcomes.entry(classify_reply(&reply).into()).or_default() += 1;
        }
    }

    fn get_server_status(&self) -> String {
        let commands = ["CLIENT LIST", "INFO serialock replication persistence"];
        self.primary.client().pipeline(commands).iter().map(Reply::text).collect()
    }

    fn send_batch(&mut self, client: &mut Client) -> Vec<Command> {
        self.grammar.now_ms = self.clock.now_ms();
        let statements = (0..self.rng.u8(1..8)).flat_map(|_| self.grammar.generate_statement());
        let batch: Vec<_> = statements.collect();
        batch.iter().for_each(|command| client.send_args(command));
        self.sent += batch.len() as u64;
        batch
    }

    /// From milliseconds to months, and back a third of the time.
    fn jump_clock(&mut self) {
        let max_jump_ms = match self.rng.u8(..200) {
            0 => 60 * 86_400_000,
            1..15 => 2 * 86_400_000,
            15..50 => 3_600_000,
            50..120 => 20_000,
            _ => 500,
        };
        self.clock.step_ms(self.rng.i64(-max_jump_ms / 2..max_jump_ms));
        self.jumps += 1;
    }

    fn record_reply(&mut self, command: &Command, reply: Reply) {
        let name = String::from_utf8_lossy(&command[0]);
        let outcome = classify_reply(&reply);
        assert_ne!(outcome, "IOERR", "{}: {reply:?}", format_command(command));
        *self.outcomes.entry(outcome.into()).or_default() += 1;
        if outcome == "value" {
            if name == "DUMP" {
                self.grammar.dumped = (command[1].clone(), reply.bytes().into());
            }
            if name == "SERIALOCK.VERIFY" {
                self.grammar.checkpoint = reply.bytes().into();
            }
            self.succeeded.insert(name.into());
        }
    }

    /// Compares the replica's data, then the data after one kind of reload, chosen by
    /// `check_index`.
    fn check(&mut self, check_index: u64) {
        self.clock.freeze_at_ms(self.clock.now_ms());
        self.primary.assert_no_waiters();
        let before = self.wait_for_replicated_data();
        let mut client = self.primary.client();
        for server in [&self.primary, &self.replica] {
            assert_eq!(server.client().get_info("serialock_panics"), "0");
        }
        let errors = self.replica.client().get_info("unexpected_error_replies");
        assert_eq!(errors, "0", "the replica rejected a replicated command");

        let reload = match check_index % 6 {
            0 => {
                client.assert_ok("DEBUG LOADAOF");
                "an AOF replay"
            }
            1 => {
                client.assert_ok("DEBUG RELOAD");
                "an RDB reload"
            }
            2 | 4 => {
                let preamble = if check_index % 6 == 2 { "no" } else { "yes" };
                client.assert_ok(format!("CONFIG SET aof-use-rdb-preamble {preamble}"));
                self.primary.rewrite_aof();
                client.assert_ok("DEBUG LOADAOF");
                "an AOF rewrite"
            }
            3 => {
                self.primary.restart();
                "kill -9"
            }
            _ => {
                self.primary.shutdown();
                self.primary.restart();
                "a clean restart"
            }
        };
        let after = self.wait_for_replicated_data();
        assert_same(&before, &after, &format!("{reload}, at check {check_index}"));
    }

    /// Returns the primary's data, after asserting that the replica converges to it.
    fn wait_for_replicated_data(&self) -> Data {
        let deadline = Instant::now() + DEFAULT_TIMEOUT / 6;
        let mut client = self.primary.client();
        wait_until("the replica is attached", || client.get_info("connected_slaves") == "1");
        loop {
            let primary_data = read_data(&self.primary);
            self.replica.wait_for_sync(&self.primary);
            let replica_data = read_data(&self.replica);
            // A prefetched reservation can be written between the two reads.
            if primary_data == replica_data || Instant::now() > deadline {
                assert_same(&primary_data, &replica_data, "replication");
                return primary_data;
            }
        }
    }
}

/// A line for each key, with its type, expiry and digest; and one with the whole digest.
type Data = BTreeSet<String>;

fn read_data(server: &Server) -> Data {
    let (mut client, mut data) = (server.client(), Data::new());
    for db in 0..DATABASES {
        client.assert_ok(format!("SELECT {db}"));
        // A scan also removes the keys that have expired, which a reload would leave out.
        let scan = client.call("SCAN 0 COUNT 100000");
        for key in scan.array()[1].array() {
            let attributes = ["TYPE", "PEXPIRETIME", "DEBUG DIGEST-VALUE"].map(|command| {
                let words = command.split(' ').map(str::as_bytes);
                client.call_args(&words.chain([key.bytes()]).collect::<Vec<_>>())
            });
            data.insert(format!("db {db} {key:?} {attributes:?}"));
        }
    }
    data.insert(format!("all {}", server.digest()));
    data
}

#[track_caller]
fn assert_same(before: &Data, after: &Data, step: &str) {
    let [lost, gained] = [before - after, after - before];
    assert!(
        before == after,
        "the data differs after {step}\nbefore: {lost:#?}\nafter: {gained:#?}"
    );
}

fn classify_reply(reply: &Reply) -> &str {
    match reply {
        Reply::Nil => "nil",
        reply if *reply == "QUEUED" => "queued",
        reply => reply.code().unwrap_or("value"),
    }
}
