//! The in-memory state of the stock commands, outside the values of the sales.

use std::cell::RefCell;

use super::departures::Departures;
use crate::ledger::RecordKey;

#[derive(Default)]
pub struct Sales(pub(super) RefCell<StockState>);

#[derive(Default)]
pub(super) struct StockState {
    /// Sales just removed on a server that can evict, each with `evicted_keys` at its removal.
    pub pending_removals: Vec<(RecordKey, u64)>,
    pub departures: Departures,
}
