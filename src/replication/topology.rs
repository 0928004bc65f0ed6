//! Reads the server's replication and cluster topology.

use crate::host::{InfoSection, Server};
use crate::request::cluster::ClusterNode;

/// The replication offset in `INFO replication`.
pub fn get_replication_offset(info: &InfoSection) -> u64 {
    info.get_field("master_repl_offset")
        .and_then(|offset| offset.parse().ok())
        .expect("INFO has the offset")
}

/// The host and port that this server replicates from.
pub fn get_primary_endpoint(server: &Server) -> Option<(String, u16)> {
    let info = server.get_info_section(c"replication");
    Some((info.get_field("master_host")?.into(), info.get_field("master_port")?.parse().ok()?))
}

pub fn get_primary_address(server: &Server) -> Option<String> {
    get_primary_endpoint(server).map(|(host, port)| format!("{host}:{port}"))
}

pub fn serves_slots(server: &Server) -> bool {
    ClusterNode::parse_table(&ClusterNode::fetch_table(server))
        .any(|node| node.is_myself && node.has_slots())
}
