//! Valid values to mutate, and the commands that then use what was accepted.

use std::sync::LazyLock;

use harness::Server;

use crate::campaign::builder;
use crate::envelope::Envelope;

/// In its commands, `$K` is replaced by the key and `$T` by a token.
pub struct CommandGroup {
    pub name: &'static str,
    /// A value is sampled after each of these.
    pub setup_commands: &'static [&'static str],
    pub usage_commands: &'static [&'static str],
}

pub const SERIAL: CommandGroup = CommandGroup {
    name: "serial",
    setup_commands: &[
        "SERIAL.SEED $K 500",
        "SERIAL.NEXT $K 7 TZ -12:00",
        "SERIAL.NEXT $K 7",
        "SERIAL.SEED $K 202612310005000 FORMAT {yyyyMMdd}{n}",
        "SERIAL.FORGET $K",
        "SERIAL.NEXT $K 0 FORMAT {n}",
        "SERIAL.FORGET $K",
        "SERIAL.NEXT $K 4 FORMAT {FY}Q{Q}-{n} YEARSTART 04-06 FOR a KEEP 1d",
        "SERIAL.SEED $K 41 DATE 2027-06-01 YEARSTART 04-06",
        "SERIAL.FORGET $K SEEDS",
        "SERIAL.FORGET $K",
        "ID.SEED $K 515042114380230000",
        "SERIAL.FORGET $K",
        "SERIAL.DEFINE $K 1 FORMAT {yyyy+543}-{n}{luhn} TZ Asia/Bangkok START 9 KEEP 1d",
        "SERIAL.NEXT $K",
        "SERIAL.DEFINE $K 3 FORMAT R{yy}{n}{mod97} GAPLESS REPLACE",
        "SERIAL.FORGET $K",
        "SERIAL.NEXT full:$K 1 RESET NEVER COUNT 9",
        "SERIAL.NEXT $K 4 RESET MONTH",
        "SERIAL.NEXT $K 4 RESET MONTH FOR a DATE 2026-12-31",
    ],
    usage_commands: &[
        "SERIAL.INFO $K",
        "SERIAL.SCAN $K 0",
        "SERIALOCK.SCAN SERIAL 0 COUNT 200",
        "SERIAL.NEXT $K",
        "SERIAL.NEXT $K FOR c",
        "SERIAL.DEFINE $K 5 FORMAT X{yyyy}{n} REPLACE",
        "SERIAL.NEXT $K 4 RESET MONTH FOR b DATE 2026-11-30",
        "SERIAL.NEXT $K 7",
        "SERIAL.NEXT $K 0 COUNT 40 TZ +14:00 DAYSTART 04:00",
        "SERIAL.NEXT $K 0 FORMAT {n} START 0",
        "SERIAL.NEXT $K 2 RESET MONTH OVERFLOW WRAP COUNT 3",
        "SERIAL.NEXT $K 2 RESET YEAR OVERFLOW GROW SEEDED",
        "SERIAL.SEED $K 9000 MARGIN 10",
        "SERIAL.FORGET $K",
        "SERIAL.FORGET $K SEEDS",
        "SERIAL.NEXT $K 4 RESET MONTH FOR a KEEP PT1H30M NOTIFY answers 1",
        "SERIAL.NEXT $K 4 FORMAT {FY}Q{Q}-{n} YEARSTART 04-06 DATE 2027-06-01",
        "SERIAL.NEXT $K 3 FORMAT {yyyy}W{ww}-{n} RESET WEEK",
        "SERIAL.SEED $K 2026Q3-0041 FORMAT {FY}Q{Q}-{n} YEARSTART 04-06 DATE 2027-01-01",
        "ID.SEED $K 515042114380230000 EPOCH 2023-03-16T11:33:33Z",
        "ID.NEXT $K COUNT 2",
        "ID.NEXT $K COUNT 2 RANGE",
    ],
};

pub const LOCK: CommandGroup = CommandGroup {
    name: "lock",
    setup_commands: &[
        "LOCK.ACQUIRE long:$K 1h TOKEN $T",
        "LOCK.ACQUIRE short:$K 1m TOKEN $T",
        "LOCK.ACQUIRE $K 1m TOKEN $T SHARED",
        "LOCK.ACQUIRE $K 2s SHARED",
        "DEL $K",
        "LOCK.ACQUIRE $K 1m TOKEN $T PERMITS 2",
        "LOCK.ACQUIRE $K 2s PERMITS 2",
    ],
    usage_commands: &[
        "LOCK.INFO $K",
        "LOCK.ACQUIRE $K 1m",
        "LOCK.ACQUIRE $K 1m SHARED",
        "LOCK.ACQUIRE $K 1m PERMITS 2",
        "LOCK.ACQUIRE $K 1m TOKEN $T PERMITS 2",
        "LOCK.EXTEND $K $T 30s",
        "LOCK.RELEASE $K $T",
        "SERIALOCK.SCAN LOCK 0 MATCH *[a-z]*",
        "LOCK.REVOKE $K",
        "LOCK.ACQUIRE long:$K 2h TOKEN $T WAIT 0 NOTIFY answers 1 ALSO short:$K",
        "LOCK.EXTEND long:$K $T 00:00:30 ASYNC ALSO $K",
        "LOCK.RELEASE short:$K $T ALSO long:$K",
    ],
};

pub const JOB: CommandGroup = CommandGroup {
    name: "job",
    setup_commands: &[
        "JOB.CLAIM $K $T EVERY 1h LEASE 1m",
        "JOB.FAIL $K $T",
        "JOB.CLAIM $K $T DELAY 1ms LEASE 1ms",
        "JOB.CLAIM $K $T MANUAL LEASE 1m",
    ],
    usage_commands: &[
        "JOB.INFO $K",
        "SERIALOCK.SCAN JOB r MATCH j?[^a]* COUNT 5",
        "JOB.CLAIM $K $T EVERY 1h LEASE 1m",
        "JOB.CLAIM $K another-$T EVERY 1h ATTEMPTS 1000 LATE 2h",
        "JOB.CLAIM $K another-$T CRON '* * * * * *' LEASE 3653d",
        "JOB.CLAIM $K another-$T QUARTZ '0 0/5 * ? * 2-7 2027' TZ GMT+8 EARLY 1s NOTIFY answers 1",
        "JOB.CLAIM $K another-$T CRON @daily",
        "JOB.CLAIM $K another-$T DELAY 3653d LEASE 1m",
        "JOB.CLAIM $K another-$T MANUAL LEASE 1m",
        "JOB.CLAIM $K $T EVERY 1h DRYRUN",
        "JOB.FORGET $K",
        "JOB.EXTEND $K $T 3653d",
        "JOB.DONE $K $T",
        "JOB.FAIL $K $T",
    ],
};

pub const STOCK: CommandGroup = CommandGroup {
    name: "stock",
    setup_commands: &[
        "STOCK.SET $K 9 LIMIT 5 HOLD 1m FROM 2027-01-01T00:00:00Z UNTIL 2027-02-01T00:00:00Z",
        "STOCK.RESERVE $K a x QTY 2",
        "STOCK.RESERVE $K b y QTY 3",
        "STOCK.CONFIRM $K y",
        "STOCK.CANCEL $K y REFUND QTY 1 REF r",
        "STOCK.CANCEL $K z",
        "STOCK.SEED $K c w HELD",
        "STOCK.EXTEND $K w 2m",
    ],
    usage_commands: &[
        "STOCK.INFO $K",
        "SERIALOCK.SCAN STOCK 0",
        "STOCK.SCAN $K 0",
        "STOCK.SCAN $K 0 BUYER b",
        "STOCK.GET $K x",
        "STOCK.CANCEL $K y REFUND QTY 1 REF r",
        "STOCK.CANCEL $K y REFUND QTY 1 REF other STREAM events",
        "STOCK.EXTEND $K x 3653d STREAM events",
        "STOCK.SEED $K a x QTY 2.00",
        "STOCK.SEED $K e seeded HELD",
        "STOCK.RESUME $K 1798884000000 9 MARGIN 2 HOLD 1m",
        "STOCK.REAP $K STREAM events",
        "STOCK.SET $K 3 LIMIT 2",
        "STOCK.RESERVE $K a x QTY 2",
        "STOCK.RESERVE $K a new STREAM events",
        "STOCK.RESERVE $K c large QTY 1000000000",
        "STOCK.CONFIRM $K x STREAM events",
        "STOCK.SET other 50 FROM 2027-01-02T10:00+08:00[Asia/Shanghai] UNTIL 1898884000000",
        "STOCK.RESERVE $K d cart STREAM events WHY NOTIFY answers 1 ALSO other 1",
        "STOCK.CONFIRM $K cart WHY ALSO other",
        "STOCK.CANCEL $K cart REFUND ALSO other",
        "STOCK.CONFIRM $K z",
        "STOCK.CANCEL $K x",
        "STOCK.CANCEL $K y REFUND STREAM events",
    ],
};

pub const CACHE: CommandGroup = CommandGroup {
    name: "cache",
    setup_commands: &[
        "CACHE.GET $K $T",
        "CACHE.FILL $K $T 1ms v STALE 1m JITTER 0",
        "CACHE.GET $K $T",
    ],
    usage_commands: &[
        "CACHE.GET $K $T",
        "CACHE.GET $K another-$T LEASE 3653d",
        "CACHE.GET $K another-$T WAIT 1ms",
        "CACHE.FILL $K $T 1m new STALE 1m JITTER 0",
        "CACHE.SET $K 1.5s set STALE 1m JITTER 0 NOTIFY answers 1",
        "CACHE.PEEK $K other",
        "CACHE.ABORT $K $T",
    ],
};

pub fn expand_placeholders(line: &str, key: &str) -> String {
    line.replace("$K", key).replace("$T", "sixteen-byte-id!")
}

pub const COMMAND_GROUPS: [&CommandGroup; 5] = [&SERIAL, &LOCK, &JOB, &STOCK, &CACHE];

/// Runs each group's setup commands on the key of its name, and calls `after_step` after each.
pub fn run_setup_commands(server: &Server, mut after_step: impl FnMut(&'static CommandGroup)) {
    let mut client = server.client();
    for group in COMMAND_GROUPS {
        for line in group.setup_commands {
            server.clock().step_ms(2);
            assert_eq!(client.call(expand_placeholders(line, group.name)).code(), None, "{line}");
            after_step(group);
        }
    }
}

pub static DUMPS: LazyLock<Vec<(&CommandGroup, Envelope)>> = LazyLock::new(|| {
    let server = builder().start();
    let (mut client, mut dumps) = (server.client(), Vec::new());
    run_setup_commands(&server, |group| {
        if client.call_args(&["EXISTS", group.name]) == 1 {
            dumps.push((group, Envelope::dump(&mut client, group.name)));
        }
    });
    dumps
});
