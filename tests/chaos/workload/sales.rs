//! No sale exceeds its total or a buyer's limit, no acknowledged order is lost, and carts are
//! atomic.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use harness::{ClusterClient, Reply, generate_token};

use super::Workload;
use crate::client::ChaosClient;
use crate::journal::Journal;

/// Demand is about twice this, so sales both sell and sell out during faults.
const TOTAL: i64 = 12;
const LIMIT: i64 = 3;
/// Atomically reads an order's state in each of its sales, with the prefix `?` if that sale is in
/// doubt.
const STATES: &str = "local states = {}
    for index, key in ipairs(KEYS) do
      local order = redis.call('STOCK.GET', key, ARGV[1])
      local info = redis.call('STOCK.INFO', key)
      states[index] = (info and info[20] and '?' or '') .. (order and order[6] or 'absent')
    end
    return states";

#[derive(Default)]
pub struct Sales(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// Every cart that was sent, whatever its reply.
    carts: Vec<Cart>,
    sold: HashMap<String, Vec<Sold>>,
    /// A key and an order.
    reaped: Vec<(String, String)>,
}

#[derive(Clone)]
struct Cart {
    order: String,
    keys: Vec<String>,
}

#[derive(Clone)]
struct Sold {
    order: String,
    buyer: u8,
    qty: i64,
    refund: Refund,
    at: Instant,
}

/// The state of a refund of one unit.
#[derive(Clone, Copy, PartialEq)]
enum Refund {
    None,
    Unanswered,
    Made,
}

impl Cart {
    /// `suffix` follows each key after `ALSO`.
    fn format_command(&self, verb: &str, arguments: &str, suffix: &str) -> String {
        let also =
            String::from_iter(self.keys[1..].iter().map(|key| format!(" ALSO {key} {suffix}")));
        format!("STOCK.{verb} {} {arguments}{also}", self.keys[0])
    }

    fn format_read_states(&self) -> String {
        format!("EVAL_RO \"{STATES}\" {} {} {}", self.keys.len(), self.keys.join(" "), self.order)
    }

    /// A cart's holds expire and are reaped one sale at a time, but every other change applies to
    /// all of its sales.
    fn check_atomicity(&self, states: &Reply, journal: &Journal) {
        // A replay gives its part of a cart to each sale that it can complete, and not to the others.
        let states = Vec::from_iter(states.texts().iter().filter_map(|state| {
            let may_lack_orders = state.starts_with('?') && journal.may_have_lost_data();
            (!may_lack_orders).then(|| state.trim_start_matches('?').to_owned())
        }));
        for state in ["absent", "sold", "cancelled"] {
            // A cancellation does not change a reaped order.
            let is_consistent =
                |seen: &&String| *seen == state || (state == "cancelled" && *seen == "expired");
            if states.iter().any(|seen| seen == state)
                && !states.iter().all(|seen| is_consistent(&seen))
            {
                journal
                    .record_violation(format!("{} is {states:?} in {:?}", self.order, self.keys));
            }
        }
    }
}

impl Workload for Sales {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        self.check_latest_cart(caller);
        let with_hold = caller.rng.bool();
        let (prefix, hold) = match with_hold {
            true => ("checkout", "100ms"),
            false => ("instant", "0s"),
        };
        let shop = caller.choose_recent_key(prefix, Duration::from_secs(1));
        let mut keys = Vec::from(["a", "b", "c"].map(|item| format!("{shop}:{item}")));
        caller.rng.shuffle(&mut keys);
        keys.truncate(caller.rng.usize(1..=keys.len()));
        // Every client configures the sales, which is idempotent.
        for key in &keys {
            caller.call(&format!("STOCK.SET {key} {TOTAL} LIMIT {LIMIT} HOLD {hold}"))?;
        }
        if with_hold && caller.rng.u8(..4) == 0 {
            let closed = call_write_command(caller, &format!("STOCK.REAP {}", keys[0]))?.texts();
            let closed = closed.into_iter().map(|order| (keys[0].clone(), order));
            self.0.lock().unwrap().reaped.extend(closed);
        }
        self.check_out(caller, Cart { order: generate_token(), keys }, with_hold)
    }

    fn audit(&self, primary: &mut ClusterClient, journal: &Journal) {
        let seen = self.0.lock().unwrap();
        for (key, orders) in &seen.sold {
            audit_sale(key, orders, primary, journal);
        }
        journal.add_count("carts", seen.carts.len() as u64);
        for cart in &seen.carts {
            cart.check_atomicity(&primary.call(cart.format_read_states()), journal);
        }
        journal.add_count("reaped orders", seen.reaped.len() as u64);
        for (key, order) in &seen.reaped {
            let stored = primary.call(format!("STOCK.GET {key} {order}"));
            if (stored.is_nil() || stored.field("state") != "expired")
                && !journal.is_sale_in_doubt(primary, key)
            {
                journal.record_violation(format!(
                    "{key}: order {order} was reaped, and is {stored:?}"
                ));
            }
        }
    }
}

impl Sales {
    /// Reads from the caller's current server, which may be a replica.
    fn check_latest_cart(&self, caller: &mut ChaosClient) {
        let recent = self.0.lock().unwrap().carts.last().cloned();
        if let Some(cart) = recent
            && let Some(states) = caller.call(&cart.format_read_states())
        {
            cart.check_atomicity(&states, caller.journal);
        }
    }

    fn check_out(&self, caller: &mut ChaosClient, cart: Cart, with_hold: bool) -> Option<()> {
        let (order, buyer, qty) = (&cart.order, caller.rng.u8(..20), caller.rng.i64(1..=2));
        if cart.keys.len() > 1 {
            self.0.lock().unwrap().carts.push(cart.clone());
        }
        let reserve =
            cart.format_command("RESERVE", &format!("{buyer} {order} QTY {qty}"), &qty.to_string());
        let is_reserved = call_with_one_retry(caller, &reserve)?;
        if is_reserved && with_hold && caller.rng.u8(..4) == 0 {
            call_with_one_retry(
                caller,
                &cart.format_command("EXTEND", &format!("{order} 200ms"), ""),
            )?;
        }
        let is_paid = is_reserved
            && match caller.rng.u8(..4) {
                _ if !with_hold => true,
                0 => false,
                1 => call_with_one_retry(caller, &cart.format_command("CANCEL", order, ""))
                    .map(|_| false)?,
                _ => call_with_one_retry(caller, &cart.format_command("CONFIRM", order, ""))?,
            };
        for key in cart.keys.iter().filter(|_| is_paid) {
            let (at, mut refund) = (Instant::now(), Refund::None);
            if qty == 2 && caller.rng.u8(..4) == 0 {
                let line = format!("STOCK.CANCEL {key} {order} REFUND QTY 1 REF return");
                let is_made =
                    [(); 2].map(|()| call_with_one_retry(caller, &line)).contains(&Some(true));
                refund = if is_made { Refund::Made } else { Refund::Unanswered };
            }
            let sold = Sold { order: order.clone(), buyer, qty, refund, at };
            self.0.lock().unwrap().sold.entry(key.clone()).or_default().push(sold);
        }
        Some(())
    }
}

fn audit_sale(key: &str, orders: &[Sold], primary: &mut ClusterClient, journal: &Journal) {
    journal.add_count("sales", orders.len() as u64);
    let (mut units, mut by_buyer) = (0, HashMap::<u8, i64>::new());
    let is_in_doubt = journal.is_sale_in_doubt(primary, key);
    for sold in orders {
        let record_violation = |description: String| {
            journal.record_violation_at(sold.at, format!("{key}: {description}"))
        };
        let stored = primary.call(format!("STOCK.GET {key} {}", sold.order));
        let refunded = if is_in_doubt {
            i64::from(sold.refund != Refund::None)
        } else if stored.is_nil() || stored.field("state") != "sold" {
            record_violation(format!("order {} was sold, and is {stored:?}", sold.order));
            continue;
        } else {
            stored.field("refunded").int()
        };
        journal.add_count("partial refunds", refunded as u64);
        if sold.refund != Refund::Unanswered && refunded != i64::from(sold.refund == Refund::Made) {
            record_violation(format!("order {} has the wrong refund: {stored:?}", sold.order));
        }
        let bought = by_buyer.entry(sold.buyer).or_default();
        *bought += sold.qty - refunded;
        units += sold.qty - refunded;
        if units > TOTAL || *bought > LIMIT {
            record_violation(format!("sold {units} in all, {bought} to one buyer"));
        }
    }
    let info = primary.call(format!("STOCK.INFO {key}"));
    let parts = || ["available", "held", "sold"].map(|part| info.field(part).int());
    let is_consistent =
        || parts().iter().sum::<i64>() == TOTAL && (is_in_doubt || parts()[2] >= units);
    // For a sale in doubt whose key was lost, every count is 0.
    let is_missing = info.is_nil() || info.field("total") == 0;
    if if is_missing { !is_in_doubt } else { !is_consistent() } {
        journal.record_violation(format!("{key} sold {units}, but STOCK.INFO is {info:?}"));
    }
}

/// Resends once.
fn call_with_one_retry(caller: &mut ChaosClient, line: &str) -> Option<bool> {
    let mut attempt = || call_write_command(caller, line);
    Some(attempt().or_else(attempt)? == "OK")
}

/// The caller may have switched to a superseded primary, on which the sale does not exist.
fn call_write_command(caller: &mut ChaosClient, line: &str) -> Option<Reply> {
    let reply = caller.call_allowing(line, &["ERR"])?;
    if reply.is_error("ERR") && !reply.error().contains("there is no sale") {
        caller.journal.record_violation(format!("`{line}` gave {reply:?}"));
    }
    reply.code().is_none().then_some(reply)
}
