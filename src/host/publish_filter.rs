//! Observes `PUBLISH` commands for one channel.
//!
//! The module API cannot subscribe to a channel, so this is a command filter. A filter slows every
//! command, so enable it only for seconds.

use std::ptr;
use std::sync::OnceLock;

use redis_module::raw::{RedisModuleCommandFilter, RedisModuleCommandFilterCtx};

use super::panics;
use super::server::{Global, Server};

/// `on_message` runs before the server's ACL check, and must not run commands.
pub struct Listener {
    pub channel: &'static str,
    pub on_message: fn(&Server, &[u8]),
}

static LISTENER: OnceLock<&Listener> = OnceLock::new();
static FILTER: Global<*mut RedisModuleCommandFilter> = Global::new(ptr::null_mut());

pub fn set_listening(server: &Server, listener: &'static Listener, is_enabled: bool) {
    LISTENER.get_or_init(|| listener);
    let mut filter = FILTER.borrow(server);
    // SAFETY: the context is live, and a filter is unregistered once, outside its callback.
    unsafe {
        if is_enabled && filter.is_null() {
            *filter = api!(RedisModule_RegisterCommandFilter(server.ctx, Some(on_command), 0));
        } else if !is_enabled && !filter.is_null() {
            api_checked!(RedisModule_UnregisterCommandFilter(
                server.ctx,
                std::mem::take(&mut *filter)
            ));
        }
    }
}

unsafe extern "C" fn on_command(command: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: filters run with the server's lock held, and the arguments live until we return.
    unsafe {
        let get_argument = |position| {
            let (string, mut length) =
                (api!(RedisModule_CommandFilterArgGet(command, position)), 0);
            let start = api!(RedisModule_StringPtrLen(string, &mut length));
            std::slice::from_raw_parts(start.cast::<u8>(), length)
        };
        if api!(RedisModule_CommandFilterArgsCount(command)) == 3
            && get_argument(0).eq_ignore_ascii_case(b"publish")
            && get_argument(1) == LISTENER.wait().channel.as_bytes()
        {
            panics::catch_panic(|| {
                (LISTENER.wait().on_message)(&Server::detached(), get_argument(2))
            });
        }
    }
}
