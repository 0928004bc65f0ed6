//! Three servers, their network, and every number that they grant.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::server::{Disk, KEY_COUNT, Link, Serial, Server, copy_ledger, get_address, get_ceiling};
use crate::ledger::MergeSource;
use crate::replication::ledger_sync::{NextStep, UploadPage, UploadSender};
use crate::replication::protocol::{
    HeartbeatRequest, HeartbeatResponse, InboundHeartbeat, Intent, NodeId, ProtocolSettings,
};
use crate::time::clock::{Millis, Uptime};

pub const STEP_MS: Millis = 200;
/// One in this many heartbeats is lost, as is one in this many responses, and one is repeated.
const MESSAGE_FAULT_ODDS: u8 = 12;
const MAX_REPEAT_DELAY_MS: Millis = 20_000;
pub const SERVER_COUNT: usize = 3;
/// The servers come first among the hosts, and then as many Sentinels.
pub const HOST_COUNT: usize = 2 * SERVER_COUNT;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProtocolVariant {
    Full,
    /// No heartbeats, quorum or doubt, so only the grace decides.
    GraceOnly,
    /// Grants do not read the doubt in `Recovery`.
    IgnoresDoubt,
    /// An upload continues after a page that was not merged.
    SkipsPages,
}

#[derive(Clone)]
struct Message {
    from: usize,
    to: usize,
    sender_id: NodeId,
    request: HeartbeatRequest,
    page: Option<UploadPage>,
}

pub struct Deployment {
    pub now: Uptime,
    pub rng: Rng,
    pub variant: ProtocolVariant,
    pub settings: ProtocolSettings,
    pub servers: [Server; SERVER_COUNT],
    /// The number of active faults that separate each pair of hosts.
    pub partitions: [[u8; HOST_COUNT]; HOST_COUNT],
    pub has_message_faults: bool,
    /// Copies of messages, with the time of their second delivery.
    repeated_messages: Vec<(Uptime, Message)>,
    granted: BTreeSet<Serial>,
    pub duplicate_count: usize,
    pub granted_at: Uptime,
    pub longest_outage: Millis,
    pub saw_doubt: bool,
    /// No surviving process has the evidence, so a duplicate is not a protocol fault.
    pub is_unrecoverable: bool,
}

impl Deployment {
    pub fn new(seed: u64, variant: ProtocolVariant, grace: Millis) -> Self {
        let mut deployment = Self {
            now: Uptime(100_000),
            rng: Rng::with_seed(seed),
            variant,
            settings: ProtocolSettings {
                grace,
                confirm_timeout: 1000,
                ignored_addresses: Vec::new(),
            },
            servers: Default::default(),
            partitions: Default::default(),
            has_message_faults: false,
            repeated_messages: Vec::new(),
            granted: BTreeSet::new(),
            duplicate_count: 0,
            granted_at: Uptime(100_000),
            longest_outage: 0,
            saw_doubt: false,
            is_unrecoverable: false,
        };
        for index in 0..SERVER_COUNT {
            deployment.servers[index].primary_index = (index > 0).then_some(0);
            deployment.start(index);
        }
        deployment
    }

    pub fn start(&mut self, index: usize) {
        if self.servers[index].process.is_none() {
            self.servers[index].start(self.rng.u64(1..), self.now);
        }
    }

    pub fn kill(&mut self, index: usize) {
        self.disconnect_link(index);
        self.servers[index].sync_disk();
        self.servers[index].process = None;
        self.drop_replicas(index);
    }

    pub fn erase_disk(&mut self, index: usize) {
        self.kill(index);
        self.servers[index].disk = Disk::default();
        self.servers.iter_mut().for_each(Server::sync_disk);
        let is_lost = |&(key, number): &Serial| {
            self.servers.iter().all(|server| get_ceiling(&server.disk.ledger, key) < number)
        };
        let is_split =
            self.servers.iter().filter(|server| server.primary_index.is_none()).count() > 1;
        self.is_unrecoverable |= is_split && self.granted.iter().any(is_lost);
    }

    pub fn shut_down(&mut self, index: usize) {
        self.send_leave_notice(index);
        self.kill(index);
    }

    /// Whether a host can talk to a server that is running.
    pub fn can_reach(&mut self, host: usize, server: usize) -> bool {
        self.partitions[host][server] == 0 && self.servers[server].get_running_process().is_some()
    }

    /// `REPLICAOF`.
    pub fn set_primary(&mut self, index: usize, target: Option<usize>) {
        let (old, now) = (self.servers[index].primary_index, self.now);
        if old == target {
            return;
        }
        self.disconnect_link(index);
        if target.is_some() {
            self.send_leave_notice(index);
        }
        self.servers[index].primary_index = target;
        self.drop_replicas(index);
        let process = self.servers[index].process.as_mut().expect("it is running");
        (process.pending, process.upload_sender) = (None, UploadSender::default());
        match target {
            Some(target) => process.node.follow(get_address(target), false, now),
            None => {
                let notice = process.node.promote(self.rng.u64(1..), process.offset, now);
                let response =
                    old.zip(notice).and_then(|(old, notice)| self.send(index, old, notice, None));
                if let Some((response, process)) =
                    response.zip(self.servers[index].get_running_process())
                {
                    process.node.handle_promotion_response(&response, now);
                }
            }
        }
    }

    fn disconnect_link(&mut self, index: usize) {
        let primary = self.servers[index]
            .primary_index
            .filter(|primary| self.partitions[index][*primary] == 0);
        if let Some(primary) = primary.and_then(|primary| self.servers[primary].process.as_mut()) {
            primary.links.retain(|link| link.replica != index);
        }
        self.servers[index].process.iter_mut().for_each(|process| process.last_io_at = None);
    }

    fn drop_replicas(&mut self, index: usize) {
        self.servers[index].process.iter_mut().for_each(|process| process.links.clear());
        for replica in (0..SERVER_COUNT).filter(|replica| self.partitions[*replica][index] == 0) {
            let server = &mut self.servers[replica];
            if let Some(process) =
                server.process.as_mut().filter(|_| server.primary_index == Some(index))
            {
                process.last_io_at = None;
            }
        }
    }

    fn send_leave_notice(&mut self, index: usize) {
        let primary =
            self.servers[index].primary_index.filter(|primary| self.can_reach(index, *primary));
        if let Some((primary, process)) = primary.zip(self.servers[index].get_running_process()) {
            let notice = process.node.build_request(Intent::Leave).expect("it is a replica");
            process.node.record_leave_notice();
            self.send(index, primary, notice, None);
        }
    }

    fn has_message_fault(&mut self) -> bool {
        self.has_message_faults && self.rng.u8(..MESSAGE_FAULT_ODDS) == 0
    }

    /// Returns the response, unless it or the request is lost.
    fn send(
        &mut self,
        from: usize,
        to: usize,
        request: HeartbeatRequest,
        page: Option<UploadPage>,
    ) -> Option<HeartbeatResponse> {
        (self.variant != ProtocolVariant::GraceOnly && self.can_reach(from, to)).then_some(())?;
        let sender_id = self.servers[from].get_running_process()?.node.id;
        let message = Message { from, to, sender_id, request, page };
        if self.has_message_fault() {
            self.repeated_messages
                .push((self.now + self.rng.i64(0..MAX_REPEAT_DELAY_MS), message.clone()));
        }
        (!self.has_message_fault()).then_some(())?;
        self.deliver(&message).filter(|_| !self.has_message_fault())
    }

    fn deliver(&mut self, message: &Message) -> Option<HeartbeatResponse> {
        let Message { from, to, sender_id: id, ref request, ref page } = *message;
        let (settings, now) = (&self.settings, self.now);
        let receiver = self.servers[to].get_running_process()?;
        let heartbeat = &InboundHeartbeat {
            id,
            address: &get_address(from),
            request,
            max_grant_offset: receiver.offset,
        };
        let (uploads, node) = (&mut receiver.upload_receiver, &mut receiver.node);
        let response = match uploads.handle_heartbeat(node, heartbeat, page.as_ref(), settings, now)
        {
            NextStep::Respond(response) => response,
            NextStep::MergePage => {
                let page = page.as_ref().expect("only a page is merged");
                let is_skipped = self.variant == ProtocolVariant::SkipsPages && self.rng.bool();
                let mut has_changed = false;
                for payload in page.records.iter().filter(|_| !is_skipped) {
                    has_changed |= receiver.ledger.merge(payload, MergeSource::Member).unwrap();
                }
                if has_changed {
                    (receiver.offset, receiver.pending) = (receiver.offset + 1, None);
                }
                uploads.complete_page(node, heartbeat, page, has_changed, settings, now).0
            }
        };
        receiver.publish_doubt(now);
        Some(response)
    }

    /// Returns `Some` if the next heartbeat is due at once. A page has one record.
    fn send_heartbeat(&mut self, index: usize, primary: usize) -> Option<()> {
        let process = self.servers[index].get_running_process()?;
        let mut request = process.node.build_request(Intent::Follow)?;
        let (sequence, page) = (request.sequence, process.upload_sender.attach_page(&mut request));
        let response = self.send(index, primary, request, page)?;
        let is_uploading = matches!(response, HeartbeatResponse::UploadLedger { .. });
        let process = self.servers[index].get_running_process()?;
        process.upload_sender.handle_response(&response, &mut process.node, &process.ledger, 1);
        process.node.handle_response(sequence, self.now, response);
        is_uploading.then_some(())
    }

    fn replicate(&mut self, index: usize, primary: usize) -> Option<()> {
        let is_linked = self.servers[index].get_running_process()?.last_io_at.is_some();
        // A replica tries to connect about once a second.
        (self.can_reach(index, primary) && (is_linked || self.rng.u8(..4) == 0)).then_some(())?;
        let [source, own] = self.servers.get_disjoint_mut([primary, index]).unwrap();
        let (source, own) = (source.get_running_process()?, own.get_running_process()?);
        source.links.retain(|link| link.replica != index);
        source.links.push(Link {
            replica: index,
            offset: source.offset,
            acknowledged_at: self.now,
        });
        if !is_linked {
            own.ledger.clear_dataset_records();
        }
        copy_ledger(&source.ledger, &own.ledger);
        (own.offset, own.last_io_at) = (source.offset, Some(self.now));
        Some(())
    }

    pub fn step(&mut self) {
        self.now = self.now + STEP_MS;
        let now = self.now;
        for (_, message) in
            Vec::from_iter(self.repeated_messages.extract_if(.., |(at, _)| *at <= now))
        {
            if self.can_reach(message.from, message.to) {
                self.deliver(&message);
            }
        }
        let mut order = [0, 1, 2];
        self.rng.shuffle(&mut order);
        for index in order {
            let respects_doubt = self.variant != ProtocolVariant::IgnoresDoubt;
            let key = self.rng.u8(..KEY_COUNT);
            if let Some(number) = self.servers[index].step(key, &self.settings, respects_doubt, now)
            {
                self.duplicate_count += usize::from(!self.granted.insert(number));
                self.longest_outage = self.longest_outage.max(self.now - self.granted_at);
                self.granted_at = self.now;
            }
            if let Some(primary) = self.servers[index].primary_index {
                while self.send_heartbeat(index, primary).is_some() {}
                self.replicate(index, primary);
            }
            let primary = self.servers[index]
                .get_running_process()
                .and_then(|process| process.node.as_primary());
            self.saw_doubt |= primary.is_some_and(|primary| primary.get_doubt(self.now).is_some());
        }
    }
}
