//! Carries the clients' connections to a pod's TLS port, since the harness's client has no TLS.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use harness::{Certificates, Port};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::pod::Pod;

#[expect(deprecated, reason = "the module is built with no other provider")]
fn build_config(certificates: &Certificates) -> ClientConfig {
    let read_certificate = |kind| CertificateDer::from_pem_file(certificates.file(kind)).unwrap();
    let key = PrivateKeyDer::from_pem_file(certificates.file("key")).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(read_certificate("ca-cert")).unwrap();
    ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![read_certificate("cert")], key)
        .unwrap()
}

/// Returns the port for clients. It is served until the process ends.
pub fn start_tunnel(pod: &Pod, certificates: &Certificates) -> u16 {
    let (port, tls_port) = (Port::reserve(), pod.tls_port.number());
    let (number, config) = (port.number(), Arc::new(build_config(certificates)));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, number)).expect("listen");
    let name = ServerName::try_from(pod.hostname.clone()).unwrap();
    thread::spawn(move || {
        let _reservation = port;
        for client in listener.incoming().flatten() {
            let session = ClientConnection::new(config.clone(), name.clone()).unwrap();
            thread::spawn(move || forward_connection(&client, session, tls_port));
        }
    });
    number
}

fn forward_connection(
    client: &TcpStream,
    mut session: ClientConnection,
    tls_port: u16,
) -> io::Result<()> {
    let mut server = &TcpStream::connect((Ipv4Addr::LOCALHOST, tls_port))?;
    [client, server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    session.complete_io(&mut server)?;
    let session = &Mutex::new(session);
    thread::scope(|scope| {
        for forward in [forward_requests, forward_replies] {
            scope.spawn(move || {
                _ = forward(client, session, server);
                _ = [client, server].map(|socket| socket.shutdown(Shutdown::Both));
            });
        }
    });
    Ok(())
}

fn forward_requests(
    mut client: &TcpStream,
    session: &Mutex<ClientConnection>,
    mut server: &TcpStream,
) -> io::Result<()> {
    let mut buffer = [0; 4096];
    while let length @ 1.. = client.read(&mut buffer)? {
        rustls::Stream::new(&mut *session.lock().unwrap(), &mut server)
            .write_all(&buffer[..length])?;
    }
    Ok(())
}

fn forward_replies(
    mut client: &TcpStream,
    session: &Mutex<ClientConnection>,
    mut server: &TcpStream,
) -> io::Result<()> {
    // Waits without the lock.
    while server.peek(&mut [0])? > 0 {
        let mut session = session.lock().unwrap();
        session.read_tls(&mut server)?;
        let state = session.process_new_packets().map_err(io::Error::other)?;
        let mut plaintext = vec![0; state.plaintext_bytes_to_read()];
        session.reader().read_exact(&mut plaintext)?;
        client.write_all(&plaintext)?;
        if state.peer_has_closed() {
            break;
        }
    }
    Ok(())
}
