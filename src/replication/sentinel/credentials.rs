//! Chooses the credentials that a Sentinel may receive. Any client can name its connection like a
//! Sentinel's, so only its ACL user is evidence.

use ring::digest;

use crate::host::Server;
use crate::replication::connection::config::Credentials;
use crate::replication::settings;
use crate::time::clock::Uptime;

/// Why this server trusts an address to be a Sentinel's.
#[derive(Clone, PartialEq)]
pub enum Trust {
    None,
    /// The host has a Sentinel's connection to this server, as the ACL user `user`. The connection of
    /// a dead host stays listed, so it was certainly the Sentinel's host only at `hello_at`.
    Connected {
        user: String,
        hello_at: Uptime,
    },
    /// It is in `sentinel-addresses`.
    Configured,
}

pub fn choose_credentials(server: &Server, trust: &Trust) -> Option<Credentials> {
    match (trust, settings::get_sentinel_credentials(server)) {
        (Trust::None, _) => None,
        (Trust::Configured, configured) => configured,
        // Sentinel needs this right, and a user that has it already controls this server.
        (Trust::Connected { user, .. }, Some(configured)) => server
            .user_may_run(user, &["SLAVEOF".into(), "NO".into(), "ONE".into()])
            .then_some(configured),
        (Trust::Connected { user, .. }, None) => {
            Credentials::for_replication(server).filter(|own| has_credentials(server, user, own))
        }
    }
}

/// Whether a client that has logged in as `user` learns nothing from receiving `credentials`.
fn has_credentials(server: &Server, user: &str, credentials: &Credentials) -> bool {
    let hash = digest::digest(&digest::SHA256, credentials.password.as_bytes());
    let hash = String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")));
    let description =
        server.call_command(c"ACL", &[b"GETUSER", user.as_bytes()]).unwrap_or_default();
    credentials.user.as_deref().unwrap_or("default") == user
        && description.windows(3).any(|fields| fields == ["passwords", &hash, "commands"])
        // A connection outlives a change of the password with which it logged in.
        && server.user_may_run(user, &["CONFIG".into(), "GET".into(), "masterauth".into()])
}
