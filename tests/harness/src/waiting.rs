//! Blocked and deferred calls.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use crate::{Client, Reply, Server, wait_until};

/// A connection with one waiting call. Dereferences to its [`Client`]; a drop disconnects it.
pub struct Waiter {
    client: Client,
    /// For `CLIENT KILL` and `CLIENT UNBLOCK`.
    pub id: i64,
}

impl Waiter {
    #[track_caller]
    pub fn assert_still_waiting(&mut self) {
        assert_eq!(self.read_within(Duration::from_millis(50)), None);
    }

    /// Asserts an error that makes a client look for the new primary.
    #[track_caller]
    pub fn assert_failover_error(&mut self) {
        let reply = self.read();
        assert!(matches!(reply.code(), Some("UNBLOCKED" | "READONLY")), "{reply:?}");
    }
}

impl Deref for Waiter {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Waiter {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

impl Client {
    /// Asserts that `serialock_waiters` reaches `count` within 20 event loop iterations.
    /// Iterations, unlike time, do not depend on the machine's load, and a periodic retry would
    /// come too late.
    #[track_caller]
    pub fn assert_waiters_soon(&mut self, count: i64) {
        let reached = (0..20).any(|_| self.get_info_int("serialock_waiters") == count);
        assert!(reached, "serialock_waiters did not reach {count} within 20 iterations");
    }

    /// Like [`Self::assert_waiters_soon`], starting when the key poller's next run is due.
    #[track_caller]
    pub fn assert_waiters_after_key_poll(&mut self, count: i64) {
        std::thread::sleep(Duration::from_millis(5));
        self.assert_waiters_soon(count);
    }
}

impl Server {
    /// Sends a call on a new connection, and waits until it blocks or its reply is deferred.
    #[track_caller]
    pub fn start_waiter(&self, line: impl AsRef<str>) -> Waiter {
        self.start_waiter_with(self.client(), line)
    }

    /// Like [`Self::start_waiter`], for a connection that has chosen its database, user or
    /// protocol.
    #[track_caller]
    pub fn start_waiter_with(&self, mut client: Client, line: impl AsRef<str>) -> Waiter {
        let id = client.call("CLIENT ID").int();
        client.send(&line);
        if client.is_deferred() {
            return Waiter { client, id };
        }
        let mut observer = self.client();
        wait_until(&format!("`{}` blocks", line.as_ref()), || {
            let entry = observer.call(format!("CLIENT LIST ID {id}")).text();
            entry.split(' ').any(|field| field.starts_with("flags=") && field.contains('b'))
        });
        Waiter { client, id }
    }

    /// Asserts that neither the module nor the server is left with a blocked call.
    #[track_caller]
    pub fn assert_no_waiters(&self) {
        let mut client = self.client();
        for field in ["serialock_waiters", "serialock_held_replies", "blocked_clients"] {
            client.wait_for_info(field, 0);
        }
    }

    /// Sends each line on a connection of its own before reading any reply.
    #[track_caller]
    pub fn call_concurrently(
        &self,
        lines: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Reply> {
        let lines: Vec<_> = lines.into_iter().collect();
        let mut clients = self.connect_clients(lines.len());
        for (client, line) in clients.iter_mut().zip(lines) {
            client.send(line);
        }
        clients.iter_mut().map(Client::read).collect()
    }

    /// Opens `count` connections, and waits until the server has accepted each.
    #[track_caller]
    pub fn connect_clients(&self, count: usize) -> Vec<Client> {
        allow_many_open_files();
        let connect = |_| {
            let mut client = self.client();
            assert_eq!(client.call("PING"), "PONG");
            client
        };
        (0..count).map(connect).collect()
    }
}

/// The usual soft limit of 1,024 is too low for a thousand connections.
fn allow_many_open_files() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).expect("raise the limit on open files");
}
