//! Memory use is constant while keys and waiters are created and removed.

use std::time::{Duration, Instant};
use std::{fs, thread};

use harness::{Server, get_env_number};

use crate::churn::{self, DISTINCT_KEY_COUNT};

/// The fraction of one core for the test and both servers together.
const CPU_SHARE: f64 = 0.1;

/// The `INFO` fields to measure, and by how many bytes each may grow. The allocator's count is
/// exact enough to show a few bytes a round; the resident size also covers what SQLite allocates
/// with `malloc`.
const METRICS: [(&str, i64); 2] = [("used_memory", 32 << 10), ("used_memory_rss", 2 << 20)];

#[test]
#[ignore = "takes twenty minutes: make soak"]
fn memory_is_flat() {
    let length = Duration::from_secs(get_env_number("SOAK_SECONDS", 1200));
    // The server's default backlog and slow log would still be filling, and look like a leak.
    let builder = Server::builder().config("repl-backlog-size 16kb\nslowlog-max-len 0");
    let (primary, replica) = churn::start_servers(builder);
    let servers = [("primary", &primary), ("replica", &*replica)];
    let pids = [std::process::id(), primary.pid(), replica.pid()];
    let mut rounds = 0..;
    let mut round = || churn::run_round(&primary, &replica, rounds.next().unwrap());
    (0..2 * DISTINCT_KEY_COUNT).for_each(|_| round());

    let (started, cpu_before) = (Instant::now(), get_cpu_seconds(&pids));
    let share = || (get_cpu_seconds(&pids) - cpu_before) / started.elapsed().as_secs_f64();
    let mut samples = Vec::new();
    while started.elapsed() < length {
        if share() > CPU_SHARE {
            thread::sleep(Duration::from_millis(20));
            continue;
        }
        round();
        samples.push(servers.map(|(_, server)| {
            let mut client = server.client();
            METRICS.map(|(field, _)| client.get_info_int(field))
        }));
    }
    let (count, percent) = (samples.len(), share() * 100.0);
    println!("{count} rounds in {length:?}, on {percent:.0}% of a core");
    assert!(count >= 40, "expected at least 40 rounds");

    let mut grown = Vec::new();
    for (server, (name, _)) in servers.iter().enumerate() {
        for (metric, (field, allowed)) in METRICS.iter().enumerate() {
            // A leak raises the minimum; buffers only cause temporary peaks above it.
            let minimums: Vec<_> = (samples.chunks(count.div_ceil(4)))
                .filter_map(|quarter| quarter.iter().map(|s| s[server][metric]).min())
                .collect();
            println!("{name} {field}, lowest in each quarter: {minimums:?}");
            if minimums[3] - minimums[1] > *allowed {
                grown.push((name, field));
            }
        }
    }
    assert!(grown.is_empty(), "memory grew: {grown:?}");
}

fn get_cpu_seconds(pids: &[u32]) -> f64 {
    let ticks = |pid: &u32| -> f64 {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("the process is running");
        let (_, after_name) = stat.rsplit_once(") ").unwrap();
        let user_and_system = after_name.split(' ').skip(11).take(2);
        user_and_system.map(|n| n.parse::<f64>().unwrap()).sum()
    };
    pids.iter().map(ticks).sum::<f64>() / 100.0
}
