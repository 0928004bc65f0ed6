//! Changes, and only changes, fire keyspace events, invalidate `WATCH` and replicate.

use crate::builder;
use crate::table::{COMMANDS, expand_token, reset_data, run_commands};

#[test]
fn write_has_side_effects_and_a_read_does_not() {
    let server = builder().start();
    let mut client = server.client();
    for command in COMMANDS {
        command.prepare(&mut client);
        let call = || command.check_reply(&client.call(command.line()));
        match command.event() {
            Some(event) => server.assert_change("k", &[event], call),
            None => server.assert_no_change("k", call),
        }
    }
}

#[test]
fn call_that_changes_nothing_has_no_side_effects() {
    let sale = "STOCK.SET k 1 HOLD 1m";
    let reserve = "STOCK.RESERVE k buyer order";
    let claim = "JOB.CLAIM k $T EVERY 1h LEASE 1m";
    // The last line of each must have no side effects.
    let scenarios: &[&[&str]] = &[
        &["SERIAL.SEED k 500", "SERIAL.SEED k 100"],
        &["SERIAL.SEED k 500", "SERIAL.SEED k 500"],
        &["SERIAL.NEXT k 7", "SERIAL.SEED k 1"],
        &["SERIAL.FORGET k"],
        &["LOCK.ACQUIRE k 1m", "LOCK.ACQUIRE k 1m"],
        &["LOCK.ACQUIRE k 1m", "LOCK.EXTEND k $T 1m"],
        &["LOCK.ACQUIRE k 1m", "LOCK.RELEASE k $T"],
        &["LOCK.RELEASE k $T"],
        &[claim, "JOB.CLAIM k another-nodes-token EVERY 1h"],
        &[claim, "JOB.DONE k $T", "JOB.DONE k $T"],
        &[claim, "JOB.FAIL k another-nodes-token"],
        &["JOB.DONE k $T"],
        &[sale, sale],
        &[sale, reserve, reserve],
        &[sale, reserve, "STOCK.RESERVE k latecomer second"],
        &[sale, reserve, "STOCK.CONFIRM k order", "STOCK.CONFIRM k order"],
        &[sale, reserve, "STOCK.CANCEL k order", "STOCK.CANCEL k order"],
        &["CACHE.GET k $T", "CACHE.FILL k $T 1m value", "CACHE.GET k $T"],
        &["CACHE.GET k $T", "CACHE.ABORT k another-nodes-token"],
        &["CACHE.FILL k $T 1m value"],
    ];
    let server = builder().start();
    let mut client = server.client();
    for scenario in scenarios {
        println!("{scenario:?}");
        let (setup, no_op) = scenario.split_at(scenario.len() - 1);
        reset_data(&mut client);
        run_commands(&mut client, setup);
        server.assert_no_change("k", || run_commands(&mut client, no_op));
    }
}

#[test]
fn number_inside_the_reservation_notifies_and_invalidates_watch_but_writes_nothing() {
    let server = builder().config("notify-keyspace-events Ed").config("appendonly yes").start();
    let [mut client, mut watcher, mut subscriber] = [(); 3].map(|()| server.client());
    for (line, event) in [("SERIAL.NEXT k 7", "serial.next"), ("ID.NEXT k", "id.next")] {
        run_commands(&mut client, &["SERIAL.FORGET k", line, line]);
        let channel = format!("__keyevent@0__:{event}");
        subscriber.call(format!("SUBSCRIBE {channel}"));
        watcher.assert_ok("WATCH k");
        let written = client.get_info("aof_current_size");
        run_commands(&mut client, &[line]);
        assert_eq!(client.get_info("aof_current_size"), written);
        assert_eq!(subscriber.read().texts(), ["message", &channel, "k"]);
        watcher.multi(["PING"]).assert_nil();
    }
}

#[test]
fn key_of_another_type_is_unchanged() {
    let server = builder().start();
    let mut client = server.client();
    let others = [
        ("", "RPUSH k item"),
        ("lock.", "SET k text"),
        ("serial. id.", "SERIAL.NEXT k 7"),
        ("job.", "JOB.CLAIM k $T EVERY 1h"),
        ("stock.", "STOCK.SET k 1"),
        ("cache.", "CACHE.GET k $T"),
    ];
    for (owners, create) in others {
        reset_data(&mut client);
        client.call(expand_token(create));
        let other_commands = COMMANDS.iter().filter(|command| {
            !owners.split_whitespace().any(|group| command.name().starts_with(group))
        });
        let calls: Vec<_> = other_commands.map(|command| (command.line(), "")).collect();
        server.assert_rejected("k", "WRONGTYPE", &calls);
    }
}
