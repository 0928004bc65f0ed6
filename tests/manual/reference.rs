//! Checks the reference against the command table, the settings and `INFO`, as a server reports
//! them.

use std::collections::BTreeSet;

use harness::{Reply, Server};

use crate::Page;

fn format_syntax(name: &str, docs: &Reply) -> String {
    let listed =
        docs.map().into_iter().find(|(field, all)| field == "arguments" && !all.array().is_empty());
    let arguments = listed.map_or(String::new(), |(_, all)| format!(" {}", format_arguments(&all)));
    // The reference gives this option once, for all commands.
    format!("{}{}\n", name.to_uppercase(), arguments.replace(" [NOTIFY channel id]", ""))
}

fn format_arguments(arguments: &Reply) -> String {
    Vec::from_iter(arguments.array().iter().map(format_argument)).join(" ")
}

fn format_argument(argument: &Reply) -> String {
    let field =
        |name| argument.map().into_iter().find(|(key, _)| key == name).map(|(_, value)| value);
    let value =
        field("arguments").map_or(field("name").unwrap().text(), |block| format_arguments(&block));
    let has_flag =
        |flag: &str| field("flags").is_some_and(|flags| flags.texts().contains(&flag.into()));
    let repeats = has_flag("multiple");
    match field("token").map(|token| token.text()) {
        Some(token) if field("type").unwrap() == "pure-token" => format!("[{token}]"),
        Some(token) if repeats => format!("[{token} {value}]..."),
        Some(token) => format!("[{token} {value}]"),
        None if repeats => format!("{value} [{value} ...]"),
        None if has_flag("optional") => format!("[{value}]"),
        None => value,
    }
}

#[test]
fn reference_has_the_syntax_of_every_command_and_no_other() {
    let server = Server::start();
    let mut client = server.client();
    let names = client.call("COMMAND LIST FILTERBY MODULE serialock").texts();
    let public = names.iter().filter(|name| !name.contains("._"));
    let table: BTreeSet<_> = public
        .map(|name| format_syntax(name, &client.call(format!("COMMAND DOCS {name}")).field(name)))
        .collect();
    let page = Page::read("docs/commands.md");
    assert_eq!(table, page.get_code_blocks("text").into_iter().map(str::to_owned).collect());
}

#[test]
fn operations_names_every_setting_and_every_field_of_info() {
    let server = Server::start();
    let mut client = server.client();
    let page = Page::read("docs/operations.md").text.replace('.', "_");
    let (settings, info) =
        (client.call("CONFIG GET serialock.*").map(), client.call("INFO serialock").text());
    let fields = info.lines().filter_map(|line| line.strip_prefix("serialock_")?.split(':').next());
    let names: Vec<_> = settings
        .iter()
        .map(|(name, _)| name.replace('.', "_"))
        .chain(fields.map(str::to_owned))
        .collect();
    assert!(names.len() > 30);
    for name in names {
        assert!(page.contains(&format!("{name}`")), "{name} is not documented");
    }
}

#[test]
fn runbook_has_every_alert_and_error_code() {
    let (rules, commands) = (Page::read("monitoring/alerts.yml"), Page::read("docs/commands.md"));
    let alerts = rules.text.lines().filter_map(|line| line.split("- alert: Serialock").nth(1));
    let errors = commands.text.split("### ").find(|section| section.starts_with("Errors")).unwrap();
    let codes = errors.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let (names, runbook) = (Vec::from_iter(alerts.chain(codes)), Page::read("docs/runbook.md"));
    let first_cells = runbook.text.lines().filter_map(|line| line.split('|').nth(1));
    let first_cells = String::from_iter(first_cells);
    assert!(names.len() > 20);
    for name in names {
        assert!(first_cells.contains(&format!("`{name}`")), "{name} has no row");
    }
}
