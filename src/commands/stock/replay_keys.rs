//! The changes that a replay of the redo log makes to keys.

use super::events;
use super::redo;
use super::redo_record::{Fingerprint, NO_SALE};
use super::sale::{Change, Sale};
use crate::codec::Stored;
use crate::host::Server;
use crate::ledger::RecordKey;
use crate::request::{Arg, Call, Expiry, Key, Result, StreamId};
use crate::time::clock::WallTime;

/// A sale that is in no key, and its expiry.
pub type DetachedSale = (Box<Sale>, Option<WallTime>);

/// Returns `None` if the database does not exist.
fn with_key<R>(
    server: &Server,
    name: &RecordKey,
    body: impl FnOnce(&mut Key) -> Option<R>,
) -> Option<R> {
    let (db, key) = name.key()?;
    Call::with_keys(server, db, [key], |call, [name]| body(&mut call.open_for_write(name).ok()?))?
}

pub fn get_fingerprint(server: &Server, name: &RecordKey) -> Fingerprint {
    let read = |sale: &Sale| Some(sale.get_fingerprint());
    name.key().and_then(|(db, key)| server.inspect_value(db, key, read)).unwrap_or(NO_SALE)
}

/// Deletes the key, and returns its sale.
pub fn take_sale(server: &Server, name: &RecordKey) -> Option<DetachedSale> {
    with_key(server, name, |key| {
        let detached = (Box::new(std::mem::take(key.value::<Sale>().ok()??)), key.expires_at());
        delete_key(key);
        Some(detached)
    })
}

pub fn copy_sale(server: &Server, name: &RecordKey) -> Option<DetachedSale> {
    with_key(server, name, |key| {
        let mut copy = Box::<Sale>::default();
        key.value::<Sale>().ok()??.snapshot().try_for_each(|change| copy.apply(&change)).ok()?;
        Some((copy, key.expires_at()))
    })
}

/// Replaces any value of the key.
pub fn put_sale(server: &Server, name: &RecordKey, (sale, expiry): DetachedSale) {
    with_key(server, name, |key| {
        key.exists().then(|| delete_key(key));
        key.save_value(*sale);
        expiry.map(|expiry| key.save_expiry(expiry))
    });
}

/// Does nothing if the key holds no sale.
pub fn set_expiry(server: &Server, name: &RecordKey, expiry: Option<WallTime>) {
    with_key(server, name, |key| {
        key.value::<Sale>().ok()??;
        (key.expires_at() != expiry).then_some(())?;
        // The change has no effect, and only carries the expiry to the AOF and the replicas.
        let change = Change::LapseHolds(WallTime(0));
        key.save::<Sale>(&[change], expiry.map_or(Expiry::Never, Expiry::At)).ok()
    });
}

fn delete_key(key: &mut Key) {
    if let Ok(Some(sale)) = key.value::<Sale>() {
        sale.is_removal_recorded = true;
    }
    key.delete();
}

/// Applies `changes` if the sale has the fingerprint `before`, and returns whether it has.
pub fn apply_changes<'a>(
    call: &Call<'a>,
    [name, stream_name]: [Arg<'a>; 2],
    (before, is_missing): (Fingerprint, bool),
    changes: &[Change],
    stream_ids: &[StreamId],
) -> Result<bool> {
    let mut key = call.open_for_write(name)?;
    // The key did not exist when the sale was created, so its loaded value had been deleted.
    if before == NO_SALE && is_missing && key.exists() {
        delete_key(&mut key);
    }
    if redo::get_fingerprint(&mut key) != before {
        return Ok(false);
    }
    if !stream_ids.is_empty() {
        let mut stream = call.open_for_write(stream_name)?;
        append_stream_entries(call, (&mut key, name), &mut stream, changes, stream_ids)?;
    }
    key.save::<Sale>(changes, Expiry::Keep).map(|()| true)
}

fn append_stream_entries(
    call: &Call,
    (key, name): (&mut Key, Arg),
    stream: &mut Key,
    changes: &[Change],
    stream_ids: &[StreamId],
) -> Result<()> {
    stream.check_stream_or_missing()?;
    let mut entries = Vec::new();
    if let Some(sale) = key.value::<Sale>()? {
        for change in changes.iter().filter(|change| sale.is_change_valid(change)) {
            events::build_stream_entries(call.to_replication_arg(name), sale, change, &mut entries);
        }
    }
    entries.iter().zip(stream_ids).for_each(|(entry, id)| stream.restore_stream_entry(*id, entry));
    Ok(())
}
