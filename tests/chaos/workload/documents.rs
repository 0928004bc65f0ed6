//! Documents numbered with `FOR`, each resent until it gets a reply, get exactly 1 to N.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use harness::{ClusterClient, wait_for_value};

use super::Workload;
use crate::client::ChaosClient;
use crate::journal::Journal;

const NAMES_PER_ROUND: usize = 3;

#[derive(Default)]
pub struct Documents(Mutex<BTreeMap<&'static str, Assignments>>);

/// One key's documents, which are named 0, 1 and so on.
#[derive(Default)]
struct Assignments {
    name_count: u64,
    pending: Vec<u64>,
    received: BTreeMap<u64, i64>,
}

fn format_command(tag: &str, name: u64) -> String {
    format!("SERIAL.NEXT invoice:{{{tag}}} 0 FORMAT {{n}} FOR {name}")
}

impl Documents {
    fn with_assignments<T>(
        &self,
        tag: &'static str,
        body: impl FnOnce(&mut Assignments) -> T,
    ) -> T {
        body(self.0.lock().unwrap().entry(tag).or_default())
    }

    fn request_number(&self, caller: &mut ChaosClient, name: u64) -> Option<()> {
        let number = caller.call(&format_command(caller.tag, name)).map(|reply| reply.number());
        self.with_assignments(caller.tag, |assignments| {
            match (number, assignments.received.get(&name)) {
                (None, None) => assignments.pending.push(name),
                (Some(number), None) => drop(assignments.received.insert(name, number)),
                (Some(number), Some(received)) if number != *received => caller
                    .journal
                    .record_violation(format!("document {name} had {received}, and now {number}")),
                _ => {}
            }
        });
        number.map(drop)
    }
}

impl Workload for Documents {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        let mut name = 0;
        for _ in 0..NAMES_PER_ROUND {
            name = self.with_assignments(caller.tag, |assignments| {
                assignments.pending.pop().unwrap_or_else(|| {
                    assignments.name_count += 1;
                    assignments.name_count - 1
                })
            });
            self.request_number(caller, name)?;
        }
        let earlier = name.saturating_sub(caller.rng.u64(..100));
        self.request_number(caller, earlier)
    }

    fn audit(&self, primary: &mut ClusterClient, journal: &Journal) {
        for (tag, assignments) in self.0.lock().unwrap().iter_mut() {
            for name in assignments.pending.drain(..) {
                let answer = || {
                    Some(primary.call(format_command(tag, name)))
                        .filter(|reply| reply.code().is_none())
                };
                let number = wait_for_value("the document is numbered", answer).number();
                assignments.received.entry(name).or_insert(number);
            }
            let numbers = BTreeSet::from_iter(assignments.received.values().copied());
            if !numbers.iter().copied().eq(1..=assignments.name_count as i64) {
                let (count, last) = (numbers.len(), numbers.last());
                journal.record_violation(format!(
                    "{} documents have {count} numbers, up to {last:?}",
                    assignments.name_count
                ));
            }
            let (mut cursor, mut stored) = (None, Vec::new());
            while cursor != Some(0) {
                let page =
                    primary.call(format!("SERIAL.SCAN invoice:{{{tag}}} {}", cursor.unwrap_or(0)));
                let entries = page.array()[1].array().iter();
                stored.extend(entries.map(|entry| {
                    (entry.field("serial").number(), entry.field("name").number() as u64)
                }));
                cursor = Some(page.array()[0].number());
            }
            let received = BTreeSet::from_iter(
                assignments.received.iter().map(|(name, number)| (*number, *name)),
            );
            if !stored.into_iter().eq(received) {
                journal.record_violation(format!(
                    "SERIAL.SCAN differs from the replies to the clients of {tag}"
                ));
            }
            journal.add_count("documents", assignments.name_count);
        }
    }
}
