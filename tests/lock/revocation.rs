//! `LOCK.REVOKE`, and `acquired_at` in `LOCK.INFO`.

use harness::{Client, Replica, Server, generate_token, unix_ms};

const START: &str = "2027-01-02T10:00:00Z";

#[test]
fn revoked_lock_goes_to_the_first_waiter_in_every_mode() {
    let server = Server::start();
    let mut client = server.client();
    for mode in ["", "SHARED", "PERMITS 2"] {
        let token = generate_token();
        client.call(format!("LOCK.ACQUIRE k 1h TOKEN {token} {mode}")).number();
        client.call(format!("LOCK.ACQUIRE k 1m {mode}"));
        let mut waiter = server.start_waiter("LOCK.ACQUIRE k 1m WAIT 1m");
        client.assert_ok("LOCK.REVOKE k");
        let fence = waiter.read().text();
        client.call(format!("LOCK.EXTEND k {token} 1h")).assert_nil();
        client.assert_ok(format!("LOCK.RELEASE k {fence}"));
        client.call("LOCK.REVOKE k").assert_nil();
    }
}

#[test]
fn revoked_lock_is_restored_by_no_crash_or_failover() {
    let mut server = Server::start();
    let keys = ["exclusive", "shared", "deleted", "lost"];
    let assert_free = |client: &mut Client| {
        keys.iter().for_each(|key| client.call(format!("LOCK.INFO {key}")).assert_nil());
    };
    server.client().call("LOCK.ACQUIRE lost 1h").number();
    server.restart_after_power_cut();
    let mut client = server.client();
    client.pipeline(["LOCK.ACQUIRE exclusive 1h", "LOCK.ACQUIRE shared 1h SHARED"]);
    client.pipeline(["LOCK.ACQUIRE deleted 1h", "DEL deleted", "LOCK.ACQUIRE kept 1h"]);
    for key in keys {
        assert_eq!(client.call(format!("LOCK.REVOKE {key}")).is_nil(), key == "deleted", "{key}");
    }
    server.restart();
    assert_free(&mut server.client());
    assert_eq!(server.client().call("LOCK.INFO kept").field("holders"), 1);

    let replica = Replica::start_default(&server);
    server.client().assert_ok("LOCK.REVOKE kept");
    server.kill();
    replica.promote();
    assert_free(&mut replica.client());
    replica.client().call("LOCK.INFO kept").assert_nil();
}

#[test]
fn acquired_at_is_when_the_lock_was_last_free() {
    let server = Server::builder().clock_at(START).start();
    let (mut client, token) = (server.client(), generate_token());
    let mut get_start_after = |line: &str| {
        server.clock().step_ms(1);
        assert_eq!(client.call(line.replace("$T", &token)).code(), None, "{line}");
        let acquired_at = client.call("LOCK.INFO k").field("acquired_at");
        (!acquired_at.is_nil()).then(|| acquired_at.int() - unix_ms(START))
    };
    assert_eq!(get_start_after("LOCK.ACQUIRE k 5ms TOKEN $T"), Some(1));
    assert_eq!(get_start_after("LOCK.ACQUIRE k 5ms TOKEN $T"), Some(1));
    assert_eq!(get_start_after("LOCK.EXTEND k $T 1h"), Some(1));
    assert_eq!(get_start_after("SET k other PX 5"), None);
    assert_eq!(get_start_after("LOCK.EXTEND k other 1ms"), None);
    server.clock().step_ms(1);
    assert_eq!(get_start_after("LOCK.ACQUIRE k 1m SHARED"), Some(7));
    assert_eq!(get_start_after("LOCK.ACQUIRE k 1m SHARED"), Some(7));
}
