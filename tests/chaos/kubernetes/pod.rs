//! A server with a stable hostname, and a new loopback address at each start.
//!
//! Each pod runs in a mount namespace in which `/etc/hosts` is a file of its own, and its only
//! source of names. That needs unprivileged user namespaces, or root.
//! Servers reach each other by TLS at their pods' addresses. Clients use TLS at 127.0.0.1, so they
//! reach both sides of a partition. Only the test's own administration uses the plain port.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use fastrand::Rng;
use harness::{Builder, Certificates, Port, Server};

pub const DOMAIN: &str = "serialock.test";
/// `Server::wipe` keeps the files whose names start with `server.`.
const HOSTS_FILE: &str = "server.hosts";
const LAUNCH_SCRIPT: &str = "mount --bind server.hosts /etc/hosts \
    && mount --bind server.nsswitch /etc/nsswitch.conf && exec \"$@\"";

pub struct Pod {
    pub hostname: String,
    pub address: Ipv4Addr,
    pub tls_port: Port,
}

pub fn generate_address(rng: &mut Rng) -> Ipv4Addr {
    Ipv4Addr::new(127, rng.u8(1..255), rng.u8(..), rng.u8(1..255))
}

impl Pod {
    /// Returns the pod, and its server, which is not started.
    pub fn create(name: &str, rng: &mut Rng) -> (Self, Server) {
        let server = Server::builder().prepare();
        fs::write(server.dir().join("server.nsswitch"), "hosts: files\n").expect("write the file");
        let (hostname, address) = (format!("{name}.{DOMAIN}"), generate_address(rng));
        (Self { hostname, address, tls_port: Port::reserve() }, server)
    }

    /// Returns the arguments of `replicaof` and `sentinel monitor` that name this pod.
    pub fn format_endpoint(&self) -> String {
        format!("{} {}", self.hostname, self.tls_port.number())
    }

    pub fn configure(&self, builder: Builder, certificates: &Certificates) -> Builder {
        let address = self.address;
        builder
            .launcher(&["unshare", "--map-root-user", "--mount", "sh", "-c", LAUNCH_SCRIPT, "sh"])
            .tls(certificates, &self.tls_port)
            .config(format!("bind 127.0.0.1 {address}\nbind-source-addr {address}"))
            .config("protected-mode no")
    }
}

/// Replaces what `server` resolves. The file is bind-mounted, so it is overwritten in place, and
/// its length never changes.
pub fn write_hosts_file<'a>(server: &Server, entries: impl Iterator<Item = (&'a str, Ipv4Addr)>) {
    let text = String::from_iter(entries.map(|(name, address)| format!("{address:<15} {name}\n")));
    let path: PathBuf = server.dir().join(HOSTS_FILE);
    let file = File::options().write(true).create(true).truncate(false).open(path);
    file.and_then(|file| file.write_all_at(text.as_bytes(), 0)).expect("write the hosts file");
}
