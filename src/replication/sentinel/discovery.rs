//! Finds the Sentinels among this server's clients, and records their hellos as votes.

use std::collections::{BTreeMap, BTreeSet};

use super::hello::{CHANNEL, Hello, SentinelConnection};
use crate::host::Server;
use crate::replication::protocol::{Node, Role, TIMING};
use crate::time::clock::Uptime;

const MAX_QUEUED_HELLOS: usize = 256;
const MAX_SENTINELS: usize = 32;

#[derive(Default)]
pub struct Sentinel {
    /// `None` if it is known only by its hellos.
    pub connection: Option<SentinelConnection>,
    pub is_connected: bool,
    pub endpoint: EndpointState,
    hello_at: Uptime,
    /// The time of its latest hello that the server is known not to have rejected.
    pub authorized_hello_at: Uptime,
    /// The ID in its latest hello.
    full_id: String,
    /// How many listed connections have its short ID.
    connection_count: usize,
}

/// A Sentinel's listening port. It comes from a hello, and is accepted only if no other hello
/// contradicts it for `claim_verification`: the real Sentinel sends one in that time, so a forged
/// port is detected.
#[derive(Default)]
pub enum EndpointState {
    #[default]
    Unknown,
    Claimed {
        port: u16,
        service_name: String,
        since: Uptime,
    },
    Contested,
    Known {
        port: u16,
        service_name: String,
    },
}

impl EndpointState {
    fn handle_hello(&mut self, hello: &Hello, at: Uptime) {
        let (port, service_name) = (hello.port, hello.service_name.clone());
        match self {
            Self::Unknown => *self = Self::Claimed { port, service_name, since: at },
            Self::Claimed { port: claimed, .. } if *claimed != port => *self = Self::Contested,
            _ => {}
        }
    }

    fn advance_time(&mut self, is_listening: bool, now: Uptime) {
        match self {
            Self::Claimed { port, service_name, since }
                if now > *since + TIMING.claim_verification =>
            {
                *self = Self::Known { port: *port, service_name: std::mem::take(service_name) };
            }
            Self::Claimed { .. } | Self::Contested if !is_listening => *self = Self::Unknown,
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Discovery {
    /// By short ID, or by full ID if the short one is in `ambiguous_ids`.
    pub sentinels: BTreeMap<String, Sentinel>,
    /// The short IDs of several Sentinels, whose connections therefore identify none of them.
    ambiguous_ids: BTreeSet<String>,
    hello_queue: Vec<(Hello, Uptime)>,
    /// The subscribers of the hello channel, or `None` if `PUBSUB` is unavailable.
    subscriber_count: Option<usize>,
    /// `CLIENT LIST` may not show every Sentinel: a command is renamed, or a Sentinel may not name
    /// its connection. Hellos are then the only way to find them.
    has_unidentified_subscribers: bool,
    /// The number of `PUBLISH` calls that the server had rejected at the last cron event.
    rejected_publish_count: Option<u64>,
    next_poll_at: Uptime,
    next_refresh_at: Uptime,
    /// Until then, the ports of new Sentinels are being verified.
    pub deadline: Uptime,
}

fn count_subscribers(server: &Server) -> Option<usize> {
    if server.get_info_section(c"stats").get_field("pubsub_channels") == Some("0") {
        return Some(0);
    }
    server.call_command(c"PUBSUB", &[b"NUMSUB", CHANNEL.as_bytes()])?.last()?.parse().ok()
}

fn count_rejected_publishes(server: &Server) -> Option<u64> {
    let info = server.get_info_section(c"commandstats");
    let mut fields = info.get_field("cmdstat_publish")?.split(',');
    fields.find_map(|field| field.strip_prefix("rejected_calls=")?.parse().ok())
}

impl Discovery {
    pub fn enqueue_hello(&mut self, message: &[u8], now: Uptime) {
        if let Some(hello) =
            Hello::parse(message).filter(|_| self.hello_queue.len() < MAX_QUEUED_HELLOS)
        {
            self.hello_queue.push((hello, now));
        }
    }

    /// Looks for Sentinels among the clients. It runs no command on a server with no subscribers.
    pub fn poll_subscribers(&mut self, server: &Server, node: &mut Node, now: Uptime) {
        let count = count_subscribers(server);
        self.next_poll_at = now + TIMING.subscriber_poll_interval;
        let has_changed = std::mem::replace(&mut self.subscriber_count, count) != count;
        // A Sentinel may reconnect between two polls.
        if !has_changed && (count == Some(0) || now < self.next_refresh_at) {
            return;
        }
        self.next_refresh_at = now + TIMING.voter_refresh_interval;
        let clients = (count != Some(0))
            .then(|| server.call_command(c"CLIENT", &[b"LIST", b"TYPE", b"pubsub"]));
        let clients = clients.flatten().unwrap_or_default().concat();
        let mut connections = Vec::from_iter(clients.lines().filter_map(SentinelConnection::parse));
        connections.retain(|connection| !self.ambiguous_ids.contains(&connection.short_id));
        self.has_unidentified_subscribers = count.is_none_or(|count| count > connections.len());
        for sentinel in self.sentinels.values_mut().filter(|sentinel| sentinel.connection.is_some())
        {
            (sentinel.is_connected, sentinel.connection_count) = (false, 0);
        }
        // The newest first: a connection from a Sentinel's previous address may stay listed.
        connections.sort_by_key(|connection| std::cmp::Reverse(connection.client_id));
        for connection in connections.into_iter().take(MAX_SENTINELS) {
            if let Role::Primary(primary) = &mut node.role {
                primary.add_own_address(&connection.local_address);
            }
            self.record_connection(connection, now);
        }
        self.update_connected_count(node, now);
    }

    fn record_connection(&mut self, connection: SentinelConnection, now: Uptime) {
        let sentinel = self.sentinels.entry(connection.short_id.clone()).or_default();
        sentinel.connection_count += 1;
        if sentinel.connection_count > 1 {
            return;
        }
        if sentinel.connection.as_ref().is_some_and(|known| known.host != connection.host) {
            *sentinel = Sentinel { connection_count: 1, ..Sentinel::default() };
        }
        sentinel.is_connected = true;
        // A replaced connection may stay listed, so only a higher client ID is a new connection.
        let is_new =
            sentinel.connection.as_ref().is_none_or(|known| connection.client_id > known.client_id);
        if is_new {
            sentinel.connection = Some(connection);
        }
        if is_new || !matches!(sentinel.endpoint, EndpointState::Known { .. }) {
            self.start_verification(now);
        }
    }

    fn start_verification(&mut self, now: Uptime) {
        self.deadline =
            now + TIMING.hello_interval + TIMING.hello_jitter + TIMING.claim_verification;
    }

    fn update_connected_count(&mut self, node: &mut Node, now: Uptime) {
        for sentinel in self.sentinels.values_mut().filter(|sentinel| sentinel.connection.is_none())
        {
            sentinel.is_connected = now <= sentinel.hello_at + TIMING.vote_ttl;
        }
        if self.sentinels.len() >= MAX_SENTINELS {
            self.sentinels.retain(|_, sentinel| sentinel.is_connected);
        }
        let count = self.sentinels.values().filter(|sentinel| sentinel.is_connected).count();
        node.get_quorum_at(now).set_connected_count(count);
    }

    /// Returns the key of the sender of `hello` in `sentinels`, and detects an ambiguous short ID.
    fn identify_sender(&mut self, hello: &Hello, node: &mut Node, at: Uptime) -> String {
        let is_another_sentinel = |known: &Sentinel| {
            (known.connection_count > 1 || known.connection.is_none())
                && !known.full_id.is_empty()
                && known.full_id != hello.full_id
                && at <= known.hello_at + TIMING.vote_ttl
        };
        if self.sentinels.get(&hello.short_id).is_some_and(is_another_sentinel)
            && self.ambiguous_ids.len() < MAX_SENTINELS
        {
            self.ambiguous_ids.insert(hello.short_id.clone());
            self.sentinels.remove(&hello.short_id);
            node.get_quorum_at(at).remove_vote(&hello.short_id);
            self.has_unidentified_subscribers = true;
        }
        let is_ambiguous = self.ambiguous_ids.contains(&hello.short_id);
        if is_ambiguous { &hello.full_id } else { &hello.short_id }.clone()
    }

    /// Returns whether hellos are needed. `needs_votes` says that the protocol needs them, and
    /// `needs_hosts` that a query needs to know from where each sender is connected.
    pub fn handle_cron(
        &mut self,
        server: &Server,
        node: &mut Node,
        needs_votes: bool,
        needs_hosts: bool,
        now: Uptime,
    ) -> bool {
        if needs_hosts && !self.hello_queue.is_empty() {
            (self.next_poll_at, self.next_refresh_at) = (now, now);
        }
        if now >= self.next_poll_at {
            self.poll_subscribers(server, node, now);
        }
        let has_peers = node.persistent.had_members || node.persistent.was_ever_replica;
        let is_searching = self.has_unidentified_subscribers && has_peers;
        // Hellos are captured before the server checks their sender's rights. If it has rejected
        // none, each is from a client that could also redirect the Sentinels themselves.
        let rejected_count =
            (is_searching || needs_hosts).then(|| count_rejected_publishes(server)).flatten();
        let previous_count = std::mem::replace(&mut self.rejected_publish_count, rejected_count);
        let are_hellos_authorized = rejected_count.is_some() && rejected_count == previous_count;
        let accepts_new_senders = is_searching && are_hellos_authorized;
        for (hello, at) in std::mem::take(&mut self.hello_queue) {
            let id = self.identify_sender(&hello, node, at);
            let has_capacity = self.sentinels.len() < MAX_SENTINELS;
            if accepts_new_senders && has_capacity && !self.sentinels.contains_key(&id) {
                self.sentinels.insert(id.clone(), Sentinel::default());
                self.start_verification(now);
            }
            if let Some(sentinel) = self.sentinels.get_mut(&id) {
                sentinel.hello_at = at;
                if are_hellos_authorized {
                    sentinel.authorized_hello_at = at;
                }
                sentinel.endpoint.handle_hello(&hello, at);
                sentinel.full_id = hello.full_id;
                node.get_quorum_at(at).record_vote(&id, hello.vote, at);
            }
        }
        self.update_connected_count(node, now);
        let is_listening = needs_votes || needs_hosts || is_searching || now < self.deadline;
        for sentinel in self.sentinels.values_mut() {
            sentinel.endpoint.advance_time(is_listening, now);
        }
        is_listening
    }
}
