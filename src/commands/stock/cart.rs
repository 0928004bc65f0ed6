//! Combines the decisions for one order in several sales, so that all sales change or none does.

use super::order::OrderState;
use super::rules::{Decision, Refusal};
use super::sale::Change;

/// Returns the index and value of the first refusal, if any, and discards the changes in
/// `decisions`.
#[inline]
pub fn combine_decisions(decisions: &mut [Decision]) -> Option<(usize, Refusal)> {
    let refusals = decisions.iter().map(|decision| decision.refusal);
    let (index, refusal) =
        refusals.enumerate().find_map(|(index, refusal)| Some((index, refusal?)))?;
    for decision in decisions {
        decision.change = match (refusal, decision.change) {
            // The application refunds the whole cart, so the order must expire in every sale.
            (Refusal::Expired, Some(Change::SetState(id, _) | Change::ExtendHold(id, _))) => {
                Some(Change::SetState(id, OrderState::Expired))
            }
            _ => None,
        };
    }
    Some((index, refusal))
}

/// Handles a reservation whose order exists in only some sales. If one of those refuses it, that
/// refusal applies. Otherwise the call is not a retry, and the index of a sale without the order is
/// returned.
pub fn find_sale_missing_order(decisions: &mut [Decision]) -> Option<usize> {
    let has_order = |decision: &Decision| decision.is_for_existing_order();
    let missing_index = decisions.iter().position(|decision| !has_order(decision))?;
    decisions.iter().find(|decision| has_order(decision))?;
    for decision in decisions.iter_mut().filter(|decision| !has_order(decision)) {
        *decision = Decision::NO_CHANGE;
    }
    decisions.iter().all(|decision| decision.refusal.is_none()).then_some(missing_index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_discards_every_change_and_an_expiry_applies_to_all_sales() {
        let sell =
            || Decision { change: Some(Change::SetState(7, OrderState::Sold)), refusal: None };
        let refuse = |refusal| Decision { change: None, refusal: Some(refusal) };
        for (refusal, change) in [
            (Refusal::Cancelled, None),
            (Refusal::Expired, Some(Change::SetState(7, OrderState::Expired))),
        ] {
            let mut decisions = [sell(), refuse(refusal), refuse(Refusal::Unknown), sell()];
            assert_eq!(combine_decisions(&mut decisions), Some((1, refusal)));
            assert_eq!(decisions.map(|decision| decision.change), [change, None, None, change]);
        }
    }
}
