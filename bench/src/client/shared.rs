//! Many callers on one connection, as Lettuce and the Node clients have them, and one more that
//! times a `GET` there about once a millisecond.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use harness::DEFAULT_TIMEOUT;

use super::{Plan, resp};

/// The channel that a plan's `NOTIFY` must name.
const HANDSHAKE: &[u8] = b"HELLO 3\r\nSUBSCRIBE answers\r\n";

#[derive(Default)]
pub struct Statistics {
    pub grants: u64,
    pub rejections: u64,
    pub get_millis: Vec<f64>,
}

struct Sender<'a> {
    stream: &'a TcpStream,
    plan: &'a Plan,
    next_call: &'a mut u64,
    /// For each pending reply: when it was requested, if it is a `GET`'s.
    pending: VecDeque<Option<Instant>>,
    /// Callers that got `NOREPLICAS`. One of them retries with each `GET`.
    backing_off: usize,
}

impl Sender<'_> {
    fn call(&mut self, count: usize) -> Result<()> {
        let mut requests = Vec::new();
        for _ in 0..count {
            self.plan.write(0, *self.next_call, &mut requests);
            *self.next_call += 1;
            self.pending.push_back(None);
        }
        Ok(self.stream.write_all(&requests)?)
    }

    fn get(&mut self) -> Result<()> {
        self.pending.push_back(Some(Instant::now()));
        Ok(self.stream.write_all(b"GET page\r\n")?)
    }
}

/// Each caller repeats the plan's one step as soon as it has its reply.
pub fn run(
    port: u16,
    plan: &Plan,
    callers: usize,
    next_call: &mut u64,
    time: Duration,
) -> Result<Statistics> {
    let mut stream = &TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(DEFAULT_TIMEOUT))?;
    stream.write_all(HANDSHAKE)?;
    let mut receiver = Receiver { stream, input: Vec::new() };
    let mut handshake_replies = 0;
    while handshake_replies < 2 {
        receiver.receive(|_| {
            handshake_replies += 1;
            Ok(())
        })?;
    }
    let sender =
        &Mutex::new(Sender { stream, plan, next_call, pending: VecDeque::new(), backing_off: 0 });
    let sender = || sender.lock().expect("no thread panics");
    let end = Instant::now() + time;
    sender().call(callers)?;
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            // One more is sent after the end, so that the receiver wakes.
            while Instant::now() < end {
                thread::sleep(Duration::from_micros(fastrand::u64(500..1500)));
                let mut sender = sender();
                sender.get()?;
                let retry_count = sender.backing_off.min(1);
                sender.backing_off -= retry_count;
                sender.call(retry_count)?;
            }
            sender().get()
        });
        let mut statistics = Statistics::default();
        while Instant::now() < end {
            let granted_before = statistics.grants;
            receiver.receive(|reply| statistics.record_reply(reply, &mut sender()))?;
            sender().call((statistics.grants - granted_before) as usize)?;
        }
        reader.join().expect("no thread panics")?;
        // These have waited at least until now.
        let unanswered = Vec::from_iter(sender().pending.drain(..).flatten());
        statistics.get_millis.extend(
            unanswered.iter().map(|requested_at| requested_at.elapsed().as_secs_f64() * 1e3),
        );
        Ok(statistics)
    })
}

impl Statistics {
    fn record_reply(&mut self, reply: &[u8], sender: &mut Sender) -> Result<()> {
        let is_message = reply[0] == b'>';
        if !is_message
            && let Some(requested_at) =
                sender.pending.pop_front().context("a reply without a request")?
        {
            self.get_millis.push(requested_at.elapsed().as_secs_f64() * 1e3);
        } else if reply.windows(11).any(|part| part == b"-NOREPLICAS") {
            self.rejections += 1;
            sender.backing_off += 1;
        } else if reply != b"_\r\n" {
            sender.plan.check(0, reply)?;
            self.grants += 1;
        }
        Ok(())
    }
}

struct Receiver<'a> {
    stream: &'a TcpStream,
    input: Vec<u8>,
}

impl Receiver<'_> {
    /// Reads once, and passes each complete reply to `handle_reply`.
    fn receive(&mut self, mut handle_reply: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = [0; 16 * 1024];
        let count = self.stream.read(&mut buffer)?;
        ensure!(count > 0, "the server closed a connection");
        self.input.extend_from_slice(&buffer[..count]);
        let mut used = 0;
        while let Some(length) = resp::reply_length(&self.input[used..]) {
            handle_reply(&self.input[used..used + length])?;
            used += length;
        }
        self.input.drain(..used);
        Ok(())
    }
}
