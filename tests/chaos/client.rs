//! A client that survives faults. It does no primary discovery: it uses any server that accepts its
//! writes, which is the worst case for a real client.

use std::io;
use std::time::Duration;

use fastrand::Rng;
use harness::{ClusterClient, Reply};

use crate::journal::Journal;

/// Error codes that redirect or defer a command that was not executed.
const NOT_EXECUTED_ERRORS: &[&str] =
    &["READONLY", "LOADING", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "UNBLOCKED"];

pub struct ChaosClient<'a> {
    pub tag: &'static str,
    pub rng: Rng,
    pub journal: &'a Journal,
    ports: &'a [u16],
    client: ClusterClient,
}

impl<'a> ChaosClient<'a> {
    pub fn new(tag: &'static str, rng: Rng, journal: &'a Journal, ports: &'a [u16]) -> Self {
        Self { tag, rng, journal, ports, client: ClusterClient::new(ports[0]) }
    }

    /// The port of the current server.
    pub fn port(&self) -> u16 {
        self.client.port
    }

    /// The reply, or `None` if a fault prevented one.
    pub fn call(&mut self, line: &str) -> Option<Reply> {
        self.call_allowing(line, &[])
    }

    /// Like [`Self::call`], but also returns errors with one of `codes`.
    pub fn call_allowing(&mut self, line: &str, codes: &[&str]) -> Option<Reply> {
        // Occasionally switches servers, to reach a new primary while the old one still serves.
        if self.rng.u8(..100) == 0 {
            self.switch_server();
        }
        for _ in self.ports {
            match self.client.try_call(line) {
                Ok(reply) if reply.is_error("READONLY") => self.switch_server(),
                Ok(reply) if codes.iter().any(|code| reply.is_error(code)) => return Some(reply),
                outcome => return self.check_outcome(line, outcome),
            }
        }
        None
    }

    /// Pipelines `line` `times` times, and returns the successful replies.
    pub fn pipeline(&mut self, line: &str, times: usize) -> Vec<Reply> {
        let mut replies = Vec::new();
        let outcome = self.client.try_with(|client| {
            (0..times).try_for_each(|_| client.try_send(line))?;
            (0..times).try_for_each(|_| client.try_read().map(|reply| replies.push(reply)))
        });
        let outcomes = replies.into_iter().map(Ok).chain(outcome.err().map(Err));
        outcomes.filter_map(|outcome| self.check_outcome(line, outcome)).collect()
    }

    /// The name of a key that is at most a few seconds old, and the newest one half of the time: a
    /// fault can lose only what was granted just before it.
    pub fn choose_recent_key(&mut self, prefix: &str, new_every: Duration) -> String {
        let age = match self.rng.bool() {
            true => Duration::ZERO,
            false => Duration::from_millis(self.rng.u64(..6000)),
        };
        let created_at = self.journal.elapsed().saturating_sub(age);
        let index = created_at.as_millis() / new_every.as_millis();
        format!("{prefix}:{{{}}}:{index}", self.tag)
    }

    fn check_outcome(&mut self, line: &str, outcome: io::Result<Reply>) -> Option<Reply> {
        let (journal, port) = (self.journal, self.port());
        match outcome {
            Ok(reply) => match reply.code() {
                None => return Some(reply),
                Some("NOREPLICAS") => {
                    journal.add_count("NOREPLICAS replies", 1);
                    if self.rng.bool() {
                        return None;
                    }
                }
                Some("UNSURE") if journal.may_have_lost_data() && line.starts_with("STOCK") => {
                    journal.add_count("UNSURE replies", 1);
                    return None;
                }
                Some("NOSEED" | "UNSURE") if journal.may_be_in_doubt() => {
                    journal.add_count("replies in doubt", 1)
                }
                Some(code) if NOT_EXECUTED_ERRORS.contains(&code) => {}
                Some(_) => journal
                    .record_violation(format!("port {port} replied to `{line}` with {reply:?}")),
            },
            Err(error) if error.kind() == io::ErrorKind::TimedOut && !journal.allows_timeouts => {
                journal.record_violation(format!("port {port} timed out on `{line}`"));
            }
            Err(_) => {}
        }
        self.switch_server();
        None
    }

    fn switch_server(&mut self) {
        let current_index = self.ports.iter().position(|&port| port == self.port());
        self.client.port =
            self.ports[current_index.map_or(0, |index| index + 1) % self.ports.len()];
    }
}
