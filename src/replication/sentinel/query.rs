//! Sends `SENTINEL MASTER` to one address, again and again.

use std::collections::HashMap;

use super::credentials::{Trust, choose_credentials};
use crate::host::Server;
use crate::replication::connection::background_client::{
    BackgroundClient, RequestError, RequestResult,
};
use crate::replication::connection::config::{ConnectionConfig, Credentials};
use crate::replication::protocol::{LivenessReport, TIMING};
use crate::time::clock::{Millis, Uptime};

pub type Address = (String, u16);

#[derive(Default)]
pub struct SentinelQuery {
    /// Dropped after any error, so that each connection has the current settings and trust.
    client: Option<BackgroundClient>,
    /// The Sentinel has refused a query without credentials, so the next connection may send some.
    uses_credentials: bool,
    /// Since when its credentials have been withheld, until a later hello shows that the address is
    /// still the Sentinel's.
    awaiting_hello_since: Option<Uptime>,
    is_in_flight: bool,
    pub sent_at: Option<Uptime>,
    /// The number of Sentinels that it knows. `None` before its first answer.
    pub last_result: Option<Result<usize, RequestError>>,
}

pub fn parse_reply(result: RequestResult) -> Result<(LivenessReport, usize), RequestError> {
    let parse = |fields: HashMap<String, String>| {
        let flags = fields.get("flags")?;
        let report = LivenessReport {
            // It is negative after the Sentinel's clock has stepped back.
            last_seen_age: fields.get("last-ok-ping-reply")?.parse::<Millis>().ok()?.max(0),
            is_certain: !flags.contains("disconnected"),
            is_failing_over: flags.contains("failover_in_progress"),
        };
        Some((report, usize::from(fields.get("num-other-sentinels")?.parse::<u8>().ok()?) + 1))
    };
    let reply = redis::from_redis_value(result?).ok().and_then(parse);
    reply.ok_or_else(|| {
        RequestError::Other("its reply to SENTINEL MASTER lacks an expected field".into())
    })
}

impl SentinelQuery {
    pub fn has_connection(&self) -> bool {
        self.client.is_some()
    }

    pub fn is_awaiting_hello(&self) -> bool {
        self.awaiting_hello_since.is_some()
    }

    /// Returns the credentials for a new connection. Sets `awaiting_hello_since` if that must wait.
    fn release_credentials(
        &mut self,
        server: &Server,
        trust: &Trust,
        now: Uptime,
    ) -> Option<Credentials> {
        let since = self.awaiting_hello_since.take().unwrap_or(now);
        let credentials = self.uses_credentials.then(|| choose_credentials(server, trust))??;
        if matches!(trust, Trust::Connected { hello_at, .. } if *hello_at <= since) {
            self.awaiting_hello_since = (now <= since + TIMING.max_vote_gap).then_some(since);
            return None;
        }
        Some(credentials)
    }

    pub fn is_due(&self, is_urgent: bool, now: Uptime) -> bool {
        let interval = match &self.last_result {
            Some(Err(error)) if is_urgent && error.is_refusal() => TIMING.refusal_retry_interval,
            _ if is_urgent => TIMING.heartbeat_interval * 3 / 4,
            Some(Err(error)) if !error.is_refusal() => TIMING.ping_interval,
            _ => TIMING.voter_refresh_interval,
        };
        !self.is_in_flight && self.sent_at.is_none_or(|at| now >= at + interval)
    }

    /// Makes a query that has failed due now.
    pub fn retry(&mut self) {
        self.sent_at.take_if(|_| self.client.is_none());
    }

    pub fn send(
        &mut self,
        server: &Server,
        (host, port): &Address,
        trust: &Trust,
        service_name: &str,
        on_result: fn(),
        now: Uptime,
    ) {
        if self.client.is_none() {
            let credentials = self.release_credentials(server, trust, now);
            if self.is_awaiting_hello() {
                return;
            }
            match BackgroundClient::start(
                ConnectionConfig::new(server, host, *port, credentials),
                on_result,
            ) {
                Ok(client) => self.client = Some(client),
                Err(error) => self.last_result = Some(Err(RequestError::Other(error.to_string()))),
            }
        }
        self.sent_at = Some(now);
        if let Some(client) = &self.client {
            client.send(redis::cmd("SENTINEL").arg("MASTER").arg(service_name).clone());
            self.is_in_flight = true;
        }
    }

    /// Returns a new report, with the send time of its query.
    pub fn receive(&mut self) -> Option<(LivenessReport, Uptime)> {
        let result = parse_reply(self.client.as_ref()?.try_receive()?);
        self.is_in_flight = false;
        let error = match result {
            Ok((report, voter_count)) => {
                self.last_result = Some(Ok(voter_count));
                return Some((report, self.sent_at?));
            }
            Err(error) => error,
        };
        self.client = None;
        if matches!(error, RequestError::AuthenticationFailed | RequestError::PermissionDenied) {
            self.uses_credentials = !self.uses_credentials;
            if self.uses_credentials {
                self.sent_at = None;
                return None;
            }
        }
        self.last_result = Some(Err(error));
        None
    }
}
