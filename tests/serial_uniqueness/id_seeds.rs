//! `ID.SEED` survives faults. The clock is frozen, so only the count can keep IDs above the seed.

use harness::{Builder, Pair, Server};

use crate::assert_above;

fn frozen_clock_builder() -> Builder {
    Server::builder().clock_at("2027-01-02T10:00:00Z")
}

/// An ID in the current second, far above the key's count.
fn generate_higher_id(server: &Server) -> i64 {
    server.client().call("ID.NEXT k").number() + 1_000_000
}

#[test]
fn seed_survives_a_flush_a_crash_an_older_snapshot_and_an_aof_replay() {
    for config in ["appendonly no", "appendonly yes\nappendfsync always"] {
        for is_flushed in [false, true] {
            let mut server = frozen_clock_builder().config(config).start();
            let id = generate_higher_id(&server);
            server.client().assert_ok("SAVE");
            server.client().assert_ok(format!("ID.SEED k {id}"));
            if is_flushed {
                server.client().assert_ok("FLUSHALL");
            }
            server.restart();
            assert_above(server.client().call("ID.NEXT k"), id);
        }
    }
}

#[test]
fn seed_waits_for_the_replica_and_survives_its_promotion() {
    let pair = Pair::start_with(frozen_clock_builder());
    let id = generate_higher_id(&pair.primary);
    assert_eq!(pair.call_and_assert_confirmation(format!("ID.SEED k {id}")), "OK");
    pair.replica.promote();
    assert_above(pair.replica.client().call("ID.NEXT k"), id);
}
