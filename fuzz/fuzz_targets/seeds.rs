//! `SERIAL.SEED` and `ID.SEED`: any value is rejected or can be stored, and a real serial is never
//! missed.
#![no_main]

use libfuzzer_sys::fuzz_target;
use serialock::codec;
use serialock::commands::serial::counter::kind::CounterKind;
use serialock::commands::serial::counter::record::{CounterRecord, NUMBER_UPPER_BOUND};
use serialock::commands::serial::format::Format;
use serialock::commands::serial::id::layout::parse_seed;
use serialock::commands::serial::seed::list::Seed;
use serialock::commands::serial::seed::parser::SeedParser;
use serialock::time::calendar::{Calendar, Reset, YearStart};
use serialock_fuzz::{accepted, any_instant, any_year_start, any_zone, arg, render};

// The text is the key, the format (empty for the default) and then values, one on each line.
fuzz_target!(|input: (u16, u64, u64, u64, [u8; 4], &[u8])| {
    let (zone, instant, margin, number, [month, day, reset, width], text) = input;
    let mut lines = text.split(|byte| *byte == b'\n');
    let (Some(key), Some(format)) = (lines.next(), lines.next()) else { return };
    let format = accepted(Format::parse(arg(format)));
    let (zone, margin, number) = (any_zone(zone), margin >> 1, number >> 1);
    let now = any_instant(zone, instant);
    let read = |value: &[u8], margin| {
        let (format, year_start) = (format.as_ref(), Some(YearStart::JANUARY));
        let parser = SeedParser {
            key,
            format,
            defined_format: None,
            margin,
            now,
            zone,
            year_start,
            date: None,
            reset: None,
            kind: None,
        };
        accepted(parser.parse(arg(value)))
    };

    // The other options, and an existing key's state, add more ways to reject a value.
    for value in lines.clone() {
        let parser = SeedParser {
            key,
            format: format.as_ref().filter(|_| reset % 16 < 8),
            defined_format: format.as_ref(),
            margin,
            now,
            zone,
            year_start: (month < 128).then(|| any_year_start([month, day])),
            date: (day < 128).then(|| {
                zone.to_local_time(now + i64::from(width as i8) * 86_400_000).date_naive()
            }),
            reset: Reset::NAMES.get(usize::from(reset % 8)).map(|(_, reset)| *reset),
            kind: (width < 128)
                .then_some(CounterKind::Serial { width: width % 19, is_bounded: reset < 128 }),
        };
        let as_id = parse_seed(arg(value), (number >> 21) as i64, now).ok();
        for seed in [accepted(parser.parse(arg(value))), as_id].into_iter().flatten() {
            assert!(seed.floor <= NUMBER_UPPER_BOUND);
        }
    }

    let seeds: Vec<_> = lines.filter_map(|value| read(value, margin)).collect();
    assert!(seeds.iter().all(|seed| (margin..=NUMBER_UPPER_BOUND).contains(&seed.floor)));
    let mut record = CounterRecord::default();
    seeds.iter().for_each(|seed| record.add_seed(*seed));
    assert_eq!(
        codec::decode_one(&codec::encode(std::slice::from_ref(&record))).as_ref(),
        Ok(&record)
    );
    for reset in Reset::NAMES.map(|(_, reset)| reset) {
        let calendar = Calendar::with_midnight_start(zone, reset);
        let period = calendar.period_at(now);
        assert!(seeds.iter().all(|seed| seed.get_period(&calendar) <= period));
        let is_current = |seed: &&Seed| seed.get_period(&calendar) == period;
        let highest = seeds.iter().filter(is_current).map(|seed| seed.floor).max();
        assert!(record.seeds.get_floor(&calendar, period) >= highest.unwrap_or(0));
    }

    let written = format.clone().unwrap_or_default();
    let Some(cycle) = accepted(written.resolve_cycle(None, YearStart::JANUARY)) else { return };
    let calendar = Calendar::with_midnight_start(zone, cycle);
    let serial = render(&written.create_template(calendar.business_time_at(now)), key, number, 7);
    if number > 0 && arg(&serial).to_plain_bytes().is_ok() {
        let seed = read(&serial, 0).expect("a serial issued just now is a seed");
        assert_eq!((seed.get_period(&calendar), seed.floor), (calendar.period_at(now), number + 1));
    }
});
