//! Keeps the doubt in `recovery`, which commands read, in step with the protocol's doubt.

use super::protocol::Node;
use crate::ledger::{Ledger, RecordKey};
use crate::recovery::{Cause, Status};
use crate::time::clock::Uptime;

#[derive(Default)]
pub struct DoubtPublisher {
    published: Option<Cause>,
    /// The protocol has a doubt that it may still end before publishing it.
    is_deferred: bool,
    /// The previous primary could still grant when `published` was raised.
    is_provisional: bool,
}

pub struct DoubtChange {
    pub raise: Option<Cause>,
    pub clear: Option<Cause>,
}

fn get_cause(node: &Node, now: Uptime) -> Option<Cause> {
    node.as_primary()?.get_doubt(now)?;
    Some(if node.is_unpromoted_primary() { Cause::NeverPromoted } else { Cause::Stale })
}

fn is_provisional(node: &Node, now: Uptime) -> bool {
    node.as_primary().is_some_and(|primary| {
        primary.is_waiting_for_predecessor() && primary.get_doubt(now).is_some()
    })
}

impl DoubtPublisher {
    pub fn is_current(&self, node: &Node, now: Uptime) -> bool {
        (get_cause(node, now), is_provisional(node, now)) == (self.published, self.is_provisional)
    }

    /// Returns the change that the caller must apply, if the protocol's doubt has changed.
    pub fn take_change(
        &mut self,
        node: &Node,
        ledger: &Ledger,
        now: Uptime,
    ) -> Option<DoubtChange> {
        let has_doubt = node.as_primary().map(|primary| primary.config.doubt.is_some());
        let is_deferred = has_doubt == Some(true) && get_cause(node, now).is_none();
        if std::mem::replace(&mut self.is_deferred, is_deferred)
            && has_doubt == Some(false)
            && self.published.is_none()
        {
            // The uploads that ended it also answer a doubt that came with a previous primary's data.
            let status = Status::load(ledger, &RecordKey::SERVER);
            let inherited = status.find_latest_doubt(|cause| cause == Cause::Stale)?;
            return Some(DoubtChange { raise: None, clear: Some(inherited.cause) });
        }
        (!self.is_current(node, now)).then_some(())?;
        // A provisional doubt is raised again, to cover what the previous primary granted since.
        self.is_provisional = is_provisional(node, now);
        let previous = std::mem::replace(&mut self.published, get_cause(node, now));
        let clear = previous.filter(|_| previous != self.published);
        let doubt = node.as_primary().and_then(|primary| primary.get_doubt(now));
        let status = Status::load(ledger, &RecordKey::SERVER);
        // To raise an inherited doubt again would undo the seeds that were given since.
        let raise = self.published.filter(|cause| {
            doubt.is_some_and(|doubt| doubt.is_new)
                || status.filter_doubts(Cause::affects_ledger).all(|raised| raised.cause != *cause)
        });
        Some(DoubtChange { raise, clear })
    }
}
