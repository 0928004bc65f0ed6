//! The fault types and their seeded schedule.

use std::time::Duration;

use fastrand::Rng;

/// `replica-grace`. A replica that caused an outage can rejoin after a third of it.
pub const GRACE: Duration = Duration::from_secs(9);
pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// `kill -9`, then a restart before any failover.
    KillPrimary,
    KillReplica,
    /// Like `KillPrimary`, and the redo log is lost.
    CutPrimaryPower,
    /// A clean shutdown and a start.
    RestartPrimary,
    RestartReplica,
    FlushAll,
    /// `SIGSTOP`, then `SIGCONT`.
    FreezePrimary,
    FreezeReplica,
    /// `CLIENT PAUSE WRITE`.
    PauseWrites,
    CutReplicaLink,
    /// `SENTINEL FAILOVER`, with clients still on the old primary.
    SentinelFailover,
    /// Sentinel replaces a killed primary, which then starts again as a primary.
    SentinelFailoverAfterKill,
    /// Sentinel replaces a primary that only its clients can reach.
    SentinelFailoverInPartition,
    /// `CLUSTER FAILOVER`.
    ClusterFailover,
    /// The Cluster replaces a killed primary, which then restarts.
    ClusterFailoverAfterKill,
    /// `CLUSTER FAILOVER FORCE` while the primary is frozen; it resumes unaware of the failover.
    ClusterFailoverInFreeze,
    /// `CLUSTER FAILOVER TAKEOVER` by a replica whose link has been down for a while.
    ClusterFailoverOnCutLink,
    Reshard,
    /// `kill -9` of a replica, until the primary has evicted it.
    LoseReplica,
    /// A fault of the primary, while a replica is down or frozen.
    FailPrimaryAndReplica,
    /// The primary evicts its replicas and is killed, and one of them is promoted.
    PromoteStaleReplica,
    /// Like `SentinelFailoverInPartition`, for longer than `replica-grace`.
    SentinelFailoverInLongPartition,
    /// Sentinel replaces a killed primary, which then starts with an empty directory.
    SentinelFailoverAfterWipe,
    /// Sentinel replaces a frozen primary, which resumes unaware of the failover.
    SentinelFailoverInFreeze,
    /// The primary goes on without replicas that cannot reach it, is killed, and is replaced.
    SentinelFailoverOnCutLinks,
    /// `kill -9`, then a start with an empty directory before any failover.
    WipePrimary,
    WipeReplica,
    WipeAllServers,
    RestartSentinel,
    /// A replica reaches no other pod, until the primary has evicted it.
    PartitionReplica,
    /// Sentinel replaces a primary that reaches its clients, and at most one Sentinel and one replica.
    PartitionPrimary,
    /// The primary evicts its replicas, loses the Sentinels too, and keeps running while it is replaced.
    PartitionPrimaryAfterEviction,
}

impl Fault {
    /// These take many seconds each, so only the full run has them.
    pub const LONG: &[Self] = &[
        Self::LoseReplica,
        Self::FailPrimaryAndReplica,
        Self::PromoteStaleReplica,
        Self::SentinelFailoverInLongPartition,
    ];

    /// After any other fault, doubt about the replica set would be an unnecessary outage.
    pub fn may_cause_doubt(self) -> bool {
        matches!(
            self,
            Self::PromoteStaleReplica
                | Self::ClusterFailoverOnCutLink
                | Self::SentinelFailoverOnCutLinks
                | Self::PartitionPrimaryAfterEviction
                | Self::WipePrimary
                | Self::WipeAllServers
                // In these, a client presents the new primary's checkpoint to the old one.
                | Self::SentinelFailoverInFreeze
                | Self::PartitionPrimary
        )
    }

    pub const PRIMARY_FAULTS: &[Self] = &[
        Self::KillPrimary,
        Self::RestartPrimary,
        Self::FlushAll,
        Self::FreezePrimary,
        Self::PauseWrites,
    ];

    pub const REPLICA_FAULTS: &[Self] =
        &[Self::KillReplica, Self::RestartReplica, Self::FreezeReplica, Self::CutReplicaLink];
}

/// Each of `specific` once, so that a short run covers them; then endless shuffled batches with
/// `specific` twice and `common` once.
pub fn generate_schedule(
    specific: Vec<Fault>,
    common: &[Fault],
    mut rng: Rng,
) -> impl Iterator<Item = Fault> {
    let batch = [&specific, &specific, common].concat();
    let batches = std::iter::once(specific).chain(std::iter::repeat(batch));
    batches.flat_map(move |mut batch| {
        rng.shuffle(&mut batch);
        batch
    })
}

/// Sleeps for the duration of a fault: sometimes longer than `confirm-timeout`, always far shorter
/// than `replica-grace`.
pub fn sleep_for_fault_duration(rng: &mut Rng) {
    let max_ms = if rng.u8(..4) == 0 { 1400 } else { 400 };
    std::thread::sleep(Duration::from_millis(rng.u64(max_ms / 4..max_ms)));
}
