//! Disk fault injection (full, slow or hung), which needs no root privileges.

use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::{Builder, Server};

impl Builder {
    /// Lets [`Server::fill_disk`] fail the server's writes instead of killing it with `SIGXFSZ`.
    pub fn fillable_disk(self) -> Self {
        self.launcher(&["sh", "-c", r#"trap "" XFSZ; exec "$@""#, "sh"])
    }
}

impl Server {
    /// Fails every write past the first 4 kB of a file, which leaves some room for the log.
    pub fn fill_disk(&self) {
        self.limit_file_size(Some(4096));
    }

    pub fn get_redo_log_path(&self) -> PathBuf {
        self.dir().join("dump.rdb.ledger-redo")
    }

    pub fn remove_redo_log(&self) {
        if let Err(error) = std::fs::remove_file(self.get_redo_log_path()) {
            assert_eq!(error.kind(), std::io::ErrorKind::NotFound, "remove the redo log");
        }
    }

    /// Restarts after `kill -9` without the redo log, which is never synced to the disk.
    #[track_caller]
    pub fn restart_after_power_cut(&mut self) {
        self.kill();
        self.remove_redo_log();
        self.restart();
    }

    pub fn free_disk(&self) {
        self.limit_file_size(getrlimit(Resource::Fsize).current);
    }

    fn limit_file_size(&self, current: Option<u64>) {
        let limit = Rlimit { current, ..getrlimit(Resource::Fsize) };
        prlimit(Pid::from_raw(self.pid() as i32), Resource::Fsize, limit)
            .expect("limit the size of files");
    }
}

/// Faults in the server's system calls, through `strace`. The server keeps its own process ID.
impl Builder {
    /// Adds `delay` to each thread's `fsync` calls, from call number `first` onwards.
    pub fn slow_fsync(self, delay: Duration, first: u32) -> Self {
        self.inject_fault("fsync", &format!("delay_enter={}:when={first}+", delay.as_micros()), &[])
    }

    /// Adds `delay` to each `fdatasync` of the AOF.
    pub fn slow_aof_sync(self, delay: Duration) -> Self {
        self.inject_fault("fdatasync", &format!("delay_enter={}", delay.as_micros()), &[])
    }

    /// Adds `delay` between the iterations of the event loop, so that most kills arrive there.
    pub fn slow_event_loop(self, delay: Duration) -> Self {
        self.inject_fault("epoll_wait", &format!("delay_enter={}", delay.as_micros()), &[])
    }

    /// Kills the server when one of its threads makes `system_call` for the `nth` time.
    pub fn kill_at_system_call(self, system_call: &str, nth: u32) -> Self {
        self.inject_fault(system_call, &format!("signal=KILL:when={nth}"), &[])
    }

    /// Simulates a reboot by making the kernel's boot ID unreadable.
    pub fn simulate_reboot(self) -> Self {
        self.inject_fault("openat", "error=ENOENT", &["-P", "/proc/sys/kernel/random/boot_id"])
    }

    fn inject_fault(self, system_call: &str, fault: &str, filter: &[&str]) -> Self {
        let (trace, inject) =
            (format!("trace={system_call}"), format!("inject={system_call}:{fault}"));
        // The seccomp filter is faster, but does not support signal injection.
        let speed = if fault.starts_with("signal") { "-f" } else { "--seccomp-bpf" };
        self.launcher(
            &[&["strace", "-Dfqqo/dev/null", speed, "-e", &trace, "-e", &inject], filter].concat(),
        )
    }
}
