//! Whether a busy serial ever waits for the ledger after its first call.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::client::Expect::{Integer, Text};
use crate::client::{LoadGenerator, Names, Plan, Step};
use crate::node::Node;
use crate::report::{Goal, Table};
use crate::run::Run;
use crate::stats::quantile;

const NEXT: Step = ("SERIAL.NEXT $key 9", Text);
const INCR: Step = ("INCR $key", Integer);
const MAX_WAITS_ON_RAMP_UP: f64 = 5.0;

/// Calls per second, or `None` for one connection's maximum rate, and the duration in milliseconds.
type Phase = (Option<u32>, u64);

struct Traffic {
    name: &'static str,
    step: Step,
    /// Runs after the first call and before the measurement.
    warm_up: Option<Phase>,
    measured: Phase,
    max_waits: Option<f64>,
}

#[rustfmt::skip]
const TRAFFIC: &[Traffic] = &[
    Traffic { name: "SERIAL.NEXT, flat out", step: NEXT, warm_up: None, measured: (None, 2000), max_waits: Some(0.0) },
    Traffic { name: "INCR, flat out", step: INCR, warm_up: None, measured: (None, 2000), max_waits: None },
    Traffic { name: "SERIAL.NEXT, 300/s then 30,000/s", step: NEXT, warm_up: Some((Some(300), 2000)), measured: (Some(30_000), 2000), max_waits: Some(MAX_WAITS_ON_RAMP_UP) },
    Traffic { name: "INCR, 300/s then 30,000/s", step: INCR, warm_up: Some((Some(300), 500)), measured: (Some(30_000), 2000), max_waits: None },
];

pub fn run(run: &mut Run) -> Result<()> {
    let mut table = Table::new(
        "A hot key after its first call",
        "One connection, unpipelined, on a new key. A wait is a call that found no reservation ready.",
        &["Traffic", ">Calls", ">Waits", ">p50 µs", ">p99.9 µs", ">Max µs"],
    );
    for traffic in TRAFFIC {
        if !run.matches_filter(traffic.name) {
            continue;
        }
        let node = Node::start_standalone();
        let plan = Plan::new(&node, Names::ONE_KEY, &[traffic.step])?;
        let mut connection = node.connect_group(1)?;
        LoadGenerator::new(&plan, 0..1, 1).run(&mut connection)?;
        let mut run_phase = |(rate, millis): Phase| {
            let Some(rate) = rate else {
                return LoadGenerator::for_duration(&plan, run.millis(millis)).run(&mut connection);
            };
            let (start, mut times) = (Instant::now(), Vec::new());
            while start.elapsed() < run.millis(millis) {
                if start.elapsed() >= Duration::from_secs(times.len() as u64) / rate {
                    times.extend(LoadGenerator::new(&plan, 0..1, 1).run(&mut connection)?);
                }
            }
            Ok(times)
        };
        traffic.warm_up.map(&mut run_phase).transpose()?;
        let earlier_waits = node.get_info("serialock_serial_waits");
        let times = run_phase(traffic.measured)?;
        let waits = node.get_info("serialock_serial_waits") - earlier_waits;
        let [p50, p999, max] = [0.5, 0.999, 1.0].map(|share| quantile(&times, share) * 1e3);
        table.figures(&[traffic.name], &[times.len() as f64, waits, p50, p999, max]);
        if let Some(max_waits) = traffic.max_waits {
            let measure = format!("{}: calls that waited", traffic.name);
            run.target(&measure, Goal::AtMost(max_waits), waits, "");
        }
    }
    table.print();
    Ok(())
}
