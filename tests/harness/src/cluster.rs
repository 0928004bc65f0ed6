//! A Cluster on loopback, and slot migration.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::sentinel::wait_for_replicas;
use crate::{Builder, ClusterClient, DEFAULT_TIMEOUT, Reply, Server, wait_until};

const SLOT_COUNT: usize = 16_384;

/// Nodes are identified by their index in [`Cluster::nodes`].
pub struct Cluster {
    /// Primaries first, as started; then their replicas, in the same order.
    pub nodes: Vec<Server>,
    ids: Vec<String>,
    replicas_per_primary: usize,
}

impl Cluster {
    /// Starts the nodes, assigns the slots evenly, and waits until the Cluster is stable.
    #[track_caller]
    pub fn start(builder: Builder, primaries: usize, replicas_per_primary: usize) -> Self {
        let builder = builder
            .config("cluster-enabled yes")
            .config("cluster-announce-ip 127.0.0.1")
            .config("cluster-allow-replica-migration no");
        let nodes: Vec<_> =
            (0..primaries * (1 + replicas_per_primary)).map(|_| builder.clone().start()).collect();
        let id = |node: &Server| node.client().call("CLUSTER MYID").text();
        let cluster = Self { ids: nodes.iter().map(id).collect(), nodes, replicas_per_primary };
        for (index, node) in cluster.nodes.iter().enumerate() {
            let mut client = node.client();
            client.assert_ok(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if index < primaries {
                let [first, end] = [index, index + 1].map(|share| share * SLOT_COUNT / primaries);
                client.assert_ok(format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            }
            for earlier in &cluster.nodes[..index] {
                client.assert_ok(format!("CLUSTER MEET 127.0.0.1 {}", earlier.port()));
            }
        }
        for (index, replica) in cluster.nodes.iter().enumerate().skip(primaries) {
            let line = format!("CLUSTER REPLICATE {}", cluster.ids[index % primaries]);
            let mut client = replica.client();
            wait_until("the replica knows its primary", || client.call(&line) == "OK");
        }
        cluster.wait_until_stable();
        cluster
    }

    /// A client that follows redirections.
    pub fn client(&self) -> ClusterClient {
        ClusterClient::new(self.nodes[0].port())
    }

    pub fn id(&self, node: usize) -> &str {
        &self.ids[node]
    }

    pub fn get_slot(&self, key: &str) -> u16 {
        let mut client = self.nodes[0].client();
        client.call_args(&["CLUSTER", "KEYSLOT", key]).int() as u16
    }

    /// The primary that serves a slot, in the first node's view.
    pub fn get_slot_owner(&self, slot: u16) -> usize {
        let ranges = self.nodes[0].client().call("CLUSTER SLOTS");
        let range = (ranges.array().iter().map(Reply::array))
            .find(|range| (range[0].int()..=range[1].int()).contains(&slot.into()))
            .expect("the slot is served");
        self.find_node_by_port(range[2].array()[1].int())
    }

    pub fn primaries(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.find_primary_of(node).is_none()).collect()
    }

    pub fn get_replicas(&self, primary: usize) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.find_primary_of(node) == Some(primary)).collect()
    }

    /// Moves a slot with its keys, as `redis-cli --cluster reshard` does.
    #[track_caller]
    pub fn migrate(&self, slot: u16, to: usize) {
        let migration = self.begin_migration(slot, to);
        migration.move_keys();
        migration.finish();
    }

    /// Marks `slot` as migrating, for a test that acts between the migration's steps.
    #[track_caller]
    pub fn begin_migration(&self, slot: u16, to: usize) -> Migration<'_> {
        let from = self.get_slot_owner(slot);
        for (node, state, peer) in [(to, "IMPORTING", from), (from, "MIGRATING", to)] {
            let line = format!("CLUSTER SETSLOT {slot} {state} {}", self.ids[peer]);
            self.nodes[node].client().assert_ok(line);
        }
        Migration { cluster: self, slot, from, to }
    }

    /// `CLUSTER FAILOVER` on a replica, with `mode` empty, `FORCE` or `TAKEOVER`; waits for it.
    #[track_caller]
    pub fn fail_over(&self, replica: usize, mode: &str) {
        let mut client = self.nodes[replica].client();
        let mut requested_at: Option<Instant> = None;
        wait_until("the replica is promoted", || {
            // A manual failover times out after five seconds, which happens soon after an earlier
            // election.
            if requested_at.is_none_or(|at| at.elapsed() > Duration::from_secs(6)) {
                client.call(format!("CLUSTER FAILOVER {mode}"));
                requested_at = Some(Instant::now());
            }
            client.get_info("role") == "master"
        });
    }

    /// Waits until all nodes agree on slots and roles, and every replica is in sync.
    #[track_caller]
    pub fn wait_until_stable(&self) {
        wait_until("the nodes agree", || {
            let first = self.get_topology_view(0);
            first.is_some()
                && (1..self.nodes.len()).all(|node| self.get_topology_view(node) == first)
        });
        if self.replicas_per_primary > 0 {
            for primary in self.primaries() {
                wait_for_replicas(&self.nodes[primary], self.replicas_per_primary);
            }
        }
    }

    /// Each node's ID, primary and slots as `node` sees them; `None` while the Cluster is
    /// unhealthy.
    fn get_topology_view(&self, node: usize) -> Option<Vec<String>> {
        let mut client = self.nodes[node].client();
        let mut ask = |line| Some(client.call(line)).filter(|reply| !reply.is_error("LOADING"));
        let (state, table) = (ask("CLUSTER INFO")?.text(), ask("CLUSTER NODES")?.text());
        let mut rows: Vec<_> = (table.lines())
            .map(|line| {
                let columns: Vec<_> = line.split(' ').collect();
                format!("{} {} {:?}", columns[0], columns[3], &columns[8..])
            })
            .collect();
        rows.sort();
        let primaries = self.nodes.len() / (1 + self.replicas_per_primary);
        let healthy = state.contains("cluster_state:ok")
            && rows.len() == self.nodes.len()
            && table.matches("master").count() == primaries
            && !table.replace("nofailover", "").contains("fail")
            && !table.contains("handshake");
        healthy.then_some(rows)
    }

    /// Each primary's ID and configuration epoch, as `node` sees them.
    fn get_config_epochs(&self, node: usize) -> BTreeMap<String, String> {
        let table = self.nodes[node].client().call("CLUSTER NODES").text();
        let rows = table.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        rows.filter(|row| row[2].contains("master"))
            .map(|row| (row[0].into(), row[6].into()))
            .collect()
    }

    fn find_primary_of(&self, node: usize) -> Option<usize> {
        let port = self.nodes[node].client().try_get_info("master_port")?;
        Some(self.find_node_by_port(port.parse().expect("a port")))
    }

    fn find_node_by_port(&self, port: i64) -> usize {
        (self.nodes.iter())
            .position(|node| i64::from(node.port()) == port)
            .expect("the port is a node's")
    }
}

/// A slot migration in progress.
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: u16,
    from: usize,
    to: usize,
}

impl Migration<'_> {
    /// Moves every key of the slot, in batches. The old owner then replies `ASK`.
    #[track_caller]
    pub fn move_keys(&self) {
        let mut source = self.cluster.nodes[self.from].client();
        let port = self.cluster.nodes[self.to].port().to_string();
        let head = ["MIGRATE", "127.0.0.1", &port, "", "0", "30000", "KEYS"].map(str::as_bytes);
        let list = format!("CLUSTER GETKEYSINSLOT {} 50", self.slot);
        let count = format!("CLUSTER COUNTKEYSINSLOT {}", self.slot);
        // A large slot under load takes long, so the timeout restarts whenever fewer keys remain.
        let (mut min_key_count, mut progress_at) = (i64::MAX, Instant::now());
        while let keys @ [_, ..] = source.call(&list).array() {
            let key_count = source.call(&count).int();
            if key_count < min_key_count {
                (min_key_count, progress_at) = (key_count, Instant::now());
            }
            assert!(progress_at.elapsed() < DEFAULT_TIMEOUT, "keys were not migrated: {keys:?}");
            let names = keys.iter().map(Reply::bytes);
            let reply = source.call_args(&head.into_iter().chain(names).collect::<Vec<_>>());
            assert!(reply == "OK" || reply == "NOKEY", "MIGRATE: {reply:?}");
        }
    }

    /// Assigns the slot to its new owner. The old owner then replies `MOVED`.
    #[track_caller]
    pub fn finish(self) {
        let Self { cluster, slot, .. } = self;
        let line = format!("CLUSTER SETSLOT {slot} NODE {}", cluster.ids[self.to]);
        let mut others = cluster.primaries();
        // The new owner increments the highest config epoch that it knows. If it has missed a
        // higher one, stale gossip reverts the assignment.
        wait_until("the primaries agree on epochs", || {
            let epochs = cluster.get_config_epochs(self.to);
            others.iter().all(|node| cluster.get_config_epochs(*node) == epochs)
        });
        others.retain(|node| ![self.to, self.from].contains(node));
        for node in [self.to, self.from].into_iter().chain(others) {
            cluster.nodes[node].client().assert_ok(&line);
        }
        wait_until("the first node knows the new owner", || {
            cluster.get_slot_owner(slot) == self.to
        });
    }
}
