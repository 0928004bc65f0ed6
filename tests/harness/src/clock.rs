//! A server's wall clock, controlled through libfaketime. The monotonic clock is unaffected.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tempfile::TempDir;

/// Unix milliseconds of an RFC 3339 instant.
#[track_caller]
pub fn unix_ms(instant: &str) -> i64 {
    chrono::DateTime::parse_from_rfc3339(instant)
        .unwrap_or_else(|error| panic!("{instant} is not RFC 3339: {error}"))
        .timestamp_millis()
}

/// A fake clock whose changes apply immediately. Clones share state, so servers can share one.
#[derive(Clone)]
pub struct Clock(Arc<Shared>);

struct Shared {
    directory: TempDir,
    setting: Mutex<Setting>,
}

#[derive(Clone, Copy)]
enum Setting {
    Frozen { at_ms: i64 },
    Running { offset_ms: i64 },
}

impl Clock {
    /// A clock frozen at an RFC 3339 instant.
    pub fn frozen_at(instant: &str) -> Self {
        let clock = Self(Arc::new(Shared {
            directory: tempfile::tempdir().expect("create the clock's directory"),
            setting: Mutex::new(Setting::Running { offset_ms: 0 }),
        }));
        clock.freeze_at(instant);
        clock
    }

    /// A running clock that starts at an RFC 3339 instant.
    pub fn running_from(instant: &str) -> Self {
        let clock = Self::frozen_at(instant);
        clock.run_from(instant);
        clock
    }

    pub fn freeze_at(&self, instant: &str) {
        self.freeze_at_ms(unix_ms(instant));
    }

    pub fn freeze_at_ms(&self, at_ms: i64) {
        self.apply(Setting::Frozen { at_ms });
    }

    pub fn run_from(&self, instant: &str) {
        self.run_from_ms(unix_ms(instant));
    }

    pub fn run_from_ms(&self, at_ms: i64) {
        self.apply(Setting::Running { offset_ms: at_ms - get_real_time_ms() });
    }

    /// Jumps forward, staying frozen or running.
    pub fn advance(&self, delta: Duration) {
        self.step_ms(delta.as_millis() as i64);
    }

    /// Jumps forward or back, staying frozen or running.
    pub fn step_ms(&self, delta_ms: i64) {
        self.apply(match self.get_setting() {
            Setting::Frozen { at_ms } => Setting::Frozen { at_ms: at_ms + delta_ms },
            Setting::Running { offset_ms } => Setting::Running { offset_ms: offset_ms + delta_ms },
        });
    }

    pub fn now_ms(&self) -> i64 {
        match self.get_setting() {
            Setting::Frozen { at_ms } => at_ms,
            Setting::Running { offset_ms } => get_real_time_ms() + offset_ms,
        }
    }

    /// Makes the process that `command` starts read this clock.
    pub fn apply_to_command(&self, command: &mut Command) {
        command
            // Debian's server hangs at start unless libc comes before its allocator.
            .env("LD_PRELOAD", format!("{}:libc.so.6", find_libfaketime().display()))
            .env("FAKETIME_TIMESTAMP_FILE", self.timestamp_file())
            .env("FAKETIME_FMT", "%s")
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DISABLE_SHM", "1")
            .env("DONT_FAKE_MONOTONIC", "1")
            .env("NO_FAKE_STAT", "1");
    }

    fn get_setting(&self) -> Setting {
        *self.0.setting.lock().unwrap()
    }

    fn timestamp_file(&self) -> PathBuf {
        self.0.directory.path().join("now")
    }

    fn apply(&self, setting: Setting) {
        let mut current = self.0.setting.lock().unwrap();
        *current = setting;
        let text = match setting {
            // The extra half microsecond keeps libfaketime's float from rounding down a millisecond.
            Setting::Frozen { at_ms } => format!("{}.{:03}0005", at_ms / 1000, at_ms % 1000),
            Setting::Running { offset_ms } => format!("{:+.3}", offset_ms as f64 / 1000.0),
        };
        // An atomic rename, so that the server never reads a partial file.
        let temporary_file = self.timestamp_file().with_extension("draft");
        std::fs::write(&temporary_file, text).expect("write the clock");
        std::fs::rename(temporary_file, self.timestamp_file()).expect("set the clock");
        // Valkey reads the wall clock once a millisecond and extrapolates in between.
        std::thread::sleep(Duration::from_micros(1100));
    }
}

fn get_real_time_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn find_libfaketime() -> PathBuf {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"]
        .iter()
        .map(|directory| Path::new(directory).join("faketime/libfaketimeMT.so.1"))
        .find(|path| path.exists())
        .expect("libfaketime is not installed")
}
