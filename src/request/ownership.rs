//! Checks that this server is still the primary for a key, which can change while a call waits.

use super::cluster::{ClusterNode, get_key_slot};
use super::error::{Error, Result};
use crate::host::Server;

/// The error redirects the client to the key's primary.
pub fn check_key_owner(server: &Server, key: &[u8]) -> Result<()> {
    if server.is_cluster() && !is_served_here(server, key) {
        let slot = get_key_slot(key);
        let nodes = ClusterNode::fetch_table(server);
        let shards = server.call_command(c"CLUSTER", &[b"SHARDS"]).unwrap_or_default();
        build_redirect(&nodes, &shards, slot).map_or(Ok(()), |message| Err(Error::Raw(message)))?;
    }
    if server.is_replica() {
        return Err(Error::ReadOnly);
    }
    Ok(())
}

/// Makes the checks that the server makes for a new write command, but not for a suspended call.
pub fn check_writable(server: &Server, key: &[u8]) -> Result<()> {
    check_key_owner(server, key)?;
    server.get_write_error(key).map_or(Ok(()), |error| Err(Error::Raw(error)))
}

/// In a cluster the server will not run a command on a key that is another node's.
pub fn is_served_here(server: &Server, key: &[u8]) -> bool {
    server.call_command(c"EXISTS", &[key]).is_some()
}

/// Whether a cluster would send a subscriber of this shard channel to another node.
pub fn is_in_another_shard(server: &Server, channel: &[u8]) -> bool {
    // `MEMORY USAGE` is routed as `EXISTS` is, and does not count as a miss.
    server.is_cluster()
        && server.call_command(c"MEMORY", &[b"USAGE", channel]).is_none()
        && check_key_owner(server, channel)
            .is_err_and(|error| error.to_string().starts_with("MOVED"))
}

/// Makes the check that a cluster makes of a command's keys, for those that it cannot find because
/// they follow a keyword. Letting the server ask the module for key positions crashes Valkey 9, which
/// does so from its I/O threads.
pub fn check_same_slot<'a>(
    server: &Server,
    keys: impl IntoIterator<Item = &'a [u8]>,
) -> Result<()> {
    if !server.is_cluster() {
        return Ok(());
    }
    let keys = Vec::from_iter(keys);
    let slot = get_key_slot(keys[0]);
    // The slots come first: after a call that spans two, Valkey 9 gives a wrong reply to the next one.
    if keys[1..].iter().any(|key| get_key_slot(key) != slot) {
        return Err(Error::Static("CROSSSLOT Keys in request don't hash to the same slot"));
    }
    let are_all_here = server.call_command(c"EXISTS", &keys);
    are_all_here
        .map(drop)
        .ok_or(Error::Static("TRYAGAIN Multiple keys request during rehashing of slot"))
}

/// Returns the redirection error, or `None` if this node is importing `slot`.
fn build_redirect(nodes: &str, shards: &[String], slot: usize) -> Option<String> {
    let nodes: Vec<_> = ClusterNode::parse_table(nodes).collect();
    let myself = nodes.iter().find(|node| node.is_myself);
    if myself.is_some_and(|myself| myself.find_migration_peer(slot, "-<-").is_some()) {
        return None;
    }
    let target = myself.and_then(|myself| myself.find_migration_peer(slot, "->-"));
    let importer = nodes.iter().find(|node| Some(node.id) == target);
    let owner = nodes.iter().find(|node| !node.is_myself && node.serves_slot(slot));
    Some(match (importer, owner) {
        (_, Some(owner)) => format!("MOVED {slot} {}", owner.address(shards)),
        (Some(importer), None) => format!("ASK {slot} {}", importer.address(shards)),
        (None, None) => "CLUSTERDOWN The cluster is down".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_to_the_owner_or_importer_of_the_slot() {
        let nodes = "aa 127.0.0.1:1@11 myself,master - 0 0 1 connected 0-99 [7->-bb] [200-<-bb]\n\
                     bb 127.0.0.1:2@12,host master - 0 0 2 connected 100-16382 16383\n";
        let shards =
            ["id", "aa", "endpoint", "?", "id", "bb", "endpoint", "host"].map(String::from);
        let build_redirect = |nodes, slot| build_redirect(nodes, &shards, slot);
        assert_eq!(build_redirect(nodes, 7).unwrap(), "ASK 7 host:2");
        assert_eq!(build_redirect(nodes, 16383).unwrap(), "MOVED 16383 host:2");
        assert_eq!(build_redirect(nodes, 200), None);
        assert!(build_redirect(nodes, 8).unwrap().starts_with("CLUSTERDOWN"));
    }
}
