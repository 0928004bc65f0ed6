//! Locks. An exclusive one is a plain string key that holds its token, so other clients' locks
//! interoperate. A shared lock or a semaphore is a value that lists its holders.

mod fence;
mod grant_index;
mod handlers;
mod holder_records;
pub mod holders;
mod import_receipts;
mod inspection;
mod keyspace;
mod lost_locks;
pub mod mode;
mod recovery;
pub mod redo;
mod replay;
mod revocation_merge;
mod revocations;
mod short_locks;
mod state;

pub use holder_records::HolderRecord;
pub use inspection::get_listed_lock_info;
pub use recovery::{get_doubt_remaining_ms, observe_ttl};
pub use revocations::repeat_postponed_revocations;
pub use state::Locks;

use crate::commands::CommandGroup;
use crate::host::Server;
use crate::host::events::ServerEvent;
use crate::ledger::Namespace;
use crate::request::{Access, Command, Param, ParamKind, dispatch};
use crate::time::clock::WallTime;

const TTL: Param = Param::new("ttl", ParamKind::Duration);

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    commands: &[
        Command {
            name: "lock.acquire",
            summary: "Takes a lock and returns its fence, or nil. With WAIT, queues for it.",
            complexity: "O(log N) for each key, with N holders",
            since: "0.1.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, TTL],
            options: &[
                Param::new("TOKEN", ParamKind::Text),
                Param::WAIT,
                Param::ASYNC,
                Param::new("SHARED", ParamKind::Flag),
                Param::new("PERMITS", ParamKind::Integer),
                Param::ALSO,
            ],
            run: handlers::acquire_lock,
        },
        Command {
            name: "lock.extend",
            summary: "Gives a lock a new TTL, if the token holds it.",
            complexity: "O(log N) for each key, with N holders",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::TOKEN, TTL],
            options: &[Param::ASYNC, Param::ALSO],
            run: handlers::extend_lock,
        },
        Command {
            name: "lock.release",
            summary: "Frees a lock, if the token holds it, and hands it to the next waiter.",
            complexity: "O(log N) for each key, with N holders",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::TOKEN],
            options: &[Param::ALSO],
            run: handlers::release_lock,
        },
        Command {
            name: "lock.info",
            summary: "Returns a lock's token, TTL, mode, numbers of waiters and holders, and start.",
            complexity: "O(1) plus the holders that have lapsed",
            since: "0.1.0",
            is_fast: true,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEY],
            options: &[],
            run: inspection::get_lock_info,
        },
        Command {
            name: "lock.revoke",
            summary: "Frees a lock permanently, whoever holds it, and hands it to the next waiter.",
            complexity: "O(N) in the number of holders",
            since: "0.3.0",
            is_fast: true,
            access: Access::Dangerous,
            uses_ledger_records: true,
            operands: &[Param::KEY],
            options: &[],
            run: handlers::revoke_lock,
        },
    ],
    notifications: &[
        &handlers::ACQUIRED,
        &handlers::EXTENDED,
        &handlers::RELEASED,
        &handlers::REVOKED,
    ],
    data_type: Some(dispatch::register_data_type::<holders::Holders>),
    namespaces: &[
        Namespace::of::<fence::FenceCeiling>(),
        Namespace::of::<short_locks::ShortLocks>(),
        Namespace::of::<HolderRecord<true>>(),
        Namespace::of::<HolderRecord<false>>(),
        Namespace::of::<import_receipts::ImportReceipt>(),
        Namespace::of::<lost_locks::LostLocks>(),
        Namespace::of::<revocations::Revocation>(),
    ],
    on_event,
    on_loss: recovery::on_loss,
};

fn on_event(server: &Server, event: ServerEvent) {
    recovery::on_event(server, event);
    if event == ServerEvent::Cron {
        server.lock.0.borrow_mut().grant_index.clean_up_next_shard(WallTime::now(server));
    }
}
