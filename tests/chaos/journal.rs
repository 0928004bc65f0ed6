//! A scenario's faults, counters and violations.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::iter::Sum;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use harness::ClusterClient;

use crate::fault::Fault;

/// Further violations for the same fault are counted but not printed.
const MAX_PRINTED_PER_FAULT: u64 = 3;

pub struct Journal {
    scenario: String,
    /// Whether a crash can lose acknowledged writes. A sale must then reply `UNSURE`.
    may_lose_data: bool,
    /// Whether a server can be frozen for longer than its clients wait.
    pub allows_timeouts: bool,
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    faults: Vec<(Instant, Fault)>,
    /// Keyed by the number of faults that started before the violation.
    violations: BTreeMap<usize, u64>,
    counts: BTreeMap<&'static str, u64>,
    outages: Outages,
}

/// Milliseconds without a grant, by the fault and the command.
type Outages = BTreeMap<(Fault, &'static str), u64>;

impl Journal {
    pub fn new(scenario: String, may_lose_data: bool) -> Self {
        Self {
            scenario,
            may_lose_data,
            allows_timeouts: false,
            started: Instant::now(),
            state: Mutex::default(),
        }
    }

    /// Whether a primary may have lost orders to any fault so far.
    pub fn may_have_lost_data(&self) -> bool {
        self.may_lose_data || self.may_have_doubted()
    }

    pub fn may_have_doubted(&self) -> bool {
        self.state.lock().unwrap().faults.iter().any(|(_, fault)| fault.may_cause_doubt())
    }

    pub fn may_be_in_doubt(&self) -> bool {
        self.state.lock().unwrap().faults.last().is_some_and(|(_, fault)| fault.may_cause_doubt())
    }

    /// Whether `sale` may lack acknowledged orders and replies `UNSURE`.
    pub fn is_sale_in_doubt(&self, primary: &mut ClusterClient, sale: &str) -> bool {
        self.may_have_lost_data()
            && primary.call(format!("STOCK.CONFIRM {sale} unknown")).is_error("UNSURE")
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn record_fault(&self, fault: Fault) {
        let mut state = self.state.lock().unwrap();
        state.faults.push((Instant::now(), fault));
    }

    pub fn add_count(&self, description: &'static str, increment: u64) {
        *self.state.lock().unwrap().counts.entry(description).or_default() += increment;
    }

    /// Attributes the outage to the latest fault that started before `at`.
    pub fn record_outage(&self, command: &'static str, at: Instant, length: Duration) {
        let mut state = self.state.lock().unwrap();
        if let Some(&(_, fault)) = state.faults.iter().rfind(|(start, _)| *start <= at) {
            *state.outages.entry((fault, command)).or_default() += length.as_millis() as u64;
        }
    }

    pub fn record_violation(&self, description: impl Display) {
        self.record_violation_at(Instant::now(), description);
    }

    /// Records the violation, and prints it with the faults that preceded it.
    pub fn record_violation_at(&self, at: Instant, description: impl Display) {
        let mut state = self.state.lock().unwrap();
        let started_count = state.faults.partition_point(|(start, _)| *start <= at);
        let seen = state.violations.entry(started_count).or_default();
        *seen += 1;
        if *seen <= MAX_PRINTED_PER_FAULT {
            let latest = state.faults[..started_count].iter().rev().take(2);
            let latest: Vec<_> = latest
                .map(|(start, fault)| format!("{:.2?} after {fault:?}", at - *start))
                .collect();
            let (scenario, latest) = (&self.scenario, latest.join(", "));
            println!("VIOLATION {scenario}, fault {started_count} ({latest}): {description}");
        }
    }

    pub fn summary(&self) -> Summary {
        let state = self.state.lock().unwrap();
        let mut faults = BTreeMap::new();
        for (_, fault) in &state.faults {
            *faults.entry(*fault).or_default() += 1;
        }
        Summary {
            faults,
            counts: state.counts.clone(),
            outages: state.outages.clone(),
            violations: state.violations.values().sum(),
        }
    }
}

#[derive(Default)]
pub struct Summary {
    faults: BTreeMap<Fault, u64>,
    counts: BTreeMap<&'static str, u64>,
    outages: Outages,
    violations: u64,
}

impl Summary {
    pub fn count(&self, description: &str) -> u64 {
        self.counts.get(description).copied().unwrap_or(0)
    }

    pub fn numbers(&self) -> u64 {
        self.count("serials") + self.count("IDs")
    }

    pub fn violations(&self) -> u64 {
        self.violations
    }
}

impl Sum for Summary {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut total, part| {
            merge_counts(&mut total.faults, part.faults);
            merge_counts(&mut total.counts, part.counts);
            merge_counts(&mut total.outages, part.outages);
            total.violations += part.violations;
            total
        })
    }
}

fn merge_counts<K: Ord>(total: &mut BTreeMap<K, u64>, part: BTreeMap<K, u64>) {
    for (key, count) in part {
        *total.entry(key).or_default() += count;
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>10} faults", self.faults.values().sum::<u64>())?;
        for (fault, count) in &self.faults {
            write!(f, "{count:>14} {fault:?}")?;
            for ((_, command), ms) in self.outages.iter().filter(|((of, _), _)| of == fault) {
                write!(
                    f,
                    "; {command} was unavailable for {:.1} s each",
                    (ms / count) as f64 / 1000.0
                )?;
            }
            writeln!(f)?;
        }
        for (description, count) in &self.counts {
            writeln!(f, "{count:>10} {description}")?;
        }
        writeln!(f, "{:>10} violations", self.violations)
    }
}
