//! Every public command, with one call that succeeds.

use harness::{Client, Reply};

/// In these lines the key is `k`, and `$T` is replaced by this token.
pub const TOKEN: &str = "0123456789abcdef";

pub struct Command {
    pub setup: &'static [&'static str],
    pub call: &'static str,
    pub reply: Expected,
    pub arity: i64,
    pub access: Access,
}

pub enum Expected {
    Text(&'static str),
    Decimal,
    Nil,
    /// A map that starts with these fields.
    Map(&'static [&'static str]),
    /// The last page, whose first entry has this field with its own name as the value.
    Page(&'static str),
    List(&'static [&'static str]),
}

/// What the call does to its key, and the keyspace event that it fires.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    /// Rejected when memory is full.
    WriteDenyOom(&'static str),
    /// Completes or releases something, so it is allowed when memory is full.
    Write(&'static str),
    /// A write that would change something if time passed, but the clock is frozen here.
    WriteNoOp,
}

use Access::{Read, Write, WriteDenyOom, WriteNoOp};
use Expected::{Decimal, List, Map, Nil, Page, Text};

const OK: Expected = Text("OK");
const COUNTER: &[&str] = &["SERIAL.NEXT k 7"];
const LOCK: &[&str] = &["LOCK.ACQUIRE k 1m TOKEN $T"];
const RUN: &[&str] = &["JOB.CLAIM k $T EVERY 1h LEASE 1m"];
const SALE: &[&str] = &["STOCK.SET k 10 HOLD 1m"];
const ORDER: &[&str] = &[SALE[0], "STOCK.RESERVE k buyer order"];
const LEASE: &[&str] = &["CACHE.GET k $T"];

const fn command(
    setup: &'static [&str],
    call: &'static str,
    reply: Expected,
    arity: i64,
    access: Access,
) -> Command {
    Command { setup, call, reply, arity, access }
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command(&[], "SERIAL.NEXT k 7", Text("k202701020000001"), -2, WriteDenyOom("serial.next")),
    command(&[], "SERIAL.DEFINE k 7", OK, -3, WriteDenyOom("serial.define")),
    command(&[], "SERIAL.SEED k 500", OK, -3, WriteDenyOom("serial.seed")),
    command(COUNTER, "SERIAL.INFO k", Map(&["last", "period", "reset", "reserved"]), 2, Read),
    command(&["SERIAL.NEXT k 7 FOR name"], "SERIAL.SCAN k 0", Page("name"), -3, Read),
    command(COUNTER, "SERIAL.FORGET k", OK, -2, Write("serial.forget")),
    command(&[], "ID.NEXT k", Decimal, -2, WriteDenyOom("id.next")),
    command(&[], "ID.SEED k 500", OK, -3, WriteDenyOom("id.seed")),
    command(&[], "LOCK.ACQUIRE k 1m", Decimal, -3, WriteDenyOom("lock.acquire")),
    command(LOCK, "LOCK.EXTEND k $T 2m", OK, -4, Write("lock.extend")),
    command(LOCK, "LOCK.RELEASE k $T", OK, -3, Write("lock.release")),
    command(LOCK, "LOCK.REVOKE k", OK, -2, Write("lock.revoke")),
    command(LOCK, "LOCK.INFO k", Map(&["token", "ttl", "waiters"]), 2, Read),
    command(&[], "JOB.CLAIM k $T EVERY 1h", Text("1798884000000"), -3, WriteDenyOom("job.claim")),
    command(RUN, "JOB.EXTEND k $T 2m", OK, -4, Write("job.extend")),
    command(RUN, "JOB.DONE k $T", OK, -3, Write("job.done")),
    command(RUN, "JOB.FAIL k $T", OK, -3, Write("job.fail")),
    command(RUN, "JOB.INFO k", Map(&["tick", "state", "attempt"]), 2, Read),
    command(RUN, "JOB.FORGET k", OK, -2, Write("job.forget")),
    command(&[], "STOCK.SET k 10", OK, -3, WriteDenyOom("stock.set")),
    command(SALE, "STOCK.RESERVE k buyer order", OK, -4, WriteDenyOom("stock.reserve")),
    command(ORDER, "STOCK.CONFIRM k order", OK, -3, Write("stock.confirm")),
    command(ORDER, "STOCK.EXTEND k order 2m", OK, -4, Write("stock.extend")),
    command(SALE, "STOCK.SEED k buyer order", OK, -4, WriteDenyOom("stock.seed")),
    command(ORDER, "STOCK.CANCEL k order", OK, -3, Write("stock.cancel")),
    command(ORDER, "STOCK.REAP k", List(&[]), -2, WriteNoOp),
    command(ORDER, "STOCK.GET k order", Map(&["buyer", "qty", "state", "deadline"]), 3, Read),
    command(ORDER, "STOCK.SCAN k 0", Page("order"), -3, Read),
    command(ORDER, "STOCK.INFO k", Map(&["total", "available", "held", "sold"]), 2, Read),
    command(&[], "CACHE.GET k $T", Nil, -3, WriteDenyOom("cache.lease")),
    command(LEASE, "CACHE.FILL k $T 1m value", OK, -5, WriteDenyOom("cache.fill")),
    command(&[], "CACHE.SET k 1m value", OK, -4, WriteDenyOom("cache.set")),
    command(&["CACHE.SET k 1m value"], "CACHE.PEEK k", List(&["value"]), -2, Read),
    command(LEASE, "CACHE.ABORT k $T", OK, -3, Write("cache.abort")),
];

pub fn expand_token(line: &str) -> String {
    line.replace("$T", TOKEN)
}

/// Runs lines that must not fail.
#[track_caller]
pub fn run_commands(client: &mut Client, lines: &[&str]) {
    for line in lines {
        let reply = client.call(expand_token(line));
        assert_eq!(reply.code(), None, "`{line}` gave {reply:?}");
    }
}

/// Empties database 0, and deletes the ledger's records of `k`.
#[track_caller]
pub fn reset_data(client: &mut Client) {
    run_commands(client, &["FLUSHALL", "SERIAL.FORGET k", "JOB.FORGET k"]);
}

impl Command {
    pub fn name(&self) -> String {
        self.arguments()[0].to_lowercase()
    }

    pub fn line(&self) -> String {
        expand_token(self.call)
    }

    pub fn arguments(&self) -> Vec<String> {
        self.line().split(' ').map(String::from).collect()
    }

    pub fn event(&self) -> Option<&'static str> {
        match self.access {
            Read | WriteNoOp => None,
            WriteDenyOom(event) | Write(event) => Some(event),
        }
    }

    /// Whether it is of the form `key [key ...]`.
    pub fn takes_only_keys(&self) -> bool {
        self.name() == "cache.peek"
    }

    pub fn writes(&self) -> bool {
        self.access != Read
    }

    /// Creates the state in which the call succeeds, and prints the call to the test's output.
    #[track_caller]
    pub fn prepare(&self, client: &mut Client) {
        println!("{}", self.call);
        reset_data(client);
        run_commands(client, self.setup);
    }

    #[track_caller]
    pub fn check_reply(&self, reply: &Reply) {
        let is_expected = reply.code().is_none()
            && match self.reply {
                Text(text) => *reply == text,
                Decimal => reply.number() > 0,
                Nil => reply.is_nil(),
                List(items) => reply.texts() == items,
                Map(fields) => {
                    reply.map().iter().map(|(name, _)| name).take(fields.len()).eq(fields)
                }
                Page(field) => {
                    reply.array()[0] == "0" && reply.array()[1].array()[0].field(field) == field
                }
            };
        assert!(is_expected, "`{}` gave {reply:?}", self.call);
    }
}
