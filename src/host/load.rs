//! The module's entry point.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{self, RedisModuleCtx};

use super::server::{DETACHED_CONTEXT, ERR, OK, Server, create_module_state};
use super::string::SharedString;
use super::{log, panics};

/// Puts the module's memory under `maxmemory` and in `INFO memory`. It needs a server to call.
#[cfg(not(any(test, fuzzing)))]
#[global_allocator]
static ALLOCATOR: redis_module::alloc::RedisAlloc = redis_module::alloc::RedisAlloc;

const MIN_SERVER_VERSION: c_int = 0x07_00_00;

/// Receives the arguments after the module's path in `loadmodule`. An error fails the load.
pub type LoadFunction = fn(&Server, &[SharedString]) -> Result<(), String>;

/// Defines `RedisModule_OnLoad`, which calls a [`LoadFunction`].
#[macro_export]
macro_rules! entry_point {
    ($load:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn RedisModule_OnLoad(
            ctx: *mut redis_module::raw::RedisModuleCtx,
            argv: *const $crate::host::string::SharedString,
            argc: std::ffi::c_int,
        ) -> std::ffi::c_int {
            // SAFETY: only the server calls this.
            unsafe { $crate::host::load::load_module(ctx, argv, argc, $load) }
        }
    };
}

/// # Safety
/// `ctx`, `argv` and `argc` must be the arguments of `RedisModule_OnLoad`.
pub unsafe fn load_module(
    ctx: *mut RedisModuleCtx,
    argv: *const SharedString,
    argc: c_int,
    load: LoadFunction,
) -> c_int {
    let parts = env!("CARGO_PKG_VERSION").split('.');
    let version = parts.fold(0, |version, part| version * 100 + part.parse().unwrap_or(0));
    let (name, api_version) = (c"serialock".as_ptr(), raw::REDISMODULE_APIVER_1 as c_int);
    // SAFETY: the context is live. Nothing may allocate before this call has found the allocator.
    if unsafe { raw::Export_RedisModule_Init(ctx, name, version, api_version) } != OK {
        return ERR;
    }
    panics::install_log_hook();
    create_module_state();
    // SAFETY: the context and the arguments live until we return. With none, `argv` may be null.
    let (server, arguments) = unsafe {
        let arguments =
            if argc > 0 { std::slice::from_raw_parts(argv, argc as usize) } else { &[] };
        (&Server::new(ctx), arguments)
    };
    match panics::catch_panic(|| initialize_context(server).and_then(|()| load(server, arguments)))
    {
        Some(Ok(())) => return OK,
        Some(Err(reason)) => log::warning(&format!("serialock cannot load: {reason}")),
        None => {}
    }
    // The server frees the module of a failed load, but may keep the library and its statics.
    DETACHED_CONTEXT.store(std::ptr::null_mut(), Relaxed);
    ERR
}

fn initialize_context(server: &Server) -> Result<(), String> {
    let options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
    // SAFETY: the context is live. The new one is never freed: a module with types cannot unload.
    unsafe {
        if { raw::RedisModule_GetServerVersion }.map_or(0, |version| version()) < MIN_SERVER_VERSION
        {
            return Err("it needs Redis 7.0 or later, or Valkey".into());
        }
        DETACHED_CONTEXT.store(api!(RedisModule_GetDetachedThreadSafeContext(server.ctx)), Relaxed);
        api!(RedisModule_SetModuleOptions(server.ctx, options as c_int));
    }
    Ok(())
}
