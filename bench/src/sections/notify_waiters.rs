//! 100,000 `NOTIFY` waiters on one connection: their memory, and the longest event loop iteration
//! that they cause.

use anyhow::{Result, ensure};
use harness::{Client, Reply};

use crate::client::Expect::{Integer, Nil};
use crate::client::resp::OK;
use crate::client::{Expect, LoadGenerator, Names, Plan, Step};
use crate::node::Node;
use crate::report::{Goal, Table, format_figure};
use crate::run::Run;
use crate::stall::{self, Stall};

const PIPELINE: usize = 1000;
const HOLD: Step = ("SET $key $token PX 3600000", OK);
const WAIT: Step = ("LOCK.ACQUIRE $key 30s TOKEN $new SHARED WAIT 1h NOTIFY answers $new", Nil);
const FREE_ALL: Step = ("FLUSHALL ASYNC", OK);
const CLOSE: Step = ("CLIENT KILL TYPE pubsub", Integer);
const NOTHING: Step = ("PING", Expect::Is("PONG"));

pub fn run(run: &mut Run) -> Result<()> {
    let count = run.count(100_000);
    let mut table = Table::new(
        "100,000 NOTIFY waiters on one connection",
        &format!("Each waits for a `SHARED` lock. {}", stall::NOTE),
        &[&["Keys", "Event", ">Bytes each"], &stall::COLUMNS[..]].concat(),
    );
    let (mut max_bytes, mut longest) = (0.0f64, 0.0f64);
    for keys in [1, count] {
        let names = Names { keys, ..Names::ONE_KEY };
        let linger = run.millis(3000);
        let measure_stall = |node: &Node, step, calls| -> Result<Stall> {
            let plan = Plan::new(node, names, &[step])?;
            Ok(stall::measure_stall(
                node,
                LoadGenerator::new(&plan, 0..calls, PIPELINE),
                1,
                linger,
            )?
            .0)
        };
        for (event, step, wait) in [
            ("They arrive", WAIT, None),
            ("All are granted", FREE_ALL, Some("1h")),
            ("All time out", NOTHING, Some("2s")),
            ("The connection closes", CLOSE, Some("1h")),
        ] {
            let node = Node::start_standalone();
            let hold = Plan::new(&node, names, &[HOLD])?;
            LoadGenerator::new(&hold, 0..keys, PIPELINE).run(&mut node.connect_group(1)?)?;
            let before = node.measure_memory();
            let _connection =
                wait.map(|wait| enqueue_waiters(&node, keys, count, wait)).transpose()?;
            let queued = node.measure_memory();
            let stall = measure_stall(&node, step, if wait.is_none() { count } else { 1 })?;
            node.server.assert_no_waiters();
            let bytes = (queued - before) / count as f64;
            let mut cells = vec![format_figure(keys as f64), event.into()];
            cells.push(if wait == Some("1h") { format_figure(bytes) } else { "".into() });
            table.row(cells.into_iter().chain(stall.figures().map(format_figure)));
            (max_bytes, longest) = (max_bytes.max(bytes), longest.max(stall.cpu));
        }
    }
    table.print();
    run.target("100,000 NOTIFY waiters: memory each", Goal::AtMost(1000.0), max_bytes, " B");
    run.target("100,000 NOTIFY waiters: longest hold", Goal::AtMost(10.0), longest, " ms");
    Ok(())
}

/// Opens a connection that subscribes to its own replies, and queues `count` calls on it.
fn enqueue_waiters(node: &Node, keys: u64, count: u64, wait: &str) -> Result<Client> {
    let mut client = node.server.client().resp3();
    // It reads no reply while the server is timed.
    client.assert_ok("CONFIG SET client-output-buffer-limit 'pubsub 0 0 0'");
    client.call("SUBSCRIBE answers");
    let acquire = |call| {
        let (key, token) = (call % keys, format!("{call:036}"));
        format!(
            "LOCK.ACQUIRE key:{key:06} 30s TOKEN {token} SHARED WAIT {wait} NOTIFY answers {token}"
        )
    };
    let replies = client.pipeline((0..count).map(acquire));
    ensure!(replies.iter().all(|reply| !matches!(reply, Reply::Text(_) | Reply::Error(_))));
    Ok(client)
}
