//! The merge laws of the serial commands' records. Proposals, cursor checkpoints and backup markers
//! are never imported, so they have no merge.

use fastrand::Rng;

use super::counter::gc_watermark::GcWatermark;

use super::counter::period_history::PeriodHistory;
use super::counter::record::CounterRecord;
use super::definition::stored::Definition;
use super::document::assignment::Assignment;
use super::document::assignment_store::AssignmentPage;
use super::seed::list::{Seed, SeedTime};
use crate::ledger::merge_laws::check_merge_laws;
use crate::ledger::{MergeSource, Record};
use crate::request::Arg;
use crate::time::calendar::{Calendar, Day, Reset, YearStart};
use crate::time::clock::WallTime;
use crate::time::zone::Zone;

const SOURCES: [MergeSource; 3] = [MergeSource::Upstream, MergeSource::Member, MergeSource::Shard];

fn generate_assignment(rng: &mut Rng, position: u64) -> Assignment {
    let (issued_at, document) = (WallTime(rng.i64(0..2)), vec![rng.u8(0..2)]);
    Assignment { position, issued_at, retention: rng.i64(1..3), document, serial: Vec::new() }
}

fn generate_history(rng: &mut Rng) -> Box<PeriodHistory> {
    let mut history = PeriodHistory::new(rng.i32(0..2), rng.i32(0..2));
    history.has_future_numbers = rng.bool();
    (0..rng.u8(0..3)).for_each(|_| history.mark_recovered(rng.i32(0..3), WallTime(rng.i64(0..3))));
    Box::new(history)
}

/// Generates a daily counter with ceilings in the first `period_count` days, and seeds in the first
/// `seed_day_count` days.
fn generate_counter(rng: &mut Rng, period_count: Day, seed_day_count: Day) -> CounterRecord {
    let mut record = CounterRecord::with_generation(rng.u64(0..3));
    for _ in 0..rng.i32(0..period_count) {
        record.cycle = Some(Reset::Day.into());
        record.raise_ceiling(rng.i32(0..period_count), rng.u64(1..4));
    }
    for _ in 0..rng.i32(0..seed_day_count) {
        let day = rng.i32(0..seed_day_count);
        let time =
            if rng.bool() { SeedTime::On(day) } else { SeedTime::At(i64::from(day) * 86_400_000) };
        record.add_seed(Seed { time, floor: rng.u64(0..4) });
    }

    for _ in 0..rng.u8(0..3) {
        let width = Arg::new("width", [b"4", b"5"][rng.usize(0..2)]);
        record.set_definition(Definition::new(&[Some(width); _], Vec::new()));
    }
    record.seeds_year_start = rng.bool().then(|| YearStart { month: rng.u8(1..3), day: 1 });
    if record.cycle.is_some() && rng.bool() {
        record.set_kind(rng.bool());
    }
    if rng.bool() {
        let (log_id, position) = (rng.u64(0..2), rng.u64(0..2));
        record.record_assignment(log_id, &generate_assignment(rng, position));
    }
    record
}

#[test]
fn watermarks_and_assignment_pages_obey_the_merge_laws() {
    for source in SOURCES {
        check_merge_laws(source, |rng| GcWatermark {
            generation: rng.u64(0..3),
            period_end: rng.i32(0..3),
        });
        check_merge_laws(source, |rng| {
            let generate = |position| rng.bool().then(|| generate_assignment(rng, position));
            AssignmentPage((0..3).filter_map(generate).collect())
        });
    }
}

/// The laws need one cycle, and seeds that fit their lists. The next tests cover the other records.
#[test]
fn counters_obey_the_merge_laws() {
    for source in SOURCES {
        check_merge_laws(source, |rng| generate_counter(rng, 9, 8));
        check_merge_laws(source, |rng| {
            let mut record = generate_counter(rng, 4, 8);
            record.period_history = rng.bool().then(|| generate_history(rng));
            record
        });
    }
}

#[test]
fn compaction_in_a_merge_never_lowers_a_ceiling_or_the_highest_seed() {
    let (rng, calendar) =
        (&mut Rng::with_seed(0), Calendar::with_midnight_start(Zone::UTC, Reset::Never));
    for _ in 0..2000 {
        let copies = [(); 3].map(|()| {
            let mut record = generate_counter(rng, 12, 40);
            record.period_history = rng.bool().then(|| generate_history(rng));
            record
        });
        let mut merged = CounterRecord::default();
        copies
            .iter()
            .for_each(|copy| Record::merge(&mut merged, copy.clone(), MergeSource::Member));
        assert_eq!(merged.validate(), Ok(()));
        for copy in &copies {
            assert!(merged.seeds.get_floor(&calendar, 0) >= copy.seeds.get_floor(&calendar, 0));
            for period in (0..12).filter(|period| merged.check_period(*period).is_ok()) {
                assert!(merged.get_ceiling(period) >= copy.get_ceiling(period));
            }
        }
    }
}

#[test]
fn of_two_cycles_the_later_generation_wins_and_a_tie_keeps_the_local_one() {
    let create = |generation, reset: Reset| {
        let mut record = CounterRecord::with_generation(generation);
        record.cycle = Some(reset.into());
        record.raise_ceiling(0, 10 + reset as u64);
        record
    };
    for source in SOURCES {
        for (generation, is_replaced) in [(0, false), (1, false), (2, true)] {
            let (local, incoming) = (create(1, Reset::Day), create(generation, Reset::Month));
            let mut merged = local.clone();
            Record::merge(&mut merged, incoming.clone(), source);
            assert_eq!(merged, if is_replaced { incoming } else { local });
        }
    }
}
