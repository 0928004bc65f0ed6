//! Replays every `redis` block through `redis-cli`, each page on a fresh server.

use std::io::Write;
use std::process::{Command, Stdio};

use harness::Server;

use crate::Page;

fn run_redis_cli(server: &Server, line: &str) -> String {
    let mut cli = Command::new("redis-cli")
        .args(["-3", "--no-raw", "-h", "127.0.0.1", "-p", &server.port().to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("redis-cli is installed");
    writeln!(cli.stdin.take().unwrap(), "{line}").unwrap();
    let printed = String::from_utf8(cli.wait_with_output().unwrap().stdout).unwrap();
    // After a slow command, redis-cli adds how long it took.
    let is_timing = |line: &&str| line.starts_with('(') && line.ends_with("s)");
    printed.lines().filter(|line| !is_timing(line)).map(|line| format!("{line}\n")).collect()
}

/// The milliseconds in a comment such as `# 15m later`.
fn parse_pause_ms(line: &str) -> Option<i64> {
    let duration = line.strip_prefix("# ")?.strip_suffix(" later")?;
    let (amount, unit) = duration.split_at(duration.len() - 1);
    Some(amount.parse::<i64>().unwrap() * if unit == "m" { 60_000 } else { 1000 })
}

#[test]
fn every_transcript_replays_as_printed() {
    let mut replayed = 0;
    for page in Page::read_all() {
        let transcript = page.get_code_blocks("redis").concat();
        if transcript.is_empty() {
            continue;
        }
        let server = Server::builder()
            .config("serialock.timezone UTC")
            .clock_at("2027-01-02T10:00:00Z")
            .start();
        let mut seen = String::new();
        for line in transcript.lines().filter(|line| line.starts_with(['>', '#'])) {
            seen += &format!("{line}\n");
            if let Some(command) = line.strip_prefix("> ") {
                seen += &run_redis_cli(&server, command);
            } else if let Some(pause) = parse_pause_ms(line) {
                server.clock().step_ms(pause);
            }
        }
        assert!(seen == transcript, "{} should read:\n{seen}", page.path.display());
        replayed += 1;
    }
    assert!(replayed > 5);
}
