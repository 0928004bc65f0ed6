//! The commands that change orders.

use smallvec::SmallVec;

use super::arguments::parse_quantity;
use super::cart;
use super::order::OrderState;
use super::read_handlers::parse_page_size;
use super::rules::{Decision, Refusal};
use super::sale::{Change, Sale};
use super::table::RowId;
use super::transaction::{IsSafeInDoubt, SaleTransaction};
use crate::invalid;
use crate::request::{Arg, Call, Error, Grant, Outcome, Quoted, Reply, Result, StringArray};

/// Bounds the memory of `STOCK.REAP`: each stream entry contains a copy of the key, which can have
/// any length.
const MAX_REPEATED_KEY_BYTES: usize = 1 << 20;

pub fn reserve_order(call: &Call) -> Result<Outcome> {
    let [_, buyer, order] = call.operands();
    let [qty, stream, why, async_flag, also] = call.parse_options()?;
    let names = &call.keys_with_also(also)?[..];
    // Parse all quantities before any key is opened, so that an invalid one changes nothing.
    let mut quantities = SmallVec::<u32, 4>::new();
    quantities.push(qty.map_or(Ok(1), parse_quantity)?);
    for name in &names[1..] {
        quantities.push(parse_quantity(call.qty_after(*name))?);
    }
    let buyer = buyer.parse_identifier()?;
    let waits_for_replicas = async_flag.is_none();
    let request = OrderRequest {
        names,
        order,
        stream,
        why,
        waits_for_replicas,
        is_safe_in_doubt: &|_, _| false,
    };
    request.execute(call, |sales, decisions| {
        if also.is_some() {
            // Cache misses take a sixth of a cart's time, unless prefetching overlaps them.
            for index in 0..names.len() {
                sales.get_sale(index)?.orders.prefetch(order.bytes, buyer);
            }
        }
        for (index, qty) in quantities.iter().enumerate() {
            decisions.push(sales.get_sale(index)?.decide_reserve(
                order.bytes,
                buyer,
                *qty,
                call.now(),
            )?);
        }
        match also.and_then(|_| cart::find_sale_missing_order(decisions)) {
            None => Ok(()),
            Some(index) => Err(invalid!(
                "order {} exists with other sales than {}: give each cart its own name",
                Quoted(order.bytes),
                Quoted(names[index].bytes)
            )),
        }
    })
}

pub fn confirm_order(call: &Call) -> Result<Outcome> {
    let [_, order] = call.operands();
    let [stream, why, async_flag, also] = call.parse_options()?;
    let names = &call.keys_with_also(also)?[..];
    let waits_for_replicas = async_flag.is_none();
    let is_safe_in_doubt = &make_unpaid_order_check(call, order);
    OrderRequest { names, order, stream, why, waits_for_replicas, is_safe_in_doubt }
        .execute_per_sale(call, |sale| Ok(sale.decide_confirm(order.bytes)))
}

pub fn extend_hold(call: &Call) -> Result<Outcome> {
    let [_, order, duration] = call.operands();
    let [stream, why, async_flag, also] = call.parse_options()?;
    let names = &call.keys_with_also(also)?[..];
    let deadline = call.now() + duration.parse_positive_duration()?;
    let waits_for_replicas = async_flag.is_none();
    let is_safe_in_doubt = &make_unpaid_order_check(call, order);
    OrderRequest { names, order, stream, why, waits_for_replicas, is_safe_in_doubt }
        .execute_per_sale(call, |sale| Ok(sale.decide_extend(order.bytes, deadline)))
}

/// Returns the [`IsSafeInDoubt`] of a confirmation or an extension of `order`. For a lapsed hold they
/// take stock, and an unknown order may be a lost one.
fn make_unpaid_order_check(call: &Call, order: Arg) -> impl Fn(&Sale, bool) -> bool {
    move |sale, are_orders_valid| match sale
        .orders
        .find_order(order.bytes)
        .map(|order| order.get_state_at(call.now()))
    {
        None | Some(OrderState::Lapsed) => false,
        Some(OrderState::Held | OrderState::Sold) => are_orders_valid,
        Some(_) => true,
    }
}

pub fn cancel_order(call: &Call) -> Result<Outcome> {
    let [_, order] = call.operands();
    let [refund, qty, reference, stream, why, async_flag, also] = call.parse_options()?;
    let names = &call.keys_with_also(also)?[..];
    let partial_refund = match (refund, qty, reference, also) {
        (_, None, None, _) => None,
        (Some(_), Some(qty), Some(name), None) => {
            Some((name.parse_identifier()?, parse_quantity(qty)?))
        }
        (Some(_), Some(_), Some(_), Some(_)) => {
            return Err(invalid!(
                "QTY does not say which sale of ALSO it is for: refund each sale in its own call"
            ));
        }
        _ => {
            return Err(invalid!(
                "a partial refund needs REFUND, QTY and REF, a name that makes its resend safe"
            ));
        }
    };
    // A lost cancellation only holds stock for longer. A lost refund would ship a refunded order.
    let waits_for_replicas = refund.is_some() && async_flag.is_none();
    // A missing or unpaid order may have been sold in a lost change, and a sold one may have been
    // refunded.
    let is_safe_in_doubt = &|sale: &Sale, _| {
        let is_retry = |id| {
            partial_refund.is_none_or(|(name, _)| sale.refunds.find_quantity(id, name).is_some())
        };
        let is_unpaid =
            |id| matches!(sale.orders.get(id).state, OrderState::Held | OrderState::Lapsed);
        sale.orders.find(order.bytes).is_some_and(|id| is_retry(id) && !is_unpaid(id))
    };
    OrderRequest { names, order, stream, why, waits_for_replicas, is_safe_in_doubt }
        .execute_per_sale(call, |sale| {
            let decision = match partial_refund {
                Some((name, qty)) => sale.decide_partial_refund(order.bytes, name, qty)?,
                None => sale.decide_cancel(order.bytes, refund.is_some())?,
            };
            // Above `maxmemory`, allow changes that free stock, and reject those that store a new name.
            match decision.change {
                Some(Change::AddOrder(_) | Change::Refund(_)) if call.is_out_of_memory() => {
                    Err(Error::OutOfMemory)
                }
                _ => Ok(decision),
            }
        })
}

pub fn reap_orders(call: &Call) -> Result<Outcome> {
    let names: [Arg; 1] = call.operands();
    let [count, stream] = call.parse_options()?;
    let count =
        parse_page_size(count)?.min(MAX_REPEATED_KEY_BYTES.div_ceil(1 + names[0].bytes.len()));
    let mut sales = SaleTransaction::new(call, &names);
    // An order that seems to have lapsed may have been paid.
    sales.open_keys(stream, &|_, _| false)?;
    let orders = &sales.get_sale(0)?.orders;
    let lapsed = Vec::from_iter(orders.iter_lapsed_through(RowId::MAX).take(count));
    let mut closed = StringArray::default();
    lapsed.iter().for_each(|id| closed.push(orders.get(*id).name));
    let Some(last) = lapsed.last() else { return Ok(Outcome::Reply(Reply::StringArray(closed))) };
    // The application closes these orders too, so a failover must not reopen them.
    let durability = sales.apply_changes([Some(&Change::Reap(*last))].into_iter(), true)?;
    Ok(Outcome::Grant(Grant { reply: Reply::StringArray(closed), durability, hooks: None }))
}

/// The shared arguments of reserve, confirm, extend and cancel: one order in one or more sales.
struct OrderRequest<'a> {
    names: &'a [Arg<'a>],
    order: Arg<'a>,
    stream: Option<Arg<'a>>,
    why: Option<Arg<'a>>,
    waits_for_replicas: bool,
    is_safe_in_doubt: IsSafeInDoubt<'a>,
}

type Decisions<'a> = SmallVec<Decision<'a>, 4>;

impl<'a> OrderRequest<'a> {
    #[inline]
    fn execute_per_sale(
        &self,
        call: &'a Call<'a>,
        decide: impl Fn(&Sale) -> Result<Decision<'a>>,
    ) -> Result<Outcome> {
        self.execute(call, |sales, decisions| {
            for index in 0..self.names.len() {
                decisions.push(decide(sales.get_sale(index)?)?);
            }
            Ok(())
        })
    }

    /// `decide` appends one decision for each sale.
    #[inline]
    fn execute(
        &self,
        call: &'a Call<'a>,
        decide: impl FnOnce(&mut SaleTransaction, &mut Decisions<'a>) -> Result<()>,
    ) -> Result<Outcome> {
        self.order.parse_identifier()?;
        let mut sales = SaleTransaction::new(call, self.names);
        let mut decisions = Decisions::new();
        sales.open_keys(self.stream, self.is_safe_in_doubt)?;
        decide(&mut sales, &mut decisions)?;
        let refused = cart::combine_decisions(&mut decisions);
        let reply =
            refused.map_or(Reply::OK, |(index, refusal)| self.make_refusal_reply(index, refusal));
        // The application ships on `OK` and refunds on a final refusal, so those replies must be
        // durable.
        if refused.is_some_and(|(_, refusal)| !refusal.is_final()) {
            return Ok(Outcome::Reply(reply));
        }
        let changes = decisions.iter().map(|decision| decision.change.as_ref());
        let durability = sales.apply_changes(changes, self.waits_for_replicas)?;
        Ok(Outcome::Grant(Grant { reply, durability, hooks: None }))
    }

    fn make_refusal_reply(&self, index: usize, refusal: Refusal) -> Reply {
        match (self.why, self.names) {
            (None, _) => Reply::Nil,
            (_, [_]) => Reply::Status(refusal.get_code()),
            // A bulk string, because a key can contain any bytes.
            (_, names) => {
                Reply::text([refusal.get_code().to_bytes(), names[index].bytes].join(&b' '))
            }
        }
    }
}
