//! A primary that restarts with an empty directory, and a replica that finds it late, as with pods.

use std::thread;
use std::time::Duration;

use harness::{Pair, Server, wait_for_replicas, wait_until};

use crate::access::PASSWORD;
use crate::grants::NEXT;
use crate::{GrantChecker, LONG_GRACE, builder, format_replicaof, wait_for_diagnostic};

#[test]
fn new_ledger_waits_for_a_replica_when_replication_is_configured() {
    let node =
        builder().config(LONG_GRACE).password(PASSWORD).config(format!("masterauth {PASSWORD}"));
    let Pair { mut primary, replica } = Pair::start_with(node);
    let mut grants = GrantChecker::start(&primary);
    let last_issued = grants.request_serials(&primary).number();
    replica.proxy.close();
    primary.wipe();
    primary.restart();
    let mut waiter = primary.start_waiter(NEXT);
    wait_for_diagnostic(&primary, "grants wait for a replica");
    primary.client().eval("LOCK.ACQUIRE scripted 5s").assert_error("NOREPLICAS", "new ledger");
    thread::sleep(Duration::from_secs(3));
    waiter.assert_still_waiting();
    replica.proxy.restore();
    // The call may then time out on the replica's full sync.
    let reply = waiter.read();
    assert!(reply.is_error("NOREPLICAS") || reply.number() > last_issued, "{reply:?}");
    grants.wait_for_serials(&primary);
}

#[test]
fn empty_replica_does_not_end_the_wait_for_one_with_the_ledger() {
    let node =
        builder().config(LONG_GRACE).password(PASSWORD).config(format!("masterauth {PASSWORD}"));
    let Pair { mut primary, replica } = Pair::start_with(node.clone());
    let mut grants = GrantChecker::start(&primary);
    replica.proxy.close();
    primary.wipe();
    primary.restart();
    let _empty = node.config(format_replicaof(&primary)).start();
    wait_until("the empty replica sends a heartbeat", || {
        primary.client().try_get_info("cmdstat_serialock._call").is_some()
    });
    primary.client().eval("LOCK.ACQUIRE scripted 5s").assert_error("NOREPLICAS", "new ledger");
    replica.proxy.restore();
    grants.wait_for_serials(&primary);
}

#[test]
fn new_ledger_waits_for_no_longer_than_replica_grace() {
    let server = builder().config("serialock.replica-grace 1500\nmasterauth unused").start();
    assert_eq!(server.client().call(NEXT), "01");
}

/// Issues serials that the lost ledger had issued, since nothing shows that there was one.
fn repeat_first_serials(primary: &Server) {
    let replies = primary.client().pipeline([NEXT; 3]);
    assert_eq!(replies[0], "01");
}

#[test]
fn replica_that_returns_after_replica_grace_ends_the_doubt() {
    let Pair { mut primary, replica } =
        Pair::start_with(builder().config("serialock.replica-grace 6000"));
    let mut grants = GrantChecker::start(&primary);
    replica.proxy.close();
    primary.wipe();
    primary.restart();
    repeat_first_serials(&primary);
    wait_for_diagnostic(&replica, "for longer than serialock.replica-grace");
    replica.proxy.restore();
    primary.wait_for_log("may have repeated the numbers up to");
    grants.wait_for_serials(&primary);
}

#[test]
fn replica_that_was_evicted_before_the_ledger_was_lost_does_not_end_the_doubt() {
    let Pair { mut primary, replica } =
        Pair::start_with(builder().config("serialock.replica-grace 2000"));
    let mut grants = GrantChecker::start(&primary);
    replica.proxy.close();
    grants.wait_for_all_grants(&primary);
    primary.wipe();
    primary.restart();
    replica.proxy.restore();
    wait_for_replicas(&primary, 1);
    grants.wait_for_doubt(&primary);
}

#[test]
fn replica_uploads_its_ledger_to_a_new_address_however_late() {
    let Pair { mut primary, replica } = Pair::start_with(builder().config("save 3600 1"));
    let mut grants = GrantChecker::start(&primary);
    replica.proxy.close();
    primary.wipe();
    primary.change_port();
    primary.restart();
    repeat_first_serials(&primary);
    // The ledger is no longer new in any sense.
    primary.shutdown();
    primary.restart();
    wait_until("a heartbeat has failed", || {
        crate::get_doctor_report(&replica).contains("cannot send heartbeats")
    });
    replica.client().assert_ok(format_replicaof(&primary));
    primary.wait_for_log("{a}serial");
    wait_for_replicas(&primary, 1);
    grants.wait_for_serials(&primary);
}
