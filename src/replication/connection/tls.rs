//! TLS that accepts the peers that the server's replication link accepts.

use std::error::Error;
use std::net::TcpStream;
use std::sync::Arc;
use std::{fs, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, SignatureScheme, StreamOwned};
use webpki::{EndEntityCert, KeyUsage};

use super::peer_name::has_name;

#[derive(Clone, PartialEq)]
pub struct TlsSettings {
    pub ca_file: Option<String>,
    pub ca_directory: Option<String>,
    /// This server's certificate and key.
    pub identity_files: Option<(String, String)>,
    /// `tls-expected-peer-name`: names with spaces between.
    pub expected_names: Option<String>,
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the alternative is a large C build"
)]
fn get_provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

fn read_file(path: &str) -> Result<Vec<u8>, String> {
    fs::read(path).map_err(|error| format!("cannot read {path}: {error}"))
}

fn parse_certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

impl TlsSettings {
    /// Completes the handshake, so that nothing is sent to a peer that is not verified.
    pub fn start_session(
        &self,
        host: &str,
        mut socket: TcpStream,
    ) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
        let config = self
            .build_config()
            .map_err(|error| io::Error::other(format!("cannot use the TLS files: {error}")))?;
        let server_name =
            ServerName::try_from(host.to_owned()).unwrap_or(socket.peer_addr()?.ip().into());
        let mut session =
            ClientConnection::new(Arc::new(config), server_name).map_err(io::Error::other)?;
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        Ok(StreamOwned::new(session, socket))
    }

    fn build_verifier(&self) -> Result<PeerVerifier, String> {
        let mut trusted =
            parse_certificates(&self.ca_file.as_deref().map_or(Ok(Vec::new()), read_file)?);
        for entry in self.ca_directory.iter().flat_map(fs::read_dir).flatten().flatten() {
            trusted.extend(parse_certificates(&fs::read(entry.path()).unwrap_or_default()));
        }
        let algorithms = get_provider().signature_verification_algorithms;
        Ok(PeerVerifier { trusted, expected_names: self.expected_names.clone(), algorithms })
    }

    fn build_config(&self) -> Result<ClientConfig, Box<dyn Error>> {
        let builder = ClientConfig::builder_with_provider(get_provider().into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.build_verifier()?));
        let Some((certificate_file, key_file)) = &self.identity_files else {
            return Ok(builder.with_no_client_auth());
        };
        // The parser's own error could quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read_file(key_file)?)
            .map_err(|_| format!("{key_file} has no private key without a passphrase"))?;
        Ok(builder.with_client_auth_cert(parse_certificates(&read_file(certificate_file)?), key)?)
    }
}

/// Verifies the chain and `expected_names`. Like the server, it ignores the name that was dialled.
#[derive(Debug)]
struct PeerVerifier {
    trusted: Vec<CertificateDer<'static>>,
    expected_names: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PeerVerifier {
    fn verify(
        &self,
        peer: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), String> {
        let describe = |error| format!("the peer's certificate is not accepted: {error}");
        let certificate = EndEntityCert::try_from(peer).map_err(describe)?;
        let anchors =
            Vec::from_iter(self.trusted.iter().flat_map(webpki::anchor_from_trusted_cert));
        let usage = KeyUsage::server_auth();
        match certificate.verify_for_usage(
            self.algorithms.all,
            &anchors,
            intermediates,
            now,
            usage,
            None,
            None,
        ) {
            Ok(_) => {}
            // `openssl req -x509` marks a self-signed certificate as a CA. Its dates were checked first.
            Err(webpki::Error::CaUsedAsEndEntity) if self.trusted.contains(peer) => {}
            Err(error) => return Err(describe(error)),
        }
        match &self.expected_names {
            Some(names) if !names.split_whitespace().any(|name| has_name(&certificate, name)) => {
                Err(format!(
                    "no name in the peer's certificate matches tls-expected-peer-name {names}"
                ))
            }
            _ => Ok(()),
        }
    }
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        peer: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verify(peer, intermediates, now).map_err(rustls::Error::General)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        peer: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, peer, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        peer: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, peer, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use harness::{Certificates, Port, Server};

    use super::*;

    fn get_settings(certificates: &Certificates, expected_names: Option<&str>) -> TlsSettings {
        let get_path = |kind| certificates.file(kind).to_str().unwrap().to_owned();
        TlsSettings {
            ca_file: Some(get_path("ca-cert")),
            ca_directory: None,
            identity_files: Some((get_path("cert"), get_path("key"))),
            expected_names: expected_names.map(str::to_owned),
        }
    }

    #[test]
    fn handshake_requires_one_of_the_expected_names() {
        let (certificates, port) =
            (Certificates::generate("DNS:node.dc1.redis.test"), Port::reserve());
        let _server = Server::builder().without_module().tls(&certificates, &port).start();
        let connect = |names| {
            let socket = TcpStream::connect(("127.0.0.1", port.number())).unwrap();
            get_settings(&certificates, names).start_session("127.0.0.1", socket).map(drop)
        };
        for names in [None, Some("other.test  NODE.dc1.redis.test"), Some(".redis.test")] {
            connect(names).unwrap();
        }
        for names in ["redis.test", "*.dc1.redis.test", ".node.dc1.redis.test", " "] {
            assert!(
                connect(Some(names)).unwrap_err().to_string().contains("tls-expected-peer-name")
            );
        }
    }

    #[test]
    fn common_name_counts_only_without_a_dns_name_and_an_ip_address_never() {
        for (alternative_name, names, is_accepted) in [
            ("IP:127.0.0.1", "HOLDER", true),
            ("IP:127.0.0.1", "127.0.0.1", false),
            ("DNS:*.redis.test", "holder", false),
            ("DNS:*.redis.test", "node.redis.test", true),
        ] {
            let certificates = Certificates::generate(alternative_name);
            let verifier = get_settings(&certificates, Some(names)).build_verifier().unwrap();
            let peer = CertificateDer::from_pem_file(certificates.file("cert")).unwrap();
            let result = verifier.verify(&peer, &[], UnixTime::now());
            assert_eq!(result.is_ok(), is_accepted, "{alternative_name} {names}: {result:?}");
        }
    }

    #[test]
    fn self_signed_certificate_must_be_trusted_and_current() {
        let [trusted, other] = [(); 2].map(|()| Certificates::generate_self_signed());
        let verifier = get_settings(&trusted, None).build_verifier().unwrap();
        let verify = |certificates: &Certificates, now| {
            verifier.verify(
                &CertificateDer::from_pem_file(certificates.file("cert")).unwrap(),
                &[],
                now,
            )
        };
        let after_expiry = Duration::from_secs(UnixTime::now().as_secs() + 31 * 86_400);
        assert_eq!(verify(&trusted, UnixTime::now()), Ok(()));
        assert!(verify(&other, UnixTime::now()).is_err());
        assert!(verify(&trusted, UnixTime::since_unix_epoch(after_expiry)).is_err());
    }
}
