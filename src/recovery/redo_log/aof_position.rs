//! Tells a start which lock entries the AOF contains.
//!
//! An AOF can end inside a data epoch. A lock is a plain string that `SET` and `DEL` also change,
//! without an entry, so its value does not show whether an entry is older. Therefore each event loop
//! iteration that logs a lock ends by writing the log's position to the AOF.

use super::format::{AofPosition, Topic};
use super::state::{LogState, Status};
use crate::codec::{self, DecodeError};
use crate::host::{Server, event_loop};
use crate::request::ReplicationArg;

impl LogState {
    /// Without an AOF the request stays pending, so later calls cost no iteration.
    #[inline]
    pub(super) fn request_aof_position(&mut self, server: &Server) {
        if !self.is_aof_position_due {
            self.is_aof_position_due = true;
            event_loop::request_iteration(server);
        }
    }
}

/// Returns whether a write pause has postponed it.
pub fn write_aof_position(server: &Server) -> bool {
    let state = &mut *server.redo_log.state.borrow_mut();
    if !state.is_aof_position_due || !server.has_aof() {
        return false;
    }
    if server.writes_are_paused() {
        return true;
    }
    state.is_aof_position_due = false;
    if let Status::Open(writer) = &state.status {
        let (salt, position) = (writer.header.salt, writer.get_position(Topic::Locks));
        let payload = codec::encode(&[AofPosition { salt, position }]);
        server.write_to_aof(c"serialock._position", &[ReplicationArg::Bytes(&payload)]);
    }
    false
}

pub fn load_aof_position(server: &Server, payload: &[u8]) -> Result<(), DecodeError> {
    server.redo_log.state.borrow_mut().loaded_position = codec::decode_one(payload)?;
    Ok(())
}
