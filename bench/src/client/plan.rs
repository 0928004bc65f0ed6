//! Commands encoded once, with placeholders for the few bytes that change from call to call.
//!
//! | Word | Stands for |
//! |---|---|
//! | `$key` | one of the row's keys, in a scattered order |
//! | `$new`, `$who` | two 16-byte names that no other call uses |
//! | `$count` | a number that rises with every call |
//! | `$token`, `$other` | two fixed tokens |
//! | `$today`, `$tomorrow` | dates in UTC |
//! | `$value` | a value of the row's size |
//! | `$async` | `ASYNC` if there is a replica, for plain Redis does not wait either |
//! | `@name` | `EVALSHA` of that script |
//!
//! `$key` and `$new` may take a suffix. A `WAIT` step is left out when there is no replica.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use anyhow::{Context, Result};
use chrono::{DateTime, Days, Utc};
use harness::Client;

use super::{Expect, resp};
use crate::node::Node;

pub type Step = (&'static str, Expect);

/// It ends in 7, so it is coprime to every key count: those have no factors but 2 and 5.
const STRIDE: u64 = 7_368_787;
const LONG_NAME: usize = 512;
const TOKEN: &str = "6f1c2a34-9d0e-4b7a-8c55-0e3f1a2b4c6d";
const OTHER_TOKEN: &str = "b82d7e10-41fa-4c39-a6d8-97c5e0f3d21b";

/// How a command is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    Plain,
    /// Through a script that only calls it.
    Script,
    /// With `NOTIFY`, on [`Plan::CHANNEL`].
    Notify,
}

#[derive(Clone, Copy)]
pub struct Names {
    pub prefix: &'static str,
    pub keys: u64,
    /// Pads every name and token to the longest allowed.
    pub long: bool,
    pub value_bytes: usize,
}

impl Names {
    pub const ONE_KEY: Self = Self { prefix: "key", keys: 1, long: false, value_bytes: 100 };

    /// Each pass visits every key once, in a new order, so that the processor cannot prefetch.
    fn key_of(&self, call: u64) -> u64 {
        let stride = (STRIDE + 10 * (call / self.keys)) % self.keys;
        call % self.keys * stride % self.keys
    }

    fn pad(&self, name: &str) -> String {
        let width = if self.long { LONG_NAME } else { 0 };
        format!("{name:x>width$}")
    }

    /// The word's text, and its placeholder with the offset at which that ends.
    fn expand(&self, word: &str) -> (String, Option<(Placeholder, usize)>) {
        let fixed = |text| (text, None);
        let (stem, suffix) = word.split_at(word.find(':').unwrap_or(word.len()));
        let (placeholder, name) = match stem {
            "$key" => (Placeholder::Key, self.pad(&format!("{}:000000", self.prefix))),
            "$new" => (Placeholder::Unique(0x9e37_79b9_7f4a_7c15), self.pad(&"0".repeat(16))),
            "$who" => (Placeholder::Unique(0xc2b2_ae3d_27d4_eb4f), self.pad(&"0".repeat(16))),
            "$count" => (Placeholder::Count, "10000000000".into()),
            "$token" => return fixed(self.pad(TOKEN)),
            "$other" => return fixed(self.pad(OTHER_TOKEN)),
            "$value" => return fixed("v".repeat(self.value_bytes)),
            "$today" => return fixed(date_in(0)),
            "$tomorrow" => return fixed(date_in(1)),
            "$async" => return fixed("ASYNC".into()),
            _ => return fixed(word.into()),
        };
        (format!("{name}{suffix}"), Some((placeholder, name.len())))
    }
}

#[derive(Clone, Copy)]
enum Placeholder {
    Key,
    /// The call's number times this odd constant: unique, and unordered.
    Unique(u64),
    Count,
}

struct Request {
    step: Step,
    bytes: Vec<u8>,
    placeholders: Vec<(Placeholder, usize)>,
}

/// The steps of one call.
pub struct Plan {
    names: Names,
    requests: Vec<Request>,
    /// With `NOTIFY`: how many replies are deferred.
    deferred: Option<AtomicU64>,
}

impl Plan {
    pub const CHANNEL: &str = "answers";

    pub fn new(node: &Node, names: Names, steps: &[Step]) -> Result<Self> {
        Self::build(node, names, steps, Interface::Plain)
    }

    /// Commands that cannot use the interface are sent as they are.
    pub fn build(node: &Node, names: Names, steps: &[Step], interface: Interface) -> Result<Self> {
        let interface = match interface {
            Interface::Notify if !node.supports_notify(steps) => Interface::Plain,
            other => other,
        };
        let requests = steps
            .iter()
            .filter(|step| node.has_replica() || !is_wait(step))
            .enumerate()
            .map(|(at, &step)| {
                Ok(encode(step, &build_arguments(node, step.0, interface, at)?, &names))
            })
            .collect::<Result<_>>()?;
        Ok(Self {
            names,
            requests,
            deferred: (interface == Interface::Notify).then(AtomicU64::default),
        })
    }

    /// One request in another protocol.
    pub fn raw(step: Step, bytes: Vec<u8>) -> Self {
        let requests = vec![Request { step, bytes, placeholders: Vec::new() }];
        Self { names: Names::ONE_KEY, requests, deferred: None }
    }

    pub fn steps(&self) -> usize {
        self.requests.len()
    }

    /// `WAIT` needs no round trip of its own: it is sent with the write before it.
    pub fn is_sent_with_previous(&self, step: usize) -> bool {
        self.requests.get(step).is_some_and(|at| is_wait(&at.step))
    }

    pub fn write(&self, step: usize, call: u64, out: &mut Vec<u8>) {
        let request = &self.requests[step];
        let start = out.len();
        out.extend_from_slice(&request.bytes);
        for &(placeholder, end) in &request.placeholders {
            let text = &mut out[..start + end];
            match placeholder {
                Placeholder::Key => write_digits::<10>(text, 6, self.names.key_of(call)),
                Placeholder::Unique(factor) => {
                    write_digits::<16>(text, 16, call.wrapping_mul(factor))
                }
                Placeholder::Count => write_digits::<10>(text, 10, call),
            }
        }
    }

    pub fn check(&self, step: usize, reply: &[u8]) -> Result<()> {
        match &self.deferred {
            Some(deferred) if resp::is_nil(reply) => _ = deferred.fetch_add(1, Relaxed),
            Some(_) if reply[0] == b'$' => self.check_notify_reply(step, resp::body(reply))?,
            _ => self.check_reply(step, reply)?,
        }
        Ok(())
    }

    /// Waits for the replies that `NOTIFY` has deferred. The ID of each is its step.
    pub fn receive_deferred_replies(&self, subscriber: &mut Client) -> Result<()> {
        for _ in 0..self.deferred.as_ref().map_or(0, |count| count.swap(0, Relaxed)) {
            let message = subscriber.read();
            let text = message.array()[2].bytes();
            self.check_notify_reply(usize::from(text[0] - b'0'), &text[2..])?;
        }
        Ok(())
    }

    fn check_notify_reply(&self, step: usize, notify_reply: &[u8]) -> Result<()> {
        let reply = match notify_reply {
            b"_" => b"$-1\r\n".into(),
            [b'+', text @ ..] => {
                [format!("${}\r\n", text.len()).as_bytes(), text, b"\r\n"].concat()
            }
            error => error.to_vec(),
        };
        self.check_reply(step, &reply)
    }

    fn check_reply(&self, step: usize, reply: &[u8]) -> Result<()> {
        let (command, expect) = self.requests[step].step;
        expect
            .check(reply, self.names.value_bytes)
            .with_context(|| format!("wrong reply to `{command}`"))
    }
}

fn date_in(days: u64) -> String {
    (DateTime::<Utc>::from(SystemTime::now()).date_naive() + Days::new(days)).to_string()
}

fn is_wait((command, _): &Step) -> bool {
    command.starts_with("WAIT ")
}

fn build_arguments(
    node: &Node,
    command: &str,
    interface: Interface,
    step: usize,
) -> Result<Vec<String>> {
    let mut words = shlex::split(command).context("unbalanced quotes")?;
    words.retain(|word| word != "$async" || node.has_replica());
    if interface == Interface::Notify {
        let end = words.iter().position(|word| word == "ALSO").unwrap_or(words.len());
        words.splice(end..end, ["NOTIFY".into(), Plan::CHANNEL.into(), step.to_string()]);
    }
    if interface == Interface::Script && !command.starts_with('@') {
        words.swap(0, 1);
        words.splice(..0, ["@call".into(), "1".into()]);
    }
    if let Some(script) = words[0].strip_prefix('@') {
        let sha = node.load_script(script)?;
        words.splice(..1, ["EVALSHA".into(), sha]);
    }
    Ok(words)
}

fn encode(step: Step, words: &[String], names: &Names) -> Request {
    let mut text = format!("*{}\r\n", words.len());
    let mut placeholders = Vec::new();
    for word in words {
        let (word, placeholder) = names.expand(word);
        text += &format!("${}\r\n", word.len());
        placeholders.extend(placeholder.map(|(placeholder, end)| (placeholder, text.len() + end)));
        text += &word;
        text += "\r\n";
    }
    let bytes = text.into_bytes();
    Request { step, bytes, placeholders }
}

/// Overwrites the last `width` bytes of `text` with `number`.
fn write_digits<const BASE: u64>(text: &mut [u8], width: usize, mut number: u64) {
    for byte in text.iter_mut().rev().take(width) {
        *byte = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
}
