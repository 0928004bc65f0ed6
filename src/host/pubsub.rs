//! Publishes on behalf of a client, and reports closed connections.

use std::ffi::c_void;
use std::num::NonZeroU64;

use std::sync::OnceLock;

use redis_module::raw::{self, RedisModuleClientInfo, RedisModuleCtx, RedisModuleEvent};

use super::server::Server;
use super::string::{OwnedString, ReplicationArg, SharedString};
use super::{events, panics};

/// The value of `CLIENT ID`. The server never reuses one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(NonZeroU64);

impl ConnectionId {
    /// Maps 0, the ID of a context with no client, to a value that no connection has.
    fn new(id: u64) -> Self {
        Self(NonZeroU64::new(id).unwrap_or(NonZeroU64::MAX))
    }
}

static ON_CLOSE: OnceLock<fn(&Server, ConnectionId)> = OnceLock::new();

impl Server {
    /// The connection of the running command.
    pub fn connection_id(&self) -> ConnectionId {
        // SAFETY: the context is live.
        ConnectionId::new(unsafe { api!(RedisModule_GetClientId(self.ctx)) })
    }

    /// Whether the running command's user could do what [`Self::publish`] does. A caller with no
    /// connection, such as another module, could not.
    pub fn client_may_publish(&self, channel: SharedString) -> bool {
        let command = if self.is_cluster() { "spublish" } else { "publish" };
        self.client_may_run(&[command.into(), ReplicationArg::Shared(channel), "".into()])
    }

    /// As `PUBLISH`, or in a cluster as `SPUBLISH`, which stays in the shard. It is not replicated.
    pub fn publish(&self, channel: &[u8], message: &[u8]) {
        let [channel, message] = [channel, message].map(|bytes| OwnedString::new(self, bytes));
        // SAFETY: the strings are live, and the server copies what it sends.
        unsafe {
            match self.is_cluster() {
                true => api!(RedisModule_PublishMessageShard(self.ctx, channel.0, message.0)),
                false => api!(RedisModule_PublishMessage(self.ctx, channel.0, message.0)),
            }
        };
    }
}

/// Subscribes to client events at the first call, so that connections cost nothing until `NOTIFY`
/// is used.
pub fn watch_connections(server: &Server, on_close: fn(&Server, ConnectionId)) {
    ON_CLOSE.get_or_init(|| {
        events::subscribe(server, raw::REDISMODULE_EVENT_CLIENT_CHANGE, Some(on_client_change));
        on_close
    });
}

unsafe extern "C" fn on_client_change(
    ctx: *mut RedisModuleCtx,
    _event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    if subevent == raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED {
        // SAFETY: the context is this callback's, and the event's data describes the client.
        let (server, id) =
            unsafe { (&Server::new(ctx), (*data.cast::<RedisModuleClientInfo>()).id) };
        panics::catch_panic(|| ON_CLOSE.wait()(server, ConnectionId::new(id)));
    }
}
