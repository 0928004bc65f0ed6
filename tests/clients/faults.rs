//! The examples across disk loss, a partition, a failover and an hour boundary.

use harness::{Pair, unix_ms, wait_until};

use crate::deployment::{Deployment, builder_with_running_clock};
use crate::examples::run_billing_in_three_processes;
use crate::program::Library;
use crate::shop::Shop;

#[test]
fn work_orders_recover_from_a_lost_disk() {
    for library in Library::ALL {
        let shop = Shop::create("");
        for _ in 0..2 {
            let empty_server = builder_with_running_clock().start();
            for _ in 0..2 {
                let app = library.on(empty_server.port());
                shop.start_work_order(app).wait_for_exit();
            }
        }
        let expected = [101, 102, 203, 204].map(|number| format!("WT20270102{number:07}"));
        assert_eq!(shop.list_work_orders(), expected);
    }
}

#[test]
fn claim_is_resent_until_the_replica_confirms() {
    for library in Library::ALL {
        let pair =
            Pair::start_with(builder_with_running_clock().config("serialock.confirm-timeout 50"));
        pair.partition_replica();
        let job = library.on(pair.primary.port()).start("billing_job", &[]);
        let mut primary = pair.primary.client();
        wait_until("the claim is resent", || {
            let statistics = primary.try_get_info("cmdstat_job.claim");
            statistics.is_some_and(|statistics| !statistics.starts_with("calls=1,"))
        });
        pair.restore_replica_link();
        let tick = unix_ms("2027-01-02T10:00:00Z");
        assert_eq!(job.wait_for_exit(), [format!("billing {tick}")]);
    }
}

#[test]
fn work_orders_continue_after_a_sentinel_failover() {
    let redis = Deployment::sentinel();
    let (app, shop) = (redis.app(Library::RedisPy, 3), Shop::create(""));
    shop.start_work_order(app).wait_for_exit();
    let Deployment::Sentinel(replica_set) = &redis else { unreachable!() };
    let promoted = replica_set.fail_over();
    shop.start_work_order(app).wait_for_exit();

    let numbers = shop.list_work_orders();
    assert!(numbers[0] < numbers[1], "{numbers:?}");
    let mut primary = replica_set.nodes[promoted].client();
    assert_eq!(primary.get_info_int("serialock_serial_next"), 1);
    assert_eq!(primary.try_get_info("errorstat_NOSEED"), None);
}

#[test]
fn billing_runs_once_an_hour_when_fired_early_or_late() {
    for library in Library::ALL {
        let server = builder_with_running_clock().start();
        for (fired, hour) in [("10:59:57", "11"), ("12:00:20", "12")] {
            server.clock().run_from(&format!("2027-01-02T{fired}Z"));
            let tick = unix_ms(&format!("2027-01-02T{hour}:00:00Z"));
            let output = run_billing_in_three_processes(library.on(server.port()));
            assert_eq!(output, [format!("billing {tick}")]);
        }
    }
}
