//! The uniqueness checker: every number must exceed all that its counter issued before, on any
//! server.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use harness::{Client, DEFAULT_TIMEOUT, Reply, Server, wait_until};

/// One counter of each kind. The first argument is its key.
pub const COUNTERS: [&str; 3] =
    ["SERIAL.NEXT endless 0 FORMAT {n}", "SERIAL.NEXT daily 9 FORMAT {n} RESET DAY", "ID.NEXT id"];
pub const KEYS: [&str; 3] = ["endless", "daily", "id"];

/// Masks out an ID's seconds, which would increase even if its count restarted.
fn extract_count(reply: &Reply) -> i64 {
    reply.number() & 0xffff_ffff
}

#[derive(Default)]
pub struct UniquenessChecker {
    highest: [i64; COUNTERS.len()],
}

impl UniquenessChecker {
    /// Starts with `rounds` numbers from each counter.
    #[track_caller]
    pub fn start(server: &Server, rounds: usize) -> Self {
        let mut checker = Self::default();
        checker.issue_without_gap(server, rounds);
        checker
    }

    pub fn with_highest(highest: i64) -> Self {
        Self { highest: [highest; COUNTERS.len()] }
    }

    /// Issues `rounds` more numbers from each counter.
    #[track_caller]
    pub fn issue(&mut self, server: &Server, rounds: usize) {
        let mut client = server.client();
        for (counter, line) in COUNTERS.iter().enumerate() {
            for _ in 0..rounds {
                self.record(counter, &client.call(line));
            }
        }
    }

    #[track_caller]
    pub fn issue_without_gap(&mut self, server: &Server, rounds: usize) {
        let expected = self.highest.map(|highest| highest + rounds as i64);
        self.issue(server, rounds);
        assert_eq!(self.highest, expected, "numbers were skipped");
    }

    /// Issues numbers until each counter has exhausted its reservation and replies with `code`.
    #[track_caller]
    pub fn issue_until_error(&mut self, server: &Server, code: &str) {
        let mut client = server.client();
        for (counter, line) in COUNTERS.iter().enumerate() {
            // Decreasing batch sizes, to reach the last number of a large reservation quickly.
            for batch in [1000, 30, 1] {
                let rejection =
                    (0..1000).find_map(|_| match client.call(format!("{line} COUNT {batch}")) {
                        Reply::Array(numbers) => {
                            numbers.iter().for_each(|number| self.record(counter, number));
                            None
                        }
                        rejection => Some(rejection),
                    });
                rejection.expect("the counter never stopped").assert_error(code, "");
            }
        }
    }

    /// Issues one number from each counter that does not reply with `code`.
    #[track_caller]
    pub fn issue_unless_error(&mut self, server: &Server, code: &str) {
        for (counter, line) in COUNTERS.iter().enumerate() {
            let reply = server.client().call(line);
            if !reply.is_error(code) {
                self.record(counter, &reply);
            }
        }
    }

    /// Runs `fault` while four clients request numbers, each until its first error or
    /// disconnection. Returns those errors.
    pub fn run_under_load(&mut self, port: u16, fault: impl FnOnce()) -> Vec<Reply> {
        let load = Load::default();
        let replies: Vec<_> = thread::scope(|scope| {
            let clients = [(); 4].map(|()| scope.spawn(|| load.run(Client::connect(port))));
            wait_until("the load has started", || load.calls.load(Relaxed) > 300);
            fault();
            load.stop.store(true, Relaxed);
            clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
        });
        let (errors, numbers): (Vec<_>, Vec<_>) =
            replies.into_iter().partition(|(_, reply)| reply.code().is_some());
        let (before, mut seen) = (self.highest, HashSet::new());
        for (counter, reply) in numbers {
            let number = extract_count(&reply);
            assert!(
                number > before[counter] && seen.insert((counter, number)),
                "{} repeated {number}",
                KEYS[counter]
            );
            self.highest[counter] = self.highest[counter].max(number);
        }
        errors.into_iter().map(|(_, error)| error).collect()
    }

    #[track_caller]
    fn record(&mut self, counter: usize, reply: &Reply) {
        let (number, highest) = (extract_count(reply), self.highest[counter]);
        assert!(number > highest, "{} gave {number} after {highest}", KEYS[counter]);
        self.highest[counter] = number;
    }
}

#[derive(Default)]
struct Load {
    calls: AtomicUsize,
    stop: AtomicBool,
}

impl Load {
    fn run(&self, mut client: Client) -> Vec<(usize, Reply)> {
        let deadline = Instant::now() + DEFAULT_TIMEOUT;
        let mut replies = Vec::new();
        for (counter, line) in COUNTERS.iter().enumerate().cycle().take(1_000_000) {
            let reply = match client.try_call(line) {
                Ok(reply) => reply,
                Err(error) if error.kind() == std::io::ErrorKind::TimedOut => {
                    panic!("`{line}` hung")
                }
                Err(_) => break,
            };
            self.calls.fetch_add(1, Relaxed);
            let is_rejected = reply.code().is_some();
            replies.push((counter, reply));
            if is_rejected || self.stop.load(Relaxed) || Instant::now() > deadline {
                break;
            }
        }
        replies
    }
}

#[test]
#[should_panic(expected = "gave 1 after 5")]
fn checker_detects_a_counter_that_restarts() {
    UniquenessChecker::start(&crate::builder().start(), 5).issue(&crate::builder().start(), 1);
}
