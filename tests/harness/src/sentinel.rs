//! A primary and its replicas, monitored by Sentinel.

use crate::{Builder, FaultProxy, Server, wait_for_value, wait_until};

pub struct Sentinel {
    /// The Sentinel's own process.
    pub server: Server,
    /// Any further Sentinels.
    pub others: Vec<Server>,
    /// The data servers. The first starts as the primary.
    pub nodes: Vec<Server>,
    /// The proxy in front of each node. Empty if started by [`Self::start`].
    pub proxies: Vec<FaultProxy>,
}

impl Sentinel {
    /// The name under which the primary is monitored.
    pub const SERVICE: &str = "main";

    /// Starts the servers, and waits until a failover is possible.
    #[track_caller]
    pub fn start(builder: Builder, replicas: usize) -> Self {
        let nodes = (0..=replicas).map(|_| builder.clone().prepare()).collect();
        Self::start_monitoring(nodes, Vec::new(), &Self::builder(), 1)
    }

    /// Like [`Self::start`], but Sentinel and the replicas reach each node through a
    /// [`FaultProxy`]. Clients use the node's own port, so a partition leaves them connected to the
    /// node.
    #[track_caller]
    pub fn start_with_proxies(builder: Builder, replicas: usize) -> Self {
        Self::start_with_quorum(&Self::builder(), 1, &builder, replicas)
    }

    /// Like [`Self::start_with_proxies`], with `count` Sentinels, of which a majority is the
    /// quorum.
    #[track_caller]
    pub fn start_with_quorum(
        sentinel: &Builder,
        count: usize,
        node: &Builder,
        replicas: usize,
    ) -> Self {
        let nodes: Vec<_> = (0..=replicas).map(|_| node.clone().prepare()).collect();
        let proxies = nodes.iter().map(|node| FaultProxy::start(node.port())).collect();
        Self::start_monitoring(nodes, proxies, sentinel, count)
    }

    /// The launch options of a Sentinel process.
    pub fn builder() -> Builder {
        Server::builder().without_module().arg("--sentinel")
    }

    pub fn sentinels(&self) -> impl Iterator<Item = &Server> {
        std::iter::once(&self.server).chain(&self.others)
    }

    #[track_caller]
    fn start_monitoring(
        nodes: Vec<Server>,
        proxies: Vec<FaultProxy>,
        sentinel: &Builder,
        count: usize,
    ) -> Self {
        let others = (1..count).map(|_| sentinel.clone().prepare()).collect();
        let mut group = Self { server: sentinel.clone().prepare(), others, nodes, proxies };
        let (service, primary) = (Self::SERVICE, group.announced_port(0));
        for index in 0..group.nodes.len() {
            let port = group.announced_port(index);
            group.nodes[index].reconfigure(|builder| {
                let builder = builder
                    .config("replica-announce-ip 127.0.0.1")
                    .config(format!("replica-announce-port {port}"));
                match index {
                    0 => builder,
                    _ => builder.config(format!("replicaof 127.0.0.1 {primary}")),
                }
            });
            group.nodes[index].restart();
        }
        // Sentinel discovers replicas from the primary's `INFO`, which it polls only every ten
        // seconds.
        wait_for_replicas(&group.nodes[0], group.nodes.len() - 1);
        let mut lines = vec![
            "sentinel announce-ip 127.0.0.1".to_owned(),
            format!("sentinel monitor {service} 127.0.0.1 {primary} {}", count / 2 + 1),
        ];
        let password = group.nodes[0].password();
        lines.extend(password.map(|password| format!("sentinel auth-pass {service} {password}")));
        for sentinel in std::iter::once(&mut group.server).chain(&mut group.others) {
            sentinel.reconfigure(|builder| builder.config(lines.join("\n")));
            sentinel.restart();
        }
        group.wait_until_stable();
        group
    }

    /// Shortens Sentinel's periods, so that it demotes an old primary in about a second, not ten.
    pub fn shorten_periods(&self) {
        let line = "SENTINEL DEBUG INFO-PERIOD 300 PING-PERIOD 200 PUBLISH-PERIOD 200 \
             MIN-LINK-RECONNECT-PERIOD 1000 TILT-PERIOD 500";
        self.sentinels().for_each(|sentinel| sentinel.client().assert_ok(line));
    }

    /// `SENTINEL SET`, such as `down-after-milliseconds 500`.
    pub fn set(&self, option: &str) {
        let line = format!("SENTINEL SET {} {option}", Self::SERVICE);
        self.sentinels().for_each(|sentinel| sentinel.client().assert_ok(&line));
    }

    /// The port by which Sentinel and the replicas know a node.
    pub fn announced_port(&self, node: usize) -> u16 {
        self.proxies.get(node).map_or(self.nodes[node].port(), FaultProxy::port)
    }

    /// The index of the node that Sentinel reports as the primary.
    pub fn primary(&self) -> usize {
        let line = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", Self::SERVICE);
        let port = self.server.client().call(line).array()[1].number();
        (0..self.nodes.len())
            .find(|&node| i64::from(self.announced_port(node)) == port)
            .expect("the primary is one of the nodes")
    }

    /// `SENTINEL FAILOVER`. Returns the new primary, while the old one may still accept writes.
    #[track_caller]
    pub fn fail_over(&self) -> usize {
        let (old, mut client) = (self.primary(), self.server.client());
        // Retried, since Sentinel aborts a failover when its replica information is stale.
        wait_for_value("Sentinel promotes a replica", || {
            let state = client.call(format!("SENTINEL MASTER {}", Self::SERVICE));
            let new = self.primary();
            if new == old && !state.field("flags").text().contains("failover") {
                client.call(format!("SENTINEL FAILOVER {}", Self::SERVICE));
            }
            (new != old).then_some(new)
        })
    }

    /// Waits until every other node is an in-sync replica of the primary, and Sentinel knows it.
    #[track_caller]
    pub fn wait_until_stable(&self) {
        let is_healthy = |sentinel: &Server| {
            let mut client = sentinel.client();
            let primary = client.call(format!("SENTINEL MASTER {}", Self::SERVICE));
            let replicas = client.call(format!("SENTINEL REPLICAS {}", Self::SERVICE));
            primary.field("flags") == "master"
                && primary.field("num-other-sentinels").number() == self.others.len() as i64
                && replicas.array().len() == self.nodes.len() - 1
                && replicas.array().iter().all(|replica| {
                    replica.field("flags") == "slave"
                        && replica.field("master-link-status") == "ok"
                        && replica.field("master-port") == primary.field("port")
                })
        };
        wait_until("Sentinel reports every node as healthy", || self.sentinels().all(is_healthy));
        wait_for_replicas(&self.nodes[self.primary()], self.nodes.len() - 1);
    }
}

/// Waits until `count` replicas are attached to `primary`, acknowledge, and count as in sync.
#[track_caller]
pub fn wait_for_replicas(primary: &Server, count: usize) {
    let mut client = primary.client();
    wait_until("the replicas acknowledge", || {
        // `WAIT` is about this connection's last write; a message changes no data.
        client.call("PUBLISH harness sync");
        client.call(format!("WAIT {count} 100")) == count as i64
    });
    let setting = "serialock.replica-grace";
    if primary.has_module() && client.call(format!("CONFIG GET {setting}")).field(setting) != "0" {
        wait_until("the replicas count as in sync", || {
            client.get_info_int("serialock_replicas_in_sync") >= count as i64
        });
    }
}
