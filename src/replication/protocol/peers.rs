//! A primary's peers: which of them a grant waits for, and when one may be evicted.
//!
//! A promoted replica is indistinguishable from a dead one, so a disconnect does not end
//! membership.

use std::collections::{BTreeSet, VecDeque};

use super::messages::{HeartbeatRequest, MemberEntry, NodeId};
use super::peer::Peer;
use super::replica_info::ReplicaInfo;
use super::timing::{TIMING, get_long_lease_duration, is_within};
use crate::time::clock::{Millis, Uptime};

const MAX_SAMPLES: usize = 256;
const MAX_PEERS: usize = 1000;

#[derive(Clone, Debug)]
pub struct ProtocolSettings {
    /// 0 disables acks.
    pub grace: Millis,
    pub confirm_timeout: Millis,
    /// The addresses of replicas that never become members.
    pub ignored_addresses: Vec<String>,
}

impl ProtocolSettings {
    pub fn is_eligible(&self, address: &str) -> bool {
        self.grace > 0 && !self.ignored_addresses.iter().any(|ignored| ignored == address)
    }
}

#[derive(Default)]
pub struct Peers {
    peers: Vec<Peer>,
    /// The members that are evicted only after a long lease.
    pub long_lease_ids: BTreeSet<NodeId>,
    replica_infos: Vec<ReplicaInfo>,
    /// This server's offset at recent instants, oldest first, to tell an offset's age.
    samples: VecDeque<(u64, Uptime)>,
    own_offset: u64,
    ticked_at: Uptime,
    /// The start of the term, or the end of this server's last freeze.
    watching_since: Uptime,
}

impl Peers {
    pub fn new(now: Uptime) -> Self {
        Self { ticked_at: now, watching_since: now, ..Self::default() }
    }

    pub fn inherit<'a>(
        &mut self,
        entries: impl Iterator<Item = &'a MemberEntry>,
        has_quorum: bool,
    ) {
        for entry in entries {
            if entry.id.is_none_or(|id| self.find_index(id).is_none()) {
                self.peers.push(Peer::from_entry(entry, has_quorum));
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter()
    }

    pub fn members(&self) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(|peer| peer.is_member())
    }

    pub fn members_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.peers.iter_mut().filter(|peer| peer.is_member())
    }

    /// Whether every member has acknowledged this offset.
    pub fn have_all_acked(&self, offset: u64) -> bool {
        self.members().all(|member| member.has_acked(offset))
    }

    /// How many could be promoted with no doubt and no grant lost.
    pub fn count_in_sync(&self, now: Uptime) -> usize {
        let is_ready = |member: &&Peer| match member.lacks_heartbeat() {
            true => !is_within(member.member_since, TIMING.first_heartbeat_timeout, now),
            false => member.has_reported_in_sync,
        };
        self.members().filter(|member| member.catch_up_offset.is_none()).filter(is_ready).count()
    }

    /// The members that have been promoted, or are unresponsive and therefore may have been.
    pub fn get_missing_members(&self, now: Uptime) -> impl Iterator<Item = &Peer> {
        self.members().filter(move |member| {
            let timeout = if member.lacks_heartbeat() {
                TIMING.max_idle_lag
            } else {
                TIMING.quorum_watch_delay
            };
            member.was_promoted() || !is_within(member.get_last_contact_time(), timeout, now)
        })
    }

    /// Whether a replica is known that could be promoted, and that grants do not wait for.
    pub fn has_non_member(&self, peak_member_count: usize, settings: &ProtocolSettings) -> bool {
        self.members().count() < peak_member_count
            || self.iter().any(|peer| !peer.is_member() && settings.is_eligible(&peer.address))
    }

    pub fn has_long_lease(&self, peer: &Peer) -> bool {
        peer.id.is_some_and(|id| self.long_lease_ids.contains(&id))
    }

    /// How long `member` must be silent before quorum votes can evict it.
    fn get_min_silence(&self, member: &Peer, grace: Millis) -> Millis {
        match member.tracks_quorum && !member.lacks_heartbeat() {
            _ if self.has_long_lease(member) => get_long_lease_duration(grace),
            true => 0,
            false => grace,
        }
    }

    /// Whether quorum votes could soon evict a member.
    pub fn needs_quorum(&self, grace: Millis, now: Uptime) -> bool {
        self.get_missing_members(now).any(|member| {
            member.silent_for + 3 * TIMING.hello_interval >= self.get_min_silence(member, grace)
        })
    }

    /// Whether the sender at `address` may be a member without heartbeats, whose link has another
    /// source address.
    pub fn may_lack_heartbeat(&self, address: &str) -> bool {
        self.get_links_at(address).next().is_none()
            && self.members().any(|member| member.lacks_heartbeat() && member.offset.is_some())
    }

    pub fn observe(
        &mut self,
        replica_infos: Vec<ReplicaInfo>,
        own_offset: u64,
        settings: &ProtocolSettings,
        now: Uptime,
    ) {
        (self.replica_infos, self.own_offset) = (replica_infos, own_offset);
        if self.samples.back().is_none_or(|(_, at)| now >= *at + TIMING.offset_sample_interval) {
            if self.samples.len() == MAX_SAMPLES {
                self.samples.pop_front();
            }
            self.samples.push_back((own_offset, now));
        }
        for replica_info in
            self.replica_infos.iter().filter(|replica_info| replica_info.is_acknowledging)
        {
            let known =
                self.peers.iter().filter(|peer| peer.address == replica_info.address).count();
            if settings.is_eligible(&replica_info.address)
                && known < self.get_links_at(&replica_info.address).count()
            {
                let mut new_peer = Peer::from_link(&replica_info.address);
                new_peer.join(own_offset, now);
                self.peers.push(new_peer);
            }
        }
        for index in 0..self.peers.len() {
            self.observe_peer(index, settings, now);
        }
    }

    /// Replicas behind one proxy can share an address, and must not acknowledge for one another. So
    /// each gets the lowest offset at that address.
    fn observe_peer(&mut self, index: usize, settings: &ProtocolSettings, now: Uptime) {
        let address = &self.peers[index].address;
        let links = self.get_links_at(address).count();
        let members = self.members().filter(|member| member.address == *address).count();
        let offset =
            self.get_links_at(address).map(|link| link.offset).min().filter(|_| links >= members);
        let synced_as_of = offset
            .filter(|_| self.get_links_at(address).all(|link| link.is_acknowledging))
            .map(|offset| self.get_time_of_offset(offset, now));
        let has_free_link = links > members && settings.is_eligible(address);
        let peer = &mut self.peers[index];
        peer.observe(offset, synced_as_of, now);
        if !peer.is_member() && has_free_link && peer.may_join(settings.grace, now) {
            peer.join(self.own_offset, now);
        }
    }

    fn get_links_at(&self, address: &str) -> impl Iterator<Item = &ReplicaInfo> {
        self.replica_infos.iter().filter(move |replica_info| replica_info.address == address)
    }

    /// The last instant at which this server had written no further than `offset`.
    fn get_time_of_offset(&self, offset: u64, now: Uptime) -> Uptime {
        if offset >= self.own_offset {
            return now;
        }
        self.samples
            .iter()
            .rev()
            .find(|(sampled, _)| *sampled <= offset)
            .map_or(Uptime::default(), |(_, at)| *at)
    }

    /// Evicts each member that there is evidence against. `is_elected_since` tells whether the
    /// quorum has voted for this server since an instant, and is `None` if there has never been a
    /// quorum.
    pub fn tick(
        &mut self,
        overdue_offset: Option<u64>,
        is_elected_since: Option<&dyn Fn(Uptime) -> bool>,
        settings: &ProtocolSettings,
        now: Uptime,
    ) {
        let elapsed = now - std::mem::replace(&mut self.ticked_at, now);
        if elapsed > TIMING.max_tick_gap {
            self.watching_since = now;
        }
        for index in 0..self.peers.len() {
            let min_silence = self.get_min_silence(&self.peers[index], settings.grace);
            let peer = &mut self.peers[index];
            let silent_for = peer.silent_for;
            peer.advance_time(
                elapsed.min(TIMING.max_tick_gap),
                overdue_offset,
                settings.confirm_timeout,
                now,
            );
            let silent_since = peer
                .get_last_contact_time()
                .max(peer.member_since)
                .unwrap_or_default()
                .max(self.watching_since);
            let has_evidence = match is_elected_since {
                None => silent_for >= settings.grace,
                Some(is_elected_since) => {
                    silent_for >= min_silence
                        && is_elected_since(silent_since + TIMING.failover_propagation)
                }
            };
            if peer.is_member() && !settings.is_eligible(&peer.address) {
                peer.leave();
            } else if peer.is_member() && has_evidence && !peer.was_promoted() {
                peer.evict_member(now);
            }
        }
        self.peers.retain(|peer| {
            let last_activity = peer.get_last_heartbeat_time().max(peer.evicted_at);
            peer.is_member()
                || (!peer.lacks_heartbeat()
                    && is_within(last_activity, TIMING.eviction_history_ttl, now))
        });
    }

    /// Forgets the non-members that are not attached.
    pub fn remove_detached_non_members(&mut self) {
        self.peers.retain(|peer| peer.is_member() || peer.offset.is_some());
    }

    fn find_index(&self, id: NodeId) -> Option<usize> {
        self.peers.iter().position(|peer| peer.id == Some(id))
    }

    /// Whether the sender's ledger is a copy of another live replica's.
    pub fn is_duplicate_id(
        &self,
        id: NodeId,
        address: &str,
        request: &HeartbeatRequest,
        now: Uptime,
    ) -> bool {
        self.find_index(id).map(|index| &self.peers[index]).is_some_and(|peer| {
            peer.is_another_run(request)
                && !peer.is_outdated(request)
                && peer.address != address
                && peer.offset.is_some()
                && is_within(peer.get_last_heartbeat_time(), TIMING.max_heartbeat_age, now)
        })
    }

    /// Returns the sender's peer, or `None` if `request` is outdated or `MAX_PEERS` is reached.
    pub fn get_or_insert_peer(
        &mut self,
        id: NodeId,
        address: &str,
        request: &HeartbeatRequest,
        now: Uptime,
    ) -> Option<&mut Peer> {
        let known = self.find_index(id);
        if known.is_some_and(|index| self.peers[index].is_outdated(request)) {
            return None;
        }
        // A replica that starts with an empty data directory replaces the peer at its address. If it
        // started so soon that the peer still seemed alive, it does so at a later heartbeat.
        let resident = known.map(|index| &self.peers[index]).filter(|own| own.address == address);
        let vacant = self.peers.iter().position(|peer| {
            peer.address == address
                && !peer.was_promoted()
                && !is_within(peer.get_last_heartbeat_time(), TIMING.max_heartbeat_age, now)
                && resident.is_none_or(|resident| resident.may_be_restart_of(peer))
        });
        let index = match (known, vacant) {
            (Some(known), Some(vacant)) => {
                let displaced = self.peers.remove(vacant);
                let known = known - usize::from(vacant < known);
                if displaced.is_member() && !self.peers[known].is_member() {
                    self.peers[known].join(self.own_offset, now);
                }
                known
            }
            (Some(index), None) | (None, Some(index)) => index,
            (None, None) if self.peers.len() >= MAX_PEERS => return None,
            (None, None) => {
                self.peers.push(Peer::from_heartbeat(address, now));
                self.peers.len() - 1
            }
        };
        let peer = &mut self.peers[index];
        if peer.id.replace(id) != Some(id) {
            peer.added_in_version = None;
        }
        if peer.address != address {
            (peer.address, peer.offset) = (address.to_owned(), None);
        }
        Some(peer)
    }
}
