//! One record as it is encoded in RDB files, the AOF and messages between servers.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::namespace::namespace_id;
use crate::codec::{self, DecodeError, Decoder, Versioned};

#[derive(Serialize, Deserialize)]
pub struct TransferItem<'a> {
    pub namespace: u8,
    #[serde(with = "serde_bytes")]
    pub key: &'a [u8],
    #[serde(borrow, with = "serde_bytes")]
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Versioned<'a> for TransferItem<'a> {
    const VERSION: u8 = 2;

    fn read(version: u8, input: &mut Decoder<'a>) -> Result<Self, DecodeError> {
        /// Version 1 had one record type and no length prefix, so its layout gives its length.
        type Floors = Vec<(i64, u64)>;
        type Counter = (u64, Option<u32>, Vec<(i32, u64)>, Option<i32>, Floors, Floors);
        match version {
            1 => input.read_item::<(&[u8], Counter)>().map(|(key, record)| {
                let payload = [vec![1], codec::encode_unversioned(&record)].concat().into();
                Self { namespace: namespace_id::COUNTERS, key, payload }
            }),
            2 => input.read_item(),
            _ => Err(DecodeError::Corrupt),
        }
    }
}
