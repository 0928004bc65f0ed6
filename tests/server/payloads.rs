//! Stored values that are truncated or corrupt, with a valid checksum.

use harness::{Client, Reply};

use crate::builder;
use crate::samples::{SAMPLES, Sample};
use crate::table::{COMMANDS, reset_data};

/// A dump starts with the object type and the module type's 64-bit ID, which ends in its version.
const HEADER: usize = 10;

struct Dump {
    body: Vec<u8>,
    rdb_version: Vec<u8>,
}

impl Dump {
    fn create(sample: &Sample, client: &mut Client) -> Self {
        client.assert_ok("CONFIG SET rdbcompression no");
        sample.create(client);
        let mut body = client.call("DUMP k").bytes().to_vec();
        let rdb_version = body.split_off(body.len() - 10)[..2].to_vec();
        let dump = Self { body, rdb_version };
        assert_eq!(dump.restore(&dump.body, client), "OK", "the unmodified dump");
        dump
    }

    fn restore(&self, body: &[u8], client: &mut Client) -> Reply {
        let mut payload = [body, &self.rdb_version].concat();
        payload.extend(crc::Crc::<u64>::new(&crc::CRC_64_REDIS).checksum(&payload).to_le_bytes());
        client.call_args(&[b"RESTORE", &b"k"[..], b"0", &payload, b"REPLACE"])
    }
}

#[test]
fn payload_truncated_at_any_byte_is_rejected() {
    let server = builder().start();
    let mut client = server.client();
    for sample in SAMPLES {
        let dump = Dump::create(sample, &mut client);
        server.assert_no_change("k", || {
            // The server continues reading into its own ten-byte footer, which may complete a
            // payload that lacks fewer bytes.
            for length in HEADER..dump.body.len().saturating_sub(10) {
                dump.restore(&dump.body[..length], &mut client)
                    .assert_error("ERR", "Bad data format");
            }
        });
    }
}

#[test]
fn newer_encoding_is_rejected_and_logged() {
    let server = builder().start();
    let mut client = server.client();
    for sample in SAMPLES {
        let dump = Dump::create(sample, &mut client);
        let mut newer = dump.body.clone();
        newer[HEADER - 1] += 1;
        let logged = server.log().len();
        dump.restore(&newer, &mut client).assert_error("ERR", "Bad data format");
        assert!(server.log()[logged..].contains("newer serialock"), "{}", server.log());
    }
}

/// Restores each corrupted body. One that is accepted must survive every command of its group.
fn assert_rejected_or_safe(corrupt: impl Fn(&[u8]) -> Vec<Vec<u8>>) {
    let server = builder().start();
    let mut client = server.client();
    for sample in SAMPLES {
        let dump = Dump::create(sample, &mut client);
        let commands = COMMANDS.iter().filter(|command| command.name().starts_with(sample.group));
        let uses: Vec<_> = commands.map(|command| command.line()).collect();
        let mut rejected_count = 0;
        for body in corrupt(&dump.body) {
            if dump.restore(&body, &mut client) != "OK" {
                rejected_count += 1;
                continue;
            }
            client.pipeline(["MEMORY USAGE k", "DEBUG DIGEST", "DUMP k", "COPY k copy REPLACE"]);
            // In a transaction, so that no call waits.
            client.multi(&uses);
            assert_eq!(client.get_info_int("serialock_panics"), 0, "{}", body.escape_ascii());
            reset_data(&mut client);
        }
        assert!(rejected_count > 0);
    }
}

#[test]
fn payload_with_any_byte_corrupted_is_rejected_or_is_safe_to_use() {
    assert_rejected_or_safe(|body| {
        let corrupt_at = |offset: usize| {
            let bytes = [0, 0x7f, 0xff, body[offset] ^ 1, body[offset] ^ 0x80];
            bytes.map(|byte| [&body[..offset], &[byte], &body[offset + 1..]].concat())
        };
        (HEADER..body.len()).flat_map(corrupt_at).collect()
    });
}

#[test]
fn truncated_content_inside_valid_framing_is_rejected_or_is_safe_to_use() {
    assert_rejected_or_safe(|body| {
        // The content is the first string: its opcode, then a length of 6 or 14 bits.
        let (length, rest) = match &body[HEADER..] {
            [5, low @ ..0x40, rest @ ..] => (u16::from(*low), rest),
            [5, high, low, rest @ ..] => (u16::from_be_bytes([high & 0x3f, *low]), rest),
            other => panic!("no string in {other:?}"),
        };
        let (content, after) = rest.split_at(length.into());
        let truncate = |kept_length: u16| {
            [
                &body[..=HEADER],
                &(0x4000 | kept_length).to_be_bytes(),
                &content[..kept_length.into()],
                after,
            ]
            .concat()
        };
        (0..length).map(truncate).collect()
    });
}
