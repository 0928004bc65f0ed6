//! Puts the client and the server on one core while server CPU is measured.
//!
//! Waking a thread on another core can cost a virtual machine several times what a command does,
//! and the scheduler's placement changes from one round to the next.

use anyhow::Result;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Pins this thread and the servers' main threads to one core, until dropped.
pub struct Pinned {
    allowed: CpuSet,
    threads: Vec<Pid>,
}

impl Pinned {
    pub fn with(servers: impl IntoIterator<Item = Pid>) -> Result<Self> {
        let pinned = Self {
            allowed: sched_getaffinity(THIS_THREAD)?,
            threads: servers.into_iter().chain([THIS_THREAD]).collect(),
        };
        let mut core = CpuSet::new();
        core.set(sched_getcpu()?)?;
        for &thread in &pinned.threads {
            sched_setaffinity(thread, &core)?;
        }
        Ok(pinned)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        for &thread in &self.threads {
            // Fails only for a server that has died, which its owner reports.
            let _ = sched_setaffinity(thread, &self.allowed);
        }
    }
}
