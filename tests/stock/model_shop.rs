//! The model's carts: applies the call to each sale, and rolls all of them back if one rejects it.

use crate::history::{KEYS, Verb};
use crate::model::{Order, Outcome, Sale};

pub struct Request {
    pub verb: Verb,
    pub order: u32,
    pub buyer: u32,
    /// Each sale's index in [`KEYS`], and the quantity to reserve there.
    pub cart: Vec<(usize, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expected {
    Ok,
    /// The reason, and the key that rejected the call.
    Rejected(&'static str, &'static str),
    Error,
}

impl Expected {
    pub fn status(self) -> &'static str {
        match self {
            Self::Ok => "OK",
            Self::Rejected(reason, _) => reason,
            Self::Error => "ERR",
        }
    }
}

#[derive(Default)]
pub struct Shop {
    pub sales: [Sale; KEYS.len()],
}

impl Shop {
    /// Returns the expected reply, and the entries that a stream would get.
    pub fn call(&mut self, now: i64, request: &Request) -> (Expected, Vec<String>) {
        let &Request { verb, order: id, buyer, ref cart } = request;
        let attempts = Vec::from_iter(cart.iter().map(|&(index, qty)| {
            let sale = &mut self.sales[index];
            let before = sale.orders.get(&id).copied();
            let outcome = match verb {
                Verb::Reserve | Verb::ReserveAsAnotherBuyer => sale.reserve(now, id, buyer, qty),
                Verb::Confirm => sale.confirm(id),
                Verb::Cancel => sale.cancel(id, false),
                Verb::Refund => sale.cancel(id, true),
                Verb::RefundPart { name, qty } => sale.refund_part(id, name, qty),
            };
            (index, before, outcome)
        }));

        let is_reservation = matches!(verb, Verb::Reserve | Verb::ReserveAsAnotherBuyer);
        let known = attempts.iter().filter(|(_, before, _)| before.is_some()).count();
        let is_another_cart = is_reservation && (1..cart.len()).contains(&known);
        let mut relevant =
            attempts.iter().filter(|(_, before, _)| before.is_some() || !is_another_cart);
        let rejection = relevant.find_map(|&(index, _, outcome)| match outcome {
            Outcome::Rejected(reason) => Some(Expected::Rejected(reason, KEYS[index])),
            Outcome::Expired => Some(Expected::Rejected("EXPIRED", KEYS[index])),
            _ => None,
        });
        let expected = match rejection {
            _ if attempts.iter().any(|(.., outcome)| *outcome == Outcome::Error) => Expected::Error,
            None if is_another_cart => Expected::Error,
            rejection => rejection.unwrap_or(Expected::Ok),
        };

        let is_too_late =
            matches!((verb, &expected), (Verb::Confirm, Expected::Rejected("EXPIRED", _)));
        let mut log = Vec::new();
        for (index, before, outcome) in attempts {
            if expected != Expected::Ok {
                self.sales[index].replace(id, before);
                if is_too_late && self.sales[index].expire_if_unpaid(id) {
                    log.push(self.format_entry("expire", index, id, before));
                }
            } else if let Outcome::Changed(event) = outcome {
                log.push(self.format_entry(event, index, id, before));
                if let Verb::RefundPart { name, .. } = verb {
                    *log.last_mut().unwrap() += &format!(" r{name}");
                }
            }
        }
        (expected, log)
    }

    pub fn format_entry(
        &self,
        event: &str,
        index: usize,
        id: u32,
        before: Option<Order>,
    ) -> String {
        let order = self.sales[index].orders[&id];
        let qty = match event {
            "refund" => order.refunded - before.unwrap().refunded,
            _ => order.qty,
        };
        format!("{event} {} o{id} {} {qty}", KEYS[index], buyer_name(&order))
    }
}

pub fn buyer_name(order: &Order) -> String {
    order.buyer.map(|buyer| format!("b{buyer}")).unwrap_or_default()
}
