//! The traits that a data type implements.

use std::any::TypeId;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::AtomicPtr;

use redis_module::raw::{RedisModuleDefragCtx, RedisModuleType};
use triomphe::Arc;

use super::server::Server;

pub type Emit<'a> = &'a mut dyn FnMut(&[u8]);

/// A value as RDB files, AOF rewrites, `DUMP` and the digest carry it.
pub trait Payloads {
    fn write(&self, emit: Emit);
    fn read(&mut self, payload: &[u8]) -> Result<(), String>;
}

/// Data outside the keys, which a type carries in RDB files.
pub struct AuxCallbacks {
    /// Runs in a forked child, so it may read memory and nothing else.
    pub save: fn(&Server, Emit),
    pub load: fn(&Server, &[u8]) -> Result<(), String>,
}

/// The server may drop a value on another thread.
pub trait Value: Payloads + Default + Send + 'static {
    const AUX: Option<AuxCallbacks> = None;

    fn data_type() -> &'static DataType;
    fn heap_bytes(&self) -> usize;

    /// Roughly how many allocations a drop frees. Above 64, `UNLINK` drops in the background.
    fn free_effort(&self) -> usize {
        1
    }
    fn defrag(&mut self, _defrag: &Defrag) {}
    /// Called after the value is loaded from a file, a primary or `RESTORE`.
    fn on_load(&mut self, _server: &Server, _db: i32, _key: &[u8]) {}
    /// Writes what `DUMP` and `MIGRATE` carry. They carry no aux data, so it may be more than the value.
    fn export(&self, _server: &Server, _db: i32, _key: &[u8], emit: Emit) {
        self.write(emit);
    }
    /// Called on the new value of `COPY`, before it is stored. Each key is given with its database.
    fn on_copy(&mut self, _server: &Server, _from: (i32, &[u8]), _to: (i32, &[u8])) {}
    /// Called when the value is deleted, renamed or moved.
    fn on_unlink(&mut self, _server: &Server, _db: i32, _key: &[u8]) {}
}

pub struct DataType {
    pub name: &'static CStr,
    /// The command that replays a payload.
    pub apply_command: &'static CStr,
    /// The server's handle for the type. Null until the type is registered.
    pub(super) raw: AtomicPtr<RedisModuleType>,
    pub(super) rust_type: TypeId,
}

impl DataType {
    /// `name` is what `TYPE` shows, and has nine characters.
    pub const fn new<T: Value>(name: &'static CStr, apply_command: &'static CStr) -> Self {
        let raw = AtomicPtr::new(ptr::null_mut());
        Self { name, apply_command, raw, rust_type: TypeId::of::<T>() }
    }
}

/// Moves allocations out of sparse pages, for `activedefrag`.
pub struct Defrag(pub(super) *mut RedisModuleDefragCtx);

impl Defrag {
    /// # Safety
    /// `start` must begin an allocation that nothing reaches but through the returned pointer.
    pub(super) unsafe fn relocate<T>(&self, start: *mut T) -> *mut T {
        // SAFETY: the module allocates through the server. Null means that it stays where it is.
        let moved = unsafe { api!(RedisModule_DefragAlloc(self.0, start.cast())) };
        if moved.is_null() { start } else { moved.cast() }
    }

    pub fn relocate_box(&self, bytes: &mut Box<[u8]>) {
        if let length @ 1.. = bytes.len() {
            let start = Box::into_raw(std::mem::take(bytes)).cast::<u8>();
            // SAFETY: the box is ours alone, and is rebuilt with its length.
            *bytes = unsafe {
                Box::from_raw(ptr::slice_from_raw_parts_mut(self.relocate(start), length))
            };
        }
    }

    pub fn relocate_arc(&self, bytes: &mut Option<Arc<[u8]>>) {
        if let Some(arc) = bytes.take_if(|arc| arc.is_unique()) {
            let (start, length) = (arc.heap_ptr().cast::<u8>().cast_mut(), arc.len());
            let header = Arc::into_raw(arc).addr() - start.addr();
            // SAFETY: there is no other reference, and the bytes keep their offset in the allocation.
            *bytes = Some(unsafe {
                let moved = self.relocate(start).add(header);
                Arc::from_raw_slice(ptr::slice_from_raw_parts(moved, length))
            });
        }
    }
}
