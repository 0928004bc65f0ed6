//! Everything that makes a call wait: wait queues, pending replies and the durability barrier.
//!
//! A suspended call is in one of three states, and advances just before the event loop sleeps. Its
//! client is blocked, unless the call has `NOTIFY`.
//!
//! - *Deferred*: its handler has not run, because ledger records for its key are being fetched.
//! - *Waiting*: it is in the wait queues of its keys, and its handler will run again.
//! - *Pending*: its reply is decided, and waits at the [`barrier`].
//!
//! # Adding a blocking command
//!
//! Nothing in this directory changes. In the command's group:
//!
//! 1. Set `uses_ledger_records` in its `CommandSpec`, and list `Param::WAIT` if callers choose the
//!    timeout. `NOTIFY` is then handled here.
//! 2. To wait for a key, return `Outcome::Wait` before changing anything. The handler runs again
//!    from the start, so it must check [`is_queue_head`] before it takes what others wait for.
//! 3. In each command that can end such a wait, call `notify_key_change` or `wake_waiters`.
//! 4. To grant something, call [`barrier::admit_grant`] before the first change, and return
//!    `Outcome::Grant`. Give it `GrantHooks` if it can expire or must be rolled back.

pub mod barrier;
mod budget;
mod cancellation;
mod connections;
mod deferred;
mod delivery;
mod dispatch;
mod iteration;
mod key_poller;
mod pending_replies;
mod reply_target;
mod request;
mod state;
mod wait_queues;
mod waiters;

pub use cancellation::cancel_waits;
pub use dispatch::serve_command;
pub use iteration::run_iteration;
pub use state::{Blocking, add_info_fields, get_queue_length, is_queue_head, wake_all};
