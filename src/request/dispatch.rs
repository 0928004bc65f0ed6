//! Runs a command's handler, and builds the command that replays a data type's changes.

use super::call::Call;
use super::error::{Error, Quoted, Result};
use super::notify;
use super::outcome::Outcome;
use crate::host::command_spec::{Access, CommandSpec, Param, ParamKind};
use crate::host::value::Value;
use crate::host::{Server, data_type, panics};
use crate::invalid;

pub type Command = CommandSpec<fn(&Call) -> Result<Outcome>>;

#[inline(always)]
pub fn run_handler(command: &Command, call: &Call) -> Result<Outcome> {
    let mut outcome = check_arguments_and_run(command, call);
    if let Err(error) = &mut outcome
        && let Some(notify_error) = notify::find_incomplete_option(command, call.argv)
    {
        *error = notify_error;
    }
    outcome
}

#[inline(always)]
fn check_arguments_and_run(command: &Command, call: &Call) -> Result<Outcome> {
    // The server checks this itself, except when it reads the AOF.
    if call.argv.len() <= command.operands.len() {
        return Err(invalid!("wrong number of arguments for '{}' command", command.name));
    }
    // The server accepts extra arguments, because the arity allows for `NOTIFY`.
    if let ([], Some(extra_argument)) = (command.options, call.argv.get(1 + command.operands.len()))
        && command.supports_notify()
    {
        let (name, extra_argument) = (command.name, Quoted(extra_argument.bytes()));
        return Err(invalid!(
            "wrong number of arguments for '{name}' command: {extra_argument} is too many"
        ));
    }
    if command.access != Access::Replay {
        return (command.run)(call);
    }
    run_replay_handler(command, call)
}

#[cold]
fn run_replay_handler(command: &Command, call: &Call) -> Result<Outcome> {
    if !call.client_is_primary_or_aof() {
        return Err(invalid!(
            "{} is internal: only a primary or the AOF may send it",
            command.name
        ));
    }
    // Propagate it to this server's AOF and replicas.
    (command.run)(call).inspect(|_| call.replicate_verbatim())
}

/// Converts a panic in `body` to an error. For handlers and hooks that run outside their client's
/// command.
pub fn catch_panic_as_error<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    panics::catch_panic(body).unwrap_or(Err(Error::Static(panics::ERROR_MESSAGE)))
}

/// Registers a data type, and returns the command that replays its changes.
pub fn register_data_type<T: Value>(server: &Server) -> std::result::Result<Command, String> {
    data_type::register::<T>(server)?;
    Ok(Command {
        name: T::data_type().apply_command.to_str().expect("a command's name is ASCII"),
        summary: "Internal: carries a change to replicas and the AOF.",
        complexity: "O(N) in the size of the payload",
        since: "0.1.0",
        is_fast: false,
        access: Access::Replay,
        uses_ledger_records: false,
        operands: const { &[Param::KEY, Param::new("payload", ParamKind::Text)] },
        options: const { &[Param::new("PXAT", ParamKind::Integer)] },
        run: apply_payload::<T>,
    })
}

fn apply_payload<T: Value>(call: &Call) -> Result<Outcome> {
    let [name, payload] = call.operands();
    let expiry = match call.parse_options()? {
        [None] => None,
        [Some(expiry)] if expiry.bytes == b"-1" => Some(-1),
        [Some(expiry)] => Some(expiry.parse_integer(0..=i64::MAX as u64)? as i64),
    };
    let mut key = call.open_for_write(name)?;
    key.modify_value(|value: &mut T| {
        value.read(payload.bytes).map_err(Error::Invalid)?;
        value.on_load(call, call.db(), name.bytes);
        Ok(())
    })?;
    expiry.inspect(|expiry| key.handle.set_expiry(*expiry));
    key.mark_modified();
    Ok(Outcome::OK)
}
