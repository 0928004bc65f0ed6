//! Blocked clients.

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx};

use super::panics;
use super::reply::Reply;
use super::server::{OK, Server};
use super::string::RawString;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockedClientId(usize);

/// Callbacks for a client that is unblocked by something other than the module.
pub struct BlockedClientCallbacks {
    pub on_disconnect: fn(&Server, BlockedClientId),
    /// Called for `CLIENT UNBLOCK`. It must call [`Server::send_reply`].
    pub on_unblock: fn(&Server, BlockedClientId),
}

static CALLBACKS: OnceLock<&BlockedClientCallbacks> = OnceLock::new();

/// Dropping it unblocks the client, which frees the server's handle.
pub struct BlockedClient(*mut RedisModuleBlockedClient);

impl BlockedClient {
    /// Blocks the client of the running command, which must be able to block. Returns `None` if the
    /// server refuses, as Valkey 9.1 does for a subscribed client.
    pub fn block(server: &Server, callbacks: &'static BlockedClientCallbacks) -> Option<Self> {
        CALLBACKS.get_or_init(|| callbacks);
        // SAFETY: the context is live. With no timeout of the server's, `on_unblock` runs only for
        // `CLIENT UNBLOCK`.
        unsafe {
            let handle = api!(RedisModule_BlockClient(server.ctx, None, Some(on_unblock), None, 0));
            let handle = ptr::NonNull::new(handle)?.as_ptr();
            api!(RedisModule_SetDisconnectCallback(handle, Some(on_disconnect)));
            Some(Self(handle))
        }
    }

    pub fn id(&self) -> BlockedClientId {
        BlockedClientId(self.0.addr())
    }

    pub fn send_reply(self, result: Result<&Reply, &impl ToString>) {
        // SAFETY: the handle lives until `self` drops. What is written to this context is moved to
        // the client when it is unblocked.
        unsafe {
            let ctx = api!(RedisModule_GetThreadSafeContext(self.0));
            Server::new(ctx).send_reply(result);
            api!(RedisModule_FreeThreadSafeContext(ctx));
        }
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        // SAFETY: each handle is unblocked exactly once, also after its client has gone.
        unsafe { api_checked!(RedisModule_UnblockClient(self.0, ptr::null_mut())) };
    }
}

unsafe extern "C" fn on_disconnect(
    ctx: *mut RedisModuleCtx,
    handle: *mut RedisModuleBlockedClient,
) {
    // SAFETY: the context is this callback's.
    let server = &unsafe { Server::new(ctx) };
    panics::catch_panic(|| {
        (CALLBACKS.wait().on_disconnect)(server, BlockedClientId(handle.addr()))
    });
}

unsafe extern "C" fn on_unblock(ctx: *mut RedisModuleCtx, _: *mut RawString, _: c_int) -> c_int {
    // SAFETY: the context is this callback's, and knows its blocked client.
    panics::catch_panic(|| unsafe {
        let handle = api!(RedisModule_GetBlockedClientHandle(ctx));
        (CALLBACKS.wait().on_unblock)(&Server::new(ctx), BlockedClientId(handle.addr()));
    });
    OK
}
