//! The events of a change to a sale: a keyspace notification and a stream entry.

use smallvec::SmallVec;

use super::order::{Order, OrderState};
use super::sale::{Change, Sale};
use crate::request::{Notification, ReplicationArg};

pub static SET: Notification = Notification::new(c"stock.set");
pub static SEEDED: Notification = Notification::new(c"stock.seed");
pub static RESUMED: Notification = Notification::new(c"stock.resume");
pub static EXTENDED: Notification = Notification::new(c"stock.extend");
pub static RESERVED: Notification = Notification::new(c"stock.reserve");
pub static CONFIRMED: Notification = Notification::new(c"stock.confirm");
pub static CANCELLED: Notification = Notification::new(c"stock.cancel");
pub static REFUNDED: Notification = Notification::new(c"stock.refund");
pub static EXPIRED: Notification = Notification::new(c"stock.expire");
pub static LAPSED: Notification = Notification::new(c"stock.lapse");

pub type StreamEntry<'a> = SmallVec<ReplicationArg<'a>, 12>;

/// Returns the keyspace notification and the stream's `event` value for `change`.
pub fn get_event(change: &Change) -> (&'static Notification, &'static str) {
    match change {
        Change::AddOrder(order) if order.state.takes_stock() => (&RESERVED, "reserve"),
        Change::SetState(_, OrderState::Sold) => (&CONFIRMED, "confirm"),
        Change::SetState(_, OrderState::Expired) | Change::Reap(_) => (&EXPIRED, "expire"),
        Change::SetState(_, OrderState::Refunded) | Change::Refund(_) => (&REFUNDED, "refund"),
        Change::ExtendHold(..) => (&EXTENDED, "extend"),
        _ => (&CANCELLED, "cancel"),
    }
}

/// Appends to `entries` one entry for each order that `change` affects. Call it before `change` is
/// applied.
pub fn build_stream_entries<'a>(
    name: ReplicationArg<'a>,
    sale: &'a Sale,
    change: &Change<'a>,
    entries: &mut Vec<StreamEntry<'a>>,
) {
    #[rustfmt::skip]
    let make_entry = |order: Order<'a>, qty: Option<u32>| -> StreamEntry<'a> { SmallVec::from([
        "event".into(), get_event(change).1.into(),
        "sale".into(), name,
        "order".into(), ReplicationArg::Bytes(order.name),
        "buyer".into(), ReplicationArg::Bytes(order.buyer.unwrap_or_default()),
        "qty".into(), ReplicationArg::Integer(qty.unwrap_or(order.qty - order.refunded).into()),
    ]) };
    let orders = &sale.orders;
    match *change {
        Change::AddOrder(order) => entries.push(make_entry(order, None)),
        Change::SetState(id, _) | Change::ExtendHold(id, _) => {
            entries.push(make_entry(orders.get(id), None))
        }
        Change::Reap(last) => entries
            .extend(orders.iter_lapsed_through(last).map(|id| make_entry(orders.get(id), None))),
        Change::Refund(refund) => entries
            .push_mut(make_entry(orders.get(refund.order), Some(refund.qty)))
            .extend(["ref".into(), ReplicationArg::Bytes(refund.name)]),
        Change::SetConfig(_)
        | Change::LapseHolds(_)
        | Change::RefundHistory(_)
        | Change::Doubt(_)
        | Change::Seed(_)
        | Change::Resume { .. } => {}
    }
}
