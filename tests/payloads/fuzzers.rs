//! Fuzzers for each path by which client input or stored data reaches the module.

use std::fs;

use crate::campaign::{self, Outcome, Trial, builder};
use crate::envelope::Envelope;
use crate::mutation::{generate_boundary_value, mutate, mutate_command};
use crate::records::{LEDGER, RECORDS, Record, corrupt_ledger_file};
use crate::samples::{COMMAND_GROUPS, CommandGroup, DUMPS, SERIAL, expand_placeholders};

#[test]
fn restore() {
    campaign::run("restore", &builder(), |trial| {
        let (group, valid) = trial.pick(&DUMPS);
        let dump = corrupt_envelope(trial, valid);
        // Some keys recur, so that a serial's record is merged with the ledger's.
        let key = format!("{}:{}", group.name, trial.rng.u8(..40));
        let reply = trial.restore(&key, &dump);
        if reply != "OK" {
            reply.assert_error("ERR", "Bad data format");
            trial.assert_no_panic();
            return Outcome::Rejected;
        }
        trial.exercise(group, &key);
        Outcome::Accepted
    });
}

#[test]
fn replay() {
    campaign::run("replay", &builder().config("appendonly yes"), |trial| {
        let (group, _) = trial.pick(&DUMPS);
        let key = format!("{}:{}", group.name, trial.rng.u8(..40));
        let commands: Vec<_> = (0..trial.rng.u8(1..5))
            .map(|_| generate_internal_command(trial, group, &key))
            .collect();
        if !trial.try_replay(&commands) {
            return Outcome::Exited;
        }
        trial.assert_no_panic();
        let exists = trial.client.call_args(&["EXISTS", &key]) == 1;
        trial.exercise(group, &key);
        if exists { Outcome::Accepted } else { Outcome::Rejected }
    });
}

#[test]
fn ledger_copy() {
    campaign::run("ledger_copy", &builder(), |trial| {
        trial.may_doubt = true;
        let mut copy = trial.pick(&RECORDS.copies).clone();
        let file = if trial.rng.u8(..5) == 0 {
            corrupt_envelope(trial, &copy)
        } else {
            let record = Record::corrupted(&mut trial.rng, &RECORDS.in_snapshots);
            trial.input = format!("{record:?}");
            copy.payloads.push(record.encode());
            copy.encode()
        };
        fs::write(trial.server.dir().join("dump.rdb"), file).unwrap();
        if !trial.try_load("DEBUG RELOAD NOSAVE") {
            return Outcome::Exited;
        }
        trial.run_commands_before_and_after_resume();
        Outcome::Accepted
    });
}

#[test]
fn ledger_file() {
    campaign::run("ledger_file", &builder().config("serialock.confirm-timeout 20"), |trial| {
        trial.may_doubt = true;
        trial.server.wipe();
        let (directory, ledger) =
            (trial.pick(&RECORDS.directories), trial.server.dir().join(LEDGER));
        fs::write(trial.server.dir().join("dump.rdb"), &directory.snapshot).unwrap();
        fs::write(&ledger, &directory.ledger).unwrap();
        trial.input = corrupt_ledger_file(&mut trial.rng, &ledger);
        trial.server.restart();
        trial.client = trial.server.client();
        let is_rejected = trial.client.get_info("serialock_ledger_status") == "unreadable";
        trial.run_commands_before_and_after_resume();
        if is_rejected {
            trial.server.kill();
            return Outcome::Rejected;
        }
        Outcome::Accepted
    });
}

#[test]
fn commands() {
    campaign::run("commands", &builder(), |trial| {
        let group = *trial.pick(&COMMAND_GROUPS);
        let key = format!("{}:{}", group.name, trial.rng.u8(..4));
        let lines = [group.setup_commands, group.usage_commands].concat();
        let arguments = |line: &str| {
            let parts = expand_placeholders(line, &key);
            let parts = parts.split('\'').zip([false, true].into_iter().cycle());
            let arguments =
                parts.flat_map(|(part, is_quoted)| part.split(move |c| c == ' ' && !is_quoted));
            Vec::from_iter(arguments.filter(|argument| !argument.is_empty()).map(Vec::from))
        };
        let (mut command, donor) =
            (arguments(trial.pick::<&str>(&lines)), arguments(trial.pick::<&str>(&lines)));
        mutate_command(&mut trial.rng, &mut command, &donor);
        trial.input = command.join(&b' ').escape_ascii().to_string();
        // Nothing blocks in a transaction, whatever the mutated arguments request.
        trial.client.assert_ok("MULTI");
        trial.client.call_args(&command);
        let replies = trial.client.call("EXEC");
        trial.assert_no_panic();
        let is_rejected = replies.code().is_some() || replies.array()[0].code().is_some();
        if is_rejected { Outcome::Rejected } else { Outcome::Accepted }
    });
}

#[test]
fn checkpoints() {
    campaign::run("checkpoints", &builder(), |trial| {
        trial.may_doubt = true;
        let valid = trial.client.call("SERIALOCK.VERIFY").text();
        let mut fields = Vec::from_iter(valid.split('-').map(String::from));
        let _checksum = fields.pop();
        for _ in 0..trial.rng.u8(1..3) {
            let index = trial.rng.usize(..fields.len());
            fields[index] = format!("{:x}", generate_boundary_value(&mut trial.rng));
        }
        let mut checkpoint = fields.join("-").into_bytes();
        if trial.rng.u8(..4) == 0 {
            mutate(&mut trial.rng, &mut checkpoint);
        }
        checkpoint.extend(format!("-{:08x}", crc32fast::hash(&checkpoint)).bytes());
        trial.input = checkpoint.escape_ascii().to_string();
        let reply = trial.client.call_args(&[&b"SERIALOCK.VERIFY"[..], &checkpoint]);
        trial.assert_no_panic();
        if reply.is_error("ERR") {
            return Outcome::Rejected;
        }
        if trial.rng.u8(..4) == 0 {
            trial.client.assert_ok("SERIALOCK.RESUME");
            let next = trial.client.call_args(&[b"SERIALOCK.VERIFY", reply.bytes()]);
            assert!(next.bytes().len() <= 128, "{next:?}");
            assert_eq!(trial.client.get_info("serialock_doubt"), "none");
        }
        Outcome::Accepted
    });
}

fn corrupt_envelope(trial: &mut Trial, valid: &Envelope) -> Vec<u8> {
    let (rng, mut envelope) = (&mut trial.rng, valid.clone());
    let encoded = if rng.u8(..20) == 0 {
        envelope.encode_with(|strings| mutate(rng, strings))
    } else {
        if rng.u8(..10) == 0 {
            envelope.payloads.extend_from_within(..);
        }
        mutate(rng, envelope.payloads.last_mut().unwrap());
        envelope.encode()
    };
    trial.input = encoded.escape_ascii().to_string();
    encoded
}

/// Generates an internal command, usually of `group` and sometimes for a key of the wrong type.
fn generate_internal_command(trial: &mut Trial, group: &CommandGroup, key: &str) -> Vec<Vec<u8>> {
    let is_wrong_type = trial.rng.u8(..10) == 0;
    let samples = DUMPS.iter().filter(|(of, _)| is_wrong_type || of.name == group.name);
    let (group, valid) = *trial.pick(&samples.collect::<Vec<_>>());
    let rng = &mut trial.rng;
    let mut arguments = if group.name == SERIAL.name && rng.u8(..4) == 0 {
        vec!["serial._forget".into(), key.into(), generate_boundary_value(rng).to_string().into()]
    } else {
        let mut payload = valid.payloads[0].clone();
        // A sale's changes depend on each other: these change an order's state and expire holds.
        if group.name == "stock" && rng.bool() {
            payload = vec![1, 2, rng.u8(..4), rng.u8(..6), 3, rng.u8(..)];
        }
        if rng.u8(..4) > 0 {
            mutate(rng, &mut payload);
        }
        vec![format!("{}._apply", group.name).into(), key.into(), payload]
    };
    match rng.u8(..40) {
        0..8 => arguments
            .extend(["PXAT".into(), (generate_boundary_value(rng) as i64).to_string().into()]),
        8 => arguments.push("PXAT".into()),
        9 => arguments[1] = vec![b'k'; *rng.choice(&[0, 512, 513, 70_000]).unwrap()],
        10 => arguments.truncate(rng.usize(1..3)),
        _ => {}
    }
    arguments
}
