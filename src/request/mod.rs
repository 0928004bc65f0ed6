//! What a handler sees: its arguments, its keys and its outcome.

pub mod args;
mod call;
pub mod cluster;
pub mod dispatch;
mod error;
mod key;
mod multi_key;
pub mod notify;
mod outcome;
pub mod ownership;
mod parse_cache;
mod state;
pub mod timezone;

pub use crate::host::command_spec::{Access, Param, ParamKind};
pub use crate::host::key::StreamId;
pub use crate::host::reply::{Reply, StringArray, Text};
pub use crate::host::string::ReplicationArg;
pub use args::Arg;
pub use call::{Arrival, Call};
pub use dispatch::Command;
pub use error::{Error, Quoted, Result};
pub use key::{Expiry, Key};
pub use multi_key::KeyNames;
pub use outcome::{
    DurabilityRequirement, Grant, GrantHooks, Outcome, Rollback, Wait, WakeCondition,
};
pub use parse_cache::ParseCache;
pub use state::{Notification, RequestState};
