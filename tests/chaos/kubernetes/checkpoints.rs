//! The clients of a deployment share one checkpoint, as the connections of one application do.

use std::io;
use std::sync::{Arc, Mutex};

use harness::{Client, Reply};

use crate::client::ChaosClient;
use crate::workload::Workload;

#[derive(Clone, Default)]
pub struct Checkpoints(Arc<Mutex<String>>);

impl Checkpoints {
    fn format_command(&self) -> String {
        format!("SERIALOCK.VERIFY {}", self.0.lock().unwrap())
    }

    /// After an error, the earlier checkpoint is kept.
    fn store(&self, reply: &Reply) {
        if reply.code().is_none() {
            *self.0.lock().unwrap() = reply.text();
        }
    }

    /// Presents the checkpoint on a new connection.
    pub fn present(&self, client: &mut Client) -> io::Result<()> {
        client.try_call(self.format_command()).map(|reply| self.store(&reply))
    }
}

impl Workload for Checkpoints {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        caller.call(&self.format_command()).map(|reply| self.store(&reply))
    }
}
