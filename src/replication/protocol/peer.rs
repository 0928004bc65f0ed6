//! A primary's state for one replica.
//!
//! A *member* is a peer that every grant waits for. A peer that sends no heartbeat can hold no
//! lease, so it is evicted only after `replica-grace`.

use super::messages::{HeartbeatRequest, Intent, MemberEntry, NodeId};
use super::timing::{TIMING, is_within};
use crate::time::clock::{Millis, Uptime};

const MAX_BACKOFF_DOUBLINGS: u32 = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Membership {
    #[default]
    NonMember,
    Member,
    /// A lagging member that has been told to become stale. It is evicted once it reports that.
    EvictionPending,
    /// A member that has reported its promotion. It acknowledges nothing, and is never evicted.
    Promoted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum HeartbeatState {
    #[default]
    Active,
    /// The peer was disconnected, perhaps as a primary, so its acks do not count until its next
    /// heartbeat.
    Required,
    /// The peer sends no heartbeats.
    Absent,
}

#[derive(Default)]
pub struct Peer {
    pub address: String,
    pub id: Option<NodeId>,
    pub membership: Membership,
    heartbeat_state: HeartbeatState,
    /// Its last lease had a voter count, so quorum votes alone can evict it.
    pub tracks_quorum: bool,
    /// The version of the config that first listed it.
    pub added_in_version: Option<u64>,
    pub member_since: Option<Uptime>,

    /// `None` while it is disconnected. With no replica attached the primary's offset may not
    /// advance, so an old ack proves nothing.
    pub offset: Option<u64>,
    /// Until it acknowledges this offset, it lacks grants that were made without it.
    pub catch_up_offset: Option<u64>,
    /// It has acknowledged every write up to this instant. `None` if it has not been seen in this
    /// term.
    pub synced_as_of: Option<Uptime>,
    /// After a first sync, the stream may start a second after the first acknowledgement.
    advanced_at: Option<Uptime>,
    steady_since: Option<Uptime>,
    /// Advances only while this server runs. Otherwise a primary that was frozen, and superseded
    /// meanwhile, would evict every member as soon as it continues.
    pub silent_for: Millis,

    /// `None` if it was known before its first heartbeat.
    first_heartbeat_at: Option<Uptime>,
    last_heartbeat: Option<HeartbeatRecord>,
    previous_run_id: Option<u64>,
    pub leased_at: Option<Uptime>,
    /// It has reported that it is not stale.
    pub has_reported_in_sync: bool,

    lagging_at: Option<Uptime>,
    first_lagging_heartbeat_at: Option<Uptime>,
    is_lagging: bool,
    /// A grant has timed out on it in this period of lag.
    has_caused_outage: bool,

    eviction_count: u32,
    pub evicted_at: Option<Uptime>,
}

#[derive(Clone, Copy)]
struct HeartbeatRecord {
    at: Uptime,
    run_id: u64,
    sequence: u64,
    can_join: bool,
}

impl Peer {
    /// A member from before this start or promotion.
    pub fn from_entry(entry: &MemberEntry, has_quorum: bool) -> Self {
        Self {
            address: entry.address.clone(),
            id: entry.id,
            membership: if entry.was_promoted { Membership::Promoted } else { Membership::Member },
            heartbeat_state: entry.id.map_or(HeartbeatState::Absent, |_| HeartbeatState::Required),
            tracks_quorum: has_quorum,
            has_reported_in_sync: true,
            ..Self::default()
        }
    }

    pub fn from_heartbeat(address: &str, now: Uptime) -> Self {
        Self { address: address.to_owned(), first_heartbeat_at: Some(now), ..Self::default() }
    }

    /// A link in `INFO replication` that no heartbeat has claimed.
    pub fn from_link(address: &str) -> Self {
        Self {
            heartbeat_state: HeartbeatState::Absent,
            address: address.to_owned(),
            ..Self::default()
        }
    }

    pub fn is_member(&self) -> bool {
        self.membership != Membership::NonMember
    }

    pub fn was_promoted(&self) -> bool {
        self.membership == Membership::Promoted
    }

    pub fn lacks_heartbeat(&self) -> bool {
        self.heartbeat_state == HeartbeatState::Absent
    }

    pub fn clear_promotion(&mut self) {
        if self.was_promoted() {
            self.membership = Membership::Member;
        }
    }

    pub fn to_entry(&self) -> MemberEntry {
        let id = self.id.filter(|_| !self.lacks_heartbeat());
        MemberEntry { address: self.address.clone(), id, was_promoted: self.was_promoted() }
    }

    /// Equals a comparison with [`Self::to_entry`], but does not allocate.
    pub fn matches_entry(&self, entry: &MemberEntry) -> bool {
        (&self.address, self.id.filter(|_| !self.lacks_heartbeat()), self.was_promoted())
            == (&entry.address, entry.id, entry.was_promoted)
    }

    pub fn has_acked(&self, offset: u64) -> bool {
        self.offset >= Some(offset)
            && self.heartbeat_state != HeartbeatState::Required
            && !self.was_promoted()
    }

    pub fn get_last_heartbeat_time(&self) -> Option<Uptime> {
        self.last_heartbeat.map(|heartbeat| heartbeat.at)
    }

    /// The last instant at which it was certainly a replica, or received a lease.
    pub fn get_last_contact_time(&self) -> Option<Uptime> {
        self.synced_as_of.max(self.leased_at)
    }

    /// Whether its heartbeats began only after those of `other` had ended.
    pub fn may_be_restart_of(&self, other: &Self) -> bool {
        let times = other.get_last_heartbeat_time().zip(self.first_heartbeat_at);
        self.id != other.id && times.is_some_and(|(last, first)| last <= first)
    }

    pub fn is_another_run(&self, request: &HeartbeatRequest) -> bool {
        self.last_heartbeat.is_some_and(|heartbeat| heartbeat.run_id != request.run_id)
    }

    /// A restored link can deliver a heartbeat long after a later one.
    pub fn is_outdated(&self, request: &HeartbeatRequest) -> bool {
        let is_later = |heartbeat: HeartbeatRecord| {
            heartbeat.run_id == request.run_id && heartbeat.sequence > request.sequence
        };
        self.previous_run_id == Some(request.run_id) || self.last_heartbeat.is_some_and(is_later)
    }

    /// `synced_as_of` is `None` unless it is attached and acknowledging.
    pub fn observe(&mut self, offset: Option<u64>, synced_as_of: Option<Uptime>, now: Uptime) {
        if offset != self.offset {
            self.advanced_at = (self.offset.is_some() && offset > self.offset).then_some(now);
        }
        if offset.is_none() && !self.lacks_heartbeat() {
            self.heartbeat_state = HeartbeatState::Required;
        }
        self.offset = offset;
        self.catch_up_offset.take_if(|target| offset >= Some(*target));
        self.synced_as_of = self.synced_as_of.max(synced_as_of);
        let is_steady = is_within(synced_as_of, TIMING.max_idle_lag, now);
        self.steady_since = is_steady.then(|| self.steady_since.unwrap_or(now));
        if is_steady || (self.lacks_heartbeat() && synced_as_of.is_some()) {
            self.silent_for = 0;
        }
    }

    /// `overdue_offset` is an offset that is unacknowledged after `timeout`.
    pub fn advance_time(
        &mut self,
        elapsed: Millis,
        overdue_offset: Option<u64>,
        timeout: Millis,
        now: Uptime,
    ) {
        self.silent_for += elapsed;
        self.is_lagging = self.offset.is_none()
            || self.offset < overdue_offset
            || !is_within(self.synced_as_of, timeout.max(TIMING.max_idle_lag), now);
        self.has_caused_outage |= self.is_member() && self.offset < overdue_offset;
        if self.is_lagging {
            self.lagging_at = Some(now);
        } else if !is_within(self.lagging_at, TIMING.lag_reset, now) {
            (self.first_lagging_heartbeat_at, self.has_caused_outage) = (None, false);
        }
        // A replica that has left may stay listed in `INFO`, so its offset must still advance.
        let followed_at = if self.is_member() { Some(now) } else { self.advanced_at };
        let without_heartbeat_since = self
            .steady_since
            .map(|since| since.max(self.get_last_heartbeat_time().unwrap_or(since)));
        if without_heartbeat_since
            .is_some_and(|since| followed_at > Some(since + TIMING.heartbeat_timeout))
        {
            self.heartbeat_state = HeartbeatState::Absent;
            if self.is_member() {
                self.membership = Membership::Member;
            }
        }
    }

    /// Handles a heartbeat from a replica that has no ledger upload pending. `term` is this primary's.
    pub fn handle_heartbeat(&mut self, request: &HeartbeatRequest, term: u64, now: Uptime) {
        let has_restarted = self.is_another_run(request);
        if has_restarted {
            self.previous_run_id = self.last_heartbeat.map(|heartbeat| heartbeat.run_id);
        }
        let can_join = request.intent == Intent::Follow && request.link_is_up;
        self.last_heartbeat = Some(HeartbeatRecord {
            at: now,
            run_id: request.run_id,
            sequence: request.sequence,
            can_join,
        });
        if can_join || self.lacks_heartbeat() {
            self.heartbeat_state = HeartbeatState::Active;
        }
        self.has_reported_in_sync |= !request.is_stale;
        if !self.is_member() {
            return;
        }
        if request.intent == Intent::Promoted {
            self.membership = Membership::Promoted;
            return;
        }
        self.clear_promotion();
        if self.is_lagging || !request.link_is_up {
            let since = *self.first_lagging_heartbeat_at.get_or_insert(now);
            self.lagging_at = Some(now);
            if now >= since + TIMING.max_stall {
                self.membership = Membership::EvictionPending;
            }
        }
        let has_new_ledger = has_restarted && request.config.is_none();
        let is_eviction_pending = self.membership == Membership::EvictionPending;
        let is_disconnected = !request.link_is_up && self.synced_as_of.is_none();
        match request.intent {
            // A proxy can deliver a request from before this term, whose sender may be a primary now.
            _ if !request.is_from_term(term) && !has_new_ledger => {}
            Intent::Leave => self.leave(),
            _ if !request.is_stale => {}
            _ if has_restarted || is_eviction_pending || is_disconnected => self.evict_member(now),
            _ => {}
        }
    }

    pub fn leave(&mut self) {
        self.membership = Membership::NonMember;
        (self.added_in_version, self.steady_since, self.first_lagging_heartbeat_at) =
            (None, None, None);
        self.has_reported_in_sync = false;
    }

    /// Evicts a failed member. If it caused an outage, its rejoin backoff increases.
    pub fn evict_member(&mut self, now: Uptime) {
        self.leave();
        if std::mem::take(&mut self.has_caused_outage) && self.synced_as_of.is_some() {
            let previous_count = if is_within(self.evicted_at, TIMING.eviction_history_ttl, now) {
                self.eviction_count
            } else {
                0
            };
            (self.eviction_count, self.evicted_at) = (previous_count + 1, Some(now));
        }
    }

    /// How long it must stay in sync before it rejoins. `None` once it has rejoined.
    pub fn get_rejoin_backoff(&self, grace: Millis) -> Option<Millis> {
        (self.evicted_at >= self.member_since && self.eviction_count > 0)
            .then(|| (grace / 3) << (self.eviction_count - 1).min(MAX_BACKOFF_DOUBLINGS))
    }

    pub fn may_join(&self, grace: Millis, now: Uptime) -> bool {
        let Some(since) = self.steady_since else { return false };
        if self.lacks_heartbeat() {
            return true;
        }
        let can_join = self.last_heartbeat.is_some_and(|heartbeat| heartbeat.can_join);
        can_join
            && self.advanced_at.is_some()
            && is_within(self.get_last_heartbeat_time(), TIMING.max_heartbeat_age, now)
            && match self.get_rejoin_backoff(grace) {
                Some(rejoin_backoff) => {
                    now >= since + rejoin_backoff
                        && is_within(self.synced_as_of, TIMING.max_heartbeat_age, now)
                }
                None => {
                    is_within(self.synced_as_of, TIMING.max_join_lag, now)
                        || now >= since + TIMING.max_idle_lag
                }
            }
    }

    pub fn join(&mut self, own_offset: u64, now: Uptime) {
        assert!(!self.is_member(), "the peer at {} is a member already", self.address);
        (self.membership, self.member_since, self.silent_for) = (Membership::Member, Some(now), 0);
        self.catch_up_offset = Some(own_offset).filter(|target| self.offset < Some(*target));
        self.tracks_quorum = false;
    }
}
