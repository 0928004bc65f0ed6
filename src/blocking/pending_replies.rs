//! Replies that are decided but not yet sent, and grants that must be rolled back.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::rc::Rc;

use hashbrown::DefaultHashBuilder;
use smallvec::SmallVec;

use super::barrier::{Barrier, PendingCondition};
use super::reply_target::{ReplyTarget, SuspendedCall, TargetId};
use super::request::{Request, get_key_at};
use crate::request::{Call, Grant, Result, Rollback};

/// Orders replies by the condition that they wait for, and then by the number of their decision.
pub type Position = (Option<PendingCondition>, u64);
/// A hash of each key with the holder that it is granted to. After a collision, a grant is not rolled
/// back, and ends with its TTL.
type Grantees = SmallVec<u64, 2>;

pub struct PendingReply {
    pub target: ReplyTarget,
    pub decision: Decision,
    pub barrier: Barrier,
    /// A revocable grant is not sent in the iteration that decided it, because the server reports
    /// disconnected clients only at the end of an iteration.
    first_iteration: u64,
}

pub struct Decision {
    number: u64,
    pub request: Rc<Request>,
    pub result: Result<Grant>,
    grantees: Grantees,
}

impl Decision {
    pub fn get_rollback(&self) -> Option<&'static Rollback> {
        self.result.as_ref().ok()?.get_rollback()
    }
}

#[derive(Default)]
pub struct PendingReplies {
    replies: BTreeMap<Position, Box<PendingReply>>,
    pub positions: BTreeMap<TargetId, Position>,
    /// For each grantee, the number of the decision that may be rolled back. A later grant to the
    /// same grantee, such as for a resend, may have reached the holder, and so replaces the entry.
    revocable: BTreeMap<u64, u64>,
    pub rollbacks: VecDeque<Decision>,
    hasher: DefaultHashBuilder,
    decision_count: u64,
    pub iteration: u64,
    /// There are replies that this iteration has not checked.
    pub has_unchecked_replies: bool,
}

impl PendingReplies {
    pub fn count(&self) -> usize {
        self.replies.len()
    }

    /// If `result` has hooks, `call` must be the call whose handler returned it.
    pub fn add(
        &mut self,
        call: &Call,
        suspended: SuspendedCall,
        result: Result<Grant>,
        barrier: Barrier,
    ) {
        let SuspendedCall { target, request } = suspended;
        let grantees =
            result.as_ref().map_or(Grantees::new(), |grant| self.get_grantees(call, grant));
        self.decision_count += 1;
        let decision = Decision { number: self.decision_count, request, result, grantees };
        let is_revocable = decision.get_rollback().is_some();
        for &grantee in &decision.grantees {
            match is_revocable {
                true => self.revocable.insert(grantee, decision.number),
                false => self.revocable.remove(&grantee),
            };
        }
        let first_iteration = self.iteration + u64::from(is_revocable);
        let reply = Box::new(PendingReply { target, decision, barrier, first_iteration });
        self.insert(barrier.poll(call).get_pending_condition(), reply);
        self.has_unchecked_replies = true;
    }

    pub fn insert(&mut self, condition: Option<PendingCondition>, reply: Box<PendingReply>) {
        let position = (condition, reply.decision.number);
        let previous = self.positions.insert(reply.target.id(), position);
        debug_assert!(previous.is_none(), "a call has at most one pending reply");
        self.replies.insert(position, reply);
    }

    pub fn remove(&mut self, id: TargetId) -> Option<Box<PendingReply>> {
        self.replies.remove(&self.positions.remove(&id)?)
    }

    pub fn get(&self, id: TargetId) -> Option<&PendingReply> {
        self.replies.get(self.positions.get(&id)?).map(Box::as_ref)
    }

    /// Returns the first reply that waits for `start` or a later condition, with that condition.
    pub fn get_first_from(
        &self,
        start: Option<PendingCondition>,
    ) -> Option<(Option<PendingCondition>, &PendingReply)> {
        self.replies
            .range((start, 0)..)
            .next()
            .map(|((condition, _), reply)| (*condition, &**reply))
    }

    pub fn is_too_recent(&self, reply: &PendingReply) -> bool {
        reply.first_iteration > self.iteration
    }

    /// Prevents the rollback of earlier grants to the holder of `grant`.
    #[inline]
    pub fn supersede_grants(&mut self, call: &Call, grant: &Grant) {
        if !self.revocable.is_empty() {
            self.get_grantees(call, grant)
                .iter()
                .for_each(|grantee| _ = self.revocable.remove(grantee));
        }
    }

    /// Makes a grant final. Returns whether no later grant has superseded it.
    pub fn finalize(&mut self, decision: &Decision) -> bool {
        let remove_own = |grantee: &&u64| {
            self.revocable.get(grantee) == Some(&decision.number)
                && self.revocable.remove(grantee).is_some()
        };
        decision.grantees.iter().filter(remove_own).count() == decision.grantees.len()
    }

    /// For a grant that its client will not receive.
    pub fn schedule_rollback(&mut self, decision: Decision) {
        self.rollbacks.extend(decision.get_rollback().map(|_| decision));
    }

    fn get_grantees(&self, call: &Call, grant: &Grant) -> Grantees {
        if grant.hooks.is_none() {
            return Grantees::new();
        }
        let holder =
            call.grantee.get().map_or(grant.reply.as_text(), |index| call.get_argument(index));
        let changed_keys = call.changed_keys.borrow();
        let positions = changed_keys.iter().copied().filter(|position| *position != 1).chain([1]);
        positions
            .map(|position| self.hasher.hash_one((get_key_at(call, position), holder)))
            .collect()
    }
}
