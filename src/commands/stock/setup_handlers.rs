//! The commands that create, configure and recover a sale.

use super::arguments::{parse_quantity, parse_units};
use super::doubt::{self, DoubtState, SaleDoubt};
use super::events::{RESUMED, SEEDED, SET};
use super::order::OrderState;
use super::redo;
use super::sale::{Change, MAX_TOTAL, RecoveredTotal, Sale, SaleConfig};
use super::transaction::get_existing_sale;
use crate::blocking::barrier;
use crate::invalid;
use crate::ledger::RecordKey;
use crate::recovery::{DataEpoch, key_doubt};
use crate::request::{
    Arg, Call, DurabilityRequirement, Error, Grant, Key, Notification, Outcome, Quoted, Reply,
    Result,
};
use crate::time::clock::WallTime;

pub fn set_sale(call: &Call) -> Result<Outcome> {
    let [name, total] = call.operands();
    let [limit, hold, from, until, async_flag] = call.parse_options()?;
    let mut key = call.open_for_write(name)?;
    let config = parse_config(&mut key, total, [limit, hold, from, until])?;
    if let Some(doubt) = find_doubt(call, &mut key)? {
        return Err(doubt.to_error(name.bytes));
    }
    let sale = key.value::<Sale>()?;
    let change = match sale {
        Some(sale) => decide_set(sale, config, call.now())?,
        None => Some(Change::SetConfig(config)),
    };
    check_eviction_policy(call)?;
    // A failover must not restore a higher total or a less restrictive configuration.
    save_change(call, key, change, &SET, async_flag.is_none()).map(grant_ok)
}

/// Returns `None` if `sale` has `config` already.
fn decide_set(sale: &Sale, config: SaleConfig, now: WallTime) -> Result<Option<Change<'static>>> {
    let Sale { recovered_total, doubt: DoubtState { resumed_doubt: doubt_epoch, .. }, .. } = *sale;
    // Applications repeat their `STOCK.SET` at each start, which must not sell a recovery's margin.
    if recovered_total.is_some_and(|total| total.stated_units == config.total) {
        let config = SaleConfig { total: sale.config.total, ..config };
        let change = Change::Resume { config, doubt_epoch, recovered_total };
        return Ok((sale.config != config).then_some(change));
    }
    let used_units = sale.count_used_units_at(now);
    if config.total < used_units {
        return Err(invalid!(
            "total {} is below the {used_units} units held or sold: it is the whole stock, not what is left",
            config.total
        ));
    }
    Ok((sale.config != config || recovered_total.is_some()).then_some(Change::SetConfig(config)))
}

/// Has no `ASYNC`: a failover that lost a seed would not change the doubt, so `STOCK.RESUME` would
/// accept the incomplete sale.
pub fn seed_order(call: &Call) -> Result<Outcome> {
    let [name, buyer, order] = call.operands();
    let [qty, held] = call.parse_options()?;
    let state = if held.is_some() { OrderState::Held } else { OrderState::Sold };
    let qty = qty.map_or(Ok(1), parse_quantity)?;
    let order = (order.parse_identifier()?, buyer.parse_identifier()?, qty, state);
    let mut key = call.open_for_write(name)?;
    let max_units = match find_doubt(call, &mut key)? {
        Some(_) => MAX_TOTAL,
        None => get_existing_sale(&mut key, name)?.config.total,
    };
    let change = match key.value::<Sale>()? {
        Some(sale) => sale.decide_seed(order, max_units, call.now())?,
        None => Sale::default().decide_seed(order, max_units, call.now())?,
    };
    save_change(call, key, change, &SEEDED, true).map(grant_ok)
}

pub fn resume_sale(call: &Call) -> Result<Outcome> {
    let [name, doubt, total] = call.operands();
    let [margin, limit, hold, from, until, async_flag] = call.parse_options()?;
    let doubt_epoch = DataEpoch(doubt.parse_integer(1..=i64::MAX as u64)? as i64);
    let margin = margin.map_or(Ok(0), |margin| parse_units(margin, 0..=MAX_TOTAL))?;
    let mut key = call.open_for_write(name)?;
    let config = parse_config(&mut key, total, [limit, hold, from, until])?;
    let is_retry = key.value::<Sale>()?.is_some_and(|sale| sale.doubt.resumed_doubt == doubt_epoch);
    let change = match find_doubt(call, &mut key)? {
        Some(doubt) if doubt.epoch != doubt_epoch => return Err(doubt.to_error(name.bytes)),
        Some(_) => {
            check_eviction_policy(call)?;
            let total = config.total.saturating_sub(margin);
            Some(Change::Resume {
                config: SaleConfig { total, ..config },
                doubt_epoch,
                recovered_total: Some(RecoveredTotal {
                    stated_units: config.total,
                    max_sold_units: total,
                }),
            })
        }
        None if is_retry => None,
        None => {
            return Err(Error::Unsure(format!(
                "doubt {} is not a doubt of the sale {}: read the present one, if any, from STOCK.INFO",
                doubt_epoch.0,
                Quoted(name.bytes)
            )));
        }
    };
    let durability = save_change(call, key, change, &RESUMED, async_flag.is_none())?;
    if change.is_some() {
        // After the change, so that no crash ends the doubt and loses the new total.
        key_doubt::clear_and_replicate(call, &RecordKey::new(call.db(), name.bytes));
    }
    Ok(grant_ok(DurabilityRequirement { disk: true, ..durability }))
}

/// An option that is `None` keeps the value that the sale in `key` has.
fn parse_config(
    key: &mut Key,
    total: Arg,
    [limit, hold, from, until]: [Option<Arg>; 4],
) -> Result<SaleConfig> {
    let old = key.value::<Sale>()?.map(|sale| sale.config).unwrap_or_default();
    let config = SaleConfig {
        total: parse_units(total, 0..=MAX_TOTAL)?,
        limit: limit.map_or(Ok(old.limit), |limit| parse_units(limit, 0..=MAX_TOTAL))?,
        hold: hold.map_or(Ok(old.hold), Arg::parse_duration)?,
        from: from.map_or(Ok(old.from), Arg::parse_instant)?,
        until: until.map_or(Ok(old.until), Arg::parse_instant)?,
    };
    if config.until.0 > 0 && config.from >= config.until {
        return Err(invalid!("FROM must be before UNTIL, or the sale never opens"));
    }
    Ok(config)
}

fn find_doubt(call: &Call, key: &mut Key) -> Result<Option<SaleDoubt>> {
    let (name, mut sale) = (key.name(), key.value::<Sale>()?);
    match &mut sale {
        Some(sale) => sale.record_arrival(call, call.db(), name),
        None => doubt::inherit_unlocated_doubt(call, name),
    }
    Ok(doubt::find_doubt(call, name, sale.map(|sale| &mut sale.doubt)))
}

fn check_eviction_policy(call: &Call) -> Result<()> {
    call.get_allkeys_eviction_policy().map_or(Ok(()), |policy| {
        Err(invalid!(
            "maxmemory-policy {policy} could evict the sale and its orders: use noeviction or a volatile-* policy"
        ))
    })
}

/// Lapses the overdue holds and applies `change`, which creates a missing sale. Returns the
/// durability that the reply requires, also for a retry, which has no `change`.
fn save_change(
    call: &Call,
    mut key: Key,
    change: Option<Change>,
    notification: &Notification,
    waits_for_replicas: bool,
) -> Result<DurabilityRequirement> {
    let ([name], durability) =
        (call.operands(), DurabilityRequirement::replicas_if(waits_for_replicas));
    barrier::admit_grant(call, durability)?;
    if let Some(change) = change {
        redo::save_changes(call, &mut key, &[Change::LapseHolds(call.now()), change])?;
        // A seeded hold may have lapsed before, and its units may have been sold again.
        let frees_units = matches!(change, Change::Seed(order) if order.state == OrderState::Held);
        get_existing_sale(&mut key, name)?.ledger_cache.record_change(
            call,
            name.bytes,
            frees_units,
        );
    }
    let disk = get_existing_sale(&mut key, name)?.ledger_cache.activity.has_uncommitted_write(call);
    if change.is_some() {
        key.notify_key_change(notification);
    }
    Ok(DurabilityRequirement { disk, ..durability })
}

fn grant_ok(durability: DurabilityRequirement) -> Outcome {
    Outcome::Grant(Grant { reply: Reply::OK, durability, hooks: None })
}
