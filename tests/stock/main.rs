//! The `STOCK` commands, against real servers.

mod arguments;
mod carts;
mod doubt;
mod extensions;
mod history;
mod holds;
mod invalid_carts;
mod model;
mod model_shop;
mod orders;
mod reaping;
mod recovery;
mod refunds;
mod replication;
mod scan;
mod settings;
mod simulation;
mod stream;

use std::thread::sleep;
use std::time::Duration;

use harness::{Client, Reply, Server, wait_until};

const START: &str = "2027-01-02T10:00:00Z";
const MINUTE: i64 = 60_000;

/// The sale `s` on a server with a frozen clock.
struct Shop {
    server: Server,
    client: Client,
}

impl Shop {
    /// Starts a server, and runs `STOCK.SET s` with these arguments.
    #[track_caller]
    fn open(settings: &str) -> Self {
        let server = Server::builder().clock_at(START).start();
        let mut client = server.client();
        client.assert_ok(format!("STOCK.SET s {settings}"));
        Self { server, client }
    }

    /// Adds the sales `t` and `u`, for carts.
    #[track_caller]
    fn with_cart_sales(mut self, t: &str, u: &str) -> Self {
        self.client.assert_ok(format!("STOCK.SET t {t}"));
        self.client.assert_ok(format!("STOCK.SET u {u}"));
        self
    }

    /// The order's state in `s`, `t` and `u`, or `-` where it is unknown.
    #[track_caller]
    fn get_order_states(&mut self, order: &str) -> [String; 3] {
        ["s", "t", "u"].map(|key| match self.client.call(format!("STOCK.GET {key} {order}")) {
            Reply::Nil => "-".into(),
            order => order.field("state").text(),
        })
    }

    /// Asserts the reply to each `VERB arguments`, sent for `s` with `WHY`.
    #[track_caller]
    fn assert_replies(&mut self, transcript: &[(&str, &str)]) {
        for (call, expected) in transcript {
            let (verb, arguments) = call.split_once(' ').unwrap();
            let (options, also) =
                arguments.split_at(arguments.find(" ALSO").unwrap_or(arguments.len()));
            let reply = self.client.call(format!("STOCK.{verb} s {options} WHY{also}"));
            assert_eq!(reply, *expected, "{call}");
        }
    }

    fn advance_clock(&self, ms: i64) {
        self.server.clock().step_ms(ms);
    }

    #[track_caller]
    fn get_counts(&mut self) -> [i64; 3] {
        get_counts(&mut self.client)
    }

    #[track_caller]
    fn get_order_state(&mut self, order: &str) -> Reply {
        self.client.call(format!("STOCK.GET s {order}")).field("state")
    }
}

#[track_caller]
fn get_counts(client: &mut Client) -> [i64; 3] {
    get_sale_counts(client, "s")
}

/// After its first write, a Cluster node replicates the owners of its slots at a cron event.
fn wait_until_writes_stop(node: &Server) {
    let mut client = node.client();
    let mut count_writes = || {
        // Three cron periods.
        sleep(Duration::from_millis(300));
        client.get_info_int("rdb_changes_since_last_save")
    };
    wait_until("the node stops writing", || count_writes() == count_writes());
}

/// The available, held and sold units of a sale, which must add up to its total.
#[track_caller]
fn get_sale_counts(client: &mut Client, key: &str) -> [i64; 3] {
    let info = client.call(format!("STOCK.INFO {key}"));
    let counts = ["available", "held", "sold"].map(|name| info.field(name).int());
    assert_eq!(info.field("total"), counts.iter().sum::<i64>(), "{info:?}");
    counts
}

#[track_caller]
fn scan_orders(client: &mut Client, options: &str, between: impl FnMut(&mut Client)) -> Vec<Reply> {
    scan_sale_orders(client, "s", options, between)
}

/// Every order of a sale, calling `between` after each page but the last.
#[track_caller]
fn scan_sale_orders(
    client: &mut Client,
    key: &str,
    options: &str,
    mut between: impl FnMut(&mut Client),
) -> Vec<Reply> {
    let (mut cursor, mut orders) = ("0".to_owned(), Vec::new());
    for _ in 0..100_000 {
        let page = client.call(format!("STOCK.SCAN {key} {cursor} {options}"));
        cursor = page.array()[0].text();
        orders.extend_from_slice(page.array()[1].array());
        if cursor == "0" {
            return orders;
        }
        between(client);
    }
    panic!("the scan does not end");
}

/// The values of each entry of the stream `log`, joined by spaces.
#[track_caller]
fn read_log_entries(client: &mut Client) -> Vec<String> {
    let values = |entry: &Reply| {
        let fields = entry.array()[1].map();
        let values: Vec<_> = fields.iter().map(|(_, value)| value.text()).collect();
        values.join(" ")
    };
    client.call("XRANGE log - +").array().iter().map(values).collect()
}

/// Runs `calls` in one pipeline, and returns how many replied `OK`.
#[track_caller]
fn count_ok(client: &mut Client, calls: impl IntoIterator<Item = String>) -> usize {
    let replies = client.pipeline(calls);
    assert_eq!(replies.iter().find_map(Reply::code), None);
    replies.iter().filter(|reply| **reply == "OK").count()
}

/// A map's pairs as `name=value`, in order, with strings quoted.
#[track_caller]
fn format_map(map: &Reply) -> String {
    let pair = |(name, value): &(String, Reply)| match value {
        Reply::Int(number) => format!("{name}={number}"),
        other => format!("{name}={other:?}"),
    };
    map.map().iter().map(pair).collect::<Vec<_>>().join(" ")
}
