//! A value of each data type, with every field populated.

use harness::{Client, Reply};

use crate::table::{reset_data, run_commands};

pub struct Sample {
    pub type_name: &'static str,
    /// The prefix of the commands that work on it.
    pub group: &'static str,
    /// Lines that build it at the key `k`.
    pub build: &'static [&'static str],
    /// A call whose reply shows its content.
    pub view: &'static str,
    /// Lines that change it.
    pub change: &'static [&'static str],
}

pub const SAMPLES: &[Sample] = &[
    Sample {
        type_name: "sl-serial",
        group: "serial.",
        build: &[
            "SERIAL.NEXT k 7 TZ -12:00",
            "SERIAL.DEFINE k 7 TZ UTC",
            "SERIAL.NEXT k",
            "SERIAL.SEED k 5000",
        ],
        view: "SERIAL.INFO k",
        change: &["SERIAL.SEED k 9000000"],
    },
    Sample {
        type_name: "sl-shared",
        group: "lock.",
        build: &["LOCK.ACQUIRE k 1m TOKEN $T PERMITS 3", "LOCK.ACQUIRE k 30s PERMITS 3"],
        view: "LOCK.INFO k",
        change: &["LOCK.RELEASE k $T"],
    },
    Sample {
        type_name: "sl-jobrun",
        group: "job.",
        build: &["JOB.CLAIM k $T EVERY 1h LEASE 1m ATTEMPTS 3"],
        view: "JOB.INFO k",
        change: &["JOB.DONE k $T"],
    },
    Sample {
        type_name: "sl-stocks",
        group: "stock.",
        build: &[
            "STOCK.SET k 100 LIMIT 5 HOLD 1m FROM 2027-01-01T00:00:00Z UNTIL 2027-02-01T00:00:00Z",
            "STOCK.RESERVE k buyer order QTY 2",
            "STOCK.RESERVE k buyer paid QTY 2",
            "STOCK.CONFIRM k paid",
            "STOCK.CANCEL k paid REFUND QTY 1 REF 退货",
            "STOCK.RESERVE k 买家 returned",
            "STOCK.CONFIRM k returned",
            "STOCK.CANCEL k returned REFUND",
            "STOCK.CANCEL k never-reserved",
            "EXPIRE k 86400",
        ],
        view: "STOCK.SCAN k 0",
        change: &["STOCK.CANCEL k order"],
    },
    Sample {
        type_name: "sl-cached",
        group: "cache.",
        build: &["CACHE.GET k $T", "CACHE.FILL k $T 1m 缓存 STALE 1m"],
        view: "CACHE.GET k another-readers-token",
        change: &["DEL k", "CACHE.GET k $T", "CACHE.FILL k $T 1m other STALE 1m"],
    },
];

impl Sample {
    #[track_caller]
    pub fn create(&self, client: &mut Client) {
        println!("{}", self.type_name);
        reset_data(client);
        run_commands(client, self.build);
    }

    /// The content and the expiry.
    #[track_caller]
    pub fn read_content(&self, client: &mut Client) -> [Reply; 2] {
        let content = match client.call(self.view) {
            // A reloaded counter resumes at its ceiling, so only the ceiling is the same
            // everywhere.
            info if self.group == "serial." => info.field("reserved"),
            // Only the process that granted a lock knows `acquired_at`, which is the last field.
            info if self.group == "lock." => {
                Reply::Array(info.map()[..5].iter().map(|(_, value)| value.clone()).collect())
            }
            content => content,
        };
        assert!(!content.is_nil() && content.code().is_none(), "`{}` gave {content:?}", self.view);
        [content, client.call("PEXPIRETIME k")]
    }
}
