//! The definition of a command group, which the module registers when it loads.

use crate::host::Server;
use crate::host::events::ServerEvent;
use crate::ledger::Namespace;
use crate::recovery::Loss;
use crate::recovery::redo_log::Replay;
use crate::request::{Command, Notification};

type RegisterDataType = fn(&Server) -> Result<Command, String>;

pub struct CommandGroup {
    pub commands: &'static [Command],
    pub notifications: &'static [&'static Notification],
    pub data_type: Option<RegisterDataType>,
    pub namespaces: &'static [Namespace],
    pub on_event: fn(&Server, ServerEvent),
    /// Called after data loss. Marks the group's grants that the keyspace may lack.
    pub on_loss: fn(&Server, Loss, &Replay),
}

impl CommandGroup {
    pub const EMPTY: Self = Self {
        commands: &[],
        notifications: &[],
        data_type: None,
        namespaces: &[],
        on_event: |_, _| {},
        on_loss: |_, _, _| {},
    };
}
