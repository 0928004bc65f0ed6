//! A network namespace for the whole test, in which routing rules drop the packets between pods.

use std::io::Write;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

/// Set only in the child process, to the name of its parent's network namespace.
const PARENT_VARIABLE: &str = "CHAOS_PARENT_NAMESPACE";

/// Proof that this process is in a network namespace of its own.
#[derive(Clone, Copy)]
pub struct Network(());

impl Network {
    /// Runs `test` in a child process, since a process with threads cannot enter a user namespace.
    pub fn run_test(test: fn(Self)) {
        let namespace = fs::read_link("/proc/self/ns/net").expect("read the network namespace");
        if let Some(parent_namespace) = env::var_os(PARENT_VARIABLE) {
            assert_ne!(namespace, parent_namespace, "unshare made no network namespace");
            let network = Self(());
            // The rule for local addresses comes first by default.
            network
                .run_ip_commands("link set lo up\nrule add pref 2 table local\nrule del pref 0\n");
            return test(network);
        }
        let status = Command::new("unshare")
            .args(["--map-root-user", "--net"])
            .arg(env::current_exe().expect("find the test program"))
            .args(["--ignored", "--nocapture", "--exact"])
            .arg(thread::current().name().expect("a test's thread has the test's name"))
            .env(PARENT_VARIABLE, namespace)
            .status();
        assert!(status.expect("run unshare").success());
    }

    /// Drops, or stops dropping, all packets in both directions between each pair of addresses.
    pub fn set_blocked(self, pairs: &[(Ipv4Addr, Ipv4Addr)], is_blocked: bool) {
        let verb = if is_blocked { "add" } else { "del" };
        let routes = pairs.iter().flat_map(|&(left, right)| [(left, right), (right, left)]);
        let rules =
            routes.map(|(from, to)| format!("rule {verb} pref 1 from {from} to {to} blackhole\n"));
        self.run_ip_commands(&String::from_iter(rules));
    }

    fn run_ip_commands(self, commands: &str) {
        let child = Command::new("ip").args(["-batch", "-"]).stdin(Stdio::piped()).spawn();
        let mut child = child.expect("run ip, from iproute2");
        child.stdin.take().unwrap().write_all(commands.as_bytes()).expect("write to ip");
        assert!(child.wait().expect("wait for ip").success(), "ip failed on:\n{commands}");
    }
}
