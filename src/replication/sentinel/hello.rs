//! Parses Sentinel hello messages, and Sentinel connections in `CLIENT LIST`.

use std::net::IpAddr;

use crate::replication::protocol::PrimaryVote;

pub const CHANNEL: &str = "__sentinel__:hello";
/// A Sentinel's connection name contains this many characters of its ID.
const SHORT_ID_LENGTH: usize = 8;
const FULL_ID_LENGTH: usize = 40;

/// Any client can publish a hello, so the sender's host in it is ignored.
#[derive(Debug, PartialEq)]
pub struct Hello {
    pub full_id: String,
    /// As in [`SentinelConnection::short_id`].
    pub short_id: String,
    pub port: u16,
    pub service_name: String,
    pub vote: PrimaryVote,
}

impl Hello {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let fields: Vec<_> = str::from_utf8(message).ok()?.split(',').collect();
        let [_, port, id, _, service_name, primary_host, primary_port, config_epoch] = fields[..]
        else {
            return None;
        };
        Some(Self {
            full_id: (id.len() <= FULL_ID_LENGTH).then_some(id)?.into(),
            short_id: id.get(..SHORT_ID_LENGTH)?.into(),
            port: port.parse().ok()?,
            service_name: service_name.into(),
            vote: PrimaryVote {
                primary: [primary_host, primary_port].join(":"),
                config_epoch: config_epoch.parse().ok()?,
            },
        })
    }
}

/// A line of `CLIENT LIST` about a Sentinel's subscription.
#[derive(Debug, PartialEq)]
pub struct SentinelConnection {
    pub short_id: String,
    pub client_id: u64,
    pub host: IpAddr,
    /// This server's end of the connection.
    pub local_address: String,
    /// The ACL user as which it has logged in.
    pub user: String,
}

impl SentinelConnection {
    pub fn parse(line: &str) -> Option<Self> {
        let field =
            |name| line.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let address = |name| field(name).map(|address: &str| address.replace(['[', ']'], ""));
        Some(Self {
            short_id: field("name")?.strip_prefix("sentinel-")?.strip_suffix("-pubsub")?.into(),
            client_id: field("id")?.parse().ok()?,
            host: address("addr")?.rsplit_once(':')?.0.parse().ok()?,
            local_address: address("laddr")?,
            user: field("user")?.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_sentinel_id_and_vote_from_hello() {
        let hello = Hello::parse(b"::1,26379,0123456789abcdef,9,main,::1,6379,7").unwrap();
        assert_eq!(
            (&*hello.short_id, hello.port, &*hello.service_name),
            ("01234567", 26379, "main")
        );
        assert_eq!(hello.vote, PrimaryVote { primary: "::1:6379".into(), config_epoch: 7 });
        for invalid in
            ["", "a,1,short,0,m,h,1,0", "a,1,一二三四,0,m,h,1,0", "a,99999,01234567,0,m,h,1,0"]
        {
            assert_eq!(Hello::parse(invalid.as_bytes()), None);
        }
    }

    #[test]
    fn parses_only_sentinel_subscriptions() {
        let line =
            |name| format!("id=5 addr=[::1]:4000 laddr=[::1]:6379 fd=8 name={name} user=default");
        let connection = SentinelConnection::parse(&line("sentinel-01234567-pubsub")).unwrap();
        assert_eq!(
            (connection.host.to_string(), &*connection.local_address),
            ("::1".into(), "::1:6379")
        );
        assert_eq!(SentinelConnection::parse(&line("worker")), None);
    }
}
