//! Running a Python or Node program against a server.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use harness::{Sentinel, wait_for_value};
use tempfile::NamedTempFile;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const PYTHON: &str = ".tools/python/bin/python";

#[derive(Clone, Copy, Debug)]
pub enum Library {
    RedisPy,
    RedisPyAsyncio,
    NodeRedis,
    Ioredis,
}

impl Library {
    /// The libraries that the examples can be told to use.
    pub const ALL: [Self; 3] = [Self::RedisPy, Self::NodeRedis, Self::Ioredis];

    fn get_name(self) -> &'static str {
        match self {
            Self::RedisPy => "redis-py",
            Self::RedisPyAsyncio => "redis-py-asyncio",
            Self::NodeRedis => "node-redis",
            Self::Ioredis => "ioredis",
        }
    }

    pub fn is_python(self) -> bool {
        matches!(self, Self::RedisPy | Self::RedisPyAsyncio)
    }

    /// An application on a standalone server, using RESP3.
    pub fn on(self, port: u16) -> App {
        App { library: self, mode: "plain", protocol: 3, port }
    }
}

/// A client library and its connection settings.
#[derive(Clone, Copy)]
pub struct App {
    pub library: Library,
    pub mode: &'static str,
    pub protocol: u8,
    pub port: u16,
}

impl App {
    /// Runs an example to completion, and returns its output lines.
    #[track_caller]
    pub fn run(self, example: &str, args: &[&str]) -> Vec<String> {
        self.start(example, args).wait_for_exit()
    }

    pub fn start(self, example: &str, args: &[&str]) -> Program {
        self.start_script(&self.locate_script("examples", example), args)
    }

    /// The path of the script `name` in the `python` or `node` subdirectory of `directory`.
    pub fn locate_script(self, directory: &str, name: &str) -> String {
        if self.library.is_python() {
            format!("{directory}/python/{name}.py")
        } else {
            format!("{directory}/node/{name}.js")
        }
    }

    pub fn start_script(self, script: &str, args: &[&str]) -> Program {
        Program::start(self.build_command().arg(script).args(args))
    }

    /// The interpreter, with the variables that `connect` reads.
    pub fn build_command(self) -> Command {
        let (interpreter, installed) = if self.library.is_python() {
            (format!("{ROOT}/{PYTHON}"), PYTHON)
        } else {
            ("node".into(), "clients/node/dist")
        };
        assert!(Path::new(ROOT).join(installed).exists(), "no {installed}: run `make test-tools`");
        let mut command = Command::new(interpreter);
        command
            .current_dir(ROOT)
            .env("PYTHONPATH", "examples/python")
            .env("REDIS_CLIENT", self.library.get_name())
            .env("REDIS_MODE", self.mode)
            .env("REDIS_HOST", "127.0.0.1")
            .env("REDIS_PORT", self.port.to_string())
            .env("REDIS_PRIMARY", Sentinel::SERVICE)
            .env("REDIS_PROTOCOL", self.protocol.to_string())
            .env_remove("REDIS_PASSWORD");
        command
    }
}

/// Killed, as by `kill -9`, when dropped.
pub struct Program {
    process: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let process = command
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { process, stdout, stderr }
    }

    pub fn write_line(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.process.try_wait().unwrap() {
            let [output, errors] = self.read_outputs();
            panic!("{status}:\n{output}{errors}");
        }
    }

    fn read_outputs(&self) -> [String; 2] {
        [&self.stdout, &self.stderr].map(|file| fs::read_to_string(file).unwrap())
    }

    /// The complete output lines so far. Panics if the program has exited.
    #[track_caller]
    pub fn read_lines(&mut self) -> Vec<String> {
        self.assert_running();
        let output = fs::read_to_string(&self.stdout).unwrap();
        output
            .split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(String::from)
            .collect()
    }

    /// Closes standard input, waits for a successful exit, and returns the output lines.
    #[track_caller]
    pub fn wait_for_exit(mut self) -> Vec<String> {
        self.process.stdin = None;
        let status = wait_for_value("the program exits", || self.process.try_wait().unwrap());
        let [output, errors] = self.read_outputs();
        assert!(status.success(), "{status}:\n{output}{errors}");
        output.lines().map(String::from).collect()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
