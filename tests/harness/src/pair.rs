//! A primary and its in-sync replica, for testing which replies wait for replication.

use std::time::Duration;

use crate::{Builder, DEFAULT_TIMEOUT, Replica, Reply, Server, assert_same_data};

pub struct Pair {
    pub primary: Server,
    pub replica: Replica,
}

impl Pair {
    /// Two default servers. See [`Self::start_with`].
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(Server::builder())
    }

    /// Two servers with the same settings and clock. `confirm-timeout` is [`DEFAULT_TIMEOUT`].
    #[track_caller]
    pub fn start_with(builder: Builder) -> Self {
        // A clock jump must not time out the replication link.
        let builder = builder.config("repl-timeout 1000000000");
        let primary = builder.clone().start();
        let replica = Replica::start(builder, &primary);
        let pair = Self { primary, replica };
        pair.set_confirm_timeout(DEFAULT_TIMEOUT.as_millis());
        pair
    }

    /// Partitions the replica from the primary, and sets `confirm-timeout` to 100 ms.
    #[track_caller]
    pub fn partition_replica(&self) {
        self.replica.proxy.black_hole();
        self.set_confirm_timeout(100);
    }

    #[track_caller]
    pub fn restore_replica_link(&self) {
        self.set_confirm_timeout(DEFAULT_TIMEOUT.as_millis());
        self.replica.proxy.restore();
    }

    /// Asserts that the call and its resend get `NOREPLICAS` while the replica is partitioned, and
    /// that a third attempt stays pending until the replica acknowledges. Returns that attempt's
    /// reply.
    #[track_caller]
    pub fn call_and_assert_confirmation(&self, line: impl AsRef<str>) -> Reply {
        self.partition_replica();
        for _ in 0..2 {
            let reply = self.primary.client().call(&line);
            reply.assert_error("NOREPLICAS", "resend");
        }
        self.set_confirm_timeout(DEFAULT_TIMEOUT.as_millis());
        let mut caller = self.primary.start_waiter(&line);
        caller.assert_still_waiting();
        self.restore_replica_link();
        caller.read()
    }

    #[track_caller]
    fn set_confirm_timeout(&self, ms: u128) {
        let setting = format!("CONFIG SET serialock.confirm-timeout {ms}");
        self.primary.client().assert_ok(setting);
    }
}

/// Runs `write` on a clock frozen at `start`, and asserts the same digest on a replica, after a
/// crash and an AOF replay an hour later, after a rewrite and another hour, and after an RDB
/// reload. Then runs `check` on the restored server. Runs with and without the AOF's RDB preamble.
#[track_caller]
pub fn assert_durable(start: &str, write: impl Fn(&Server), check: impl Fn(&Server)) {
    for preamble in ["yes", "no"] {
        let builder = Server::builder()
            .clock_at(start)
            .config("appendonly yes\nappendfsync no\nserialock.replica-grace 0")
            .config(format!("aof-use-rdb-preamble {preamble}"));
        let Pair { mut primary, replica } = Pair::start_with(builder);
        write(&primary);
        assert_same_data(&primary, &replica);
        drop(replica);
        let digest = primary.digest();
        for rewritten in [false, true] {
            if rewritten {
                primary.rewrite_aof();
            }
            primary.kill();
            primary.clock().advance(Duration::from_secs(3600));
            primary.restart();
            assert_eq!(
                primary.digest(),
                digest,
                "AOF replay: rewritten {rewritten}, preamble {preamble}"
            );
        }
        // Only with the preamble, so that `check` also sees data restored from commands alone.
        if preamble == "yes" {
            primary.client().assert_ok("DEBUG RELOAD");
            assert_eq!(primary.digest(), digest, "RDB reload");
        }
        check(&primary);
    }
}
