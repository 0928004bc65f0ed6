//! Every example, with every library.

use harness::unix_ms;

use crate::deployment::{Deployment, builder_with_running_clock};
use crate::program::{App, Library, Program};
use crate::shop::Shop;

macro_rules! define_tests {
    ($($name:ident: $library:ident on $deployment:ident with $protocol:literal,)*) => {$(
        #[test]
        fn $name() {
            run_examples(Library::$library, &Deployment::$deployment(), $protocol);
        }
    )*};
}

// The Node package's own connections always use RESP3.
define_tests! {
    redis_py_resp2: RedisPy on plain with 2,
    redis_py: RedisPy on plain with 3,
    redis_py_sentinel: RedisPy on sentinel with 3,
    redis_py_cluster: RedisPy on cluster with 3,
    node_redis: NodeRedis on plain with 3,
    node_redis_cluster: NodeRedis on cluster with 3,
    ioredis: Ioredis on plain with 3,
    ioredis_cluster: Ioredis on cluster with 3,
}

fn run_examples(library: Library, redis: &Deployment, protocol: u8) {
    let app = redis.app(library, protocol);
    check_work_order_continues_from_the_database(app);
    check_one_of_three_processes_bills(app, redis);
    check_checkout_from_hold_to_refund(app, redis);
    check_each_page_is_loaded_once(app);
    assert_eq!(app.run("transfers", &[]), ["every audit found 200", "ann 90, bob 110"]);
    if library.is_python() {
        assert_eq!(app.run("exports", &[]), ["9 exports, at most 3 at once"]);
    } else {
        check_ids_keep_full_precision(app, redis);
    }
    redis.assert_no_redirections();
}

fn check_work_order_continues_from_the_database(app: App) {
    let shop = Shop::create(
        "CREATE TABLE work_orders (number TEXT PRIMARY KEY, title TEXT);
         INSERT INTO work_orders VALUES ('WT202701020000041', 'Paint the door'),
             ('WT202701020009', 'Filed with a smaller width, so it is the greatest as text');",
    );
    assert_eq!(shop.start_work_order(app).wait_for_exit(), ["WT202701020000142"]);
    assert_eq!(
        shop.list_work_orders(),
        ["WT202701020000041", "WT202701020009", "WT202701020000142"]
    );
}

/// Runs the billing job in three concurrent processes, and returns their combined output.
pub fn run_billing_in_three_processes(app: App) -> Vec<String> {
    let processes = [(); 3].map(|()| app.start("billing_job", &[]));
    processes.into_iter().flat_map(Program::wait_for_exit).collect()
}

fn check_one_of_three_processes_bills(app: App, redis: &Deployment) {
    let tick = unix_ms("2027-01-02T10:00:00Z");
    assert_eq!(run_billing_in_three_processes(app), [format!("billing {tick}")]);
    assert_eq!(redis.call("JOB.INFO billing").field("state"), "done");
}

fn check_checkout_from_hold_to_refund(app: App, redis: &Deployment) {
    assert_eq!(
        app.run("checkout", &[]),
        [
            "ann bought SO20270102000001",
            "ann LIMIT {shop}:tea",
            "bob DECLINED",
            "cai SOLDOUT {shop}:cup",
            "ann is paid for 2 teas",
            "ann is paid for the rest",
            "closed SO20270102000005 in {shop}:tea",
            "closed SO20270102000005 in {shop}:cup",
            "dee EXPIRED {shop}:tea",
        ]
    );
    for (item, total) in [("tea", 4), ("cup", 2)] {
        assert_eq!(redis.call(&format!("STOCK.INFO {{shop}}:{item}")).field("available"), total);
    }
    // In each sale: three holds, and one confirmation, cancellation, refund and expiry. Also one
    // partial refund.
    assert_eq!(redis.call("XLEN {shop}:events"), 15);
}

fn check_each_page_is_loaded_once(app: App) {
    let shop = Shop::create(
        "CREATE TABLE pages (slug TEXT PRIMARY KEY, html TEXT);
         INSERT INTO pages VALUES ('home', '<h1>欢迎</h1>');",
    );
    let expected =
        [vec!["loading home"], vec!["<h1>欢迎</h1>"; 10], vec!["loading gone"], vec!["404"; 20]];
    let output = app.run("cached_page", &[shop.file(), "home", "gone", "gone"]);
    assert_eq!(output, expected.concat());
}

#[test]
fn node_readers_share_one_connection_and_call_once() {
    for library in [Library::NodeRedis, Library::Ioredis] {
        let (server, shop) = (builder_with_running_clock().start(), Shop::create(""));
        let mut client = server.client();
        client.assert_ok("CONFIG RESETSTAT");
        let output = library.on(server.port()).run("cached_page", &[shop.file(), "gone"]);
        assert_eq!(output.len(), 11);
        // The application's connection, and the package's sender and subscriber.
        assert_eq!(client.get_info_int("total_connections_received"), 3);
        assert!(client.get_info("cmdstat_cache.get").starts_with("calls=10,"));
    }
}

fn check_ids_keep_full_precision(app: App, redis: &Deployment) {
    let json = app.run("ids", &[]).concat();
    let ["[", first, ",", second, "]"] = json.split('"').collect::<Vec<_>>()[..] else {
        panic!("expected two strings, got {json}");
    };
    let [first, second] = [first, second].map(|id| id.parse::<i64>().unwrap());
    let third = redis.call("ID.NEXT message").number();
    assert!(1 << 53 < first && first < second && second < third);
    // Rounding to a double would lose the count, which is in the low bits.
    assert_eq!([first, second, third].map(|id| id as u32), [1, 2, 3]);
}
