//! The destination of a delayed reply: a blocked client, or a `NOTIFY` channel.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::connections::QuotaPermit;
use super::request::Request;
use crate::host::Server;
use crate::host::blocked_client::{BlockedClient, BlockedClientId};
use crate::host::pubsub::ConnectionId;
use crate::request::{Error, Reply, notify};

pub type ReplyResult<'a> = Result<&'a Reply, &'a Error>;

pub struct SuspendedCall {
    pub target: ReplyTarget,
    pub request: Rc<Request>,
}

/// In this order, the `NOTIFY` calls of one connection are adjacent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetId {
    Blocked(BlockedClientId),
    Notified(ConnectionId, u64),
}

/// Returns the ID of the oldest `NOTIFY` call of `connection` in `calls`.
pub fn find_call<T>(calls: &BTreeMap<TargetId, T>, connection: ConnectionId) -> Option<TargetId> {
    let [first, last] = [0, u64::MAX].map(|number| TargetId::Notified(connection, number));
    calls.range(first..=last).next().map(|(id, _)| *id)
}

pub enum ReplyTarget {
    Blocked(BlockedClient),
    Notified { permit: QuotaPermit, channel: Box<[u8]>, id: Box<[u8]> },
}

impl ReplyTarget {
    pub fn id(&self) -> TargetId {
        match self {
            Self::Blocked(client) => TargetId::Blocked(client.id()),
            Self::Notified { permit, .. } => {
                TargetId::Notified(permit.connection_id(), permit.call_number)
            }
        }
    }

    /// Whether the connection has closed. The calls of a closed connection are cancelled in batches.
    pub fn is_disconnected(&self) -> bool {
        matches!(self, Self::Notified { permit, .. } if permit.is_connection_closed())
    }

    /// Must not be called inside a command.
    pub fn send_reply(self, server: &Server, result: ReplyResult) {
        match self {
            Self::Blocked(client) => client.send_reply(result),
            _ if self.is_disconnected() => {}
            Self::Notified { channel, id, .. } => {
                server.publish(&channel, &notify::build_message(&id, result))
            }
        }
    }
}
