//! `MULTI` and scripts, where a call cannot wait for replicas.

use harness::{Client, Pair, Reply, wait_for_value, wait_until};

use crate::{NEXT, assert_above, builder};

type Wrapper = fn(&mut Client, &str) -> Reply;

const WRAPPERS: [Wrapper; 2] =
    [|client, line| client.multi([line]).array()[0].clone(), |client, line| client.eval(line)];

#[test]
fn standalone_reservation_is_synchronous_and_durable() {
    for call in WRAPPERS {
        let mut server = builder().start();
        let mut client = server.client();
        for number in 1..=100 {
            assert_eq!(call(&mut client, NEXT).number(), number);
        }
        assert_eq!(call(&mut client, &format!("{NEXT} COUNT 10000")).array()[9999], "10100");
        server.restart();
        assert_above(call(&mut server.client(), NEXT), 10_100);
        assert_eq!(call(&mut server.client(), "SERIAL.SEED k 9000000"), "OK");
        server.restart();
        assert_above(call(&mut server.client(), NEXT), 9_000_000);
    }
}

#[test]
fn key_lost_inside_a_transaction_issues_no_duplicate() {
    let server = builder().start();
    let (swap, mut numbers) = ("SWAPDB 0 1", Vec::new());
    // On a slow disk, a transaction may not wait for all of its commits.
    wait_until("one transaction gets every number", || {
        let lines = [NEXT, "DEL k", NEXT, "FLUSHALL", NEXT, swap, NEXT, swap, NEXT];
        let replies = server.client().multi(lines);
        let served = replies.array().iter().step_by(2).filter(|reply| !reply.is_error("TRYAGAIN"));
        let before = numbers.len();
        numbers.extend(served.map(Reply::number));
        numbers.len() == before + 5
    });
    assert!(numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
}

#[test]
fn with_a_replica_a_first_call_starts_a_reservation_that_a_resend_uses() {
    for call in WRAPPERS {
        let Pair { primary, replica } = Pair::start_with(builder());
        let mut client = primary.client();
        call(&mut client, NEXT).assert_error("NOREPLICAS", "");
        let first = wait_for_value("the reservation is confirmed", || {
            Some(call(&mut client, NEXT)).filter(|reply| !reply.is_error("NOREPLICAS"))
        });
        assert_eq!(first, "1");
        assert_eq!(call(&mut client, NEXT), "2");
        replica.proxy.close();
        replica.promote();
        assert_above(replica.client().call(NEXT), 2);
    }
}

#[test]
fn only_the_confirmed_reservation_is_used_during_a_partition() {
    for call in WRAPPERS {
        let pair = Pair::start_with(builder());
        let mut client = pair.primary.client();
        assert_eq!(client.call(NEXT), "1");
        pair.partition_replica();
        for line in ["SERIAL.NEXT new 7", "SERIAL.NEXT new 7", "ID.NEXT id", "ID.NEXT id"] {
            call(&mut client, line).assert_error("NOREPLICAS", "");
        }
        let replies = (0..10_000).map(|_| call(&mut client, NEXT));
        let last = replies.take_while(|reply| !reply.is_error("NOREPLICAS")).last().unwrap();
        pair.replica.promote();
        assert_above(pair.replica.client().call(NEXT), last.number());
    }
}
