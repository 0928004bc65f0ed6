//! Redo logs whose entries are corrupt, and whose checksums are valid.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use harness::Builder;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::campaign::{self, Outcome, builder};
use crate::mutation::mutate;
use crate::records::{DataDirectory, LEDGER};
use crate::samples::{LOCK, STOCK, expand_placeholders, run_setup_commands};

const ALIGNMENT: usize = 64 * 1024;
const SALT_OFFSET: usize = 24;
/// For sales and for locks: the offset of the ring's end position, and that of its first segment.
const RINGS: [(usize, usize); 2] = [(56, ALIGNMENT), (64, 49 * ALIGNMENT)];

fn small_log_builder() -> Builder {
    builder().config("serialock.redo-log-size 4mb").config("serialock.confirm-timeout 20")
}

/// A directory whose snapshot lacks the latest changes, and the log that has them.
static SAMPLE: LazyLock<(DataDirectory, Vec<u8>)> = LazyLock::new(|| {
    let mut server = small_log_builder().start();
    run_setup_commands(&server, |_| {});
    let mut client = server.client();
    client.assert_ok("SAVE");
    for group in [&STOCK, &LOCK] {
        let lines = group.setup_commands.iter().map(|line| expand_placeholders(line, "unsaved:$K"));
        let lines = lines.chain(group.usage_commands.iter().map(ToString::to_string));
        lines.for_each(|line| _ = client.call(expand_placeholders(&line, group.name)));
    }
    client.pipeline(["DEL other", "SELECT 1", "STOCK.SET flushed 1", "FLUSHDB"]);
    client.send("SHUTDOWN NOSAVE");
    server.wait_for_exit();
    let [snapshot, ledger] = ["dump.rdb", LEDGER].map(|name| fs::read(server.dir().join(name)));
    let directory = DataDirectory { snapshot: snapshot.unwrap(), ledger: ledger.unwrap() };
    (directory, fs::read(server.get_redo_log_path()).unwrap())
});

/// Returns the bodies of the frames that `segment` starts with.
fn split_frames(mut segment: &[u8]) -> Vec<Vec<u8>> {
    let read_frame = || {
        let length = u32::from_le_bytes(segment.split_off(..8)?[4..].try_into().unwrap());
        segment.split_off(..length as usize).filter(|body| !body.is_empty()).map(Vec::from)
    };
    std::iter::from_fn(read_frame).collect()
}

fn join_frames(bodies: &[Vec<u8>], salt: u64) -> Vec<u8> {
    bodies.iter().fold(Vec::new(), |segment, body| {
        let checksum = xxh3_64_with_seed(body, salt ^ segment.len() as u64) as u32;
        let prefix = [checksum, body.len() as u32].map(u32::to_le_bytes);
        [&segment, prefix.as_flattened(), body].concat()
    })
}

#[test]
fn entries() {
    let (directory, log) = &*SAMPLE;
    let salt = u64::from_le_bytes(*log[SALT_OFFSET..].first_chunk().unwrap());
    campaign::run("redo_log", &small_log_builder(), |trial| {
        trial.may_doubt = true;
        trial.server.wipe();
        fs::write(trial.server.dir().join("dump.rdb"), &directory.snapshot).unwrap();
        fs::write(trial.server.dir().join(LEDGER), &directory.ledger).unwrap();
        let file = File::create(trial.server.get_redo_log_path()).unwrap();
        file.set_len(log.len() as u64).unwrap();
        file.write_all_at(&log[..ALIGNMENT], 0).unwrap();
        let corrupted_ring = *trial.pick(&RINGS);
        for ring @ (end_offset, start) in RINGS {
            let mut bodies = split_frames(&log[start..]);
            assert!(log[start..].starts_with(&join_frames(&bodies, salt)), "the frames' format");
            if ring == corrupted_ring {
                let index = trial.rng.usize(..bodies.len());
                mutate(&mut trial.rng, &mut bodies[index]);
                trial.input = format!("frame {index} at {start}: {}", bodies[index].escape_ascii());
            }
            let segment = join_frames(&bodies, salt);
            file.write_all_at(&segment, start as u64).unwrap();
            file.write_all_at(&(segment.len() as u64).to_le_bytes(), end_offset as u64).unwrap();
        }
        trial.server.restart();
        trial.client = trial.server.client();
        let is_complete = trial.client.get_info("serialock_doubt") == "none";
        [&STOCK, &LOCK].into_iter().for_each(|group| trial.exercise(group, group.name));
        if is_complete { Outcome::Accepted } else { Outcome::Rejected }
    });
}
