//! `FORMAT`: whatever parses renders serials that read back, and that differ between periods.
#![no_main]

use libfuzzer_sys::fuzz_target;
use serialock::commands::serial::format::Format;
use serialock::time::calendar::{Calendar, Cycle, Reset};
use serialock::time::zone::Zone;
use serialock_fuzz::{accepted, any_instant, any_year_start, arg, render};

type Input<'a> = ([u64; 2], [u8; 2], u64, u8, &'a [u8], &'a [u8]);

fuzz_target!(|input: Input| {
    let (instants, year_start, number, width, key, text) = input;
    let Some(format) = accepted(Format::parse(arg(text))) else { return };
    let (number, width) = (number >> 1, usize::from(width % 19));
    let calendar = Calendar::with_midnight_start(
        Zone::UTC,
        Cycle { reset: Reset::Never, year_start: any_year_start(year_start) },
    );
    let [now, then] =
        instants.map(|choice| calendar.business_time_at(any_instant(Zone::UTC, choice)));

    let template = format.create_template(now);
    let serial = render(&template, key, number, width);
    assert_eq!(serial.len(), template.get_fixed_length(key) + width.max(number.to_string().len()));
    let reading = format
        .parse_serial(key, &serial, now.date, now.year_start)
        .expect("a format reads what it wrote");
    assert_eq!((reading.number, reading.has_wrong_check_digit), (number, false));

    // With no RESET given, an accepted format promises that no serial repeats.
    let Some(cycle) = accepted(format.resolve_cycle(None, now.year_start)) else { return };
    assert_eq!(reading.date.map_or(0, |date| cycle.period_of(date)), cycle.period_of(now.date));
    if cycle.period_of(then.date) != cycle.period_of(now.date) {
        assert_ne!(render(&format.create_template(then), key, number, width), serial);
    }
});
