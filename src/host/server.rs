//! Access to the server while its lock is held: clocks, flags, and state that the lock guards.

use std::cell::{RefCell, RefMut};
use std::ffi::c_int;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx};

use crate::ModuleState;

pub(super) const OK: c_int = raw::REDISMODULE_OK as c_int;
pub(super) const ERR: c_int = raw::REDISMODULE_ERR as c_int;

/// A context that outlives every callback, for those that come without one.
pub(super) static DETACHED_CONTEXT: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(ptr::null_mut());

/// Proof that this thread holds the server's lock.
pub struct Server {
    pub(super) ctx: *mut RedisModuleCtx,
}

static MODULE_STATE: AtomicPtr<ModuleState> = AtomicPtr::new(ptr::null_mut());

/// The entry point calls this before it creates a [`Server`].
pub(super) fn create_module_state() {
    MODULE_STATE.store(Box::leak(Box::default()), Relaxed);
}

impl Deref for Server {
    type Target = ModuleState;

    #[inline]
    fn deref(&self) -> &ModuleState {
        // SAFETY: it is set before any `Server` exists, and never freed. `self` proves that this
        // thread holds the server's lock, so no other thread uses the cells.
        unsafe { &*MODULE_STATE.load(Relaxed) }
    }
}

impl Server {
    /// # Safety
    /// `ctx` must be the context of the running callback, which `Server` must not outlive.
    pub(super) unsafe fn new(ctx: *mut RedisModuleCtx) -> Self {
        Self { ctx }
    }

    /// A context for everything except key access and replication.
    ///
    /// # Safety
    /// The caller must be a callback that runs with the server's lock held.
    pub(super) unsafe fn detached() -> Self {
        Self { ctx: DETACHED_CONTEXT.load(Relaxed) }
    }

    /// From the same clock that expires keys.
    pub fn unix_ms(&self) -> i64 {
        // SAFETY: neither takes arguments. From Redis 7.2, the reading that the server made for this
        // command is free.
        unsafe {
            { raw::RedisModule_CachedMicroseconds }
                .map_or_else(|| api!(RedisModule_Milliseconds()), |micros| micros() / 1000)
        }
    }

    pub fn monotonic_micros(&self) -> u64 {
        // SAFETY: takes no arguments.
        unsafe { api!(RedisModule_MonotonicMicroseconds()) }
    }

    pub fn db(&self) -> i32 {
        // SAFETY: `ctx` is live, and every context we use has a client.
        unsafe { api!(RedisModule_GetSelectedDb(self.ctx)) }
    }

    /// Use it only with an event's context: with a command's, it would change the client's
    /// database.
    pub fn select_db(&self, db: i32) -> bool {
        // SAFETY: `ctx` is live; the server checks the range.
        unsafe { api!(RedisModule_SelectDb(self.ctx, db)) == OK }
    }

    /// Tests server flags only. For client flags, Redis 8 may call `getpeername`.
    pub(super) fn has_any_flag(&self, flags: u32) -> bool {
        // SAFETY: accepts null.
        unsafe { api!(RedisModule_GetContextFlags(ptr::null_mut())) as u32 & flags != 0 }
    }

    fn has_any_context_flag(&self, flags: u32) -> bool {
        // SAFETY: `ctx` is live.
        unsafe { api!(RedisModule_GetContextFlags(self.ctx)) as u32 & flags != 0 }
    }

    /// False in `MULTI`, scripts and the like.
    pub fn client_can_block(&self) -> bool {
        !self.has_any_context_flag(
            raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_LUA
                | raw::REDISMODULE_CTX_FLAGS_MULTI
                | raw::REDISMODULE_CTX_FLAGS_REPLICATED,
        )
    }

    pub fn client_is_primary_or_aof(&self) -> bool {
        // Replaying the AOF sets only the second flag; other clients are not served while it is set.
        self.has_any_context_flag(
            raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING,
        )
    }

    pub fn is_replica(&self) -> bool {
        self.has_any_flag(raw::REDISMODULE_CTX_FLAGS_SLAVE)
    }

    pub fn is_cluster(&self) -> bool {
        self.has_any_flag(raw::REDISMODULE_CTX_FLAGS_CLUSTER)
    }

    pub fn has_aof(&self) -> bool {
        self.has_any_flag(raw::REDISMODULE_CTX_FLAGS_AOF)
    }

    pub fn may_evict(&self) -> bool {
        self.has_any_flag(raw::REDISMODULE_CTX_FLAGS_EVICT)
    }

    /// Memory is over `maxmemory` and no eviction will bring it back.
    pub fn is_out_of_memory(&self) -> bool {
        self.has_any_flag(raw::REDISMODULE_CTX_FLAGS_OOM) && !self.may_evict()
    }

    /// Replicating while this is true crashes the server. It never is inside a write command.
    pub fn writes_are_paused(&self) -> bool {
        // SAFETY: takes no arguments.
        let paused = unsafe { api!(RedisModule_AvoidReplicaTraffic()) != 0 };
        paused
            || self.has_any_flag(
                raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING,
            )
    }
}

/// State that the server's lock guards.
///
/// Hold a borrow only briefly. Opening a key, notifying or calling a command can call back into the
/// module, and a second borrow is a panic.
pub struct Global<T>(RefCell<T>);

// SAFETY: the only way in is `borrow`, whose `Server` proves that the one lock is held.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    pub fn borrow<'a>(&'a self, _: &'a Server) -> RefMut<'a, T> {
        self.0.borrow_mut()
    }
}
