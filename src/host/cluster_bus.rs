//! Messages between the modules of a cluster, on the cluster's own bus.

use std::ffi::c_char;
use std::ptr;
use std::sync::OnceLock;

use redis_module::raw::{self, RedisModuleCtx};

use super::panics;
use super::server::Server;
use super::string::to_c_string;

const NODE_ID_LENGTH: usize = raw::REDISMODULE_NODE_ID_LEN as usize;
const MESSAGE_TYPE: u8 = 1;

/// Receives the sender's node ID and the message.
pub type MessageHandler = fn(&Server, &str, &[u8]);

static MESSAGE_HANDLER: OnceLock<MessageHandler> = OnceLock::new();

/// Does nothing outside a cluster.
pub fn register_message_handler(server: &Server, handler: MessageHandler) {
    MESSAGE_HANDLER.get_or_init(|| handler);
    // SAFETY: the context is live.
    unsafe {
        api!(RedisModule_RegisterClusterMessageReceiver(server.ctx, MESSAGE_TYPE, Some(on_message)))
    };
}

pub fn is_node_id(text: &str) -> bool {
    text.len() == NODE_ID_LENGTH && !text.contains('\0')
}

/// Sends `message` to `node_id`, or to every node if it is `None`. Delivery is not guaranteed: the
/// server drops it if the node is unknown or its link closes, so a sender resends until it gets a reply.
pub fn send_message(server: &Server, node_id: Option<&str>, message: &[u8]) {
    assert!(node_id.is_none_or(is_node_id));
    let length = message.len().try_into().expect("the message length fits in u32");
    let node_id = node_id.map(to_c_string);
    // SAFETY: the ID is C text of the length that the server reads, and it copies the message.
    unsafe {
        let node_id = node_id.as_ref().map_or(ptr::null(), |node_id| node_id.as_ptr());
        api!(RedisModule_SendClusterMessage(
            server.ctx,
            node_id,
            MESSAGE_TYPE,
            message.as_ptr().cast(),
            length
        ))
    };
}

unsafe extern "C" fn on_message(
    ctx: *mut RedisModuleCtx,
    sender: *const c_char,
    _type: u8,
    message: *const u8,
    length: u32,
) {
    // SAFETY: the context, the ID and the message are this callback's, and have these lengths.
    let (server, sender, message) = unsafe {
        (
            &Server::new(ctx),
            std::slice::from_raw_parts(sender.cast::<u8>(), NODE_ID_LENGTH),
            std::slice::from_raw_parts(message, length as usize),
        )
    };
    if let Ok(sender) = str::from_utf8(sender) {
        panics::catch_panic(|| MESSAGE_HANDLER.wait()(server, sender, message));
    }
}
