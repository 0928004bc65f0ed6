//! The parts of the benchmark, each of which prints its own tables.

mod contention;
mod documents;
mod footprint;
mod hot_key;
mod large_sale;
mod listing;
mod matrix;
mod notify_waiters;
mod overhead;
mod packages;
mod per_call;
mod recovery;
mod scale;
mod shared_connection;
mod spring;
mod stampede;
mod throughput;

use crate::run::Run;

pub type Section = (&'static str, fn(&mut Run) -> anyhow::Result<()>);

pub const ALL: &[Section] = &[
    ("serial", per_call::serial),
    ("lock", per_call::lock),
    ("job", per_call::job),
    ("stock", per_call::stock),
    ("cache", per_call::cache),
    ("durable", throughput::durable),
    ("documents", documents::rate),
    ("kept-names", documents::memory),
    ("hot-key", hot_key::run),
    ("contention", contention::contention),
    ("waiters", contention::waiters),
    ("confirmed", throughput::confirmed),
    ("shared-connection", shared_connection::run),
    ("notify-waiters", notify_waiters::run),
    ("committed", throughput::committed),
    ("stampede", stampede::run),
    ("spring", spring::run),
    ("packages", packages::run),
    ("footprint", footprint::run),
    ("million-serials", scale::serials),
    ("million-orders", scale::orders),
    ("listing", listing::run),
    ("large-sale", large_sale::run),
    ("recovery", recovery::run),
    ("overhead", overhead::run_standalone),
    ("group-overhead", overhead::run_with_sentinel),
    ("matrix", matrix::run),
];
