//! Applies changes of the cluster's topology.

use super::host::Host;
use super::messages::Message;
use super::sources::SlotSources;
use super::state::SlotSync;
use super::topology::Topology;
use crate::time::clock::{Millis, Uptime};

impl SlotSync {
    /// Refreshes the topology if it is at least `max_age` old.
    pub fn refresh_if_older(&mut self, host: &mut impl Host, max_age: Millis, now: Uptime) {
        if self.refreshed_at.is_some_and(|at| now < at + max_age) {
            return;
        }
        self.refreshed_at = Some(now);
        let Some(topology) = host.fetch_topology() else { return };
        let previous = std::mem::replace(&mut self.topology, topology);
        if previous.owners != self.topology.owners
            || !(self.topology.migrating_slots.is_empty()
                && self.topology.importing_slots.is_empty())
        {
            self.changed_at = Some(now);
        }
        match self.topology.get_primary(&self.topology.my_id).map(String::from) {
            Some(primary) => self.refresh_as_replica(host, &previous, &primary, now),
            None => self.refresh_as_primary(host, &previous, now),
        }
    }

    fn refresh_as_replica(
        &mut self,
        host: &mut impl Host,
        previous: &Topology,
        primary: &str,
        now: Uptime,
    ) {
        // After a failover, its primary would be its former replica.
        if previous.is_primary(&previous.my_id) && previous.is_primary(primary) {
            self.drained_at = Some(now);
            self.announce_departures(host, previous);
        }
        (self.synced_slots, self.importer) = Default::default();
        if !self.is_drained() {
            self.sources = SlotSources::default();
        }
    }

    fn refresh_as_primary(&mut self, host: &mut impl Host, previous: &Topology, now: Uptime) {
        if !previous.is_primary(&previous.my_id) {
            (self.drained_at, self.exporter.id) = (None, self.outbox.allocate_id());
            self.sources = host.load_sources();
            self.saved_sources = self.sources.clone();
            // It has probably failed.
            self.importer
                .unresponsive_nodes
                .extend(previous.get_primary(&previous.my_id).map(String::from));
        }
        self.announce_departures(host, previous);
        let current = &self.topology;
        let (served, owned) = (current.get_served_slots(), current.get_owned_slots());
        // A slot that was migrating has either left and returned, or its migration was aborted.
        let returned = &previous.migrating_slots & &served;
        let gained = &(owned - previous.get_owned_slots()) | &returned;
        let lost = &previous.get_active_slots() - &current.get_active_slots();
        let Self { sources, importer, exporter, .. } = self;

        exporter
            .cancel_handoffs(&(&gained | &(&current.importing_slots - &previous.importing_slots)));
        let previous_required = sources.required.clone();
        sources.update(previous, current);
        if previous_required.iter().any(|(node, _)| sources.required.get(node).is_empty()) {
            importer.fetches.clear();
        }
        let disowned = previous.get_owned_slots() - owned;
        importer.reset_slots(&(&gained | &disowned));
        importer.discard_fetches(&(&(&(&gained - &previous.importing_slots) | &lost) | &disowned));
        current.get_other_primaries().for_each(|node| importer.optional.add(node, &gained));
        importer.optional.retain_nodes(|node| current.nodes.contains_key(node));
        importer.unresponsive_nodes.retain(|node| current.nodes.contains_key(node));
        self.synced_slots -= &gained;

        let mut removed = self.sources.required.select(owned);
        removed.retain_nodes(|node| !current.nodes.contains_key(node));
        removed.iter().for_each(|(node, slots)| host.raise_doubt(node, slots));
        self.abandon_sources(&removed);
        self.update_synced_slots();
        self.run_transfers(now);
        self.save_sources(host);
    }

    /// An emptied node may be removed within milliseconds, so it tells the new owners to fetch now.
    fn announce_departures(&mut self, host: &mut impl Host, previous: &Topology) {
        let departed = previous.get_owned_slots() - self.topology.get_owned_slots();
        host.record_departures(&(&departed | &self.topology.migrating_slots));
        for (node, _) in self.topology.owners.select(&departed).iter() {
            self.outbox.send(node, Message::Departure);
        }
    }
}
