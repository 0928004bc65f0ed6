//! Seeded random commands over a few keys, so that they meet: most valid, some mangled.

use fastrand::Rng;

pub type Command = Vec<Vec<u8>>;

pub const DATABASES: u8 = 3;
const FAMILIES: [&str; 7] = ["serial", "id", "lock", "job", "stock", "cache", "stream"];
const KEYS_PER_FAMILY: u8 = 6;

/// A weight and a template: `$name` is drawn by [`Grammar::value`], and `[...]` is optional.
type Rule = (usize, &'static str);

#[rustfmt::skip]
pub const MODULE_RULES: &[Rule] = &[
    (20, "SERIAL.NEXT $serial $width [COUNT $count] [SEEDED] [OVERFLOW $overflow]"),
    (10, "SERIAL.NEXT $serial $width [FORMAT $format] [RESET $reset] [TZ $zone] [START $number]"),
    (4, "SERIAL.NEXT $serial $width DAYSTART $daystart [TZ $zone] [COUNT $count]"),
    (5, "SERIAL.SEED $serial $number [FORMAT $format] [TZ $zone] [MARGIN $count]"),
    (2, "SERIAL.INFO $serial"),
    (2, "SERIAL.SCAN $serial 0 [COUNT $count]"),
    (5, "SERIAL.NEXT $serial 9 FOR $order [KEEP $duration] [DATE $date] [NOTIFY answers $token]"),
    (4, "SERIAL.NEXT $serial $width DATE $date [FORMAT $format] [SEEDED] [COUNT $count]"),
    (3, "SERIAL.NEXT $serial $width YEARSTART $yearstart FORMAT $format [DATE $date] [FOR $order]"),
    (2, "SERIAL.SEED $serial $number DATE $date [YEARSTART $yearstart]"),
    (2, "SERIAL.FORGET $serial"),
    (2, "SERIAL.FORGET $serial SEEDS"),
    (1, "SERIAL.FORGET $id"),
    (2, "ID.SEED $id $number [EPOCH $instant]"),
    (8, "ID.NEXT $id [EPOCH $instant] [COUNT $count]"),
    (12, "LOCK.ACQUIRE $lock $duration TOKEN $token [WAIT $wait] [ASYNC]"),
    (3, "LOCK.ACQUIRE $lock $duration [WAIT $wait] [ASYNC]"),
    (6, "LOCK.ACQUIRE $lock $duration TOKEN $token SHARED [WAIT $wait] [ALSO $lock]"),
    (6, "LOCK.ACQUIRE $lock $duration TOKEN $token PERMITS 2 [WAIT $wait] [ALSO $lock]"),
    (4, "LOCK.ACQUIRE $lock $duration TOKEN $token [WAIT $wait] NOTIFY answers $token [ALSO $lock]"),
    (5, "LOCK.EXTEND $lock $token $duration [ASYNC] [ALSO $lock]"),
    (12, "LOCK.RELEASE $lock $token [ALSO $lock]"),
    (2, "LOCK.INFO $lock"),
    (8, "JOB.CLAIM $job $token EVERY $duration [EARLY $duration] [LEASE $duration] [ATTEMPTS $count]"),
    (5, "JOB.CLAIM $job $token CRON $cron [TZ $zone] [LATE $duration] [LEASE $duration]"),
    (3, "JOB.CLAIM $job $token QUARTZ $quartz [TZ $zone] [LEASE $duration] [NOTIFY answers $token]"),
    (1, "JOB.FORGET $job"),
    (4, "JOB.EXTEND $job $token $duration"),
    (3, "JOB.DONE $job $token"),
    (3, "JOB.FAIL $job $token"),
    (2, "JOB.INFO $job"),
    (6, "STOCK.SET $stock $number [LIMIT $count] [HOLD $duration]"),
    (1, "STOCK.SET $stock $number [FROM $instant] [UNTIL $instant] [ASYNC]"),
    (20, "STOCK.RESERVE $stock $buyer $order [QTY $count] [STREAM $stream] [WHY] [ASYNC] [NOTIFY answers $token]"),
    (8, "STOCK.CONFIRM $stock $order [STREAM $stream] [WHY] [ASYNC]"),
    (5, "STOCK.CANCEL $stock $order [REFUND] [STREAM $stream] [WHY] [ASYNC]"),
    (6, "STOCK.RESERVE $stock $buyer $order STREAM $stream WHY ALSO $stock $count"),
    (3, "STOCK.CONFIRM $stock $order WHY ALSO $stock [ALSO $stock]"),
    (2, "STOCK.CANCEL $stock $order REFUND ALSO $stock [ALSO $stock]"),
    (4, "STOCK.CANCEL $stock $order REFUND QTY $count REF $order [STREAM $stream]"),
    (2, "STOCK.REAP $stock [COUNT $count] [STREAM $stream]"),
    (2, "STOCK.GET $stock $order"),
    (2, "STOCK.SCAN $stock $number [COUNT $count] [BUYER $buyer]"),
    (2, "STOCK.INFO $stock"),
    (12, "CACHE.GET $cache $token [LEASE $duration] [WAIT $wait] [NOTIFY answers $token]"),
    (8, "CACHE.FILL $cache $token $duration $junk [STALE $duration] [JITTER $count]"),
    (3, "CACHE.SET $cache $duration $junk [STALE $duration] [JITTER $count]"),
    (3, "CACHE.PEEK $cache [$cache] [$cache]"),
    (3, "CACHE.ABORT $cache $token"),
    (1, "SERIALOCK.DOCTOR"),
    (1, "SERIALOCK.RESUME [MARGIN $count]"),
];

const GENERIC_RULES: &[Rule] = &[
    (6, "DEL $key"),
    (3, "UNLINK $key $key"),
    (2, "RENAME $key $twin"),
    (2, "COPY $key $twin [DB $db] [REPLACE]"),
    (2, "MOVE $key $db"),
    (1, "SWAPDB $db $db"),
    (1, "SELECT $db"),
    (2, "PEXPIRE $key $number"),
    (1, "EXPIRE $key $number"),
    (1, "PERSIST $key"),
    (2, "DUMP $key"),
    (2, "RESTORE $dumped 0 $payload REPLACE"),
    (1, "SET $lock $token [PX $number]"),
    (1, "MEMORY USAGE $key"),
    (1, "XTRIM $stream MAXLEN 10"),
];

const RARE_RULES: &[Rule] = &[
    (1, "FLUSHALL [ASYNC]"),
    (2, "FLUSHDB [ASYNC]"),
    (4, "INFO serialock"),
    (4, "RPUSH $key $junk"),
    (4, "CONFIG SET serialock.timezone $zone"),
    (2, "serial._apply $serial $junk"),
    (2, "stock._apply $stock $payload"),
    (1, "serialock._record $payload"),
    (1, "serialock._call $junk $payload"),
];

#[rustfmt::skip]
const JUNK: &[&[u8]] = &[
    b"", b" ", b"\0", b"\xff\xfe", b"\r\n", b"\xac\xed\x00\x05", "一二三".as_bytes(), &[b'x'; 512],
    &[b'9'; 513], b"0", b"-1", b"1.5", b"007", b"100001", b"4294967296", b"9223372036854775807",
    b"9223372036854775808", b"-9223372036854775808", b"18446744073709551615", b"0ms", b"3653d",
    b"3654d", b"9223372036854775807ms", b"{", b"{n}{n}", b"{yyyymmdd}{n}", b"24:00", b"+25:00",
    b"0 0 31 2 *", b"9999-12-31T23:59:59Z", b"0000-01-01T00:00:00Z", b"COUNT", b"token", b"WAIT",
    b"ALSO", b"NOTIFY", b"STREAM", b"02-29", b"2027-02-30", b"1M", b"P1Y",
];

pub struct Grammar {
    dice: Rng,
    /// The server's clock, near which instants are drawn.
    pub now_ms: i64,
    /// A key and the payload of a past `DUMP` of it, for `RESTORE`.
    pub dumped: (Vec<u8>, Vec<u8>),
    /// The family of the latest key.
    family: &'static str,
}

impl Grammar {
    pub fn new(dice: Rng) -> Self {
        Self { dice, now_ms: 0, dumped: Default::default(), family: FAMILIES[0] }
    }

    /// One command, one script, or a whole transaction.
    pub fn statement(&mut self) -> Vec<Command> {
        let words = |line: &str| line.split(' ').map(Vec::from).collect::<Command>();
        match self.dice.u8(..100) {
            0..2 => {
                let body = (0..self.dice.u8(1..5)).map(|_| self.command()).collect();
                [vec![words("MULTI")], body, vec![words("EXEC")]].concat()
            }
            2..6 => {
                let head = words("EVAL return(redis.pcall(unpack(ARGV))) 0");
                vec![[head, self.command()].concat()]
            }
            _ => vec![self.command()],
        }
    }

    fn command(&mut self) -> Command {
        match self.dice.u16(..1000) {
            0..2 => self.expand(RARE_RULES),
            2..100 => self.expand(GENERIC_RULES),
            100..250 => {
                let command = self.expand(MODULE_RULES);
                self.mangle(command)
            }
            _ => self.expand(MODULE_RULES),
        }
    }

    fn expand(&mut self, rules: &[Rule]) -> Command {
        let weighted = rules.iter().flat_map(|&(weight, rule)| vec![rule; weight]);
        let template = self.pick(&weighted.collect::<Vec<_>>());
        let mut parts: Vec<_> = template.split('[').collect();
        self.dice.shuffle(&mut parts[1..]);
        parts.retain(|part| !part.contains(']') || self.dice.u8(..3) == 0);
        let words = parts.iter().flat_map(|part| part.split([' ', ']']));
        (words.filter(|word| !word.is_empty()))
            .map(|word| match word.strip_prefix('$') {
                Some(name) => self.value(name),
                None => word.into(),
            })
            .collect()
    }

    fn mangle(&mut self, mut command: Command) -> Command {
        if command.len() == 1 {
            command.push(self.value("junk"));
        }
        let [here, there] = [(); 2].map(|()| self.dice.usize(1..command.len()));
        match self.dice.u8(..8) {
            0 => command.truncate(here),
            1 => drop(command.remove(here)),
            2 => command.extend_from_within(here..),
            3 => command.swap(here, there),
            4 => command.insert(here, self.value("junk")),
            _ => command[here] = self.value("junk"),
        }
        // By accident it could ask to wait for ten years.
        for index in 1..command.len() {
            if command[index - 1] == b"WAIT" {
                command[index] = self.value("wait");
            }
        }
        command
    }

    fn value(&mut self, name: &str) -> Vec<u8> {
        let choices = match name {
            "junk" => return self.pick(JUNK).into(),
            "dumped" if self.dice.bool() => return self.dumped.0.clone(),
            "payload" => return self.dumped.1.clone(),
            "key" | "dumped" => return self.key(None),
            "twin" => return self.key(Some(self.family)),
            "db" => return self.dice.u8(..DATABASES).to_string().into(),
            "buyer" | "order" => return format!("{name}{}", self.dice.u8(..12)).into(),
            "token" => return format!("a-long-enough-token-{}", self.dice.u8(..2)).into(),
            "instant" if self.dice.bool() => {
                return (self.now_ms + self.dice.i64(-60_000..60_000)).to_string().into();
            }
            "date" => {
                let day = self.now_ms / 86_400_000 + self.pick(&[0, 0, -1, 1, -40, -399, 400, 401]);
                return chrono::NaiveDate::from_epoch_days(day as i32).unwrap().to_string().into();
            }
            "yearstart" => "01-01|01-01|04-01|04-06|12-31",
            "quartz" => "* * * ? * *|0 0/5 * * * ?|0 30 17 ? * 2#3|0 0 0 ? * FRI-MON 2027-2030",
            "instant" => {
                "0|2027-03-14 10:00+0800|2027-03-14T10:00+08:00[Asia/Shanghai]|2020-02-29T12:00:00+08:00|1678966413000"
            }
            "width" => "0|1|2|4|7|7|18",
            "count" => "1|1|1|2|2|3|10|100",
            "number" => "0|1|5|20|20|99|500|99999|999999999999",
            "duration" => "1ms|20ms|500ms|1s|10s|15m|2h|1d|PT30S|1h30m|1.5s|00:00:30",
            "wait" => "0|0s|1ms|1ms|2ms|5",
            "overflow" => "ERROR|GROW|WRAP",
            "reset" => "NEVER|YEAR|QUARTER|MONTH|WEEK|DAY|day",
            "daystart" => "00:00|02:30|04:00|23:59",
            "zone" => {
                "UTC|Asia/Shanghai|America/New_York|Pacific/Kiritimati|-11:00|GMT+8|China Standard Time"
            }
            "format" => {
                "{n}|{yyyyMMdd}{n}|PO-{yyyy}-{n}|{key}{yyMM}{n}|{{{yyyyMMddHHmmss}}}{n}|\
                {FY}-{fy+1}/{n}|{FY}Q{Q}-{n}|{yyyy}W{ww}-{n}|{yyDDD}{n}|{ddMMMyyyy}-{n}"
            }
            "cron" => "* * * * *|0 0/5 * * * ?|* * * * * *|30 2 * * *|0 0 29 2 *|0 0 0 L * *",
            family => return self.key(FAMILIES.into_iter().find(|&known| known == family)),
        };
        self.pick(&choices.split('|').collect::<Vec<_>>()).into()
    }

    /// A key of that family, but now and then of any.
    fn key(&mut self, family: Option<&'static str>) -> Vec<u8> {
        self.family = match family {
            Some(family) if self.dice.u8(..100) > 0 => family,
            _ => self.pick(&FAMILIES),
        };
        format!("{}:{}", self.family, self.dice.u8(..KEYS_PER_FAMILY)).into()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.dice.usize(..choices.len())]
    }
}
