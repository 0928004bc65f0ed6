//! Events that concern many sales at once, stored in one record.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::host::Server;
use crate::ledger::{Record, RecordKey, Scope, namespace_id};
use crate::recovery::DataEpoch;

/// It describes this server's ledger file, so it is never replicated.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SaleWatermarks {
    /// A sale that has no record may have ended as late as this epoch.
    pub removal_epoch: DataEpoch,
    /// The latest `SWAPDB` of each database. It moves the sales, but not their records.
    pub swap_epochs: BTreeMap<i32, DataEpoch>,
    /// The previous keys of sales that a crash interrupted on their way to an unknown key.
    pub unlocated_sales: Vec<RecordKey>,
}
crate::first_version!(SaleWatermarks);

impl Record for SaleWatermarks {
    const NAMESPACE: u8 = namespace_id::SALE_WATERMARKS;
    const SCOPE: Scope = Scope::Server;
}

impl SaleWatermarks {
    pub fn load(server: &Server) -> Self {
        server.ledger.get(&RecordKey::SERVER).unwrap_or_default()
    }

    /// Call it before records of ended sales are removed, so that no commit has only the removal.
    pub fn record_removal(server: &Server) {
        let epoch = server.recovery.end_epoch().next();
        // A new sale under the same key must win a merge with a replica's copy of the old record.
        server.recovery.observe_epoch(epoch);
        Self::update(server, |stored| stored.removal_epoch = stored.removal_epoch.max(epoch));
    }

    pub fn update(server: &Server, change: impl FnOnce(&mut Self)) {
        let mut watermarks = Self::load(server);
        change(&mut watermarks);
        server.ledger.put(&RecordKey::SERVER, &watermarks, Duration::ZERO);
    }

    pub fn record_swap(server: &Server, dbs: [i32; 2], epoch: DataEpoch) {
        Self::update(server, |watermarks| watermarks.swap_epochs.extend(dbs.map(|db| (db, epoch))));
    }
}
