//! Quotas for the suspended `NOTIFY` calls of each connection, and of the server.
//!
//! A blocked client has one call, so `maxclients` bounds those. `NOTIFY` calls need their own limits.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use crate::host::pubsub::ConnectionId;
use crate::host::string::SharedString;
use crate::request::{Error, Result};

/// The limits count calls of an ordinary size, each of which takes under 1 kB.
const MAX_CALLS_PER_CONNECTION: usize = 120_000;
const MAX_CALLS_PER_SERVER: usize = 500_000;
/// A large call counts once more for this many bytes, and for this many arguments.
const BYTES_PER_CALL: usize = 512;
const ARGUMENTS_PER_CALL: usize = 16;

struct Connection {
    id: ConnectionId,
    usage: Cell<usize>,
    server_usage: Rc<Cell<usize>>,
    call_count: Cell<u64>,
    is_closed: Cell<bool>,
}

#[derive(Default)]
pub struct Connections {
    open: BTreeMap<ConnectionId, Rc<Connection>>,
    /// Closed connections that still have suspended calls.
    pub closed: VecDeque<ConnectionId>,
    server_usage: Rc<Cell<usize>>,
}

/// One call's share of the quotas, which is returned when it is dropped.
pub struct QuotaPermit {
    connection: Rc<Connection>,
    pub call_number: u64,
    weight: usize,
}

impl Connections {
    /// Call it before the handler changes anything.
    pub fn acquire_permit(
        &mut self,
        id: ConnectionId,
        argv: &[SharedString],
    ) -> Result<QuotaPermit> {
        let byte_count: usize = argv.iter().map(|argument| argument.bytes().len()).sum();
        let weight = 1 + byte_count / BYTES_PER_CALL + argv.len() / ARGUMENTS_PER_CALL;
        let connection = self.open.entry(id).or_insert_with(|| {
            let (usage, call_count, is_closed) = Default::default();
            let server_usage = self.server_usage.clone();
            Rc::new(Connection { id, usage, server_usage, call_count, is_closed })
        });
        let quotas = [
            ("connection", &connection.usage, MAX_CALLS_PER_CONNECTION),
            ("server", &*self.server_usage, MAX_CALLS_PER_SERVER),
        ];
        if let Some((scope, _, max)) =
            quotas.iter().find(|(_, usage, max)| usage.get() + weight > *max)
        {
            return Err(Error::Raw(format!(
                "TOOMANY this {scope} is at its limit of {max} waiting NOTIFY calls: resend when some have been answered"
            )));
        }
        quotas.iter().for_each(|(_, usage, _)| usage.update(|usage| usage + weight));
        connection.call_count.update(|count| count + 1);
        let call_number = connection.call_count.get();
        Ok(QuotaPermit { connection: connection.clone(), call_number, weight })
    }

    /// Returns whether the connection still has suspended calls.
    pub fn close(&mut self, id: ConnectionId) -> bool {
        let connection = self.open.remove(&id).filter(|connection| connection.usage.get() > 0);
        let Some(connection) = connection else { return false };
        connection.is_closed.set(true);
        self.closed.push_back(id);
        true
    }
}

impl QuotaPermit {
    pub fn connection_id(&self) -> ConnectionId {
        self.connection.id
    }

    pub fn is_connection_closed(&self) -> bool {
        self.connection.is_closed.get()
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        self.connection.usage.update(|usage| usage - self.weight);
        self.connection.server_usage.update(|usage| usage - self.weight);
    }
}
