//! Each limit of `docs/commands.md`, at its value and one step past it.

use harness::{Client, Reply};

use crate::builder;

const TOKEN: &str = "sixteen-byte-id!";

/// In each line, `$` is replaced by the value at the limit, and then by the one past it.
fn assert_limit(client: &mut Client, lines: &[&str], [at, past]: [&str; 2], substring: &str) {
    for line in lines {
        let mut call = |value| client.call(line.replace('$', value).replace("@T", TOKEN));
        assert_eq!(call(at).code(), None, "{line} at its limit");
        call(past).assert_error("ERR", substring);
    }
}

#[test]
fn names_have_512_bytes_and_schedules_256() {
    let server = builder().start();
    let client = &mut server.client();
    client.assert_ok("STOCK.SET sale 9");
    client.assert_ok("STOCK.RESERVE sale buyer order");
    let names = [
        "SERIAL.NEXT $ 7",
        "SERIAL.SEED $ 7",
        "SERIAL.DEFINE $ 7",
        "SELECT 1",
        "ID.NEXT $",
        "ID.SEED $ 0",
        "SELECT 0",
        "SERIAL.NEXT document 7 FOR $",
        "LOCK.ACQUIRE lock 1m TOKEN $",
        "JOB.CLAIM job $ EVERY 1h",
        "CACHE.GET page $",
        "STOCK.RESERVE sale $ other",
        "STOCK.RESERVE sale other $",
        "STOCK.CANCEL sale order REFUND QTY 1 REF $",
        "LOCK.ACQUIRE lock 1m NOTIFY $ id",
        "LOCK.ACQUIRE lock 1m NOTIFY channel $",
    ];
    for line in names {
        match line.starts_with("SELECT") {
            true => client.assert_ok(line),
            false => assert_limit(client, &[line], [&"x".repeat(512), &"x".repeat(513)], "512"),
        }
    }
    let tokens = ["LOCK.ACQUIRE l 1m TOKEN $", "JOB.CLAIM j $ EVERY 1h", "CACHE.GET p $"];
    assert_limit(client, &tokens, [TOKEN, &TOKEN[1..]], "16");
    let [at, past] = [256, 257].map(|length| format!("{:length$}", "0 0 * * * ?"));
    let schedules = ["JOB.CLAIM cron @T CRON '$'", "JOB.CLAIM quartz @T QUARTZ '$'"];
    assert_limit(client, &schedules, [&at, &past], "256");
}

#[test]
fn number_date_and_duration_limits_match_the_reference() {
    let server = builder().start();
    let client = &mut server.client();
    let amounts = [
        "STOCK.SET sale $",
        "STOCK.SET sale 1000000000000000 LIMIT $",
        "STOCK.SET other $ LIMIT 0",
    ];
    assert_limit(client, &amounts, ["1000000000000000", "1000000000000001"], "1000000000000000");
    let quantities = [
        "STOCK.RESERVE sale buyer order QTY $",
        "STOCK.RESERVE sale buyer cart ALSO other $",
        "STOCK.CANCEL sale order REFUND QTY $ REF all",
    ];
    assert_limit(client, &quantities, ["1000000000", "1000000001"], "1000000000");
    let counts = [
        "SERIAL.NEXT batch 7 COUNT $",
        "ID.NEXT id COUNT $",
        "SERIAL.SCAN batch 0 COUNT $",
        "STOCK.SCAN sale 0 COUNT $",
        "STOCK.REAP sale COUNT $",
        "LOCK.ACQUIRE permits 1m PERMITS $",
    ];
    assert_limit(client, &counts, ["100000", "100001"], "100000");
    assert_limit(
        client,
        &["SERIALOCK.RESUME MARGIN $"],
        ["1000000000000", "1000000000001"],
        "MARGIN",
    );
    for dates in [["2028-02-06", "2028-02-07"], ["2025-11-28", "2025-11-27"]] {
        assert_limit(
            client,
            &["SERIAL.NEXT dated 0 DATE $", "SERIAL.SEED seeded 5 DATE $"],
            dates,
            "400",
        );
    }
    let durations = [
        "SERIAL.NEXT kept 0 FOR name KEEP $",
        "LOCK.ACQUIRE lock $ TOKEN @T",
        "LOCK.EXTEND lock @T $",
        "LOCK.ACQUIRE free 1m WAIT $",
        "JOB.CLAIM job @T EVERY $ EARLY $ LATE $ LEASE $",
        "JOB.EXTEND job @T $",
        "STOCK.SET held 1 HOLD $",
        "CACHE.GET page @T LEASE $",
        "CACHE.FILL page @T $ value STALE $",
        "CACHE.SET page $ value",
    ];
    assert_limit(client, &durations, ["3653d", "3653d1ms"], "10 years");
}

#[test]
fn one_call_has_100_keys() {
    let server = builder().start();
    let client = &mut server.client();
    let also = |name: &str, end: &str| {
        [100, 101]
            .map(|keys| String::from_iter((1..keys).map(|key| format!(" ALSO {name}{key}{end}"))))
    };
    let [at, past] = also("lock", "");
    let locks =
        ["LOCK.ACQUIRE lock 1m TOKEN @T$", "LOCK.EXTEND lock @T 1m$", "LOCK.RELEASE lock @T$"];
    assert_limit(client, &locks, [&at, &past], "100");
    client.pipeline((0..=100).map(|sale| format!("STOCK.SET sale{sale} 1")));
    let [at, past] = also("sale", " 1");
    assert_limit(client, &["STOCK.RESERVE sale0 buyer order$"], [&at, &past], "100");
    let [at, past] = also("sale", "");
    assert_limit(
        client,
        &["STOCK.CONFIRM sale0 order$", "STOCK.CANCEL sale0 order REFUND$"],
        [&at, &past],
        "100",
    );
}

#[test]
fn read_lock_has_100_000_holders() {
    let server = builder().start();
    let mut client = server.client();
    let acquire = "LOCK.ACQUIRE lock 1m SHARED";
    let fences = client.pipeline_in_chunks(&vec![acquire; 100_000]);
    assert!(fences.iter().all(|fence| fence.number() > 0));
    assert_eq!(client.call(acquire), Reply::Nil);
    assert_eq!(client.call("LOCK.INFO lock").field("holders"), 100_000);
}
