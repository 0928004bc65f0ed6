//! `NOTIFY` argument validation and permissions.

use harness::Server;

use crate::A;

#[test]
fn invalid_argument_is_an_ordinary_error_and_changes_nothing() {
    let long = "x".repeat(513);
    Server::start().assert_rejected(
        "k",
        "ERR",
        &[
            ("LOCK.ACQUIRE k 1h NOTIFY", "needs a channel and an id"),
            ("LOCK.ACQUIRE k 1h NOTIFY c", "needs a channel and an id"),
            ("SERIAL.NEXT k NOTIFY", "needs a channel and an id"),
            ("SERIAL.NEXT k 7 notify c", "needs a channel and an id"),
            ("LOCK.RELEASE k token NOTIFY c", "needs a channel and an id"),
            ("STOCK.RESERVE k buyer order NOTIFY", "needs a channel and an id"),
            ("LOCK.ACQUIRE k 1h NOTIFY c 1 NOTIFY c 2", "twice"),
            ("LOCK.ACQUIRE k 1h NOTIFY c 'a b'", "one word"),
            ("LOCK.ACQUIRE k 1h NOTIFY c ''", "one word"),
            (&format!("LOCK.ACQUIRE k 1h NOTIFY c {long}"), "512"),
            (&format!("LOCK.ACQUIRE k 1h NOTIFY {long} 1"), "512"),
            ("LOCK.ACQUIRE k 1h NOTIFY c 1 NX", "unknown"),
            ("SERIAL.NEXT k 7 COUNT 2 NOTIFY c 1", "COUNT"),
            ("ID.NEXT k NOTIFY c 1 count 1", "COUNT"),
            (&format!("JOB.DONE k {A} NOTIFY c 1 surplus"), "wrong number"),
            ("LOCK.INFO k NOTIFY c 1", "wrong number"),
            // The server's ACL check would treat the next argument as the key, and miss the real
            // one.
            ("STOCK.RESERVE k buyer order NOTIFY stream mine STREAM theirs", "keyword STREAM"),
            ("STOCK.RESERVE k buyer order NOTIFY c STREAM STREAM theirs", "keyword STREAM"),
        ],
    );
}

#[test]
fn value_that_is_spelled_notify_is_a_value() {
    let server = Server::start();
    let mut client = server.client();
    client.assert_ok("STOCK.SET notify 10");
    // The first refund of a sale waits for the disk, and so its reply would be published.
    client.assert_ok("STOCK.RESERVE notify buyer earlier");
    client.assert_ok("STOCK.CANCEL notify earlier REFUND");
    client.assert_ok("STOCK.RESERVE notify NOTIFY notify STREAM NOTIFY QTY 1");
    assert_eq!(client.call("STOCK.CANCEL notify notify REFUND NOTIFY notify notify"), "+OK");
    assert_eq!(client.call("XLEN NOTIFY"), 1);
}

#[test]
fn caller_needs_permission_to_publish_on_the_channel() {
    let server = Server::start();
    for (rules, is_allowed) in [
        ("+@all &app:*", true),
        ("+lock.acquire (+publish &app:1)", true),
        ("+@all resetchannels", false),
        ("+@all &other:*", false),
        ("+@all -publish &*", false),
    ] {
        let (mut admin, mut user) = (server.client(), server.client());
        admin.assert_ok("FLUSHALL");
        admin.assert_ok(format!("ACL SETUSER app reset on nopass ~k {rules}"));
        user.assert_ok("AUTH app anything");
        let reply = user.call("LOCK.ACQUIRE k 1h NOTIFY app:1 1");
        assert_eq!(reply.code(), (!is_allowed).then_some("NOPERM"), "{rules}");
        assert_eq!(admin.call("EXISTS k"), i64::from(is_allowed));
    }
}
