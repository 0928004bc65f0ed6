//! One run's options and its results so far.

use std::time::Duration;

use crate::chart::Panel;
use crate::report::{Goal, Table};

pub struct Run {
    quick: bool,
    filter: Vec<String>,
    pub targets: Table,
    pub panels: Vec<Panel>,
}

impl Run {
    pub fn new(quick: bool, filter: &str) -> Self {
        let filter = filter.to_lowercase();
        Self {
            quick,
            filter: filter.split_whitespace().map(Into::into).collect(),
            targets: Table::new(
                "Targets",
                "Ratios are serialock's figure divided by the other's.",
                &["Measure", ">Target", ">Measured", "Verdict"],
            ),
            panels: Vec::new(),
        }
    }

    /// Whether every word of the filter is in the row's name.
    pub fn matches_filter(&self, row: &str) -> bool {
        let row = row.to_lowercase();
        self.filter.iter().all(|word| row.contains(word))
    }

    pub fn pick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// A count of keys or calls, scaled down for a quick run.
    pub fn count(&self, full: u64) -> u64 {
        self.pick(full, full.div_ceil(100))
    }

    pub fn millis(&self, full: u64) -> Duration {
        Duration::from_millis(full) / self.pick(1, 8)
    }

    pub fn rounds(&self, full: usize) -> usize {
        self.pick(full, 1)
    }

    pub fn target(&mut self, measure: &str, goal: Goal, measured: f64, unit: &str) {
        let cells = goal.evaluate(measured, unit);
        self.targets.row([measure.into()].into_iter().chain(cells));
    }

    /// Adds a comparison to the chart; serialock's bar comes first.
    pub fn add_chart_panel(
        &mut self,
        title: &str,
        unit: &'static str,
        bars: Vec<(&'static str, f64)>,
    ) {
        let title = title.into();
        self.panels.push(Panel { title, unit, bars });
    }
}
