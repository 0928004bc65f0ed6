//! No serial or ID is issued twice. `INCR`, the negative control, does produce duplicates.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use harness::Reply;

use super::Workload;
use crate::client::ChaosClient;

pub struct Numbers<'a> {
    seen: Mutex<HashMap<String, Seen>>,
    /// How many times the transient keys were retired, and when last.
    generation: Mutex<(u64, Instant)>,
    total: &'a AtomicU64,
    /// The tags whose series has a confirmed definition.
    defined_tags: Mutex<HashSet<&'static str>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Serial,
    Id,
    Incr,
}

impl<'a> Numbers<'a> {
    pub fn new(total: &'a AtomicU64) -> Self {
        Self {
            seen: Mutex::default(),
            generation: Mutex::new((0, Instant::now())),
            total,
            defined_tags: Mutex::default(),
        }
    }

    pub fn retire_transient_keys(&self) {
        let mut generation = self.generation.lock().unwrap();
        *generation = (generation.0 + 1, Instant::now());
    }

    /// One of a growing set of keys, so that there are first calls in the middle of every fault.
    fn choose_transient_key(&self, caller: &mut ChaosClient) -> String {
        let (generation, since) = *self.generation.lock().unwrap();
        let index = caller.rng.u128(..=since.elapsed().as_millis() / 100);
        format!("passing:{{{}}}:{generation}:{index}", caller.tag)
    }

    /// Defines the series once, so that a fault that loses the definition is a violation.
    fn request_defined_serials(&self, caller: &mut ChaosClient) -> Option<()> {
        let key = format!("defined:{{{}}}", caller.tag);
        if caller.journal.may_be_in_doubt()
            || !self.defined_tags.lock().unwrap().contains(caller.tag)
        {
            caller.call(&format!("SERIAL.DEFINE {key} 3 FORMAT {{n}}{{luhn}} OVERFLOW GROW"))?;
            self.defined_tags.lock().unwrap().insert(caller.tag);
        }
        self.request_numbers(caller, Source::Serial, &key, "SERIAL.NEXT KEY ", 2)
    }

    /// Calls once, then `pipelined_count` times in a pipeline. `KEY` in `line` is replaced by
    /// `key`.
    fn request_numbers(
        &self,
        caller: &mut ChaosClient,
        source: Source,
        key: &str,
        line: &str,
        pipelined_count: usize,
    ) -> Option<()> {
        let line = line.replace("KEY ", &format!("{key} "));
        let mut replies = vec![caller.call(&line)?];
        replies.extend(caller.pipeline(&line, pipelined_count));
        if let Some(count) = line.strip_suffix(" RANGE").and_then(|rest| rest.rsplit(' ').next()) {
            let expand = |first: Reply| (first.number()..).take(count.parse().unwrap());
            replies = replies
                .into_iter()
                .flat_map(expand)
                .map(|id| Reply::Text(id.to_string().into()))
                .collect();
        }
        let numbers: Vec<_> = (replies.iter())
            .flat_map(|reply| match reply {
                Reply::Array(batch) => batch.as_slice(),
                single => std::slice::from_ref(single),
            })
            .collect();

        let mut seen = self.seen.lock().unwrap();
        let seen = seen.entry(key.into()).or_default();
        for number in &numbers {
            // A server in doubt may use a count again, in a later second.
            let is_new_id = source == Source::Id && seen.insert(number.number());
            if seen.insert(source.identity(number))
                || (is_new_id && caller.journal.may_have_doubted())
            {
                continue;
            }
            if source == Source::Incr {
                caller.journal.add_count("repeats by INCR, the control", 1);
            } else {
                let port = caller.port();
                (caller.journal)
                    .record_violation(format!("port {port} repeated {number:?} of {key}"));
            }
        }
        caller.journal.add_count(source.name(), numbers.len() as u64);
        if source != Source::Incr {
            self.total.fetch_add(numbers.len() as u64, SeqCst);
        }
        Some(())
    }
}

impl Workload for Numbers<'_> {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        use Source::{Id, Incr, Serial};
        let tag = caller.tag;
        let persistent_key = |name: &str| format!("{name}:{{{tag}}}");
        let dated = "SERIAL.NEXT KEY 10 FORMAT {yyyyMMdd}{n}";
        let batch = format!("{dated} COUNT {}", caller.rng.u8(1..100));
        // A narrow serial has small reservations, so it frequently waits for the disk and the
        // replicas.
        let narrow = "SERIAL.NEXT KEY 3 FORMAT {n} OVERFLOW GROW";
        let script =
            r#"EVAL "return redis.pcall('SERIAL.NEXT', KEYS[1], 0, 'FORMAT', '{n}')" 1 KEY "#;
        let id = "ID.NEXT KEY EPOCH 2024-01-01T00:00:00Z COUNT 10";
        let range = format!("{id} RANGE");
        let calls = [
            (Incr, persistent_key("incr"), "INCR KEY ", 1),
            (Serial, persistent_key("hot"), dated, 8),
            (Serial, persistent_key("hot"), &batch, 0),
            (Id, persistent_key("id"), id, 2),
            (Id, persistent_key("id"), &range, 1),
            (Serial, persistent_key("narrow"), narrow, 2),
            (Serial, persistent_key("scripted"), script, 0),
            (Serial, self.choose_transient_key(caller), &batch, 0),
        ];
        // One error does not end the round: the other keys may still have reserved numbers.
        let outcomes = calls.map(|(source, key, line, pipelined_count)| {
            self.request_numbers(caller, source, &key, line, pipelined_count)
        });
        outcomes.into_iter().chain([self.request_defined_serials(caller)]).collect()
    }
}

impl Source {
    fn name(self) -> &'static str {
        match self {
            Self::Serial => "serials",
            Self::Id => "IDs",
            Self::Incr => "numbers by INCR, the control",
        }
    }

    /// The value that must be unique. For an ID that is its day and count, since the seconds would
    /// hide a duplicate count. The epoch is a midnight.
    fn identity(self, reply: &Reply) -> i64 {
        match self {
            Self::Serial => reply.number(),
            Self::Id => {
                let id = reply.number();
                (((id >> 32) / 86_400) << 32) | (id & 0xffff_ffff)
            }
            Self::Incr => reply.int(),
        }
    }
}

/// A set of numbers that mostly come in runs: a sparse bitmap.
#[derive(Default)]
struct Seen(HashMap<i64, u64>);

impl Seen {
    /// Whether the number is new.
    fn insert(&mut self, number: i64) -> bool {
        let (word, bit) = (self.0.entry(number / 64).or_default(), 1 << (number % 64));
        let new = *word & bit == 0;
        *word |= bit;
        new
    }
}
