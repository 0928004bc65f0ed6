//! A server to measure, with its replica if it has one.

use std::cell::{RefCell, RefMut};
use std::time::Duration;

use anyhow::Result;
use harness::{Builder, Client, Sentinel, Server, wait_until};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::client::ConnectionGroup;
use crate::lua;
use crate::machine::parse_field;

pub struct Node {
    pub server: Server,
    replica: Option<Server>,
    _sentinel: Option<Server>,
    admin: RefCell<Client>,
}

impl Node {
    pub fn builder() -> Builder {
        Server::builder().module_args("diagnostics").config("maxclients 11000")
    }

    pub fn start_standalone() -> Self {
        Self::start(Self::builder())
    }

    pub fn start(builder: Builder) -> Self {
        Self::from_server(builder.start())
    }

    pub fn from_server(server: Server) -> Self {
        Self { admin: RefCell::new(server.client()), server, replica: None, _sentinel: None }
    }

    /// Starts a server with an AOF that has the `appendfsync` policy `fsync`, and an in-sync
    /// replica.
    pub fn start_replicated(fsync: &str) -> Self {
        let mut node = Self::start(
            Self::builder()
                .config("appendonly yes")
                .config(format!("appendfsync {fsync}"))
                // A rewrite would be charged to whichever contender was running.
                .config("auto-aof-rewrite-percentage 0"),
        );
        // Attached directly: the harness's own replica connects through a proxy, which adds
        // latency.
        let replica =
            Self::builder().config(format!("replicaof 127.0.0.1 {}", node.server.port())).start();
        replica.wait_for_sync(&node.server);
        node.admin().wait_for_info("serialock_replicas_in_sync", 1);
        node.replica = Some(replica);
        node
    }

    /// Starts a server with a replica, and a Sentinel that monitors both.
    pub fn start_with_sentinel(builder: Builder) -> Self {
        let Sentinel { server, mut nodes, .. } = Sentinel::start(builder, 1);
        Self { replica: nodes.pop(), _sentinel: Some(server), ..Self::from_server(nodes.remove(0)) }
    }

    pub fn has_replica(&self) -> bool {
        self.replica.is_some()
    }

    pub fn admin(&self) -> RefMut<'_, Client> {
        self.admin.borrow_mut()
    }

    pub fn get_info(&self, field: &str) -> f64 {
        self.admin().get_info_int(field) as f64
    }

    /// Returns the microseconds of each entry of the slow log, newest first.
    pub fn read_slow_log(&self) -> Vec<i64> {
        let slow_log = self.admin().call("SLOWLOG GET -1");
        slow_log.array().iter().map(|entry| entry.array()[2].int()).collect()
    }

    pub fn connect_group(&self, clients: usize) -> Result<ConnectionGroup> {
        ConnectionGroup::connect(self.server.port(), clients)
    }

    pub fn has_command(&self, command: &str) -> bool {
        !self.admin().call(format!("COMMAND INFO {command}")).array()[0].is_nil()
    }

    /// Whether each of the commands accepts `NOTIFY`, which cannot be combined with `COUNT`.
    pub fn supports_notify<T>(&self, steps: &[(&str, T)]) -> bool {
        steps.iter().filter(|(command, _)| !command.starts_with("WAIT ")).all(|(command, _)| {
            let name = command.split(' ').next().unwrap_or_default();
            let docs = self.admin().call_args(&["COMMAND", "DOCS", name]);
            format!("{docs:?}").contains("NOTIFY") && !command.contains(" COUNT ")
        })
    }

    pub fn load_script(&self, name: &str) -> Result<String> {
        let source = lua::get_source(name)?;
        Ok(self.admin().call_args(&["SCRIPT", "LOAD", source]).text())
    }

    /// `used_memory` minus the connections' buffers, after the server's cron has run.
    pub fn measure_memory(&self) -> f64 {
        std::thread::sleep(Duration::from_millis(250));
        let replies = self.admin().pipeline(["CLIENT LIST", "INFO memory"]);
        let clients = replies[0].text();
        let buffers = clients.split(' ').filter_map(|at| at.strip_prefix("tot-mem="));
        let bytes = |number: &str| number.parse::<f64>().expect("a count of bytes");
        let used = parse_field(&replies[1].text(), "used_memory").map(bytes);
        used.expect("INFO has it") - buffers.map(bytes).sum::<f64>()
    }

    pub fn restart(&mut self) {
        self.server.restart();
        self.admin = RefCell::new(self.server.client());
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.server.pid() as i32)
    }

    /// The result of `work`, and the nanoseconds of CPU that all the server's threads spent on it.
    pub fn measure_cpu<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
        let start = self.read_cpu_time()?;
        let result = work()?;
        Ok((result, (self.read_cpu_time()? - start).as_nanos() as f64))
    }

    /// The kernel's count is exact only for a sleeping thread; a running one lags by up to a tick.
    fn read_cpu_time(&self) -> Result<Duration> {
        if let Some(replica) = &self.replica {
            // Polls the replica, so that the polling costs the primary almost nothing.
            let written = self.admin().call("ROLE").array()[1].int();
            let mut client = replica.client();
            wait_until("the replica catches up", || {
                client.get_info_int("slave_repl_offset") >= written
            });
        }
        std::thread::sleep(Duration::from_micros(500));
        Ok(clock_getcpuclockid(self.pid())?.now()?.into())
    }
}
