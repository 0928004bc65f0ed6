//! Requests the same serials, locks, ticks and stock from several servers, and fails on a duplicate
//! grant.

use std::collections::HashSet;

use harness::{Client, Reply, Server, generate_token, wait_until};

const SALE_COUNT: usize = 20;
const REJECTION_CODES: [&str; 5] = ["NOREPLICAS", "NOSEED", "UNSURE", "READONLY", "CLUSTERDOWN"];
/// A small width, so that a reservation is quickly exhausted.
pub const NEXT: &str = "SERIAL.NEXT {a}serial 2 FORMAT {n} OVERFLOW GROW";

#[derive(Default)]
pub struct GrantChecker {
    granted: HashSet<String>,
    /// The number of rounds so far. Each requests one lock, one tick and one unit.
    rounds: usize,
}

impl GrantChecker {
    /// Creates the sales, of one unit each, and runs a first round.
    pub fn start(primary: &Server) -> Self {
        let replies = primary
            .client()
            .pipeline((0..SALE_COUNT).map(|sale| format!("STOCK.SET {{a}}sale{sale} 1")));
        assert!(replies.iter().all(|reply| *reply == "OK"), "{replies:?}");
        let mut grants = Self::default();
        grants.wait_for_all_grants(primary);
        grants
    }

    #[track_caller]
    fn record_reply(&mut self, description: &str, reply: &Reply) -> bool {
        // A primary that lost its data has no sale.
        let is_missing = description.starts_with("sale") && reply.is_error("ERR");
        if reply.is_nil() || is_missing || REJECTION_CODES.iter().any(|code| reply.is_error(code)) {
            return false;
        }
        assert_eq!(reply.code(), None, "{reply:?}");
        assert!(self.granted.insert(description.to_owned()), "{description} was granted twice");
        true
    }

    #[track_caller]
    pub fn request_serial(&mut self, client: &mut Client) -> Reply {
        let reply = client.call(NEXT);
        self.record_reply(&format!("serial {reply:?}"), &reply);
        reply
    }

    /// Returns how many of the lock, the tick and the unit were granted.
    #[track_caller]
    fn request_round(&mut self, client: &mut Client, round: usize) -> usize {
        let lock = client.call(format!("LOCK.ACQUIRE {{a}}lock{round} 1h"));
        let tick = client
            .call(format!("JOB.CLAIM {{a}}job{round} {} EVERY 1d EARLY 0s", generate_token()));
        let unit = client.call(format!("STOCK.RESERVE {{a}}sale{round} {0} {0}", generate_token()));
        usize::from(self.record_reply(&format!("lock {round}"), &lock))
            + usize::from(self.record_reply(&format!("job {round} at {tick:?}"), &tick))
            + usize::from(self.record_reply(&format!("sale {round}"), &unit))
    }

    /// Repeats every request that was sent to any server.
    #[track_caller]
    pub fn repeat_requests(&mut self, server: &Server) {
        let mut client = server.client();
        (0..10).for_each(|_| drop(self.request_serial(&mut client)));
        (0..self.rounds).for_each(|round| _ = self.request_round(&mut client, round));
    }

    /// Requests a new lock, tick and unit, and returns how many were granted.
    #[track_caller]
    pub fn request_new_round(&mut self, server: &Server) -> usize {
        assert!(self.rounds < SALE_COUNT);
        self.rounds += 1;
        self.request_serials(server);
        self.request_round(&mut server.client(), self.rounds - 1)
    }

    /// Requests more numbers than one reservation holds, and returns the last reply.
    #[track_caller]
    pub fn request_serials(&mut self, server: &Server) -> Reply {
        let mut client = server.client();
        (0..10).for_each(|_| drop(self.request_serial(&mut client)));
        self.request_serial(&mut client)
    }

    /// Waits until the server issues serials, and checks for duplicate grants.
    #[track_caller]
    pub fn wait_for_serials(&mut self, server: &Server) {
        wait_until("serials are issued", || self.request_serials(server).code().is_none());
        self.repeat_requests(server);
    }

    /// Waits until the server grants every kind.
    #[track_caller]
    pub fn wait_for_all_grants(&mut self, server: &Server) {
        self.wait_for_serials(server);
        wait_until("every kind is granted", || self.request_new_round(server) == 3);
    }

    /// Waits until the server replies `NOSEED`, and checks for duplicate grants.
    #[track_caller]
    pub fn wait_for_doubt(&mut self, server: &Server) {
        wait_until("the server is in doubt", || self.request_serials(server).is_error("NOSEED"));
        self.repeat_requests(server);
    }

    /// Checks that the server grants nothing that it has not reserved already.
    #[track_caller]
    pub fn assert_stopped(&mut self, server: &Server) {
        assert_eq!(self.request_new_round(server), 0);
        wait_until("its reservation is exhausted", || {
            self.request_serials(server).code().is_some()
        });
    }
}

#[track_caller]
pub fn assert_never_in_doubt(server: &Server) {
    let log = server.log();
    assert!(!log.contains("in doubt"), "{log}");
}
