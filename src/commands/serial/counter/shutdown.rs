//! Preserves every cursor across a clean restart, in the ledger's shutdown checkpoint.

use serde::Serialize;

use super::checkpoints::{self, Checkpoints, CursorCheckpoints};
use super::record::CounterRecord;
use super::value::Counter;
use crate::codec::{self, DecodeError, Decoder, Versioned};
use crate::host::Server;
use crate::ledger::RecordKey;
use crate::replication::acks::AckStatus;

#[derive(Serialize)]
#[serde(untagged)]
enum ShutdownEntry {
    /// Version 1 lacks the ceilings, so a start must read them from each record.
    WithoutCeilings(RecordKey, Checkpoints),
    WithCeilings(RecordKey, CursorCheckpoints),
}

impl Versioned<'_> for ShutdownEntry {
    const VERSION: u8 = 2;

    fn read(version: u8, input: &mut Decoder) -> Result<Self, DecodeError> {
        match version {
            1 => Ok(Self::WithoutCeilings(input.read_item()?, input.read_item()?)),
            2 => Ok(Self::WithCeilings(input.read_item()?, input.read_item()?)),
            _ => Err(DecodeError::Corrupt),
        }
    }
}

pub fn checkpoint_cursors(server: &Server) -> Vec<Vec<u8>> {
    let confirmed_cursor = |counter: &Counter| {
        let mut cursor = counter.get_live_cursor(server)?;
        // A pending write reaches the disk together with the checkpoint, or neither does.
        if counter
            .get_pending_write()
            .is_some_and(|barrier| barrier.poll_replicas(server) == AckStatus::Done)
        {
            cursor.durable_ceiling = cursor.ceiling;
        }
        Some(cursor)
    };
    let entries = server.ledger.scan::<CounterRecord>().filter_map(|(record_key, record)| {
        let cursor =
            record_key.key().and_then(|(db, key)| server.inspect_value(db, key, confirmed_cursor));
        let period_checkpoints =
            checkpoints::get_valid_checkpoints(server, &record_key, &record, cursor);
        let stored = CursorCheckpoints::new(server, &record, &period_checkpoints);
        (!period_checkpoints.is_empty()).then_some(ShutdownEntry::WithCeilings(record_key, stored))
    });
    let mut payloads = Vec::new();
    if !server.is_replica() {
        codec::encode_chunks(entries, |payload| payloads.push(payload.to_vec()));
    }
    payloads
}

pub fn restore_checkpoints(server: &Server) {
    for payload in server.ledger.take_shutdown_checkpoint() {
        // An entry that fails to decode only causes a gap.
        _ = codec::decode(&payload, |entry| {
            match entry {
                ShutdownEntry::WithCeilings(record_key, stored) => {
                    stored.restore(server, &record_key)
                }
                ShutdownEntry::WithoutCeilings(record_key, period_checkpoints) => {
                    let record = server.ledger.get(&record_key).unwrap_or_default();
                    checkpoints::save_checkpoints(server, &record_key, &record, period_checkpoints);
                }
            }
            Ok(())
        });
    }
}
