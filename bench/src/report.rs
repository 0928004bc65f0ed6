//! Markdown on standard output.

/// Three significant digits, or the whole integer part with thousands separators.
pub fn format_figure(value: f64) -> String {
    if value.abs() < 99.95 && value.fract() != 0.0 {
        let decimals = (2.0 - value.abs().log10().floor()).clamp(1.0, 3.0) as usize;
        return format!("{value:.decimals$}");
    }
    let mut text = format!("{value:.0}");
    let first = usize::from(value < 0.0);
    for at in (first + 1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

pub struct Table {
    title: String,
    note: String,
    /// A leading `>` aligns a column to the right.
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, note: &str, columns: &[impl ToString]) -> Self {
        Self {
            title: title.into(),
            note: note.into(),
            columns: columns.iter().map(ToString::to_string).collect(),
            rows: Vec::new(),
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    pub fn figures(&mut self, labels: &[&str], figures: &[f64]) {
        let labels = labels.iter().map(ToString::to_string);
        self.row(labels.chain(figures.iter().copied().map(format_figure)));
    }

    /// Prints nothing if the filter left no rows.
    pub fn print(&self) {
        if self.rows.is_empty() {
            return;
        }
        let columns = self.columns.iter();
        let names: Vec<_> = columns.clone().map(|at| at.trim_start_matches('>')).collect();
        let rules: String =
            columns.map(|at| if at.starts_with('>') { "--:|" } else { "---|" }).collect();
        println!("\n### {}\n\n{}\n", self.title, self.note);
        println!("| {} |\n|{rules}", names.join(" | "));
        for row in &self.rows {
            println!("| {} |", row.join(" | "));
        }
    }
}

#[derive(Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
}

impl Goal {
    /// The target, the measurement and the verdict.
    pub fn evaluate(self, measured: f64, unit: &str) -> [String; 3] {
        let (sign, bound, met) = match self {
            Self::AtMost(bound) => ('≤', bound, measured <= bound),
            Self::AtLeast(bound) => ('≥', bound, measured >= bound),
        };
        [
            format!("{sign} {}{unit}", format_figure(bound)),
            format!("{}{unit}", format_figure(measured)),
            if met { "met" } else { "**missed**" }.into(),
        ]
    }
}
