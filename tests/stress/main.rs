//! Long-running tests: random commands, a soak test, and memcheck.

mod churn;
mod client_state;
mod grammar;
mod memcheck;
mod random;
mod soak;
