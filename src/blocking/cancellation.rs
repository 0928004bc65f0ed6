//! Ends suspended calls early: on a disconnection, `CLIENT UNBLOCK`, or a release by the same token.

use super::barrier::BarrierStatus;
use super::budget::TimeBudget;
use super::delivery;
use super::reply_target::{TargetId, find_call};
use super::request::get_key_at;
use super::state::{State, borrow_state};
use crate::host::blocked_client::{BlockedClientCallbacks, BlockedClientId};
use crate::host::pubsub::ConnectionId;
use crate::host::{Server, event_loop};
use crate::request::{Arg, Call, Error, Reply, Result};

/// The other calls of a closed connection are cancelled in the following iterations.
const MAX_CANCELLATIONS_PER_CLOSE: usize = 64;

pub const CALLBACKS: BlockedClientCallbacks = BlockedClientCallbacks {
    on_disconnect: |server, id| {
        borrow_state(server).cancel_call(TargetId::Blocked(id));
        event_loop::request_iteration(server);
    },
    on_unblock: on_client_unblock,
};

impl State {
    /// Returns the call's timeout reply, if it was in a wait queue.
    fn cancel_call(&mut self, id: TargetId) -> Option<Result<Reply>> {
        self.deferred.remove(id);
        if let Some(reply) = self.pending.remove(id) {
            self.pending.schedule_rollback(reply.decision);
        }
        self.waiters.remove(id).map(|waiter| waiter.timeout_reply)
    }

    /// Returns false if `connection` has no call left.
    fn cancel_next_call(&mut self, connection: ConnectionId) -> bool {
        let id = find_call(&self.waiters.by_id, connection)
            .or_else(|| find_call(&self.pending.positions, connection))
            .or_else(|| find_call(&self.deferred.positions, connection));
        id.map(|id| self.cancel_call(id)).is_some()
    }
}

fn on_client_unblock(server: &Server, id: BlockedClientId) {
    let id = TargetId::Blocked(id);
    let status = borrow_state(server).pending.get(id).map(|reply| reply.barrier.poll(server));
    let result = if status == Some(BarrierStatus::Done) {
        let reply = borrow_state(server).pending.remove(id);
        reply.map(|reply| delivery::finalize_reply(server, reply.decision))
    } else {
        borrow_state(server).cancel_call(id)
    };
    event_loop::request_iteration(server);
    server.send_reply(result.unwrap_or(Err(Error::NoReplicas)).as_ref());
}

pub fn on_connection_closed(server: &Server, connection: ConnectionId) {
    let mut state = borrow_state(server);
    if state.connections.close(connection) {
        _ = (0..MAX_CANCELLATIONS_PER_CLOSE).all(|_| state.cancel_next_call(connection));
        event_loop::request_iteration(server);
    }
}

/// Returns whether calls are left. It has its own time budget, so that it does not delay the calls
/// of open connections.
pub fn cancel_closed_connections(server: &Server) -> bool {
    let (mut state, mut budget) = (borrow_state(server), None);
    while let Some(&connection) = state.connections.closed.front() {
        if !budget.get_or_insert_with(|| TimeBudget::start(server)).has_time_left() {
            return true;
        }
        if !state.cancel_next_call(connection) {
            state.connections.closed.pop_front();
        }
    }
    false
}

/// Ends each wait of `token` in the queue of `key`, with its timeout reply.
pub fn cancel_waits(call: &Call, key: Arg, token: &[u8]) {
    let take_next = || {
        let waiters = &mut borrow_state(call).waiters;
        let key = (!waiters.queues.is_empty()).then(|| get_key_at(call, key.position))?;
        waiters.remove(waiters.queues.find_by_token(key, token)?)
    };
    while let Some(waiter) = take_next() {
        delivery::reply_after_command(call, waiter.call, waiter.timeout_reply);
    }
}
