//! `FULL` for a key that a seed has filled, not its own numbers.

use crate::commands::serial::counter::cursor::{AllocationRequest, Cursor};
use crate::commands::serial::counter::kind::CounterKind;
use crate::commands::serial::counter::record::CounterRecord;
use crate::request::{Error, Quoted};

/// Adds the seed's value and the way to withdraw it to `full_error`, if a seed set the cursor's
/// position.
#[cold]
pub fn add_seed_hint(
    full_error: Error,
    key: &[u8],
    record: &CounterRecord,
    cursor: &Cursor,
    request: &AllocationRequest,
) -> Error {
    let floor = record.seeds.get_floor(&request.calendar, request.period);
    if floor < cursor.next.max(request.start + 1) {
        return full_error;
    }
    let is_one_word = |key: &&str| {
        !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || ":-_./{}".contains(c))
    };
    let key = str::from_utf8(key)
        .ok()
        .filter(is_one_word)
        .map_or_else(|| Quoted(key).to_string(), str::to_owned);
    let command = if request.kind == CounterKind::Id { "ID.SEED" } else { "SERIAL.SEED" };
    Error::Full(format!(
        "the key was seeded up to {}. If that is wrong, send SERIAL.FORGET {key} SEEDS and the right {command} in one MULTI. If it is right, {}",
        floor - 1,
        request.full_message
    ))
}
