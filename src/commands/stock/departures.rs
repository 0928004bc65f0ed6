//! Sales that have left their keys, until they are freed or found under another key.
//!
//! The server reports `RENAME` and `MOVE` of a value exactly like `DEL`. Only keyspace notifications
//! name the destination. A subscription to them cannot be ended, slows every `SET EX`, and makes
//! `COPY ... DB` change the client's database on some Valkey releases. So `relocation.rs` searches
//! for each value that is still alive after its command.

use std::sync::{Arc, Weak};

use crate::host::key_scan::KeyScan;
use crate::host::{Server, event_loop};
use crate::ledger::RecordKey;
use crate::recovery::DataEpoch;

/// Held by a sale whose present key is not in the redo log or the ledger yet. It contains the epoch
/// of the log entry in which the sale left its previous key or was copied, if there is one.
pub type PendingArrival = Arc<DataEpoch>;

pub struct Departure {
    /// The key that the sale has left, or the destination of `COPY`.
    pub name: RecordKey,
    pub epoch: DataEpoch,
    /// Dangles when the sale is freed, on any thread, or when its arrival is recorded.
    pub arrival: Weak<DataEpoch>,
}

#[derive(Default)]
pub struct Departures {
    /// From the current event loop iteration.
    pub new: Vec<Departure>,
    /// They wait for the next scan, since the current one may have passed their keys.
    pub queued: Vec<Departure>,
    pub searched: Vec<Departure>,
    pub scan: Option<KeyScan>,
}

impl Departures {
    /// Returns the value for the sale to hold.
    pub fn add(&mut self, name: RecordKey, epoch: DataEpoch, server: &Server) -> PendingArrival {
        let arrival = Arc::new(epoch);
        self.new.push(Departure { name, epoch, arrival: Arc::downgrade(&arrival) });
        event_loop::request_iteration(server);
        arrival
    }

    pub fn is_empty(&self) -> bool {
        self.new.is_empty() && self.queued.is_empty() && self.searched.is_empty()
    }
}
