//! A reference model of a sale, written from the manual: every hold lapses exactly at its deadline.

use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Held { deadline: i64 },
    Lapsed { deadline: i64 },
    Sold,
    Expired,
    Cancelled,
    Refunded,
}

#[derive(Clone, Copy, Debug)]
pub struct Order {
    /// `None` for an order that was cancelled before it was reserved.
    pub buyer: Option<u32>,
    pub qty: i64,
    pub state: State,
    pub refunded: i64,
}

impl Order {
    fn units_held(&self) -> i64 {
        self.qty * i64::from(matches!(self.state, State::Held { .. }))
    }

    fn units_sold(&self) -> i64 {
        (self.qty - self.refunded) * i64::from(self.state == State::Sold)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// `OK`, and nothing changed.
    Repeat,
    /// `OK`, with the stream event.
    Changed(&'static str),
    /// Nil or this reason, and nothing changed.
    Rejected(&'static str),
    /// A late confirmation that failed: rejected as `EXPIRED`, and the order changed.
    Expired,
    Error,
}

/// Zero means none, for every setting but the total.
#[derive(Default)]
pub struct Sale {
    pub total: i64,
    pub limit: i64,
    pub hold: i64,
    pub from: i64,
    pub until: i64,
    pub held: i64,
    pub sold: i64,
    pub orders: BTreeMap<u32, Order>,
    /// The orders, oldest first.
    pub insertion_order: Vec<u32>,
    units_of: HashMap<Option<u32>, i64>,
    /// By order and `REF`.
    refunds: HashMap<(u32, u8), i64>,
}

impl Sale {
    pub fn available(&self) -> i64 {
        self.total - self.held - self.sold
    }

    pub fn lapse_holds(&mut self, now: i64) {
        let overdue = |(&id, &order): (&u32, &Order)| match order.state {
            State::Held { deadline } if now >= deadline => Some((id, order, deadline)),
            _ => None,
        };
        for (id, order, deadline) in Vec::from_iter(self.orders.iter().filter_map(overdue)) {
            self.put(id, order, State::Lapsed { deadline });
        }
    }

    pub fn reserve(&mut self, now: i64, id: u32, buyer: u32, qty: i64) -> Outcome {
        if let Some(order) = self.orders.get(&id) {
            if order.buyer.is_some() && (order.buyer, order.qty) != (Some(buyer), qty) {
                return Outcome::Error;
            }
            return match order.state {
                State::Held { .. } | State::Sold => Outcome::Repeat,
                State::Lapsed { .. } | State::Expired => Outcome::Rejected("EXPIRED"),
                State::Cancelled | State::Refunded => Outcome::Rejected("CANCELLED"),
            };
        }
        if now < self.from {
            return Outcome::Rejected("EARLY");
        }
        if self.until != 0 && now >= self.until {
            return Outcome::Rejected("CLOSED");
        }
        let state = match self.hold {
            0 => State::Sold,
            hold => State::Held { deadline: now + hold },
        };
        let order = Order { buyer: Some(buyer), qty, state, refunded: 0 };
        if let Some(reason) = self.find_rejection_reason(&order) {
            return Outcome::Rejected(reason);
        }
        self.put(id, order, state);
        Outcome::Changed("reserve")
    }

    pub fn confirm(&mut self, id: u32) -> Outcome {
        let Some(&order) = self.orders.get(&id) else {
            return Outcome::Rejected("UNKNOWN");
        };
        match order.state {
            State::Sold => Outcome::Repeat,
            State::Expired => Outcome::Rejected("EXPIRED"),
            State::Cancelled | State::Refunded => Outcome::Rejected("CANCELLED"),
            State::Lapsed { .. } if self.find_rejection_reason(&order).is_some() => {
                self.put(id, order, State::Expired);
                Outcome::Expired
            }
            State::Held { .. } | State::Lapsed { .. } => {
                self.put(id, order, State::Sold);
                Outcome::Changed("confirm")
            }
        }
    }

    pub fn cancel(&mut self, id: u32, refund: bool) -> Outcome {
        let order = match self.orders.get(&id) {
            Some(&order) => order,
            None if refund => return Outcome::Rejected("UNKNOWN"),
            None => {
                let state = State::Cancelled;
                self.put(id, Order { buyer: None, qty: 0, state, refunded: 0 }, state);
                return Outcome::Changed("cancel");
            }
        };
        match order.state {
            State::Expired | State::Cancelled | State::Refunded => Outcome::Repeat,
            State::Sold if !refund => Outcome::Rejected("SOLD"),
            State::Sold => {
                self.put(id, Order { refunded: order.qty, ..order }, State::Refunded);
                Outcome::Changed("refund")
            }
            State::Held { .. } | State::Lapsed { .. } => {
                self.put(id, order, State::Cancelled);
                Outcome::Changed("cancel")
            }
        }
    }

    pub fn refund_part(&mut self, id: u32, name: u8, qty: i64) -> Outcome {
        let Some(&order) = self.orders.get(&id) else {
            return Outcome::Rejected("UNKNOWN");
        };
        match self.refunds.get(&(id, name)) {
            Some(&before) if before == qty => return Outcome::Repeat,
            None if qty <= order.units_sold() => self.refunds.insert((id, name), qty),
            _ => return Outcome::Error,
        };
        let state = if qty == order.units_sold() { State::Refunded } else { State::Sold };
        self.put(id, Order { refunded: order.refunded + qty, ..order }, state);
        Outcome::Changed("refund")
    }

    pub fn reap(&mut self, count: usize) -> Vec<u32> {
        let has_lapsed = |id: &u32| matches!(self.orders[id].state, State::Lapsed { .. });
        let closed =
            Vec::from_iter(self.insertion_order.iter().copied().filter(has_lapsed).take(count));
        closed.iter().for_each(|id| _ = self.expire_if_unpaid(*id));
        closed
    }

    pub fn expire_if_unpaid(&mut self, id: u32) -> bool {
        let is_unpaid =
            |order: &Order| matches!(order.state, State::Held { .. } | State::Lapsed { .. });
        let unpaid = self.orders.get(&id).copied().filter(is_unpaid);
        unpaid.inspect(|order| self.put(id, *order, State::Expired)).is_some()
    }

    fn find_rejection_reason(&self, order: &Order) -> Option<&'static str> {
        let has = self.units_of.get(&order.buyer).unwrap_or(&0);
        if order.qty > self.available() {
            Some("SOLDOUT")
        } else if self.limit != 0 && has + order.qty > self.limit {
            Some("LIMIT")
        } else {
            None
        }
    }

    fn put(&mut self, id: u32, order: Order, state: State) {
        self.replace(id, Some(Order { state, ..order }));
    }

    /// `None` rolls back the newest order.
    pub fn replace(&mut self, id: u32, new: Option<Order>) {
        let old = match new {
            Some(new) => self.orders.insert(id, new),
            None => self.orders.remove(&id),
        };
        match (old, new) {
            (None, Some(_)) => self.insertion_order.push(id),
            (Some(_), None) => assert_eq!(self.insertion_order.pop(), Some(id)),
            _ => {}
        }
        for (order, sign) in [(old, -1), (new, 1)] {
            let Some(order) = order else { continue };
            let (held, sold) = (sign * order.units_held(), sign * order.units_sold());
            self.held += held;
            self.sold += sold;
            *self.units_of.entry(order.buyer).or_default() += held + sold;
        }
    }
}
