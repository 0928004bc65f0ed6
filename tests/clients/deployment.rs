//! Standalone, Sentinel and Cluster deployments behind one interface.

use harness::{Builder, Certificates, Clock, Cluster, Port, Reply, Sentinel, Server};

use crate::program::{App, Library};

/// A builder for a server whose clock starts running at 2027-01-02T10:00:05Z.
pub fn builder_with_running_clock() -> Builder {
    Server::builder().clock(&Clock::running_from("2027-01-02T10:00:05Z"))
}

pub enum Deployment {
    Plain(Server),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Deployment {
    pub fn plain() -> Self {
        Self::Plain(builder_with_running_clock().start())
    }

    pub fn sentinel() -> Self {
        Self::Sentinel(Sentinel::start(builder_with_running_clock(), 1))
    }

    pub fn cluster() -> Self {
        Self::Cluster(Cluster::start(builder_with_running_clock(), 3, 0))
    }

    pub fn app(&self, library: Library, protocol: u8) -> App {
        let (mode, entry) = match self {
            Self::Plain(server) => ("plain", server),
            Self::Sentinel(replica_set) => ("sentinel", &replica_set.server),
            Self::Cluster(cluster) => ("cluster", &cluster.nodes[0]),
        };
        App { library, mode, protocol, port: entry.port() }
    }

    /// Sends `line` directly to the primary that owns its key, which is the first argument.
    pub fn call(&self, line: &str) -> Reply {
        let primary = match self {
            Self::Plain(server) => server,
            Self::Sentinel(replica_set) => &replica_set.nodes[replica_set.primary()],
            Self::Cluster(cluster) => {
                let key = line.split(' ').nth(1).unwrap();
                &cluster.nodes[cluster.get_slot_owner(cluster.get_slot(key))]
            }
        };
        primary.client().call(line)
    }

    /// A client that cannot locate a command's key still works, at the cost of one `MOVED` per
    /// call.
    pub fn assert_no_redirections(&self) {
        if let Self::Cluster(cluster) = self {
            for node in &cluster.nodes {
                assert_eq!(node.client().try_get_info("errorstat_MOVED"), None);
            }
        }
    }
}

/// A standalone server, its Sentinel, and a one-node Cluster. Each requires a client certificate.
pub struct TlsDeployments {
    pub certificates: Certificates,
    pub ports: [Port; 3],
    _servers: [Server; 3],
}

impl TlsDeployments {
    pub fn start(builder: &Builder) -> Self {
        let certificates = Certificates::generate("IP:127.0.0.1");
        let ports = [(); 3].map(|()| Port::reserve());
        let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", ports[0].number());
        let clustered = "cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1";
        let servers = [
            builder.clone().tls(&certificates, &ports[0]).start(),
            Sentinel::builder().tls(&certificates, &ports[1]).config(monitor).start(),
            builder.clone().tls(&certificates, &ports[2]).config(clustered).start(),
        ];
        servers[2].client().assert_ok("CLUSTER ADDSLOTSRANGE 0 16383");
        Self { certificates, ports, _servers: servers }
    }
}
