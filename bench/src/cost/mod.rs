//! Server CPU per call: the loads, and the runner that times them.

pub mod cache;
pub mod job;
mod load;
pub mod lock;
mod runner;
pub mod serial;
pub mod stock;

pub use load::{Fixture, Load, NOOP, Row};
pub use runner::{BenchmarkRunner, Sampling, Setting};
