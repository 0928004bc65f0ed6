//! `SERIAL.DEFINE`: an accepted definition can be stored, and an accepted `REPLACE` repeats no serial.
#![no_main]

use libfuzzer_sys::fuzz_target;
use serialock::commands::serial::definition::options::SeriesOptions;
use serialock::commands::serial::definition::replacement::check_replacement;
use serialock::commands::serial::definition::stored::{Definition, SeriesArguments};
use serialock::time::calendar::Calendar;
use serialock::time::zone::Zone;
use serialock_fuzz::{accepted, any_instant, arg, render};

// The text is the key and two definitions, one on each line, with `|` between the stored options.
fuzz_target!(|input: (u64, u64, &[u8])| {
    let (instant, number, text) = input;
    _ = SeriesOptions::decode(text);
    let mut lines = text.split(|byte| *byte == b'\n');
    let Some(key) = lines.next() else { return };
    let mut definitions = lines.filter_map(parse_definition);
    let (Some((definition, old)), Some((_, new))) = (definitions.next(), definitions.next()) else {
        return;
    };
    assert!(!old.find_difference(&new).is_some_and(|message| message.contains(['\r', '\n'])));
    if accepted(check_replacement(key, &definition, &new)).is_none() || old.cycle != new.cycle {
        return;
    }

    let now = Calendar::with_midnight_start(Zone::UTC, old.cycle)
        .business_time_at(any_instant(Zone::UTC, instant));
    let render_number = |options: &SeriesOptions, number| {
        render(&options.format.create_template(now), key, number, options.numbering.width)
    };
    let number = number % old.numbering.width_limit;
    let serial = render_number(&old, number);
    if let Some(reading) = new.format.parse_serial(key, &serial, now.date, now.year_start)
        && reading.number != number
        && reading.number < new.numbering.width_limit
    {
        assert_ne!(render_number(&new, reading.number), serial);
    }
});

fn parse_definition(line: &[u8]) -> Option<(Definition, SeriesOptions)> {
    let mut arguments = SeriesArguments::default();
    let [values @ .., _seeded, _gapless] = &mut arguments;
    for (argument, value) in values.iter_mut().zip(line.split(|byte| *byte == b'|')) {
        *argument = (!value.is_empty()).then(|| arg(value));
    }
    let options = accepted(SeriesOptions::parse(&arguments))?;
    let definition = Definition::new(&arguments, Vec::new());
    assert!(definition.is_valid());
    let decoded = SeriesOptions::decode(definition.get_encoded_arguments());
    assert_eq!(accepted(decoded).map(|decoded| decoded.find_difference(&options)), Some(None));
    Some((definition, options))
}
