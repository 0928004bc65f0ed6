//! Cache leases: one loader per miss, no stale write, no mass expiry.

pub mod entry;
mod handlers;

use crate::commands::CommandGroup;
use crate::request::{Access, Command, Param, ParamKind, dispatch};

const TTL: Param = Param::new("ttl", ParamKind::Duration);
const VALUE: Param = Param::new("value", ParamKind::Text);
const LIFETIME_OPTIONS: &[Param] =
    &[Param::new("STALE", ParamKind::Duration), Param::new("JITTER", ParamKind::Integer)];

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    commands: &[
        Command {
            name: "cache.get",
            summary: "Returns a cached value, or nil to the one token that is to load it.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: false,
            operands: &[Param::KEY, Param::TOKEN],
            options: &[Param::new("LEASE", ParamKind::Duration), Param::WAIT],
            run: handlers::get_entry,
        },
        Command {
            name: "cache.fill",
            summary: "Stores a value, if the token still holds the lease to load it.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: false,
            operands: &[Param::KEY, Param::TOKEN, TTL, VALUE],
            options: LIFETIME_OPTIONS,
            run: handlers::fill_entry,
        },
        Command {
            name: "cache.set",
            summary: "Stores a value with no lease, and invalidates any active lease.",
            complexity: "O(1)",
            since: "0.2.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: false,
            operands: &[Param::KEY, TTL, VALUE],
            options: LIFETIME_OPTIONS,
            run: handlers::set_entry,
        },
        Command {
            name: "cache.peek",
            summary: "Returns cached values, or nil for each miss, and takes no lease.",
            complexity: "O(N) in the number of keys",
            since: "0.2.0",
            is_fast: true,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEYS],
            options: &[],
            run: handlers::peek_entries,
        },
        Command {
            name: "cache.abort",
            summary: "Releases a lease, so that another caller loads the value.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: false,
            operands: &[Param::KEY, Param::TOKEN],
            options: &[],
            run: handlers::abort_lease,
        },
    ],
    notifications: &[&handlers::LEASED, &handlers::FILLED, &handlers::SET, &handlers::ABORTED],
    data_type: Some(dispatch::register_data_type::<entry::Entry>),
    ..CommandGroup::EMPTY
};
