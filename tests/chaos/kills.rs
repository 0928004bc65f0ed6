//! Kills a standalone server under load, and checks every acknowledged reply after each start.
//!
//! `CHAOS_KILLS` sets the number of kills for each configuration in the full run.

use std::collections::{HashMap, HashSet};
use std::io;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use harness::{Client, Reply, Server, get_env_number};

const CONFIGS: [&str; 3] = [
    "save 3600 1 300 100 60 10000",
    "appendonly yes\nappendfsync everysec",
    "appendonly yes\nappendfsync everysec\nio-threads 4",
];
const CLIENT_COUNT: usize = 6;
const SCARCE_UNITS: usize = 20;

#[test]
fn short_run() {
    run_kills(get_env_number("CHAOS_SEED", 1), 8);
}

#[test]
#[ignore = "takes minutes: make chaos"]
fn full_run() {
    run_kills(
        get_env_number("CHAOS_SEED", fastrand::u64(..1_000_000)),
        get_env_number("CHAOS_KILLS", 200),
    );
}

/// The replies that one client has received.
#[derive(Default)]
struct Acknowledged {
    /// Each is one unit of `tea` and one of `cup`, with two stream entries.
    carts: Vec<String>,
    scarce_orders: Vec<String>,
    /// Each key is also its token.
    held_locks: Vec<String>,
    released_locks: Vec<String>,
}

fn run_kills(seed: u64, kill_count: u64) {
    println!("CHAOS_SEED={seed}");
    for config in CONFIGS {
        let (mut server, mut rng) =
            (Server::builder().config(config).start(), Rng::with_seed(seed));
        server
            .client()
            .pipeline(["tea", "cup"].map(|sale| format!("STOCK.SET {sale} 1000000000 LIMIT 0")));
        let (mut carts, mut lock_count, mut last_entry_id) = (Vec::new(), 0, String::from("0"));
        for round in 0..kill_count {
            let scarce_sale = format!("scarce:{round}");
            server.client().assert_ok(format!("STOCK.SET {scarce_sale} {SCARCE_UNITS} LIMIT 0"));
            let replies = run_until_killed(&mut server, &mut rng, round, &scarce_sale);
            server.restart();
            let client = &mut server.client();
            check_locks(client, &replies);
            check_scarce_sale(client, &scarce_sale, &replies);
            let new_carts =
                Vec::from_iter(replies.iter().flat_map(|replies| replies.carts.clone()));
            last_entry_id = check_carts(client, &new_carts, &last_entry_id);
            assert_eq!(
                client.get_info("serialock_doubt"),
                "none",
                "in round {round} with {config:?}"
            );
            carts.extend(new_carts);
            lock_count += replies.iter().map(|replies| replies.held_locks.len()).sum::<usize>();
        }
        check_carts(&mut server.client(), &carts, "0");
        assert!(!carts.is_empty() && lock_count > 0, "no load with {config:?}");
        assert!(!server.log().contains("in doubt"), "{}", server.log());
        let replay_count = server.log().matches("changes to sales from the redo log").count();
        println!(
            "{config:?}: {kill_count} kills, {} carts and {lock_count} held locks checked; {replay_count} starts replayed orders",
            carts.len()
        );
    }
}

fn run_until_killed(
    server: &mut Server,
    rng: &mut Rng,
    round: u64,
    scarce_sale: &str,
) -> Vec<Acknowledged> {
    thread::scope(|scope| {
        let clients = server.connect_clients(CLIENT_COUNT).into_iter().enumerate();
        let workers = Vec::from_iter(clients.map(|(index, mut client)| {
            scope.spawn(move || {
                let mut replies = Acknowledged::default();
                let mut names = (0..).map(|number| format!("{round:04}:{index}:{number:012}"));
                while run_round(&mut client, names.next().unwrap(), scarce_sale, &mut replies)
                    .is_ok()
                {}
                replies
            })
        }));
        thread::sleep(Duration::from_millis(rng.u64(10..100)));
        if rng.u8(..5) == 0 {
            let has_aof = server.client().get_info("aof_enabled") == "1";
            server.client().call(if has_aof { "BGREWRITEAOF" } else { "BGSAVE" });
        }
        thread::sleep(Duration::from_millis(rng.u64(..100)));
        server.kill();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    })
}

fn run_round(
    client: &mut Client,
    name: String,
    scarce_sale: &str,
    replies: &mut Acknowledged,
) -> io::Result<()> {
    let reply =
        client.try_call(format!("STOCK.RESERVE tea ann {name} STREAM orders ALSO cup 1"))?;
    assert_eq!(reply, "OK");
    replies.carts.push(name.clone());
    let reply = client.try_call(format!("STOCK.RESERVE {scarce_sale} ann {name}"))?;
    assert!(reply == "OK" || reply.is_nil(), "{reply:?}");
    replies.scarce_orders.extend((reply == "OK").then(|| name.clone()));
    let (held, released) = (format!("held:{name}"), format!("released:{name}"));
    client.try_call(format!("LOCK.ACQUIRE {held} 60s TOKEN {held}"))?.number();
    replies.held_locks.push(held);
    client.try_call(format!("LOCK.ACQUIRE {released} 60s TOKEN {released}"))?.number();
    assert_eq!(client.try_call(format!("LOCK.RELEASE {released} {released}"))?, "OK");
    replies.released_locks.push(released);
    Ok(())
}

fn check_locks(client: &mut Client, replies: &[Acknowledged]) {
    for Acknowledged { held_locks, released_locks, .. } in replies {
        let holders = client.pipeline(held_locks.iter().map(|key| format!("GET {key}")));
        holders.iter().zip(held_locks).for_each(|(holder, key)| assert_eq!(*holder, key.as_str()));
        let grants = client.pipeline(held_locks.iter().map(|key| format!("LOCK.ACQUIRE {key} 1s")));
        grants.iter().for_each(Reply::assert_nil);
        let holders = client.pipeline(released_locks.iter().map(|key| format!("GET {key}")));
        holders.iter().for_each(Reply::assert_nil);
    }
}

/// Sells what is left, and checks that no unit was acknowledged twice.
fn check_scarce_sale(client: &mut Client, sale: &str, replies: &[Acknowledged]) {
    let orders = Vec::from_iter(replies.iter().flat_map(|replies| &replies.scarce_orders));
    let stored = client.pipeline(orders.iter().map(|order| format!("STOCK.GET {sale} {order}")));
    stored.iter().for_each(|order| assert_eq!(order.field("state"), "sold"));
    let later =
        client.pipeline((0..SCARCE_UNITS).map(|order| format!("STOCK.RESERVE {sale} bob {order}")));
    let sold_count = orders.len() + later.iter().filter(|reply| **reply == "OK").count();
    assert!(sold_count <= SCARCE_UNITS, "{sold_count} of {SCARCE_UNITS} units of {sale} were sold");
}

/// Checks that each of `carts` is in both sales, with one stream entry after `after_id` for each,
/// and that no cart is partial. Returns the ID of the last entry.
fn check_carts(client: &mut Client, carts: &[String], after_id: &str) -> String {
    for sale in ["tea", "cup"] {
        let stored = client.pipeline(carts.iter().map(|order| format!("STOCK.GET {sale} {order}")));
        stored.iter().for_each(|order| assert_eq!(order.field("state"), "sold"));
    }
    let sold_counts =
        ["tea", "cup"].map(|sale| client.call(format!("STOCK.INFO {sale}")).field("sold").int());
    assert_eq!(sold_counts.map(|count| 2 * count), [client.call("XLEN orders").int(); 2]);
    let entries = client.call(format!("XRANGE orders ({after_id} +"));
    let mut sales_by_order = HashMap::<String, HashSet<String>>::new();
    for fields in entries.array().iter().map(|entry| &entry.array()[1]) {
        let is_new = sales_by_order
            .entry(fields.field("order").text())
            .or_default()
            .insert(fields.field("sale").text());
        assert!(is_new, "duplicate stream entry {fields:?}");
    }
    carts.iter().for_each(|order| {
        assert_eq!(sales_by_order.get(order).map(HashSet::len), Some(2), "{order}")
    });
    entries.array().last().map_or(after_id.into(), |entry| entry.array()[0].text())
}
