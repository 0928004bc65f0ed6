//! The sales and the stream that one call writes. All are validated before any is changed.

use smallvec::SmallVec;

use super::events::{self, LAPSED};
use super::sale::{Change, Sale};
use super::{doubt, redo};
use crate::blocking::barrier;
use crate::invalid;
use crate::request::{Arg, Call, DurabilityRequirement, Error, Key, Quoted, Result, StreamId};

/// Returns whether the call's result is correct even if the sale lacks orders. The second parameter
/// is [`doubt::SaleDoubt::are_orders_valid`].
pub type IsSafeInDoubt<'a> = &'a dyn Fn(&Sale, bool) -> bool;

pub struct SaleTransaction<'a> {
    call: &'a Call<'a>,
    names: &'a [Arg<'a>],
    keys: SmallVec<Key<'a>, 4>,
    stream: Option<Key<'a>>,
}

impl<'a> SaleTransaction<'a> {
    #[inline(always)]
    pub fn new(call: &'a Call<'a>, names: &'a [Arg<'a>]) -> Self {
        Self { call, names, keys: SmallVec::new(), stream: None }
    }

    /// Opens the sales and lapses their overdue holds. Replicas and AOF replay do not read the
    /// clock, so the lapse is replicated as a change.
    #[inline(always)]
    pub fn open_keys(
        &mut self,
        stream: Option<Arg<'a>>,
        is_safe_in_doubt: IsSafeInDoubt,
    ) -> Result<()> {
        while self.open_and_check_keys(stream, is_safe_in_doubt)? {
            self.lapse_overdue_holds()?;
        }
        Ok(())
    }

    /// Opens `stream` and the sales, and checks for doubt. Returns whether any sale has overdue
    /// holds.
    #[inline(always)]
    fn open_and_check_keys(
        &mut self,
        stream: Option<Arg<'a>>,
        is_safe_in_doubt: IsSafeInDoubt,
    ) -> Result<bool> {
        if let Some(stream) = stream {
            if self.names.iter().any(|name| name.bytes == stream.bytes) {
                return Err(Error::WrongType);
            }
            self.stream.insert(self.call.open_for_write(stream)?).check_stream_or_missing()?;
        }
        let (now, mut has_overdue) = (self.call.now(), false);
        for &name in self.names {
            self.keys.push(self.call.open_for_write(name)?);
            let key = self.keys.last_mut().expect("a key was pushed on the previous line");
            let mut sale = key.value::<Sale>().map_err(|error| add_key_to_error(error, name))?;
            if let Some(sale) = sale.as_mut().filter(|sale| sale.arrival.is_some()) {
                sale.record_arrival(self.call, self.call.db(), name.bytes);
            }
            let doubt_state = sale.as_mut().map(|sale| &mut sale.doubt);
            if let Some(doubt) = doubt::find_doubt(self.call, name.bytes, doubt_state)
                && !sale.as_ref().is_some_and(|sale| is_safe_in_doubt(sale, doubt.are_orders_valid))
            {
                return Err(doubt.to_error(name.bytes));
            }
            let orders = &mut sale.ok_or_else(|| make_missing_sale_error(name))?.orders;
            if orders.count_overdue_units(now) == 0 {
                // No hold lapses. This only updates the deadline index, so that the next call skips
                // the search.
                orders.lapse_holds(now);
            } else {
                has_overdue = true;
            }
        }
        Ok(has_overdue)
    }

    /// Saves a lapse in each sale that has overdue holds, and closes every key.
    #[cold]
    fn lapse_overdue_holds(&mut self) -> Result<()> {
        let (now, mut lapsed) = (self.call.now(), Vec::new());
        self.stream = None;
        for (mut key, name) in self.keys.drain(..).zip(self.names) {
            if get_existing_sale(&mut key, *name)?.orders.count_overdue_units(now) > 0 {
                redo::save_changes(self.call, &mut key, &[Change::LapseHolds(now)])?;
                lapsed.push(*name);
            }
        }
        lapsed.into_iter().for_each(|name| self.call.notify_key_change(name, &LAPSED));
        Ok(())
    }

    #[inline]
    pub fn get_sale(&mut self, index: usize) -> Result<&mut Sale> {
        get_existing_sale(&mut self.keys[index], self.names[index])
    }

    /// Applies the optional change of each sale, and closes every key. Returns the durability that
    /// the reply requires.
    #[inline]
    pub fn apply_changes<'c>(
        &mut self,
        changes: impl Iterator<Item = Option<&'c Change<'c>>> + Clone,
        needs_replicas: bool,
    ) -> Result<DurabilityRequirement> {
        let (call, mut durability) =
            (self.call, DurabilityRequirement::replicas_if(needs_replicas));
        barrier::admit_grant_without_records(call, durability)?;
        // Write the stream first, because it is the only write that can still fail.
        let stream_ids = self.append_stream_entries(changes.clone())?;
        let mut applied = SmallVec::<_, 2>::new();
        for (index, ((key, name), change)) in
            self.keys.iter_mut().zip(self.names).zip(changes.clone()).enumerate()
        {
            let sale = get_existing_sale(key, *name)?;
            if let Some(change) = change {
                let frees_units = sale.is_release_of_units(change);
                sale.ledger_cache.record_change(call, name.bytes, frees_units);
            }
            durability.disk |= sale.ledger_cache.activity.has_uncommitted_write(call);
            if let Some(change) = change {
                let ids = stream_ids
                    .iter()
                    .filter(|(sale_index, _)| *sale_index == index)
                    .map(|(_, id)| *id);
                applied.push(redo::apply_changes(
                    key,
                    std::slice::from_ref(change),
                    ids.collect(),
                )?);
            }
        }
        self.keys.clear();
        let stream = self.stream.take().filter(|_| !stream_ids.is_empty());
        if !applied.is_empty() {
            redo::log_changes(call, stream.as_ref().map(Key::name), &applied)?;
        }
        if let Some(stream) = stream {
            stream.notify_stream_append();
        }
        for (name, change) in self.names.iter().zip(changes) {
            change.inspect(|change| call.notify_key_change(*name, events::get_event(change).0));
        }
        Ok(durability)
    }

    /// Returns the ID of each appended entry, with the index of its sale.
    fn append_stream_entries<'c>(
        &mut self,
        changes: impl Iterator<Item = Option<&'c Change<'c>>>,
    ) -> Result<SmallVec<(usize, StreamId), 2>> {
        let Some(stream) = &mut self.stream else { return Ok(SmallVec::new()) };
        let mut sale_indexes = SmallVec::<usize, 4>::new();
        let mut entries = Vec::with_capacity(self.names.len());
        for (index, ((key, name), change)) in
            self.keys.iter_mut().zip(self.names).zip(changes).enumerate()
        {
            let (key_argument, sale) =
                (self.call.to_replication_arg(*name), get_existing_sale(key, *name)?);
            change.into_iter().for_each(|change| {
                events::build_stream_entries(key_argument, sale, change, &mut entries)
            });
            sale_indexes.resize(entries.len(), index);
        }
        Ok(sale_indexes.into_iter().zip(stream.append_to_stream(&entries)?).collect())
    }
}

#[inline]
pub fn get_existing_sale<'a>(key: &'a mut Key, name: Arg) -> Result<&'a mut Sale> {
    key.value()?.ok_or_else(|| make_missing_sale_error(name))
}

#[cold]
fn make_missing_sale_error(name: Arg) -> Error {
    invalid!("there is no sale {}: create it with STOCK.SET", Quoted(name.bytes))
}

/// Adds `name` to a `WRONGTYPE` error, which does not identify the key of a cart.
#[cold]
fn add_key_to_error(error: Error, name: Arg) -> Error {
    if name.position > 1 { Error::Raw(format!("{error}: {}", Quoted(name.bytes))) } else { error }
}
