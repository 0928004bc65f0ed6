//! Decides the effect of each request on a sale. Overdue holds must already be lapsed.

use std::ffi::CStr;

use super::order::{Order, OrderState};
use super::refunds::Refund;
use super::sale::{Change, MAX_ORDERS, MAX_REFUNDS, Sale};
use super::table::RowId;
use crate::invalid;
use crate::request::{Error, Quoted, Result};
use crate::time::clock::{Millis, WallTime};

/// The hold of a seeded order if the sale has no `HOLD`, as when its key was lost.
const DEFAULT_SEED_HOLD_MS: Millis = 15 * 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    SoldOut,
    Limit,
    Early,
    Closed,
    Expired,
    Cancelled,
    Sold,
    Unknown,
}

impl Refusal {
    /// Returns whether the order is permanently closed. The application refunds on these replies.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Expired | Self::Cancelled)
    }

    pub fn get_code(self) -> &'static CStr {
        match self {
            Self::SoldOut => c"SOLDOUT",
            Self::Limit => c"LIMIT",
            Self::Early => c"EARLY",
            Self::Closed => c"CLOSED",
            Self::Expired => c"EXPIRED",
            Self::Cancelled => c"CANCELLED",
            Self::Sold => c"SOLD",
            Self::Unknown => c"UNKNOWN",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Decision<'a> {
    pub change: Option<Change<'a>>,
    pub refusal: Option<Refusal>,
}

impl<'a> Decision<'a> {
    /// Success without a change, for a retry.
    pub const NO_CHANGE: Self = Self { change: None, refusal: None };

    fn accept(change: Change<'a>) -> Self {
        Self { change: Some(change), refusal: None }
    }

    fn refuse(refusal: Refusal) -> Self {
        Self { change: None, refusal: Some(refusal) }
    }

    fn expire(id: RowId) -> Self {
        let change = Some(Change::SetState(id, OrderState::Expired));
        Self { change, refusal: Some(Refusal::Expired) }
    }

    /// Returns whether this is a possible result of [`Self::for_existing_order`].
    pub fn is_for_existing_order(&self) -> bool {
        self.change.is_none() && self.refusal.is_none_or(Refusal::is_final)
    }

    /// Returns the decision for a reservation or confirmation that cannot change an order in
    /// `state`.
    fn for_existing_order(state: OrderState) -> Self {
        match state {
            OrderState::Held | OrderState::Sold => Self::NO_CHANGE,
            OrderState::Lapsed | OrderState::Expired => Self::refuse(Refusal::Expired),
            OrderState::Cancelled | OrderState::Refunded => Self::refuse(Refusal::Cancelled),
        }
    }
}

impl Sale {
    pub(super) fn decide_reserve<'a>(
        &self,
        name: &'a [u8],
        buyer: &'a [u8],
        qty: u32,
        now: WallTime,
    ) -> Result<Decision<'a>> {
        if let Some(order) = self.find_matching_order(name, buyer, qty)? {
            return Ok(Decision::for_existing_order(order.state));
        }
        let config = self.config;
        let closed = if now < config.from {
            Some(Refusal::Early)
        } else {
            (config.until.0 > 0 && now >= config.until).then_some(Refusal::Closed)
        };
        if let Some(refusal) = closed.or_else(|| self.check_capacity(buyer, qty)) {
            return Ok(Decision::refuse(refusal));
        }
        let (state, deadline) = if config.hold > 0 {
            (OrderState::Held, now + config.hold)
        } else {
            (OrderState::Sold, WallTime(0))
        };
        self.decide_add(Order { name, buyer: Some(buyer), qty, state, deadline, refunded: 0 })
    }

    /// Returns the order `name`, or an error if it has another buyer or quantity.
    #[inline]
    fn find_matching_order(
        &self,
        name: &[u8],
        buyer: &[u8],
        qty: u32,
    ) -> Result<Option<Order<'_>>> {
        match self.orders.find_order(name) {
            Some(order)
                if order.buyer.is_some_and(|stored| stored != buyer || order.qty != qty) =>
            {
                Err(invalid!(
                    "order {} exists with another buyer or quantity: give each order its own name",
                    Quoted(name)
                ))
            }
            order => Ok(order),
        }
    }

    /// Returns the change that gives the sale this order in `state`, or `None` if it has that state
    /// or a later one. The held and sold units must not exceed `max_units`. Unlike the other
    /// decisions, it allows for overdue holds.
    pub(super) fn decide_seed<'a>(
        &self,
        (name, buyer, qty, state): (&'a [u8], &'a [u8], u32, OrderState),
        max_units: u64,
        now: WallTime,
    ) -> Result<Option<Change<'a>>> {
        let stored = self.find_matching_order(name, buyer, qty)?;
        let added_units = match (stored.map(|order| order.get_state_at(now)), state) {
            (None, _) => self.check_order_count().map(|()| qty)?,
            (Some(OrderState::Lapsed), OrderState::Sold) => qty,
            (Some(OrderState::Held), OrderState::Sold) => 0,
            _ => return Ok(None),
        };
        let available_units = max_units.saturating_sub(self.count_used_units_at(now));
        if u64::from(added_units) > available_units {
            return Err(Error::Full(format!(
                "order {} has QTY {qty}, and {available_units} units are available: raise the total with STOCK.SET",
                Quoted(name)
            )));
        }
        let hold = if self.config.hold > 0 { self.config.hold } else { DEFAULT_SEED_HOLD_MS };
        let deadline = if state == OrderState::Held { now + hold } else { WallTime(0) };
        Ok(Some(Change::Seed(Order {
            name,
            buyer: Some(buyer),
            qty,
            state,
            deadline,
            refunded: 0,
        })))
    }

    pub(super) fn decide_confirm(&self, name: &[u8]) -> Decision<'static> {
        let Some(id) = self.orders.find(name) else { return Decision::refuse(Refusal::Unknown) };
        self.decide_for_unpaid_order(id, |_| Change::SetState(id, OrderState::Sold))
    }

    /// `deadline` is ignored if the order has a later one.
    pub(super) fn decide_extend(&self, name: &[u8], deadline: WallTime) -> Decision<'static> {
        let Some(id) = self.orders.find(name) else { return Decision::refuse(Refusal::Unknown) };
        if self.orders.get(id).state == OrderState::Sold {
            return Decision::refuse(Refusal::Sold);
        }
        self.decide_for_unpaid_order(id, |order| {
            Change::ExtendHold(id, deadline.max(order.deadline))
        })
    }

    /// Accepts the result of `make_change` if the order can have its units, and else expires it.
    #[inline]
    fn decide_for_unpaid_order(
        &self,
        id: RowId,
        make_change: impl FnOnce(Order) -> Change<'static>,
    ) -> Decision<'static> {
        let order = self.orders.get(id);
        let has_units = match (order.state, order.buyer) {
            (OrderState::Lapsed, Some(buyer)) => self.check_capacity(buyer, order.qty).is_none(),
            (OrderState::Held, _) => self.recovered_total.is_none_or(|total| {
                self.orders.get_sold_units() + u64::from(order.qty) <= total.max_sold_units
            }),
            (state, _) => return Decision::for_existing_order(state),
        };
        if has_units { Decision::accept(make_change(order)) } else { Decision::expire(id) }
    }

    pub(super) fn decide_cancel<'a>(&self, name: &'a [u8], refund: bool) -> Result<Decision<'a>> {
        Ok(match self.orders.find(name).map(|id| (id, self.orders.get(id).state)) {
            None if refund => Decision::refuse(Refusal::Unknown),
            None => self.decide_add(Order {
                name,
                buyer: None,
                qty: 0,
                state: OrderState::Cancelled,
                deadline: WallTime(0),
                refunded: 0,
            })?,
            Some((id, OrderState::Held | OrderState::Lapsed)) => {
                Decision::accept(Change::SetState(id, OrderState::Cancelled))
            }
            Some((id, OrderState::Sold)) if refund => {
                Decision::accept(Change::SetState(id, OrderState::Refunded))
            }
            Some((_, OrderState::Sold)) => Decision::refuse(Refusal::Sold),
            Some((_, OrderState::Expired | OrderState::Cancelled | OrderState::Refunded)) => {
                Decision::NO_CHANGE
            }
        })
    }

    /// The application pays on `OK`, so a refund of fewer than `qty` units is an error.
    pub(super) fn decide_partial_refund<'a>(
        &self,
        order_name: &[u8],
        name: &'a [u8],
        qty: u32,
    ) -> Result<Decision<'a>> {
        let Some(id) = self.orders.find(order_name) else {
            return Ok(Decision::refuse(Refusal::Unknown));
        };
        let (order, quoted_order) = (self.orders.get(id), Quoted(order_name));
        match self.refunds.find_quantity(id, name) {
            Some(stored) if stored == qty => Ok(Decision::NO_CHANGE),
            Some(stored) => Err(invalid!(
                "REF {} of order {quoted_order} was for QTY {stored}: give each refund its own name",
                Quoted(name)
            )),
            None if order.state != OrderState::Sold => Err(invalid!(
                "order {quoted_order} is {}: only a sold order has units to refund",
                order.state.get_name()
            )),
            None if qty > order.get_active_units() => Err(invalid!(
                "QTY {qty} is more than the {} that order {quoted_order} has left to refund",
                order.get_active_units()
            )),
            None if self.refunds.count() == MAX_REFUNDS => Err(Error::Full(format!(
                "a sale holds at most {MAX_REFUNDS} partial refunds: refund the whole order"
            ))),
            None => Ok(Decision::accept(Change::Refund(Refund { order: id, name, qty }))),
        }
    }

    fn check_capacity(&self, buyer: &[u8], qty: u32) -> Option<Refusal> {
        let (qty, limit) = (u64::from(qty), self.config.limit);
        if qty > self.get_available_units() {
            return Some(Refusal::SoldOut);
        }
        let within_limit =
            limit == 0 || (qty <= limit && self.orders.buyer_has_at_most(buyer, limit - qty));
        (!within_limit).then_some(Refusal::Limit)
    }

    fn decide_add<'a>(&self, order: Order<'a>) -> Result<Decision<'a>> {
        self.check_order_count().map(|()| Decision::accept(Change::AddOrder(order)))
    }

    fn check_order_count(&self) -> Result<()> {
        if self.orders.count() == MAX_ORDERS {
            return Err(Error::Full(format!(
                "a sale holds at most {MAX_ORDERS} orders: continue under a new key"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::Stored;
    use crate::commands::stock::sale::SaleConfig;

    fn apply_decision(sale: &mut Sale, decision: Decision) -> Option<Refusal> {
        decision.change.inspect(|change| sale.apply(change).unwrap());
        decision.refusal
    }

    #[test]
    fn a_late_payment_never_oversells() {
        let mut sale = Sale::default();
        sale.apply(&Change::SetConfig(SaleConfig { total: 1, hold: 100, ..SaleConfig::default() }))
            .unwrap();
        let decision = sale.decide_reserve(b"first", b"a", 1, WallTime(0)).unwrap();
        assert_eq!(apply_decision(&mut sale, decision), None);
        assert_eq!(
            sale.decide_reserve(b"second", b"b", 1, WallTime(99)),
            Ok(Decision::refuse(Refusal::SoldOut))
        );
        sale.apply(&Change::LapseHolds(WallTime(100))).unwrap();
        let decision = sale.decide_reserve(b"second", b"b", 1, WallTime(100)).unwrap();
        assert_eq!(apply_decision(&mut sale, decision), None);
        let decision = sale.decide_confirm(b"first");
        assert_eq!(apply_decision(&mut sale, decision), Some(Refusal::Expired));
        let decision = sale.decide_cancel(b"second", false).unwrap();
        assert_eq!(apply_decision(&mut sale, decision), None);
        assert_eq!(
            (sale.get_available_units(), sale.decide_confirm(b"first")),
            (1, Decision::refuse(Refusal::Expired))
        );
    }
}
