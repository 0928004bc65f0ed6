//! The server's events.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent};

use super::server::{DETACHED_CONTEXT, Server};
use super::{panics, replication};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerEvent {
    /// The server's periodic event, `hz` times a second. Listeners must not write to keys.
    Cron,
    /// One database, or all, is about to be emptied.
    Flush(Option<i32>),
    SwapDb([i32; 2]),
    /// A load of an RDB file, the AOF or a primary's data begins or ends.
    Load,
    /// A replica is about to load its primary's data.
    FullSync,
    /// A replica's link to its primary is up, after a full or a partial sync.
    Synced,
    /// A child has been started, as for a snapshot or an AOF rewrite.
    Fork,
    /// The server itself is about to write a snapshot, as for `SAVE`.
    Save,
    /// That snapshot is written, or has failed.
    SaveEnd,
    ConfigChange,
    RoleChange,
    ReplicaChange,
    /// After the final save of a clean shutdown.
    Shutdown,
}

static LISTENER: OnceLock<fn(&Server, ServerEvent)> = OnceLock::new();
static IS_SAVING: AtomicBool = AtomicBool::new(false);
static IS_BLOCKED_BY_SAVE: AtomicBool = AtomicBool::new(false);
static HAS_LOADED_AOF: AtomicBool = AtomicBool::new(false);
static IS_LOADING_LOCAL_FILES: AtomicBool = AtomicBool::new(false);

impl Server {
    /// Whether the server is loading its local RDB or AOF, which may lack its latest writes.
    pub fn is_loading_local_files(&self) -> bool {
        IS_LOADING_LOCAL_FILES.load(Relaxed)
    }

    /// Whether this callback is loading the server's own RDB, or the RDB that is the base of its AOF.
    pub fn is_loading_local_snapshot(&self) -> bool {
        self.is_loading_local_files() && self.ctx == DETACHED_CONTEXT.load(Relaxed)
    }

    pub fn has_loaded_aof(&self) -> bool {
        HAS_LOADED_AOF.load(Relaxed)
    }

    /// Whether keys change because of client commands, here or on the primary, and not because of a
    /// load.
    pub fn is_serving(&self) -> bool {
        !self.is_loading_local_files()
            && (!self.is_replica()
                || self.has_any_flag(raw::REDISMODULE_CTX_FLAGS_REPLICA_IS_ONLINE))
    }

    /// A whole snapshot is being written, as opposed to one key for `DUMP` or `MIGRATE`.
    pub(super) fn is_saving(&self) -> bool {
        IS_SAVING.load(Relaxed)
    }
}

pub fn register_listener(server: &Server, listener: fn(&Server, ServerEvent)) {
    LISTENER.get_or_init(|| listener);
    for id in [
        raw::REDISMODULE_EVENT_CRON_LOOP,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_SWAPDB,
        raw::REDISMODULE_EVENT_LOADING,
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
        raw::REDISMODULE_EVENT_REPLICA_CHANGE,
        raw::REDISMODULE_EVENT_SHUTDOWN,
        raw::REDISMODULE_EVENT_FORK_CHILD,
        raw::REDISMODULE_EVENT_PERSISTENCE,
        raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE,
        raw::REDISMODULE_EVENT_CONFIG,
    ] {
        subscribe(server, id, Some(on_event));
    }
}

/// A `callback` of `None` unsubscribes. Never unsubscribe inside an event: the server is iterating
/// over its subscribers.
pub(super) fn subscribe(server: &Server, id: u64, callback: raw::RedisModuleEventCallback) {
    let event = RedisModuleEvent { id, dataver: 1 };
    // SAFETY: the context is live.
    unsafe { api_checked!(RedisModule_SubscribeToServerEvent(server.ctx, event, callback)) };
}

unsafe extern "C" fn on_event(
    ctx: *mut RedisModuleCtx,
    event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    // SAFETY: the context is this callback's.
    let server = &unsafe { Server::new(ctx) };
    panics::catch_panic(|| {
        let event = match (event.id, subevent) {
            (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
                // SAFETY: that is what this event's data is.
                let flush = unsafe { &*data.cast::<raw::RedisModuleFlushInfoV1>() };
                Some(ServerEvent::Flush(Some(flush.dbnum).filter(|db| *db >= 0)))
            }
            (raw::REDISMODULE_EVENT_SWAPDB, _) => {
                // SAFETY: that is what this event's data is.
                let swap = unsafe { &*data.cast::<raw::RedisModuleSwapDbInfoV1>() };
                Some(ServerEvent::SwapDb([swap.dbnum_first, swap.dbnum_second]))
            }
            (id, _) => track_event(server, id, subevent),
        };
        event.map(|event| LISTENER.wait()(server, event))
    });
}

fn track_event(server: &Server, id: u64, subevent: u64) -> Option<ServerEvent> {
    match id {
        raw::REDISMODULE_EVENT_CRON_LOOP => {
            replication::update_propagation_state(server);
            return Some(ServerEvent::Cron);
        }
        raw::REDISMODULE_EVENT_FLUSHDB | raw::REDISMODULE_EVENT_SWAPDB => return None,
        raw::REDISMODULE_EVENT_CONFIG => return Some(ServerEvent::ConfigChange),
        raw::REDISMODULE_EVENT_REPLICA_CHANGE => return Some(ServerEvent::ReplicaChange),
        raw::REDISMODULE_EVENT_SHUTDOWN => return Some(ServerEvent::Shutdown),
        _ => replication::require_propagation(),
    }
    match id {
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED => Some(ServerEvent::RoleChange),
        raw::REDISMODULE_EVENT_LOADING => {
            let local_file_subevents = [
                raw::REDISMODULE_SUBEVENT_LOADING_RDB_START,
                raw::REDISMODULE_SUBEVENT_LOADING_AOF_START,
            ];
            IS_LOADING_LOCAL_FILES.store(local_file_subevents.contains(&subevent), Relaxed);
            HAS_LOADED_AOF
                .fetch_or(subevent == raw::REDISMODULE_SUBEVENT_LOADING_AOF_START, Relaxed);
            let is_sync = subevent == raw::REDISMODULE_SUBEVENT_LOADING_REPL_START;
            Some(if is_sync { ServerEvent::FullSync } else { ServerEvent::Load })
        }
        raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE => {
            (subevent == raw::REDISMODULE_SUBEVENT_MASTER_LINK_UP).then_some(ServerEvent::Synced)
        }
        raw::REDISMODULE_EVENT_FORK_CHILD => {
            (subevent == raw::REDISMODULE_SUBEVENT_FORK_CHILD_BORN).then_some(ServerEvent::Fork)
        }
        raw::REDISMODULE_EVENT_PERSISTENCE => {
            let end_subevents = [
                raw::REDISMODULE_SUBEVENT_PERSISTENCE_ENDED,
                raw::REDISMODULE_SUBEVENT_PERSISTENCE_FAILED,
            ];
            IS_SAVING.store(!end_subevents.contains(&subevent), Relaxed);
            let is_blocking_save = subevent == raw::REDISMODULE_SUBEVENT_PERSISTENCE_SYNC_RDB_START;
            let was_blocking_save = IS_BLOCKED_BY_SAVE.swap(is_blocking_save, Relaxed);
            is_blocking_save
                .then_some(ServerEvent::Save)
                .or(was_blocking_save.then_some(ServerEvent::SaveEnd))
        }
        _ => None,
    }
}
