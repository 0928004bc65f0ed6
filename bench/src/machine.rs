//! Describes the machine and the server under test.

use std::fs;

use anyhow::{Context, Result};
use harness::Server;

/// The value of a `name: value` line, as `/proc` and `INFO` write them.
pub fn parse_field<'a>(text: &'a str, name: &str) -> Result<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find_map(|(key, value)| (key.trim() == name).then_some(value.trim()))
        .with_context(|| format!("no field {name}"))
}

pub fn describe() -> Result<String> {
    let server = Server::builder().without_module().start();
    let mut client = server.client();
    let version = match client.try_get_info("valkey_version") {
        Some(version) => format!("Valkey {version}"),
        None => format!("Redis {}", client.get_info("redis_version")),
    };
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = parse_field(&cpus, "model name").unwrap_or(std::env::consts::ARCH);
    let cores = std::thread::available_parallelism()?;
    let memory = client.get_info_int("total_system_memory") as f64 / f64::from(1 << 30);
    Ok(format!(
        "{version} on {cores} cores ({model}), {memory:.0} GiB, {}; client and servers on loopback",
        client.get_info("os")
    ))
}
