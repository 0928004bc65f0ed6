//! Replays the redo log into the loaded sales, and raises doubt about those that it cannot complete.
//!
//! A replay removes a sale of the loaded dataset from its key only to move it, or to create its
//! successor. The dataset may be a backup that was restored to undo a deletion, so a sale that was
//! deleted later stays, in doubt.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

use super::ledger_record::{self, SaleRecord};
use super::redo_record::{Fingerprint, NO_SALE, Record};
use super::replay_keys::{self, DetachedSale, get_fingerprint};
use super::watermarks::SaleWatermarks;
use super::{redo, swaps};
use crate::host::{Server, log};
use crate::ledger::RecordKey;
use crate::recovery::redo_log::{Entry, Replay, Topic};
use crate::recovery::{DataEpoch, Loss, key_doubt};
use crate::request::{Call, Quoted};
use crate::time::clock::WallTime;

/// No sale has this fingerprint, so a key that is expected to have it is in doubt.
const UNKNOWN_SALE: Fingerprint = [0xff; 8];

/// What the log shows about the keys of one database for which it has no entry.
#[derive(Clone, Copy, Default, PartialEq)]
enum Coverage {
    #[default]
    Unchanged,
    Flushed,
    Unknown,
}

/// A value, and the number of the entry that set it.
type Numbered<T> = (usize, T);

#[derive(Default)]
struct KeyState {
    /// The fingerprint after the key's latest entry.
    expected: Numbered<Fingerprint>,
    /// The epoch in which a sale left the key, unless the key has had an entry since.
    departed_in: Option<DataEpoch>,
    /// The loaded sale has expired, so its entries are skipped until one creates its successor.
    has_expired: bool,
    /// The ledger may have recorded the sale only under another key.
    is_relocated: bool,
    sale: SaleState,
}

/// It follows a sale to another key.
#[derive(Clone, Copy, Default)]
struct SaleState {
    is_created_by_replay: bool,
    /// The key's expiry at the latest replayed change. It is set last, because it may have passed.
    expiry: Option<Option<WallTime>>,
}

#[derive(Default)]
struct SaleReplay {
    keys: HashMap<RecordKey, KeyState>,
    /// For one database, or for all with the key `None`.
    coverage: HashMap<Option<i32>, Numbered<Coverage>>,
    /// The sales that were unlinked or copied, by the epoch of that entry.
    detached: BTreeMap<DataEpoch, (DetachedSale, SaleState)>,
    /// The keys whose sales were neither freed nor found under another key.
    open_departures: BTreeMap<DataEpoch, RecordKey>,
    swapped_dbs: BTreeSet<i32>,
    complete_epoch: DataEpoch,
    entry_count: usize,
    change_count: usize,
}

pub fn on_loss(server: &Server, loss: Loss, replay: &Replay) {
    let displaced = swaps::list_displaced_sales(server, replay);
    let swapped_dbs = replay.list_swapped_databases().into_keys().collect();
    let mut state = SaleReplay { complete_epoch: loss.after, swapped_dbs, ..SaleReplay::default() };
    replay.for_each_entry(Topic::Sales, |entry| match entry {
        Entry::Change { db, epoch, payload, is_missing } => {
            state.apply_entry(server, (db, epoch), payload, is_missing)
        }
        Entry::Flush { db } => state.set_coverage(db, Coverage::Flushed),
        Entry::Swap { .. } => {}
        Entry::Gap { .. } => state.set_coverage(None, Coverage::Unknown),
    });
    if state.change_count > 0 {
        log::notice(&format!("replayed {} changes to sales from the redo log", state.change_count));
    }
    state.report_unlocated_sales(server);
    state.restore_departed_sales(server);
    let incomplete = state.find_incomplete_sales(server, displaced);
    incomplete.iter().for_each(|name| key_doubt::raise(server, name, loss.detected_in));
    if let count @ 1.. = incomplete.len() {
        log::warning(&format!(
            "in doubt about {count} sales, because the data lacks their latest changes: they answer UNSURE until STOCK.SEED and STOCK.RESUME"
        ));
    }
    for (name, key) in &state.keys {
        if key.is_relocated && get_fingerprint(server, name) != NO_SALE {
            ledger_record::record_import(server, name);
        }
        // An expiry would end the doubt.
        if let Some(expiry) = key.sale.expiry.filter(|_| !incomplete.contains(name)) {
            replay_keys::set_expiry(server, name, expiry);
        }
    }
}

impl SaleReplay {
    /// `db` is `None` for all databases.
    fn set_coverage(&mut self, db: Option<i32>, coverage: Coverage) {
        self.entry_count += 1;
        self.coverage.insert(db, (self.entry_count, coverage));
    }

    fn get_coverage(&self, name: &RecordKey) -> Numbered<Coverage> {
        let scopes = [None, name.key().map(|(db, _)| db)];
        scopes
            .iter()
            .filter_map(|db| self.coverage.get(db).copied())
            .max_by_key(|(number, _)| *number)
            .unwrap_or_default()
    }

    /// Returns `None` if the sale has no entry after the latest flush or gap.
    fn get_expected(&self, name: &RecordKey) -> Option<Fingerprint> {
        let (number, fingerprint) = self.keys.get(name)?.expected;
        (number > self.get_coverage(name).0).then_some(fingerprint)
    }

    fn set_expected(&mut self, name: &RecordKey, fingerprint: Fingerprint) -> &mut KeyState {
        let key = self.keys.entry(name.clone()).or_default();
        key.expected = (self.entry_count, fingerprint);
        key
    }

    fn apply_entry(
        &mut self,
        server: &Server,
        (db, epoch): (i32, DataEpoch),
        payload: &[u8],
        is_missing: bool,
    ) {
        let Ok(records) = redo::decode_entry(payload) else {
            return self.set_coverage(Some(db), Coverage::Unknown);
        };
        let (mut stream, mut expiry) = (None, None);
        self.entry_count += 1;
        for (record, changes) in &records {
            match *record {
                Record::Stream(key) => stream = Some(key),
                Record::Expiry(time) => expiry = Some(time),
                Record::Changes { key, before, after, ref stream_ids, .. } => {
                    let (name, expiry) = (RecordKey::new(db, key), expiry.take());
                    if !self.detached.is_empty() || !self.open_departures.is_empty() {
                        self.undo_departure(server, &name, before);
                    }
                    let is_swapped = self.swapped_dbs.contains(&db);
                    let state = self.keys.entry(name).or_insert_with_key(|name| KeyState {
                        has_expired: !is_missing
                            && !is_swapped
                            && has_ended(server, name, self.complete_epoch),
                        is_relocated: is_swapped,
                        ..KeyState::default()
                    });
                    state.has_expired &= !(is_missing && before == NO_SALE);
                    state.expected =
                        (self.entry_count, if state.has_expired { NO_SALE } else { after });
                    if state.has_expired {
                        continue;
                    }
                    let keys = [key, stream.unwrap_or_default()];
                    let result = Call::with_keys(server, db, keys, |call, names| {
                        let position = (before, is_missing);
                        replay_keys::apply_changes(call, names, position, changes, stream_ids)
                    });
                    // If it fails, the sale does not reach the expected fingerprint.
                    if result == Some(Ok(true)) {
                        state.sale.is_created_by_replay |= before == NO_SALE;
                        state.sale.expiry = Some(expiry);
                        self.change_count += 1;
                    }
                }
                _ if is_missing => self.apply_key_event(server, (db, epoch), record),
                _ => {}
            }
        }
    }

    fn apply_key_event(&mut self, server: &Server, (db, epoch): (i32, DataEpoch), record: &Record) {
        match *record {
            Record::Import(key, fingerprint) => {
                self.set_expected(&RecordKey::new(db, key), fingerprint);
            }
            Record::Unlink(key, fingerprint) => {
                self.unlink_sale(server, RecordKey::new(db, key), fingerprint, epoch)
            }
            Record::Copy(key) => {
                let name = RecordKey::new(db, key);
                let expiry = self.keys.get(&name).and_then(|key| key.sale.expiry);
                let state = SaleState { is_created_by_replay: true, expiry };
                let copy = replay_keys::copy_sale(server, &name);
                self.detached.extend(copy.map(|copy| (epoch, (copy, state))));
            }
            Record::Arrival { key, fingerprint, source_epoch, is_in_doubt } => {
                let name = RecordKey::new(db, key);
                self.open_departures.remove(&source_epoch);
                // After `RESTORE REPLACE`, the replaced sale may be equal to the new one.
                if !self.attach_sale(server, source_epoch, &name, fingerprint) {
                    self.undo_departure(server, &name, fingerprint);
                }
                let key =
                    self.set_expected(&name, if is_in_doubt { UNKNOWN_SALE } else { fingerprint });
                (key.departed_in, key.has_expired, key.is_relocated) = (None, false, true);
            }
            Record::DepartureEnd(epoch) => {
                self.open_departures.remove(&epoch);
                if self.detached.get(&epoch).is_some_and(|(_, state)| state.is_created_by_replay) {
                    self.detached.remove(&epoch);
                }
            }
            Record::Stream(_) | Record::Expiry(_) | Record::Changes { .. } => {}
        }
    }

    fn unlink_sale(
        &mut self,
        server: &Server,
        name: RecordKey,
        fingerprint: Fingerprint,
        epoch: DataEpoch,
    ) {
        self.undo_departure(server, &name, fingerprint);
        // `RESTORE REPLACE` imports the new sale before it unlinks the old one.
        if self.get_expected(&name).is_none_or(|expected| expected == fingerprint) {
            self.set_expected(&name, NO_SALE);
        }
        let key = self.keys.entry(name.clone()).or_default();
        let state = std::mem::take(&mut key.sale);
        key.departed_in = Some(epoch);
        if state.is_created_by_replay || get_fingerprint(server, &name) == fingerprint {
            let sale = replay_keys::take_sale(server, &name);
            self.detached.extend(sale.map(|sale| (epoch, (sale, state))));
        }
        self.open_departures.insert(epoch, name);
    }

    /// Puts the sale that was detached in `epoch` into `name`, if it has `fingerprint`. Returns
    /// whether it has.
    fn attach_sale(
        &mut self,
        server: &Server,
        epoch: DataEpoch,
        name: &RecordKey,
        fingerprint: Fingerprint,
    ) -> bool {
        let mut matching = self
            .detached
            .extract_if(epoch..=epoch, |_, ((sale, _), _)| sale.get_fingerprint() == fingerprint);
        let Some((_, (sale, state))) = matching.next() else { return false };
        replay_keys::put_sale(server, name, sale);
        self.keys.entry(name.clone()).or_default().sale = state;
        true
    }

    /// Call it before each entry for `name` that found `fingerprint` there. If an earlier start has
    /// restored the key's departed sale, later entries continue from that sale.
    fn undo_departure(&mut self, server: &Server, name: &RecordKey, fingerprint: Fingerprint) {
        if let Some(epoch) = self.keys.get_mut(name).and_then(|key| key.departed_in.take())
            && self.attach_sale(server, epoch, name, fingerprint)
        {
            self.open_departures.remove(&epoch);
        }
    }

    /// For the open departures of sales that may have orders.
    fn report_unlocated_sales(&self, server: &Server) {
        let unlocated = self.open_departures.iter().filter(|(epoch, _)| {
            self.detached.get(*epoch).is_none_or(|((sale, _), _)| sale.orders.count() > 0)
        });
        let names = Vec::from_iter(unlocated.map(|(_, name)| name.clone()));
        if let Some((_, key)) = names.first().and_then(RecordKey::key) {
            log::warning(&format!(
                "the crash interrupted a rename or deletion of {} sales, such as {}: each is in doubt under its old key, and so is every new sale until those are resumed or deleted",
                names.len(),
                Quoted(key)
            ));
            SaleWatermarks::update(server, |watermarks| watermarks.unlocated_sales.extend(names));
        }
    }

    /// Returns to its key each sale that is still detached, unless it has a successor there.
    fn restore_departed_sales(&mut self, server: &Server) {
        for (name, key) in &self.keys {
            if let Some((sale, _)) = key.departed_in.and_then(|epoch| self.detached.remove(&epoch))
                && !name.exists(server)
            {
                replay_keys::put_sale(server, name, sale);
            }
        }
    }

    fn find_incomplete_sales(
        &self,
        server: &Server,
        displaced: Vec<RecordKey>,
    ) -> BTreeSet<RecordKey> {
        // `is_changed` tells whether the key has changed, given what the log covers.
        let has_unlogged_change = |name: &RecordKey, is_changed: &dyn Fn(Coverage) -> bool| {
            self.get_expected(name).is_none()
                && match self.get_coverage(name).1 {
                    Coverage::Flushed => name.exists(server),
                    coverage => is_changed(coverage),
                }
        };
        let has_other_fingerprint = |name: &&RecordKey| {
            self.get_expected(name)
                .is_some_and(|expected| expected != get_fingerprint(server, name))
        };
        let changed = server.ledger.scan().filter(|(name, record): &(RecordKey, SaleRecord)| {
            has_unlogged_change(name, &|coverage| {
                coverage == Coverage::Unknown
                    && record.may_have_changed_after(server, name, self.complete_epoch)
            })
        });
        let possibly_swapped = swaps::list_possibly_swapped_sales(server, self.complete_epoch)
            .into_iter()
            .filter(|name| has_unlogged_change(name, &|coverage| coverage == Coverage::Unknown));
        let logged = self.keys.keys().filter(has_other_fingerprint);
        (logged.chain(self.open_departures.values()).cloned())
            .chain(changed.map(|(name, _)| name))
            .chain(possibly_swapped)
            .chain(displaced.into_iter().filter(|name| has_unlogged_change(name, &|_| true)))
            .collect()
    }
}

/// Whether the sale is missing although the dataset has all its changes through `complete_epoch`.
fn has_ended(server: &Server, name: &RecordKey, complete_epoch: DataEpoch) -> bool {
    // The lookup removes an expired key, which the ledger then records.
    let exists = name.exists(server);
    ledger_record::classify_removals(server);
    !exists
        && server
            .ledger
            .get::<SaleRecord>(name)
            .is_some_and(|record| !record.may_have_changed_after(server, name, complete_epoch))
}
