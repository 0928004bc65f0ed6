//! Completes a format and prints its pattern, for the suggestion in an error message.

use super::field::{Field, Style};
use super::segments::{Format, Segment};

/// A field, and the finer fields that require it.
const REQUIRED_BY: [(Field, &[Field]); 6] = [
    (Field::Second, &[Field::Millisecond]),
    (Field::Minute, &[Field::Second]),
    (Field::Hour, &[Field::Minute]),
    (Field::Day, &[Field::Hour]),
    (Field::Month, &[Field::Day]),
    (Field::Year, &[Field::Quarter, Field::Month, Field::MonthName, Field::Week, Field::DayOfYear]),
];

impl Format {
    /// Returns a copy with every field from `coarsest` to the finest that it has.
    pub(super) fn add_missing_fields(&self, coarsest: Field) -> Self {
        let mut complete = self.clone();
        for (field, required_by) in REQUIRED_BY.into_iter().filter(|(field, _)| *field >= coarsest)
        {
            let is_equivalent = |shown: Field| {
                shown == field
                    || (field.get_period().is_some() && shown.get_period() == field.get_period())
            };
            let is_finer =
                |segment: &Segment| segment.get_field().is_some_and(|shown| shown > field);
            if complete.iter_fields().any(|shown| required_by.contains(&shown))
                && !complete.iter_fields().any(is_equivalent)
                && let Some(index) = complete.0.iter().position(is_finer)
            {
                complete.0.insert(index, Segment::Field(field, Style::FULL));
            }
        }
        complete
    }

    pub(super) fn to_pattern(&self) -> Vec<u8> {
        let mut pattern = Vec::new();
        for (index, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Key => pattern.extend(b"{key}"),
                Segment::Number => pattern.extend(b"{n}"),
                Segment::CheckDigit(algorithm) => {
                    pattern.extend(format!("{{{}}}", algorithm.get_name()).bytes())
                }
                Segment::Text(text) => {
                    for byte in text {
                        pattern.extend(std::iter::repeat_n(
                            byte,
                            1 + usize::from(b"{}".contains(byte)),
                        ));
                    }
                }
                Segment::Field(field, style) => {
                    // The fields of one date share their braces.
                    match &self.0[..index] {
                        [.., Segment::Field(before, _)]
                            if before.get_period() != field.get_period()
                                || before.get_period().is_none() && before != field =>
                        {
                            _ = pattern.pop()
                        }
                        [.., Segment::Field(..), Segment::Text(text)]
                            if matches!(text[..], [b'-' | b'/' | b'.' | b':']) =>
                        {
                            _ = pattern.remove(pattern.len() - 2)
                        }
                        _ => pattern.push(b'{'),
                    }
                    pattern.extend(field.get_pattern(style.is_short()).as_bytes());
                    match style {
                        Style::Uppercase => pattern.extend(b":upper"),
                        Style::Plain { year_offset: 0, .. } => {}
                        Style::Plain { year_offset, .. } => {
                            pattern.extend(format!("{year_offset:+}").bytes())
                        }
                    }
                    pattern.push(b'}');
                }
            }
        }
        pattern
    }
}
