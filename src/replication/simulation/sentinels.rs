//! A model of three Sentinels: their hellos, query replies and failovers.

use super::deployment::{Deployment, ProtocolVariant, SERVER_COUNT, STEP_MS};
use super::server::get_address;
use crate::replication::protocol::{LivenessReport, PrimaryVote, TIMING};
use crate::time::clock::{Millis, Uptime};

const HELLO_INTERVAL_MS: Millis = 2000;
const PING_INTERVAL_MS: Millis = 1000;
/// How long a server may have the wrong role before Sentinel corrects it.
const RECONFIGURE_DELAY_MS: Millis = 8000;
const NAMES: [&str; SERVER_COUNT] = ["a", "b", "c"];

#[derive(Clone, Copy, Default)]
struct Sentinel {
    primary: usize,
    config_epoch: u64,
    primary_seen_at: Uptime,
    phase: Millis,
    wrong_since: [Option<Uptime>; SERVER_COUNT],
    failover: Option<Failover>,
}

#[derive(Clone, Copy)]
struct Failover {
    promoted: usize,
    config_epoch: u64,
    /// The leader learns that the promotion has worked only from its next `INFO`.
    announced_at: Uptime,
}

pub struct Sentinels {
    sentinels: [Sentinel; SERVER_COUNT],
    down_after: Millis,
    last_epoch: u64,
    promoted_at: Uptime,
}

impl Sentinels {
    pub fn new(deployment: &mut Deployment, down_after: Millis) -> Self {
        let sentinels = [(); SERVER_COUNT].map(|()| Sentinel {
            primary_seen_at: deployment.now,
            phase: deployment.rng.i64(0..HELLO_INTERVAL_MS / STEP_MS) * STEP_MS,
            ..Sentinel::default()
        });
        Self { sentinels, down_after, last_epoch: 0, promoted_at: Uptime(0) }
    }

    pub fn get_primary_index(&self) -> usize {
        self.sentinels
            .iter()
            .max_by_key(|sentinel| sentinel.config_epoch)
            .expect("there are three")
            .primary
    }

    /// Promotes any replica that the leader reaches. Sentinel prefers the one that is furthest ahead,
    /// unless priorities say otherwise.
    pub fn fail_over(&mut self, leader: usize, deployment: &mut Deployment) {
        let old = self.sentinels[leader].primary;
        let candidates: Vec<_> = (0..SERVER_COUNT)
            .filter(|&server| server != old && deployment.can_reach(SERVER_COUNT + leader, server))
            .collect();
        let Some(promoted) = deployment.rng.choice(candidates) else { return };
        // A server that restarts has a Sentinel's connection before it has that Sentinel's orders.
        deployment.servers[promoted]
            .get_running_process()
            .expect("it was reached")
            .node
            .get_quorum_at(deployment.now)
            .set_connected_count(SERVER_COUNT);
        deployment.set_primary(promoted, None);
        self.last_epoch += 1;
        let announced_at = deployment.now + deployment.rng.i64(200..1400);
        self.sentinels[leader].failover =
            Some(Failover { promoted, config_epoch: self.last_epoch, announced_at });
        self.promoted_at = deployment.now;
    }

    pub fn step(&mut self, deployment: &mut Deployment) {
        for index in 0..SERVER_COUNT {
            self.monitor_primary(index, deployment);
            self.reconfigure_replicas(index, deployment);
            if deployment.variant != ProtocolVariant::GraceOnly {
                self.send_votes(index, deployment);
            }
        }
        // The leader was cut off as it promoted, so the majority itself names the wrong server.
        let unaware = self
            .sentinels
            .iter()
            .filter(|sentinel| sentinel.config_epoch < self.last_epoch)
            .count();
        deployment.is_unrecoverable |=
            unaware >= 2 && deployment.now > self.promoted_at + TIMING.failover_propagation;
        let leader = deployment.rng.usize(..SERVER_COUNT);
        let agrees = |other: &usize| {
            deployment.partitions[SERVER_COUNT + leader][SERVER_COUNT + other] == 0
                && self.sentinels[*other].config_epoch == self.sentinels[leader].config_epoch
                && deployment.now > self.sentinels[*other].primary_seen_at + self.down_after
        };
        if deployment.now >= self.promoted_at + 4000
            && agrees(&leader)
            && (0..SERVER_COUNT).filter(agrees).count() >= 2
        {
            self.fail_over(leader, deployment);
        }
    }

    fn monitor_primary(&mut self, index: usize, deployment: &mut Deployment) {
        let (now, own) = (deployment.now, &mut self.sentinels[index]);
        let is_primary = deployment.servers[own.primary].primary_index.is_none();
        if (now + own.phase).0 % PING_INTERVAL_MS == 0
            && is_primary
            && deployment.can_reach(SERVER_COUNT + index, own.primary)
        {
            own.primary_seen_at = now;
        }
        if let Some(Failover { promoted, config_epoch, .. }) =
            own.failover.take_if(|failover| now >= failover.announced_at)
        {
            let old = std::mem::replace(&mut own.primary, promoted);
            (own.config_epoch, own.primary_seen_at, own.wrong_since) =
                (config_epoch, now, [Some(Uptime(0)); SERVER_COUNT]);
            own.wrong_since[old] = None;
        }
        let own = *own;
        for (other, sentinel) in self.sentinels.iter_mut().enumerate() {
            let receives_hello = (now + own.phase).0 % HELLO_INTERVAL_MS == 0
                && deployment.partitions[SERVER_COUNT + index][SERVER_COUNT + other] == 0;
            if receives_hello && own.config_epoch > sentinel.config_epoch {
                (sentinel.primary, sentinel.config_epoch, sentinel.primary_seen_at) =
                    (own.primary, own.config_epoch, now);
                sentinel.wrong_since = [None; SERVER_COUNT];
            }
        }
    }

    fn reconfigure_replicas(&mut self, index: usize, deployment: &mut Deployment) {
        let own = &mut self.sentinels[index];
        let is_sane = deployment.can_reach(SERVER_COUNT + index, own.primary)
            && deployment.servers[own.primary].primary_index.is_none();
        for server in (0..SERVER_COUNT).filter(|server| *server != own.primary) {
            let is_wrong = deployment.servers[server].primary_index != Some(own.primary)
                && deployment.can_reach(SERVER_COUNT + index, server);
            let since = &mut own.wrong_since[server];
            *since = is_wrong.then(|| since.unwrap_or(deployment.now));
            if is_sane && since.is_some_and(|since| deployment.now > since + RECONFIGURE_DELAY_MS) {
                deployment.set_primary(server, Some(own.primary));
            }
        }
    }

    fn send_votes(&self, index: usize, deployment: &mut Deployment) {
        let (now, own) = (deployment.now, &self.sentinels[index]);
        let is_certain = deployment.can_reach(SERVER_COUNT + index, own.primary);
        for server in 0..SERVER_COUNT {
            if !deployment.can_reach(SERVER_COUNT + index, server) {
                continue;
            }
            let can_query = !deployment.servers[server].cannot_query;
            let node =
                &mut deployment.servers[server].get_running_process().expect("it was reached").node;
            node.get_quorum_at(now).set_connected_count(SERVER_COUNT);
            if !node.needs_quorum(&deployment.settings, now) {
                continue;
            }
            let last_seen_age = now - own.primary_seen_at;
            let report = LivenessReport {
                last_seen_age,
                is_certain,
                is_failing_over: own.failover.is_some(),
            };
            if can_query {
                node.get_quorum_at(now).record_liveness(NAMES[index], report, now);
            }
            if (now + own.phase).0 % HELLO_INTERVAL_MS == 0 {
                let vote = PrimaryVote {
                    primary: get_address(own.primary),
                    config_epoch: own.config_epoch,
                };
                node.get_quorum_at(now).record_vote(NAMES[index], vote, now);
            }
        }
    }
}
