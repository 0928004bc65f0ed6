//! A sale's orders, with running totals of held and sold units, overall and for each buyer.
//!
//! A million holds can lapse in the same millisecond, so holds are tracked by page of orders. A
//! page whose holds are all overdue is marked as expired in O(1). Later calls update its rows and
//! buyers, a few pages at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::order::{Order, OrderState};
use super::table::{PAGE_ROWS, RowId, Table};
use crate::time::clock::WallTime;

const MAX_CLEANUP_PAGES_PER_CALL: usize = 8;
/// Sentinel for no buyer, or no later order.
const NO_ROW: RowId = RowId::MAX;

#[derive(Clone, Copy)]
struct Row {
    deadline: WallTime,
    qty: u32,
    buyer: RowId,
    next_buyer_order: RowId,
    state: OrderState,
    /// It has a row in `partly_refunded`.
    is_partly_refunded: bool,
}

struct Buyer {
    /// Held and sold units, including holds on bulk-expired pages that are not cleaned up yet.
    units: u64,
    first_order: RowId,
    latest_order: RowId,
}

#[derive(Clone, Copy, Default)]
struct Page {
    held: u64,
    held_orders: u16,
    lapsed_orders: u16,
    /// Bounds on the deadlines of its holds, while it has any.
    earliest: WallTime,
    latest: WallTime,
    /// If true, every row in the page with the state `Held` has lapsed.
    is_bulk_expired: bool,
}

#[derive(Default)]
pub struct Orders {
    rows: Table<Row>,
    buyers: Table<Buyer>,
    /// The refunded units, by the order's row. Few orders have any, so a row has no field for them.
    partly_refunded: Table<u32>,
    pages: Vec<Page>,
    /// The pages that have holds, by `earliest`.
    pages_by_deadline: BTreeSet<(WallTime, usize)>,
    /// May also list a page that has been cleaned up since.
    bulk_expired_pages: Vec<usize>,
    held: u64,
    sold: u64,
    /// A hash of the names, deadlines and states of all orders, in which a lapsed hold counts as held. It depends only
    /// on the orders, and not on the changes that built them.
    digest: u64,
}

impl Orders {
    pub fn count(&self) -> usize {
        self.rows.row_count()
    }

    pub fn get_digest(&self) -> u64 {
        self.digest
    }

    pub fn get_held_units(&self) -> u64 {
        self.held
    }

    pub fn get_sold_units(&self) -> u64 {
        self.sold
    }

    pub fn find(&self, name: &[u8]) -> Option<RowId> {
        self.rows.find(name)
    }

    pub fn find_order(&self, name: &[u8]) -> Option<Order<'_>> {
        self.find(name).map(|id| self.get(id))
    }

    #[inline(always)]
    pub fn prefetch(&self, name: &[u8], buyer: &[u8]) {
        self.rows.prefetch(name);
        self.buyers.prefetch(buyer);
    }

    pub fn get(&self, id: RowId) -> Order<'_> {
        let Row { deadline, qty, buyer, .. } = self.rows[id];
        Order {
            name: self.rows.get_name(id),
            buyer: (buyer != NO_ROW).then(|| self.buyers.get_name(buyer)),
            qty,
            state: self.get_state(id),
            deadline,
            refunded: self.get_refunded_units(id),
        }
    }

    fn get_refunded_units(&self, id: RowId) -> u32 {
        match self.rows[id] {
            Row { state: OrderState::Refunded, qty, .. } => qty,
            Row { is_partly_refunded: false, .. } => 0,
            _ => self
                .partly_refunded
                .find(&id.to_le_bytes())
                .map_or(0, |refund_id| self.partly_refunded[refund_id]),
        }
    }

    pub fn find_first_order_of(&self, buyer: &[u8]) -> Option<RowId> {
        self.buyers.find(buyer).map(|id| self.buyers[id].first_order)
    }

    /// Returns `first` and all later orders of the same buyer.
    pub fn iter_buyer_orders(&self, first: Option<RowId>) -> impl Iterator<Item = RowId> {
        std::iter::successors(first, |id| {
            Some(self.rows[*id].next_buyer_order).filter(|id| *id != NO_ROW)
        })
    }

    /// Returns the orders in the state `Lapsed` with IDs up to `last`, oldest first.
    pub fn iter_lapsed_through(&self, last: RowId) -> impl Iterator<Item = RowId> {
        let pages = self.pages.iter().enumerate().take(get_page_index(last) + 1);
        let ids = pages
            .filter(|(_, page)| page.lapsed_orders > 0)
            .flat_map(|(index, _)| self.get_page_ids(index));
        ids.filter(move |id| *id <= last && self.get_state(*id) == OrderState::Lapsed)
    }

    fn get_state(&self, id: RowId) -> OrderState {
        match self.rows[id].state {
            OrderState::Held if self.pages[get_page_index(id)].is_bulk_expired => {
                OrderState::Lapsed
            }
            state => state,
        }
    }

    /// Whether the buyer holds and has bought at most `units`.
    pub fn buyer_has_at_most(&self, buyer: &[u8], units: u64) -> bool {
        let Some(buyer) = self.buyers.find(buyer).map(|id| &self.buyers[id]) else { return true };
        if buyer.units <= units || self.bulk_expired_pages.is_empty() {
            return buyer.units <= units;
        }
        let orders = self.iter_buyer_orders(Some(buyer.first_order));
        let active_orders = orders.filter(|id| self.get_state(*id).takes_stock());
        active_orders
            .map(|id| u64::from(self.rows[id].qty - self.get_refunded_units(id)))
            .sum::<u64>()
            <= units
    }

    /// `order.name` must not exist in the sale.
    pub fn add(&mut self, order: &Order) {
        let id = self.count() as RowId;
        let buyer = order.buyer.map_or(NO_ROW, |name| match self.buyers.find(name) {
            Some(buyer) => {
                let previous = std::mem::replace(&mut self.buyers[buyer].latest_order, id);
                self.rows[previous].next_buyer_order = id;
                buyer
            }
            None => self.buyers.push(name, Buyer { units: 0, first_order: id, latest_order: id }),
        });
        self.rows.push(
            order.name,
            Row {
                deadline: order.deadline,
                qty: order.qty,
                buyer,
                next_buyer_order: NO_ROW,
                state: OrderState::Cancelled,
                is_partly_refunded: false,
            },
        );
        self.pages.resize(get_page_index(id) + 1, Page::default());
        self.digest ^= xxh3_64_with_seed(order.name, id.into())
            ^ hash_deadline(id, order.deadline)
            ^ hash_state(id, OrderState::Cancelled);
        self.set_state(id, order.state);
        if order.state == OrderState::Sold && order.refunded > 0 {
            self.refund(id, order.refunded);
        }
    }

    /// An order on a bulk-expired page must not become `Held`.
    pub fn set_state(&mut self, id: RowId, state: OrderState) {
        let (row, page) = (self.rows[id], get_page_index(id));
        let qty = u64::from(row.qty - self.get_refunded_units(id));
        match self.get_state(id) {
            OrderState::Held => self.release_holds(page, 1, qty),
            OrderState::Lapsed => self.pages[page].lapsed_orders -= 1,
            OrderState::Sold => self.sold -= qty,
            _ => {}
        }
        match state {
            OrderState::Held => self.add_hold(page, qty, row.deadline),
            OrderState::Lapsed => self.pages[page].lapsed_orders += 1,
            OrderState::Sold => self.sold += qty,
            _ => {}
        }
        if row.state.takes_stock() != state.takes_stock() {
            let units = &mut self.buyers[row.buyer].units;
            *units = if state.takes_stock() { *units + qty } else { *units - qty };
        }
        self.rows[id].state = state;
        self.digest ^= hash_state(id, row.state) ^ hash_state(id, state);
    }

    /// Holds a held or lapsed order until `deadline`.
    pub fn renew_hold(&mut self, id: RowId, deadline: WallTime) {
        self.clean_up_page(get_page_index(id));
        self.set_state(id, OrderState::Lapsed);
        self.digest ^= hash_deadline(id, self.rows[id].deadline) ^ hash_deadline(id, deadline);
        self.rows[id].deadline = deadline;
        self.set_state(id, OrderState::Held);
    }

    /// The order must be sold, and have at least `qty` units left.
    pub fn refund(&mut self, id: RowId, qty: u32) {
        let (row, name) = (self.rows[id], id.to_le_bytes());
        if self.get_refunded_units(id) + qty == row.qty {
            return self.set_state(id, OrderState::Refunded);
        }
        match self.partly_refunded.find(&name) {
            Some(refund_id) => self.partly_refunded[refund_id] += qty,
            None => _ = self.partly_refunded.push(&name, qty),
        }
        self.rows[id].is_partly_refunded = true;
        self.sold -= u64::from(qty);
        self.buyers[row.buyer].units -= u64::from(qty);
    }

    fn add_hold(&mut self, index: usize, qty: u64, deadline: WallTime) {
        let page = &mut self.pages[index];
        if page.held == 0 || deadline < page.earliest {
            self.pages_by_deadline.remove(&(page.earliest, index));
            self.pages_by_deadline.insert((deadline, index));
            page.earliest = deadline;
        }
        page.latest = if page.held == 0 { deadline } else { page.latest.max(deadline) };
        page.held += qty;
        page.held_orders += 1;
        self.held += qty;
    }

    fn release_holds(&mut self, index: usize, orders: u16, qty: u64) {
        let page = &mut self.pages[index];
        page.held -= qty;
        page.held_orders -= orders;
        self.held -= qty;
        if page.held == 0 {
            self.pages_by_deadline.remove(&(page.earliest, index));
        }
    }

    /// Returns the held units whose deadline is at or before `now` and that `lapse_holds` has not
    /// processed.
    pub fn count_overdue_units(&self, now: WallTime) -> u64 {
        let count_in_page = |index: usize| match self.pages[index] {
            page if page.latest <= now => page.held,
            _ => self
                .get_page_ids(index)
                .map(|id| self.rows[id])
                .filter(|row| row.state == OrderState::Held && row.deadline <= now)
                .map(|row| u64::from(row.qty))
                .sum(),
        };
        self.pages_by_deadline
            .iter()
            .take_while(|(earliest, _)| *earliest <= now)
            .map(|(_, index)| count_in_page(*index))
            .sum()
    }

    /// Returns to stock every hold whose deadline is at or before `now`.
    pub fn lapse_holds(&mut self, now: WallTime) {
        while let Some(&(_, index)) =
            self.pages_by_deadline.first().filter(|(earliest, _)| *earliest <= now)
        {
            let page = self.pages[index];
            // The last page can still receive new orders, so it is never bulk-expired.
            if page.latest <= now && index + 1 < self.pages.len() {
                self.release_holds(index, page.held_orders, page.held);
                self.pages[index].lapsed_orders += page.held_orders;
                self.pages[index].is_bulk_expired = true;
                self.bulk_expired_pages.push(index);
            } else {
                self.lapse_page(index, now);
            }
        }
    }

    fn lapse_page(&mut self, index: usize, now: WallTime) {
        let mut earliest = WallTime(i64::MAX);
        for id in self.get_page_ids(index) {
            match self.rows[id] {
                Row { state: OrderState::Held, deadline, .. } if deadline <= now => {
                    self.set_state(id, OrderState::Lapsed)
                }
                Row { state: OrderState::Held, deadline, .. } => earliest = earliest.min(deadline),
                _ => {}
            }
        }
        let page = &mut self.pages[index];
        if self.pages_by_deadline.remove(&(page.earliest, index)) {
            page.earliest = earliest;
            self.pages_by_deadline.insert((earliest, index));
        }
    }

    /// Updates the rows of a few bulk-expired pages. This has no visible effect.
    pub fn clean_up_expired_pages(&mut self) {
        for _ in 0..MAX_CLEANUP_PAGES_PER_CALL {
            let Some(index) = self.bulk_expired_pages.pop() else { return };
            self.clean_up_page(index);
        }
    }

    fn clean_up_page(&mut self, index: usize) {
        if self.pages[index].is_bulk_expired {
            self.lapse_page(index, WallTime(i64::MAX));
            self.pages[index].is_bulk_expired = false;
        }
    }

    fn get_page_ids(&self, page: usize) -> Range<RowId> {
        (page * PAGE_ROWS) as RowId..self.count().min((page + 1) * PAGE_ROWS) as RowId
    }

    pub fn heap_bytes(&self) -> usize {
        self.rows.heap_bytes()
            + self.buyers.heap_bytes()
            + self.partly_refunded.heap_bytes()
            + self.pages.capacity() * size_of::<Page>()
    }
}

#[inline]
fn hash_deadline(id: RowId, deadline: WallTime) -> u64 {
    xxh3_64_with_seed(&deadline.0.to_le_bytes(), !u64::from(id))
}

#[inline]
fn hash_state(id: RowId, state: OrderState) -> u64 {
    let state = if state == OrderState::Lapsed { OrderState::Held } else { state };
    xxh3_64(&(u64::from(id) << 8 | state as u64).to_le_bytes())
}

fn get_page_index(id: RowId) -> usize {
    id as usize / PAGE_ROWS
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares with a `Vec` model, with full and partial page expiry and delayed cleanup.
    #[test]
    fn totals_match_a_recount() {
        for seed in 0..10 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut orders, mut model) =
                (Orders::default(), Vec::<(u8, u64, OrderState, WallTime)>::new());
            let units = |model: &[(u8, u64, OrderState, WallTime)],
                         counts: &dyn Fn(u8, OrderState, WallTime) -> bool|
             -> u64 {
                model
                    .iter()
                    .filter(|(buyer, _, state, deadline)| counts(*buyer, *state, *deadline))
                    .map(|order| order.1)
                    .sum()
            };
            let mut now = WallTime(0);
            for _ in 0..40 {
                for _ in 0..rng.usize(..700) {
                    let (name, buyer, qty, deadline) = (
                        model.len().to_string(),
                        rng.u8(..20),
                        rng.u32(1..4),
                        now + rng.i64(1..100),
                    );
                    orders.add(&Order {
                        name: name.as_bytes(),
                        buyer: Some(&[buyer]),
                        qty,
                        state: OrderState::Held,
                        deadline,
                        refunded: 0,
                    });
                    model.push((buyer, qty.into(), OrderState::Held, deadline));
                    let (id, state) = (
                        rng.usize(..model.len()),
                        [OrderState::Sold, OrderState::Cancelled][rng.usize(..2)],
                    );
                    orders.set_state(id as RowId, state);
                    model[id].2 = state;
                    if state == OrderState::Sold && model[id].1 > 1 && rng.bool() {
                        orders.refund(id as RowId, 1);
                        model[id].1 -= 1;
                    }
                }
                for _ in 0..rng.usize(..4).min(model.len()) {
                    let (id, deadline) = (rng.usize(..model.len()), now + rng.i64(1..300));
                    if matches!(model[id].2, OrderState::Held | OrderState::Lapsed) {
                        orders.renew_hold(id as RowId, deadline);
                        (model[id].2, model[id].3) = (OrderState::Held, deadline);
                    }
                }
                now = now + rng.i64(-20..120);
                assert_eq!(
                    orders.count_overdue_units(now),
                    units(&model, &|_, state, deadline| state == OrderState::Held
                        && deadline <= now)
                );
                orders.lapse_holds(now);
                model
                    .iter_mut()
                    .filter(|order| order.2 == OrderState::Held && order.3 <= now)
                    .for_each(|order| order.2 = OrderState::Lapsed);
                if rng.u8(..4) == 0 {
                    orders.clean_up_expired_pages();
                }
                assert_eq!(
                    orders.get_held_units(),
                    units(&model, &|_, state, _| state == OrderState::Held)
                );
                assert_eq!(
                    orders.get_sold_units(),
                    units(&model, &|_, state, _| state == OrderState::Sold)
                );
                assert!(model.iter().zip(0..).all(|(order, id)| orders.get(id).state == order.2));
                let ids = |is_included: &dyn Fn(u8, OrderState) -> bool| {
                    let matching =
                        model.iter().zip(0..).filter(|(order, _)| is_included(order.0, order.2));
                    Vec::from_iter(matching.map(|(_, id)| id))
                };
                assert!(
                    orders
                        .iter_lapsed_through(RowId::MAX)
                        .eq(ids(&|_, state| state == OrderState::Lapsed))
                );
                let of_buyer = orders.iter_buyer_orders(orders.find_first_order_of(&[7]));
                assert!(of_buyer.eq(ids(&|buyer, _| buyer == 7)));
                let taken = units(&model, &|buyer, state, _| buyer == 7 && state.takes_stock());
                assert!(
                    orders.buyer_has_at_most(&[7], taken)
                        && (taken == 0 || !orders.buyer_has_at_most(&[7], taken - 1))
                );
            }
        }
    }
}
