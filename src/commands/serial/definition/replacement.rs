//! Whether a new definition could repeat a serial of an earlier one.
//!
//! The counter continues, so no pair of a period and a number is issued again. Zones, `DAYSTART` and
//! `START` only choose such pairs. What remains is that two different pairs get the same text.

use serde_bytes::ByteBuf;

use super::options::{Overflow, SeriesOptions};
use super::stored::{Definition, MAX_REPLACED_COUNT};
use crate::commands::serial::format::Format;
use crate::invalid;
use crate::request::Result;
use crate::time::calendar::Reset;

/// Checks `new` against `definition`, which may have issued serials, and against all that it
/// replaced. Returns the list of replaced definitions for `new`.
pub fn check_replacement(
    key: &[u8],
    definition: &Definition,
    new: &SeriesOptions,
) -> Result<Vec<ByteBuf>> {
    let current = SeriesOptions::decode(definition.get_encoded_arguments())?;
    let (before, after) = (current.numbering, new.numbering);
    let is_same_or_wider_wrap =
        before.overflow == Overflow::Wrap && (after == before || after.width > before.width);
    if after.overflow == Overflow::Wrap && !is_same_or_wider_wrap {
        return Err(invalid!(
            "REPLACE could repeat a serial: OVERFLOW WRAP would return to numbers that the key has issued. Use another key"
        ));
    }
    if new.format.repeats_across_periods(new.cycle)
        && !current.format.repeats_across_periods(new.cycle)
    {
        return Err(invalid!(
            "REPLACE could repeat a serial: FORMAT has no year, and the numbers restart with RESET {}. Add the date, or use another key",
            new.cycle.reset.name()
        ));
    }
    let get_layout =
        |options: &SeriesOptions| (options.format.clone(), options.numbering.get_digit_counts());
    let (new_format, new_digit_counts) = get_layout(new);
    let mut replaced = Vec::new();
    for encoded in definition
        .replaced
        .iter()
        .map(|encoded| &encoded[..])
        .chain([definition.get_encoded_arguments()])
    {
        let earlier = SeriesOptions::decode(encoded)?;
        let (format, digit_counts) = get_layout(&earlier);
        if format == new_format && digit_counts == new_digit_counts {
            continue;
        }
        let has_periods = new.cycle.reset != Reset::Never;
        if Format::may_overlap(
            (&format, digit_counts),
            (&new_format, new_digit_counts.clone()),
            key,
            has_periods,
        ) {
            return Err(invalid!(
                "REPLACE could repeat a serial that the key issued with {}: give the new FORMAT some text or a length that the earlier one cannot have",
                earlier.describe_layout()
            ));
        }
        replaced.push(ByteBuf::from(encoded));
    }
    if replaced.len() > MAX_REPLACED_COUNT {
        return Err(invalid!(
            "the key has had {MAX_REPLACED_COUNT} other formats or widths, which is the limit: use one of them, or another key"
        ));
    }
    Ok(replaced)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use fastrand::Rng;

    use super::*;
    use crate::commands::serial::definition::stored::SeriesArguments;
    use crate::request::{Arg, Text};
    use crate::time::calendar::Calendar;
    use crate::time::zone::Zone;

    fn generate_definition(rng: &mut Rng, reset: &str) -> Option<(Definition, SeriesOptions)> {
        let parts = ["", "", "", "1", "27", "A", "{key}", "{yy}", "{yy+1}", "{luhn}"];
        let mut segments =
            ["{n}", parts[rng.usize(..parts.len())], parts[rng.usize(..parts.len())]];
        rng.shuffle(&mut segments);
        let (width, format) = (rng.u8(0..4).to_string(), segments.concat());
        let overflow = ["ERROR", "GROW"][rng.usize(..2)];
        let mut arguments = SeriesArguments::default();
        for (index, value) in [(0, &*width), (1, &format), (2, reset), (6, overflow)] {
            arguments[index] = Some(Arg::new("", value.as_bytes()));
        }
        let options = SeriesOptions::parse(&arguments).ok()?;
        (reset == "NEVER" || options.format.get_finest_period().is_some())
            .then(|| (Definition::new(&arguments, Vec::new()), options))
    }

    /// Maps each serial to its period and number, for the numbers below 300 of 2027 and 2028.
    fn render_all(options: &SeriesOptions) -> HashMap<Vec<u8>, (i32, u64)> {
        let calendar = Calendar::with_midnight_start(Zone::UTC, options.cycle);
        let limit = options.numbering.get_kind().get_limit().unwrap_or(u64::MAX).min(300);
        let mut serials = HashMap::new();
        for now in [1_800_000_000_000, 1_840_000_000_000] {
            let template = options.format.create_template(calendar.business_time_at(now));
            for number in 0..limit {
                let mut serial = Text::new();
                template.render(b"2", number, options.numbering.width, &mut serial);
                serials.insert(serial.to_vec(), (calendar.period_at(now), number));
            }
        }
        serials
    }

    #[test]
    fn accepted_replacement_never_gives_one_text_to_two_numbers() {
        let (rng, mut counts) = (&mut Rng::with_seed(0), [0; 2]);
        for reset in ["NEVER", "YEAR"].into_iter().cycle().take(4000) {
            let Some(((definition, old), (_, new))) =
                generate_definition(rng, reset).zip(generate_definition(rng, reset))
            else {
                continue;
            };
            let old_serials = render_all(&old);
            let repeats = render_all(&new)
                .iter()
                .any(|(serial, new)| old_serials.get(serial).is_some_and(|old| old != new));
            let is_accepted = check_replacement(b"2", &definition, &new).is_ok();
            assert!(
                !(repeats && is_accepted),
                "{} then {}",
                old.describe_layout(),
                new.describe_layout()
            );
            counts[0] += usize::from(is_accepted);
            counts[1] += usize::from(repeats);
        }
        assert!(counts.iter().all(|count| *count > 100), "accepted and repeating: {counts:?}");
    }
}
