//! A definition as it is stored: the arguments of `SERIAL.DEFINE`, which are parsed like those of
//! any call.

use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};

use crate::codec::{self, DecodeError};
use crate::request::Arg;

/// In the order of [`SeriesArguments`], which is stored.
pub const OPTION_NAMES: [&str; 11] = [
    "width",
    "FORMAT",
    "RESET",
    "TZ",
    "DAYSTART",
    "START",
    "OVERFLOW",
    "YEARSTART",
    "KEEP",
    "SEEDED",
    "GAPLESS",
];
/// Bounds the record's size, and the work of a `REPLACE`.
pub const MAX_REPLACED_COUNT: usize = 32;
/// More than all options together have at their longest.
const MAX_ENCODED_BYTES: usize = 2048;

pub type SeriesArguments<'a> = [Option<Arg<'a>>; OPTION_NAMES.len()];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Definition {
    arguments: ByteBuf,
    /// Earlier definitions whose serials look different. No later one may repeat those either.
    pub replaced: Vec<ByteBuf>,
}

impl Definition {
    pub fn new(arguments: &SeriesArguments, replaced: Vec<ByteBuf>) -> Self {
        let arguments =
            arguments.map(|argument| argument.map(|argument| Bytes::new(argument.bytes)));
        Self { arguments: codec::encode_unversioned(&arguments).into(), replaced }
    }

    /// Never empty.
    pub fn get_encoded_arguments(&self) -> &[u8] {
        &self.arguments
    }

    /// The values are not parsed here: data must load on a server that lacks their time zone.
    pub fn is_valid(&self) -> bool {
        let is_valid = |encoded: &ByteBuf| {
            encoded.len() <= MAX_ENCODED_BYTES && decode_arguments(encoded).is_ok()
        };
        self.replaced.len() <= MAX_REPLACED_COUNT
            && self.replaced.iter().chain([&self.arguments]).all(is_valid)
    }
}

pub fn decode_arguments(encoded: &[u8]) -> Result<SeriesArguments<'_>, DecodeError> {
    let values: [Option<&[u8]>; OPTION_NAMES.len()] =
        postcard::from_bytes(encoded).map_err(|_| DecodeError::Corrupt)?;
    Ok(std::array::from_fn(|index| values[index].map(|bytes| Arg::new(OPTION_NAMES[index], bytes))))
}
