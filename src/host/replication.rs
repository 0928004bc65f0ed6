//! Sends commands to the replicas and the AOF, and detects when they have no consumer.
//!
//! Building a command costs as much as the rest of a lock's work. The server's own commands skip
//! that when there is no AOF and no replication backlog, but the module API does not.
//!
//! Every AOF and every replica starts from a snapshot. So once there was neither an AOF nor a backlog,
//! nothing written before the next fork or save is ever replayed.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;

use super::server::Server;
use super::string::{ReplicationArg, with_strings};

static IS_PROPAGATION_UNNEEDED: AtomicBool = AtomicBool::new(false);

impl Server {
    pub fn replicate(&self, command: &CStr, arguments: &[ReplicationArg]) {
        self.propagate(command, c"v", arguments);
    }

    /// Keeps the command out of the AOF.
    pub fn send_to_replicas(&self, command: &CStr, arguments: &[ReplicationArg]) {
        self.propagate(command, c"Av", arguments);
    }

    /// Keeps the command from the replicas.
    pub fn write_to_aof(&self, command: &CStr, arguments: &[ReplicationArg]) {
        self.propagate(command, c"Rv", arguments);
    }

    fn propagate(&self, command: &CStr, format: &CStr, arguments: &[ReplicationArg]) {
        let (command, format) = (command.as_ptr(), format.as_ptr());
        // SAFETY: "v" takes an array of live strings and its length; the server adds its own references.
        with_strings(self, arguments, |arguments| unsafe {
            api_checked!(RedisModule_Replicate(
                self.ctx,
                command,
                format,
                arguments.as_ptr(),
                arguments.len()
            ))
        });
    }

    /// Counts a change for `save`, in a command whose replication has no consumer.
    #[inline]
    pub fn count_change(&self) {
        // SAFETY: the context is live, and has a client. It fails only on Valkey while writes are
        // paused, and then only the count is lost.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.ctx)) };
    }

    /// Propagates the running command unchanged.
    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is live, and has a client.
        unsafe { api_checked!(RedisModule_ReplicateVerbatim(self.ctx)) };
    }
}

pub fn can_skip_propagation() -> bool {
    IS_PROPAGATION_UNNEEDED.load(Relaxed)
}

/// Called on a fork, a save, a load or a role change, after which the replication stream may have a
/// consumer.
pub(super) fn require_propagation() {
    IS_PROPAGATION_UNNEEDED.store(false, Relaxed);
}

pub fn update_propagation_state(server: &Server) {
    // A cluster can also stream a slot to another node, with no backlog.
    let consumer_flags = raw::REDISMODULE_CTX_FLAGS_AOF
        | raw::REDISMODULE_CTX_FLAGS_CLUSTER
        | raw::REDISMODULE_CTX_FLAGS_SLAVE
        | raw::REDISMODULE_CTX_FLAGS_LOADING;
    if !can_skip_propagation() && !server.has_any_flag(consumer_flags) {
        let has_no_backlog =
            server.get_info_section(c"replication").get_field("repl_backlog_active") == Some("0");
        IS_PROPAGATION_UNNEEDED.store(has_no_backlog, Relaxed);
    }
}
