//! Replication's handlers of server events.

use super::cluster::bus;
use super::identity::Secret;
use super::protocol::{HeartbeatRequest, Intent, PersistentState, TIMING};
use super::sentinel::hello;
use super::state::{self, State};
use super::{acks, admission, settings, topology};
use crate::host::events::ServerEvent;
use crate::host::publish_filter::{self, Listener};
use crate::host::{Server, event_loop};
use crate::time::clock::Uptime;

static HELLO_LISTENER: Listener = Listener {
    channel: hello::CHANNEL,
    on_message: |server, message| {
        state::borrow(server).sentinels.discovery.enqueue_hello(message, Uptime::now(server))
    },
};

/// Run it once the ledger is open, and before any data is loaded.
pub fn start(server: &Server) {
    bus::register_receiver(server);
}

pub fn register_settings(server: &Server) -> Result<(), String> {
    TIMING.validate().map(|()| settings::register(server))
}

pub fn on_event(server: &Server, event: ServerEvent) {
    match event {
        ServerEvent::Cron => handle_cron(server),
        ServerEvent::RoleChange => {
            state::update(server, |state, now| handle_role_change(server, state, now))
        }
        ServerEvent::ReplicaChange => {
            state::borrow(server).request_acks(server);
            event_loop::run_on_main_thread(acks::refresh_replicas);
        }
        ServerEvent::ConfigChange => {
            let mut state = state::borrow(server);
            state.acks.has_io_threads = None;
            state.sentinels.retry_queries();
        }
        ServerEvent::Synced => schedule_heartbeat_poll(),
        // A full sync may begin with it.
        ServerEvent::Flush(None) if server.is_replica() => bus::start_loading(server),
        ServerEvent::FullSync => {
            bus::start_loading(server);
            state::update(server, |state, _| state.local.node.start_loading());
        }
        ServerEvent::Save => {
            state::update(server, |state, _| state.heartbeat.handle_save_start(&mut state.local))
        }
        ServerEvent::SaveEnd => {
            state::update(server, |state, _| state.heartbeat.handle_save_end(&mut state.local))
        }
        ServerEvent::Shutdown => {
            acks::poll_replicas(server);
            state::update(server, |state, _| state.heartbeat.handle_shutdown(&mut state.local));
        }
        _ => {}
    }
}

fn poll_heartbeat(server: &Server) {
    state::update(server, |state, now| {
        let cannot_query =
            !server.is_cluster() && state.sentinels.cannot_query(&state.local.node, now);
        state.heartbeat.poll(server, &mut state.local, cannot_query, schedule_heartbeat_poll, now)
    });
}

fn schedule_heartbeat_poll() {
    event_loop::run_on_main_thread(poll_heartbeat);
}

fn schedule_sentinel_poll() {
    event_loop::run_on_main_thread(|server| {
        state::update(server, |state, now| {
            state.sentinels.handle_replies(server, &mut state.local.node, now)
        })
    });
}

fn handle_cron(server: &Server) {
    poll_heartbeat(server);
    if server.is_cluster() {
        bus::handle_cron(server);
    } else {
        let is_listening = state::update(server, |state, now| {
            state.sentinels.handle_cron(server, &mut state.local.node, schedule_sentinel_poll, now)
        });
        publish_filter::set_listening(server, &HELLO_LISTENER, is_listening);
    }
    state::update(server, |state, now| {
        if state.may_need_acks() {
            state.refresh_replicas(server, now);
        }
        let overdue_offset = state.get_overdue_offset(server);
        state.local.node.tick(overdue_offset, &settings::get_protocol_settings(server), now);
    });
    if admission::publish_doubt(server) {
        acks::invalidate_pending_grants(server);
    }
    if acks::has_pending_work(server) {
        acks::poll_replicas(server);
    }
}

fn handle_role_change(server: &Server, state: &mut State, now: Uptime) {
    let State { local, heartbeat, .. } = state;
    local.node.data_epoch = server.recovery.get_highest_epoch().0;
    state.acks.abort_pending();
    event_loop::request_iteration(server);
    if let Some(slot_sync) = &mut state.slot_sync {
        slot_sync.handle_role_change();
    }
    let info = server.get_info_section(c"replication");
    if let Some(target) = topology::get_primary_address(server) {
        heartbeat.leave_primary(local);
        let is_tentative = info.get_field("master_failover_state") != Some("no-failover");
        local.node.follow(target, is_tentative, now);
        return schedule_heartbeat_poll();
    }
    let (term, offset) = (Secret::random().to_node_id(), topology::get_replication_offset(&info));
    if server.is_cluster() {
        state.cluster_promotion_notice = local.node.promote(term, offset, now);
        event_loop::run_on_main_thread(finish_promotion_in_cluster);
    } else {
        state.sentinels.discovery.poll_subscribers(server, &mut local.node, now);
        let notice = match heartbeat.is_detachable() {
            true => local.node.detach(term, now),
            false => local.node.promote(term, offset, now),
        };
        heartbeat.close(local.secret, notice);
    }
}

/// `CLUSTER RESET` also makes a replica a primary, but one with no slots, which has left the cluster.
fn finish_promotion_in_cluster(server: &Server) {
    state::update(server, |State { local, heartbeat, cluster_promotion_notice, .. }, _| {
        let Some(notice) = cluster_promotion_notice.take().filter(|_| !server.is_replica()) else {
            return;
        };
        if topology::serves_slots(server) {
            return heartbeat.close(local.secret, Some(notice));
        }
        let notice = HeartbeatRequest { intent: Intent::Leave, is_stale: true, ..notice };
        heartbeat.close(local.secret, Some(notice));
        local.renew_identity(server, PersistentState::default());
    });
    if admission::publish_doubt(server) {
        acks::invalidate_pending_grants(server);
    }
}

/// `SERIALOCK.RESUME`: evicts the missing members, and stops waiting for their ledger uploads.
pub fn resume(server: &Server) {
    state::update(server, |state, now| {
        state.refresh_replicas(server, now);
        state.local.node.resume(now);
    });
    bus::resume(server);
    admission::publish_doubt(server);
    event_loop::request_iteration(server);
}
