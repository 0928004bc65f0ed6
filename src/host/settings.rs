//! Settings for `CONFIG GET`, `CONFIG SET` and the configuration file.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use redis_module::raw;

use super::panics;
use super::server::{ERR, Global, OK, Server};
use super::string::{OwnedString, RawString, SharedString, to_c_string};

const ONE_DAY_MS: i64 = 86_400_000;

pub struct NumericSetting {
    name: &'static CStr,
    default: i64,
    min: i64,
    max: i64,
    flags: u32,
    value: AtomicI64,
}

impl NumericSetting {
    /// A duration of at most one day.
    pub const fn new_milliseconds(name: &'static CStr, default: i64, min: i64) -> Self {
        Self { name, default, min, max: ONE_DAY_MS, flags: 0, value: AtomicI64::new(0) }
    }

    /// A size, which accepts units such as `mb`, and cannot change after startup.
    pub const fn new_immutable_bytes(
        name: &'static CStr,
        default: i64,
        min: i64,
        max: i64,
    ) -> Self {
        let flags = raw::REDISMODULE_CONFIG_MEMORY | raw::REDISMODULE_CONFIG_IMMUTABLE;
        Self { name, default, min, max, flags, value: AtomicI64::new(0) }
    }

    pub fn get(&self) -> i64 {
        self.value.load(Relaxed)
    }

    pub fn register(&'static self, server: &Server) {
        unsafe extern "C" fn get(_name: *const c_char, setting: *mut c_void) -> i64 {
            // SAFETY: the pointer is the static setting given below.
            unsafe { &*setting.cast::<NumericSetting>() }.get()
        }
        unsafe extern "C" fn set(
            _name: *const c_char,
            value: i64,
            setting: *mut c_void,
            _error: *mut RawString,
        ) -> c_int {
            // SAFETY: the pointer is the static setting given below. The server checked the range.
            unsafe { &*setting.cast::<NumericSetting>() }.value.store(value, Relaxed);
            OK
        }
        let setting = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: called while loading, with a setting that lives for ever.
        unsafe {
            api_checked!(RedisModule_RegisterNumericConfig(
                server.ctx,
                self.name.as_ptr(),
                self.default,
                self.flags,
                self.min,
                self.max,
                Some(get),
                Some(set),
                None,
                setting
            ))
        };
    }
}

/// Validates and applies a new value, or returns the reason why it is invalid.
pub type ApplyFunction = fn(&Server, &[u8]) -> Result<(), String>;

pub struct TextSetting {
    name: &'static CStr,
    /// `None` makes the setting immutable after startup.
    apply: Option<ApplyFunction>,
    is_sensitive: bool,
    value: Global<Option<OwnedString>>,
}

impl TextSetting {
    pub const fn new(name: &'static CStr, apply: Option<ApplyFunction>) -> Self {
        Self { name, apply, is_sensitive: false, value: Global::new(None) }
    }

    /// A setting that takes any text, and is flagged as sensitive. Redis accepts that flag from a
    /// module, but does not redact the value in `SLOWLOG`.
    pub const fn new_sensitive(name: &'static CStr) -> Self {
        Self { name, apply: Some(|_, _| Ok(())), is_sensitive: true, value: Global::new(None) }
    }

    pub fn get(&self, server: &Server) -> Vec<u8> {
        self.value
            .borrow(server)
            .as_ref()
            .map_or(Vec::new(), |value| value.as_shared().bytes().to_vec())
    }

    /// `CONFIG REWRITE` leaves out a setting that has its default.
    pub fn register(&'static self, server: &Server, default: &str) {
        let default = to_c_string(default);
        let flags = if self.apply.is_some() { 0 } else { raw::REDISMODULE_CONFIG_IMMUTABLE }
            | if self.is_sensitive { raw::REDISMODULE_CONFIG_SENSITIVE } else { 0 };
        let setting = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: called while loading, with a setting that lives for ever. The default is copied.
        unsafe {
            api_checked!(RedisModule_RegisterStringConfig(
                server.ctx,
                self.name.as_ptr(),
                default.as_ptr(),
                flags,
                Some(get_text),
                Some(set_text),
                None,
                setting
            ))
        };
    }
}

unsafe extern "C" fn get_text(_name: *const c_char, setting: *mut c_void) -> RawString {
    // SAFETY: `CONFIG` holds the server's lock, and the pointer is the static setting registered.
    let (server, setting) = unsafe { (Server::detached(), &*setting.cast::<TextSetting>()) };
    // The server copies the string, which stays ours.
    panics::catch_panic(|| setting.value.borrow(&server).as_ref().map(|value| value.0))
        .flatten()
        .unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn set_text(
    _name: *const c_char,
    value: RawString,
    setting: *mut c_void,
    error: *mut RawString,
) -> c_int {
    // SAFETY: as in `get_text`; the value lives through the callback.
    let (server, setting, value) = unsafe {
        (Server::detached(), &*setting.cast::<TextSetting>(), SharedString::new(value).bytes())
    };
    let result = panics::catch_panic(|| {
        setting.apply.map_or(Ok(()), |apply| apply(&server, value))?;
        *setting.value.borrow(&server) = Some(OwnedString::new(&server, value));
        Ok(())
    });
    let Err(reason) = result.unwrap_or(Err(panics::ERROR_MESSAGE.to_owned())) else { return OK };
    let reason = std::mem::ManuallyDrop::new(OwnedString::new(&server, reason.as_bytes()));
    // SAFETY: `error` is an output parameter. The server frees the string.
    unsafe { *error = reason.0 };
    ERR
}

/// Loads the value of every registered setting.
pub fn load_all(server: &Server) -> Result<(), String> {
    // SAFETY: called while loading.
    let is_loaded = unsafe { api!(RedisModule_LoadConfigs(server.ctx)) } == OK;
    is_loaded.then_some(()).ok_or("a setting is invalid; the previous log line names it".into())
}
