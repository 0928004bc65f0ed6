//! No fault makes `SERIAL.NEXT` or `ID.NEXT` issue a number twice.

mod checker;
mod confirmation;
mod dates;
mod definitions;
mod documents;
mod failover;
mod forget;
mod id_seeds;
mod keys;
mod ledger;
mod pauses;
mod random_faults;
mod restarts;
mod seeded;
mod transactions;
mod withdrawn_seeds;

use harness::{Builder, Clock, Server};

/// A counter that never resets, formatted as the number only.
const NEXT: &str = "SERIAL.NEXT k 0 FORMAT {n}";

/// The default configuration, with a running clock far from midnight.
fn builder() -> Builder {
    Server::builder().clock(&Clock::running_from("2027-01-02T10:00:00Z"))
}

fn aof_builder() -> Builder {
    builder().config("appendonly yes").config("appendfsync always")
}

#[track_caller]
fn assert_above(reply: harness::Reply, last: i64) {
    assert!(reply.number() > last, "{reply:?} is not above {last}");
}
