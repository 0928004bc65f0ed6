//! Benchmarks serialock against its alternatives and prints the results as Markdown.
//!
//! A missed target is reported, not an error; a wrong reply is an error.

mod chart;
mod client;
mod cost;
mod external;
mod lua;
mod machine;
mod node;
mod pinned;
mod postgres;
mod report;
mod run;
mod sections;
mod stall;
mod stats;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::run::Run;

/// Times serialock beside its alternatives. REDIS_SERVER chooses the server.
#[derive(Parser)]
struct Arguments {
    /// The sections to run; all by default
    #[arg(value_parser = PossibleValuesParser::new(sections::ALL.iter().map(|section| section.0)))]
    sections: Vec<String>,
    /// Only the rows whose name (in the matrix, with its column's) has all these words
    #[arg(long, default_value = "", value_name = "WORDS")]
    rows: String,
    /// A smoke run, too small and short for its figures to mean anything
    #[arg(long)]
    quick: bool,
    /// Draw the headline comparisons to this file
    #[arg(long, value_name = "SVG")]
    chart: Option<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (_, max_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, max_files, max_files)?;

    let machine = machine::describe()?;
    println!("{machine}.");
    println!("CPU is that of the whole server process; figures are medians of interleaved rounds.");
    if arguments.quick {
        println!("**A quick run: sizes are scaled down, and the figures mean little.**");
    }

    let mut run = Run::new(arguments.quick, &arguments.rows);
    let mut failed = Vec::new();
    for &(name, section) in sections::ALL {
        if !arguments.sections.is_empty() && !arguments.sections.iter().any(|only| only == name) {
            continue;
        }
        let start = Instant::now();
        // The harness panics when a server dies; the other sections can still run.
        let outcome = catch_unwind(AssertUnwindSafe(|| section(&mut run)));
        match outcome.unwrap_or_else(|_| Err(anyhow!("see above"))) {
            Ok(()) => eprintln!("[{name}: {:.0?}]", start.elapsed()),
            Err(error) => {
                eprintln!("[{name} failed: {error:#}]");
                failed.push(name);
            }
        }
    }
    run.targets.print();
    if let Some(path) = &arguments.chart {
        chart::draw(path, &machine, &run.panels)?;
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
