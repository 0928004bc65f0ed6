//! The module's section of `INFO`.

use std::ffi::c_int;
use std::fmt::Display;
use std::sync::OnceLock;

use redis_module::raw::RedisModuleInfoCtx;

use super::panics;
use super::server::{OK, Server};
use super::string::to_c_string;

static INFO_CALLBACK: OnceLock<fn(&Server, &mut Info)> = OnceLock::new();

pub struct Info(*mut RedisModuleInfoCtx);

impl Info {
    pub fn add_field(&mut self, name: &str, value: impl Display) {
        // Clients split a line at these, and read it as a list of fields if it has `=` and `,`.
        let (name, value) =
            (to_c_string(name), to_c_string(value.to_string().replace(['\r', '\n', '='], " ")));
        // SAFETY: the context is live during the callback, and copies both texts.
        unsafe {
            api_checked!(RedisModule_InfoAddFieldCString(self.0, name.as_ptr(), value.as_ptr()))
        };
    }
}

pub fn register_callback(server: &Server, add_fields: fn(&Server, &mut Info)) {
    INFO_CALLBACK.get_or_init(|| add_fields);
    // SAFETY: called while loading.
    unsafe { api_checked!(RedisModule_RegisterInfoFunc(server.ctx, Some(on_info))) };
}

unsafe extern "C" fn on_info(ctx: *mut RedisModuleInfoCtx, for_crash_report: c_int) {
    // SAFETY: `INFO` holds the server's lock. A crash report may not, so it gets nothing.
    panics::catch_panic(|| unsafe {
        if for_crash_report == 0 && api!(RedisModule_InfoAddSection(ctx, c"".as_ptr())) == OK {
            INFO_CALLBACK.wait()(&Server::detached(), &mut Info(ctx));
        }
    });
}
