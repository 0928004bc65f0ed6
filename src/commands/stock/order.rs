//! One order, as callers see it and as it is stored.

use serde::{Deserialize, Serialize};

use crate::time::clock::WallTime;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OrderState {
    Held,
    Sold,
    /// The hold has timed out, but a late confirmation may still succeed.
    Lapsed,
    /// Permanently closed without payment, by a failed late confirmation or by `STOCK.REAP`.
    Expired,
    Cancelled,
    Refunded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order<'a> {
    #[serde(with = "serde_bytes")]
    pub name: &'a [u8],
    /// `None` for a cancellation that arrived before its reservation.
    #[serde(borrow, with = "serde_bytes")]
    pub buyer: Option<&'a [u8]>,
    pub qty: u32,
    pub state: OrderState,
    /// When the hold lapses; 0 if there never was one.
    pub deadline: WallTime,
    /// Below `qty` in a sold order, equal to it in a refunded one, and else 0.
    pub refunded: u32,
}

impl OrderState {
    pub fn takes_stock(self) -> bool {
        matches!(self, Self::Held | Self::Sold)
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Sold => "sold",
            Self::Lapsed => "lapsed",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
            Self::Refunded => "refunded",
        }
    }
}

impl Order<'_> {
    /// Returns the units that count against the stock and the buyer's limit.
    pub fn get_active_units(&self) -> u32 {
        if self.state.takes_stock() { self.qty - self.refunded } else { 0 }
    }

    /// Returns the state at `now`. An overdue hold is `Lapsed` even if no write has processed it
    /// yet.
    pub fn get_state_at(&self, now: WallTime) -> OrderState {
        if self.state == OrderState::Held && self.deadline <= now {
            OrderState::Lapsed
        } else {
            self.state
        }
    }

    /// Returns whether `state`, `qty`, `refunded` and `buyer` are consistent.
    pub(super) fn is_valid(&self) -> bool {
        let is_refund_valid = match self.state {
            OrderState::Sold => self.refunded < self.qty,
            OrderState::Refunded => self.refunded == self.qty,
            _ => self.refunded == 0,
        };
        let is_buyer_valid =
            if self.buyer.is_some() { self.qty > 0 } else { self.state == OrderState::Cancelled };
        is_refund_valid && is_buyer_valid
    }
}
