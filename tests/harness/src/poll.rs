//! Waiting for a condition instead of sleeping.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The timeout of every read and poll. It is long, for loaded machines.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

thread_local! {
    static POLL_TIMEOUT: Cell<Duration> = const { Cell::new(DEFAULT_TIMEOUT) };
}

/// Replaces [`DEFAULT_TIMEOUT`] in this thread's polls, for servers with default timeouts.
pub fn set_poll_timeout(timeout: Duration) {
    POLL_TIMEOUT.set(timeout);
}

/// Polls until `condition` is true; panics with `description` when the poll timeout expires.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}

/// Polls until `probe` returns a value; panics with `description` when the poll timeout expires.
#[track_caller]
pub fn wait_for_value<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + POLL_TIMEOUT.get();
    let mut interval = Duration::from_millis(1);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        std::thread::sleep(interval);
        interval = (interval * 2).min(Duration::from_millis(25));
    }
}
