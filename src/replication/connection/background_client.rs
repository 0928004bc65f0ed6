//! One client connection to another server, on a thread of its own.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use redis::{Cmd, RedisError, Value};

use super::config::ConnectionConfig;
use super::stream::Connection;
use crate::replication::protocol::{TIMING, to_duration};

const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// No variant holds text from the remote server, which may echo a secret.
#[derive(Clone, Debug, PartialEq)]
pub enum RequestError {
    Unreachable(String),
    /// The server is loading, busy or at `maxclients`.
    NotReady,
    AuthenticationFailed,
    PermissionDenied,
    UnknownCommand,
    /// The remote module is older, and cannot decode the request.
    UnsupportedVersion,
    /// The remote module cannot use its ledger.
    LedgerFailed,
    Other(String),
}

impl RequestError {
    /// Whether a retry is likely to fail until an operator acts.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Unreachable(_) | Self::NotReady)
    }
}

pub type RequestResult = Result<Value, RequestError>;

enum Request {
    Call(Cmd),
    /// Sent after `delay`, unless it was cancelled or the connection is closed.
    Delayed {
        command: Cmd,
        delay: Duration,
        is_pending: Arc<AtomicBool>,
        result: mpsc::Sender<RequestResult>,
    },
}

/// The thread ends once this is dropped, and it opens no connection after that.
pub struct BackgroundClient {
    requests: mpsc::Sender<Request>,
    results: mpsc::Receiver<RequestResult>,
    flags: Arc<SharedFlags>,
}

#[derive(Default)]
struct SharedFlags {
    is_closed: AtomicBool,
    is_connected: AtomicBool,
}

/// A delayed request that may not have been sent yet.
pub struct PendingRequest {
    is_pending: Arc<AtomicBool>,
    result: mpsc::Receiver<RequestResult>,
}

impl PendingRequest {
    /// Returns false if the request was already sent.
    pub fn cancel(self) -> bool {
        self.is_pending.swap(false, SeqCst)
    }

    pub fn try_receive(&self) -> Option<RequestResult> {
        self.result.try_recv().ok()
    }

    pub fn wait_for_result(self, timeout: Duration) {
        _ = self.result.recv_timeout(timeout);
    }
}

impl BackgroundClient {
    /// `on_result` runs on the worker thread after each request.
    pub fn start(connection_config: ConnectionConfig, on_result: fn()) -> std::io::Result<Self> {
        let ((requests, request_receiver), (result_sender, results)) =
            (mpsc::channel(), mpsc::channel());
        let flags = Arc::<SharedFlags>::default();
        let mut worker = Worker { connection_config, connection: None, flags: flags.clone() };
        thread::Builder::new().name("serialock-call".into()).spawn(move || {
            for request in request_receiver {
                worker.execute(request, &result_sender);
                worker.flags.is_connected.store(worker.connection.is_some(), SeqCst);
                on_result();
            }
        })?;
        Ok(Self { requests, results, flags })
    }

    pub fn is_connected(&self) -> bool {
        self.flags.is_connected.load(SeqCst)
    }

    pub fn send(&self, command: Cmd) {
        _ = self.requests.send(Request::Call(command));
    }

    /// Never reconnects, so no password goes to an address that another host has taken over.
    pub fn send_delayed(&self, command: Cmd, delay: Duration) -> Option<PendingRequest> {
        let (is_pending, (sender, result)) = (Arc::new(AtomicBool::new(true)), mpsc::channel());
        let request =
            Request::Delayed { command, delay, is_pending: is_pending.clone(), result: sender };
        self.requests.send(request).ok().map(|()| PendingRequest { is_pending, result })
    }

    pub fn try_receive(&self) -> Option<RequestResult> {
        self.results.try_recv().ok()
    }
}

impl Drop for BackgroundClient {
    fn drop(&mut self) {
        self.flags.is_closed.store(true, SeqCst);
    }
}

struct Worker {
    connection_config: ConnectionConfig,
    connection: Option<Connection>,
    flags: Arc<SharedFlags>,
}

impl Worker {
    fn execute(&mut self, request: Request, result_sender: &mpsc::Sender<RequestResult>) {
        match request {
            Request::Call(command) => {
                _ = result_sender.send(self.connect().and_then(|()| self.send(&command)))
            }
            Request::Delayed { command, delay, is_pending, result } => {
                let started = Instant::now();
                while started.elapsed() < delay && is_pending.load(SeqCst) {
                    thread::sleep(CANCEL_POLL_INTERVAL);
                }
                if is_pending.swap(false, SeqCst) {
                    _ = result.send(self.send(&command));
                }
            }
        }
    }

    fn connect(&mut self) -> Result<(), RequestError> {
        let started = Instant::now();
        while self.connection.is_none() && !self.flags.is_closed.load(SeqCst) {
            match Connection::open(&self.connection_config) {
                Ok(connection) => self.connection = Some(connection),
                Err(error)
                    if error.is_connection_refusal()
                        && started.elapsed() < to_duration(TIMING.connect_timeout) =>
                {
                    thread::sleep(to_duration(TIMING.reconnect_interval));
                }
                Err(error) => return Err(classify_error(&error)),
            }
        }
        Ok(())
    }

    fn send(&mut self, command: &Cmd) -> RequestResult {
        let connection = self.connection.as_mut().ok_or(RequestError::NotReady)?;
        connection.query(command).map_err(|error| {
            // After a timeout the reply may still arrive, and would be read as the next request's.
            self.connection.take_if(|_| error.code().is_none());
            classify_error(&error)
        })
    }
}

fn classify_error(error: &RedisError) -> RequestError {
    let detail = error.detail().unwrap_or_default();
    match error.code() {
        Some("NOAUTH" | "WRONGPASS") => RequestError::AuthenticationFailed,
        Some("ERR") if detail.starts_with("AUTH") => RequestError::AuthenticationFailed,
        Some("NOPERM") => RequestError::PermissionDenied,
        Some("LOADING" | "BUSY") => RequestError::NotReady,
        Some("ERR") if detail.starts_with("max number") => RequestError::NotReady,
        Some("ERR") if detail.starts_with("unknown command") => RequestError::UnknownCommand,
        Some("ERR") if detail.contains("needs a newer serialock") => {
            RequestError::UnsupportedVersion
        }
        Some("IOERR") => RequestError::LedgerFailed,
        Some(code @ ("ERR" | "DENIED" | "MISCONF")) => {
            RequestError::Other(format!("it answers {code}"))
        }
        Some(_) => RequestError::Other("it answers with an unknown error code".into()),
        None if error.is_io_error() => RequestError::Unreachable(error.to_string()),
        None => RequestError::Other("its reply has an unexpected type or is not valid RESP".into()),
    }
}
