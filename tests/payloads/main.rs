//! Corrupt input for real servers: commands, stored data, and messages between servers.
//!
//! Each fuzzer runs for `FUZZ_SECONDS` from `FUZZ_SEED`. A failure prints the seed that reproduces
//! it.

mod campaign;
mod envelope;
mod fuzzers;
mod mutation;
mod peers;
mod records;
mod redo_log;
mod regressions;
mod samples;
