//! Benchmark programs in other languages.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs `command`, and returns the fields of each line that starts with `result|`.
pub fn collect_results(command: &mut Command) -> Result<Vec<Vec<String>>> {
    let output = command.output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout)?;
    let results = printed.lines().filter_map(|line| line.strip_prefix("result|"));
    Ok(results.map(|line| line.split('|').map(String::from).collect()).collect())
}
