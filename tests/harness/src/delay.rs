//! Latency injection for one direction of a connection.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

/// Delays each write independently, so that several can be in flight.
pub(crate) struct DelayLine(Sender<(Instant, Vec<u8>)>);

impl DelayLine {
    pub(crate) fn to(socket: &TcpStream) -> Self {
        let mut socket = socket.try_clone().expect("share the socket");
        let (sender, writes) = mpsc::channel::<(Instant, Vec<u8>)>();
        thread::spawn(move || {
            writes.iter().try_for_each(|(due, bytes)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                socket.write_all(&bytes)
            })
        });
        Self(sender)
    }

    pub(crate) fn write(&self, bytes: &[u8], delay: Duration) -> io::Result<()> {
        self.0.send((Instant::now() + delay, bytes.into())).map_err(io::Error::other)
    }
}
