//! Catches panics, so that they cannot abort the server.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::log;

pub const ERROR_MESSAGE: &str = "ERR internal error in serialock: the server's log has the details";

static PANIC_COUNT: AtomicU64 = AtomicU64::new(0);

pub(super) fn install_log_hook() {
    panic::set_hook(Box::new(|panic| {
        PANIC_COUNT.fetch_add(1, Relaxed);
        log::warning(&format!("internal error, please report it: {panic}"));
    }));
}

pub fn get_count() -> u64 {
    PANIC_COUNT.load(Relaxed)
}

/// Returns `None` if `body` panics. Every callback uses it, because a panic that unwinds into the
/// server aborts the process.
pub fn catch_panic<T>(body: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).ok()
}
