//! Running a Java program that `make test-tools` has built.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use harness::Sentinel;
use tempfile::NamedTempFile;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Several JVMs that start at once on a loaded machine need far more than the harness allows.
pub const JVM_TIMEOUT: Duration = Duration::from_secs(1200);

/// The Spring properties that locate the primary through Sentinel.
pub fn sentinel_properties(replica_set: &Sentinel) -> [String; 2] {
    [
        format!("spring.data.redis.sentinel.master={}", Sentinel::SERVICE),
        format!("spring.data.redis.sentinel.nodes=127.0.0.1:{}", replica_set.server.port()),
    ]
}

/// Killed, as by `kill -9`, when dropped.
pub struct Jvm {
    process: Child,
    output: NamedTempFile,
}

impl Jvm {
    /// `required_file` is a build output that `args` depend on.
    pub fn start(required_file: &str, args: impl IntoIterator<Item = String>) -> Self {
        assert!(
            Path::new(ROOT).join(required_file).exists(),
            "no {required_file}: run `make test-tools`"
        );
        let output = NamedTempFile::new().unwrap();
        let log = output.reopen().unwrap();
        let process = Command::new("java")
            .current_dir(ROOT)
            .args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"])
            .args(args)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .expect("start java");
        Self { process, output }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap()).into()
    }

    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        self.wait_until(|jvm| {
            assert!(jvm.process.try_wait().unwrap().is_none(), "java ended:\n{}", jvm.output());
            jvm.output().contains(text)
        });
    }

    /// Waits for a successful exit.
    #[track_caller]
    pub fn wait_for_exit(&mut self) {
        self.wait_until(|jvm| jvm.process.try_wait().unwrap().is_some());
        assert!(self.process.wait().unwrap().success(), "{}", self.output());
    }

    #[track_caller]
    fn wait_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !condition(self) {
            assert!(
                start.elapsed() < JVM_TIMEOUT,
                "timed out waiting for java:\n{}",
                self.output()
            );
            sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
