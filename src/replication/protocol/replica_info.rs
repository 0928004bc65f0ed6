//! Parses the replica lines of `INFO replication`.

/// A line of `INFO replication` about a replica that is past its first sync.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplicaInfo {
    pub address: String,
    pub offset: u64,
    /// It has acknowledged in the last two seconds. A healthy replica does so once a second.
    pub is_acknowledging: bool,
}

impl ReplicaInfo {
    pub fn parse(line: &str) -> Option<Self> {
        // In one pass, as every server lists these fields in this order.
        let mut pairs = line.split(',');
        let mut field = |name| pairs.find_map(|pair| pair.strip_prefix(name));
        let address = [field("ip=")?, field("port=")?].join(":");
        // "Online" starts when the snapshot is sent, and the offset stays 0 until it is loaded.
        (field("state=")? == "online").then_some(())?;
        Some(Self {
            address,
            offset: field("offset=")?.parse().ok().filter(|offset| *offset > 0)?,
            is_acknowledging: field("lag=")?.parse::<i64>().ok()? <= 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_replica_only_after_first_ack() {
        assert_eq!(ReplicaInfo::parse("ip=::1,port=1,state=wait_bgsave,offset=0,lag=0"), None);
        assert_eq!(ReplicaInfo::parse("ip=::1,port=1,state=online,offset=0,lag=0"), None);
        let late = ReplicaInfo { address: "::1:1".into(), offset: 7, is_acknowledging: false };
        assert_eq!(ReplicaInfo::parse("ip=::1,port=1,state=online,offset=7,lag=2"), Some(late));
    }
}
