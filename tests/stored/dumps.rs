//! The `DUMP` payloads that each release returns for the keys of its RDB file.

use std::fs;

use harness::{Reply, Server};

use crate::{
    VERSIONS, assert_other_types_are_intact, assert_serials_continue, builder, fixture_path,
    start_from_files,
};

/// One `RESTORE` command for each key, in RESP.
const FILE_NAME: &str = "restore-commands";

#[test]
#[ignore = "writes the fixture of a new format"]
fn write_dump_fixture() {
    let version = VERSIONS.into_iter().find(|version| !fixture_path(version, FILE_NAME).exists());
    let version = version.expect("every version is written already");
    let server = start_from_files(builder(), &fixture_path(version, "rdb"), "");
    let mut client = server.client();
    // Otherwise the payload of a sale carries the doubt of a server that has no ledger.
    client.call("SERIALOCK.RESUME");
    let commands = client.call("KEYS *").texts().into_iter().map(|key| {
        let ttl_ms = client.call(format!("PTTL {key}")).int().max(0);
        let payload = client.call(format!("DUMP {key}"));
        redis::cmd("RESTORE").arg(&key).arg(ttl_ms).arg(payload.bytes()).get_packed_command()
    });
    fs::write(fixture_path(version, FILE_NAME), Vec::from_iter(commands).concat()).unwrap();
}

fn restore_keys(server: &Server, mut commands: &[u8]) {
    let (mut client, mut parser) = (server.client(), redis::Parser::new());
    while let Ok(command) = parser.parse_value(&mut commands).map(Reply::from) {
        let arguments = Vec::from_iter(command.array().iter().map(Reply::bytes));
        assert_eq!(client.call_args(&arguments), "OK", "{command:?}");
    }
}

#[test]
fn dumps_restore_intact() {
    for version in VERSIONS {
        let server = builder().start();
        restore_keys(&server, &fs::read(fixture_path(version, FILE_NAME)).unwrap());
        assert_serials_continue(&mut server.client(), 33);
        assert_other_types_are_intact(&mut server.client());
    }
}
