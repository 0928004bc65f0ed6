//! Server launch options.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Clock, Server};

/// The server under test: `REDIS_SERVER`, or `redis-server` on the `PATH`.
pub fn server_binary() -> OsString {
    std::env::var_os("REDIS_SERVER")
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "redis-server".into())
}

/// The module under test: `SERIALOCK_MODULE`, or the workspace's release build.
pub fn module_path() -> PathBuf {
    let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/release/libserialock.so");
    let path = std::env::var_os("SERIALOCK_MODULE").map_or(built, PathBuf::from);
    path.canonicalize().unwrap_or_else(|_| {
        panic!("no module at {}: run `make`, or set SERIALOCK_MODULE", path.display())
    })
}

/// By default: the module loaded, the zone UTC, no snapshots, no AOF, `DEBUG` and `MODULE` allowed.
#[derive(Clone)]
pub struct Builder {
    /// The module's arguments, or `None` for a server without it.
    module: Option<String>,
    config: Vec<String>,
    args: Vec<String>,
    env: Vec<(String, String)>,
    launcher: Vec<String>,
    module_file: Option<PathBuf>,
    pub(crate) clock: Option<Clock>,
    pub(crate) password: Option<String>,
}

const BASE_CONFIG: &str = "\
bind 127.0.0.1
save \"\"
enable-debug-command local
enable-module-command local
repl-diskless-sync-delay 0
";

impl Default for Builder {
    fn default() -> Self {
        Self {
            module: Some(String::new()),
            config: Vec::new(),
            args: Vec::new(),
            env: vec![("TZ".into(), "UTC".into())],
            launcher: Vec::new(),
            module_file: None,
            clock: None,
            password: None,
        }
    }
}

impl Builder {
    pub fn without_module(mut self) -> Self {
        self.module = None;
        self
    }

    /// Loads the module with these arguments, such as `diagnostics`.
    pub fn module_args(mut self, args: &str) -> Self {
        self.module = Some(args.into());
        self
    }

    /// Loads another build of the module, or with `None` the one under test.
    pub fn module_file(mut self, file: Option<PathBuf>) -> Self {
        self.module_file = file;
        self
    }

    /// Sets `requirepass`. [`Server::client`] then authenticates with `password`.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.into());
        self.config(format!("requirepass {password}"))
    }

    /// Adds a line to the configuration file, such as `appendonly yes`. Later lines win.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.config.push(line.into());
        self
    }

    /// Adds a command-line argument after the configuration file, such as `--sentinel`.
    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Starts the server through a wrapper that executes it in the same process, such as `valgrind`
    /// or `taskset`.
    pub fn launcher(mut self, arguments: &[&str]) -> Self {
        self.launcher = arguments.iter().map(ToString::to_string).collect();
        self
    }

    pub fn clock(mut self, clock: &Clock) -> Self {
        self.clock = Some(clock.clone());
        self
    }

    /// Gives the server a clock frozen at an RFC 3339 instant. [`Server::clock`] moves it.
    pub fn clock_at(self, instant: &str) -> Self {
        self.clock(&Clock::frozen_at(instant))
    }

    #[track_caller]
    pub fn start(self) -> Server {
        let mut server = self.prepare();
        server.restart();
        server
    }

    /// Starts the server, or returns its log if startup fails.
    pub fn try_start(self) -> Result<Server, String> {
        let mut server = self.prepare();
        server.try_restart().map(|()| server)
    }

    /// Allocates the server's directory and port without starting it. Start it with `restart`.
    pub fn prepare(self) -> Server {
        Server::new(self)
    }

    pub(crate) fn has_module(&self) -> bool {
        self.module.is_some()
    }

    pub(crate) fn config_text(&self, port: u16) -> String {
        let module = self.module.iter().map(|args| match &self.module_file {
            Some(file) => format!("loadmodule {file:?} {args}"),
            // The startup wait for replicas would add half a second to every test.
            None => format!("loadmodule {:?} {args}\nserialock.roll-call 0", module_path()),
        });
        let lines: Vec<_> = module.chain(self.config.iter().cloned()).collect();
        format!("port {port}\n{BASE_CONFIG}{}\n", lines.join("\n"))
    }

    pub(crate) fn command(&self, config_file: &Path) -> Command {
        let mut arguments = self.launcher.iter().map(OsString::from).chain([server_binary()]);
        let mut command = Command::new(arguments.next().unwrap());
        command.args(arguments).arg(config_file).args(&self.args).envs(self.env.iter().cloned());
        if let Some(clock) = &self.clock {
            clock.apply_to_command(&mut command);
        }
        command
    }
}
