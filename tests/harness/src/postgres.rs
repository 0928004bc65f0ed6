//! A PostgreSQL server on loopback.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{Port, wait_until};

/// The user and group `nobody`, since PostgreSQL refuses to run as root.
const UNPRIVILEGED_ID: u32 = 65_534;

/// Default settings, so commits are synced. The user `postgres` needs no password. Stopped when
/// dropped.
pub struct Postgres {
    process: Child,
    port: Port,
    _directory: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let directory = TempDir::with_prefix("serialock-postgres-").unwrap();
        if geteuid().is_root() {
            chown(&directory, Some(UNPRIVILEGED_ID), Some(UNPRIVILEGED_ID)).unwrap();
        }
        let output = create_command("initdb", directory.path())
            .args(["-D", ".", "--username=postgres", "--auth=trust", "--no-sync"])
            .output()
            .expect("cannot run initdb: `make test-tools` installs PostgreSQL");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let port = Port::reserve();
        let address = ["-h", "127.0.0.1", "-p", &port.number().to_string()].map(String::from);
        let process = create_command("postgres", directory.path())
            .args(["-D", ".", "-k", ""])
            .args(&address)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut probe = create_command("pg_isready", directory.path());
        probe.arg("--quiet").args(&address);
        let postgres = Self { process, port, _directory: directory };
        wait_until("PostgreSQL accepts connections", || probe.status().unwrap().success());
        postgres
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // A fast shutdown, which also ends its child processes.
        if kill_process(Pid::from_child(&self.process), Signal::INT).is_ok() {
            let _ = self.process.wait();
        }
    }
}

fn create_command(program: &str, directory: &Path) -> Command {
    let mut command = Command::new(find_binary_directory().join(program));
    command.current_dir(directory);
    if geteuid().is_root() {
        command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID);
    }
    command
}

/// Debian keeps the server's programs off the `PATH`; on other systems they are looked up on it.
fn find_binary_directory() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let directories = versions.flatten().map(|version| version.path().join("bin"));
    let newest = directories.filter(|directory| directory.join("initdb").exists()).max();
    newest.unwrap_or_default()
}
