//! Arguments that several stock commands take.

use std::ops::RangeInclusive;

use crate::invalid;
use crate::request::{Arg, Error, Result};

const MAX_QTY: u64 = 1_000_000_000;

#[inline]
pub fn parse_quantity(qty: Arg) -> Result<u32> {
    Ok(parse_units(qty, 1..=MAX_QTY)? as u32)
}

#[inline]
pub fn parse_units(units: Arg, range: RangeInclusive<u64>) -> Result<u64> {
    units.parse_integer(range).map_err(|error| suggest_smaller_unit(error, units.bytes))
}

#[cold]
fn suggest_smaller_unit(error: Error, text: &[u8]) -> Error {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
    match error {
        Error::Invalid(message) if number.is_some_and(|number| number.fract() > 0.0) => {
            invalid!("{message}: count in a smaller unit, such as grams instead of kilograms")
        }
        error => error,
    }
}
