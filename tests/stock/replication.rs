//! Sales on replicas, and after restarts and slot migrations.

use harness::{Cluster, Pair, Server, assert_durable, assert_same_data};

use crate::{MINUTE, START, count_ok, get_counts, read_log_entries};

fn start_pair_with_sale(settings: &str) -> Pair {
    let pair = Pair::start_with(Server::builder().clock_at(START));
    pair.primary.client().assert_ok(format!("STOCK.SET s {settings}"));
    pair
}

#[test]
fn reservation_a_sale_and_their_resends_wait_for_the_replica() {
    let pair = start_pair_with_sale("10 HOLD 1h");
    let mut reader = pair.replica.client();
    assert_eq!(pair.call_and_assert_confirmation("STOCK.RESERVE s ann a STREAM log"), "OK");
    assert_eq!(get_counts(&mut reader), [9, 1, 0]);
    assert_eq!(pair.call_and_assert_confirmation("STOCK.CONFIRM s a STREAM log WHY"), "OK");
    assert_eq!(get_counts(&mut reader), [9, 0, 1]);
    assert_eq!(read_log_entries(&mut reader), ["reserve s a ann 1", "confirm s a ann 1"]);
}

#[test]
fn reply_that_triggers_a_refund_waits_for_the_replica() {
    let pair = start_pair_with_sale("10 HOLD 1h");
    let (mut client, mut reader) = (pair.primary.client(), pair.replica.client());
    client.pipeline(["STOCK.RESERVE s ann a", "STOCK.CONFIRM s a", "STOCK.RESERVE s bob b"]);
    assert_eq!(pair.call_and_assert_confirmation("STOCK.CANCEL s a REFUND"), "OK");
    assert_eq!(reader.call("STOCK.GET s a").field("state"), "refunded");
    pair.partition_replica();
    client.assert_ok("STOCK.CANCEL s b");
    assert_eq!(pair.call_and_assert_confirmation("STOCK.CONFIRM s b WHY"), "CANCELLED");
    assert_eq!(reader.call("STOCK.GET s b").field("state"), "cancelled");
}

#[test]
fn resend_of_an_async_reservation_waits_for_the_replica() {
    let pair = start_pair_with_sale("10");
    pair.partition_replica();
    pair.primary.client().assert_ok("STOCK.RESERVE s ann a ASYNC");
    assert_eq!(pair.call_and_assert_confirmation("STOCK.RESERVE s ann a"), "OK");
}

#[test]
fn async_calls_errors_cancels_transactions_and_scripts_do_not_wait() {
    let pair = start_pair_with_sale("10 HOLD 1h");
    let mut client = pair.primary.client();
    pair.partition_replica();
    client.assert_ok("STOCK.SET s 3 ASYNC");
    client.assert_ok("STOCK.RESERVE s ann a ASYNC");
    client.assert_ok("STOCK.CONFIRM s a ASYNC");
    assert_eq!(client.eval("STOCK.RESERVE s bob b"), "OK");
    assert_eq!(client.multi(["STOCK.RESERVE s cat c", "STOCK.CONFIRM s c"]).texts(), ["OK"; 2]);
    assert_eq!(client.call("STOCK.RESERVE s dan d WHY"), "SOLDOUT");
    client.assert_ok("STOCK.CANCEL s b");
    client.assert_ok("STOCK.CANCEL s a REFUND ASYNC");
    pair.restore_replica_link();
    assert_same_data(&pair.primary, &pair.replica);
}

#[test]
fn hold_that_lapses_while_its_reply_is_pending_cannot_oversell() {
    let Pair { primary, replica } = start_pair_with_sale("1 HOLD 10s");
    replica.proxy.black_hole();
    let mut caller = primary.start_waiter("STOCK.RESERVE s ann a WHY");
    primary.clock().step_ms(11_000);
    primary.client().assert_ok("STOCK.RESERVE s bob b ASYNC");
    replica.proxy.restore();
    // The hold was created and replicated; as with any hold, `STOCK.CONFIRM` reports that it
    // lapsed.
    assert_eq!(caller.read(), "OK");
    assert_eq!(caller.call("STOCK.CONFIRM s a WHY"), "EXPIRED");
    assert_eq!(get_counts(&mut caller), [0, 1, 0]);
}

#[test]
fn promoted_replica_has_every_acknowledged_sale() {
    let Pair { mut primary, replica } = start_pair_with_sale("100");
    let mut client = primary.client();
    for n in 0..100 {
        client.assert_ok(format!("STOCK.RESERVE s buyer{n} o{n}"));
    }
    primary.kill();
    replica.promote();
    let mut client = replica.client();
    assert_eq!(client.call("STOCK.RESERVE s late extra WHY"), "SOLDOUT");
    client.assert_ok("STOCK.RESERVE s buyer99 o99");
    client.assert_ok("STOCK.SET s 200");
    assert_eq!(client.call("STOCK.RESERVE s buyer0 again WHY"), "LIMIT");
}

#[test]
fn replica_serves_reads_and_shows_lapses_without_writing() {
    let Pair { primary, replica } = start_pair_with_sale("10 HOLD 1m");
    primary.client().assert_ok("STOCK.RESERVE s ann a");
    primary.clock().step_ms(MINUTE);
    let mut reader = replica.client();
    assert_eq!(get_counts(&mut reader), [10, 0, 0]);
    assert_eq!(reader.call("STOCK.GET s a").field("state"), "lapsed");
    assert_same_data(&primary, &replica);
}

#[test]
fn replication_sends_the_change_not_the_sale() {
    let pair = start_pair_with_sale("100000 HOLD 1m");
    let mut client = pair.primary.client();
    let holds = (0..5000).map(|n| format!("STOCK.RESERVE s buyer{n} o{n} ASYNC"));
    assert_eq!(count_ok(&mut client, holds), 5000);
    pair.primary.clock().step_ms(MINUTE);
    for call in ["RESERVE s ann a", "CONFIRM s o7", "CANCEL s o4999", "SET s 200000"] {
        let before = client.get_info_int("master_repl_offset");
        client.assert_ok(format!("STOCK.{call}"));
        let sent = client.get_info_int("master_repl_offset") - before;
        assert!((1..1000).contains(&sent), "{call} sent {sent} bytes");
    }
    assert_same_data(&pair.primary, &pair.replica);
}

#[test]
fn every_state_reaches_the_replica_the_aof_and_the_rdb() {
    let write = |server: &Server| {
        let mut client = server.client();
        client.assert_ok("STOCK.SET s 10000 LIMIT 2 HOLD 1m FROM 2027-01-01T00:00:00Z UNTIL 2028-01-01T00:00:00Z");
        client.call("EXPIRE s 86400");
        let reserve = |n| format!("STOCK.RESERVE s buyer{} o{n} STREAM log", n % 1000);
        assert_eq!(count_ok(&mut client, (0..2000).map(reserve)), 2000);
        server.clock().step_ms(MINUTE);
        client.assert_ok("STOCK.SET s 10000 HOLD 1d");
        assert_eq!(count_ok(&mut client, (2000..2500).map(reserve)), 500);
        // These lapse while the server is down.
        client.assert_ok("STOCK.SET s 10000 HOLD 30m");
        assert_eq!(count_ok(&mut client, (2500..3000).map(reserve)), 500);
        client.call("STOCK.CONFIRM s o0 STREAM log");
        client.call("STOCK.CONFIRM s o1000 STREAM log").assert_nil();
        for call in ["CONFIRM s o2001", "CANCEL s o2001 REFUND", "CANCEL s o2002", "CANCEL s early"]
        {
            client.assert_ok(format!("STOCK.{call} STREAM log"));
        }
    };
    assert_durable(START, write, |server| {
        let mut client = server.client();
        assert_eq!(get_counts(&mut client), [9501, 498, 1]);
        for (order, state) in [
            ("o0", "sold"),
            ("o1", "lapsed"),
            ("o1000", "expired"),
            ("o2000", "held"),
            ("o2001", "refunded"),
            ("o2002", "cancelled"),
            ("o2999", "lapsed"),
            ("early", "cancelled"),
        ] {
            assert_eq!(client.call(format!("STOCK.GET s {order}")).field("state"), state);
        }
        assert_eq!(client.call("TTL s"), 86_400 - 60 - 7200);
        assert_eq!(client.call("STOCK.RESERVE s buyer0 more WHY"), "LIMIT");
        client.assert_ok("STOCK.RESERVE s buyer999 more QTY 2");
    });
}

#[test]
fn sale_that_expired_during_downtime_is_not_restored() {
    let mut server =
        Server::builder().config("appendonly yes\nappendfsync no").clock_at(START).start();
    let mut client = server.client();
    client.assert_ok("STOCK.SET s 10");
    client.call("EXPIRE s 60");
    client.assert_ok("STOCK.RESERVE s ann a");
    client.assert_ok("STOCK.SET s 20");
    server.kill();
    server.clock().step_ms(60 * MINUTE);
    server.restart();
    server.client().call("STOCK.INFO s").assert_nil();
}

#[test]
fn sale_and_its_stream_move_with_their_slot() {
    let cluster = Cluster::start(Server::builder(), 2, 0);
    let mut client = cluster.client();
    let reserve = |buyer, order| format!("STOCK.RESERVE s {buyer} {order} WHY STREAM {{s}}:log");
    client.call("STOCK.SET s 2 HOLD 1h");
    assert_eq!(client.call(reserve("ann", "a1")), "OK");
    let slot = cluster.get_slot("s");
    cluster.migrate(slot, 1 - cluster.get_slot_owner(slot));
    assert_eq!(client.call(reserve("ann", "a1")), "OK");
    assert_eq!(client.call(reserve("ann", "a2")), "LIMIT");
    assert_eq!(client.call(reserve("bob", "b1")), "OK");
    assert_eq!(client.call(reserve("cat", "c1")), "SOLDOUT");
    assert_eq!(client.call("XLEN {s}:log"), 2);
}
