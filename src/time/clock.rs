//! The two clocks, as types that cannot be mixed up.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use crate::host::Server;

/// A duration in milliseconds.
pub type Millis = i64;

/// Unix milliseconds. This clock can step either way, and differs from server to server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WallTime(pub i64);

/// Milliseconds on a clock that never steps, and means nothing to another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub i64);

impl WallTime {
    pub fn now(server: &Server) -> Self {
        Self(server.unix_ms())
    }
}

impl Uptime {
    pub fn now(server: &Server) -> Self {
        Self((server.monotonic_micros() / 1000) as i64)
    }

    /// With `flatten`, the optimizer compares the payload of a `None`, which valgrind reports.
    pub fn find_earliest<const N: usize>(times: [Option<Self>; N]) -> Option<Self> {
        const NEVER: Uptime = Uptime(i64::MAX);
        times.map(|time| time.unwrap_or(NEVER)).into_iter().min().filter(|time| *time != NEVER)
    }
}

/// The arithmetic saturates, because stored times are untrusted input.
macro_rules! impl_arithmetic {
    ($($clock:ty),*) => {$(
        impl Add<Millis> for $clock {
            type Output = Self;

            fn add(self, duration: Millis) -> Self {
                Self(self.0.saturating_add(duration))
            }
        }

        impl Sub<Millis> for $clock {
            type Output = Self;

            fn sub(self, duration: Millis) -> Self {
                Self(self.0.saturating_sub(duration))
            }
        }

        impl Sub for $clock {
            type Output = Millis;

            fn sub(self, earlier: Self) -> Millis {
                self.0.saturating_sub(earlier.0)
            }
        }
    )*};
}
impl_arithmetic!(WallTime, Uptime);
