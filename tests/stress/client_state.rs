//! A client whose connection is in a random state: subscribed, tracking, silenced or monitoring.
//!
//! These states add and suppress replies, so its replies are not matched with its commands.

use harness::{Client, Reply, Server};

use crate::grammar::{Command, Grammar, format_command};

const END_MARKER: &str = "end-of-the-batch";

pub struct StatefulClient {
    client: Client,
    id: i64,
    batch: Vec<Command>,
}

impl StatefulClient {
    pub fn connect(server: &Server) -> Self {
        let mut client = server.client();
        Self { id: client.call("CLIENT ID").int(), client, batch: Vec::new() }
    }

    /// The connection keeps its last state while the other clients' commands run.
    pub fn send_batch(&mut self, grammar: &mut Grammar) {
        self.batch = grammar.generate_stateful_batch();
        self.batch.iter().for_each(|command| self.client.send_args(command));
    }

    /// Resets the connection's state, and returns all that it has received.
    pub fn finish_batch(&mut self) -> Vec<Reply> {
        self.client.send("RESET");
        self.client.send_args(&["ECHO", END_MARKER]);
        let read_reply = || {
            self.client.try_read().unwrap_or_else(|error| {
                let batch = Vec::from_iter(self.batch.iter().map(format_command));
                panic!("no end to the replies to {batch:#?}: {error}")
            })
        };
        std::iter::repeat_with(read_reply).take_while(|reply| *reply != END_MARKER).collect()
    }

    /// Has the server close the connection, whatever it is waiting for, and opens another.
    pub fn reconnect(&mut self, server: &Server) {
        let closed = std::mem::replace(self, Self::connect(server));
        self.client.call(format!("CLIENT KILL ID {}", closed.id));
    }
}
