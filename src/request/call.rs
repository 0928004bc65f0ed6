//! One run of a handler: its arguments and its clock.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::ops::Deref;

use smallvec::SmallVec;

use super::args::{self, Arg};
use super::error::Result;
use super::state::Notification;
use crate::host::command_spec::{CommandSpec, Param};
use crate::host::string::{OwnedString, ReplicationArg, SharedString};
use crate::host::{Server, replication};
use crate::time::clock::{Millis, Uptime, WallTime};

pub struct Call<'a> {
    server: &'a Server,
    pub(super) operands: &'static [Param],
    pub(super) options: &'static [Param],
    pub(super) argv: &'a [SharedString<'a>],
    now: Cell<Option<WallTime>>,
    /// Set for a retry, and for a grant's hooks.
    arrival: Option<Arrival>,
    /// Whether this is the first run of a call that was blocked before its handler ran.
    is_deferred: Cell<bool>,
    /// False in a replay of the redo log.
    has_client: bool,
    /// Keys at this position or later are known to be in the first key's slot.
    pub(super) slot_checked_from: Cell<usize>,
    /// The positions of the keys whose waiters should try again.
    pub changed_keys: RefCell<SmallVec<usize, 4>>,
    /// The position of the token that the call's grant is for. With none, the reply is the token.
    pub grantee: Cell<Option<usize>>,
}

/// When a blocked call first ran, on both clocks.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub wall_time: WallTime,
    pub uptime: Uptime,
}

impl Deref for Call<'_> {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.server
    }
}

impl<'a> Call<'a> {
    pub fn new<H>(
        server: &'a Server,
        command: &CommandSpec<H>,
        argv: &'a [SharedString<'a>],
        arrival: Option<Arrival>,
    ) -> Self {
        Self::from_parts(server, [command.operands, command.options], argv, arrival)
    }

    /// Runs `body` with a call that has no client, and `keys` of database `db` as its arguments. Returns
    /// `None` if there is no such database. `server` must be the context of an event.
    pub fn with_keys<const N: usize, R>(
        server: &Server,
        db: i32,
        keys: [&[u8]; N],
        body: impl for<'c> FnOnce(&Call<'c>, [Arg<'c>; N]) -> R,
    ) -> Option<R> {
        let strings =
            server.select_db(db).then(|| keys.map(|key| OwnedString::new(server, key)))?;
        // Position 0 is the command's name, which nothing reads.
        let argv = SmallVec::<_, 4>::from_iter(
            strings.first().into_iter().chain(&strings).map(OwnedString::as_shared),
        );
        let call = Call {
            has_client: false,
            ..Call::from_parts(server, [&[Param::KEY; N], &[]], &argv, None)
        };
        call.slot_checked_from.set(0);
        Some(body(&call, call.operands()))
    }

    #[inline]
    fn from_parts(
        server: &'a Server,
        [operands, options]: [&'static [Param]; 2],
        argv: &'a [SharedString<'a>],
        arrival: Option<Arrival>,
    ) -> Self {
        let (now, changed_keys, grantee) = Default::default();
        let slot_checked_from = Cell::new(usize::MAX);
        Self {
            server,
            operands,
            options,
            argv,
            now,
            arrival,
            is_deferred: Cell::new(false),
            has_client: true,
            slot_checked_from,
            changed_keys,
            grantee,
        }
    }

    /// Read at most once, so that every part of a decision agrees.
    #[inline(always)]
    pub fn now(&self) -> WallTime {
        let now = self.now.get().unwrap_or_else(|| WallTime::now(self));
        self.now.set(Some(now));
        now
    }

    #[inline]
    pub fn get_argument(&self, position: usize) -> &'a [u8] {
        self.argv[position].bytes()
    }

    /// Every argument from `position` on; the first is at 1.
    pub fn arguments_from(
        &self,
        position: usize,
    ) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.argv.get(position..).unwrap_or_default().iter().map(|argument| argument.bytes())
    }

    /// Returns `arg` as an argument of a replicated command, without copying it.
    pub fn to_replication_arg(&self, arg: Arg) -> ReplicationArg<'a> {
        ReplicationArg::Shared(self.argv[arg.position])
    }

    /// The first `N` operands of the command's spec.
    #[inline(always)]
    pub fn operands<const N: usize>(&self) -> [Arg<'a>; N] {
        // Not `array::from_fn`, which the compiler does not inline here.
        let mut operands = [Arg::new("", &[]); N];
        for (operand, position) in operands.iter_mut().zip(1..) {
            let name = self.operands[position - 1].name;
            *operand = Arg { name, bytes: self.get_argument(position), position };
        }
        operands
    }

    /// The options, in the order of the command's spec.
    #[inline(always)]
    pub fn parse_options<const N: usize>(&self) -> Result<[Option<Arg<'a>>; N]> {
        let params =
            self.options.try_into().expect("N equals the number of options in the command's spec");
        let first = 1 + self.operands.len();
        if self.argv.len() == first {
            return Ok([None; N]);
        }
        args::parse_options(params, first, self.arguments_from(first))
    }

    /// The time of the first run; the same in every retry.
    pub fn arrived_at(&self) -> WallTime {
        self.arrival.map_or_else(|| self.now(), |arrival| arrival.wall_time)
    }

    /// The time since the first run.
    pub fn elapsed_since_arrival(&self) -> Millis {
        self.arrival.map_or(0, |arrival| Uptime::now(self) - arrival.uptime)
    }

    pub fn mark_deferred(&self) -> &Self {
        self.is_deferred.set(true);
        self
    }

    pub fn is_retry(&self) -> bool {
        self.arrival.is_some() && !self.is_deferred.get()
    }

    /// False in `MULTI`, scripts and the like.
    pub fn can_block(&self) -> bool {
        self.arrival.is_some() || self.client_can_block()
    }

    /// Calls `replicate`, unless the replication stream has no consumer.
    #[inline]
    pub fn replicate_with(&self, replicate: impl FnOnce(&Server)) {
        if !replication::can_skip_propagation() || self.arrival.is_some() {
            replicate(self);
        } else if self.has_client {
            self.count_change();
        }
    }

    /// Sends a command to the replicas and the AOF.
    #[inline]
    pub fn replicate(&self, command: &CStr, arguments: &[ReplicationArg]) {
        self.replicate_with(|server| server.replicate(command, arguments));
    }

    /// Call it after modifying `key`, which must be closed: raises and counts `notification`, and
    /// wakes the key's waiters.
    #[inline(always)]
    pub fn notify_key_change(&self, key: Arg, notification: &Notification) {
        self.request.count_notifications(notification, 1);
        self.wake_waiters(key);
        self.notify_keyspace_event(self.argv[key.position], notification.name, false);
    }

    #[inline(always)]
    pub fn wake_waiters(&self, key: Arg) {
        self.changed_keys.borrow_mut().push(key.position);
    }
}
