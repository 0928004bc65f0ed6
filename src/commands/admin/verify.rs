//! `SERIALOCK.VERIFY`.

use crate::blocking::barrier;
use crate::commands::lock;
use crate::invalid;
use crate::recovery::history::{self, Checkpoint, Issuer};
use crate::replication;
use crate::request::cluster::ClusterNode;
use crate::request::{
    Arg, Call, DurabilityRequirement, Error, Grant, Outcome, Quoted, Reply, Result,
};

pub fn verify_checkpoint(call: &Call) -> Result<Outcome> {
    let [checkpoint] = call.parse_options()?;
    let parse = |arg: Arg| {
        Checkpoint::parse(arg.bytes).ok_or_else(|| {
            invalid!("checkpoint must be a reply of SERIALOCK.VERIFY, got {}", Quoted(arg.bytes))
        })
    };
    let presented = checkpoint.map(parse).transpose()?;
    if call.is_replica() {
        return Err(Error::ReadOnly);
    }
    if !call.can_block() {
        return Err(invalid!(
            "SERIALOCK.VERIFY waits for the replicas, so MULTI and scripts cannot run it"
        ));
    }
    call.ledger.check_readable()?;
    // Its successor's checkpoint is no evidence of a rollback.
    replication::check_not_superseded(call)?;
    let issuer = if call.is_cluster() { get_cluster_issuer(call) } else { Issuer::default() };
    // Each shard has its own history, and a client may present any shard's checkpoint to any node.
    let presented = presented.filter(|Checkpoint { issuer: other, .. }| {
        !call.is_cluster()
            || other.node_id == issuer.node_id
            || other.replica_set_id == issuer.replica_set_id
    });
    // Before the admission: the comparison must happen even if no checkpoint can be returned.
    presented.inspect(|presented| lock::observe_ttl(call, presented.max_lock_ttl));
    let max_lock_ttl = replication::get_max_lock_ttl(call);
    let checkpoint = history::exchange_checkpoint(call, presented, issuer, max_lock_ttl);
    let durability = DurabilityRequirement::COMMITTED;
    barrier::admit_grant_without_records(call, durability)?;
    Ok(Outcome::Grant(Grant {
        reply: Reply::text(checkpoint.to_string()),
        durability,
        hooks: None,
    }))
}

fn get_cluster_issuer(call: &Call) -> Issuer {
    let table = ClusterNode::fetch_table(call);
    let myself = ClusterNode::parse_table(&table).find(|node| node.is_myself);
    let node_id = myself.and_then(|node| u64::from_str_radix(node.id.get(..16)?, 16).ok());
    Issuer { node_id: node_id.unwrap_or(0), replica_set_id: replication::get_replica_set_id(call) }
}
