//! Handles the heartbeats of this server's replicas.

use super::wire::{self, HeartbeatMessage};
use crate::codec::{self, DecodeError};
use crate::host::log;
use crate::invalid;
use crate::ledger::{self, MergeSource};
use crate::recovery::{history, startup};
use crate::replication::identity::Secret;
use crate::replication::ledger_sync::{NextStep, UploadPage};
use crate::replication::protocol::{HeartbeatResponse, InboundHeartbeat};
use crate::replication::{acks, admission, settings, state};
use crate::request::{Access, Call, Command, Error, Outcome, Param, ParamKind, Reply, Result};

const MAX_HOST_LENGTH: usize = 256;

pub static COMMAND: Command = Command {
    name: wire::COMMAND,
    summary: "Internal: a replica's heartbeat to its primary.",
    complexity: "O(N) in the size of the payload",
    since: "0.2.0",
    is_fast: false,
    access: Access::Peer,
    uses_ledger_records: false,
    operands: &[Param::new("secret", ParamKind::Text), Param::new("payload", ParamKind::Text)],
    options: &[],
    run: handle_command,
};

fn handle_command(call: &Call) -> Result<Outcome> {
    let [secret, payload] = call.operands();
    let (Ok(secret), true) = (secret.bytes.try_into().map(Secret), call.can_block()) else {
        return Err(invalid!("{} is internal: only a replica's module may send it", wire::COMMAND));
    };
    if !call.client_may_replicate() {
        return Err(Error::Static(
            "NOPERM serialock._call is internal: only a replica's user may send it",
        ));
    }
    if call.ledger.is_in_standby() {
        return Ok(Outcome::Reply(Reply::text(codec::encode(&[HeartbeatResponse::RetryLater]))));
    }
    // After this error, replicas use only their link state, and stay eligible for promotion.
    call.ledger.check_readable()?;
    let HeartbeatMessage { host, port, request, page } = HeartbeatMessage::decode(payload.bytes)?;
    let host = host.or_else(|| call.client_host()).unwrap_or_default();
    DecodeError::ensure_valid(host.len() <= MAX_HOST_LENGTH && request.is_valid())?;
    let (address, settings) = (format!("{host}:{port}"), settings::get_protocol_settings(call));
    acks::refresh_replicas(call);
    let max_grant_offset = state::borrow(call).acks.max_grant_offset.unwrap_or(u64::MAX);
    let heartbeat = InboundHeartbeat {
        id: secret.to_node_id(),
        address: &address,
        request: &request,
        max_grant_offset,
    };
    let step = state::update(call, |state, now| {
        state.uploads.handle_heartbeat(
            &mut state.local.node,
            &heartbeat,
            page.as_ref(),
            &settings,
            now,
        )
    });
    let response = match (step, page) {
        (NextStep::Respond(response), _) => response,
        (NextStep::MergePage, Some(page)) if !call.writes_are_paused() => {
            merge_page(call, &heartbeat, &page)?
        }
        (NextStep::MergePage, _) => HeartbeatResponse::RetryLater,
    };
    if admission::publish_doubt(call) {
        acks::invalidate_pending_grants(call);
    }
    if request.is_stale
        && request.link_is_up
        && matches!(response, HeartbeatResponse::Primary { .. })
    {
        // The replica joins on its next ack.
        state::borrow(call).request_acks(call);
    }
    // Not as an array, whose drop the compiler reorders in a way that valgrind reports.
    Ok(Outcome::Reply(Reply::text(codec::encode(std::slice::from_ref(&response)))))
}

fn merge_page(
    call: &Call,
    heartbeat: &InboundHeartbeat,
    page: &UploadPage,
) -> Result<HeartbeatResponse> {
    state::borrow(call).uploads.report_overlaps(heartbeat.id, &call.ledger, page, |overlap| {
        log::warning(&format!(
            "before the ledger of a replica arrived, this server may have repeated {overlap}"
        ));
    });
    let mut has_changed = false;
    for records in &page.records {
        if ledger::import_from_peer(call, records, MergeSource::Member)? {
            has_changed = true;
            acks::invalidate_pending_grants(call);
        }
    }
    let settings = settings::get_protocol_settings(call);
    let (response, missed_epochs) = state::update(call, |state, now| {
        state.uploads.complete_page(
            &mut state.local.node,
            heartbeat,
            page,
            has_changed,
            &settings,
            now,
        )
    });
    if let Some(epochs) = missed_epochs {
        call.recovery.observe_epoch(epochs.remote);
        startup::report_loss(call, epochs.own.previous());
        acks::invalidate_pending_grants(call);
    }
    if page.is_last {
        history::update_doubt_after_upload(call);
    }
    Ok(response)
}
