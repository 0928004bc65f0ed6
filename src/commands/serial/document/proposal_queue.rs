//! The in-memory queues of proposals, one for each key.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::assignment::Assignment;
use crate::blocking::barrier::Barrier;
use crate::ledger::RecordKey;
use crate::time::calendar::{Cycle, Day, Reset};
use crate::time::clock::WallTime;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub assignment: Assignment,
    pub log_id: u64,
    pub cycle: Cycle,
    pub period: Day,
    pub number: u64,
    /// If the period's ceiling is above this at decision time, another request has taken `number`.
    pub ceiling: u64,
}
crate::first_version!(Proposal);

impl Default for Proposal {
    fn default() -> Self {
        let (assignment, cycle) = (Assignment::default(), Reset::Never.into());
        Self { assignment, log_id: 0, cycle, period: 0, number: 0, ceiling: 0 }
    }
}

#[derive(Default)]
pub struct ProposalQueues {
    pub by_key: BTreeMap<RecordKey, ProposalQueue>,
    /// Incremented when the set of replicas changes. A snapshot has no proposals, so they are then
    /// sent again.
    pub replica_set_version: u64,
}

/// One key's proposals, by consecutive positions.
#[derive(Default)]
pub struct ProposalQueue {
    /// The barrier is `None` for a proposal that this process has not sent.
    proposals: VecDeque<(Proposal, Option<Barrier>)>,
    positions: BTreeMap<Vec<u8>, u64>,
    /// For each period, the number after the highest that was proposed.
    floors: BTreeMap<Day, u64>,
    pub expires_at: WallTime,
    /// The `replica_set_version` when the proposals were last sent.
    pub sent_version: Option<u64>,
}

impl ProposalQueue {
    /// Appends `proposal`, after removing the proposals that it does not directly follow.
    pub fn push(&mut self, proposal: Proposal, mut on_remove: impl FnMut(&Proposal)) {
        let Assignment { position, document, .. } = &proposal.assignment;
        let is_replaced = |(last, _): &mut (Proposal, _)| last.assignment.position + 1 != *position;
        while let Some((replaced, _)) = self.proposals.pop_back_if(is_replaced) {
            self.positions.remove(&replaced.assignment.document);
            self.floors.clear();
            on_remove(&replaced);
        }
        self.positions.insert(document.clone(), *position);
        self.expires_at = self.expires_at.max(proposal.assignment.get_expiry());
        let first_uncounted = if self.floors.is_empty() { 0 } else { self.proposals.len() };
        self.proposals.push_back((proposal, None));
        for (proposal, _) in self.proposals.range(first_uncounted..) {
            self.floors.insert(proposal.period, proposal.number + 1);
        }
    }

    pub fn remove_before(&mut self, position: u64, mut on_remove: impl FnMut(&Proposal)) {
        let is_before = |(first, _): &mut (Proposal, _)| first.assignment.position < position;
        while let Some((removed, _)) = self.proposals.pop_front_if(is_before) {
            self.positions.remove(&removed.assignment.document);
            on_remove(&removed);
        }
    }

    /// Records that the last `count` proposals were sent, and that `barrier` covers them.
    pub fn mark_sent(&mut self, count: usize, barrier: Barrier, replica_set_version: u64) {
        self.sent_version = Some(replica_set_version);
        self.proposals.iter_mut().rev().take(count).for_each(|entry| entry.1 = Some(barrier));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Proposal> {
        self.proposals.iter().map(|(proposal, _)| proposal)
    }

    /// Returns the proposal at `index` and its barrier, if it was sent.
    pub fn get_sent(&self, index: usize) -> Option<(&Proposal, Barrier)> {
        let (proposal, barrier) = self.proposals.get(index)?;
        Some((proposal, (*barrier)?))
    }

    pub fn find_barrier(&self, document: &[u8]) -> Option<Barrier> {
        let first = self.proposals.front()?.0.assignment.position;
        Some(self.get_sent(self.positions.get(document)?.checked_sub(first)? as usize)?.1)
    }

    /// Returns the log ID and position of the next proposal, and the length of the queue.
    pub fn get_end(&self) -> Option<(u64, u64, usize)> {
        let (last, _) = self.proposals.back()?;
        Some((last.log_id, last.assignment.position + 1, self.proposals.len()))
    }

    pub fn get_floor(&self, period: Day) -> u64 {
        self.floors.get(&period).copied().unwrap_or(0)
    }
}
