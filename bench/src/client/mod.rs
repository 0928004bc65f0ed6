//! The load generator. Every contender is driven by this same code, on one thread.

mod connection_group;
mod load_generator;
mod plan;
pub mod resp;
pub mod shared;

pub use connection_group::{ConnectionGroup, Next};
pub use load_generator::LoadGenerator;
pub use plan::{Interface, Names, Plan, Step};
pub use resp::Expect;
