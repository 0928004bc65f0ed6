//! Slots move between four shards while messages are lost, repeated and reordered, and nodes crash,
//! fail over and are removed. A node that reports a key's records as present must have the latest.

mod node;

use std::collections::BTreeMap;

use fastrand::Rng;

use self::node::SimulatedHost;
use super::{Message, RecordStatus, Request, Selection, SlotSync, Topology};
use crate::ledger::RecordKey;
use crate::replication::cluster::slot_set::SlotSet;
use crate::time::clock::{Millis, Uptime};

const SHARD_COUNT: usize = 4;
const STEP_MS: Millis = 20;
/// Their slots are all below 64, which keeps the slot sets small.
const HASH_TAG_COUNT: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Scenario {
    Faults,
    FaultsAndRemovals,
    /// The negative controls, each of which disables one mechanism.
    TimeoutMeansNone,
    NoReferrals,
    AckBeforeCommit,
}

struct Shard {
    host: SimulatedHost,
    slot_sync: SlotSync,
    /// Counts the failovers. The shard's nodes are named after it.
    term: usize,
    down_until: Uptime,
    isolated_until: Uptime,
}

#[derive(Default)]
struct Totals {
    grants: usize,
    handoffs: usize,
    doubts: u32,
}

struct Simulation {
    scenario: Scenario,
    rng: Rng,
    now: Uptime,
    /// The current topology. A shard's copy is updated with a delay.
    topology: Topology,
    shards: Vec<Shard>,
    /// The delivery time, the sender and the receiver of each message.
    network: Vec<(Uptime, String, String, Message)>,
    has_faults: bool,
    grant_counts: BTreeMap<RecordKey, u64>,
    /// The doubts of the removed nodes.
    doubted_slots: SlotSet,
    totals: Totals,
}

fn format_node_id(shard: usize, term: usize) -> String {
    format!("{shard}.{term}")
}

impl Simulation {
    fn new(scenario: Scenario, seed: u64) -> Self {
        let make_key =
            |tag: usize, index| RecordKey::new(0, format!("{{{tag}}}{index}").as_bytes());
        let tags = (0..).filter(|tag| make_key(*tag, 0).slot() < Some(64)).take(HASH_TAG_COUNT);
        let (mut topology, mut grant_counts) = (Topology::default(), BTreeMap::new());
        for (index, tag) in tags.enumerate() {
            grant_counts.extend((0..2).map(|index| (make_key(tag, index), 0)));
            let slots = make_key(tag, 0).slot().into_iter().collect();
            topology.owners.take_slots(&slots);
            topology.owners.add(&format_node_id(index % SHARD_COUNT, 0), &slots);
        }
        let mut rng = Rng::with_seed(seed);
        let shards = Vec::from_iter((0..SHARD_COUNT).map(|index| {
            let primary = format_node_id(index, 0);
            topology.nodes.insert(format_node_id(index, 1), Some(primary.clone()));
            topology.nodes.insert(primary, None);
            Shard {
                host: SimulatedHost::new(
                    Topology::default(),
                    scenario == Scenario::AckBeforeCommit,
                ),
                slot_sync: SlotSync::new(rng.u64(..)),
                term: 0,
                down_until: Uptime(0),
                isolated_until: Uptime(0),
            }
        }));
        let mut simulation = Self {
            scenario,
            rng,
            now: Uptime(0),
            topology,
            shards,
            network: Vec::new(),
            has_faults: false,
            grant_counts,
            doubted_slots: SlotSet::default(),
            totals: Totals::default(),
        };
        (0..SHARD_COUNT).for_each(|shard| simulation.gossip(shard));
        simulation
    }

    fn get_id(&self, shard: usize) -> String {
        format_node_id(shard, self.shards[shard].term)
    }

    fn is_up(&self, shard: usize) -> bool {
        self.now >= self.shards[shard].down_until
    }

    /// Updates the shard's copy of the topology.
    fn gossip(&mut self, shard: usize) {
        let (my_id, own) = (self.get_id(shard), &self.shards[shard].host.topology);
        self.shards[shard].host.topology = Topology {
            my_id,
            migrating_slots: own.migrating_slots.clone(),
            importing_slots: own.importing_slots.clone(),
            ..self.topology.clone()
        };
    }

    fn restart(&mut self, shard: usize, downtime: Millis) {
        let shard = &mut self.shards[shard];
        shard.host.crash();
        (shard.slot_sync, shard.down_until) =
            (SlotSync::new(self.rng.u64(..)), self.now + downtime);
    }

    /// Takes the next step in the migration of a random slot.
    fn migrate_slot(&mut self) {
        let slot = self.rng.choice(self.grant_counts.keys()).unwrap().slot().unwrap();
        let slots = &SlotSet::from_iter([slot]);
        let source = (0..SHARD_COUNT)
            .find(|shard| self.topology.owners.get(&self.get_id(*shard)).contains(slot))
            .unwrap();
        let importer =
            self.shards.iter().position(|shard| shard.host.topology.importing_slots.contains(slot));
        let target = importer.unwrap_or_else(|| self.rng.usize(..SHARD_COUNT));
        if target == source || !self.is_up(source) || !self.is_up(target) {
            return;
        }
        // Only the latest owner can have missed that the slot has left it.
        for shard in 0..SHARD_COUNT {
            if self.shards[shard].host.topology.get_owned_slots().contains(slot) {
                self.gossip(shard);
            }
        }
        if importer.is_none() && self.rng.bool() {
            self.gossip(target);
            self.shards[source].host.topology.migrating_slots |= slots;
            self.shards[target].host.topology.importing_slots |= slots;
            return;
        }
        self.shards[source].host.topology.migrating_slots -= slots;
        self.shards[target].host.topology.importing_slots -= slots;
        let is_aborted = importer.is_some() && self.rng.u8(..4) == 0;
        if !is_aborted {
            self.topology.owners.take_slots(slots);
            self.topology.owners.add(&self.get_id(target), slots);
            self.gossip(target);
            if importer.is_some() {
                self.gossip(source);
            }
        }
    }

    /// Replaces the shard's primary with its replica, or with an unrelated and empty node.
    fn replace_primary(&mut self, shard: usize, is_removal: bool) {
        let old_id = self.get_id(shard);
        let host = &self.shards[shard].host;
        if is_removal {
            if !(host.topology.get_active_slots().is_empty()
                && self.topology.owners.get(&old_id).is_empty())
            {
                return;
            }
            self.doubted_slots |= &host.doubted_slots;
            self.shards[shard].host = SimulatedHost::new(Topology::default(), false);
            self.topology.nodes.retain(|id, _| !id.starts_with(&old_id[..2]));
            self.shards[shard].term += 1;
        }
        self.shards[shard].term += 1;
        let (new_id, replica_id) =
            (self.get_id(shard), format_node_id(shard, self.shards[shard].term + 1));
        if !is_removal {
            let slots = self.topology.owners.take_node(&old_id);
            self.topology.owners.add(&new_id, &slots);
            // It returns as a replica.
            self.topology.nodes.insert(old_id, Some(new_id.clone()));
        }
        let own_nodes =
            self.topology.nodes.iter_mut().filter(|(id, _)| id.starts_with(&new_id[..2]));
        own_nodes.for_each(|(_, primary)| *primary = Some(new_id.clone()));
        self.topology.nodes.insert(replica_id, Some(new_id.clone()));
        self.topology.nodes.insert(new_id.clone(), None);
        self.restart(shard, 0);
        if is_removal {
            // A new node runs alone before it joins.
            let Shard { host, slot_sync, .. } = &mut self.shards[shard];
            host.topology.nodes.insert(new_id.clone(), None);
            host.topology.my_id = new_id;
            slot_sync.handle_cron(host, self.now);
        }
        (0..SHARD_COUNT).for_each(|shard| self.gossip(shard));
    }

    fn inject_fault(&mut self) {
        let (shard, duration) = (self.rng.usize(..SHARD_COUNT), self.rng.i64(0..4000));
        match self.rng.u32(..600) {
            0..60 => self.migrate_slot(),
            60..65 => self.restart(shard, duration / 4),
            65..68 => self.shards[shard].isolated_until = self.now + duration,
            68 => self.replace_primary(shard, false),
            69..73 if self.scenario == Scenario::FaultsAndRemovals => {
                self.replace_primary(shard, true)
            }
            _ => {}
        }
    }

    fn send_messages(&mut self, sender: &str, messages: Vec<(String, Message)>) {
        for (receiver, mut message) in messages {
            if let (Scenario::NoReferrals, Message::Page(page)) = (self.scenario, &mut message) {
                page.referrals = Default::default();
            }
            let copy_count =
                if self.has_faults { [0, 1, 1, 1, 1, 2][self.rng.usize(..6)] } else { 1 };
            for _ in 0..copy_count {
                let is_late = self.has_faults && self.rng.u8(..10) == 0;
                let delay = if is_late { self.rng.i64(0..3000) } else { 0 };
                self.network.push((
                    self.now + delay,
                    sender.into(),
                    receiver.clone(),
                    message.clone(),
                ));
            }
        }
    }

    fn deliver_messages(&mut self) {
        let now = self.now;
        let mut due = Vec::from_iter(self.network.extract_if(.., |(due_at, ..)| *due_at <= now));
        self.rng.shuffle(&mut due);
        for (_, sender, receiver, message) in due {
            let [from, to] = [&sender, &receiver].map(|id| usize::from(id.as_bytes()[0] - b'0'));
            let is_isolated =
                [from, to].iter().any(|shard| now < self.shards[*shard].isolated_until);
            if is_isolated || !self.is_up(to) || !self.topology.nodes.contains_key(&receiver) {
                continue;
            }
            let is_primary = receiver == self.get_id(to);
            let Shard { host, slot_sync, .. } = &mut self.shards[to];
            if is_primary {
                slot_sync.handle_message(host, &sender, message, now);
            } else {
                let topology = Topology { my_id: receiver.clone(), ..self.topology.clone() };
                let mut replica = SlotSync::new(0);
                replica.handle_message(
                    &mut SimulatedHost::new(topology, false),
                    &sender,
                    message,
                    now,
                );
                self.send_messages(&receiver, replica.take_messages());
            }
        }
    }

    /// Grants `key` on `shard` if it can. Returns whether it did, or describes the repeat.
    fn request_grant(&mut self, shard: usize, key: &RecordKey) -> Result<bool, String> {
        let (slot, is_up) = (key.slot().unwrap(), self.is_up(shard));
        let Shard { host, slot_sync, .. } = &mut self.shards[shard];
        let is_routed =
            (&host.topology.get_served_slots() | &host.topology.importing_slots).contains(slot);
        if !is_up || !is_routed || slot_sync.fetch_key(host, key, self.now) != RecordStatus::Present
        {
            return Ok(false);
        }
        let (known, actual) = (host.get_count(key), self.grant_counts[key]);
        // Doubt moves with its slot.
        let is_doubted = |shard: &Shard| shard.host.doubted_slots.contains(slot);
        if known < actual
            && !self.shards.iter().any(is_doubted)
            && !self.doubted_slots.contains(slot)
        {
            return Err(format!(
                "at {} ms, shard {shard} has {known} of {actual} grants in slot {slot}",
                self.now.0
            ));
        }
        self.shards[shard].host.commit_count(key, actual + 1);
        self.grant_counts.insert(key.clone(), actual + 1);
        self.totals.grants += 1;
        Ok(true)
    }

    fn run_for(&mut self, duration: Millis) -> Result<(), String> {
        for _ in 0..duration / STEP_MS {
            self.now = self.now + STEP_MS;
            if self.has_faults {
                self.inject_fault();
            }
            self.deliver_messages();
            for index in 0..SHARD_COUNT {
                if self.rng.u8(..20) == 0 {
                    self.gossip(index);
                }
                if self.rng.u8(..3) == 0 {
                    let key = self.rng.choice(self.grant_counts.keys()).unwrap().clone();
                    self.request_grant(index, &key)?;
                }
                let is_cron = self.is_up(index) && self.now.0 % 100 == 0;
                let Shard { host, slot_sync, .. } = &mut self.shards[index];
                if is_cron {
                    host.commit_if_requested();
                    slot_sync.handle_cron(host, self.now);
                    if self.scenario == Scenario::TimeoutMeansNone {
                        slot_sync.resume(host);
                    }
                }
                let messages = slot_sync.take_messages();
                self.send_messages(&self.get_id(index), messages);
            }
        }
        Ok(())
    }

    fn run(mut self) -> Result<Totals, String> {
        self.run_for(1000)?;
        self.has_faults = true;
        self.run_for(20_000)?;
        self.has_faults = false;
        self.run_for(12_000)?;
        for Shard { host, slot_sync, .. } in &self.shards {
            if let Some(slot) =
                host.topology.get_served_slots().iter().find(|slot| !slot_sync.is_synced(*slot))
            {
                return Err(format!("slot {slot} is not synced after the faults have ended"));
            }
            self.totals.handoffs += host.handoff_count;
            self.doubted_slots |= &host.doubted_slots;
        }
        self.totals.doubts = self.doubted_slots.count();
        Ok(self.totals)
    }
}

fn run_seeds(scenario: Scenario) -> impl Iterator<Item = Result<Totals, String>> {
    let seed_count = harness::get_env_number("SIMULATION_SCHEDULES", 4000) / 20;
    (0..seed_count).map(move |seed| {
        Simulation::new(scenario, seed).run().map_err(|error| format!("seed {seed}: {error}"))
    })
}

#[test]
fn nothing_repeats_and_nothing_is_in_doubt_while_no_node_is_removed() {
    for result in run_seeds(Scenario::Faults) {
        let Totals { grants, handoffs, doubts } = result.unwrap();
        assert!(grants > 100 && handoffs > 0, "{grants} grants, {handoffs} handoffs");
        assert_eq!(doubts, 0);
    }
}

#[test]
fn slots_of_a_removed_node_are_complete_or_in_doubt() {
    let doubts: u32 =
        run_seeds(Scenario::FaultsAndRemovals).map(|result| result.unwrap().doubts).sum();
    assert!(doubts > 0);
}

#[test]
fn each_negative_control_causes_a_repeat() {
    for scenario in [Scenario::TimeoutMeansNone, Scenario::NoReferrals, Scenario::AckBeforeCommit] {
        let error = run_seeds(scenario).find_map(Result::err).expect("a run fails");
        assert!(error.contains("grants in slot"), "{error}");
    }
}

#[test]
fn referral_just_after_a_failover_names_the_successor() {
    let mut simulation = Simulation::new(Scenario::Faults, 0);
    simulation.run_for(1000).unwrap();
    let slots = simulation.topology.owners.take_node("0.0");
    simulation.topology.owners.add("1.0", &slots);
    (0..SHARD_COUNT).for_each(|shard| simulation.gossip(shard));
    simulation.run_for(2000).unwrap();
    let now = simulation.now;
    let Shard { host, slot_sync, .. } = &mut simulation.shards[0];
    slot_sync.refresh_if_older(host, 0, now);
    simulation.replace_primary(1, false);

    let Shard { host, slot_sync, .. } = &mut simulation.shards[0];
    let (selection, cursor) = (Selection::Slots(slots.clone()), slot_sync.get_first_cursor());
    let request = Request { id: 1, selection, required_slots: slots, cursor };
    let page = slot_sync.export_without_ack(host, "1.1", request, now);
    assert_eq!(Vec::from_iter(page.referrals.iter().map(|(node, _)| node)), ["1.1"]);
}
