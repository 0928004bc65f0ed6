//! When entries expire: `ttl`, jitter, eviction and full memory.

use harness::{Client, Reply, Server, generate_token, wait_until};

use crate::{A, B, acquire_lease, get_entry, load_entry, start_frozen_server};

/// Fills `count` keys at one instant, and returns the `PTTL` of each.
fn fill_and_get_ttls(client: &mut Client, count: usize, fill: &str) -> Vec<i64> {
    client.assert_ok("FLUSHALL");
    let calls = (0..count).flat_map(|key| {
        [
            format!("CACHE.GET {key} {A}"),
            format!("CACHE.FILL {key} {A} {fill}"),
            format!("PTTL {key}"),
        ]
    });
    let replies = client.pipeline(calls);
    replies.iter().skip(2).step_by(3).map(Reply::int).collect()
}

#[test]
fn value_lasts_its_ttl() {
    let (server, mut client) = start_frozen_server();
    load_entry(&mut client, "k", "1m page JITTER 0");
    server.clock().step_ms(59_999);
    assert_eq!(get_entry(&mut client, A), "page");
    server.clock().step_ms(2);
    get_entry(&mut client, A).assert_nil();
    get_entry(&mut client, B).assert_error("PENDING", "");
}

#[test]
fn absent_row_costs_one_load_per_ttl() {
    let (server, mut client) = start_frozen_server();
    let mut loads = 0;
    for _ in 0..300 {
        let token = generate_token();
        let reply = get_entry(&mut client, &token);
        if reply.is_nil() {
            loads += 1;
            client.assert_ok(format!("CACHE.FILL k {token} 5s '' JITTER 0"));
        } else {
            assert_eq!(reply, "");
        }
        server.clock().step_ms(101);
    }
    assert_eq!(loads, 6);
}

#[test]
fn keys_filled_together_expire_spread_over_the_jitter() {
    let (_server, mut client) = start_frozen_server();
    let mut per_second = [0; 10];
    for lifetime in fill_and_get_ttls(&mut client, 10_000, "100s page") {
        assert!((90_000..=100_000).contains(&lifetime), "{lifetime}");
        per_second[((lifetime - 90_000) / 1000).min(9) as usize] += 1;
    }
    // Eight standard deviations on either side of a uniform distribution.
    assert!(per_second.iter().all(|keys| (760..1240).contains(keys)), "{per_second:?}");
}

#[test]
fn jitter_shortens_the_ttl_by_at_most_its_percentage() {
    let (_server, mut client) = start_frozen_server();
    for (fill, min_ttl, max_ttl) in [
        ("100s page JITTER 0", 100_000, 100_000),
        ("100s page JITTER 50", 50_000, 100_000),
        ("100s page JITTER 50%", 50_000, 100_000),
        ("100s page JITTER 100", 1, 100_000),
        ("100s page JITTER 50 STALE 1h", 3_650_000, 3_700_000),
        ("1ms page JITTER 100", 1, 1),
        ("3650d page", 283_824_000_000, 315_360_000_000),
    ] {
        let mut lifetimes = fill_and_get_ttls(&mut client, 500, fill);
        lifetimes.sort_unstable();
        let tenth = (max_ttl - min_ttl) / 10;
        assert!((min_ttl..=min_ttl + tenth).contains(&lifetimes[0]), "{fill}: {}", lifetimes[0]);
        assert!(
            (max_ttl - tenth..=max_ttl).contains(&lifetimes[499]),
            "{fill}: {}",
            lifetimes[499]
        );
    }
}

#[test]
fn entries_are_evicted_like_any_key_with_a_ttl() {
    let server = Server::start();
    let mut client = server.client();
    client.assert_ok("SET permanent 1");
    let page = "x".repeat(10_000);
    for key in 0..1000 {
        load_entry(&mut client, &key.to_string(), &format!("1h {page}"));
    }
    let limit = client.get_info_int("used_memory") - 5_000_000;
    client.assert_ok(format!("CONFIG SET maxmemory-policy volatile-lru maxmemory {limit}"));
    wait_until("memory is under the limit", || {
        client.get_info_int("used_memory") <= limit + 100_000
    });
    assert!((300..700).contains(&client.get_info_int("evicted_keys")));
    assert_eq!(client.call("EXISTS permanent"), 1);
}

#[test]
fn with_memory_full_hits_and_aborts_work_but_nothing_is_stored() {
    let (server, mut client) = start_frozen_server();
    load_entry(&mut client, "hot", "1m page");
    acquire_lease(&mut client, A);
    client.assert_ok("CONFIG SET maxmemory 1");
    assert_eq!(client.call(format!("CACHE.GET hot {B}")), "page");
    get_entry(&mut client, B).assert_error("PENDING", "");
    let digest = server.digest();
    client.call(format!("CACHE.GET cold {B}")).assert_error("OOM", "");
    client.call(format!("CACHE.FILL k {A} 1m page")).assert_error("OOM", "");
    assert_eq!(server.digest(), digest);
    client.assert_ok(format!("CACHE.ABORT k {A}"));
}
