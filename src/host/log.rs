//! The server's log. Any thread may write to it.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use super::server::DETACHED_CONTEXT;
use super::string::to_c_string;

pub fn notice(message: &str) {
    write_line(c"notice", message);
}

pub fn warning(message: &str) {
    write_line(c"warning", message);
}

fn write_line(level: &CStr, message: &str) {
    let (ctx, line) =
        (DETACHED_CONTEXT.load(Relaxed), to_c_string(message.replace(['\r', '\n'], " ")));
    // SAFETY: the context may be null and is only read for the module's name; "%s" takes C text.
    unsafe { api!(RedisModule_Log(ctx, level.as_ptr(), c"%s".as_ptr(), line.as_ptr())) }
}
