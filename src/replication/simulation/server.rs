//! A model of one Redis server, which runs the real protocol, ledger, doubt and ledger upload. It
//! issues the numbers of a few serial keys.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::{Ledger, MergeSource, Namespace, Record, RecordKey, Scope, namespace_id};
use crate::recovery::{self, Cause, Recovery, Status};
use crate::replication::doubt_publisher::DoubtPublisher;
use crate::replication::ledger_sync::{UploadReceiver, UploadSender};
use crate::replication::protocol::{
    AdmissionState, Node, PersistentState, ProtocolSettings, ReplicaHealth, ReplicaInfo,
    StartOptions,
};
use crate::time::clock::{Uptime, WallTime};

pub const KEY_COUNT: u8 = 2;

/// The highest number that has been reserved for a key.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Ceiling(u64);
crate::first_version!(Ceiling);

impl Record for Ceiling {
    const NAMESPACE: u8 = namespace_id::COUNTERS;
    const SCOPE: Scope = Scope::ReplicaSet;

    fn merge(&mut self, other: Self, _: MergeSource) {
        self.0 = self.0.max(other.0);
    }
}

static NAMESPACES: std::sync::LazyLock<Vec<&Namespace>> = std::sync::LazyLock::new(|| {
    static CEILINGS: Namespace = Namespace::of::<Ceiling>();
    recovery::events::NAMESPACES.iter().chain([&CEILINGS]).collect()
});

pub fn get_address(index: usize) -> String {
    format!("n:{index}")
}

pub fn get_ceiling(ledger: &Ledger, key: u8) -> u64 {
    ledger.get::<Ceiling>(&RecordKey::new(0, &[key])).unwrap_or_default().0
}

/// Merges a snapshot of `source` into `target`.
pub fn copy_ledger(source: &Ledger, target: &Ledger) {
    source
        .export_snapshot(&mut |payload| _ = target.merge(payload, MergeSource::Upstream).unwrap());
}

/// What survives `kill -9`.
pub struct Disk {
    pub id: u64,
    pub persistent: PersistentState,
    /// Written only when it matters: see [`Server::sync_disk`].
    pub ledger: Ledger,
    pub is_full: bool,
}

impl Default for Disk {
    fn default() -> Self {
        let ledger = Ledger::in_memory(&NAMESPACES);
        Self { id: 0, persistent: PersistentState::default(), ledger, is_full: false }
    }
}

/// A replica's link, as its primary sees it.
#[derive(Clone, Copy)]
pub struct Link {
    pub replica: usize,
    pub offset: u64,
    pub acknowledged_at: Uptime,
}

/// A key and one of its numbers.
pub type Serial = (u8, u64);

#[derive(Clone, Copy)]
pub struct PendingGrant {
    serial: Serial,
    offset: u64,
    reserved_at: Uptime,
}

pub struct Process {
    pub node: Node,
    pub ledger: Ledger,
    recovery: Recovery,
    doubt: DoubtPublisher,
    pub upload_sender: UploadSender,
    pub upload_receiver: UploadReceiver,
    pub offset: u64,
    pub links: Vec<Link>,
    pub pending: Option<PendingGrant>,
    /// For a replica, when its link last carried anything, or `None` while the link is down.
    pub last_io_at: Option<Uptime>,
    pub is_frozen: bool,
}

impl Process {
    pub fn is_in_doubt(&self) -> bool {
        let status = Status::load(&self.ledger, &RecordKey::SERVER);
        status.find_latest_doubt(Cause::affects_serials).is_some()
    }

    pub fn publish_doubt(&mut self, now: Uptime) {
        let Some(change) = self.doubt.take_change(&self.node, &self.ledger, now) else { return };
        let (ledger, wall_time) = (&self.ledger, WallTime(now.0));
        if self.node.as_primary().is_some() {
            change.raise.inspect(|cause| self.recovery.raise_doubt(ledger, *cause, wall_time));
            change.clear.map(|cause| self.recovery.clear_doubt(ledger, cause, wall_time));
        }
        self.pending = None;
    }
}

#[derive(Default)]
pub struct Server {
    pub disk: Disk,
    /// The `replicaof` line of its configuration.
    pub primary_index: Option<usize>,
    pub process: Option<Process>,
    /// The Sentinels refuse its queries.
    pub cannot_query: bool,
    /// It knows that they do.
    pub reports_cannot_query: bool,
}

impl Server {
    pub fn start(&mut self, run_id: u64, now: Uptime) {
        let is_new = self.disk.id == 0;
        if is_new {
            self.disk.id = run_id.rotate_left(1);
        }
        let options = StartOptions {
            id: self.disk.id,
            run_id,
            persistent: self.disk.persistent.clone(),
            target: self.primary_index.map(get_address),
            startup_wait: is_new.then_some(500),
            replica_wait: 0,
            has_lost_members: false,
            is_cluster: false,
            data_epoch: 0,
        };
        let ledger = Ledger::in_memory(&NAMESPACES);
        copy_ledger(&self.disk.ledger, &ledger);
        self.process = Some(Process {
            node: Node::start(options, now),
            ledger,
            recovery: Recovery::default(),
            doubt: DoubtPublisher::default(),
            upload_sender: UploadSender::default(),
            upload_receiver: UploadReceiver::default(),
            offset: 1,
            links: Vec::new(),
            pending: None,
            last_io_at: None,
            is_frozen: false,
        });
    }

    /// Every write is committed at once, so call this before the process ends or the disk fills.
    pub fn sync_disk(&mut self) {
        if let Some(process) = self.process.as_ref().filter(|_| !self.disk.is_full) {
            self.disk.persistent = process.node.persistent.clone();
            self.disk.ledger.clear_dataset_records();
            copy_ledger(&process.ledger, &self.disk.ledger);
        }
    }

    pub fn get_running_process(&mut self) -> Option<&mut Process> {
        self.process.as_mut().filter(|process| !process.is_frozen)
    }

    /// The module's cron handler, and one request for a number of `key`. Returns what was granted.
    pub fn step(
        &mut self,
        key: u8,
        settings: &ProtocolSettings,
        respects_doubt: bool,
        now: Uptime,
    ) -> Option<Serial> {
        let (is_disk_full, cannot_query_quorum) = (self.disk.is_full, self.reports_cannot_query);
        let process = self.get_running_process()?;
        let node = &mut process.node;
        let replica_infos = process.links.iter().map(|link| ReplicaInfo {
            address: get_address(link.replica),
            offset: link.offset,
            is_acknowledging: now < link.acknowledged_at + 2000,
        });
        node.observe_replicas(replica_infos.collect(), process.offset, settings, now);
        let health = ReplicaHealth {
            link_idle_time: process.last_io_at.map(|at| now - at),
            ledger_is_writable: !is_disk_full,
            has_records: process.ledger.count::<Ceiling>() > 0,
            cannot_query_quorum,
        };
        node.observe_health(health, settings, now);
        let overdue =
            process.pending.filter(|grant| now > grant.reserved_at + settings.confirm_timeout);
        node.tick(overdue.map(|grant| grant.offset), settings, now);
        node.saved_version = node.persistent.config.as_ref().map_or(0, |config| config.version);
        process.publish_doubt(now);

        let primary = process.node.as_primary()?;
        // Pings and hellos keep a primary's stream moving.
        process.offset += 1;
        let is_open = process.node.get_admission_state(now) == AdmissionState::Open;
        if is_disk_full {
            return None;
        } else if !is_open || (respects_doubt && process.is_in_doubt()) {
            process.pending = None;
            return None;
        }
        let granted = process.pending.take_if(|grant| primary.peers.have_all_acked(grant.offset));
        if process.pending.is_none() {
            let number = get_ceiling(&process.ledger, key) + 1;
            process.ledger.put(&RecordKey::new(0, &[key]), &Ceiling(number), Duration::ZERO);
            process.offset += 1;
            process.pending = Some(PendingGrant {
                serial: (key, number),
                offset: process.offset,
                reserved_at: now,
            });
        }
        granted.map(|grant| grant.serial)
    }
}
