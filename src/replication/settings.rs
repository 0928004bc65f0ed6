//! Replication settings.

use super::connection::config::Credentials;
use super::protocol::ProtocolSettings;
use crate::host::Server;
use crate::host::settings::{NumericSetting, TextSetting};

pub static GRACE: NumericSetting = NumericSetting::new_milliseconds(c"replica-grace", 30_000, 0);
pub static CONFIRM_TIMEOUT: NumericSetting =
    NumericSetting::new_milliseconds(c"confirm-timeout", 1000, 1);
pub static STARTUP_WAIT: NumericSetting = NumericSetting::new_milliseconds(c"roll-call", 500, 0);
static IGNORED_REPLICAS: TextSetting = TextSetting::new(c"ignore-replicas", Some(check_addresses));
static SENTINEL_ADDRESSES: TextSetting =
    TextSetting::new(c"sentinel-addresses", Some(check_addresses));
static SENTINEL_USER: TextSetting = TextSetting::new_sensitive(c"sentinel-user");
static SENTINEL_PASSWORD: TextSetting = TextSetting::new_sensitive(c"sentinel-password");

fn parse_address(address: &str) -> Option<(String, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    Some((host.into(), port.parse().ok()?))
}

fn split_addresses(text: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(text).replace(['[', ']'], "");
    text.split([' ', ',']).filter(|address| !address.is_empty()).map(str::to_owned).collect()
}

fn check_addresses(_: &Server, text: &[u8]) -> Result<(), String> {
    let is_valid = split_addresses(text).iter().all(|address| parse_address(address).is_some());
    is_valid.then_some(()).ok_or("write each address as host:port, with spaces between".into())
}

pub fn register(server: &Server) {
    [&GRACE, &CONFIRM_TIMEOUT, &STARTUP_WAIT]
        .into_iter()
        .for_each(|setting| setting.register(server));
    for setting in [&IGNORED_REPLICAS, &SENTINEL_ADDRESSES, &SENTINEL_USER, &SENTINEL_PASSWORD] {
        setting.register(server, "");
    }
}

pub fn get_protocol_settings(server: &Server) -> ProtocolSettings {
    ProtocolSettings {
        grace: GRACE.get(),
        confirm_timeout: CONFIRM_TIMEOUT.get(),
        ignored_addresses: split_addresses(&IGNORED_REPLICAS.get(server)),
    }
}

pub fn get_sentinel_addresses(server: &Server) -> Vec<(String, u16)> {
    let addresses = split_addresses(&SENTINEL_ADDRESSES.get(server));
    addresses.iter().filter_map(|address| parse_address(address)).collect()
}

pub fn get_sentinel_credentials(server: &Server) -> Option<Credentials> {
    let get_text = |setting: &TextSetting| {
        String::from_utf8(setting.get(server)).ok().filter(|text| !text.is_empty())
    };
    Some(Credentials { user: get_text(&SENTINEL_USER), password: get_text(&SENTINEL_PASSWORD)? })
}
