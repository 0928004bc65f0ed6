//! The time limit of one event loop iteration. Remaining work waits for the next iteration, so that
//! other clients are served.

use crate::host::Server;

const MAX_ITERATION_MICROS: u64 = 2000;

pub struct TimeBudget<'a> {
    server: &'a Server,
    deadline_micros: u64,
}

impl<'a> TimeBudget<'a> {
    pub fn start(server: &'a Server) -> Self {
        Self { server, deadline_micros: server.monotonic_micros() + MAX_ITERATION_MICROS }
    }

    pub fn has_time_left(&self) -> bool {
        self.server.monotonic_micros() < self.deadline_micros
    }
}
