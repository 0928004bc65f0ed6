//! The in-memory state of the serial commands.

use std::cell::{RefCell, RefMut};

use super::document::assignment_index::AssignmentIndex;
use super::document::proposal_queue::ProposalQueues;
use super::plan::Plan;
use crate::request::ParseCache;
use crate::time::clock::Uptime;

#[derive(Default)]
pub struct Serial(RefCell<SerialState>);

#[derive(Default)]
pub(super) struct SerialState {
    /// Keyed by the definition and the options.
    pub plans: ParseCache<Plan>,
    /// Likewise, without the values of `DATE` and `FOR`, which change with every call.
    pub document_plans: ParseCache<Plan>,
    pub assignment_index: AssignmentIndex,
    pub proposal_queues: ProposalQueues,
    /// Calls that had to wait for a reservation.
    pub reservation_wait_count: u64,
    /// When garbage collection may start to remove the records of forgotten keys.
    pub forgotten_key_gc_start: Option<Uptime>,
}

impl Serial {
    #[inline]
    pub(super) fn borrow_mut(&self) -> RefMut<'_, SerialState> {
        self.0.borrow_mut()
    }
}
