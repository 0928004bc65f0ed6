//! Creates and removes keys and waiters through every code path. A round leaves only serials
//! behind.

use harness::{Client, Replica, Server, generate_token};

/// By design the ledger retains serial keys, jobs and sales, and a bounded cache retains parsed
/// schedules. So only this many distinct ones of each are used.
pub const DISTINCT_KEY_COUNT: u64 = 50;

pub fn run_round(primary: &Server, replica: &Replica, number: u64) {
    let mut churn = Churn { primary, client: primary.client(), name: generate_token() };
    churn.churn_serials(number);
    churn.churn_documents(number);
    churn.churn_locks();
    churn.churn_shared_locks();
    churn.churn_job(number);
    churn.churn_sale(number);
    churn.churn_cache();
    churn.churn_pending_replies(replica, number);
    primary.assert_no_waiters();
}

struct Churn<'a> {
    primary: &'a Server,
    client: Client,
    /// Part of this round's key names, and also its token.
    name: String,
}

impl Churn<'_> {
    fn churn_serials(&mut self, round: u64) {
        let key = format!("serial:{}", round % DISTINCT_KEY_COUNT);
        let next = format!("SERIAL.NEXT {key} 0 FORMAT {{n}}");
        for reply in self.primary.call_concurrently([&next; 3]) {
            assert!(reply.number() > 0);
        }
        let batch = self.client.call(format!("{next} COUNT 40")).texts();
        self.client.assert_ok(format!("SERIAL.SEED {key} {} MARGIN 100", batch[39]));
        assert!(self.client.call("ID.NEXT id").number() > 0);
        match round % 3 {
            0 => self.client.assert_ok(format!("SERIAL.FORGET {key}")),
            _ => self.remove(&key),
        }
        // A first call that has to queue, and one whose client disconnects before the reply.
        self.client.multi([&next]);
        self.remove(&key);
        self.primary.client().send(&next);
    }

    fn churn_documents(&mut self, round: u64) {
        let key = format!("serial:named:{}", round % DISTINCT_KEY_COUNT);
        let today = self.client.call("TIME").array()[0].number() / 86_400;
        let earlier = chrono::NaiveDate::from_epoch_days(today as i32 - 100).unwrap();
        let next = |rest: &str| {
            format!("SERIAL.NEXT {key} 4 FORMAT {{FY}}Q{{Q}}-{{n}} YEARSTART 04-01 {rest}")
        };
        let replies = self.primary.call_concurrently([next("FOR a"), next("FOR a"), next("FOR b")]);
        assert!(replies[0] == replies[1] && replies[1] != replies[2], "{replies:?}");
        self.client.assert_ok(format!("SERIAL.SEED {key} 7 DATE {earlier} YEARSTART 04-01"));
        assert!(self.client.call(next(&format!("FOR c DATE {earlier}"))).text().ends_with("-0008"));
        assert_eq!(self.client.call(format!("SERIAL.SCAN {key} 0")).array()[1].array().len(), 3);
        self.client.assert_ok(format!("SERIAL.FORGET {key} SEEDS"));
        self.client.assert_ok(format!("SERIAL.FORGET {key}"));
    }

    /// A two-key writer waits for a reader and a permit. It gets its reply through `NOTIFY`, unlike
    /// the waiter behind it, whose connection closes.
    fn churn_shared_locks(&mut self) {
        let (holder, writer) = (&self.name, generate_token());
        let [shared, permits] = ["shared", "permits"].map(|kind| format!("{kind}:{holder}"));
        let client = &mut self.client;
        client.call(format!("LOCK.ACQUIRE {shared} 1h TOKEN {holder} SHARED")).number();
        client.call(format!("LOCK.ACQUIRE {permits} 1m TOKEN {holder} PERMITS 2")).number();
        let mut listener = self.primary.client();
        listener.call(format!("SUBSCRIBE {holder}"));
        let wait = |token: &str| {
            format!(
                "LOCK.ACQUIRE {shared} 1m TOKEN {token} WAIT 1m NOTIFY {holder} id ALSO {permits}"
            )
        };
        client.call(wait(&writer)).assert_nil();
        self.primary.client().call(wait(&generate_token())).assert_nil();
        client.wait_for_info("serialock_waiters", 1);
        client.assert_ok(format!("LOCK.RELEASE {shared} {holder} ALSO {permits}"));
        assert!(listener.read().array()[2].text().starts_with("id +"));
        client.assert_ok(format!("LOCK.RELEASE {shared} {writer} ALSO {permits}"));
    }

    fn churn_locks(&mut self) {
        let (key, holder) = (format!("lock:{}", self.name), &self.name);
        let acquire = |token: &str, ttl: &str, wait: &str| {
            format!("LOCK.ACQUIRE {key} {ttl} TOKEN {token} WAIT {wait}")
        };
        let wait = || self.primary.start_waiter(acquire(&generate_token(), "1m", "1m"));
        let client = &mut self.client;
        client.call(acquire(holder, "1m", "0s")).number();
        client.call(acquire(&generate_token(), "1m", "1ms")).assert_nil();

        let [disconnected, killed, mut unblocked, mut next_waiter, mut after_del] =
            [(); 5].map(|()| wait());
        let mut after_expiry = wait();
        drop(disconnected);
        assert_eq!(client.call(format!("CLIENT KILL ID {}", killed.id)), 1);
        assert_eq!(client.call(format!("CLIENT UNBLOCK {}", unblocked.id)), 1);
        unblocked.read().assert_nil();
        client.wait_for_info("serialock_waiters", 3);

        client.assert_ok(format!("LOCK.EXTEND {key} {holder} 1m"));
        client.assert_ok(format!("LOCK.RELEASE {key} {holder}"));
        next_waiter.read().number();
        assert_eq!(client.call(format!("DEL {key}")), 1);
        after_del.read().number();
        assert_eq!(client.call(format!("PEXPIRE {key} 2")), 1);
        after_expiry.read().number();
        self.remove(&key);
    }

    fn churn_job(&mut self, round: u64) {
        let (key, token) = (format!("job:{}", round % DISTINCT_KEY_COUNT), self.name.clone());
        let cron = format!("{} * * * *", round % DISTINCT_KEY_COUNT);
        let claim = format!("JOB.CLAIM {key} {token} CRON '{cron}' LEASE 1m");
        self.client.call(claim).number();
        self.client.assert_ok(format!("JOB.EXTEND {key} {token} 1m"));
        self.client.assert_ok(format!("JOB.DONE {key} {token}"));
        self.remove(&key);
        self.client.assert_ok(format!("JOB.FORGET {key}"));
        self.client
            .call(format!("JOB.CLAIM {key} {token} QUARTZ '0 0 * ? * 1-7' TZ Asia/Shanghai"))
            .number();
        self.client.assert_ok(format!("JOB.FORGET {key}"));
    }

    fn churn_sale(&mut self, round: u64) {
        let [key, other, stream] =
            ["sale", "other", "log"].map(|kind| format!("{kind}:{}", round % DISTINCT_KEY_COUNT));
        let client = &mut self.client;
        client.assert_ok(format!("STOCK.SET {key} 10 HOLD 1ms"));
        for order in 0..3 {
            client.assert_ok(format!("STOCK.RESERVE {key} b{order} o{order} STREAM {stream}"));
        }
        client.assert_ok(format!("STOCK.CONFIRM {key} o0"));
        client.assert_ok(format!("STOCK.CANCEL {key} o1"));
        client.assert_ok(format!("STOCK.SET {other} 10 LIMIT 2 HOLD 1m"));
        client
            .assert_ok(format!("STOCK.RESERVE {other} b3 cart QTY 2 STREAM {stream} ALSO {key} 1"));
        client.assert_ok(format!("STOCK.CONFIRM {other} cart ALSO {key}"));
        client.assert_ok(format!("STOCK.CANCEL {other} cart REFUND QTY 1 REF r STREAM {stream}"));
        client.call(format!("STOCK.REAP {key} STREAM {stream}")).array();
        client.call(format!("STOCK.SCAN {key} 0 BUYER b3")).array();
        assert_eq!(client.call(format!("UNLINK {key} {other} {stream}")), 3);
    }

    fn churn_cache(&mut self) {
        let (key, first, second) = (format!("page:{}", self.name), &self.name, generate_token());
        let get = |token: &str| format!("CACHE.GET {key} {token} LEASE 1m WAIT 1m");
        let client = &mut self.client;
        client.call(get(first)).assert_nil();
        let [mut next_waiter, disconnected, mut reader] =
            [second.clone(), generate_token(), generate_token()]
                .map(|token| self.primary.start_waiter(get(&token)));
        drop(disconnected);
        let timed_out = client.call(format!("CACHE.GET {key} {} WAIT 1ms", generate_token()));
        assert!(timed_out.is_error("PENDING"), "{timed_out:?}");

        client.assert_ok(format!("CACHE.ABORT {key} {first}"));
        next_waiter.read().assert_nil();
        client.assert_ok(format!("CACHE.FILL {key} {second} 1m value STALE 1m"));
        assert_eq!(reader.read(), "value");
        client.assert_ok(format!("CACHE.SET {key} 1m newer"));
        assert_eq!(client.call(format!("CACHE.PEEK {key}")).texts(), ["newer"]);
        self.remove(&key);
    }

    /// Replies that wait for the replica: one is delivered, and one's client disconnects.
    fn churn_pending_replies(&mut self, replica: &Replica, round: u64) {
        let keys = ["kept", "lost"].map(|kind| format!("{kind}:{}", self.name));
        replica.proxy.black_hole();
        let [mut kept, lost] = (keys.each_ref())
            .map(|key| self.primary.start_waiter(format!("LOCK.ACQUIRE {key} 1m")));
        let mut seed =
            (self.primary).start_waiter(format!("SERIAL.SEED seeded {}", (round + 1) * 1000));
        drop(lost);
        replica.proxy.restore();
        kept.read().number();
        assert_eq!(seed.read(), "OK");
        keys.iter().for_each(|key| self.remove(key));
    }

    fn remove(&mut self, key: &str) {
        self.client.call(format!("DEL {key}")).int();
    }
}

/// Starts a primary and a replica whose replies do not time out, however slow the machine.
pub fn start_servers(builder: harness::Builder) -> (Server, Replica) {
    let builder = builder.config("serialock.confirm-timeout 20000");
    let primary = builder.clone().config("appendonly yes").start();
    let replica = Replica::start(builder, &primary);
    (primary, replica)
}

#[test]
fn rounds_leave_only_serials_behind() {
    let (primary, replica) = start_servers(Server::builder());
    (0..6).for_each(|number| run_round(&primary, &replica, number));
    let mut keys = primary.client().call("KEYS *").texts();
    keys.retain(|key| !key.starts_with("serial:"));
    keys.sort();
    assert_eq!(keys, ["id", "seeded"]);
}
