//! Loopback port reservation that is safe across parallel test processes.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// Cluster's bus listens this far above the client port.
const BUS_OFFSET: u16 = 10_000;

/// A TCP port and its Cluster bus port, reserved across server restarts until dropped.
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock: the kernel releases it when the process exits.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // Both ports are below the ephemeral port range.
        std::iter::repeat_with(|| fastrand::u16(12_000..22_000))
            .take(1000)
            .find_map(Self::try_reserve)
            .expect("no free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let _lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        for port in [number, number + BUS_OFFSET] {
            probe_port(port).ok()?;
        }
        Some(Self { number, _lock })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

/// Binds without listening: a listener, briefly inherited by a child that another thread is
/// starting, would keep the port from its owner.
fn probe_port(port: u16) -> rustix::io::Result<()> {
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))
}
