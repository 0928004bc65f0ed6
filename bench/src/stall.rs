//! How long the server's main thread goes without serving a latency probe.
//!
//! The probe sends `INFO cpu` continuously. Two consecutive replies enclose whatever the thread did
//! in between, including timers, and give its CPU time, which a busy machine does not inflate. It
//! shares the load's event loop, so when it is delayed the load is too.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::client::{LoadGenerator, Next, resp};
use crate::machine::parse_field;
use crate::node::Node;

pub const COLUMNS: [&str; 4] =
    [">Longest hold, CPU ms", ">Slowest command, ms", ">Longest wait, ms", ">Net of scheduler, ms"];
pub const NOTE: &str = "A bystander asks the server for its main thread's CPU time without pause. \
    The longest hold is the most CPU spent between two answers, so it covers timers and a whole \
    turn of the other connections. The slowest command is the slow log's (0: under 0.2 ms). The longest wait is the \
    bystander's, on the clock, and then net of the time that either side queued for a core.";

/// The worst of each figure, in milliseconds.
#[derive(Clone, Copy, Default)]
pub struct Stall {
    pub cpu: f64,
    pub command: f64,
    wait: f64,
    net_wait: f64,
}

impl Stall {
    pub fn figures(self) -> [f64; 4] {
        [self.cpu, self.command, self.wait, self.net_wait]
    }
}

/// Runs `load`, and keeps probing for `linger` after it. Also returns the load's own duration.
pub fn measure_stall(
    node: &Node,
    mut load: LoadGenerator,
    clients: usize,
    linger: Duration,
) -> Result<(Stall, Duration)> {
    let mut connections = node.connect_group(clients + 1)?;
    node.admin().assert_ok("CONFIG SET slowlog-log-slower-than 200 slowlog-max-len 100000");
    node.admin().assert_ok("SLOWLOG RESET");
    let mut probe = LatencyProbe::new(node)?;
    let start = Instant::now();
    let (mut working, mut finished) = (clients, start);
    connections.run(|client, reply, out| {
        if client == clients {
            probe.record_reply(reply)?;
            if working == 0 && finished.elapsed() > linger && reply.is_some() {
                return Ok(Next::Stop);
            }
            out.extend_from_slice(b"INFO cpu\r\n");
            return Ok(Next::Read);
        }
        let next = load.handle_reply(client, reply, out)?;
        if matches!(next, Next::Stop) {
            (working, finished) = (working - 1, Instant::now());
        }
        Ok(next)
    })?;
    probe.worst.command = node.read_slow_log().into_iter().max().unwrap_or_default() as f64 / 1e3;
    Ok((probe.worst, finished - start))
}

struct LatencyProbe {
    /// The kernel's scheduler statistics for the server's main thread and for this one.
    schedules: [File; 2],
    requested_at: Instant,
    queued: f64,
    cpu: f64,
    worst: Stall,
}

impl LatencyProbe {
    fn new(node: &Node) -> Result<Self> {
        Ok(Self {
            schedules: [
                File::open(format!("/proc/{}/schedstat", node.pid()))?,
                File::open("/proc/thread-self/schedstat")?,
            ],
            requested_at: Instant::now(),
            queued: 0.0,
            cpu: main_thread_cpu(&node.admin().call("INFO cpu").text())?,
            worst: Stall::default(),
        })
    }

    fn record_reply(&mut self, reply: Option<&[u8]>) -> Result<()> {
        let (now, queued) = (Instant::now(), self.time_queued()?);
        if let Some(reply) = reply {
            let cpu = main_thread_cpu(str::from_utf8(resp::body(reply))?)?;
            let wait = (now - self.requested_at).as_secs_f64() * 1e3;
            let worst = &mut self.worst;
            worst.cpu = worst.cpu.max(cpu - self.cpu);
            worst.wait = worst.wait.max(wait);
            worst.net_wait = worst.net_wait.max(wait - (queued - self.queued));
            self.cpu = cpu;
        }
        (self.requested_at, self.queued) = (now, queued);
        Ok(())
    }

    fn time_queued(&self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for file in &self.schedules {
            let mut line = [0; 96];
            let length = file.read_at(&mut line, 0)?;
            let queued = str::from_utf8(&line[..length])?.split(' ').nth(1);
            nanoseconds += queued.context("schedstat has no second field")?.parse::<f64>()?;
        }
        Ok(nanoseconds / 1e6)
    }
}

fn main_thread_cpu(info: &str) -> Result<f64> {
    let system: f64 = parse_field(info, "used_cpu_sys_main_thread")?.parse()?;
    let user: f64 = parse_field(info, "used_cpu_user_main_thread")?.parse()?;
    Ok((system + user) * 1e3)
}
