//! Queries the Sentinels: often during a fault, for the primary's liveness, and seldom otherwise, so
//! that a replica knows ahead of a fault whether it can.

use std::collections::BTreeMap;

use super::credentials::Trust;
use super::discovery::{Discovery, EndpointState};
use super::query::{Address, SentinelQuery};
use crate::host::Server;
use crate::replication::connection::background_client::RequestError;
use crate::replication::protocol::Node;
use crate::replication::settings;
use crate::time::clock::Uptime;

#[derive(Default)]
pub struct SentinelMonitor {
    pub discovery: Discovery,
    queries: BTreeMap<Address, SentinelQuery>,
}

impl SentinelMonitor {
    /// Returns whether hellos are needed. `on_result` runs on another thread after each query.
    pub fn handle_cron(
        &mut self,
        server: &Server,
        node: &mut Node,
        on_result: fn(),
        now: Uptime,
    ) -> bool {
        let needs_quorum = node.needs_quorum(&settings::get_protocol_settings(server), now);
        let needs_hosts = self.queries.values().any(SentinelQuery::is_awaiting_hello);
        let is_listening = self.discovery.handle_cron(server, node, needs_quorum, needs_hosts, now);
        let is_urgent = needs_quorum || now < self.discovery.deadline;
        let targets = self.find_targets(server);
        self.queries.retain(|address, _| targets.contains_key(address));
        for (address, (trust, service_name)) in targets {
            let query = self.queries.entry(address.clone()).or_default();
            if query.is_due(is_urgent, now) {
                query.send(server, &address, &trust, &service_name, on_result, now);
            }
        }
        is_listening
    }

    /// Returns each address to query, with its trust and the name of this replica set. The host in a
    /// hello is never used, since any client can publish one.
    fn find_targets(&self, server: &Server) -> BTreeMap<Address, (Trust, String)> {
        let (configured, mut targets) = (settings::get_sentinel_addresses(server), BTreeMap::new());
        for sentinel in self.discovery.sentinels.values() {
            let EndpointState::Known { port, service_name } = &sentinel.endpoint else { continue };
            let to_target =
                |address: &Address| (address.clone(), (Trust::Configured, service_name.clone()));
            targets.extend(configured.iter().map(to_target));
            let Some(connection) = sentinel.connection.as_ref().filter(|_| configured.is_empty())
            else {
                continue;
            };
            let address = (connection.host.to_string(), *port);
            if sentinel.is_connected {
                let (user, hello_at) = (connection.user.clone(), sentinel.authorized_hello_at);
                targets
                    .insert(address, (Trust::Connected { user, hello_at }, service_name.clone()));
            } else if self.queries.get(&address).is_some_and(SentinelQuery::has_connection) {
                // A failover disconnects Sentinel briefly, but another host may take over its address.
                targets.entry(address).or_insert((Trust::None, service_name.clone()));
            }
        }
        targets
    }

    pub fn handle_replies(&mut self, server: &Server, node: &mut Node, now: Uptime) {
        let needs_quorum = node.needs_quorum(&settings::get_protocol_settings(server), now);
        let quorum = node.get_quorum_at(now);
        for ((host, port), query) in &mut self.queries {
            if let Some((report, sent_at)) = query.receive().filter(|_| needs_quorum) {
                quorum.record_liveness(&format!("{host}:{port}"), report, sent_at);
            }
        }
        let results = self.queries.values().filter_map(|query| query.last_result.as_ref());
        quorum.apply_reported_counts(&Vec::from_iter(results.flatten().copied()));
    }

    pub fn retry_queries(&mut self) {
        self.queries.values_mut().for_each(SentinelQuery::retry);
    }

    /// Whether too few Sentinels answer, other than because their first answer is still pending.
    pub fn cannot_query(&self, node: &Node, now: Uptime) -> bool {
        let unverified = self.discovery.sentinels.values().filter(|sentinel| {
            now < self.discovery.deadline
                && !matches!(sentinel.endpoint, EndpointState::Known { .. })
        });
        let usable_count = unverified.count() + self.queries.len() - self.get_errors().count();
        usable_count < node.quorum.get_blocking_count()
    }

    pub fn get_errors(&self) -> impl Iterator<Item = (&Address, &RequestError)> {
        let queries = self.queries.iter();
        queries.filter_map(|(address, query)| {
            Some((address, query.last_result.as_ref()?.as_ref().err()?))
        })
    }

    /// Whether a Sentinel is known only by its hellos, so that its host is unknown.
    pub fn has_unidentified_sentinel(&self) -> bool {
        self.discovery
            .sentinels
            .values()
            .any(|sentinel| sentinel.is_connected && sentinel.connection.is_none())
    }
}
