//! Changes sales through the redo log. One entry has all changes of one call, so a cart is atomic.

use smallvec::SmallVec;

use super::redo_record::{Fingerprint, NO_SALE, Record};
use super::sale::{Change, Sale};
use crate::codec::{self, DecodeError, Decoder, Versioned};

use crate::recovery::redo_log::{self, Topic};
use crate::request::{Call, Expiry, Key, Result, StreamId};
use crate::time::clock::WallTime;

/// Changes that are applied to one sale, and not yet logged.
pub struct AppliedChanges<'a> {
    expiry: Option<WallTime>,
    record: Record<'a>,
    changes: &'a [Change<'a>],
}

pub fn get_fingerprint(key: &mut Key) -> Fingerprint {
    key.value::<Sale>().ok().flatten().map_or(NO_SALE, |sale| sale.get_fingerprint())
}

/// Applies, replicates and logs `changes`. Every change to a sale goes through this function, or
/// through [`apply_changes`] and [`log_changes`].
pub fn save_changes(call: &Call, key: &mut Key, changes: &[Change]) -> Result<()> {
    log_changes(call, None, &[apply_changes(key, changes, SmallVec::new())?])
}

/// `stream_ids` are those of the stream entries for `changes`.
#[inline]
pub fn apply_changes<'a, 'k: 'a>(
    key: &mut Key<'k>,
    changes: &'a [Change<'a>],
    stream_ids: SmallVec<StreamId, 1>,
) -> Result<AppliedChanges<'a>> {
    let before = get_fingerprint(key);
    key.save::<Sale>(changes, Expiry::Keep)?;
    let (after, change_count) = (get_fingerprint(key), changes.len());
    Ok(AppliedChanges {
        expiry: key.expires_at(),
        record: Record::Changes {
            key: key.name(),
            before,
            after,
            stream_ids,
            version: Change::VERSION,
            change_count,
        },
        changes,
    })
}

#[inline]
pub fn log_changes(call: &Call, stream: Option<&[u8]>, sales: &[AppliedChanges]) -> Result<()> {
    redo_log::append_change(call, Topic::Sales, WallTime(0), |payload| {
        stream.inspect(|stream| codec::encode_into(payload, &Record::Stream(stream)));
        for AppliedChanges { expiry, record, changes } in sales {
            expiry.inspect(|expiry| codec::encode_into(payload, &Record::Expiry(*expiry)));
            codec::encode_into(payload, record);
            changes.iter().for_each(|change| codec::encode_into(payload, change));
        }
    })
}

pub type DecodedRecord<'a> = (Record<'a>, SmallVec<Change<'a>, 1>);

/// Returns the records of `payload`, each with the changes that follow it.
pub fn decode_entry(
    payload: &[u8],
) -> std::result::Result<SmallVec<DecodedRecord<'_>, 2>, DecodeError> {
    let (mut input, mut records) = (Decoder::new(payload), SmallVec::new());
    while !input.is_empty() {
        let (record, mut changes) = (input.read_item()?, SmallVec::new());
        if let Record::Changes { version, change_count, .. } = record {
            for _ in 0..change_count {
                changes.push(Change::read(version, &mut input)?);
            }
        }
        records.push((record, changes));
    }
    Ok(records)
}
