//! Deferred replies, and running one test with blocked calls, with `NOTIFY`, and with both.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use crate::{Client, Reply, generate_token};

/// The commands to which a [`WaitMode`] adds `NOTIFY`.
const BLOCKING_COMMANDS: [&str; 4] = ["LOCK.ACQUIRE", "LOCK.EXTEND", "CACHE.GET", "SERIAL.NEXT"];

/// How the clients that a thread creates wait. [`Client`] returns the same replies in every mode.
#[derive(Clone, Copy)]
pub enum WaitMode {
    Blocked,
    Notified,
    /// Clients alternate between blocking and `NOTIFY`.
    Mixed,
}

thread_local! {
    static MODE: Cell<WaitMode> = const { Cell::new(WaitMode::Blocked) };
    static LAST_WAS_NOTIFIED: Cell<bool> = const { Cell::new(false) };
}

impl WaitMode {
    pub fn run(self, test: impl FnOnce()) {
        let previous = MODE.replace(self);
        test();
        MODE.set(previous);
    }

    pub(crate) fn current() -> Self {
        MODE.get()
    }

    /// Resolves `Mixed` for one client, and returns whether that client uses `NOTIFY`.
    pub(crate) fn resolve(&mut self) -> bool {
        if let Self::Mixed = self {
            let is_notified = !LAST_WAS_NOTIFIED.replace(!LAST_WAS_NOTIFIED.get());
            *self = if is_notified { Self::Notified } else { Self::Blocked };
        }
        matches!(self, Self::Notified)
    }
}

/// Generates three tests from each function, one for each [`WaitMode`].
#[macro_export]
macro_rules! test_each_wait_mode {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            $crate::test_each_wait_mode!(@ $test: blocked Blocked, notified Notified, mixed Mixed);
        }
    )*};
    (@ $test:ident: $($name:ident $mode:ident),*) => {$(
        #[test]
        fn $name() {
            $crate::WaitMode::$mode.run(super::$test);
        }
    )*};
}

pub(crate) fn is_blocking_command(arguments: &[String]) -> bool {
    arguments.first().is_some_and(|name| BLOCKING_COMMANDS.contains(&name.as_str()))
        && !arguments.iter().any(|word| word == "COUNT" || word == "NOTIFY")
}

/// A connection that receives deferred replies on its own channel.
pub struct Subscriber {
    pub client: Client,
    pub channel: String,
}

impl Subscriber {
    /// In a cluster, the channel is in one of the node's slots.
    pub fn try_connect(port: u16) -> io::Result<Self> {
        let mut client = Client::try_connect(port)?;
        let is_cluster = client.try_call("INFO cluster")?.text().contains("cluster_enabled:1");
        let subscribe = if is_cluster { "SSUBSCRIBE" } else { "SUBSCRIBE" };
        for _ in 0..1000 {
            let channel = format!("answers:{}", generate_token());
            if client.try_call(format!("{subscribe} {channel}"))?.code().is_none() {
                return Ok(Self { client, channel });
            }
        }
        Err(io::Error::other("the node serves no slot"))
    }

    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::try_connect(port).expect("subscribe")
    }

    /// Receives the next request ID and its reply, decoded to the form that a blocked call gets.
    pub fn try_receive(&mut self) -> io::Result<(String, Reply)> {
        let message = self.client.try_read()?;
        match message.array() {
            [kind, _, text] if *kind == "message" || *kind == "smessage" => {
                let space = text.bytes().iter().position(|byte| *byte == b' ').expect("a space");
                let (id, answer) = text.bytes().split_at(space);
                Ok((String::from_utf8_lossy(id).into(), decode_notify_reply(&answer[1..])))
            }
            _ => Err(io::Error::other(format!("the subscription ended: {message:?}"))),
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> (String, Reply) {
        self.try_receive().expect("receive a deferred reply")
    }

    #[track_caller]
    pub fn assert_no_message(&mut self) {
        assert_eq!(self.client.read_within(Duration::from_millis(50)), None);
    }
}

impl Reply {
    /// Decodes the reply to a call with `NOTIFY` to the form that a blocked call gets; `None` if it
    /// is deferred.
    #[track_caller]
    pub fn into_immediate_reply(self) -> Option<Reply> {
        match self {
            Self::Nil => None,
            Self::Text(answer) => Some(decode_notify_reply(&answer)),
            other => Some(other),
        }
    }
}

#[track_caller]
fn decode_notify_reply(answer: &[u8]) -> Reply {
    match answer {
        b"_" => Reply::Nil,
        [b'+', text @ ..] => Reply::Text(text.into()),
        [b'-', error @ ..] => Reply::Error(String::from_utf8_lossy(error).into()),
        _ => panic!("invalid NOTIFY reply: {}", answer.escape_ascii()),
    }
}
