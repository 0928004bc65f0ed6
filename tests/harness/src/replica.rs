//! A replica that connects to its primary through a [`FaultProxy`].

use std::ops::{Deref, DerefMut};

use crate::{Builder, FaultProxy, Server, generate_token, wait_until};

/// Dereferences to its [`Server`].
pub struct Replica {
    server: Server,
    pub proxy: FaultProxy,
}

impl Replica {
    /// Starts a default server as a replica, and waits until the primary counts it as in sync.
    #[track_caller]
    pub fn start_default(primary: &Server) -> Self {
        Self::start(Server::builder(), primary)
    }

    /// Like [`Self::start_default`], for a replica with its own settings or clock.
    #[track_caller]
    pub fn start(builder: Builder, primary: &Server) -> Self {
        let replica = Self::start_without_sync(builder, primary);
        replica.wait_for_sync(primary);
        let mut client = primary.client();
        if primary.has_module()
            && client.call("CONFIG GET serialock.replica-grace").field("serialock.replica-grace")
                != "0"
        {
            wait_until("the replica counts as in sync", || {
                client.get_info_int("serialock_replicas_in_sync")
                    >= client.get_info_int("connected_slaves")
            });
        }
        replica
    }

    /// Starts a replica of `source` without waiting for it to synchronize.
    #[track_caller]
    pub fn start_without_sync(builder: Builder, source: &Server) -> Self {
        let proxy = FaultProxy::start(source.port());
        Self {
            server: builder.config(format!("replicaof 127.0.0.1 {}", proxy.port())).start(),
            proxy,
        }
    }

    /// `REPLICAOF NO ONE`. A restart makes it a replica again.
    pub fn promote(&self) {
        self.client().assert_ok("REPLICAOF NO ONE");
    }
}

impl Deref for Replica {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Replica {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

impl Server {
    /// Waits until this server, a replica, has applied all that `primary` has written so far.
    #[track_caller]
    pub fn wait_for_sync(&self, primary: &Server) {
        let (mut replica_client, mut primary_client) = (self.client(), primary.client());
        replica_client.wait_for_info("master_link_status", "up");
        // After the initial sync, the stream starts only at the replica's next acknowledgement. A
        // published message, which changes no data, shows when it has started.
        primary_client.call(format!("PUBLISH harness {}", generate_token()));
        let written = primary_client.get_info_int("master_repl_offset");
        wait_until("the replica catches up", || {
            replica_client.get_info_int("slave_repl_offset") >= written
        });
    }
}
