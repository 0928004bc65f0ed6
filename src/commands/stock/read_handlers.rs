//! The commands that read a sale.

use super::doubt;
use super::order::{Order, OrderState};
use super::orders::Orders;
use super::sale::Sale;
use super::table::RowId;
use crate::request::args::MAX_COUNT;
use crate::request::{Arg, Call, Outcome, Reply, Result};
use crate::time::clock::WallTime;

const DEFAULT_PAGE_SIZE: u64 = 100;
/// `COUNT` is a hint, as in `SCAN`: a larger page would block the server.
const MAX_PAGE_SIZE: u64 = 1000;

pub fn parse_page_size(count: Option<Arg>) -> Result<usize> {
    Ok(count
        .map_or(Ok(DEFAULT_PAGE_SIZE), |count| count.parse_integer(1..=MAX_COUNT))?
        .min(MAX_PAGE_SIZE) as usize)
}

pub fn get_order(call: &Call) -> Result<Outcome> {
    let [name, order] = call.operands();
    let order = order.parse_identifier()?;
    let mut key = call.open_for_read(name)?;
    let found = key.value::<Sale>()?.and_then(|sale| sale.orders.find_order(order));
    Ok(Outcome::Reply(
        found.map(|order| Reply::Map(build_order_fields(order, call.now()).into())).into(),
    ))
}

/// The cursor is the row ID of the next order to return.
pub fn scan_orders(call: &Call) -> Result<Outcome> {
    let [name, cursor] = call.operands();
    let [count, buyer] = call.parse_options()?;
    let start = RowId::try_from(cursor.parse_integer(0..=i64::MAX as u64)?).unwrap_or(RowId::MAX);
    let (count, buyer) = (parse_page_size(count)?, buyer.map(Arg::parse_identifier).transpose()?);
    let mut key = call.open_for_read(name)?;
    let sale = key.value::<Sale>()?.filter(|sale| (start as usize) < sale.orders.count());
    let (next, replies) = match (sale.map(|sale| &sale.orders), buyer) {
        (None, _) => (0, Vec::new()),
        (Some(orders), None) => {
            build_page(orders, start..orders.count() as RowId, count, call.now())
        }
        (Some(orders), Some(buyer)) => {
            let first = match start {
                0 => orders.find_first_order_of(buyer),
                _ if orders.get(start).buyer == Some(buyer) => Some(start),
                _ => return Err(cursor.to_error("is not from a scan of this buyer: start at 0")),
            };
            build_page(orders, orders.iter_buyer_orders(first), count, call.now())
        }
    };
    Ok(Outcome::Reply(Reply::Array(vec![Reply::decimal(next), Reply::Array(replies)])))
}

/// Returns the next cursor and the replies for the first `count` of `ids`.
fn build_page(
    orders: &Orders,
    mut ids: impl Iterator<Item = RowId>,
    count: usize,
    now: WallTime,
) -> (RowId, Vec<Reply>) {
    let replies = Vec::from_iter(ids.by_ref().take(count).map(|id| {
        let order = orders.get(id);
        let [buyer, qty, state, deadline, refunded] = build_order_fields(order, now);
        Reply::Map(vec![("order", Reply::text(order.name)), buyer, qty, state, deadline, refunded])
    }));
    (ids.next().unwrap_or(0), replies)
}

#[inline]
fn build_order_fields(order: Order, now: WallTime) -> [(&'static str, Reply); 5] {
    let state = order.get_state_at(now);
    let deadline = matches!(state, OrderState::Held | OrderState::Lapsed)
        .then_some(Reply::Integer(order.deadline.0));
    [
        ("buyer", order.buyer.map(Reply::text).into()),
        ("qty", Reply::count(order.qty)),
        ("state", Reply::text(state.get_name())),
        ("deadline", deadline.into()),
        ("refunded", Reply::count(order.refunded)),
    ]
}

pub fn get_sale_info(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    let mut key = call.open_for_read(name)?;
    let mut sale = key.value::<Sale>()?;
    let doubt = doubt::find_doubt(call, name.bytes, sale.as_mut().map(|sale| &mut sale.doubt));
    let to_reply = |sale: &Sale| {
        let (used_units, sold) =
            (sale.count_used_units_at(call.now()), sale.orders.get_sold_units());
        let total = sale.config.total.max(used_units);
        Reply::Map(vec![
            ("total", Reply::count(total)),
            ("available", Reply::count(total - used_units)),
            ("held", Reply::count(used_units - sold)),
            ("sold", Reply::count(sold)),
            ("orders", Reply::count(sale.orders.count())),
            ("limit", Reply::count(sale.config.limit)),
            ("hold", Reply::Integer(sale.config.hold)),
            ("from", Reply::Integer(sale.config.from.0)),
            ("until", Reply::Integer(sale.config.until.0)),
            ("doubt", doubt.as_ref().map(|doubt| Reply::Integer(doubt.epoch.0)).into()),
        ])
    };
    Ok(Outcome::Reply(match sale {
        Some(sale) => to_reply(sale),
        None if doubt.is_some() => to_reply(&Sale::default()),
        None => Reply::Nil,
    }))
}
