//! The state of all suspended calls, and the operations on it that run no handler.

use std::cell::{RefCell, RefMut};
use std::hint::cold_path;

use super::barrier::Progress;
use super::connections::Connections;
use super::deferred::DeferredCalls;
use super::key_poller::KeyPoller;
use super::pending_replies::PendingReplies;
use super::reply_target::{SuspendedCall, TargetId};
use super::request::get_key_at;
use super::wait_queues::WaitQueues;
use super::waiters::Waiters;
use crate::host::info::Info;
use crate::host::{Server, event_loop};
use crate::request::{Arg, Call};

#[derive(Default)]
pub struct Blocking(RefCell<State>);

#[derive(Default)]
pub(super) struct State {
    pub deferred: DeferredCalls<TargetId, SuspendedCall>,
    pub waiters: Waiters,
    pub pending: PendingReplies,
    pub connections: Connections,
    pub key_poller: KeyPoller,
    pub last_progress: Progress,
}

/// The borrow must end before a handler or a hook runs, or a key is opened.
#[inline]
pub(super) fn borrow_state(server: &Server) -> RefMut<'_, State> {
    server.blocking.0.borrow_mut()
}

/// Applies `update` to the wait queues. If any is then ready, requests an event loop iteration and
/// returns true.
#[inline(always)]
pub fn update_queues(server: &Server, update: impl FnOnce(&mut WaitQueues<TargetId>)) -> bool {
    let queues = &mut borrow_state(server).waiters.queues;
    if !queues.is_empty() {
        cold_path();
        update(queues);
    }
    let has_ready = queues.has_ready();
    if has_ready {
        cold_path();
        event_loop::request_iteration(server);
    }
    has_ready
}

/// Wakes the queues of the keys that `call` changed. Returns whether any queue is ready.
#[inline]
pub fn wake_changed_keys(call: &Call) -> bool {
    update_queues(call, |queues| {
        call.changed_keys.borrow().iter().for_each(|index| queues.wake(get_key_at(call, *index)))
    })
}

pub fn wake_all(server: &Server) {
    update_queues(server, WaitQueues::wake_all);
}

pub fn get_queue_length(call: &Call, key: Arg) -> usize {
    let queues = &borrow_state(call).waiters.queues;
    if queues.is_empty() { 0 } else { queues.get_length(get_key_at(call, key.position)) }
}

/// Whether no other call is ahead of `call` in the wait queue of `key`.
pub fn is_queue_head(call: &Call, key: Arg) -> bool {
    call.is_retry() || get_queue_length(call, key) == 0
}

pub fn add_info_fields(server: &Server, info: &mut Info) {
    let state = borrow_state(server);
    info.add_field("waiters", state.waiters.count() + state.deferred.count());
    info.add_field("held_replies", state.pending.count());
}
