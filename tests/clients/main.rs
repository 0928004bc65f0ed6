//! The client packages and the programs in `examples/`, run against real servers.

mod compose;
mod deployment;
mod examples;
mod faults;
mod installation;
mod jvm;
mod package_faults;
mod packages;
mod polyglot;
mod program;
mod redis_py_lock;
mod shop;
mod spring_shop;
mod spring_starter;
