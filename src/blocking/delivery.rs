//! Sends pending replies when they pass their barrier, and rolls back grants that were not delivered.

use std::ops::ControlFlow::{self, Break, Continue};

use super::barrier::{Barrier, PendingCondition};
use super::budget::TimeBudget;
use super::pending_replies::{Decision, PendingReplies, PendingReply};
use super::reply_target::SuspendedCall;
use super::state::{borrow_state, wake_changed_keys};
use crate::host::{Server, event_loop};
use crate::request::{Call, DurabilityRequirement, Grant, Reply, Result, dispatch};
use crate::time::clock::Uptime;

pub fn hold_reply(call: &Call, suspended: SuspendedCall, result: Result<Grant>, barrier: Barrier) {
    borrow_state(call).pending.add(call, suspended, result, barrier);
    event_loop::request_iteration(call);
}

/// Replies to `suspended` when the running command has ended. Unblocking a client inside a command
/// would race with a `CLIENT UNBLOCK` in the same iteration.
pub fn reply_after_command(call: &Call, suspended: SuspendedCall, result: Result<Reply>) {
    let durability = DurabilityRequirement::NONE;
    let result = result.map(|reply| Grant { reply, durability, hooks: None });
    hold_reply(call, suspended, result, Barrier::new(call, durability));
}

/// Sends the replies that have passed their barrier, and fails those that have timed out or were
/// aborted. Returns when the remaining ones must be checked again.
pub fn deliver_replies(server: &Server, budget: &TimeBudget) -> Option<Uptime> {
    borrow_state(server).pending.has_unchecked_replies = false;
    let deadlines = PendingCondition::FIRST_OF_EACH_KIND.map(|start| {
        loop {
            let next = take_next_reply(&mut borrow_state(server).pending, server, start, budget);
            match next {
                Continue(Some((reply, result))) => send_pending_reply(server, *reply, result),
                Continue(None) => {}
                Break(deadline) => return deadline,
            }
        }
    });
    Uptime::find_earliest(deadlines)
}

type FinishedReply = (Box<PendingReply>, Result<()>);

/// Checks the first reply from `start` on, and removes it if its wait has ended. `Break` means that
/// the later replies must wait too, and has the time of the next check.
fn take_next_reply(
    pending: &mut PendingReplies,
    server: &Server,
    start: Option<PendingCondition>,
    budget: &TimeBudget,
) -> ControlFlow<Option<Uptime>, Option<FinishedReply>> {
    let Some((condition, reply)) = pending.get_first_from(start) else { return Break(None) };
    let (id, is_disconnected) = (reply.target.id(), reply.target.is_disconnected());
    let status = match is_disconnected {
        true => Ok(None),
        false => reply.barrier.check_timeout(server, reply.barrier.get_age(server)),
    };
    if let Ok(Some(wait)) = &status
        && Some(wait.condition) == condition
    {
        return Break(Some(Uptime::now(server) + wait.recheck_after));
    }
    if pending.is_too_recent(reply) || !budget.has_time_left() {
        pending.has_unchecked_replies = true;
        return Break(None);
    }
    let reply = pending.remove(id).expect("each pending reply has a position");
    match status {
        _ if is_disconnected => pending.schedule_rollback(reply.decision),
        Ok(Some(wait)) => pending.insert(Some(wait.condition), reply),
        result => return Continue(Some((reply, result.map(drop)))),
    }
    Continue(None)
}

fn send_pending_reply(server: &Server, reply: PendingReply, barrier_result: Result<()>) {
    let PendingReply { target, decision, .. } = reply;
    let Err(error) = barrier_result else {
        return target.send_reply(server, finalize_reply(server, decision).as_ref());
    };
    // After a role change, a redirection is more useful than the barrier's error.
    let error = decision.request.check_key_owner(server).err().unwrap_or(error);
    match decision.get_rollback().is_some_and(|rollback| rollback.on_barrier_error) {
        true => borrow_state(server).pending.schedule_rollback(decision),
        false => _ = borrow_state(server).pending.finalize(&decision),
    }
    target.send_reply(server, Err(&error));
}

/// Returns the reply to send for a decision that has passed its barrier. The grant may have expired
/// during the wait.
pub fn finalize_reply(server: &Server, decision: Decision) -> Result<Reply> {
    let is_held = match &decision.result {
        Ok(Grant { reply, hooks: Some(hooks), .. }) => dispatch::catch_panic_as_error(|| {
            decision.request.with_call(server, |call| (hooks.is_held)(call, reply))
        }),
        _ => Ok(true),
    };
    if is_held == Ok(true) {
        borrow_state(server).pending.finalize(&decision);
        return decision.result.map(|grant| grant.reply);
    }
    // If the key moved with its slot, a resend finds the grant on the new node.
    let owner_check = decision.request.check_key_owner(server);
    // A grant of several keys may still hold some of them.
    borrow_state(server).pending.schedule_rollback(decision);
    owner_check.and(is_held).map(|_| Reply::Nil)
}

pub fn run_rollbacks(server: &Server, budget: &TimeBudget) {
    while budget.has_time_left() {
        let Some(decision) = borrow_state(server).pending.rollbacks.pop_front() else { break };
        let is_revocable = borrow_state(server).pending.finalize(&decision);
        if let (true, Some(rollback), Ok(grant)) =
            (is_revocable, decision.get_rollback(), &decision.result)
        {
            decision.request.with_call(server, |call| {
                // No client can receive an error, and the grant then ends with its TTL.
                _ = decision.request.check_key_owner(server).and_then(|()| {
                    dispatch::catch_panic_as_error(|| (rollback.run)(call, &grant.reply))
                });
                wake_changed_keys(call);
            });
        }
    }
}
