//! The `serialock.timezone` setting, which serials and jobs share.

use super::args::Arg;
use super::error::Result;
use crate::host::command_spec::{Param, ParamKind};
use crate::host::info::Info;
use crate::host::settings::TextSetting;
use crate::host::{Server, log};
use crate::invalid;
use crate::time::zone::{self, Zone};

pub const PARAM: Param = Param::new("TZ", ParamKind::Text);

pub static SETTING: TextSetting = TextSetting::new(c"timezone", Some(set_default));

/// Returns `zone`, or the value of `serialock.timezone` if it is `None`.
#[inline]
pub fn resolve_zone(zone: Option<Zone>, server: &Server) -> Result<Zone> {
    let zone = zone.or_else(|| server.request.default_zone.get()).map_or_else(Zone::system, Ok);
    zone.map_err(|reason| invalid!("the time zone {reason}"))
}

fn set_default(server: &Server, value: &[u8]) -> std::result::Result<(), String> {
    let zone = || {
        Arg::new("the value", value)
            .parse_zone()
            .map_err(|error| error.to_string().replacen("ERR ", "", 1))
    };
    let is_system = value.eq_ignore_ascii_case(b"system");
    server.request.default_zone.set(if is_system { None } else { Some(zone()?) });
    Ok(())
}

pub fn log_default(server: &Server) {
    let rules = zone::get_tzdata_release().map_or("of unknown age", |release| &release.version);
    match resolve_zone(None, server).map(|zone| (zone, zone.to_local_time(server.unix_ms()))) {
        Ok((zone, now)) => log::notice(&format!(
            "time zone: {zone} (UTC{}), where it is now {}; zone rules {rules}",
            now.offset(),
            now.naive_local().format("%F %T")
        )),
        Err(error) => log::warning(&format!("serials and cron without TZ will answer {error}")),
    }
}

pub fn add_info_fields(server: &Server, info: &mut Info) {
    match resolve_zone(None, server) {
        Ok(zone) => {
            info.add_field("timezone", zone);
            info.add_field("utc_offset", zone.to_local_time(server.unix_ms()).offset());
        }
        Err(_) => info.add_field("timezone", "unknown"),
    }
}
