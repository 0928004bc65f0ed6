//! A client that follows `MOVED` and `ASK`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;

use crate::{Client, Reply, wait_for_value};

/// More redirections than this mean that the nodes' slot maps differ.
const MAX_HOPS: usize = 5;

/// Like `redis-cli -c`, it keeps no slot map: it uses one node until it is redirected.
pub struct ClusterClient {
    /// The node that gets the next command.
    pub port: u16,
    connections: HashMap<u16, Client>,
}

impl ClusterClient {
    pub fn new(port: u16) -> Self {
        Self { port, connections: HashMap::new() }
    }

    /// Follows redirections, and retries after `TRYAGAIN` and `CLUSTERDOWN`.
    #[track_caller]
    pub fn call(&mut self, line: impl AsRef<str>) -> Reply {
        let line = line.as_ref();
        wait_for_value(&format!("a node serves `{line}`"), || {
            let reply = (self.try_call(line))
                .unwrap_or_else(|error| panic!("no reply to `{line}`: {error}"));
            let retryable_codes = ["MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN"];
            (!retryable_codes.iter().any(|code| reply.is_error(code))).then_some(reply)
        })
    }

    /// Follows up to `MAX_HOPS` redirections. The next call reopens a broken connection.
    pub fn try_call(&mut self, line: impl AsRef<str>) -> io::Result<Reply> {
        let line = line.as_ref();
        let mut reply = self.try_with(|client| client.try_call(line))?;
        for _ in 0..MAX_HOPS {
            reply = match reply.code() {
                Some("MOVED") => {
                    self.port = parse_redirection_port(&reply);
                    self.try_with(|client| client.try_call(line))?
                }
                Some("ASK") => self.try_at(parse_redirection_port(&reply), |client| {
                    client.try_call("ASKING")?;
                    client.try_call(line)
                })?,
                _ => break,
            };
        }
        Ok(reply)
    }

    /// Runs `action` on the connection to the current node, without following redirections.
    pub fn try_with<T>(
        &mut self,
        action: impl FnOnce(&mut Client) -> io::Result<T>,
    ) -> io::Result<T> {
        self.try_at(self.port, action)
    }

    fn try_at<T>(
        &mut self,
        port: u16,
        action: impl FnOnce(&mut Client) -> io::Result<T>,
    ) -> io::Result<T> {
        let client = match self.connections.entry(port) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Client::try_connect(port)?),
        };
        action(client).inspect_err(|_| drop(self.connections.remove(&port)))
    }
}

/// The port in `MOVED 3999 127.0.0.1:6381`.
fn parse_redirection_port(redirection: &Reply) -> u16 {
    let (_, port) = redirection.error().rsplit_once(':').expect("an address");
    port.parse().expect("a port")
}
