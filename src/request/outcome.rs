//! What a handler returns.
//!
//! A handler is retried, never resumed: after a wait it runs again from the top. So midnight, `DEL`
//! or a failover during the wait need no code in any handler.

use smallvec::SmallVec;

use super::args::Arg;
use super::call::Call;
use super::error::Result;
use crate::host::reply::Reply;
use crate::time::clock::Millis;

pub enum Outcome {
    Reply(Reply),
    Grant(Grant),
    Wait(Wait),
}

impl Outcome {
    pub const OK: Self = Self::Reply(Reply::OK);
    pub const NIL: Self = Self::Reply(Reply::Nil);
}

/// A reply that grants an exclusive resource, such as a lock or a serial.
pub struct Grant {
    pub reply: Reply,
    pub durability: DurabilityRequirement,
    pub hooks: Option<&'static GrantHooks>,
}

impl Grant {
    pub fn get_rollback(&self) -> Option<&'static Rollback> {
        self.hooks?.rollback.as_ref()
    }
}

/// Where all earlier writes must be stored before a grant's reply is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DurabilityRequirement {
    /// In the ledger's file.
    pub disk: bool,
    /// Requires a commit: the ledger's dirty marker is not sufficient.
    pub must_commit: bool,
    /// On every in-sync replica.
    pub replicas: bool,
}

impl DurabilityRequirement {
    pub const NONE: Self = Self { disk: false, must_commit: false, replicas: false };
    pub const DISK_AND_REPLICAS: Self = Self { disk: true, replicas: true, ..Self::NONE };
    /// For serials and IDs, whose uniqueness cannot be protected by raising doubt after a crash.
    pub const COMMITTED: Self = Self { must_commit: true, ..Self::DISK_AND_REPLICAS };

    pub fn replicas_if(replicas: bool) -> Self {
        Self { replicas, ..Self::NONE }
    }
}

/// Hooks for a grant that can expire or be deleted before its reply is sent.
pub struct GrantHooks {
    /// Called just before a delayed reply is sent. If it returns false, the reply is nil.
    pub is_held: fn(&Call, &Reply) -> Result<bool>,
    pub rollback: Option<Rollback>,
}

/// Undoes a grant whose client disconnected before it received the reply.
pub struct Rollback {
    pub run: fn(&Call, &Reply) -> Result<()>,
    /// Also roll back after an error at the barrier. For a grant that a resend cannot recover.
    pub on_barrier_error: bool,
}

/// Puts the call in FIFO wait queues. It is retried only when it is the head of all its queues.
pub struct Wait {
    pub wake: WakeCondition,
    /// Retry after this long even if nothing happens.
    pub retry_after: Option<Millis>,
    /// The reply if the call cannot block, times out, or is ended by `CLIENT UNBLOCK`.
    pub timeout_reply: Result<Reply>,
}

impl Wait {
    /// False for a call that makes one attempt only.
    pub fn may_wait(&self) -> bool {
        matches!(self.wake, WakeCondition::Keys { timeout: 1.., .. } | WakeCondition::Progress)
    }
}

pub enum WakeCondition {
    /// When one of `keys` changes. The call joins the wait queue of each.
    Keys {
        /// Their positions among the arguments.
        keys: SmallVec<usize, 1>,
        /// Measured from the call's arrival.
        timeout: Millis,
        /// The position of the token. A resend with the same token gets this call's queue position.
        token: Option<usize>,
    },
    /// When a commit or a replica's acknowledgement completes. The call joins the wait queue of its
    /// first key.
    Progress,
}

impl WakeCondition {
    pub fn on_keys(keys: &[Arg], timeout: Millis, token: Option<Arg>) -> Self {
        let keys = keys.iter().map(|key| key.position).collect();
        Self::Keys { keys, timeout, token: token.map(|token| token.position) }
    }
}
