//! One connection. Error replies are values; only an I/O error or a timeout panics.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use crate::{DEFAULT_TIMEOUT, Reply, Subscriber, WaitMode, notify, wait_until};

type ConnectionHook = Box<dyn Fn(&mut Client) -> io::Result<()>>;

thread_local! {
    static CONNECTION_HOOK: RefCell<Option<ConnectionHook>> = const { RefCell::new(None) };
}

/// Runs `hook` on each connection that this thread opens from now on, for example to log in.
pub fn set_connection_hook(hook: impl Fn(&mut Client) -> io::Result<()> + 'static) {
    CONNECTION_HOOK.set(Some(Box::new(hook)));
}

/// A command is either a line, split at spaces with shell-like quoting
/// (`JOB.CLAIM j t CRON '0 * * * *'`), or a slice of byte strings (the `*_args` methods).
pub struct Client {
    stream: TcpStream,
    parser: redis::Parser,
    mode: WaitMode,
    subscriber: Option<Box<Subscriber>>,
    /// For each unread reply, whether the wait mode added `NOTIFY` to its command.
    notified: VecDeque<bool>,
    /// Whether the next reply arrives through `subscriber`.
    is_deferred: bool,
}

impl Client {
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::try_connect(port).expect("connect to the server")
    }

    pub fn try_connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(DEFAULT_TIMEOUT))?;
        stream.set_write_timeout(Some(DEFAULT_TIMEOUT))?;
        let (parser, mode) = (redis::Parser::new(), WaitMode::current());
        let mut client = Self {
            stream,
            parser,
            mode,
            subscriber: None,
            notified: VecDeque::new(),
            is_deferred: false,
        };
        CONNECTION_HOOK
            .with_borrow(|hook| hook.as_ref().map_or(Ok(()), |hook| hook(&mut client)))?;
        Ok(client)
    }

    /// Switches the connection to RESP3.
    pub fn resp3(mut self) -> Self {
        assert_eq!(self.call("HELLO 3").field("proto"), 3);
        self
    }

    /// Replaces the read timeout, which starts as [`DEFAULT_TIMEOUT`].
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.stream.set_read_timeout(Some(timeout)).expect("set the read timeout");
        if let Some(subscriber) = &mut self.subscriber {
            subscriber.client.set_timeout(timeout);
        }
    }

    #[track_caller]
    pub fn call(&mut self, line: impl AsRef<str>) -> Reply {
        match self.try_call(&line) {
            Ok(reply) => reply,
            Err(error) => panic!("no reply to `{}`: {error}", line.as_ref()),
        }
    }

    #[track_caller]
    pub fn call_args(&mut self, args: &[impl AsRef<[u8]>]) -> Reply {
        self.send_args(args);
        self.read()
    }

    /// For a server that may die or hang. After an error, drop the client.
    pub fn try_call(&mut self, line: impl AsRef<str>) -> io::Result<Reply> {
        self.try_send(line)?;
        self.try_read()
    }

    pub fn try_send(&mut self, line: impl AsRef<str>) -> io::Result<()> {
        let mut arguments = split_arguments(line.as_ref());
        let is_notified = notify::is_blocking_command(&arguments) && self.mode.resolve();
        if is_notified {
            let subscriber = match self.subscriber.take() {
                Some(subscriber) => subscriber,
                None => Box::new(Subscriber::try_connect(self.stream.peer_addr()?.port())?),
            };
            let at = arguments.iter().position(|word| word == "ALSO").unwrap_or(arguments.len());
            arguments.splice(at..at, ["NOTIFY", &subscriber.channel, "1"].map(String::from));
            self.subscriber = Some(subscriber);
        }
        self.notified.push_back(is_notified);
        self.stream.write_all(&encode_command(&arguments))
    }

    /// Calls, and asserts the reply `OK`.
    #[track_caller]
    pub fn assert_ok(&mut self, line: impl AsRef<str>) {
        assert_eq!(self.call(&line), "OK", "reply to `{}`", line.as_ref());
    }

    /// Sends without reading, for a call that blocks. [`Self::read`] gets the reply.
    #[track_caller]
    pub fn send(&mut self, line: impl AsRef<str>) {
        self.try_send(line).expect("send a command");
    }

    #[track_caller]
    pub fn send_args(&mut self, args: &[impl AsRef<[u8]>]) {
        self.notified.push_back(false);
        self.stream.write_all(&encode_command(args)).expect("send a command");
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("read a reply")
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        if !self.is_deferred {
            let reply = self.read_from_socket()?;
            if self.notified.pop_front() != Some(true) {
                return Ok(reply);
            }
            match reply.into_immediate_reply() {
                Some(answer) => return Ok(answer),
                None => self.is_deferred = true,
            }
        }
        let (_, answer) =
            self.subscriber.as_mut().expect("a deferred reply has a subscriber").try_receive()?;
        self.is_deferred = false;
        Ok(answer)
    }

    /// If the wait mode added `NOTIFY` to the last call, asserts that its reply is deferred.
    /// Returns whether the next reply is deferred.
    #[track_caller]
    pub(crate) fn is_deferred(&mut self) -> bool {
        if self.notified.pop_front_if(|is_notified| *is_notified).is_some() {
            self.read_from_socket().expect("read a reply").assert_nil();
            self.is_deferred = true;
        }
        self.is_deferred
    }

    fn read_from_socket(&mut self) -> io::Result<Reply> {
        match self.parser.parse_value(&self.stream) {
            Ok(value) => Ok(value.into()),
            Err(error) if error.is_timeout() => Err(io::ErrorKind::TimedOut.into()),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// The next reply, or `None` if `timeout` expires. The reply can still be read later.
    #[track_caller]
    pub fn read_within(&mut self, timeout: Duration) -> Option<Reply> {
        let previous = self.stream.read_timeout().ok().flatten().unwrap_or(DEFAULT_TIMEOUT);
        self.set_timeout(timeout);
        let outcome = self.try_read();
        self.set_timeout(previous);
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => None,
            outcome => Some(outcome.expect("read a reply")),
        }
    }

    /// Whether unread bytes have arrived on the socket. Never blocks.
    pub fn has_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.stream).expect("query the socket with FIONREAD") > 0
    }

    /// Sends every line in one write, then reads every reply.
    #[track_caller]
    pub fn pipeline(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Reply> {
        let commands: Vec<_> =
            lines.into_iter().map(|line| encode_command(&split_arguments(line.as_ref()))).collect();
        self.stream.write_all(&commands.concat()).expect("send a pipeline");
        commands.iter().map(|_| self.read()).collect()
    }

    /// Pipelines in chunks of 50: Valkey 9.1.0 can stall a long pipeline behind any command that
    /// blocks.
    #[track_caller]
    pub fn pipeline_in_chunks(&mut self, lines: &[impl AsRef<str>]) -> Vec<Reply> {
        lines.chunks(50).flat_map(|part| self.pipeline(part)).collect()
    }

    /// Runs the lines between `MULTI` and `EXEC`, and returns the reply to `EXEC`.
    #[track_caller]
    pub fn multi(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Reply {
        self.assert_ok("MULTI");
        self.pipeline(lines);
        self.call("EXEC")
    }

    /// Runs one command from a Lua script, declaring its first argument as the key.
    #[track_caller]
    pub fn eval(&mut self, line: impl AsRef<str>) -> Reply {
        let mut arguments = split_arguments(line.as_ref());
        arguments.swap(0, 1);
        let script = "return redis.pcall(ARGV[1], KEYS[1], unpack(ARGV, 2))";
        self.call_args(&[["EVAL", script, "1"].map(String::from).to_vec(), arguments].concat())
    }

    /// One field of `INFO everything`, such as `role` or `serialock_waiters`.
    #[track_caller]
    pub fn get_info(&mut self, field: &str) -> String {
        match self.try_get_info(field) {
            Some(value) => value,
            None => panic!("INFO has no field {field}"),
        }
    }

    #[track_caller]
    pub fn try_get_info(&mut self, field: &str) -> Option<String> {
        let section = if field.starts_with("serialock_") { "serialock" } else { "everything" };
        let info = self.call_args(&["INFO", section]);
        assert!(info.code().is_none(), "INFO failed: {info:?}");
        info.find_info_field(field)
    }

    #[track_caller]
    pub fn get_info_int(&mut self, field: &str) -> i64 {
        self.get_info(field).parse().expect("an integer in INFO")
    }

    /// Polls until an `INFO` field has this value.
    #[track_caller]
    pub fn wait_for_info(&mut self, field: &str, value: impl ToString) {
        let value = value.to_string();
        wait_until(&format!("{field} is {value}"), || {
            self.try_get_info(field).as_ref() == Some(&value)
        });
    }

    /// The server's major and minor version; Valkey reports the Redis it descends from, 7.2.
    pub fn version(&mut self) -> (u32, u32) {
        let version = self.get_info("redis_version");
        let mut parts = version.split('.').map(|part| part.parse().expect("a version number"));
        (parts.next().unwrap(), parts.next().unwrap())
    }
}

fn split_arguments(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| panic!("unbalanced quotes in `{line}`"))
}

fn encode_command(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut command = redis::Cmd::new();
    for arg in args {
        command.arg(arg.as_ref());
    }
    command.get_packed_command()
}
