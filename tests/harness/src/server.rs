//! One server process, with its directory and port.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Builder, Client, Clock, Port, wait_for_value, wait_until};

const CRASH_REPORT: &str = "BUG REPORT START";

/// Killed when dropped. The drop fails the test if the server crashed or the module panicked.
pub struct Server {
    builder: Builder,
    directory: TempDir,
    port: Port,
    process: Option<Child>,
    config_written: bool,
    panics_expected: bool,
}

/// In the order of progress.
#[derive(PartialEq, PartialOrd)]
enum StartupState {
    Unreachable,
    Loading { loaded_bytes: u64 },
    Ready,
    Exited,
}

impl Server {
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A server with the module and nothing else.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub(crate) fn new(builder: Builder) -> Self {
        Self {
            builder,
            directory: TempDir::with_prefix("serialock-").expect("create the server's directory"),
            port: Port::reserve(),
            process: None,
            config_written: false,
            panics_expected: false,
        }
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        let mut client = Client::connect(self.port());
        self.builder
            .password
            .iter()
            .for_each(|password| client.assert_ok(format!("AUTH {password}")));
        client
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is stopped").id()
    }

    /// The server's working directory, where its RDB, AOF and ledger go.
    pub fn dir(&self) -> &Path {
        self.directory.path()
    }

    #[track_caller]
    pub fn clock(&self) -> &Clock {
        self.builder.clock.as_ref().expect("the server runs on the real clock")
    }

    pub(crate) fn password(&self) -> Option<&str> {
        self.builder.password.as_deref()
    }

    pub fn has_module(&self) -> bool {
        self.builder.has_module()
    }

    /// Standard output and error of every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log contains {text:?}"), || self.log().contains(text));
    }

    /// Lets the module log panics without failing the test.
    pub fn expect_panics(&mut self) {
        self.panics_expected = true;
    }

    /// Whether the process is alive (paused counts).
    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    /// `kill -9`, if it is running.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.process.take() {
            child.kill().expect("kill the server");
            child.wait().expect("reap the server");
        }
    }

    /// Shuts down cleanly with `SIGTERM`, as a service manager does.
    #[track_caller]
    pub fn shutdown(&mut self) {
        // The server refuses while it writes its first AOF, as a replica does after a full sync.
        let mut last_refusal_count = None;
        wait_until("the server exits", || {
            let refusal_count = Some(self.log().matches("initial AOF, can't exit").count());
            if std::mem::replace(&mut last_refusal_count, refusal_count) != refusal_count {
                self.send_signal(Signal::TERM);
            }
            !self.is_running()
        });
        self.wait_for_exit();
    }

    /// Waits for a server that was told to shut down, and asserts that it exits cleanly.
    #[track_caller]
    pub fn wait_for_exit(&mut self) {
        let child = self.process.as_mut().expect("the server is stopped");
        let status = wait_for_value("the server exits", || child.try_wait().unwrap());
        self.process = None;
        assert!(status.success(), "the server ended with {status}");
    }

    /// `SIGSTOP`.
    pub fn pause(&self) {
        self.send_signal(Signal::STOP);
    }

    /// `SIGCONT`.
    pub fn resume(&self) {
        self.send_signal(Signal::CONT);
    }

    /// Kills the server, and deletes everything in its directory except its configuration and log.
    pub fn wipe(&mut self) {
        self.kill();
        for entry in fs::read_dir(self.dir()).expect("list the directory").flatten() {
            if !entry.file_name().to_string_lossy().starts_with("server.") {
                let path = entry.path();
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).expect("remove");
            }
        }
    }

    /// Kills the server. Its next start is on another port, with its first configuration.
    pub fn change_port(&mut self) {
        self.kill();
        (self.port, self.config_written) = (Port::reserve(), false);
    }

    /// Changes how the server starts next time. Discards what `CONFIG REWRITE` wrote.
    pub fn reconfigure(&mut self, change: impl FnOnce(Builder) -> Builder) {
        self.builder = change(self.builder.clone());
        self.config_written = false;
    }

    /// Starts again in the same directory and on the same port, after `kill -9` if it is running.
    #[track_caller]
    pub fn restart(&mut self) {
        if let Err(log) = self.try_restart() {
            panic!("the server did not start:\n{log}");
        }
    }

    /// Like [`Self::restart`], but returns the log if startup fails.
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.kill();
        self.spawn();
        // A long AOF can take longer than the timeout, so that counts from the latest progress.
        let mut state = StartupState::Unreachable;
        loop {
            state = wait_for_value("the server responds, exits or loads more data", || {
                Some(self.get_startup_state()).filter(|new_state| *new_state > state)
            });
            match state {
                StartupState::Ready => return Ok(()),
                StartupState::Exited => break,
                _ => {}
            }
        }
        self.process = None;
        Err(self.log())
    }

    fn spawn(&mut self) {
        let config_file = self.dir().join("server.conf");
        // Written once, since Sentinel and `CONFIG REWRITE` keep state in it.
        if !std::mem::replace(&mut self.config_written, true) {
            fs::write(&config_file, self.builder.config_text(self.port()))
                .expect("write the config");
        }
        let log =
            File::options().create(true).append(true).open(self.log_file()).expect("open the log");
        let mut command = self.builder.command(&config_file);
        command.current_dir(self.dir()).stdin(Stdio::null());
        command.stderr(log.try_clone().expect("share the log")).stdout(log);
        let program = command.get_program().to_owned();
        self.process =
            Some(command.spawn().unwrap_or_else(|error| panic!("cannot run {program:?}: {error}")));
    }

    fn get_startup_state(&mut self) -> StartupState {
        if !self.is_running() {
            return StartupState::Exited;
        }
        let query_state = |mut client: Client| {
            if !client.try_call("PING").ok()?.is_error("LOADING") {
                return Some(StartupState::Ready);
            }
            let info = client.try_call("INFO persistence").ok()?;
            let bytes = info.find_info_field("loading_loaded_bytes")?;
            Some(StartupState::Loading { loaded_bytes: bytes.parse().ok()? })
        };
        let client = Client::try_connect(self.port()).ok();
        client.and_then(query_state).unwrap_or(StartupState::Unreachable)
    }

    fn send_signal(&self, signal: Signal) {
        let child = self.process.as_ref().expect("the server is stopped");
        kill_process(Pid::from_child(child), signal).expect("signal the server");
    }

    fn log_file(&self) -> PathBuf {
        self.dir().join("server.log")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let exit = self.process.as_mut().and_then(|child| child.try_wait().ok()?);
        self.kill();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            let crash = lines.iter().position(|line| line.contains(CRASH_REPORT));
            let from = crash.unwrap_or(lines.len().saturating_sub(15));
            let tail = lines[from..lines.len().min(from + 30)].join("\n");
            eprintln!("--- from the log of the server on port {}\n{tail}", self.port());
            return;
        }
        let crashed = exit.is_some_and(|status| !status.success()) || log.contains(CRASH_REPORT);
        assert!(!crashed, "the server crashed:\n{log}");
        assert!(self.panics_expected || !log.contains("panicked"), "the module panicked:\n{log}");
    }
}
