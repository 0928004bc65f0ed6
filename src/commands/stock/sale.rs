//! A sale, and the changes that build it.
//!
//! Only recovery, which states orders that exist already, can take more units than the configured
//! total. Nothing is then available until enough units have been freed.

use serde::{Deserialize, Serialize};

use super::departures::PendingArrival;
use super::doubt::DoubtState;
use super::ledger_record::{self, LedgerCache};
use super::order::{Order, OrderState};
use super::orders::Orders;
use super::redo_record::{self, Fingerprint, Record};
use super::refunds::{Refund, Refunds};
use super::table::RowId;
use crate::codec::{self, DecodeError, Stored};
use crate::host::Server;
use crate::host::value::{DataType, Emit, Value};
use crate::ledger::RecordKey;
use crate::recovery::{DataEpoch, validate_times};
use crate::request::args::MAX_NAME_BYTES;
use crate::time::clock::{Millis, WallTime};

pub const MAX_TOTAL: u64 = 1_000_000_000_000_000;
/// Above this count, resizing one shard of the index would block the server for too long.
pub const MAX_ORDERS: usize = 50_000_000;
pub const MAX_REFUNDS: usize = MAX_ORDERS;

/// In every field except `total`, 0 means unset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SaleConfig {
    pub total: u64,
    pub limit: u64,
    pub hold: Millis,
    pub from: WallTime,
    pub until: WallTime,
}

impl Default for SaleConfig {
    fn default() -> Self {
        Self { total: 0, limit: 1, hold: 0, from: WallTime(0), until: WallTime(0) }
    }
}

impl SaleConfig {
    fn is_valid(&self) -> bool {
        self.total <= MAX_TOTAL && self.hold < i64::MAX / 2
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveredTotal {
    /// The `total` argument of `STOCK.RESUME`.
    pub stated_units: u64,
    /// That less the margin. Recovered holds may exceed it, because the application's database also
    /// has holds that had lapsed.
    pub max_sold_units: u64,
}

#[derive(Default)]
pub struct Sale {
    /// The first field, so that it is dropped before the orders. Not persisted.
    pub(super) arrival: Option<PendingArrival>,
    pub(super) config: SaleConfig,
    pub(super) orders: Orders,
    pub(super) refunds: Refunds,
    /// From `STOCK.RESUME` until a `STOCK.SET` with another total.
    pub(super) recovered_total: Option<RecoveredTotal>,
    pub(super) doubt: DoubtState,
    pub(super) ledger_cache: LedgerCache,
    /// A replay is repeating a removal that the ledger has already recorded. Not persisted.
    pub(super) is_removal_recorded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change<'a> {
    SetConfig(SaleConfig),
    AddOrder(#[serde(borrow)] Order<'a>),
    SetState(RowId, OrderState),
    /// Returns to stock every hold whose deadline is at or before this time.
    LapseHolds(WallTime),
    /// Expires this lapsed order and every earlier lapsed order.
    Reap(RowId),
    Refund(#[serde(borrow)] Refund<'a>),
    /// In a snapshot: a refund that its order's `refunded` already counts.
    RefundHistory(#[serde(borrow)] Refund<'a>),
    /// See [`DoubtState::carried_doubt`].
    Doubt(DataEpoch),
    /// Adds a held or sold order, or sells an unpaid one, regardless of the total.
    Seed(#[serde(borrow)] Order<'a>),
    /// Ends the sale's doubt. `config.total` may be below the held and sold units.
    Resume {
        config: SaleConfig,
        doubt_epoch: DataEpoch,
        recovered_total: Option<RecoveredTotal>,
    },
    /// Sets the deadline of a held order, or holds a lapsed one again.
    ExtendHold(RowId, WallTime),
}

impl Sale {
    pub fn get_available_units(&self) -> u64 {
        self.config.total.saturating_sub(self.get_used_units())
    }

    fn get_used_units(&self) -> u64 {
        self.orders.get_held_units() + self.orders.get_sold_units()
    }

    /// Returns the held and sold units, without the holds that are overdue at `now`.
    pub(super) fn count_used_units_at(&self, now: WallTime) -> u64 {
        self.get_used_units() - self.orders.count_overdue_units(now)
    }

    /// Identifies the sale's configuration, orders and refunds. Equal sales have
    /// the same fingerprint in every release, because the redo log stores it.
    #[inline]
    pub(super) fn get_fingerprint(&self) -> Fingerprint {
        let SaleConfig { total, limit, hold, from, until } = self.config;
        let fields = [
            total,
            limit,
            hold as u64,
            from.0 as u64,
            until.0 as u64,
            self.orders.get_digest(),
            self.orders.get_sold_units(),
            self.refunds.count() as u64,
            self.doubt.resumed_doubt.0 as u64,
        ];
        xxhash_rust::xxh3::xxh3_64(fields.map(u64::to_le_bytes).as_flattened()).to_le_bytes()
    }

    /// Records that the sale is in `key`, if it has come from another key since the last call. Call
    /// it before any change.
    #[inline]
    pub(super) fn record_arrival(&mut self, server: &Server, db: i32, key: &[u8]) {
        if let Some(source_epoch) = self.arrival.take() {
            self.log_arrival(server, (db, key), *source_epoch);
        }
    }

    #[cold]
    fn log_arrival(&mut self, server: &Server, (db, key): (i32, &[u8]), source_epoch: DataEpoch) {
        if is_serving_as_primary(server) {
            let is_in_doubt = self.doubt.on_arrival(server, &RecordKey::new(db, key));
            let fingerprint = self.get_fingerprint();
            let record = Record::Arrival { key, fingerprint, source_epoch, is_in_doubt };
            redo_record::log_key_event(server, db, &record);
        }
    }

    /// Starts the search for the sale's next key.
    fn record_departure(&mut self, server: &Server, name: RecordKey, epoch: DataEpoch) {
        self.arrival = Some(server.stock.0.borrow_mut().departures.add(name, epoch, server));
    }

    /// Whether the change frees the units of a live hold.
    pub(super) fn is_release_of_units(&self, change: &Change) -> bool {
        match *change {
            Change::SetState(id, to) => {
                !to.takes_stock() && self.orders.get(id).state.takes_stock()
            }
            Change::Refund(_) => true,
            _ => false,
        }
    }

    fn iter_changes(&self, doubt: Option<DataEpoch>) -> impl Iterator<Item = Change<'_>> {
        let orders =
            (0..self.orders.count() as RowId).map(|id| Change::AddOrder(self.orders.get(id)));
        let refunds = self.refunds.iter().map(Change::RefundHistory);
        let (config, recovered_total) = (self.config, self.recovered_total);
        let (total, doubt_epoch) =
            (config.total.max(self.get_used_units()), self.doubt.resumed_doubt);
        let is_recovered =
            (total, doubt_epoch, recovered_total) != (config.total, DataEpoch::NONE, None);
        let resume =
            is_recovered.then_some(Change::Resume { config, doubt_epoch, recovered_total });
        let first = std::iter::once(Change::SetConfig(SaleConfig { total, ..config }));
        first.chain(orders).chain(refunds).chain(resume).chain(doubt.map(Change::Doubt))
    }

    pub(super) fn is_change_valid(&self, change: &Change) -> bool {
        let fits = |qty: u32| u64::from(qty) <= self.get_available_units();
        match *change {
            Change::SetConfig(config) => config.is_valid() && config.total >= self.get_used_units(),
            Change::Resume { config, doubt_epoch, .. } => {
                config.is_valid() && validate_times([WallTime(doubt_epoch.0)].into_iter()).is_ok()
            }
            Change::AddOrder(order) => self.can_add(&order) && fits(order.get_active_units()),
            Change::Seed(order) => {
                let (is_valid, added_units) = match self.orders.find_order(order.name) {
                    None => (self.can_add(&order), order.qty),
                    Some(Order { state: OrderState::Held, .. }) => {
                        (order.state == OrderState::Sold, 0)
                    }
                    Some(Order { state, qty, .. }) => {
                        ((state, order.state) == (OrderState::Lapsed, OrderState::Sold), qty)
                    }
                };
                is_valid && self.get_used_units() + u64::from(added_units) <= MAX_TOTAL
            }
            Change::SetState(id, _) | Change::Reap(id) | Change::ExtendHold(id, _)
                if id as usize >= self.orders.count() =>
            {
                false
            }
            Change::SetState(id, to) => match (self.orders.get(id), to) {
                (Order { state: OrderState::Held, .. }, OrderState::Sold) => true,
                (
                    Order { state: OrderState::Held | OrderState::Lapsed, .. },
                    OrderState::Expired | OrderState::Cancelled,
                ) => true,
                (Order { state: OrderState::Lapsed, qty, .. }, OrderState::Sold) => fits(qty),
                (Order { state, .. }, to) => {
                    (state, to) == (OrderState::Sold, OrderState::Refunded)
                }
            },
            Change::ExtendHold(id, _) => match self.orders.get(id) {
                Order { state: OrderState::Lapsed, qty, .. } => fits(qty),
                Order { state, .. } => state == OrderState::Held,
            },
            Change::LapseHolds(_) | Change::Doubt(_) => true,
            Change::Reap(last) => self.orders.get(last).state == OrderState::Lapsed,
            Change::Refund(refund) => self.get_order_for_new_refund(&refund).is_some_and(|order| {
                order.state == OrderState::Sold && refund.qty <= order.get_active_units()
            }),
            Change::RefundHistory(refund) => self
                .get_order_for_new_refund(&refund)
                .is_some_and(|order| refund.qty <= order.refunded),
        }
    }

    fn can_add(&self, order: &Order) -> bool {
        order.is_valid()
            && order.name.len().max(order.buyer.map_or(0, <[u8]>::len)) <= MAX_NAME_BYTES
            && self.orders.count() < MAX_ORDERS
            && self.orders.find(order.name).is_none()
    }

    /// Returns the order of `refund`, or `None` if `refund` is invalid, a duplicate, or over
    /// `MAX_REFUNDS`.
    fn get_order_for_new_refund(&self, refund: &Refund) -> Option<Order<'_>> {
        let is_valid = (refund.order as usize) < self.orders.count()
            && refund.qty > 0
            && refund.name.len() <= MAX_NAME_BYTES
            && self.refunds.count() < MAX_REFUNDS
            && self.refunds.find_quantity(refund.order, refund.name).is_none();
        is_valid.then(|| self.orders.get(refund.order))
    }
}

fn is_serving_as_primary(server: &Server) -> bool {
    server.is_serving() && !server.is_replica()
}

impl Stored for Sale {
    type Change<'a> = Change<'a>;

    fn apply(&mut self, change: &Change) -> Result<(), DecodeError> {
        DecodeError::ensure_valid(self.is_change_valid(change))?;
        match *change {
            Change::SetConfig(config) => (self.config, self.recovered_total) = (config, None),
            Change::Resume { config, doubt_epoch, recovered_total } => {
                (self.config, self.recovered_total) = (config, recovered_total);
                (self.doubt.resumed_doubt, self.doubt.carried_doubt) = (doubt_epoch, None);
            }
            Change::Seed(order) => match self.orders.find(order.name) {
                Some(id) => self.orders.set_state(id, order.state),
                None => self.orders.add(&order),
            },
            Change::ExtendHold(id, deadline) => self.orders.renew_hold(id, deadline),
            Change::AddOrder(order) => self.orders.add(&order),
            Change::SetState(id, state) => self.orders.set_state(id, state),
            Change::LapseHolds(now) => self.orders.lapse_holds(now),
            Change::Reap(last) => {
                for id in Vec::from_iter(self.orders.iter_lapsed_through(last)) {
                    self.orders.set_state(id, OrderState::Expired);
                }
            }
            Change::Refund(refund) => {
                self.orders.refund(refund.order, refund.qty);
                self.refunds.add(&refund);
            }
            Change::RefundHistory(refund) => self.refunds.add(&refund),
            Change::Doubt(resumed_epoch) => self.doubt.set_carried_doubt(resumed_epoch),
        }
        self.orders.clean_up_expired_pages();
        Ok(())
    }

    fn snapshot(&self) -> impl Iterator<Item = Change<'_>> {
        self.iter_changes(self.doubt.carried_doubt)
    }
}

impl Value for Sale {
    fn data_type() -> &'static DataType {
        static DATA_TYPE: DataType = DataType::new::<Sale>(c"sl-stocks", c"stock._apply");
        &DATA_TYPE
    }

    fn heap_bytes(&self) -> usize {
        self.orders.heap_bytes() + self.refunds.heap_bytes()
    }

    fn on_load(&mut self, server: &Server, db: i32, key: &[u8]) {
        if is_serving_as_primary(server) {
            redo_record::log_key_event(server, db, &Record::Import(key, self.get_fingerprint()));
            // With `REPLACE`, the old value is unlinked later, so the key must be recorded again.
            self.arrival = Some(PendingArrival::default());
        }
        self.doubt.on_load(server, &RecordKey::new(db, key));
    }

    fn on_copy(&mut self, server: &Server, from: (i32, &[u8]), (db, key): (i32, &[u8])) {
        if is_serving_as_primary(server) {
            let epoch = redo_record::log_key_event(server, from.0, &Record::Copy(from.1));
            redo_record::log_key_event(server, db, &Record::Import(key, self.get_fingerprint()));
            self.record_departure(server, RecordKey::new(db, key), epoch);
        }
    }

    fn export(&self, server: &Server, db: i32, key: &[u8], emit: Emit) {
        let doubt = self.doubt.get_exported_doubt(server, &RecordKey::new(db, key));
        codec::encode_chunks(self.iter_changes(doubt), emit);
    }

    fn on_unlink(&mut self, server: &Server, db: i32, key: &[u8]) {
        if self.is_removal_recorded {
            return;
        }
        self.record_arrival(server, db, key);
        let name = &RecordKey::new(db, key);
        if is_serving_as_primary(server) {
            let record = Record::Unlink(key, self.get_fingerprint());
            let epoch = redo_record::log_key_event(server, db, &record);
            self.record_departure(server, name.clone(), epoch);
        }
        self.doubt.on_unlink(server, name);
        self.ledger_cache = LedgerCache::default();
        ledger_record::record_removal(server, name);
    }

    fn free_effort(&self) -> usize {
        self.orders.count() + self.refunds.count()
    }
}
