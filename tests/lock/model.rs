//! Seeded runs that mix every lock mode. A reference model determines the grants after each step,
//! and the server must agree. `LOCK_MODEL_SEEDS` sets the number of runs.

use std::collections::BTreeMap;

use fastrand::Rng;
use harness::{Client, Pair, Reply, Server, Subscriber, assert_same_data, get_env_number};

use crate::START;

const KEYS: [&str; 4] = ["a", "b", "c", "d"];
const STEPS: usize = 400;
const MAX_WAITERS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum LockMode {
    Exclusive,
    Shared,
    Permits(usize),
}

#[derive(Clone, Debug)]
struct Request {
    id: usize,
    keys: Vec<usize>,
    mode: LockMode,
    ttl: i64,
}

#[derive(Clone, Copy, Debug)]
struct Holder {
    id: usize,
    mode: LockMode,
    expires_at: i64,
}

#[derive(Debug, PartialEq)]
enum Decision {
    Granted,
    Denied,
    OtherPermits,
}

#[derive(Default)]
struct Model {
    now: i64,
    holders: [Vec<Holder>; KEYS.len()],
    queue: Vec<Request>,
    /// The expected replies, in the correct order for each key.
    expected_replies: Vec<(Request, Decision)>,
}

impl Model {
    fn evaluate_request(&self, request: &Request, ahead: &[Request]) -> Decision {
        let holders = || request.keys.iter().map(|key| &self.holders[*key]);
        let differs = |holder: &Holder| matches!((holder.mode, request.mode), (LockMode::Permits(existing), LockMode::Permits(requested)) if existing != requested);
        let has_capacity = |holders: &Vec<Holder>| match request.mode {
            _ if holders.iter().any(|holder| holder.mode != request.mode) => false,
            LockMode::Exclusive => holders.is_empty(),
            LockMode::Shared => true,
            LockMode::Permits(permits) => holders.len() < permits,
        };
        match () {
            () if holders().flatten().any(differs) => Decision::OtherPermits,
            () if is_first(request, ahead) && holders().all(has_capacity) => Decision::Granted,
            () => Decision::Denied,
        }
    }

    fn apply_decision(&mut self, request: Request, decision: Decision) {
        for &key in request.keys.iter().filter(|_| decision == Decision::Granted) {
            let expires_at = self.now + request.ttl;
            self.holders[key].push(Holder { id: request.id, mode: request.mode, expires_at });
        }
        self.expected_replies.push((request, decision));
    }

    fn serve_queue(&mut self) {
        for request in std::mem::take(&mut self.queue) {
            match self.evaluate_request(&request, &self.queue) {
                decision if decision != Decision::Denied && is_first(&request, &self.queue) => {
                    self.apply_decision(request, decision)
                }
                _ => self.queue.push(request),
            }
        }
    }

    fn holds(&self, id: usize, key: usize) -> bool {
        self.holders[key].iter().any(|holder| holder.id == id)
    }
}

fn is_first(request: &Request, ahead: &[Request]) -> bool {
    !ahead.iter().any(|other| other.keys.iter().any(|key| request.keys.contains(key)))
}

impl Request {
    fn format_command(&self, command: &str, middle: &str) -> String {
        let also: String =
            self.keys[1..].iter().map(|key| format!(" ALSO {}", KEYS[*key])).collect();
        let middle = middle.replace("$T", &format!("{:032}", self.id));
        format!("LOCK.{command} {} {middle}{also}", KEYS[self.keys[0]])
    }
}

struct Run {
    rng: Rng,
    model: Model,
    requests: Vec<Request>,
    client: Client,
    subscriber: Subscriber,
    replies: BTreeMap<usize, Reply>,
    fences: [i64; KEYS.len()],
    served_from_queue: usize,
}

impl Run {
    fn acquire(&mut self) {
        let mut keys = Vec::from_iter(0..KEYS.len());
        self.rng.shuffle(&mut keys);
        keys.truncate([1, 1, 1, 2, 2, 3][self.rng.usize(..6)]);
        let (mode, option) = match self.rng.u8(..10) {
            ..2 => (LockMode::Exclusive, ""),
            2..6 => (LockMode::Shared, "SHARED"),
            6..9 => (LockMode::Permits(2), "PERMITS 2"),
            9.. => (LockMode::Permits(3), "PERMITS 3"),
        };
        let request = Request { id: self.requests.len(), keys, mode, ttl: self.choose_ttl() };
        let waits = self.rng.u8(..4) > 0 && self.model.queue.len() < MAX_WAITERS;
        let (wait, channel) = (if waits { "1h" } else { "0" }, &self.subscriber.channel);
        let options = format!(
            "{}ms TOKEN $T {option} WAIT {wait} NOTIFY {channel} {}",
            request.ttl, request.id
        );
        let reply =
            self.client.call(request.format_command("ACQUIRE", &options)).into_immediate_reply();
        self.replies.extend(reply.map(|reply| (request.id, reply)));
        self.requests.push(request.clone());
        match self.model.evaluate_request(&request, &self.model.queue) {
            Decision::Denied if waits => self.model.queue.push(request),
            decision => self.model.apply_decision(request, decision),
        }
    }

    /// Some TTLs are long enough for a holder record in the ledger. None expires exactly at a clock
    /// step, which newer servers read only to within a millisecond.
    fn choose_ttl(&mut self) -> i64 {
        [950, 1950, 2950, 100_050][self.rng.usize(..4)]
    }

    /// Usually a holder's request; otherwise any recent one, which may be waiting or finished.
    fn choose_request(&mut self) -> Request {
        let holders = self.model.holders.concat();
        let holder = self.rng.choice(holders).filter(|_| self.rng.u8(..4) > 0);
        let recent = self.rng.usize(self.requests.len().saturating_sub(12)..self.requests.len());
        self.requests[holder.map_or(recent, |holder| holder.id)].clone()
    }

    fn release(&mut self, request: &Request) {
        let holds = request.keys.iter().all(|key| self.model.holds(request.id, *key));
        assert_ok_if(holds, self.client.call(request.format_command("RELEASE", "$T")));
        self.model.holders.iter_mut().for_each(|key| key.retain(|holder| holder.id != request.id));
        if let Some(at) = self.model.queue.iter().position(|waiter| waiter.id == request.id) {
            let waiter = self.model.queue.remove(at);
            self.model.apply_decision(waiter, Decision::Denied);
        }
    }

    fn extend(&mut self, request: &Request) {
        let (holds, ttl) =
            (request.keys.iter().all(|key| self.model.holds(request.id, *key)), self.choose_ttl());
        assert_ok_if(
            holds,
            self.client.call(request.format_command("EXTEND", &format!("$T {ttl}ms"))),
        );
        let own = self.model.holders.iter_mut().flatten().filter(|holder| holder.id == request.id);
        own.filter(|_| holds).for_each(|holder| holder.expires_at = self.model.now + ttl);
    }

    fn advance_clock(&mut self, server: &Server) {
        let ms = [500, 900, 1000][self.rng.usize(..3)];
        server.clock().step_ms(ms);
        self.model.now += ms;
        let now = self.model.now;
        self.model.holders.iter_mut().for_each(|key| key.retain(|holder| now <= holder.expires_at));
        // The server's timers do not follow the test's clock. A flush makes every wait queue
        // recheck its key.
        self.client.multi(["SELECT 1", "FLUSHDB", "SELECT 0"]);
    }

    fn compare_with_model(&mut self) {
        let queued = self.model.queue.len();
        self.model.serve_queue();
        self.served_from_queue += queued - self.model.queue.len();
        self.client.assert_waiters_soon(self.model.queue.len() as i64);
        while self.replies.len() < self.model.expected_replies.len() {
            let (id, reply) = self.subscriber.receive();
            assert_eq!(self.replies.insert(id.parse().unwrap(), reply), None);
        }
        for (request, decision) in std::mem::take(&mut self.model.expected_replies) {
            let reply = self.replies.remove(&request.id).expect("the expected reply");
            match decision {
                Decision::Denied => reply.assert_nil(),
                Decision::OtherPermits => reply.assert_error("ERR", "PERMITS"),
                Decision::Granted => request.keys.iter().for_each(|key| {
                    let last = std::mem::replace(&mut self.fences[*key], reply.number());
                    assert!(last < reply.number(), "the fence of {request:?} did not increase");
                }),
            }
        }
        let infos = self.client.pipeline(KEYS.map(|key| format!("LOCK.INFO {key}")));
        for (holders, info) in self.model.holders.iter().zip(infos) {
            assert_eq!(
                if info.is_nil() { 0 } else { info.field("holders").int() },
                holders.len() as i64,
                "{info:?} differs from {holders:?} at {}",
                self.model.now
            );
            assert!(holders.iter().all(|holder| match holder.mode {
                LockMode::Exclusive => holders.len() == 1,
                LockMode::Shared => holders[0].mode == LockMode::Shared,
                LockMode::Permits(permits) =>
                    holders[0].mode == holder.mode && holders.len() <= permits,
            }));
        }
    }
}

#[track_caller]
fn assert_ok_if(is_ok: bool, reply: Reply) {
    assert_eq!(reply, if is_ok { Reply::Text("OK".into()) } else { Reply::Nil });
}

#[test]
fn mixed_modes_match_the_model() {
    let Pair { primary, replica } = Pair::start_with(Server::builder().clock_at(START));
    for seed in 0..get_env_number("LOCK_MODEL_SEEDS", 8) {
        println!("seed {seed}");
        let mut run = Run {
            rng: Rng::with_seed(seed),
            model: Model::default(),
            requests: Vec::new(),
            client: primary.client(),
            subscriber: Subscriber::connect(primary.port()),
            replies: BTreeMap::new(),
            fences: [0; KEYS.len()],
            served_from_queue: 0,
        };
        for step in 0..STEPS {
            let request = (step > 0).then(|| run.choose_request());
            match (run.rng.u8(..10), request) {
                (4..8, Some(request)) => run.release(&request),
                (8, Some(request)) => run.extend(&request),
                (9, Some(_)) => run.advance_clock(&primary),
                _ => run.acquire(),
            }
            run.compare_with_model();
        }
        assert_same_data(&primary, &replica);
        // No deadlock or starvation: once the holders release, every waiter has been served.
        while let Some(holder) = run.model.holders.concat().first() {
            run.release(&run.requests[holder.id].clone());
            run.compare_with_model();
        }
        assert!(run.model.queue.is_empty() && run.served_from_queue > 20);
        primary.assert_no_waiters();
    }
}
