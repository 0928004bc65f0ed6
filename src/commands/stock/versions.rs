//! Reads a sale's changes in every format that a release has written.

use serde::Deserialize;

use super::order::{Order, OrderState};
use super::sale::{Change, SaleConfig};
use super::table::RowId;
use crate::codec::{DecodeError, Decoder, Versioned};
use crate::time::clock::WallTime;

impl<'a> Versioned<'a> for Change<'a> {
    const VERSION: u8 = 3;

    fn get_version(&self) -> u8 {
        match self {
            Self::SetConfig(_)
            | Self::AddOrder(_)
            | Self::SetState(..)
            | Self::LapseHolds(_)
            | Self::Reap(_)
            | Self::Refund(_)
            | Self::RefundHistory(_)
            | Self::Doubt(_) => 2,
            _ => 3,
        }
    }

    fn read(version: u8, input: &mut Decoder<'a>) -> Result<Self, DecodeError> {
        match version {
            1 => input.read_item::<ChangeV1>().map(Self::from),
            // Version 3 only appended variants.
            2 | 3 => input.read_item(),
            _ => Err(DecodeError::Corrupt),
        }
    }
}

/// Version 1 had no partial refunds and no reaping.
#[derive(Deserialize)]
enum ChangeV1<'a> {
    SetConfig(SaleConfig),
    AddOrder {
        name: &'a [u8],
        #[serde(borrow)]
        buyer: Option<&'a [u8]>,
        qty: u32,
        state: OrderState,
        deadline: WallTime,
    },
    SetState(RowId, OrderState),
    LapseHolds(WallTime),
}

impl<'a> From<ChangeV1<'a>> for Change<'a> {
    fn from(old: ChangeV1<'a>) -> Self {
        match old {
            ChangeV1::SetConfig(config) => Self::SetConfig(config),
            ChangeV1::AddOrder { name, buyer, qty, state, deadline } => {
                let refunded = if state == OrderState::Refunded { qty } else { 0 };
                Self::AddOrder(Order { name, buyer, qty, state, deadline, refunded })
            }
            ChangeV1::SetState(id, state) => Self::SetState(id, state),
            ChangeV1::LapseHolds(now) => Self::LapseHolds(now),
        }
    }
}
