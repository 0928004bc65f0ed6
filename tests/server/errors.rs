//! Error replies are one well-formed line, whatever they echo and whatever the cause.

use crate::builder;
use crate::table::{COMMANDS, TOKEN};

#[test]
fn error_echoes_special_characters_verbatim() {
    let server = builder().start();
    let mut client = server.client();
    for command in COMMANDS.iter().filter(|command| command.arity < 0 && !command.takes_only_keys())
    {
        command.prepare(&mut client);
        for argument in ["一", "工单号", "%s%s%n", "100%"] {
            client.call(format!("{} {argument}", command.line())).assert_error("ERR", argument);
        }
    }
}

#[test]
fn special_bytes_in_any_position_get_exactly_one_short_reply() {
    let server = builder().start();
    let mut client = server.client();
    let long = "长".repeat(100_000);
    let special_values = [b"a\r\n+OK\r\n", &b"\n"[..], b"a\0b", b"\xff\xfe", b"", long.as_bytes()];
    let with_options = [
        "SERIAL.NEXT k 7 FORMAT {n} RESET DAY TZ UTC DAYSTART 04:00 START 1 OVERFLOW GROW COUNT 1"
            .to_owned(),
        "ID.NEXT k EPOCH 0".to_owned(),
        format!("JOB.CLAIM k {TOKEN} CRON @daily TZ UTC LEASE 1m"),
        "STOCK.SET k 1 FROM 0 HOLD 1m".to_owned(),
        format!("CACHE.FILL k {TOKEN} 1m value JITTER 5"),
    ];
    for line in COMMANDS.iter().map(|command| command.line()).chain(with_options) {
        let arguments: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        for (position, bytes) in
            (1..=arguments.len()).flat_map(|position| special_values.map(|bytes| (position, bytes)))
        {
            let mut arguments = arguments.clone();
            arguments.splice(position..arguments.len().min(position + 1), [bytes]);
            let reply = client.call_args(&arguments);
            assert!(
                reply.code().is_none() || reply.error().len() < 1000,
                "`{line}` at {position}: {reply:?}"
            );
            assert_eq!(
                client.pipeline(["ECHO next", "FLUSHALL"])[0],
                "next",
                "`{line}` at {position}"
            );
        }
    }
}

#[test]
fn errors_are_counted_under_their_code() {
    let server = builder().start();
    let mut client = server.client();
    client.call("SERIAL.NEXT k 7 SEEDED").assert_error("NOSEED", "");
    assert_eq!(client.get_info("errorstat_NOSEED"), "count=1");
}

#[test]
fn panic_becomes_an_error_and_a_log_line() {
    let mut server = builder().module_args("diagnostics").start();
    server.expect_panics();
    let mut client = server.client();
    assert_eq!(client.call("SERIAL.NEXT k 2"), "k2027010201");
    client.call("SERIALOCK.PANIC").assert_error("ERR", "log");
    let replies = client.multi(["SERIALOCK.PANIC", "SERIAL.NEXT k 2"]);
    replies.array()[0].assert_error("ERR", "log");
    assert_eq!(replies.array()[1], "k2027010202");
    assert_eq!(client.get_info_int("serialock_panics"), 2);
    let log = server.log();
    assert_eq!(
        log.lines()
            .filter(|line| line.contains("<serialock>") && line.contains("panicked"))
            .count(),
        2,
        "{log}"
    );
    for command in COMMANDS {
        command.prepare(&mut client);
        command.check_reply(&client.call(command.line()));
    }
}

#[test]
fn diagnostic_commands_exist_only_when_enabled() {
    builder().module_args("diagnostics").start().client().assert_ok("SERIALOCK.NOOP k");
    let server = builder().start();
    for line in ["SERIALOCK.NOOP k", "SERIALOCK.PANIC"] {
        server.client().call(line).assert_error("ERR", "unknown command");
    }
}
