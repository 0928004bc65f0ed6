//! Which clients count as Sentinels, and which addresses receive a password.

use std::io::{Read, Write};
use std::net::TcpListener;

use harness::{Client, Sentinel, Server, wait_for_replicas, wait_for_value};

use crate::access::PASSWORD;
use crate::{GrantChecker, builder, format_replicaof, run_concurrently, wait_for_diagnostic};

/// A client of `server` with a Sentinel's name, and a listener that refuses every query.
struct FakeSentinel {
    listener: TcpListener,
    hello: String,
    publisher: Client,
    _subscriber: Client,
}

impl FakeSentinel {
    fn connect(server: &Server, credentials: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, server_port) = (listener.local_addr().unwrap().port(), server.port());
        let mut subscriber = server.client();
        subscriber.assert_ok(format!("AUTH {credentials}"));
        subscriber.assert_ok("CLIENT SETNAME sentinel-01234567-pubsub");
        subscriber.call("SUBSCRIBE __sentinel__:hello");
        let hello = format!("127.0.0.1,{port},0123456789,0,main,127.0.0.1,{server_port},0");
        Self { listener, hello, publisher: server.client(), _subscriber: subscriber }
    }

    /// Returns the first request on the module's next connection.
    fn refuse_request(&mut self, sends_hellos: bool) -> String {
        let (mut stream, _) = wait_for_value("the module connects", || {
            if sends_hellos {
                self.publisher.call(format!("PUBLISH __sentinel__:hello {}", self.hello));
            }
            self.listener.accept().ok()
        });
        let mut buffer = [0; 1024];
        let length = stream.read(&mut buffer).unwrap();
        stream.write_all(b"-NOAUTH Authentication required.\r\n").unwrap();
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    }
}

#[track_caller]
fn assert_has_no_password(request: &str) {
    assert!(request.contains("SENTINEL") && !request.contains(PASSWORD), "{request:?}");
}

#[test]
fn client_that_claims_to_be_a_sentinel_receives_no_password() {
    let settings = [
        format!("masterauth {PASSWORD}"),
        format!("masteruser app\nmasterauth {PASSWORD}"),
        format!("serialock.sentinel-password {PASSWORD}"),
    ];
    run_concurrently(settings, |setting| {
        let server = Server::builder()
            .password(PASSWORD)
            .config("user app on >weak ~* &* +@all -slaveof")
            .config(setting)
            .start();
        let mut sentinel = FakeSentinel::connect(&server, "app weak");
        // The second connection is the one that would have credentials.
        (0..2).for_each(|_| assert_has_no_password(&sentinel.refuse_request(true)));
    });
}

/// The connection of a dead pod stays listed, and another pod may get its address.
#[test]
fn address_of_a_sentinel_that_sends_no_more_hellos_receives_no_password() {
    let server =
        Server::builder().password(PASSWORD).config(format!("masterauth {PASSWORD}")).start();
    let mut sentinel = FakeSentinel::connect(&server, PASSWORD);
    for sends_hellos in [true, false, true] {
        assert_has_no_password(&sentinel.refuse_request(sends_hellos));
    }
    assert!(sentinel.refuse_request(true).contains(PASSWORD));
}

#[test]
fn hello_that_the_server_rejects_releases_no_password() {
    let server =
        Server::builder().password(PASSWORD).config(format!("masterauth {PASSWORD}")).start();
    let mut sentinel = FakeSentinel::connect(&server, PASSWORD);
    assert_has_no_password(&sentinel.refuse_request(true));
    assert_eq!(sentinel.publisher.call("RESET"), "RESET");
    sentinel.publisher.call("PUBLISH channel message").assert_error("NOAUTH", "");
    assert_has_no_password(&sentinel.refuse_request(true));
}

#[test]
fn sentinels_whose_ids_share_the_first_eight_digits_count_separately() {
    let node = builder().config("serialock.replica-grace 2000");
    let primary = node.clone().start();
    let mut replica = node.config(format_replicaof(&primary)).start();
    wait_for_replicas(&primary, 1);
    let mut grants = GrantChecker::start(&primary);
    let _sentinels = [1, 2, 3].map(|id| {
        let monitor =
            format!("sentinel monitor {} 127.0.0.1 {} 2", Sentinel::SERVICE, primary.port());
        Sentinel::builder().config(format!("sentinel myid {id:040}\n{monitor}")).start()
    });
    wait_for_diagnostic(&replica, "their IDs share the first 8 digits");
    primary.client().wait_for_info("serialock_arbiter_voters", 3);
    replica.kill();
    // An eviction takes the votes of two.
    grants.wait_for_all_grants(&primary);
    assert_eq!(primary.client().get_info_int("serialock_arbiter_voters"), 3);
}
