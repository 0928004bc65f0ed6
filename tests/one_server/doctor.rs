//! `SERIALOCK.DOCTOR`.

use std::fs;
use std::process::Command;

use harness::{Builder, Server};

use crate::{create_sale, default_config_builder, grant_all};

/// Starts a server whose tzdata has `version`.
fn start_with_tzdata_version(version: &str, builder: Builder) -> (Server, tempfile::TempDir) {
    let zones = tempfile::tempdir().unwrap();
    fs::copy("/usr/share/zoneinfo/UTC", zones.path().join("UTC")).unwrap();
    fs::write(zones.path().join("tzdata.zi"), format!("# version {version}\n")).unwrap();
    (builder.env("TZDIR", zones.path().to_str().unwrap()).start(), zones)
}

/// The diagnostics, except the one about the filesystem of the test's own directory.
fn get_diagnostics(server: &Server) -> Vec<String> {
    let kind = Command::new("stat").args(["-f", "-c%T"]).arg(server.dir()).output().unwrap().stdout;
    let kind = format!("({})", String::from_utf8(kind).unwrap().trim());
    let text = server.client().call("SERIALOCK.DOCTOR").text();
    let all = text.lines().filter_map(|line| line.strip_prefix(" * "));
    all.filter(|diagnostic| !diagnostic.contains(&kind)).map(String::from).collect()
}

#[test]
fn each_diagnostic_ends_with_its_fix_and_a_healthy_server_gets_one_sentence() {
    let (mut server, _zones) = start_with_tzdata_version("2026c", default_config_builder());
    create_sale(&server);
    grant_all(&server);
    server.restart_after_power_cut();
    let mut client = server.client();
    client.assert_ok("CONFIG SET maxmemory 1gb maxmemory-policy volatile-lru");
    let diagnostics = get_diagnostics(&server);
    let doubt = client.call("STOCK.INFO sale").field("doubt").int();
    let resume_arguments = format!("sale {doubt} 10 MARGIN 10");
    let subjects = ["'sale' in database 0", "No lock is granted", "append-only", "evict"];
    assert_eq!(diagnostics.len(), subjects.len(), "{diagnostics:?}");
    for (diagnostic, subject) in diagnostics.iter().zip(subjects) {
        assert!(diagnostic.contains(subject), "{diagnostic}");
        client.assert_ok(
            diagnostic
                .rsplit_once(": ")
                .unwrap()
                .1
                .replace("key doubt total MARGIN margin", &resume_arguments),
        );
    }
    client.wait_for_info("serialock_risk_no_aof", 0);
    assert_eq!(get_diagnostics(&server), [""; 0]);
    let text = client.call("SERIALOCK.DOCTOR").text();
    let is_one_sentence = text.lines().count() == 1 && text.contains("UTC+00:00");
    assert!(is_one_sentence || text.contains("fs), which"), "{text}");
}

#[test]
fn outdated_tzdata_is_reported() {
    let (server, _zones) =
        start_with_tzdata_version("2025b", default_config_builder().config("appendonly yes"));
    assert!(
        matches!(&get_diagnostics(&server)[..], [only] if only.contains("2025b") && only.ends_with("tzdata"))
    );
}

#[test]
fn ledger_on_tmpfs_is_reported() {
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let server = default_config_builder()
        .config(format!("serialock.ledger {}/ledger", directory.path().display()))
        .start();
    assert!(server.client().call("SERIALOCK.DOCTOR").text().contains("in memory (tmpfs)"));
}
