//! Many readers at once.

use harness::{Client, Clock, Server, generate_token, wait_for_value};

use crate::{A, START, acquire_lease, format_waiting_get, load_entry, start_frozen_server};

/// Readers of `k` that have all sent their call.
struct Readers(Vec<(String, Client)>);

impl Readers {
    fn send_all(server: &Server, count: usize) -> Self {
        let mut readers: Vec<_> =
            server.connect_clients(count).into_iter().map(|c| (generate_token(), c)).collect();
        for (token, client) in &mut readers {
            client.send(format_waiting_get(token));
        }
        Self(readers)
    }

    /// Waits until all readers but one are waiting, and removes and returns that one: the loader.
    fn take_loader(&mut self, server: &Server) -> (String, Client) {
        let mut observer = server.client();
        observer.wait_for_info("serialock_waiters", self.0.len() - 1);
        let index = wait_for_value("a reader gets a reply", || {
            self.0.iter().position(|(_, client)| client.has_input())
        });
        let (token, mut client) = self.0.swap_remove(index);
        client.read().assert_nil();
        (token, client)
    }

    #[track_caller]
    fn assert_all_get(mut self, value: &str) {
        for (_, client) in &mut self.0 {
            assert_eq!(client.read(), value);
        }
    }
}

#[test]
fn thousand_readers_of_a_cold_key_cause_one_load() {
    let server = Server::start();
    let mut readers = Readers::send_all(&server, 1000);
    let (token, mut loader) = readers.take_loader(&server);
    loader.assert_ok(format!("CACHE.FILL k {token} 1h page"));
    readers.assert_all_get("page");
    assert_eq!(loader.get_info_int("serialock_cache_lease"), 1);
    server.assert_no_waiters();
}

#[test]
fn loader_that_dies_costs_exactly_one_more_load() {
    let server = Server::builder().clock(&Clock::running_from(START)).start();
    server.client().call(format!("CACHE.GET k {A} LEASE 10m")).assert_nil();
    let mut readers = Readers::send_all(&server, 1000);
    server.client().wait_for_info("serialock_waiters", 1000);
    server.clock().step_ms(601_000);
    let (token, mut loader) = readers.take_loader(&server);
    loader.assert_ok(format!("CACHE.FILL k {token} 1h page"));
    readers.assert_all_get("page");
    assert_eq!(loader.get_info_int("serialock_cache_lease"), 2);
}

#[test]
fn with_stale_no_reader_waits_or_fails_during_a_refresh() {
    let (server, mut client) = start_frozen_server();
    load_entry(&mut client, "k", "1m old STALE 1h");
    server.clock().step_ms(61_000);
    let replies =
        server.call_concurrently((0..1000).map(|_| format_waiting_get(&generate_token())));
    assert_eq!(replies.iter().filter(|reply| reply.is_nil()).count(), 1);
    assert_eq!(replies.iter().filter(|reply| **reply == "old").count(), 999);
}

#[test]
fn loader_that_read_before_the_invalidation_cannot_store_its_value() {
    let server = Server::start();
    let mut client = server.client();
    acquire_lease(&mut client, A);
    let mut readers = Readers::send_all(&server, 99);
    client.wait_for_info("serialock_waiters", 99);

    let replies = client.pipeline(["DEL k", &format!("CACHE.FILL k {A} 1h old")]);
    replies[1].assert_nil();
    let (token, mut loader) = readers.take_loader(&server);
    client.call(format!("CACHE.FILL k {A} 1h old")).assert_nil();
    loader.assert_ok(format!("CACHE.FILL k {token} 1h new"));
    readers.assert_all_get("new");
    assert_eq!(client.call(format_waiting_get(A)), "new");
    assert_eq!(client.get_info_int("serialock_cache_lease"), 2);
}
