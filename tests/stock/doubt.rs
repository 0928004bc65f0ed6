//! Carts, partial refunds and reaping, in a sale whose latest changes were lost in a crash.

use harness::{Replica, Server};

use crate::{MINUTE, START, Shop};

impl Shop {
    /// The sales `s`, `t` and `u`, on a server that keeps only what `SAVE` wrote.
    fn without_aof(holds: [&str; 3]) -> Self {
        let server = Server::builder().clock_at(START).start();
        let mut client = server.client();
        for (key, hold) in ["s", "t", "u"].iter().zip(holds) {
            client.assert_ok(format!("STOCK.SET {key} 6 LIMIT 0 HOLD {hold}"));
        }
        Self { server, client }
    }

    /// Saves, runs `lost`, and simulates a power cut, which loses its writes.
    #[track_caller]
    fn crash_and_lose(&mut self, lost: impl FnOnce(&mut Self)) {
        self.client.assert_ok("SAVE");
        lost(self);
        self.server.restart_after_power_cut();
        self.client = self.server.client();
    }

    #[track_caller]
    fn assert_unsure(&self, calls: &[(&str, &str)]) {
        let calls = calls.iter().map(|(call, key)| (format!("STOCK.{call}"), *key));
        self.server.assert_rejected("s", "UNSURE", &Vec::from_iter(calls));
    }
}

#[test]
fn every_sale_of_a_lost_cart_is_in_doubt_and_stops_any_cart_that_names_it() {
    let mut shop = Shop::without_aof(["0"; 3]);
    shop.crash_and_lose(|shop| shop.client.assert_ok("STOCK.RESERVE t ann a QTY 6 ALSO u 6"));
    shop.assert_unsure(&[
        ("RESERVE s bob b ALSO t 1", "'t'"),
        ("RESERVE s bob b ALSO u 1", "'u'"),
        ("CANCEL s a ALSO u", "'u'"),
        ("CONFIRM s a ALSO u", "'u'"),
    ]);
    shop.assert_replies(&[("RESERVE bob b", "OK")]);
    shop.client.assert_ok("SERIALOCK.RESUME");
    shop.assert_replies(&[("RESERVE cat c ALSO t 1 ALSO u 1", "OK")]);
}

#[test]
fn every_sale_in_doubt_is_counted_behind_any_number_of_ended_doubts() {
    let mut shop = Shop::without_aof(["0"; 3]);
    let for_sales = |command: &str, count| {
        Vec::from_iter((0..count).map(|index| command.replace("$N", &format!("{index:05}"))))
    };
    // A `SAVE` closes only the first 10,000 records, and a sale with an open record is in doubt.
    shop.client.assert_ok("SAVE");
    shop.client.multi(for_sales("STOCK.SET a$N 1", 22_000));
    shop.crash_and_lose(|shop| _ = shop.client.multi(for_sales("STOCK.SET a$N 2", 22_000)));
    assert_eq!(shop.client.get_info_int("serialock_doubt_sales"), 22_000);

    shop.client.multi(for_sales("DEL a$N", 20_500));
    assert_eq!(shop.client.get_info_int("serialock_doubt_sales"), 1500);
    shop.client.assert_ok("SAVE");
    shop.server.shutdown();
    shop.server.restart();
    let replica = Replica::start_default(&shop.server);
    for server in [&shop.server, &*replica] {
        assert_eq!(server.client().get_info("serialock_doubt"), "lost_data");
        assert_eq!(server.client().get_info_int("serialock_doubt_sales"), 1500);
    }
    shop.server.client().assert_ok("SERIALOCK.RESUME");
    for server in [&shop.server, &*replica] {
        server.client().wait_for_info("serialock_doubt_sales", 0);
    }
}

#[test]
fn after_a_lost_partial_refund_no_unit_is_refunded_twice() {
    let mut shop = Shop::without_aof(["0"; 3]);
    shop.assert_replies(&[("RESERVE ann a QTY 6", "OK"), ("CANCEL a REFUND QTY 1 REF r1", "OK")]);
    shop.crash_and_lose(|shop| shop.assert_replies(&[("CANCEL a REFUND QTY 4 REF r2", "OK")]));
    shop.assert_unsure(&[("CANCEL s a REFUND QTY 4 REF r3", "RESUME")]);
    shop.assert_replies(&[("CANCEL a REFUND QTY 1 REF r1", "OK")]);
}

#[test]
fn order_whose_reap_was_lost_is_not_confirmed() {
    let mut shop = Shop::without_aof(["1m"; 3]);
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.advance_clock(MINUTE);
    shop.crash_and_lose(|shop| assert_eq!(shop.client.call("STOCK.REAP s").texts(), ["a"]));
    shop.assert_unsure(&[("CONFIRM s a", "RESUME")]);
}

#[test]
fn order_whose_payment_was_lost_is_not_reaped() {
    let mut shop = Shop::without_aof(["1m"; 3]);
    shop.assert_replies(&[("RESERVE ann a", "OK")]);
    shop.crash_and_lose(|shop| shop.assert_replies(&[("CONFIRM a", "OK")]));
    shop.advance_clock(MINUTE);
    shop.assert_unsure(&[("REAP s", "RESUME")]);
}

#[test]
fn live_hold_that_expired_with_its_cart_is_not_restored() {
    let mut shop = Shop::without_aof(["1h", "1m", "1m"]);
    shop.assert_replies(&[("RESERVE ann a QTY 6 ALSO t 6", "OK")]);
    shop.advance_clock(MINUTE);
    shop.client.call("STOCK.REAP t");
    shop.crash_and_lose(|shop| {
        shop.assert_replies(&[("CONFIRM a ALSO t", "EXPIRED t"), ("RESERVE bob b QTY 6", "OK")]);
    });
    shop.assert_unsure(&[("CONFIRM s a", "RESUME")]);
}
