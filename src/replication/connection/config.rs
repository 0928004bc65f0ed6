//! Connection settings for another server, derived from this server's replication settings.

use super::tls::TlsSettings;
use crate::host::Server;

/// It has no `Debug`, so the password cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub user: Option<String>,
    pub password: String,
}

#[derive(Clone, PartialEq)]
pub struct ConnectionConfig {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) source_host: Option<String>,
    pub(super) credentials: Option<Credentials>,
    pub(super) tls: Option<TlsSettings>,
}

/// One of the server's settings, unless it is empty or cannot be read.
pub fn get_server_setting(server: &Server, name: &str) -> Option<String> {
    let value = server.get_config(name).or_else(|| server.get_config_without_command(name));
    value.filter(|value| !value.is_empty())
}

impl Credentials {
    /// `masteruser` and `masterauth`.
    pub fn for_replication(server: &Server) -> Option<Self> {
        let password = get_server_setting(server, "masterauth")?;
        Some(Self { user: get_server_setting(server, "masteruser"), password })
    }
}

impl ConnectionConfig {
    pub fn new(server: &Server, host: &str, port: u16, credentials: Option<Credentials>) -> Self {
        let get_setting = |name: &str| get_server_setting(server, name);
        let get_client_file = |kind| {
            get_setting(&format!("tls-client-{kind}"))
                .or_else(|| get_setting(&format!("tls-{kind}")))
        };
        let uses_tls = get_setting("tls-replication").is_some_and(|value| value == "yes");
        let tls = uses_tls.then(|| TlsSettings {
            ca_file: get_setting("tls-ca-cert-file"),
            ca_directory: get_setting("tls-ca-cert-dir"),
            identity_files: get_client_file("cert-file").zip(get_client_file("key-file")),
            expected_names: get_setting("tls-expected-peer-name"),
        });
        let source_host = get_setting("bind-source-addr");
        Self { host: host.into(), port, source_host, credentials, tls }
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }
}
