//! Business serial numbers and 64-bit IDs that are never issued twice.
//!
//! Invariant: a number is issued only if a reservation that covers it is on this server's disk and
//! on its in-sync replicas. `counter::allocator` enforces this. Within a reservation, issuing a
//! number is an increment in memory.

mod admin;
pub mod counter;
pub mod definition;
mod document;
pub mod format;
pub mod id;
mod key_name;
#[cfg(test)]
mod merge_tests;
mod next;
mod notifications;
mod plan;
pub mod seed;
mod state;

pub use counter::shutdown::checkpoint_cursors;
pub use state::Serial;

use self::counter::{checkpoints, gc_watermark, key_recovery, near_full, record, shutdown, value};
use self::document::{assignment_store, proposal_queue, proposals, scan};
use crate::commands::CommandGroup;
use crate::host::Server;
use crate::host::info::Info;
use crate::ledger::Namespace;
use crate::request::{Access, Command, Param, ParamKind, dispatch, timezone};

const FORMAT: Param = Param::new("FORMAT", ParamKind::Text);
const RESET: Param = Param::new("RESET", ParamKind::Text);
const DAYSTART: Param = Param::new("DAYSTART", ParamKind::Text);
const START: Param = Param::new("START", ParamKind::Integer);
const OVERFLOW: Param = Param::new("OVERFLOW", ParamKind::Text);
const KEEP: Param = Param::new("KEEP", ParamKind::Duration);
const SEEDED: Param = Param::new("SEEDED", ParamKind::Flag);
const DATE: Param = Param::new("DATE", ParamKind::Text);
const YEARSTART: Param = Param::new("YEARSTART", ParamKind::Text);
const SEEDS: Param = Param::new("SEEDS", ParamKind::Flag);
const EPOCH: Param = Param::new("EPOCH", ParamKind::Instant);

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    commands: &[
        Command {
            name: "serial.next",
            summary: "Returns the next serial number, such as WT202701020000001.",
            complexity: "O(1) for each number",
            since: "0.1.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::new("prefix", ParamKind::Key)],
            options: &[
                Param::new("width", ParamKind::Positional),
                FORMAT,
                RESET,
                timezone::PARAM,
                DAYSTART,
                START,
                OVERFLOW,
                Param::COUNT,
                SEEDED,
                DATE,
                YEARSTART,
                Param::new("FOR", ParamKind::Text),
                KEEP,
            ],
            run: next::handle_next,
        },
        Command {
            name: "serial.define",
            summary: "Stores the width and options of a series, so that calls need none and cannot differ.",
            complexity: "O(1)",
            since: "0.3.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::new("width", ParamKind::Integer)],
            options: &[
                FORMAT,
                RESET,
                timezone::PARAM,
                DAYSTART,
                START,
                OVERFLOW,
                YEARSTART,
                KEEP,
                SEEDED,
                Param::new("GAPLESS", ParamKind::Flag),
                Param::new("REPLACE", ParamKind::Flag),
            ],
            run: definition::commands::handle_define,
        },
        Command {
            name: "serial.seed",
            summary: "States that a number has been used, so that the counter goes on above it.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::new("value", ParamKind::Text)],
            options: &[
                FORMAT,
                timezone::PARAM,
                Param::new("MARGIN", ParamKind::Integer),
                DATE,
                YEARSTART,
                START,
            ],
            run: seed::commands::handle_seed,
        },
        Command {
            name: "serial.info",
            summary: "Returns a counter's last number, period, reservation, remaining numbers and definition.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEY],
            options: &[],
            run: admin::handle_info,
        },
        Command {
            name: "serial.scan",
            summary: "Returns a key's kept names with their serials, in pages, in the order issued.",
            complexity: "O(N) in the size of the page",
            since: "0.2.0",
            is_fast: false,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEY, Param::new("cursor", ParamKind::Integer)],
            options: &[Param::COUNT],
            run: scan::handle_scan,
        },
        Command {
            name: "serial.forget",
            summary: "Erases a counter from the ledger too, so that its numbers start over; or only its seeds.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Dangerous,
            uses_ledger_records: true,
            operands: &[Param::KEY],
            options: &[SEEDS],
            run: admin::handle_forget,
        },
        Command {
            name: "serial._forget",
            summary: "Internal: carries SERIAL.FORGET to replicas and the AOF.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Replay,
            uses_ledger_records: false,
            operands: &[Param::KEY, Param::new("generation", ParamKind::Integer)],
            options: &[SEEDS],
            run: admin::replay_forget,
        },
        Command {
            name: "serial._propose",
            summary: "Internal: tells replicas which serials documents are about to get.",
            complexity: "O(N) in the size of the payload",
            since: "0.2.0",
            is_fast: false,
            access: Access::Replay,
            uses_ledger_records: false,
            operands: &[Param::KEY, Param::new("payload", ParamKind::Text)],
            options: &[],
            run: proposals::replay_proposals,
        },
        Command {
            name: "id.next",
            summary: "Returns the next time-ordered 64-bit ID, as a decimal string.",
            complexity: "O(1) for each ID",
            since: "0.1.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY],
            options: &[EPOCH, Param::COUNT, Param::RANGE],
            run: id::commands::handle_next,
        },
        Command {
            name: "id.seed",
            summary: "States that an ID has been used, so that every later ID is above it.",
            complexity: "O(1)",
            since: "0.2.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::new("id", ParamKind::Text)],
            options: &[EPOCH],
            run: id::commands::handle_seed,
        },
    ],
    notifications: &[
        &notifications::ISSUED,
        &notifications::DEFINED,
        &notifications::SEEDED,
        &notifications::FORGOTTEN,
        &notifications::ID_ISSUED,
        &notifications::ID_SEEDED,
    ],
    data_type: Some(dispatch::register_data_type::<value::Counter>),
    namespaces: &[
        // First, since merging a counter record reads it.
        Namespace::of::<gc_watermark::GcWatermark>(),
        Namespace::of::<key_recovery::RecoveryState>(),
        // Before the counters, so that none counts an assignment that has not arrived.
        Namespace::of::<assignment_store::AssignmentPage>(),
        Namespace::of::<record::CounterRecord>(),
        Namespace::of::<proposal_queue::Proposal>(),
        Namespace::of::<key_recovery::BackupOrigin>(),
        Namespace::of::<checkpoints::CursorCheckpoints>(),
        Namespace::of::<near_full::NearFullMarker>(),
    ],
    on_event: proposals::handle_event,
    ..CommandGroup::EMPTY
};

/// Builds the in-memory state from the records in the ledger's file.
pub fn load_state(server: &Server) {
    shutdown::restore_checkpoints(server);
    assignment_store::build_index(server);
    proposals::load_queues(server);
}

pub fn add_info_fields(server: &Server, info: &mut Info) {
    let state = server.serial.borrow_mut();
    info.add_field("serial_kept_names", state.assignment_index.count_entries());
    info.add_field("serial_waits", state.reservation_wait_count);
    info.add_field("serials_near_full", near_full::count_keys(server));
}
