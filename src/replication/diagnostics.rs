//! Replication fields of `INFO`, and findings of `SERIALOCK.DOCTOR`.

use super::connection::background_client::RequestError;
use super::connection::config::get_server_setting;
use super::heartbeat::wire;
use super::protocol::{
    AdmissionState, MAX_LEASE_OVERLAP_MS, Node, Peer, StaleReason, get_long_lease_duration,
};
use super::sentinel::monitor::SentinelMonitor;
use super::{acks, cluster, settings, state};
use crate::host::Server;
use crate::host::info::Info;
use crate::request::Quoted;
use crate::time::clock::Uptime;

pub fn add_info_fields(server: &Server, info: &mut Info) {
    if acks::may_need_acks(server) {
        acks::refresh_replicas(server);
    }
    cluster::diagnostics::add_info_fields(server, info);
    let (state, now) = (state::borrow(server), Uptime::now(server));
    let node = &state.local.node;
    let peers = node.as_primary().map(|primary| &primary.peers);
    let members = peers.iter().flat_map(|peers| peers.members());
    info.add_field("replicas_in_sync", peers.map_or(0, |peers| peers.count_in_sync(now)));
    info.add_field("replicas_mute", members.filter(|member| member.lacks_heartbeat()).count());
    info.add_field("replica_stale", u8::from(node.get_stale_reason().is_some()));
    info.add_field("arbiter_voters", node.quorum.voter_count);
    info.add_field("confirm_timeouts", state.acks.timeout_count);
}

fn describe_stale_reason(reason: StaleReason) -> &'static str {
    match reason {
        StaleReason::Restarted => "it restarted, and had not caught up since",
        StaleReason::SentLeaveNotice => "it left its primary, and had not caught up since",
        StaleReason::Evicted => "its primary evicted it from the in-sync replicas",
        StaleReason::Loading => "it was loading its primary's snapshot",
        StaleReason::LedgerFailed => "its ledger could not be written",
        StaleReason::Chained => "it replicated from a replica",
        StaleReason::PrimaryOutlivedLink => "its primary was still running after their link failed",
        StaleReason::Isolated => {
            "it could reach neither its primary nor a quorum of the Sentinels or cluster primaries"
        }
        StaleReason::GraceExpired => {
            "it had no contact with its primary for longer than serialock.replica-grace"
        }
        StaleReason::Superseded => "another server was the primary in between",
        StaleReason::NeverPromoted => {
            "it was a replica, and started as a primary with no promotion"
        }
        StaleReason::LedgerLost => {
            "it has lost its ledger, and a replica has the ID of an earlier one"
        }
    }
}

/// Each finding states the fault and then the fix.
pub fn collect_diagnostics(server: &Server, findings: &mut Vec<String>) {
    cluster::diagnostics::collect_diagnostics(server, findings);
    let (state, now) = (state::borrow(server), Uptime::now(server));
    let node = &state.local.node;
    findings.extend(diagnose_primary(node, now));
    findings.extend(node.get_stale_reason().map(|reason| {
            format!("This replica would be in doubt if it were promoted now: {}. That ends once it has caught up with a primary.", describe_stale_reason(reason))
        }));
    let (voter_count, connected_count) = (node.quorum.voter_count, node.quorum.connected_count);
    if !server.is_cluster() && voter_count > 0 && connected_count <= voter_count / 2 {
        findings.push(format!(
                "Only {connected_count} of {voter_count} Sentinels are connected, so the primary cannot go on without a replica that fails. Start the others. If they are permanently lost, run on the primary: SERIALOCK.RESUME"
            ));
    }
    findings.extend(
        state.heartbeat.last_error.as_ref().and_then(|error| diagnose_heartbeat(server, error)),
    );
    if !server.is_cluster() && state.sentinels.cannot_query(node, now) {
        findings.extend(diagnose_sentinels(&state.sentinels));
    }
}

fn get_long_lease_seconds() -> u64 {
    get_long_lease_duration(settings::GRACE.get()).unsigned_abs().div_ceil(1000)
}

/// Returns `None` if the only cause is that Sentinels are not connected.
fn diagnose_sentinels(monitor: &SentinelMonitor) -> Option<String> {
    const SET_ADDRESSES: &str =
        "Set serialock.sentinel-addresses to the host:port of each Sentinel.";
    let cause = match monitor.get_errors().min_by_key(|(_, error)| !error.is_refusal()) {
        Some(((host, port), error)) => match error {
            RequestError::AuthenticationFailed | RequestError::PermissionDenied => format!(
                "The Sentinel at {host}:{port} needs other credentials. Set serialock.sentinel-user and serialock.sentinel-password to a user of the Sentinels that has the right +sentinel|master. If that is done: {SET_ADDRESSES}"
            ),
            RequestError::Unreachable(reason) | RequestError::Other(reason) => {
                format!("The query to {host}:{port} fails: {reason}. {SET_ADDRESSES}")
            }
            _ => {
                format!("The server at {host}:{port} does not run SENTINEL MASTER. {SET_ADDRESSES}")
            }
        },
        None if monitor.has_unidentified_sentinel() => format!(
            "CLIENT LIST does not identify them: CLIENT is renamed, their user lacks +client|setname, or their IDs share the first 8 digits. {SET_ADDRESSES}"
        ),
        None => return None,
    };
    Some(format!(
        "This server cannot query a majority of the Sentinels. While it is a replica, its failure therefore stops grants for {} s instead of 6 s. {cause}",
        get_long_lease_seconds()
    ))
}

fn diagnose_primary(node: &Node, now: Uptime) -> Vec<String> {
    let Some(primary) = node.as_primary() else { return Vec::new() };
    let is_missing = |peer: &Peer| {
        primary.peers.get_missing_members(now).any(|missing| std::ptr::eq(missing, peer))
    };
    let mut findings: Vec<_> = primary
        .peers
        .iter()
        .filter_map(|peer| {
            diagnose_peer(peer, is_missing(peer), primary.peers.has_long_lease(peer))
        })
        .collect();
    if let Some(doubt) = primary.get_doubt(now) {
        findings.push(format!(
            "This primary may lack grants: {}. It waits for the ledgers of {} other servers of its replica set. Start them as its replicas. If they are permanently lost: SERIALOCK.RESUME MARGIN n",
            describe_stale_reason(doubt.reason),
            doubt.pending_uploads.len().max(1)
        ));
    }
    findings.extend(diagnose_admission(primary.get_admission_state(now)));
    findings
}

fn diagnose_admission(admission_state: AdmissionState) -> Option<String> {
    Some(match admission_state {
        AdmissionState::Open | AdmissionState::StartupWait | AdmissionState::Wait => return None,
        AdmissionState::ReplicaWait => "The ledger is new and replication is configured, so grants wait for a replica that may have the old ledger, for up to serialock.replica-grace. Start a replica. On a first start with no replica: SERIALOCK.RESUME".into(),
        AdmissionState::Superseded => "Another server has been made the primary, so this one grants nothing. Make this one its replica. If that server is permanently lost: SERIALOCK.RESUME".into(),
        AdmissionState::LeaseExpired => "This primary has no contact with a majority of the Sentinels, which may have promoted a replica that is not in sync, so it grants nothing. Restore the Sentinels or that replica. If they are permanently lost: SERIALOCK.RESUME".into(),
        AdmissionState::PredecessorWait => format!(
            "The previous primary may still be granting, so this one grants nothing for {} s after its promotion. Seed serials and recover sales only after that.",
            MAX_LEASE_OVERLAP_MS.unsigned_abs().div_ceil(1000)
        ),
        AdmissionState::MembersUnknown => "The ledger is unreadable, and no replica or Sentinel confirms that this server is still the primary, so it grants nothing. If another server is the primary, make this one its replica. Otherwise: SERIALOCK.RESUME".into(),
    })
}

fn diagnose_peer(peer: &Peer, is_missing: bool, has_long_lease: bool) -> Option<String> {
    let address = Quoted(peer.address.as_bytes());
    Some(if peer.is_member() && is_missing {
        format!(
            "Grants wait for the replica at {address}, which does not answer. If it is permanently lost: SERIALOCK.RESUME"
        )
    } else if peer.is_member() && peer.lacks_heartbeat() {
        format!(
            "The replica at {address} sends no heartbeats, so its failure stops grants for the whole grace period. If it runs serialock, run SERIALOCK.DOCTOR there. If it will never be promoted: CONFIG SET serialock.ignore-replicas {address}"
        )
    } else if peer.is_member() && has_long_lease {
        format!(
            "The replica at {address} cannot query the Sentinels, so its failure stops grants for {} s. Run SERIALOCK.DOCTOR there.",
            get_long_lease_seconds()
        )
    } else if !peer.is_member() && peer.offset.is_some() {
        let reason = match peer.get_rejoin_backoff(settings::GRACE.get()) {
            Some(rejoin_backoff) => format!(
                "It has held up grants, so it must first keep up for {} s.",
                rejoin_backoff.unsigned_abs().div_ceil(1000)
            ),
            None => "Run SERIALOCK.DOCTOR there.".into(),
        };
        format!("The replica at {address} is attached, but not in sync. {reason}")
    } else {
        return None;
    })
}

fn diagnose_heartbeat(server: &Server, error: &RequestError) -> Option<String> {
    let remedy = match error {
        RequestError::NotReady => return None,
        _ if get_server_setting(server, "port").is_none() => "CONFIG is renamed or disabled, so the module cannot read masterauth or the TLS settings. Restrict CONFIG with an ACL instead.".into(),
        RequestError::AuthenticationFailed => "The primary refuses the password: correct masteruser and masterauth.".into(),
        RequestError::PermissionDenied => {
            let user = get_server_setting(server, "masteruser").unwrap_or_else(|| "default".into());
            format!("Run on every server of the replica set: ACL SETUSER {} +{}", user.escape_debug(), wire::COMMAND)
        }
        RequestError::UnknownCommand | RequestError::UnsupportedVersion => "Load this version of the module on the primary.".into(),
        RequestError::LedgerFailed => "The primary cannot read its ledger: run SERIALOCK.DOCTOR there.".into(),
        RequestError::Unreachable(reason) | RequestError::Other(reason) => format!("The cause: {reason}."),
    };
    Some(format!(
        "This replica cannot send heartbeats to its primary, so it cannot send a leave notice or upload its ledger, and with no Sentinel or Cluster its promotion causes doubt. {remedy}"
    ))
}
