//! The servers' default timeouts, or shortened ones.

use std::time::{Duration, Instant};

use harness::{Builder, Cluster, Sentinel, wait_until};

use crate::{LONG_GRACE, builder};

#[derive(Clone, Copy, PartialEq)]
pub enum TimingProfile {
    Shortened,
    Default,
}

impl TimingProfile {
    pub fn choose<T>(self, shortened: T, default: T) -> T {
        if self == Self::Shortened { shortened } else { default }
    }

    pub fn builder(self) -> Builder {
        builder().config(self.choose(LONG_GRACE, ""))
    }

    /// Starts three Sentinels, which reach each server through its proxy.
    pub fn start_sentinel(self, node: &Builder, replicas: usize) -> Sentinel {
        self.start_sentinel_with(&Sentinel::builder(), node, replicas)
    }

    pub fn start_sentinel_with(
        self,
        sentinel: &Builder,
        node: &Builder,
        replicas: usize,
    ) -> Sentinel {
        let replica_set = Sentinel::start_with_quorum(sentinel, 3, node, replicas);
        if self == Self::Shortened {
            replica_set.shorten_periods();
            // A split vote is retried after twice this timeout.
            replica_set.set("failover-timeout 3000");
        }
        replica_set
            .nodes
            .iter()
            .for_each(|node| node.client().wait_for_info("serialock_arbiter_voters", 3));
        replica_set
    }

    /// Waits until Sentinel has replaced the primary `old`, and returns the new one.
    pub fn wait_for_successor(self, replica_set: &Sentinel, old: usize) -> usize {
        if self == Self::Shortened {
            replica_set.set("down-after-milliseconds 1000");
        } else {
            let started = Instant::now();
            // A split vote is retried only after six minutes.
            while replica_set.primary() == old && started.elapsed() < Duration::from_secs(400) {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        wait_until("Sentinel replaces the primary", || replica_set.primary() != old);
        replica_set.set("down-after-milliseconds 30000");
        replica_set.primary()
    }

    /// Three primaries with a replica each.
    pub fn start_cluster(self) -> Cluster {
        let cluster = Cluster::start(
            self.builder().config(self.choose("cluster-node-timeout 4000", "")),
            3,
            1,
        );
        cluster
            .nodes
            .iter()
            .for_each(|node| node.client().wait_for_info("serialock_arbiter_voters", 3));
        cluster
    }

    /// Load inflates every duration, so a shortened run shows only that `replica-grace` did not
    /// have to expire.
    #[track_caller]
    pub fn assert_within(self, description: &str, time: Duration, limit: Duration) {
        println!("{description}: {time:.2?}");
        assert!(time <= self.choose(Duration::from_secs(25), limit), "{description}: {time:?}");
    }
}
