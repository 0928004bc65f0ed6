//! Three server pods and three Sentinel pods, as a StatefulSet's start-up script configures them.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use harness::{Builder, Certificates, Client, Reply, Sentinel, Server, wait_until};

use super::network::Network;
use super::pod::{self, DOMAIN, Pod};
use super::tls_tunnel::start_tunnel;

/// Pods below this index are servers, and the others are Sentinels.
pub const SERVER_COUNT: usize = 3;
pub const POD_COUNT: usize = 6;
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Sentinel retries a split vote only after six minutes, so the test forces a failover after this.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(45);

const COMMON_USERS: &str = "\
user default off
user admin on >admin-secret ~* &* +@all";
const SERVER_CONFIG: &str = "\
user app on >app-secret ~* &* +@all -@admin
user replica on >replica-secret +psync +replconf +ping +serialock._call
user sentinel on >sentinel-secret &* +multi +slaveof +ping +exec +subscribe +config|rewrite +role \
+publish +info +client|setname +client|kill +script|kill +replicaof +failover
masteruser replica
masterauth replica-secret
appendonly yes
repl-diskless-sync-delay 5
serialock.roll-call 500";
const SENTINEL_CONFIG: &str = "\
user query on >query-secret +sentinel|master
sentinel sentinel-user admin
sentinel sentinel-pass admin-secret
sentinel resolve-hostnames yes
sentinel announce-hostnames yes";
const QUERY_CREDENTIALS: &str = "\
serialock.sentinel-user query
serialock.sentinel-password query-secret";

pub struct Deployment {
    pub servers: Vec<Server>,
    pods: Vec<Pod>,
    certificates: Certificates,
    /// Whether the module has credentials for the Sentinels.
    can_query_sentinels: bool,
    /// The pod whose name resolves to an unused address on the other servers.
    unresolvable_pod: Option<usize>,
    network: Network,
    blocked_pairs: Vec<(Ipv4Addr, Ipv4Addr)>,
    pub rng: Rng,
}

impl Deployment {
    pub fn start(network: Network, can_query_sentinels: bool, mut rng: Rng) -> Self {
        let names = (0..POD_COUNT).map(|index| match index.checked_sub(SERVER_COUNT) {
            None => format!("redis-{index}"),
            Some(index) => format!("sentinel-{index}"),
        });
        let (pods, servers) = names.map(|name| Pod::create(&name, &mut rng)).unzip();
        let certificates = Certificates::generate(&format!("DNS:*.{DOMAIN}"));
        let mut deployment = Self {
            servers,
            pods,
            certificates,
            can_query_sentinels,
            unresolvable_pod: None,
            network,
            blocked_pairs: Vec::new(),
            rng,
        };
        deployment.publish_addresses();
        (0..POD_COUNT).for_each(|index| deployment.launch(index, 0));
        deployment.wait_until_stable();
        deployment
    }

    /// Returns the clients' port for each server.
    pub fn start_tunnels(&self) -> Vec<u16> {
        self.pods[..SERVER_COUNT].iter().map(|pod| start_tunnel(pod, &self.certificates)).collect()
    }

    /// Drops all packets between the pods in `side` and the other pods in `others`.
    pub fn partition(&mut self, side: &[usize], others: Range<usize>) {
        let get_address = |index: usize| self.pods[index].address;
        let others = others.filter(|other| !side.contains(other)).map(get_address);
        let pairs = others.flat_map(|other| side.iter().map(move |&own| (get_address(own), other)));
        let pairs = Vec::from_iter(pairs);
        self.network.set_blocked(&pairs, true);
        self.blocked_pairs.extend(pairs);
    }

    pub fn end_partitions(&mut self) {
        self.network.set_blocked(&std::mem::take(&mut self.blocked_pairs), false);
    }

    fn publish_addresses(&mut self) {
        let unused_address = pod::generate_address(&mut self.rng);
        for (reader, server) in self.servers.iter().enumerate() {
            let entries = self.pods.iter().enumerate().map(|(index, pod)| {
                let is_wrong = reader < SERVER_COUNT && self.unresolvable_pod == Some(index);
                (pod.hostname.as_str(), if is_wrong { unused_address } else { pod.address })
            });
            pod::write_hosts_file(server, entries);
        }
    }

    pub fn set_unresolvable_pod(&mut self, index: Option<usize>) {
        self.unresolvable_pod = index;
        self.publish_addresses();
    }

    fn make_builder(&self, index: usize, primary: usize) -> Builder {
        let (hostname, primary_endpoint) =
            (&self.pods[index].hostname, self.pods[primary].format_endpoint());
        let (service, replicaof) = (Sentinel::SERVICE, format!("replicaof {primary_endpoint}"));
        let builder = if index < SERVER_COUNT {
            Server::builder()
                .config(SERVER_CONFIG)
                .config(format!("replica-announce-ip {hostname}"))
                .config(if index == primary { "" } else { &replicaof })
                .config(if self.can_query_sentinels { QUERY_CREDENTIALS } else { "" })
        } else {
            // The module can query it only if the first eight digits of its ID are unique.
            Sentinel::builder()
                .config(SENTINEL_CONFIG)
                .config(format!("sentinel myid {index:0<40}\nsentinel announce-ip {hostname}"))
                .config(format!("sentinel monitor {service} {primary_endpoint} 2"))
                .config(format!("sentinel auth-user {service} sentinel"))
                .config(format!("sentinel auth-pass {service} sentinel-secret"))
        };
        self.pods[index].configure(builder.config(COMMON_USERS), &self.certificates)
    }

    fn launch(&mut self, index: usize, primary: usize) {
        let builder = self.make_builder(index, primary);
        self.servers[index].reconfigure(|_| builder);
        self.servers[index].restart();
    }

    /// Starts a stopped pod at a new address, with the role that the Sentinels give it. Its name
    /// resolves to the old address for up to 3 s more.
    pub fn start_pod(&mut self, index: usize) {
        self.pods[index].address = pod::generate_address(&mut self.rng);
        self.launch(index, self.ask_for_primary(SERVER_COUNT + (index + 1) % 3));
        thread::sleep(Duration::from_millis(self.rng.u64(..3000)));
        self.publish_addresses();
    }

    fn find_pod(&self, tls_port: i64) -> usize {
        let has_port = |pod: &Pod| i64::from(pod.tls_port.number()) == tls_port;
        self.pods.iter().position(has_port).expect("the port is a pod's")
    }

    fn query_sentinel(&self, sentinel: usize, subcommand: &str) -> Reply {
        self.servers[sentinel].client().call(format!("SENTINEL {subcommand} {}", Sentinel::SERVICE))
    }

    fn ask_for_primary(&self, sentinel: usize) -> usize {
        self.find_pod(self.query_sentinel(sentinel, "GET-MASTER-ADDR-BY-NAME").array()[1].number())
    }

    pub fn get_primary(&self) -> usize {
        self.ask_for_primary(SERVER_COUNT)
    }

    /// Waits until every Sentinel on the first one's side of any partition names another primary than
    /// `old`. With `is_forced`, asks for that at once.
    pub fn wait_for_failover(&self, old: usize, is_forced: bool) {
        let started = Instant::now();
        let is_reachable = |sentinel: &usize| {
            let pair = (self.pods[*sentinel].address, self.pods[SERVER_COUNT].address);
            !self.blocked_pairs.contains(&pair)
        };
        poll_slowly("the Sentinels replace the primary", || {
            let is_forced = is_forced || started.elapsed() > ELECTION_TIMEOUT;
            let flags = self.query_sentinel(SERVER_COUNT, "MASTER").field("flags").text();
            if is_forced && self.get_primary() == old && !flags.contains("failover") {
                self.query_sentinel(SERVER_COUNT, "FAILOVER");
            }
            (SERVER_COUNT..POD_COUNT)
                .filter(is_reachable)
                .all(|sentinel| self.ask_for_primary(sentinel) != old)
        });
    }

    /// Waits until every Sentinel sees a healthy primary with two replicas, and these are in sync.
    pub fn wait_until_stable(&self) {
        let is_healthy = |sentinel: usize| {
            let primary = self.query_sentinel(sentinel, "MASTER");
            let is_attached = |replica: &&Reply| {
                replica.field("flags") == "slave"
                    && replica.field("master-link-status") == "ok"
                    && replica.field("master-port") == primary.field("port")
            };
            let replicas = self.query_sentinel(sentinel, "REPLICAS");
            primary.field("flags") == "master"
                && primary.field("num-other-sentinels").number() >= 2
                && replicas.array().iter().filter(is_attached).count() >= SERVER_COUNT - 1
        };
        let is_rewriting_aof = |server: &Server| {
            let mut client = server.client();
            ["aof_rewrite_scheduled", "aof_rewrite_in_progress"]
                .iter()
                .any(|field| client.get_info(field) != "0")
        };
        // Just after a primary's restart, it and the Sentinels still report the earlier state.
        let is_synced = |server: &Server| {
            let mut client = server.client();
            client.get_info("role") == "master"
                || (client.get_info("master_link_status") == "up"
                    && client.get_info("serialock_replica_stale") == "0")
        };
        poll_slowly(
            "the Sentinels see every server as healthy, and the replicas are in sync",
            || {
                (SERVER_COUNT..POD_COUNT).all(is_healthy)
                    && self.servers[..SERVER_COUNT].iter().all(is_synced)
                    && self.servers[self.get_primary()]
                        .client()
                        .get_info("serialock_replicas_in_sync")
                        == "2"
                    && !self.servers[..SERVER_COUNT].iter().any(is_rewriting_aof)
            },
        );
    }

    /// Waits until `index` grants a lock, without any replica that is down.
    pub fn wait_for_grant(&self, index: usize) {
        self.wait_for_success(index, &format!("LOCK.ACQUIRE {} 1ms", harness::generate_token()));
    }

    /// An ID is the first grant of a primary that is in doubt.
    pub fn wait_for_id(&self, index: usize) {
        self.wait_for_success(index, "ID.NEXT probe");
    }

    fn wait_for_success(&self, index: usize, line: &str) {
        poll_slowly(&format!("the primary grants `{line}`"), || {
            // Sentinel closes all connections to a server whose role it changes.
            let reply = Client::try_connect(self.servers[index].port())
                .and_then(|mut client| client.try_call(line));
            reply.is_ok_and(|reply| reply.code().is_none() && !reply.is_nil())
        });
    }
}

/// Many deployments run at once, and mostly wait.
#[track_caller]
pub fn poll_slowly(description: &str, mut condition: impl FnMut() -> bool) {
    wait_until(description, || {
        thread::sleep(POLL_INTERVAL);
        condition()
    });
}
