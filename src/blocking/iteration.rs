//! The work that advances suspended calls, just before the event loop sleeps.

use std::rc::Rc;

use super::budget::TimeBudget;
use super::key_poller::{BYTES_PER_KEY, MAX_KEYS_PER_POLL};
use super::state::{borrow_state, update_queues};
use super::wait_queues::WaitQueues;
use super::{barrier, cancellation, delivery, dispatch};
use crate::host::Server;
use crate::host::event_loop::WakeupRequest;
use crate::replication::{self, acks};
use crate::request::dispatch::catch_panic_as_error;
use crate::request::ownership;
use crate::time::clock::{Millis, Uptime};

const DEFERRED_POLL_INTERVAL_MS: Millis = 10;
const MAX_DEFERRED_CHECKS_PER_ITERATION: usize = 100;

pub fn run_iteration(server: &Server) -> WakeupRequest {
    let has_cancellations = cancellation::cancel_closed_connections(server);
    let budget = &TimeBudget::start(server);
    let progress = barrier::poll_progress(server);
    if std::mem::replace(&mut borrow_state(server).last_progress, progress) != progress {
        update_queues(server, WaitQueues::wake_on_progress);
    }
    let reply_deadline = delivery::deliver_replies(server, budget);
    expire_timeouts(server, budget);
    poll_keys_if_due(server, budget);
    let (can_write, mut has_unchecked_deferred_calls) = (!server.writes_are_paused(), false);
    if can_write {
        delivery::run_rollbacks(server, budget);
        retry_ready_queues(server, budget);
        has_unchecked_deferred_calls = !release_deferred_calls(server);
    }

    let ack_poll_time = acks::get_next_poll_time(server);
    let (state, now) = (&mut *borrow_state(server), Uptime::now(server));
    state.pending.iteration += 1;
    let has_writes = !state.pending.rollbacks.is_empty() || state.waiters.queues.has_ready();
    let deadlines = [
        ack_poll_time,
        reply_deadline,
        (state.deferred.count() > 0).then(|| now + DEFERRED_POLL_INTERVAL_MS),
        state.waiters.get_next_deadline(),
        state.key_poller.schedule(now, state.waiters.count() > 0),
    ];
    WakeupRequest {
        immediately: (can_write && has_writes)
            || has_cancellations
            || has_unchecked_deferred_calls
            || state.pending.has_unchecked_replies
            || acks::has_unstamped_sequence(server),
        // Neither an acknowledgement nor the end of a pause raises an event, so both are polled.
        every_iteration: has_writes || acks::has_pending_work(server),
        within_ms: Uptime::find_earliest(deadlines).map(|deadline| deadline - now),
    }
}

/// Replies to the waiters that have timed out, and wakes the queues whose retry is due.
fn expire_timeouts(server: &Server, budget: &TimeBudget) {
    let (waiters, now) = (&mut borrow_state(server).waiters, Uptime::now(server));
    while budget.has_time_left()
        && let Some(waiter) = waiters.pop_timed_out(now)
    {
        waiter.call.target.send_reply(server, waiter.timeout_reply.as_ref());
    }
    while waiters.queues.wake_next_due(now) && budget.has_time_left() {}
}

fn poll_keys_if_due(server: &Server, budget: &TimeBudget) {
    if !borrow_state(server).key_poller.is_due(Uptime::now(server)) {
        return;
    }
    let advance_cursor = || {
        let state = &mut *borrow_state(server);
        let last_key = &mut state.key_poller.last_key;
        *last_key = state.waiters.queues.get_next_watched_key(last_key.as_ref());
        last_key.clone()
    };
    let mut key_count = 0;
    while key_count < MAX_KEYS_PER_POLL
        && budget.has_time_left()
        && let Some(key) = advance_cursor()
    {
        key_count += 1 + key.name.len() / BYTES_PER_KEY;
        let is_missing = !server.has_key(key.db, &key.name);
        update_queues(server, |queues| queues.record_key_state(&key, is_missing));
    }
    borrow_state(server).key_poller.finish_poll(Uptime::now(server), key_count);
}

fn retry_ready_queues(server: &Server, budget: &TimeBudget) {
    while budget.has_time_left() {
        let Some(key) = borrow_state(server).waiters.queues.pop_ready() else { break };
        assert!(server.select_db(key.db), "database {} does not exist", key.db);
        let Err(error) = catch_panic_as_error(|| ownership::check_writable(server, &key.name))
        else {
            dispatch::retry_queue_head(server, key.as_ref(), false);
            continue;
        };
        let waiters = &mut borrow_state(server).waiters;
        while let Some(waiter) = waiters.pop_head(key.as_ref()) {
            waiter.call.target.send_reply(server, Err(&error));
            if !budget.has_time_left() {
                break;
            }
        }
    }
}

/// Runs the deferred calls that need not wait any longer. Returns whether the pass is complete.
fn release_deferred_calls(server: &Server) -> bool {
    for _ in 0..MAX_DEFERRED_CHECKS_PER_ITERATION {
        let head = borrow_state(server)
            .deferred
            .peek_next()
            .map(|head| (head.target.id(), Rc::clone(&head.request)));
        let Some((id, request)) = head else { return true };
        let elapsed = Uptime::now(server) - request.arrival.uptime;
        let has_records = || request.with_call(server, replication::has_records);
        if replication::must_wait(server, elapsed, has_records) {
            borrow_state(server).deferred.skip_queue();
            continue;
        }
        let call = borrow_state(server).deferred.remove(id);
        if let Some(call) = call.filter(|call| !call.target.is_disconnected()) {
            dispatch::run_deferred_call(server, call);
        }
    }
    false
}
