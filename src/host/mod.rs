//! The server's module API as safe Rust. No other directory may use `unsafe`.
#![allow(unsafe_code)]

/// Calls a function of the module API. Panics if the server does not export the function.
macro_rules! api {
    ($function:ident($($argument:expr),* $(,)?)) => {
        ({ redis_module::raw::$function }.expect(stringify!($function)))($($argument),*)
    };
}

/// Calls a function of the module API that fails only if the module misuses it, and panics if it fails.
macro_rules! api_checked {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let status = api!($function($($argument),*));
        assert!(status == $crate::host::server::OK, concat!(stringify!($function), " failed"));
    }};
}

pub mod blocked_client;
mod client_info;
pub mod cluster_bus;
pub mod command_spec;
pub mod data_type;
pub mod event_loop;
pub mod events;
pub mod info;
pub mod key;
pub mod key_scan;
pub mod load;
pub mod log;
pub mod mapped_file;
pub mod panics;
pub mod publish_filter;
pub mod pubsub;
mod query;
pub mod register;
pub mod replication;
pub mod reply;
mod server;
pub mod settings;
pub mod string;
mod timer;
pub mod value;

pub use query::InfoSection;
pub use server::{Global, Server};
