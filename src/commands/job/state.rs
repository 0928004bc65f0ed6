//! The in-memory state of the job commands.

use std::cell::RefCell;

use super::claim_options::ClaimOptions;
use crate::ledger::RecordKey;
use crate::request::ParseCache;
use crate::time::clock::Uptime;

#[derive(Default)]
pub struct Jobs(pub(super) RefCell<JobState>);

#[derive(Default)]
pub(super) struct JobState {
    pub options_cache: ParseCache<ClaimOptions>,
    pub overdue_scan: OverdueScan,
}

/// The incremental count of overdue jobs.
#[derive(Clone, Default)]
pub(super) struct OverdueScan {
    /// The result of the latest complete pass.
    pub count: usize,
    /// While a pass is in progress: the next record, and the count before it.
    pub progress: Option<(RecordKey, usize)>,
    pub next_pass_at: Uptime,
}
