//! Registers [`CommandSpec`]s with the server, and dispatches their calls.

use std::ffi::{CString, c_char, c_int};
use std::mem::zeroed;

use redis_module::raw::{self, RedisModuleCommandArg, RedisModuleCommandKeySpec, RedisModuleCtx};

use super::command_spec::{Access, CommandSpec, Param, ParamKind};
use super::panics;
use super::server::{Global, OK, Server};
use super::string::{RawString, SharedString, to_c_string};

type EntryPoint = unsafe extern "C" fn(*mut RedisModuleCtx, *mut RawString, c_int) -> c_int;

/// For each command, in the order of registration, the leaked callback that its entry point calls.
static CALLBACKS: Global<Vec<*const ()>> = Global::new(Vec::new());

/// The server passes a command no data of its own, so each command has its own function.
fn get_entry_point<F: Fn(&Server, &[SharedString])>(index: usize) -> Option<EntryPoint> {
    macro_rules! list_entry_points {
        ($($index:literal)*) => { [$(on_command::<F, $index> as EntryPoint),*] };
    }
    #[rustfmt::skip]
    let entry_points = list_entry_points!(
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
        32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63
    );
    entry_points.get(index).copied()
}

unsafe extern "C" fn on_command<F: Fn(&Server, &[SharedString]), const INDEX: usize>(
    ctx: *mut RedisModuleCtx,
    argv: *mut RawString,
    argc: c_int,
) -> c_int {
    // SAFETY: the arguments are the server's, and `register_command` has stored an `F` at `INDEX`.
    unsafe { run_callback::<F>(ctx, argv, argc, INDEX) }
}

/// # Safety
/// The first three arguments must be those of the running command, and `CALLBACKS[index]` an `F`.
#[inline(never)]
unsafe extern "C" fn run_callback<F: Fn(&Server, &[SharedString])>(
    ctx: *mut RedisModuleCtx,
    argv: *mut RawString,
    argc: c_int,
    index: usize,
) -> c_int {
    // SAFETY: the server passes the command's context and `argc` strings, live until we return.
    let (server, argv) =
        unsafe { (&Server::new(ctx), std::slice::from_raw_parts(argv.cast(), argc as usize)) };
    let run = || {
        let callback = CALLBACKS.borrow(server)[index];
        // SAFETY: it is an `F`, and is never freed.
        unsafe { (*callback.cast::<F>())(server, argv) }
    };
    if panics::catch_panic(run).is_none() {
        server.send_reply(Err(&panics::ERROR_MESSAGE));
    }
    OK
}

/// Keeps C text and nested arguments alive until the server has copied them.
#[derive(Default)]
struct Arena {
    strings: Vec<CString>,
    blocks: Vec<Vec<RedisModuleCommandArg>>,
}

impl Arena {
    fn store_string(&mut self, text: &str) -> *const c_char {
        self.strings.push_mut(to_c_string(text)).as_ptr()
    }
}

pub fn register_command<H, F: Fn(&Server, &[SharedString]) + 'static>(
    server: &Server,
    command: &CommandSpec<H>,
    callback: F,
) -> Result<(), String> {
    let entry_point = get_entry_point::<F>(CALLBACKS.borrow(server).len())
        .ok_or_else(|| format!("get_entry_point has no entry point left for {}", command.name))?;
    CALLBACKS.borrow(server).push(Box::into_raw(Box::new(callback)).cast());
    let mut arena = Arena::default();
    let name = arena.store_string(command.name);
    let has_key = c_int::from(command.has_key());
    let has_many_keys = command.operands.last().is_some_and(|last| last.kind == ParamKind::Keys);
    let mut key_specs = build_key_specs(command, &mut arena);
    let mut args = build_args(command, &mut arena);
    let version = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<RedisModuleCommandArg>(),
    };
    let min_arity = 1 + command.operands.len() as c_int;
    let info = raw::RedisModuleCommandInfo {
        version: &version,
        summary: arena.store_string(command.summary),
        complexity: arena.store_string(command.complexity),
        since: arena.store_string(command.since),
        history: std::ptr::null_mut(),
        tips: std::ptr::null(),
        arity: if list_options(command).next().is_none() && !has_many_keys {
            min_arity
        } else {
            -min_arity
        },
        key_specs: key_specs.as_mut_ptr(),
        args: args.as_mut_ptr(),
    };
    let (flags, categories) = flags_and_categories(command);
    // SAFETY: called while loading. Every pointer outlives these calls, the server copies what it
    // keeps, and both arrays end with a zeroed element.
    let registered = unsafe {
        api!(RedisModule_CreateCommand(
            server.ctx,
            name,
            Some(entry_point),
            arena.store_string(&flags),
            has_key,
            if has_many_keys { -1 } else { has_key },
            has_key
        )) == OK
            && {
                let handle = api!(RedisModule_GetCommand(server.ctx, name));
                // Redis 7.0 has no ACL categories for modules.
                let set_categories = raw::RedisModule_SetCommandACLCategories;
                !handle.is_null()
                    && api!(RedisModule_SetCommandInfo(handle, &info)) == OK
                    && set_categories
                        .is_none_or(|set| set(handle, arena.store_string(&categories)) == OK)
            }
    };
    registered
        .then_some(())
        .ok_or_else(|| format!("cannot register {}: is the name taken?", command.name))
}

fn flags_and_categories<H>(command: &CommandSpec<H>) -> (String, String) {
    let (flags, categories) = match command.access {
        Access::Read => ("readonly", "read"),
        Access::WriteDenyOom => ("write deny-oom", "write"),
        Access::Write => ("write", "write"),
        Access::Dangerous => ("write", "write dangerous"),
        Access::Admin => ("readonly admin", "read admin dangerous"),
        Access::Replay => ("write deny-script", "write dangerous"),
        Access::Peer => ("admin deny-script allow-stale no-monitor no-slowlog", "admin dangerous"),
    };
    let may_wait = command.options.iter().any(|option| option.name == Param::WAIT.name);
    let (mut flags, mut categories) = (vec![flags], vec![categories]);
    flags.extend(command.is_fast.then_some("fast"));
    categories.push(if command.is_fast { "fast" } else { "slow" });
    flags.extend(may_wait.then_some("blocking"));
    categories.extend(may_wait.then_some("blocking"));
    (flags.join(" "), categories.join(" "))
}

fn operand_key_flags<H>(command: &CommandSpec<H>) -> u32 {
    match command.access {
        Access::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        Access::Dangerous => raw::REDISMODULE_CMD_KEY_RM | raw::REDISMODULE_CMD_KEY_DELETE,
        _ => {
            raw::REDISMODULE_CMD_KEY_RW
                | raw::REDISMODULE_CMD_KEY_ACCESS
                | raw::REDISMODULE_CMD_KEY_UPDATE
        }
    }
}

fn build_key_specs<H>(
    command: &CommandSpec<H>,
    arena: &mut Arena,
) -> Vec<RedisModuleCommandKeySpec> {
    // SAFETY: a plain C struct. Zeroed, it ends the list; with a start set, it means one key.
    let zeroed_spec: RedisModuleCommandKeySpec = unsafe { zeroed() };
    let spec_for = |param: &Param| {
        let mut spec = zeroed_spec;
        spec.flags = operand_key_flags(command).into();
        if let Some(step) = param.key_step() {
            spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
            spec.fk.range.lastkey = -1;
            spec.fk.range.keystep = step as c_int;
        }
        spec
    };
    let positions = (1..).zip(command.operands).filter(|(_, operand)| operand.is_key());
    let operands = positions.map(|(position, operand)| {
        let mut spec = spec_for(operand);
        spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        spec.bs.index.pos = position;
        spec
    });
    let options = command.options.iter().filter(|option| option.is_key()).map(|option| {
        let mut spec = spec_for(option);
        if option.kind == ParamKind::Key {
            spec.flags = (raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_INSERT).into();
        }
        spec.begin_search_type =
            raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_KEYWORD;
        spec.bs.keyword.keyword = arena.store_string(option.name);
        spec.bs.keyword.startfrom = 1 + command.operands.len() as c_int;
        spec
    });
    operands.chain(options).chain([zeroed_spec]).collect()
}

/// The command's options, with `NOTIFY` inserted before those that must come last.
fn list_options<H>(command: &CommandSpec<H>) -> impl Iterator<Item = &'static Param> {
    let (options, last) = command
        .options
        .split_at(command.options.partition_point(|option| option.key_step().is_none()));
    options.iter().chain(command.supports_notify().then_some(&Param::NOTIFY)).chain(last)
}

fn build_args<H>(command: &CommandSpec<H>, arena: &mut Arena) -> Vec<RedisModuleCommandArg> {
    let mut key_spec_indexes = 0..;
    let operands = command.operands.iter().map(|operand| (operand, false));
    let params = operands.chain(list_options(command).map(|option| (option, true)));
    let described = params.map(|(param, is_option)| {
        let key_spec = param.is_key().then(|| key_spec_indexes.next()).flatten().unwrap_or(-1);
        let mut arg = build_arg(param, is_option, key_spec, arena);
        if is_option {
            if param.kind != ParamKind::Positional {
                arg.token = arena.store_string(param.name);
            }
            arg.flags |= raw::REDISMODULE_CMD_ARG_OPTIONAL as c_int;
        }
        arg
    });
    described.chain([zeroed_arg()]).collect()
}

fn zeroed_arg() -> RedisModuleCommandArg {
    // SAFETY: a plain C struct, which ends a list when zeroed.
    unsafe { zeroed() }
}

fn build_arg(
    param: &Param,
    is_option: bool,
    key_spec_index: c_int,
    arena: &mut Arena,
) -> RedisModuleCommandArg {
    let mut arg = RedisModuleCommandArg {
        name: arena.store_string(&match param.kind {
            ParamKind::Duration if is_option => "duration".to_owned(),
            ParamKind::Instant if is_option => "instant".to_owned(),
            ParamKind::Also { has_qty: false } => "key".to_owned(),
            _ => param.name.to_lowercase(),
        }),
        type_: match param.kind {
            ParamKind::Also { has_qty: true } | ParamKind::NotifyOption => {
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK
            }
            ParamKind::Key | ParamKind::Keys | ParamKind::Also { .. } => {
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY
            }
            ParamKind::Integer => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
            ParamKind::Flag => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
            ParamKind::Text | ParamKind::Duration | ParamKind::Instant | ParamKind::Positional => {
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING
            }
        },
        key_spec_index,
        flags: match param.kind {
            ParamKind::Keys => raw::REDISMODULE_CMD_ARG_MULTIPLE,
            ParamKind::Also { .. } => {
                raw::REDISMODULE_CMD_ARG_MULTIPLE | raw::REDISMODULE_CMD_ARG_MULTIPLE_TOKEN
            }
            _ => 0,
        } as c_int,
        ..zeroed_arg()
    };
    let parts = match param.kind {
        ParamKind::Also { has_qty: true } => [Param::KEY, Param::new("qty", ParamKind::Integer)],
        ParamKind::NotifyOption => ["channel", "id"].map(|name| Param::new(name, ParamKind::Text)),
        _ => return arg,
    };
    let [first, second] = parts.map(|part| {
        build_arg(&part, false, if part.is_key() { key_spec_index } else { -1 }, arena)
    });
    arg.subargs = arena.blocks.push_mut(vec![first, second, zeroed_arg()]).as_mut_ptr();
    arg.key_spec_index = -1;
    arg
}
