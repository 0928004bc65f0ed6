//! Each command in each execution context.

use harness::{Client, Pair, Reply, assert_same_data};

use crate::builder;
use crate::table::{Access, COMMANDS, Command, Expected, expand_token, run_commands};

fn check_each_command(mut client: Client, call: impl Fn(&mut Client, &Command) -> Reply) {
    for command in COMMANDS {
        command.prepare(&mut client);
        command.check_reply(&call(&mut client, command));
    }
}

#[test]
fn replies_are_the_same_in_both_protocols_except_for_maps() {
    let server = builder().start();
    for (client, has_maps) in [(server.client(), false), (server.client().resp3(), true)] {
        check_each_command(client, |client, command| {
            let reply = client.call(command.line());
            assert_eq!(
                matches!(reply, Reply::Map(_)),
                has_maps && matches!(command.reply, Expected::Map(_))
            );
            reply
        });
    }
}

#[test]
fn info_on_a_missing_key_is_nil_in_both_protocols() {
    let server = builder().start();
    for mut client in [server.client(), server.client().resp3()] {
        for group in ["SERIAL", "LOCK", "JOB", "STOCK"] {
            client.call(format!("{group}.INFO missing")).assert_nil();
        }
    }
}

#[test]
fn in_a_transaction() {
    let server = builder().start();
    check_each_command(server.client(), |client, command| {
        client.multi([command.line()]).array()[0].clone()
    });
}

#[test]
fn in_a_script() {
    let server = builder().start();
    check_each_command(server.client(), |client, command| client.eval(command.line()));
}

#[test]
fn in_a_function() {
    let server = builder().start();
    let library = "#!lua name=tests
        redis.register_function('run', function(keys, args) return redis.pcall(unpack(args)) end)";
    assert_eq!(server.client().call_args(&["FUNCTION", "LOAD", library]), "tests");
    check_each_command(server.client(), |client, command| {
        client.call(format!("FCALL run 1 k {}", command.line()))
    });
}

#[test]
fn in_another_database() {
    let server = builder().start();
    let mut client = server.client();
    client.assert_ok("SELECT 9");
    check_each_command(client, |client, command| {
        let reply = client.call(command.line());
        assert_eq!(client.try_get_info("db0"), None);
        reply
    });
}

#[test]
fn read_only_script_may_only_read() {
    let server = builder().start();
    let mut client = server.client();
    for command in COMMANDS {
        command.prepare(&mut client);
        let reply = client
            .call(format!("EVAL_RO 'return redis.pcall(unpack(ARGV))' 1 k {}", command.line()));
        if command.writes() {
            reply.assert_error("ERR", "read-only");
        } else {
            command.check_reply(&reply);
        }
    }
}

#[test]
fn replica_applies_every_write_and_serves_only_reads() {
    let Pair { primary, replica } = Pair::start_with(builder());
    let (mut writer, mut reader) = (primary.client(), replica.client());
    for command in COMMANDS {
        command.prepare(&mut writer);
        replica.wait_for_sync(&primary);
        let reply = reader.call(command.line());
        if command.writes() {
            reply.assert_error("READONLY", "");
        } else {
            command.check_reply(&reply);
        }
        command.check_reply(&writer.call(command.line()));
        assert_same_data(&primary, &replica);
        assert_eq!(reader.call("PEXPIRETIME k"), writer.call("PEXPIRETIME k"));
    }
    assert_eq!(reader.get_info_int("unexpected_error_replies"), 0);
}

#[test]
fn full_memory_rejects_only_commands_that_allocate() {
    let server = builder().start();
    let mut client = server.client();
    for command in COMMANDS {
        command.prepare(&mut client);
        let before = server.digest();
        client.assert_ok("CONFIG SET maxmemory 1");
        if let Access::WriteDenyOom(_) = command.access {
            client.call(command.line()).assert_error("OOM", "maxmemory");
            client.eval(command.line()).assert_error("OOM", "maxmemory");
            assert_eq!(server.digest(), before);
        } else {
            command.check_reply(&client.call(command.line()));
        }
        client.assert_ok("CONFIG SET maxmemory 0");
    }
}

#[test]
fn keys_are_bytes() {
    let server = builder().config("appendonly yes").start();
    let mut client = server.client();
    for key in ["钥匙".as_bytes(), b"a\0b", b"\xff\xfe\r\n%s", b""] {
        let mut call = |line: &str| {
            let line = expand_token(line);
            let arguments: Vec<_> = line
                .split(' ')
                .map(|argument| if argument == "k" { key } else { argument.as_bytes() })
                .collect();
            let reply = client.call_args(&arguments);
            assert_eq!(reply.code(), None, "`{line}` on {key:?} gave {reply:?}");
            reply
        };
        for command in COMMANDS {
            call("FLUSHALL");
            call("SERIAL.FORGET k");
            call("JOB.FORGET k");
            command.setup.iter().for_each(|line| drop(call(line)));
            assert_eq!(call(command.call).is_nil(), matches!(command.reply, Expected::Nil));
            assert_eq!(call("DBSIZE"), call("EXISTS k"), "only that key is used");
        }
    }
    run_commands(&mut client, &["SERIAL.FORGET 钥匙", "SERIAL.NEXT 钥匙 7"]);
    harness::assert_survives_reload(&server);
}
