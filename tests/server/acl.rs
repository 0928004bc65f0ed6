//! ACL rules apply to the module's commands and keys.

use harness::{Client, Server};

use crate::builder;
use crate::table::{COMMANDS, run_commands};

fn connect_as_user(server: &Server, rules: &str) -> Client {
    let mut client = server.client();
    client.assert_ok(format!("ACL SETUSER app reset on nopass {rules}"));
    client.assert_ok("AUTH app anything");
    client
}

#[test]
fn command_needs_only_its_own_name_and_key() {
    let server = builder().start();
    for command in COMMANDS {
        command.prepare(&mut server.client());
        command.check_reply(
            &connect_as_user(&server, &format!("+{} ~k", command.name())).call(command.line()),
        );
    }
}

#[test]
fn another_users_key_or_a_denied_command_is_rejected() {
    let server = builder().start();
    for command in COMMANDS {
        command.prepare(&mut server.client());
        server.assert_no_change("k", || {
            for rules in ["+@all ~other:*".to_owned(), format!("+@all -{} ~*", command.name())] {
                connect_as_user(&server, &rules).call(command.line()).assert_error("NOPERM", "");
            }
        });
    }
}

#[test]
fn read_access_to_a_key_allows_only_the_commands_that_read() {
    let server = builder().start();
    for command in COMMANDS {
        command.prepare(&mut server.client());
        let reply = connect_as_user(&server, "+@all %R~k").call(command.line());
        if command.writes() {
            reply.assert_error("NOPERM", "key");
        } else {
            command.check_reply(&reply);
        }
    }
}

#[test]
fn write_access_to_a_key_does_not_reveal_its_content() {
    let server = builder().start();
    for line in ["LOCK.INFO k", "STOCK.SCAN k 0", "CACHE.GET k 0123456789abcdef"] {
        connect_as_user(&server, "+@all %W~k").call(line).assert_error("NOPERM", "key");
    }
}

#[test]
fn stream_needs_a_permission_of_its_own() {
    let server = builder().start();
    run_commands(&mut server.client(), &["STOCK.SET k 10 HOLD 1m"]);
    for call in
        ["STOCK.RESERVE k buyer order", "STOCK.CONFIRM k order", "STOCK.CANCEL k order REFUND"]
    {
        let line = format!("{call} STREAM events");
        connect_as_user(&server, "+@all ~k %R~events").call(&line).assert_error("NOPERM", "key");
        connect_as_user(&server, "+stock.reserve +stock.confirm +stock.cancel ~k %W~events")
            .assert_ok(line);
    }
    assert_eq!(server.client().call("XLEN events"), 3);
}

#[test]
fn rules_in_the_configuration_file_may_name_the_commands() {
    let server = builder().config("user app on nopass ~k +serial.next").start();
    let mut client = server.client();
    client.assert_ok("AUTH app anything");
    assert_eq!(client.call("SERIAL.NEXT k 2"), "k2027010201");
    client.call("SERIAL.FORGET k").assert_error("NOPERM", "");
}

#[test]
fn internal_commands_are_rejected_even_to_an_administrator() {
    let server = builder().start();
    let mut client = server.client();
    run_commands(&mut client, &["SERIAL.NEXT k 7"]);
    let mut internal = client.call("COMMAND LIST FILTERBY MODULE serialock").texts();
    internal.retain(|name| name.contains("._"));
    assert!(internal.len() >= 5, "{internal:?}");
    let with_arguments = |name: &String| match name.as_str() {
        "serialock._record" | "serialock._position" => format!("{name} 99"),
        _ => format!("{name} k 99"),
    };
    server.assert_no_change("k", || {
        for line in internal.iter().map(with_arguments) {
            client.call(&line).assert_error("ERR", "internal");
            client.multi([&line]).array()[0].assert_error("ERR", "internal");
            client.eval(&line).assert_error("ERR", "");
        }
    });
}
