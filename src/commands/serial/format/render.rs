//! Writes serials.

use std::hint::cold_path;

use chrono::Datelike;

use super::field::{Field, MONTH_NAMES, Style};
use super::segments::{Format, Segment};
use crate::request::Text;
use crate::time::calendar::BusinessTime;

/// A format with its date and time filled in, good for one second or millisecond.
pub struct Template {
    segments: Vec<Segment>,
    text_bytes: usize,
    key_count: usize,
}

impl Format {
    pub fn create_template(&self, moment: BusinessTime) -> Template {
        let mut filled = Self(Vec::new());
        for segment in &self.0 {
            match segment {
                Segment::Text(text) => filled.add_text(text),
                Segment::Field(Field::MonthName, style) => {
                    let name = MONTH_NAMES[moment.date.month0() as usize];
                    match style {
                        Style::Uppercase => filled.add_text(name.to_uppercase().as_bytes()),
                        _ => filled.add_text(name.as_bytes()),
                    }
                }
                Segment::Field(field, style) => {
                    let (value, width) = (field.get_value(moment, *style), field.get_width(*style));
                    filled.add_text(format!("{value:0width$}").as_bytes())
                }
                placeholder => filled.0.push(placeholder.clone()),
            }
        }
        let key_count = self.0.iter().filter(|segment| **segment == Segment::Key).count();
        Template { segments: filled.0, text_bytes: self.get_fixed_length(b""), key_count }
    }
}

impl Template {
    /// The length of a serial, without its number.
    pub fn get_fixed_length(&self, key: &[u8]) -> usize {
        self.text_bytes + self.key_count * key.len()
    }

    #[inline(always)]
    pub fn render(&self, key: &[u8], number: u64, width: usize, serial: &mut Text) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number).as_bytes();
        let padding = width.saturating_sub(digits.len());
        // Starting from zeros writes the padding, and needs no appending, which is slow.
        let length = self.get_fixed_length(key) + padding + digits.len();
        if length <= Text::inline_size() {
            *serial = Text::inline_with_length([b'0'; _], length);
        } else {
            cold_path();
            *serial = vec![b'0'; length].into();
        }
        let (out, mut end) = (&mut serial[..], 0);
        for segment in &self.segments {
            let (start, bytes) = match segment {
                Segment::Text(text) => (end, &text[..]),
                Segment::Key => (end, key),
                Segment::Number => (end + padding, digits),
                Segment::CheckDigit(algorithm) => {
                    cold_path();
                    let (prefix, rest) = out.split_at_mut(end);
                    algorithm.write(prefix, rest);
                    end += algorithm.get_width();
                    continue;
                }
                Segment::Field(..) => unreachable!("a template's fields are filled in"),
            };
            end = start + bytes.len();
            out[start..end].copy_from_slice(bytes);
        }
    }
}
