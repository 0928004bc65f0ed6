//! A cluster node can receive a holder record several times, since its sender keeps it until the
//! ack. A receipt outlives the release of the lock, so that a later copy does not restore the lock.

use serde::{Deserialize, Serialize};

use crate::host::Server;
use crate::ledger::{Record, RecordKey, Scope, namespace_id};
use crate::time::clock::{Millis, WallTime};

/// The fields of the latest holder record that was imported under the same record key.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ImportReceipt {
    pub revision: i64,
    pub until: WallTime,
}
crate::first_version!(ImportReceipt);

impl Record for ImportReceipt {
    const NAMESPACE: u8 = namespace_id::HOLDER_RECEIPTS;
    // If a crash loses it before the ack, a released lock is only held again until its expiry.
    const SCOPE: Scope = Scope::Memory;
    const GC_PERIOD_MS: Option<Millis> = Some(10_000);

    fn apply_retention(self, server: &Server, _: &RecordKey, _: u32) -> Option<Self> {
        (WallTime::now(server) <= self.until).then_some(self)
    }
}

impl ImportReceipt {
    /// Returns false if that holder record, or a later one, was imported before.
    pub fn record_if_new(&self, server: &Server, name: &RecordKey) -> bool {
        let is_new = server.ledger.get(name).as_ref() < Some(self);
        if is_new {
            server.ledger.put_in_memory(name, self);
        }
        is_new
    }
}
