//! `SERIALOCK.SCAN`.
//!
//! It first iterates over the keyspace with the server's `SCAN`, and then over the ledger, for the
//! keys that are missing and still matter, such as a lost sale.

use super::glob;
use crate::commands::{CommandGroup, job, lock, serial, stock};
use crate::host::Server;
use crate::host::string::OwnedString;
use crate::host::value::Value;
use crate::invalid;
use crate::ledger::{Record, RecordKey};
use crate::recovery::key_doubt::KeyDoubt;
use crate::request::args::{MAX_COUNT, MAX_PATTERN_BYTES, parse_digits};
use crate::request::{Arg, Call, Outcome, Reply, Result, ownership};

const DEFAULT_PAGE_SIZE: u64 = 100;
/// `COUNT` is a hint, as in `SCAN`: a larger page would block the server.
const MAX_PAGE_SIZE: u64 = 200;
/// Starts a cursor in the ledger. The next key follows, in hexadecimal.
const LEDGER_CURSOR_PREFIX: &[u8] = b"r";

type Handler = fn(&Call) -> Result<Outcome>;

/// How to list one kind of key.
#[derive(Clone, Copy)]
struct Listing {
    group: &'static CommandGroup,
    /// The filter for `SCAN`, if all keys of the kind have one type.
    type_name: Option<&'static [u8]>,
    /// Replaces the handler of the group's `INFO` command. Nil or an error skips the key.
    get_info: Option<Handler>,
    /// Returns the first record key at or after its argument, among those whose key may be missing.
    find_record: fn(&Server, RecordKey) -> Option<RecordKey>,
}

fn find_record<R: Record>(server: &Server, start: RecordKey) -> Option<RecordKey> {
    server.ledger.scan_from::<R>(start).next().map(|(name, _)| name)
}

fn get_type_name<T: Value>() -> Option<&'static [u8]> {
    Some(T::data_type().name.to_bytes())
}

fn parse_kind(kind: Arg) -> Result<Listing> {
    let serial = Listing {
        group: &serial::COMMAND_GROUP,
        type_name: get_type_name::<serial::counter::value::Counter>(),
        get_info: None,
        find_record: |_, _| None,
    };
    let lock = Listing {
        group: &lock::COMMAND_GROUP,
        type_name: None,
        get_info: Some(lock::get_listed_lock_info),
        find_record: |server, start| {
            let long = find_record::<lock::HolderRecord<true>>(server, start.clone());
            long.into_iter().chain(find_record::<lock::HolderRecord<false>>(server, start)).min()
        },
    };
    let job = Listing {
        group: &job::COMMAND_GROUP,
        type_name: get_type_name::<job::value::Job>(),
        get_info: Some(job::get_listed_job_info),
        find_record: find_record::<job::JobRecord>,
    };
    let stock = Listing {
        group: &stock::COMMAND_GROUP,
        type_name: get_type_name::<stock::sale::Sale>(),
        get_info: None,
        find_record: find_record::<KeyDoubt>,
    };
    kind.parse_choice(&[("SERIAL", serial), ("LOCK", lock), ("JOB", job), ("STOCK", stock)])
}

enum Cursor {
    Keyspace(u64),
    /// The next key to visit.
    Ledger(Vec<u8>),
}

impl Cursor {
    fn parse(cursor: Arg) -> Result<Self> {
        let parse_byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let parsed = match cursor.bytes.strip_prefix(LEDGER_CURSOR_PREFIX) {
            Some(hex) => hex.chunks(2).map(parse_byte).collect::<Option<_>>().map(Self::Ledger),
            None => parse_digits(cursor.bytes).map(Self::Keyspace),
        };
        parsed.ok_or_else(|| cursor.to_error("is not from SERIALOCK.SCAN: start at 0"))
    }

    fn to_reply(&self) -> Reply {
        match self {
            Self::Keyspace(position) => Reply::decimal(*position),
            Self::Ledger(key) => {
                let hex = String::from_iter(key.iter().map(|byte| format!("{byte:02x}")));
                Reply::text([LEDGER_CURSOR_PREFIX, hex.as_bytes()].concat())
            }
        }
    }
}

pub fn scan_keys(call: &Call) -> Result<Outcome> {
    let [kind, cursor] = call.operands();
    let [pattern, count] = call.parse_options()?;
    let (listing, mut cursor) = (parse_kind(kind)?, Cursor::parse(cursor)?);
    let pattern =
        pattern.map_or(Ok(&b"*"[..]), |pattern| pattern.limit_length(MAX_PATTERN_BYTES))?;
    let count = count.map_or(Ok(DEFAULT_PAGE_SIZE), |count| count.parse_integer(1..=MAX_COUNT))?;
    let (count, mut keys) = (count.min(MAX_PAGE_SIZE) as usize, Vec::new());
    if let Cursor::Keyspace(position) = cursor {
        (cursor, keys) = listing.scan_keyspace(call, position, pattern, count)?;
    }
    if let Cursor::Ledger(start) = &cursor {
        let remaining_count = count.saturating_sub(keys.len());
        cursor = listing.scan_ledger(call, start, pattern, remaining_count, &mut keys);
    }
    let entries = keys.iter().filter_map(|key| listing.describe_key(call, key)).collect();
    Ok(Outcome::Reply(Reply::Array(vec![cursor.to_reply(), Reply::Array(entries)])))
}

impl Listing {
    fn scan_keyspace(
        &self,
        call: &Call,
        position: u64,
        pattern: &[u8],
        count: usize,
    ) -> Result<(Cursor, Vec<Vec<u8>>)> {
        let (position, count) = (position.to_string(), count.to_string());
        let mut arguments =
            vec![position.as_bytes(), b"MATCH", pattern, b"COUNT", count.as_bytes()];
        arguments.extend(self.type_name.into_iter().flat_map(|name| [b"TYPE", name]));
        let mut reply =
            call.call_command_binary(c"SCAN", &arguments).unwrap_or_default().into_iter();
        let cursor = match reply.next().and_then(|position| parse_digits(&position)) {
            None => {
                return Err(invalid!("SERIALOCK.SCAN needs SCAN, which is renamed or disabled"));
            }
            Some(0) => Cursor::Ledger(Vec::new()),
            Some(position) => Cursor::Keyspace(position),
        };
        Ok((cursor, reply.collect()))
    }

    /// Visits `count` records from the key `start`, and appends those whose key is missing to `keys`.
    fn scan_ledger(
        &self,
        call: &Call,
        start: &[u8],
        pattern: &[u8],
        count: usize,
        keys: &mut Vec<Vec<u8>>,
    ) -> Cursor {
        let find_key = |start: &[u8]| {
            let name = (self.find_record)(call, RecordKey::new(call.db(), start))?;
            let key = name.key()?.1;
            // Records of other databases and those with a suffix are sorted after this database's.
            (name == RecordKey::new(call.db(), key)).then(|| key.to_vec())
        };
        let find_next_key = |key: &Vec<u8>| find_key(&[key, &[0][..]].concat());
        let mut visited = std::iter::successors(find_key(start), find_next_key);
        // In a cluster, a record stays on the node that its slot has left.
        keys.extend(visited.by_ref().take(count).filter(|key| {
            glob::is_match(pattern, key)
                && !call.has_key(call.db(), key)
                && (!call.is_cluster() || ownership::is_served_here(call, key))
        }));
        visited.next().map_or(Cursor::Keyspace(0), Cursor::Ledger)
    }

    /// Runs the group's `INFO` command on `key`.
    fn describe_key(&self, server: &Server, key: &[u8]) -> Option<Reply> {
        let command = self.group.commands.iter().find(|command| command.name.ends_with(".info"))?;
        let argv = [command.name.as_bytes(), key].map(|bytes| OwnedString::new(server, bytes));
        let call = Call::new(server, command, OwnedString::as_shared_slice(&argv), None);
        let Ok(Outcome::Reply(Reply::Map(mut fields))) =
            self.get_info.unwrap_or(command.run)(&call)
        else {
            return None;
        };
        fields.insert(0, ("key", Reply::text(key)));
        Some(Reply::Map(fields))
    }
}
