//! Encodes and dispatches the module's cluster bus messages, and drives slot sync.

use serde::{Deserialize, Serialize};

use super::driver_state::SlotSyncDriver;
use super::legacy_slot_sync;
use super::server_host::ServerHost;
use super::slot_sync::{self, RecordStatus, SlotSync};
use super::votes::{VoteRequest, VoteResponse};
use crate::codec;
use crate::host::{Server, cluster_bus, event_loop};
use crate::ledger::RecordKey;
use crate::replication::state;
use crate::request::Call;
use crate::request::cluster::get_key_slot;
use crate::time::clock::Uptime;

#[derive(Serialize, Deserialize)]
pub enum Message {
    VoteRequest(VoteRequest),
    VoteResponse(VoteResponse),
    LegacySlotSync(legacy_slot_sync::Message),
    SlotSync(slot_sync::Message),
}
crate::first_version!(Message);

impl SlotSyncDriver {
    pub fn handle_role_change(&mut self) {
        self.slot_sync.handle_role_change();
        // The slots change later in the same callback.
        event_loop::run_on_main_thread(|server| {
            run_slot_sync(server, |driver, now| {
                let host = &mut ServerHost { server, state: &mut driver.host_state };
                driver.slot_sync.refresh_if_older(host, 0, now);
            });
        });
    }

    fn handle_message(&mut self, server: &Server, sender: &str, message: Message, now: Uptime) {
        use legacy_slot_sync::Message::{KeyPage, SlotPage};
        let host = &mut ServerHost { server, state: &mut self.host_state };
        match message {
            // Its request is repeated.
            Message::SlotSync(slot_sync::Message::Page(_)) if server.writes_are_paused() => {
                self.slot_sync.postpone_retry(sender, now)
            }
            Message::LegacySlotSync(message @ (KeyPage { .. } | SlotPage { .. }))
                if server.writes_are_paused() || !self.paused_pages.is_empty() =>
            {
                self.paused_pages.push((sender.into(), message));
            }
            Message::SlotSync(message) => {
                self.legacy.upgraded_nodes.insert(sender.into());
                self.slot_sync.handle_message(host, sender, message, now);
            }
            Message::LegacySlotSync(message) => {
                self.legacy.handle_message(&mut self.slot_sync, host, sender, message, now)
            }
            Message::VoteRequest(_) | Message::VoteResponse(_) => {}
        }
        // For the deferred calls.
        event_loop::request_iteration(server);
    }

    fn handle_cron(&mut self, server: &Server, now: Uptime) {
        let send =
            |node: &str, message| send_message(server, Some(node), Message::SlotSync(message));
        self.host_state.is_cluster_upgraded =
            self.legacy.probe_nodes(self.slot_sync.get_topology(), now, send);
        let host = &mut ServerHost { server, state: &mut self.host_state };
        self.slot_sync.handle_cron(host, now);
        self.legacy.handle_cron(&mut self.slot_sync, host, now);
        if !server.writes_are_paused() {
            for (sender, message) in std::mem::take(&mut self.paused_pages) {
                self.handle_message(server, &sender, Message::LegacySlotSync(message), now);
            }
        }
    }

    fn send_messages(&mut self, server: &Server) {
        for (node, message) in self.slot_sync.take_messages() {
            if let slot_sync::Message::Request(request) = &message {
                self.legacy.translate_request(&node, request);
            }
            send_message(server, Some(&node), Message::SlotSync(message));
        }
        for (node, message) in self.legacy.outbox.drain(..) {
            send_message(server, Some(&node), Message::LegacySlotSync(message));
        }
    }
}

pub fn register_receiver(server: &Server) {
    cluster_bus::register_message_handler(server, handle_message);
}

fn send_message(server: &Server, node: Option<&str>, message: Message) {
    // A referral can name anything.
    if node.is_none_or(cluster_bus::is_node_id) {
        cluster_bus::send_message(server, node, &codec::encode(&[message]));
    }
}

/// Runs `step` and sends its messages. Returns `None` outside a cluster. Imports and exports can
/// re-enter replication, so the state is moved out of its cell meanwhile. After a panic, slot sync
/// starts as after a restart.
fn run_slot_sync<T>(
    server: &Server,
    step: impl FnOnce(&mut SlotSyncDriver, Uptime) -> T,
) -> Option<T> {
    server.is_cluster().then_some(())?;
    let mut driver = state::borrow(server).slot_sync.take().unwrap_or_default();
    let result = step(&mut driver, Uptime::now(server));
    driver.host_state.drained_ledger.take_if(|_| !driver.slot_sync.is_drained());
    driver.send_messages(server);
    state::borrow(server).slot_sync = Some(driver);
    Some(result)
}

pub(super) fn read_slot_sync<T: Default>(server: &Server, read: impl FnOnce(&SlotSync) -> T) -> T {
    state::borrow(server)
        .slot_sync
        .as_ref()
        .map(|driver| read(&driver.slot_sync))
        .unwrap_or_default()
}

/// Whether this node has the other nodes' records of the first key of `call`, and of its other keys
/// in that slot. If not, requests them.
#[inline(always)]
pub fn fetch_records(call: &Call) -> RecordStatus {
    let is_synced = {
        let state = state::borrow(call);
        let is_synced = |driver: &SlotSyncDriver| {
            driver.slot_sync.is_synced(get_key_slot(call.get_argument(1)))
        };
        !state.is_cluster || state.slot_sync.as_deref().is_some_and(is_synced)
    };
    if is_synced { RecordStatus::Present } else { fetch_unsynced_records(call) }
}

#[cold]
fn fetch_unsynced_records(call: &Call) -> RecordStatus {
    let first_key = call.get_argument(1);
    let other_keys =
        call.arguments_after_also().filter(|key| get_key_slot(key) == get_key_slot(first_key));
    let status = run_slot_sync(call, |driver, now| {
        let host = &mut ServerHost { server: call, state: &mut driver.host_state };
        let keys = other_keys.chain([first_key]).map(|key| RecordKey::new(call.db(), key));
        keys.map(|key| driver.slot_sync.fetch_key(host, &key, now)).max()
    });
    status.flatten().unwrap_or(RecordStatus::Present)
}

/// A full sync replaces this node's records, so a drained node first copies them.
pub fn start_loading(server: &Server) {
    run_slot_sync(server, |driver, now| {
        driver.slot_sync.refresh_if_older(
            &mut ServerHost { server, state: &mut driver.host_state },
            0,
            now,
        );
        if driver.slot_sync.is_drained() {
            let copy_ledger = || Box::new(server.ledger.copy_for_shards(server));
            driver.host_state.drained_ledger.get_or_insert_with(copy_ledger);
        }
    });
}

pub fn resume(server: &Server) {
    run_slot_sync(server, |driver, _| {
        driver.slot_sync.resume(&mut ServerHost { server, state: &mut driver.host_state });
    });
}

pub fn handle_cron(server: &Server) {
    run_slot_sync(server, |driver, now| driver.handle_cron(server, now));
    let request = state::update(server, |state, now| {
        state.votes.handle_cron(server, &mut state.local.node, now)
    });
    if let Some(request) = request {
        send_message(server, None, Message::VoteRequest(request));
    }
}

fn handle_message(server: &Server, sender: &str, message: &[u8]) {
    // A message that does not decode is from a newer version, which times out on the missing reply.
    match codec::decode_one(message) {
        Ok(Message::VoteRequest(request)) => {
            let now = Uptime::now(server);
            if let Some(vote) =
                state::borrow(server).votes.handle_request(server, sender, request, now)
            {
                send_message(server, Some(sender), Message::VoteResponse(vote));
            }
        }
        Ok(Message::VoteResponse(vote)) => state::update(server, |state, now| {
            state.votes.handle_response(&mut state.local.node, sender, vote, now)
        }),
        Ok(message) => {
            _ = run_slot_sync(server, |driver, now| {
                driver.handle_message(server, sender, message, now)
            })
        }
        Err(_) => {}
    }
}
