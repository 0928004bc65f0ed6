//! One blocking connection. It must not run on the main thread.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};

use redis::{Cmd, Parser, RedisResult, Value};
use socket2::{Domain, Socket, Type};

use super::config::ConnectionConfig;
use crate::replication::protocol::{TIMING, to_duration};

const MAX_REPLY_BYTES: u64 = 4 << 20;

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    parser: Parser,
}

fn connect_socket(address: SocketAddr, source_host: Option<&str>) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Like the server, it connects from any address if it cannot bind this one.
    let mut sources =
        source_host.into_iter().flat_map(|host| (host, 0).to_socket_addrs()).flatten();
    _ = sources.any(|source| socket.bind(&source.into()).is_ok());
    socket.connect_timeout(&address.into(), to_duration(TIMING.connect_timeout))?;
    socket.set_tcp_nodelay(true)?;
    socket.set_read_timeout(Some(to_duration(TIMING.reply_timeout)))?;
    socket.set_write_timeout(Some(to_duration(TIMING.reply_timeout)))?;
    Ok(socket.into())
}

impl Connection {
    /// Resolves the host and reads the TLS files each time, since both can change.
    pub fn open(config: &ConnectionConfig) -> RedisResult<Self> {
        let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in (&*config.host, config.port).to_socket_addrs()? {
            result = result.or_else(|_| connect_socket(address, config.source_host.as_deref()));
        }
        let stream: Box<dyn Stream> = match &config.tls {
            None => Box::new(result?),
            Some(tls) => Box::new(tls.start_session(&config.host, result?)?),
        };
        let mut connection = Self { stream, parser: Parser::new() };
        if let Some(credentials) = &config.credentials {
            connection
                .query(redis::cmd("AUTH").arg(&credentials.user).arg(&credentials.password))?;
        }
        Ok(connection)
    }

    pub fn query(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.stream.write_all(&command.get_packed_command())?;
        self.stream.flush()?;
        self.parser.parse_value((&mut self.stream).take(MAX_REPLY_BYTES))?.extract_error()
    }
}
