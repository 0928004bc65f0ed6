//! Acknowledges a merged page once it is durable, and repeats the ack until the sender responds.

use std::collections::BTreeMap;

use super::host::Host;
use super::messages::Message;
use super::outbox::Outbox;
use crate::replication::ack_tracker::AckStatus;
use crate::replication::protocol::TIMING;
use crate::time::clock::Uptime;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Merged,
    AwaitingBarrier,
    Durable,
}

/// By the sender's node ID and the handoff ID, with the time of the merge.
#[derive(Default)]
pub struct AckQueue(BTreeMap<(String, u64), (Stage, Uptime)>);

impl AckQueue {
    pub fn push(&mut self, node: &str, handoff_id: u64, now: Uptime) {
        self.0.insert((node.into(), handoff_id), (Stage::Merged, now));
    }

    pub fn remove(&mut self, node: &str, handoff_id: u64) {
        self.0.remove(&(node.into(), handoff_id));
    }

    fn has_stage(&self, expected: Stage) -> bool {
        self.0.values().any(|(stage, _)| *stage == expected)
    }

    fn change_stage(&mut self, from: Stage, to: Stage) {
        self.0.values_mut().filter(|(stage, _)| *stage == from).for_each(|(stage, _)| *stage = to);
    }

    pub fn handle_cron(&mut self, host: &mut impl Host, outbox: &mut Outbox, now: Uptime) {
        self.0.retain(|_, (_, merged_at)| now <= *merged_at + TIMING.handoff_ttl);
        if self.has_stage(Stage::AwaitingBarrier) {
            match host.poll_barrier() {
                AckStatus::Pending => {}
                AckStatus::Done => self.change_stage(Stage::AwaitingBarrier, Stage::Durable),
                AckStatus::Aborted => self.change_stage(Stage::AwaitingBarrier, Stage::Merged),
            }
        }
        if self.has_stage(Stage::Merged) && !self.has_stage(Stage::AwaitingBarrier) {
            host.start_barrier();
            self.change_stage(Stage::Merged, Stage::AwaitingBarrier);
        }
        let mut ids_by_node = BTreeMap::<&str, Vec<u64>>::new();
        for ((node, id), _) in self.0.iter().filter(|(_, (stage, _))| *stage == Stage::Durable) {
            ids_by_node.entry(node).or_default().push(*id);
        }
        ids_by_node.into_iter().for_each(|(node, ids)| outbox.send(node, Message::Ack(ids)));
    }
}
