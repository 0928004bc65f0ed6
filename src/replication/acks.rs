//! Connects the ack tracker to the server: reads the replicas' offsets, and requests their acks.

pub use super::ack_tracker::{AckStatus, ReplicationSequence};
use super::protocol::ReplicaInfo;
use super::state::{self, State};
use super::{settings, topology};
use crate::host::{Server, event_loop};
use crate::recovery::{DataEpoch, data_epoch};
use crate::request::Error;
use crate::time::clock::{Millis, Uptime};

impl State {
    /// Passes the replicas' offsets to the protocol, and returns this server's replication offset.
    pub fn refresh_replicas(&mut self, server: &Server, now: Uptime) -> u64 {
        let info = server.get_info_section(c"replication");
        let lines = (0..).map_while(|index| info.get_field(&format!("slave{index}")));
        let replica_infos = lines.filter_map(ReplicaInfo::parse).collect();
        let (offset, node) = (topology::get_replication_offset(&info), &mut self.local.node);
        let member_count = node.count_members();
        node.observe_replicas(replica_infos, offset, &settings::get_protocol_settings(server), now);
        self.acks.observe(offset, info.get_field("connected_slaves") != Some("0"), now);
        if self.local.node.count_members() > member_count {
            self.request_acks(server);
        }
        offset
    }

    /// Schedules `REPLCONF GETACK`. Also called when a replica attaches or detaches.
    pub fn request_acks(&mut self, server: &Server) {
        (self.acks.has_replicas, self.acks.needs_getack) = (true, true);
        event_loop::request_iteration(server);
    }

    #[inline]
    pub fn may_need_acks(&self) -> bool {
        self.acks.has_replicas || self.local.node.count_members() > 0
    }

    /// The oldest offset that is unacknowledged after `confirm-timeout`. Grants fail while there is
    /// one.
    #[inline]
    pub fn get_overdue_offset(&self, server: &Server) -> Option<u64> {
        let offset = self.acks.get_overdue_offset(get_timeout(), || Uptime::now(server));
        offset.filter(|_| settings::GRACE.get() > 0)
    }
}

/// Returns a sequence that covers all writes so far, and the rest of the running command.
pub fn allocate_sequence(server: &Server) -> ReplicationSequence {
    let is_refresh_due = match &*state::borrow(server) {
        state if !state.may_need_acks() || settings::GRACE.get() == 0 => {
            return ReplicationSequence::NONE;
        }
        // A replica without heartbeats is a member from its first ack.
        state => {
            state.local.node.count_members() == 0 && state.acks.observed_at < Uptime::now(server)
        }
    };
    if is_refresh_due {
        refresh_replicas(server);
    }
    let mut state = state::borrow(server);
    state.acks.max_grant_offset = None;
    if state.local.node.count_members() == 0 {
        return ReplicationSequence::NONE;
    }
    event_loop::request_iteration(server);
    state.acks.allocate()
}

/// Whether [`allocate_sequence`] could return anything but [`ReplicationSequence::NONE`].
#[inline]
pub fn may_need_acks(server: &Server) -> bool {
    state::borrow(server).may_need_acks()
}

#[inline]
pub fn poll(server: &Server, sequence: ReplicationSequence) -> AckStatus {
    state::borrow(server).acks.poll(sequence)
}

/// Changes whenever a sequence becomes done or aborted.
pub fn get_progress(server: &Server) -> u64 {
    state::borrow(server).acks.get_progress()
}

pub fn get_timeout() -> Millis {
    settings::CONFIRM_TIMEOUT.get()
}

/// Counts an ack timeout, and returns its error.
pub fn record_timeout(server: &Server) -> Error {
    state::borrow(server).acks.timeout_count += 1;
    Error::NoReplicas
}

pub(super) fn refresh_replicas(server: &Server) {
    state::update(server, |state, now| state.refresh_replicas(server, now));
}

/// Stamps the allocated sequence and completes the acknowledged ones. Run it only between commands
/// and before any write of the running callback, or the offset is stale.
pub(super) fn poll_replicas(server: &Server) {
    state::update(server, |state, now| {
        let offset = state.refresh_replicas(server, now);
        let member_count = state.local.node.count_members();
        state.acks.stamp(offset, member_count, now);
        while let Some(stamped_count) = state.acks.complete_oldest(&state.local.node, now) {
            if member_count < stamped_count && server.recovery.get_highest_epoch() > DataEpoch::NONE
            {
                // The evicted replica has only a part of this data epoch. The next one must wait while
                // writes are paused: if a shutdown follows, the AOF would seem to have lost it.
                server.recovery.raise_highest_epoch(&server.ledger);
                state.acks.needs_new_epoch = true;
            }
            event_loop::request_iteration(server);
        }
    });
}

/// Runs first in every event loop iteration that has pending replies.
pub fn run_iteration(server: &Server) {
    let is_poll_due = state::borrow(server).acks.is_poll_due(|| Uptime::now(server));
    if is_poll_due {
        poll_replicas(server);
    }
    let acks = &mut state::borrow(server).acks;
    acks.has_skipped_poll = !is_poll_due;
    if !(acks.needs_getack || acks.needs_new_epoch) || server.writes_are_paused() {
        return;
    }
    if std::mem::take(&mut acks.needs_new_epoch) && !server.is_replica() {
        data_epoch::allocate_epoch(server);
    }
    if std::mem::take(&mut acks.needs_getack) && !server.is_replica() {
        // Without `GETACK`, a replica acknowledges once a second.
        server.send_to_replicas(c"REPLCONF", &["GETACK".into(), "*".into()]);
    }
}

pub fn has_unstamped_sequence(server: &Server) -> bool {
    state::borrow(server).acks.has_unstamped_sequence()
}

pub fn has_pending_work(server: &Server) -> bool {
    state::borrow(server).acks.has_pending_work()
}

/// With I/O threads, the server reads an ack only when something else wakes the event loop. Without
/// them, a timer only replaces a skipped poll, as setting a timer costs as much as a grant.
pub fn get_next_poll_time(server: &Server) -> Option<Uptime> {
    let acks = &mut state::borrow(server).acks;
    acks.is_awaiting_ack().then_some(())?;
    let read_setting = || server.get_config("io-threads").is_none_or(|count| count != "1");
    let has_io_threads = *acks.has_io_threads.get_or_insert_with(read_setting);
    (has_io_threads || acks.has_skipped_poll).then(|| Uptime::now(server) + 1)
}

/// Drops every reservation and pending grant, since another server may have granted the same values.
pub(super) fn invalidate_pending_grants(server: &Server) {
    server.recovery.increment_generation();
    state::borrow(server).acks.abort_pending();
    event_loop::request_iteration(server);
}
