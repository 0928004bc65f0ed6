//! Runs handlers, for a client's command or a suspended call, and acts on their outcomes.

use std::hint::cold_path;
use std::rc::Rc;

use super::barrier::Barrier;
use super::cancellation::{CALLBACKS, on_connection_closed};
use super::connections::QuotaPermit;
use super::delivery;
use super::reply_target::{ReplyResult, ReplyTarget, SuspendedCall, TargetId};
use super::request::{Request, get_key_at};
use super::state::{borrow_state, wake_changed_keys};
use super::wait_queues::KeyRef;
use crate::host::blocked_client::BlockedClient;
use crate::host::string::SharedString;
use crate::host::{Server, event_loop, panics, pubsub};
use crate::replication;
use crate::request::cluster::get_key_slot;
use crate::request::dispatch::{catch_panic_as_error, run_handler};
use crate::request::notify::{self, NotifyOption};
use crate::request::{Call, Command, Error, Grant, Outcome, Reply, Result, Wait, ownership};
use crate::time::clock::Uptime;

const CANNOT_BLOCK: Error = Error::Static(
    "ERR the call must wait, and this server does not block a subscribed client: resend it with NOTIFY, or on a connection with no subscription",
);

/// The receiver of one run's outcome.
trait Caller: Sized {
    /// Whether the caller's own command is running, so that a grant can be its immediate reply.
    const IS_RUNNING: bool;

    fn send_reply(self, call: &Call, result: ReplyResult);

    /// Returns `None` if the caller cannot wait. It has then received an error.
    fn suspend(self, call: &Call) -> Option<SuspendedCall>;

    #[cold]
    fn wait(self, call: &Call, wait: Wait) {
        if !(wait.may_wait() && call.can_block()) {
            self.send_reply(call, wait.timeout_reply.as_ref());
        } else if let Some(suspended) = self.suspend(call) {
            borrow_state(call).waiters.add(call, suspended, wait, Uptime::now(call));
            event_loop::request_iteration(call);
        }
    }
}

#[inline(always)]
fn dispatch_outcome(call: &Call, caller: impl Caller, outcome: Result<Outcome>) {
    match outcome {
        Ok(Outcome::Reply(ref reply)) => caller.send_reply(call, Ok(reply)),
        Ok(Outcome::Grant(grant)) => deliver_grant(call, caller, grant),
        Ok(Outcome::Wait(wait)) => caller.wait(call, wait),
        Err(ref error) => {
            cold_path();
            caller.send_reply(call, Err(error));
        }
    }
}

#[inline(never)]
fn deliver_grant<C: Caller>(call: &Call, caller: C, grant: Grant) {
    borrow_state(call).pending.supersede_grants(call, &grant);
    let barrier = match C::IS_RUNNING {
        true => Barrier::for_first_run(call, grant.durability),
        false => Ok(Some(Barrier::new(call, grant.durability))),
    };
    match barrier {
        Ok(None) => caller.send_reply(call, Ok(&grant.reply)),
        Ok(Some(barrier)) => match caller.suspend(call) {
            Some(suspended) => delivery::hold_reply(call, suspended, Ok(grant), barrier),
            None => roll_back(call, &grant),
        },
        Err(error) => {
            if grant.get_rollback().is_some_and(|rollback| rollback.on_barrier_error) {
                roll_back(call, &grant);
            }
            caller.send_reply(call, Err(&error));
        }
    }
}

/// If the rollback fails, the grant ends with its TTL.
#[cold]
fn roll_back(call: &Call, grant: &Grant) {
    _ = grant
        .get_rollback()
        .map(|rollback| catch_panic_as_error(|| (rollback.run)(call, &grant.reply)));
}

/// The client of the running command.
struct Client(&'static Command);

impl Caller for Client {
    const IS_RUNNING: bool = true;

    #[inline(always)]
    fn send_reply(self, call: &Call, result: ReplyResult) {
        call.send_reply(result)
    }

    fn suspend(self, call: &Call) -> Option<SuspendedCall> {
        let Some(client) = BlockedClient::block(call, &CALLBACKS) else {
            call.send_reply(Err(&CANNOT_BLOCK));
            return None;
        };
        Some(SuspendedCall {
            target: ReplyTarget::Blocked(client),
            request: Request::copy_from(self.0, call),
        })
    }
}

/// The client of a running command that has `NOTIFY`.
struct NotifyClient<'a> {
    command: &'static Command,
    option: &'a NotifyOption<'a>,
    /// `None` in `MULTI` and scripts, where nothing waits.
    permit: Option<QuotaPermit>,
}

impl Caller for NotifyClient<'_> {
    const IS_RUNNING: bool = true;

    fn send_reply(self, call: &Call, result: ReplyResult) {
        call.send_reply(notify::build_immediate_reply(result).as_ref());
    }

    fn suspend(self, call: &Call) -> Option<SuspendedCall> {
        let permit = self.permit.expect("a call that can block has a permit");
        call.send_reply(Ok::<_, &Error>(&Reply::Nil));
        let (channel, id) = (self.option.channel().into(), self.option.id.into());
        let target = ReplyTarget::Notified { permit, channel, id };
        Some(SuspendedCall { target, request: Request::copy_from(self.command, call) })
    }
}

/// A deferred call.
impl Caller for SuspendedCall {
    const IS_RUNNING: bool = false;

    fn send_reply(self, call: &Call, result: ReplyResult) {
        self.target.send_reply(call, result);
    }

    fn suspend(self, _: &Call) -> Option<SuspendedCall> {
        Some(self)
    }
}

/// The head of a wait queue. It stays in its queues while its handler runs.
struct QueueHead {
    id: TargetId,
    is_inside_command: bool,
}

impl Caller for QueueHead {
    const IS_RUNNING: bool = false;

    fn send_reply(self, call: &Call, result: ReplyResult) {
        match (self.is_inside_command, self.suspend(call)) {
            (true, Some(suspended)) => delivery::reply_after_command(
                call,
                suspended,
                result.cloned().map_err(Error::clone),
            ),
            (false, Some(suspended)) => suspended.send_reply(call, result),
            (_, None) => {}
        }
    }

    fn suspend(self, call: &Call) -> Option<SuspendedCall> {
        borrow_state(call).waiters.remove(self.id).map(|waiter| waiter.call)
    }

    fn wait(self, call: &Call, wait: Wait) {
        borrow_state(call).waiters.continue_wait(self.id, wait, Uptime::now(call));
    }
}

/// Serves a client's command.
pub fn serve_command(server: &Server, command: &'static Command, argv: &[SharedString]) {
    if notify::may_be_present(command, argv) {
        cold_path();
        match serve_with_notify(server, command, argv) {
            Ok(true) => return,
            Ok(false) => {}
            Err(ref error) => return server.send_reply(Err(error)),
        }
    }
    run_command(server, command, argv, Client(command));
}

/// Returns whether the call has `NOTIFY`, and so has been served.
#[inline(never)]
fn serve_with_notify(
    server: &Server,
    command: &'static Command,
    argv: &[SharedString],
) -> Result<bool> {
    let Some(option) = &NotifyOption::find(command, argv)? else { return Ok(false) };
    let mut permit = None;
    if server.client_can_block() {
        option.check_channel(server)?;
        pubsub::watch_connections(server, on_connection_closed);
        permit =
            Some(borrow_state(server).connections.acquire_permit(server.connection_id(), argv)?);
    }
    run_command(server, command, &option.argv, NotifyClient { command, option, permit });
    Ok(true)
}

#[inline(always)]
fn run_command(
    server: &Server,
    command: &'static Command,
    argv: &[SharedString],
    caller: impl Caller,
) {
    let call = &Call::new(server, command, argv, None);
    if command.uses_ledger_records {
        if let Err(error) = check_ledger_access(call) {
            cold_path();
            return caller.send_reply(call, Err(&error));
        } else if argv.len() > 1 && must_defer(call) {
            cold_path();
            return caller.suspend(call).into_iter().for_each(|suspended| defer(call, suspended));
        }
    }
    dispatch_outcome(call, caller, run_handler(command, call));
    if wake_changed_keys(call) && call.can_block() {
        cold_path();
        for position in call.changed_keys.take() {
            // The caller has its reply, so a panic from here on must not send another.
            panics::catch_panic(|| hand_over_key(call, get_key_at(call, position)));
        }
    }
}

#[inline(always)]
fn check_ledger_access(call: &Call) -> Result<()> {
    replication::check_role(call)?;
    if call.ledger.is_in_standby() {
        cold_path();
        // The dataset is older than that of the process which has the ledger, so even a refusal can
        // be wrong.
        call.ledger.check_readable()?;
    }
    Ok(())
}

/// A call is also deferred behind the deferred calls of its slot, so that it does not overtake them.
#[inline(always)]
fn must_defer(call: &Call) -> bool {
    // This check is first, because it also requests the missing records.
    (replication::must_wait(call, 0, || replication::has_records(call)) || is_behind_others(call))
        && call.can_block()
}

#[inline(always)]
fn is_behind_others(call: &Call) -> bool {
    let deferred = &borrow_state(call).deferred;
    deferred.count() > 0 && {
        cold_path();
        deferred.has_queue(get_deferral_slot(call))
    }
}

fn get_deferral_slot(call: &Call) -> usize {
    if call.is_cluster() { get_key_slot(call.get_argument(1)) } else { 0 }
}

#[cold]
fn defer(call: &Call, suspended: SuspendedCall) {
    borrow_state(call).deferred.push(get_deferral_slot(call), suspended.target.id(), suspended);
    event_loop::request_iteration(call);
}

/// Retries the first waiter inside the command that changed `key`, so that no other command can take
/// the key first. If that is not possible, the queue stays ready for the next iteration.
fn hand_over_key(call: &Call, key: KeyRef) {
    let has_head = borrow_state(call).waiters.get_next_to_retry(key).is_some();
    if has_head && !call.writes_are_paused() && ownership::check_writable(call, key.name).is_ok() {
        retry_queue_head(call, key, true);
    }
}

/// Runs the handler of the first waiter for `key`, if it is the head of all its queues.
pub fn retry_queue_head(server: &Server, key: KeyRef, is_inside_command: bool) {
    let describe = |head: &SuspendedCall| {
        (head.target.id(), head.target.is_disconnected(), Rc::clone(&head.request))
    };
    let head = borrow_state(server).waiters.get_next_to_retry(key).map(describe);
    match head {
        Some((id, true, _)) => _ = borrow_state(server).waiters.remove(id),
        Some((id, false, request)) => request.with_call(server, |call| {
            resume(call, QueueHead { id, is_inside_command }, || run_handler(request.command, call))
        }),
        None => {}
    }
}

/// Runs the handler of a deferred call for the first time.
pub fn run_deferred_call(server: &Server, suspended: SuspendedCall) {
    let request = Rc::clone(&suspended.request);
    request.with_call(server, |call| {
        resume(call.mark_deferred(), suspended, || {
            ownership::check_writable(call, &request.first_key.name)?;
            run_handler(request.command, call)
        })
    });
}

fn resume(call: &Call, caller: impl Caller, run: impl FnOnce() -> Result<Outcome>) {
    let outcome = catch_panic_as_error(run);
    // Before the dispatch, so that a call that waits again is not woken by its own changes.
    wake_changed_keys(call);
    dispatch_outcome(call, caller, outcome);
}
