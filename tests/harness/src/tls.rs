//! A certificate authority and one certificate that it signed, for both servers and clients.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Builder, Port};

pub struct Certificates(TempDir);

impl Certificates {
    /// `subject_alt_name` is, for example, `IP:127.0.0.1` or `DNS:redis.test`.
    #[track_caller]
    pub fn generate(subject_alt_name: &str) -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        certificates.renew(subject_alt_name);
        certificates
    }

    /// One certificate that is its own authority, as `openssl req -x509` makes by default.
    #[track_caller]
    pub fn generate_self_signed() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        certificates.run_openssl("-out cert -keyout key -subj /CN=holder");
        std::fs::copy(certificates.file("cert"), certificates.file("ca-cert")).unwrap();
        certificates
    }

    /// Replaces the authority and the certificate, at the same paths.
    #[track_caller]
    pub fn renew(&self, subject_alt_name: &str) {
        self.run_openssl("-out ca-cert -keyout ca-key -subj /CN=authority");
        self.run_openssl(&format!(
            "-out cert -keyout key -subj /CN=holder -CA ca-cert -CAkey ca-key \
             -addext basicConstraints=CA:false -addext subjectAltName={subject_alt_name}"
        ));
    }

    #[track_caller]
    fn run_openssl(&self, arguments: &str) {
        let output = Command::new("openssl")
            .args(format!("req -x509 -newkey rsa:2048 -nodes {arguments}").split(' '))
            .current_dir(&self.0)
            .output()
            .expect("run openssl");
        assert!(output.status.success(), "{output:?}");
    }

    /// `kind` is `ca-cert`, `cert` or `key`.
    pub fn file(&self, kind: &str) -> PathBuf {
        self.0.path().join(kind)
    }
}

impl Builder {
    /// Also listens for TLS on `port`, and uses TLS for replication.
    pub fn tls(self, certificates: &Certificates, port: &Port) -> Self {
        let files = ["ca-cert", "cert", "key"]
            .map(|kind| format!("tls-{kind}-file {:?}", certificates.file(kind)));
        self.config(files.join("\n"))
            .config(format!("tls-port {}\ntls-replication yes", port.number()))
    }
}
