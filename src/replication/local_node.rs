//! This server's [`Node`] and its identity, which it loads from the ledger and saves there.

use super::connection::config::get_server_setting;
use super::doubt_publisher::DoubtPublisher;
use super::identity::{Secret, StoredIdentity};
use super::protocol::{AdmissionState, Node, PersistentState, StartOptions};
use super::{settings, topology};
use crate::host::{Server, log};
use crate::ledger::{Ledger, OpenState, WriteSequence};
use crate::recovery::DataEpoch;
use crate::time::clock::{Millis, Uptime, WallTime};

#[derive(Default)]
pub struct LoadState {
    /// When the module was loaded, if its ledger was new then.
    bootstrapped_at: Option<Uptime>,
    /// The highest data epoch in the ledger file, before this process started any.
    data_epoch: DataEpoch,
}

impl LoadState {
    pub fn capture(server: &Server) -> Self {
        let is_new = server.ledger.get_open_state() == OpenState::New;
        Self {
            bootstrapped_at: is_new.then(|| Uptime::now(server)),
            data_epoch: server.recovery.get_highest_epoch(),
        }
    }
}

pub struct LocalNode {
    pub node: Node,
    pub secret: Secret,
    pub doubt: DoubtPublisher,
    /// The last state written to the ledger, and the sequence of that write.
    saved: PersistentState,
    saved_sequence: WriteSequence,
}

fn has_replication_settings(server: &Server) -> bool {
    let names = [
        "masterauth",
        "masteruser",
        "replica-announce-ip",
        "min-replicas-to-write",
        "tls-replication",
    ];
    names.iter().any(|name| {
        get_server_setting(server, name).is_some_and(|value| value != "0" && value != "no")
    })
}

fn start_node(server: &Server, identity: StoredIdentity, load_state: &LoadState) -> Node {
    let now = Uptime::now(server);
    let get_remaining = |wait: Millis| Some((wait - (now - load_state.bootstrapped_at?)).max(0));
    let expects_replica = settings::STARTUP_WAIT.get() > 0 && has_replication_settings(server);
    let get_target = || topology::get_primary_address(server).unwrap_or_default();
    let options = StartOptions {
        id: identity.secret.to_node_id(),
        run_id: Secret::random().to_node_id(),
        persistent: identity.persistent,
        target: server.is_or_will_be_replica().then(get_target),
        startup_wait: get_remaining(settings::STARTUP_WAIT.get()),
        replica_wait: get_remaining(settings::GRACE.get()).filter(|_| expects_replica).unwrap_or(0),
        has_lost_members: expects_replica
            && server.ledger.get_open_state() == OpenState::Unreadable,
        is_cluster: server.is_cluster(),
        data_epoch: load_state.data_epoch.0,
    };
    let node = Node::start(options, now);
    if node.get_admission_state(now) == AdmissionState::ReplicaWait {
        log::notice(
            "the ledger is new and replication is configured, so grants wait for a replica, for up to serialock.replica-grace",
        );
    }
    node
}

fn format_members(persistent: &PersistentState) -> String {
    let members = persistent.config.iter().flat_map(|config| &config.members);
    Vec::from_iter(members.map(|member| &*member.address)).join(", ")
}

impl LocalNode {
    pub fn start(server: &Server, load_state: &LoadState) -> Self {
        let identity = StoredIdentity::load(&server.ledger, WallTime::now(server));
        let mut local = Self {
            secret: identity.secret,
            doubt: DoubtPublisher::default(),
            saved: identity.persistent.clone(),
            saved_sequence: WriteSequence::NONE,
            node: start_node(server, identity, load_state),
        };
        local.save_if_changed(server);
        local
    }

    /// Restarts the node with a new ID and with `persistent`.
    pub fn renew_identity(&mut self, server: &Server, persistent: PersistentState) {
        let identity = StoredIdentity { secret: Secret::random(), persistent };
        identity.save(&server.ledger);
        (self.secret, self.saved) = (identity.secret, identity.persistent.clone());
        let data_epoch = DataEpoch(self.node.data_epoch);
        self.node = start_node(server, identity, &LoadState { bootstrapped_at: None, data_epoch });
    }

    pub fn refresh_saved_version(&mut self, ledger: &Ledger) {
        // A primary whose disk fails reserves nothing new, and its replicas must stay eligible for
        // promotion.
        if ledger.is_committed(self.saved_sequence) || ledger.check_writable().is_err() {
            self.node.saved_version = self.saved.config.as_ref().map_or(0, |config| config.version);
        }
    }

    pub fn save_if_changed(&mut self, server: &Server) {
        let persistent = &self.node.persistent;
        // A server that never had a peer stores no identity, and creates no ledger file for this.
        if !(persistent.had_members || persistent.was_ever_replica) {
            let max_ttl = persistent.extension.max_lock_ttl_seconds;
            if std::mem::replace(&mut self.saved.extension.max_lock_ttl_seconds, max_ttl) != max_ttl
            {
                persistent.extension.save(&server.ledger);
            }
            return;
        }
        if *persistent == self.saved {
            return;
        }
        let members = format_members(persistent);
        if self.node.as_primary().is_some() && members != format_members(&self.saved) {
            log::notice(&format!("replicas that must confirm each grant: [{members}]"));
            // An evicted replica then lacks a whole data epoch, which a comparison detects.
            server.recovery.end_epoch();
        }
        StoredIdentity { secret: self.secret, persistent: persistent.clone() }.save(&server.ledger);
        (self.saved, self.saved_sequence) =
            (persistent.clone(), server.ledger.get_write_sequence());
    }
}
