//! Sends a replica's heartbeats to its primary.

use redis::{Cmd, Value};

use super::wire::{self, HeartbeatMessage};
use crate::codec;
use crate::host::{InfoSection, Server, log};
use crate::replication::connection::background_client::{
    BackgroundClient, PendingRequest, RequestError, RequestResult,
};
use crate::replication::connection::config::{ConnectionConfig, Credentials, get_server_setting};
use crate::replication::identity::Secret;
use crate::replication::ledger_sync::UploadSender;
use crate::replication::local_node::LocalNode;
use crate::replication::protocol::{
    HeartbeatRequest, HeartbeatResponse, Intent, Refusal, ReplicaHealth, TIMING, to_duration,
};
use crate::replication::{settings, topology};
use crate::time::clock::{Millis, Uptime};

const RECORDS_PER_PAGE: usize = 500;

#[derive(Default)]
pub struct HeartbeatClient {
    session: Option<PrimarySession>,
    /// The request that notifies the previous primary of this server's promotion.
    promotion_notice: Option<PendingRequest>,
    /// The error of the last heartbeat, if it failed.
    pub last_error: Option<RequestError>,
}

struct PrimarySession {
    connection_config: ConnectionConfig,
    client: BackgroundClient,
    /// The host and port that this server announces on its replication link.
    announced_address: (Option<String>, u16),
    /// The sequence number and send time of the heartbeat in flight.
    in_flight: Option<(u64, Uptime)>,
    next_heartbeat_at: Uptime,
    link_was_up: bool,
    /// The primary on this connection has rejected the current version.
    uses_first_version: bool,
    upload: UploadSender,
    /// The primary has responded, and requires no ledger upload.
    is_accepted: bool,
    /// `replica-priority` is 0, so this replica is not meant to replace its primary.
    has_zero_priority: bool,
    leave_notice: Option<PendingRequest>,
}

fn get_connection_config(server: &Server) -> Option<ConnectionConfig> {
    let (host, port) = topology::get_primary_endpoint(server)?;
    Some(ConnectionConfig::new(server, &host, port, Credentials::for_replication(server)))
}

fn get_announced_address(server: &Server, uses_tls: bool) -> (Option<String>, u16) {
    let get_port = |name| get_server_setting(server, name)?.parse().ok().filter(|port| *port > 0);
    let port = get_port("replica-announce-port")
        .or_else(|| get_port("tls-port").filter(|_| uses_tls))
        .or_else(|| server.get_info_section(c"server").get_field("tcp_port")?.parse().ok());
    (get_server_setting(server, "replica-announce-ip"), port.unwrap_or(0))
}

fn read_health(server: &Server, info: &InfoSection, cannot_query_quorum: bool) -> ReplicaHealth {
    // It is negative after the clock has stepped back.
    let idle_seconds =
        info.get_field("master_last_io_seconds_ago").and_then(|text| text.parse::<u32>().ok());
    let is_link_up = info.get_field("master_link_status") == Some("up");
    ReplicaHealth {
        link_idle_time: is_link_up.then(|| 1000 * Millis::from(idle_seconds.unwrap_or(0))),
        ledger_is_writable: server.ledger.check_writable().is_ok() && !server.ledger.is_hung(),
        has_records: server.ledger.has_replica_set_records(),
        cannot_query_quorum,
    }
}

fn decode_response(result: RequestResult) -> Result<HeartbeatResponse, RequestError> {
    let Value::BulkString(payload) = result? else {
        let message = format!("unexpected reply to {}: expected a bulk string", wire::COMMAND);
        return Err(RequestError::Other(message));
    };
    codec::decode_one(&payload).map_err(|error| RequestError::Other(error.to_string()))
}

impl PrimarySession {
    fn open(
        server: &Server,
        connection_config: ConnectionConfig,
        on_result: fn(),
    ) -> std::io::Result<Self> {
        Ok(Self {
            client: BackgroundClient::start(connection_config.clone(), on_result)?,
            announced_address: get_announced_address(server, connection_config.uses_tls()),
            connection_config,
            in_flight: None,
            next_heartbeat_at: Uptime::default(),
            link_was_up: false,
            uses_first_version: false,
            upload: UploadSender::default(),
            is_accepted: false,
            has_zero_priority: false,
            leave_notice: None,
        })
    }

    fn build_command(&self, secret: Secret, mut request: HeartbeatRequest) -> Cmd {
        let page = self.upload.attach_page(&mut request);
        let (host, port) = self.announced_address.clone();
        let payload =
            HeartbeatMessage { host, port, request, page }.encode(self.uses_first_version);
        let mut command = redis::cmd(wire::COMMAND);
        command.arg(&secret.0[..]).arg(payload);
        command
    }

    fn handle_response(
        &mut self,
        server: &Server,
        local: &mut LocalNode,
        response: HeartbeatResponse,
        (sequence, sent_at): (u64, Uptime),
    ) {
        if response == HeartbeatResponse::DuplicateId {
            log::notice(
                "this ledger is a copy of another server's, so it takes an identity of its own",
            );
            return local.renew_identity(server, local.node.persistent.clone());
        }
        self.upload.handle_response(&response, &mut local.node, &server.ledger, RECORDS_PER_PAGE);
        let is_uploading = matches!(response, HeartbeatResponse::UploadLedger { .. });
        let stale_reason = local.node.get_stale_reason();
        local.node.handle_response(sequence, sent_at, response);
        if is_uploading || local.node.get_stale_reason() != stale_reason {
            self.next_heartbeat_at = sent_at;
        }
    }

    fn send_heartbeat_if_due(
        &mut self,
        server: &Server,
        local: &mut LocalNode,
        health: ReplicaHealth,
        now: Uptime,
    ) {
        local.node.observe_health(health, &settings::get_protocol_settings(server), now);
        let link_is_up = health.link_idle_time.is_some();
        // Data received from a new primary must not count as data that this replica had before.
        // The link is also down while that data is loaded.
        let has_reloaded = local.node.as_replica_mut().is_some_and(|replica| replica.has_reloaded);
        if self.is_accepted || !(link_is_up || has_reloaded) {
            local.node.data_epoch = server.recovery.get_highest_epoch().0;
        }
        if !std::mem::replace(&mut self.link_was_up, link_is_up) && link_is_up {
            self.announced_address =
                get_announced_address(server, self.connection_config.uses_tls());
            self.next_heartbeat_at = now;
        }
        if self.in_flight.is_none()
            && now >= self.next_heartbeat_at
            && let Some(request) = local.node.build_request(Intent::Follow)
        {
            // The cron interval rounds this up, so a stale replica sends one on every cron event.
            let quarters = if request.is_stale { 1 } else { 3 };
            self.next_heartbeat_at = now + TIMING.heartbeat_interval * quarters / 4;
            self.in_flight = Some((request.sequence, now));
            self.client.send(self.build_command(local.secret, request));
        }
    }

    fn send_notice(
        &mut self,
        secret: Secret,
        request: HeartbeatRequest,
        delay: Millis,
    ) -> Option<PendingRequest> {
        // A notice carries no page, so the upload starts again afterwards.
        self.upload = UploadSender::default();
        // While the link is up, a first heartbeat that is still connecting is about to succeed.
        let is_connecting = self.link_was_up && self.in_flight.is_some();
        (self.client.is_connected() || is_connecting).then_some(())?;
        self.client.send_delayed(self.build_command(secret, request), to_duration(delay))
    }
}

impl HeartbeatClient {
    /// Handles the result of the request in flight, and sends the next heartbeat if it is due.
    /// `on_result` runs on another thread when there is a new result.
    pub fn poll(
        &mut self,
        server: &Server,
        local: &mut LocalNode,
        cannot_query_quorum: bool,
        on_result: fn(),
        now: Uptime,
    ) {
        if !server.is_replica() {
            let result = self.promotion_notice.as_ref().and_then(PendingRequest::try_receive);
            if let Some(Ok(response)) = result.map(decode_response) {
                local.node.handle_promotion_response(&response, now);
            }
            return;
        }
        if self.session.is_none()
            && let Some(config) = get_connection_config(server)
        {
            match PrimarySession::open(server, config, on_result) {
                Ok(session) => self.session = Some(session),
                Err(error) => self.last_error = Some(RequestError::Other(error.to_string())),
            }
        }
        let Some(session) = &mut self.session else { return };
        if let Some(result) = session.client.try_receive()
            && let Some(in_flight) = session.in_flight.take()
        {
            let response = decode_response(result);
            self.last_error = response.as_ref().err().cloned();
            session.is_accepted = matches!(response, Ok(HeartbeatResponse::Primary { .. }));
            match response {
                Ok(response) => session.handle_response(server, local, response, in_flight),
                Err(RequestError::UnsupportedVersion) if !session.uses_first_version => {
                    (session.uses_first_version, session.next_heartbeat_at) = (true, now);
                    self.last_error = None;
                }
                Err(error) => {
                    session.uses_first_version &= error.is_refusal();
                    if let Some(replica) =
                        local.node.as_replica_mut().filter(|_| error.is_refusal())
                    {
                        replica.handle_refusal(match error {
                            RequestError::UnknownCommand | RequestError::LedgerFailed => {
                                Refusal::NoLedger
                            }
                            _ => Refusal::Denied,
                        });
                        session.next_heartbeat_at = now + TIMING.refusal_retry_interval;
                    }
                    if get_connection_config(server).as_ref() != Some(&session.connection_config) {
                        return self.session = None;
                    }
                }
            }
        }
        let info = server.get_info_section(c"replication");
        session.has_zero_priority = info.get_field("slave_priority") == Some("0");
        session.send_heartbeat_if_due(
            server,
            local,
            read_health(server, &info, cannot_query_quorum),
            now,
        );
    }

    /// Whether a promotion now would detach a copy from a primary that is running.
    pub fn is_detachable(&self) -> bool {
        self.session.as_ref().is_some_and(|session| {
            session.has_zero_priority && session.is_accepted && session.client.is_connected()
        })
    }

    fn send_leave_notice(
        &mut self,
        local: &mut LocalNode,
        delay: Millis,
    ) -> Option<PendingRequest> {
        let session = self.session.as_mut()?;
        session.send_notice(local.secret, local.node.build_request(Intent::Leave)?, delay)
    }

    /// Sends a leave notice and closes the session, after `REPLICAOF` names another primary.
    pub fn leave_primary(&mut self, local: &mut LocalNode) {
        if self.send_leave_notice(local, 0).is_some() {
            local.node.record_leave_notice();
        }
        *self = Self::default();
    }

    /// Sends `notice`, if any, and closes the session.
    pub fn close(&mut self, secret: Secret, notice: Option<HeartbeatRequest>) {
        let session = std::mem::take(self).session;
        self.promotion_notice = session
            .zip(notice)
            .and_then(|(mut session, notice)| session.send_notice(secret, notice, 0));
    }

    /// A save that stops the server comes before the shutdown event, and can take seconds.
    pub fn handle_save_start(&mut self, local: &mut LocalNode) {
        let notice = self.send_leave_notice(local, TIMING.save_leave_delay);
        if let Some(session) = &mut self.session {
            session.leave_notice = notice;
        }
    }

    pub fn handle_save_end(&mut self, local: &mut LocalNode) {
        let notice = self.session.as_mut().and_then(|session| session.leave_notice.take());
        if notice.is_some_and(|notice| !notice.cancel()) {
            local.node.record_leave_notice();
        }
    }

    pub fn handle_shutdown(&mut self, local: &mut LocalNode) {
        if let Some(notice) = self.send_leave_notice(local, 0) {
            notice.wait_for_result(to_duration(TIMING.shutdown_notice_timeout));
        }
    }
}
