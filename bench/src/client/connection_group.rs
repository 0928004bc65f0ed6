//! Many connections on one event loop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use harness::DEFAULT_TIMEOUT;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::resp;

/// What a client does once its requests, if any, are sent.
pub enum Next {
    Read,
    Sleep(Duration),
    Stop,
    /// Stops this client, and restarts the given stopped client instead.
    SwitchTo(usize),
}

/// Returns the length of the first complete reply in the input.
type Framing = fn(&[u8]) -> Option<usize>;

pub struct ConnectionGroup {
    poll: Poll,
    connections: Vec<Connection>,
    framing: Framing,
}

impl ConnectionGroup {
    /// Connections to Redis, each already accepted and responding.
    pub fn connect(port: u16, clients: usize) -> Result<Self> {
        Self::connect_with_protocol(resp::reply_length, b"PING\r\n", port, clients)
    }

    pub fn connect_with_protocol(
        framing: Framing,
        handshake: &[u8],
        port: u16,
        clients: usize,
    ) -> Result<Self> {
        let poll = Poll::new()?;
        let mut connections = Vec::new();
        for client in 0..clients {
            let mut connection = Connection::open(framing, handshake, port)?;
            poll.registry().register(&mut connection.stream, Token(client), Interest::READABLE)?;
            connections.push(connection);
        }
        Ok(Self { poll, connections, framing })
    }

    pub fn size(&self) -> usize {
        self.connections.len()
    }

    /// Runs until every client has stopped. `callback(client, reply, requests)` is called with each
    /// reply, and with `None` at the start and after a sleep.
    pub fn run(
        &mut self,
        mut callback: impl FnMut(usize, Option<&[u8]>, &mut Vec<u8>) -> Result<Next>,
    ) -> Result<()> {
        let start = Instant::now();
        let mut timers = TimerQueue {
            deadlines: (0..self.size()).map(|at| Reverse((start, at))).collect(),
            running: self.size(),
        };
        let mut events = Events::with_capacity(1024);
        let mut requests = Vec::new();
        loop {
            let now = Instant::now();
            while let Some(client) = timers.pop_due(now) {
                timers.schedule(client, callback(client, None, &mut requests)?);
                self.connections[client].send(&mut requests)?;
            }
            if timers.running == 0 {
                return Ok(());
            }
            let timeout = timers.timeout();
            self.poll.poll(&mut events, timeout.or(Some(DEFAULT_TIMEOUT)))?;
            ensure!(timeout.is_some() || !events.is_empty(), "the server stopped replying");
            for event in &events {
                let Token(client) = event.token();
                let connection = &mut self.connections[client];
                connection.receive()?;
                let mut used = 0;
                while let Some(length) = (self.framing)(&connection.unread()[used..]) {
                    let reply = &connection.unread()[used..used + length];
                    timers.schedule(client, callback(client, Some(reply), &mut requests)?);
                    used += length;
                }
                connection.discard(used);
                connection.send(&mut requests)?;
            }
        }
    }
}

struct TimerQueue {
    deadlines: BinaryHeap<Reverse<(Instant, usize)>>,
    running: usize,
}

impl TimerQueue {
    fn schedule(&mut self, client: usize, next: Next) {
        match next {
            Next::Read => {}
            Next::Sleep(time) => self.deadlines.push(Reverse((Instant::now() + time, client))),
            Next::Stop => self.running -= 1,
            Next::SwitchTo(other) => self.schedule(other, Next::Sleep(Duration::ZERO)),
        }
    }

    fn pop_due(&mut self, now: Instant) -> Option<usize> {
        let &Reverse((at, client)) = self.deadlines.peek()?;
        (at <= now).then(|| self.deadlines.pop()).map(|_| client)
    }

    /// Rounded down, as `epoll` counts whole milliseconds: the last one is spent spinning.
    fn timeout(&self) -> Option<Duration> {
        let Reverse((at, _)) = self.deadlines.peek()?;
        let left = at.saturating_duration_since(Instant::now());
        Some(Duration::from_millis(left.as_millis() as u64))
    }
}

struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
    filled: usize,
}

impl Connection {
    fn open(framing: Framing, handshake: &[u8], port: u16) -> Result<Self> {
        let mut stream = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(DEFAULT_TIMEOUT))?;
        stream.write_all(handshake)?;
        let (mut buffer, mut filled) = (vec![0; 4096], 0);
        while framing(&buffer[..filled]).is_none() {
            let count = stream.read(&mut buffer[filled..])?;
            ensure!(count > 0, "refused: {}", buffer[..filled].escape_ascii());
            filled += count;
        }
        stream.set_nonblocking(true)?;
        Ok(Self { stream: TcpStream::from_std(stream), buffer, filled: 0 })
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    fn discard(&mut self, count: usize) {
        if count > 0 {
            self.buffer.copy_within(count..self.filled, 0);
            self.filled -= count;
        }
    }

    fn receive(&mut self) -> Result<()> {
        loop {
            match self.stream.read(&mut self.buffer[self.filled..]) {
                Ok(0) => bail!("the server closed a connection"),
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
            // A short read has drained the socket.
            if self.filled < self.buffer.len() {
                return Ok(());
            }
            self.buffer.resize(self.filled * 2, 0);
        }
    }

    fn send(&mut self, requests: &mut Vec<u8>) -> Result<()> {
        let mut rest = &requests[..];
        let mut full_since = None;
        while !rest.is_empty() {
            match self.stream.write(rest) {
                Ok(count) => rest = &rest[count..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let waited = full_since.get_or_insert_with(Instant::now).elapsed();
                    ensure!(waited < DEFAULT_TIMEOUT, "the server stopped reading");
                    std::thread::yield_now();
                }
                Err(error) => return Err(error.into()),
            }
        }
        requests.clear();
        Ok(())
    }
}
