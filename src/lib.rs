//! Serial numbers, IDs, locks, run-once jobs, flash-sale stock and cache leases as Redis commands.
//!
//! The layers are listed from the top, and each imports only those below it. This file owns their
//! state, loads them, and dispatches the server's events to them.

#[forbid(unsafe_code)]
pub mod commands;

#[forbid(unsafe_code)]
pub mod blocking;

#[forbid(unsafe_code)]
pub mod replication;

#[forbid(unsafe_code)]
pub mod recovery;

#[forbid(unsafe_code)]
pub mod ledger;

#[forbid(unsafe_code)]
pub mod request;

#[forbid(unsafe_code)]
pub mod codec;

#[forbid(unsafe_code)]
pub mod time;

pub mod host;

use std::ffi::CStr;

use commands::{CommandGroup, admin, cache, diagnostics, job, lock, serial, stock};
use host::Server;
use host::event_loop::{self, WakeupRequest};
use host::events::ServerEvent;
use host::info::Info;
use host::string::SharedString;
use request::{Command, Quoted, timezone};

/// All mutable state outside `host`. A [`Server`] dereferences to it, so each function receives it
/// through its `server` or `call` parameter.
///
/// Each subsystem has its own cell, because the server's callbacks re-enter the module: opening a
/// key can expire it, which calls back. Hold no cell across a call to the server that can do that.
#[derive(Default)]
pub struct ModuleState {
    pub blocking: blocking::Blocking,
    pub ledger: ledger::Ledger,
    pub recovery: recovery::Recovery,
    pub redo_log: recovery::redo_log::RedoLog,
    pub loss_handler: recovery::startup::LossHandler,
    pub request: request::RequestState,
    pub lock: lock::Locks,
    pub job: job::Jobs,
    pub stock: stock::Sales,
    pub replication: replication::Replication,
    pub serial: serial::Serial,
}

static COMMAND_GROUPS: [&CommandGroup; 6] = [
    &serial::COMMAND_GROUP,
    &lock::COMMAND_GROUP,
    &job::COMMAND_GROUP,
    &stock::COMMAND_GROUP,
    &cache::COMMAND_GROUP,
    &admin::COMMAND_GROUP,
];

const REPLICATED_COMMANDS: [&CStr; 5] = [c"SET", c"DEL", c"PEXPIREAT", c"XADD", c"REPLCONF"];

entry_point!(load);

fn load(server: &Server, arguments: &[SharedString]) -> Result<(), String> {
    let diagnostics = match arguments {
        [] => None,
        [argument] if argument.bytes().eq_ignore_ascii_case(b"diagnostics") => {
            Some(&diagnostics::COMMAND_GROUP)
        }
        [.., argument] => {
            return Err(format!(
                "unknown argument {}: settings go on lines of their own, such as serialock.timezone UTC",
                Quoted(argument.bytes())
            ));
        }
    };
    if let Some(command) = REPLICATED_COMMANDS.iter().find(|command| !server.has_command(command)) {
        return Err(format!(
            "it replicates with {command:?}, which is renamed or disabled: restrict that with an ACL instead"
        ));
    }
    replication::register_settings(server)?;
    timezone::SETTING.register(server, "system");
    let ledger_name = server.get_config("dbfilename").map(|name| name + ".ledger");
    ledger::FILE_NAME.register(server, &ledger_name.unwrap_or_default());
    recovery::redo_log::SIZE_SETTING.register(server);
    host::settings::load_all(server)?;

    for group in COMMAND_GROUPS.into_iter().chain(diagnostics) {
        group.commands.iter().try_for_each(|command| register(server, command))?;
        if let Some(register_data_type) = group.data_type {
            register(server, Box::leak(Box::new(register_data_type(server)?)))?;
        }
    }
    register(server, &replication::COMMAND)?;
    host::info::register_callback(server, add_info_fields);
    timezone::log_default(server);
    let namespaces = COMMAND_GROUPS.iter().flat_map(|group| group.namespaces);
    let namespaces = namespaces.chain(&recovery::events::NAMESPACES);
    ledger::open(server, Vec::from_iter(namespaces.chain(&replication::NAMESPACES)).leak())?;
    recovery::redo_log::locate_file(server)?;
    read_ledger(server);
    // Last, since the server keeps the timer and subscriptions of a module that then fails to load.
    event_loop::start(server, run_iteration)
        .map_err(|error| format!("cannot make a timer: {error}"))?;
    replication::start(server);
    host::events::register_listener(server, on_event);
    // The first iteration runs after the data is loaded, and before any client is served.
    event_loop::request_iteration(server);
    Ok(())
}

/// Builds the state that each subsystem derives from the ledger's records.
fn read_ledger(server: &Server) {
    recovery::startup::open(server, |server, loss, replay| {
        COMMAND_GROUPS.iter().for_each(|group| (group.on_loss)(server, loss, replay))
    });
    serial::load_state(server);
    replication::reset_state(server);
}

fn register(server: &Server, command: &'static Command) -> Result<(), String> {
    host::register::register_command(server, command, move |server, argv| {
        blocking::serve_command(server, command, argv)
    })
}

fn run_iteration(server: &Server) -> WakeupRequest {
    // The start-up check that follows a takeover writes to the dataset.
    if server.ledger.is_in_standby()
        && !server.writes_are_paused()
        && let Some(loaded_records) = ledger::poll_takeover(server)
    {
        stock::restore_removed_records(server, &loaded_records);
        server.recovery.increment_generation();
        read_ledger(server);
    }
    recovery::events::start_iteration(server);
    let has_postponed_revocations = lock::repeat_postponed_revocations(server);
    let next = blocking::run_iteration(server);
    let is_searching = stock::find_relocated_sales(server);
    let (immediately, every_iteration) = recovery::events::end_iteration(server);
    WakeupRequest {
        immediately: next.immediately || immediately || is_searching,
        every_iteration: next.every_iteration || every_iteration || has_postponed_revocations,
        ..next
    }
}

fn on_event(server: &Server, event: ServerEvent) {
    replication::on_event(server, event);
    recovery::events::on_event(server, event);
    COMMAND_GROUPS.iter().for_each(|group| (group.on_event)(server, event));
    match event {
        ServerEvent::Cron => event_loop::unsubscribe_if_idle(server),
        ServerEvent::Flush(_)
        | ServerEvent::Load
        | ServerEvent::FullSync
        | ServerEvent::SwapDb(_)
        | ServerEvent::RoleChange => blocking::wake_all(server),
        ServerEvent::Shutdown => ledger::close(server, serial::checkpoint_cursors(server)),
        _ => {}
    }
}

fn add_info_fields(server: &Server, info: &mut Info) {
    info.add_field("version", env!("CARGO_PKG_VERSION"));
    info.add_field("panics", host::panics::get_count());
    info.add_field("risk_eviction", u8::from(server.may_evict()));
    info.add_field("risk_no_aof", u8::from(!server.has_aof()));
    blocking::add_info_fields(server, info);
    replication::add_info_fields(server, info);
    admin::add_info_fields(server, info);
    timezone::add_info_fields(server, info);
    ledger::add_info_fields(&server.ledger, info);
    serial::add_info_fields(server, info);
    recovery::redo_log::add_info_fields(server, info);
    for notification in COMMAND_GROUPS.iter().flat_map(|group| group.notifications) {
        let name = notification.name.to_string_lossy().replace('.', "_");
        info.add_field(&name, server.request.get_notification_count(notification));
    }
}
