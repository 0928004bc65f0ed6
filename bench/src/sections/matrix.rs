//! Every command and error against its alternatives, changing one condition at a time.

use anyhow::{Context, Result};

use crate::cost::{BenchmarkRunner, NOOP, Row, Sampling, Setting, cache, job, lock, serial, stock};
use crate::report::{Table, format_figure};
use crate::run::Run;

const CONDITIONS: &[(&str, Setting)] = &[
    ("Pipelined", Setting::PIPELINED),
    ("One at a time", Setting::ONE_AT_A_TIME),
    ("From a script", Setting::SCRIPTED),
    ("NOTIFY", Setting::NOTIFIED),
    ("AOF and replica", Setting::REPLICATED),
    ("100,000 keys", Setting::keys(100_000)),
    ("512-byte names", Setting::long_names()),
];

const COMMAND_GROUPS: &[&[Row]] =
    &[&[&[NOOP]], serial::ROWS, lock::ROWS, job::ROWS, stock::ROWS, cache::ROWS];

const NOTE: &str = "Server CPU per call in µs: serialock / each alternative. Each column changes \
    one thing from the first. With a replica, grants are `ASYNC`, except ‡, where both sides wait \
    for it. † writes to the ledger's disk; on one connection, calls that wait for it share a commit \
    only with `NOTIFY`. From a script, a plain command is wrapped in one, a Lua alternative runs as \
    it is, and † is not pipelined. With 100,000 keys each fixture has that many, and a call that \
    needs a new key makes it among them.";

/// The contenders that the server supports, with their nanoseconds per call.
type Cell = Vec<(&'static str, f64)>;

pub fn run(run: &mut Run) -> Result<()> {
    let rows = COMMAND_GROUPS.concat();
    let mut columns = Vec::new();
    for &(condition, setting) in CONDITIONS {
        let cells = measure(run, condition, setting, &rows)?;
        if cells.iter().any(|cell| !cell.is_empty()) {
            columns.push((condition, cells));
        }
    }
    print_costs(&columns);
    print_gaps(&columns);
    Ok(())
}

fn measure(run: &Run, condition: &str, setting: Setting, rows: &[Row]) -> Result<Vec<Cell>> {
    let one_key = setting.key_count() == 1;
    let is_selected = |row: &Row| {
        let spreads = row[0].fixture.members.is_empty();
        (one_key || spreads) && run.matches_filter(&format!("{} {condition}", row[0].name))
    };
    let mut cells = vec![Cell::new(); rows.len()];
    if !rows.iter().any(is_selected) {
        return Ok(cells);
    }
    let sampling = Sampling { rounds: run.rounds(5), round: run.millis(30) };
    let mut runner = BenchmarkRunner::new(setting.scaled(|keys| run.count(keys)))?;
    for (row, cell) in rows.iter().zip(&mut cells).filter(|(row, _)| is_selected(row)) {
        if !runner.applies_to(&row[0]) {
            continue;
        }
        runner.expect_commits(row[0].name.contains('†'));
        let mut loads = row.to_vec();
        loads.retain(|load| runner.supports(load));
        let costs = runner
            .compare(&loads, sampling)
            .with_context(|| format!("{}, {condition}", row[0].name))?;
        cell.extend(loads.iter().map(|load| load.name).zip(costs));
        if one_key {
            runner.flush();
        }
    }
    Ok(cells)
}

fn print_costs(columns: &[(&str, Vec<Cell>)]) {
    let mut names = vec!["Call".to_owned(), "Beside".to_owned()];
    names.extend(columns.iter().map(|(condition, _)| format!(">{condition}")));
    let mut table = Table::new("Every command", NOTE, &names);
    for row in 0..columns.first().map_or(0, |(_, cells)| cells.len()) {
        let cells = columns.iter().map(|(_, cells)| &cells[row]);
        let Some((ours, peers)) = cells.clone().find_map(|cell| cell.split_first()) else {
            continue;
        };
        let peers: Vec<_> = peers.iter().map(|peer| peer.0).collect();
        let labels = [ours.0.into(), peers.join(" / ")];
        table.row(labels.into_iter().chain(cells.map(|cell| {
            let costs: Vec<_> = cell.iter().map(|(_, ns)| microseconds(*ns)).collect();
            costs.join(" / ")
        })));
    }
    table.print();
}

fn microseconds(nanoseconds: f64) -> String {
    match nanoseconds / 1e3 {
        small if small < 1.0 => format!("{small:.2}"),
        large => format_figure(large),
    }
}

/// Ranks the calls by their worst ratio to their cheapest alternative.
fn print_gaps(columns: &[(&str, Vec<Cell>)]) {
    let mut gaps = Vec::new();
    for (condition, cells) in columns {
        for (&(call, ours), peers) in cells.iter().filter_map(|cell| cell.split_first()) {
            if let Some(&(peer, theirs)) = peers.iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
                gaps.push(([call, condition, peer], [ours, theirs, ours / theirs]));
            }
        }
    }
    gaps.sort_by(|(_, a), (_, b)| b[2].total_cmp(&a[2]));
    let mut table = Table::new(
        "Largest gaps",
        "The calls that cost most against their cheapest alternative, each in its worst column.",
        &["Call", "Column", "Beside", ">ns", ">Its ns", ">Ratio"],
    );
    let mut seen = std::collections::HashSet::new();
    gaps.retain(|(labels, _)| seen.insert(labels[0]));
    for (labels, figures) in gaps.iter().take(12) {
        table.figures(labels, figures);
    }
    table.print();
}
