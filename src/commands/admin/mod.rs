//! Commands that apply to the whole server and take no key.

mod doctor;
pub mod glob;
mod scan;
mod verify;

pub use doctor::add_info_fields;

use crate::blocking;
use crate::commands::CommandGroup;
use crate::ledger;
use crate::recovery;
use crate::replication;
use crate::request::{Access, Call, Command, Outcome, Param, ParamKind, Result};

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    commands: &[
        Command {
            name: "serialock.resume",
            summary: "Ends all doubt: the operator accepts what the server knows.",
            complexity: "O(1)",
            since: "0.2.0",
            is_fast: false,
            access: Access::Dangerous,
            uses_ledger_records: false,
            operands: &[],
            options: &[Param::new("MARGIN", ParamKind::Integer)],
            run: resume_server,
        },
        Command {
            name: "serialock.doctor",
            summary: "Says in plain words what is unsafe or stuck on this server, and how to fix it.",
            complexity: "O(1)",
            since: "0.2.0",
            is_fast: false,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[],
            options: &[],
            run: doctor::run_doctor,
        },
        Command {
            name: "serialock.scan",
            summary: "Returns the serial keys, held locks, jobs or sales, in pages, each with its INFO.",
            complexity: "O(N) in the size of the page",
            since: "0.3.0",
            is_fast: false,
            access: Access::Admin,
            uses_ledger_records: false,
            operands: &[Param::new("kind", ParamKind::Text), Param::new("cursor", ParamKind::Text)],
            options: &[Param::new("MATCH", ParamKind::Text), Param::COUNT],
            run: scan::scan_keys,
        },
        Command {
            name: "serialock.verify",
            summary: "Detects a rollback from a client's checkpoint, and returns a new checkpoint.",
            complexity: "O(1)",
            since: "0.3.0",
            is_fast: false,
            access: Access::Write,
            uses_ledger_records: false,
            operands: &[],
            options: &[Param::new("checkpoint", ParamKind::Positional)],
            run: verify::verify_checkpoint,
        },
        Command {
            name: "serialock._record",
            summary: "Internal: carries records of the ledger to replicas and the AOF.",
            complexity: "O(N) in the size of the payload",
            since: "0.2.0",
            is_fast: false,
            access: Access::Replay,
            uses_ledger_records: false,
            operands: &[Param::new("payload", ParamKind::Text)],
            options: &[],
            run: |call| Ok(ledger::import(call, call.get_argument(1)).map(|_| Outcome::OK)?),
        },
        Command {
            name: "serialock._position",
            summary: "Internal: tells a restart how much of the redo log the AOF contains.",
            complexity: "O(1)",
            since: "0.3.0",
            is_fast: true,
            access: Access::Replay,
            uses_ledger_records: false,
            operands: &[Param::new("payload", ParamKind::Text)],
            options: &[],
            run: |call| {
                recovery::redo_log::load_aof_position(call, call.get_argument(1))?;
                Ok(Outcome::OK)
            },
        },
    ],
    ..CommandGroup::EMPTY
};

const MAX_MARGIN: u64 = 1_000_000_000_000;

fn resume_server(call: &Call) -> Result<Outcome> {
    let [margin] = call.parse_options()?;
    let margin = margin.map_or(Ok(0), |margin| margin.parse_integer(0..=MAX_MARGIN))?;
    recovery::resume(call, margin);
    recovery::history::accept_presented_checkpoints(call);
    replication::resume(call);
    blocking::wake_all(call);
    // A write error is ignored so that the command works on a failed disk. If the write is lost,
    // the only effect is that doubt returns after a restart.
    _ = ledger::wait_for_commit(call, call.ledger.get_write_sequence());
    Ok(Outcome::OK)
}
