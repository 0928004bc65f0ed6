//! Clients that recover a sale from their database, all at once, never sell more than its total.

use std::collections::HashMap;
use std::sync::Mutex;

use harness::generate_token;

use super::Workload;
use crate::client::ChaosClient;

const TOTAL: usize = 30;
/// Each other client may have one order that is acknowledged and not yet in the database.
const MARGIN: usize = crate::scenario::CLIENT_COUNT - 1;
/// A sale is missing after a flush, and on a superseded primary.
const REFUSAL_CODES: &[&str] = &["UNSURE", "ERR"];

#[derive(Default)]
pub struct Recoveries {
    /// For each tag, oldest first. A sale is added when its only `STOCK.SET` is acknowledged.
    sales: Mutex<HashMap<&'static str, Vec<String>>>,
    /// The acknowledged orders of each sale.
    database: Mutex<HashMap<String, Vec<String>>>,
}

impl Workload for Recoveries {
    fn run_round(&self, caller: &mut ChaosClient) -> Option<()> {
        let mut sales = self.sales.lock().unwrap();
        // The earlier ones have sold out, and must stay so.
        let latest =
            Vec::from_iter(sales.entry(caller.tag).or_default().iter().rev().take(2).cloned());
        drop(sales);
        let mut has_open_sale = false;
        for key in &latest {
            has_open_sale |= self.place_order(caller, key)?;
        }
        if !has_open_sale {
            let key = format!("recovered:{{{}}}:{}", caller.tag, generate_token());
            caller.call(&format!("STOCK.SET {key} {TOTAL} LIMIT 0 HOLD 0s"))?;
            self.sales.lock().unwrap().entry(caller.tag).or_default().push(key);
        }
        Some(())
    }
}

impl Recoveries {
    /// Returns whether the sale may have more units.
    fn place_order(&self, caller: &mut ChaosClient, key: &str) -> Option<bool> {
        let order = generate_token();
        let line = format!("STOCK.RESERVE {key} buyer {order}");
        let reply = caller.call_allowing(&line, REFUSAL_CODES)?;
        if reply.is_error("UNSURE") {
            if !caller.journal.may_have_lost_data() {
                caller.journal.record_violation(format!("`{line}` got {reply:?}"));
            }
            return self.recover_sale(caller, key).map(|()| true);
        }
        if reply == "OK" {
            let mut database = self.database.lock().unwrap();
            let orders = database.entry(key.into()).or_default();
            orders.push(order);
            if orders.len() > TOTAL {
                caller.journal.record_violation(format!("{key} sold {} of {TOTAL}", orders.len()));
            }
        }
        Some(reply == "OK")
    }

    /// Stops early if another client has ended the doubt, or a fault has replaced it.
    fn recover_sale(&self, caller: &mut ChaosClient, key: &str) -> Option<()> {
        let info = caller.call(&format!("STOCK.INFO {key}"))?;
        if info.is_nil() || info.field("doubt").is_nil() {
            return Some(());
        }
        let orders = self.database.lock().unwrap().get(key).cloned().unwrap_or_default();
        let doubt = info.field("doubt").int();
        let resume = format!("STOCK.RESUME {key} {doubt} {TOTAL} MARGIN {MARGIN} LIMIT 0 HOLD 0s");
        let seeds = orders.iter().map(|order| format!("STOCK.SEED {key} buyer {order}"));
        for line in seeds.chain([resume]) {
            if caller.call_allowing(&line, REFUSAL_CODES)? != "OK" {
                return Some(());
            }
        }
        caller.journal.add_count("recoveries of a sale", 1);
        Some(())
    }
}
