//! What `COMMAND` tells clients, proxies and Cluster about each command.

use std::collections::BTreeSet;

use harness::{Client, Reply};

use crate::builder;
use crate::table::{Access, COMMANDS};

fn get_command_info(client: &mut Client, name: &str) -> Vec<Reply> {
    client.call(format!("COMMAND INFO {name}")).array()[0].array().to_vec()
}

fn contains_item(list: &Reply, argument: &str) -> bool {
    list.array().iter().any(|item| *item == argument)
}

#[test]
fn table_lists_every_public_command() {
    let server = builder().start();
    let names = server.client().call("COMMAND LIST FILTERBY MODULE serialock").texts();
    // `STOCK.RESUME` succeeds only after data loss, and the others take no key.
    let unlisted = [
        "stock.resume",
        "serialock.doctor",
        "serialock.resume",
        "serialock.scan",
        "serialock.verify",
    ];
    let unlisted = unlisted.map(String::from);
    let public = names.iter().filter(|name| !name.contains("._")).map(|name| name.to_lowercase());
    assert_eq!(
        public.collect::<BTreeSet<_>>(),
        COMMANDS.iter().map(|command| command.name()).chain(unlisted).collect()
    );
}

#[test]
fn arity_is_declared_and_enforced() {
    let server = builder().start();
    let mut client = server.client();
    for command in COMMANDS {
        command.prepare(&mut client);
        assert_eq!(get_command_info(&mut client, &command.name())[1], command.arity);
        server.assert_no_change("k", || {
            let arguments = command.arguments();
            for length in 1..command.arity.unsigned_abs() as usize {
                client
                    .call_args(&arguments[..length])
                    .assert_error("ERR", "wrong number of arguments");
            }
            if command.takes_only_keys() {
                return;
            }
            let substring = if command.arity > 0 { "wrong number of arguments" } else { "surplus" };
            client.call(format!("{} surplus", command.line())).assert_error("ERR", substring);
        });
    }
}

#[test]
fn flags_and_key_specs_say_whether_a_command_writes() {
    let server = builder().start();
    let mut client = server.client();
    for command in COMMANDS {
        println!("{}", command.call);
        let info = get_command_info(&mut client, &command.name());
        assert_eq!(contains_item(&info[2], "write"), command.writes());
        assert_eq!(contains_item(&info[2], "readonly"), !command.writes());
        assert!(!contains_item(&info[2], "noscript"));
        assert!(
            !contains_item(&info[2], "denyoom")
                || matches!(command.access, Access::WriteDenyOom(_))
        );
        let last_key = if command.takes_only_keys() { -1 } else { 1 };
        assert_eq!(info[3..6], [1, last_key, 1], "first key, last key and step");
        let keys = client.call(format!("COMMAND GETKEYSANDFLAGS {}", command.line()));
        let [key] = keys.array() else { panic!("{keys:?}") };
        assert_eq!(key.array()[0], "k");
        assert_eq!(contains_item(&key.array()[1], "RO"), !command.writes());
    }
}

#[test]
fn stream_is_a_declared_key_and_an_order_named_stream_is_not() {
    let server = builder().start();
    let mut client = server.client();
    for (line, keys) in [
        ("STOCK.RESERVE k buyer order STREAM events", ["k", "events"].as_slice()),
        ("STOCK.RESERVE k buyer order WHY QTY 2 stream events ASYNC", &["k", "events"]),
        ("STOCK.CONFIRM k order STREAM events", &["k", "events"]),
        ("STOCK.CANCEL k order REFUND STREAM events WHY", &["k", "events"]),
        ("STOCK.RESERVE k STREAM order", &["k"]),
        ("STOCK.RESERVE k buyer STREAM WHY", &["k"]),
        ("STOCK.CONFIRM k STREAM STREAM events", &["k", "events"]),
    ] {
        assert_eq!(client.call(format!("COMMAND GETKEYS {line}")).texts(), keys, "{line}");
    }
}

#[test]
fn categories_follow_the_flags_where_the_server_lets_modules_set_them() {
    let server = builder().start();
    let mut client = server.client();
    let supported = client.version() >= (7, 2);
    for command in COMMANDS {
        let name = command.name();
        let categories = &get_command_info(&mut client, &name)[6];
        let actual =
            ["@write", "@read", "@dangerous"].map(|category| contains_item(categories, category));
        let expected = [
            command.writes(),
            !command.writes(),
            name.ends_with(".forget") || name == "lock.revoke",
        ];
        assert_eq!(actual, expected.map(|member| member && supported), "{name}: {categories:?}");
    }
}

#[test]
fn docs_give_a_summary_and_the_arguments() {
    let server = builder().start();
    let mut client = server.client().resp3();
    for command in COMMANDS {
        let docs = client.call(format!("COMMAND DOCS {}", command.name())).map().remove(0).1;
        assert_eq!(docs.field("module"), "serialock");
        for field in ["summary", "complexity"] {
            assert_ne!(docs.field(field), "", "{}", command.call);
        }
        let arguments = docs.field("arguments");
        assert_eq!(arguments.array()[0].field("type"), "key");
        assert_eq!(arguments.array()[0].field("key_spec_index"), 0);
        let optional = |argument: &&Reply| {
            argument
                .map()
                .iter()
                .any(|(name, flags)| name == "flags" && contains_item(flags, "optional"))
        };
        assert_eq!(
            arguments.array().iter().find(optional).is_some(),
            command.arity < 0 && !command.takes_only_keys(),
            "{}",
            command.call
        );
    }
}
