//! A parsed format: a sequence of segments.

use super::check_digit::CheckDigit;
use super::field::{Field, Style};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Format(pub(super) Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq)]
// A tag of its own is cheaper to match than one that is encoded in the capacity of the `Vec`.
#[repr(u8)]
pub(super) enum Segment {
    Text(Vec<u8>),
    Key,
    Number,
    Field(Field, Style),
    CheckDigit(CheckDigit),
}

impl Default for Format {
    /// `{key}{yyyyMMdd}{n}`
    fn default() -> Self {
        Self(vec![
            Segment::Key,
            Segment::Field(Field::Year, Style::FULL),
            Segment::Field(Field::Month, Style::FULL),
            Segment::Field(Field::Day, Style::FULL),
            Segment::Number,
        ])
    }
}

impl Segment {
    pub fn get_field(&self) -> Option<Field> {
        if let Self::Field(field, _) = self { Some(*field) } else { None }
    }
}

impl Format {
    pub(super) fn iter_fields(&self) -> impl DoubleEndedIterator<Item = Field> {
        self.0.iter().filter_map(Segment::get_field)
    }

    pub(super) fn add_text(&mut self, bytes: &[u8]) {
        match self.0.last_mut() {
            Some(Segment::Text(text)) => text.extend_from_slice(bytes),
            _ => self.0.push(Segment::Text(bytes.to_vec())),
        }
    }

    pub(super) fn has_field(&self, field: Field) -> bool {
        self.iter_fields().any(|shown| shown == field)
    }

    pub fn is_plain_number(&self) -> bool {
        self.0 == [Segment::Number]
    }

    /// Returns the minimum time for which the rendered date and time stay the same.
    pub fn get_resolution_ms(&self) -> i64 {
        if self.has_field(Field::Millisecond) { 1 } else { 1000 }
    }

    /// The length of a serial, without its number.
    pub fn get_fixed_length(&self, key: &[u8]) -> usize {
        let length = |segment: &Segment| match segment {
            Segment::Text(text) => text.len(),
            Segment::Key => key.len(),
            Segment::Number => 0,
            Segment::Field(field, style) => field.get_width(*style),
            Segment::CheckDigit(algorithm) => algorithm.get_width(),
        };
        self.0.iter().map(length).sum()
    }
}
