//! Tests of the harness itself, on servers without the module.

use std::time::Duration;

use harness::{
    Builder, Replica, Server, assert_same_data, assert_survives_reload, unix_ms, wait_until,
};

fn builder_without_module() -> Builder {
    Server::builder().without_module()
}

fn get_server_time_ms(server: &Server) -> i64 {
    let time = server.client().call("TIME");
    time.array()[0].number() * 1000 + time.array()[1].number() / 1000
}

#[test]
fn clock_freezes_steps_and_runs() {
    let server = builder_without_module()
        .env("TZ", "Asia/Shanghai")
        .clock_at("2031-05-06T23:59:59Z")
        .start();
    let start = unix_ms("2031-05-06T23:59:59Z");
    for elapsed in 0..1001 {
        assert_eq!(get_server_time_ms(&server), start + elapsed);
        server.clock().step_ms(1);
    }
    for instant in ["2020-01-01T00:00:00Z", "2040-01-01T00:00:00Z"] {
        server.clock().run_from(instant);
        wait_until("the clock runs", || {
            (20..60_000).contains(&(get_server_time_ms(&server) - unix_ms(instant)))
        });
    }
}

#[test]
fn blocked_call_is_read_later() {
    let server = builder_without_module().start();
    let mut waiter = server.client().resp3();
    waiter.send("BLPOP list 0");
    assert_eq!(waiter.read_within(Duration::from_millis(20)), None);
    assert_eq!(server.client().eval("RPUSH list 'a b'"), 1);
    assert_eq!(waiter.read().texts(), ["list", "a b"]);
    waiter.call("GET").assert_error("ERR", "wrong number");
}

#[test]
fn proxy_blocks_replication_until_restored() {
    let primary = builder_without_module().start();
    let replica = Replica::start(builder_without_module(), &primary);
    for inject_fault in [harness::FaultProxy::black_hole, harness::FaultProxy::close] {
        inject_fault(&replica.proxy);
        let mut client = primary.client();
        client.call("INCR n");
        assert_eq!(client.call("WAIT 1 50"), 0);
        assert_ne!(primary.digest(), replica.digest());
        replica.proxy.restore();
        assert_same_data(&primary, &replica);
    }
}

#[test]
fn proxy_adds_latency_in_each_direction_and_preserves_order() {
    let server = builder_without_module().start();
    let proxy = harness::FaultProxy::start(server.port());
    proxy.set_latency(std::time::Duration::from_millis(50));
    let (mut client, start) = (harness::Client::connect(proxy.port()), std::time::Instant::now());
    (0..100).for_each(|_| client.send("INCR n"));
    assert_eq!(client.read(), 1);
    assert!(start.elapsed().as_millis() >= 100);
    (2..=100).for_each(|count| assert_eq!(client.read(), count));
}

#[test]
fn restart_preserves_the_data_directory() {
    let mut server =
        builder_without_module().config("appendonly yes").clock_at("2027-01-02T00:00:00Z").start();
    server.client().assert_ok("SET k v");
    server.rewrite_aof();
    assert_survives_reload(&server);
    server.shutdown();
    server.restart();
    assert_eq!(server.client().call("GET k"), "v");
}

#[test]
fn failed_start_returns_the_log() {
    let log = builder_without_module().config("no-such-setting 1").try_start().err().unwrap();
    assert!(log.contains("no-such-setting"), "{log}");
}

#[test]
#[should_panic(expected = "the server crashed")]
fn crash_fails_the_test() {
    let mut server = builder_without_module().start();
    assert!(server.client().try_call("DEBUG SEGFAULT").is_err());
    wait_until("the server is gone", || !server.is_running());
}
