//! Sends single records to the replicas and the AOF.

use std::time::Duration;

use super::namespace::{Record, encode};
use super::record_key::RecordKey;
use super::transfer_item::TransferItem;
use crate::codec;
use crate::host::{Server, event_loop};
use crate::request::{Call, ReplicationArg};

const MAX_RECORDS_PER_ITERATION: usize = 500;

/// Writes a record, and replicates it with the running command.
pub fn put_and_replicate<R: Record>(call: &Call, key: &RecordKey, record: &R, max_delay: Duration) {
    call.ledger.put(key, record, max_delay);
    replicate(call, key, record);
}

pub fn replicate<R: Record>(call: &Call, key: &RecordKey, record: &R) {
    call.replicate_with(|server| replicate_item(server, R::NAMESPACE, key, &encode(record)));
}

/// Writes a record outside a command, and replicates it in the next iteration that may write.
pub fn put_and_replicate_later<R: Record>(server: &Server, key: &RecordKey, record: &R) {
    server.ledger.put(key, record, Duration::ZERO);
    server.ledger.enqueue_replication::<R>(key);
    event_loop::request_iteration(server);
}

/// Returns whether records remain in the queue.
pub fn replicate_queued(server: &Server) -> bool {
    let state = &mut *server.ledger.0.borrow_mut();
    if !state.replication_queue.is_empty() && !server.writes_are_paused() {
        for _ in 0..MAX_RECORDS_PER_ITERATION {
            let Some((namespace, key)) = state.replication_queue.pop_first() else { break };
            if let Some(payload) = state.get_payload(namespace, &key)
                && !server.is_replica()
            {
                replicate_item(server, namespace, &key, payload);
            }
        }
    }
    !state.replication_queue.is_empty()
}

fn replicate_item(server: &Server, namespace: u8, key: &RecordKey, payload: &[u8]) {
    let item = TransferItem { namespace, key: key.as_bytes(), payload: payload.into() };
    replicate_payload(server, &codec::encode(&[item]));
}

pub(super) fn replicate_payload(server: &Server, payload: &[u8]) {
    server.replicate(c"serialock._record", &[ReplicationArg::Bytes(payload)]);
}
