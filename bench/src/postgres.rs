//! A PostgreSQL server with a sequence and a counter row, and the part of its protocol needed to
//! query them.

use anyhow::Result;

use crate::client::{ConnectionGroup, Expect, LoadGenerator, Plan};

const READY_FOR_QUERY: u8 = b'Z';

const SCHEMA: &[u8] = b"CREATE SEQUENCE serials; \
    CREATE TABLE counter (id int PRIMARY KEY, last bigint NOT NULL); INSERT INTO counter VALUES (1, 0); \
    CREATE TABLE documents (name text PRIMARY KEY, number bigint NOT NULL)\0";

pub const NEXT_VALUE: &str = "SELECT nextval('serials')";
/// One statement, so the row lock is held as briefly as possible. It generates a 16-byte name.
pub const NEXT_GAPLESS: &str = "WITH taken AS (UPDATE counter SET last = last + 1 WHERE id = 1 RETURNING last), \
    named AS (INSERT INTO documents SELECT left(md5(last::text), 16), last FROM taken RETURNING number) \
    SELECT number FROM named";

pub struct Postgres {
    server: harness::Postgres,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let postgres = Self { server: harness::Postgres::start() };
        let mut admin = postgres.connect(1)?;
        let create = Plan::raw(
            ("CREATE SEQUENCE", Expect::Has("CREATE SEQUENCE\0")),
            encode_message(b"Q", SCHEMA),
        );
        LoadGenerator::new(&create, 0..1, 1).run(&mut admin)?;
        Ok(postgres)
    }

    /// Connections that have each prepared the statement, for [`Self::next_value`] to run.
    pub fn connect_group(&self, statement: &str, clients: usize) -> Result<ConnectionGroup> {
        let parse = encode_message(b"P", format!("next\0{statement}\0\0\0").as_bytes());
        let prepare = Plan::raw(
            ("PREPARE", Expect::Has("1\0\0\0\x04")),
            [parse, encode_message(b"S", b"")].concat(),
        );
        let mut connections = self.connect(clients)?;
        // As many calls as clients: each client sends one before any reply is read.
        LoadGenerator::new(&prepare, 0..clients as u64, 1).run(&mut connections)?;
        Ok(connections)
    }

    pub fn next_value() -> Plan {
        let bind = encode_message(b"B", b"\0next\0\0\0\0\0\0\0");
        let execute = encode_message(b"E", b"\0\0\0\0\0");
        Plan::raw(
            ("the prepared statement", Expect::Has("SELECT 1\0")),
            [bind, execute, encode_message(b"S", b"")].concat(),
        )
    }

    fn connect(&self, clients: usize) -> Result<ConnectionGroup> {
        let startup = encode_message(b"", b"\0\x03\0\0user\0postgres\0database\0postgres\0\0");
        ConnectionGroup::connect_with_protocol(reply_length, &startup, self.server.port(), clients)
    }
}

fn encode_message(kind: &[u8], body: &[u8]) -> Vec<u8> {
    [kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn reply_length(input: &[u8]) -> Option<usize> {
    let mut end = 0;
    loop {
        let (&kind, rest) = input.get(end..)?.split_first()?;
        end += 1 + u32::from_be_bytes(*rest.first_chunk()?) as usize;
        if kind == READY_FOR_QUERY {
            return (end <= input.len()).then_some(end);
        }
    }
}
