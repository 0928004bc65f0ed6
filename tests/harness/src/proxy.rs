//! A loopback TCP proxy that injects network faults.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use crate::Port;
use crate::delay::DelayLine;

/// Forwards connections from [`FaultProxy::port`] to the target port.
pub struct FaultProxy {
    port: Port,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

type Mutator = Arc<dyn Fn(&mut Vec<u8>) + Send + Sync>;

#[derive(Default)]
struct State {
    mode: Mode,
    delay: Duration,
    bytes_per_second: Option<u32>,
    mutator: Option<Mutator>,
    sockets: Vec<Arc<TcpStream>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Forwarding,
    BlackHole,
    Closed,
    Dropped,
}

impl FaultProxy {
    pub fn start(target: u16) -> Self {
        let port = Port::reserve();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).expect("listen");
        let shared = Arc::<Shared>::default();
        let acceptor_state = Arc::clone(&shared);
        thread::spawn(move || acceptor_state.accept(&listener, target));
        Self { port, shared }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Simulates a partition: connections stay open and no data is forwarded. [`Self::restore`]
    /// delivers the backlog.
    pub fn black_hole(&self) {
        self.set_mode(Mode::BlackHole);
    }

    /// Closes every connection, losing any backlog, and each new one until [`Self::restore`].
    pub fn close(&self) {
        self.set_mode(Mode::Closed);
    }

    /// Adds `latency` in each direction.
    pub fn set_latency(&self, latency: Duration) {
        self.shared.state.lock().unwrap().delay = latency;
    }

    /// Limits each direction of each connection.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.shared.state.lock().unwrap().bytes_per_second = Some(bytes_per_second);
    }

    /// Passes each forwarded chunk, in either direction, to `mutate`.
    pub fn set_mutator(&self, mutate: impl Fn(&mut Vec<u8>) + Send + Sync + 'static) {
        self.shared.state.lock().unwrap().mutator = Some(Arc::new(mutate));
    }

    pub fn restore(&self) {
        self.set_mode(Mode::Forwarding);
    }

    fn set_mode(&self, mode: Mode) {
        let mut state = self.shared.state.lock().unwrap();
        state.mode = mode;
        if matches!(mode, Mode::Closed | Mode::Dropped) {
            state.sockets.drain(..).for_each(|socket| close_socket(&socket));
        }
        self.shared.changed.notify_all();
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.set_mode(Mode::Dropped);
        // Wakes the accepting thread, so that it exits.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener, target: u16) {
        for downstream in listener.incoming().flatten() {
            let mut state = self.wait_while_black_holed();
            match state.mode {
                Mode::Dropped => return,
                Mode::Closed => continue,
                Mode::Forwarding | Mode::BlackHole => {}
            }
            let Ok(upstream) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else {
                continue;
            };
            let (downstream, upstream) = (Arc::new(downstream), Arc::new(upstream));
            state.sockets.retain(|socket| Arc::strong_count(socket) > 1);
            for (from, to) in [(downstream.clone(), upstream.clone()), (upstream, downstream)] {
                state.sockets.push(from.clone());
                let shared = Arc::clone(&self);
                thread::spawn(move || shared.forward(&from, &to));
            }
        }
    }

    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 * 1024];
        let mut delay_line = None;
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let rate = self.wait_while_black_holed().bytes_per_second;
            rate.inspect(|rate| thread::sleep(Duration::from_secs(length as u64) / *rate));
            let (mut bytes, mutator) =
                (buffer[..length].to_vec(), self.wait_while_black_holed().mutator.clone());
            mutator.inspect(|mutate| mutate(&mut bytes));
            let (bytes, delay) = (&bytes[..], self.wait_while_black_holed().delay);
            let written = match delay.is_zero() && delay_line.is_none() {
                true => to.write_all(bytes),
                false => delay_line.get_or_insert_with(|| DelayLine::to(to)).write(bytes, delay),
            };
            if length == 0 || written.is_err() {
                close_socket(from);
                return close_socket(to);
            }
        }
    }

    fn wait_while_black_holed(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap();
        self.changed.wait_while(state, |state| state.mode == Mode::BlackHole).unwrap()
    }
}

fn close_socket(socket: &TcpStream) {
    // The peer may have closed the connection first.
    let _ = socket.shutdown(Shutdown::Both);
}
