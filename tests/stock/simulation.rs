//! Seeded random histories, run on a primary with an AOF and a replica, and on the model.
//!
//! `PROPTEST_RNG_SEED` picks other histories. A failure is shrunk before it is shown.

use std::collections::HashMap;

use harness::{Client, Pair, Reply, Server, assert_same_data, unix_ms};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

use crate::history::{Cart, Flags, KEYS, Reload, Scale, Settings, Step, Verb, generate_step};
use crate::model::State;
use crate::model_shop::{Expected, Request, Shop, buyer_name};
use crate::{START, get_sale_counts, read_log_entries, scan_sale_orders};

#[test]
fn small_sales_agree_with_the_model() {
    simulate(Scale { histories: 40, steps: 250, burst: 1, bulk_percent: 0, buyers: 8, total: 40 });
}

#[test]
fn sales_of_thousands_of_orders_agree_with_the_model() {
    simulate(Scale {
        histories: 4,
        steps: 30,
        burst: 600,
        bulk_percent: 15,
        buyers: 3000,
        total: 40_000,
    });
}

fn simulate(scale: Scale) {
    let defaults = Config::default();
    let config = Config {
        cases: scale.histories,
        rng_seed: match defaults.rng_seed {
            RngSeed::Random => RngSeed::Fixed(2027),
            chosen => chosen,
        },
        max_shrink_time: 20_000,
        failure_persistence: None,
        ..defaults
    };
    let builder = Server::builder()
        .clock_at(START)
        .config("appendonly yes\nappendfsync no\nserialock.replica-grace 0");
    let Pair { primary, replica } = Pair::start_with(builder);
    let outcome = TestRunner::new(config).run(
        &vec(generate_step(scale), scale.steps / 2..=scale.steps),
        |history| {
            let mut run = Run::start(&primary, scale);
            for step in &history {
                run.run_step(step)?;
                run.compare_counts()?;
            }
            run.compare_orders()?;
            prop_assert_eq!(read_log_entries(&mut run.client), run.log);
            assert_same_data(&primary, &replica);
            Ok(())
        },
    );
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

struct Run<'a> {
    server: &'a Server,
    client: Client,
    scale: Scale,
    model: Shop,
    /// The entries that the stream must have.
    log: Vec<String>,
    order_count: u32,
    /// The highest limit so far, since lowering it removes no units from a buyer.
    max_limit: i64,
}

impl<'a> Run<'a> {
    fn start(server: &'a Server, scale: Scale) -> Self {
        let mut client = server.client();
        client.assert_ok("FLUSHALL");
        server.rewrite_aof();
        server.clock().freeze_at_ms(unix_ms(START));
        let mut model = Shop::default();
        for (key, sale) in KEYS.iter().zip(&mut model.sales) {
            (sale.total, sale.limit, sale.hold) = (scale.total / 2, 4, 5000);
            client.assert_ok(format!("STOCK.SET {key} {} LIMIT 4 HOLD 5s", sale.total));
        }
        Self { server, client, scale, max_limit: 4, model, log: Vec::new(), order_count: 0 }
    }

    fn now(&self) -> i64 {
        self.server.clock().now_ms()
    }

    fn run_step(&mut self, step: &Step) -> TestCaseResult {
        match *step {
            Step::Set(sale, ref settings) => self.set(sale, settings),
            Step::Reap { sale, count, stream } => self.reap(sale, count, stream),
            Step::NewOrders { count, flags } => {
                let first = self.order_count;
                self.order_count += count;
                self.call_each(Verb::Reserve, first..self.order_count, flags)
            }
            Step::Refunds { count, ref refunds, flags } => {
                let first = self.order_count;
                self.order_count += count;
                let mut verbs = [Verb::Reserve, Verb::Confirm].iter().chain(refunds);
                verbs.try_for_each(|verb| self.call_each(*verb, first..first + count, flags))
            }
            Step::BulkReserve { ref waves, wait, flags } => {
                for &(count, pause) in waves {
                    self.run_step(&Step::NewOrders { count, flags })?;
                    self.step_clock(pause)?;
                }
                self.step_clock(wait)?;
                self.compare_counts()?;
                self.run_step(&Step::NewOrders { count: 20, flags })
            }
            Step::ExistingOrders { verb, first, count, stride, flags } => {
                // Recent orders are the most likely to be held, and the next two IDs are still
                // unused.
                let end = self.order_count + 2;
                let first = end - 1 - first.index(end.min(16 * self.scale.burst) as usize) as u32;
                let orders = (first..end).step_by(stride).take(count as usize);
                self.call_each(verb, orders, flags)
            }
            Step::Clock { delta_ms } => self.step_clock(delta_ms),
            Step::Reload(how) => self.reload(how),
        }
    }

    fn set(&mut self, sale: usize, settings: &Settings) -> TestCaseResult {
        let instant = |offset| if offset == 0 { 0 } else { self.now() + offset };
        let window = settings.window.map(|(from, until)| (instant(from), instant(until)));
        let options = [
            settings.limit.map(|limit| format!("LIMIT {limit}")),
            settings.hold.map(|hold| format!("HOLD {hold}ms")),
            window.map(|(from, until)| format!("FROM {from} UNTIL {until}")),
        ];
        let options: Vec<_> = options.into_iter().flatten().collect();
        let reply = self.client.call(format!(
            "STOCK.SET {} {} {}",
            KEYS[sale],
            settings.total,
            options.join(" ")
        ));
        let model = &mut self.model.sales[sale];
        if settings.total < model.held + model.sold {
            prop_assert!(reply.is_error("ERR"), "{reply:?}");
            return Ok(());
        }
        prop_assert_eq!(reply, "OK");
        model.total = settings.total;
        model.limit = settings.limit.unwrap_or(model.limit);
        model.hold = settings.hold.unwrap_or(model.hold);
        (model.from, model.until) = window.unwrap_or((model.from, model.until));
        let limit = if model.limit == 0 { i64::MAX } else { model.limit };
        self.max_limit = self.max_limit.max(limit);
        Ok(())
    }

    fn reap(&mut self, sale: usize, count: usize, stream: bool) -> TestCaseResult {
        let closed = self.model.sales[sale].reap(count.min(1000));
        let mut line = format!("STOCK.REAP {} COUNT {count}", KEYS[sale]);
        if stream {
            line += " STREAM log";
            self.log
                .extend(closed.iter().map(|id| self.model.format_entry("expire", sale, *id, None)));
        }
        let names = Vec::from_iter(closed.iter().map(|id| format!("o{id}")));
        prop_assert_eq!(self.client.call(line).texts(), names);
        Ok(())
    }

    fn call_each(
        &mut self,
        verb: Verb,
        orders: impl Iterator<Item = u32>,
        flags: Flags,
    ) -> TestCaseResult {
        let (mut lines, mut outcomes) = (Vec::new(), Vec::new());
        for id in orders {
            let request = self.build_request(verb, id, flags.cart);
            let (outcome, log) = self.model.call(self.now(), &request);
            self.log.extend(log.into_iter().filter(|_| flags.stream));
            lines.push(format_command(&request, flags));
            outcomes.push(outcome);
            if flags.resent {
                let (again, log) = self.model.call(self.now(), &request);
                prop_assert!(log.is_empty() && again.status() == outcome.status());
                lines.push(format_command(&request, flags));
                outcomes.push(again);
            }
        }
        let replies = self.client.pipeline_in_chunks(&lines);
        for ((line, outcome), reply) in lines.iter().zip(outcomes).zip(replies) {
            let matches_model = match outcome {
                Expected::Ok => reply == "OK",
                Expected::Rejected(..) if !flags.why => reply.is_nil(),
                Expected::Rejected(reason, key) if line.contains("ALSO") => {
                    reply == format!("{reason} {key}")
                }
                Expected::Rejected(reason, _) => reply == reason,
                Expected::Error => reply.is_error("ERR"),
            };
            prop_assert!(matches_model, "`{line}` gave {reply:?}, the model {outcome:?}");
        }
        Ok(())
    }

    /// An order's buyer, sales and quantities are derived from its ID, so a repeated call is a
    /// resend.
    fn build_request(&self, verb: Verb, order: u32, which: Cart) -> Request {
        const CARTS: [&[usize]; 7] = [&[0], &[0], &[0], &[0, 1], &[1, 0], &[2, 1], &[2, 0, 1]];
        let hash = order.wrapping_mul(2_654_435_761) >> 8;
        let buyer =
            hash % self.scale.buyers + u32::from(matches!(verb, Verb::ReserveAsAnotherBuyer));
        let mut sales = CARTS[(hash >> 5) as usize % CARTS.len()].to_vec();
        match (verb, which) {
            (Verb::RefundPart { .. }, _) | (_, Cart::Part) => _ = sales.drain(..sales.len() - 1),
            (_, Cart::OwnReversed) => sales.reverse(),
            (_, Cart::EverySale) => sales = vec![0, 1, 2],
            (_, Cart::Own) => {}
        }
        let qty = |sale| [1, 1, 2, 2, 3][((hash >> 12) as usize + sale) % 5];
        Request { verb, order, buyer, cart: sales.into_iter().map(|at| (at, qty(at))).collect() }
    }

    fn step_clock(&mut self, delta_ms: i64) -> TestCaseResult {
        for (key, sale) in KEYS.iter().zip(&mut self.model.sales).filter(|_| delta_ms < 0) {
            // A lapse is final only once a write has seen it.
            let id = u32::MAX - sale.orders.len() as u32;
            sale.cancel(id, false);
            prop_assert_eq!(self.client.call(format!("STOCK.CANCEL {key} o{id}")), "OK");
        }
        self.server.clock().step_ms(delta_ms);
        let now = self.now();
        self.model.sales.iter_mut().for_each(|sale| sale.lapse_holds(now));
        Ok(())
    }

    fn reload(&mut self, how: Reload) -> TestCaseResult {
        let digest = self.server.digest();
        let client = &mut self.client;
        match how {
            Reload::Rdb => client.assert_ok("DEBUG RELOAD"),
            Reload::Aof => client.assert_ok("DEBUG LOADAOF"),
            Reload::RewrittenAof { preamble } => {
                let preamble = if preamble { "yes" } else { "no" };
                client.assert_ok(format!("CONFIG SET aof-use-rdb-preamble {preamble}"));
                self.server.rewrite_aof();
                client.assert_ok("DEBUG LOADAOF");
            }
            Reload::DumpAndRestore => {
                let dump = client.call("DUMP s");
                let restore = [b"RESTORE", b"s".as_slice(), b"0", dump.bytes(), b"REPLACE"];
                prop_assert_eq!(client.call_args(&restore), "OK");
            }
            Reload::Copy => {
                client.call("COPY s copy");
                client.assert_ok("RENAME copy s");
            }
        }
        prop_assert_eq!(self.server.digest(), digest, "after {:?}", how);
        self.compare_orders()
    }

    fn compare_counts(&mut self) -> TestCaseResult {
        for (key, sale) in KEYS.iter().zip(&self.model.sales) {
            let counts = get_sale_counts(&mut self.client, key);
            prop_assert_eq!(counts, [sale.available(), sale.held, sale.sold], "sale {}", key);
        }
        Ok(())
    }

    fn compare_orders(&mut self) -> TestCaseResult {
        (0..KEYS.len()).try_for_each(|sale| self.compare_orders_of(sale))
    }

    /// Compares every order, and checks the limit and the counts on the server's own list.
    fn compare_orders_of(&mut self, sale: usize) -> TestCaseResult {
        let (key, model) = (KEYS[sale], &self.model.sales[sale]);
        let orders = scan_sale_orders(&mut self.client, key, "COUNT 700", |_| {});
        prop_assert_eq!(orders.len(), model.orders.len());
        let mut units_of = HashMap::<String, i64>::new();
        for (order, id) in orders.iter().zip(&model.insertion_order) {
            let [name, buyer, qty, state, deadline, refunded] =
                <[_; 6]>::try_from(order.map()).unwrap().map(|(_, value)| value);
            let expected = model.orders[id];
            let buyer = if buyer.is_nil() { String::new() } else { buyer.text() };
            prop_assert_eq!((name.text(), &buyer), (format!("o{id}"), &buyer_name(&expected)));
            prop_assert_eq!([qty.int(), refunded.int()], [expected.qty, expected.refunded]);
            prop_assert_eq!(
                (&*state.text(), deadline),
                describe_state(expected.state),
                "order {}",
                id
            );
            if state == "held" || state == "sold" {
                *units_of.entry(buyer).or_default() += qty.int() - refunded.int();
            }
        }
        prop_assert!(units_of.values().all(|units| *units <= self.max_limit));
        let [_, held, sold] = get_sale_counts(&mut self.client, key);
        prop_assert_eq!(units_of.values().sum::<i64>(), held + sold);
        let buyer_orders = scan_sale_orders(&mut self.client, key, "BUYER b3 COUNT 2", |_| {});
        prop_assert!(
            buyer_orders.iter().eq(orders.iter().filter(|order| order.field("buyer") == "b3"))
        );
        Ok(())
    }
}

fn format_command(&Request { verb, order, buyer, ref cart }: &Request, flags: Flags) -> String {
    let (key, qty) = (KEYS[cart[0].0], cart[0].1);
    let mut line = match verb {
        Verb::Reserve | Verb::ReserveAsAnotherBuyer => {
            format!("STOCK.RESERVE {key} b{buyer} o{order} QTY {qty}")
        }
        Verb::Confirm => format!("STOCK.CONFIRM {key} o{order}"),
        Verb::Cancel => format!("STOCK.CANCEL {key} o{order}"),
        Verb::Refund => format!("STOCK.CANCEL {key} o{order} REFUND"),
        Verb::RefundPart { name, qty } => {
            format!("STOCK.CANCEL {key} o{order} REFUND QTY {qty} REF r{name}")
        }
    };
    line += if flags.why { " WHY" } else { "" };
    line += if flags.stream { " STREAM log" } else { "" };
    for &(sale, qty) in &cart[1..] {
        line += &format!(" ALSO {}", KEYS[sale]);
        if line.starts_with("STOCK.RESERVE") {
            line += &format!(" {qty}");
        }
    }
    line
}

/// A state's name and deadline, as the server reports them.
fn describe_state(state: State) -> (&'static str, Reply) {
    match state {
        State::Held { deadline } => ("held", Reply::Int(deadline)),
        State::Lapsed { deadline } => ("lapsed", Reply::Int(deadline)),
        State::Sold => ("sold", Reply::Nil),
        State::Expired => ("expired", Reply::Nil),
        State::Cancelled => ("cancelled", Reply::Nil),
        State::Refunded => ("refunded", Reply::Nil),
    }
}
