//! Clients that repeat one plan as fast as the server replies, checking every reply.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{ConnectionGroup, Next, Plan};

pub struct LoadGenerator<'a> {
    plan: &'a Plan,
    calls: Range<u64>,
    /// Calls that a client sends at once. At 1, each step waits for the reply to the one before.
    depth: usize,
    deadline: Option<Instant>,
    clients: Vec<Client>,
    /// Milliseconds that each call took; when pipelined, each batch.
    pub waits: Vec<f64>,
}

#[derive(Clone)]
struct Client {
    call: u64,
    step: usize,
    pending_replies: usize,
    since: Instant,
}

impl<'a> LoadGenerator<'a> {
    pub fn new(plan: &'a Plan, calls: Range<u64>, depth: usize) -> Self {
        Self { plan, calls, depth, deadline: None, clients: Vec::new(), waits: Vec::new() }
    }

    /// Unpipelined calls for `duration`.
    pub fn for_duration(plan: &'a Plan, duration: Duration) -> Self {
        Self { deadline: Some(Instant::now() + duration), ..Self::new(plan, 0..u64::MAX, 1) }
    }

    /// Starts at call number `call`, so that the generated names differ from an earlier run's.
    pub fn starting_at(mut self, call: u64) -> Self {
        self.calls.start = call;
        self
    }

    pub fn run(mut self, connections: &mut ConnectionGroup) -> Result<Vec<f64>> {
        if self.plan.steps() > 0 {
            connections.run(|client, reply, out| self.handle_reply(client, reply, out))?;
        }
        Ok(self.waits)
    }

    pub fn handle_reply(
        &mut self,
        index: usize,
        reply: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) -> Result<Next> {
        if self.clients.len() <= index {
            let idle = Client { call: 0, step: 0, pending_replies: 0, since: Instant::now() };
            self.clients.resize(index + 1, idle);
        }
        let (plan, client) = (self.plan, &mut self.clients[index]);
        if let Some(reply) = reply {
            plan.check(client.step, reply)?;
            client.step = (client.step + 1) % plan.steps();
            client.pending_replies -= 1;
            if client.pending_replies > 0 {
                return Ok(Next::Read);
            }
        }
        if client.step == 0 {
            let now = Instant::now();
            if reply.is_some() {
                self.waits.push((now - client.since).as_secs_f64() * 1e3);
            }
            if self.calls.is_empty() || self.deadline.is_some_and(|end| now >= end) {
                return Ok(Next::Stop);
            }
            client.since = now;
        }
        if self.depth > 1 {
            for call in self.calls.by_ref().take(self.depth) {
                (0..plan.steps()).for_each(|step| plan.write(step, call, out));
                client.pending_replies += plan.steps();
            }
            return Ok(Next::Read);
        }
        if client.step == 0 {
            client.call = self.calls.start;
            self.calls.start += 1;
        }
        client.pending_replies = 1 + usize::from(plan.is_sent_with_previous(client.step + 1));
        for step in client.step..client.step + client.pending_replies {
            plan.write(step, client.call, out);
        }
        Ok(Next::Read)
    }
}
