//! An open key. Nothing here replicates.

use std::any::TypeId;
use std::ffi::{CStr, c_int, c_void};
use std::hint::cold_path;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{self, RedisModuleKey, RedisModuleStreamID};

use super::server::{Global, OK, Server};
use super::string::{OwnedString, RawString, ReplicationArg, SharedString, with_strings};
use super::value::Value;

/// The names of the open keys. A handle returns mutable references to its value, so a key may have
/// only one handle.
static OPEN_KEY_NAMES: Global<Vec<RawString>> = Global::new(Vec::new());

pub struct WrongType;

/// The milliseconds and the sequence number.
pub type StreamId = [u64; 2];

pub struct KeyHandle<'a> {
    server: &'a Server,
    name: SharedString<'a>,
    /// Null for a missing key opened for reading. The read-only API functions accept null.
    key: *mut RedisModuleKey,
    /// The result of the last `value`, with its type, until the value is replaced.
    module_value: Option<(TypeId, *mut c_void)>,
}

impl Server {
    /// Calls `inspect_value` with the key's value. Must not be called inside a command.
    pub fn inspect_value<T: Value, R>(
        &self,
        db: i32,
        key: &[u8],
        inspect: impl FnOnce(&T) -> Option<R>,
    ) -> Option<R> {
        self.with_key_handle(db, key, |mut handle| inspect(handle.value::<T>().ok()??))?
    }

    /// Must not be called inside a command.
    pub fn has_key(&self, db: i32, key: &[u8]) -> bool {
        self.with_key_handle(db, key, |handle| handle.exists()) == Some(true)
    }

    fn with_key_handle<R>(
        &self,
        db: i32,
        key: &[u8],
        inspect: impl FnOnce(KeyHandle) -> R,
    ) -> Option<R> {
        let name = self.select_db(db).then(|| OwnedString::new(self, key))?;
        // Open for writing: a read would count in `keyspace_hits` and `keyspace_misses`.
        let mode = raw::REDISMODULE_WRITE | raw::REDISMODULE_OPEN_KEY_NOTOUCH;
        KeyHandle::open_with_mode(self, name.as_shared(), mode).map(inspect)
    }

    /// Makes `WATCH` fail and client-side caches drop the key. Redis 8 looks the key up for this, so
    /// its TTL must not be over.
    #[inline(always)]
    pub fn mark_modified(&self, name: SharedString) {
        // SAFETY: the context and the name are live.
        unsafe { api_checked!(RedisModule_SignalModifiedKey(self.ctx, name.0)) };
    }

    /// Raises a keyspace notification. The key must be closed, because a subscriber in another
    /// module may modify it.
    #[inline(always)]
    pub fn notify_keyspace_event(&self, name: SharedString, event: &CStr, is_stream: bool) {
        self.mark_modified(name);
        let class =
            if is_stream { raw::REDISMODULE_NOTIFY_STREAM } else { raw::REDISMODULE_NOTIFY_MODULE };
        // SAFETY: the context and the name are live.
        unsafe {
            api_checked!(RedisModule_NotifyKeyspaceEvent(self.ctx, class, event.as_ptr(), name.0))
        };
    }
}

impl<'a> KeyHandle<'a> {
    /// Returns `None` if the key is already open.
    #[inline(always)]
    pub fn open(server: &'a Server, name: SharedString<'a>, is_writable: bool) -> Option<Self> {
        let write = if is_writable { raw::REDISMODULE_WRITE } else { 0 };
        Self::open_with_mode(server, name, raw::REDISMODULE_READ | write)
    }

    #[inline(always)]
    fn open_with_mode(server: &'a Server, name: SharedString<'a>, mode: u32) -> Option<Self> {
        let is_same = |open: &RawString| {
            cold_path();
            // SAFETY: a name is in the list only while its handle borrows it.
            unsafe { SharedString::new(*open) }.bytes() == name.bytes()
        };
        if OPEN_KEY_NAMES.borrow(server).iter().any(is_same) {
            return None;
        }
        // SAFETY: the context and the name are live.
        let key = unsafe { api!(RedisModule_OpenKey(server.ctx, name.0, mode as c_int)) };
        OPEN_KEY_NAMES.borrow(server).push(name.0);
        Some(Self { server, name, key, module_value: None })
    }

    fn key_type(&self) -> isize {
        // SAFETY: accepts null.
        unsafe { api!(RedisModule_KeyType(self.key)) as isize }
    }

    pub fn exists(&self) -> bool {
        self.key_type() != raw::REDISMODULE_KEYTYPE_EMPTY
    }

    pub fn is_stream(&self) -> bool {
        self.key_type() == raw::REDISMODULE_KEYTYPE_STREAM
    }

    #[inline(always)]
    pub fn value<T: Value>(&mut self) -> Result<Option<&mut T>, WrongType> {
        let (data_type, rust_type) = (T::data_type(), TypeId::of::<T>());
        // SAFETY: both calls accept null. A value of `T`'s type is a `Box<T>`, and this is the one
        // handle of its key, so nothing else reaches it while `self` is borrowed.
        unsafe {
            if let Some((cached_type, value)) = self.module_value
                && cached_type == rust_type
            {
                return Ok(Some(&mut *value.cast::<T>()));
            }
            assert!(data_type.rust_type == rust_type);
            if api!(RedisModule_ModuleTypeGetType(self.key)) == data_type.raw.load(Relaxed) {
                let value = api!(RedisModule_ModuleTypeGetValue(self.key));
                self.module_value = Some((rust_type, value));
                return Ok(Some(&mut *value.cast::<T>()));
            }
        }
        cold_path();
        if self.exists() { Err(WrongType) } else { Ok(None) }
    }

    pub fn set_value<T: Value>(&mut self, value: T) {
        assert!(T::data_type().rust_type == TypeId::of::<T>());
        let (data_type, value) = (T::data_type().raw.load(Relaxed), Box::into_raw(Box::new(value)));
        self.module_value = None;
        // SAFETY: the handle is open. The server takes the box, and gives it to `T`'s free callback.
        unsafe {
            api_checked!(RedisModule_ModuleTypeSetValue(
                self.non_null_key(),
                data_type,
                value.cast()
            ))
        };
    }

    #[inline]
    pub fn string(&mut self) -> Result<Option<&[u8]>, WrongType> {
        let (mut length, mode) = (0, raw::REDISMODULE_READ as c_int);
        match self.key_type() {
            raw::REDISMODULE_KEYTYPE_EMPTY => Ok(None),
            // SAFETY: the key holds a string, whose buffer does not move while `self` is borrowed.
            raw::REDISMODULE_KEYTYPE_STRING => unsafe {
                let start = api!(RedisModule_StringDMA(self.key, &mut length, mode));
                assert!(!start.is_null(), "RedisModule_StringDMA failed");
                Ok(Some(std::slice::from_raw_parts(start.cast(), length)))
            },
            _ => Err(WrongType),
        }
    }

    /// The key must be missing or a string.
    pub fn set_string(&mut self, value: &[u8]) {
        let (key, mut length, mode) = (self.non_null_key(), 0, raw::REDISMODULE_WRITE as c_int);
        // Written in place: a short string stored whole would be copied by the next `string`.
        // SAFETY: the handle is open, and the buffer has the length that the server reports.
        unsafe {
            api_checked!(RedisModule_StringTruncate(key, value.len()));
            let start = api!(RedisModule_StringDMA(key, &mut length, mode));
            assert!(!start.is_null(), "RedisModule_StringDMA failed");
            std::slice::from_raw_parts_mut(start.cast(), length).copy_from_slice(value);
        }
    }

    pub fn expiry_unix_ms(&self) -> Option<i64> {
        // SAFETY: the key has a value, which Redis 8 reads here without checking.
        let read = || unsafe { api!(RedisModule_GetAbsExpire(self.key)) };
        self.exists().then(read).filter(|expiry| *expiry >= 0)
    }

    /// -1 removes the TTL.
    pub fn set_expiry(&mut self, unix_ms: i64) {
        // SAFETY: the handle is open.
        unsafe { api_checked!(RedisModule_SetAbsExpire(self.non_null_key(), unix_ms)) };
    }

    pub fn delete(&mut self) {
        self.module_value = None;
        // SAFETY: the handle is open, and `&mut self` shows that no value is borrowed.
        unsafe { api_checked!(RedisModule_DeleteKey(self.non_null_key())) };
    }

    /// Appends an entry, given as field, value, field, value, with `id` or else the next ID. Returns its
    /// ID, or `None` if that would not be greater than the stream's last.
    pub fn append_to_stream(
        &mut self,
        id: Option<StreamId>,
        entry: &[ReplicationArg],
    ) -> Option<StreamId> {
        let flags = if id.is_some() { 0 } else { raw::REDISMODULE_STREAM_ADD_AUTOID as c_int };
        let [ms, seq] = id.unwrap_or_default();
        let (key, mut id, fields) =
            (self.non_null_key(), RedisModuleStreamID { ms, seq }, entry.len() as i64 / 2);
        // SAFETY: `entry` holds `fields` pairs of live strings, which the server copies.
        let status = with_strings(self.server, entry, |entry| unsafe {
            api!(RedisModule_StreamAdd(key, flags, &mut id, entry.as_mut_ptr(), fields))
        });
        (status == OK).then_some([id.ms, id.seq])
    }

    pub fn delete_from_stream(&mut self, [ms, seq]: StreamId) {
        let mut id = RedisModuleStreamID { ms, seq };
        // SAFETY: the handle is open, and the server only reads the ID.
        unsafe { api_checked!(RedisModule_StreamDelete(self.non_null_key(), &mut id)) };
    }

    /// The key pointer, for the API functions that do not accept null.
    fn non_null_key(&self) -> *mut RedisModuleKey {
        assert!(!self.key.is_null(), "the key is missing and was opened to read");
        self.key
    }
}

impl Drop for KeyHandle<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let mut names = OPEN_KEY_NAMES.borrow(self.server);
        if let Some(index) = names.iter().rposition(|open| *open == self.name.0) {
            names.swap_remove(index);
        }
        drop(names);
        // SAFETY: accepts null, and closes once.
        unsafe { api!(RedisModule_CloseKey(self.key)) }
    }
}
