//! Scheduled jobs that run once, however many nodes fire them.

mod claim_options;
mod handlers;
mod ledger_record;
mod overdue;
pub mod run;
pub mod schedule;
mod state;
pub mod value;
mod versions;

pub use handlers::get_listed_job_info;
pub use ledger_record::{JobRecord, count_job_records};
pub use overdue::count_overdue_jobs;
pub use state::Jobs;

use crate::commands::CommandGroup;
use crate::ledger::Namespace;
use crate::request::{Access, Command, Param, ParamKind, dispatch, timezone};

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    commands: &[
        Command {
            name: "job.claim",
            summary: "Grants the schedule's current tick to one token, and returns it; the rest get nil.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::TOKEN],
            options: &[
                Param::new("EVERY", ParamKind::Duration),
                Param::new("CRON", ParamKind::Text),
                Param::new("QUARTZ", ParamKind::Text),
                Param::new("DELAY", ParamKind::Duration),
                Param::new("MANUAL", ParamKind::Flag),
                timezone::PARAM,
                Param::new("EARLY", ParamKind::Duration),
                Param::new("LATE", ParamKind::Duration),
                Param::new("LEASE", ParamKind::Duration),
                Param::new("ATTEMPTS", ParamKind::Integer),
                Param::new("DRYRUN", ParamKind::Flag),
            ],
            run: handlers::claim_tick,
        },
        Command {
            name: "job.extend",
            summary: "Gives a running job a new lease, if the token holds it.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::TOKEN, Param::new("duration", ParamKind::Duration)],
            options: &[],
            run: handlers::extend_lease,
        },
        Command {
            name: "job.done",
            summary: "Records that the token's run succeeded.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::TOKEN],
            options: &[],
            run: handlers::complete_run,
        },
        Command {
            name: "job.fail",
            summary: "Records that the token's run failed, so that ATTEMPTS may allow another.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::TOKEN],
            options: &[],
            run: handlers::fail_run,
        },
        Command {
            name: "job.info",
            summary: "Returns the latest run: its tick, state, attempt, token and times, and the next tick.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEY],
            options: &[],
            run: handlers::get_job_info,
        },
        Command {
            name: "job.forget",
            summary: "Erases a job from the ledger too, so that its current tick can run again.",
            complexity: "O(1)",
            since: "0.2.0",
            is_fast: true,
            access: Access::Dangerous,
            uses_ledger_records: true,
            operands: &[Param::KEY],
            options: &[],
            run: handlers::forget_job,
        },
    ],
    notifications: &[
        &handlers::CLAIMED,
        &handlers::EXTENDED,
        &handlers::DONE,
        &handlers::FAILED,
        &handlers::FORGOTTEN,
    ],
    data_type: Some(dispatch::register_data_type::<value::Job>),
    namespaces: &[Namespace::of::<JobRecord>()],
    on_event: overdue::on_event,
    ..CommandGroup::EMPTY
};
