//! The `REF` names of a sale's partial refunds, which make a retry idempotent.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::table::{RowId, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refund<'a> {
    pub order: RowId,
    /// Unique within its order.
    #[serde(with = "serde_bytes")]
    pub name: &'a [u8],
    pub qty: u32,
}

/// Maps an order's row ID, followed by a refund's name, to the refunded quantity.
#[derive(Default)]
pub struct Refunds(Table<u32>);

fn make_row_name(order: RowId, name: &[u8]) -> SmallVec<u8, 64> {
    order.to_le_bytes().into_iter().chain(name.iter().copied()).collect()
}

impl Refunds {
    pub fn count(&self) -> usize {
        self.0.row_count()
    }

    pub fn find_quantity(&self, order: RowId, name: &[u8]) -> Option<u32> {
        self.0.find(&make_row_name(order, name)).map(|id| self.0[id])
    }

    /// `refund.name` must not exist in `refund.order`.
    pub fn add(&mut self, refund: &Refund) {
        self.0.push(&make_row_name(refund.order, refund.name), refund.qty);
    }

    pub fn iter(&self) -> impl Iterator<Item = Refund<'_>> {
        (0..self.count() as RowId).map(|id| {
            let (order, name) = self
                .0
                .get_name(id)
                .split_first_chunk()
                .expect("make_row_name prefixes the order ID");
            Refund { order: RowId::from_le_bytes(*order), name, qty: self.0[id] }
        })
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}
