//! Turns a [`Value`] into a data type of the server, with every callback.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{
    self, RedisModuleDefragCtx, RedisModuleDigest, RedisModuleIO, RedisModuleKeyOptCtx,
    RedisModuleTypeMethods,
};

use super::log;
use super::panics::catch_panic;
use super::server::{ERR, OK, Server};
use super::string::{RawString, SharedString};
use super::value::{Defrag, Value};

/// Version of the RDB encoding: each payload as a string, and then an empty string.
const RDB_ENCODING_VERSION: c_int = 1;

pub fn register<T: Value>(server: &Server) -> Result<(), String> {
    let has_aux = T::AUX.is_some();
    let mut methods = RedisModuleTypeMethods {
        version: raw::REDISMODULE_TYPE_METHOD_VERSION.into(),
        rdb_load: Some(rdb_load::<T>),
        rdb_save: Some(rdb_save::<T>),
        aof_rewrite: Some(aof_rewrite::<T>),
        mem_usage: Some(mem_usage::<T>),
        digest: Some(digest::<T>),
        free: Some(free::<T>),
        free_effort: Some(free_effort::<T>),
        unlink2: Some(unlink::<T>),
        copy2: Some(copy::<T>),
        defrag: Some(defrag::<T>),
        aux_load: has_aux.then_some(aux_load::<T>),
        aux_save: has_aux.then_some(aux_save::<T, true>),
        // Preferred from Redis 7.2, where writing nothing leaves no trace of the module in the file.
        aux_save2: has_aux.then_some(aux_save::<T, false>),
        aux_save_triggers: if has_aux { raw::REDISMODULE_AUX_BEFORE_RDB as c_int } else { 0 },
        mem_usage2: None,
        free_effort2: None,
        unlink: None,
        copy: None,
    };
    let name = T::data_type().name;
    // SAFETY: called while loading; the server copies the name and the methods.
    let raw = unsafe {
        api!(RedisModule_CreateDataType(
            server.ctx,
            name.as_ptr(),
            RDB_ENCODING_VERSION,
            &mut methods
        ))
    };
    T::data_type().raw.store(raw, Relaxed);
    (!raw.is_null())
        .then_some(())
        .ok_or_else(|| format!("the data type {name:?} is already registered"))
}

/// The stream of an RDB or AOF callback.
struct IoStream(*mut RedisModuleIO);

impl IoStream {
    /// Runs a save callback. A panic fails the save, so that no truncated value is stored.
    fn run_save_callback(self, body: impl FnOnce(&Self)) {
        if catch_panic(|| body(&self)).is_none() {
            // SAFETY: the stream is live. An unknown command is the API's one way to set its error.
            unsafe { api!(RedisModule_EmitAOF(self.0, c"(save failed)".as_ptr(), c"".as_ptr())) }
        }
    }

    fn write(&self, payload: &[u8]) {
        // SAFETY: the stream is live during its callback, and copies the bytes.
        unsafe {
            api!(RedisModule_SaveStringBuffer(self.0, payload.as_ptr().cast(), payload.len()))
        }
    }

    /// The database and key name of the value, if the server provides them.
    fn key(&self) -> Option<(i32, &[u8])> {
        // SAFETY: the name is null, or lives through the callback.
        unsafe {
            let name = api!(RedisModule_GetKeyNameFromIO(self.0));
            let db = api!(RedisModule_GetDbIdFromIO(self.0));
            (!name.is_null()).then(|| (db, SharedString::new(name).bytes()))
        }
    }

    /// Reads payloads up to the empty terminator. On failure it logs the reason and returns `None`.
    fn read(
        &self,
        encoding_version: c_int,
        mut on_payload: impl FnMut(&[u8]) -> Result<(), String>,
    ) -> Option<()> {
        let mut has_more = match encoding_version {
            RDB_ENCODING_VERSION => Ok(true),
            _ => Err(format!(
                "the data has format {encoding_version}, which needs a newer serialock"
            )),
        };
        while has_more == Ok(true) {
            let mut length = 0;
            // SAFETY: the buffer is null on a short read; else it is ours, of that length, to free.
            unsafe {
                let buffer = api!(RedisModule_LoadStringBuffer(self.0, &mut length));
                has_more = match (buffer.is_null(), length) {
                    (true, _) => Err("the data is damaged".into()),
                    (false, 0) => Ok(false),
                    _ => {
                        on_payload(std::slice::from_raw_parts(buffer.cast(), length)).map(|()| true)
                    }
                };
                api!(RedisModule_Free(buffer.cast()));
            }
        }
        has_more
            .map_err(|reason| log::warning(&format!("cannot load a stored value: {reason}")))
            .ok()
            .map(drop)
    }
}

/// # Safety
/// `value` must be a value of `T`'s data type, valid for the duration of the running callback.
unsafe fn borrow_value<'a, T>(value: *const c_void) -> &'a T {
    // SAFETY: every value of the type is a `Box<T>`.
    unsafe { &*value.cast() }
}

fn into_raw<T>(value: Option<T>) -> *mut c_void {
    value.map_or(ptr::null_mut(), |value| Box::into_raw(Box::new(value)).cast())
}

unsafe extern "C" fn rdb_load<T: Value>(
    io: *mut RedisModuleIO,
    encoding_version: c_int,
) -> *mut c_void {
    // SAFETY: loading holds the server's lock.
    let (stream, server) = (IoStream(io), unsafe { Server::detached() });
    let load = || {
        let mut value = T::default();
        stream.read(encoding_version, |payload| value.read(payload))?;
        if let Some((db, key)) = stream.key() {
            value.on_load(&server, db, key);
        }
        Some(value)
    };
    into_raw(catch_panic(load).flatten())
}

unsafe extern "C" fn rdb_save<T: Value>(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: the value is of this type. Saving holds the server's lock, or is a forked child.
    let (value, server) = unsafe { (borrow_value::<T>(value), Server::detached()) };
    IoStream(io).run_save_callback(|stream| {
        let emit = &mut |payload: &[u8]| stream.write(payload);
        match stream.key().filter(|_| !server.is_saving()) {
            Some((db, key)) => value.export(&server, db, key, emit),
            None => value.write(emit),
        }
        stream.write(b"");
    });
}

unsafe extern "C" fn aof_rewrite<T: Value>(
    io: *mut RedisModuleIO,
    key: RawString,
    value: *mut c_void,
) {
    let command = T::data_type().apply_command.as_ptr();
    // SAFETY: the format lists a live string, and a buffer with its length.
    let mut emit = |payload: &[u8]| unsafe {
        api!(RedisModule_EmitAOF(io, command, c"sb".as_ptr(), key, payload.as_ptr(), payload.len()))
    };
    // SAFETY: the server passes a value of this type.
    IoStream(io).run_save_callback(|_| unsafe { borrow_value::<T>(value) }.write(&mut emit));
}

unsafe extern "C" fn digest<T: Value>(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: the digest is live during the callback, and the value is of this type.
    catch_panic(|| unsafe {
        borrow_value::<T>(value).write(&mut |payload| {
            api!(RedisModule_DigestAddStringBuffer(digest, payload.as_ptr().cast(), payload.len()));
        });
        api!(RedisModule_DigestEndSequence(digest));
    });
}

unsafe extern "C" fn copy<T: Value>(
    keys: *mut RedisModuleKeyOptCtx,
    value: *const c_void,
) -> *mut c_void {
    let rebuild = || {
        let (mut copy, mut is_complete) = (T::default(), true);
        // SAFETY: the server passes a value of this type.
        unsafe { borrow_value::<T>(value) }
            .write(&mut |payload| is_complete &= copy.read(payload).is_ok());
        is_complete.then_some(())?;
        // SAFETY: copying holds the server's lock, and names both keys.
        unsafe {
            let from = SharedString::new(api!(RedisModule_GetKeyNameFromOptCtx(keys))).bytes();
            let to = SharedString::new(api!(RedisModule_GetToKeyNameFromOptCtx(keys))).bytes();
            let from = (api!(RedisModule_GetDbIdFromOptCtx(keys)), from);
            let to = (api!(RedisModule_GetToDbIdFromOptCtx(keys)), to);
            copy.on_copy(&Server::detached(), from, to);
        }
        Some(copy)
    };
    into_raw(catch_panic(rebuild).flatten())
}

unsafe extern "C" fn mem_usage<T: Value>(value: *const c_void) -> usize {
    // SAFETY: the server passes a value of this type.
    size_of::<T>() + catch_panic(|| unsafe { borrow_value::<T>(value) }.heap_bytes()).unwrap_or(0)
}

unsafe extern "C" fn free_effort<T: Value>(_key: RawString, value: *const c_void) -> usize {
    // SAFETY: the server passes a value of this type. Zero would mean "always in the background".
    catch_panic(|| unsafe { borrow_value::<T>(value) }.free_effort()).unwrap_or(1).max(1)
}

unsafe extern "C" fn unlink<T: Value>(key: *mut RedisModuleKeyOptCtx, value: *const c_void) {
    // SAFETY: unlinking holds the server's lock, and names the key. The value is our own `Box<T>`,
    // and no handler holds it meanwhile.
    catch_panic(|| unsafe {
        let name = SharedString::new(api!(RedisModule_GetKeyNameFromOptCtx(key))).bytes();
        let db = api!(RedisModule_GetDbIdFromOptCtx(key));
        (*value.cast::<T>().cast_mut()).on_unlink(&Server::detached(), db, name);
    });
}

unsafe extern "C" fn defrag<T: Value>(
    ctx: *mut RedisModuleDefragCtx,
    _key: RawString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: this runs between commands, when only the server points to the value, through `value`.
    catch_panic(|| unsafe {
        *value = Defrag(ctx).relocate(*value);
        (*(*value).cast::<T>()).defrag(&Defrag(ctx));
    });
    0
}

unsafe extern "C" fn free<T: Value>(value: *mut c_void) {
    // SAFETY: the server gives the box back once, and `T` may be dropped on any thread.
    catch_panic(|| drop(unsafe { Box::from_raw(value.cast::<T>()) }));
}

unsafe extern "C" fn aux_save<T: Value, const EVEN_IF_EMPTY: bool>(
    io: *mut RedisModuleIO,
    _: c_int,
) {
    // SAFETY: saving holds the server's lock, or is the only thread of a forked child.
    let (server, Some(aux)) = (unsafe { Server::detached() }, T::AUX) else { return };
    IoStream(io).run_save_callback(|stream| {
        let mut started = EVEN_IF_EMPTY;
        (aux.save)(&server, &mut |payload| {
            started = true;
            stream.write(payload);
        });
        if started {
            stream.write(b"");
        }
    });
}

unsafe extern "C" fn aux_load<T: Value>(
    io: *mut RedisModuleIO,
    encoding_version: c_int,
    _: c_int,
) -> c_int {
    // SAFETY: loading holds the server's lock.
    let (server, Some(aux)) = (unsafe { Server::detached() }, T::AUX) else { return ERR };
    let loaded =
        catch_panic(|| IoStream(io).read(encoding_version, |payload| (aux.load)(&server, payload)));
    loaded.flatten().map_or(ERR, |()| OK)
}
