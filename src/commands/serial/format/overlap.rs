//! Whether two formats can write the same text for different numbers or periods.

use std::ops::RangeInclusive;

use super::field::{Field, Style};
use super::segments::{Format, Segment};

/// What one byte of a serial is.
#[derive(Clone, Copy, PartialEq)]
enum Symbol {
    /// In lower case, since a database may compare serials without case.
    Literal(u8),
    Number,
    CheckDigit,
    /// With the byte's index in the field.
    Field(Field, Style, usize),
}

impl Symbol {
    fn is_letter(self) -> bool {
        matches!(self, Self::Field(Field::MonthName, ..))
    }

    fn can_equal(self, other: Self) -> bool {
        match (self, other) {
            (Self::Literal(left), Self::Literal(right)) => left == right,
            (Self::Literal(byte), variable) | (variable, Self::Literal(byte)) => {
                if variable.is_letter() {
                    byte.is_ascii_alphabetic()
                } else {
                    byte.is_ascii_digit()
                }
            }
            _ => self.is_letter() == other.is_letter(),
        }
    }

    /// Whether the byte helps to say which serial of the key this is.
    fn is_identifying(self, has_periods: bool) -> bool {
        match self {
            Self::Field(field, ..) => has_periods && field.get_period().is_some(),
            _ => self == Self::Number,
        }
    }
}

impl Format {
    fn list_symbols(&self, key: &[u8], digit_count: usize) -> Vec<Symbol> {
        let to_literal = |byte: &u8| Symbol::Literal(byte.to_ascii_lowercase());
        let mut symbols = Vec::new();
        for segment in &self.0 {
            match *segment {
                Segment::Text(ref text) => symbols.extend(text.iter().map(to_literal)),
                Segment::Key => symbols.extend(key.iter().map(to_literal)),
                Segment::Number => symbols.extend(vec![Symbol::Number; digit_count]),
                Segment::CheckDigit(algorithm) => {
                    symbols.extend(vec![Symbol::CheckDigit; algorithm.get_width()])
                }
                Segment::Field(field, style) => {
                    let style = if style == Style::Uppercase { Style::FULL } else { style };
                    symbols.extend(
                        (0..field.get_width(style)).map(|index| Symbol::Field(field, style, index)),
                    );
                }
            }
        }
        symbols
    }

    /// False only if that is certain: for each length of serial, either some byte always differs, or
    /// both formats have the number and the date in the same bytes. Each format comes with the digit
    /// counts that its number can have. `has_periods` is false for `RESET NEVER`.
    pub fn may_overlap(
        (left, mut left_digit_counts): (&Self, RangeInclusive<usize>),
        (right, right_digit_counts): (&Self, RangeInclusive<usize>),
        key: &[u8],
        has_periods: bool,
    ) -> bool {
        left_digit_counts.any(|digit_count| {
            let length = left.get_fixed_length(key) + digit_count;
            let right_digit_count = length.checked_sub(right.get_fixed_length(key));
            right_digit_count.filter(|count| right_digit_counts.contains(count)).is_some_and(
                |right_digit_count| {
                    let symbols = [
                        left.list_symbols(key, digit_count),
                        right.list_symbols(key, right_digit_count),
                    ];
                    let pairs = || symbols[0].iter().zip(&symbols[1]);
                    pairs().all(|(left, right)| left.can_equal(*right))
                        && pairs().any(|(left, right)| {
                            left != right
                                && (left.is_identifying(has_periods)
                                    || right.is_identifying(has_periods))
                        })
                },
            )
        })
    }
}
